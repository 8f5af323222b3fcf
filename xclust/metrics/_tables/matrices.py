"""The contingency table as a plain matrix, out and in."""

from numbers import Real
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import DTypeLike

from xclust._backends import guest, has_float64, is_sparse, move_like, namespace, restored, to_host
from xclust._inputs.checks import check_matrix
from xclust._inputs.lazy import in_memory
from xclust._types import ArrayT, Data, ForeignDType, IgnoreIndex, Native
from xclust.metrics._tables.cells import SparseCells
from xclust.metrics._tables.table import Table, tabulate


@overload
def contingency_matrix(
    labels_true: Native[ArrayT],
    labels_pred: Data,
    *,
    eps: float | None = ...,
    sparse: Literal[False] = ...,
    dtype: DTypeLike | ForeignDType = ...,
    ignore_index: IgnoreIndex | None = ...,
) -> ArrayT: ...
@overload
def contingency_matrix(
    labels_true: Data,
    labels_pred: Native[ArrayT],
    *,
    eps: float | None = ...,
    sparse: Literal[False] = ...,
    dtype: DTypeLike | ForeignDType = ...,
    ignore_index: IgnoreIndex | None = ...,
) -> ArrayT: ...
@overload
def contingency_matrix(
    labels_true: Data,
    labels_pred: Data,
    *,
    eps: float | None = ...,
    sparse: Literal[False] = ...,
    dtype: DTypeLike | ForeignDType = ...,
    ignore_index: IgnoreIndex | None = ...,
) -> np.ndarray: ...
@overload
def contingency_matrix(
    labels_true: Data,
    labels_pred: Data,
    *,
    eps: float | None = ...,
    sparse: bool,
    dtype: DTypeLike | ForeignDType = ...,
    ignore_index: IgnoreIndex | None = ...,
) -> Any: ...
def contingency_matrix(
    labels_true: Data,
    labels_pred: Data,
    *,
    eps: float | None = None,
    sparse: bool = False,
    dtype: DTypeLike | ForeignDType = np.int64,
    ignore_index: IgnoreIndex | None = None,
) -> Any:
    """The rows that each class shares with each cluster, both in the order of their labels.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    eps : float, optional
        Added to every cell. Not with `sparse`.
    sparse : bool
        Return a SciPy CSR matrix, on the host, instead of an array on the labels' device.
    dtype : dtype
        NumPy's, or one of the labels' library.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Examples
    --------
    >>> from xclust.metrics import contingency_matrix
    >>> contingency_matrix([0, 0, 1, 1], [5, 5, 7, 9])
    array([[2, 0, 0],
           [0, 1, 1]])
    """
    if eps is not None and (not isinstance(eps, Real) or not 0 <= eps < np.inf):
        raise ValueError(f"eps must be a finite number of at least 0, or None, not {eps!r}")
    if eps is not None and sparse:
        raise ValueError("eps would fill every cell, so it cannot be used with sparse=True; drop one of them")
    cells = tabulate(labels_true, labels_pred, ignore_index, stay=True).cells
    xp = namespace(cells.sizes)
    dtype = _numpy_dtype(dtype)
    with guest(cells.sizes):
        if sparse:
            from scipy.sparse import csr_matrix

            occupied = cells.sparse()
            rows, columns, sizes = map(to_host, (*occupied.index, occupied.sizes))
            return csr_matrix((sizes, (rows, columns)), shape=cells.shape, dtype=dtype)
        if eps is None:
            matrix = xp.astype(cells.dense().sizes, getattr(xp, dtype.name), copy=False)
        else:
            matrix = to_host(cells.dense().sizes).astype(dtype) + eps
            matrix = move_like(matrix, cells.sizes) if has_float64(cells.sizes) else matrix
    return restored(matrix, labels_true, labels_pred)


def _numpy_dtype(dtype: Any) -> np.dtype:
    name = dtype if isinstance(dtype, type | np.dtype | str) else str(dtype).rpartition(".")[2]
    try:
        if np.dtype(name).kind in "biuf":
            return np.dtype(name)
    except TypeError:
        pass
    raise TypeError(f"dtype must be an integer or float type that NumPy also has, not {dtype!r}")


def read_matrix(contingency: Any) -> Table:
    """The table that a caller's matrix of counts stands for."""
    if is_sparse(contingency) and hasattr(contingency, "tocsr"):
        entries = contingency.tocsr().tocoo()  # by way of CSR, which adds up repeated entries
        shape, (rows, columns, sizes) = entries.shape, map(to_host, (entries.row, entries.col, entries.data))
    else:
        matrix = to_host(in_memory(check_matrix(contingency, "contingency")))
        shape, (rows, columns) = matrix.shape, np.nonzero(matrix)
        sizes = matrix[rows, columns]
    if not np.all(np.isfinite(sizes) & (sizes >= 0) & (sizes == np.floor(sizes))):
        raise ValueError("contingency must hold counts, which are whole and not negative; leave out any eps")
    if sizes.sum(dtype=np.float64) >= 2**62:
        raise ValueError("contingency must count fewer than 2**62 rows in all; divide it by a common factor")
    rows, columns, sizes = (array[sizes > 0].astype(np.int64) for array in (rows, columns, sizes))
    return Table(
        np.arange(shape[0]), np.arange(shape[1]), SparseCells((rows, columns), sizes, shape)
    ).trimmed()
