"""Counting and grouping integers, defined in the Array API."""

from xclust._backends import Array, DType, backend_of, namespace, on_host, tiles


def total_by_index(index: Array, size: int, amounts: Array | None = None) -> Array:
    """For each index below `size`, the sum of its `amounts`, or how often it occurs."""
    xp = namespace(index)
    totals = xp.zeros(size, dtype=xp.int64, device=index.device)
    if index.shape[0]:
        backend_of(index).add_at(totals, index, amounts)
    return totals


def largest_by_index(index: Array, size: int, amounts: Array) -> Array:
    """For each index below `size`, the largest of its `amounts`, which are not negative, or else 0."""
    xp = namespace(index)
    largest = xp.zeros(size, dtype=xp.int64, device=index.device)
    if index.shape[0]:
        backend_of(index).max_at(largest, index, amounts)
    return largest


def _has_sorted_unique(array: Array) -> bool:
    """The standard's `unique_*` functions promise no order; the older `unique` does."""
    return hasattr(namespace(array), "unique")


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


def cell_keys(first: Array, second: Array, rows: range, columns: range, dtype: DType = None) -> Array:
    """The flat position of each pair of ids in a table of `rows` by `columns`, by default as int64."""
    xp = namespace(first)
    dtype = xp.int64 if dtype is None else dtype
    keys = xp.astype(first, dtype)
    if rows.start:
        keys -= rows.start
    keys *= len(columns)
    second = xp.astype(second, dtype, copy=False)
    keys += second - columns.start if columns.start else second
    return keys


def count_cells(first: Array, second: Array, rows: range, columns: range) -> Array:
    xp = namespace(first)
    table = xp.zeros(len(rows) * len(columns), dtype=xp.int64, device=first.device)
    for tile in tiles(first.shape[0], 2, first):
        backend_of(table).add_at(table, cell_keys(first[tile], second[tile], rows, columns), None)
    return xp.reshape(table, (len(rows), len(columns)))


def count_sample_cells(first: Array, second: Array, rows: range, columns: range) -> Array:
    """`count_cells` for each line of two matrices of ids. The tables come flat, one after another."""
    xp, (count, n), size = namespace(first), first.shape, len(rows) * len(columns)
    tables, farthest = [], max(-rows.start, -columns.start, rows.stop, columns.stop)
    for tile in tiles(count, 2 * n, first):
        own = xp.zeros((tile.stop - tile.start) * size, dtype=xp.int64, device=first.device)
        # Narrow keys stay in a CPU's cache, and take half the time.
        largest = max(farthest, own.shape[0])
        dtype = xp.int16 if largest < 2**15 else xp.int32 if largest < 2**31 else xp.int64
        starts = xp.arange(0, own.shape[0], size, dtype=dtype, device=first.device)[:, None]
        for part in tiles(n, 2, first):
            keys = cell_keys(first[tile, part], second[tile, part], rows, columns, dtype)
            keys += starts
            _add_counts(own, xp.reshape(keys, (-1,)))
        tables.append(own)
    return xp.concat(tables)


def _add_counts(totals: Array, keys: Array) -> None:
    xp = namespace(keys)
    if on_host(keys) and hasattr(xp, "bincount") and totals.shape[0] <= keys.shape[0]:  # a GPU's would wait
        totals += xp.bincount(keys, minlength=totals.shape[0])
    else:
        backend_of(totals).add_at(totals, xp.astype(keys, xp.int64, copy=False), None)


def computable_integers(labels: Array) -> Array | None:
    """Integer or boolean `labels` in a type that every operation here accepts, or None if there is none."""
    xp = namespace(labels)
    if labels.dtype == xp.bool:
        return xp.astype(labels, xp.uint8)
    if labels.dtype == xp.uint8 or xp.isdtype(labels.dtype, "signed integer"):
        return labels
    wide = xp.astype(labels, xp.int32 if labels.dtype == xp.uint16 else xp.int64)
    return None if labels.dtype == xp.uint64 and xp.any(wide < 0) else wide
