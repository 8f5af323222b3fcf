"""What `init="auto"` and `n_init="auto"` stand for.

The figures come from comparing mean inertias with those of ten restarts of k-means++, on real data and on
uniform, heavy-tailed, lopsided and repeated rows in 1 to 784 columns.
"""

import math

import numpy as np

RESTARTS = 10
# With fewer clusters merging favours one basin, which is not always the best. So only some replicates merge.
FEW_CLUSTERS, _MERGED_EVERY = 32, RESTARTS + 1
_TWO_MERGED_FROM = 16  # clusters: with fewer, a second merged replicate gains little
_TINY = 1 << 15  # rows × columns × clusters: merging would take longer than all the restarts
# Beyond these clusters, or entries of all the centres, merging's k² products and its copies do not pay.
_MOST_CLUSTERS, _MOST_ENTRIES = 1 << 14, 1 << 25
# From so many clusters, one merged replicate is dependable. Runs differ more where the rows vary in few
# directions. Where large clusters fill a moderate number, merging also gains least.
_IF_WIDE, _IF_FLAT, DEPENDABLE_AT_LATEST = 64, 200, 400
_FLAT, _MODERATE, _MODERATE_COLUMNS, _LARGE_CLUSTER = 4, 12, 48, 60


def merging_pays(k: int, d: int) -> bool:
    return 1 < k <= _MOST_CLUSTERS and k * d <= _MOST_ENTRIES


def restarts_for(k: int, d: int) -> int:
    """How many replicates to run without merging. Among very many clusters, their luck evens out."""
    return 1 if k > _MOST_CLUSTERS else max(1, min(RESTARTS, RESTARTS * _MOST_ENTRIES // (4 * k * d)))


def dependable_from(directions: float, d: int, cluster_rows: float) -> int:
    """From how many clusters one merged replicate will do, for rows that vary in so many `directions`."""
    if directions > _MODERATE and d >= _MODERATE_COLUMNS:
        return _IF_WIDE
    return DEPENDABLE_AT_LATEST if directions > _FLAT and cluster_rows >= _LARGE_CLUSTER else _IF_FLAT


def merged_replicates(k: int, dependable: int) -> int:
    """How many replicates to run if all are merged, where one would do for `dependable` clusters."""
    return min(RESTARTS, math.ceil(dependable / k))


def mixed_replicates(k: int) -> int:
    """How many replicates to run where only some merge. All the restarts are among them, so none is lost."""
    return RESTARTS + 1 + (k >= _TWO_MERGED_FROM)


def merged_share(replicates: int) -> int:
    """How many replicates merge at most, where only some do."""
    return math.ceil(replicates / _MERGED_EVERY)


def merged_among(replicates: int, n: int, d: int, k: int) -> np.ndarray:
    """Which replicates merge, where only some do. Their number changes the kind of none."""
    return (np.arange(replicates) % _MERGED_EVERY == 0) & (n * d * k > _TINY)


def directions_of(points: np.ndarray) -> float:
    """In about how many directions a few `points` vary, however many columns they have."""
    offsets = points - points.mean(axis=0)
    offsets /= np.abs(offsets).max() or 1.0
    products = np.einsum("ik,jk->ij", offsets, offsets)  # BLAS's threads would spin on the kernels' cores
    # The squared sum of the eigenvalues, over the sum of their squares, counts those that matter.
    return float(np.trace(products) ** 2 / ((products * products).sum() or 1.0))
