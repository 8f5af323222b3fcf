"""The exact finish: a least-cost flow between the clusters, by the primal-dual method.

See Ahuja, Magnanti and Orlin, Network Flows, 9.8. SciPy's shortest paths set the prices, and its maximum flow
moves the rows. A round may move only one row from each cluster, so the sizes should be nearly right.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra, maximum_flow

from xclust._kmeans.constraints.sizes.market import Market


def flow(market: Market, rounds: int) -> None:
    """Stops after `rounds`, or when no offer leads from a cluster that misses its size to one with room."""
    sign, idle = 1, 0
    for _ in range(rounds):
        if _raise_prices(market, sign):
            _move_rows(market, sign)
            idle = 0
        elif (idle := idle + 1) == 2:
            return
        sign = -sign


def graph(tails: np.ndarray, heads: np.ndarray, values: np.ndarray, nodes: int) -> csr_array:
    """Keeps zeros and parallel arcs, which SciPy's own conversion would add up."""
    order = np.argsort(tails.astype(np.min_scalar_type(nodes)), kind="stable")
    starts = np.zeros(nodes + 1, np.int32)
    np.cumsum(np.bincount(tails, minlength=nodes), out=starts[1:])
    return csr_array((values[order], heads[order].astype(np.int32), starts), shape=(nodes, nodes))


def _raise_prices(market: Market, sign: int) -> bool:
    """As little as gives each cluster with a surplus a way without slack to one with room, if any can."""
    k, surplus = len(market.sizes), market.surplus(sign)
    if not (surplus > 0).any():
        return False
    (tails, heads), slack = market.ends(sign), market.slack()

    def distances(tails: np.ndarray, heads: np.ndarray, starts: np.ndarray, lags: np.ndarray) -> np.ndarray:
        lengths = np.concatenate([slack, lags], dtype=float)
        arcs = graph(np.append(tails, np.full(len(starts), k)), np.append(heads, starts), lengths, k + 1)
        return dijkstra(arcs, indices=k, min_only=True)[:k]

    # A cluster that its price holds at the other limit has room once that price is back at zero.
    rooms, to_zero = sign * (market.limits[sign > 0] - market.sizes), -sign * market.prices
    roomy = np.flatnonzero(rooms > 0)
    ways = distances(heads, tails, roomy, np.where(surplus < 0, 0, to_zero)[roomy])
    # One that is exactly at this limit then has no room, but no surplus either, and may have no other way.
    ways = np.where((rooms == 0) & (to_zero > 0), np.minimum(ways, to_zero), ways)
    if not len(givers := np.flatnonzero((surplus > 0) & np.isfinite(ways))):
        return False
    longest = ways[givers].max()
    rises = np.maximum(longest - distances(tails, heads, givers, longest - ways[givers]), 0)
    market.prices = market.prices + sign * rises.astype(np.int64)
    return True


def _move_rows(market: Market, sign: int) -> None:
    """Through offers without slack. Each row is a node, so that it takes only one."""
    k, surplus = len(market.sizes), market.surplus(sign)
    if not len(tight := np.flatnonzero(market.slack() == 0)):
        return
    rows, places = np.unique(market.offers.rows[tight], return_inverse=True)
    source, sink = k + len(rows), k + len(rows) + 1
    givers, takers = np.flatnonzero(surplus > 0), np.flatnonzero(surplus < 0)
    leaving = (market.labels[rows], k + np.arange(len(rows)))[::sign]
    joining = (k + places, market.offers.clusters[tight])[::sign]
    tails = np.concatenate([joining[0], leaving[0], np.full(len(givers), source), takers])
    heads = np.concatenate([joining[1], leaving[1], givers, np.full(len(takers), sink)])
    capacities = np.concatenate([np.ones(len(tight) + len(rows), int), surplus[givers], -surplus[takers]])
    flows = maximum_flow(graph(tails, heads, capacities.astype(np.int32), sink + 1), source, sink).flow
    market.accept(tight[csr_array(flows)[joining] > 0])
