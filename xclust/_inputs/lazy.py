"""Matrices that are no array, but give one for any of their rows."""

from collections.abc import Sequence
from typing import Any

from xclust._backends.standard import Array, StandIn

# What the adapters ask of an array that only says where to compute, and in what type.
_OF_PLACE = ("dtype", "device", "is_cpu", "is_cuda", "is_meta", "is_mps", "get_device")


class LazyMatrix(StandIn):
    """Stands in for an (n, d) array of the library, device and dtype of `like`, which is a (0, d) one.

    It serves `x[start:stop, :]` and `pick(x, rows)`, and any function that takes `x` only for its place.
    """

    ndim = 2
    joints: Sequence[int] = ()  # a range that crosses one of these rows has to be copied

    def __init__(self, rows: int, like: Array) -> None:
        self.shape, self.like = (rows, like.shape[1]), like

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_PLACE:
            raise AttributeError(f"{type(self).__name__} has no {name}")
        return getattr(self.like, name)

    def __getitem__(self, key: Any) -> Array:
        rows, columns = key if isinstance(key, tuple) else (key, ...)
        start, stop, step = rows.indices(self.shape[0])
        assert step == 1, "only ranges of rows can be read"
        return (self.between(start, stop) if start < stop else self.like)[:, columns]

    def between(self, start: int, stop: int) -> Array:
        """A range of rows that is not empty."""
        raise NotImplementedError

    def row_name(self, row: int) -> str:
        """How a message refers to a row."""
        return f"row {row}"


def in_memory(x: Array) -> Array:
    """The matrix `x` as one array."""
    return x[:, :] if isinstance(x, LazyMatrix) else x


def place_of(x: Array) -> Array:
    """An array in the library, device and dtype of the matrix `x`."""
    return x.like if isinstance(x, LazyMatrix) else x
