"""Cuts a batch into pieces around seeds by greedy k-means++, chosen from a few rows where that will do."""

import numpy as np

from xclust._backends import Array, to_host
from xclust._kmeans.estimator.grid import Grid
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.seeding.plus_plus import first_sample, overlooked_sample, plus_plus_starts, trials_for

_LEAST_SAMPLE, _SAMPLE_PER_PIECE = 128, 4  # rows: pieces are merged again, so rough seeds do little harm
# Beyond these, a table of the sample's distances does not pay, and a dense copy of sparse rows is too large.
_LARGEST_SAMPLE, _MOST_ENTRIES = 1024, 1 << 20
_CLEAR_OF_ROUNDING = 1e3  # the seeds leave so many times the cost that rounding could make of nothing


def cut(assigner: Assigner, count: int) -> tuple[Array, Array, Array]:
    """`count` seeds, each row's nearest, and its cost there."""
    # Every batch draws the same numbers, so that centres and counts are all that a stream needs to resume.
    stream, size = np.random.default_rng(0), max(_LEAST_SAMPLE, _SAMPLE_PER_PIECE * count)
    small = size <= min(_LARGEST_SAMPLE, _MOST_ENTRIES // assigner.rows.d)
    if small and (found := _by_sample(assigner, count, size, stream)):
        return found
    seeds = plus_plus_starts(assigner, count, 1, *stream.spawn(2))[0, ...]
    return seeds, *assigner.labels_and_costs(seeds)


def _by_sample(
    assigner: Assigner, count: int, size: int, stream: np.random.Generator
) -> tuple[Array, Array, Array] | None:
    """As `cut`, unless the sample's grid is too coarse, or a small cluster has slipped through."""
    rows = assigner.rows
    sampled = weights = rows.free_weights()
    if rows.counted_rows > 2 * size:
        sampled = first_sample(rows.shards, weights, to_host(assigner.survey.radii), size, stream)
    own = np.flatnonzero(sampled)
    uniforms = stream.random((count, trials_for(count)))
    chosen, cost = _greedy(Grid.of(rows.fetch(own)).table(), sampled[own] / sampled.sum(), uniforms)
    if cost < _CLEAR_OF_ROUNDING * rows.d:
        return None
    seeds = rows.fetch(own[chosen])
    labels, costs = assigner.labels_and_costs(seeds)
    missed = overlooked_sample(rows.shards, weights, to_host(costs), sampled, count, stream)
    return (seeds, labels, costs) if missed is None else None


def _greedy(squares: np.ndarray, shares: np.ndarray, uniforms: np.ndarray) -> tuple[list[int], float]:
    """For each row of `uniforms`, the best of the points that it draws; and the mean cost that they leave."""
    costs = squares * shares
    closest, chosen = squares.max() * shares, []
    for draws in uniforms:
        running = closest.cumsum()
        drawn = running.searchsorted(draws * running[-1])
        left = np.minimum(costs[drawn], closest)
        best = left.sum(axis=1).argmin()
        closest = left[best]
        chosen.append(drawn[best])
    return chosen, float(closest.sum())
