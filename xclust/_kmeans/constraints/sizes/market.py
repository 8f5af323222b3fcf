"""Rows that choose among a few clusters each, by cost plus price. All is on the host.

By linear programming duality, an assignment is the cheapest within the bounds if every row has its cheapest
offer, a cluster with a positive price is at its greatest size, and one with a negative price at its least.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from xclust._backends import chunks

_STRETCH = 1 << 15  # offers, whose temporaries stay in the cache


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
        sizes = self.least + np.diff(rooms, prepend=0)
        step = int(0.4142 * n)  # not the golden ratio, or `one_in` would pick whole clusters
        while np.gcd(step, n) > 1:
            step += 1
        return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes).take(np.arange(n) * step % n)

    def at(self, prices: np.ndarray) -> "Limits":
        """The sizes that agree with `prices`."""
        return Limits(
            np.where(prices > 0, self.most, self.least), np.where(prices < 0, self.least, self.most)
        )


class Offers(NamedTuple):
    """Clusters that rows could be in, at what cost, and how many copies of the row are."""

    rows: np.ndarray
    clusters: np.ndarray
    costs: np.ndarray
    taken: np.ndarray

    @classmethod
    def none(cls) -> "Offers":
        return cls(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0), np.empty(0, np.int32))

    def only(self, chosen: np.ndarray) -> "Offers":
        return Offers(*(column.take(chosen) for column in self))


@dataclass
class Market:
    """Row i stands for `copies[i]` equal rows. Offers are in order of row.

    Those that are taken are always within the `limits`.
    """

    copies: np.ndarray
    offers: Offers
    prices: np.ndarray
    limits: Limits
    _slack: tuple[np.ndarray, np.ndarray] | None = field(default=None, init=False)

    def __setattr__(self, name: str, value: object) -> None:
        """Slack is kept until offers or prices are replaced. Neither costs nor prices change in place."""
        super().__setattr__("_slack", None)
        super().__setattr__(name, value)

    def keys(self) -> np.ndarray:
        """Each offer's place in a table of all rows by all clusters."""
        return self.offers.rows * np.int64(len(self.prices)) + self.offers.clusters

    def add(self, found: list[Offers]) -> None:
        """Keep those of the offers `found` that are new."""
        self.offers = Offers(*map(np.concatenate, zip(self.offers, *found, strict=True)))
        found.clear()  # to free their memory
        order = np.argsort(keys := self.keys(), kind="stable")
        keys = keys.take(order)
        if (again := keys[1:] == keys[:-1]).any():
            order = order[np.append(True, ~again)]
        del keys
        columns, self.offers = list(self.offers), Offers.none()  # so that each is freed once it is sorted
        self.offers = Offers(*(columns.pop(0).take(order) for _ in Offers._fields))

    def firsts(self, chosen: np.ndarray) -> np.ndarray:
        """The place of each row's first offer in a mask, which has at least one for every row."""
        places = np.flatnonzero(chosen)
        if len(places) == len(self.copies):
            return places
        return places[np.diff(self.offers.rows.take(places), prepend=-1) > 0]

    def cost(self) -> float:
        return float(np.einsum("i,i", self.offers.costs, self.offers.taken))

    def slack(self) -> tuple[np.ndarray, np.ndarray]:
        """How much more than its row's best each offer comes to, and what that best comes to."""
        if self._slack is not None:
            return self._slack
        (rows, clusters, costs, _), best = self.offers, np.full(len(self.copies), np.inf)
        totals, parts = np.empty(len(rows)), list(chunks(len(rows), _STRETCH))
        for part in parts:
            np.add(costs[part], self.prices.take(clusters[part]), out=totals[part])
            np.minimum.at(best, rows[part], totals[part])
        for part in parts:
            totals[part] -= best.take(rows[part])
        totals.flags.writeable = best.flags.writeable = False
        self._slack = totals, best
        return self._slack

    def gap(self) -> float:
        """The most that another choice among the offers could save, as the prices prove."""
        return self.regrets()[2]

    def regrets(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The slack of the offers that are taken, how many copies take each, and the gap."""
        places = np.flatnonzero(self.offers.taken > 0)
        slack, taken = self.slack()[0].take(places), self.offers.taken.take(places)
        sizes = np.bincount(self.offers.clusters.take(places), taken, len(self.prices))
        unearned = self.prices * (self.limits.at(self.prices).least - sizes)
        return slack, taken, float((slack * taken).sum() + unearned.sum())


def one_in(stride: int | np.ndarray, n: int) -> np.ndarray:
    """A mask of about n / stride places, by the golden ratio, which keeps step with no period in the data."""
    return np.arange(n, dtype=np.uint32) * np.uint32(2654435769) <= (1 << 32) // stride - 1
