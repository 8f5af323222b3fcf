"""A floor under each cluster's cheapest merge. Floors are kept, so a batch need not compare all pairs."""

import math

import numpy as np

from xclust._backends import Array, chunks, move_like, namespace, pick, small_tile_size, to_host
from xclust._kmeans.estimator.grid import Grid
from xclust._kmeans.merging.partners import strike_out


def updated_floors(
    means: Array, weights: np.ndarray, known: np.ndarray, renewed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Floors for the old clusters among themselves, and for all, with the pieces that follow those.

    `known` is not finite for an old cluster that has changed. For any other, it is a floor under its merges
    with the other unchanged ones. The `renewed` lowest are found anew, since their partners may have gone.
    """
    xp, m, old, unit = namespace(means), len(weights), len(known), weights.max()
    known = np.where(np.isfinite(known), known, -np.inf)
    stale = min(old, int(np.count_nonzero(known == -np.inf)) + renewed)
    order = np.r_[old:m, np.argsort(known, kind="stable")]
    grid, inverses = Grid.of(pick(means, order), xp.float32), (unit / weights[order]).astype(np.float32)
    inverses, pieces = move_like(inverses, means), m - old
    least = xp.full_like(inverses, xp.inf)
    _lower(least, grid, inverses, pieces, pieces + stale)
    among_old = xp.asarray(least, copy=True)
    _lower(least, grid, inverses, 0, pieces)

    floors = np.empty((2, m))
    with np.errstate(over="ignore"):
        found = to_host(xp.stack([among_old, least])).astype(np.float64) * (1 - 2.0**-20)  # less roundoff
        floors[:, order] = np.maximum(found, 0) / grid.scale**2 * unit
    kept = order[pieces + stale :]
    floors[:, kept] = np.minimum(floors[:, kept], known[kept])
    return floors[0, :old], floors[1]


def _lower(least: Array, grid: Grid, inverses: Array, start: int, stop: int) -> None:  # out: least
    """Take in each pair of a cluster from `start` to `stop` and a later one, from one look in float32."""
    xp, (m, d), side = namespace(least), grid.codes.shape, 2 * math.isqrt(small_tile_size(least))
    for first in range(start, stop, side):
        some = slice(first, min(first + side, stop))
        for tile in chunks(m - first, side * side // (some.stop - first)):
            others = slice(first + tile.start, first + tile.stop)
            costs = grid.between(some, others)
            costs -= xp.sqrt(costs * (4 * d))  # the grid may have added √d to a distance
            costs /= inverses[some][:, None] + inverses[others]
            if others.start == first:
                costs = strike_out(costs, move_like(np.arange(costs.shape[0]) * (costs.shape[1] + 1), costs))
            least[some] = xp.minimum(least[some], xp.min(costs, axis=1))
            least[others] = xp.minimum(least[others], xp.min(costs, axis=0))
