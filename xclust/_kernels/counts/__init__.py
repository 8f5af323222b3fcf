"""Counting labels. Integer sums commute, so every path gives the same result on every run."""

import numpy as np

from xclust._backends import Array, extremes, hand_back, namespace, on_host, tiles, to_host
from xclust._kernels.counts import portable
from xclust._kernels.dispatch import chosen_path, implementation, workspace
from xclust._kernels.runtime.bill import Bill

# Labels a second on the portable path. A range below the third is done before a kernel could be called.
_RANGED, _COUNTED, _FEW = 1e9, 5e7, 1 << 16
_CACHED = 1 << 20  # labels: so few stay in the last-level cache whole


def integer_range(vector: Array) -> range:
    """The shortest range that holds every element of an integer vector."""
    if vector.shape[0] == 0:
        return range(0)
    if not on_host(vector) or vector.shape[0] < _FEW:
        return _portable_range([vector])
    with chosen_path(vector, Bill((f"range-{_type_name(vector)}",), vector.shape[0] / _RANGED)) as path:
        if path == "portable":  # the second extreme is found while a piece is still in the cache
            pieces = [slice(None)] if vector.shape[0] <= _CACHED else tiles(vector.shape[0], 4, vector)
            return _portable_range([vector[piece] for piece in pieces])
        with workspace(vector, path) as view:
            return implementation(__name__, path).integer_range(view)


def integer_ranges(vectors: list[Array]) -> list[range]:
    """`integer_range` of vectors of one length on one device, for which a GPU is waited for once."""
    if len(vectors) < 2 or on_host(vectors[0]) or vectors[0].shape[0] == 0:
        return [integer_range(vector) for vector in vectors]
    xp = namespace(vectors[0])
    found = to_host(xp.stack([xp.astype(extremes(vector), xp.int64, copy=False) for vector in vectors]))
    return [range(low, high + 1) for low, high in found.tolist()]


def _portable_range(pieces: list[Array]) -> range:
    found = np.concatenate([to_host(extremes(piece)) for piece in pieces])
    return range(int(found.min()), int(found.max()) + 1)


def count_cells(first: Array, second: Array, rows: range, columns: range) -> Array:
    """How often each pair of ids occurs, as an int64 table of `rows` by `columns`, which hold every id."""
    job = f"count-{_type_name(first)}-{_type_name(second)}"
    with chosen_path(first, Bill((job,), first.shape[0] / _COUNTED)) as path:
        if path == "portable":
            return portable.count_cells(first, second, rows, columns)
        with workspace(first, path) as first_view, workspace(second, path) as second_view:
            counts = implementation(__name__, path).count_cells(first_view, second_view, rows, columns, job)
            return hand_back(counts, first)


def _type_name(array: Array) -> str:
    return str(array.dtype).rpartition(".")[2]
