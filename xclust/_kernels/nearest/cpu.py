"""Nearest centres on a CPU: what the kernels are given, and how they are split among threads."""

import numpy as np

from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.costs.cpu import Points, points_of
from xclust._kernels.nearest import cpu_codes, cpu_panels
from xclust._kernels.nearest.cpu_many import BlockSearch
from xclust._kernels.nearest.cpu_narrow import pack_in_place, search_narrow
from xclust._kernels.runtime.cache import mark_compiled
from xclust._kernels.runtime.lanes import LANES, aligned_zeros
from xclust._kernels.runtime.threads import run_ranges
from xclust._kernels.state import HEADROOM, MANY_CENTERS, WIDE, Assignment, Frame, search_job

BOUNDS_BUDGET = 256 << 20  # bytes: more would let larger jobs skip work, and break the bound on scratch


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class _Centers:
    """Coded centres, and Elkan's bounds if `bounded`."""

    def __init__(self, centers: np.ndarray, rows: cpu_codes.Coded, n: int, bounded: bool) -> None:
        replicates, k, d = centers.shape
        self.padded_k = _round_up(k, cpu_panels.CENTERS_AT_ONCE)
        self.coded = cpu_codes.blank_codes(replicates * self.padded_k, rows.pairs.shape[1])
        kept = replicates if bounded else 0
        self.last = np.zeros((kept, k, d))
        upper = np.zeros((kept, len(rows.step)), np.float32)
        upper[:, n:] = -np.inf  # rows that only pad the last panel are never open
        lower = aligned_zeros((kept, len(rows.step) // LANES, k, LANES), np.float32)
        self.bounds = cpu_panels.Bounds(upper, lower, np.zeros((2, replicates, self.padded_k), np.float32))


class PanelSearch:
    """Screens by int16 products, and settles the rows inside their error bound in float64."""

    def __init__(self, points: Points, origin: np.ndarray, scale: float) -> None:
        self.points, self.frame, (n, d) = points, (origin, scale), points.x.shape
        self.pairs = (d + 1) // 2
        self.rows = cpu_codes.blank_codes(
            _round_up(n, LANES), _round_up(self.pairs, LANES if d >= WIDE else 1)
        )
        codes = self.rows.pairs.view(np.int16)

        def encode(start: int, stop: int) -> None:
            ends = start * LANES, min(n, stop * LANES)
            cpu_codes.encode_rows(self.points, *self.frame, self.rows, codes, np.empty(d), *ends)
            if d < WIDE:
                pack_in_place(self.rows.pairs, np.empty((self.pairs, LANES), np.int32), start, stop)

        run_ranges(encode, len(codes) // LANES, n * (2 * d + 60))

    def assign(self, centers: np.ndarray, active: Active, labels: Assignment) -> None:
        (n, d), (replicates, k, _) = self.points.x.shape, centers.shape
        state = labels.cache
        if state is None:
            bounded = labels.may_cache and d >= WIDE and 4 * replicates * n * k <= BOUNDS_BUDGET
            state = _Centers(centers, self.rows, n, bounded)
            labels.cache = state if labels.may_cache else None
        codes = state.coded.pairs.view(np.int16)

        def encode(start: int, stop: int) -> None:
            chosen, drift = active.host[start:stop], state.bounds.drift
            cpu_codes.encode_centers(
                centers, state.last, *self.frame, state.coded, codes, drift, np.empty(d), chosen
            )

        run_ranges(encode, len(active), 2 * len(active) * k * d)
        shared = self.points, self.rows, centers, state.coded, active.host, labels.current, labels.previous

        def label(start: int, stop: int) -> None:
            if d < WIDE:
                search_narrow(*shared, np.empty(LANES, np.int32), np.empty(d), start, stop)
            else:
                scratch = cpu_panels.new_scratch(self.pairs, state.padded_k)
                cpu_panels.search_panels(*shared, state.bounds, scratch, start, stop)

        panels = len(self.rows.step) // LANES
        work = panels * (len(active) * (state.padded_k * (self.pairs + 6) + 30) + LANES * self.pairs)
        run_ranges(label, panels, work / (4 if len(state.last) else 1))


class CpuSearch:
    """Takes whichever search suits the number of centres, and encodes the rows only for that."""

    def __init__(self, block: Block, frame: Frame) -> None:
        self.arguments = points_of(block), np.array(frame.origin), frame.scale * HEADROOM
        self.searches: dict[bool, PanelSearch | BlockSearch] = {}

    def assign(self, centers: np.ndarray, active: Active, labels: Assignment) -> None:
        many = centers.shape[1] >= MANY_CENTERS
        if is_new := many not in self.searches:
            self.searches = {
                many: (BlockSearch if many else PanelSearch)(*self.arguments)
            }  # one working copy
        self.searches[many].assign(np.require(centers, requirements=("C", "W")), active, labels)
        if is_new:
            mark_compiled(search_job(self.arguments[0].x.itemsize == 4, *centers.shape[1:]))
