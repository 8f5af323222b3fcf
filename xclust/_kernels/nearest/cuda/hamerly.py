"""Bounds that spare most rows the screen late in a large run.

Each row keeps Hamerly's two bounds: above the distance to its own centre, and below that to any other. A few
centres move much farther than the rest and would wear the second away, so every row is scored against those.
See Hamerly, "Making k-means even faster", 2010.
"""

import torch
import triton.language as tl
from triton.language import constexpr, tensor

from xclust._data.segments import Active
from xclust._kernels.costs.cuda import row_tile, two_to
from xclust._kernels.nearest.cuda.halves import Halves, add_products, distance_above, distance_below
from xclust._kernels.runtime.launch import Stride, ceil_div, kernel
from xclust._kernels.state import Assignment

LEAST_WORK = 1 << 36  # products in a screen; a shorter one costs less than keeping bounds
IDLE_PASSES = 5  # at first nearly every row stays open
ROOMY = 160 * 1024  # bytes of shared memory, from which wide rows are loaded in three stages
_MOVERS_AT_ONCE = 128  # one tile of the tensor cores
_ROUNDING = constexpr(1e-6)  # a few float32 roundings, each of 6e-8


@kernel(fp64="centers last", i64="active", fp32="drift", i32="open_lengths", writes="last drift open_lengths")
def measure_drift(
    centers: tensor, last: tensor, d: tensor, k: tensor, active: tensor, exponent: tensor,
    drift: tensor, open_lengths: tensor,
    ROWS: constexpr, SPAN: constexpr,
) -> None:  # fmt: skip
    """Bound each centre's distance from `last`, which it then replaces. Empties the lists of open rows."""
    programs = tl.cdiv(k, ROWS)
    position = tl.program_id(0) // programs
    center = tl.program_id(0) % programs * ROWS + tl.arange(0, ROWS)
    starts = (tl.load(active + position) * k + center) * d
    squares = tl.zeros((ROWS, SPAN), tl.float64)
    for start in range(0, d, SPAN):
        columns = start + tl.arange(0, SPAN)
        places, inside = starts[:, None] + columns[None, :], (center < k)[:, None] & (columns < d)[None, :]
        now = tl.load(centers + places, inside, 0)
        move = (now - tl.load(last + places, inside, 0)) * two_to(exponent)
        squares += move * move
        tl.debug_barrier()  # another thread may hold the same place
        tl.store(last + places, now, inside)
    tl.store(drift + position * k + center, distance_above(tl.sum(squares, 1).to(tl.float32) / 2), center < k)
    tl.store(open_lengths + position, 0)


@kernel(
    fp16="row_values center_values",
    fp32="row_low row_slack center_low center_slack drift ranked_drift upper lower",
    i32="current previous open_rows open_lengths",
    i64="active ranked",
    writes="previous upper lower open_rows open_lengths",
)
def list_open_rows(
    row_values: tensor, row_low: tensor, row_slack: tensor, n: tensor,
    center_values: tensor, center_low: tensor, center_slack: tensor, k: tensor, padded_k: tensor,
    active: tensor, replicates: tensor, current: tensor, previous: tensor,
    drift: tensor, ranked_drift: tensor, ranked: tensor, movers: tensor,
    upper: tensor, lower: tensor, open_rows: tensor, open_lengths: tensor,
    WIDTH: constexpr, DEPTH: constexpr, ROWS: constexpr, CENTERS: constexpr,
) -> None:  # fmt: skip
    """Update the bounds, and list rows where they overlap. `ranked` has the movers and one centre more."""
    position = (tl.program_id(0) % replicates).to(tl.int64)
    slots = tl.program_id(0) // replicates * ROWS + tl.arange(0, ROWS)
    rows = tl.minimum(slots, n - 1)
    places = tl.load(active + position) * n + rows
    labels = tl.load(current + places)
    tl.store(previous + places, labels)
    own, other = tl.full((ROWS,), float("inf"), tl.float32), tl.full((ROWS,), float("inf"), tl.float32)
    for start in range(0, movers, CENTERS):
        chosen = tl.load(ranked + position * (movers + 1) + start + tl.arange(0, CENTERS)).to(tl.int32)
        columns = position * padded_k + chosen
        scores = tl.zeros((ROWS, CENTERS), tl.float32)
        scores = add_products(
            scores, row_values + rows.to(tl.int64) * WIDTH, center_values + columns * WIDTH, WIDTH, DEPTH
        )
        scores += tl.load(center_low + columns)[None, :]
        is_own = chosen[None, :] == labels[:, None]
        own = tl.minimum(own, tl.min(tl.where(is_own, scores, float("inf")), 1))
        other = tl.minimum(other, tl.min(tl.where(is_own, float("inf"), scores), 1))
    low, slack = tl.load(row_low + rows), tl.load(row_slack + rows)
    slack += tl.load(center_slack + position * padded_k + labels)
    above = (tl.load(upper + places) + tl.load(drift + position * k + labels)) * (1 + _ROUNDING)
    above = tl.minimum(above, distance_above(tl.maximum(own + low, 0) + slack))
    below = (tl.load(lower + places) - tl.load(ranked_drift + position * (movers + 1) + movers)) * (
        1 - _ROUNDING
    )
    below = tl.minimum(below, distance_below(other + low))
    tl.debug_barrier()  # another thread may hold the same place
    tl.store(upper + places, above, slots < n)
    tl.store(lower + places, below, slots < n)
    is_open = ((below <= above) & (slots < n)).to(tl.int32)
    first = tl.atomic_add(open_lengths + position, tl.sum(is_open), sem="relaxed")
    tl.store(open_rows + position * n + first + tl.cumsum(is_open, 0) - 1, rows, is_open != 0)


def mover_count(k: int) -> int:
    return 0 if k < 4 * _MOVERS_AT_ONCE else _MOVERS_AT_ONCE * max(1, k // (16 * _MOVERS_AT_ONCE))


def mover_tile(width: int, shared_memory: int) -> dict[str, int]:
    shape = {"WIDTH": width, "DEPTH": min(width, 64), "ROWS": 128, "CENTERS": _MOVERS_AT_ONCE}
    return shape | {"num_warps": 8, "num_stages": 3 if shared_memory >= ROOMY else 2}  # a third would spill


class HamerlyBounds:
    """The bounds of one set of labels. The screen renews them for the rows that it sees."""

    def __init__(self, rows: Halves, centers: torch.Tensor, exponent: int, shared_memory: int) -> None:
        (n, width), (replicates, k, _) = rows.values.shape, centers.shape
        self.rows, self.last, self.exponent, self.passes = rows, centers.clone(), exponent, 0
        self.drift, self.tile = rows.low.new_empty((replicates, k)), mover_tile(width, shared_memory)
        upper, lower = (rows.low.new_empty((replicates, n)) for _ in range(2))
        open_rows, lengths = (
            upper.new_empty(size, dtype=torch.int32) for size in (replicates * n, replicates)
        )
        self.arrays = upper, lower, open_rows, lengths

    def narrow(
        self, centers: torch.Tensor, coded: Halves, padded_k: int, active: Active, labels: Assignment
    ) -> bool:
        """Follow the centres to where they are now. Returns whether only the listed rows need the screen."""
        n, (_, k, d), count = len(self.rows.low), centers.shape, len(active)
        tile, movers = row_tile(d), mover_count(k)
        measure_drift(
            (count * ceil_div(k, tile["ROWS"]),),
            *(centers, self.last, Stride(d), k, active.device, self.exponent, self.drift, self.arrays[3]),
            **tile,
        )
        self.passes += 1
        if self.passes <= IDLE_PASSES:
            return False
        list_open_rows(
            (count * ceil_div(n, self.tile["ROWS"]),),
            *(*self.rows, n, *coded, k, padded_k, active.device, count, labels.current, labels.previous),
            *(self.drift, *torch.topk(self.drift[:count], movers + 1), movers, *self.arrays),
            **self.tile,
        )
        return True
