"""Nearest centres on a CPU: what the kernels are given, and how they are split among threads."""

from typing import Any

import numpy as np

from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.costs.cpu import Points, points_of, writeable
from xclust._kernels.nearest.cpu import coding, elkan, hamerly_narrow
from xclust._kernels.nearest.cpu.common_step import reaches_for
from xclust._kernels.nearest.cpu.hamerly import BlockSearch
from xclust._kernels.runtime.lanes import LANES, aligned_zeros
from xclust._kernels.runtime.threads import run_problems, run_ranges
from xclust._kernels.state import HEADROOM, WIDE, Assignment, Frame, goes_by_blocks

BOUNDS_BUDGET = 256 << 20  # bytes: more would let larger jobs skip work, and break the bound on scratch
_BOUNDS_FROM = 128  # columns: with fewer, scoring a whole panel is quicker than keeping Elkan's bounds


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class _Centers:
    """Coded centres, and if `bounded`, Elkan's bounds or the leads of narrow rows."""

    def __init__(self, centers: np.ndarray, rows: coding.Coded, n: int, bounded: bool) -> None:
        replicates, k, d = centers.shape
        self.padded_k = _round_up(k, elkan.CENTERS_AT_ONCE)
        self.coded = coding.blank_codes(replicates * self.padded_k, rows.pairs.shape[1])
        self.codes = self.coded.pairs.view(np.int16)
        self.idle: list[Any] = []  # threads' scratch, which a small job would take long to make for each pass
        kept = replicates if bounded else 0
        self.last = np.zeros((kept, k, d))
        upper = np.zeros((kept, _round_up(n, LANES)), np.float32)
        upper[:, n:] = -np.inf  # rows that only pad the last panel are never open
        lower = aligned_zeros((kept * (d >= WIDE), upper.shape[1] // LANES, k, LANES), np.float32)
        self.bounds = elkan.PanelBounds(upper, lower, np.zeros((2, replicates, self.padded_k), np.float32))


class PanelSearch:
    """Screens by int16 products, and settles the rows inside their error bound in float64."""

    def __init__(
        self, points: Points, origin: np.ndarray, scale: float, stride: int, centers: np.ndarray
    ) -> None:
        """`centers`, those of the first pass, only tell how fine the codes need be."""
        origins, (n, d) = np.atleast_2d(origin), points.x.shape
        self.points, self.stride, self.pairs = points, stride, (d + 1) // 2
        self.frame = origins, reaches_for(points, origins, centers), scale
        self.rows = coding.blank_codes(
            len(origins) * _round_up(stride or n, LANES), _round_up(self.pairs, LANES if d >= WIDE else 1)
        )
        codes = self.rows.pairs.view(np.int16)

        def encode(start: int, stop: int) -> None:
            coding.encode_rows(self.points, *self.frame, self.rows, codes, np.empty(d), start, stop)

        def pack(start: int, stop: int) -> None:
            hamerly_narrow.pack_in_place(
                self.rows.pairs, np.empty((self.pairs, LANES), np.int32), start, stop
            )

        run_ranges(encode, n, n * (2 * d + 60))
        if d < WIDE:
            run_ranges(pack, len(codes) // LANES, n * d)

    def assign(self, centers: np.ndarray, active: Active, labels: Assignment) -> None:
        n, (replicates, k, d) = labels.current.shape[1], centers.shape
        if d >= WIDE:
            pays = d >= _BOUNDS_FROM and 4 * replicates * n * k <= BOUNDS_BUDGET
        else:
            pays = k >= hamerly_narrow.LEADS_FROM
        state = labels.remembered(
            _Centers, lambda: _Centers(centers, self.rows, n, labels.may_cache and pays)
        )

        def encode(start: int, stop: int) -> None:
            chosen, drift = active.host[start:stop], state.bounds.drift
            coding.encode_centers(
                centers, state.last, *self.frame, state.coded, state.codes, drift, np.empty(d), chosen
            )

        run_ranges(encode, len(active), 2 * len(active) * k * d)
        shared = self.points, self.rows, self.stride, centers, state.coded, labels.current, labels.previous

        module, search = (
            (hamerly_narrow, hamerly_narrow.search_narrow) if d < WIDE else (elkan, elkan.search_panels)
        )

        def label(group: slice, start: int, stop: int) -> None:
            try:
                scratch = state.idle.pop()
            except IndexError:
                scratch = module.new_scratch(state.padded_k, d)
            search(*shared, active.host[group], state.bounds, scratch, start, stop)
            state.idle.append(scratch)

        panels, packings = -(-n // LANES), len(active) if self.stride else 1
        work = len(active) * (state.padded_k * (self.pairs + 6) + 30) + packings * LANES * self.pairs
        run_problems(
            label, len(active), panels, self.stride > 0, panels * work / (4 if len(state.last) else 1)
        )


class CpuSearch:
    """Takes whichever search suits the number of centres, and encodes the rows only for that."""

    def __init__(self, block: Block, frame: Frame) -> None:
        self.job, self.stride = (
            (points_of(block), np.array(frame.origin), frame.scale * HEADROOM),
            block.stride,
        )
        self.searches: dict[bool, PanelSearch | BlockSearch] = {}

    def assign(self, centers: np.ndarray, active: Active, labels: Assignment) -> None:
        k = 1 if self.stride else centers.shape[1]  # a batch always goes by panels
        centers = writeable(centers)
        many = goes_by_blocks(k, centers.shape[2])
        if many not in self.searches:  # there is only ever one working copy
            self.searches = {
                many: BlockSearch(*self.job) if many else PanelSearch(*self.job, self.stride, centers)
            }
        self.searches[many].assign(centers, active, labels)
