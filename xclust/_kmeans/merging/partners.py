"""Each cluster's cheapest partner by Ward's cost: a product screens, and direct differences settle the rest.

Joining clusters of weights v and w, whose means are a and b, adds |a - b|² / (1/v + 1/w) to the inertia.
"""

from collections.abc import Iterator

import numpy as np

from xclust._backends import (
    Array,
    chunks,
    move_like,
    namespace,
    pick,
    put,
    small_tiles,
    squared_lengths,
    sum_of_squares,
    tile_size,
    to_host,
)

_PRODUCT_ROWS = 128  # a matrix product on fewer rows spends its time packing the others


def cheapest_of_each(owners: np.ndarray, costs: np.ndarray, ties: np.ndarray) -> np.ndarray:
    """For each owner, the place of its least cost; of equal costs, the one with the least of `ties`."""
    order = np.lexsort((ties, costs, owners))
    first = np.ones(len(order), dtype=bool)
    first[1:] = owners[order[1:]] != owners[order[:-1]]
    return order[first]


class Partners:
    """The (problems, m, d) `means` and the host's (problems, m) `weights` of clusters that are being merged.

    Clusters are numbered on through the problems. One of weight 0 is nobody's partner.
    """

    def __init__(self, means: Array, weights: np.ndarray) -> None:
        xp, (count, self.m, d) = namespace(means), means.shape
        self.means, self.weights = xp.asarray(xp.reshape(means, (-1, d)), copy=True), weights.flatten()
        # A product cancels least about a point amid the clusters.
        self._origins = pick(self.means, weights.argmax(axis=1) + np.arange(count) * self.m)
        self._offsets = xp.reshape(means - self._origins[:, None, :], (-1, d))
        # A sum of d products errs by d·2⁻⁵³ of their sizes. Taking more off the squares makes a floor.
        self._roundoff = (d + 16) * 2.0**-51
        self._squares = squared_lengths(self._offsets) * (1 - self._roundoff)

    def replace(self, clusters: np.ndarray, means: Array) -> None:
        """Give these clusters new means."""
        places, offsets = move_like(clusters, means), means - pick(self._origins, clusters // self.m)
        put(self.means, places, means)
        put(self._offsets, places, offsets)
        put(self._squares, places, squared_lengths(offsets) * (1 - self._roundoff))

    def cheapest(
        self, wanted: np.ndarray, upwards: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The clusters that the (problems, m) mask `wanted` marks, their partners, and the costs.

        Going `upwards`, a partner is no lighter than its cluster, unless that is the heaviest.
        """
        xp, inverses = namespace(self.means), 1 / np.where(self.weights > 0, self.weights, 1.0)
        own, others = map(np.concatenate, zip(*self._screened(wanted, inverses, upwards), strict=True))
        ends = move_like(np.stack([own, others]), self.means)
        squares = [
            sum_of_squares(pick(self.means, ends[0, tile]) - pick(self.means, ends[1, tile]))
            for tile in small_tiles(len(own), self.means.shape[1], self.means)
        ]
        costs = to_host(xp.concat(squares)) / (inverses[own] + inverses[others])
        # Where many pairs tie, this order pairs the clusters off. The lowest index would draw all to one.
        best = cheapest_of_each(own, costs, (own % self.m) ^ (others % self.m))
        return own[best], others[best], costs[best]

    def _runners_up(self) -> np.ndarray:
        """Each problem's second heaviest cluster."""
        places = np.argpartition(self.weights.reshape(-1, self.m), -2, axis=1)[:, -2]
        return places + np.arange(len(places)) * self.m

    def _screened(
        self, wanted: np.ndarray, inverses: np.ndarray, upwards: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each tile of the wanted clusters, the pairs that rounding leaves in the running."""
        xp, (count, m), d = namespace(self.means), wanted.shape, self.means.shape[1]
        # Each problem lists its wanted clusters first, so that one product serves all the problems.
        listed = np.argsort(~wanted, axis=1, kind="stable")[:, : wanted.sum(axis=1).max()]
        listed += np.arange(count)[:, None] * m
        squares = xp.where(move_like(self.weights > 0, self.means), self._squares, xp.inf)
        squares = xp.reshape(squares, (count, 1, m))
        spans = move_like(inverses.reshape(count, 1, m), self.means)
        offsets, most = xp.reshape(self._offsets, (count, m, d)), tile_size(self.means) // (4 * m)
        step = min(listed.shape[1], max(_PRODUCT_ROWS, most))
        if upwards:  # the greatest inverse weight that each cluster's partner may have
            widest = np.maximum(inverses, np.repeat(inverses[self._runners_up()], m))
        for group in chunks(count, max(1, most // step)):
            for tile in chunks(listed.shape[1], step):
                own = listed[group, tile]
                flat, shape = move_like(own.ravel(), self.means), (*own.shape, -1)
                own_squares = xp.reshape(pick(self._squares, flat), shape)
                own_spans = move_like(inverses[own][..., None], self.means)
                floors = xp.reshape(pick(self._offsets, flat) * -2, shape) @ offsets[group, ...].mT
                floors += squares[group, ...]
                floors += own_squares
                floors /= own_spans + spans[group, ...]
                if upwards:
                    too_light = spans[group, ...] > move_like(widest[own][..., None], floors)
                    floors = xp.where(too_light, xp.inf, floors)
                floors = strike_out(floors, move_like(np.arange(own.size) * m + own.ravel() % m, floors))
                least = xp.min(floors, axis=2, keepdims=True)
                # The best floor is low by twice the roundoff of |a|² + |b|², and |b|² ≤ 2|a|² + 2|a - b|².
                ceilings = least + 8 * self._roundoff * (xp.abs(least) + own_squares / own_spans)
                ceilings = xp.where(move_like(wanted.ravel()[own][..., None], floors), ceilings, -xp.inf)
                places, others = np.divmod(to_host(xp.nonzero(xp.reshape(floors <= ceilings, (-1,)))[0]), m)
                owners = own.ravel()[places]
                yield owners, others + owners // m * m


def strike_out(costs: Array, entries: Array) -> Array:
    """`costs`, which may be overwritten, with infinity at these row-major `entries`."""
    xp = namespace(costs)
    flat = xp.reshape(costs, (-1,))
    put(flat, entries, xp.full(entries.shape, xp.inf, dtype=costs.dtype, device=costs.device))
    return xp.reshape(flat, costs.shape)
