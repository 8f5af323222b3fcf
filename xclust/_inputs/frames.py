"""Frames, columns of vectors and lists of rows, as arrays of numbers."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from xclust._backends import Array, as_array, backend_of, guest, move_like, namespace
from xclust._inputs.columns import by_name, columns_of, raw_names, without_index


def _is_vector(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or getattr(cell, "ndim", None) == 1


def holds_vectors(value: Any) -> bool:
    """Whether `value` is a frame's column of vectors."""
    return hasattr(value, "to_numpy") and any(map(_is_vector, np.asarray(value)))


def has_masked(value: Any) -> bool:
    """Whether `value`, or an array in a list, has masked values. `numpy.asarray` would uncover them."""
    if (masked := sys.modules.get("numpy.ma")) is None:
        return False
    if not isinstance(value, list | tuple):
        return isinstance(value, masked.MaskedArray) and masked.is_masked(value)
    # A masked scalar becomes NaN, so the numbers in lists of lists need not be visited.
    first = value[0] if value else None
    nested = isinstance(first, list | tuple) and len(first) > 0 and _is_vector(first[0])
    kinds = set(map(type, value))
    return (nested or any(issubclass(kind, masked.MaskedArray) for kind in kinds)) and any(
        map(has_masked, value)
    )


def _check_unmasked(value: Any) -> None:
    if has_masked(value):
        raise ValueError("it has masked values; drop or fill them")


def _is_temporal(dtype: Any) -> bool:
    """Whether a polars dtype holds dates, times or durations."""
    inner = [field.dtype for field in getattr(dtype, "fields", ())]
    inner += [dtype.inner] if hasattr(dtype, "inner") else []
    return dtype.is_temporal() or any(map(_is_temporal, inner))


def _check_no_times(value: Any) -> None:
    """Raise for a polars column of times, which would pass for numbers once it is in an array."""
    if isinstance(value, list | tuple):
        for frame in value if value and raw_names(value[0]) else ():
            _check_no_times(frame)
    elif type(value).__module__.partition(".")[0] == "polars":
        for name, dtype in (value.schema if raw_names(value) else {value.name: value.dtype}).items():
            if _is_temporal(dtype):
                raise TypeError(f"column {name!r} holds {dtype}; leave it out, or convert it to numbers")


def as_numbers(value: Any) -> Array:
    """`as_array`, where a list or a column of vectors is their rows, in the library of the first."""
    if type(value) is np.ndarray and value.dtype != object:
        return as_array(value)
    _check_no_times(value)
    value = without_index(value)
    if isinstance(value, list | tuple) and value and raw_names(value[0]):
        value = list(map(without_index, value))
    is_list = isinstance(value, list | tuple) and len(value) > 0
    if is_list and _is_vector(value[0]) and _needs_stacking(value):
        return _stacked(value)
    try:
        array = _as_unmasked_array(value)
    except ValueError:
        if is_list:
            _check_lengths(value)
        raise
    if not isinstance(array, np.ndarray) or array.dtype != object or array.ndim not in (1, 2):
        return array
    if (array.ndim == 1 or array.shape[1] == 1) and any(map(_is_vector, array.flat)):
        return _stacked(array.ravel().tolist())
    if {np.datetime64, np.timedelta64} & set(map(type, array.flat)):  # which convert to their ticks
        raise TypeError("it holds dates or durations; leave them out, or convert them to numbers")
    if array.ndim == 1:
        return array
    if array.size and (vectors := [column for column, cell in enumerate(array[0]) if _is_vector(cell)]):
        column = (raw_names(value) or range(array.shape[1]))[vectors[0]]
        raise ValueError(f"column {column!r} holds vectors; pass that column alone")
    return array


def _as_unmasked_array(value: Any) -> Array:
    if backend_of(value) is backend_of(np.empty(0)):
        value = np.asanyarray(value)  # a NetCDF variable gives a masked array
        _check_unmasked(value)
    return as_array(value)


def _needs_stacking(vectors: Sequence[Any]) -> bool:
    """Whether NumPy would lose their library, or their names."""
    return backend_of(vectors[0]) is not backend_of(vectors) or hasattr(type(vectors[0]), "iloc")


def _check_lengths(vectors: Sequence[Any]) -> None:
    lengths = [
        (cell.shape[0] if hasattr(cell, "shape") else len(cell)) if _is_vector(cell) else None
        for cell in vectors
    ]
    if counts := Counter(length for length in lengths if length is not None):
        usual = counts.most_common(1)[0][0]
        for row, length in enumerate(lengths):
            if length != usual:
                found = "no vector" if length is None else f"{length} values, where others have {usual}"
                raise ValueError(f"row {row} has {found}; drop or mend it") from None


def _stacked(vectors: Sequence[Any]) -> Array:
    _check_lengths(vectors)
    _check_unmasked(vectors)
    vectors = by_name(vectors, columns_of(vectors), "the list", "row 0")
    first = as_array(vectors[0])
    if backend_of(vectors[0]) is backend_of(np.empty(0)):
        return as_array(vectors)
    with guest(first):
        return namespace(first).stack([move_like(as_array(vector), first) for vector in vectors])
