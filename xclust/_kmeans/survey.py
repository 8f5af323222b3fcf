"""What a fit measures of its rows before it starts: a middle, and how far they range."""

import math
from functools import cached_property

import numpy as np

from xclust._backends import Array, tiles, to_host
from xclust._kernels.state import Precision
from xclust._kmeans.distances import squared_distances_to
from xclust._kmeans.rows import Rows

_PROBE_ROWS = 31  # odd, for a median; enough that a third of the rows may be outliers


class Survey:
    """Each figure is over all ranks, and is found when it is first asked for."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    @cached_property
    def _probe(self) -> Array:
        """The least, middle and greatest of a few rows in each column. No outlier drags a median away."""
        rows, count = self.rows, min(_PROBE_ROWS, self.rows.total_rows)
        ordered = rows.xp.sort(rows.fetch(np.arange(count) * rows.total_rows // count), axis=0, stable=False)
        return rows.xp.stack([ordered[0, :], ordered[count // 2, :], ordered[-1, :]])

    @property
    def origin(self) -> Array:
        """A point amid the rows."""
        return self._probe[1, :]

    @cached_property
    def radii(self) -> Array:
        """Each of this rank's rows' squared Euclidean distance to `origin`."""
        origin, rows = self.origin, self.rows  # every rank must fetch it, even one with no block
        return rows.join([squared_distances_to(origin, block, rows.path) for block in rows.blocks])

    @cached_property
    def precision(self) -> Precision:
        """The range that sums must span: from the largest entry down to the least row or column."""
        rows, xp = self.rows, self.rows.xp
        squares = xp.concat([self.radii, xp.max(self._probe * self._probe, axis=0)])
        least = float(xp.min(xp.where(squares > 0, squares, rows.largest**2)))
        smallest = math.sqrt(min(rows.shards.gather(least))) * rows.lightest
        return Precision(rows.single, rows.total_rows, rows.largest, smallest)

    @cached_property
    def variance(self) -> float:
        """The weighted variance of a column, on average."""
        rows, xp = self.rows, self.rows.xp
        sums = xp.zeros(rows.d + 2, dtype=xp.float64, device=rows.like.device)
        for block in rows.blocks:
            weights = block.weights
            if weights is None:
                weights = xp.ones(block.x.shape[0], dtype=xp.float64, device=rows.like.device)
            sums[rows.d] += xp.sum(weights)
            for tile in tiles(block.x.shape[0], 4 * rows.d, rows.like):
                sums[: rows.d] += weights[tile] @ block.points(tile)
        sums[-1] = xp.sum(rows.weighted(self.radii))
        totals = to_host(rows.shards.total(sums))
        offset = totals[:-2] / totals[-2] - to_host(self.origin)
        return max(0.0, float(totals[-1] / totals[-2] - offset @ offset) / rows.d)
