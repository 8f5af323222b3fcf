"""Starting centres for each problem of a batch. Later problems change no earlier draw."""

import numpy as np

from xclust._backends import (
    Array,
    DType,
    chunks,
    move_like,
    namespace,
    on_host,
    pick,
    small_tiles,
    tile_size,
    to_host,
)
from xclust._kernels.seeds import seeds_on
from xclust._kernels.seeds.lattice import Lattice, Round, fitting
from xclust._kernels.seeds.portable import choose_among, euclidean_sample
from xclust._kmeans.batch.problems import Problems
from xclust._kmeans.batch.survey import BatchAssigner, BatchSurvey
from xclust._kmeans.seeding import plus_plus


def random_starts(rows: Problems, k: int, stream: np.random.Generator) -> Array:
    """Distinct rows, by weight, as far as there are k (Efraimidis and Spirakis, 2006)."""
    keys = stream.standard_exponential(rows.shares.shape)
    if rows.weights is not None:
        with np.errstate(divide="ignore"):
            keys = np.log(keys) - np.log(rows.shares)
    count = min(k, rows.stride)
    drawn = np.sort(np.argpartition(keys, count - 1, axis=1)[:, :count], axis=1)
    drawn = np.pad(drawn, ((0, 0), (0, k - count)), mode="edge")
    return _points(rows, np.where(np.take_along_axis(rows.shares, drawn, 1) > 0, drawn, _heaviest(rows)))


def plus_plus_starts(
    assigner: BatchAssigner, k: int, stream: np.random.Generator, *, spare: bool = False
) -> Array:
    """As `seeding.plus_plus_starts`."""
    rows, survey, size = assigner.rows, assigner.survey, plus_plus.sample_size(k)
    choosing, sampling, mending = stream.spawn(3)
    uniforms, radii = choosing.random((rows.count, k, plus_plus.trials_for(k))), to_host(survey.radii)
    weights, rounds = rows.shares.copy(), plus_plus.rounds_for(k, spare)
    weights[~weights.any(axis=1), 0] = 1.0
    if rows.stride <= 2 * size:
        return _points(rows, _seed(survey, rows.all.host, radii, weights, rows.stride, uniforms, rounds))
    sampled = weights.copy()
    for problem in np.flatnonzero(np.count_nonzero(weights, axis=1) > size).tolist():
        sampled[problem] = plus_plus.first_sample(
            rows.shards, weights[problem], radii[problem], size, sampling
        )
    chosen = _seed(survey, rows.all.host, radii, sampled, size, uniforms, rounds)
    costs, again = to_host(assigner.labelled(_points(rows, chosen)).costs(rows.all)), []
    for problem in range(rows.count):
        job = weights[problem], costs[problem], sampled[problem], k
        if (more := plus_plus.overlooked_sample(rows.shards, *job, mending)) is not None:
            sampled[problem] += more
            again.append(problem)
    if again:
        chosen[again] = _seed(survey, np.array(again), radii, sampled, size + size // 4, uniforms, rounds)
    return _points(rows, chosen)


def _heaviest(rows: Problems) -> np.ndarray:
    return rows.shares.argmax(axis=1)[:, None]


def _points(rows: Problems, chosen: np.ndarray) -> Array:
    """The points of (B, k) rows, each counted within its problem."""
    indices = chosen + rows.all.host[:, None] * rows.stride
    return rows.xp.reshape(rows.block.points(indices.ravel()), (*chosen.shape, rows.d))


def _seed(
    survey: BatchSurvey, problems: np.ndarray, radii: np.ndarray, weights: np.ndarray, size: int,
    uniforms: np.ndarray, rounds: list[Round],
) -> np.ndarray:  # fmt: skip
    """The chosen rows of some `problems`, none of which has more than `size` of positive weight."""
    rows, found = survey.rows, []
    step = min(fitting(rounds, size, rows.like), max(1, 4 * tile_size(rows.like) // (size * rows.d)))
    for own in (problems[group] for group in chunks(len(problems), step)):
        kept = np.argsort(weights[own] == 0, axis=1, kind="stable")[:, :size]
        shares = weights[own[:, None], kept]
        shares /= shares.sum(axis=1, keepdims=True)
        kept = np.where(shares > 0, kept, kept[:, :1])  # the rest may lie beyond the lattice
        scales = np.array([plus_plus.lattice_scale(rows.d, r) for r in radii[own[:, None], kept].max(axis=1)])
        lattice = Lattice(_offsets(survey, own, kept, scales, rows.xp.int16), plus_plus.whole_weights(shares))
        chosen, costs = seeds_on(rows.path).choose(lattice, uniforms[own], rounds)
        del lattice
        if len(coarse := np.flatnonzero(~plus_plus.is_fine(rows.d, shares, costs))):
            scales = np.full(len(coarse), 1 / rows.largest)
            points = _offsets(survey, own[coarse], kept[coarse], scales, rows.xp.float64)
            exact = euclidean_sample(to_host(points) if on_host(points) else points, shares[coarse])
            chosen[coarse] = choose_among(exact, uniforms[own[coarse]], rounds)[0]
        found.append(np.take_along_axis(kept, chosen, axis=1))
    return np.concatenate(found)


def _offsets(
    survey: BatchSurvey, problems: np.ndarray, kept: np.ndarray, scales: np.ndarray, dtype: DType
) -> Array:
    """The `kept` points less their origins, times `scales`; rounded, for an integer `dtype`."""
    rows, xp, (count, size) = survey.rows, namespace(survey.origin), kept.shape
    indices = move_like(kept + problems[:, None] * rows.stride, rows.like)
    origins, factors = pick(survey.origin, problems), move_like(scales, rows.like)
    offsets = xp.empty((count, size, rows.d), dtype=dtype, device=rows.like.device)
    for group in small_tiles(count, size * rows.d, offsets):
        for tile in small_tiles(size, rows.d, offsets):
            points = rows.block.points(xp.reshape(indices[group, tile], (-1,)))
            points = xp.reshape(points, (group.stop - group.start, -1, rows.d))
            points -= origins[group, None, :]
            points *= factors[group, None, None]
            offsets[group, tile, :] = points if dtype == xp.float64 else xp.astype(xp.round(points), dtype)
    return offsets
