"""Indices built on the clusters' means, from sums that ranks can total."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from xclust._backends import (
    Array,
    chunks,
    move_like,
    namespace,
    on_host,
    pick,
    row_major,
    sum_by_label,
    to_float64,
    to_host,
    widest_float,
)
from xclust._inputs.sparse import SparseRows
from xclust._kernels.pairs.points import Magnitudes
from xclust._kernels.pairs.portable import squared_distances, tile_side
from xclust._shards import Shards
from xclust.metrics._indices.anchors import Anchored, SparseAnchored
from xclust.metrics._indices.partition import Partition, require_clusters
from xclust.metrics._tables.labels import unite_names

# Centroids closer than this share of their clusters' scatter differ only by the rounding of their sums.
_SAME_CENTROID = 2.0**-48
_FINISHED_ON_HOST = 1 << 22  # products between centroids: fewer take the host less time than a GPU's waits


@dataclass(frozen=True)
class Centroids:
    """Each cluster's size and float64 mean, and the sums of its rows' distances and squares from that mean.

    Lengths are scaled by `Magnitudes.scale`, and the means share an arbitrary origin.
    """

    sizes: np.ndarray
    means: Array
    distances: Array
    squares: Array

    @property
    def weights(self) -> Array:
        return move_like(self.sizes.astype(np.float64), self.means)


def find_centroids(partition: Partition, shards: Shards) -> Centroids:
    x, xp = partition.x, namespace(partition.x)
    places, sizes, leads, scale = _agree_on_clusters(partition, shards)
    require_clusters(sizes, "an index built on centroids")
    count, width = len(sizes), x.shape[1]
    codes = move_like(places, x)[partition.codes]
    anchors = xp.zeros((count, width), dtype=widest_float(x), device=x.device)
    kind = SparseAnchored if isinstance(x, SparseRows) else Anchored
    if x.shape[0]:
        rows = xp.astype(pick(x, kind.members(x, codes, count)), anchors.dtype) * scale
        anchors = xp.where(move_like(leads, x)[:, None], rows, anchors)
    anchors = shards.total(anchors)
    anchored = kind(x, scale, codes, anchors)
    sums = anchored.sums()
    offsets = shards.total(sums) / move_like(sizes.astype(np.float64)[:, None], sums)
    spread = to_float64(xp.zeros((count, 2), dtype=anchors.dtype, device=x.device))
    for tile, squares in anchored.squares(offsets):
        spread += sum_by_label(xp.stack([xp.sqrt(squares), squares], axis=1), codes[tile], count)
    spread = shards.total(spread)
    found = namespace(spread).concat([_near_origin(to_float64(anchors)) + offsets, spread], axis=1)
    found = to_host(found) if count * count * width <= _FINISHED_ON_HOST and not on_host(found) else found
    return Centroids(sizes, row_major(found[:, :-2]), found[:, -2], found[:, -1])


def _agree_on_clusters(
    partition: Partition, shards: Shards
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The places of this rank's clusters among all, their sizes, which it is first to hold, and the scale."""
    ranks = shards.gather((partition.names, partition.sizes, partition.magnitudes.greatest))
    held = [names for names, _, _ in ranks if len(names)] or [partition.names]
    everywhere = reduce(lambda first, second: unite_names(first, second, "labels_pred")[0], held)
    places = [np.searchsorted(everywhere, names.astype(everywhere.dtype)) for names, _, _ in ranks]
    sizes, leads = np.zeros(len(everywhere), np.int64), np.zeros(len(everywhere), bool)
    for rank, (_, counts, _) in enumerate(ranks):
        if rank == shards.rank:
            leads[places[rank]] = sizes[places[rank]] == 0
        sizes[places[rank]] += counts
    scale = Magnitudes(0, max(greatest for _, _, greatest in ranks)).scale(partition.x)
    return places[shards.rank], sizes, leads, scale


def _near_origin(rows: Array) -> Array:
    """`rows` moved as one, so that no value grows and their bounding box touches the origin."""
    xp = namespace(rows)
    low, high = xp.min(rows, axis=0), xp.max(rows, axis=0)
    return rows - xp.where(low > 0, low, xp.where(high < 0, high, 0.0))


def calinski_harabasz(centroids: Centroids) -> float:
    xp, weights = namespace(centroids.means), centroids.weights[:, None]
    count, n = len(centroids.sizes), int(centroids.sizes.sum())
    middle = xp.sum(weights * centroids.means, axis=0) / n
    between = float(xp.sum(weights * (centroids.means - middle) ** 2))
    within = float(xp.sum(centroids.squares))
    if within == 0:
        return math.inf if between else 1.0
    return between / (count - 1) / (within / (n - count))


def davies_bouldin(centroids: Centroids, scatter: Array | None = None) -> float:
    """The mean over clusters of the worst ratio of two scatters to the distance between their means."""
    means, xp = centroids.means, namespace(centroids.means)
    if scatter is None:
        scatter = centroids.distances / centroids.weights
    index = xp.arange(means.shape[0], device=means.device)
    blocks = list(chunks(means.shape[0], tile_side(means)))
    worst = xp.zeros_like(scatter)
    for rows in blocks:
        for columns in blocks:
            gaps = xp.sqrt(squared_distances(means[rows, :], means[columns, :]))
            together = scatter[rows][:, None] + scatter[columns][None, :]
            together = xp.where(index[rows][:, None] == index[columns][None, :], 0.0, together)
            if xp.any(gaps < _SAME_CENTROID * together):
                return math.inf
            worst[rows] = xp.maximum(worst[rows], xp.max(together / xp.where(gaps > 0, gaps, 1.0), axis=1))
    return math.fsum(to_host(worst)) / means.shape[0]
