"""Rows as numba's kernels read them, and their distances to centres by direct differences."""

from threading import Lock
from typing import NamedTuple

import numpy as np

from xclust._backends import working_float
from xclust._backends.standard import IN_TURN
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.runtime.jit import exact_kernel, lean_kernel
from xclust._kernels.runtime.lanes import prefetch, squared
from xclust._kernels.runtime.threads import run_problems

TIE = 1e-11  # relative: rough distances this close may be in the wrong order, for up to 10**5 columns


class Points(NamedTuple):
    """A `Block` as kernels take it: always the same types, with empty vectors for absent ones."""

    x: np.ndarray
    weights: np.ndarray
    shift: np.ndarray
    factor: np.ndarray


def _read_only(array: np.ndarray) -> np.ndarray:
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


_ABSENT = _read_only(np.empty(0))


def points_of(block: Block) -> Points:
    members = block.x, block.weights, block.shift, block.factor
    return Points(*[_ABSENT if each is None else _read_only(each) for each in members])


def writeable(centers: np.ndarray) -> np.ndarray:
    """`centers` in the one layout that kernels are compiled for. `np.require` is slow to find them in it."""
    flags = centers.flags
    return centers if flags.c_contiguous and flags.writeable else centers.copy()


@exact_kernel
def points_from(points: Points, row: int) -> Points:
    """The points from `row` on, where a problem of a batch starts."""
    return Points(points.x[row:], points.weights[row:], points.shift[row:], points.factor[row:])


@exact_kernel
def shift_and_factor(points: Points, row: int) -> tuple[float, float]:
    return points.shift[row] if len(points.shift) else 0.0, points.factor[row] if len(points.factor) else 1.0


@exact_kernel
def fetch_row(points: Points, row: int) -> None:
    """Start bringing a row into the cache. Even a narrow one may lie across two lines."""
    prefetch(points.x, row * points.x.shape[1])
    prefetch(points.x, (row + 1) * points.x.shape[1] - 1)
    if len(points.factor):
        prefetch(points.factor, row)


@lean_kernel
def rough_distance(points: Points, row: int, center: np.ndarray) -> float:
    """The squared distance, summed in whatever order is fastest."""
    shift, factor = shift_and_factor(points, row)
    values, total = points.x[row], 0.0
    for column in range(len(center)):
        difference = point_entry(values[column], shift, factor) - center[column]
        total += difference * difference
    return total


@exact_kernel
def point_entry(value: float, shift: float, factor: float) -> float:
    return (value - shift) * factor


@exact_kernel
def ordered_sum_of(scratch: np.ndarray, width: int) -> float:
    """`Backend.ordered_sum` of the first `width` entries."""
    while width > IN_TURN:
        half = width // 2
        near, far = scratch[:half], scratch[width - half : width]
        for column in range(half):
            near[column] += far[column]
        width -= half
    total = 0.0
    for column in range(width):
        total += scratch[column]
    return total


@exact_kernel
def squared_distance(points: Points, row: int, center: np.ndarray, scratch: np.ndarray) -> float:
    """A row's squared distance, with the bits of the portable path. `scratch` has room for a row."""
    shift, factor = shift_and_factor(points, row)
    values, d = points.x[row], len(center)
    if d <= IN_TURN:
        total = 0.0
        for column in range(d):
            total += squared(point_entry(values[column], shift, factor) - center[column])
        return total
    half = d // 2  # the first halving, without storing both halves
    far, far_center = values[d - half :], center[d - half :]
    for column in range(half):
        near_part = point_entry(values[column], shift, factor) - center[column]
        far_part = point_entry(far[column], shift, factor) - far_center[column]
        scratch[column] = near_part * near_part + far_part * far_part
    scratch[half] = squared(point_entry(values[half], shift, factor) - center[half])
    return ordered_sum_of(scratch, d - half)


@exact_kernel
def nearer_of(
    points: Points, row: int, centers: np.ndarray, cluster: int, holder: int, held: float, scratch: np.ndarray
) -> tuple[int, float]:
    """Which centre the portable path prefers, and its rough distance. `held` is that of `holder`."""
    distance = rough_distance(points, row, centers[cluster])
    wins = distance < held
    if held * (1 - TIE) <= distance <= held * (1 + TIE):
        own = other = 0.0
        for each in (holder, cluster):  # a loop, so that the distance is compiled in once
            other, own = own, squared_distance(points, row, centers[each], scratch)
        wins = own < other or (own == other and cluster < holder)
    return (cluster, distance) if wins else (holder, held)


@exact_kernel
def _fill_costs(
    points: Points, stride: int, centers: np.ndarray, labels: np.ndarray, replicates: np.ndarray,
    costs: np.ndarray, scratch: np.ndarray, start: int, stop: int,
) -> None:  # fmt: skip
    """Write the rows' costs. Without `labels`, every row takes the first centre."""
    step = max(1, 8192 // centers.shape[2])  # rows that stay in the cache from one replicate to the next
    for base in range(start, stop, step):
        for position, replicate in enumerate(replicates):
            own = points_from(points, replicate * stride)
            for row in range(base, min(base + step, stop)):
                center = centers[replicate, labels[replicate, row] if len(labels) else 0]
                costs[position, row] = squared_distance(own, row, center, scratch)


def row_costs(block: Block, centers: np.ndarray, labels: np.ndarray | None, active: Active) -> np.ndarray:
    points, n, d = points_of(block), block.length, block.x.shape[1]
    costs = np.empty((len(active), n))
    known = np.empty((0, 0), np.int32) if labels is None else labels
    shared = points, block.stride, writeable(centers), known

    def fill(group: slice, start: int, stop: int) -> None:
        _fill_costs(*shared, active.host[group], costs[group], np.empty(d), start, stop)

    run_problems(fill, len(active), n, block.segments > 0, costs.size * (d / 2 + 10))
    return costs


def adapt(x: np.ndarray) -> np.ndarray:
    return np.require(x, working_float(x), ("C", "A"))


@exact_kernel
def _raise_sizes(x: np.ndarray, sizes: np.ndarray, start: int, stop: int) -> None:
    """Raise each column's size. Floats' bits, less the sign, are in order of magnitude, with NaN last."""
    unsigned = np.iinfo(x.dtype).max
    for problem in range(len(x)):
        own = sizes[problem]
        for row in range(start, stop):
            values = x[problem, row]
            for column in range(len(own)):
                own[column] = max(own[column], x.dtype.type(values[column] & unsigned))


def segment_sizes(x: np.ndarray, count: int) -> np.ndarray:
    bits = points_of(Block(x)).x.view(f"i{x.itemsize}").reshape(count, -1, x.shape[1])
    sizes, lock = np.zeros((count, x.shape[1]), bits.dtype), Lock()

    def scan(group: slice, start: int, stop: int) -> None:
        own = np.zeros_like(sizes[group])
        _raise_sizes(bits[group], own, start, stop)
        with lock:
            np.maximum(sizes[group], own, out=sizes[group])

    run_problems(scan, count, bits.shape[1], True, x.size / 2 + 5 * len(x))
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return sizes.view(x.dtype).astype(np.float64)
