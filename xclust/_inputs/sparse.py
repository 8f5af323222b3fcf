"""Sparse rows of any library, as one SciPy CSR array on the host."""

import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from xclust._backends import Array, backend_of, chunks, move_like, pick, to_host
from xclust._backends.standard import HOST_TILE
from xclust._inputs.lazy import LazyMatrix


class SparseRows(LazyMatrix):
    """Rows held as a CSR `matrix`, which is never changed.

    It has finite float64 values, and each row's columns once and in order.
    """

    def __init__(self, matrix: Any, like: Array) -> None:
        super().__init__(matrix.shape[0], like)
        self.matrix = matrix

    @classmethod
    def stacked(cls, parts: Sequence["SparseRows"], like: Array) -> "SparseRows":
        from scipy.sparse import vstack

        return cls(canonical(vstack([part.matrix for part in parts], format="csr")), like)

    def between(self, start: int, stop: int) -> Array:
        return move_like(self.matrix[start:stop].toarray(), self.like, self.dtype)

    def at(self, rows: np.ndarray) -> Array:
        return move_like(self.matrix[rows].toarray(), self.like, self.dtype)

    @cached_property
    def squares(self) -> np.ndarray:
        """The rows' squared lengths."""
        return squared_row_lengths(self.matrix)

    def column_sizes(self) -> np.ndarray:
        """The greatest magnitude in each column."""
        sizes = np.zeros(self.shape[1])
        for tile in chunks(self.matrix.nnz, HOST_TILE):
            np.maximum.at(sizes, self.matrix.indices[tile], np.abs(self.matrix.data[tile]))
        return sizes


def subset(x: Array, rows: slice | Array) -> Array:
    """As `pick`, but sparse rows stay sparse."""
    if not isinstance(x, SparseRows):
        return pick(x, rows)
    return SparseRows(x.matrix[rows if isinstance(rows, slice) else to_host(rows)], x.like)


def dense_like(value: Any) -> Array:
    """An array with no rows, in the library, device and dtype of a sparse matrix."""
    if backend_of(value) is not backend_of(np.empty(0)):  # a tensor
        return value.detach().new_empty((0, value.shape[1]), layout=sys.modules["torch"].strided)
    on_gpu = type(value).__module__.startswith("cupyx")
    return value.data[:0].reshape(0, value.shape[1]) if on_gpu else np.empty((0, value.shape[1]), value.dtype)


def canonical(value: Any) -> Any:
    """A 2-D sparse matrix of SciPy, CuPy or torch as `SparseRows` holds it. It shares what memory it can."""
    from scipy.sparse import csr_array

    if backend_of(value) is not backend_of(np.empty(0)):
        entries = value.detach().to_sparse_coo().coalesce()
        if entries.dense_dim():
            raise ValueError("its rows are dense; pass its `to_dense()`")
        places = tuple(to_host(entries.indices()))
        rows = csr_array((to_host(entries.values()).astype(np.float64), places), shape=tuple(value.shape))
    else:
        rows = csr_array(value.get() if type(value).__module__.startswith("cupyx") else value)
    rows.check_format()  # the kernels trust every index
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()  # in the caller's type, as `toarray` would
    index = np.int32 if max(rows.nnz, *rows.shape) < 2**31 else np.int64
    indices = (np.ascontiguousarray(each, index) for each in (rows.indices, rows.indptr))
    return csr_array((np.ascontiguousarray(rows.data, np.float64), *indices), shape=rows.shape)


def with_values(matrix: Any, values: np.ndarray) -> Any:
    """A CSR array with other `values` in the places of those of `matrix`."""
    return type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def for_each_value(matrix: Any, of_rows: np.ndarray) -> np.ndarray:
    """Each row's entry of `of_rows`, repeated for every value that the row stores."""
    return np.repeat(of_rows, np.diff(matrix.indptr))


def times_rows(matrix: Any, factors: np.ndarray) -> Any:
    """Each row times its factor."""
    return with_values(matrix, matrix.data * for_each_value(matrix, factors))


def row_totals(matrix: Any, values: np.ndarray) -> np.ndarray:
    """Each row's sum of `values`, which has one for every value that `matrix` stores."""
    return with_values(matrix, values) @ np.ones(matrix.shape[1])


def squared_row_lengths(matrix: Any) -> np.ndarray:
    return row_totals(matrix, np.square(matrix.data))


def sparse_tiles(count: int, matrix: Any) -> Iterator[slice]:
    """Slices of `range(count)` such that as many rows of `matrix` make about one piece of scratch."""
    return chunks(count, max(1, HOST_TILE * matrix.shape[0] // (matrix.nnz + 16 * matrix.shape[0] + 1)))


def add_by_label(sums: np.ndarray, matrix: Any, labels: np.ndarray) -> None:
    """Add each row to the row of the row-major `sums` that its int64 label names."""
    np.add.at(
        sums.reshape(-1), for_each_value(matrix, labels * matrix.shape[1]) + matrix.indices, matrix.data
    )


def less_point(matrix: Any, point: np.ndarray) -> Any:
    """Each row less a dense `point`, which should be mostly zero."""
    if not point.any():
        return matrix
    return matrix - type(matrix)(point[None, :])[np.zeros(matrix.shape[0], np.int32)]
