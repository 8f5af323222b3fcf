"""Ward's merges as a batch needs them: a few, among clusters of which most stay as they are.

Among many, only the pieces and the clusters with the lowest floors are listed, each with its best partners.
One that loses those may so miss its next best. A short list gets a table of costs, and merges one
pair at a time. That spares `merge_clusters` its rounds, which still decide wherever the table cannot.
"""

import numpy as np

from xclust._backends import Array, pick
from xclust._kmeans.estimator.floors import Costs
from xclust._kmeans.estimator.grid import Grid
from xclust._kmeans.merging.partners import Partners
from xclust._kmeans.merging.ward import LIGHTEST, merge_clusters

_LARGEST_TABLE = 2048  # clusters: 32 MB
_CLEAR_OF_ROUNDING = 1e6  # the dearest merge costs so many times more than rounding could make of nothing


def ward_groups(means: Array, weights: np.ndarray, k: int, floors: np.ndarray) -> np.ndarray:
    """Each cluster's group, of at most k, numbered by first members. One of no weight is in group 0.

    Old clusters come first, and then pieces. `floors` are the old ones', and may be updated in place.
    """
    live, groups = np.flatnonzero(weights), np.zeros(len(weights), np.int64)
    merges, homes = len(live) - k, live
    if merges > 0:
        old, weights = live[live < len(floors)], np.maximum(weights, weights.max() * LIGHTEST)
        homes, floors[old] = _homes(pick(means, live), weights[live], merges, floors[old])
    groups[live] = np.unique(homes, return_inverse=True)[1]
    return groups


def _homes(
    means: Array, weights: np.ndarray, merges: int, floors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first cluster of each one's group after so many `merges`, and the old clusters' new `floors`."""
    homes, old, size, unit = np.arange(len(weights)), len(floors), merges + 64, weights.max()
    if len(homes) <= min(12 * size, _LARGEST_TABLE) or old <= 5 * size:  # a list would not repay its floors
        job = means, weights / unit, merges
        return (_by_table(*job) or _by_rounds(*job))[0], floors
    costs = Costs(means, weights, old)
    floors = costs.floors(floors, merges)
    order = np.argsort(floors, kind="stable")
    listed, fresh = homes[:0], np.r_[homes[old:], order[:size]]
    while True:
        listed = np.unique(np.r_[listed, fresh, costs.partners(fresh).ravel()])
        job = pick(means, listed), weights[listed] / unit, merges
        firsts, dearest = _by_table(*job) or _by_rounds(*job, bound=True)
        # A merge never makes a cluster a cheaper partner, so no pair with a higher floor could have joined.
        needed = int(np.count_nonzero(floors / unit <= dearest))
        if needed <= size:
            homes[listed] = listed[firsts]
            return homes, floors
        fresh = order[size : min(needed + needed // 16, 4 * size)]
        size += len(fresh)


def _by_table(means: Array, weights: np.ndarray, merges: int) -> tuple[np.ndarray, float] | None:
    """The first cluster of each one's group and the cost of the last merge, if a table can tell."""
    if len(weights) > _LARGEST_TABLE:
        return None
    grid = Grid.of(means)
    firsts, dearest = _merged_in_turn(grid.table(), weights.copy(), merges)
    return (firsts, dearest / grid.scale**2) if dearest >= _CLEAR_OF_ROUNDING * means.shape[1] else None


def _by_rounds(
    means: Array, weights: np.ndarray, merges: int, bound: bool = False
) -> tuple[np.ndarray, float]:
    """The first cluster of each one's group, and if asked a finite `bound` that no merge has exceeded."""
    merged = merge_clusters(means[None, ...], weights[None, :], len(weights) - merges)
    firsts = np.unique(merged.numbers[0], return_index=True)[1][merged.numbers[0]]
    if not bound:
        return firsts, np.inf
    # Any merge that is left costs at least as much.
    return firsts, float(Partners(merged.means, merged.weights).cheapest(merged.weights > 0)[2].min())


def _merged_in_turn(squares: np.ndarray, weights: np.ndarray, merges: int) -> tuple[np.ndarray, float]:
    """The first cluster of each one's group, and the cost of the last merge. It overwrites both arrays."""
    costs, firsts = np.divide(squares, 1 / weights[:, None] + 1 / weights, squares), np.arange(len(weights))
    np.fill_diagonal(costs, np.inf)
    floors, cost = costs.min(axis=1), 0.0
    while merges:
        one = int(floors.argmin())
        other = int(costs[one].argmin())
        if (cost := costs[one, other]) > floors[one]:  # its partner has merged since
            floors[one] = cost
            continue
        host, joiner = sorted((one, other))
        v, w = weights[host], weights[joiner]
        # Lance and Williams' formula (1967) for the union's costs.
        joined = (weights + v) * costs[host] + (weights + w) * costs[joiner] - weights * cost
        costs[host] = costs[:, host] = joined / (weights + (v + w))
        costs[:, joiner] = floors[joiner] = np.inf
        weights[host], firsts[firsts == joiner], merges = v + w, host, merges - 1
    return firsts, float(cost)
