"""The cheapest choice among a market's offers, by cooling.

At each temperature, rows are shared among their offers with little slack, and prices make the sizes fit. The
colder it is, the fewer rows are shared, until it hardly matters which of those offers they take.
"""

from typing import NamedTuple

import numpy as np

from xclust._kmeans.constraints.sizes.market import Limits, Market
from xclust._kmeans.constraints.sizes.rounding import whole_rows
from xclust._kmeans.constraints.sizes.shares import Shares

_COOLING = 4
_MARGIN = 14  # temperatures: an offer with more slack is left out
_LOOSE = 1e-3  # of the shared rows: the next temperature undoes a closer fit
_FEW = 32  # spare offers for each cluster: on more, a maximum flow costs more than cooling further
_COLDEST = 2.0**-44  # of the greatest price, whose rounding would otherwise count as slack


class _Stage(NamedTuple):
    temperature: float
    prices: np.ndarray


def clear(market: Market, tolerance: float, drift: float = np.inf) -> None:
    """Bring the market's gap under `tolerance`. Prices are expected to move apart by no more than `drift`.

    A stage fails if it left out offers that are needed. That ends, as each failure widens the later stages.
    """
    temperature, k = _first_temperature(market, drift), len(market.prices)
    past: list[_Stage] = []
    failures = in_a_row = 0
    while True:
        if past:
            market.prices = _forecast(past, temperature, market.limits)
        # One stage gives no trend, so prices have further to go after it.
        margin = _MARGIN * temperature * 2**in_a_row * (1 + failures / 8) * (2 if len(past) == 1 else 1)
        part, sure, shared = _narrowed(market, margin)
        # Within half a row in all, there is sure to be a choice of whole rows.
        leeway = 0.5 if failures else max(0.5, _LOOSE * len(part.copies))
        prices = Shares(part, temperature).balance(leeway, patience=3 + failures)
        if prices is None:
            del part, sure, shared
            failures, in_a_row, temperature = failures + 1, in_a_row + 1, 2 * temperature
            if past and temperature >= past[-1].temperature:
                market.prices, past = past[-1].prices, []
            continue
        market.prices = part.prices = prices
        coldest, spare = temperature < _COLDEST * np.abs(prices).max(), len(shared) - len(part.copies)
        if coldest or temperature * (min(spare, k) if spare < _FEW * k else 8 * spare) < tolerance:
            if (taken := whole_rows(part, temperature)) is None:
                failures += 1
            else:
                offers = market.offers
                offers.taken[:] = 0
                offers.taken[sure], offers.taken[shared] = market.copies.take(offers.rows.take(sure)), taken
                if coldest or market.gap() <= tolerance:
                    return
        del part, sure, shared  # before the next stage makes its own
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


def _narrowed(market: Market, margin: float) -> tuple[Market, np.ndarray, np.ndarray]:
    """The market of the rows that have several offers within `margin` of their best.

    Also the places of the other rows' only such offers, and of the new market's.
    """
    offers, slack, (n, k) = market.offers, market.slack()[0], (len(market.copies), len(market.prices))
    if market.copies.max() > 1:  # a small share of many copies is still whole rows
        slack = slack / (1 + np.log(market.copies) / _COOLING).take(offers.rows)
    near = np.flatnonzero(slack <= margin)
    del slack
    rows = offers.rows.take(near)
    torn = np.bincount(rows, minlength=n) > 1
    chosen = torn.take(rows)
    sure, shared = near[~chosen], near[chosen]
    held = np.bincount(offers.clusters.take(sure), market.copies[~torn], k).astype(np.int64)
    own = offers.only(shared)
    own = own._replace(rows=(np.cumsum(torn, dtype=np.int32) - 1).take(own.rows))
    limits = Limits(market.limits.least - held, market.limits.most - held)
    return Market(market.copies[torn], own, market.prices, limits), sure, shared
