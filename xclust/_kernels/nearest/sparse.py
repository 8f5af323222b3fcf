"""Nearest centres for sparse rows: a float64 product screens, and exact costs settle the rows in doubt."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from xclust._backends import squared_lengths, tiles
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._data.sparse import sparse_points
from xclust._inputs.sparse import less_point, sparse_tiles, squared_row_lengths
from xclust._kernels.costs.sparse import pair_costs, roundoff
from xclust._kernels.state import Assignment, Frame

_FAR = 1024  # times the rows' spread: a column that lies farther out is worth a copy of the rows without it
_UNDERFLOW = 1e-300
_PAIRS_AT_ONCE = 1 << 21  # to settle: with fewer, each centre's tree of squares is built more often


class SparseRanks(NamedTuple):
    """Rows' best centres by the score `base - x·c`, where a base is a little less than |c|²/2."""

    labels: np.ndarray  # int32
    best: np.ndarray
    second: np.ndarray
    bases: np.ndarray


class Search:
    """Scores `matrix * factor`: the points less `origin`, which is zero in all but their remote columns."""

    measure = staticmethod(pair_costs)

    def __init__(self, block: Block, frame: Frame) -> None:
        self.block, (n, d) = block, block.x.shape
        self.origin = np.where(np.abs(frame.origin) > _FAR * frame.spread, frame.origin, 0.0)
        self.matrix, self.factor = block.x.matrix, block.factor
        if self.origin.any():
            self.matrix, self.factor = less_point(sparse_points(block, slice(0, n)), self.origin), None
        self.roundoff = roundoff(d)
        squares = [squared_row_lengths(self._points(tile)) for tile in sparse_tiles(n, self.matrix)]
        self.slack = 2 * self.roundoff * np.concatenate(squares) + _UNDERFLOW

    def _points(self, rows: slice | np.ndarray) -> Any:
        return self.matrix[rows] if self.origin.any() else sparse_points(self.block, rows)

    def assign(self, centers: np.ndarray, active: Active, labels: Assignment) -> None:
        found = np.empty((len(active), self.matrix.shape[0]), np.int32)
        for position, ranking in enumerate(self.rank(centers, active.host)):
            # A base has its centre's error taken off, so the best one's counts twice.
            limit = ranking.best + 4.1 * self.roundoff * ranking.bases[ranking.labels] + self.slack
            found[position], own = ranking.labels, centers[active.host[position]]
            doubts = np.flatnonzero(ranking.second <= limit)
            for start in range(0, len(doubts), step := max(1, _PAIRS_AT_ONCE // len(own))):
                rows = doubts[start : start + step]
                found[position, rows] = self._settle(own, ranking, rows, limit[rows])
        labels.store(active, found)

    def rank(self, centers: np.ndarray, replicates: np.ndarray) -> Iterator[SparseRanks]:
        n, k = self.matrix.shape[0], centers.shape[1]
        for replicate in replicates:
            table = np.subtract(self.origin[:, None], centers[replicate].T, order="C")
            bases = squared_lengths(table.T) * (0.5 - self.roundoff)
            ranking = SparseRanks(np.empty(n, np.int32), np.empty(n), np.empty(n), bases)
            for tile in tiles(n, max(k, self.matrix.nnz // n), table):
                scores = self._points(tile) @ table + bases
                winners = np.arange(len(scores)), scores.argmin(axis=1)
                ranking.labels[tile], ranking.best[tile], scores[winners] = (
                    winners[1],
                    scores[winners],
                    np.inf,
                )
                ranking.second[tile] = scores.min(axis=1)
            yield ranking

    def _settle(self, centers: np.ndarray, ranking: SparseRanks, rows: np.ndarray, limit: np.ndarray) -> Any:
        """The centre with the least exact cost, among those that score within a row's `limit`."""
        points = self._points(rows)
        used = np.flatnonzero(np.bincount(points.indices, minlength=points.shape[1]))
        scores = points[:, used] @ (self.origin[used] - centers[:, used]).T + ranking.bases
        which, clusters = np.nonzero(scores <= limit[:, None])
        scores[...] = np.inf
        scores[which, clusters] = self.measure(self.block, centers, rows[which], clusters)
        return scores.argmin(axis=1)
