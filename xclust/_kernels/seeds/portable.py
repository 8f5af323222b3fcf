"""Greedy k-means++, defined in the Array API."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from xclust._backends import (
    Array,
    backend_of,
    chunks,
    cityblock_distances,
    move_like,
    namespace,
    pick,
    small_tiles,
    squared_lengths,
    to_host,
)
from xclust._kernels.seeds.lattice import FARTHEST, Choice, Lattice, Round, in_groups

_MOST_DRAWN = 512  # replicates: their chances are added up in one int64 vector, at up to 2**53 for each


class SeedSample(NamedTuple):
    """Weighted rows, by their distances."""

    between: Callable[[Array], Array]  # from the rows at some indices to every row; one may round to below 0
    weights: Array  # float64, shaped as a lattice's
    farthest: float  # no distance is greater
    whole: bool = False  # distances and weights are whole numbers
    closest: Array = None  # each row's distance to the centres that are there already


def by_products(points: Array, squares: Array, columns: Array = None) -> Callable[[Array], Array]:
    """Squared distances, as |a|² - 2 a·b + |b|². A batch's problems have equal parts of the indices.

    `columns` is `points.mT`, where the product should have it in another type or layout.
    """
    xp, columns = namespace(points), points.mT if columns is None else columns

    def between(indices: Array) -> Array:
        of = pick if points.ndim == 2 else _of_each
        indices = xp.reshape(indices, (*points.shape[:-2], -1))
        distances = (xp.astype(of(points, indices), columns.dtype, copy=False) * -2) @ columns
        distances += squares[..., None, :]
        distances += of(squares, indices)[..., None]
        return distances

    return between


def choose(lattice: Lattice, uniforms: np.ndarray, rounds: list[Round]) -> Choice:
    codes, xp = lattice.codes, namespace(lattice.codes)
    keeps_codes = backend_of(codes).product_roundoff(codes) < 2.0**-8  # TF32 does, and bfloat16 does not
    dtype, (*problems, m, d) = xp.float32 if keeps_codes else xp.float64, codes.shape
    # With few candidates, a product spends its time packing the sample, which is quickest by columns.
    columns = xp.empty((*problems, d, m), dtype=dtype, device=codes.device)
    squares = xp.empty((*problems, m), dtype=dtype, device=codes.device)
    for tile in small_tiles(m, d, codes):
        points = xp.astype(codes[..., tile, :], dtype)
        columns[..., tile], squares[..., tile] = points.mT, squared_lengths(points)
    between, weights = by_products(codes, squares, columns), move_like(lattice.weights, codes, xp.float64)
    return choose_among(SeedSample(between, weights, FARTHEST, whole=True), uniforms, rounds)


def euclidean_sample(points: Array, shares: np.ndarray) -> SeedSample:
    """A sample of float64 `points`, no entry of which is beyond 2."""
    d = points.shape[-1]
    # Taking the error bound off makes a row's distance to its copies zero, however far out they lie.
    squares = namespace(points).vecdot(points, points) * (1 - (d + 4) * 2.0**-52)
    return SeedSample(by_products(points, squares), move_like(shares, points), 16 * d)


def cityblock_sample(points: Array, shares: np.ndarray) -> SeedSample:
    """A sample of float64 `points`, no entry of which is beyond 2, by cityblock distance."""
    weights, farthest = move_like(shares, points), 4 * points.shape[-1]
    return SeedSample(lambda indices: cityblock_distances(pick(points, indices), points), weights, farthest)


def choose_among(sample: SeedSample, uniforms: np.ndarray, rounds: list[Round]) -> Choice:
    """`choose` for any distance."""
    return in_groups(
        partial(_choose_group, sample, rounds), uniforms, rounds, sample.weights.shape[-1], sample.weights
    )


def _choose_group(sample: SeedSample, rounds: list[Round], uniforms: Array) -> Choice:
    xp, weights, uniforms = namespace(sample.weights), sample.weights, move_like(uniforms, sample.weights)
    host_weights = to_host(weights) if any(each.places > 1 for each in rounds) else None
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
        if each.places == 1:
            slots, closest = _take_best(weights, closest, distances)
        else:
            slots, closest = _take_turns(each, host_weights, closest, distances)
        chosen.append(xp.take_along_axis(drawn, slots, axis=1))
        if not sample.whole:
            closest = xp.where(closest > 0, closest, 0.0)
    return to_host(xp.concat(chosen, axis=1)), to_host(_totals(closest[:, None, :], weights)[:, 0])


def _of_each(values: Array, places: Array) -> Array:
    """For each replicate, the candidates at its (replicates, count) `places` along axis 1."""
    xp, (replicates, candidates, *rest) = namespace(values), values.shape
    flat = xp.reshape(places + xp.arange(replicates, device=places.device)[:, None] * candidates, (-1,))
    return xp.reshape(pick(xp.reshape(values, (-1, *rest)), flat), (*places.shape, *rest))


def _totals(costs: Array, weights: Array) -> Array:
    """The weighted sums of (replicates, candidates, rows) `costs`."""
    return costs @ weights if weights.ndim == 1 else (costs @ weights[..., None])[..., 0]


def _take_best(weights: Array, closest: Array, distances: Array) -> tuple[Array, Array]:
    """Each replicate's candidate that leaves the least cost, and each row's cost with it."""
    xp = namespace(closest)
    lowered = xp.minimum(xp.astype(distances, xp.float64, copy=False), closest[:, None, :])
    best = xp.argmin(_totals(lowered, weights), axis=1)[:, None]
    return best, _of_each(lowered, best)[:, 0, :]


def _take_turns(each: Round, weights: Array, closest: Array, distances: Array) -> tuple[Array, Array]:
    """Fill the several places of a round, which take turns.

    A round has several only once there are many centres, and a candidate is then nearest to few rows. Those
    pairs go to the host, where a turn costs little work and no launch.
    """
    xp, (replicates, candidates, m) = namespace(closest), distances.shape
    nearer = distances < xp.astype(closest, distances.dtype, copy=False)[:, None, :]
    (pairs,) = xp.nonzero(xp.reshape(nearer, (-1,)))
    offers = to_host(pick(xp.reshape(distances, (-1,)), pairs)).astype(np.float64, copy=False)
    owners, rows = np.divmod(to_host(pairs), m)  # both count on through the replicates
    rows += owners // candidates * m
    costs, shares = to_host(closest).flatten(), np.broadcast_to(weights, closest.shape).ravel()[rows]

    def gains(which: slice | np.ndarray) -> np.ndarray:
        saved = np.maximum(costs[rows[which]] - offers[which], 0) * shares[which]
        return np.bincount(owners[which], saved, replicates * candidates)

    entrants = np.broadcast_to(np.arange(candidates), (replicates, candidates))
    if each.finalists:
        ranked = np.argsort(-gains(slice(None)).reshape(replicates, -1), axis=1, kind="stable")
        entrants = ranked[:, : each.finalists * each.places]
    entrants = entrants + np.arange(replicates)[:, None] * candidates
    turns = np.full(replicates * candidates, each.places, np.uint8)  # the rest of a pool never gets one
    turns[entrants] = np.arange(entrants.shape[1]) % each.places
    turns = turns[owners]
    by_turn = np.split(np.argsort(turns, kind="stable"), np.bincount(turns, minlength=each.places).cumsum())
    winners = np.empty((replicates, each.places), np.int64)
    for place, which in enumerate(by_turn[: each.places]):
        rivals = entrants[:, place :: each.places]
        winners[:, place] = rivals[np.arange(replicates), gains(which)[rivals].argmax(axis=1)]
        won = which[owners[which] == winners[owners[which] // candidates, place]]
        costs[rows[won]] = np.minimum(costs[rows[won]], offers[won])
    return move_like(winners % candidates, closest), move_like(costs.reshape(replicates, m), closest)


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
