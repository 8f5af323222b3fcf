"""Prices at which a market's clusters have the sizes that they should.

Each phase works on the offers with the least slack, those of rows near a boundary. Then all rows take their
cheapest offer at its prices, which shows what it overlooked.
"""

from dataclasses import replace

import numpy as np

from xclust._kmeans.constraints.sizes.bids import bid
from xclust._kmeans.constraints.sizes.flows import flow
from xclust._kmeans.constraints.sizes.market import Market, one_in

_FEW = 4  # rows: clusters that miss their size by no more are best left to the flow
_BINS = 128  # of slack, two to an octave


def clear(market: Market) -> None:
    """Some choice among the offers must be within the limits, and the market must be settled.

    That ends, since `patience` grows until the flow has every offer and enough rounds.
    """
    k, patience, bids_help = len(market.sizes), 24, True
    widening, overlooked = np.ones(k, np.int64), np.zeros(len(market.offers.rows), dtype=bool)
    while missed := int((misses := market.misses()).sum()):
        bidding = bids_help and misses.max() > _FEW
        stride = max(1, missed // max(12 * k, 2048)) if bidding else 1
        depths = widening * (2 * (misses + missed // k) // stride + (24 if bidding else patience // 3))
        chosen = _nearest(market, stride, depths, overlooked)
        part = market.part(chosen, stride)
        if bidding:
            bid(part)
        else:
            flow(part, patience)
            patience += patience // 2
        market.follow(part, chosen)
        better = market.settle()
        overlooked[better] = stride == 1
        bids_help = not bidding or market.misses().sum() < 0.6 * missed
        widening[part.misses() > _FEW * bidding] *= 4
        widening = np.minimum(widening, len(overlooked) + 1)


def _nearest(market: Market, stride: int, depths: np.ndarray, anyway: np.ndarray) -> np.ndarray:
    """Among the offers to one row in `stride`: at least `depths` out of each cluster, and as many into it."""
    among = None
    if stride > 1:
        among = np.flatnonzero(one_in(stride, len(market.labels)).take(market.offers.rows))
        market, anyway = replace(market, offers=market.offers.only(among)), anyway[among]
    bins, chosen = market.slack().astype(np.float32).view(np.int32), anyway.copy()
    bins >>= 22  # the exponent and one more bit, which for 1 are 254
    bins -= np.minimum(bins, 253)
    for ends in market.ends(1):
        keys = np.multiply(ends, _BINS, dtype=np.intp)
        keys += bins
        counts = np.bincount(keys, minlength=_BINS * len(depths)).reshape(-1, _BINS)
        chosen |= (np.cumsum(counts, axis=1) - counts < depths[:, None]).take(keys)
    return np.flatnonzero(chosen) if among is None else among[chosen]
