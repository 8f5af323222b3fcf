"""Ward's merges as a batch needs them: a few, among clusters of which most stay as they are.

Only the clusters that can be among the cheapest are listed. A short list gets a table of costs, and merges
one pair at a time. That spares `merge_clusters` its rounds, which still decide wherever the table cannot.
"""

import numpy as np

from xclust._backends import Array, pick
from xclust._kmeans.estimator.floors import updated_floors
from xclust._kmeans.estimator.grid import Grid
from xclust._kmeans.merging.partners import Partners
from xclust._kmeans.merging.ward import merge_clusters

_LARGEST_TABLE = 2048  # clusters: 32 MB
_CLEAR_OF_ROUNDING = 1e6  # the dearest merge costs so many times more than rounding could make of nothing
_WEIGHT_RANGE = 1e20  # within it, inverse weights and costs fit float32


def ward_groups(means: Array, weights: np.ndarray, k: int, floors: np.ndarray) -> np.ndarray:
    """Each cluster's group, of at most k, numbered by first members. One of no weight is in group 0.

    The `floors` are those of the first clusters, as `updated_floors` has them, and may be updated in place.
    """
    live, groups = np.flatnonzero(weights), np.zeros(len(weights), np.int64)
    merges, shares, homes = len(live) - k, weights[live] / weights.max(), live
    if merges > 0:
        if shares.min() < 1 / _WEIGHT_RANGE:
            return merge_clusters(means[None, ...], weights[None, :], k).numbers[0]
        means, size, present = pick(means, live), 5 * merges + 128, np.zeros(len(live))
        # A list must be short to repay its floors, and a table is quicker than rounds.
        if len(live) > size * (4 if len(live) <= _LARGEST_TABLE else 1.5):
            old = live[live < len(floors)]
            floors[old], present = updated_floors(means, weights[live], floors[old], merges)
        homes = _homes(means, shares, merges, present / weights.max(), size)
    groups[live] = np.unique(homes, return_inverse=True)[1]
    return groups


def _homes(means: Array, weights: np.ndarray, merges: int, floors: np.ndarray, size: int) -> np.ndarray:
    """The first cluster of each one's group after so many `merges`, from a list of at least `size`."""
    homes, order = np.arange(len(weights)), np.argsort(floors, kind="stable")
    size = max(size, int(np.count_nonzero(floors <= 0)))
    while True:
        listed = np.sort(order[:size])
        job = pick(means, listed), weights[listed], merges
        firsts, dearest = _by_table(*job) or _by_rounds(*job, floors[listed])
        # A merge never makes a cluster a cheaper partner, so those with higher floors could not have joined.
        needed = int(np.count_nonzero(floors <= dearest))
        if needed <= size:
            homes[listed] = listed[firsts]
            return homes
        size = min(needed + needed // 16, 4 * size, len(homes))


def _by_table(means: Array, weights: np.ndarray, merges: int) -> tuple[np.ndarray, float] | None:
    """The first cluster of each one's group and the cost of the last merge, if a table can tell."""
    if len(weights) > _LARGEST_TABLE:
        return None
    grid = Grid.of(means)
    firsts, dearest = _merged_in_turn(grid.table(), weights.copy(), merges)
    return (firsts, dearest / grid.scale**2) if dearest >= _CLEAR_OF_ROUNDING * means.shape[1] else None


def _by_rounds(
    means: Array, weights: np.ndarray, merges: int, floors: np.ndarray
) -> tuple[np.ndarray, float]:
    """The first cluster of each one's group, and a cost that no merge has exceeded."""
    merged = merge_clusters(means[None, ...], weights[None, :], len(weights) - merges)
    _, firsts, members = np.unique(merged.numbers[0], return_index=True, return_counts=True)
    if len(firsts) == 1 or not floors.any():
        return firsts[merged.numbers[0]], np.inf
    # Any merge that is left costs at least as much. Lone clusters with low floors come closest.
    wanted = np.zeros((1, len(firsts)), dtype=bool)
    wanted[0, np.lexsort((floors[firsts], members))[: merges // 2 + 16]] = True
    return firsts[merged.numbers[0]], float(Partners(merged.means, merged.weights).cheapest(wanted)[2].min())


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
