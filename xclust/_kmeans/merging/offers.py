"""The rows that would lower the inertia by changing cluster: a product screens, and float64 settles the rest.

A row of weight w at a squared distance s from a mean of weight W adds w·s·W/(W + w) to the inertia by joining
that cluster, and takes w·s·W/(W - w) off by leaving it.
"""

from typing import NamedTuple

import numpy as np

from xclust._backends import Array, move_like, pick, small_tiles, sum_of_squares, to_host
from xclust._data.block import Block
from xclust._kernels.costs import costs_on
from xclust._kmeans.merging.clusters import Clusters
from xclust._kmeans.merging.partners import cheapest_of_each, strike_out
from xclust._kmeans.merging.screen import UNDERFLOW, Floors, Screen

_LEAST_REST = 1e-6  # of a cluster's weight stays behind: a row that is nearly all of it gains only rounding
_MARGIN = 1 - 1e-6  # a move must beat the rounding of float32 means


class Offers(NamedTuple):
    """One move in each place, on the host. Clusters are numbered on through the replicates."""

    rows: np.ndarray  # counted across the ranks, or within its problem of a batch
    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    gains: np.ndarray  # what the inertia falls by, if no other row moves
    detours: np.ndarray  # what it rises by, until the means follow

    def only(self, which: np.ndarray) -> "Offers":
        return Offers(*(column[which] for column in self))


class Market:
    """Finds the offers of the rows of `clusters`, pass after pass."""

    def __init__(self, clusters: Clusters) -> None:
        self._clusters, self._rows, self._screen = clusters, clusters.rows, Screen(clusters)

    def offers(self, totals: np.ndarray, going: np.ndarray) -> Offers:
        """Each row's best move in the replicates that are `going`, if it gains. `totals` has the weights."""
        rows, found = self._rows, [Offers(*np.zeros((3, 0), np.int64), *np.zeros((3, 0)))]
        for index, block in enumerate(rows.blocks):
            own = self._in_block(index, block, totals, going)
            found.append(own._replace(rows=own.rows + rows.first + rows.blocks.slices[index].start))
        everyone = (each for rank in rows.shards.gather(found) for each in rank)
        return Offers(*map(np.concatenate, zip(*everyone, strict=True)))

    def _in_block(self, index: int, block: Block, totals: np.ndarray, going: np.ndarray) -> Offers:
        clusters, xp, k = self._clusters, self._rows.xp, totals.shape[1]
        labels, means = clusters.labels[index].current, clusters.means
        sources = to_host(labels) + clusters.all.host[:, None] * k
        weights = np.ones(1) if block.weights is None else to_host(block.own_weights(clusters.all))
        weights, held = np.broadcast_to(weights, sources.shape), totals.ravel()[sources]
        free = going[:, None] & (weights > 0) & (held - weights > _LEAST_REST * held)
        pulls = np.where(free, held / np.where(free, held - weights, 1.0), 0.0)
        shares = None if block.weights is None else weights
        pairs: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._screen.visit(
            index, block, lambda floors: pairs.append(self._hopeful(floors, labels, totals, shares, pulls))
        )
        replicates, targets, places = map(np.concatenate, zip(*pairs, strict=True))
        targets += replicates * k
        own, joined = (replicates, places), totals.ravel()[targets]
        flat, ends = xp.reshape(means, (-1, means.shape[2])), np.stack([sources[own], targets])
        costs, distances = self._distances(block, flat, places + replicates * block.stride, ends)
        savings, prices = costs * pulls[own] * _MARGIN, distances * (joined / (joined + weights[own]))
        gains, detours = (savings - prices) * weights[own], (distances - costs) * weights[own]
        best = cheapest_of_each(replicates * block.length + places, prices, targets)
        return Offers(places, sources[own], targets, weights[own], gains, detours).only(best[gains[best] > 0])

    def _hopeful(
        self, floors: Floors, labels: Array, totals: np.ndarray, weights: np.ndarray | None, pulls: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The replicates, clusters and rows of the moves that may be their row's best, and may gain.

        `pulls` has each row's W/(W - w), or 0 if it may not move.
        """
        xp, group, tile, prices = self._rows.xp, floors.group, floors.tile, floors.distances
        count, k, size = prices.shape
        firsts = np.arange(count)[:, None] * (k * size) + np.arange(size)
        entries = xp.reshape(
            xp.astype(labels[group, tile], xp.int64) * size + move_like(firsts, prices), (-1,)
        )
        costs = floors.ceilings(xp.reshape(pick(xp.reshape(prices, (-1,)), entries), (count, size)))
        joined = totals[group, :, None]
        # An empty cluster is left to Lloyd's iteration: every row would want it.
        if (joined == 0).any():
            prices += move_like(np.where(joined > 0, 0, np.inf), prices, prices.dtype)
            joined = np.where(joined > 0, joined, 1.0)
        own = 1.0 if weights is None else move_like(weights[group, None, tile].copy(), prices)
        joined = move_like(joined, prices)
        prices *= xp.astype(xp.clip(joined / (joined + own), UNDERFLOW, None), prices.dtype)
        prices = strike_out(prices, entries)
        pull = move_like(pulls[group, tile] * (1 + 2.0**-20), prices, prices.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            limits = costs * pull
        if not floors.cuts:  # or else a light cluster's price may hide that its mean was cut
            limits = xp.minimum(limits, floors.ceilings(xp.min(prices, axis=1)))
        most = float(xp.finfo(prices.dtype).max)  # or what was struck out would be within it
        limits = xp.where(pull > 0, xp.where(limits < most, limits, most), -xp.inf)
        (found,) = xp.nonzero(xp.reshape(prices <= limits[:, None, :], (-1,)))
        replicates, targets, places = np.unravel_index(to_host(found), prices.shape)
        return replicates + group.start, targets, places + tile.start

    def _distances(self, block: Block, means: Array, rows: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The rows' squared distances to the means at both their `ends`, with the bits of `row_costs`."""
        if not len(rows):
            return np.zeros((2, 0))
        if self._rows.sparse:
            found = costs_on(self._rows.path).pair_costs(block, means, np.tile(rows, 2), ends.ravel())
            return found.reshape(2, -1)
        xp, pairs, parts = self._rows.xp, move_like(np.vstack([rows, ends]), means), []
        for tile in small_tiles(len(rows), 2 * means.shape[1], means):
            apart = xp.reshape(pick(means, xp.reshape(pairs[1:, tile], (-1,))), (2, -1, means.shape[1]))
            apart -= block.points(pairs[0, tile])
            parts.append(sum_of_squares(apart))
        return to_host(xp.concat(parts, axis=1))
