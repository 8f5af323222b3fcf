"""Moves centres between regions, where Lloyd's iteration only moves them within one.

The idea is Fritzke's ("Breathing k-means", 2020): add centres where the error is greatest, iterate, remove
the least useful, iterate, and keep the outcome if it is better. Small clusters also get Hartigan's moves, as
a merged start has had. The outcome's centres replace the best replicate's, and `n_iter` and `converged` then
describe the run that ended at them.

Ward's merges could take the place of the removal, but end higher in few columns.
"""

import numpy as np

from xclust._backends import Array, move_like, pick, to_host
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.lloyd.iteration import lloyd
from xclust._kmeans.lloyd.run import Run
from xclust._kmeans.merging.hartigan import moves_pay, polished
from xclust._kmeans.rows.rows import Rows

_WORTHWHILE = 1e-4  # a smaller relative gain is kept, but counts as a failure
_GROWN_ITERATIONS = 10  # enough for the added centres to show their worth
_SAMPLE_PER_CLUSTER = 128  # rows: more would rank the centres better, at the cost of k distances each


def refine_centers(
    assigner: Assigner, centers: Array, given: float, max_iter: int, tol: float, stream: np.random.Generator
) -> Run | None:
    """A run that beats (k, d) `centers`, whose inertia is `given`, if one is found."""
    rows, k = assigner.rows, centers.shape[0]
    best, current = None, lloyd(assigner, rows.rounded(centers[None, ...]), max_iter, tol)
    least = given
    depth = min(max(5, k // 10), k, rows.counted_rows - k) if k > 1 else 0
    while depth > 0 and least > 0:
        grown = lloyd(
            assigner, _with_more(rows, current, depth, stream), min(max_iter, _GROWN_ITERATIONS), tol
        )
        current = lloyd(assigner, _without_least_useful(rows, grown, k, stream), max_iter, tol)
        if moves_pay(rows, k, rows.counted_rows):
            labels = (own.current for own in current.labels)
            current = lloyd(assigner, polished(assigner, current.centers, labels, moves=True), max_iter, tol)
        inertia = rows.inertia(current.costs_of())
        if inertia > least * (1 - _WORTHWHILE):
            depth -= 1 + depth // 10
        if inertia < least * (1 - 1e-12):  # the same clusters in another order differ only by rounding
            best, least = current, inertia
    return best


def _with_more(rows: Rows, run: Run, count: int, stream: np.random.Generator) -> Array:
    """The centres, and a row from each of the `count` costliest clusters, drawn in proportion to its cost."""
    labels, costs = run.labels_of(), run.costs_of()
    _, errors = rows.cluster_totals(labels, costs, run.centers.shape[1])
    labels, costs = to_host(labels), to_host(rows.weighted(costs))
    drawn = []
    for cluster in np.argsort(-errors, kind="stable")[: min(count, np.count_nonzero(errors))]:
        members = np.flatnonzero(labels == cluster)
        drawn.append(stream.choice(members, p=costs[members] / costs[members].sum()))
    added = rows.collect(np.sort(np.array(drawn, dtype=np.int64)))
    return rows.rounded(rows.xp.concat([run.centers[0, ...], added])[None, ...])


def _utilities(rows: Rows, run: Run, stream: np.random.Generator) -> np.ndarray:
    """Each cluster's loss if its rows went to their next nearest centre, judged on a sample."""
    xp, centers = rows.xp, run.centers[0, ...]
    count, labels = centers.shape[0], to_host(run.labels_of())
    weights = np.ones(rows.n) if rows.weights is None else to_host(rows.weights)
    # A row lighter than its cluster's share is drawn by chance, and then stands for the whole share.
    shares = np.bincount(labels, weights, count)[labels] / _SAMPLE_PER_CLUSTER
    drawn = np.flatnonzero(stream.random(rows.n) * shares < weights)
    every, losses = xp.arange(count, device=centers.device), []
    for tile, costs in rows.cost_tiles(drawn, centers):
        others = xp.where(move_like(labels[drawn[tile]], centers)[:, None] == every, xp.inf, costs)
        losses.append(xp.min(others, axis=1) - xp.min(costs, axis=1))
    return np.bincount(labels[drawn], to_host(xp.concat(losses)) * np.maximum(weights, shares)[drawn], count)


def _without_least_useful(rows: Rows, run: Run, k: int, stream: np.random.Generator) -> Array:
    """The k centres left after removing those that would be missed least."""
    centers, utility = run.centers[0, ...], _utilities(rows, run, stream)
    count = centers.shape[0]
    removed: list[int] = []
    spared: set[int] = set()  # two close centres each look useless only while the other is there
    for center in np.argsort(utility, kind="stable").tolist():
        if len(removed) < count - k and center not in spared:
            removed.append(center)
            apart = to_host(rows.distance.costs(centers[center : center + 1, :], centers))[0].copy()
            apart[removed] = np.inf
            spared.add(int(np.argmin(apart)))
    return pick(centers, np.setdiff1d(np.arange(count), removed))[None, ...]
