"""The costs of chosen rows, found where the rows are and brought to the host."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from xclust._backends import Array, chunks, move_like, pick, tile_size, to_host
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._inputs.sparse import subset
from xclust._kernels.costs import costs_on
from xclust._kernels.shortlist import new_shortlist
from xclust._kernels.shortlist.portable import Cityblock
from xclust._kernels.shortlist.sparse import find_sparse
from xclust._kernels.state import Frame
from xclust._kmeans.rows.rows import Rows


class Scanner:
    """Measures `rows` against one replicate's (k, d) `centers`. Rows and clusters are listed in order."""

    def __init__(self, rows: Rows, centers: Array, frame: Frame) -> None:
        self.rows, self.centers, self.frame = rows, centers, frame

    def costs(self, listed: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """What the `listed` rows cost with these `labels`."""
        row_costs, costs = self.rows.distance.row_costs(self.rows.path), np.empty(len(listed))
        centers, only = self.centers[None, ...], Active(np.zeros(1, np.int64), self.centers)
        for stretch, block in self._stretches(listed):
            own = move_like(labels[None, stretch].copy(), centers)
            costs[stretch] = to_host(row_costs(block, centers, own, only))[0]
        return costs

    def cheapest(
        self, listed: np.ndarray, clusters: np.ndarray, prices: np.ndarray, count: int
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Each stretch of the `listed` rows, their `count` best `clusters`, and their costs plus prices."""
        find = self._finder(pick(self.centers, clusters), move_like(prices, self.centers))
        for stretch, block in self._stretches(listed):
            totals, found = find(block, count)
            yield stretch, clusters.take(to_host(found)), to_host(totals)

    def _finder(self, centers: Array, prices: Array) -> Callable[[Block, int], tuple[Array, Array]]:
        rows = self.rows
        if rows.sparse:
            find = partial(find_sparse, costs_on(rows.path).pair_costs)
            return lambda block, count: find(block, centers, count, prices)
        if not rows.distance.has_sums:
            return Cityblock(centers, prices).find
        return new_shortlist(rows.path, centers, self.frame, rows.blocks.source.target, prices).find

    def _stretches(self, listed: np.ndarray) -> Iterator[tuple[slice, Block]]:
        step = max(1, 4 * tile_size(self.centers) // (64 if self.rows.sparse else max(64, self.rows.d)))
        for piece, block in zip(self.rows.blocks.slices, self.rows.blocks, strict=True):
            first, last = np.searchsorted(listed, [piece.start, piece.stop]).tolist()
            for part in chunks(last - first, step):
                stretch = slice(first + part.start, first + part.stop)
                yield stretch, _rows_at(block, listed[stretch] - piece.start)


def _rows_at(block: Block, rows: np.ndarray) -> Block:
    which = slice(int(rows[0]), int(rows[-1]) + 1) if rows[-1] - rows[0] < len(rows) else rows
    shift, factor = (None if each is None else pick(each, which) for each in (block.shift, block.factor))
    return Block(subset(block.x, which), None, shift, factor)
