"""Centres from labels on a CPU: sums that follow the rows that move."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import product

import numpy as np

from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.costs.cpu import (
    Points,
    fetch_row,
    ordered_sum_of,
    point_entry,
    points_from,
    points_of,
    shift_and_factor,
)
from xclust._kernels.runtime import lanes
from xclust._kernels.runtime.jit import exact_kernel, lean_kernel
from xclust._kernels.runtime.lanes import LANES
from xclust._kernels.runtime.threads import run_ranges, thread_count
from xclust._kernels.state import Assignment, Rule, Step
from xclust._kernels.update.portable import FloatSums
from xclust._threads import run_tasks

_STRIPE_ROWS = 8  # for each cluster: a shorter stripe takes less time than clearing and adding its sums
_CACHED_BYTES = 1 << 19  # of rows: more would mean fewer turns, and leave the second cache


@exact_kernel
def _move_row(
    points: Points, row: int, grid: tuple[float, float, float], joined: np.ndarray, left: np.ndarray,
    rest: np.ndarray,
) -> None:  # fmt: skip
    """Add a row's `FloatSums._terms` to one cluster's sums, and take them from another's.

    `grid` has the powers of two of a `SumGrid`, and `rest` is scratch.
    """
    (limb, scale, top), weight = grid, points.weights[row] if len(points.weights) else 1.0
    (shift, factor), values, d = shift_and_factor(points, row), points.x[row], points.x.shape[1]
    joined[d + 1] += weight > 0
    left[d + 1] -= weight > 0
    if len(joined) == d + 2:  # one limb, as nearly always for float32
        for column in range(d):
            term = np.rint(point_entry(values[column], shift, factor) * weight * scale)
            joined[column] += term
            left[column] -= term
        joined[d] += np.rint(top * weight * scale)
        left[d] -= np.rint(top * weight * scale)
        return
    for column in range(d):
        rest[column] = point_entry(values[column], shift, factor) * weight * scale
    rest[d] = top * weight * scale
    for start in range(0, len(joined), d + 2):
        gaining, losing = joined[start:], left[start:]
        for column in range(d + 1):
            term = np.rint(rest[column])
            gaining[column] += term
            losing[column] -= term
            rest[column] = (rest[column] - term) * limb


@lean_kernel
def _list_moved(
    points: Points, new: np.ndarray, old: np.ndarray, start: int, stop: int, moved: np.ndarray
) -> int:
    """Fill `moved` with the rows whose label changed, and start fetching them. Returns their count."""
    count, whole = 0, stop - (stop - start) % LANES
    for base in range(start, whole, LANES):
        changed = lanes.mask_different(lanes.load(new, base), lanes.load(old, base))
        while changed:
            moved[count] = base + lanes.first_lane(changed)
            fetch_row(points, moved[count])
            changed &= changed - 1
            count += 1
    for row in range(whole, stop):
        moved[count] = row
        count += new[row] != old[row]
    return count


@exact_kernel
def move_rows(
    all_points: Points, stride: int, grid: tuple[float, float, float], new: np.ndarray, old: np.ndarray,
    sums: np.ndarray, moved: np.ndarray, terms: np.ndarray, replicates: np.ndarray,
    rows: tuple[int, int], clusters: tuple[int, int],
) -> None:  # fmt: skip
    """Update a range of clusters from a range of rows. `moved` is scratch; `terms` has a sink and scratch.

    The replicates take turns on as many rows as `moved` holds, while those are in the cache.
    """
    low, high = clusters
    for start in range(rows[0], rows[1], len(moved)):
        stop = min(start + len(moved), rows[1])
        for replicate in replicates:
            points = points_from(all_points, replicate * stride)
            joined, left, own = new[replicate], old[replicate], sums[replicate]
            for position in range(_list_moved(points, joined, left, start, stop, moved)):
                row = moved[position]
                joins, leaves = low <= joined[row] < high, low <= left[row] < high
                if joins or leaves:
                    ends = own[joined[row]] if joins else terms[0], own[left[row]] if leaves else terms[0]
                    _move_row(points, row, grid, ends[0], ends[1], terms[1])


@lean_kernel
def _replace(center: np.ndarray, new: np.ndarray) -> float:
    shift = 0.0
    for column in range(len(center)):
        shift += lanes.squared(new[column] - center[column])
        center[column] = new[column]
    return shift


@exact_kernel
def centers_from_sums(
    sums: np.ndarray, grid: tuple[float, float, float], rule: int, single: bool, centers: np.ndarray,
    replicates: np.ndarray, shifts: np.ndarray, totals: np.ndarray, squares: np.ndarray,
) -> None:  # fmt: skip
    """`FloatSums.recenter`. `totals` and `squares` are scratch."""
    (_, k, d), unit = centers.shape, 1 / grid[0]
    for position, replicate in enumerate(replicates):
        for cluster in range(k):
            for column in range(d + 2):
                totals[column] = 0
            for limb in range(sums.shape[2] - 1, -1, -1):
                part = sums[replicate, cluster, limb]
                for column in range(d + 2):
                    totals[column] = totals[column] * unit + part[column]
            divisor = totals[d] / grid[2]
            if rule == Rule.UNIT_MEAN:
                for column in range(d):
                    squares[column] = totals[column] * totals[column]
                divisor = math.sqrt(ordered_sum_of(squares, d))
            shifts[position, cluster] = 0.0 if totals[d + 1] > 0 else -1.0
            if divisor > 0:
                for column in range(d):
                    value = totals[column] / divisor
                    value = np.float64(np.float32(value)) if single and rule != Rule.MAJORITY else value
                    totals[column] = (value > 0.5) * 1.0 if rule == Rule.MAJORITY else value
                shifts[position, cluster] = _replace(centers[replicate, cluster], totals)


class StripedSums(FloatSums):
    """The portable sums, moved and divided by kernels."""

    _first_pass = True

    @cached_property
    def _powers(self) -> tuple[float, float, float]:
        return 2.0**self.grid.bits, 2.0**self.grid.exponent, 2.0**self.grid.top

    def move(self, block: Block, labels: Assignment, active: Active) -> None:
        points, n, d = points_of(block), block.length, block.x.shape[1]
        replicates, k, *shape = self.sums.shape
        threads = thread_count(len(active) * n * (0.5 + (1 if self._first_pass else 0.05) * (d + 20)))
        # Threads divide the replicates, or else the rows, each stripe with sums of its own, or else the
        # clusters.
        groups = min(len(active), threads)
        stripes = max(1, min(threads // groups, n // (_STRIPE_ROWS * k * replicates)))
        parts = min(k, threads // (groups * stripes))
        sums = [self.sums.reshape(replicates, k, -1)]
        sums += [np.zeros_like(sums[0]) for _ in range(stripes - 1)]
        shared = points, block.stride, self._powers, labels.current, labels.previous
        at_once = max(LANES, min(4096, _CACHED_BYTES // (d * points.x.itemsize)))

        def move(task: tuple[int, ...]) -> None:
            stripe, group, part = task
            rows = n * stripe // stripes, n * (stripe + 1) // stripes
            clusters = k * part // parts, k * (part + 1) // parts
            scratch = np.empty(at_once, np.int64), np.zeros((2, math.prod(shape)))
            move_rows(*shared, sums[stripe], *scratch, active.host[group::groups].copy(), rows, clusters)

        run_tasks(move, list(product(range(stripes), range(groups), range(parts))), threads)
        for other in sums[1:]:
            sums[0] += other

    def recenter(
        self, centers: np.ndarray, active: Active, total: Callable[[np.ndarray], np.ndarray]
    ) -> Step:
        (_, k, d), shifts = centers.shape, np.empty((len(active), centers.shape[1]))
        shared = total(self.sums), self._powers, int(self.rule), self.single, centers

        def divide(start: int, stop: int) -> None:
            centers_from_sums(
                *shared, active.host[start:stop], shifts[start:stop], np.empty(d + 2), np.empty(d)
            )

        run_ranges(divide, len(active), 2 * len(active) * k * d)
        self._first_pass = False
        return Step(lambda: shifts)
