"""Rows and centres as int16 or bytes, whose products are exact, and two or four times as fast as float32's.

Each vector v is stored as `step * codes`, with a step of its own that uses the whole range. Those that are
within their problem's `reach` all take the step of a vector of that length.

The rounding error e is measured. For any ratio r, a product of two vectors is off by at most the sum of their
margins (r |v|² + |e|² / r) / 2, which is least when r is the usual |e| / |v|. For by Cauchy and Schwarz the
error is about |e| |v'| + |v| |e'| at most, and |e| |v'| ≤ (|e|² / r + r |v'|²) / 2; the code's 1% more covers
|e| |e'|. A sum of two margins is one term for the row and one for the centre, so it costs a score nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from xclust._kernels.costs.cpu import Points, point_entry, shift_and_factor
from xclust._kernels.runtime.jit import lean_kernel
from xclust._kernels.runtime.lanes import aligned_zeros, squared
from xclust._kernels.runtime.products import RUN

LENGTH = 32500.0  # of a vector of codes: entries fit int16, and whole scores the bits of a positive float32
_FLOAT32_STEPS = 1e-6  # covers the float32 arithmetic from a product to a bound
_UNDERFLOW = 1e-30
_BYTE_ERROR = 0.008  # r for bytes: that of normal entries, whose largest is 3.5 times their usual size
_RUN_ERROR = 0.012  # the same for bytes that are summed in int16
# Of the 2 RUN codes in one int16 sum, before rounding. By Cauchy and Schwarz that sum is then at most 181².
_RUN_LENGTH = 181 - math.sqrt(2 * RUN) / 2


class Coded(NamedTuple):
    """Vectors in the frame's coordinates."""

    pairs: np.ndarray  # int32, each holding two codes, or four bytes
    step: np.ndarray
    low: np.ndarray  # |v|² / 2 less the margin
    slack: np.ndarray  # twice the margin


def blank_codes(count: int, width: int) -> Coded:
    """Room for `count` vectors of `width` pairs. One that is never written is infinitely far from all."""
    step, low, slack = np.zeros((3, count), dtype=np.float32)
    low[:] = np.inf
    return Coded(aligned_zeros((count, width), np.int32), step, low, slack)


@lean_kernel
def codes_from(coded: Coded, index: int) -> Coded:
    return Coded(coded.pairs[index:], coded.step[index:], coded.low[index:], coded.slack[index:])


@lean_kernel
def _encode(
    vector: np.ndarray, square: float, reach: float, scale: float, coded: Coded, codes: np.ndarray, index: int
) -> None:
    """Store a centred `vector` whose squared length is `square`."""
    length = max(math.sqrt(square), reach)
    per_step, error = LENGTH / length if length > 0 else 0.0, 0.0
    out = codes[index]
    for column in range(len(vector)):
        exact = vector[column] * per_step
        rounded = np.rint(exact)
        out[column] = np.int32(rounded)
        error += (exact - rounded) * (exact - rounded)
    usual = math.sqrt(len(vector) / 12)
    square, length = square * scale * scale, length * scale
    margin = 0.505 / LENGTH * (square * usual + length * length * error / usual)
    margin += length * length * _FLOAT32_STEPS + _UNDERFLOW
    coded.step[index] = length / LENGTH
    coded.low[index] = square / 2 - margin
    coded.slack[index] = 2 * margin


@lean_kernel
def encode_rows(
    points: Points, origins: np.ndarray, reaches: np.ndarray, scale: float, coded: Coded, codes: np.ndarray,
    vector: np.ndarray, start: int, stop: int,
) -> None:  # fmt: skip
    """Write the rows' codes. `codes` is `coded.pairs` seen as int16, and `vector` is scratch.

    The rows and `coded` each have an equal stretch for each of the `origins`.
    """
    length, room = len(points.x) // len(origins), len(codes) // len(origins)
    for problem in range(start // length, -(-stop // length)):
        origin = origins[problem]
        for row in range(max(start, problem * length), min(stop, (problem + 1) * length)):
            shift, factor = shift_and_factor(points, row)
            values, square = points.x[row], 0.0
            for column in range(len(vector)):
                vector[column] = point_entry(values[column], shift, factor) - origin[column]
                square += vector[column] * vector[column]
            _encode(vector, square, reaches[problem], scale, coded, codes, row + problem * (room - length))


@lean_kernel
def _step_for_int16(padded: np.ndarray, signed: bool) -> float:
    """The least step with which `byte_products` stays exact in int16."""
    longest = widest = low = high = 0.0
    for word in range(len(padded) // 4):
        a, b, c, d = padded[4 * word], padded[4 * word + 1], padded[4 * word + 2], padded[4 * word + 3]
        if word % RUN == 0:
            low = high = 0.0
        low, high = low + (a * a + b * b), high + (c * c + d * d)
        longest, widest = max(longest, max(low, high)), max(widest, max(abs(a) + abs(b), abs(c) + abs(d)))
    # Two unsigned bytes of 255 times signed ones whose sizes total 127, and 1 from rounding, fit int16.
    return max(math.sqrt(longest) / _RUN_LENGTH, widest / 127 if signed else 0.0)


@lean_kernel
def encode_bytes(
    points: Points, origin: np.ndarray, scale: float, coded: Coded, codes: np.ndarray, offset: int,
    in_runs: bool, vector: np.ndarray, start: int, stop: int,
) -> None:  # fmt: skip
    """As `encode_rows`, in bytes from -127 to 127 plus `offset`. Here |v| counts the error too.

    `in_runs` is for sums in int16. `vector` is scratch, of zeros, as long as a row of `codes`.
    """
    usual = _RUN_ERROR if in_runs else _BYTE_ERROR
    bits = vector.view(np.int64)  # magnitudes are in the order of their bits, whose maximum takes vectors
    for row in range(start, stop):
        shift, factor = shift_and_factor(points, row)
        values, out, square, error, top = points.x[row], codes[row], 0.0, 0.0, 0
        for column in range(len(values)):
            vector[column] = (point_entry(values[column], shift, factor) - origin[column]) * scale
            square += vector[column] * vector[column]
        for column in range(len(vector)):
            top = max(top, bits[column] & 0x7FFFFFFFFFFFFFFF)
        step = max(np.int64(top).view(np.float64), _UNDERFLOW) / 127
        if in_runs:
            step = max(step, _step_for_int16(vector, offset == 0))
        per_step = 1 / step
        for column in range(len(vector)):
            exact = vector[column] * per_step
            rounded = np.rint(exact)
            out[column] = np.int32(rounded) + offset
            error += (exact - rounded) * (exact - rounded)
        error *= step * step
        reach = math.sqrt(square) + math.sqrt(error)
        margin = (usual * reach * reach + error / usual) / 2 + square * _FLOAT32_STEPS + _UNDERFLOW
        coded.step[row], coded.low[row], coded.slack[row] = step, square / 2 - margin, 2 * margin


@lean_kernel
def encode_centers(
    centers: np.ndarray,
    last: np.ndarray,
    origins: np.ndarray,
    reaches: np.ndarray,
    scale: float,
    coded: Coded,
    codes: np.ndarray,
    drift: np.ndarray,
    vector: np.ndarray,
    replicates: np.ndarray,
) -> None:
    """Encode the centres that differ from `last`, if that is kept, and note how far each has moved.

    `drift` (2, replicates, padded k) has upper bounds on the latest move and on all moves together.
    """
    for replicate in replicates:
        origin, reach = origins[replicate % len(origins)], reaches[replicate % len(origins)]
        for cluster in range(centers.shape[1]):
            center = centers[replicate, cluster]
            if len(last):
                before, moved = last[replicate, cluster], 0.0
                for column in range(len(center)):
                    moved += squared(center[column] - before[column])
                    before[column] = center[column]
                index = replicate * drift.shape[2] + cluster
                known = coded.low[index] < np.inf
                drift[0, replicate, cluster] = math.sqrt(moved) * scale * (1 + 1e-6) if known else 0.0
                if known and moved == 0:
                    continue
                travelled = drift[1, replicate, cluster] + drift[0, replicate, cluster]
                drift[1, replicate, cluster] = travelled * (1 + 3e-7)
            square = 0.0
            for column in range(len(vector)):
                vector[column] = center[column] - origin[column]
                square += vector[column] * vector[column]
            _encode(vector, square, reach, scale, coded, codes, replicate * drift.shape[2] + cluster)
