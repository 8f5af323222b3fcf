"""Reading labels of any type as integer ids."""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from xclust._backends import (
    Array,
    as_array,
    backend_of,
    guest,
    has_float64,
    is_sparse,
    move_like,
    namespace,
    on_host,
    tiles,
    to_host,
)
from xclust._inputs.checks import first_true
from xclust._inputs.frames import has_masked
from xclust._kernels.counts import integer_range, integer_ranges
from xclust._kernels.counts.portable import computable_integers, distinct_index, total_by_index

_WIDEST_SPAN = 2**31  # the product of two spans must fit in int64


@dataclass(frozen=True)
class Labels:
    """A flat vector of `ids`, all within `span` and in the order of the labels that they stand for.

    An id is the label itself, once cast to `dtype`, or else its place in `names`.
    """

    ids: Array
    span: range
    shape: tuple[int, ...]
    dtype: np.dtype
    names: np.ndarray | None = None

    def decode(self, offsets: Array) -> np.ndarray:
        """The caller's labels for these offsets into `span`, on the host."""
        ids = to_host(offsets) + self.span.start
        return ids.astype(self.dtype) if self.names is None else self.names[ids]

    def compact(self) -> tuple[np.ndarray, Array]:
        """The distinct labels in order, on the host, and each row's place among them."""
        return self.counted()[:2]

    def counted(self) -> tuple[np.ndarray, Array, np.ndarray]:
        """`compact`, and each label's number of rows, on the host."""
        xp = namespace(self.ids)
        offsets = xp.astype(self.ids, xp.int64) - self.span.start
        if len(self.span) > 4 * offsets.shape[0]:
            present, index = distinct_index(offsets)
            return self.decode(present), index, to_host(total_by_index(index, present.shape[0]))
        sizes = to_host(total_by_index(offsets, len(self.span)))
        index = offsets if sizes.all() else move_like(np.cumsum(sizes > 0) - 1, offsets)[offsets]
        return self.decode(np.flatnonzero(sizes)), index, sizes[sizes > 0]

    def moved_like(self, like: Array) -> "Labels":
        return replace(self, ids=move_like(self.ids, like))


def read_labels(value: Any, name: str) -> Labels:
    """Check one array of labels and give it ids, on its own device."""
    labels = _read_ids(value, name)
    with guest(labels.ids):
        return _spanning(labels, integer_range(labels.ids)) if labels.names is None else labels


def read_pair(labels_true: Any, labels_pred: Any) -> tuple[Labels, Labels]:
    """Two labellings of the same rows, on one device."""
    pair = _read_ids(labels_true, "labels_true"), _read_ids(labels_pred, "labels_pred")
    check_same_rows(pair[0].shape, pair[1].shape, "labels_true", "labels_pred")
    like = max((labels.ids for labels in pair), key=pull)
    moved = [labels if labels.ids is like else labels.moved_like(like) for labels in pair]
    with guest(like):
        spans = iter(integer_ranges([labels.ids for labels in moved if labels.names is None]))
        true, pred = (_spanning(labels, next(spans)) if labels.names is None else labels for labels in moved)
    return true, pred


def _read_ids(value: Any, name: str) -> Labels:
    """Where the ids are the labels themselves, the span is left to `_spanning`, as finding it is a wait."""
    array = label_array(value, name)
    xp, shape = namespace(array), tuple(array.shape)
    with guest(array):
        flat = xp.reshape(array, (-1,))
        if backend_of(flat).holds_any_label and flat.dtype.kind not in "biuf":
            return _from_objects(flat, shape, name)
        dtype = to_host(flat[:0]).dtype.newbyteorder("=")
        ids = _whole_numbers(flat, name) if dtype.kind == "f" else computable_integers(flat)
        if ids is None:
            names, index = np.unique(to_host(flat), return_inverse=True)
            return Labels(move_like(index, flat), range(len(names)), shape, dtype, names)
        return Labels(ids, range(0), shape, dtype)


def _spanning(labels: Labels, span: range) -> Labels:
    """`labels` with the `span` of their ids, or with new ids where that is too wide."""
    if span.stop - span.start <= _WIDEST_SPAN:
        return Labels(labels.ids, span, labels.shape, labels.dtype)
    distinct, index = distinct_index(labels.ids)
    names = to_host(distinct).astype(labels.dtype)
    return Labels(index, range(len(names)), labels.shape, labels.dtype, names)


def pull(array: Array) -> tuple[bool, bool]:
    """Rank an array by where it lives. Of two arrays, the one with the lower rank moves to the other."""
    return not on_host(array), not backend_of(array).holds_any_label


def check_same_rows(first: tuple[int, ...], second: tuple[int, ...], *names: str) -> None:
    """Raise unless two shapes agree, axes of length 1 aside."""
    if first != second and [size for size in first if size != 1] != [size for size in second if size != 1]:
        raise ValueError(
            f"{names[0]} has shape {first} but {names[1]} has shape {second}; they must have the same "
            "length, one label for each row (take the argmax of scores or one-hot columns)"
        )


def label_array(value: Any, name: str) -> Array:
    """`value` as a dense array with at least one axis. Its values are not read."""
    if is_sparse(value):
        raise TypeError(f"{name} is sparse; pass a dense array with one label for each row")
    if has_masked(value):
        raise ValueError(f"{name} has masked labels; fill them, and pass that value as ignore_index")
    try:
        array = as_array(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of labels: {error}") from None
    if array.ndim == 0:
        raise TypeError(f"{name} must be an array with one label for each row, not {type(value).__name__}")
    if backend_of(array).holds_any_label:
        # NumPy turns a list that mixes text with NaN into text, and one with huge integers into floats.
        if isinstance(value, list | tuple) and array.dtype.kind in "USf":
            return np.array(value, dtype=object)
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        unusable = array.dtype.kind in "cV"
    else:
        unusable = namespace(array).isdtype(array.dtype, "complex floating")
    if unusable:
        raise TypeError(f"{name} must hold integers, booleans or strings, not {array.dtype}")
    return array


def _whole_numbers(flat: Array, name: str) -> Array | None:
    """Floats as integers, or None if they are too large for that."""
    xp = namespace(flat)
    largest = 0.0
    for tile in tiles(flat.shape[0], 1, flat):
        piece = flat[tile]
        whole = xp.isfinite(piece) & (xp.floor(piece) == piece)
        if not xp.all(whole):
            position = first_true(~whole)
            raise _not_a_label(float(piece[position]), tile.start + position, name)
        largest = max(largest, float(xp.max(xp.abs(piece))))
    return xp.astype(flat, xp.int32 if largest < 2**31 else xp.int64) if largest < 2**63 else None


def _not_a_label(value: Any, position: int, name: str) -> ValueError:
    if _is_missing(value):
        return ValueError(
            f"{name} has a missing label ({value}) at position {position}; "
            "drop such rows, or give them a label of their own"
        )
    return ValueError(
        f"{name} has {value} at position {position}, which is not a whole number; "
        "pass labels, not scores or probabilities (take their argmax)"
    )


def _is_missing(value: Any) -> bool:
    same = value == value  # for pandas' NA this is neither True nor False
    return value is None or not (same is True or same is np.True_)


def _from_objects(flat: np.ndarray, shape: tuple[int, ...], name: str) -> Labels:
    """Text, dates and Python objects. Hashing them is several times faster than sorting them."""
    if flat.dtype.kind in "mM":
        if np.isnat(flat).any():
            raise _not_a_label(None, first_true(np.isnat(flat)), name)
        names, ids = np.unique(flat, return_inverse=True)
        return Labels(ids, range(len(names)), shape, names.dtype, names)
    values = flat.tolist()
    try:
        distinct = dict.fromkeys(values)
    except TypeError as error:
        raise TypeError(f"{name} must hold integers, booleans or strings: {error}") from None
    for value in distinct:
        if _is_missing(value) or (isinstance(value, float | np.floating) and not value.is_integer()):
            raise _not_a_label(value, next(i for i, other in enumerate(values) if other is value), name)
    names = sorted_names(list(distinct), name)
    places = {value: place for place, value in enumerate(names.tolist())}
    ids = np.fromiter(map(places.__getitem__, values), dtype=np.int64, count=len(values))
    return Labels(ids, range(len(names)), shape, names.dtype, names)


def sorted_names(values: list[Any], name: str) -> np.ndarray:
    """Distinct Python labels in order, in the plainest dtype that keeps every one of them as it is."""
    try:
        values = sorted(values)
    except TypeError:
        kinds = " and ".join(sorted({type(value).__name__ for value in values}))
        raise TypeError(f"{name} mixes labels of types {kinds}; convert them to one type") from None
    if all(isinstance(value, str | bytes | Real | np.bool_) for value in values):
        names = np.array(values)
        made_float = names.dtype.kind == "f" and any(isinstance(value, Integral) for value in values)
        if names.tolist() == values and not made_float:
            return names
    return np.fromiter(values, dtype=object, count=len(values))


def unite_names(first: np.ndarray, second: np.ndarray, name: str) -> tuple[np.ndarray, ...]:
    """The labels in either of two ordered sets, and the places that each set's labels take among them."""
    if first.dtype != second.dtype:  # NumPy's promotion would turn numbers into text, or round large ones
        names = sorted_names(list({*first.tolist(), *second.tolist()}), name)
        first, second = first.astype(names.dtype), second.astype(names.dtype)
    else:
        names = np.union1d(first, second)
    return names, np.searchsorted(names, first), np.searchsorted(names, second)


def check_ignore_index(ignore_index: Any, name: str = "ignore_index") -> Any:
    """The classes to leave out as None, one Python value, or a tuple of several in a fixed order."""
    if ignore_index is None:
        return None
    given = np.atleast_1d(to_host(as_array(ignore_index))) if hasattr(ignore_index, "shape") else ignore_index
    if isinstance(given, str | bytes) or not isinstance(given, Collection):
        given = [given]
    arrays = [to_host(as_array(label)) for label in given]  # together, numbers beside text would become text
    if isinstance(given, dict) or not all(map(_is_one_label, arrays)):
        raise TypeError(f"{name} must be one label, a flat list of labels or None, not {ignore_index!r}")
    labels = sorted({array.item() for array in arrays}, key=repr)
    return tuple(labels) if len(labels) > 1 else labels[0] if labels else None


def _is_one_label(array: np.ndarray) -> bool:
    if array.ndim:
        return False
    label = array.item()
    return (
        isinstance(label, Hashable) and not isinstance(label, Iterator | frozenset) and not _is_missing(label)
    )


def listed(left_out: Any) -> tuple[Any, ...]:
    """A result of `check_ignore_index` as a tuple of labels."""
    return left_out if isinstance(left_out, tuple) else () if left_out is None else (left_out,)


def is_among(names: np.ndarray, left_out: Any) -> np.ndarray:
    """A mask of the `names` in a result of `check_ignore_index`. Python compares them, so none is rounded."""
    wanted = set(listed(left_out))
    return np.array([name in wanted for name in names.tolist()], dtype=bool)


def names_like(names: np.ndarray, like: Array) -> Array:
    """Labels in the library and on the device of `like`, or as they are where that cannot hold them."""
    if backend_of(like).holds_any_label or names.dtype.kind not in "biuf":
        return names
    if names.dtype.kind == "f" and names.dtype.name not in _float_names(like):
        narrow = names.astype(np.float32) if np.all(np.abs(names) <= 2**24) else None
        return names if narrow is None else move_like(narrow, like)
    return move_like(names, like)


def _float_names(like: Array) -> list[str]:
    xp = namespace(like)
    return ["float32", *["float64"] * has_float64(like), *["float16"] * hasattr(xp, "float16")]
