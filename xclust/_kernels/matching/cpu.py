"""The heaviest matching by auction with a shrinking least bid (Bertsekas, "The auction algorithm", 1988).

Every bidder ends within that bid of its best choice, so a last one of 1 leaves an error like that of rounding
the weights.
"""

import math
from typing import NamedTuple

import numpy as np

from xclust._kernels.runtime.cache import lean_kernel
from xclust._kernels.runtime.lanes import prefetch

_GAIN_BITS, _DEAREST = 50, 1 << 61  # prices may rise to many times the greatest gain, and must stay in int64
_SHRINK = 4  # of the least bid, from one auction to the next: more means fewer auctions, but longer ones
_MOST_BIDS = 400  # for each bidder. Unrelated labellings take under 200; long chains of ties, thousands


class _Market(NamedTuple):
    starts: np.ndarray  # of each bidder's offers
    goods: np.ndarray
    gains: np.ndarray
    prices: np.ndarray
    owners: np.ndarray  # of the goods, or -1
    taken: np.ndarray  # each bidder's offer, or -1


@lean_kernel
def _best_two(market: _Market, bidder: int) -> tuple[int, int, int]:
    """The offer with the greatest gain less price, that profit, and the next."""
    offer, best, second = 0, -2 * _DEAREST, -2 * _DEAREST
    for each in range(market.starts[bidder], market.starts[bidder + 1]):
        profit = market.gains[each] - market.prices[market.goods[each]]
        offer, second, best = (
            each if profit > best else offer,
            max(second, min(best, profit)),
            max(best, profit),
        )
    return offer, best, second


@lean_kernel
def _auction(market: _Market, least_bid: int, queue: np.ndarray, bids: int) -> int:
    """Bid until all are within `least_bid` of their best. Returns how many of `bids` are left, or -1."""
    waiting = 0
    for bidder, offer in enumerate(market.taken):
        if offer >= 0:
            good = market.goods[offer]
            if market.gains[offer] - market.prices[good] + least_bid >= _best_two(market, bidder)[1]:
                continue
            market.owners[good] = -1
        queue[waiting], waiting = bidder, waiting + 1
    while waiting:
        count, waiting, bids = waiting, 0, bids - waiting
        for place in range(count):
            ahead = market.starts[queue[min(place + 6, count - 1)]]
            prefetch(market.goods, ahead)
            prefetch(market.gains, ahead)
            bidder = queue[place]
            offer, best, second = _best_two(market, bidder)
            good = market.goods[offer]
            market.prices[good] += best - second + least_bid
            if market.prices[good] > _DEAREST or bids < 0:
                return -1
            if market.owners[good] >= 0:
                queue[waiting], waiting = market.owners[good], waiting + 1
            market.owners[good], market.taken[bidder] = bidder, offer
    return bids


def auctioned_matching(
    rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> np.ndarray | None:
    """`heaviest_matching`, or None if bidding goes on too long or prices would overflow."""
    # An auction must sell everything. So the graph is joined to its mirror image, each node to its own.
    (height, width), count = shape, sum(shape)
    gains = np.round(np.ldexp(weights, _GAIN_BITS - math.frexp(weights.max())[1])).astype(np.int64)
    bidders = np.concatenate([rows, height + columns, np.arange(count)])
    goods = np.concatenate(
        [columns, width + rows, width + np.arange(height), np.arange(width)], dtype=np.int32
    )
    gains, order = (
        np.concatenate([gains, gains, np.zeros(count, np.int64)]),
        np.argsort(bidders, kind="stable"),
    )
    state = np.zeros(count, np.int64), np.full(count, -1, np.int32), np.full(count, -1, np.int64)
    market = _Market(
        np.searchsorted(bidders[order], np.arange(count + 1)), goods[order], gains[order], *state
    )
    least_bid, bids = 1 << _GAIN_BITS, _MOST_BIDS * count
    while least_bid > 1:
        least_bid //= _SHRINK
        if (bids := _auction(market, least_bid, np.empty(count, np.int32), bids)) < 0:
            return None
    chosen = np.zeros(len(bidders), dtype=bool)
    chosen[order[market.taken]] = True
    return chosen[: len(rows)]
