"""Rows in several arrays, or in one that a library reads from a file."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xclust._backends import Array, backend_of, move_like, namespace, pick, working_float
from xclust._inputs.lazy import LazyMatrix

_FILE_LIBRARIES = ("h5py", "zarr")
_WINDOW = 1 << 22  # elements: a longer one takes fewer reads for a pass, and more bytes for a few rows


def is_stored(value: Any) -> bool:
    """Whether `value` is an HDF5 or Zarr array."""
    return type(value).__module__.partition(".")[0] in _FILE_LIBRARIES and is_read_by_slices(value)


def is_read_by_slices(value: Any) -> bool:
    """Whether `value` is a matrix of NumPy's types that is no array in memory."""
    return (
        backend_of(value) is backend_of(np.empty(0))
        and not isinstance(value, np.ndarray)
        and hasattr(value, "__getitem__")
        and isinstance(getattr(value, "dtype", None), np.dtype)
        and len(getattr(value, "shape", None) or ()) == 2
    )


class StoredMatrix(LazyMatrix):
    """A matrix that gives ranges of its rows. `accept` checks one, and makes it an array.

    Any read may unpack whole chunks, so short ones are served from a window that is read at once. `kept` has
    the last window, and the parts of one matrix share it.
    """

    def __init__(self, matrix: Any, accept: Callable[[Any], Array], kept: list[Any]) -> None:
        rows, d = map(int, matrix.shape)
        super().__init__(rows, accept(np.empty((0, d), matrix.dtype)))
        chunk = (getattr(matrix, "chunks", None) or [1])[0]
        chunk = chunk if isinstance(chunk, int) else 1
        self._step = max(1, _WINDOW // max(1, d) // chunk) * chunk
        self._matrix, self._accept, self._kept = matrix, accept, kept

    def _read(self, start: int, stop: int) -> Array:
        return self._accept(self._matrix[start : min(stop, self.shape[0])])

    def _window(self, index: int) -> Array:
        if self._kept[:2] != [id(self), index]:
            self._kept[:] = id(self), index, self._read(index * self._step, (index + 1) * self._step)
        return self._kept[2]

    def between(self, start: int, stop: int) -> Array:
        if stop - start >= self._step:
            return self._read(start, stop)
        firsts = range(start - start % self._step, stop, self._step)
        return np.concatenate([self._window(f // self._step)[max(0, start - f) : stop - f] for f in firsts])

    def at(self, rows: np.ndarray) -> Array:
        found, windows = np.empty((len(rows), self.shape[1]), self.dtype), rows // self._step
        for index in np.unique(windows).tolist():
            found[windows == index] = self._window(index)[rows[windows == index] % self._step]
        return found


class Parts(LazyMatrix):
    """The rows of matrices of one width, in order, beside the first. Messages call them by their `names`."""

    def __init__(self, parts: Sequence[Array], names: Sequence[str]) -> None:
        like = parts[0][:0, :]
        if any(backend_of(part) is not backend_of(like) or part.dtype != like.dtype for part in parts):
            xp = namespace(like)
            single = all(working_float(part) == namespace(part).float32 for part in parts)
            like = xp.astype(like, xp.float32 if single else xp.float64)
        self._parts, self._names = parts, names
        self._edges = np.cumsum([0, *(part.shape[0] for part in parts)])
        self.joints = self._edges[1:-1].tolist()
        super().__init__(int(self._edges[-1]), like)

    def _owners(self, rows: Any) -> Any:
        return np.searchsorted(self._edges, rows, side="right") - 1

    def _joined(self, pieces: list[Array]) -> Array:
        pieces = [move_like(piece, self.like, self.dtype) for piece in pieces] or [self.like]
        return pieces[0] if len(pieces) == 1 else namespace(self.like).concat(pieces)

    def between(self, start: int, stop: int) -> Array:
        pieces = []
        for owner in range(self._owners(start), self._owners(stop - 1) + 1):
            first, end = self._edges[owner : owner + 2].tolist()
            pieces.append(self._parts[owner][max(start, first) - first : min(stop, end) - first, :])
        return self._joined(pieces)

    def at(self, rows: np.ndarray) -> Array:
        order = np.argsort(rows, kind="stable")
        owners, firsts = np.unique(self._owners(rows[order]), return_index=True)
        groups = zip(owners, np.split(rows[order], firsts[1:]), strict=False)
        found = self._joined([pick(self._parts[owner], own - self._edges[owner]) for owner, own in groups])
        return pick(found, np.argsort(order))

    def row_name(self, row: int) -> str:
        owner = self._owners(row)
        return f"row {row - self._edges[owner]} of {self._names[owner]}"
