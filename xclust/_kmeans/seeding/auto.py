"""What `init="auto"` and `n_init="auto"` stand for.

The figures come from comparing mean inertias with those of ten restarts of k-means++, on real data and on
uniform, heavy-tailed, lopsided and repeated rows in 1 to 784 columns.
"""

import math

import numpy as np

RESTARTS = 10
# With fewer clusters merging favours one basin, which is not always the best. So only some replicates merge.
FEW_CLUSTERS, _MERGED_EVERY = 32, 5
_TINY = 1 << 15  # rows × columns × clusters: merging would take longer than all the restarts
# Beyond these clusters, or entries of all the centres, merging's k² products and its copies do not pay.
_MOST_CLUSTERS, _MOST_ENTRIES = 1 << 14, 1 << 25
# From so many clusters, one merged replicate is dependable. Runs differ more on rows that are flat.
_DEPENDABLE, _DEPENDABLE_IF_FLAT = 64, 200
_FLAT = 8  # directions


def merging_pays(k: int, d: int) -> bool:
    return 1 < k <= _MOST_CLUSTERS and k * d <= _MOST_ENTRIES


def restarts_for(k: int, d: int) -> int:
    """How many replicates to run without merging. Among very many clusters, their luck evens out."""
    return 1 if k > _MOST_CLUSTERS else max(1, min(RESTARTS, RESTARTS * _MOST_ENTRIES // (4 * k * d)))


def merged_replicates(k: int, flat: bool) -> int:
    """How many replicates to run if all are merged."""
    return min(RESTARTS, math.ceil((_DEPENDABLE_IF_FLAT if flat else _DEPENDABLE) / k))


def merged_share(replicates: int) -> int:
    """How many replicates merge at most, where only some do."""
    return math.ceil(replicates / _MERGED_EVERY)


def merged_among(replicates: int, n: int, d: int, k: int) -> np.ndarray:
    """Which replicates merge, where only some do. Their number changes the kind of none."""
    return (np.arange(replicates) % _MERGED_EVERY == 0) & (n * d * k > _TINY)


def is_flat(points: np.ndarray) -> bool:
    """Whether a few `points` vary in only a few directions, however many columns they have."""
    offsets = points - points.mean(axis=0)
    offsets /= np.abs(offsets).max() or 1.0
    products = np.einsum("ik,jk->ij", offsets, offsets)  # BLAS's threads would spin on the kernels' cores
    # The squared sum of the eigenvalues, over the sum of their squares, counts those that matter.
    return bool(np.trace(products) ** 2 <= _FLAT * (products * products).sum())
