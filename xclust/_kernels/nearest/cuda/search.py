"""Nearest centres on a GPU: a float16 screen on the tensor cores, then float64 for the rows in doubt."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.costs.cuda import point_arguments, row_tile, squared_distances, two_to
from xclust._kernels.nearest.cuda import hamerly
from xclust._kernels.nearest.cuda.halves import (
    CLIPPED,
    Halves,
    add_products,
    distance_above,
    distance_below,
    encode_centers,
    encode_rows,
    frame_exponent,
    padded_width,
)
from xclust._kernels.runtime.launch import Stride, ceil_div, device_limits, kernel, power_of_two
from xclust._kernels.state import Assignment, Frame

LAST = constexpr(0x7F000000)  # above every score's bits, and every index
_KEY_ERROR = constexpr(2.0**-14)  # what an index in a score's low bits can change it by
TILES_PER_MASK = constexpr(31)


@kernel(
    fp16="row_values center_values",
    fp32="row_low row_slack center_low center_slack limits upper lower",
    i32="current previous queues queue_lengths open_rows open_lengths",
    i64="active",
    writes="current previous queues limits queue_lengths upper lower",
)
def screen(
    row_values: tensor, row_low: tensor, row_slack: tensor, n: tensor, stride: tensor,
    center_values: tensor, center_low: tensor, center_slack: tensor, padded_k: tensor,
    active: tensor, replicates: tensor, current: tensor, previous: tensor,
    queues: tensor, limits: tensor, queue_lengths: tensor, score_bits: tensor,
    upper: tensor, lower: tensor, open_rows: tensor, open_lengths: tensor, only_open: tensor,
    WIDTH: constexpr, DEPTH: constexpr, ROWS: constexpr, PACKED: constexpr, CENTERS: constexpr,
) -> None:  # fmt: skip
    """Label ROWS rows in PACKED replicates, and queue those whose runner-up is within the error bound."""
    groups = tl.cdiv(replicates, PACKED)
    first = tl.program_id(0) % groups * PACKED
    slots = tl.program_id(0) // groups * ROWS + tl.arange(0, ROWS)
    rows, length = tl.minimum(slots, n - 1), n
    if upper is not None:
        length = tl.where(only_open != 0, tl.load(open_lengths + first), n)
        if tl.program_id(0) // groups * ROWS >= length:
            return
        listed = slots < only_open * length
        rows = tl.where(listed, tl.load(open_rows + first.to(tl.int64) * n + slots, listed), rows)
    lanes = tl.arange(0, PACKED * CENTERS)
    columns = tl.minimum(first + lanes // CENTERS, replicates - 1).to(tl.int64) * padded_k + lanes % CENTERS
    columns = tl.max_contiguous(tl.multiple_of(columns, CENTERS), CENTERS)
    own_rows = tl.load(active + first) * stride + rows  # a batch is never packed
    row_values += own_rows * WIDTH
    low = tl.load(row_low + own_rows)
    if WIDTH == DEPTH:
        left = tl.load(row_values[:, None] + tl.arange(0, DEPTH)[None, :])
    # Tensor cores deal a row's columns in pairs to four threads. Each keeps its own two best until the end.
    best = tl.full((ROWS, PACKED, 4), LAST, tl.int32)
    second = tl.full((ROWS, PACKED, 4), LAST, tl.int32)
    best_start = tl.zeros((ROWS, PACKED, 4), tl.int32)
    indices = (
        8 * tl.arange(0, CENTERS // 8)[None, None, :, None, None] + tl.arange(0, 2)[None, None, None, None, :]
    )
    for start in range(0, padded_k, CENTERS):
        vectors = center_values + (columns + start) * WIDTH
        if WIDTH == DEPTH:
            scores = low[:, None] + tl.load(center_low + columns + start)[None, :]
            scores = tl.dot(left, tl.load(vectors[None, :] + tl.arange(0, DEPTH)[:, None]), scores)
        else:
            scores = tl.zeros((ROWS, PACKED * CENTERS), tl.float32)
            scores = add_products(scores, row_values, vectors, WIDTH, DEPTH)
            scores += low[:, None] + tl.load(center_low + columns + start)[None, :]
        # With its index in its low bits, a score is a distinct integer key and argmin is a plain min.
        keys = tl.reshape(scores.to(tl.int32, bitcast=True), (ROWS, PACKED, CENTERS // 8, 4, 2))
        keys = keys & score_bits | indices
        least = tl.min(tl.min(keys, 4), 2)
        # Unsigned, the least key wraps round to the greatest.
        gaps = (keys + ~least[:, :, None, :, None]).to(tl.uint32, bitcast=True)
        runner_up = tl.min(tl.min(gaps, 4), 2).to(tl.int32, bitcast=True) - ~least
        second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, least))
        best_start = tl.where(least < best, start, best_start)
        best = tl.minimum(best, least)
    own = best | 2 * tl.arange(0, 4)[None, None, :]
    best = tl.min(own, 2)
    wins = own == best[:, :, None]
    second = tl.min(tl.where(wins, second, own), 2)
    labels = tl.sum(tl.where(wins, best_start, 0), 2) + (best & (CENTERS - 1))

    positions = first + tl.arange(0, PACKED)
    real = (slots < length)[:, None] & (positions < replicates)[None, :]
    places = tl.load(active + positions, positions < replicates, 0)[None, :] * n + rows[:, None]
    tl.store(previous + places, tl.load(current + places, real), real)
    tl.debug_barrier()  # another thread may hold the same place
    tl.store(current + places, labels, real)

    limit = tl.maximum(best.to(tl.float32, bitcast=True), 0) * (1 + _KEY_ERROR)
    limit += tl.load(row_slack + own_rows)[:, None]
    limit += tl.load(center_slack + positions.to(tl.int64)[None, :] * padded_k + labels, real, 0)
    next_best = second.to(tl.float32, bitcast=True) * (1 - _KEY_ERROR)
    in_doubt = real & (next_best <= limit)
    if upper is not None:
        tl.store(upper + places, distance_above(limit), real)
        tl.store(lower + places, tl.where(in_doubt, 0, distance_below(next_best)), real)
    counts = tl.sum(in_doubt.to(tl.int32), 0)
    queued = tl.atomic_add(queue_lengths + positions, counts, counts > 0, sem="relaxed")
    entries = (positions.to(tl.int64) * n + queued)[None, :] + tl.cumsum(in_doubt.to(tl.int32), 0) - 1
    tl.store(queues + entries, rows[:, None], in_doubt)
    tl.store(limits + entries, limit, in_doubt)


@triton.jit
def next_candidate(candidates: tensor) -> tuple[tensor, tensor]:
    """Each row's lowest index, and the rest. Bit t of column c stands for centre c of tile t."""
    lowest = candidates & -candidates
    tiles = (lowest.to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127
    indices = tiles * candidates.shape[1] + tl.arange(0, candidates.shape[1])[None, :]
    index = tl.min(tl.where(candidates != 0, indices, LAST), 1)
    return index, tl.where(indices == index[:, None], candidates ^ lowest, candidates)


@kernel(
    numbers="x",
    fp64="shift factor centers",
    fp16="row_values center_values",
    fp32="row_low center_low limits",
    i32="current queues queue_lengths",
    i64="active",
    writes="current",
)
def recheck(
    x: tensor, shift: tensor, factor: tensor, d: tensor, n: tensor, centers: tensor, k: tensor,
    row_values: tensor, row_low: tensor, center_values: tensor, center_low: tensor, padded_k: tensor,
    active: tensor, replicates: tensor, stride: tensor, current: tensor,
    queues: tensor, limits: tensor, queue_lengths: tensor, exponent: tensor,
    WIDTH: constexpr, DEPTH: constexpr, ROWS: constexpr, CENTERS: constexpr, SPAN: constexpr,
) -> None:  # fmt: skip
    """Screen the queued rows again for the centres under their limit, and measure the way to each."""
    position = (tl.program_id(0) % replicates).to(tl.int64)
    replicate, length = tl.load(active + position), tl.load(queue_lengths + position)
    for first in range(
        tl.program_id(0) // replicates * ROWS, length, tl.num_programs(0) // replicates * ROWS
    ):
        entries = first + tl.arange(0, ROWS)
        rows = tl.load(queues + position * n + entries, entries < length, 0)
        limit = tl.load(limits + position * n + entries, entries < length, float("-inf"))
        own_rows = rows + (replicate * stride).to(tl.int32)
        low, own_values = tl.load(row_low + own_rows), row_values + own_rows.to(tl.int64) * WIDTH
        if tl.max(limit) >= CLIPPED:  # the way to the screen's choice is a better limit
            screened = replicate * k + tl.load(current + replicate * n + rows, entries < length, 0)
            way = squared_distances(x, shift, factor, d, own_rows, centers, screened, SPAN) * two_to(exponent)
            limit = tl.minimum(limit, (way * two_to(exponent) * 0.50001).to(tl.float32) + 1e-30)
            tl.debug_barrier()  # another thread may hold the same row
        least = tl.full((ROWS,), float("inf"), tl.float64)
        labels = tl.zeros((ROWS,), tl.int32)
        for base in range(0, k, TILES_PER_MASK * CENTERS):
            candidates = tl.zeros((ROWS, CENTERS), tl.int32)
            for tile in range(0, tl.minimum(TILES_PER_MASK, tl.cdiv(k - base, CENTERS))):
                columns = position * padded_k + base + tile * CENTERS + tl.arange(0, CENTERS)
                scores = low[:, None] + tl.load(center_low + columns)[None, :]
                scores = add_products(scores, own_values, center_values + columns * WIDTH, WIDTH, DEPTH)
                candidates |= (scores <= limit[:, None]).to(tl.int32) << tile
            index, candidates = next_candidate(candidates)
            while tl.min(index) < LAST:
                open_rows, chosen = tl.where(index < LAST, own_rows, -1), replicate * k + base + index
                distances = squared_distances(x, shift, factor, d, open_rows, centers, chosen, SPAN)
                nearer = (index < LAST) & (distances < least)  # indices ascend, so a tie keeps the lowest
                least, labels = tl.where(nearer, distances, least), tl.where(nearer, base + index, labels)
                index, candidates = next_candidate(candidates)
        tl.store(current + replicate * n + rows, labels, entries < length)


def screen_tile(d: int, k: int, replicates: int, shared_memory: int, batch: bool) -> dict[str, Any]:
    """The screen's constants. With few centres, replicates share a tile and so one reading of the rows."""
    width = padded_width(d)
    packed = 8 if k <= 32 and replicates > 1 and not batch else 1
    roomy = shared_memory >= hamerly.ROOMY
    # Only GPUs with 200 KB multiply straight from shared memory. On the others the operands take registers
    # too, and 128 packed rows would spill.
    spare_registers = shared_memory >= 200 * 1024
    return {
        "WIDTH": width,
        "DEPTH": width if width <= 128 else 64,
        "ROWS": 128 if packed == 1 or spare_registers else 64,
        "PACKED": packed,
        "CENTERS": 32 if batch and k <= 32 else 128 // packed,
        "num_warps": 8,
        "num_stages": 3 if roomy and width > 128 else 2,
    }


def recheck_tile(d: int, k: int) -> dict[str, Any]:
    """The re-check's constants. With few centres it waits on memory, so small tiles spread the rows out."""
    width, rows = padded_width(d), 16 if k <= 128 else 64
    return {
        "WIDTH": width,
        "DEPTH": min(width, 64),
        "ROWS": rows,
        "CENTERS": 16 if k <= 32 else 64,
        "SPAN": min(2048 // rows, max(4, power_of_two(d))),
    }


class Plan(NamedTuple):
    """The tiles and choices that select the binaries for a job."""

    screen: dict[str, Any]
    recheck: dict[str, Any]
    bounded: bool

    @staticmethod
    def of(block: Block, centers: torch.Tensor, many_passes: bool) -> "Plan":
        (replicates, k, d), n, batch = centers.shape, block.length, block.segments > 0
        tile = screen_tile(d, k, replicates, device_limits(centers.device)[1], batch)
        # Under 256 centres, reading the rows takes longer than the products.
        large = replicates * n * padded_width(d) * max(k, 256) >= hamerly.LEAST_WORK
        return Plan(tile, recheck_tile(d, k), many_passes and large and tile["PACKED"] == 1 and not batch)


class Passes:
    """The scratch and tiles for one set of labels."""

    def __init__(self, search: "TensorCoreSearch", centers: torch.Tensor, plan: Plan) -> None:
        rows, (replicates, k, d) = search.rows, centers.shape
        n, self.screen, self.recheck = search.block.length, plan.screen, plan.recheck
        multiple = max(self.screen["CENTERS"], self.recheck["CENTERS"])
        self.padded_k = Stride(ceil_div(k, multiple) * multiple)
        self.centers = Halves.blank(replicates * self.padded_k, d, centers)
        self.queues = (
            rows.low.new_empty((replicates, n), dtype=torch.int32),
            rows.low.new_empty((replicates, n)),
            rows.low.new_empty(replicates, dtype=torch.int32),
        )
        processors, shared_memory = device_limits(centers.device)
        self.recheck_programs, exponent = 8 * processors, search.frame[1]
        self.bounds = hamerly.HamerlyBounds(rows, centers, exponent, shared_memory) if plan.bounded else None


class TensorCoreSearch:
    """Holds the float16 copy of a block."""

    def __init__(self, block: Block, frame: Frame) -> None:
        n, d = block.x.shape
        self.block, self.points, self.tile = block, point_arguments(block), row_tile(padded_width(d))
        self.frame = frame.origin.contiguous(), frame_exponent(frame)
        self.rows, self.width = Halves.blank(n, d, block.x), Stride(padded_width(d))
        grid = ((block.segments or 1) * ceil_div(block.length, self.tile["ROWS"]),)
        encode_rows(grid, *self.points, *self.frame, *self.rows, self.width, **self.tile)

    def assign(self, centers: torch.Tensor, active: Active, labels: Assignment) -> None:
        passes = labels.remembered(
            Passes, lambda: Passes(self, centers, Plan.of(self.block, centers, labels.may_cache))
        )
        self._encode(centers, active, passes)
        bounds = passes.bounds
        narrowed = bounds is not None and bounds.narrow(
            centers, passes.centers, passes.padded_k, active, labels
        )
        self._screen(active, labels, passes, narrowed)
        self._recheck(centers, active, labels, passes)

    def _encode(self, centers: torch.Tensor, active: Active, passes: Passes) -> None:
        encode_centers(
            (len(active) * ceil_div(passes.padded_k, self.tile["ROWS"]),),
            *(centers, self.points[3], centers.shape[1], passes.padded_k, active.device),
            *(*self.frame, *passes.centers, self.width, passes.queues[2], self.block.segments or 1),
            **self.tile,
        )

    def _screen(self, active: Active, labels: Assignment, passes: Passes, only_open_rows: bool) -> None:
        n, tile = self.points[4], passes.screen
        screen(
            (ceil_div(n, tile["ROWS"]) * ceil_div(len(active), tile["PACKED"]),),
            *(*self.rows, n, self.block.stride, *passes.centers, passes.padded_k, active.device, len(active)),
            *(labels.current, labels.previous, *passes.queues),
            -tile["CENTERS"],  # as a constant, this mask would cost a second instruction a score
            *(*(passes.bounds.arrays if passes.bounds else (None,) * 4), int(only_open_rows)),
            **tile,
        )

    def _recheck(self, centers: torch.Tensor, active: Active, labels: Assignment, passes: Passes) -> None:
        """The queues' lengths stay on the GPU, so a fixed number of programs stride through them."""
        count, most = len(active), ceil_div(self.points[4], passes.recheck["ROWS"])
        recheck(
            (count * min(ceil_div(passes.recheck_programs, count), most),),
            *(*self.points, centers, centers.shape[1], *self.rows[:2], *passes.centers[:2], passes.padded_k),
            *(active.device, count, self.block.stride, labels.current, *passes.queues, self.frame[1]),
            **passes.recheck,
        )
