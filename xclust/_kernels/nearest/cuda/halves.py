"""The float16 copies that the screen multiplies, each with a bound on what rounding has cost it.

For vectors u and v with copies U and V, and any w > 0,

    |u·v − U·V| ≤ |u − U| |V| + |u| |v − V| ≤ margin(u) + margin(v),
    margin(u) = (w (|u| + |u − U|)² + |u − U|² / w) / 2.

With `low` = |u|²/2 − margin, the score low(u) + low(v) − U·V is at most half the squared distance, and
within `slack` = 2 margin of each of the two. The bound is tightest when w is the typical relative error.

An entry beyond float16's range is clipped. That brings no two vectors farther apart, so scores are still
lower bounds; but a clipped vector's slack is `CLIPPED`, above every score.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xclust._kernels.costs.cuda import load_points, two_to
from xclust._kernels.runtime.launch import ceil_div, kernel, power_of_two
from xclust._kernels.state import Frame

EXPONENT = 14  # framed values are scaled to the top of float16's range
_TYPICAL_ERROR = constexpr(
    2.1e-4
)  # w: float16's root-mean-square relative error. Any other only widens doubt
_TOP, CLIPPED = constexpr(2.0**EXPONENT), constexpr(1e25)
_FAR = constexpr(1e30)  # the score of a centre that only pads a tile


class Halves(NamedTuple):
    values: torch.Tensor
    low: torch.Tensor
    slack: torch.Tensor

    @staticmethod
    def blank(count: int, d: int, like: torch.Tensor) -> "Halves":
        values = like.new_empty((count, padded_width(d)), dtype=torch.float16)
        return Halves(values, *(like.new_empty(count, dtype=torch.float32) for _ in range(2)))


def frame_exponent(frame: Frame) -> int:
    """The power of two that scales all rows into range, unless that takes a typical one below 1."""
    fitting = round(math.log2(frame.scale)) + EXPONENT
    return min(1000, max(fitting, -math.frexp(frame.spread)[1])) if frame.spread else fitting


def padded_width(d: int) -> int:
    return max(16, power_of_two(d)) if d <= 128 else ceil_div(d, 64) * 64


@triton.jit
def add_products(
    scores: tensor, row_values: tensor, center_values: tensor, WIDTH: constexpr, DEPTH: constexpr
) -> tensor:
    """Add up the rows' products with the centres. The `_values` point to the start of each vector."""
    depth = tl.arange(0, DEPTH)
    for start in range(0, WIDTH, DEPTH):
        left = tl.load(row_values[:, None] + (start + depth)[None, :])
        scores = tl.dot(left, tl.load(center_values[None, :] + (start + depth)[:, None]), scores)
    return scores


@triton.jit
def distance_above(half_square: tensor) -> tensor:
    return tl.sqrt(2.00001 * half_square + 1e-30)


@triton.jit
def distance_below(half_square: tensor) -> tensor:
    return tl.sqrt(1.99999 * tl.maximum(half_square, 0))


@triton.jit
def _encode(
    x: tensor, shift: tensor, factor: tensor, d: tensor, rows: tensor, origin: tensor, scale: tensor,
    values: tensor, low: tensor, slack: tensor, width: tensor, slots: tensor, stored: tensor, SPAN: constexpr,
) -> None:  # fmt: skip
    squares = tl.zeros((rows.shape[0], SPAN), tl.float32)
    errors, greatest = tl.zeros_like(squares), tl.zeros_like(squares)
    for start in range(0, width, SPAN):
        columns = start + tl.arange(0, SPAN)
        framed = load_points(x, shift, factor, d, rows, columns) - tl.load(origin + columns, columns < d, 0)
        framed = (framed * scale).to(tl.float32)
        greatest = tl.maximum(greatest, tl.abs(framed))
        framed = tl.minimum(tl.maximum(framed, -_TOP), _TOP)
        half = framed.to(tl.float16)
        places = values + slots.to(tl.int64)[:, None] * width + columns[None, :]
        tl.store(places, half, stored[:, None] & (columns < width)[None, :])
        error = framed - half.to(tl.float32)
        squares += framed * framed
        errors += error * error
    square, error_square = tl.sum(squares, 1), tl.sum(errors, 1)
    reach = tl.sqrt(square) + tl.sqrt(error_square)
    margin = 0.505 * (_TYPICAL_ERROR * reach * reach + error_square / _TYPICAL_ERROR)
    # float32's share. The tensor cores truncate, so each of `width` terms may lose 2**-23 = 1.2e-7 of
    # |u| |v| ≤ (|u|² + |v|²) / 2; the rest covers these sums.
    margin += 1.5e-7 * (width + 32) * reach * reach + 1e-30
    tl.store(low + slots, tl.where(rows >= 0, square / 2 - margin, _FAR), stored)
    tl.store(slack + slots, tl.where(tl.max(greatest, 1) > _TOP, CLIPPED, 2.001 * margin), stored)


@kernel(numbers="x", fp64="shift factor origin", fp16="values", fp32="low slack", writes="values low slack")
def encode_rows(
    x: tensor, shift: tensor, factor: tensor, d: tensor, n: tensor, origin: tensor, exponent: tensor,
    values: tensor, low: tensor, slack: tensor, width: tensor,
    ROWS: constexpr, SPAN: constexpr,
) -> None:  # fmt: skip
    """Each segment has n rows and an origin of its own."""
    segment = tl.program_id(0) // tl.cdiv(n, ROWS)
    places = tl.program_id(0) % tl.cdiv(n, ROWS) * ROWS + tl.arange(0, ROWS)
    slots, stored, own = segment * n + places, places < n, origin + segment.to(tl.int64) * d
    rows, scale = tl.where(stored, slots, -1), two_to(exponent)
    _encode(x, shift, factor, d, rows, own, scale, values, low, slack, width, slots, stored, SPAN)


@kernel(
    fp64="centers origin",
    i64="active",
    fp16="values",
    fp32="low slack",
    i32="queue_lengths",
    writes="values low slack queue_lengths",
)
def encode_centers(
    centers: tensor, d: tensor, k: tensor, padded_k: tensor, active: tensor, origin: tensor, exponent: tensor,
    values: tensor, low: tensor, slack: tensor, width: tensor, queue_lengths: tensor, segments: tensor,
    ROWS: constexpr, SPAN: constexpr,
) -> None:  # fmt: skip
    """Negated, so that the product adds to the score, and in the order of `active`. Empties the queues."""
    programs = tl.cdiv(padded_k, ROWS)
    position = tl.program_id(0) // programs
    center = tl.program_id(0) % programs * ROWS + tl.arange(0, ROWS)
    rows = tl.where(center < k, tl.load(active + position) * k + center, -1)
    slots, stored, scale = position * padded_k + center, center < padded_k, -two_to(exponent)
    own = origin + tl.load(active + position) % segments * d
    _encode(centers, None, None, d, rows, own, scale, values, low, slack, width, slots, stored, SPAN)
    tl.store(queue_lengths + position, 0)
