"""New centres for empty clusters."""

import numpy as np

from xclust._backends import move_like, put, to_host
from xclust._kernels.state import Assignment
from xclust._kmeans.run import Run

_SPARE = 4  # rows fetched for each empty cluster, since some may be equal


class Repair:
    """Moves the centres of empty clusters to the rows that are farthest from their own."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.last_inertia: dict[int, float] = {}

    def refill(self, replicate: int, empty: np.ndarray, relabelled: bool) -> bool:
        """Whether any of a replicate's `empty` clusters got a new centre.

        Costs are by the labels that the centres came from, which are the previous ones if it is `relabelled`.
        """
        run, rows = self.run, self.run.rows
        labels = [Assignment(own.previous, None, False) for own in run.labels] if relabelled else run.labels
        costs = Run(rows, run.centers, labels).costs_of(replicate)
        inertia = rows.total_cost(costs)  # which, unlike the caller's, cannot overflow
        # A real repair lowers the inertia. Otherwise the costs are the rounding of duplicate rows' means.
        if not 0 < inertia < self.last_inertia.get(replicate, np.inf):
            return False
        self.last_inertia[replicate] = inertia
        own = to_host(costs) if rows.weights is None else to_host(costs) * to_host(rows.weights > 0)
        offers = rows.shards.gather(_farthest(own, np.arange(rows.n) + rows.first, _SPARE * len(empty)))
        offered_costs, offered_rows = (np.concatenate(column) for column in zip(*offers, strict=True))
        points = to_host(
            rows.rounded(rows.fetch(_farthest(offered_costs, offered_rows, _SPARE * len(empty))[1]))
        )
        distinct = list({point.tobytes(): point for point in points}.values())[: len(empty)]
        centers = rows.xp.asarray(run.centers[replicate, ...], copy=True)
        put(centers, move_like(empty[: len(distinct)], centers), move_like(np.stack(distinct), centers))
        run.centers[replicate, ...] = centers
        return True


def _farthest(costs: np.ndarray, indices: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`count` of the greatest positive costs and their indices. Repeats may be copies, so come last."""
    floor = np.partition(costs, -16 * count)[-16 * count] if len(costs) > 16 * count else 0
    shortlist = np.flatnonzero((costs >= floor) & (costs > 0))
    shortlist = shortlist[np.argsort(-costs[shortlist], kind="stable")]
    repeats = np.arange(len(shortlist)) - np.searchsorted(-costs[shortlist], -costs[shortlist])
    chosen = shortlist[np.argsort(repeats, kind="stable")[:count]]
    return costs[chosen], indices[chosen]
