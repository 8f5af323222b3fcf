"""Squared distances among points that are rounded to whole numbers, so every library gives the same bits."""

import math
from typing import NamedTuple

import numpy as np

from xclust._backends import Array, DType, namespace, pick, squared_lengths, to_host
from xclust._kernels.seeds.lattice import LONGEST

_LONGEST_IN_FLOAT64 = 1 << 25  # squared distances stay below 2**53


class Grid(NamedTuple):
    """Rounding has changed no distance between these points by more than the root of their columns."""

    codes: Array  # (m, d)
    squares: Array  # (m,)
    scale: float

    @classmethod
    def of(cls, points: Array, dtype: DType = None) -> "Grid":
        """The finest grid for float64 `points` whose products are exact in `dtype`, by default float64."""
        xp, offsets = namespace(points), points - points[0, :]
        radius = math.sqrt(max(float(xp.max(squared_lengths(offsets))), 1e-280))
        room = (_LONGEST_IN_FLOAT64 if dtype is None else LONGEST) - math.sqrt(points.shape[1]) / 2
        # A power of two, so that the last bit of the radius does not matter, and ties stay ties.
        scale = 2.0 ** math.floor(math.log2(max(room, 1.0) / radius))
        offsets *= scale
        codes = xp.round(offsets)
        squares = squared_lengths(codes)
        codes, squares = (xp.astype(each, dtype or xp.float64, copy=False) for each in (codes, squares))
        return cls(codes, squares, scale)

    def only(self, points: slice | np.ndarray) -> "Grid":
        return Grid(pick(self.codes, points), pick(self.squares, points), self.scale)

    def between(self, some: slice | np.ndarray, others: slice) -> Array:
        """The squared distances from `some` points to `others`."""
        own = self.only(some)
        squares = (own.codes * -2) @ self.codes[others, :].T
        squares += own.squares[:, None]
        squares += self.squares[others]
        return squares

    def table(self) -> np.ndarray:
        """All the squared distances, on the host."""
        table, squares = to_host(self.codes @ self.codes.T) * -2, to_host(self.squares)
        table += squares[:, None]
        table += squares
        return table
