"""Floors under the squared distances between rows and their clusters' means, from float32 products."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from xclust._backends import (
    Array,
    backend_of,
    chunks,
    move_like,
    namespace,
    on_host,
    squared_lengths,
    tile_size,
)
from xclust._data.block import Block
from xclust._kernels.costs import sparse
from xclust._kernels.nearest.portable.scores import FrameScaling, ScreenedRows, score_roundoff
from xclust._kernels.nearest.portable.skips import SCORES_BUDGET, KeptScores
from xclust._kernels.state import HEADROOM
from xclust._kmeans.merging.clusters import Clusters

ROWS_BUDGET = 64 << 20  # bytes of float32 rows that are kept from pass to pass
UNDERFLOW = 1e-30  # smaller squares may have lost their digits to float32's range
_PRODUCT_ROWS = 256  # a matrix product on fewer rows spends its time packing the means


class Floors(NamedTuple):
    """A floor under each squared distance of a `group` of replicates and a `tile` of rows, in any unit."""

    group: slice
    tile: slice
    distances: Array  # (group, k, tile), which may be overwritten
    roundoff: float  # a floor is low by at most this share of itself and of `squares`
    squares: Array
    cuts: bool = False  # as in `FrameScaling`

    def ceilings(self, floors: Array) -> Array:
        """What no distance exceeds, given (group, tile) `floors` under them."""
        xp = namespace(floors)
        ceilings = floors + self.roundoff * (xp.abs(floors) + self.squares) + 4 * UNDERFLOW
        if not self.cuts:
            return ceilings
        # From a row within a quarter of the edge, a mean that was cut is more than half the edge away.
        return xp.where((self.squares > HEADROOM**2 / 16) | (floors > HEADROOM**2 / 4), xp.inf, ceilings)


class Screen:
    """The floors of `clusters`, pass after pass. Later passes move few means, and measure only to those."""

    def __init__(self, clusters: Clusters) -> None:
        self._clusters, self._rows, self._frame = clusters, clusters.rows, clusters.assigner.frame
        self._scaling, (replicates, k, d) = FrameScaling(self._frame), clusters.means.shape
        self._like = like = self._rows.blocks.source.target  # products run beside the rows
        self._roundoff = 2 * score_roundoff(d, like)  # doubled for the squares' own rounding
        self._keeps_rows = 4 * self._rows.n * d <= ROWS_BUDGET
        self._keeps_scores = (
            self._keeps_rows and on_host(like) and 4 * replicates * k * self._rows.n <= SCORES_BUDGET
        )
        self._framed: dict[tuple[int, int, int], ScreenedRows] = {}
        self._scores: dict[int, KeptScores] = {}

    def visit(self, index: int, block: Block, function: Callable[[Floors], object]) -> None:
        """Call `function` on floors that cover the block, in any order or at once."""
        if not (self._rows.sparse or block.segments):
            self._visit_shared(index, block, function)
            return
        for floors in self._of_sparse(block) if self._rows.sparse else self._of_batch(index, block):
            function(floors)

    def _visit_shared(self, index: int, block: Block, function: Callable[[Floors], object]) -> None:
        """For replicates that share their rows."""
        terms = self._terms()
        xp, (count, k, width), budget = namespace(terms), terms.shape, tile_size(terms)
        terms = xp.reshape(terms, (-1, width))
        step = max(budget // max(count * k, width), min(_PRODUCT_ROWS, 16 * budget // (count * k)), 1)
        step -= step % _PRODUCT_ROWS if step > _PRODUCT_ROWS else 0  # so that it is whole panels
        if kept := self._scores.setdefault(index, KeptScores(step)) if self._keeps_scores else None:
            kept.follow(terms, self._clusters.all.host)

        def visit(tile: slice) -> None:
            key, part = (index, 0, tile.start), block.part(tile)
            rows = self._framed.get(key) or self._keep(key, ScreenedRows(part, self._frame, block.length))
            product = partial(rows.scores, rows=slice(0, part.length))
            scores = xp.reshape(kept.of(tile, product) if kept else product(terms), (count, k, -1))
            function(self._floors(slice(0, count), tile, scores, rows.squares[None, :]))

        backend_of(terms).for_each(visit, chunks(block.length, step), width - 1)

    def _of_batch(self, index: int, block: Block) -> Iterator[Floors]:
        terms = self._terms()
        xp, (_, k, width) = namespace(terms), terms.shape
        for group, tile, rows in block.pieces(self._clusters.all, tile_size(terms) // max(k, width)):
            count, frame = group.stop - group.start, self._frame._replace(origin=self._frame.origin[group, :])
            key = index, group.start, tile.start
            own = self._framed.get(key) or self._keep(key, ScreenedRows(block.gathered(rows, count), frame))
            scores = terms[group, ...] @ xp.reshape(own.held.matrix, (count, -1, width)).mT
            yield self._floors(group, tile, scores, xp.reshape(own.squares, (count, -1)))

    def _of_sparse(self, block: Block) -> Iterator[Floors]:
        rows = self._rows
        roundoff = 8 * sparse.roundoff(rows.d) / sparse.CANCELLED
        for replicate, means in enumerate(self._clusters.means):
            for tile, costs in rows.distance.cost_tiles(block, means, rows.path):
                distances = np.multiply(costs.T[None], 1 - roundoff, order="C")
                yield Floors(slice(replicate, replicate + 1), tile, distances, 4 * roundoff, 0.0)

    def _keep(self, key: tuple[int, int, int], rows: ScreenedRows) -> ScreenedRows:
        return self._framed.setdefault(key, rows) if self._keeps_rows else rows

    def _terms(self) -> Array:
        """(replicates, k, d + 1) factors of |c|² - 2 x·c, less what rounding may add for the mean."""
        means, origin = self._clusters.means, self._frame.origin
        framed = self._scaling.of(means, origin[..., None, :], self._like, -1)
        lengths = squared_lengths(framed)[..., None] * (1 - self._roundoff) - UNDERFLOW
        return namespace(framed).concat([framed * 2, lengths], axis=2)

    def _floors(self, group: slice, tile: slice, scores: Array, squares: Array) -> Floors:
        distances = scores + (squares * (1 - self._roundoff))[:, None, :]
        distances, squares = (move_like(each, self._clusters.means) for each in (distances, squares))
        return Floors(group, tile, distances, 8 * self._roundoff, squares, self._scaling.cuts)
