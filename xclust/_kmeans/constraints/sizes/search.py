"""A cheaper assignment within limits, from a few offers for each row; and the proof that none is cheaper.

Each row has a floor, under which no cluster that it has not been offered can come at today's prices. An
assignment that clears the market is the best of all once no row pays more than its floor.
"""

import math
from typing import NamedTuple

import numpy as np

from xclust._kmeans.constraints.sizes.clearing import clear
from xclust._kmeans.constraints.sizes.market import Limits, Market, Offers
from xclust._kmeans.constraints.sizes.scan import Scanner

# The assignment at hand costs under 2**44 units, so rounding loses at most n of those, and the sums of prices
# on a path stay exact in float64.
_BITS = 44
_NEVER = 1 << 60
_MOST_OFFERS = 8  # for each row, beyond those of one scan
_ROW_COST = 800  # of reading a row and ranking its offers, in products of a row and a centre


class Standing(NamedTuple):
    """Where some rows are, at what prices, and how much more each would pay for its second choice."""

    labels: np.ndarray
    prices: np.ndarray
    leads: np.ndarray


def improve(
    scanner: Scanner, listed: np.ndarray, start: Standing, limits: Limits, count: int, prove: bool
) -> Standing:
    """The best choice among each row's `count` cheapest clusters and its place; with `prove`, among all.

    The labels of `start` must be within the `limits`.
    """
    costs = scanner.costs(listed, start.labels)
    if not (total := float(costs.sum())):
        return start
    search = _Search(scanner, listed, start, costs, limits, count)
    search.run(prove)
    found, units = search.standing(), search.market.costs
    if not (again := _too_coarse(units, total / search.unit)).any():
        return found
    others = limits.less(np.bincount(found.labels[~again], minlength=len(found.prices)))
    rest = Standing(found.labels[again], found.prices, found.leads[again])
    found.labels[again], prices, found.leads[again] = improve(
        scanner, listed[again], rest, others, count, prove
    )
    return found._replace(prices=prices) if again.all() else found


def _too_coarse(units: np.ndarray, before: float) -> np.ndarray:
    """The rows to place again with a finer unit: all after a great fall, or most if outliers set the unit."""
    if units.sum() < before / 1024:
        return np.ones(len(units), dtype=bool)
    small = units < 1 << 20
    return small & (2 * small.sum() > len(units) and units[small].sum() < before / 1024)


class _Search:
    def __init__(
        self,
        scanner: Scanner,
        listed: np.ndarray,
        start: Standing,
        costs: np.ndarray,
        limits: Limits,
        count: int,
    ) -> None:
        self.scanner, self.listed, self.count = scanner, listed, count
        self.unit = 2.0 ** max(math.frexp(costs.sum())[1] - _BITS, -1000)
        usable = np.abs(start.prices).max() < self.unit * 2.0 ** (_BITS + 2)
        none = Offers(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.int64))
        sizes, prices = (
            np.bincount(start.labels, minlength=len(start.prices)),
            self._whole(start.prices * usable),
        )
        self.market = Market(start.labels.copy(), self._whole(costs), none, prices, sizes, limits)
        self.floors = np.full(len(listed), _NEVER)

    def _whole(self, costs: np.ndarray) -> np.ndarray:
        return np.rint(np.minimum(costs, _NEVER * self.unit) / self.unit).astype(np.int64)

    def run(self, prove: bool) -> None:
        market, room = self.market, (self.count + _MOST_OFFERS) * len(self.listed)
        self._scan(np.arange(len(self.listed)), np.arange(len(market.prices)), self.count)
        while True:
            before = market.prices
            market.settle()
            if not market.misses().any():
                return
            clear(market)
            if not prove:
                return
            if len(market.offers.rows) > room:
                self._forget(room // 2, before)
                room += room // 8  # so that the same offers cannot come and go for ever
            self._follow(market.prices - before)

    def _follow(self, changes: np.ndarray) -> None:
        """Make the floors true again, and no lower than what the rows pay, after these changes of price.

        The few prices that fell most would sink every floor, so their clusters are scanned instead.
        """
        gaps, ranked, k = self.floors - self.market.paid(), np.sort(changes), len(changes)
        sample = np.sort(gaps[:: max(1, len(gaps) // 2048)])
        shares = np.searchsorted(sample, -ranked) / len(sample)
        rest = ranked[np.argmin(shares * (k + _ROW_COST) + np.append(0, np.arange(1, k) + _ROW_COST / 2))]
        doubts = gaps + rest < 0
        self.floors = np.where(doubts, _NEVER, np.minimum(self.floors + rest, _NEVER))
        self._scan(np.flatnonzero(~doubts), np.flatnonzero(changes < rest), 2)
        self._scan(np.flatnonzero(doubts), np.arange(k), self.count)

    def _scan(self, rows: np.ndarray, clusters: np.ndarray, count: int) -> None:
        """Offer `rows` their `count` cheapest of `clusters`, and lower their floors to the last of those."""
        if not len(rows) or not len(clusters):
            return
        market, count = self.market, min(count, len(clusters))
        paid, least = market.paid(), market.prices[clusters].min()
        prices, found = (market.prices[clusters] - least) * self.unit, [market.offers]
        order = np.argsort(market.offers.rows, kind="stable")
        owners = market.offers.rows.take(order)
        for stretch, offered, totals in self.scanner.cheapest(self.listed[rows], clusters, prices, count):
            own, totals = rows[stretch], self._whole(totals) + least
            costs = totals - market.prices.take(offered)
            # An offer that costs more than the whole assignment is in no better one.
            new = (costs < 2 << _BITS) | (totals < paid[own, None])
            new &= (offered != market.labels[own, None]) & (totals < self.floors[own, None])
            first, last = np.searchsorted(owners, np.array([own[0], own[-1] + 1], np.int32))
            new &= ~_among(own, offered, market.offers.only(order[first:last]))
            if count < len(clusters):
                self.floors[own] = np.minimum(self.floors[own], totals[:, -1])
            kept = np.flatnonzero(new)
            found.append(
                Offers(
                    own.astype(np.int32)[kept // count], offered.take(kept).astype(np.int32), costs.take(kept)
                )
            )
        market.offers = Offers(*map(np.concatenate, zip(*found, strict=True)))

    def _forget(self, room: int, prices: np.ndarray) -> None:
        """Keep the offers with the least slack. The floors, which are at `prices`, then cover the others."""
        market = self.market
        order = np.argsort(market.slack(), kind="stable")
        rows, clusters, costs = market.offers.only(order[room:])
        np.minimum.at(self.floors, rows, costs + prices[clusters])
        market.offers = market.offers.only(np.sort(order[:room]))

    def standing(self) -> Standing:
        market, leads = self.market, np.full(len(self.listed), _NEVER)
        np.minimum.at(leads, market.offers.rows, market.slack())
        return Standing(market.labels, market.prices * self.unit, leads * self.unit)


def _among(rows: np.ndarray, clusters: np.ndarray, known: Offers) -> np.ndarray:
    """Which of the (rows, count) `clusters` are `known` offers. Those are within the range of `rows`."""
    places, among = np.searchsorted(rows, known.rows), np.zeros(clusters.shape, dtype=bool)
    same = (clusters[places] == known.clusters[:, None]) & (rows[places] == known.rows)[:, None]
    which, columns = np.nonzero(same)
    among[places[which], columns] = True
    return among
