"""The pass over all pairs on a CPU. Each tile of distances is reduced while it is still in the cache."""

from typing import Any, NamedTuple

import numpy as np

from xclust._backends import chunks
from xclust._kernels.pairs.cpu_tiles import (
    ABSOLUTES,
    PANEL_BYTES,
    SIDE,
    SQUARES,
    fill_by_products,
    fill_directly,
    take_roots,
)
from xclust._kernels.pairs.points import OrderedRows, PairTotals
from xclust._kernels.runtime.jit import kernel, reordering_kernel, unrolled
from xclust._kernels.runtime.threads import run_ranges

_FEWEST_FEATURES_FOR_PRODUCTS = 32  # with fewer, centring a tile costs more than products save
# By bytes. A product errs by a few roundings of the two norms, so a square above this share of them is right
# to about 1e-6 or 1e-11.
_DOUBT = {4: 2.0**-2, 8: 2.0**-12}


class Packed(NamedTuple):
    """The rows, and how to find their distances."""

    panels: np.ndarray  # (panel, feature, row in the panel), padded with zeros and aligned to a cache line
    norms: np.ndarray  # of the rows, squared
    kind: int
    doubt: Any  # 0 for direct differences only
    root: bool


@kernel
def scratch_for(packed: Any) -> Any:
    """A tile, and the room that `fill_tile` needs for centred rows."""
    _, features, lanes = packed.panels.shape
    centred = np.empty((2 * SIDE // lanes if packed.doubt else 0, features, lanes), packed.panels.dtype)
    return np.empty((SIDE, SIDE), packed.panels.dtype), centred


@kernel
def fill_tile(packed: Any, top: int, left: int, height: int, width: int, centred: Any, tile: Any) -> None:
    """The distances from the rows at `top` to those at `left`."""
    if not (packed.doubt and fill_by_products(packed, top, left, height, width, centred, tile)):
        fill_directly(packed.panels, top, left, height, width, packed.kind, tile)
        take_roots(tile, np.int64(0), height * packed.root, width)


@reordering_kernel
def _total(values: Any) -> Any:
    total = values.dtype.type(0)
    for index in range(len(values)):
        total += values[index]
    return total


@kernel
def _finish_cluster(cluster: int, row: int, codes: Any, edges: Any, state: Any) -> None:
    if codes[row] == cluster:
        state[1, row] = state[0, row]
    else:
        state[2, row] = min(state[2, row], state[0, row] / (edges[cluster + 1] - edges[cluster]))
    state[0, row] = 0


@kernel
def _absorb_down(
    tile: Any, top: int, left: int, height: int, width: int, codes: Any, edges: Any, state: Any
) -> None:
    """Add the tile's columns to the running totals of their rows of the data."""
    running = state[0, left : left + width]
    for row in range(height):
        for column in range(width):
            running[column] += tile[row, column]
        cluster = codes[top + row]
        if edges[cluster + 1] == top + row + 1:
            for column in range(width):
                _finish_cluster(cluster, left + column, codes, edges, state)


@kernel
def _absorb_across(
    tile: Any, top: int, left: int, height: int, width: int, codes: Any, edges: Any, state: Any
) -> None:
    """As `_absorb_down`, for the tile's rows."""
    for cluster in range(codes[left], codes[left + width - 1] + 1):
        start, stop = max(edges[cluster] - left, 0), edges[cluster + 1] - left
        for row in range(height):
            state[0, top + row] += _total(tile[row, start : min(stop, width)])
            if stop <= width:
                _finish_cluster(cluster, top + row, codes, edges, state)


@kernel
def _keep_extremes(
    tile: Any, top: int, left: int, height: int, width: int, codes: Any, edges: Any, extremes: Any
) -> None:
    """For each row, its least distance to a later cluster and its greatest within its own.

    `extremes` holds their bits as integers, which are in the same order and are compared in vectors.
    """
    bits = tile.view(extremes.dtype)
    for row in range(height):
        cluster = codes[top + row]
        start, stop = max(edges[cluster] - left, 0), min(max(edges[cluster + 1] - left, 0), width)
        least, greatest = extremes[0, top + row], extremes[1, top + row]
        apart, together = bits[row, stop:width], bits[row, start:stop]
        for index in range(len(apart)):
            least = min(least, apart[index])
        for index in range(len(together)):
            greatest = max(greatest, together[index])
        extremes[0, top + row], extremes[1, top + row] = least, greatest


@unrolled
@kernel
def _visit_tiles(
    packed: Any,
    diagonal: int,
    first: int,
    stop: int,
    codes: Any,
    edges: Any,
    state: Any,
    extremes: Any,
) -> None:
    """The tiles in block rows `first` to `stop` whose block row and column add up to `diagonal`."""
    tile, centred = scratch_for(packed)
    for block in range(first, stop):
        top, left = block * SIDE, (diagonal - block) * SIDE
        height, width = min(SIDE, len(codes) - top), min(SIDE, len(codes) - left)
        fill_tile(packed, top, left, height, width, centred, tile)
        _keep_extremes(tile, top, left, height, width, codes, edges, extremes)
        _absorb_down(tile, top, left, height, width, codes, edges, state)
        if top != left:
            _absorb_across(tile, top, left, height, width, codes, edges, state)


def pack(points: OrderedRows) -> Packed:
    """The rows as the kernels read them."""
    n, d = points.shape
    dtype = np.dtype(np.float32 if points.exact_in_float32 else np.float64)
    lanes = PANEL_BYTES // dtype.itemsize
    size = -(-n // lanes) * d * lanes
    memory = np.zeros(size + lanes, dtype)
    skip = -memory.ctypes.data % PANEL_BYTES // dtype.itemsize
    panels = memory[skip : skip + size].reshape(-1, d, lanes)
    norms = np.zeros(len(panels) * lanes, dtype)
    for rows in chunks(n, lanes * max(1, 4096 // d)):
        block = np.pad(points.read(rows), ((0, -rows.stop % lanes), (0, 0))).reshape(-1, lanes, d)
        panels[rows.start // lanes :][: len(block)] = block.transpose(0, 2, 1)
        norms[rows.start :][: len(block) * lanes] = np.vecdot(block, block).ravel()
    kind = ABSOLUTES if points.metric == "cityblock" else SQUARES
    by_products = kind == SQUARES and d >= _FEWEST_FEATURES_FOR_PRODUCTS
    doubt = dtype.type(_DOUBT[dtype.itemsize] if by_products else 0)
    return Packed(panels, norms, kind, doubt, points.metric == "euclidean")


def reduce_pairs(points: OrderedRows, job: str) -> PairTotals:
    """`pairs.reduce_pairs`, in cluster order.

    Tiles on one anti-diagonal share no rows, and the anti-diagonals in turn bring each row its columns in
    order. So each distance is found once, and the sums do not depend on the number of threads.
    """
    n, d = points.shape
    packed, codes, edges = pack(points), points.codes, points.edges
    state = np.zeros((3, n))  # each row's running sum, own sum and least mean
    extremes = np.zeros((2, n), packed.panels.dtype)
    state[2] = extremes[0] = np.inf
    bits, blocks = extremes.view(f"i{extremes.itemsize}"), -(-n // SIDE)
    for diagonal in range(2 * blocks - 1):
        first = max(0, diagonal - blocks + 1)

        def visit(start: int, stop: int, diagonal: int = diagonal, first: int = first) -> None:
            _visit_tiles(packed, diagonal, first + start, first + stop, codes, edges, state, bits)

        count = diagonal // 2 + 1 - first
        run_ranges(visit, count, count * SIDE**2 * (2 + d / packed.panels.shape[2]))
    return PairTotals(state[1], state[2], float(extremes[0].min()), float(extremes[1].max()))
