"""Greedy k-means++, defined in the Array API."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from xclust._backends import (
    Array,
    backend_of,
    chunks,
    move_like,
    namespace,
    pick,
    squared_lengths,
    tiles,
    to_host,
)
from xclust._kernels.seeds.lattice import FARTHEST, Choice, Lattice, Round, in_groups

_MOST_DRAWN = 512  # replicates: their chances are added up in one int64 vector, at up to 2**53 for each


class Sample(NamedTuple):
    """Weighted rows, by their distances."""

    between: Callable[[Array], Array]  # from the rows at some indices to every row; one may round to below 0
    weights: Array  # float64, shaped as a lattice's
    farthest: float  # no distance is greater
    whole: bool = False  # distances and weights are whole numbers
    closest: Array = None  # each row's distance to the centres that are there already


def by_products(points: Array, squares: Array) -> Callable[[Array], Array]:
    """Squared distances, as |a|² - 2 a·b + |b|². A batch's problems have equal parts of the indices."""
    xp = namespace(points)

    def between(indices: Array) -> Array:
        of = pick if points.ndim == 2 else _of_each
        indices = xp.reshape(indices, (*points.shape[:-2], -1))
        distances = (of(points, indices) * -2) @ points.mT
        distances += squares[..., None, :]
        distances += of(squares, indices)[..., None]
        return distances

    return between


def choose(lattice: Lattice, uniforms: np.ndarray, rounds: list[Round]) -> Choice:
    backend, xp = backend_of(lattice.codes), namespace(lattice.codes)
    keeps_codes = backend.product_roundoff(lattice.codes) < 2.0**-8  # TF32 does, and bfloat16 does not
    points = xp.astype(lattice.codes, xp.float32 if keeps_codes else xp.float64)
    parts = tiles(points.shape[0], math.prod(points.shape[1:]), points)
    squares = xp.concat([squared_lengths(points[tile, ...]) for tile in parts])
    weights = move_like(lattice.weights, points, xp.float64)
    return choose_among(Sample(by_products(points, squares), weights, FARTHEST, whole=True), uniforms, rounds)


def choose_among(sample: Sample, uniforms: np.ndarray, rounds: list[Round]) -> Choice:
    """`choose` for any distance."""
    return in_groups(
        partial(_choose_group, sample, rounds), uniforms, rounds, sample.weights.shape[-1], sample.weights
    )


def _choose_group(sample: Sample, rounds: list[Round], uniforms: Array) -> Choice:
    xp, weights, uniforms = namespace(sample.weights), sample.weights, move_like(uniforms, sample.weights)
    closest = xp.full(
        (uniforms.shape[0], weights.shape[-1]),
        float(sample.farthest),
        dtype=xp.float64,
        device=weights.device,
    )
    if sample.closest is not None:
        closest = xp.minimum(closest, sample.closest)
    chosen = []
    for each in rounds:
        drawn = _draw(closest * weights, each.draws(uniforms), sample.whole)
        distances = xp.reshape(sample.between(xp.reshape(drawn, (-1,))), (*drawn.shape, -1))
        if each.finalists:
            drawn, distances = _best_of_pool(weights, closest, drawn, distances, each.finalists * each.places)
        for place in range(each.places):
            winner, closest = _take_best(
                weights, closest, drawn[:, place :: each.places], distances[:, place :: each.places, :]
            )
            chosen.append(winner)
        if not sample.whole:
            closest = xp.where(closest > 0, closest, 0.0)
    return to_host(xp.stack(chosen, axis=1)), to_host(_totals(closest[:, None, :], weights)[:, 0])


def _of_each(values: Array, places: Array) -> Array:
    """For each replicate, the candidates at its (replicates, count) `places` along axis 1."""
    xp, (replicates, candidates, *rest) = namespace(values), values.shape
    flat = xp.reshape(places + xp.arange(replicates, device=places.device)[:, None] * candidates, (-1,))
    return xp.reshape(pick(xp.reshape(values, (-1, *rest)), flat), (*places.shape, *rest))


def _totals(costs: Array, weights: Array) -> Array:
    """The weighted sums of (replicates, candidates, rows) `costs`."""
    return costs @ weights if weights.ndim == 1 else (costs @ weights[..., None])[..., 0]


def _lowered(closest: Array, distances: Array) -> Array:
    xp = namespace(closest)
    return xp.minimum(xp.astype(distances, xp.float64, copy=False), closest[:, None, :])


def _take_best(weights: Array, closest: Array, drawn: Array, distances: Array) -> tuple[Array, Array]:
    """The candidate that leaves the least cost, and each row's cost with it."""
    lowered = _lowered(closest, distances)
    if drawn.shape[1] == 1:
        return drawn[:, 0], lowered[:, 0, :]
    best = namespace(closest).argmin(_totals(lowered, weights), axis=1)[:, None]
    return _of_each(drawn, best)[:, 0], _of_each(lowered, best)[:, 0, :]


def _best_of_pool(
    weights: Array, closest: Array, drawn: Array, distances: Array, count: int
) -> tuple[Array, Array]:
    xp, parts = namespace(closest), tiles(drawn.shape[1], 4 * math.prod(closest.shape), closest)
    left = xp.concat([_totals(_lowered(closest, distances[:, part, :]), weights) for part in parts], axis=1)
    ranked = xp.argsort(left, axis=1, stable=True)[:, :count]
    return _of_each(drawn, ranked), _of_each(distances, ranked)


def _draw(scores: Array, uniforms: Array, whole: bool) -> Array:
    """For each row of `scores`, a column for each of its `uniforms`, with the scores as chances."""
    xp, (replicates, m) = namespace(scores), scores.shape
    if replicates > _MOST_DRAWN:
        groups = chunks(replicates, _MOST_DRAWN)
        return xp.concat([_draw(scores[group, :], uniforms[group, :], whole) for group in groups])
    if not whole:  # a running sum of floats does not repeat on a GPU
        totals = xp.sum(scores, axis=1, keepdims=True)
        scores = scores / xp.where(totals > 0, totals, 1.0) * 2.0**50
    shares = xp.astype(scores, xp.int64) + 1  # so that a row of zeros can be drawn from
    running = xp.cumulative_sum(xp.reshape(shares, (-1,)))
    sizes = xp.sum(shares, axis=1, keepdims=True)
    starts = xp.reshape(running, (replicates, m))[:, -1:] - sizes
    targets = starts + xp.astype(uniforms * xp.astype(sizes - 1, xp.float64), xp.int64)
    return xp.reshape(xp.searchsorted(running, xp.reshape(targets, (-1,)), side="right") % m, uniforms.shape)
