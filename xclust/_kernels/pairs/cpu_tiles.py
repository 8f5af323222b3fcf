"""Tiles of distances between rows that are packed in panels: (panel, feature, row in the panel)."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xclust._kernels.runtime.jit import kernel

PANEL_BYTES = 64  # one feature of the rows in a panel
SIDE = 192
_ROWS = 4  # against one panel at a time: eight 256-bit sums, enough to hide their latency
_FEATURES = 128  # summed at a time, which keeps a panel in the first cache and float32's rounding small
PRODUCTS, ABSOLUTES, SQUARES = range(3)


def _panel_sums(kind: int) -> Any:
    """`tile[row:row + _ROWS, column:column + lanes] += ` the sums over `_FEATURES` from `feature` on.

    From feature 0 they are assigned. `left` and `right` are flat offsets into `panels`. numba's own
    vectoriser would spill the sums.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        panels, left, right, feature, tile, corner = arguments
        rows = context.make_array(signature.args[0])(context, builder, panels)
        source = rows.data
        target = context.make_array(signature.args[4])(context, builder, tile).data
        bits = signature.args[0].dtype.bitwidth
        lanes = PANEL_BYTES * 8 // bits
        vector = ir.VectorType(context.get_data_type(signature.args[0].dtype), lanes)
        absolute = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector]), f"llvm.fabs.v{lanes}f{bits}"
        )
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)

        def address(base: Any, start: Any, offset: int) -> Any:
            return builder.gep(base, [builder.add(start, start.type(offset))])

        def vector_at(base: Any, start: Any, offset: int) -> Any:
            return builder.bitcast(address(base, start, offset), vector.as_pointer())

        rest = builder.sub(builder.extract_value(rows.shape, 1), feature)
        count = builder.select(
            builder.icmp_signed("<", rest, rest.type(_FEATURES)), rest, rest.type(_FEATURES)
        )
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(_ROWS)]
        with cgutils.for_range(builder, count) as loop:
            step = builder.mul(loop.index, count.type(lanes))
            columns = builder.load(vector_at(source, builder.add(right, step), 0), align=bits // 8)
            for row, total in enumerate(sums):
                value = builder.load(address(source, builder.add(left, step), row))
                repeated = builder.insert_element(vector(None), value, ir.IntType(32)(0))
                repeated = builder.shuffle_vector(repeated, repeated, first_lane)
                difference = builder.fsub(repeated, columns)
                if kind == PRODUCTS:
                    term = builder.fmul(repeated, columns, flags=["contract"])
                elif kind == SQUARES:
                    term = builder.fmul(difference, difference, flags=["contract"])
                else:
                    term = builder.call(absolute, [difference])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        places = [vector_at(target, corner, row * SIDE) for row in range(_ROWS)]
        with builder.if_then(builder.icmp_signed(">", feature, feature.type(0))):
            for place, total in zip(places, sums, strict=True):
                builder.store(builder.fadd(builder.load(place, align=bits // 8), builder.load(total)), total)
        for place, total in zip(places, sums, strict=True):
            builder.store(builder.load(total), place, align=bits // 8)

    def typed(_: Any, panels: Any, left: Any, right: Any, feature: Any, tile: Any, corner: Any) -> Any:
        return types.void(panels, types.intp, types.intp, types.intp, tile, types.intp), generate

    return intrinsic(typed)


_add_products, _add_absolutes, _add_squares = map(_panel_sums, (PRODUCTS, ABSOLUTES, SQUARES))


@kernel
def fill_directly(panels: Any, top: int, left: int, height: int, width: int, kind: int, tile: Any) -> None:
    """Sums over the features, of `kind`, for the rows from `top` against those from `left`."""
    _, features, lanes = panels.shape
    for feature in range(0, features, _FEATURES):
        for column in range(0, width, lanes):
            right = (left + column) * features + feature * lanes
            for panel in range(0, height, lanes):
                start = (top + panel) * features + feature * lanes
                for row in range(0, lanes, _ROWS):
                    corner = (panel + row) * SIDE + column
                    if kind == PRODUCTS:
                        _add_products(panels, start + row, right, feature, tile, corner)
                    elif kind == SQUARES:
                        _add_squares(panels, start + row, right, feature, tile, corner)
                    else:
                        _add_absolutes(panels, start + row, right, feature, tile, corner)


@kernel
def _centre(panels: Any, first: int, count: int, origin: Any, centred: Any, norms: Any) -> None:
    """Write `count` rows from `first`, less the flat panel `origin`, and their squared norms."""
    lanes = panels.shape[2]
    sums = np.empty(16 * lanes)
    for panel in range((count + lanes - 1) // lanes):
        source, target = panels[first // lanes + panel].ravel(), centred[panel].ravel()
        for index in range(len(source)):
            target[index] = source[index] - origin[index]
        sums.fill(0)
        for start in range(0, len(target), len(sums)):
            piece = target[start : start + len(sums)]
            for index in range(len(piece)):
                sums[index] += np.float64(piece[index]) * piece[index]
        for lane in range(lanes):
            total = 0.0
            for index in range(lane, len(sums), lanes):
                total += sums[index]
            norms[panel * lanes + lane] = total


@kernel
def _mostly_in_doubt(panel: Any, norms: Any, count: int, doubt: Any) -> bool:
    """Judged on neighbours in one panel. One pair in doubt has dozens done again, so a few are too many."""
    doubts = 0
    for lane in range(1, count):
        square = 0.0
        for feature in range(len(panel)):
            square += (panel[feature, lane] - panel[feature, lane - 1]) ** 2
        doubts += square <= doubt * (norms[lane] + norms[lane - 1])
    return doubts > 1


@kernel
def _centre_both(
    panels: Any, top: int, left: int, height: int, width: int, doubt: Any, centred: Any, norms: Any
) -> bool:
    """Centre both blocks of rows on the mean of the first few. Returns whether their products will do."""
    _, features, lanes = panels.shape
    origin = np.empty(features * lanes, panels.dtype)
    for feature in range(features):
        total = 0.0
        for lane in range(min(lanes, height)):
            total += panels[top // lanes, feature, lane]
        for lane in range(lanes):
            origin[feature * lanes + lane] = total / min(lanes, height)
    _centre(panels, top, height, origin, centred, norms)
    if _mostly_in_doubt(centred[0], norms, min(lanes, height), doubt):
        return False
    _centre(panels, left, width, origin, centred[SIDE // lanes :], norms[SIDE:])
    return True


@kernel
def fill_by_products(
    packed: Any, top: int, left: int, height: int, width: int, centred: Any, tile: Any
) -> bool:
    """Distances at half the cost, by the expanded formula, unless it would lose too many digits.

    Squares within `doubt` of the two squared norms have lost too many, and are done again directly.
    """
    panels, doubt, lanes = packed.panels, packed.doubt, packed.panels.shape[2]
    source, norms, down, across = panels, packed.norms, top, left
    if _mostly_in_doubt(panels[top // lanes], norms[top:], min(lanes, height), doubt):  # far from zero
        source, norms, down, across = centred, np.zeros(2 * SIDE, panels.dtype), 0, SIDE
        if not _centre_both(panels, top, left, height, width, doubt, centred, norms):
            return False
    # numba would compile a second copy for a literal argument.
    fill_directly(source, down, across, height, width, np.int64(PRODUCTS), tile)
    row_norms, column_norms, unsure = norms[down:], norms[across:], np.empty(SIDE, np.int32)
    for group in range(0, height, _ROWS):
        unsure.fill(0)
        for row in range(group, min(group + _ROWS, height)):
            values, norm = tile[row], row_norms[row]
            for column in range(width):
                both = norm + column_norms[column]
                square = both - (values[column] + values[column])
                values[column] = square
                unsure[column] |= square <= doubt * both
        found = np.int32(0)
        for column in range(width):
            found |= unsure[column]
        for column in range(0, width if found else 0, lanes):
            if unsure[column : column + lanes].any():
                _redo(panels, top + group, left + column, tile, group, column)
        if packed.root:  # while these rows are in the first cache
            take_roots(tile, group, min(group + _ROWS, height), width)
    return True


@kernel
def take_roots(tile: Any, start: int, stop: int, width: int) -> None:
    for row in range(start, stop):
        values = tile[row]
        for column in range(width):
            values[column] = np.sqrt(values[column])


@kernel
def _redo(panels: Any, first_row: int, first_column: int, tile: Any, row: int, column: int) -> None:
    _, features, lanes = panels.shape
    start = first_row // lanes * lanes * features + first_row % lanes
    for feature in range(0, features, _FEATURES):
        skip = feature * lanes
        _add_squares(panels, start + skip, first_column * features + skip, feature, tile, row * SIDE + column)
