"""Joins the clusters whose union adds least to the inertia (Ward, "Hierarchical grouping", 1963).

A merge never makes a cluster a cheaper partner for a third. So two clusters that are each other's cheapest
stay so until they join, and a round can join all such pairs at once. Products run beside the means, and the
host keeps a few numbers for each cluster.
"""

from typing import NamedTuple

import numpy as np

from xclust._backends import Array, backend_of, move_like, namespace, pick, to_host
from xclust._kmeans.merging.partners import Partners

# Where all clusters want one partner, pairs alone would take a round for each merge. So after this many
# rounds, each makes at least a quarter of the merges that are left. A cluster then joins only one that is
# no lighter, or heavy ones would be joined to each other through the light one that they all want.
_PATIENCE = 24
LIGHTEST = 1e-150  # of the heaviest cluster: a lighter one counts as this, so that its inverse is finite


class Merged(NamedTuple):
    """Each problem's clusters, numbered in the order of their first members."""

    numbers: np.ndarray  # (problems, m): where each old cluster went; 0 for one of no weight
    means: Array  # (problems, k, d); a place that is left over copies the first
    weights: np.ndarray  # (problems, k)


def ward_numbers(sums: Array, weights: Array, k: int) -> np.ndarray:
    """The new number of each cluster, given (m, d) float64 `sums` and (m,) `weights`, once `k` are left."""
    totals = to_host(weights).astype(np.float64)
    means = sums / move_like(np.where(totals > 0, totals, 1.0)[:, None], sums)
    return merge_clusters(means[None, ...], totals[None, :], min(k, len(totals))).numbers[0]


def merge_clusters(means: Array, weights: np.ndarray, k: int) -> Merged:
    """Merge each problem's m clusters into at most `k`. No problem's result depends on another's."""
    (count, m), heaviest = weights.shape, weights.max(axis=1, keepdims=True)
    unit = np.ldexp(1.0, np.frexp(heaviest)[1] - 1)
    clusters = Partners(means, np.where(weights > 0, np.maximum(weights / unit, LIGHTEST), 0.0))
    every = np.arange(count * m)
    homes, partners, stale = every, every.copy(), np.ones(count * m, dtype=bool)
    least = np.zeros(count * m)  # the cost of joining the partner; if that is stale, a floor under it
    rounds = 0
    while (excess := np.count_nonzero(clusters.weights.reshape(count, m), axis=1) - k).max() > 0:
        least[(clusters.weights == 0) | np.repeat(excess <= 0, m)] = np.inf
        hurry = rounds >= _PATIENCE
        stale |= rounds == _PATIENCE
        if (wanted := stale & _near_the_front(partners, least, excess)).any():
            own, partners[own], least[own] = clusters.cheapest(wanted.reshape(count, m), upwards=hurry)
            stale[own] = False
        movers = _movers(partners, least, ~stale, excess, hurry)
        rounds += 1
        if len(movers):
            groups = _groups(movers, partners[movers], every)
            changed = _join(clusters, groups)
            homes, stale = groups[homes], stale | changed | changed[partners]
    return _numbered(clusters, homes, unit, k)


def _among_cheapest(costs: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which finite `costs` are no greater than the `counts`-th least of their problem."""
    costs = costs.reshape(len(counts), -1)
    limits = np.sort(costs, axis=1)[np.arange(len(counts)), np.clip(counts, 1, costs.shape[1]) - 1]
    return ((costs <= limits[:, None]) & (costs < np.inf)).ravel()


def _near_the_front(partners: np.ndarray, least: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """The clusters that may merge soon. A stale one among the others can wait, as its floor is too high."""
    near = _among_cheapest(least, 2 * excess + 16)
    near[partners[near]] = True
    return near & (least < np.inf)


def _movers(
    partners: np.ndarray, least: np.ndarray, fresh: np.ndarray, excess: np.ndarray, hurry: bool
) -> np.ndarray:
    """The clusters that join their partners in this round."""
    every, m = np.arange(len(least)), len(least) // len(excess)
    mutual = (partners[partners] == every) & (least[partners] == least)
    # A pair beyond the `excess` cheapest clusters might never be reached by merging one pair at a time.
    ready = _among_cheapest(least, excess) & fresh & fresh[partners]
    offers = np.flatnonzero(ready & ~(mutual & (every < partners)))
    offers = offers[np.lexsort((least[offers], ~mutual[offers], offers // m))]
    problems = offers // m
    pairs = np.bincount(problems[mutual[offers]], minlength=len(excess))
    quotas = np.minimum(np.maximum(pairs, -(-excess // 4) if hurry else 1), excess)
    return offers[np.arange(len(offers)) - np.searchsorted(problems, problems) < quotas[problems]]


def _groups(first: np.ndarray, second: np.ndarray, every: np.ndarray) -> np.ndarray:
    """For each cluster, the lowest one that these pairs link it to."""
    groups = every.copy()
    while (groups[first] != groups[second]).any():
        lower = np.minimum(groups[first], groups[second])
        np.minimum.at(groups, first, lower)
        np.minimum.at(groups, second, lower)
    return groups


def _join(clusters: Partners, groups: np.ndarray) -> np.ndarray:
    """Merge each group into its lowest cluster, and return which clusters took part."""
    changed = groups != np.arange(len(groups))
    joiners, means = np.flatnonzero(changed), clusters.means
    hosts, places = np.unique(groups[joiners], return_inverse=True)
    totals = np.bincount(groups, clusters.weights, len(groups))
    shares = move_like((clusters.weights[joiners] / totals[groups[joiners]])[:, None], means)
    # As steps from the host's mean, so that copies of a mean merge to that very mean.
    steps = (pick(means, joiners) - pick(means, groups[joiners])) * shares
    steps = backend_of(means).sum_by_label(steps, move_like(places, means), len(hosts))
    clusters.replace(hosts, pick(means, hosts) + steps)
    clusters.weights, changed[hosts] = totals, True
    return changed


def _numbered(clusters: Partners, homes: np.ndarray, unit: np.ndarray, k: int) -> Merged:
    weights = clusters.weights.reshape(len(unit), -1)
    (count, m), left = weights.shape, weights > 0
    numbers = np.where(left, np.cumsum(left, axis=1) - 1, 0).ravel()[homes].reshape(count, m)
    kept = np.argsort(~left, axis=1, kind="stable")[:, :k]
    weights = np.take_along_axis(weights, kept, axis=1)
    kept = np.where(weights > 0, kept, kept[:, :1]) + np.arange(count)[:, None] * m
    means = namespace(clusters.means).reshape(pick(clusters.means, kept.ravel()), (count, k, -1))
    return Merged(numbers, means, weights * unit)
