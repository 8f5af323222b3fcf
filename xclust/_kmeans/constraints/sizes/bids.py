"""Nearly the right prices, quickly: each cluster with a surplus raises its own until that many rows leave.

Neighbours that only pass rows to each other then bid as one. This is ascent on the dual problem, as in
Bertsekas and Tseng, "Relaxation methods for minimum cost ordinary and generalized network flow problems",
1988.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

from xclust._kmeans.constraints.sizes.flows import graph
from xclust._kmeans.constraints.sizes.market import Market

_MERGES = 8
_CLOSE = 8  # a neighbour is close if it gets at least one in this many of the rows that leave


def bid(market: Market) -> None:
    """For as long as that brings the sizes much nearer."""
    before = np.inf
    while 0 < (missed := market.misses().sum()) < 0.7 * before:
        before = missed
        for sign in (1, -1):
            groups = np.arange(len(market.sizes))
            for _ in range(_MERGES):
                if (merged := _bid_in_groups(market, sign, groups)) is None:
                    break
                groups = merged


def _bid_in_groups(market: Market, sign: int, groups: np.ndarray) -> np.ndarray | None:
    """Returns larger groups, if some have filled a close neighbour."""
    k = len(groups)
    surplus = np.bincount(groups, market.surplus(sign), k).astype(np.int64)
    tails, heads = (groups.take(ends) for ends in market.ends(sign))
    if not len(exits := np.flatnonzero((surplus > 0).take(tails) & (tails != heads))):
        return None
    (rows, clusters, costs), tails, heads = market.offers.only(exits), tails.take(exits), heads.take(exits)
    slack = costs + market.prices.take(clusters) - market.paid().take(rows)
    rises = _nth_least(tails, slack, surplus)
    # At a price of zero, a cluster's wanted size changes from one limit to the other.
    turning = (sign * market.prices < 0) & (market.limits.least < market.limits.most)
    np.minimum.at(rises, groups[turning], -sign * market.prices[turning])
    market.prices = market.prices + sign * rises[groups]
    near = np.flatnonzero(slack < rises.take(tails))
    exits, tails, heads = exits[near], tails[near], heads[near]
    slack = slack[near] - rises[tails] + rises[heads]
    market.accept_best(exits[slack < 0], slack[slack < 0])
    pairs, counts = np.unique(tails * k + heads, return_counts=True)
    (tails, heads), full = np.divmod(pairs, k), np.bincount(groups, market.surplus(sign), k) >= 0
    if not (close := (counts >= 2) & (counts * _CLOSE >= surplus[tails]) & full[heads]).any():
        return None
    links = graph(tails[close], heads[close], np.ones(close.sum()), k)
    return connected_components(links, directed=False)[1].astype(np.int64)[groups]


def _nth_least(groups: np.ndarray, slack: np.ndarray, nth: np.ndarray) -> np.ndarray:
    """For each group, about its `nth` least slack, or its greatest if it has fewer; 0 if it has none."""
    keys = np.sort((groups << 32) + slack.astype(np.float32).view(np.int32))  # such bits keep their order
    counts = np.bincount(groups, minlength=len(nth))
    bits = keys[np.cumsum(counts) - counts + np.clip(nth, 0, counts) - 1].astype(np.int32)
    return np.where(counts > 0, bits.view(np.float32).astype(np.int64) + 1, 0)
