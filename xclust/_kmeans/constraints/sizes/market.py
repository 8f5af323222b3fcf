"""Rows that choose among a few clusters each, by cost plus price. All is on the host, in whole numbers.

By linear programming duality, an assignment is the cheapest within the bounds if every row has its cheapest
offer, a cluster with a positive price is at its greatest size, and one with a negative price at its least.

A `sign` of 1 concerns clusters with too many rows, whose prices must rise; -1 is its mirror image.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Limits(NamedTuple):
    """Each cluster's least and greatest number of rows."""

    least: np.ndarray
    most: np.ndarray

    def hold_for(self, sizes: np.ndarray) -> bool:
        return bool(((self.least <= sizes) & (sizes <= self.most)).all())

    def scaled(self, part: int, whole: int) -> "Limits":
        """For `part` of the `whole` number of rows, rounded outwards so that they can still be met."""
        return Limits(self.least * part // max(1, whole), -(-self.most * part // max(1, whole)))

    def less(self, sizes: np.ndarray) -> "Limits":
        """For the other rows, once clusters have these `sizes`."""
        return Limits(np.maximum(self.least - sizes, 0), self.most - sizes)

    def any_labels(self, n: int) -> np.ndarray:
        """An assignment of n rows within the limits, with each cluster's rows spread far apart."""
        rooms = np.minimum(np.cumsum(self.most - self.least), n - self.least.sum())
        sizes, step = self.least + np.diff(rooms, prepend=0), int(0.618 * n)
        while np.gcd(step, n) > 1:
            step += 1
        return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes).take(np.arange(n) * step % n)


class Offers(NamedTuple):
    """Other clusters that rows could join, at what cost."""

    rows: np.ndarray
    clusters: np.ndarray
    costs: np.ndarray

    def only(self, chosen: np.ndarray) -> "Offers":
        return Offers(*(column.take(chosen) for column in self))


@dataclass
class Market:
    """Row i is in cluster `labels[i]` at cost `costs[i]`. `sizes` may count rows that have no say here."""

    labels: np.ndarray
    costs: np.ndarray
    offers: Offers
    prices: np.ndarray
    sizes: np.ndarray
    limits: Limits

    def paid(self) -> np.ndarray:
        return self.costs + self.prices.take(self.labels)

    def slack(self) -> np.ndarray:
        """How much more than now each offer's row would pay."""
        slack = self.prices.take(self.offers.clusters)
        slack += self.offers.costs
        slack -= self.paid().take(self.offers.rows)
        return slack

    def ends(self, sign: int) -> tuple[np.ndarray, np.ndarray]:
        """For each offer, the cluster whose surplus it would lower, and the one whose it would raise."""
        left, joined = self.labels.take(self.offers.rows), self.offers.clusters
        return (left, joined) if sign > 0 else (joined, left)

    def surplus(self, sign: int) -> np.ndarray:
        """How far each cluster is beyond the last size that agrees with its price."""
        return sign * (self.sizes - np.where(sign * self.prices < 0, *self.limits[::sign]))

    def misses(self) -> np.ndarray:
        """By how many rows each cluster misses the sizes that agree with its price."""
        return np.maximum(0, np.maximum(self.surplus(1), self.surplus(-1)))

    def accept(self, chosen: np.ndarray) -> None:
        """Let each row take the first of its `chosen` offers. The place that it leaves becomes an offer."""
        chosen = chosen[np.unique(self.offers.rows[chosen], return_index=True)[1]]
        rows, clusters, costs = self.offers.only(chosen)
        left, k = self.labels[rows], len(self.sizes)
        self.offers.clusters[chosen], self.offers.costs[chosen] = left, self.costs[rows]
        self.labels[rows], self.costs[rows] = clusters, costs
        self.sizes = self.sizes + np.bincount(clusters, minlength=k) - np.bincount(left, minlength=k)

    def accept_best(self, better: np.ndarray, slack: np.ndarray) -> None:
        """Let each row take its cheapest among the `better` offers, which have this `slack`."""
        least = np.zeros(len(self.labels), np.int64)
        rows = self.offers.rows[better]
        np.minimum.at(least, rows, slack)
        self.accept(better[slack == least[rows]])

    def settle(self) -> np.ndarray:
        """Let every row take its cheapest offer, unless its place is as cheap. Returns the better offers."""
        slack = self.slack()
        better = np.flatnonzero(slack < 0)
        self.accept_best(better, slack[better])
        return better

    def part(self, chosen: np.ndarray, stride: int = 1) -> "Market":
        """The market of the `chosen` offers, in which a row stands for `stride` rows."""
        rows, clusters, costs = self.offers.only(chosen)
        rows, places = np.unique(rows, return_inverse=True)
        limits = Limits(*((limit - self.sizes + stride // 2) // stride for limit in self.limits))
        offers, labels = Offers(places, clusters.astype(np.intp), costs), self.labels[rows].astype(np.intp)
        return Market(labels, self.costs[rows], offers, self.prices, np.zeros_like(self.sizes), limits)

    def follow(self, part: "Market", chosen: np.ndarray) -> None:
        """Adopt the labels and prices that a `part` has come to."""
        self.accept(chosen[self.offers.clusters[chosen] == part.labels[part.offers.rows]])
        self.prices = part.prices


def one_in(stride: int, n: int) -> np.ndarray:
    """A mask of about n / stride places, by the golden ratio, which keeps step with no period in the data."""
    return np.arange(n, dtype=np.uint32) * np.uint32(2654435769) <= (1 << 32) // stride - 1
