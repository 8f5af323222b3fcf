"""Lloyd's iteration, for all replicates at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xclust._arrays import Array, move_like, to_host
from xclust._kernels.contracts import Active, Assignment, pick
from xclust._kernels.native import put, sum_by_label
from xclust._kmeans.rows import Rows


@dataclass
class Run:
    """Where the replicates stand. Once `lloyd` returns, the labels are those of the centres."""

    centers: Array  # (replicates, k, d) float64
    labels: list[Assignment]
    n_iter: np.ndarray
    converged: np.ndarray


Observer = Callable[[Run, Active], None]


def lloyd(rows: Rows, starts: Array, max_iter: int, tol: float, observe: Observer | None = None) -> Run:
    """Iterate from `starts`, which become the centres. `observe` gets the replicates that just moved."""
    replicates = starts.shape[0]
    run = Run(
        starts,
        rows.assignments(replicates, many_passes=max_iter > 2),
        n_iter=np.zeros(replicates, dtype=np.int64),
        converged=np.zeros(replicates, dtype=bool),
    )
    update = rows.new_update(run.centers)
    threshold = tol * rows.variance if tol else 0.0
    repair = _Repair(rows, run)
    stale = np.ones(replicates, dtype=bool)  # the centres have moved since the labels were found
    active = Active(np.arange(replicates), rows.like)
    for iteration in range(1, max_iter + 1):
        for (block, search), labels in zip(rows.searches(), run.labels, strict=True):
            search.assign(run.centers, active, labels)
            update.move(block, labels, active)
        shifts = update.recenter(run.centers, active, rows.shards.total)
        shift = shifts.sum(axis=1)
        if shifts.min() < 0:
            shift = np.maximum(shifts, 0).sum(axis=1)
            for position in np.flatnonzero(shifts.min(axis=1) < 0):
                if repair.refill(int(active.host[position]), np.flatnonzero(shifts[position] < 0)):
                    shift[position] = np.inf
        done = shift <= threshold
        run.n_iter[active.host], run.converged[active.host], stale[active.host] = iteration, done, shift > 0
        if observe is not None:
            observe(run, active)
        finished = np.count_nonzero(done)
        if finished == len(active):
            break
        if finished:
            active = Active(active.host[~done], rows.like)
    if stale.any():
        _assign(rows, run.centers, Active(np.flatnonzero(stale), rows.like), run.labels)
    return run


def _assign(rows: Rows, centers: Array, active: Active, labels: list[Assignment]) -> None:
    for (_, search), own in zip(rows.searches(), labels, strict=True):
        search.assign(centers, active, own)


def nearest(rows: Rows, centers: Array) -> Run:
    """One pass that labels the rows by fixed (k, d) `centers`."""
    run = Run(centers[None, ...], rows.assignments(1, many_passes=False), np.zeros(1), np.ones(1, dtype=bool))
    _assign(rows, run.centers, only(rows, 0), run.labels)
    return run


def only(rows: Rows, replicate: int) -> Active:
    """One replicate."""
    return Active(np.array([replicate]), rows.like)


def labels_of(rows: Rows, run: Run, replicate: int = 0) -> Array:
    """One replicate's (n,) int64 labels."""
    return rows.xp.astype(rows.join([own.current[replicate, :] for own in run.labels]), rows.xp.int64)


def costs_of(rows: Rows, run: Run, replicate: int = 0) -> Array:
    """Each row's unweighted cost in one replicate."""
    return rows.costs(run.centers, run.labels, only(rows, replicate))[0, :]


def cluster_totals(rows: Rows, labels: Array, costs: Array, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's number of rows and weighted cost, over all ranks and on the host."""
    terms = rows.xp.stack([rows.xp.ones_like(costs), rows.weighted(costs)], axis=1)
    totals = to_host(rows.shards.total(sum_by_label(terms, labels, k)))
    return totals[:, 0].astype(np.int64), totals[:, 1]


class _Repair:
    """Moves the centres of empty clusters to the rows that are farthest from their own."""

    def __init__(self, rows: Rows, run: Run) -> None:
        self.rows, self.run = rows, run
        self.last_inertia: dict[int, float] = {}

    def refill(self, replicate: int, empty: np.ndarray) -> bool:
        """Whether any of a replicate's `empty` clusters got a new centre."""
        rows = self.rows
        costs = costs_of(rows, self.run, replicate)
        inertia = float(rows.inertia(costs[None, :])[0])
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
