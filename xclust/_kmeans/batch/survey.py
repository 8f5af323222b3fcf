"""The survey of each problem of a batch, and the assigner that uses it."""

import math
from functools import cached_property

import numpy as np

from xclust._backends import Array, small_tile_size, to_host
from xclust._kernels.costs import costs_on
from xclust._kernels.state import Assignment, Precision, Rule
from xclust._kmeans.batch.problems import Problems
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.rows.survey import Survey


class BatchSurvey(Survey):
    """A survey whose arrays have a first axis for the problems. All share `spread` and `precision`."""

    rows: Problems

    @cached_property
    def origin(self) -> Array:
        """The median of three rows in each column, which needs no sort."""
        rows, xp = self.rows, self.rows.xp
        counted = np.cumsum(rows.shares > 0, axis=1) if rows.weights is not None else None
        first, middle, last = (
            rows.block.points(rows.all.host * rows.stride + self._row_at(share, counted))
            for share in (1 / 6, 1 / 2, 5 / 6)
        )
        return xp.maximum(xp.minimum(first, middle), xp.minimum(xp.maximum(first, middle), last))

    def _row_at(self, share: float, counted: np.ndarray | None) -> np.ndarray | int:
        if counted is None:
            return int(share * self.rows.stride)
        return (counted > (share * counted[:, -1:]).astype(np.int64)).argmax(axis=1)

    @cached_property
    def _lengths(self) -> tuple[Array, Array]:
        rows, xp = self.rows, self.rows.xp
        labels = xp.zeros((rows.count, rows.stride), dtype=xp.int32, device=rows.like.device)
        radii, lengths = (
            costs_on(rows.path).row_costs(rows.block, end[:, None, :], labels, rows.all)
            for end in (self.origin, xp.zeros_like(self.origin))
        )
        return radii, lengths

    @cached_property
    def _summary(self) -> np.ndarray:
        """Each problem's least radius or length above zero, and its mean radius, in one transfer."""
        xp = self.rows.xp
        least = xp.minimum(*(xp.min(xp.where(each > 0, each, math.inf), axis=1) for each in self._lengths))
        return np.sqrt(to_host(xp.stack([least, xp.mean(self.radii, axis=1)])))

    @cached_property
    def spread(self) -> float:
        # Only a GPU's screen asks, and the labels of a single pass should not wait for two more.
        return float(np.median(self._summary[1])) if self.rows.path == "triton" else 0.0

    @cached_property
    def _smallest(self) -> np.ndarray:
        rows = self.rows
        columns = np.abs(to_host(self.origin)) if rows.distance.rule == Rule.UNIT_MEAN else rows.sizes
        least = np.minimum(self._summary[0], columns.min(axis=1, initial=rows.largest, where=columns > 0))
        return least * rows.shares.min(axis=1, initial=1.0, where=rows.shares > 0)

    def _resolving(self, smallest: float) -> Precision:
        return Precision(self.rows.single, self.rows.stride, self.rows.largest, smallest, whole_limbs=True)

    @cached_property
    def limbs(self) -> np.ndarray:
        """The limbs that each problem's sums need. Problems that need as many have the same grid."""
        _, examples, kinds = np.unique(np.frexp(self._smallest + 5e-324)[1], True, True)
        return np.array([self._resolving(each).grid().limbs for each in self._smallest[examples]])[kinds]

    @cached_property
    def precision(self) -> Precision:
        return self._resolving(float(self._smallest.min()))

    @cached_property
    def variance(self) -> np.ndarray:  # type: ignore[override]
        rows, xp, weights = self.rows, self.rows.xp, self.rows.block.own_weights(self.rows.all)
        sums = xp.zeros_like(self.origin)
        for group, tile, own in rows.block.pieces(rows.all, small_tile_size(sums) // rows.d):
            points = xp.reshape(rows.block.points(own), (group.stop - group.start, -1, rows.d))
            sums[group, :] += xp.sum(
                points if weights is None else points * weights[group, tile, None], axis=1
            )
        radii = xp.sum(self.radii if weights is None else self.radii * weights, axis=1, keepdims=True)
        found, totals = to_host(xp.concat([sums, self.origin, radii], axis=1)), rows.shares.sum(axis=1)
        totals[totals == 0] = np.inf
        offsets = found[:, : rows.d] / totals[:, None] - found[:, rows.d : -1]
        return np.maximum(0.0, found[:, -1] / totals - (offsets * offsets).sum(axis=1)) / rows.d


class BatchAssigner(Assigner):
    """Gives each row the nearest of its problem's centres."""

    rows: Problems
    survey: BatchSurvey

    def __init__(self, rows: Problems) -> None:
        super().__init__(rows)
        self.survey = BatchSurvey(rows)

    def blank(self, replicates: int, *, many_passes: bool) -> list[Assignment]:
        return [Assignment.blank(self.rows.like, replicates, self.rows.stride, many_passes)]
