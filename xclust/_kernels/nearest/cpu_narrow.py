"""Nearest centres for rows of few columns, where a score costs no more than looking at a bound would."""

from typing import Any

import numpy as np

from xclust._kernels.costs.cpu import Points, nearer_of
from xclust._kernels.nearest.cpu_codes import Coded
from xclust._kernels.nearest.cpu_panels import pack_panel, segment
from xclust._kernels.runtime import lanes
from xclust._kernels.runtime.cache import lean_kernel
from xclust._kernels.runtime.lanes import LANES, add_pair_products, load, repeat, store

_STRETCH = 16  # panels, which stay in the first cache from one replicate to the next


@lean_kernel
def pack_in_place(pairs: np.ndarray, panel: np.ndarray, start: int, stop: int) -> None:
    """Turn each of a range of panels from (lanes, pairs) into (pairs, lanes). `panel` is scratch."""
    width = pairs.shape[1]
    for base in range(start * LANES, stop * LANES, LANES):
        pack_panel(pairs, base, panel)
        for pair in range(width):
            store(pairs, base * width + pair * LANES, load(panel, pair * LANES))


@lean_kernel
def _compete(products: int, steps: float, centers: Coded, center: int, standing: Any) -> Any:
    """The lanes' best score, runner-up, best centre and its slack, after one more centre."""
    best, second, label, slack = standing
    scaled = lanes.multiply(lanes.to_floats(products), repeat(centers.step, center))
    score = lanes.multiply_add(scaled, steps, repeat(centers.low, center))
    return (
        lanes.minimum(best, score),
        lanes.minimum(second, lanes.maximum(best, score)),
        lanes.ints_where_less(score, best, lanes.ints(center), label),
        lanes.floats_where_less(score, best, repeat(centers.slack, center), slack),
    )


@lean_kernel
def _rank_panel(rows: Coded, base: int, centers: Coded, first: int, padded_k: int) -> Any:
    width, pairs, far = rows.pairs.shape[1], centers.pairs, lanes.floats(np.inf)
    steps, standing = lanes.subtract(lanes.floats(0.0), load(rows.step, base)), (far, far, lanes.ints(0), far)
    for center in range(first, first + padded_k, 4):
        a = b = c = d = lanes.ints(0)
        for pair in range(width):
            column, at = load(rows.pairs, base * width + pair * LANES), center * width + pair
            a = add_pair_products(a, column, repeat(pairs, at))
            b = add_pair_products(b, column, repeat(pairs, at + width))
            c = add_pair_products(c, column, repeat(pairs, at + 2 * width))
            d = add_pair_products(d, column, repeat(pairs, at + 3 * width))
        standing = _compete(b, steps, centers, center + 1, _compete(a, steps, centers, center, standing))
        standing = _compete(d, steps, centers, center + 3, _compete(c, steps, centers, center + 2, standing))
    return standing


@lean_kernel
def _nearest_of_all(points: Points, row: int, centers: np.ndarray, scratch: np.ndarray) -> int:
    winner, least = np.int64(-1), np.inf
    for cluster in range(len(centers)):
        winner, least = nearer_of(points, row, centers, cluster, winner, least, scratch)
    return int(winner)


@lean_kernel
def search_narrow(
    all_points: Points, all_rows: Coded, stride: int, exact: np.ndarray, centers: Coded, current: np.ndarray,
    previous: np.ndarray, replicates: np.ndarray, found: np.ndarray, scratch: np.ndarray,
    start: int, stop: int,
) -> None:  # fmt: skip
    """As `search_panels`, on rows packed in place. `found` and `scratch` have room for a panel and a row."""
    n, padded_k = current.shape[1], len(centers.step) // len(exact)
    for stretch in range(start, stop, _STRETCH):
        for replicate in replicates:
            points, rows = segment(all_points, all_rows, replicate, stride)
            labels, before, first = current[replicate], previous[replicate], replicate * padded_k
            for base in range(stretch * LANES, min(stop, stretch + _STRETCH) * LANES, LANES):
                best, second, label, slack = _rank_panel(rows, base, centers, first, padded_k)
                label, count = lanes.add_ints(label, lanes.ints(-first)), min(LANES, n - base)
                doubts = lanes.mask_at_most(second, lanes.add(best, lanes.add(load(rows.slack, base), slack)))
                if count == LANES and not doubts:
                    store(before, base, load(labels, base))
                    store(labels, base, label)
                    continue
                store(found, 0, label)
                for lane in range(count):
                    if doubts >> lane & 1:
                        found[lane] = _nearest_of_all(points, base + lane, exact[replicate], scratch)
                    before[base + lane], labels[base + lane] = labels[base + lane], found[lane]
