"""Counting labels. Integer sums commute, so every path gives the same result on every run."""

import numpy as np

from xclust._backends import Array, extremes, hand_back, on_host, tiles, to_host
from xclust._kernels.counts import portable
from xclust._kernels.dispatch import Size, choose_path, implementation, workspace


def integer_range(vector: Array) -> range:
    """The shortest range that holds every element of an integer vector."""
    if vector.shape[0] == 0:
        return range(0)
    job = f"range-{_type_name(vector)}"
    if on_host(vector) and _size(vector) != "tiny" and choose_path(vector, _size(vector), job) == "numba":
        with workspace(vector, "numba") as view:
            return implementation(__name__, "numba").integer_range(view, job)
    # On a CPU the second extreme is found while a tile is still in the cache.
    pieces = [vector[tile] for tile in tiles(vector.shape[0], 4, vector)] if on_host(vector) else [vector]
    found = np.concatenate([to_host(extremes(piece)) for piece in pieces])
    return range(int(found.min()), int(found.max()) + 1)


def count_cells(first: Array, second: Array, rows: range, columns: range) -> Array:
    """How often each pair of ids occurs, as an int64 table of `rows` by `columns`, which hold every id."""
    job = f"count-{_type_name(first)}-{_type_name(second)}"
    path = choose_path(first, _size(first), job)
    if path == "portable":
        return portable.count_cells(first, second, rows, columns)
    with workspace(first, path) as first_view, workspace(second, path) as second_view:
        return hand_back(
            implementation(__name__, path).count_cells(first_view, second_view, rows, columns, job), first
        )


def _size(labels: Array) -> Size:
    """Tiny takes the portable path under a tenth of a second, and large about one."""
    return "tiny" if labels.shape[0] < 4e6 else "medium" if labels.shape[0] < 5e7 else "large"


def _type_name(array: Array) -> str:
    return str(array.dtype).rpartition(".")[2]
