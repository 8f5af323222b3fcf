"""The heaviest matching by auction, forward and reverse, with a shrinking least bid.

Bertsekas and Castañon, "A forward/reverse auction algorithm for asymmetric assignment problems", 1992.
Rows and columns both have prices, none negative. A matched pair's prices add up to its gain, and any other
pair's fall short of it by at most the least bid. Once the unmatched all have price 0, a least bid of 1 leaves
an error like that of rounding the weights.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from xclust._kernels.runtime.jit import lean_kernel
from xclust._kernels.runtime.lanes import prefetch

_GAIN_BITS = 50
_SHRINK = 4  # of the least bid, from one auction to the next: more means fewer auctions, but longer ones
_MOST_BIDS = 400  # for each row and column. Unrelated labellings take under 200; chains of ties, thousands
_AHEAD = 12  # bids between asking for a bidder's offers and reading them


class _Side(NamedTuple):
    """The rows, or the columns. Each side in turn bids for the other."""

    starts: np.ndarray  # of each one's offers
    goods: np.ndarray
    gains: np.ndarray
    prices: np.ndarray
    partners: np.ndarray  # or -1

    @classmethod
    def of(cls, gains: csr_array) -> "_Side":
        count = gains.shape[0]
        # Unsigned, so that numba does not test each index for a negative.
        offers = gains.indptr.astype(np.uint32), gains.indices.astype(np.uint32), gains.data
        return cls(*offers, np.zeros(count, np.int64), np.full(count, -1, np.int32))


@lean_kernel
def _best_two(bidders: _Side, prices: np.ndarray, bidder: int) -> tuple[int, int, int]:
    """The good with the greatest gain less price, that profit, and the next. Staying out has profit 0."""
    choice, best, second = 0, 0, 0
    for offer in range(bidders.starts[bidder], bidders.starts[bidder + 1]):
        good = bidders.goods[offer]
        profit = bidders.gains[offer] - prices[good]
        choice = good if profit > best else choice
        second, best = max(second, min(best, profit)), max(best, profit)
    return choice, best, second


@lean_kernel
def _ask_for_offers(bidders: _Side, bidder: int) -> None:
    """A large table's offers are beyond the caches, and waiting for them would take most of a bid."""
    first, last = np.int64(bidders.starts[bidder]), bidders.starts[bidder + 1] - 1
    for offer in (first, (first + last) // 2, last):
        prefetch(bidders.goods, offer)
        prefetch(bidders.gains, offer)


@lean_kernel
def _release(bidders: _Side, goods: _Side, least_bid: int) -> None:
    """Unmatch those who could do better by more than `least_bid`, and price them so that they bid."""
    for bidder, good in enumerate(bidders.partners):
        best = _best_two(bidders, goods.prices, bidder)[1]
        if bidders.prices[bidder] + least_bid < best:
            bidders.prices[bidder], bidders.partners[bidder] = best, -1
            if good >= 0:
                goods.partners[good] = -1


@lean_kernel
def _auction(bidders: _Side, goods: _Side, least_bid: int, queue: np.ndarray, bids: int) -> int:
    """Let the bidders in `queue`, and any they displace, bid or stay out. Returns the `bids` left."""
    waiting = len(queue)
    while waiting and bids >= 0:
        count, waiting, bids = waiting, 0, bids - waiting
        for place in range(count):
            if place + _AHEAD < count:
                _ask_for_offers(bidders, queue[place + _AHEAD])
            bidder = queue[place]
            good, best, second = _best_two(bidders, goods.prices, bidder)
            if best <= least_bid:
                bidders.prices[bidder], bidders.partners[bidder] = 0, -1
                continue
            kept, displaced = max(second - least_bid, 0), goods.partners[good]
            bidders.prices[bidder], bidders.partners[bidder] = kept, good
            goods.prices[good] += best - kept
            goods.partners[good] = bidder
            if displaced >= 0:
                if waiting < _AHEAD:
                    _ask_for_offers(bidders, displaced)
                queue[waiting], waiting = displaced, waiting + 1
    return bids


def auctioned_matching(
    rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> np.ndarray | None:
    """`heaviest_matching`, or None if bidding goes on too long."""
    rounded = np.round(np.ldexp(weights, _GAIN_BITS - math.frexp(weights.max())[1])).astype(np.int64)
    gains = csr_array((rounded, (rows, columns)), shape=shape)
    sides = _Side.of(gains), _Side.of(gains.T.tocsr())
    least_bid, bids = 1 << _GAIN_BITS, _MOST_BIDS * sum(shape)
    while least_bid > 1:
        least_bid //= _SHRINK
        _release(*sides, least_bid)
        # Bidding unmatches none of the other side, so the columns' turn leaves the rows content.
        for bidders, goods in (sides, sides[::-1]):
            queue = np.flatnonzero((bidders.partners < 0) & (bidders.prices > 0))
            if (bids := _auction(bidders, goods, least_bid, queue, bids)) < 0:
                return None
    return sides[0].partners[rows] == columns
