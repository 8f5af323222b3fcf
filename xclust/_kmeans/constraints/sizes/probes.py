"""Offers from pairs of a row and a cluster at random, for prices that are far out.

A scan would then offer every row the same few clusters, and mend only their prices. Probes reach them all.
"""

from collections.abc import Callable

import numpy as np

from xclust._kmeans.constraints.sizes.market import Market, Offers

Costs = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of rows, which are in order, in clusters
_PILOT, _PROBES = 4, 384  # pairs for each cluster
_WORTH = 1 / 128  # of the pairs must be bargains, or a scan does better
_KEPT = 24  # bargains for each cluster


def probe(market: Market, costs: Costs) -> bool:
    """Offer each cluster to the rows that gain most by it, if many gain. Returns whether that added any."""
    if len(_bargains(market, costs, _PILOT)[1]) < _WORTH * _PILOT * len(market.prices):
        return False
    found, gains = _bargains(market, costs, _PROBES)
    order = np.lexsort((-gains, found.clusters))
    clusters, known = found.clusters.take(order), len(market.offers.rows)
    market.add([found.only(order[np.arange(len(order)) - np.searchsorted(clusters, clusters) < _KEPT])])
    return len(market.offers.rows) > known


def _bargains(market: Market, costs: Costs, draws: int) -> tuple[Offers, np.ndarray]:
    """Of `draws` pairs for each cluster, those that beat their row's best offer, and by how much."""
    n, k, rng = len(market.copies), len(market.prices), np.random.default_rng(len(market.offers.rows))
    rows, clusters = (rng.integers(count, size=draws * k, dtype=np.int32) for count in (n, k))
    rows.sort()
    drawn = Offers(rows, clusters, costs(rows, clusters), np.zeros_like(rows))
    gains = market.slack()[1].take(rows) - drawn.costs - market.prices.take(clusters)
    better = np.flatnonzero(gains > 0)
    return drawn.only(better), gains.take(better)
