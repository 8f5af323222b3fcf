"""Validation of what callers pass."""

from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np

from xclust._backends import Array, as_array, backend_of, is_sparse, namespace, tiles

_FLUSHING_MATTERS = 1e-30  # beside anything larger, a subnormal is lost in float32's own rounding


def check_numbers(value: Any, name: str) -> Array:
    """`value` as a dense array of real numbers, in a dtype that its library can compute with."""
    if is_sparse(value):
        raise TypeError(f"{name} is sparse, and sparse input is not supported; pass a dense array")
    if "numpy.ma" in type(value).__module__ and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values; drop or fill them")
    try:
        array = as_array(value)
        array = backend_of(array).computable(array)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name} must be a rectangular array of numbers with none missing: {error}") from None
    xp = namespace(array)
    if xp.isdtype(array.dtype, "complex floating"):
        raise ValueError(
            f"Complex data not supported: {name} must be real; pass real and imaginary parts as columns"
        )
    if not xp.isdtype(array.dtype, ("bool", "integral", "real floating")):
        raise TypeError(f"{name} must hold numbers, not {array.dtype}; convert it, or leave out text columns")
    return array


def check_matrix(value: Any, name: str = "x", *, allow_no_rows: bool = False) -> Array:
    """`value` as an (n, d) array of real numbers. Its values are not read: see `check_finite`."""
    array = check_numbers(value, name)
    shape = tuple(array.shape)
    if array.ndim != 2:
        mend = "(-1, 1) for one column or (1, -1) for one row" if array.ndim < 2 else "(n, -1)"
        raise ValueError(f"{name} must be 2-D, but has shape {shape}. Reshape your data to {mend}")
    if shape[0] == 0 and not allow_no_rows:
        raise ValueError(f"{name} has no rows (shape={shape}); pass at least one")
    if shape[1] == 0:
        raise ValueError(f"{name} has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    return array


def check_finite(matrix: Array, name: str = "x", *, first_row: int = 0) -> None:
    """Raise for the first row of `matrix` with NaN or infinity, counting rows from `first_row`."""
    xp = namespace(matrix)
    if not xp.isdtype(matrix.dtype, "real floating"):
        return
    for tile in tiles(matrix.shape[0], matrix.shape[1], matrix):
        finite = xp.isfinite(matrix[tile, :])
        if not xp.all(finite):
            row = first_row + tile.start + first_true(~xp.all(finite, axis=1))
            raise ValueError(f"{name} has NaN or infinity in row {row}; drop or fill such values")


def check_not_flushed(matrix: Array, largest: float, name: str = "x") -> None:
    """Raise if CuPy would read values as zero that matter beside `largest`, the greatest magnitude."""
    if largest < _FLUSHING_MATTERS and backend_of(matrix).has_flushed_values(matrix):
        raise ValueError(
            f"{name} has float32 values below 1.2e-38, which CuPy reads as zero, and none above "
            f"{_FLUSHING_MATTERS:g}; scale it up before it becomes a CuPy array"
        )


def first_true(mask: Array) -> int:
    """The index of the first true element of a vector that has one."""
    return int(namespace(mask).nonzero(mask)[0][0])


def check_count(value: Any, name: str, *, least: int = 1) -> int:
    """`value` as an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """`value` as one of the strings in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
