"""The n nearest centres of each row, kept in a heap whose root is the farthest of them."""

import math

import numpy as np

from xclust._kernels.costs.cpu import TIE, Points, squared_distance
from xclust._kernels.nearest.cpu.coding import Coded
from xclust._kernels.nearest.cpu.hamerly_kernels import (
    BlockScratch,
    Targets,
    lanes_within_limit,
    pack_block,
    score_block,
    score_limit,
)
from xclust._kernels.runtime import lanes
from xclust._kernels.runtime.jit import exact_kernel, lean_kernel
from xclust._kernels.runtime.products import ROWS

_NOBODY = 1 << 62


@exact_kernel
def _precedes(key: float, label: int, other_key: float, other_label: int) -> bool:
    return (key < other_key) | ((key == other_key) & (label < other_label))


@exact_kernel
def _sink(keys: np.ndarray, labels: np.ndarray, place: int, size: int, key: float, label: int) -> None:
    """Put an entry in `place`, or below it, among the first `size`."""
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += _precedes(keys[child], labels[child], keys[child + 1], labels[child + 1])
        if not _precedes(key, label, keys[child], labels[child]):
            break
        keys[place], labels[place], place = keys[child], labels[child], child
    keys[place], labels[place] = key, label


@exact_kernel
def _clear(keys: np.ndarray, labels: np.ndarray) -> None:
    for place in range(len(keys)):
        keys[place], labels[place] = np.inf, _NOBODY


@exact_kernel
def _offer(keys: np.ndarray, labels: np.ndarray, key: float, label: int) -> None:
    if _precedes(key, label, keys[0], labels[0]):
        _sink(keys, labels, np.int64(0), len(keys), key, label)


@exact_kernel
def _sort(keys: np.ndarray, labels: np.ndarray) -> None:
    for size in range(len(keys) - 1, 0, -1):
        key, label = keys[size], labels[size]
        keys[size], labels[size] = keys[0], labels[0]
        _sink(keys, labels, np.int64(0), size, key, label)


@lean_kernel
def _keep_best_scores(k: int, keys: np.ndarray, labels: np.ndarray, scratch: BlockScratch) -> None:
    for lane in range(len(keys)):
        _clear(keys[lane], labels[lane])
        scratch.floats[3, lane] = (
            scratch.floats[min(2, keys.shape[1]), lane] if keys.shape[1] <= 2 else np.inf
        )
    for target in range(k):
        mask = lanes_within_limit(target, scratch)
        while mask:
            lane = lanes.first_lane(mask)
            mask &= mask - 1
            _offer(keys[lane], labels[lane], np.float64(scratch.scores[target, lane]), target)
            scratch.floats[3, lane] = min(scratch.floats[3, lane], keys[lane, 0])


@lean_kernel
def shortlist_blocks(
    points: Points, rows: Coded, listed: np.ndarray, centers: np.ndarray, prices: np.ndarray,
    targets: Targets, scale: float, all_costs: np.ndarray, all_labels: np.ndarray, scratch: BlockScratch,
) -> int:  # fmt: skip
    """Measure the way to the n best scores, then to any centre that may beat one. Returns how many did so.

    `listed` counts the rows.
    """
    measured, n, limits = 0, all_costs.shape[1], scratch.floats[3]
    for base in range(0, len(listed), ROWS):
        costs, labels = all_costs[base : base + ROWS], all_labels[base : base + ROWS]
        pack_block(rows, listed[base : base + ROWS], scratch)
        score_block(targets, scratch)
        _keep_best_scores(len(centers), costs, labels, scratch)
        for lane in range(len(costs)):
            own, chosen = costs[lane], labels[lane]
            scratch.floats[1, lane], scratch.places[lane] = own[0], chosen[0]  # the last that is measured
            for place in range(n - 1, -1, -1):
                cost = squared_distance(points, base + lane, centers[chosen[place]], scratch.row)
                _sink(own, chosen, place, n, cost + prices[chosen[place]], chosen[place])
            limits[lane] = score_limit(own[0], scale, rows.low[base + lane])
        for target in range(len(centers)):
            mask = lanes_within_limit(target, scratch)
            while mask:
                lane = lanes.first_lane(mask)
                mask &= mask - 1
                if _precedes(
                    scratch.floats[1, lane], scratch.places[lane], scratch.scores[target, lane], target
                ):
                    measured += 1
                    cost = squared_distance(points, base + lane, centers[target], scratch.row)
                    _offer(costs[lane], labels[lane], cost + prices[target], target)
                    limits[lane] = score_limit(costs[lane, 0], scale, rows.low[base + lane])
        for lane in range(len(costs)):
            _sort(costs[lane], labels[lane])
    return measured


@lean_kernel
def _narrow_distances(centers: np.ndarray, first: int, step: int, point: np.ndarray) -> tuple[float, ...]:
    """Distances to four centres, `step` apart, in their precision. Four reads overlap better than one."""
    last = len(centers) - 1
    a, b = centers[first], centers[min(first + step, last)]
    c, d = centers[min(first + 2 * step, last)], centers[min(first + 3 * step, last)]
    to_a = to_b = to_c = to_d = point.dtype.type(0)
    for column in range(len(point)):
        to_a += (a[column] - point[column]) * (a[column] - point[column])
        to_b += (b[column] - point[column]) * (b[column] - point[column])
        to_c += (c[column] - point[column]) * (c[column] - point[column])
        to_d += (d[column] - point[column]) * (d[column] - point[column])
    return to_a, to_b, to_c, to_d


@lean_kernel
def shortlist_directly(
    centers: Points, points: np.ndarray, rounded: np.ndarray, costs: np.ndarray, labels: np.ndarray,
    scratch: np.ndarray, start: int, stop: int,
) -> float:  # fmt: skip
    """For each of a few `points`, the nearest in a range of centres. Returns about the sum of all costs.

    The points, `rounded` to the centres' type, screen them. That moves a distance by at most the length of
    the rounding, and d + 2 roundings of its own then change its square by at most `error`.
    """
    total, d, kind = 0.0, points.shape[1], np.finfo(rounded.dtype)
    error, step = 1 + TIE + (d + 2) * np.float64(kind.eps), (stop - start + 3) // 4
    for row in range(len(points)):
        _clear(costs[row], labels[row])
        limit, moved = np.inf, 0.0
        for column in range(d):
            moved += (points[row, column] - rounded[row, column]) ** 2
        for first in range(start, start + step):
            for place, rough in enumerate(_narrow_distances(centers.x, first, step, rounded[row])):
                total += rough
                center = first + place * step
                if not limit < rough < np.inf and center < stop:
                    cost = squared_distance(centers, center, points[row], scratch)
                    _offer(costs[row], labels[row], cost, center)
                    limit = (math.sqrt(costs[row, 0]) + math.sqrt(moved)) ** 2 * error + d * np.float64(
                        kind.tiny
                    )
        _sort(costs[row], labels[row])
    return total
