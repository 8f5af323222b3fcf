"""The survey of a fit's rows before it starts: their middle, and how far they range."""

import math
from functools import cached_property

import numpy as np

from xclust._backends import Array, move_like, pick, to_host
from xclust._kernels.state import Precision, Rule
from xclust._kmeans.rows.distances import squared_distances_to
from xclust._kmeans.rows.rows import Rows

_PROBE_ROWS = 31  # odd, for a median; enough that a third of the rows may be outliers


class Survey:
    """Figures about the rows of all ranks. Each is found when it is first asked for."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    @cached_property
    def probe(self) -> np.ndarray:
        """A few rows of positive weight, evenly spaced."""
        rows, count = self.rows, min(_PROBE_ROWS, self.rows.counted_rows)
        places = np.arange(count) * rows.counted_rows // count
        if rows.counted_rows < rows.total_rows:
            (counted,) = rows.xp.nonzero(rows.weights)
            places -= sum(rows.shards.gather(counted.shape[0])[: rows.shards.rank])
            own = pick(counted, places[(places >= 0) & (places < counted.shape[0])])
            return to_host(rows.collect(to_host(own)))
        return to_host(rows.fetch(places))

    @cached_property
    def _middle(self) -> np.ndarray:
        return np.sort(self.probe, axis=0)[len(self.probe) // 2]

    @cached_property
    def origin(self) -> Array:
        """A point amid the rows: the median of a few in each column, which no outlier drags away."""
        return move_like(self._middle, self.rows.like)

    @cached_property
    def spread(self) -> float:
        """How far a typical row's farthest entry is from `origin`. It may be 0."""
        return float(np.sort(np.abs(self.probe - self._middle).max(axis=1))[len(self.probe) // 2])

    @cached_property
    def _lengths(self) -> tuple[Array, Array]:
        """The rows' squared distances to `origin` and to zero, found in one pass over the blocks."""
        rows, ends = self.rows, [self.origin]  # every rank must fetch it, even one with no block
        if self._middle.any():  # that of sparse rows is usually zero itself
            ends.append(rows.xp.zeros_like(self.origin))
        squares = [[squared_distances_to(end, block, rows.path) for end in ends] for block in rows.blocks]
        return rows.join([each[0] for each in squares]), rows.join([each[-1] for each in squares])

    @property
    def radii(self) -> Array:
        """Each of this rank's rows' squared Euclidean distance to `origin`."""
        return self._lengths[0]

    @cached_property
    def precision(self) -> Precision:
        """The range that sums must span: from the largest entry down to the least row, column or radius."""
        rows, xp = self.rows, self.rows.xp
        columns = np.abs(self.probe).max(axis=0) if rows.distance.rule == Rule.UNIT_MEAN else rows.columns
        squares = [xp.where(each > 0, each, math.inf) for each in self._lengths if each.shape[0]]
        shortest = rows.join([xp.min(each, keepdims=True) for each in squares])
        sizes = np.concatenate([columns, np.sqrt(to_host(shortest))])
        least = min(rows.shards.gather(float(sizes.min(initial=rows.largest, where=sizes > 0))))
        return Precision(rows.single, rows.total_rows, rows.largest, least * rows.lightest)

    @cached_property
    def variance(self) -> float:
        """The weighted variance of a column, on average."""
        rows, xp = self.rows, self.rows.xp
        sums = xp.zeros(rows.d + 2, dtype=xp.float64, device=rows.like.device)
        for block in rows.blocks:
            sums[rows.d] += block.x.shape[0] if block.weights is None else xp.sum(block.weights)
            for part in rows.column_sums(block):
                sums[: rows.d] += part
        sums[-1] = xp.sum(rows.weighted(self.radii))
        totals = to_host(rows.shards.total(sums))
        offset = totals[:-2] / totals[-2] - self._middle
        return max(0.0, float(totals[-1] / totals[-2] - offset @ offset) / rows.d)
