"""Where rows come from."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from xclust._backends import Array, backend_of, namespace, pick, working_float
from xclust._data.transfer import arrivals
from xclust._inputs.lazy import LazyMatrix


class Source:
    """The rows of one dense array, in memory or mapped, for a job that computes beside `target`.

    Nothing else reads the caller's matrix, so another kind of input is another class with these members.
    """

    joints: Sequence[int] = ()  # a range that crosses one of these rows has to be copied

    def __init__(self, x: Array, target: Array) -> None:
        self._x, self.target, self.shape = x, target, x.shape
        self.single = bool(working_float(x) == namespace(x).float32)  # float32 holds every value
        self.travels, self.mapped = x is not target, backend_of(x).is_mapped(x)

    def read(self, pieces: list[slice]) -> Iterator[Array]:
        """Each range of rows, on the device of `target`."""
        parts = (self._x[piece, :] for piece in pieces)
        return arrivals(parts, self.target) if self.travels else parts

    def take(self, piece: slice, rows: np.ndarray) -> Array:
        """Some `rows` of a range, where they are."""
        return pick(self._x[piece, :], rows)

    def row_name(self, row: int) -> str:
        """How a message refers to a row."""
        return f"row {row}"


class LazySource(Source):
    """Rows that become an array only when they are read, so that no more stay than of a mapped file.

    If they are on the device of `target` already, `view` shows them to its library.
    """

    def __init__(self, x: LazyMatrix, target: Array, view: Callable[[Array], Array] | None) -> None:
        super().__init__(x, target)
        self._view, self.travels, self.mapped = view, view is None, True
        self.joints = x.joints

    def read(self, pieces: list[slice]) -> Iterator[Array]:
        return super().read(pieces) if self._view is None else map(self._view, super().read(pieces))

    def take(self, piece: slice, rows: np.ndarray) -> Array:
        taken = pick(self._x, rows + piece.start)
        return taken if self._view is None else self._view(taken)

    def row_name(self, row: int) -> str:
        return self._x.row_name(row)
