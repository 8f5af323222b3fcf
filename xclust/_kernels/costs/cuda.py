"""Rows as float64 points on a GPU, and their distances to centres by direct differences."""

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xclust._backends import row_major, working_float
from xclust._data.block import Block
from xclust._data.residency import TRIAL_ROWS
from xclust._data.segments import Active
from xclust._kernels.costs import portable
from xclust._kernels.runtime.launch import Stride, ceil_div, kernel, power_of_two
from xclust._kernels.runtime.trials import passes_first_use, require_agreement

TRIAL_REPLICATES = 2  # enough to show one mistaken for another
_READABLE = (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.uint8, torch.int8)


@triton.jit
def two_to(exponent: tensor) -> tensor:
    """A float64 power of two: arguments can only be float32."""
    return ((tl.cast(exponent, tl.int64) + 1023) << 52).to(tl.float64, bitcast=True)


@triton.jit
def load_points(x: tensor, shift: tensor, factor: tensor, d: tensor, rows: tensor, columns: tensor) -> tensor:
    """A tile of a `Block`'s points. Negative rows, and columns past `d`, are zero."""
    inside = (rows >= 0)[:, None] & (columns < d)[None, :]
    points = tl.load(x + rows.to(tl.int64)[:, None] * d + columns[None, :], inside, 0)
    if points.dtype == tl.bfloat16:
        points = points.to(tl.float32)
    points = points.to(tl.float64)
    if shift is not None:
        points = tl.where(inside, points - tl.load(shift + rows, rows >= 0, 0)[:, None], 0)
    if factor is not None:
        points *= tl.load(factor + rows, rows >= 0, 0)[:, None]
    return points


@triton.jit
def squared_distances(
    x: tensor, shift: tensor, factor: tensor, d: tensor, rows: tensor, centers: tensor, chosen: tensor,
    SPAN: constexpr,
) -> tensor:  # fmt: skip
    """The squared distance from each row to its chosen centre; zero for a negative row."""
    total = tl.zeros((rows.shape[0], SPAN), tl.float64)
    for start in range(0, d, SPAN):
        columns = start + tl.arange(0, SPAN)
        inside = (rows >= 0)[:, None] & (columns < d)[None, :]
        center = tl.load(centers + chosen.to(tl.int64)[:, None] * d + columns[None, :], inside, 0)
        difference = load_points(x, shift, factor, d, rows, columns) - center
        total += difference * difference
    return tl.sum(total, 1)


@kernel(numbers="x", fp64="shift factor centers costs", i32="labels", i64="active", writes="costs")
def fill_costs(
    x: tensor, shift: tensor, factor: tensor, d: tensor, n: tensor, centers: tensor, k: tensor,
    labels: tensor, active: tensor, replicates: tensor, stride: tensor, costs: tensor,
    ROWS: constexpr, SPAN: constexpr,
) -> None:  # fmt: skip
    position = tl.program_id(0) % replicates
    rows = tl.program_id(0) // replicates * ROWS + tl.arange(0, ROWS)
    chosen, own = tl.zeros((ROWS,), tl.int64), rows
    if labels is not None:
        replicate = tl.load(active + position)
        chosen += replicate * k + tl.load(labels + replicate * n + rows, rows < n, 0)
        own += (replicate * stride).to(tl.int32)
    found = squared_distances(x, shift, factor, d, tl.where(rows < n, own, -1), centers, chosen, SPAN)
    tl.store(costs + position.to(tl.int64) * n + rows, found, rows < n)


def point_arguments(block: Block) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, Stride, int]:
    """The first arguments of every kernel that reads a block."""
    return block.x, block.shift, block.factor, Stride(block.x.shape[1]), block.length


def row_tile(d: int) -> dict[str, int]:
    """The tile of a kernel that only streams through rows."""
    span = min(128, max(4, power_of_two(d)))
    return {"ROWS": 1024 // span, "SPAN": span}


def _fused_costs(
    block: Block, centers: torch.Tensor, labels: torch.Tensor | None, active: Active
) -> torch.Tensor:
    n, d = block.length, block.x.shape[1]
    found, tile = centers.new_empty((len(active), n)), row_tile(d)
    fill_costs(
        (ceil_div(n, tile["ROWS"]) * len(active),),
        *point_arguments(block),
        centers,
        centers.shape[1],
        labels,
        None if labels is None else active.device,
        len(active),
        block.stride,
        found,
        **tile,
    )
    return found


def _try_costs(block: Block, centers: torch.Tensor, labels: torch.Tensor | None, active: Active) -> None:
    tried = Active(active.host[:TRIAL_REPLICATES], centers)
    own = None if labels is None else tried.of(labels[:, :TRIAL_ROWS]).contiguous()
    block = block.head(TRIAL_ROWS, tried)
    arguments = block, tried.of(centers), own, Active(np.arange(len(tried)), centers)
    found, expected = _fused_costs(*arguments), portable.row_costs(*arguments)
    require_agreement("fill_costs", same_costs(block, found, expected))


def same_costs(block: Block, found: torch.Tensor, expected: torch.Tensor) -> bool:
    # A kernel may fuse a point's scaling with its subtraction, which shows where the two nearly cancel.
    noise = 0 if block.factor is None else 1e-14
    return bool(torch.allclose(found.sqrt(), expected.sqrt(), rtol=1e-11, atol=noise))


def row_costs(
    block: Block, centers: torch.Tensor, labels: torch.Tensor | None, active: Active
) -> torch.Tensor:
    arguments = block, centers, labels, active
    works = passes_first_use(("costs", binary_kind(block), labels is None), lambda: _try_costs(*arguments))
    return (_fused_costs if works else portable.row_costs)(*arguments)


def adapt(x: torch.Tensor) -> torch.Tensor:
    if x.dtype == torch.bool:
        x = x.view(torch.uint8)
    x = x if x.dtype in _READABLE else x.to(working_float(x))
    # Only at these widths do kernels load whole vectors from aligned rows, which orders their sums.
    return row_major(x) if x.shape[1] % 16 == 0 else x.contiguous()


def binary_kind(block: Block) -> tuple[object, ...]:
    """The traits of a block that select a binary, or a way through it."""
    x = block.x
    absent = (part is None for part in (block.weights, block.shift, block.factor))
    return x.get_device(), x.dtype, x.shape[1], x.data_ptr() % 16 == 0, *absent, min(block.segments, 2)


segment_sizes = portable.segment_sizes  # torch's reductions already take one pass each
