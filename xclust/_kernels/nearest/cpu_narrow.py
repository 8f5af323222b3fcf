"""Nearest centres for rows of few columns, where a score costs no more than a bound for each centre would.

Among enough centres, each row keeps one number: its lead, by which its own centre is surely nearer than any
other. Moves of the centres wear that away, and only then is the row scored again (Hamerly, "Making k-means
even faster", 2010).
"""

from typing import Any, NamedTuple

import numpy as np

from xclust._kernels.costs.cpu import Points, nearer_of
from xclust._kernels.nearest.cpu_codes import Coded, blank_codes
from xclust._kernels.nearest.cpu_panels import Bounds, pack_panel, segment
from xclust._kernels.runtime import lanes
from xclust._kernels.runtime.cache import lean_kernel
from xclust._kernels.runtime.lanes import LANES, add_pair_products, load, repeat, store

LEADS_FROM = 64  # centres: with fewer, gathering a row into a panel costs as much as it saves
_USUAL_WIDTH = 4  # pairs, as in a product quantiser: as a constant it unrolls the loops, and saves an eighth
_STRETCH = 64  # panels, which stay in the cache from one replicate to the next


class Scratch(NamedTuple):
    minima: np.ndarray  # (lines, lanes)
    ranked: np.ndarray  # each lane's best score plus its row's slack, its runner-up, and its lead
    found: np.ndarray
    listed: np.ndarray  # the rows of a stretch that are to be scored
    panel: Coded  # some of those
    row: np.ndarray


def new_scratch(padded_k: int, d: int) -> Scratch:
    floats, panel = (
        lanes.aligned_zeros((3 + padded_k // 4, LANES), np.float32),
        blank_codes(LANES, (d + 1) // 2),
    )
    listed = np.empty(_STRETCH * LANES, np.uint64)  # unsigned, so that numba does not test for a negative
    return Scratch(floats[3:], floats[:3], np.empty(LANES, np.int32), listed, panel, np.empty(d))


@lean_kernel
def pack_in_place(pairs: np.ndarray, panel: np.ndarray, start: int, stop: int) -> None:
    """Turn each of a range of panels from (lanes, pairs) into (pairs, lanes). `panel` is scratch."""
    width = pairs.shape[1]
    for base in range(start * LANES, stop * LANES, LANES):
        pack_panel(pairs, base, panel)
        for pair in range(width):
            store(pairs, base * width + pair * LANES, load(panel, pair * LANES))


@lean_kernel
def _add_products(sums: Any, column: int, pairs: np.ndarray, at: int, width: int) -> Any:
    """Those of one pair of columns with a line of centres."""
    return (
        add_pair_products(sums[0], column, repeat(pairs, at)),
        add_pair_products(sums[1], column, repeat(pairs, at + width)),
        add_pair_products(sums[2], column, repeat(pairs, at + 2 * width)),
        add_pair_products(sums[3], column, repeat(pairs, at + 3 * width)),
    )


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
def _rank_panel(rows: Coded, base: int, centers: Coded, first: int, minima: np.ndarray, width: int) -> Any:
    """As `_compete` over all centres, at half the cost. `minima` gets the best score of each line.

    The centres stand in lines of four. The best is in the best line and the best file, and any other is
    outside one of the two. So only the lines' and the files' least scores need to compete.
    """
    pairs, far = centers.pairs, lanes.floats(np.inf)
    steps, zero = lanes.subtract(lanes.floats(0.0), load(rows.step, base)), lanes.ints(0)
    lines = files = (far, far, zero)
    least_a = least_b = least_c = least_d = far
    for line in range(len(minima)):
        center = first + 4 * line
        sums = _add_products(
            (zero, zero, zero, zero), load(rows.pairs, base * width), pairs, center * width, width
        )
        for pair in range(1, width):
            column = load(rows.pairs, base * width + pair * LANES)
            sums = _add_products(sums, column, pairs, center * width + pair, width)
        a, b, c, d = sums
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
def _settle(
    points: Points, row: int, lane: int, exact: np.ndarray, slack: np.ndarray, widest: float, scratch: Scratch
) -> None:
    """Unless the best centre's own `slack` settles a lane, measure the way to each line that may win."""
    best, second = scratch.ranked[0, lane], scratch.ranked[1, lane]
    # Among equal best scores, the best line and file may meet at a centre that has none.
    limit = best + (widest if second <= best else slack[scratch.found[lane]])
    if second <= limit:
        winner, least = np.int64(-1), np.inf
        for line in range(len(scratch.minima)):
            if scratch.minima[line, lane] <= limit:
                for cluster in range(4 * line, min(4 * line + 4, len(exact))):
                    winner, least = nearer_of(points, row, exact, cluster, winner, least, scratch.row)
        scratch.found[lane] = winner


@lean_kernel
def _list_open(
    leads: np.ndarray, drift: np.ndarray, labels: np.ndarray, start: int, stop: int, listed: np.ndarray
) -> int:
    """Take the latest moves off the rows' leads. Returns how many have none left."""
    count, most = 0, _greatest(drift)
    for row in range(np.uint64(start), np.uint64(stop)):
        worn = drift[np.uint32(max(labels[row], 0))] + most
        leads[row] = leads[row] * np.float32(1 - 1e-6) - worn * np.float32(1 + 1e-6)
        listed[np.uint64(count)] = row
        count += leads[row] <= 0
    return count


@lean_kernel
def _greatest(values: np.ndarray) -> np.float32:
    most = np.float32(0)
    for value in values:
        most = max(most, value)
    return most


@lean_kernel
def _gather(rows: Coded, listed: np.ndarray, panel: Coded, width: int) -> None:
    for lane in range(np.uint64(len(listed))):
        row = listed[lane]
        at = np.int64(row) // LANES * LANES * width + np.int64(row) % LANES
        for pair in range(width):
            panel.pairs.flat[np.uint64(pair * LANES) + lane] = rows.pairs.flat[np.uint64(at + pair * LANES)]
        panel.step[lane], panel.low[lane], panel.slack[lane] = rows.step[row], rows.low[row], rows.slack[row]


@lean_kernel
def _scatter(listed: np.ndarray, scratch: Scratch, labels: np.ndarray, leads: np.ndarray) -> None:
    for lane in range(np.uint64(len(listed))):
        row = listed[lane]
        labels[row], leads[row] = scratch.found[lane], scratch.ranked[2, lane]


@lean_kernel
def _lead(own: float, other: float, low: float) -> Any:
    """From an upper bound on the score of a row's own centre, and a lower one on any other's."""
    near, far = lanes.add(own, low), lanes.maximum(lanes.add(other, low), lanes.floats(0.0))
    return lanes.subtract(
        lanes.square_root(lanes.multiply(far, lanes.floats(1.999998))),
        lanes.square_root(lanes.multiply(near, lanes.floats(2.000002))),
    )


@lean_kernel
def search_narrow(
    all_points: Points, all_rows: Coded, stride: int, exact: np.ndarray, centers: Coded, current: np.ndarray,
    previous: np.ndarray, replicates: np.ndarray, bounds: Bounds, scratch: Scratch, start: int, stop: int,
) -> None:  # fmt: skip
    """As `search_panels`, on rows packed in place. `bounds.upper` has the leads, if any are kept."""
    n, bounded, listed = current.shape[1], len(bounds.upper) > 0, scratch.listed
    width = all_rows.pairs.shape[1]
    for stretch in range(start * LANES, stop * LANES, _STRETCH * LANES):
        end = min(n, stop * LANES, stretch + _STRETCH * LANES)
        for replicate in replicates:
            points, rows = segment(all_points, all_rows, replicate, stride)
            labels, first, count = current[replicate], replicate * 4 * len(scratch.minima), end - stretch
            slack = centers.slack[first : first + exact.shape[1]]
            widest, before = _greatest(slack), previous[replicate]
            for row in range(np.uint64(stretch), np.uint64(end)):
                before[row] = labels[row]
            if bounded:
                count = _list_open(
                    bounds.upper[replicate], bounds.drift[0, replicate], labels, stretch, end, listed
                )
            for place in range(0, count, LANES):
                panel, base, filled = rows, stretch + place, min(LANES, count - place)
                if bounded:
                    if width == _USUAL_WIDTH:
                        _gather(rows, listed[place : place + filled], scratch.panel, _USUAL_WIDTH)
                    else:
                        _gather(rows, listed[place : place + filled], scratch.panel, width)
                    panel, base = scratch.panel, 0
                if width == _USUAL_WIDTH:
                    best, second, label = _rank_panel(
                        panel, base, centers, first, scratch.minima, _USUAL_WIDTH
                    )
                else:
                    best, second, label = _rank_panel(panel, base, centers, first, scratch.minima, width)
                best = lanes.add(best, load(panel.slack, base))
                highest = lanes.add(best, lanes.floats(widest))
                doubts = lanes.mask_at_most(second, highest)
                if not bounded and filled == LANES and not doubts:
                    store(labels, base, label)
                    continue
                store(scratch.found, 0, label)
                store(scratch.ranked, 0, best)
                store(scratch.ranked, LANES, second)
                if bounded:
                    store(scratch.ranked, 2 * LANES, _lead(highest, second, load(panel.low, base)))
                doubts &= (1 << filled) - 1
                while doubts:
                    lane = lanes.first_lane(doubts)
                    doubts &= doubts - 1
                    own: Any = np.int64(listed[place + lane]) if bounded else base + lane
                    _settle(points, own, lane, exact[replicate], slack, widest, scratch)
                if bounded:
                    _scatter(listed[place : place + filled], scratch, labels, bounds.upper[replicate])
                else:
                    for lane in range(filled):
                        labels[base + lane] = scratch.found[lane]
