"""`KMeansBatch`: the outcome of `kmeans_batch`."""

from dataclasses import dataclass, field
from typing import Any, Generic, overload

import numpy as np

from xclust._backends import Array, as_array, move_like, restored, to_float64
from xclust._data.delivery import deliver
from xclust._inputs.checks import check_numbers
from xclust._inputs.columns import Columns, by_name
from xclust._kmeans.batch.checks import check_batch
from xclust._kmeans.batch.problems import Problems, open_problems
from xclust._kmeans.batch.survey import BatchAssigner
from xclust._kmeans.rows.distances import distance_named
from xclust._kmeans.rows.path import Work, effort_of
from xclust._types import ArrayT, Data, Metric, Native, OtherT


@dataclass(frozen=True, eq=False, repr=False)
class KMeansBatch(Generic[ArrayT]):
    """The best replicate of each problem. Every array is in the library and on the device of `x`.

    Attributes
    ----------
    labels : int64 array of shape (B, n)
        Each real row's nearest centre, and -1 for the others.
    centers : array of shape (B, k, d)
        With the dtype that `kmeans` gives. Those of empty clusters are finite too.
    sizes : int64 array of shape (B, k)
        Real rows in each cluster, whatever their weights.
    inertia : float64 array of shape (B,)
    n_iter : int64 array of shape (B,)
    converged : bool array of shape (B,)
    metric : str
    """

    labels: ArrayT
    centers: ArrayT
    sizes: ArrayT
    inertia: ArrayT
    n_iter: ArrayT
    converged: ArrayT
    metric: Metric
    _columns: tuple[Columns | None, ...] | None = field(default=None, kw_only=True)  # of a list of frames

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_columns": self._columns and [own and tuple(own) for own in self._columns]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        columns = state.get("_columns")
        vars(self).update(state, _columns=columns and tuple(own and Columns(*own) for own in columns))

    def __repr__(self) -> str:
        count, k, _ = self.centers.shape
        return f"KMeansBatch(problems={count}, n_clusters={k}, metric={self.metric!r})"

    @overload
    def predict(self, x: Native[OtherT], mask: Data | None = ...) -> OtherT: ...
    @overload
    def predict(self, x: Data, mask: Data | None = ...) -> np.ndarray: ...
    def predict(self, x: Data, mask: Data | None = None) -> Array:
        """Label each row with the nearest centre of its problem.

        Parameters
        ----------
        x : array of shape (B, m, d)
            In any supported library; the labels follow it.
        mask : bool array of shape (B, m), optional
            As in `kmeans_batch`.

        Examples
        --------
        >>> import xclust
        >>> batch = xclust.kmeans_batch([[[0], [9]], [[9], [0]]], 2, init=[[[0], [9]], [[9], [0]]])
        >>> batch.predict([[[1]], [[1]]]).tolist()
        [[0], [1]]
        """
        given, centers = (
            check_numbers(each_by_name(x, self._columns, "x", "the fit"), "x"),
            as_array(self.centers),
        )
        (rows, real), (count, k, d) = check_batch(given, mask), centers.shape
        if (rows.shape[0], rows.shape[2]) != (count, d):
            raise ValueError(f"x must have shape ({count}, m, {d}), as in the fit, not {tuple(given.shape)}")
        work, weights = Work(real.size * effort_of(k, d), 1, ()), np.ones(real.shape)
        with open_problems(rows, real, weights, distance_named(self.metric), work) as problems:
            assigner, own = (
                BatchAssigner(problems),
                problems.scaled(move_like(to_float64(centers), problems.like)),
            )
            assigner.allow_for(own, "centers")
            labels = public_labels(problems, assigner.labelled(own).labels[0].current)
            return restored(deliver(labels[:, : given.shape[1]], rows[0, ...]), x)


def each_by_name(frames: Any, columns: tuple[Columns | None, ...] | None, name: str, owner: str) -> Any:
    """A list with a frame for each problem, each in the `columns` of its own problem."""
    if columns is None or not isinstance(frames, list | tuple) or len(frames) != len(columns):
        return frames
    return [
        by_name(frame, own, f"problem {index} of {name}", owner)
        for index, (frame, own) in enumerate(zip(frames, columns, strict=True))
    ]


def public_labels(rows: Problems, labels: Array) -> Array:
    """Convert `labels` to int64, with -1 where a row is not real."""
    labels = rows.xp.astype(labels, rows.xp.int64)
    return labels if rows.real.all() else rows.xp.where(move_like(rows.real, labels), labels, -1)
