"""The pass over all pairs on a GPU. Each program keeps a block of rows and streams every column past it.

Narrow data is centred and split into two float16 halves, whose three products on the tensor cores have about
float32's precision. A tile within one cluster takes a second copy, centred on that cluster. A tile with any
distance that this loses to cancellation is done again by direct differences. Nothing is added across
programs, so the sums repeat bit for bit.
"""

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from xclust._backends import as_array, move_like, sum_by_label, tiles, to_host
from xclust._data.residency import TRIAL_ROWS
from xclust._kernels.pairs import portable
from xclust._kernels.pairs.points import OrderedRows, PairTotals
from xclust._kernels.runtime.launch import ceil_div, kernel
from xclust._kernels.runtime.trials import passes_first_use, require_agreement

_ROWS, _COLUMNS, _DEPTH = 128, 64, 32
_FEWEST_SCREENED_FEATURES = 17  # with fewer, direct differences cost less than a padded product
_HALF_EXPONENT = 14


@triton.jit
def _screen(halves, norms, rows, columns, WIDTH: tl.constexpr, DEPTH: tl.constexpr):  # type: ignore[no-untyped-def]
    """Squared distances by the expanded formula, and whether any is in doubt."""
    depth = tl.arange(0, DEPTH)
    left = halves + rows.to(tl.int64)[:, None] * (2 * WIDTH) + depth[None, :]
    right = halves + columns.to(tl.int64)[None, :] * (2 * WIDTH) + depth[:, None]
    products = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
    for start in range(0, WIDTH, DEPTH):
        left_high, right_high = tl.load(left + start), tl.load(right + start)
        part = tl.dot(left_high, tl.load(right + start + WIDTH))
        part = tl.dot(tl.load(left + start + WIDTH), right_high, part)
        # Tensor cores truncate as they add, so long sums are made outside them.
        products += tl.dot(left_high, right_high, part)
    both_norms = tl.load(norms + rows)[:, None] + tl.load(norms + columns)[None, :]
    squares = both_norms - 2 * products
    # The halves and their sums leave a square wrong by about 1e-6 of the two norms, so one above an eighth of
    # them is right to 1e-5. The second term covers rows so small that their low halves underflow.
    return squares, tl.min(squares - 0.125 * both_norms) < 0.25 * WIDTH


@triton.jit
def _differences(columnwise, rows, columns, padded, features, SQUARED: tl.constexpr):  # type: ignore[no-untyped-def]
    total = tl.zeros((rows.shape[0], columns.shape[0]), columnwise.dtype.element_ty)
    for start in range(0, features, 128):
        part = tl.zeros_like(total)  # two levels of sums keep float32's rounding small
        for feature in range(start, tl.minimum(start + 128, features)):
            values = columnwise + tl.cast(feature, tl.int64) * padded
            difference = tl.load(values + rows[:, None]) - tl.load(values + columns[None, :])
            if SQUARED:
                part += difference * difference
            else:
                part += tl.abs(difference)
        total += part
    return total


@kernel(
    floats="columnwise",
    fp16="halves",
    fp32="norms",
    i32="codes",
    i64="edges",
    fp64="totals",
    writes="totals",
)
def visit_columns(  # type: ignore[no-untyped-def]
    columnwise, halves, norms, codes, edges, totals, n, features, unit, own_unit,
    WIDTH: tl.constexpr, SQUARED: tl.constexpr, ROOT: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """Each row's own sum, least mean, least distance to another cluster and greatest within its own."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    padded = tl.cdiv(n, ROWS) * ROWS
    row_codes = tl.load(codes + rows)
    first_code, last_code = tl.load(codes + tl.program_id(0) * ROWS), tl.max(row_codes)
    running = tl.zeros((ROWS,), tl.float64)
    own = tl.zeros((ROWS,), tl.float64)
    nearest = tl.full((ROWS,), float("inf"), tl.float64)
    greatest = tl.zeros((ROWS,), tl.float32 if WIDTH else columnwise.dtype.element_ty)
    least = greatest + float("inf")
    for start in range(0, n, COLUMNS):
        columns, stop = start + tl.arange(0, COLUMNS), tl.minimum(start + COLUMNS, n)
        column_codes = tl.load(codes + columns)
        if WIDTH:
            within = (first_code == last_code) & (tl.load(codes + start) == first_code)
            within &= tl.load(codes + stop - 1) == first_code
            copy = tl.where(within, padded, 0)
            distances, in_doubt = _screen(halves, norms, rows + copy, columns + copy, WIDTH, DEPTH)
            distances *= tl.where(within, own_unit, unit)
            if in_doubt:
                distances = _differences(columnwise, rows, columns, padded, features, SQUARED).to(tl.float32)
        else:
            distances = _differences(columnwise, rows, columns, padded, features, SQUARED)
        if ROOT:
            distances = tl.sqrt(distances)
        same = row_codes[:, None] == column_codes[None, :]
        apart = tl.where(same | (column_codes < 0)[None, :], float("inf"), distances)
        least = tl.minimum(least, tl.min(apart, axis=1))
        greatest = tl.maximum(greatest, tl.max(tl.where(same, distances, 0.0), axis=1))
        for cluster in range(tl.load(codes + start), tl.load(codes + stop - 1) + 1):
            running += tl.sum(tl.where((column_codes == cluster)[None, :], distances, 0.0), axis=1).to(
                tl.float64
            )
            end = tl.load(edges + cluster + 1)
            if end <= stop:
                mean = running * (1.0 / (end - tl.load(edges + cluster)).to(tl.float64))
                own = tl.where(row_codes == cluster, running, own)
                nearest = tl.where(row_codes == cluster, nearest, tl.minimum(nearest, mean))
                running = tl.zeros_like(running)
    place = totals + rows.to(tl.int64) * 4
    tl.store(place, own)
    tl.store(place + 1, nearest)
    tl.store(place + 2, least.to(tl.float64))
    tl.store(place + 3, greatest.to(tl.float64))


def kernel_constants(metric: str, width: int, dtype: Any) -> dict[str, Any]:
    """The compile-time constants. `width` is that of the float16 halves, or 0 to do without them."""
    return {
        "WIDTH": width,
        "SQUARED": metric != "cityblock",
        "ROOT": metric == "euclidean",
        "ROWS": _ROWS,
        "COLUMNS": _COLUMNS if width else _COLUMNS // 2,
        "DEPTH": _DEPTH,
        "num_warps": 8,
        "num_stages": 3,
        "maxnreg": 128 if dtype == torch.float32 else None,  # fits two programs on a multiprocessor
    }


def _split(columnwise: Any, codes: Any, sizes: np.ndarray, width: int) -> tuple[Any, Any, float, float]:
    """Rows as high and low float16 halves, their squared norms, and the two units of those squares.

    The rows come twice: about the mean of all, and about that of their cluster.
    """
    (d, padded), n = columnwise.shape, len(codes)
    rows, pieces = columnwise[:, :n].T, list(tiles(n, 2 * d, columnwise))
    sums = sum_by_label(rows, codes, len(sizes))
    means = (sums.sum(dim=0) / n).expand_as(sums), sums / move_like(sizes, sums)[:, None]
    reaches = [torch.stack([(rows[p] - own[codes[p]]).abs().max() for p in pieces]).max() for own in means]
    exponents = [max(math.frexp(reach)[1], -30) - _HALF_EXPONENT for reach in torch.stack(reaches).tolist()]
    halves = columnwise.new_zeros((2, padded, 2, width), dtype=torch.float16)
    norms = columnwise.new_full((2, padded), width, dtype=torch.float32)  # so padding is never in doubt
    for copy, piece in product(range(2), pieces):
        centred = (rows[piece] - means[copy][codes[piece]]) * 2.0 ** -exponents[copy]
        halves[copy, piece, 0, :d] = centred
        halves[copy, piece, 1, :d] = centred - halves[copy, piece, 0, :d]
        norms[copy, piece] = centred.square().sum(dim=1)
    return halves, norms, 4.0 ** exponents[0], 4.0 ** exponents[1]


def _reduce(points: OrderedRows) -> PairTotals:
    (n, d), device = points.shape, points.x.device
    padded = ceil_div(n, _ROWS) * _ROWS
    columnwise = torch.zeros(
        (d, padded), dtype=torch.float32 if points.exact_in_float32 else torch.float64, device=device
    )
    for rows in tiles(n, 2 * d, columnwise):
        columnwise[:, rows] = points.read(rows).T
    screened = points.narrow and points.metric != "cityblock" and d >= _FEWEST_SCREENED_FEATURES
    width = ceil_div(d, _DEPTH) * _DEPTH if screened else 0
    codes, edges = (
        torch.full((padded,), -1, dtype=torch.int32, device=device),
        move_like(points.edges, columnwise),
    )
    codes[:n] = move_like(points.codes, codes)
    halves, norms, *units = (
        _split(columnwise, codes[:n], points.sizes, width) if screened else (None, None, 1.0, 1.0)
    )
    totals = torch.empty((padded, 4), dtype=torch.float64, device=device)
    arguments = columnwise, halves, norms, codes, edges, totals, n, d, *units
    visit_columns((padded // _ROWS,), *arguments, **kernel_constants(points.metric, width, columnwise.dtype))
    own, nearest, least, greatest = totals[:n].T.contiguous()
    return PairTotals(own, nearest, float(least.min()), float(greatest.max()))


def reduce_pairs(points: OrderedRows, job: str) -> PairTotals:
    """`pairs.reduce_pairs`, in cluster order."""

    def trial() -> None:
        spread = slice(None, None, ceil_div(points.shape[0], TRIAL_ROWS))
        sizes = np.unique(points.codes[spread], return_counts=True)[1]
        sample = replace(points, order=points.order[spread].contiguous(), sizes=sizes)
        pairs = zip(_reduce(sample), portable.reduce_pairs(sample), strict=True)
        close = 1e-4 if points.narrow else 1e-8  # ten times what each promises
        agree = all(np.allclose(to_host(as_array(a)), to_host(as_array(b)), close, 0) for a, b in pairs)
        require_agreement("visit_columns", agree)

    signature = job, points.x.get_device(), points.shape[1], points.metric, points.narrow
    return (_reduce if passes_first_use(signature, trial) else portable.reduce_pairs)(points)
