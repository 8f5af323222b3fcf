"""Worker threads for kernels that release the GIL.

numba's own threading layers abort on concurrent callers or after a fork, and can clash with torch's OpenMP.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import numba

T = TypeVar("T")

_WORK_PER_THREAD = 300_000  # roughly cycles: less is done sooner than a thread wakes


def thread_count(work: float) -> int:
    """How many threads to use for about `work` cycles, within `NUMBA_NUM_THREADS` and `OMP_NUM_THREADS`."""
    limit = numba.config.NUMBA_NUM_THREADS
    openmp = os.environ.get("OMP_NUM_THREADS", "")
    if openmp.isdigit():
        limit = min(limit, int(openmp))
    return max(1, min(limit, int(work / _WORK_PER_THREAD)))


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool for each process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="xclust")


def run_tasks(function: Callable[[T], object], tasks: Sequence[T], threads: int) -> None:
    """Call `function` on every task. Each of `threads` threads, this one too, takes the next when free."""
    remaining = list(reversed(tasks))

    def drain() -> None:
        while True:
            try:
                task = remaining.pop()
            except IndexError:
                return
            function(task)

    helpers = [_pool(os.getpid()).submit(drain) for _ in range(min(threads, len(tasks)) - 1)]
    try:
        drain()
    finally:
        remaining.clear()  # an interrupt then waits only for the tasks in hand
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


def run_ranges(function: Callable[[int, int], object], count: int, work: float) -> None:
    """Call `function(start, stop)` on ranges that cover `range(count)`, about `work` cycles in all.

    The ranges depend on the number of threads, so the result must not depend on the ranges.
    """
    threads = thread_count(work)
    if threads == 1:
        function(0, count)
        return
    pieces = min(count, max(threads, min(8 * threads, int(work / (8 * _WORK_PER_THREAD))), int(work / 1e9)))
    bounds = [(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]
    run_tasks(lambda pair: function(*pair), bounds, threads)
