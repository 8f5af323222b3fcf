"""Rows that are held for many float32 products. Each gets a last entry of 1, which picks up a constant."""

from typing import Any

import numpy as np

_PRODUCT_ROWS = 1024  # a matrix product on fewer rows spends its time packing the terms
_LINE = 16  # scores in a cache line
_TILE_ROWS, _TILE_WORK = 320, 1 << 24  # with fewer rows or multiplications, a tile's calls outweigh its work
LEAST_TILES = 4  # that threads should have to share
KERNEL_TERMS = 6  # OpenBLAS multiplies so many at once


def _odd_multiple(rows: int, unit: int) -> int:
    """At a power of two, all terms' products would compete for the same places in the cache."""
    return rows if rows < 2 * unit else ((rows // unit - 1) | 1) * unit


class HeldRows:
    """One (n, d + 1) `matrix`. With few terms, a CPU's product is quickest if that is stored by columns."""

    unit = 1  # rows are stored in tiles that start at a multiple of this

    def __init__(self, xp: Any, n: int, d: int, device: Any, *, by_columns: bool = False) -> None:
        matrix = xp.ones((d + 1, n) if by_columns else (n, d + 1), dtype=xp.float32, device=device)
        self.matrix = matrix.T if by_columns else matrix

    def store(self, tile: slice, rows: Any) -> None:
        self.matrix[tile, :-1] = rows

    def product(self, terms: Any, tile: slice) -> Any:
        """The (m, rows) products of (m, d + 1) `terms` and a `tile` of the rows."""
        return terms @ self.matrix[tile, :].T

    def step(self, count: int, budget: int) -> int:
        """How many rows to multiply by `count` terms at once, for about `budget` products."""
        return _odd_multiple(max(budget // count, min(_PRODUCT_ROWS, 16 * budget // count), 1), _LINE)


class Panels(HeldRows):
    """NumPy's rows in (d + 1, unit) panels, for stacks of products of at most `largest` multiplications.

    BLAS leaves such a product to the caller's thread, so tiles can go side by side with all their other work.
    """

    def __init__(self, n: int, d: int, unit: int, largest: int) -> None:
        self.unit, self._panels = unit, np.empty((-(-n // unit), d + 1, unit), np.float32)
        self._panels[-1] = 0
        self._group = largest // ((d + 1) * unit * KERNEL_TERMS) * KERNEL_TERMS

    def store(self, tile: slice, rows: np.ndarray) -> None:
        (whole, rest), d = divmod(len(rows), self.unit), rows.shape[1]
        panels = self._covering(tile)
        panels[:, d] = 1
        panels[:whole, :d] = rows[: len(rows) - rest].reshape(whole, self.unit, d).mT
        panels[whole:, :d, :rest] = rows[len(rows) - rest :].T

    def product(self, terms: np.ndarray, tile: slice) -> np.ndarray:
        panels, (count, width) = self._covering(tile), terms.shape
        first, size = tile.start % self.unit, tile.stop - tile.start
        if len(panels) == 1:
            panels, first = panels[..., first : first + size], 0
        found, whole = np.empty((count, *panels.shape[::2]), np.float32), count - count % self._group
        if whole:
            out = found[:whole].reshape(-1, self._group, *found.shape[1:]).transpose(2, 0, 1, 3)
            np.matmul(terms[:whole].reshape(-1, self._group, width), panels[:, None], out=out)
        if whole < count:
            np.matmul(terms[whole:], panels, out=found[whole:].swapaxes(0, 1))
        return found.reshape(count, -1)[:, first : first + size]

    def step(self, count: int, budget: int) -> int:
        panels, width, _ = self._panels.shape
        # Few terms on wide rows, and many on few rows, must still make tiles enough for the threads.
        shared = max(panels * self.unit // LEAST_TILES, _TILE_WORK // (count * width))
        rows = max(min(budget // max(count, width // 2), shared), min(_TILE_ROWS, 8 * budget // count), 1)
        if rows < self.unit:
            return 1 << (rows.bit_length() - 1)  # so that no tile is in two panels
        return _odd_multiple(rows, self.unit) // self.unit * self.unit

    def _covering(self, tile: slice) -> np.ndarray:
        return self._panels[tile.start // self.unit : -(-tile.stop // self.unit)]
