"""The cheapest choice among a market's offers, by cooling.

At each temperature, rows are shared among their offers with little slack, and prices make the sizes fit. The
colder it is, the fewer rows are shared, until it hardly matters which of those offers they take.
"""

from typing import NamedTuple

import numpy as np

from xclust._kmeans.constraints.sizes.market import Limits, Market, Offers, one_in
from xclust._kmeans.constraints.sizes.rounding import whole_rows
from xclust._kmeans.constraints.sizes.shares import Shares

_COOLING = 4
_MARGIN = 14  # temperatures: an offer with more slack is left out
_LOOSE = 1e-3  # of the shared rows: the next temperature undoes a closer fit
_FEW = 32  # spare offers for each cluster: on more, a maximum flow costs more than cooling further
_ENOUGH = 200  # shared rows in a cluster, for prices that are right to well within a temperature
_COLDEST = 2.0**-44  # of the greatest price, whose rounding would otherwise count as slack


class _Stage(NamedTuple):
    temperature: float
    prices: np.ndarray


def clear(market: Market, tolerance: float, drift: float = np.inf) -> None:
    """Bring the market's gap under `tolerance`. Prices are expected to move apart by no more than `drift`.

    A stage fails if it left out offers that are needed. That ends, as each failure widens the later stages.
    """
    temperature, n, k = _first_temperature(market, drift), len(market.copies), len(market.prices)
    past: list[_Stage] = []
    failures = in_a_row = 0
    while True:
        if past:
            market.prices = _forecast(past, temperature, market.limits)
        # One stage gives no trend, so prices have further to go after it.
        margin = _MARGIN * temperature * 2**in_a_row * (1 + failures / 8) * (2 if len(past) == 1 else 1)
        spare = len(near := _near(market, margin)) - n
        coldest = temperature < _COLDEST * np.abs(market.prices).max()
        last = coldest or temperature * (min(spare, k) if spare < _FEW * k else 8 * spare) < tolerance
        part, best, shared = _narrowed(market, near, n if last else _ENOUGH * (1 + failures))
        del near
        # Within half a row in all, there is sure to be a choice of whole rows.
        leeway = 0.5 if failures else max(0.5, _LOOSE * len(part.copies))
        prices = Shares(part, temperature).balance(leeway, patience=3 + failures)
        if prices is None:
            del part, best, shared
            failures, in_a_row, temperature = failures + 1, in_a_row + 1, 2 * temperature
            if past and temperature >= past[-1].temperature:
                market.prices, past = past[-1].prices, []
            continue
        market.prices = part.prices = prices
        if last:
            if (taken := whole_rows(part, temperature)) is None:
                failures += 1
            else:
                offers = market.offers
                offers.taken[:] = 0
                offers.taken[best], offers.taken[shared] = market.copies, taken
                if coldest or market.gap() <= tolerance:
                    return
        del part, best, shared  # before the next stage makes its own
        past, in_a_row = [*past[-1:], _Stage(temperature, prices)], 0
        temperature /= _COOLING


def _first_temperature(market: Market, drift: float) -> float:
    """Prices may have to move by as much as the rows that have most to gain would gain."""
    gains, taken, gap = market.regrets()
    weights = gains * taken
    typical = (gains * (weights / weights.sum())).sum() if gains.any() else 0
    warm = max(typical, gap / market.copies.sum()) / _COOLING
    # In many columns, rows gain and lose in all directions, and prices need hardly move.
    return float(np.clip(drift / _MARGIN, warm / _COOLING**2, warm))


def _forecast(past: list[_Stage], temperature: float, limits: Limits) -> np.ndarray:
    """Prices tend to follow a line as it cools, but stop at zero, where a cluster leaves its limit."""
    if len(past) == 1:
        return past[0].prices
    (warm, before), (cool, prices) = past
    ahead = prices + (prices - before) * ((cool - temperature) / (warm - cool))
    return np.where((np.sign(ahead) == np.sign(prices)) | (limits.least == limits.most), ahead, 0)


def _near(market: Market, margin: float) -> np.ndarray:
    """The places of the offers within `margin` of their row's best."""
    slack = market.slack()[0]
    if market.copies.max() > 1:  # a small share of many copies is still whole rows
        slack = slack / (1 + np.log(market.copies) / _COOLING).take(market.offers.rows)
    return np.flatnonzero(slack <= margin)


def _narrowed(market: Market, near: np.ndarray, enough: int) -> tuple[Market, np.ndarray, np.ndarray]:
    """The market of the rows with several `near` offers. Also the places of all rows' best, and of its own.

    Where a cluster has `enough` such rows twice over, a sample stands for them. Every row still counts at its
    best offer, so only the departures from that are estimated.
    """
    offers, (n, k) = market.offers, (len(market.copies), len(market.prices))
    best, rows = market.firsts(market.slack()[0] == 0), offers.rows.take(near)
    homes, torn = offers.clusters.take(best), np.flatnonzero(np.bincount(rows, minlength=n) > 1)
    copies, own = market.copies.take(torn), homes.take(torn)
    if np.bincount(own, minlength=k).max() >= 2 * enough:
        strides = np.maximum(_crowds(market, torn, own) // (enough * copies), 1)
        sample = np.flatnonzero(one_in(strides, len(torn)))
        torn, own, copies = torn.take(sample), own.take(sample), (copies * strides).take(sample)
    held = (np.bincount(homes, market.copies, k) - np.bincount(own, copies, k)).astype(np.int64)
    numbers = np.full(n, -1, np.int32)
    numbers[torn] = np.arange(len(torn))
    kept = np.flatnonzero((rows := numbers.take(rows)) >= 0)
    shared, limits = near.take(kept), Limits(market.limits.least - held, market.limits.most - held)
    part = Offers(rows.take(kept), *(column.take(shared) for column in offers[1:]))
    return Market(copies, part, market.prices, limits), best, shared


def _crowds(market: Market, rows: np.ndarray, homes: np.ndarray) -> np.ndarray:
    """How many of the `rows` are like each: in their `homes`, or in where they are now, if that is fewer.

    The rows that would leave a cluster may be all that it can get, so a sample must not miss them.
    """
    now = market.offers.clusters.take(market.firsts(market.offers.taken > 0).take(rows))
    kinds = 2 * now + (now != homes)
    return np.minimum(np.bincount(homes).take(homes), np.bincount(kinds).take(kinds))
