"""How kernels that release the GIL share their work among our own threads.

numba's own threading layers abort on concurrent callers or after a fork, and can clash with torch's OpenMP.
"""

from collections.abc import Callable
from functools import partial

import numba
from numba.np.ufunc import parallel

from xclust._threads import caller_limits, run_tasks

_WORK_PER_THREAD = 300_000  # roughly cycles: less is done sooner than a thread wakes


def thread_count(work: float) -> int:
    """How many threads to use for about `work` cycles, within every limit that the caller may have set."""
    if (wanted := int(work / _WORK_PER_THREAD)) <= 1:
        return 1
    limits = [numba.config.NUMBA_NUM_THREADS, *caller_limits()]
    if parallel._is_initialized:  # asking would otherwise start numba's own threads
        limits.append(numba.get_num_threads())
    return min(wanted, *limits)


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
