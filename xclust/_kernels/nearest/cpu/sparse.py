"""The screen for sparse rows on a CPU: all rows meet one panel of centres at a time, which stays in cache."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from xclust._backends import chunks
from xclust._kernels.costs.cpu_sparse import Entries, pair_costs
from xclust._kernels.nearest import sparse
from xclust._kernels.nearest.sparse import SparseRanks
from xclust._kernels.runtime import lanes
from xclust._kernels.runtime.jit import lean_kernel
from xclust._kernels.runtime.lanes import LANES, aligned_zeros
from xclust._kernels.runtime.threads import thread_count
from xclust._threads import run_tasks

_AHEAD = np.uint64(32)  # entries: a large panel is beyond the nearer caches, so its lines are asked for early


@lean_kernel
def _rank_rows(
    entries: Entries, centers: np.ndarray, origin: np.ndarray, share: float, ranking: SparseRanks,
    panel: np.ndarray, sums: np.ndarray, start: int, stop: int,
) -> None:  # fmt: skip
    """A base is this `share` of |c|². `panel` (d, lanes) and `sums` (2, lanes) are scratch, of zeros."""
    zeros, last = lanes.load(sums, LANES), np.uint64(max(1, len(entries.columns)) - 1)
    for first in range(0, len(centers), LANES):
        count, squares = min(LANES, len(centers) - first), zeros
        own, bases = centers[first:], ranking.bases[first:]
        for column in range(len(origin)):
            for lane in range(count):
                panel[column, lane] = origin[column] - own[lane, column]
        for column in range(len(origin)):
            line = lanes.load(panel, column * LANES)
            squares = lanes.multiply_add_doubles(line, line, squares)
        lanes.store(sums, 0, squares)
        for lane in range(count):
            bases[lane] = sums[0, lane] * share
        for row in range(start, stop):
            products = zeros
            for entry in range(entries.starts[row], entries.starts[row + 1]):
                ahead = entries.columns[min(entry + _AHEAD, last)] * LANES
                lanes.prefetch(panel, ahead)
                lanes.prefetch(panel, ahead + LANES // 2)
                line = lanes.load(panel, entries.columns[entry] * LANES)
                products = lanes.multiply_add_doubles(lanes.repeat(entries.values, entry), line, products)
            lanes.store(sums, 0, products)
            label, best, second = ranking.labels[row], ranking.best[row], ranking.second[row]
            for lane in range(count):
                score = bases[lane] + entries.factor[row] * sums[0, lane]
                label = first + lane if score < best else label
                best, second = min(best, score), min(second, max(best, score))
            ranking.labels[row], ranking.best[row], ranking.second[row] = label, best, second


class Search(sparse.Search):
    measure = staticmethod(pair_costs)

    @cached_property
    def _entries(self) -> Entries:
        return Entries.of(self.matrix, self.factor)

    def rank(self, centers: np.ndarray, replicates: np.ndarray) -> Iterator[SparseRanks]:
        centers, (n, d) = np.require(centers, requirements=("C", "W")), self.matrix.shape
        threads = thread_count(len(replicates) * centers.shape[1] * (self.matrix.nnz / 4 + n + d))
        for group in chunks(len(replicates), max(threads, (1 << 20) // n)):
            yield from self._rank_together([centers[replicate] for replicate in replicates[group]], threads)

    def _rank_together(self, replicates: list[np.ndarray], threads: int) -> list[SparseRanks]:
        (n, d), k, entries = self.matrix.shape, len(replicates[0]), self._entries
        rankings = [
            SparseRanks(np.zeros(n, np.int32), np.full(n, np.inf), np.full(n, np.inf), np.empty(k))
            for _ in replicates
        ]
        # Each stripe of rows makes the panels anew, so it must have more entries than a centre has.
        stripes = max(1, min(threads // len(replicates), n, self.matrix.nnz // d))

        def rank(task: int) -> None:
            position, stripe = divmod(task, stripes)
            scratch = (aligned_zeros((rows, 2 * LANES), np.float32).view(np.float64) for rows in (d, 2))
            shared = entries, replicates[position], self.origin, 0.5 - self.roundoff, rankings[position]
            _rank_rows(*shared, *scratch, n * stripe // stripes, n * (stripe + 1) // stripes)

        run_tasks(rank, range(len(replicates) * stripes), threads)
        return rankings
