"""How well each cluster survives fits on other samples of the rows.

See Hennig, "Cluster-wise assessment of cluster stability", 2007. This is its scheme of subsets.
"""

from collections.abc import Iterator

import numpy as np

from xclust._backends import Array, as_array, pick, to_host
from xclust._inputs.lazy import LazyMatrix
from xclust._inputs.sparse import SparseRows, subset
from xclust._kmeans.fit import fit_each, kmeans
from xclust._types import Metric


class _Subsample(LazyMatrix):
    """The ascending `rows` of a matrix, read as they are needed, since half a file may not fit in memory."""

    def __init__(self, x: Array, rows: np.ndarray) -> None:
        super().__init__(len(rows), x[:0, :])
        self._x, self._rows = x, rows

    def between(self, start: int, stop: int) -> Array:
        return pick(self._x, self._rows[start:stop])

    def at(self, rows: np.ndarray) -> Array:
        return pick(self._x, self._rows[rows])


def stability(
    x: Array, labels: np.ndarray, k: int, metric: Metric, repeats: int, stream: np.random.Generator
) -> list[float | None]:
    """Each cluster's mean best Jaccard overlap with a refit's clusters, or None if no refit had its rows."""
    occupied = int(np.count_nonzero(np.bincount(labels)))
    keywords = dict(kmeans.__kwdefaults__ or {}, metric=metric, random_state=stream)
    del keywords["device"], keywords["process_group"]
    totals, counted = np.zeros(k), np.zeros(k, np.int64)
    for rows in _halves(len(labels), occupied, repeats, stream):
        sample = subset(x, rows) if isinstance(x, SparseRows) else _Subsample(x, rows)
        # A small cluster may have no row in this half, and its spare centre would cut another in two.
        present = int(np.count_nonzero(np.bincount(labels[rows])))
        # Half of the rows may have too few distinct ones, which is no fault of the caller's.
        (refit,) = fit_each(sample, [present], keywords, None, None, warn=False)
        overlaps = best_overlaps(labels[rows], to_host(as_array(refit.labels)), k)
        totals += overlaps
        counted += overlaps > 0
    return [
        total / count if count else None
        for total, count in zip(totals.tolist(), counted.tolist(), strict=True)
    ]


def _halves(n: int, least: int, count: int, stream: np.random.Generator) -> Iterator[np.ndarray]:
    """Random halves of `range(n)`, of at least `least` rows. Each two cover all, so no cluster is missed."""
    size = max(-(-n // 2), least)
    for repeat in range(count):
        if repeat % 2 == 0:
            order = stream.permutation(n)
        yield np.sort(order[-size:] if repeat % 2 else order[:size])


def best_overlaps(labels: np.ndarray, others: np.ndarray, k: int) -> np.ndarray:
    """Each cluster's greatest Jaccard index with a cluster of `others`. All labels are below k."""
    pairs, shared = np.unique(labels * k + others.astype(np.int64), return_counts=True)
    own, other = np.divmod(pairs, k)
    best = np.zeros(k)
    np.maximum.at(best, own, shared / (np.bincount(labels)[own] + np.bincount(others)[other] - shared))
    return best
