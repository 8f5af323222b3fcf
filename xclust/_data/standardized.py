"""Rows that are shifted and scaled as they are read, so that there is no copy of them all."""

from collections.abc import Callable

import numpy as np

from xclust._backends import Array, move_like, namespace, pick, small_tiles, to_float64, working_float
from xclust._inputs.lazy import LazyMatrix


class Transformed(LazyMatrix):
    """A function of each row of a checked matrix: computed in float64, and rounded to its working type."""

    def __init__(self, x: Array, transform: Callable[[Array], Array]) -> None:
        super().__init__(x.shape[0], namespace(x).astype(x[:0, :], working_float(x)))
        self._x, self._transform = x, transform

    def _scaled(self, rows: Array) -> Array:
        scaled = namespace(rows).empty(rows.shape, dtype=self.dtype, device=self.device)
        for tile in small_tiles(rows.shape[0], rows.shape[1], rows):
            wide = self._transform(to_float64(rows[tile, :]))
            scaled[tile, :] = move_like(wide, scaled, self.dtype)
        return scaled

    def between(self, start: int, stop: int) -> Array:
        return self._scaled(self._x[start:stop, :])

    def at(self, rows: np.ndarray) -> Array:
        return self._scaled(pick(self._x, rows))

    def row_name(self, row: int) -> str:
        return self._x.row_name(row) if isinstance(self._x, LazyMatrix) else super().row_name(row)


class Standardized(Transformed):
    """The rows `(x - mean) / scale`, computed as they are read."""

    def __init__(self, x: Array, mean: np.ndarray, scale: np.ndarray) -> None:
        shift, divisor = (move_like(each, to_float64(x[:0, :])) for each in (mean, scale))
        super().__init__(x, lambda rows: (rows - shift) / divisor)
