"""Starting centres: random rows, or greedy k-means++ on a weighted sample.

See Arthur and Vassilvitskii, "k-means++: the advantages of careful seeding", 2007, and for the sample Bachem,
Lucic and Krause, "Scalable k-means clustering via lightweight coresets", 2018.
"""

import math
from dataclasses import dataclass

import numpy as np

from xclust._backends import (
    Array,
    DType,
    backend_of,
    chunks,
    cityblock_distances,
    move_like,
    namespace,
    pick,
    tile_size,
    tiles,
    to_host,
)
from xclust._kmeans.assigners import Assigner
from xclust._kmeans.rows import Rows
from xclust._kmeans.survey import Survey

LEAST_SAMPLE, _SAMPLE_PER_CENTER = (
    1024,
    32,
)  # rows: time grows with the sample, and so does the starts' quality
_MOST_CENTERS_PER_DRAW = 32  # more would save passes over the sample, and draw by staler chances
_LEAST_POOL = 8  # centres: a smaller pool has too few good candidates to go round
_POOLED_TRIALS, _FINALISTS = 4, 2  # for each centre


def random_starts(rows: Rows, k: int, replicates: int, stream: np.random.Generator) -> Array:
    """For each replicate, k distinct rows, drawn with chances in proportion to their weights."""
    chances = None
    if rows.weights is not None:
        chances = np.concatenate(rows.shards.gather(to_host(rows.weights)))
        chances = chances / chances.sum()
    drawn = [stream.choice(rows.total_rows, k, replace=False, p=chances) for _ in range(replicates)]
    distinct, positions = np.unique(np.concatenate(drawn), return_inverse=True)
    return rows.xp.reshape(pick(rows.fetch(distinct), positions), (replicates, k, rows.d))


def plus_plus_starts(
    assigner: Assigner, k: int, replicates: int, stream: np.random.Generator, shared: np.random.Generator
) -> Array:
    """For each replicate, k rows by greedy k-means++. All choose from one sample, drawn by `shared`."""
    rows, survey, trials = assigner.rows, assigner.survey, 2 + int(math.log(k))
    uniforms = stream.random((replicates, k, trials))
    weights = np.ones(rows.n) if rows.weights is None else to_host(rows.weights)
    size = max(LEAST_SAMPLE, min(_SAMPLE_PER_CENTER * k, max(1 << 16, 8 * k)))
    if rows.counted_rows <= 2 * size:
        return _seed(survey, weights, uniforms)
    # Half the sample goes by weight and half by distance from the middle, so that remote rows are in it.
    remote = weights * to_host(survey.radii)
    importance = weights / _sum(rows, weights) + remote / (_sum(rows, remote) or 1.0)
    sampled = _sample(rows, weights, importance, size, shared)
    starts = _seed(survey, sampled, uniforms)
    # A small cluster amid the others can slip through; its rows then cost more than any sampled row.
    costs = to_host(assigner.nearest(starts[0, ...]).costs_of())
    worst_sampled = max(rows.shards.gather(costs[sampled > 0].max(initial=0)))
    overlooked = np.where(costs > 2 * worst_sampled, weights * costs, 0)
    if _sum(rows, overlooked) <= _sum(rows, weights * costs) / (2 * k):
        return starts
    return _seed(survey, sampled + _sample(rows, weights, overlooked, size // 4, shared), uniforms)


def _sum(rows: Rows, values: np.ndarray) -> float:
    return sum(rows.shards.gather(float(values.sum())))


def _sample(
    rows: Rows, weights: np.ndarray, importance: np.ndarray, size: int, stream: np.random.Generator
) -> np.ndarray:
    """New weights, zero for all but `size` rows over all ranks, with the old ones as their expectation."""
    running = np.cumsum(importance)
    edges = np.cumsum([0.0, *rows.shards.gather(float(running[-1]) if rows.n else 0.0)])
    step = edges[-1] / size
    targets = (np.arange(size) + stream.random(size)) * step - edges[rows.shards.rank]
    drawn = np.searchsorted(running, targets[targets >= 0], side="right")
    drawn, copies = np.unique(drawn[drawn < rows.n], return_counts=True)
    sampled = np.zeros(rows.n)
    sampled[drawn] = weights[drawn] * copies * step / importance[drawn]
    return sampled


def _seed(survey: Survey, weights: np.ndarray, uniforms: np.ndarray) -> Array:
    """Greedy k-means++ on the rows of positive weight."""
    rows, xp = survey.rows, survey.rows.xp
    kept = np.flatnonzero(weights)
    points, weights = rows.collect(kept), np.concatenate(rows.shards.gather(weights[kept]))
    dtypes = [backend_of(points).steady_float(points)] * rows.distance.has_sums + [xp.float64]
    for dtype in dtypes:
        sample = _Sample.of(survey, points, weights / weights.sum(), dtype)
        chosen, potential = _greedy(sample, uniforms)
        if dtype == xp.float64 or potential > 100 * sample.noise:
            break
    return xp.reshape(pick(points, xp.reshape(chosen, (-1,))), (*chosen.shape, rows.d))


@dataclass(frozen=True)
class _Sample:
    """Rows arranged so that one product of `left` and `right` gives squared distances."""

    left: Array
    right: Array  # None for cityblock distance
    weights: Array
    noise: float  # the weighted rounding error of those distances

    @staticmethod
    def of(survey: Survey, points: Array, weights: np.ndarray, dtype: DType) -> "_Sample":
        rows, xp = survey.rows, survey.rows.xp
        on_device = move_like(weights, points, dtype)
        if not rows.distance.has_sums:
            return _Sample(points, None, on_device, 0.0)
        centered = xp.astype((points - survey.origin) * (1 / rows.largest), dtype, copy=False)
        squares = xp.vecdot(centered, centered)[:, None]
        # Taking the error bound off makes a row's distance to its copies zero, however far out they lie.
        roundoff = (rows.d + 4) * float(xp.finfo(dtype).eps)
        lowered, ones = squares * (1 - roundoff), xp.ones_like(squares)
        left = xp.concat([centered, ones, lowered], axis=1)
        right = xp.concat([-2 * centered, lowered, ones], axis=1)
        return _Sample(left, right.T, on_device, roundoff * float(on_device @ squares[:, 0]))

    def distances(self, indices: Array) -> Array:
        """The costs from the rows at `indices`, of any shape, to every row. One may round to below 0."""
        xp = namespace(self.left)
        chosen = pick(self.left, xp.reshape(indices, (-1,)))
        costs = cityblock_distances(chosen, self.left) if self.right is None else chosen @ self.right
        return xp.reshape(costs, (*indices.shape, -1))


def _greedy(sample: _Sample, uniforms: np.ndarray) -> tuple[Array, float]:
    """The (replicates, k) chosen rows, and the weighted cost that the first replicate leaves."""
    replicates, k, trials = uniforms.shape
    per_replicate = _centers_per_draw(k // 2, k) * trials * sample.weights.shape[0]
    groups = chunks(replicates, min(1024, max(1, 4 * tile_size(sample.left) // per_replicate)))
    seeded = [_greedy_group(sample, move_like(uniforms[group], sample.left)) for group in groups]
    chosen = namespace(sample.left).concat([rows for rows, _ in seeded])
    return chosen, float(seeded[0][1][0, :] @ sample.weights)


def _centers_per_draw(chosen: int, k: int) -> int:
    """Candidates for several centres share a draw while the chances change little from one to the next."""
    return max(1, min(_MOST_CENTERS_PER_DRAW, chosen // 8, (k - chosen) // 8))


def _greedy_group(sample: _Sample, uniforms: Array) -> tuple[Array, Array]:
    xp = namespace(uniforms)
    replicates, k, _ = uniforms.shape
    weights, zero = sample.weights, xp.zeros_like(sample.weights[:1])
    chosen = [_draw(xp.broadcast_to(weights, (replicates, weights.shape[0])), uniforms[:, 0, :1])[:, 0]]
    closest = xp.maximum(sample.distances(chosen[0]), zero)
    while len(chosen) < k:
        count = _centers_per_draw(len(chosen), k)
        candidates, distances = _candidates(
            sample, closest, uniforms[:, len(chosen) : len(chosen) + count, :]
        )
        winners, closest = _take_best(weights, closest, candidates, distances)
        chosen.extend(winners)
    return xp.stack(chosen, axis=1), closest


def _take_best(
    weights: Array, closest: Array, candidates: Array, distances: Array
) -> tuple[list[Array], Array]:
    """For each place in turn, the candidate that leaves the least cost; and each row's cost after all."""
    xp, (replicates, trials, count) = namespace(closest), candidates.shape
    offsets, winners = xp.arange(replicates, device=closest.device) * trials, []
    for place in range(count):
        lowered = xp.minimum(distances[:, :, place, :], closest[:, None, :])
        best = xp.argmin(lowered @ weights, axis=1) + offsets
        closest = pick(xp.reshape(lowered, (-1, weights.shape[0])), best)
        winners.append(pick(xp.reshape(candidates[:, :, place], (-1,)), best))
    return winners, xp.maximum(closest, xp.zeros_like(weights[:1]))


def _candidates(sample: _Sample, closest: Array, uniforms: Array) -> tuple[Array, Array]:
    """The (replicates, trials, count) rows that compete for the next `count` places, and their distances."""
    xp = namespace(uniforms)
    replicates, count, trials = uniforms.shape
    pooled = count >= _LEAST_POOL and trials > _POOLED_TRIALS
    draws = xp.reshape(uniforms[:, :, :_POOLED_TRIALS] if pooled else uniforms, (replicates, -1))
    drawn = _draw(closest * sample.weights, draws)
    distances = sample.distances(drawn)
    if pooled:
        # The best quarter of a pool is as good as the best of each eight, for half the distances.
        left = [
            xp.minimum(distances[:, part, :], closest[:, None, :]) @ sample.weights
            for part in tiles(drawn.shape[1], 2 * replicates * closest.shape[1], closest)
        ]
        ranked = xp.argsort(xp.concat(left, axis=1), axis=1, stable=True)[:, : _FINALISTS * count]
        ranked = xp.reshape(
            ranked + xp.arange(replicates, device=drawn.device)[:, None] * drawn.shape[1], (-1,)
        )
        drawn = pick(xp.reshape(drawn, (-1,)), ranked)
        distances = pick(xp.reshape(distances, (-1, closest.shape[1])), ranked)
    shape = (replicates, -1, count)
    return xp.reshape(drawn, shape), xp.reshape(distances, (*shape, closest.shape[1]))


def _draw(scores: Array, uniforms: Array) -> Array:
    """For each row of `scores`, a column for each of its `uniforms`, with the scores as chances."""
    xp = namespace(scores)
    replicates, m = scores.shape
    totals = xp.sum(scores, axis=1, keepdims=True)
    # A running sum of floats does not repeat on a GPU. Adding 1 lets a row of zeros be drawn from.
    shares = xp.astype(scores / xp.where(totals > 0, totals, 1.0) * 2.0**50, xp.int64) + 1
    running = xp.cumulative_sum(xp.reshape(shares, (-1,)))
    sizes = xp.sum(shares, axis=1, keepdims=True)
    starts = xp.reshape(running, (replicates, m))[:, -1:] - sizes
    targets = starts + xp.astype(uniforms * xp.astype(sizes - 1, xp.float64), xp.int64)
    return xp.reshape(xp.searchsorted(running, xp.reshape(targets, (-1,)), side="right") % m, uniforms.shape)
