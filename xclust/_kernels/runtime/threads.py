"""Worker threads for kernels that release the GIL.

numba's own threading layers abort on concurrent callers or after a fork, and can clash with torch's OpenMP.
"""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from typing import Any, TypeVar

import numba
from numba.np.ufunc import parallel

from xclust._threads import library_limit, submit

T = TypeVar("T")

_WORK_PER_THREAD = 300_000  # roughly cycles: less is done sooner than a thread wakes


def thread_count(work: float) -> int:
    """How many threads to use for about `work` cycles, within every limit that the caller may have set."""
    if (wanted := int(work / _WORK_PER_THREAD)) <= 1:
        return 1
    openmp = os.environ.get("OMP_NUM_THREADS", "")
    limits = [numba.config.NUMBA_NUM_THREADS, openmp.isdigit() and int(openmp), library_limit.get()]
    if parallel._is_initialized:  # asking would otherwise start numba's own threads
        limits.append(numba.get_num_threads())
    if threadpoolctl := sys.modules.get("threadpoolctl"):
        limits += [library.num_threads for library in _blas(threadpoolctl)]
    return min(wanted, *filter(None, limits))


@cache
def _blas(threadpoolctl: Any) -> list[Any]:
    """Looking for the loaded libraries takes milliseconds, and NumPy's is always among them."""
    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool for each process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="xclust")


def run_tasks(function: Callable[[T], object], tasks: Sequence[T], threads: int) -> None:
    """Call `function` on every task. Each of `threads` threads, this one too, takes the next when free."""
    if threads == 1:
        for task in tasks:
            function(task)
        return
    remaining = list(reversed(tasks))

    def drain() -> None:
        while True:
            try:
                task = remaining.pop()
            except IndexError:
                return
            function(task)

    helpers = [submit(_pool(os.getpid()), drain) for _ in range(min(threads, len(tasks)) - 1)]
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


def run_problems(
    function: Callable[[slice, int, int], object], problems: int, count: int, apart: bool, work: float
) -> None:
    """As `run_ranges`, with a slice of the problems first. If their rows are `apart`, threads divide them."""
    if not apart:
        run_ranges(partial(function, slice(None)), count, work)
        return

    def run(start: int, stop: int) -> None:
        while start < stop:  # the rest of one problem, then whole ones, then the start of one
            problem, first = divmod(start, count)
            whole = 0 if first else (stop - start) // count
            last = min(count, first + stop - start)
            function(slice(problem, problem + max(1, whole)), first, last)
            start += max(1, whole) * (last - first)

    run_ranges(run, problems * count, work)
