"""New centres for empty clusters."""

import numpy as np

from xclust._backends import move_like, pick, put, to_host
from xclust._data.segments import Active
from xclust._kmeans.run import Run


class Repair:
    """Moves the centres of empty clusters to the rows that are farthest from their own."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.last_inertia: dict[int, float] = {}

    def total_shifts(self, active: Active, shifts: np.ndarray) -> np.ndarray:
        """Each replicate's total of its centres' `shifts`, or infinity if an empty cluster was refilled."""
        totals = np.maximum(shifts, 0).sum(axis=1)
        for position in np.flatnonzero(shifts.min(axis=1) < 0):
            if self._refill(int(active.host[position]), np.flatnonzero(shifts[position] < 0)):
                totals[position] = np.inf
        return totals

    def _refill(self, replicate: int, empty: np.ndarray) -> bool:
        """Whether any of a replicate's `empty` clusters got a new centre."""
        rows, costs = self.run.rows, self.run.costs_of(replicate)
        inertia = rows.inertia(costs)
        # A real repair lowers the inertia. Otherwise the costs are the rounding of duplicate rows' means.
        if not 0 < inertia < self.last_inertia.get(replicate, np.inf):
            return False
        self.last_inertia[replicate] = inertia
        own = to_host(costs) if rows.weights is None else to_host(costs) * to_host(rows.weights > 0)
        offers = rows.shards.gather(_farthest(own, np.arange(rows.n) + rows.first, len(empty)))
        offered_costs, offered_rows = (np.concatenate(column) for column in zip(*offers, strict=True))
        _, chosen = _farthest(offered_costs, offered_rows, len(empty))
        points = pick(rows.fetch(np.sort(chosen)), np.argsort(np.argsort(chosen)))
        centers = rows.xp.asarray(self.run.centers[replicate, ...], copy=True)
        put(centers, move_like(empty[: len(chosen)], centers), rows.rounded(points))
        self.run.centers[replicate, ...] = centers
        return True


def _farthest(costs: np.ndarray, indices: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` greatest positive costs and their indices, without ties: they may be copies of a row."""
    shortlist = np.flatnonzero(costs > 0)
    if len(shortlist) > 64 * count:
        shortlist = np.flatnonzero(costs >= np.partition(costs, -64 * count)[-64 * count])
    values, first = np.unique(costs[shortlist], return_index=True)
    return values[::-1][:count], indices[shortlist[first[::-1][:count]]]
