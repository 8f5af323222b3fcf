"""Scores that count pairs of rows. The counts are Python integers, so nothing overflows.

See Hubert and Arabie, "Comparing partitions", 1985, and Fowlkes and Mallows, "A method for comparing two
hierarchical clusterings", 1983.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, overload

import numpy as np

from xclust._backends import Array, guest, move_like, restored
from xclust._types import ArrayT, Data, IgnoreIndex, Native
from xclust.metrics._tables.samples import CELLS, CLASSES, CLUSTERS, SampleTables
from xclust.metrics._tables.table import Sizes, Table, table_to_score, tabulate


class PairCounts(NamedTuple):
    """Unordered pairs of rows, by which labellings put them together."""

    both: int
    only_true: int
    only_pred: int
    neither: int


def _pairs_within(sizes: Sizes) -> int:
    values, repeats = sizes.values.tolist(), sizes.repeats.tolist()
    return sum(repeat * math.comb(size, 2) for size, repeat in zip(values, repeats, strict=True))


def _divided(both: int, true: int, pred: int, n: int) -> PairCounts:
    """The pairs of `n` rows, from those within a cell, within a class and within a cluster."""
    return PairCounts(both, true - both, pred - both, n * (n - 1) // 2 - true - pred + both)


def pair_counts(table: Table) -> PairCounts:
    both, true, pred = map(_pairs_within, (table.cell_sizes, table.class_sizes, table.cluster_sizes))
    return _divided(both, true, pred, table.n)


def sample_pair_counts(batch: SampleTables) -> list[PairCounts]:
    """`pair_counts` of each sample that has rows."""
    both, true, pred = map(batch.pairs_within, (CELLS, CLASSES, CLUSTERS))
    return list(map(_divided, both, true, pred, batch.n[batch.scored].tolist()))


def rand(pairs: PairCounts) -> float:
    return (pairs.both + pairs.neither) / sum(pairs) if sum(pairs) else 1.0


def adjusted_rand(pairs: PairCounts) -> float:
    both, only_true, only_pred, neither = pairs
    if only_true == only_pred == 0:
        return 1.0
    scale = (both + only_true) * (only_true + neither) + (both + only_pred) * (only_pred + neither)
    return 2 * (both * neither - only_true * only_pred) / scale


def fowlkes_mallows(pairs: PairCounts) -> float:
    both, only_true, only_pred, _ = pairs
    return math.sqrt(both**2 / ((both + only_true) * (both + only_pred))) if both else 0.0


def pair_jaccard(pairs: PairCounts) -> float:
    both, only_true, only_pred, _ = pairs
    return both / (both + only_true + only_pred) if only_true or only_pred else 1.0


FROM_PAIRS: dict[str, Callable[[PairCounts], float]] = {
    "rand": rand,
    "ari": adjusted_rand,
    "fmi": fowlkes_mallows,
    "jaccard": pair_jaccard,
}


def of_table(score: Callable[[PairCounts], float]) -> Callable[[Table], float]:
    return lambda table: score(pair_counts(table))


def rand_score(labels_true: Data, labels_pred: Data, *, ignore_index: IgnoreIndex | None = None) -> float:
    """The share of pairs of rows on which the labellings agree, from 0 to 1.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Examples
    --------
    >>> from xclust.metrics import rand_score
    >>> round(rand_score([0, 0, 1, 1], [5, 5, 7, 9]), 4)
    0.8333
    """
    return rand(pair_counts(table_to_score(labels_true, labels_pred, ignore_index)))


def adjusted_rand_score(
    labels_true: Data, labels_pred: Data, *, ignore_index: IgnoreIndex | None = None
) -> float:
    """The Rand index adjusted for chance: 1 for the same partition, about 0 for unrelated ones.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Examples
    --------
    >>> from xclust.metrics import adjusted_rand_score
    >>> round(adjusted_rand_score([0, 0, 1, 1], [5, 5, 7, 9]), 4)
    0.5714
    """
    return adjusted_rand(pair_counts(table_to_score(labels_true, labels_pred, ignore_index)))


def fowlkes_mallows_score(
    labels_true: Data, labels_pred: Data, *, ignore_index: IgnoreIndex | None = None
) -> float:
    """The geometric mean of precision and recall over pairs of rows, from 0 to 1.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Examples
    --------
    >>> from xclust.metrics import fowlkes_mallows_score
    >>> round(fowlkes_mallows_score([0, 0, 1, 1], [5, 5, 7, 9]), 4)
    0.7071
    """
    return fowlkes_mallows(pair_counts(table_to_score(labels_true, labels_pred, ignore_index)))


def pair_jaccard_score(
    labels_true: Data, labels_pred: Data, *, ignore_index: IgnoreIndex | None = None
) -> float:
    """Pairs of rows together in both labellings, over those together in either, from 0 to 1.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Examples
    --------
    >>> from xclust.metrics import pair_jaccard_score
    >>> round(pair_jaccard_score([0, 0, 1, 1], [5, 5, 7, 9]), 4)
    0.5
    """
    return pair_jaccard(pair_counts(table_to_score(labels_true, labels_pred, ignore_index)))


@overload
def pair_confusion_matrix(
    labels_true: Native[ArrayT], labels_pred: Data, *, ignore_index: IgnoreIndex | None = ...
) -> ArrayT: ...
@overload
def pair_confusion_matrix(
    labels_true: Data, labels_pred: Native[ArrayT], *, ignore_index: IgnoreIndex | None = ...
) -> ArrayT: ...
@overload
def pair_confusion_matrix(
    labels_true: Data, labels_pred: Data, *, ignore_index: IgnoreIndex | None = ...
) -> np.ndarray: ...
def pair_confusion_matrix(
    labels_true: Data, labels_pred: Data, *, ignore_index: IgnoreIndex | None = None
) -> Array:
    """Ordered pairs of rows: apart (0) or together (1) by class, down, and by cluster, across.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Returns
    -------
    int64 array of shape (2, 2), on the labels' device

    Examples
    --------
    >>> from xclust.metrics import pair_confusion_matrix
    >>> pair_confusion_matrix([0, 0, 1, 1], [5, 5, 7, 9])
    array([[8, 0],
           [2, 2]])
    """
    table = tabulate(labels_true, labels_pred, ignore_index, stay=True)
    both, only_true, only_pred, neither = (2 * count for count in pair_counts(table))
    with guest(table.cells.sizes):
        matrix = move_like(np.array([[neither, only_pred], [only_true, both]], np.int64), table.cells.sizes)
    return restored(matrix, labels_true, labels_pred)
