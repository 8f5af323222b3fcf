"""What `kmeans` returns, and what its callback sees."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from xclust._arrays import Array, move_like, namespace, tiles, to_float64, to_host, working_float
from xclust._checks import check_count, check_matrix
from xclust._kernels.contracts import pick
from xclust._kernels.paths import hand_back
from xclust._kmeans import storage
from xclust._kmeans.distances import distance_named
from xclust._kmeans.lloyd import costs_of, labels_of, nearest
from xclust._kmeans.rows import Rows, open_rows

_PASSES_IN_A_FIT = 20  # efforts are reckoned for a fit, and these methods make one pass


def deliver(result: Array, x: Array, dtype: str | None = None) -> Array:
    """`result` beside the caller's `x`, as the named dtype; float32 stands in where there is no float64."""
    if dtype == "float64" and namespace(to_float64(x[:0, :])) is not namespace(x):
        dtype = "float32"
    if dtype is not None:
        xp = namespace(result)
        with np.errstate(over="ignore"):  # an inertia beyond float32 is infinite there
            result = xp.astype(result, getattr(xp, dtype), copy=dtype == "float64")
    return hand_back(result, x)


def center_dtype(x: Array) -> str:
    """The name of the dtype that centres and distances have for `x`."""
    return "float32" if working_float(x) == namespace(x).float32 else "float64"


@dataclass(frozen=True, eq=False)
class KMeansState:
    """A snapshot of a fit after one iteration. Its arrays are copies, in the library and device of `x`.

    Attributes
    ----------
    iteration : int
        Counted from 1.
    centers : array of shape (replicates, k, d)
        Passing them as `init` resumes the fit.
    inertia : array of shape (replicates,)
        Of these centres, with the labels that they were computed from.
    active : bool array of shape (replicates,)
        The replicates that have not converged.
    """

    iteration: int
    centers: Array
    inertia: Array
    active: Array


@dataclass(frozen=True, eq=False, repr=False)
class KMeansResult:
    """The best replicate of a fit. Its arrays are in the library and on the device of `x`.

    Attributes
    ----------
    labels : int64 array of shape (n,)
        Each row's nearest centre.
    centers : array of shape (k, d)
        float64 for float64 data and integers wider than 16 bits, else float32. Of length 1 under cosine and
        correlation.
    inertia : float
        The weighted sum of the rows' distances to their centres, squared for the Euclidean metric.
    n_iter : int
        Iterations run, the last of which may have changed nothing.
    converged : bool
        False if `max_iter` ended the run.
    metric : str
    sizes : int64 array of shape (k,)
        Rows in each cluster, whatever their weights.
    cluster_inertia : float64 array of shape (k,)
    replicate_inertia : float64 array of shape (replicates,)
    replicate_centers : array of shape (replicates, k, d)
    """

    labels: Array
    centers: Array
    inertia: float
    n_iter: int
    converged: bool
    metric: str
    sizes: Array
    cluster_inertia: Array
    replicate_inertia: Array
    replicate_centers: Array

    def __repr__(self) -> str:
        return (
            f"KMeansResult(n_clusters={self.centers.shape[0]}, metric={self.metric!r}, "
            f"inertia={self.inertia!r}, n_iter={self.n_iter}, converged={self.converged})"
        )

    @contextmanager
    def _open(self, x: Array, device: Any = None) -> Iterator[tuple[Rows, Array]]:
        k, d = self.centers.shape
        if x.shape[1] != d:
            raise ValueError(
                f"x has {x.shape[1]} columns, but the centres have {d}; pass the columns of the fit"
            )
        effort = (k + 8) * (d + 64) / _PASSES_IN_A_FIT
        with open_rows(x, distance_named(self.metric), effort=effort, centers=(1, k), device=device) as rows:
            centers = move_like(to_float64(self.centers), rows.like)
            rows.allow_for(centers, "centers")
            yield rows, centers

    def predict(self, x: Any, *, device: Any = None) -> Array:
        """Label each row of `x` with its nearest centre.

        Parameters
        ----------
        x : array of shape (n, d)
            In any supported library; the labels follow it.
        device : optional
            Compute there, as in `kmeans`.

        Examples
        --------
        >>> import xclust
        >>> xclust.kmeans([[0], [1], [9], [10]], 2, init=[[0], [9]]).predict([[8], [2]])
        array([1, 0])
        """
        x = check_matrix(x)
        with self._open(x, device) as (rows, centers):
            return deliver(labels_of(rows, nearest(rows, centers)), x)

    def transform(self, x: Any) -> Array:
        """The (n, k) distances from the rows of `x` to the centres. Euclidean ones are not squared.

        Examples
        --------
        >>> import xclust
        >>> xclust.kmeans([[0], [1], [9], [10]], 2, init=[[0], [9]]).transform([[2]])
        array([[1.5, 7.5]])
        """
        x = check_matrix(x)
        with self._open(x) as (rows, centers):
            xp, (k, d) = rows.xp, centers.shape
            distances = xp.empty((rows.n, k), dtype=getattr(xp, center_dtype(x)), device=centers.device)
            for piece, block in zip(rows.slices, rows.blocks(), strict=True):
                for tile in tiles(block.x.shape[0], max(k, d), centers):
                    costs = rows.distance.costs(block.points(tile), centers) * rows.distance.unit(d)
                    costs = xp.sqrt(costs) if self.metric == "euclidean" else costs
                    distances[piece.start + tile.start : piece.start + tile.stop, :] = xp.astype(
                        costs, distances.dtype
                    )
            return deliver(distances, x)

    def exemplars(self, x: Any, n: int) -> Array:
        """The (k, n) indices of each cluster's rows in `x` that are nearest its centre, nearest first.

        A cluster with fewer than `n` rows is padded with -1.

        Examples
        --------
        >>> import xclust
        >>> x = [[0], [4], [5], [20]]
        >>> xclust.kmeans(x, 2, init=[[0], [20]]).exemplars(x, 2)
        array([[ 1,  2],
               [ 3, -1]])
        """
        x, n = check_matrix(x), check_count(n, "n")
        with self._open(x) as (rows, centers):
            xp, run = rows.xp, nearest(rows, centers)
            labels, by_cost = labels_of(rows, run), xp.argsort(costs_of(rows, run), stable=True)
            order = pick(by_cost, xp.argsort(pick(labels, by_cost), stable=True))
            edges = xp.searchsorted(
                pick(labels, order), xp.arange(centers.shape[0] + 1, device=centers.device)
            )
            slots = edges[:-1, None] + xp.arange(n, device=centers.device)
            found = pick(order, xp.reshape(xp.clip(slots, max=rows.n - 1), (-1,)))
            return deliver(xp.where(slots < edges[1:, None], xp.reshape(found, slots.shape), -1), x)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to one file, atomically and without pickle. It loads on any backend."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        storage.write_model(
            path, {name: to_host(v) if hasattr(v, "shape") else v for name, v in values.items()}
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "KMeansResult":
        """Read a saved result, with NumPy arrays. Its methods follow the library and device of their `x`."""
        return cls(**storage.read_model(path)[0])
