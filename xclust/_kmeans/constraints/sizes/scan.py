"""The costs of chosen rows, found where the rows are and brought to the host."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from xclust._backends import Array, chunks, move_like, pick, tile_size, to_host
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._inputs.sparse import subset
from xclust._kernels.costs import costs_on
from xclust._kernels.shortlist.sparse import find_sparse
from xclust._kernels.state import Frame
from xclust._kmeans.constraints.sizes.copies import fingerprints
from xclust._kmeans.rows.rows import Rows


class Scanner:
    """Measures `rows` against one replicate's (k, d) `centers`. Rows and clusters are listed in order.

    `originals` has, for each row, the first that equals it. They are found unless they are given.
    """

    def __init__(self, rows: Rows, centers: Array, frame: Frame, originals: np.ndarray | None) -> None:
        self.rows, self.centers, self.frame = rows, centers, frame
        self.originals = self._find_originals() if originals is None else originals

    def _find_originals(self) -> np.ndarray:
        originals = np.arange(self.rows.n)
        costs = self.costs(originals, np.zeros(self.rows.n, np.int32))
        _, kinds, counts = np.unique(costs, return_inverse=True, return_counts=True)
        if len(tied := np.flatnonzero(counts[kinds] > 1)):  # only those need come to the host
            prints = np.concatenate([fingerprints(block.x) for _, block in self._stretches(tied)])
            prints += costs[tied].view(np.uint64)
            _, firsts, kinds = np.unique(prints, return_index=True, return_inverse=True)
            originals[tied] = tied[firsts[kinds]]
        return originals

    def costs(self, listed: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """What the `listed` rows cost with these `labels`."""
        row_costs, costs = self.rows.distance.row_costs(self.rows.path), np.empty(len(listed))
        centers, only = self.centers[None, ...], Active(np.zeros(1, np.int64), self.centers)
        for stretch, block in self._stretches(listed):
            own = move_like(labels[None, stretch].copy(), centers)
            costs[stretch] = to_host(row_costs(block, centers, own, only))[0]
        return costs

    def table(self, listed: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        """What each of the `listed` rows costs in each of the `clusters`."""
        row_costs, costs = (
            self.rows.distance.row_costs(self.rows.path),
            np.empty((len(listed), len(clusters))),
        )
        centers = pick(self.centers, clusters)[:, None, :]  # as so many replicates of one cluster
        every = Active(np.arange(len(clusters)), centers)
        for stretch, block in self._stretches(listed):
            own = move_like(np.zeros(costs[stretch].T.shape, np.int32), centers)
            costs[stretch] = to_host(row_costs(block, centers, own, every)).T
        return costs

    def cheapest(
        self, listed: np.ndarray, clusters: np.ndarray, prices: np.ndarray, count: int
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Each stretch of the `listed` rows, the places of their `count` best `clusters`, and the totals."""
        find = self._finder(pick(self.centers, clusters), move_like(prices, self.centers))
        for stretch, block in self._stretches(listed):
            totals, found = find(block, count)
            yield stretch, to_host(found), to_host(totals)

    def _finder(self, centers: Array, prices: Array) -> Callable[[Block, int], tuple[Array, Array]]:
        rows = self.rows
        if rows.sparse:
            find = partial(find_sparse, costs_on(rows.path).pair_costs)
            return lambda block, count: find(block, centers, count, prices)
        return rows.distance.new_shortlist(
            rows.path, centers, self.frame, rows.blocks.source.target, prices
        ).find

    def _stretches(self, listed: np.ndarray) -> Iterator[tuple[slice, Block]]:
        step = max(1, 4 * tile_size(self.centers) // (64 if self.rows.sparse else max(64, self.rows.d)))
        for piece, block in zip(self.rows.blocks.slices, self.rows.blocks, strict=True):
            first, last = np.searchsorted(listed, [piece.start, piece.stop]).tolist()
            for part in chunks(last - first, step):
                stretch = slice(first + part.start, first + part.stop)
                yield stretch, _rows_at(block, listed[stretch] - piece.start)


def _rows_at(block: Block, rows: np.ndarray) -> Block:
    which = slice(int(rows[0]), int(rows[-1]) + 1) if (np.diff(rows) == 1).all() else rows
    shift, factor = (None if each is None else pick(each, which) for each in (block.shift, block.factor))
    return Block(subset(block.x, which), None, shift, factor)
