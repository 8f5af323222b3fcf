"""Rows as numba's kernels read them, and their distances to centres by direct differences."""

from typing import NamedTuple

import numpy as np

from xclust._backends import working_float
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.runtime.cache import lean_kernel
from xclust._kernels.runtime.threads import run_ranges


class Points(NamedTuple):
    """A `Block` as kernels take it: always the same types, with empty vectors for absent ones."""

    x: np.ndarray
    weights: np.ndarray
    shift: np.ndarray
    factor: np.ndarray


def points_of(block: Block) -> Points:
    def read_only(array: np.ndarray | None) -> np.ndarray:
        view = np.empty(0) if array is None else np.ascontiguousarray(array).view()
        view.flags.writeable = False
        return view

    return Points(*map(read_only, (block.x, block.weights, block.shift, block.factor)))


@lean_kernel
def shift_and_factor(points: Points, row: int) -> tuple[float, float]:
    return points.shift[row] if len(points.shift) else 0.0, points.factor[row] if len(points.factor) else 1.0


@lean_kernel
def squared_distance(points: Points, row: int, center: np.ndarray) -> float:
    shift, factor = shift_and_factor(points, row)
    values, total = points.x[row], 0.0
    for column in range(len(center)):
        difference = (values[column] - shift) * factor - center[column]
        total += difference * difference
    return total


@lean_kernel
def _fill_costs(
    points: Points,
    centers: np.ndarray,
    labels: np.ndarray,
    replicates: np.ndarray,
    costs: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Without `labels`, every row takes the first centre."""
    step = max(1, 8192 // centers.shape[2])  # rows that stay in the cache from one replicate to the next
    for base in range(start, stop, step):
        for position, replicate in enumerate(replicates):
            for row in range(base, min(base + step, stop)):
                center = centers[replicate, labels[replicate, row] if len(labels) else 0]
                costs[position, row] = squared_distance(points, row, center)


def row_costs(block: Block, centers: np.ndarray, labels: np.ndarray | None, active: Active) -> np.ndarray:
    points, (n, d) = points_of(block), block.x.shape
    costs = np.empty((len(active), n))
    known = np.empty((0, 0), np.int32) if labels is None else labels
    shared = (points, np.require(centers, requirements=("C", "W")), known, active.host, costs)
    run_ranges(lambda start, stop: _fill_costs(*shared, start, stop), n, costs.size * (d / 2 + 10))
    return costs


def adapt(x: np.ndarray) -> np.ndarray:
    return np.require(x, working_float(x), ("C", "A"))
