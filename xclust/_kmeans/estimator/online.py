"""Moving the centres batch by batch (MacQueen, "Some methods for classification", 1967)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xclust._backends import (
    Array,
    as_array,
    move_like,
    namespace,
    pick,
    sum_by_label,
    to_float64,
    to_host,
)
from xclust._data.delivery import center_dtype, deliver
from xclust._kernels.state import Rule
from xclust._kmeans.codebook.codebook import Codebook
from xclust._kmeans.rows.distances import distance_named


@dataclass(frozen=True)
class Tally:
    """The float64 mean of the points that each cluster has had, (k, d), and their total weight, (k, 1)."""

    means: Array
    weights: Array
    centers: Array = None  # a copy of those that the caller was given

    @classmethod
    def of(cls, centers: Array, weights: Array = None) -> "Tally":
        """`centers` as the means of points of those total `weights`, by default of none."""
        means = _wide_copy(centers)
        if weights is None:
            weights = np.zeros(means.shape[0])
        return cls(means, move_like(to_float64(weights), means)[:, None], means)

    def following(self, centers: Array) -> "Tally":
        """This tally for float64 `centers` on the current device, which the caller may have edited.

        One that has only changed places takes its rows along. A new one stands for the rows of its place.
        """
        if centers.shape != self.centers.shape:
            return Tally.of(centers)
        xp, given = namespace(centers), move_like(self.centers, centers)
        if xp.all(kept := xp.all(centers == given, axis=1)):
            return self
        places = {center.tobytes(): place for place, center in enumerate(to_host(given))}
        found = np.array([places.get(center.tobytes(), -1) for center in to_host(centers)])
        sources = np.where(to_host(kept) | (found < 0), np.arange(len(found)), found)
        means, weights = (pick(move_like(each, centers), sources) for each in (self.means, self.weights))
        return Tally(xp.where(move_like(found < 0, centers)[:, None], centers, means), weights)


def _wide_copy(centers: Array) -> Array:
    wide = to_float64(as_array(centers))
    return namespace(wide).asarray(wide, copy=True)


def absorb(
    x: Array, weights: Array, centers: Array, tally: Tally, metric: str, device: Any
) -> tuple[Array, Tally]:
    """The centres and the tally once each row of the batch `x` has joined its nearest centre."""
    with Codebook(centers, metric).open(x, device) as (assigner, placed):
        rows = assigner.rows
        xp, k = rows.xp, placed.shape[0]
        labels = assigner.nearest(placed).labels_of()
        ones = xp.ones(rows.n, dtype=xp.float64, device=placed.device)
        column = (ones if weights is None else move_like(weights, placed))[:, None]
        sums = rows.cluster_sums(labels, column[:, 0], k)
        tally = tally.following(placed)
        means, before = move_like(tally.means, placed), move_like(tally.weights, placed)
        after = before + sum_by_label(column, labels, k)
        means = xp.where(after > before, (means * before + sums) / xp.where(after > 0, after, 1.0), means)
        moved = _centers_from(means, placed, distance_named(metric).rule)
        like = to_float64(x[:0, :])
        moved = deliver(moved, x, center_dtype(x))
        return moved, Tally(deliver(means, like), deliver(after, like), _wide_copy(moved))


def _centers_from(means: Array, previous: Array, rule: Rule) -> Array:
    xp = namespace(means)
    if rule == Rule.MAJORITY:
        return xp.astype(means > 0.5, xp.float64)
    if rule == Rule.UNIT_MEAN:
        lengths = xp.sqrt(xp.sum(means * means, axis=1, keepdims=True))
        return xp.where(lengths > 0, means / xp.where(lengths > 0, lengths, 1.0), previous)
    return means
