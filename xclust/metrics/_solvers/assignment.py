"""The one-to-one matching of classes to clusters that covers the most rows."""

from typing import NamedTuple

import numpy as np

from xclust._backends import Array, guest, namespace, to_host
from xclust.metrics._tables.cells import Cells, SparseCells
from xclust.metrics._tables.table import Table

_ALWAYS_SOLVED_WHOLE = 1 << 12  # cells: the solver is done sooner than a search for sure pairs
_MOST_CELLS_SOLVED_DENSE = 1 << 24


class Pairs(NamedTuple):
    """Cells on the host: the places of their classes and clusters in the table, and the rows they share."""

    rows: np.ndarray
    columns: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, cells: SparseCells) -> "Pairs":
        return cls(*to_host(namespace(cells.sizes).stack([*cells.index, cells.sizes])))

    def iou(self, table: Table) -> np.ndarray:
        """Each pair's intersection over its union."""
        return self.sizes / (table.margins[0][self.rows] + table.cluster_extents[self.columns] - self.sizes)


def best_pairs(table: Table, *, break_ties: bool, any_best: bool = False) -> Pairs:
    """The matched cells. With `break_ties`, the greatest total IoU decides among equally good matchings.

    `any_best` says that only the totals matter, so that paths may differ in which pairs give them.
    """
    cells = table.cells
    with guest(cells.sizes):
        if cells.shape[0] * cells.shape[1] <= _ALWAYS_SOLVED_WHOLE:
            return _solve(table, Pairs.of(cells.sparse()), break_ties, any_best)
        sure = cells.select(_outweighs_rivals(cells))
        settled = Pairs.of(sure)
        if len(settled.sizes) == min(cells.shape):
            return settled
        free = [cells.spread(axis, sure.totals(axis, sure.sizes) == 0) for axis in (0, 1)]
        contested = Pairs.of(cells.select((cells.sizes > 0) & free[0] & free[1]))
    return Pairs(*np.concatenate([settled, _solve(table, contested, break_ties, any_best)], axis=1))


def _outweighs_rivals(cells: Cells) -> Array:
    """Cells larger than the best other cell of their class and that of their cluster together.

    Taking such a cell displaces at most those two, so every best matching has it. A good clustering is
    matched by this rule alone, on the device.
    """
    xp = namespace(cells.sizes)
    rivals = []
    for axis in (0, 1):
        largest = cells.largest(axis, cells.sizes)
        is_largest = cells.sizes == cells.spread(axis, largest)
        runner_up = cells.largest(axis, xp.where(is_largest, 0, cells.sizes))
        tied = cells.totals(axis, xp.astype(is_largest, xp.int64)) > 1
        rivals.append(cells.spread(axis, xp.where(tied, largest, runner_up)))
    return cells.sizes > rivals[0] + rivals[1]


def _solve(table: Table, cells: Pairs, break_ties: bool, any_best: bool) -> Pairs:
    """The best matching among `cells`, which are in row-major order."""
    if not len(cells.sizes):
        return cells
    rows, columns = ((np.cumsum(np.bincount(index) > 0) - 1)[index] for index in cells[:2])
    shape = int(rows[-1]) + 1, int(columns.max()) + 1
    weights = cells.sizes.astype(np.float64)
    if break_ties:
        iou = cells.iou(table)
        weights += iou / (1 + min(*shape, iou.sum()))  # no matching's total can outweigh one row
    if shape[0] * shape[1] <= min(_MOST_CELLS_SOLVED_DENSE, max(1 << 20, 64 * len(weights))):
        from scipy.optimize import linear_sum_assignment

        costs = np.zeros(shape)
        costs[rows, columns] = -weights
        matched, partners = linear_sum_assignment(costs)
        partner = np.full(shape[0], -1)
        partner[matched] = partners
        chosen = partner[rows] == columns
    else:
        from xclust._kernels.matching import heaviest_matching

        chosen = heaviest_matching(rows, columns, weights, shape, any_best=any_best)
    return Pairs(*(array[chosen] for array in cells))
