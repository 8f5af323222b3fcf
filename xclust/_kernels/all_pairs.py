"""One pass over the distances between all rows, with what silhouette, Dunn and pairwise scatter need.

Rows are put in cluster order. Each row then meets the clusters one after another, and keeps only a running
sum and its best finished mean, so the state is O(n) for any number of clusters.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from xclust._arrays import (
    Array,
    has_float64,
    move_like,
    namespace,
    row_major,
    tiles,
    to_host,
    widest_float,
    working_float,
)
from xclust._kernels.counting import take_rows
from xclust._kernels.paths import Size, choose_path, hand_back, workspace

# Scaled to this power of two, squares neither overflow float32 nor vanish for values 2**70 times smaller.
_LARGEST_EXPONENT = 40
_FLOAT32_SPREAD = 2.0**70
_PAIR_OVERHEAD = 200  # what a pair costs besides its features, in multiply-adds


class Magnitudes(NamedTuple):
    """The least absolute value that is not zero, and the greatest."""

    least: float
    greatest: float

    @classmethod
    def of(cls, x: Array) -> "Magnitudes":
        xp = namespace(x)
        least, greatest = math.inf, 0.0
        for tile in tiles(x.shape[0], x.shape[1], x):
            block = xp.abs(xp.astype(x[tile, :], working_float(x), copy=False))
            greatest = max(greatest, float(xp.max(block)))
            least = min(least, float(xp.min(xp.where(block > 0, block, math.inf))))
        return cls(least, greatest)

    def scale(self, like: Array) -> float:
        """A power of two, so an exact factor, that brings the values to a size that is safe to square."""
        return 2.0 ** min(
            _LARGEST_EXPONENT - math.frexp(self.greatest)[1], 1023 if has_float64(like) else 127
        )


class PairTotals(NamedTuple):
    """Distances in a unit of the pass's own. Euclidean ones are those of `x` times `Magnitudes.scale`."""

    own: Array  # float64, for each row: the sum over the rows of its cluster
    nearest: Array  # float64, for each row: the least mean over the rows of another cluster
    separation: float  # the least between rows of different clusters
    diameter: float  # the greatest between rows of one cluster


@dataclass(frozen=True)
class Points:
    """The rows of `x` in cluster order, as the pass sees them."""

    x: Array
    order: Array
    sizes: np.ndarray
    metric: str
    scale: float
    narrow: bool  # whether distances need only be right to 1e-5, and fit float32

    @classmethod
    def of(cls, x: Array, order: Array, sizes: np.ndarray, metric: str, magnitudes: Magnitudes) -> "Points":
        single = working_float(x) == namespace(x).float32
        narrow = single and magnitudes.greatest <= magnitudes.least * _FLOAT32_SPREAD
        return cls(x, order, sizes, metric, magnitudes.scale(x), narrow)

    @property
    def shape(self) -> tuple[int, int]:
        return self.order.shape[0], self.x.shape[1] + (self.metric == "cosine")

    @property
    def exact_in_float32(self) -> bool:
        return self.narrow and self.metric != "cosine"

    @property
    def bounds(self) -> np.ndarray:
        """Where each cluster starts, and where the last one ends."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    @property
    def codes(self) -> np.ndarray:
        """Each row's cluster."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def read(self, rows: slice) -> Array:
        """These rows, scaled, in the widest float type. Cosine is the squared distance between them."""
        xp = namespace(self.x)
        block = xp.astype(row_major(take_rows(self.x, self.order[rows])), widest_float(self.x), copy=False)
        if self.metric != "cosine":
            return block * self.scale
        largest = xp.max(xp.abs(block), axis=1, keepdims=True)
        # A row of zeros gets an axis of its own, at right angles to every other row.
        block = xp.concat(
            [block / xp.where(largest > 0, largest, 1.0), xp.astype(largest == 0, block.dtype)], axis=1
        )
        return block * (2.0**_LARGEST_EXPONENT / xp.sqrt(xp.sum(block * block, axis=1, keepdims=True)))


def reduce_pairs(
    x: Array, codes: Array, sizes: np.ndarray, metric: str, magnitudes: Magnitudes
) -> PairTotals:
    """Reduce the distances between the rows of `x`, whose clusters are `codes`, of these `sizes`, none 0.

    `metric` is euclidean, sqeuclidean, cosine, cityblock or precomputed. Each distance is that of direct
    differences: to 1e-9 for float64 data, else to 1e-5, and exactly 0 between equal rows. The vectors are on
    the device of `x`, or on the host if it lacks float64. A second call gives the same bits.
    """
    from xclust._kernels import pair_tiles

    xp = namespace(x)
    order = xp.argsort(codes, stable=True)
    points = Points.of(x, order, sizes, metric, magnitudes)
    job = "pairs32" if points.exact_in_float32 else "pairs64"
    path = "portable" if metric == "precomputed" else choose_path(x, _size(points), job)
    if path == "portable":
        if metric == "cosine" and not has_float64(x):  # float32 cannot hold the directions closely enough
            points = replace(points, x=to_host(x), order=to_host(order))
        totals = pair_tiles.reduce_pairs(points)
    else:
        if path == "triton" and xp.isdtype(x.dtype, "unsigned integer") and x.dtype != xp.uint8:
            x = xp.astype(x, working_float(x))  # torch, which launches the kernel, cannot index these
        with workspace(order, path) as order_view, workspace(x, path) as view:
            points = replace(points, x=view, order=order_view)
            if path == "numba":
                from xclust._kernels.cpu import all_pairs as on_cpu

                totals = on_cpu.reduce_pairs(points, job)
            else:
                from xclust._kernels.cuda import all_pairs as on_gpu

                totals = (on_gpu if on_gpu.works(points) else pair_tiles).reduce_pairs(points)
            totals = totals._replace(own=hand_back(totals.own, x), nearest=hand_back(totals.nearest, x))
    place = xp.argsort(order) if has_float64(x) else np.argsort(to_host(order))
    return totals._replace(own=totals.own[place], nearest=totals.nearest[place])


class Overlay(NamedTuple):
    """Several labellings, their clusters numbered in one run. A cell is the rows that none of them parts."""

    clusters: np.ndarray  # (cells, labellings)
    sizes: np.ndarray  # of the clusters
    spans: list[slice]  # each labelling's clusters


def reduce_shared_pairs(
    x: Array, labellings: list[tuple[Array, np.ndarray]], metric: str, magnitudes: Magnitudes
) -> list[tuple[Array, Array]]:
    """`own` and `nearest` of `reduce_pairs` for each (codes, sizes), from one pass where that pays.

    Rows are put in cell order. The pass visits both halves of the matrix, since the state that a mirror
    image needs would grow as rows times clusters.
    """
    edges = np.cumsum([0, *(len(sizes) for _, sizes in labellings)])
    per_pair = x.shape[1] + _PAIR_OVERHEAD
    pays = 2 * (per_pair + edges[-1]) < len(labellings) * per_pair and has_float64(x)
    # Triton's pass, on the tensor cores, is many times faster than a portable one in float64.
    if not pays or choose_path(x, "tiny", "") == "triton":
        return [reduce_pairs(x, codes, sizes, metric, magnitudes)[:2] for codes, sizes in labellings]
    clusters = np.stack([to_host(codes) for codes, _ in labellings], axis=1) + edges[:-1]
    order = np.lexsort(clusters.T[::-1])
    clusters = clusters[order]
    firsts = np.flatnonzero(np.diff(clusters, axis=0, prepend=-1).any(axis=1))
    spans = [slice(*ends) for ends in pairwise(edges.tolist())]
    overlay = Overlay(clusters[firsts], np.concatenate([sizes for _, sizes in labellings]), spans)
    points = Points.of(x, move_like(order, x), np.diff(firsts, append=len(order)), metric, magnitudes)
    job = "shared32" if points.exact_in_float32 else "shared64"
    if choose_path(x, _size(points, visits=2), job) == "numba":
        from xclust._kernels.cpu import shared_pairs

        found = shared_pairs.reduce_pairs(replace(points, x=to_host(x), order=order), overlay, job)
    else:
        from xclust._kernels import shared_tiles

        found = shared_tiles.reduce_pairs(points, overlay)
    place = move_like(np.argsort(order), x)
    own, nearest = (namespace(x).take(move_like(totals, x), place, axis=1) for totals in found)
    return [(own[index, :], nearest[index, :]) for index in range(len(labellings))]


def _size(points: Points, visits: int = 1) -> Size:
    """Tiny takes the portable path about a tenth of a second on a CPU, and large over a second."""
    n, d = points.shape
    work = visits * n * n * (64 + d * (16 if points.metric == "cityblock" else 1))
    return "tiny" if work < 4e9 else "medium" if work < 5e10 else "large"
