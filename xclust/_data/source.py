"""Where rows come from."""

from collections.abc import Iterator

import numpy as np

from xclust._backends import Array, backend_of, namespace, pick, working_float
from xclust._data.transfer import arrivals


class Source:
    """The rows of one dense array, in memory or mapped, for a job that computes beside `target`.

    Nothing else reads the caller's matrix, so another kind of input is another class with these members.
    """

    def __init__(self, x: Array, target: Array) -> None:
        self._x, self.target, self.shape = x, target, x.shape
        self.single = bool(working_float(x) == namespace(x).float32)  # float32 holds every value
        self.travels, self.mapped = x is not target, backend_of(x).is_mapped(x)

    def read(self, pieces: list[slice]) -> Iterator[Array]:
        """Each range of rows, on the device of `target`."""
        parts = [self._x[piece, :] for piece in pieces]
        return arrivals(parts, self.target) if self.travels else iter(parts)

    def take(self, piece: slice, rows: np.ndarray) -> Array:
        """Some `rows` of a range, where they are."""
        return pick(self._x[piece, :], rows)
