"""Nearest centres for panels of 16 rows, one row to a lane.

A score is `center.low - row · center`. With `row.low` added it is a lower bound on half the squared distance,
and with both slacks added too, an upper bound. Where Elkan's bounds are kept, a panel scores only the pairs
that they cannot rule out (Elkan, "Using the triangle inequality to accelerate k-means", 2003).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from xclust._kernels.costs.cpu import Points, nearer_of, points_from, rough_distance
from xclust._kernels.nearest.cpu.coding import Coded, codes_from
from xclust._kernels.nearest.cpu.scores import compete, score_of
from xclust._kernels.runtime import lanes
from xclust._kernels.runtime.jit import lean_kernel
from xclust._kernels.runtime.lanes import LANES, add_pair_products, load, repeat, store

CENTERS_AT_ONCE = 4
_STRETCH_BYTES = (
    1 << 17
)  # of rows, which stay in the second cache while each replicate's centres have the first


class PanelBounds(NamedTuple):
    """Distances in the frame's coordinates. Empty arrays mean that none are kept."""

    upper: np.ndarray  # (replicates, padded rows): to the row's own centre
    # (replicates, panels, k, lanes): to each other centre, plus that centre's drift so far. Adding the drift
    # when a bound is written saves rewriting every bound whenever centres move.
    lower: np.ndarray
    drift: np.ndarray


class PanelScratch(NamedTuple):
    panels: np.ndarray  # (panels, pairs, lanes): those of one stretch of rows
    packed: np.ndarray  # which of them are filled
    scores: np.ndarray  # (padded k, lanes), infinite where not computed
    live: np.ndarray  # the centres that have scores
    masks: np.ndarray  # for each of those, the lanes that need one
    best: np.ndarray
    label: np.ndarray
    row: np.ndarray


def new_scratch(padded_k: int, d: int) -> PanelScratch:
    pairs = (d + 1) // 2
    stretch = max(1, _STRETCH_BYTES // (4 * LANES * pairs))
    return PanelScratch(
        lanes.aligned_zeros((stretch, pairs, LANES), np.int32),
        np.empty(stretch, bool),
        lanes.aligned_zeros((padded_k, LANES), np.float32),
        np.empty(padded_k, np.int64),
        np.empty(padded_k, np.int64),
        np.empty(LANES, np.float32),
        np.empty(LANES, np.int32),
        np.empty(2 * pairs),
    )


@lean_kernel
def _score_all(
    row_steps: np.ndarray, panel: np.ndarray, centers: Coded, first: int, scores: np.ndarray
) -> None:
    width, pairs = centers.pairs.shape[1], centers.pairs
    steps = lanes.subtract(lanes.floats(0.0), load(row_steps, 0))
    cluster, padded_k = 0, len(scores)
    while cluster < padded_k:
        center = first + cluster
        a = b = c = d = e = f = g = h = lanes.ints(0)
        eight = lanes.have_wide_registers() and cluster + 8 <= padded_k  # more sums hide the latency
        for pair in range(len(panel)):
            column, at = load(panel, pair * LANES), center * width + pair
            a = add_pair_products(a, column, repeat(pairs, at))
            b = add_pair_products(b, column, repeat(pairs, at + width))
            c = add_pair_products(c, column, repeat(pairs, at + 2 * width))
            d = add_pair_products(d, column, repeat(pairs, at + 3 * width))
            if eight:
                e = add_pair_products(e, column, repeat(pairs, at + 4 * width))
                f = add_pair_products(f, column, repeat(pairs, at + 5 * width))
                g = add_pair_products(g, column, repeat(pairs, at + 6 * width))
                h = add_pair_products(h, column, repeat(pairs, at + 7 * width))
        _store_scores(a, steps, centers, center, scores, cluster)
        _store_scores(b, steps, centers, center + 1, scores, cluster + 1)
        _store_scores(c, steps, centers, center + 2, scores, cluster + 2)
        _store_scores(d, steps, centers, center + 3, scores, cluster + 3)
        if eight:
            _store_scores(e, steps, centers, center + 4, scores, cluster + 4)
            _store_scores(f, steps, centers, center + 5, scores, cluster + 5)
            _store_scores(g, steps, centers, center + 6, scores, cluster + 6)
            _store_scores(h, steps, centers, center + 7, scores, cluster + 7)
        cluster += 8 if eight else CENTERS_AT_ONCE


@lean_kernel
def _store_scores(
    products: int, steps: float, centers: Coded, center: int, scores: np.ndarray, cluster: int
) -> None:
    store(scores, cluster * LANES, score_of(products, steps, centers, center))


@lean_kernel
def _score_one(rows: Coded, row: int, centers: Coded, center: int) -> float:
    width = rows.pairs.shape[1]
    own, other, whole = row * width, center * width, width - width % (4 * LANES)
    a = b = c = d = lanes.ints(0)  # one sum would wait for its own last addition
    for pair in range(0, whole, 4 * LANES):
        a = add_pair_products(a, load(rows.pairs, own + pair), load(centers.pairs, other + pair))
        b = add_pair_products(b, load(rows.pairs, own + pair + 16), load(centers.pairs, other + pair + 16))
        c = add_pair_products(c, load(rows.pairs, own + pair + 32), load(centers.pairs, other + pair + 32))
        d = add_pair_products(d, load(rows.pairs, own + pair + 48), load(centers.pairs, other + pair + 48))
    for pair in range(whole, width, LANES):
        a = add_pair_products(a, load(rows.pairs, own + pair), load(centers.pairs, other + pair))
    products = lanes.add_ints(lanes.add_ints(a, b), lanes.add_ints(c, d))
    return centers.low[center] - np.float32(lanes.total(products)) * centers.step[center] * rows.step[row]


@lean_kernel
def _upper_bound(score: float, rows: Coded, row: int, centers: Coded, center: int) -> float:
    return math.sqrt(2.000002 * (score + rows.low[row] + rows.slack[row] + centers.slack[center]))


@lean_kernel
def _shortlist(
    bounds: PanelBounds, replicate: int, base: int, live: int, scratch: PanelScratch
) -> tuple[int, int, int]:
    """Keep the live centres that some row may be nearest to. Returns their count, those rows, the pairs."""
    upper = load(bounds.upper[replicate], base)
    lower, drift = bounds.lower[replicate, base // LANES], bounds.drift[1, replicate]
    kept = open_rows = pairs = 0
    for position in range(live):
        cluster = scratch.live[position]
        mask = lanes.mask_at_most(lanes.subtract(load(lower, cluster * LANES), repeat(drift, cluster)), upper)
        scratch.live[kept], scratch.masks[kept] = cluster, mask
        kept += mask != 0
        open_rows |= mask
        pairs += lanes.count_lanes(mask)
    return kept, open_rows, pairs


@lean_kernel
def _score_open_pairs(
    rows: Coded,
    base: int,
    centers: Coded,
    first: int,
    labels: np.ndarray,
    bounds: PanelBounds,
    replicate: int,
    scratch: PanelScratch,
) -> tuple[int, int]:
    """Score the open pairs. Returns the live centres' count (-1 if scoring all is cheaper), and the rows."""
    upper, width = bounds.upper[replicate], rows.pairs.shape[1]
    for row in range(base, min(base + LANES, len(labels))):
        upper[row] = (upper[row] + bounds.drift[0, replicate, labels[row]]) * (1 + 2e-7)
    _revive(bounds.lower.shape[2], scratch.live)
    live, open_rows, pairs = _shortlist(bounds, replicate, base, bounds.lower.shape[2], scratch)
    # In cycles, roughly: about 70% of the pairs survive the tightening, and a lone score wastes lanes.
    if (0.7 * pairs + lanes.count_lanes(open_rows)) * (width / 6 + 25) > len(scratch.scores) * (width + 30):
        return -1, 0
    _tighten(rows, base, centers, first, labels, upper, open_rows, scratch)
    live, open_rows, _ = _shortlist(bounds, replicate, base, live, scratch)
    _score_shortlist(rows, base, centers, first, live, scratch)
    return _list_own_centers(labels, base, open_rows, live, scratch), open_rows


@lean_kernel
def _tighten(
    rows: Coded, base: int, centers: Coded, first: int, labels: np.ndarray, upper: np.ndarray, mask: int,
    scratch: PanelScratch,
) -> None:  # fmt: skip
    """Score the rows in `mask` against their own centres, which often closes their other pairs."""
    while mask:
        lane = lanes.first_lane(mask)
        mask &= mask - 1
        own = first + labels[base + lane]
        scratch.best[lane] = _score_one(rows, base + lane, centers, own)
        upper[base + lane] = _upper_bound(scratch.best[lane], rows, base + lane, centers, own)


@lean_kernel
def _score_shortlist(
    rows: Coded, base: int, centers: Coded, first: int, live: int, scratch: PanelScratch
) -> None:
    for position in range(live):
        cluster, mask = scratch.live[position], scratch.masks[position]
        store(scratch.scores, cluster * LANES, lanes.floats(np.inf))
        while mask:
            lane = lanes.first_lane(mask)
            mask &= mask - 1
            scratch.scores[cluster, lane] = _score_one(rows, base + lane, centers, first + cluster)


@lean_kernel
def _list_own_centers(labels: np.ndarray, base: int, mask: int, live: int, scratch: PanelScratch) -> int:
    """Let the scores from `_tighten` compete too. Returns the live centres' new count."""
    while mask:
        lane = lanes.first_lane(mask)
        mask &= mask - 1
        cluster, position = labels[base + lane], 0
        while position < live and scratch.live[position] != cluster:
            position += 1
        if position == live:
            scratch.live[live] = cluster
            live += 1
            store(scratch.scores, cluster * LANES, lanes.floats(np.inf))
        scratch.scores[cluster, lane] = scratch.best[lane]
    return live


@lean_kernel
def _rank(live: int, row_slack: float, centers: Coded, first: int, scratch: PanelScratch) -> int:
    """Note each lane's best score and centre. Returns the lanes whose runner-up is within the slacks."""
    best = second = slack = lanes.floats(np.inf)
    label = lanes.ints(0)
    for position in range(live):
        cluster = scratch.live[position]
        score = load(scratch.scores, cluster * LANES)
        slack = lanes.floats_where_less(score, best, repeat(centers.slack, first + cluster), slack)
        best, second, label = compete(score, cluster, (best, second, label))
    store(scratch.best, 0, best)
    store(scratch.label, 0, label)
    return lanes.mask_at_most(second, lanes.add(best, lanes.add(row_slack, slack)))


@lean_kernel
def _settle(
    points: Points, row: int, exact: np.ndarray, limit: float, live: int, scratch: PanelScratch
) -> int:
    """The nearest of the centres that score at most `limit`, by direct differences."""
    lane = row % LANES
    winner: Any = np.int64(scratch.label[lane])
    least = -1.0
    for position in range(live):
        cluster = scratch.live[position]
        if scratch.scores[cluster, lane] <= limit and cluster != scratch.label[lane]:
            if least < 0:
                least = rough_distance(points, row, exact[winner])
            winner, least = nearer_of(points, row, exact, cluster, winner, least, scratch.row)
    return winner


@lean_kernel
def _record(
    rows: Coded,
    base: int,
    centers: Coded,
    first: int,
    scored: int,
    live: int,
    bounds: PanelBounds,
    replicate: int,
    scratch: PanelScratch,
) -> None:
    """Turn the scores of the `scored` lanes into bounds."""
    lower, drift = bounds.lower[replicate, base // LANES], bounds.drift[1, replicate]
    zero, infinity, low = lanes.floats(0.0), lanes.floats(np.inf), load(rows.low, base)
    for position in range(live):
        cluster = scratch.live[position]
        score = load(scratch.scores, cluster * LANES)
        half = lanes.maximum(lanes.add(score, low), zero)
        bound = lanes.add(lanes.square_root(lanes.add(half, half)), repeat(drift, cluster))
        bound = lanes.multiply(bound, lanes.floats(1 - 5e-7))
        store(
            lower,
            cluster * LANES,
            lanes.floats_where_less(score, infinity, bound, load(lower, cluster * LANES)),
        )
    while scored:
        lane = lanes.first_lane(scored)
        scored &= scored - 1
        cluster, row = scratch.label[lane], base + lane
        bounds.upper[replicate, row] = _upper_bound(
            scratch.scores[cluster, lane], rows, row, centers, first + cluster
        )
        lower[cluster, lane] = np.inf


@lean_kernel
def _decide(
    points: Points, rows: Coded, base: int, exact: np.ndarray, centers: Coded, first: int, scored: int,
    live: int, labels: np.ndarray, scratch: PanelScratch,
) -> None:  # fmt: skip
    """Label the `scored` lanes by the scores of the live centres."""
    doubts = scored & _rank(live, load(rows.slack, base), centers, first, scratch)
    while doubts:
        lane = lanes.first_lane(doubts)
        doubts &= doubts - 1
        limit = scratch.best[lane] + rows.slack[base + lane] + centers.slack[first + scratch.label[lane]]
        scratch.label[lane] = _settle(points, base + lane, exact, limit, live, scratch)
    while scored:
        lane = lanes.first_lane(scored)
        scored &= scored - 1
        labels[base + lane] = scratch.label[lane]


@lean_kernel
def segment(points: Points, rows: Coded, replicate: int, stride: int) -> tuple[Points, Coded]:
    """A replicate's own rows, and their codes, which start a new panel."""
    return points_from(points, replicate * stride), codes_from(rows, replicate * -(-stride // LANES) * LANES)


@lean_kernel
def search_panels(
    all_points: Points, all_rows: Coded, stride: int, exact: np.ndarray, centers: Coded, current: np.ndarray,
    previous: np.ndarray, replicates: np.ndarray, bounds: PanelBounds, scratch: PanelScratch,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Label the rows of panels `start` to `stop`. `exact` has the centres, and `centers` their codes."""
    n, k, bounded = current.shape[1], exact.shape[1], len(bounds.upper) > 0
    for stretch in range(start, stop, len(scratch.packed)):
        end = min(stop, stretch + len(scratch.packed))
        for replicate in replicates:
            for slot in range(end - stretch if stride or replicate == replicates[0] else 0):
                scratch.packed[slot] = False
            points, rows = segment(all_points, all_rows, replicate, stride)
            labels, before, first = current[replicate], previous[replicate], replicate * len(scratch.scores)
            for row in range(stretch * LANES, min(n, end * LANES)):
                before[np.uint64(row)] = labels[np.uint64(row)]
            for slot in range(end - stretch):
                base, live, scored = (stretch + slot) * LANES, -1, 0
                if bounded and labels[base] >= 0:
                    live, scored = _score_open_pairs(
                        rows, base, centers, first, labels, bounds, replicate, scratch
                    )
                if live < 0:
                    if not scratch.packed[slot]:
                        pack_panel(rows.pairs, base, scratch.panels[slot])
                        scratch.packed[slot] = True
                    _score_all(rows.step[base:], scratch.panels[slot], centers, first, scratch.scores)
                    _revive(k, scratch.live)
                    live, scored = k, (1 << min(LANES, n - base)) - 1
                if scored:
                    _decide(
                        points, rows, base, exact[replicate], centers, first, scored, live, labels, scratch
                    )
                if scored and bounded:
                    _record(rows, base, centers, first, scored, live, bounds, replicate, scratch)


@lean_kernel
def _revive(k: int, live: np.ndarray) -> None:
    for cluster in range(k):
        live[cluster] = cluster


@lean_kernel
def pack_panel(pairs: np.ndarray, base: int, panel: np.ndarray) -> None:
    for pair in range(len(panel)):
        for lane in range(LANES):
            panel[pair, lane] = pairs[np.uint64(base + lane), pair]
