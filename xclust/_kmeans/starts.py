"""The centres that a fit starts from, by the method that `init` names."""

from functools import cached_property

import numpy as np

from xclust._backends import Array, move_like, pick
from xclust._inputs.generators import generator_from
from xclust._kmeans.constraints.constraints import check_free_rows
from xclust._kmeans.constraints.pins import anchors_of
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.merging.hartigan import moves_pay
from xclust._kmeans.options import Options
from xclust._kmeans.seeding import auto
from xclust._kmeans.seeding.given import given_starts
from xclust._kmeans.seeding.merged import merged_starts, seed_count
from xclust._kmeans.seeding.plus_plus import plus_plus_starts
from xclust._kmeans.seeding.random_rows import random_starts
from xclust._kmeans.tree import tree_starts
from xclust._shards import Shards


class RandomStreams:
    """A fit's random numbers, all from rank 0's seed. The caller's generator is drawn from on first use."""

    def __init__(self, shards: Shards, options: Options) -> None:
        self._shards, self._random_state = shards, options.random_state

    @cached_property
    def _both(self) -> list[np.random.Generator]:
        entropy = generator_from(self._random_state).integers(2**32, size=(2, 4), dtype=np.uint32)
        return [np.random.default_rng(half) for half in self._shards.gather(entropy)[0]]

    @property
    def shared(self) -> np.random.Generator:
        """The stream for draws that the replicates share."""
        return self._both[0]

    @property
    def in_turn(self) -> np.random.Generator:
        """The stream in which each replicate has its own stretch, which later replicates cannot change."""
        return self._both[1]


def choose_starts(
    assigner: Assigner, whole: Assigner, k: int, options: Options, streams: RandomStreams
) -> Array:
    """(replicates, k, d) centres with the result's precision, for rows that may be a sample of `whole`."""
    rows = assigner.rows
    if options.method == "centres":
        starts = given_starts(rows, options.init)
        assigner.allow_for(starts, "init")
        return rows.rounded(starts)
    if options.method == "labels":
        known = anchors_of(whole.survey, options.init.astype(np.int32), k)
        if whole is not assigner and len(known[0]):
            assigner.allow_for(known[1], "init")
        starts = _around(assigner, *known, k, options, streams)
    elif options.method == "tree":
        starts = tree_starts(assigner, k, options.replicates, streams.in_turn)
    elif options.method == "merge":
        starts = _merged(assigner, k, options.replicates, streams)
    elif options.method == "auto":
        starts = _some_merged(assigner, k, options.replicates, streams)
    elif rows.pins is None:
        starts = _drawn(assigner, k, options, streams)
    else:
        starts = _around(assigner, *anchors_of(assigner.survey, rows.pins, k), k, options, streams)
    return rows.rounded_starts(starts)


def _drawn(
    assigner: Assigner, k: int, options: Options, streams: RandomStreams, anchors: Array = None
) -> Array:
    if options.method == "random":
        return random_starts(assigner.rows, k, options.replicates, streams.in_turn)
    return plus_plus_starts(assigner, k, options.replicates, streams.in_turn, streams.shared, anchors)


def _merged(assigner: Assigner, k: int, replicates: int, streams: RandomStreams) -> Array:
    """Starts by merging, on streams of their own so that plain replicates beside them draw as they would."""
    rows = assigner.rows
    count = min(seed_count(k, rows.d), rows.counted_rows)
    seeds = plus_plus_starts(assigner, count, replicates, *streams.in_turn.spawn(2), spare=True)
    return merged_starts(assigner, rows.rounded_starts(seeds), k, moves=moves_pay(rows, k, rows.counted_rows))


def _some_merged(assigner: Assigner, k: int, replicates: int, streams: RandomStreams) -> Array:
    """Most starts by k-means++, and some by merging."""
    rows = assigner.rows
    merged = np.flatnonzero(auto.merged_among(replicates, rows.counted_rows, rows.d, k))
    if len(merged) == replicates:
        return _merged(assigner, k, replicates, streams)
    plain = plus_plus_starts(assigner, k, replicates - len(merged), streams.in_turn, streams.shared)
    if not len(merged):
        return plain
    places = np.concatenate([merged, np.setdiff1d(np.arange(replicates), merged)])
    return pick(rows.xp.concat([_merged(assigner, k, len(merged), streams), plain]), np.argsort(places))


def _around(
    assigner: Assigner, clusters: np.ndarray, anchors: Array, k: int, options: Options, streams: RandomStreams
) -> Array:
    """These `clusters` start at their `anchors`, and the others at free rows."""
    rows = assigner.rows
    parts = [rows.xp.broadcast_to(anchors, (options.replicates, *anchors.shape))]
    if len(others := np.setdiff1d(np.arange(k), clusters)):
        check_free_rows(rows, len(others))
        parts.append(_drawn(assigner, len(others), options, streams, anchors if len(clusters) else None))
    order = move_like(np.argsort(np.concatenate([clusters, others])), rows.like)
    return rows.xp.take(rows.xp.concat(parts, axis=1), order, axis=1)
