"""Counting on a CPU, in one read of the labels."""

from typing import Any

import numpy as np

from xclust._kernels.runtime.jit import kernel
from xclust._kernels.runtime.threads import run_ranges, thread_count
from xclust._threads import run_tasks

_MOST_PRIVATE_BYTES = 1 << 28


@kernel
def _extremes(values: Any) -> tuple[int, int]:
    low = high = values[0]
    for index in range(len(values)):
        low, high = min(low, values[index]), max(high, values[index])
    return low, high


def _read_only(vector: np.ndarray) -> np.ndarray:
    """numba compiles anew for strided and for writeable arrays: this makes one kind of them all."""
    view = np.ascontiguousarray(vector).view()
    view.flags.writeable = False
    return view


def integer_range(vector: np.ndarray) -> range:
    """`counts.integer_range` of a vector that is not empty."""
    found = []
    run_ranges(
        lambda start, stop: found.extend(_extremes(_read_only(vector[start:stop]))),
        len(vector),
        len(vector) / 2,
    )
    return range(min(found), max(found) + 1)


@kernel
def _count(first: Any, second: Any, top: int, left: int, width: int, low: Any, high: Any) -> None:
    """Count in bytes, which stay in the cache, and carry into `high` as each one wraps."""
    for index in range(len(first)):
        key = np.uint64((first[index] - top) * width + (second[index] - left))
        low[key] += 1
        if low[key] == 0:
            high[key] += 256


@kernel
def _add_bytes(table: Any, low: Any) -> None:
    for index in range(len(table)):
        table[index] += low[index]


def count_cells(first: np.ndarray, second: np.ndarray, rows: range, columns: range, job: str) -> np.ndarray:
    """`counts.count_cells`. Each thread has a table of its own."""
    n, size = len(first), len(rows) * len(columns)
    threads = max(1, min(thread_count(n), n // (4 * size), _MOST_PRIVATE_BYTES // (9 * size)))
    tables = [np.zeros(size, np.int64) for _ in range(threads)]

    def count(part: int) -> None:
        share, low = slice(n * part // threads, n * (part + 1) // threads), np.zeros(size, np.uint8)
        _count(
            _read_only(first[share]),
            _read_only(second[share]),
            rows.start,
            columns.start,
            len(columns),
            low,
            tables[part],
        )
        _add_bytes(tables[part], low)

    run_tasks(count, range(threads), threads)
    for other in tables[1:]:
        tables[0] += other
    return tables[0].reshape(len(rows), len(columns))
