"""Nearest centres among many, for blocks of 64 rows. Scores and their bounds are those of `elkan`."""

import math
from typing import NamedTuple

import numpy as np

from xclust._kernels.costs.cpu import Points, nearer_of, rough_distance
from xclust._kernels.nearest.cpu.coding import Coded
from xclust._kernels.nearest.cpu.scores import compete, score_of
from xclust._kernels.runtime import lanes
from xclust._kernels.runtime.jit import lean_kernel
from xclust._kernels.runtime.lanes import LANES, aligned_zeros, load, store
from xclust._kernels.runtime.products import ROWS, VECTORS, byte_products, pair_products

_SLIGHTLY = 1e-6  # relative: covers a bound's float32 roundings


class Targets(NamedTuple):
    """The centres that a pass scores, padded to a multiple of `VECTORS`."""

    coded: Coded
    biases: np.ndarray  # what rows' unsigned bytes add to a product, negated, as `byte_products` takes it
    clusters: np.ndarray
    in_bytes: bool
    rest: float  # no other centre has moved farther; -1 if there is no other


class RowBounds(NamedTuple):
    """Each row's label, cost and Hamerly's lower bound in one replicate."""

    labels: np.ndarray
    costs: np.ndarray  # rough, to its own centre
    lower: np.ndarray  # in the frame's coordinates, on the distance to any other


class BlockScratch(NamedTuple):
    block: np.ndarray
    products: np.ndarray
    scores: np.ndarray  # (targets, rows)
    floats: np.ndarray  # for each row: its negated step, best score, runner-up and limit
    places: np.ndarray  # for each row, the target with its best score
    row: np.ndarray


def new_block_scratch(words: int, targets: int, d: int) -> BlockScratch:
    integers = [aligned_zeros((count, ROWS), np.int32) for count in (words, VECTORS)]
    floats = [aligned_zeros((count, ROWS), np.float32) for count in (targets, 4)]
    return BlockScratch(integers[0], integers[1], floats[0], floats[1], np.empty(ROWS, np.int32), np.empty(d))


@lean_kernel
def pack_block(rows: Coded, listed: np.ndarray, scratch: BlockScratch) -> None:
    for lane in range(len(listed)):
        words = rows.pairs[listed[lane]]
        for word in range(len(words)):
            scratch.block[word, lane] = words[word]
        scratch.floats[0, lane] = -rows.step[listed[lane]]
    for lane in range(ROWS):
        scratch.floats[1, lane] = scratch.floats[2, lane] = np.inf
        scratch.floats[3, lane], scratch.places[lane] = -np.inf, 0


@lean_kernel
def score_block(targets: Targets, scratch: BlockScratch) -> None:
    """Every score, and each row's best two."""
    coded, floats = targets.coded, scratch.floats
    for first in range(0, len(targets.clusters), VECTORS):
        if targets.in_bytes:
            byte_products(first, scratch.block, coded.pairs, scratch.products, targets.biases)
        else:
            pair_products(first, scratch.block, coded.pairs, scratch.products)
        for panel in range(0, ROWS, LANES):
            steps, best, second = (
                load(floats, panel),
                load(floats, ROWS + panel),
                load(floats, 2 * ROWS + panel),
            )
            place = load(scratch.places, panel)
            for vector in range(VECTORS):
                target = first + vector
                score = score_of(load(scratch.products, vector * ROWS + panel), steps, coded, target)
                store(scratch.scores, target * ROWS + panel, score)
                best, second, place = compete(score, target, (best, second, place))
            store(floats, ROWS + panel, best)
            store(floats, 2 * ROWS + panel, second)
            store(scratch.places, panel, place)


@lean_kernel
def score_limit(cost: float, scale: float, low: float) -> float:
    """The score above which a centre is surely farther than `cost`."""
    return cost * scale * scale * (0.5 + _SLIGHTLY) - low


@lean_kernel
def lanes_within_limit(target: int, scratch: BlockScratch) -> int:
    """A bit for each row whose limit a target's score does not exceed."""
    mask = 0
    for panel in range(0, ROWS, LANES):
        scores, limits = load(scratch.scores, target * ROWS + panel), load(scratch.floats, 3 * ROWS + panel)
        mask |= lanes.mask_at_most(scores, limits) << panel
    return mask


@lean_kernel
def _challenge(
    points: Points,
    centers: np.ndarray,
    bounds: RowBounds,
    row: int,
    cluster: int,
    scale: float,
    scratch: np.ndarray,
) -> None:
    holder, held = np.int64(bounds.labels[row]), bounds.costs[row]
    if cluster != holder:
        bounds.labels[row], bounds.costs[row] = nearer_of(
            points, row, centers, cluster, holder, held, scratch
        )
        if bounds.labels[row] != holder:  # which is now one of the others
            bounds.lower[row] = min(bounds.lower[row], math.sqrt(held) * scale * (1 - _SLIGHTLY))


@lean_kernel
def _settle(
    points: Points, rows: Coded, centers: np.ndarray, targets: Targets, bounds: RowBounds,
    listed: np.ndarray, scale: float, scratch: BlockScratch,
) -> int:  # fmt: skip
    """Measure the way to each target that may win, the best first. Returns how many came after that."""
    floats, doubts, measured = scratch.floats, 0, 0
    for lane, row in enumerate(listed):
        if floats[1, lane] <= score_limit(bounds.costs[row], scale, rows.low[row]):
            _challenge(
                points, centers, bounds, row, targets.clusters[scratch.places[lane]], scale, scratch.row
            )
        floats[3, lane] = score_limit(bounds.costs[row], scale, rows.low[row])
        doubts |= (floats[2, lane] <= floats[3, lane]) << (lane // LANES)
    for target in range(len(targets.clusters) if doubts else 0):
        mask = lanes_within_limit(target, scratch)
        while mask:
            lane = lanes.first_lane(mask)
            mask &= mask - 1
            if target != scratch.places[lane]:
                _challenge(
                    points, centers, bounds, listed[lane], targets.clusters[target], scale, scratch.row
                )
                measured += 1
    return measured


@lean_kernel
def search_blocks(
    points: Points, rows: Coded, centers: np.ndarray, drift: np.ndarray, targets: Targets, bounds: RowBounds,
    listed: np.ndarray, scale: float, is_open: np.ndarray, scratch: BlockScratch,
) -> int:  # fmt: skip
    """Let the `targets` compete for the `listed` rows, and mark those that another centre might still take.

    Returns how many more distances than one for each row it measured.
    """
    measured, whole = 0, targets.rest < 0
    for start in range(0, len(listed), ROWS):
        block = listed[start : start + ROWS]
        for row in block:
            own = bounds.labels[row]
            moved = own >= 0 and drift[own] > 0
            if moved:
                bounds.costs[row] = rough_distance(points, row, centers[own])
            # A centre that has not moved cannot take a row from another that has not moved.
            is_open[row] = not whole and (moved or targets.rest > 0)
            bounds.lower[row] = np.inf if whole else (bounds.lower[row] - targets.rest) * (1 - _SLIGHTLY)
        pack_block(rows, block, scratch)
        score_block(targets, scratch)
        measured += _settle(points, rows, centers, targets, bounds, block, scale, scratch)
        for lane, row in enumerate(block):
            own = math.sqrt(bounds.costs[row]) * scale
            is_open[row] &= own * (1 + _SLIGHTLY) >= bounds.lower[row]
            best_is_own = targets.clusters[scratch.places[lane]] == bounds.labels[row]
            half = max(0.0, scratch.floats[2 if best_is_own else 1, lane] + rows.low[row])
            # Once the row is settled, no other centre is nearer than its own.
            bounds.lower[row] = max(min(bounds.lower[row], math.sqrt(2 * half)), own) * (1 - _SLIGHTLY)
    return measured
