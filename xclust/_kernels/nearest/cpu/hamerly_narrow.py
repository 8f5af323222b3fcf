"""Nearest centres for rows of few columns, where a score costs no more than a bound for each centre would.

Among enough centres, each row keeps one number: its lead, by which its own centre is surely nearer than any
other. Moves of the centres wear that away, and only then is the row scored again (Hamerly, "Making k-means
even faster", 2010).
"""

from typing import Any, NamedTuple

import numpy as np

from xclust._kernels.costs.cpu import Points, fetch_row, nearer_of
from xclust._kernels.nearest.cpu.coding import Coded, blank_codes, codes_from
from xclust._kernels.nearest.cpu.elkan import PanelBounds, pack_panel, segment
from xclust._kernels.nearest.cpu.narrow_scores import (
    USUAL_WIDTH,
    ScoreGrid,
    new_grid,
    rank_panel,
    scale_minima,
    set_biases,
)
from xclust._kernels.runtime import lanes
from xclust._kernels.runtime.jit import lean_kernel, unrolled
from xclust._kernels.runtime.lanes import LANES, load, store

LEADS_FROM = 64  # centres: with fewer, gathering a row into a panel costs as much as it saves
_STRETCH = 64  # panels, which stay in the cache from one replicate to the next


class NarrowScratch(NamedTuple):
    grid: ScoreGrid
    ranked: np.ndarray  # each lane's best score plus its row's slack, its runner-up, and its lead
    found: np.ndarray
    listed: np.ndarray  # the rows of a stretch that are to be scored
    panel: Coded  # some of those
    row: np.ndarray


def new_scratch(padded_k: int, d: int) -> NarrowScratch:
    ranked, panel = np.empty((3, LANES), np.float32), blank_codes(LANES, (d + 1) // 2)
    listed = np.empty(_STRETCH * LANES, np.uint64)  # unsigned, so that numba does not test for a negative
    return NarrowScratch(new_grid(padded_k), ranked, np.empty(LANES, np.int32), listed, panel, np.empty(d))


@lean_kernel
def pack_in_place(pairs: np.ndarray, panel: np.ndarray, start: int, stop: int) -> None:
    """Turn each of a range of panels from (lanes, pairs) into (pairs, lanes), negated. `panel` is scratch."""
    width = pairs.shape[1]
    for base in range(start * LANES, stop * LANES, LANES):
        pack_panel(pairs, base, panel)
        for pair in range(width):
            store(pairs, base * width + pair * LANES, lanes.negate_pairs(load(panel, pair * LANES)))


@lean_kernel
def _settle(
    points: Points,
    row: int,
    lane: int,
    exact: np.ndarray,
    slack: np.ndarray,
    widest: float,
    scratch: NarrowScratch,
) -> None:
    """Unless the best centre's own `slack` settles a lane, measure the way to each centre that may win."""
    best, second = scratch.ranked[0, lane], scratch.ranked[1, lane]
    # Among equal best scores, the best line and file may meet at a centre that has none.
    limit = best + (widest if second <= best else slack[scratch.found[lane]])
    if second <= limit:
        fetch_row(points, row)
        lines, files = scratch.grid.lines, scratch.grid.files
        winner, least, near_files = np.int64(-1), np.inf, 0
        for file in range(len(files)):
            near_files |= (files[file, lane] <= limit) << file
        for line in range(len(lines)):
            if lines[line, lane] <= limit:
                first = line * len(files)
                left = near_files & ((1 << min(len(files), len(exact) - first)) - 1)
                while left:
                    cluster, left = first + lanes.first_lane(left), left & (left - 1)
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
    # Apart, and from masks: a CPU may hold back each load until it knows where earlier stores go.
    for base in range(start, stop, LANES):
        spent = lanes.mask_at_most(load(leads, base), lanes.floats(0.0))
        spent &= (1 << min(LANES, stop - base)) - 1
        for lane in range(LANES):
            listed[np.uint64(count)] = base + lane
            count += spent >> lane & 1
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
def _scatter(listed: np.ndarray, scratch: NarrowScratch, labels: np.ndarray, leads: np.ndarray) -> None:
    for lane in range(np.uint64(len(listed))):
        row = listed[lane]
        labels[row], leads[row] = scratch.found[lane], scratch.ranked[2, lane]


@lean_kernel
def _lead(own: float, other: float, low: float) -> Any:
    """A row's lead, from an upper bound on its own centre's score and a lower bound on any other's."""
    near, far = lanes.add(own, low), lanes.maximum(lanes.add(other, low), lanes.floats(0.0))
    return lanes.subtract(
        lanes.square_root(lanes.multiply(far, lanes.floats(1.999998))),
        lanes.square_root(lanes.multiply(near, lanes.floats(2.000002))),
    )


@unrolled
@lean_kernel
def search_narrow(
    all_points: Points, all_rows: Coded, stride: int, exact: np.ndarray, all_centers: Coded,
    current: np.ndarray, previous: np.ndarray, replicates: np.ndarray, bounds: PanelBounds,
    scratch: NarrowScratch, start: int, stop: int,
) -> None:  # fmt: skip
    """As `search_panels`, on rows packed in place. `bounds.upper` has the leads, if any are kept."""
    n, bounded, listed = current.shape[1], len(bounds.upper) > 0, scratch.listed
    width, k, grid = all_rows.pairs.shape[1], exact.shape[1], scratch.grid
    for stretch in range(start * LANES, stop * LANES, _STRETCH * LANES):
        end = min(n, min(stop * LANES, stretch + _STRETCH * LANES))
        for replicate in replicates:
            points, rows = segment(all_points, all_rows, replicate, stride)
            labels, count = current[replicate], end - stretch
            centers = codes_from(all_centers, replicate * len(grid.biases))
            slack, common = centers.slack[:k], set_biases(centers, k, grid.biases)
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
                    if width == USUAL_WIDTH:
                        _gather(rows, listed[place : place + filled], scratch.panel, USUAL_WIDTH)
                    else:
                        _gather(rows, listed[place : place + filled], scratch.panel, width)
                    panel, base = scratch.panel, 0
                best, second, label, unit = rank_panel(panel, base, centers, common, grid)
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
                if doubts:
                    scale_minima(grid, unit)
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
