"""Finds the few clusters that may merge in a batch, without comparing all pairs.

A light cluster is a cheap partner for every other, but only until it joins one. So a pair counts for its
lighter cluster alone, and a cluster's *floor* is a bound under the costs of the pairs that count for it.
"""

import math

import numpy as np

from xclust._backends import Array, chunks, move_like, namespace, pick, small_tile_size, to_host
from xclust._kmeans.estimator.grid import Grid
from xclust._kmeans.merging.partners import strike_out

_FEWEST_ROWS = 32  # of a product
_WEIGHT_RANGE = 1e20  # within it, inverse weights and costs fit float32
_SLIGHT = 2.0**-5  # a floor may be low by about twice this share before a finer grid pays


class Costs:
    """Ward's costs among clusters, on a grid. The `old` come first, and the pieces of a batch follow."""

    def __init__(self, means: Array, weights: np.ndarray, old: int) -> None:
        self._grid, self._old, self._unit = Grid.of(means, namespace(means).float32), old, weights.max()
        # Far points make the grid coarse.
        if (slack := self._usual_slack()) > _SLIGHT or weights.min() < self._unit / _WEIGHT_RANGE:
            self._grid = Grid.of(means)
            slack = self._usual_slack()
        self._slack = min(slack, 0.5)
        self._inverses = move_like(self._unit / weights, means, self._grid.codes.dtype)

    def _usual_slack(self) -> float:
        """The share by which rounding may have changed the distance to a usual neighbour."""
        probes = slice(0, self._old, -(-self._old // 8))
        gaps = np.partition(to_host(self._grid.between(probes, slice(0, self._old))), 1, axis=1)[:, 1]
        return math.sqrt(self._grid.codes.shape[1] / max(float(np.median(gaps)), 1.0))

    def floors(self, known: np.ndarray, renewed: int) -> np.ndarray:
        """The old clusters' floors among themselves.

        `known` is not finite for a cluster that has changed, and covers the pairs of the others. The
        `renewed` lowest are found anew, since their partners may have gone.
        """
        known = np.where(np.isfinite(known), known, -np.inf)
        stale = min(self._old, int(np.count_nonzero(known == -np.inf)) + renewed)
        order, floors = np.argsort(known, kind="stable"), np.empty(self._old)
        with np.errstate(over="ignore"):
            floors[order] = np.maximum(self._least(order, stale), 0) / self._grid.scale**2 * self._unit
        kept = order[stale:]
        floors[kept] = np.minimum(floors[kept], known[kept])
        return floors

    def _least(self, order: np.ndarray, stale: int) -> np.ndarray:
        """For the clusters in this `order`, a floor under the pairs that have one of the first `stale`."""
        grid, inverses = self._grid.only(order), pick(self._inverses, order)
        xp, side = namespace(inverses), 2 * math.isqrt(small_tile_size(inverses))
        least = xp.full_like(inverses, xp.inf)
        for some in chunks(stale, side):
            for tile in chunks(self._old - some.start, side * side // (some.stop - some.start)):
                others = slice(some.start + tile.start, some.start + tile.stop)
                costs, own = grid.between(some, others), inverses[some][:, None]
                # The grid may have added √d to a distance, and (√s - √d)² ≥ (1 - e) s - d / e for any e.
                costs -= grid.codes.shape[1] / self._slack / (1 - self._slack)
                costs /= own + inverses[others]
                if tile.start == 0:
                    diagonal = np.arange(costs.shape[0]) * (costs.shape[1] + 1)
                    costs = strike_out(costs, move_like(diagonal, costs))
                lighter = own >= inverses[others]
                least[some] = xp.minimum(least[some], xp.min(xp.where(lighter, costs, xp.inf), axis=1))
                least[others] = xp.minimum(least[others], xp.min(xp.where(lighter, xp.inf, costs), axis=0))
        return to_host(least).astype(np.float64) * (1 - self._slack - 2.0**-18)  # less float32's roundoff

    def partners(self, clusters: np.ndarray) -> np.ndarray:
        """Two rows: each one's cheapest old cluster on the grid, and its cheapest that is no lighter."""
        xp, old, found = namespace(self._inverses), self._old, []
        for tile in chunks(len(clusters), max(_FEWEST_ROWS, 4 * small_tile_size(self._inverses) // old)):
            own = clusters[tile]
            costs, inverses = self._grid.between(own, slice(0, old)), pick(self._inverses, own)[:, None]
            costs /= inverses + self._inverses[:old]
            if len(selves := np.flatnonzero(own < old)):
                costs = strike_out(costs, move_like(selves * old + own[selves], costs))
            counted = xp.where(inverses >= self._inverses[:old], costs, xp.inf)
            found.append(xp.stack([xp.argmin(costs, axis=1), xp.argmin(counted, axis=1)]))
        return to_host(xp.concat(found, axis=1))
