"""The rows that would lower the inertia by changing cluster: a product screens, and float64 settles the rest.

A row of weight w at a squared distance s from a mean of weight W adds w·s·W/(W + w) to the inertia by joining
that cluster, and takes w·s·W/(W - w) off by leaving it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xclust._backends import (
    Array,
    backend_of,
    chunks,
    move_like,
    pick,
    small_tiles,
    squared_lengths,
    sum_of_squares,
    tile_size,
    to_host,
)
from xclust._data.block import Block
from xclust._kernels.costs import costs_on, sparse
from xclust._kernels.nearest.portable.scores import FrameScaling
from xclust._kmeans.merging.clusters import Clusters
from xclust._kmeans.merging.partners import cheapest_of_each, strike_out

ROWS_BUDGET = 64 << 20  # bytes of float32 rows that are kept from pass to pass
_PRODUCT_ROWS = 256  # a matrix product on fewer rows spends its time packing the means
_LEAST_REST = 1e-6  # of a cluster's weight stays behind: a row that is nearly all of it gains only rounding
_MARGIN = 1 - 1e-6  # a move must beat the rounding of float32 means
_UNDERFLOW = 1e-30  # smaller squares may have lost their digits to float32's range


class Offers(NamedTuple):
    """One move in each place, on the host. Clusters are numbered on through the replicates."""

    rows: np.ndarray  # counted across the ranks, or within its problem of a batch
    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    gains: np.ndarray  # what the inertia falls by, if no other row moves
    detours: np.ndarray  # what it rises by, until the means follow

    def only(self, which: np.ndarray) -> "Offers":
        return Offers(*(column[which] for column in self))


class _Floors(NamedTuple):
    """A floor under each squared distance of a `group` of replicates and a `tile` of rows, times `scale`."""

    group: slice
    tile: slice
    distances: Array  # (group, k, tile)
    scale: float
    roundoff: float  # the least floor is low by at most this share of itself and of `squares`
    squares: Array


class Market:
    """Finds the offers of the rows of `clusters`, pass after pass."""

    def __init__(self, clusters: Clusters) -> None:
        self._clusters, self._rows, self._frame = clusters, clusters.rows, clusters.assigner.frame
        self._scaling = FrameScaling(self._frame)
        self._kept: dict[tuple[int, int, int], tuple[Array, Array]] = {}

    def offers(self, totals: np.ndarray, going: np.ndarray) -> Offers:
        """Each row's best move in the replicates that are `going`, if it gains. `totals` has the weights."""
        rows, found = self._rows, [Offers(*np.zeros((3, 0), np.int64), *np.zeros((3, 0)))]
        for index, block in enumerate(rows.blocks):
            own = self._in_block(index, block, totals, going)
            found.append(own._replace(rows=own.rows + rows.first + rows.blocks.slices[index].start))
        everyone = (each for rank in rows.shards.gather(found) for each in rank)
        return Offers(*map(np.concatenate, zip(*everyone, strict=True)))

    def _in_block(self, index: int, block: Block, totals: np.ndarray, going: np.ndarray) -> Offers:
        clusters, xp, k = self._clusters, self._rows.xp, totals.shape[1]
        labels, means = clusters.labels[index].current, clusters.means
        costs = costs_on(self._rows.path).row_costs(block, means, labels, clusters.all)
        costs, sources = to_host(costs), to_host(labels) + clusters.all.host[:, None] * k
        weights = np.ones(1) if block.weights is None else to_host(block.own_weights(clusters.all))
        weights, held = np.broadcast_to(weights, costs.shape), totals.ravel()[sources]
        free = going[:, None] & (weights > 0) & (held - weights > _LEAST_REST * held)
        savings = np.where(free, costs * (held / np.where(free, held - weights, 1.0)) * _MARGIN, 0.0)
        screen = self._sparse_floors(block) if self._rows.sparse else self._floors(index, block)
        shares = None if block.weights is None else weights
        pairs = [self._hopeful(floors, labels, totals, shares, savings) for floors in screen]
        replicates, targets, places = map(np.concatenate, zip(*pairs, strict=True))
        targets += replicates * k
        flat = xp.reshape(means, (-1, means.shape[2]))
        distances = self._distances(block, flat, places + replicates * block.stride, targets)
        own, joined = (replicates, places), totals.ravel()[targets]
        prices = distances * (joined / (joined + weights[own]))
        gains, detours = (savings[own] - prices) * weights[own], (distances - costs[own]) * weights[own]
        best = cheapest_of_each(replicates * block.length + places, prices, targets)
        return Offers(places, sources[own], targets, weights[own], gains, detours).only(best[gains[best] > 0])

    def _hopeful(
        self, floors: _Floors, labels: Array, totals: np.ndarray, weights: np.ndarray | None,
        savings: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
        """The replicates, clusters and rows of the moves that may be their row's best, and may gain."""
        xp, (group, tile, prices, scale, roundoff, squares) = self._rows.xp, floors
        count, k, size = prices.shape
        joined = totals[group, :, None]
        # An empty cluster is left to Lloyd's iteration: every row would want it.
        if (joined == 0).any():
            prices += move_like(np.where(joined > 0, 0, np.inf), prices, prices.dtype)
            joined = np.where(joined > 0, joined, 1.0)
        own = 1.0 if weights is None else move_like(weights[group, None, tile].copy(), prices)
        joined = move_like(joined, prices)
        prices *= xp.astype(xp.clip(joined / (joined + own), _UNDERFLOW, None), prices.dtype)
        firsts = np.arange(count)[:, None] * (k * size) + np.arange(size)
        entries = xp.astype(labels[group, tile], xp.int64) * size + move_like(firsts, prices)
        prices = strike_out(prices, xp.reshape(entries, (-1,)))
        limits = np.where(savings[group, tile] > 0, savings[group, tile], -np.inf)
        with np.errstate(over="ignore"):
            limits = np.minimum(limits * scale * scale * (1 + 2.0**-20), float(xp.finfo(prices.dtype).max))
        ceilings = move_like(limits, prices, prices.dtype)
        if not self._scaling.cuts:  # or else a floor may be far too low
            least = xp.min(prices, axis=1)
            ceilings = xp.minimum(ceilings, least + roundoff * (xp.abs(least) + squares) + 4 * _UNDERFLOW)
        (found,) = xp.nonzero(xp.reshape(prices <= ceilings[:, None, :], (-1,)))
        replicates, targets, places = np.unravel_index(to_host(found), prices.shape)
        return replicates + group.start, targets, places + tile.start

    def _floors(self, index: int, block: Block) -> Iterator[_Floors]:
        means, origin = self._clusters.means, self._frame.origin
        replicates, k, d = means.shape
        origin = origin[:, None, :] if block.segments else origin
        # As in `ScreenedRows.limit`, doubled for the squares' own rounding.
        roundoff = 2 * (1.01 * (d + 8) * 2.0**-24 + backend_of(means).product_roundoff(means))
        terms = self._scaling.of(means, origin, means, -1)
        lengths = squared_lengths(terms)[..., None] * (1 - roundoff) - _UNDERFLOW
        terms *= 2
        most = tile_size(means) // max(k, d)
        step = min(block.length, max(_PRODUCT_ROWS, most))
        for tile in chunks(block.length, step):
            framed = None if block.segments else self._framed(index, block, slice(0, 1), tile)
            for group in chunks(
                replicates, max(1, (most if block.segments else tile_size(means) // k) // step)
            ):
                points, squares = framed or self._framed(index, block, group, tile)
                distances = terms[group, ...] @ points.mT
                distances += lengths[group, ...]
                distances += (squares * (1 - roundoff))[:, None, :]
                yield _Floors(group, tile, distances, self._scaling.scale, 8 * roundoff, squares)

    def _framed(self, index: int, block: Block, group: slice, tile: slice) -> tuple[Array, Array]:
        """A tile of each problem's rows as float32 in the frame, and their squared lengths."""
        if kept := self._kept.get(key := (index, group.start, tile.start)):
            return kept
        rows, origin, xp = self._rows, self._frame.origin, self._rows.xp
        count, size = group.stop - group.start, tile.stop - tile.start
        framed = xp.empty((count, size, rows.d), dtype=xp.float32, device=rows.like.device)
        origin = origin[group, None, :] if block.segments else origin
        for part in small_tiles(size, count * rows.d, framed):
            which: slice | np.ndarray = slice(tile.start + part.start, tile.start + part.stop)
            if block.segments:
                which = (np.r_[group][:, None] * block.stride + np.r_[which]).ravel()
            points = xp.reshape(block.points(which), (count, -1, rows.d))
            framed[:, part, :] = self._scaling.of(points, origin, framed)
        found = framed, squared_lengths(framed)
        if 4 * rows.n * rows.d <= ROWS_BUDGET:
            self._kept[key] = found
        return found

    def _sparse_floors(self, block: Block) -> Iterator[_Floors]:
        rows = self._rows
        roundoff = 8 * sparse.roundoff(rows.d) / sparse.CANCELLED
        for replicate, means in enumerate(self._clusters.means):
            for tile, costs in rows.distance.cost_tiles(block, means, rows.path):
                distances = np.multiply(costs.T[None], 1 - roundoff, order="C")
                yield _Floors(slice(replicate, replicate + 1), tile, distances, 1.0, 4 * roundoff, 0.0)

    def _distances(self, block: Block, means: Array, rows: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        """The squared distance of each pair of a row and a mean, with the bits of `row_costs`."""
        if not len(rows):
            return np.zeros(0)
        if self._rows.sparse:
            return costs_on(self._rows.path).pair_costs(block, means, rows, clusters)
        ends = move_like(np.stack([rows, clusters]), means)
        parts = [
            sum_of_squares(pick(means, ends[1, tile]) - block.points(ends[0, tile]))
            for tile in small_tiles(len(rows), means.shape[1], means)
        ]
        return to_host(self._rows.xp.concat(parts))
