"""Starting centres by greedy k-means++ on a weighted sample.

See Arthur and Vassilvitskii, "k-means++: the advantages of careful seeding", 2007, and for the sample Bachem,
Lucic and Krause, "Scalable k-means clustering via lightweight coresets", 2018.

The greedy form draws a few candidates for each centre. Half of the sample is drawn by distance from the
middle, so that remote rows are in it, and every rank holds all of it. Distances are between rows rounded to
about one part in 2,000 of the data's radius, or in float64 where that is too coarse.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from xclust._backends import Array, move_like, namespace, on_host, pick, put, to_host
from xclust._kernels.seeds import seeds_on
from xclust._kernels.seeds.lattice import FARTHEST, LONGEST, MOST_CANDIDATES, TOTAL_WEIGHT, Lattice, Round
from xclust._kernels.seeds.portable import SeedSample, choose_among
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.rows.rows import Rows
from xclust._kmeans.rows.survey import Survey
from xclust._shards import Shards

LEAST_SAMPLE, _SAMPLE_PER_CENTER = 1024, 32  # rows: time grows with the sample, and so does quality
_HOST_ROWS = 1 << 17  # up to here the host draws a sample sooner than a GPU's launches and waits would
_CHANCES = 2.0**40  # in all. They are whole numbers, as a running sum of floats does not repeat on a GPU
_CLEAR_OF_NOISE = 50  # less would trust a coarser lattice; more would seed more often in slow float64
_POOLED_TRIALS = 4  # for each centre
# A mean is up to half as far from its rows, squared, as another row is. So that candidates, which are rows,
# can win a class of their own, an anchor's costs count this much more; more would split the anchors' classes.
_HANDICAP = 1.5


class _Pace(NamedTuple):
    """A round has one place for so many seeds that are `chosen`, and at most one for so many `left`."""

    chosen: int
    left: int
    least_pool: int  # places: a smaller pool has too few good candidates to go round
    finalists: int  # for each place


_CAREFUL, _BRISK = _Pace(8, 8, 8, 2), _Pace(2, 1, 2, 3)


def plus_plus_starts(
    assigner: Assigner, k: int, replicates: int, stream: np.random.Generator, shared: np.random.Generator,
    anchors: Array = None, *, spare: bool = False,
) -> Array:  # fmt: skip
    """For each replicate, k rows by greedy k-means++. All choose from one sample, drawn by `shared`.

    `anchors` are centres that are there already. `spare` is as for `rounds_for`.
    """
    rows, survey, size = assigner.rows, assigner.survey, sample_size(k)
    uniforms = stream.random((replicates, k, trials_for(k)))
    like = np.empty(0) if on_host(rows.like) or rows.total_rows <= _HOST_ROWS else rows.like
    xp, weights = namespace(like), _free_weights(rows, like)
    radii = move_like(survey.radii if anchors is None else assigner.nearest(anchors).costs_of(), like)
    seed = partial(_seed if anchors is None else _seed_around, rounds=rounds_for(k, spare))
    free = rows.counted_rows if rows.pins is None else sum(rows.shards.gather(int(xp.count_nonzero(weights))))
    if seeds_from_all_rows(free, k):
        return seed(survey, radii, weights, uniforms)
    sampled = first_sample(rows.shards, weights, radii, size, shared)
    starts = seed(survey, radii, sampled, uniforms)
    costs = move_like(assigner.nearest(starts[0, ...]).costs_of(), like)
    costs = costs if anchors is None else xp.minimum(costs, radii)
    more = overlooked_sample(rows.shards, weights, costs, sampled, k, shared)
    return starts if more is None else seed(survey, radii, sampled + more, uniforms)


def _free_weights(rows: Rows, like: Array) -> Array:
    """`Rows.free_weights` beside `like`."""
    xp = namespace(like)
    if rows.weights is None:
        weights = xp.ones(rows.n, dtype=xp.float64, device=like.device)
    else:
        weights = move_like(rows.weights, like)
    return weights if rows.pins is None else xp.where(move_like(rows.pins < 0, like), weights, 0.0)


def trials_for(k: int) -> int:
    return min(16, 2 + int(math.log(k)))


def sample_size(k: int) -> int:
    return max(LEAST_SAMPLE, min(_SAMPLE_PER_CENTER * k, max(1 << 16, 8 * k)))


def seeds_from_all_rows(n: int, k: int) -> bool:
    """Whether there are too few rows for a sample to pay, so that replicates share no random draw."""
    return n <= 2 * sample_size(k)


def first_sample(
    shards: Shards, weights: Array, radii: Array, size: int, stream: np.random.Generator
) -> Array:
    """Half goes by weight and half by distance from the middle, so that remote rows are in it."""
    remote = weights * radii
    importance = weights / _sum(shards, weights) + remote / (_sum(shards, remote) or 1.0)
    return _sample(shards, weights, importance, size, stream)


def overlooked_sample(
    shards: Shards, weights: Array, costs: Array, sampled: Array, k: int, stream: np.random.Generator
) -> Array | None:
    """A quarter as many more, if a small cluster has slipped through: its rows cost more than any sampled."""
    xp, weighted = namespace(costs), weights * costs
    worst_sampled = float(xp.max(xp.where(sampled > 0, costs, 0.0))) if costs.shape[0] else 0.0
    overlooked = xp.where(costs > 2 * max(shards.gather(worst_sampled)), weighted, 0.0)
    if _sum(shards, overlooked) <= _sum(shards, weighted) / (2 * k):
        return None
    return _sample(shards, weights, overlooked, sample_size(k) // 4, stream)


def _sum(shards: Shards, values: Array) -> float:
    return sum(shards.gather(float(namespace(values).sum(values))))


def _sample(
    shards: Shards, weights: Array, importance: Array, size: int, stream: np.random.Generator
) -> Array:
    """New weights, zero for all but `size` rows over all ranks, with the old ones as their expectation.

    The host's work follows `size`, and not the number of rows.
    """
    xp = namespace(weights)
    chances = xp.astype(xp.round(importance / _sum(shards, importance) * _CHANCES), xp.int64)
    running = xp.cumulative_sum(chances)
    edges = np.cumsum([0, *shards.gather(int(running[-1]) if running.shape[0] else 0)])
    step = edges[-1] / size
    targets = ((np.arange(size) + stream.random(size)) * step).astype(np.int64)
    targets = (
        targets[(targets >= edges[shards.rank]) & (targets < edges[shards.rank + 1])] - edges[shards.rank]
    )
    sampled = xp.zeros_like(weights)
    if len(targets):
        drawn = to_host(xp.searchsorted(running, move_like(targets, running), side="right"))
        drawn, copies = (move_like(each, weights) for each in np.unique(drawn, return_counts=True))
        # How many times as often a row was drawn as it is on average.
        luck = xp.astype(copies, xp.float64) * float(step) / xp.astype(pick(chances, drawn), xp.float64)
        put(sampled, drawn, pick(weights, drawn) * luck)
    return sampled


def _seed(survey: Survey, radii: Array, weights: Array, uniforms: np.ndarray, rounds: list[Round]) -> Array:
    """Greedy k-means++ on the rows of positive weight: on a lattice, unless that proves too coarse."""
    rows = survey.rows
    kept, indices, shares, radii = _gathered(rows, weights, radii)
    if rows.distance.power == 2 and (scale := lattice_scale(rows.d, radii.max())):
        dtype = rows.xp.int16 if rows.shards.group is None else rows.xp.int32  # ranks cannot add int16
        codes = rows.offsets(
            kept, survey.origin, lambda each: rows.xp.astype(rows.xp.round(each * scale), dtype)
        )
        chosen, costs = seeds_on(rows.path).choose(Lattice(codes, whole_weights(shares)), uniforms, rounds)
        if is_fine(rows.d, shares, costs[0]):
            return rows.fetch(indices[chosen])
        del codes
    return rows.fetch(indices[choose_among(_exact_sample(survey, kept, shares), uniforms, rounds)[0]])


def _seed_around(
    survey: Survey, costs: Array, weights: Array, uniforms: np.ndarray, rounds: list[Round]
) -> Array:
    """Greedy k-means++ in float64, where the rows already have centres at these `costs`."""
    rows = survey.rows
    kept, indices, shares, costs = _gathered(rows, weights, costs)
    sample, unit = _exact_sample(survey, kept, shares), rows.largest**rows.distance.power
    sample = sample._replace(closest=move_like(costs * _HANDICAP / unit, sample.weights))
    chosen, _ = choose_among(sample, uniforms, [rounds[0]._replace(trials=uniforms.shape[2]), *rounds[1:]])
    return rows.fetch(indices[chosen])


def _gathered(rows: Rows, weights: Array, values: Array) -> tuple[np.ndarray, ...]:
    """This rank's rows of positive weight; and over all ranks, their indices, shares and `values`."""
    (kept,) = namespace(weights).nonzero(weights)
    kept, weights, values = map(to_host, (kept, pick(weights, kept), pick(values, kept)))
    parts = rows.shards.gather((kept + rows.first, weights, values))
    indices, shares, values = (np.concatenate(column) for column in zip(*parts, strict=True))
    return kept, indices, shares / shares.sum(), values


def lattice_scale(d: int, radius: float) -> float:
    """The scale that makes rows within a squared `radius` fill the lattice, or 0 if none does."""
    room = LONGEST - math.sqrt(d) / 2  # less what rounding may add to a length
    # In steps of a quarter octave, so that the last bit of a radius does not matter.
    return 2 ** (math.floor(4 * math.log2(room / math.sqrt(radius))) / 4) if room > 1 and radius > 0 else 0.0


def whole_weights(shares: np.ndarray) -> np.ndarray:
    return np.ceil(shares * TOTAL_WEIGHT).astype(np.int64)


def is_fine(d: int, shares: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Whether the `cost` that starts leave on a lattice is well above what its rounding adds."""
    # Rounding two rows adds d / 6 to their squared distance. A light row may count for more than it should.
    exact = shares * TOTAL_WEIGHT
    excess = (np.ceil(exact) - exact).sum(axis=-1, where=exact < 1) * FARTHEST
    return cost > _CLEAR_OF_NOISE * (d / 6 * TOTAL_WEIGHT) + excess


def _exact_sample(survey: Survey, kept: np.ndarray, shares: np.ndarray) -> SeedSample:
    """The points at `kept` in float64, about the origin and in units of the largest entry."""
    rows = survey.rows
    return rows.seed_sample(rows.offsets(kept, survey.origin, lambda each: each * (1 / rows.largest)), shares)


def rounds_for(k: int, spare: bool = False) -> list[Round]:
    """Several places share a draw while the chances change little from one to the next.

    Where some seeds are `spare`, as before merging, a poor one does little harm, so rounds are larger.
    """
    rounds, trials, pace = [Round(0, 1, 1)], trials_for(k), _BRISK if spare else _CAREFUL
    while (first := rounds[-1].first + rounds[-1].places) < k:
        count = max(1, min(MOST_CANDIDATES // _POOLED_TRIALS, first // pace.chosen, (k - first) // pace.left))
        # The best quarter of a pool is as good as the best of each eight, for half the distances.
        pooled = count >= pace.least_pool and trials >= _POOLED_TRIALS
        rounds.append(
            Round(first, count, _POOLED_TRIALS, pace.finalists) if pooled else Round(first, count, trials)
        )
    return rounds
