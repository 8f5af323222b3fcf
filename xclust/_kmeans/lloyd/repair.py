"""New centres for empty clusters."""

from functools import cached_property

import numpy as np

from xclust._backends import chunks, move_like, put, to_host
from xclust._data.segments import Active
from xclust._kmeans.lloyd.run import Run

_SPARE = 4  # rows fetched for each empty cluster, since some may be equal
_MOST_COSTS = 1 << 22  # held at once: more would mean fewer waits, and more scratch


class Repair:
    """Moves the centres of empty clusters to the rows that are farthest from their own."""

    def __init__(self, run: Run) -> None:
        self.run, self.last_inertia = run, np.full(len(run.n_iter), np.inf)

    @cached_property
    def _weights(self) -> np.ndarray:
        return self.run.rows.free_weights()

    def refill(self, replicates: np.ndarray, empty: np.ndarray, relabelled: bool) -> np.ndarray:
        """For each replicate, whether any of the clusters that are `empty` (replicates, k) got a new centre.

        Costs are by the labels that the centres came from, which are the previous ones if it is `relabelled`.
        """
        run, rows = self.run.one_pass_ago() if relabelled else self.run, self.run.rows
        chosen: list[np.ndarray] = []
        for group in chunks(len(replicates), max(1, _MOST_COSTS // rows.total_rows)):
            costs = to_host(run.costs(Active(replicates[group], run.centers)))
            chosen += map(self._choose, replicates[group], costs, _SPARE * empty[group].sum(axis=1))
        counts = np.array([len(each) for each in chosen])
        if counts.any():
            points = to_host(rows.rounded(rows.fetch(np.concatenate(chosen))))
            self._place(np.split(points, np.cumsum(counts)[:-1]), replicates, empty)
        return counts > 0

    def _choose(self, replicate: int, costs: np.ndarray, count: int) -> np.ndarray:
        """Up to `count` rows, the best first."""
        rows = self.run.rows
        indices = replicate * rows.stride + np.arange(len(costs))
        weights = self._weights[indices]
        own = (costs * weights).sum(), *_farthest(costs * (weights > 0), indices + rows.first, count)
        inertias, *offers = zip(*rows.shards.gather(own), strict=True)
        # A real repair lowers the inertia. Otherwise the costs are the rounding of duplicate rows' means.
        if not 0 < sum(inertias) < self.last_inertia[replicate]:
            return indices[:0]
        self.last_inertia[replicate] = sum(inertias)
        return _farthest(np.concatenate(offers[0]), np.concatenate(offers[1]), count)[1]

    def _place(self, offers: list[np.ndarray], replicates: np.ndarray, empty: np.ndarray) -> None:
        centers, (_, k, d) = self.run.centers, self.run.centers.shape
        places: list[int] = []
        points: list[np.ndarray] = []
        for offered, replicate, lacking in zip(offers, replicates, map(np.flatnonzero, empty), strict=True):
            distinct = list({point.tobytes(): point for point in offered}.values())[: len(lacking)]
            places.extend(replicate * k + lacking[: len(distinct)])
            points += distinct
        flat = self.run.rows.xp.reshape(centers, (-1, d))  # a view, as centres are row-major
        put(flat, move_like(np.array(places), flat), move_like(np.stack(points), flat))


def _farthest(costs: np.ndarray, indices: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`count` of the greatest positive costs and their indices. Repeats may be copies, so come last."""
    floor = np.partition(costs, -16 * count)[-16 * count] if len(costs) > 16 * count else 0
    shortlist = np.flatnonzero((costs >= floor) & (costs > 0))
    shortlist = shortlist[np.argsort(-costs[shortlist], kind="stable")]
    repeats = np.arange(len(shortlist)) - np.searchsorted(-costs[shortlist], -costs[shortlist])
    chosen = shortlist[np.argsort(repeats, kind="stable")[:count]]
    return costs[chosen], indices[chosen]
