"""Sums per cluster on a GPU, in fixed point.

The terms are on the job's `SumGrid`, in int64 limbs.
Rows that moved are first linked into lists by cluster;
a program then adds up its lists in registers, which keeps the atomics few.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.costs.cuda import load_points, point_arguments, two_to
from xclust._kernels.runtime.launch import Stride, ceil_div, kernel, power_of_two
from xclust._kernels.state import Assignment, Precision, Rule, Step

_ROUNDER = constexpr(1.5 * 2.0**52)  # adding it leaves the nearest integer in the low bits
_ROUNDER_BITS = constexpr(0x4338 << 48)
_UNIT_MEAN, _MAJORITY = constexpr(int(Rule.UNIT_MEAN)), constexpr(int(Rule.MAJORITY))
ROOM = 62  # bits of an int64 that a sum may fill
LINKED_ROWS = 512
_LIST_LENGTH = (
    64  # in the first pass, when every row moves: longer lists mean fewer atomics and fewer programs
)


@kernel(i32="current previous heads links", i64="active", writes="heads links")
def link_moves(
    current: tensor, previous: tensor, n: tensor, k: tensor, active: tensor, replicates: tensor,
    heads: tensor, links: tensor, stripes: tensor,
    ROWS: constexpr, LISTS: constexpr,
) -> None:  # fmt: skip
    """Entry 2·row joins a list of the row's new cluster, and entry 2·row + 1 one of its old cluster."""
    position = (tl.program_id(0) % replicates).to(tl.int64)
    rows = tl.program_id(0) // replicates * ROWS + tl.arange(0, ROWS)
    places = tl.load(active + position) * n + rows
    new, old = tl.load(current + places, rows < n, -1), tl.load(previous + places, rows < n, -1)
    heads += (position * stripes + rows // tl.cdiv(n, stripes)) * k * LISTS + rows % LISTS
    links += 2 * (position * n + rows)
    joins, leaves = new != old, (new != old) & (old >= 0)
    tl.store(links, tl.atomic_xchg(heads + new * LISTS, 2 * rows, joins, sem="relaxed"), joins)
    tl.store(links + 1, tl.atomic_xchg(heads + old * LISTS, 2 * rows + 1, leaves, sem="relaxed"), leaves)


@triton.jit
def _limb(values: tensor, limb: tensor, bits: tensor, SEVERAL: constexpr) -> tensor:
    if SEVERAL:
        for _ in range(limb):
            values = (values - ((values + _ROUNDER) - _ROUNDER)) * two_to(bits)
    return (values + _ROUNDER).to(tl.int64, bitcast=True) - _ROUNDER_BITS


@kernel(
    numbers="x",
    fp64="shift factor weights",
    i32="heads next_heads links",
    i64="active sums",
    writes="next_heads sums",
)
def add_lists(
    x: tensor, shift: tensor, factor: tensor, d: tensor, n: tensor, weights: tensor, k: tensor,
    active: tensor, replicates: tensor, stride: tensor,
    heads: tensor, next_heads: tensor, links: tensor, stripes: tensor,
    sums: tensor, limbs: tensor, bits: tensor, exponent: tensor, top: tensor,
    LISTS: constexpr, SPAN: constexpr, SEVERAL: constexpr,
) -> None:  # fmt: skip
    """One limb of SPAN columns of a cluster's lists in one stripe of rows. Empties `next_heads`.

    Stripes vary slowest, so the replicates find a stripe's rows in the cache.
    """
    spans, limb = tl.cdiv(d, SPAN), tl.program_id(1)
    span, rest = tl.program_id(0) % spans, tl.program_id(0) // spans
    cluster, position, stripe = rest % k, (rest // k % replicates).to(tl.int64), rest // k // replicates
    lists = ((position * stripes + stripe) * k + cluster) * LISTS + tl.arange(0, LISTS)
    entries = tl.load(heads + lists)
    if span == 0:
        tl.store(next_heads + lists, -1)
    if tl.max(entries) >= 0:
        columns, replicate = span * SPAN + tl.arange(0, SPAN), tl.load(active + position)
        total = tl.zeros((LISTS, SPAN), tl.int64)
        weight, count = tl.zeros((LISTS,), tl.int64), tl.zeros((LISTS,), tl.int32)
        while tl.max(entries) >= 0:
            rows = tl.where(entries >= 0, (entries >> 1) + (replicate * stride).to(tl.int32), -1)
            signs = tl.where(rows >= 0, 1 - 2 * (entries & 1), 0)
            entries = tl.load(links + 2 * position * n + entries, rows >= 0, -1)
            scales = signs.to(tl.float64)
            if weights is not None:
                scales *= tl.load(weights + rows, rows >= 0, 0)
                weight += _limb(scales * two_to(exponent + top), limb, bits, SEVERAL)
            count += tl.where(scales != 0, signs, 0)
            points = load_points(x, shift, factor, d, rows, columns)
            if weights is not None:
                points *= tl.abs(scales)[:, None]
            total += _limb(points * (signs.to(tl.float64) * two_to(exponent))[:, None], limb, bits, SEVERAL)
        if weights is None:
            weight = tl.where(limb == 0, count.to(tl.int64) << (exponent + top).to(tl.int64), 0)
        sums += ((replicate * k + cluster) * limbs + limb) * (d + 2)
        change = tl.sum(total, 0)
        tl.atomic_add(sums + columns, change, (columns < d) & (change != 0), sem="relaxed")
        if span == 0:
            tl.atomic_add(sums + d, tl.sum(weight), sem="relaxed")
            tl.atomic_add(sums + d + 1, tl.sum(count).to(tl.int64), sem="relaxed")


@triton.jit
def _joined(sums: tensor, inside: tensor, d: tensor, limbs: tensor, bits: tensor) -> tensor:
    """The float64 values of sums, in units of their first limb."""
    value = tl.load(sums + (limbs - 1) * (d + 2), inside, 0).to(tl.float64)
    for done in range(1, limbs):
        value = value * two_to(-bits) + tl.load(sums + (limbs - 1 - done) * (d + 2), inside, 0).to(tl.float64)
    return value


@kernel(i64="sums active", fp64="centers before shifts", writes="centers before shifts")
def divide_sums(
    sums: tensor, limbs: tensor, bits: tensor, exponent: tensor, top: tensor, centers: tensor, before: tensor,
    k: tensor, d: tensor, active: tensor, shifts: tensor, rule: tensor, single: tensor,
    SPAN: constexpr,
) -> None:  # fmt: skip
    center = tl.load(active + tl.program_id(0) // k) * k + tl.program_id(0) % k
    sums += center * limbs * (d + 2)
    filled = tl.load(sums + d + 1) > 0
    divisor = _joined(sums + d, filled, d, limbs, bits) * two_to(-top)
    if rule == _UNIT_MEAN:
        squares = tl.zeros((SPAN,), tl.float64)
        for start in range(0, d, SPAN):
            columns = start + tl.arange(0, SPAN)
            value = _joined(sums + columns, columns < d, d, limbs, bits)
            squares += value * value
        divisor = tl.sqrt(tl.sum(squares))
    moves = tl.zeros((SPAN,), tl.float64)
    for start in range(0, d, SPAN):
        columns = start + tl.arange(0, SPAN)
        old = tl.load(centers + center * d + columns, columns < d, 0)
        tl.store(before + center * d + columns, old, columns < d)
        if filled & (divisor > 0):
            new = _joined(sums + columns, columns < d, d, limbs, bits) / divisor
            if rule == _MAJORITY:
                new = (new > 0.5).to(tl.float64)
            if single != 0:
                new = new.to(tl.float32).to(tl.float64)
            moves += (new - old) * (new - old)
            tl.debug_barrier()  # another thread may hold the same column
            tl.store(centers + center * d + columns, new, columns < d)
    tl.store(shifts + tl.program_id(0), tl.where(filled, tl.sum(moves), -1))


def list_tile(d: int) -> dict[str, Any]:
    """One warp walks the lists, so that they need no barrier."""
    span = min(128, max(4, power_of_two(d)))
    return {"LISTS": min(32, 512 // span), "SPAN": span, "num_warps": 1}


def center_tile(d: int) -> dict[str, Any]:
    return {"SPAN": 128 if d <= 128 else 512, "num_warps": 4}


class FixedPointSums:
    """(replicates, k, limbs, d + 2) sums of weighted points, weights and weighted rows."""

    def __init__(self, centers: torch.Tensor, precision: Precision, rule: Rule) -> None:
        replicates, k, d = centers.shape
        self.format, self.before = precision.grid(ROOM), torch.empty_like(centers)
        self.limbs = self.format.limbs
        self.sums = centers.new_zeros((replicates, k, self.limbs, d + 2), dtype=torch.int64)
        self.rounding = int(rule), int(precision.single)
        self.shifts = centers.new_empty((replicates, k))
        self.tile, self.center_tile = list_tile(d), center_tile(d)
        self.heads: list[torch.Tensor] = []

    def _make_room(self, n: int) -> None:
        """For blocks of up to n rows: none is longer than the first."""
        replicates, k = self.shifts.shape
        self.stripes = ceil_div(n, k * self.tile["LISTS"] * _LIST_LENGTH)
        lists = replicates * self.stripes * k * self.tile["LISTS"]
        self.heads = list(self.sums.new_full((2, ceil_div(lists, 4) * 4), -1, dtype=torch.int32))
        self.links = self.sums.new_empty(2 * replicates * n, dtype=torch.int32)

    def move(self, block: Block, labels: Assignment, active: Active) -> None:
        n, d, k, count = block.length, block.x.shape[1], self.shifts.shape[1], len(active)
        if not self.heads:
            self._make_room(n)
        link_moves(
            (count * ceil_div(n, LINKED_ROWS),),
            *(labels.current, labels.previous, n, k, active.device, count),
            *(self.heads[0], self.links, self.stripes),
            ROWS=LINKED_ROWS,
            LISTS=self.tile["LISTS"],
        )
        add_lists(
            (self.stripes * count * k * ceil_div(d, self.tile["SPAN"]), self.limbs),
            *(*point_arguments(block), block.weights, k, active.device, count, block.stride),
            *(*self.heads, self.links, self.stripes, self.sums, *self.format),
            SEVERAL=self.limbs > 1,
            **self.tile,
        )
        self.heads.reverse()

    def recenter(
        self, centers: torch.Tensor, active: Active, total: Callable[[torch.Tensor], torch.Tensor]
    ) -> Step:
        _, k, d = centers.shape
        divide_sums(
            (len(active) * k,),
            *(total(self.sums), *self.format, centers, self.before, k, Stride(d), active.device, self.shifts),
            *self.rounding,
            **self.center_tile,
        )
        shifts, copied = self.shifts.to("cpu", non_blocking=True), torch.cuda.Event()
        copied.record()

        def read() -> np.ndarray:
            copied.synchronize()  # not the stream, which by then has the next iteration
            return shifts.numpy()[: len(active)]

        return Step(read, self.before)
