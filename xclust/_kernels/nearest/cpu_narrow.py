"""Nearest centres for rows of few columns, where a score costs no more than looking at a bound would."""

from typing import Any, NamedTuple

import numpy as np

from xclust._kernels.costs.cpu import Points, nearer_of
from xclust._kernels.nearest.cpu_codes import Coded
from xclust._kernels.nearest.cpu_panels import pack_panel, segment
from xclust._kernels.runtime import lanes
from xclust._kernels.runtime.cache import lean_kernel
from xclust._kernels.runtime.lanes import LANES, add_pair_products, load, repeat, store

_STRETCH = 16  # panels, which stay in the first cache from one replicate to the next


class Scratch(NamedTuple):
    minima: np.ndarray  # (lines, lanes)
    ranked: np.ndarray  # each lane's best score plus its row's slack, and its runner-up
    found: np.ndarray
    row: np.ndarray


def new_scratch(padded_k: int, d: int) -> Scratch:
    floats = lanes.aligned_zeros((2 + padded_k // 4, LANES), np.float32)
    return Scratch(floats[2:], floats[:2], np.empty(LANES, np.int32), np.empty(d))


@lean_kernel
def pack_in_place(pairs: np.ndarray, panel: np.ndarray, start: int, stop: int) -> None:
    """Turn each of a range of panels from (lanes, pairs) into (pairs, lanes). `panel` is scratch."""
    width = pairs.shape[1]
    for base in range(start * LANES, stop * LANES, LANES):
        pack_panel(pairs, base, panel)
        for pair in range(width):
            store(pairs, base * width + pair * LANES, load(panel, pair * LANES))


@lean_kernel
def _score(products: int, steps: float, centers: Coded, center: int) -> Any:
    scaled = lanes.multiply(lanes.to_floats(products), repeat(centers.step, center))
    return lanes.multiply_add(scaled, steps, repeat(centers.low, center))


@lean_kernel
def _compete(score: float, place: int, standing: Any) -> Any:
    """The lanes' best score, runner-up and best place, after one more."""
    best, second, label = standing
    return (
        lanes.minimum(best, score),
        lanes.minimum(second, lanes.maximum(best, score)),
        lanes.ints_where_less(score, best, lanes.ints(place), label),
    )


@lean_kernel
def _rank_panel(rows: Coded, base: int, centers: Coded, first: int, minima: np.ndarray) -> Any:
    """As `_compete` over all centres, at half the cost. `minima` gets the best score of each line.

    The centres stand in lines of four. The best is in the best line and the best file, and any other is
    outside one of the two. So only the lines' and the files' least scores need to compete.
    """
    width, pairs, far = rows.pairs.shape[1], centers.pairs, lanes.floats(np.inf)
    steps = lanes.subtract(lanes.floats(0.0), load(rows.step, base))
    lines = files = (far, far, lanes.ints(0))
    least_a = least_b = least_c = least_d = far
    for line in range(len(minima)):
        center = first + 4 * line
        a = b = c = d = lanes.ints(0)
        for pair in range(width):
            column, at = load(rows.pairs, base * width + pair * LANES), center * width + pair
            a = add_pair_products(a, column, repeat(pairs, at))
            b = add_pair_products(b, column, repeat(pairs, at + width))
            c = add_pair_products(c, column, repeat(pairs, at + 2 * width))
            d = add_pair_products(d, column, repeat(pairs, at + 3 * width))
        e, f = _score(a, steps, centers, center), _score(b, steps, centers, center + 1)
        g, h = _score(c, steps, centers, center + 2), _score(d, steps, centers, center + 3)
        least_a, least_b = lanes.minimum(least_a, e), lanes.minimum(least_b, f)
        least_c, least_d = lanes.minimum(least_c, g), lanes.minimum(least_d, h)
        least = lanes.minimum(lanes.minimum(e, f), lanes.minimum(g, h))
        store(minima, line * LANES, least)
        lines = _compete(least, 4 * line, lines)
    for file, least in enumerate((least_a, least_b, least_c, least_d)):
        files = _compete(least, file, files)
    return lines[0], lanes.minimum(lines[1], files[1]), lanes.add_ints(lines[2], files[2])


@lean_kernel
def _settle(points: Points, row: int, centers: np.ndarray, limit: float, scratch: Scratch) -> int:
    """The nearest centre in the lines whose best score is at most `limit`, by direct differences."""
    winner, least = np.int64(-1), np.inf
    for line in range(len(scratch.minima)):
        if scratch.minima[line, row % LANES] <= limit:
            for cluster in range(4 * line, min(4 * line + 4, len(centers))):
                winner, least = nearer_of(points, row, centers, cluster, winner, least, scratch.row)
    return int(winner)


@lean_kernel
def search_narrow(
    all_points: Points, all_rows: Coded, stride: int, exact: np.ndarray, centers: Coded, current: np.ndarray,
    previous: np.ndarray, replicates: np.ndarray, scratch: Scratch, start: int, stop: int,
) -> None:  # fmt: skip
    """As `search_panels`, on rows packed in place."""
    n, k, ranked = current.shape[1], exact.shape[1], scratch.ranked
    for stretch in range(start, stop, _STRETCH):
        for replicate in replicates:
            points, rows = segment(all_points, all_rows, replicate, stride)
            labels, before, first = (
                current[replicate],
                previous[replicate],
                replicate * 4 * len(scratch.minima),
            )
            widest = np.float32(0)  # finds the doubts; each is then held to its own centre's slack
            for cluster in range(k):
                widest = max(widest, centers.slack[first + cluster])
            for base in range(stretch * LANES, min(stop, stretch + _STRETCH) * LANES, LANES):
                best, second, label = _rank_panel(rows, base, centers, first, scratch.minima)
                best, count = lanes.add(best, load(rows.slack, base)), min(LANES, n - base)
                doubts = lanes.mask_at_most(second, lanes.add(best, lanes.floats(widest))) & (1 << count) - 1
                if count == LANES and not doubts:
                    store(before, base, load(labels, base))
                    store(labels, base, label)
                    continue
                store(scratch.found, 0, label)
                store(ranked, 0, best)
                store(ranked, LANES, second)
                while doubts:
                    lane = lanes.first_lane(doubts)
                    doubts &= doubts - 1
                    # Among equal best scores, the best line and file may meet at a centre that has none.
                    tied = ranked[1, lane] <= ranked[0, lane]
                    limit = ranked[0, lane] + (widest if tied else centers.slack[first + scratch.found[lane]])
                    if ranked[1, lane] <= limit:
                        scratch.found[lane] = _settle(points, base + lane, exact[replicate], limit, scratch)
                for lane in range(count):
                    before[base + lane], labels[base + lane] = labels[base + lane], scratch.found[lane]
