"""Centres from the labels of sparse rows on a CPU: one cluster at a time, with its sums in the cache."""

import numpy as np

from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.costs.cpu_sparse import Entries
from xclust._kernels.runtime.jit import exact_kernel
from xclust._kernels.runtime.threads import run_ranges
from xclust._kernels.state import Assignment
from xclust._kernels.update import sparse
from xclust._kernels.update.cpu import centers_from_sums


@exact_kernel
def _add_term(sums: np.ndarray, column: int, rest: float, limb: float) -> None:
    for index in range(len(sums)):
        term = np.rint(rest)
        sums[index, column] += term
        rest = (rest - term) * limb


@exact_kernel
def _renew(
    entries: Entries, weights: np.ndarray, changed: sparse.Changed, grid: tuple[float, float, float],
    rule: int, single: bool, centers: np.ndarray, shifts: np.ndarray, sums: np.ndarray, only: np.ndarray,
    scratch: np.ndarray, start: int, stop: int,
) -> None:  # fmt: skip
    """Renew (k, 1, d) `centers`. `centers_from_sums` sees each as the `only` one of one replicate."""
    (limb, scale, top), own, d = grid, sums[0, 0], centers.shape[2]
    for place in range(start, stop):
        for index in range(len(own)):
            for column in range(d + 1):
                own[index, column] = 0.0
        for member in range(changed.edges[place], changed.edges[place + 1]):
            row = changed.rows[member]
            factor, weight = entries.factor[row], weights[row]
            for entry in range(entries.starts[row], entries.starts[row + 1]):
                _add_term(own, entries.columns[entry], entries.values[entry] * factor * weight * scale, limb)
            _add_term(own, np.uint32(d), top * weight * scale, limb)
        own[0, d + 1] = 1.0
        center = centers[changed.clusters[place] :]
        centers_from_sums(sums, grid, rule, single, center, only, shifts[place:], scratch[0], scratch[1])


class Sums(sparse.Sums):
    entries: Entries | None = None

    def move(self, block: Block, labels: Assignment, active: Active) -> None:
        super().move(block, labels, active)
        self.entries = self.entries or Entries.of(block.x.matrix, block.factor)

    def renew(self, centers: np.ndarray, changed: sparse.Changed) -> np.ndarray:
        (k, d), grid, shifts = centers.shape, self.grid, np.zeros((len(changed.clusters), 1))
        powers = 2.0**grid.bits, 2.0**grid.exponent, 2.0**grid.top
        shared = self.entries, self.weights, changed, powers, int(self.rule), self.precision.single

        def renew(start: int, stop: int) -> None:
            scratch = np.zeros((1, 1, grid.limbs, d + 2)), np.zeros(1, np.int64), np.empty((2, d + 2))
            _renew(*shared, centers.reshape(k, 1, d), shifts, *scratch, start, stop)

        stored = self.block.x.matrix.nnz * len(changed.rows) / len(self.weights)
        run_ranges(renew, len(shifts), grid.limbs * (2 * len(shifts) * d + 5 * stored))
        return shifts[:, 0]
