"""Prices at which the sizes fit when each row is shared among its offers, in proportion to exp(-slack).

That makes the sizes a smooth function of the prices, so Newton's method sets them all at once, however long
the chains of neighbours through which rows must pass. This is the dual of optimal transport with an entropy
term. Slack and prices are in units of the temperature here.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array

from xclust._kmeans.constraints.sizes.market import Limits, Market
from xclust._kmeans.constraints.sizes.newton import Factored, Slopes, newton_step

_DENSE_CLUSTERS = 256  # with more, the slopes are sparse
_FARTHEST = 100.0  # that a price may move: one that wants more lacks offers, or a warmer stage
_WIDE = 3  # offers in a row: with more, to multiply the slopes out costs more than to solve with factors
_REACH = 8.0  # of the first step


class Shares:
    """The rows of a `market`, each of which has several offers, at one `temperature`."""

    def __init__(self, market: Market, temperature: float) -> None:
        self.market, self.temperature, self.copies = market, temperature, market.copies.astype(float)
        n, k, clusters = len(market.copies), len(market.prices), market.offers.clusters
        widths = np.bincount(market.offers.rows, minlength=n)
        starts, odds = np.append(0, np.cumsum(widths)).astype(np.int32), market.slack()[0] / -temperature
        self.odds = csr_array((np.exp(odds, out=odds), clusters, starts), shape=(n, k))
        self.by_cluster = self.odds.T
        # A term of a sparse product costs as much as a hundred of a dense one, and starting it far more.
        dense = k <= _DENSE_CLUSTERS and n * k * k < 100 * int(widths @ widths) + 4e6
        self.table = self.odds.toarray() if dense else None
        self.wide = k > _DENSE_CLUSTERS and widths @ widths > _WIDE * len(clusters)
        if not dense and not self.wide:
            self.by_cluster = self.by_cluster.tocsr()

    def balance(self, leeway: float, patience: int) -> np.ndarray | None:
        """Prices at which the sizes miss by under `leeway` rows in all; None after `patience` idle steps."""
        prices, limits, k = self.market.prices / self.temperature, self.market.limits, self.odds.shape[1]
        moves, sums, n = np.zeros(k), self.odds @ np.ones(k), self.copies.sum()
        reach, least_missed, idle, running = _REACH, np.inf, 0, False
        while True:
            prices, appeal = _centered(prices, limits, n), np.exp(-moves)
            sizes = appeal * (self.by_cluster @ (self.copies / sums))
            misses = np.abs(sizes - np.clip(sizes, *limits.at(prices)))
            if (missed := misses.sum()) < (0.5 if running else leeway):
                return prices * self.temperature
            if missed < 0.8 * least_missed:
                least_missed, idle = missed, 0
            elif (idle := idle + 1) > patience:
                return None
            # With this damping, no price moves by much more than `reach`.
            step = newton_step(self._slopes(appeal, sums, (misses + 0.01 / k) / reach), sizes, prices, limits)
            # A price that only the damping holds back may have far to go for its few rows. Warm is cheaper.
            running = reach > _REACH and np.abs(step).max() > 0.8 * reach
            if running and np.abs(moves + step).max() > _FARTHEST:
                return None
            for halvings in range(6):
                if np.abs(moves + step).max() < _FARTHEST:
                    new_sums = self.odds @ np.exp(-moves - step)
                    if (self.copies * np.log(new_sums / sums)).sum() + _charge(prices, step, limits) < 0:
                        prices, moves, sums = prices + step, moves + step, new_sums
                        reach *= 1 if halvings else 2
                        break
                step, reach = step / 2, reach / 2

    def _slopes(self, appeal: np.ndarray, sums: np.ndarray, damping: np.ndarray) -> Slopes:
        """How fast each cluster loses rows as each price rises."""
        scales, odds = np.sqrt(self.copies) / sums, self.odds
        if self.wide:
            values = appeal.take(odds.indices) * odds.data
            values *= np.repeat(scales, np.diff(odds.indptr))
            shares = csr_array((values, odds.indices, odds.indptr), odds.shape)
            return Factored(shares.T @ np.sqrt(self.copies) + damping, shares)
        if self.table is not None:
            scaled = self.table * scales[:, None]
            traded = scaled.T @ scaled
        else:
            values = odds.data * np.repeat(scales * scales, np.diff(odds.indptr))
            traded = self.by_cluster @ csr_array((values, odds.indices, odds.indptr), odds.shape)
            if len(appeal) > _DENSE_CLUSTERS:
                traded.data *= appeal[traded.indices] * np.repeat(appeal, np.diff(traded.indptr))
                return diags_array(traded.sum(axis=1) + damping, format="csr") - traded
            traded = traded.toarray()
        traded *= appeal * appeal[:, None]
        return np.diag(traded.sum(axis=1) + damping) - traded


def _centered(prices: np.ndarray, limits: Limits, n: float) -> np.ndarray:
    """All shifted alike, which moves no row, so that the sizes that agree with them can add up to n."""
    order = np.argsort(-prices, kind="stable")
    rooms = np.cumsum((limits.most - limits.least)[order])
    free = np.searchsorted(rooms, n - limits.least.sum()) if rooms[-1] else len(order) // 2
    return prices - prices[order[free]]


def _charge(prices: np.ndarray, step: np.ndarray, limits: Limits) -> float:
    """What `step` adds to the limits' term of the dual objective."""
    above_zero = np.where(prices > 0, np.maximum(step, -prices), np.maximum(prices + step, 0))
    return float(limits.least @ step + (limits.most - limits.least) @ above_zero)
