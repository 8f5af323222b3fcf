"""The n nearest centres, defined in the Array API."""

import math

from xclust._backends import (
    Array,
    chunks,
    cityblock_distances,
    move_like,
    namespace,
    pick,
    small_tiles,
    sum_of_squares,
    tile_size,
    tiles,
)
from xclust._data.block import Block
from xclust._kernels.nearest.portable.scores import FrameScaling, ScreenedRows
from xclust._kernels.state import Frame

_PRODUCT_ROWS = 256  # a matrix product on fewer rows spends its time packing the centres


class Screened:
    """Holds the float32 terms of the centres' scores."""

    def __init__(self, centers: Array, frame: Frame, like: Array, prices: Array = None) -> None:
        self.centers, self.frame, self.prices = centers, frame, prices
        self.lines = max(1, math.isqrt(centers.shape[0]) // 4)
        padded_k = -(-centers.shape[0] // self.lines) * self.lines
        scaling = FrameScaling(frame)
        terms, self.widest = scaling.terms(centers[None, ...], frame.origin, padded_k, like)
        self.terms = terms[0, ...]
        if prices is not None:
            if scaling.cuts:  # a price is cut as a centre is
                prices = namespace(prices).clip(prices, None, scaling.edge**2)
            framed = move_like(prices * scaling.scale * scaling.scale, like, self.terms.dtype)
            self.terms[: centers.shape[0], -1] += framed / 2
            self.widest += namespace(framed).max(framed)

    def find(self, block: Block, n: int) -> tuple[Array, Array]:
        budget, width = tile_size(self.terms), max(self.terms.shape)
        step = max(budget // width, min(_PRODUCT_ROWS, 8 * budget // width), 1)
        return _joined([self._find(block.part(tile), n) for tile in chunks(block.x.shape[0], step)])

    def _find(self, block: Block, n: int) -> tuple[Array, Array]:
        xp, (count, d), rows = namespace(self.terms), block.x.shape, ScreenedRows(block, self.frame)
        scores = rows.scores(self.terms, slice(0, count))
        # n columns of a grid have n different centres, so their n-th least minimum bounds the n-th score.
        lines = self.lines if 2 * n * self.lines <= scores.shape[0] else 1
        minima = xp.min(xp.reshape(scores, (lines, -1, count)), axis=0)
        nth = xp.min(minima, axis=0) if n == 1 else xp.sort(minima.T, axis=1, stable=False)[:, n - 1]
        within = scores[: self.centers.shape[0], :] <= rows.limit(slice(0, count), self.widest, nth)
        (pairs,) = xp.nonzero(xp.reshape(within, (-1,)))
        pairs = move_like(pairs, self.centers)
        labels, owners, points = pairs // count, pairs % count, block.points(slice(0, count))
        parts = [
            sum_of_squares(pick(points, owners[part]) - pick(self.centers, labels[part]))
            for part in small_tiles(pairs.shape[0], d, points)
        ]
        costs = namespace(points).concat(parts)
        if self.prices is not None:
            costs += pick(self.prices, labels)
        return first_of_each(owners, costs, labels, count, n)


class Cityblock:
    """Measures every distance in float64."""

    def __init__(self, centers: Array, prices: Array = None) -> None:
        self.centers, self.prices = centers, prices

    def find(self, block: Block, n: int) -> tuple[Array, Array]:
        xp, found = namespace(self.centers), []
        for tile in tiles(block.x.shape[0], max(self.centers.shape), self.centers):
            costs = cityblock_distances(block.points(tile), self.centers)
            if self.prices is not None:
                costs += self.prices
            labels = xp.asarray(xp.argsort(costs, axis=1, stable=True)[:, :n], copy=True)
            found.append((xp.take_along_axis(costs, labels, axis=1), labels))
        return _joined(found)


def first_of_each(owners: Array, costs: Array, labels: Array, count: int, n: int) -> tuple[Array, Array]:
    """The n cheapest pairs of each of `count` rows. Each has at least n, in the order of their labels."""
    xp = namespace(costs)
    order = xp.argsort(costs, stable=True)
    order = pick(order, xp.argsort(pick(owners, order), stable=True))
    starts = xp.searchsorted(pick(owners, order), xp.arange(count, device=costs.device))
    chosen = pick(order, xp.reshape(starts[:, None] + xp.arange(n, device=costs.device), (-1,)))
    return xp.reshape(pick(costs, chosen), (count, n)), xp.reshape(pick(labels, chosen), (count, n))


def _joined(found: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    costs, labels = (namespace(parts[0]).concat(parts) for parts in zip(*found, strict=True))
    return costs, labels
