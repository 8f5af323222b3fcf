"""NumPy, which also takes whatever is no known array: lists, frames, and anything with `__array__`."""

import mmap
import sys
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from xclust._backends.held import KERNEL_TERMS, HeldRows, Panels
from xclust._backends.standard import Array, DType, Indexing, chunks
from xclust._threads import MOST_IN_NUMPY, numpy_threads, run_tasks, usable_cores

_FEW_ELEMENTS = 1 << 14  # below this, building a sparse matrix costs more than it saves
_ONE_THREAD = 1 << 18  # multiplications: OpenBLAS leaves a product of no more to the caller's thread
_UNPACKED = 10**6  # with AVX-512 it does so up to here, and reads both factors where they are
_NARROW, _WIDEST = 32, 2048  # columns: ranking outweighs the product; a panel fills the second-level cache
_FEWEST_SHARED = 3  # tiles: fewer are done about as soon as a thread wakes
_FEWEST_IN_PANELS = 1024  # rows: fewer make too few tiles, so the cores are left to BLAS


@cache
def _multiplies_unpacked() -> bool:
    build = np.show_config("dicts")
    blas = build["Build Dependencies"]["blas"].get("name", "")
    return "openblas" in blas and bool(
        {"AVX512_SKX", "X86_V4"} & {*build["SIMD Extensions"].get("found", ())}
    )


def _small_product() -> int:
    return _UNPACKED if _multiplies_unpacked() else _ONE_THREAD


def _in_panels(d: int) -> bool:
    """Whether small products on our threads beat large ones on BLAS's, which can use more cores."""
    return d <= _NARROW or (d <= _WIDEST and _multiplies_unpacked() and usable_cores() <= MOST_IN_NUMPY)


def _scattered(values: Array, labels: Array, count: int, starts: Array, factors: Array) -> Array:
    """`Backend.sum_entries`, given where each row's entries start."""
    from scipy.sparse import csc_array

    return csc_array((factors, labels, starts), shape=(count, len(values))) @ values


class NumPy(Indexing):
    holds_any_label = scatters_floats = True

    def accept(self, value: Any) -> Array:
        array = np.asarray(value)
        # bfloat16 is an add-on type, which many functions lack.
        return (
            array.astype(np.float32) if array.dtype.kind == "V" and array.dtype.name == "bfloat16" else array
        )

    def computable(self, array: Array) -> Array:
        return array.astype(np.float64) if array.dtype in (object, np.longdouble) else array

    def is_sparse(self, value: Any) -> bool:
        modules = (sys.modules.get(name) for name in ("scipy.sparse", "cupyx.scipy.sparse"))
        return any(module.issparse(value) for module in modules if module is not None)

    def is_mapped(self, array: Array) -> bool:
        while isinstance(array, np.ndarray):
            array = array.base
        return isinstance(array, mmap.mmap)

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def from_host(self, host: np.ndarray, like: Array, dtype: DType) -> Array:
        return np.asarray(host, dtype=dtype)

    def move(self, array: Array, like: Array, dtype: DType) -> Array:
        return np.asarray(array, dtype=dtype)

    def row_major(self, array: Array, dtype: DType = None) -> Array:
        return np.asarray(array, dtype, order="C")

    def fused_path(self, array: Array) -> str | None:
        return "numba"

    def steady_float(self, array: Array) -> DType:
        return np.float32

    def take(self, array: Array, rows: Array) -> Array:
        # `take` is the faster, but would first copy all of a strided array.
        return array.take(rows, axis=0) if array.flags.c_contiguous else array[rows]

    def add_at(self, totals: Array, index: Array, amounts: Array | None) -> None:
        np.add.at(totals, index, 1 if amounts is None else amounts)

    def max_at(self, zeros: Array, index: Array, amounts: Array) -> None:
        np.maximum.at(zeros, index, amounts)

    def sum_by_label(self, values: Array, labels: Array, count: int) -> Array:
        if values.shape[1] <= 2:
            return np.stack([np.bincount(labels, column, count) for column in values.T], axis=1)
        if values.size < _FEW_ELEMENTS:
            return self.sum_entries(values, labels, count, np.arange(len(labels)), np.ones(len(labels)))
        starts = np.arange(len(values) + 1, dtype=np.int32 if len(values) < 2**31 - 1 else np.int64)
        return _scattered(values, labels, count, starts, np.ones(len(labels)))

    def sum_entries(self, values: Array, labels: Array, count: int, rows: Array, factors: Array) -> Array:
        width = values.shape[1]
        if len(rows) * width < _FEW_ELEMENTS:
            cells = labels.astype(np.int64)[:, None] * width + np.arange(width)
            terms = values[rows] * factors[:, None]
            return np.bincount(cells.ravel(), terms.ravel(), count * width).reshape(count, width)
        starts = np.zeros(len(values) + 1, dtype=np.int64)
        np.cumsum(np.bincount(rows, minlength=len(values)), out=starts[1:])
        return _scattered(values, labels, count, starts, factors)

    def extremes(self, array: Array) -> Array:
        if (
            array.ndim == 2
            and array.flags.c_contiguous
            and len(array) > 4 * (fold := 1024 // array.shape[1]) > 4
        ):
            # NumPy is slow on short rows, so several are taken as one.
            whole = len(array) - len(array) % fold
            folded = super().extremes(array[:whole].reshape(-1, fold * array.shape[1]))
            array = np.concatenate([folded.reshape(-1, array.shape[1]), array[whole:]])
        return np.array([array.min(axis=0), array.max(axis=0)])

    def for_each(self, function: Callable[[slice], object], tiles: Iterable[slice], d: int) -> None:
        """NumPy's loops take one thread, so tiles go side by side, unless BLAS's threads hold the cores."""
        tiles = list(tiles)
        run_tasks(function, tiles, numpy_threads() if len(tiles) >= _FEWEST_SHARED and _in_panels(d) else 1)

    def held_rows(self, n: int, d: int, like: Array, among: int) -> HeldRows:
        if among < _FEWEST_IN_PANELS or not _in_panels(d):
            return super().held_rows(n, d, like, among)
        return Panels(n, d, min(n, 512 if d <= _NARROW else 64), _small_product())

    def product(self, terms: Array, columns: Array) -> Array:
        """In small pieces where the columns are few. Once woken, BLAS's threads spin on our tiles' cores."""
        k, d = terms.shape[-2:]
        if k * d * columns.shape[-1] <= _ONE_THREAD or not _in_panels(d):
            return terms @ columns
        if (step := _small_product() // (d * columns.shape[-1])) < KERNEL_TERMS:
            return terms @ columns
        columns = np.ascontiguousarray(columns)
        return np.concatenate([terms[..., part, :] @ columns for part in chunks(k, step)], axis=-2)

    def squared_lengths(self, rows: Array) -> Array:
        return np.einsum("...i,...i->...", rows, rows)  # vecdot calls BLAS once a row, slow for short ones

    def cityblock_distances(self, rows: Array, others: Array) -> Array:
        from scipy.spatial.distance import cdist

        return cdist(rows, others, "cityblock")


# glibc gives freed scratch back to the system until it has seen a larger array go, so in a new process every
# tile would fault its pages in again. This one, just under the most that counts, is never touched.
np.empty(31 << 20, np.uint8)

ADAPTER = NumPy(np)  # NumPy 2 conforms by itself, and array-api-compat's wrappers cost a microsecond a call
