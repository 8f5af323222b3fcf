"""Validation of what callers pass."""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from xclust._backends import Array, backend_of, is_sparse, namespace, on_host, tiles
from xclust._inputs.columns import by_name, columns_of
from xclust._inputs.frames import as_numbers, has_masked, holds_vectors
from xclust._inputs.lazy import LazyMatrix, in_memory, place_of
from xclust._inputs.parts import Parts, StoredMatrix, is_read_by_slices, is_stored
from xclust._inputs.sparse import SparseRows, canonical, dense_like
from xclust._memory import memory_bytes

RowName = Callable[[int], str]  # how a message refers to a row
FLUSHING_MATTERS = 1e-30  # beside anything larger, a subnormal is lost in float32's own rounding
_ANY_GPU = 1 << 39  # bytes: more than one has


def check_numbers(value: Any, name: str) -> Array:
    """`value` as a dense array of real numbers, in a dtype that its library can compute with."""
    if is_sparse(value):
        raise TypeError(f"{name} is sparse; pass a dense array")
    if has_masked(value):
        raise ValueError(f"{name} has masked values; drop or fill them")
    try:
        array = as_numbers(value)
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
    """`value` as an (n, d) array of real numbers or a `LazyMatrix`. For its values, see `check_finite`."""
    if isinstance(value, LazyMatrix):
        array = value
    elif _is_stream(value):
        raise TypeError(
            f"{name} is a {type(value).__name__}, whose rows are not all at hand. Pass them as an array "
            "or a list of arrays, or cluster one batch at a time:\n"
            "    model = xclust.KMeans(n_clusters)\n"
            "    for batch in batches:\n"
            "        model.partial_fit(batch)  # the rows alone, without their labels"
        )
    elif _is_list_of_parts(value):
        array = check_parts(value, [f"part {index}" for index in range(len(value))], name)
    elif is_sparse(value):
        array = _check_sparse(value, name)
    elif is_stored(value):
        array = StoredMatrix(value, partial(check_numbers, name=name), [])
    else:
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


def check_dense(value: Any, name: str) -> Array:
    """As `check_numbers`, for a few rows that may have been taken from a sparse matrix."""
    return in_memory(_check_sparse(value, name)) if is_sparse(value) else check_numbers(value, name)


def _check_sparse(value: Any, name: str) -> SparseRows:
    if len(value.shape) != 2:
        raise ValueError(f"{name} must be 2-D, but has shape {tuple(value.shape)}. Reshape your data")
    like = check_numbers(dense_like(value), name)
    try:
        matrix = canonical(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a sparse matrix that can be read: {error}") from None
    if not (finite := np.isfinite(matrix.data)).all():
        row = np.searchsorted(matrix.indptr, finite.argmin(), side="right") - 1
        raise ValueError(f"{name} has NaN or infinity in row {row}; drop or fill such values")
    return SparseRows(matrix, like)


def _is_stream(value: Any) -> bool:
    """Whether `value` hands out batches, as a generator or a DataLoader does."""
    loaders = sys.modules.get("torch.utils.data")
    return isinstance(value, (Iterator, loaders.DataLoader, loaders.IterableDataset) if loaders else Iterator)


def _is_list_of_parts(value: Any) -> bool:
    first = value[:1] if isinstance(value, list | tuple) else ()
    return any(len(getattr(part, "shape", ())) == 2 or holds_vectors(part) for part in first)


def check_parts(values: Sequence[Any], names: Sequence[str], name: str = "x") -> Array:
    """The rows of all `values` as one matrix. Messages call each by its entry in `names`."""
    kept: list[Any] = []
    parts = {}
    named = ((columns, own) for columns, own in zip(map(columns_of, values), names, strict=True) if columns)
    columns, owner = next(named, (None, ""))
    for index, (value, own) in enumerate(zip(values, names, strict=True)):
        accept = partial(check_numbers, name=f"{own} of {name}")
        if is_sparse(value):
            part: Array = _check_sparse(value, f"{own} of {name}")
        elif is_read_by_slices(value):
            part = StoredMatrix(value, accept, kept)
        else:
            part = accept(by_name(value, columns, f"{own} of {name}", owner))
        if part.ndim != 2 and tuple(part.shape) != (0,):
            raise ValueError(f"{own} of {name} has shape {tuple(part.shape)}; every part must be 2-D")
        if part.ndim == 2:
            parts[index] = part
    # An empty part often has a default dtype, or no width.
    parts = {index: part for index, part in parts.items() if part.shape[0]} or parts
    first, *others = parts
    for index in others:
        if (width := parts[index].shape[1]) != parts[first].shape[1]:
            raise ValueError(
                f"row 0 of {names[index]} of {name} has {width} columns, but those of {names[first]} have "
                f"{parts[first].shape[1]}; pass parts of one width"
            )
    whole = Parts(list(parts.values()), [names[index] for index in parts])
    if all(isinstance(part, SparseRows) for part in parts.values()):
        return SparseRows.stacked(list(parts.values()), whole.like)
    return whole


def check_finite(matrix: Array, name: str = "x", row_name: RowName = "row {}".format) -> None:
    """Raise for the first row of `matrix` with NaN or infinity."""
    xp, row_name = namespace(matrix), matrix.row_name if isinstance(matrix, LazyMatrix) else row_name
    if not xp.isdtype(matrix.dtype, "real floating") or isinstance(matrix, SparseRows):
        return
    for tile in tiles(matrix.shape[0], matrix.shape[1], matrix):
        finite = xp.isfinite(matrix[tile, :])
        if not xp.all(finite):
            row = row_name(tile.start + first_true(~xp.all(finite, axis=1)))
            raise ValueError(f"{name} has NaN or infinity in {row}; drop or fill such values")


def check_not_flushed(matrix: Array, largest: float, name: str = "x") -> None:
    """Raise if CuPy would read values as zero that matter beside `largest`, the greatest magnitude."""
    if largest < FLUSHING_MATTERS and backend_of(matrix).has_flushed_values(matrix):
        raise ValueError(
            f"{name} has float32 values below 1.2e-38, which CuPy reads as zero, and none above "
            f"{FLUSHING_MATTERS:g}; scale it up before it becomes a CuPy array"
        )


def check_room(size: int, x: Array, cause: str, purpose: str, mend: str, device: Any = None) -> None:
    """Refuse a job on `x` that needs `size` bytes, if the memory where it runs cannot hold them."""
    memory = max(memory_bytes(), _ANY_GPU * (device is not None or not on_host(place_of(x))))
    if size > memory:
        raise ValueError(
            f"{cause} needs {size / 1e9:,.1f} GB for {purpose}, "
            f"and the limit is the memory, {memory / 1e9:,.1f} GB; {mend}"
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
