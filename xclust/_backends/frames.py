"""pandas, polars and Arrow frames: the names of their columns, and columns of vectors."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from xclust._backends import Array, as_array, backend_of, guest, move_like, namespace


def column_names(value: Any) -> tuple[str, ...] | None:
    """Those of a frame, if all are text."""
    names = getattr(value, "columns", ())
    names = tuple(value.column_names if hasattr(type(value), "column_names") else names)
    return tuple(map(str, names)) if names and all(isinstance(name, str) for name in names) else None


def named_columns(value: Any, wanted: Sequence[str] | None, name: str, owner: str) -> Any:
    """The `wanted` columns of a frame, which are those of `owner`. Without names, columns go by position."""
    if wanted is None or (names := column_names(value)) is None or names == tuple(wanted):
        return value
    counts = Counter(names)
    if missing := [each for each in wanted if each not in counts]:
        more = f" and {len(missing) - 5} more" * (len(missing) > 5)
        raise ValueError(
            f"{name} lacks columns of {owner}: {', '.join(map(repr, missing[:5]))}{more}; "
            "add or rename them, or pass an array to match columns by position"
        )
    if repeated := [each for each, count in Counter(wanted).items() if count * counts[each] > 1]:
        raise ValueError(
            f"{name} cannot be matched to {owner} by name, since several columns are called {repeated[0]!r}; "
            "rename them, or pass an array to match columns by position"
        )
    return value.select(list(wanted)) if hasattr(type(value), "column_names") else value[list(wanted)]


def feature_names(value: Any, width: int) -> tuple[str, ...] | None:
    """Those of a frame of `width` features, or of the first of a list of them. A vector's have none."""
    names = column_names(value[0] if isinstance(value, list | tuple) and value else value)
    return names if names and (len(names) > 1 or width == 1) else None


def named_features(value: Any, wanted: Sequence[str] | None, name: str, owner: str) -> Any:
    """`named_columns` of a frame, or of each of a list of parts."""
    if wanted and isinstance(value, list | tuple) and value and len(getattr(value[0], "shape", ())) == 2:
        return [named_columns(part, wanted, f"part {i} of {name}", owner) for i, part in enumerate(value)]
    return named_columns(value, wanted, name, owner)


def _is_vector(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or getattr(cell, "ndim", None) == 1


def holds_vectors(value: Any) -> bool:
    """Whether `value` is a frame's column of vectors."""
    return hasattr(value, "to_numpy") and any(map(_is_vector, np.asarray(value)))


def as_numbers(value: Any) -> Array:
    """`as_array`, where a list or a column of vectors is their rows, in the library of the first."""
    is_list = isinstance(value, list | tuple) and len(value) > 0
    if is_list and _is_vector(value[0]) and backend_of(value[0]) is not backend_of(value):
        return _stacked(value)
    try:
        array = as_array(value)
    except ValueError:
        if is_list:
            _check_lengths(value)
        raise
    if not isinstance(array, np.ndarray) or array.dtype != object or array.ndim not in (1, 2):
        return array
    if array.ndim == 1 or array.shape[1] == 1:
        return _stacked(array.ravel().tolist()) if any(map(_is_vector, array.flat)) else array
    if array.size and (vectors := [column for column, cell in enumerate(array[0]) if _is_vector(cell)]):
        column = (column_names(value) or range(array.shape[1]))[vectors[0]]
        raise ValueError(f"column {column!r} holds vectors; pass that column alone")
    return array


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
    first = as_array(vectors[0])
    if backend_of(vectors[0]) is backend_of(np.empty(0)):
        return as_array(vectors)
    with guest(first):
        return namespace(first).stack([move_like(as_array(vector), first) for vector in vectors])
