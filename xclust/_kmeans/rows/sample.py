"""Samples of the rows, for `train_size` and for a tree's branches."""

import numpy as np

from xclust._backends import Array, pick, to_host
from xclust._kmeans.rows.rows import Rows


def sample_of(rows: Rows, size: int, stream: np.random.Generator, centers: tuple[int, int]) -> Rows:
    """`size` of the rows of positive weight, over all ranks. `centers` is as for `open_rows`."""
    shards = rows.shards
    counted = None if rows.weights is None else np.flatnonzero(to_host(rows.weights > 0))
    edges = np.cumsum([0, *shards.gather(rows.n if counted is None else len(counted))])
    drawn = np.sort(stream.choice(rows.counted_rows, size, replace=False, shuffle=False))
    cuts = np.searchsorted(drawn, edges)
    own = drawn[cuts[shards.rank] : cuts[shards.rank + 1]] - edges[shards.rank]
    own = own if counted is None else counted[own]
    weights = None if counted is None else pick(rows.weights, own) * rows.weight_unit
    return _subset(rows, own, np.diff(cuts).tolist(), weights, centers)


def reweighted(rows: Rows, weights: np.ndarray, centers: tuple[int, int]) -> Rows:
    """The rows whose new `weights` are positive, with those."""
    own = np.flatnonzero(weights)
    return _subset(rows, own, rows.shards.gather(len(own)), weights[own], centers)


def _subset(rows: Rows, own: np.ndarray, counts: list[int], weights: Array, centers: tuple[int, int]) -> Rows:
    sampled = rows.read(rows.source_of(own), rows.distance, rows.path, rows.shards, counts, weights, centers)
    sampled.pins = None if rows.pins is None else rows.pins[own]
    return sampled
