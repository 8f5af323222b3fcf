"""Rows less their anchor, which is one row of their cluster.

Subtracting it keeps the digits of rows far from the origin, and gives equal rows a spread of exactly 0.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xclust._backends import (
    Array,
    chunks,
    move_like,
    namespace,
    pick,
    row_major,
    squared_lengths,
    sum_by_label,
    tile_size,
    to_float64,
    to_host,
)
from xclust._data.block import Block
from xclust._inputs.sparse import SparseRows, add_by_label, for_each_value, row_totals, sparse_tiles
from xclust._kernels.costs.sparse import CANCELLED, pair_costs
from xclust._kernels.counts.portable import largest_by_index


class Anchored:
    """`x` times `scale`, less the `anchors` of its clusters, which are `codes`."""

    def __init__(self, x: Array, scale: float, codes: Array, anchors: Array) -> None:
        self.x, self.scale, self.codes, self.anchors = x, scale, codes, anchors

    @staticmethod
    def members(x: Array, codes: Array, count: int) -> Array:
        """A row of each cluster that has one here."""
        xp = namespace(x)
        return largest_by_index(codes, count, xp.arange(x.shape[0], dtype=xp.int64, device=x.device))

    def _tiles(self) -> Iterator[tuple[slice, Any]]:
        x, (count, width) = self.x, self.anchors.shape
        # With fewer rows a tile than clusters, adding up the tiles' sums would be most of the work.
        for tile in chunks(x.shape[0], max(count, tile_size(x) // width)):
            block = namespace(x).astype(row_major(x[tile, :]), self.anchors.dtype)
            block *= self.scale
            block -= pick(self.anchors, self.codes[tile])
            yield tile, block

    def sums(self) -> Array:
        """Sum each cluster's rows, less their anchor, in float64."""
        sums = to_float64(namespace(self.anchors).zeros_like(self.anchors))
        for tile, block in self._tiles():
            sums += sum_by_label(block, self.codes[tile], sums.shape[0])
        return sums

    def squares(self, means: Array) -> Iterator[tuple[slice, Array]]:
        """Each tile of rows, and their squared distances to their clusters' `means`."""
        means = move_like(means, self.x, self.anchors.dtype)
        for tile, block in self._tiles():
            block -= pick(means, self.codes[tile])
            block *= block
            yield tile, namespace(block).sum(block, axis=1)


class SparseAnchored(Anchored):
    @staticmethod
    def members(x: Array, codes: Array, count: int) -> Array:
        """The one with the fewest values, so that no row less it has more than twice its own."""
        order = np.argsort(-np.diff(x.matrix.indptr), kind="stable")
        return order[largest_by_index(to_host(codes)[order], count, np.arange(len(order)))]

    def _tiles(self) -> Iterator[tuple[slice, Any]]:
        matrix, codes = self.x.matrix, to_host(self.codes)
        anchors = type(matrix)(to_host(self.anchors))
        for tile in sparse_tiles(len(codes), matrix):
            yield tile, matrix[tile] * self.scale - anchors[codes[tile]]

    def sums(self) -> Array:
        sums, codes = np.zeros(self.anchors.shape), to_host(self.codes)
        for tile, block in self._tiles():
            add_by_label(sums, block, codes[tile])
        return move_like(sums, to_float64(self.x.like))

    def squares(self, means: Array) -> Iterator[tuple[slice, Array]]:
        means, codes = to_host(means), to_host(self.codes)
        lengths = squared_lengths(means)
        for tile, block in self._tiles():
            own = codes[tile]
            met = means[for_each_value(block, own), block.indices]
            squares = lengths[own] + row_totals(block, block.data * (block.data - 2 * met))
            rows = np.flatnonzero(squares < CANCELLED * lengths[own])
            squares[rows] = pair_costs(Block(SparseRows(block, means[:0])), means, rows, own[rows])
            yield tile, move_like(squares, self.x, self.anchors.dtype)
