"""The best two scores of each row in a panel of narrow rows, whose codes are negated.

The centres stand in a grid. The best is in the best line and the best file, and any other is outside one of
the two. So only the lines' and the files' least scores need to compete.

Where the rows and the centres all have one step, a score is a whole number of that step's square, and is
never scaled. Its bits are compared as a float's, which among positive floats keeps the order.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from xclust._kernels.nearest.cpu.coding import Coded
from xclust._kernels.nearest.cpu.scores import compete, score_of
from xclust._kernels.runtime import lanes
from xclust._kernels.runtime.jit import lean_kernel
from xclust._kernels.runtime.lanes import (
    LANES,
    add_pair_products,
    bits_as_floats,
    load,
    minimum,
    repeat,
    store,
)

USUAL_WIDTH = 4  # pairs, as in a product quantiser: the panel then stays in registers
# Codes of length L give scores from -L² / 2 to 3 L² / 2. Plus this, those are the bits of normal floats.
_OFFSET = 2**23 + 2**29
_INFINITE_BITS = 0x7F800000
_MOST_FILES = 32  # a mask has a bit for each
_LEAST_STEP = 1e-12  # its square is still far above the margin that codes have for underflow


class ScoreGrid(NamedTuple):
    lines: np.ndarray  # (lines, lanes): the least score in each
    files: np.ndarray
    biases: np.ndarray  # each centre's `low` as a whole number


def new_grid(padded_k: int) -> ScoreGrid:
    files = min(_MOST_FILES, 4 * max(1, round(math.sqrt(padded_k) / 4)))
    minima = lanes.aligned_zeros((files + -(-padded_k // files), LANES), np.float32)
    return ScoreGrid(minima[files:], minima[:files], np.full(padded_k, _INFINITE_BITS, np.int32))


@lean_kernel
def set_biases(centers: Coded, k: int, biases: np.ndarray) -> np.float32:
    """Returns the step of all k centres; or -1, and sets nothing, if they have no one step that will do."""
    step, others = centers.step[0], 0
    for cluster in range(k):
        others += centers.step[cluster] != step
    if others or step < _LEAST_STEP:
        return np.float32(-1)
    per_unit = 1 / lanes.squared(step)
    for cluster in range(k):
        biases[cluster] = np.int32(centers.low[cluster] * per_unit) + _OFFSET
    return step


@lean_kernel
def _products(rows: Coded, base: int, centers: Coded, center: int, sums: Any) -> Any:
    """Add those of the panel with four centres to `sums`."""
    (a, b, c, d), pairs, width = sums, centers.pairs, centers.pairs.shape[1]
    for pair in range(width):
        column, at = load(rows.pairs, base * width + pair * LANES), center * width + pair
        a = add_pair_products(a, column, repeat(pairs, at))
        b = add_pair_products(b, column, repeat(pairs, at + width))
        c = add_pair_products(c, column, repeat(pairs, at + 2 * width))
        d = add_pair_products(d, column, repeat(pairs, at + 3 * width))
    return a, b, c, d


@lean_kernel
def _enter(score: Any, files: np.ndarray, file: int) -> Any:
    store(files, file * LANES, minimum(score, load(files, file * LANES)))
    return score


@lean_kernel
def _four_scores(rows: Coded, base: int, centers: Coded, biases: np.ndarray, at: int, whole: bool) -> Any:
    if whole:
        sums = repeat(biases, at), repeat(biases, at + 1), repeat(biases, at + 2), repeat(biases, at + 3)
        a, b, c, d = _products(rows, base, centers, at, sums)
        return bits_as_floats(a), bits_as_floats(b), bits_as_floats(c), bits_as_floats(d)
    zero, steps = lanes.ints(0), load(rows.step, base)
    a, b, c, d = _products(rows, base, centers, at, (zero, zero, zero, zero))
    return (
        score_of(a, steps, centers, at), score_of(b, steps, centers, at + 1),
        score_of(c, steps, centers, at + 2), score_of(d, steps, centers, at + 3),
    )  # fmt: skip


@lean_kernel
def _score_any(rows: Coded, base: int, centers: Coded, grid: ScoreGrid, whole: bool) -> Any:
    files, far = grid.files, lanes.floats(np.inf)
    least, standing, line, file = far, (far, far, lanes.ints(0)), 0, 0
    for center in range(0, len(grid.biases), 4):
        a, b, c, d = _four_scores(rows, base, centers, grid.biases, center, whole)
        a = minimum(_enter(a, files, file), _enter(b, files, file + 1))
        c = minimum(_enter(c, files, file + 2), _enter(d, files, file + 3))
        least, file = minimum(minimum(a, c), least), file + 4
        if file == len(files) or center + 4 == len(grid.biases):
            store(grid.lines, line * LANES, least)
            standing = compete(least, line * len(files), standing)
            least, line, file = far, line + 1, 0
    return standing


@lean_kernel
def _usual_score(columns: Any, pairs: np.ndarray, biases: np.ndarray, center: int) -> Any:
    score = repeat(biases, center)
    for pair, column in enumerate(columns):
        score = add_pair_products(score, column, repeat(pairs, center * USUAL_WIDTH + pair))
    return bits_as_floats(score)


@lean_kernel
def _score_usual(rows: Coded, base: int, centers: Coded, grid: ScoreGrid) -> Any:
    """`_score_any` in whole numbers at the usual width."""
    files, biases, at = grid.files, grid.biases, base * USUAL_WIDTH
    columns = (
        load(rows.pairs, at),
        load(rows.pairs, at + LANES),
        load(rows.pairs, at + 2 * LANES),
        load(rows.pairs, at + 3 * LANES),
    )
    for line in range(len(grid.lines)):
        least, first = lanes.floats(np.inf), line * len(files)
        for file in range(min(len(files), len(biases) - first)):
            score = _usual_score(columns, centers.pairs, biases, first + file)
            least = minimum(_enter(score, files, file), least)
        store(grid.lines, line * LANES, least)
    return _best_of(grid.lines, len(files))


@lean_kernel
def _best_of(minima: np.ndarray, spacing: int) -> Any:
    standing = load(minima, 0), lanes.floats(np.inf), lanes.ints(0)
    for place in range(1, len(minima)):
        standing = compete(load(minima, place * LANES), place * spacing, standing)
    return standing


@lean_kernel
def _scaled(score: Any, unit: np.float32) -> Any:
    if not unit:
        return score
    whole = lanes.add_ints(lanes.bits_as_ints(score), lanes.ints(-_OFFSET))
    return lanes.multiply(lanes.to_floats(whole), lanes.floats(unit))


@lean_kernel
def rank_panel(rows: Coded, base: int, centers: Coded, common: np.float32, grid: ScoreGrid) -> Any:
    """The lanes' best scores, runners-up and labels; and the unit of the grid's minima, or 0 for floats.

    `common` is what `set_biases` returned.
    """
    steps = lanes.bits_as_ints(load(rows.step, base))
    whole = not lanes.mask_different(steps, lanes.bits_as_ints(lanes.floats(common)))
    for file in range(len(grid.files)):
        store(grid.files, file * LANES, lanes.floats(np.inf))
    if whole and rows.pairs.shape[1] == USUAL_WIDTH:
        best, second, first = _score_usual(rows, base, centers, grid)
    else:
        best, second, first = _score_any(rows, base, centers, grid, whole)
    _, other, file = _best_of(grid.files, 1)
    unit = common * common if whole else np.float32(0)
    return _scaled(best, unit), _scaled(minimum(second, other), unit), lanes.add_ints(first, file), unit


@lean_kernel
def scale_minima(grid: ScoreGrid, unit: np.float32) -> None:
    """Make scores of those that `rank_panel` left."""
    for minima in (grid.lines, grid.files):
        for place in range(len(minima)):
            store(minima, place * LANES, _scaled(load(minima, place * LANES), unit))
