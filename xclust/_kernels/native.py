"""What the Array API lacks and each library has, with a definition in the standard for any other."""

import sys

import numpy as np
from array_api_compat import is_cupy_array, is_torch_array

from xclust._arrays import Array, DType, chunks, move_like, namespace, on_host, tile_size, tiles, to_float64

_CACHED_ELEMENTS = 1 << 15
_FEW_LABELS = 64  # up to here a one-hot product beats sorting on a GPU
_FEW_ELEMENTS = 1 << 14  # below this, building a sparse matrix costs more than it saves


def sum_by_label(
    values: Array, labels: Array, count: int, *, rows: Array = None, factors: Array = None
) -> Array:
    """The (count, c) float64 sums of the rows of `values` (n, c) that share a label, repeatable bit for bit.

    With `rows` (ascending) and `factors`, entry e adds `factors[e] * values[rows[e]]` to `labels[e]`.
    The result is on the host where the device has no float64.
    """
    width = values.shape[1]
    sums = to_float64(values[:0, :])
    xp = namespace(sums)
    labels = move_like(labels, sums)
    if rows is not None and xp is np:
        return _numpy_sums(to_float64(values), labels, count, rows, factors)
    sums = xp.zeros((count, width), dtype=xp.float64, device=sums.device)
    for tile in chunks(labels.shape[0], max(count, tile_size(values) // width)):
        if rows is None:
            part = to_float64(values[tile, :])
        else:
            part = to_float64(xp.take(values, rows[tile], axis=0)) * factors[tile][:, None]
        sums += _tile_sums(part, labels[tile], count)
    return sums


def sums_in_linear_time(like: Array) -> bool:
    """Whether `sum_by_label` takes no longer for many labels than for few. A one-hot product does."""
    return isinstance(like, np.ndarray) or is_torch_array(like)


def _tile_sums(values: Array, labels: Array, count: int) -> Array:
    if isinstance(values, np.ndarray):
        if values.shape[1] <= 2:
            return np.stack([np.bincount(labels, column, count) for column in values.T], axis=1)
        return _numpy_sums(values, labels, count, np.arange(len(labels)), np.ones(len(labels)))
    if is_torch_array(values) and not values.is_cuda:
        return values.new_zeros((count, values.shape[1])).index_add_(0, labels, values)
    if is_torch_array(values) and count > _FEW_LABELS:
        return _torch_segment_sums(values, labels, count)
    return _one_hot_sums(values, labels, count)


def _numpy_sums(values: Array, labels: Array, count: int, rows: Array, factors: Array) -> Array:
    width = values.shape[1]
    if len(rows) * width < _FEW_ELEMENTS:
        cells = labels.astype(np.int64)[:, None] * width + np.arange(width)
        terms = values[rows] * factors[:, None]
        return np.bincount(cells.ravel(), terms.ravel(), count * width).reshape(count, width)
    from scipy.sparse import csc_array

    starts = np.zeros(len(values) + 1, dtype=np.int64)
    np.cumsum(np.bincount(rows, minlength=len(values)), out=starts[1:])
    return csc_array((factors, labels, starts), shape=(count, len(values))) @ values


def _torch_segment_sums(values: Array, labels: Array, count: int) -> Array:
    """Sums in sorted order: `index_add_` on CUDA adds in whatever order its threads arrive."""
    torch = sys.modules["torch"]
    ordered, order = torch.sort(labels, stable=True)
    offsets = torch.searchsorted(ordered, torch.arange(count + 1, dtype=labels.dtype, device=labels.device))
    if values.shape[1] > 2:
        return torch.segment_reduce(values[order], "sum", offsets=offsets, unsafe=True)
    # A vector's segments are each summed by many threads, a matrix's by one for each column.
    columns = [
        torch.segment_reduce(column[order], "sum", offsets=offsets, unsafe=True) for column in values.T
    ]
    return torch.stack(columns, dim=1)


def _one_hot_sums(values: Array, labels: Array, count: int) -> Array:
    xp = namespace(values)
    every_label = xp.arange(count, dtype=labels.dtype, device=labels.device)[:, None]
    return sum(
        xp.astype(every_label == labels[tile], xp.float64) @ values[tile, :]
        for tile in tiles(labels.shape[0], count, values)
    )


def squared_lengths(rows: Array) -> Array:
    """The sums of squares along the last axis."""
    if isinstance(rows, np.ndarray):
        return np.einsum("...i,...i->...", rows, rows)  # vecdot calls BLAS once a row, slow for short ones
    return namespace(rows).sum(rows * rows, axis=-1)


def small_tiles(count: int, width: int, like: Array) -> list[slice]:
    """Tiles for elementwise float64 work, which on a CPU is fastest within the second-level cache."""
    budget = min(_CACHED_ELEMENTS, tile_size(like)) if on_host(like) else tile_size(like)
    return list(chunks(count, max(1, budget // width)))


def extremes(array: Array) -> Array:
    """The least and the greatest entry, as a vector; in one pass where the library has one."""
    xp = namespace(array)
    if is_torch_array(array) and array.is_contiguous():  # torch would copy any other
        return xp.stack(array.aminmax())
    return xp.stack([xp.min(array), xp.max(array)])


def put(target: Array, indices: Array, values: Array) -> None:
    """`target[indices] = values` along the first axis, for distinct `indices`."""
    if isinstance(target, np.ndarray) or is_torch_array(target) or is_cupy_array(target):
        target[indices] = values
        return
    xp = namespace(target)
    order = xp.argsort(indices)
    ordered = xp.take(indices, order)
    positions = xp.arange(target.shape[0], dtype=indices.dtype, device=indices.device)
    slots = xp.clip(xp.searchsorted(ordered, positions), max=indices.shape[0] - 1)
    named = xp.reshape(xp.take(ordered, slots) == positions, (-1,) + (1,) * (target.ndim - 1))
    target[...] = xp.where(named, xp.take(values, xp.take(order, slots), axis=0), target)


def cityblock_distances(rows: Array, others: Array) -> Array:
    """The (n, m) sums of absolute differences between float64 `rows` (n, d) and `others` (m, d)."""
    if isinstance(rows, np.ndarray):
        from scipy.spatial.distance import cdist

        return cdist(rows, others, "cityblock")
    xp = namespace(rows)
    parts = [
        xp.sum(xp.abs(rows[:, None, :] - others[span, :]), axis=2)
        for span in tiles(others.shape[0], rows.shape[0] * rows.shape[1], rows)
    ]
    return xp.concat(parts, axis=1)


def product_roundoff(array: Array) -> float:
    """The relative error that the caller's TF32 or bfloat16 setting adds to each term of a float32 product.

    The settings are process-wide, so they are read and allowed for, never switched.
    """
    if is_torch_array(array):
        backends = sys.modules["torch"].backends
        setting = (backends.cuda if array.is_cuda else backends.mkldnn).matmul.fp32_precision
        return {"ieee": 0.0, "none": 0.0, "tf32": 2.0**-8.9}.get(setting, 2.0**-5.9)
    if is_cupy_array(array):
        linalg = sys.modules["cupy._core._routines_linalg"]
        full = (linalg.COMPUTE_TYPE_DEFAULT, linalg.COMPUTE_TYPE_PEDANTIC, linalg.COMPUTE_TYPE_FP32)
        return 0.0 if linalg.get_compute_type(np.float32) in full else 2.0**-8.9
    return 0.0


def steady_float(array: Array) -> DType:
    """The narrowest float type whose products give the same bits whatever the caller's settings."""
    xp = namespace(array)
    return xp.float64 if is_torch_array(array) or is_cupy_array(array) else xp.float32
