"""The contingency table as callers see it, and the external scores by key."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, overload

import numpy as np

from xclust._backends import Array, guest, homes_of, namespace, restored
from xclust._migration import contingency_state
from xclust._types import ArrayT, Data, IgnoreIndex, Native
from xclust.metrics._external import information, matching, pair_counts
from xclust.metrics._external.matching import Matching
from xclust.metrics._tables.cells import DenseCells, SparseCells
from xclust.metrics._tables.labels import check_ignore_index, names_like, pull
from xclust.metrics._tables.table import Table, tabulate

EXTERNAL: dict[str, Callable[[Table], float]] = {
    "accuracy": matching.accuracy,
    "purity": matching.purity,
    "nmi": information.normalized_mutual_information,
    "ami": information.adjusted_mutual_information,
    "mi": information.mutual_information,
    "homogeneity": information.homogeneity,
    "completeness": information.completeness,
    "v_measure": information.v_measure,
    **{key: pair_counts.of_table(score) for key, score in pair_counts.FROM_PAIRS.items()},
    "miou": matching.matched_iou,
}
NAMEABLE_EXTERNAL = EXTERNAL | {"mbo": matching.best_overlap}  # "mbo" is given only when named


def external_scores(table: Table, keys: Iterable[str]) -> dict[str, float]:
    table.require_rows()
    return {key: NAMEABLE_EXTERNAL[key](table) for key in keys}


def are_named(scores: Any) -> bool:
    return scores is not None and not (isinstance(scores, str) and scores == "all")


def check_external_keys(scores: Any) -> list[str]:
    """The external keys that `scores` stands for."""
    return check_keys(scores, NAMEABLE_EXTERNAL) if are_named(scores) else list(EXTERNAL)


def check_keys(scores: Any, known: Iterable[str]) -> list[str]:
    """`scores`, which is one key or several, as a list of distinct keys."""
    known = list(known)
    if isinstance(scores, str):
        scores = [scores]
    if not isinstance(scores, Iterable):
        raise TypeError(f"scores must be a list of names, one name or 'all', not {scores!r}")
    keys = sorted(scores, key=str) if isinstance(scores, set | frozenset) else list(scores)
    if not keys:
        raise ValueError("scores is empty; name at least one, or pass None for the defaults")
    for key in keys:
        if key not in known:
            raise ValueError(
                f"scores has {key!r}, which is not available here; choose from {', '.join(known)}"
            )
    return list(dict.fromkeys(keys))


class Contingency(Generic[ArrayT]):
    """A table of the rows that each class shares with each cluster, as `contingency` makes it.

    Tables add with `+`, whatever labels each has seen. A large table holds only its occupied cells.
    """

    def __init__(self, table: Table, *_homes: Array) -> None:
        self._table, self._homes = table, _homes  # the homes are for `restored`

    def __getstate__(self) -> dict[str, Any]:
        table, cells = self._table, self._table.cells
        return {
            "classes": table.classes,
            "clusters": table.clusters,
            "sizes": cells.sizes,
            "index": cells.index if isinstance(cells, SparseCells) else None,
            "homes": self._homes,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = contingency_state(state)
        classes, clusters, index, sizes = (state[name] for name in ("classes", "clusters", "index", "sizes"))
        shape = len(classes), len(clusters)
        cells = DenseCells(sizes) if index is None else SparseCells(index, sizes, shape)
        self._table, self._homes = Table(classes, clusters, cells), state["homes"]

    @property
    def classes(self) -> Array:
        """The distinct true labels, in order. Text comes as a NumPy array, numbers on the table's device."""
        return self._labels(self._table.classes)

    @property
    def clusters(self) -> Array:
        """The distinct predicted labels, in order."""
        return self._labels(self._table.clusters)

    def _labels(self, names: Array) -> Array:
        with guest(self._table.cells.sizes):
            return restored(names_like(names.copy(), self._table.cells.sizes), *self._homes)

    @property
    def counts(self) -> ArrayT:
        """The whole int64 matrix, classes by clusters, built anew on each access."""
        sizes = self._table.cells.sizes
        with guest(sizes):
            matrix = self._table.cells.dense().sizes
            return restored(namespace(sizes).asarray(matrix, copy=matrix is sizes or None), *self._homes)

    def scores(self) -> dict[str, float]:
        """Every external score but "mbo", under the keys of `evaluate`."""
        return external_scores(self._table, EXTERNAL)

    def __add__(self, other: "Contingency[ArrayT]") -> "Contingency[ArrayT]":
        if not isinstance(other, Contingency):
            return NotImplemented
        first, second = self._table, other._table
        if pull(second.cells.sizes) > pull(first.cells.sizes):
            first, second = second, first
        return Contingency(first.plus(second), *(self._homes or other._homes))

    def __radd__(self, other: int) -> "Contingency[ArrayT]":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # `sum` starts from 0

    def __repr__(self) -> str:
        table = self._table
        return (
            f"<Contingency of {table.n} rows: {len(table.classes)} classes, {len(table.clusters)} clusters>"
        )


@overload
def contingency(
    labels_true: Native[ArrayT], labels_pred: Data, *, ignore_index: IgnoreIndex | None = ...
) -> Contingency[ArrayT]: ...
@overload
def contingency(
    labels_true: Data, labels_pred: Native[ArrayT], *, ignore_index: IgnoreIndex | None = ...
) -> Contingency[ArrayT]: ...
@overload
def contingency(
    labels_true: Data, labels_pred: Data, *, ignore_index: IgnoreIndex | None = ...
) -> Contingency[np.ndarray]: ...
def contingency(
    labels_true: Data, labels_pred: Data, *, ignore_index: IgnoreIndex | None = None
) -> Contingency:
    """Count the rows that each class shares with each cluster, on the labels' device.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster: integers, booleans, whole floats or strings.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Returns
    -------
    Contingency

    Examples
    --------
    >>> import xclust
    >>> table = xclust.contingency(["a", "a", "b"], [5, 5, 9]) + xclust.contingency(["b"], [5])
    >>> table.counts
    array([[2, 0],
           [1, 1]])
    >>> table.scores()["accuracy"]
    0.75
    """
    return Contingency(
        tabulate(labels_true, labels_pred, ignore_index, stay=True), *homes_of(labels_true, labels_pred)
    )


def match_labels(
    labels_true: Data, labels_pred: Data, *, ignore_index: IgnoreIndex | None = None
) -> Matching:
    """Match clusters to classes, one to one, so that the most rows agree.

    Among equally accurate matchings, the one with the greatest total IoU is taken.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster. The numbers of classes and clusters may differ.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Returns
    -------
    Matching

    Examples
    --------
    >>> import xclust
    >>> xclust.match_labels([0, 0, 7, 7], [2, 2, 1, 1])
    Matching(mapping={1: 7, 2: 0}, accuracy=1.0)
    """
    ignore_index = check_ignore_index(ignore_index)
    return matching.matching(tabulate(labels_true, labels_pred, ignore_index), ignore_index)
