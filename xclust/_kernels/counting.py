"""Integer counting. Integer sums commute, so every path gives the same result on every run."""

import numpy as np
from array_api_compat import is_cupy_array, is_torch_array

from xclust._arrays import Array, namespace, on_host, tiles, to_host
from xclust._kernels.paths import Size, choose_path, hand_back, workspace


def take_rows(matrix: Array, index: Array) -> Array:
    """The rows of `matrix` at `index`. NumPy's `take` would first copy all of a strided matrix."""
    return matrix[index] if isinstance(matrix, np.ndarray) else namespace(matrix).take(matrix, index, axis=0)


def integer_range(vector: Array) -> range:
    """The shortest range that holds every element of an integer vector."""
    xp = namespace(vector)
    if vector.shape[0] == 0:
        return range(0)
    if is_torch_array(vector) and not on_host(vector):
        low, high = xp.stack(tuple(vector.aminmax())).tolist()
        return range(low, high + 1)
    job = f"range-{_type_name(vector)}"
    if on_host(vector) and _size(vector) != "tiny" and choose_path(vector, _size(vector), job) == "numba":
        from xclust._kernels.cpu import counting as on_cpu

        return on_cpu.integer_range(to_host(vector), job)
    pieces = (vector[tile] for tile in tiles(vector.shape[0], 4, vector))
    lows, highs = zip(*((xp.min(piece), xp.max(piece)) for piece in pieces), strict=True)
    return range(int(xp.min(xp.stack(lows))), int(xp.max(xp.stack(highs))) + 1)


def add_at(totals: Array, index: Array, amounts: Array | None = None) -> None:
    """Add each of `amounts` (by default 1) to `totals` at its `index`, which may repeat. All are int64."""
    xp = namespace(totals)
    if index.shape[0] == 0:
        return
    if xp is np:
        np.add.at(totals, index, 1 if amounts is None else amounts)
    elif is_torch_array(totals):
        totals.index_add_(0, index, totals.new_ones(1).expand(index.shape) if amounts is None else amounts)
    elif is_cupy_array(totals):
        xp.add.at(_unsigned(totals), index, 1 if amounts is None else amounts.astype(np.uint64))
    else:
        order = xp.argsort(index)
        ends = _run_ends(index[order], totals.shape[0])
        if amounts is not None:
            ends = xp.cumulative_sum(amounts[order], include_initial=True)[ends]
        totals += ends[1:] - ends[:-1]


def total_by_index(index: Array, size: int, amounts: Array | None = None) -> Array:
    """For each index below `size`, the sum of its `amounts`, or how often it occurs."""
    xp = namespace(index)
    totals = xp.zeros(size, dtype=xp.int64, device=index.device)
    add_at(totals, index, amounts)
    return totals


def largest_by_index(index: Array, size: int, amounts: Array) -> Array:
    """For each index below `size`, the largest of its `amounts`, which are not negative, or else 0."""
    xp = namespace(index)
    largest = xp.zeros(size, dtype=xp.int64, device=index.device)
    if index.shape[0] == 0:
        return largest
    if xp is np:
        np.maximum.at(largest, index, amounts)
    elif is_torch_array(index):
        largest.scatter_reduce_(0, index, amounts, "amax")
    elif is_cupy_array(index):
        xp.maximum.at(_unsigned(largest), index, amounts.astype(np.uint64))
    else:
        order = xp.argsort(amounts)
        order = order[xp.argsort(index[order], stable=True)]
        ends = _run_ends(index[order], size)
        last = amounts[order[xp.clip(ends[1:] - 1, 0, None)]]
        largest = xp.where(ends[1:] > ends[:-1], last, largest)
    return largest


def _has_sorted_unique(array: Array) -> bool:
    """The standard's `unique_*` functions promise no order; the older `unique` does."""
    return hasattr(namespace(array), "unique")


def _unsigned(array: Array) -> Array:
    """CuPy has 64-bit atomics only for unsigned integers."""
    return array.view(np.uint64)


def _run_ends(sorted_index: Array, size: int) -> Array:
    """Where each of `range(size + 1)` starts in `sorted_index`."""
    xp = namespace(sorted_index)
    return xp.searchsorted(sorted_index, xp.arange(size + 1, dtype=xp.int64, device=sorted_index.device))


def distinct_totals(keys: Array, size: int, amounts: Array | None = None) -> tuple[Array, Array]:
    """The distinct `keys`, all in `range(size)`, in order, and the sum of `amounts` or the count for each."""
    xp = namespace(keys)
    count = keys.shape[0]
    if count == 0:
        return keys, keys
    if size <= count and amounts is None and on_host(keys):  # a GPU's atomics would queue on few addresses
        totals = total_by_index(keys, size)
        present = xp.nonzero(totals)[0]
        return present, totals[present]
    if amounts is None and _has_sorted_unique(keys):
        return xp.unique(keys, return_counts=True)
    distinct, index = distinct_index(keys)
    return distinct, total_by_index(index, distinct.shape[0], amounts)


def distinct_index(keys: Array, size: int | None = None) -> tuple[Array, Array]:
    """The distinct `keys` in order, and each key's place among them. They lie in `range(size)` if given."""
    xp = namespace(keys)
    if size is not None and size <= 4 * keys.shape[0]:
        present = total_by_index(keys, size) > 0
        return xp.nonzero(present)[0], (xp.cumulative_sum(xp.astype(present, xp.int64)) - 1)[keys]
    if _has_sorted_unique(keys):
        return xp.unique(keys, return_inverse=True)
    distinct = xp.sort(xp.unique_values(keys))
    return distinct, xp.searchsorted(distinct, keys)


def cell_keys(first: Array, second: Array, rows: range, columns: range) -> Array:
    """The flat position of each pair of ids in a table of `rows` by `columns`."""
    xp = namespace(first)
    keys = xp.astype(first, xp.int64)
    if rows.start:
        keys -= rows.start
    keys *= len(columns)
    second = xp.astype(second, xp.int64, copy=False)
    keys += second - columns.start if columns.start else second
    return keys


def count_cells(first: Array, second: Array, rows: range, columns: range) -> Array:
    """How often each pair of ids occurs, as an int64 table of `rows` by `columns`, which hold every id."""
    job = f"count-{_type_name(first)}-{_type_name(second)}"
    path = choose_path(first, _size(first), job)
    if path != "portable":
        with workspace(first, path) as first_view, workspace(second, path) as second_view:
            if path == "numba":
                from xclust._kernels.cpu import counting as on_cpu

                return hand_back(on_cpu.count_cells(first_view, second_view, rows, columns, job), first)
            from xclust._kernels.cuda import counting as on_gpu

            if on_gpu.works(first_view, second_view, rows, columns, _count_by_keys):
                return hand_back(on_gpu.count_cells(first_view, second_view, rows, columns), first)
    return _count_by_keys(first, second, rows, columns)


def _count_by_keys(first: Array, second: Array, rows: range, columns: range) -> Array:
    xp = namespace(first)
    table = xp.zeros(len(rows) * len(columns), dtype=xp.int64, device=first.device)
    for tile in tiles(first.shape[0], 2, first):
        add_at(table, cell_keys(first[tile], second[tile], rows, columns))
    return xp.reshape(table, (len(rows), len(columns)))


def _size(labels: Array) -> Size:
    return "tiny" if labels.shape[0] < 4e6 else "medium" if labels.shape[0] < 5e7 else "large"


def _type_name(array: Array) -> str:
    return str(array.dtype).rpartition(".")[2]


def computable_integers(labels: Array) -> Array | None:
    """Integer or boolean `labels` in a type that every operation here accepts, or None if there is none."""
    xp = namespace(labels)
    if labels.dtype == xp.bool:
        return xp.astype(labels, xp.uint8)
    if labels.dtype == xp.uint8 or xp.isdtype(labels.dtype, "signed integer"):
        return labels
    wide = xp.astype(labels, xp.int32 if labels.dtype == xp.uint16 else xp.int64)
    return None if labels.dtype == xp.uint64 and xp.any(wide < 0) else wide
