"""Centres from labels on a CPU: sums that follow the rows that move."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np

from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.costs.cpu import Points, points_of, shift_and_factor
from xclust._kernels.runtime import lanes
from xclust._kernels.runtime.cache import lean_kernel, mark_compiled
from xclust._kernels.runtime.lanes import LANES
from xclust._kernels.runtime.threads import run_ranges, run_tasks, thread_count
from xclust._kernels.state import Assignment, Rule
from xclust._kernels.update.portable import FloatSums

# More stripes keep more threads busy, and each adds a copy of the sums to clear and total.
_MOST_STRIPES, _STRIPE_ROWS = 16, 1 << 16
_MOVED_AT_ONCE = 1024  # rows: enough to prefetch ahead, and few enough to stay cached for every replicate


@lean_kernel
def _add(points: Points, row: int, sign: float, sums: np.ndarray) -> None:
    weight = points.weights[row] if len(points.weights) else 1.0
    shift, factor = shift_and_factor(points, row)
    values, multiple = points.x[row], sign * weight * factor
    for column in range(len(values)):
        sums[column] += (values[column] - shift) * multiple
    sums[len(values)] += sign * weight
    sums[len(values) + 1] += sign * (weight > 0)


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
            lanes.prefetch(points.x, moved[count] * points.x.shape[1])
            changed &= changed - 1
            count += 1
    for row in range(whole, stop):
        moved[count] = row
        count += new[row] != old[row]
    return count


@lean_kernel
def move_rows(
    points: Points,
    new: np.ndarray,
    old: np.ndarray,
    sums: np.ndarray,
    moved: np.ndarray,
    replicates: np.ndarray,
    rows: tuple[int, int],
    clusters: tuple[int, int],
) -> None:
    """Update a range of clusters from a range of rows, in order. `moved` is scratch.

    The replicates take turns on as many rows as that holds, while those are in the cache.
    """
    low, high = clusters
    for start in range(rows[0], rows[1], len(moved)):
        stop = min(start + len(moved), rows[1])
        for replicate in replicates:
            joined, left, own = new[replicate], old[replicate], sums[replicate]
            for position in range(_list_moved(points, joined, left, start, stop, moved)):
                row = moved[position]
                if low <= joined[row] < high:
                    _add(points, row, 1.0, own[joined[row]])
                if low <= left[row] < high:
                    _add(points, row, -1.0, own[left[row]])


@lean_kernel
def centers_from_sums(
    sums: np.ndarray, rule: int, single: bool, centers: np.ndarray, shifts: np.ndarray
) -> None:
    """For one replicate."""
    d = centers.shape[1]
    for cluster in range(len(centers)):
        totals, center, shift = sums[cluster], centers[cluster], 0.0
        divisor = totals[d]
        if rule == Rule.UNIT_MEAN:
            divisor = 0.0
            for column in range(d):
                divisor += totals[column] * totals[column]
            divisor = math.sqrt(divisor)
        if totals[d + 1] > 0 and divisor > 0:
            for column in range(d):
                value = totals[column] / divisor
                if rule == Rule.MAJORITY:
                    value = 1.0 if value > 0.5 else 0.0
                elif single:
                    value = np.float64(np.float32(value))
                shift += (value - center[column]) ** 2
                center[column] = value
        shifts[cluster] = shift if totals[d + 1] > 0 else -1.0


class StripedSums(FloatSums):
    """The portable sums, moved and divided by kernels."""

    _first_pass = True

    def move(self, block: Block, labels: Assignment, active: Active) -> None:
        points, (n, d), k = points_of(block), block.x.shape, self.sums.shape[1]
        moved_share = 1 if self._first_pass or self.from_scratch else 0.05
        threads = thread_count(len(active) * n * (0.5 + moved_share * (d + 20)))
        old = np.full_like(labels.previous, -1) if self.from_scratch else labels.previous
        # Stripes of rows have sums of their own. They depend on the shape alone, so threads change no bits.
        stripes = max(1, min(_MOST_STRIPES, n // max(_STRIPE_ROWS, 256 * k) // len(self.sums)))
        changes = [self.sums] if stripes == 1 else np.zeros((stripes, *self.sums.shape))
        groups = min(len(active), -(-threads // stripes))
        parts = min(k, -(-threads // (stripes * groups)))

        def move(task: tuple[int, ...]) -> None:
            stripe, group, part = task
            rows = n * stripe // stripes, n * (stripe + 1) // stripes
            clusters = k * part // parts, k * (part + 1) // parts
            replicates, scratch = active.host[group::groups].copy(), np.empty(_MOVED_AT_ONCE, np.int64)
            move_rows(points, labels.current, old, changes[stripe], scratch, replicates, rows, clusters)

        run_tasks(move, list(product(range(stripes), range(groups), range(parts))), threads)
        if stripes > 1:
            self.sums += np.sum(changes, axis=0)

    def recenter(
        self, centers: np.ndarray, active: Active, total: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        totals, shifts = total(self.sums), np.empty((len(active), centers.shape[1]))

        def divide(start: int, stop: int) -> None:
            for position in range(start, stop):
                replicate = active.host[position]
                centers_from_sums(
                    totals[replicate], int(self.rule), self.single, centers[replicate], shifts[position]
                )

        run_ranges(divide, len(active), 2 * shifts.size * centers.shape[2])
        if self.from_scratch:
            self.sums[...] = 0.0
        if self._first_pass:
            self._first_pass = False
            mark_compiled(f"kmeans{32 if self.single else 64}")  # by now every kernel has run
        return shifts
