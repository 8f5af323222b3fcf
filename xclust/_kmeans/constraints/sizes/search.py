"""A cheaper assignment within limits, from a few offers for each row; and the proof that none is cheaper.

Each row has a floor, under which no cluster that it has not been offered can come at today's prices. An
assignment that clears the market is the best of all once no row pays more than its floor.
"""

from typing import NamedTuple

import numpy as np

from xclust._kmeans.constraints.sizes.clearing import clear
from xclust._kmeans.constraints.sizes.market import Limits, Market, Offers
from xclust._kmeans.constraints.sizes.probes import probe
from xclust._kmeans.constraints.sizes.scan import Scanner

_GREAT_FALL = 2**16  # in the total cost, after which the prices are too coarse for what is left
_CHEAP_OFFERS = 1 << 21  # times (128 + d), in a scan: that costs less than clearing a market again
_WHOLE_TABLE = 1 << 25  # n k (64 + d): with no more, every row is offered every cluster
_RANDOM_PER_PAIR = 64  # of clusters, at most
_RANDOM_PER_STRAY = 4  # a row that starts in none of its cheapest few clusters
_ROW_COST = 800  # of reading a row and ranking its offers, in products of a row and a centre
_FAR_OUT = 1 / 4  # of the total cost: with a greater gap, prices are no guide to offers
_MANY_CLUSTERS = 256  # with fewer, scans soon reach them all


class Aim(NamedTuple):
    """What a search is for."""

    offers: int  # the least number of its cheapest clusters that a row chooses among, besides its own
    proof: bool  # that no other choice would do better
    precision: float = 1e-6  # of the total cost


class Standing(NamedTuple):
    """Where some rows are, at what prices, and how much more each would pay for its second choice."""

    labels: np.ndarray
    prices: np.ndarray
    leads: np.ndarray
    drift: float = np.inf  # how far the prices moved apart to get here


def improve(scanner: Scanner, listed: np.ndarray, start: Standing, limits: Limits, aim: Aim) -> Standing:
    """Labels that cost no more than those of `start`, which must be within the `limits`."""
    if not len(listed):
        return start
    search = _Search(scanner, listed, start, limits, aim)
    if not (before := search.market.cost()):
        return start
    search.run()
    found, costs = search.standing()
    del search  # its offers are most of the memory
    if not (again := _too_coarse(costs, before)).any():
        return found
    others = limits.less(np.bincount(found.labels[~again], minlength=len(found.prices)))
    rest = Standing(found.labels[again], found.prices, found.leads[again])
    found.labels[again], prices, found.leads[again], _ = improve(scanner, listed[again], rest, others, aim)
    return found._replace(prices=prices) if again.all() else found


def _too_coarse(costs: np.ndarray, before: float) -> np.ndarray:
    """The rows to place again more finely: all after a great fall, or most if outliers made the cost."""
    if costs.sum() < before / _GREAT_FALL:
        return np.ones(len(costs), dtype=bool)
    small = costs < before / 2**24
    return small & (2 * small.sum() > len(costs) and costs[small].sum() < before / 1024)


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct `values` in order, the place of each value among those, and their counts."""
    if (values[1:] > values[:-1]).all():  # as when no row has a copy
        return values, np.arange(len(values)), np.ones(len(values), np.intp)
    return np.unique(values, return_inverse=True, return_counts=True)


def _look_up(table: np.ndarray, keys: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Which `keys`, of row * k + cluster, are in the `table` of each row's clusters; and where."""
    rows, count = keys // k, table.shape[1]
    hits = np.flatnonzero(table.take(rows, axis=0) == (keys - rows * k).astype(np.int32)[:, None])
    known, which = np.zeros(len(keys), dtype=bool), hits // count
    known[which] = True
    return known, hits + (rows.take(which) - which) * count


def _random_keys(table: np.ndarray, k: int, strays: int) -> np.ndarray:
    """Rows of a group that is far from the others all have the same few offers in the `table`.

    Without some at random, those that must leave it would have no way to the clusters that lack rows.
    """
    n = len(table)
    wanted = min(max(0, n - strays), _RANDOM_PER_PAIR * k * k, _RANDOM_PER_STRAY * strays)
    keys = np.arange(wanted) * n // max(1, wanted) * k + np.random.default_rng(0).integers(k, size=wanted)
    return keys[~_look_up(table, keys, k)[0]]


class _Search:
    """Among the clusters that have room, for one of each set of equal rows."""

    def __init__(
        self, scanner: Scanner, listed: np.ndarray, start: Standing, limits: Limits, aim: Aim
    ) -> None:
        self.aim = aim
        self.scanner, self.start, self.open = scanner, start, np.flatnonzero(limits.most > 0).astype(np.int32)
        self.listed, self.kinds, copies = _distinct(scanner.originals[listed])
        limits = Limits(limits.least[self.open], limits.most[self.open])
        self.market = Market(copies, Offers.none(), start.prices[self.open], limits)
        self._first_offers()
        if np.abs(self.market.prices).max() > 64 * self.market.cost():  # they have drowned the costs
            self.market.offers, self.market.prices = Offers.none(), np.zeros(len(self.open))
            self._first_offers()
        self.before = self.market.cost()
        handed_on = start.leads.any() and start.prices.any()  # by an earlier search, with labels to match
        if handed_on and not self.complete and self.market.gap() > _FAR_OUT * self.before:
            self._offer_nearest()

    def _first_offers(self) -> None:
        """Offer each row its cheapest few clusters, and let it take those that it starts in."""
        n, k = len(self.listed), len(self.open)
        self.complete = n * k * (64 + self.scanner.rows.d) <= _WHOLE_TABLE
        table, costs = self._first_table()
        count = table.shape[1]
        starts = np.searchsorted(self.open, np.arange(len(self.start.prices))).take(self.start.labels)
        keys, _, copies = _distinct(self.kinds * k + starts)
        known, places = _look_up(table, keys, k)
        taken = np.zeros(table.size, np.int32)
        taken[places] = copies[known]
        offers = [np.repeat(np.arange(n, dtype=np.int32), count), table.ravel(), costs.ravel(), taken]
        strays = keys[~known]
        if len(extra := np.sort(np.append(strays, _random_keys(table, k, len(strays))), kind="stable")):
            extra = extra[np.diff(extra, prepend=-1) > 0]
            rows, clusters = (each.astype(np.int32) for each in np.divmod(extra, k))
            taken = np.zeros_like(rows)
            taken[np.searchsorted(extra, strays)] = copies[~known]
            more = Offers(rows, clusters, self.scanner.costs(self.listed[rows], self.open[clusters]), taken)
            del table, costs  # so that each column is freed once it has grown
            offers = [np.insert(offers.pop(0), rows * np.int64(count), column) for column in more]
        self.market.offers = Offers(*offers)

    def _first_table(self) -> tuple[np.ndarray, np.ndarray]:
        """The same number of clusters for each row, and their costs. Sets the floors."""
        n, k = len(self.listed), len(self.open)
        self.floors = np.full(n, np.inf)
        if self.complete:
            return np.tile(np.arange(k, dtype=np.int32), (n, 1)), self.scanner.table(self.listed, self.open)
        count, least = min(self._count_for(n), k), self.market.prices.min()
        table, costs, prices = (
            np.empty((n, count), np.int32),
            np.empty((n, count)),
            self.market.prices - least,
        )
        for stretch, places, totals in self.scanner.cheapest(self.listed, self.open, prices, count):
            table[stretch], costs[stretch] = places, totals - prices.take(places)
            if count < k:
                self.floors[stretch] = totals[:, -1] + least
        return table, costs

    def _offer_nearest(self) -> None:
        """Nothing stops the price of a cluster from sinking while only its own rows have offers of it.

        In the next pass all rows want that one, so others sink. Offers that ignore prices end the circle.
        """
        k, found = len(self.open), []
        for stretch, places, costs in self.scanner.cheapest(self.listed, self.open, np.zeros(k), min(3, k)):
            rows = np.repeat(np.arange(stretch.start, stretch.stop, dtype=np.int32), places.shape[1])
            found.append(Offers(rows, places.ravel().astype(np.int32), costs.ravel(), np.zeros_like(rows)))
        self.market.add(found)

    def _count_for(self, rows: int) -> int:
        return max(self.aim.offers, _CHEAP_OFFERS // (rows * (128 + self.scanner.rows.d)))

    def run(self) -> None:
        """That ends, since it goes on only after new offers or a fall in the cost."""
        market, excess, drift = self.market, 0.0, self.start.drift
        while (gap := market.gap()) > excess + 2 * (tolerance := self._tolerance()):
            if not self.aim.proof:  # most of the gain will do, as the centres are about to move
                clear(market, tolerance := max(tolerance, min(gap / 8, market.cost() / 256)), drift)
                if self._probe():
                    clear(market, tolerance)
                return
            before = market.prices
            clear(market, tolerance, drift)
            drift = np.inf
            while self._probe():
                clear(market, tolerance)
            if (gap := market.gap()) > tolerance:  # the prices have no finer digits
                excess = gap
            if not self.complete:
                self._follow(market.prices - before, self._tolerance() / market.copies.sum())

    def _probe(self) -> bool:
        """Whether there are new offers, from pairs of a row and a cluster at random."""
        if self.complete or len(self.open) < _MANY_CLUSTERS:
            return False
        return probe(self.market, lambda rows, to: self.scanner.costs(self.listed[rows], self.open[to]))

    def _tolerance(self) -> float:
        return self.aim.precision * max(self.market.cost(), self.before / _GREAT_FALL)

    def _follow(self, changes: np.ndarray, tolerance: float) -> None:
        """Make the floors true again, and no lower than the rows' best offers, after these changes of price.

        The few prices that fell most would sink every floor, so their clusters are scanned instead.
        """
        gaps, ranked, k = self.floors - self.market.slack()[1] + tolerance, np.sort(changes), len(changes)
        sample = np.sort(gaps[:: max(1, len(gaps) // 2048)])
        shares = np.searchsorted(sample, -ranked) / len(sample)
        rest = ranked[np.argmin(shares * (k + _ROW_COST) + np.append(0, np.arange(1, k) + _ROW_COST / 2))]
        doubts = gaps + rest < 0
        self.floors = np.where(doubts, np.inf, self.floors + rest)
        self._scan(np.flatnonzero(~doubts), np.flatnonzero(changes < rest), 2)
        self._scan(np.flatnonzero(doubts), np.arange(k))

    def _scan(self, rows: np.ndarray, clusters: np.ndarray, count: int = 0) -> None:
        """Offer `rows` their `count` cheapest of `clusters`, and lower their floors to the last of those."""
        if not len(rows) or not len(clusters):
            return
        market, found = self.market, []
        count = min(count or self._count_for(len(rows)), len(clusters))
        least = market.prices[clusters].min()
        prices = market.prices[clusters] - least
        scan = self.scanner.cheapest(self.listed[rows], self.open[clusters], prices, count)
        for stretch, places, totals in scan:
            own = rows[stretch]
            kept = np.flatnonzero(totals + least < self.floors[own, None])
            if count < len(clusters):
                self.floors[own] = np.minimum(self.floors[own], totals[:, -1] + least)
            places = places.take(kept)
            owners, offered = own[kept // count].astype(np.int32), clusters[places].astype(np.int32)
            found.append(Offers(owners, offered, totals.take(kept) - prices[places], np.zeros_like(owners)))
        market.add(found)

    def standing(self) -> tuple[Standing, np.ndarray]:
        """With each listed row's cost."""
        market, start = self.market, self.start
        offers, leads = market.offers, np.full(len(self.listed), np.inf)
        whole = offers.taken == market.copies[offers.rows]
        np.minimum.at(leads, offers.rows, np.where(whole, np.inf, market.slack()[0]))
        prices, chosen = start.prices.copy(), np.empty(len(self.kinds), np.intp)
        prices[self.open] = market.prices
        chosen[np.argsort(self.kinds, kind="stable")] = np.repeat(np.arange(len(whole)), offers.taken)
        labels = self.open[offers.clusters[chosen]].astype(np.int32)
        if market.cost() >= self.before * (1 - 1e-12):  # or equally good labels could take turns for ever
            labels = start.labels.copy()
        drift = float(np.ptp(market.prices - start.prices[self.open]))
        return Standing(labels, prices, leads[self.kinds], drift), offers.costs[chosen]
