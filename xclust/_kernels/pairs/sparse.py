"""Tiles of the pass over all pairs for sparse rows, in time that follows their non-zeros."""

from typing import Any

import numpy as np

from xclust._backends import Array, cityblock_distances, move_like, tiles, widest_float
from xclust._inputs.sparse import (
    SparseRows,
    for_each_value,
    row_totals,
    sparse_tiles,
    squared_row_lengths,
    times_rows,
    with_values,
)

_DOUBT = 2.0**-14  # of two squared lengths: a product leaves a smaller square fewer than eleven good digits


def directions(matrix: Any, length: float) -> Any:
    """The rows at one `length`. A row of zeros gets an axis of its own, in one more column."""
    from scipy.sparse import csr_array, hstack

    largest = abs(matrix).max(axis=1).toarray().ravel()
    unit = with_values(matrix, matrix.data / for_each_value(matrix, np.where(largest > 0, largest, 1.0)))
    unit = hstack([unit, csr_array((largest == 0)[:, None] * 1.0)], format="csr")
    return times_rows(unit, length / np.sqrt(squared_row_lengths(unit)))


def sparse_distances(a: SparseRows, b: SparseRows, metric: str) -> Array:
    found = _cityblock(a.matrix, b.matrix) if metric == "cityblock" else _squares(a, b)
    return move_like(np.sqrt(found, out=found) if metric == "euclidean" else found, a, widest_float(a))


def _squares(a: SparseRows, b: SparseRows) -> np.ndarray:
    lengths = a.squares[:, None] + b.squares
    squares = ((a.matrix * -2) @ b.matrix.T).toarray()
    squares += lengths
    lengths *= _DOUBT
    rows, columns = np.nonzero(squares < lengths)
    for tile in sparse_tiles(len(rows), a.matrix):
        squares[rows[tile], columns[tile]] = squared_row_lengths(
            a.matrix[rows[tile]] - b.matrix[columns[tile]]
        )
    return squares


def _cityblock(a: Any, b: Any) -> np.ndarray:
    """Cityblock distances over the columns that both sides use, plus each row's own sum of the others."""
    shared = np.intersect1d(a.indices, b.indices)
    own, other = (row_totals(side, np.abs(side.data) * ~np.isin(side.indices, shared)) for side in (a, b))
    distances = own[:, None] + other
    for tile in tiles(len(shared), a.shape[0] + b.shape[0], distances):
        distances += cityblock_distances(a[:, shared[tile]].toarray(), b[:, shared[tile]].toarray())
    return distances
