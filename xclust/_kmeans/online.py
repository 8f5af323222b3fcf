"""Working from given centres: labelling rows, and moving the centres batch by batch."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from xclust._arrays import Array, move_like, namespace, tiles, to_float64
from xclust._kernels.contracts import Rule
from xclust._kernels.native import sum_by_label
from xclust._kmeans.distances import distance_named
from xclust._kmeans.lloyd import costs_of, labels_of, nearest
from xclust._kmeans.result import KMeansResult, center_dtype, deliver


def bare_result(centers: Array, metric: str) -> KMeansResult:
    """A result that has only what `predict` and `transform` read."""
    blank: dict[str, Any] = dict.fromkeys(field.name for field in fields(KMeansResult))
    return replace(KMeansResult(**blank), centers=centers, metric=metric)


def inertia_of(x: Array, centers: Array, metric: str, weights: Array, device: Any) -> tuple[Array, float]:
    """The labels of the matrix `x` under `centers`, and their inertia."""
    with bare_result(centers, metric)._open(x, device) as (rows, placed):
        run = nearest(rows, placed)
        costs = costs_of(rows, run)
        total = rows.xp.sum(costs if weights is None else costs * move_like(weights, costs))
        return deliver(labels_of(rows, run), x), float(total) * rows.distance.unit(rows.d)


@dataclass(frozen=True)
class Tally:
    """The float64 mean of the points that each cluster has had, (k, d), and their total weight, (k, 1)."""

    means: Array
    weights: Array

    @classmethod
    def of(cls, centers: Array, weights: Array = None) -> "Tally":
        """`centers` as the means of points of those total `weights`, by default of none."""
        means = to_float64(centers)
        if weights is None:
            weights = np.zeros(means.shape[0])
        return cls(means, move_like(to_float64(weights), means)[:, None])


def absorb(
    x: Array, weights: Array, centers: Array, tally: Tally, metric: str, device: Any
) -> tuple[Array, Tally]:
    """The centres and the tally once each row of the batch `x` has joined its nearest centre."""
    with bare_result(centers, metric)._open(x, device) as (rows, placed):
        xp, k = rows.xp, placed.shape[0]
        labels = labels_of(rows, nearest(rows, placed))
        ones = xp.ones(rows.n, dtype=xp.float64, device=placed.device)
        column = (ones if weights is None else move_like(weights, placed))[:, None]
        sums = xp.zeros_like(placed)
        for piece, block in zip(rows.slices, rows.blocks(), strict=True):
            for tile in tiles(block.x.shape[0], rows.d, placed):
                sums += sum_by_label(block.points(tile) * column[piece, :][tile, :], labels[piece][tile], k)
        means, before = move_like(tally.means, placed), move_like(tally.weights, placed)
        after = before + sum_by_label(column, labels, k)
        means = xp.where(after > before, (means * before + sums) / xp.where(after > 0, after, 1.0), means)
        moved = _centers_from(means, placed, distance_named(metric).rule)
        like = to_float64(x[:0, :])
        return deliver(moved, x, center_dtype(x)), Tally(deliver(means, like), deliver(after, like))


def _centers_from(means: Array, previous: Array, rule: Rule) -> Array:
    xp = namespace(means)
    if rule == Rule.MAJORITY:
        return xp.astype(means > 0.5, xp.float64)
    if rule == Rule.UNIT_MEAN:
        lengths = xp.sqrt(xp.sum(means * means, axis=1, keepdims=True))
        return xp.where(lengths > 0, means / xp.where(lengths > 0, lengths, 1.0), previous)
    return means
