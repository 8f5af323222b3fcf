"""Ward's merges as a batch needs them: a few, among clusters of which most stay as they are.

The clusters that can be among the cheapest get a table of costs, and merge one pair at a time. That spares
`merge_clusters` its rounds, which still decide wherever the table cannot.
"""

import math

import numpy as np

from xclust._backends import Array, chunks, move_like, namespace, pick, small_tile_size, to_host
from xclust._kmeans.estimator.grid import Grid
from xclust._kmeans.merging.partners import strike_out
from xclust._kmeans.merging.ward import merge_clusters

_LARGEST_TABLE = 2048  # clusters: 32 MB
_CLEAR_OF_ROUNDING = 1e6  # the dearest merge costs so many times more than rounding could make of nothing
_WEIGHT_RANGE = 1e20  # within it, inverse weights and costs fit float32


def ward_groups(means: Array, weights: np.ndarray, k: int) -> np.ndarray:
    """Each cluster's group, of at most k, numbered by first members. One of no weight is in group 0."""
    live, groups = np.flatnonzero(weights), np.zeros(len(weights), np.int64)
    homes: np.ndarray | None = live
    if len(live) > k:
        homes = _homes(pick(means, live), weights[live] / weights.max(), len(live) - k)
    if homes is None:
        return merge_clusters(means[None, ...], weights[None, :], k).numbers[0]
    groups[live] = np.unique(homes, return_inverse=True)[1]
    return groups


def _homes(means: Array, weights: np.ndarray, merges: int) -> np.ndarray | None:
    """The first cluster of each one's group after so many `merges`, if a table can tell."""
    homes, size = np.arange(len(weights)), 4 * merges + 128
    if min(size, len(homes)) > _LARGEST_TABLE or weights.min() < 1 / _WEIGHT_RANGE:
        return None
    if len(homes) <= min(4 * size, _LARGEST_TABLE):  # a shorter list would not repay its floors
        floors, size = np.zeros(len(homes)), len(homes)
    else:
        floors = _floors(means, weights)
    order = np.argsort(floors, kind="stable")
    while size <= _LARGEST_TABLE:
        listed = np.sort(order[:size])
        grid = Grid.of(pick(means, listed))
        firsts, dearest = _merged_in_turn(grid.table(), weights[listed], merges)
        if dearest < _CLEAR_OF_ROUNDING * means.shape[1]:
            break
        # A merge never makes a cluster a cheaper partner, so those with higher floors could not have joined.
        needed = int(np.count_nonzero(floors <= dearest / grid.scale**2))
        if needed <= size:
            homes[listed] = listed[firsts]
            return homes
        size = min(needed, 4 * size)
    return None


def _floors(means: Array, weights: np.ndarray) -> np.ndarray:
    """A floor under each cluster's cheapest merge, from one look at each pair in float32."""
    xp, (m, d) = namespace(means), means.shape
    grid, side = Grid.of(means, xp.float32), 2 * math.isqrt(small_tile_size(means))
    inverses = move_like((1 / weights).astype(np.float32), means)
    least = xp.full_like(inverses, xp.inf)
    tiles = list(chunks(m, side))
    for index, some in enumerate(tiles):
        for others in tiles[index:]:
            costs = grid.between(some, others)
            costs -= xp.sqrt(costs * (4 * d))  # the grid may have added √d to a distance
            costs /= inverses[some][:, None] + inverses[others]
            if others == some:
                costs = strike_out(costs, move_like(np.arange(costs.shape[0]) * (costs.shape[0] + 1), costs))
            least[some] = xp.minimum(least[some], xp.min(costs, axis=1))
            least[others] = xp.minimum(least[others], xp.min(costs, axis=0))
    return to_host(least).astype(np.float64) * (1 - 2.0**-20) / grid.scale**2  # less float32's roundoff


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
