"""Helper threads that keep to the caller's limits, and to a process that is ending or interrupted."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
library_limit: ContextVar[int | None] = ContextVar("xclust_thread_limit", default=None)
MOST_IN_NUMPY = 4  # threads: each holds the GIL between its loops, so more would wait for it


@contextmanager
def within(limit: int | None) -> Iterator[None]:
    """Keep to the limit of the caller's array library, though the job goes on in NumPy."""
    token = library_limit.set(limit)
    try:
        yield
    finally:
        library_limit.reset(token)


def caller_limits(variables: Sequence[str] = ("OMP_NUM_THREADS",)) -> list[int]:
    """The caller's limits on threads: from these `variables`, its array library and threadpoolctl."""
    limits = [
        library_limit.get(),
        *(int(text) for name in variables if (text := os.getenv(name, "")).isdigit()),
    ]
    if threadpoolctl := sys.modules.get("threadpoolctl"):
        limits += [library.num_threads for library in _blas(threadpoolctl)]
    return [limit for limit in limits if limit]


def usable_cores() -> int:
    """How many cores the caller leaves to NumPy."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    variables = [f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")]
    return min([cores, *caller_limits(variables)])


def numpy_threads() -> int:
    """How many threads may share NumPy's own loops."""
    return min(MOST_IN_NUMPY, usable_cores())


@cache
def _blas(threadpoolctl: Any) -> list[Any]:
    """Looking for the loaded libraries takes milliseconds, and NumPy's is always among them."""
    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool for each process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="xclust")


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

    pool = _pool(os.getpid())  # the context holds NumPy's error state
    helpers = [submit(pool, copy_context().run, drain) for _ in range(min(threads, len(tasks)) - 1)]
    try:
        drain()
    finally:
        remaining.clear()  # an interrupt then waits only for the tasks in hand
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


def submit(pool: ThreadPoolExecutor, function: Callable[..., T], *arguments: Any) -> "Future[T]":
    """Once the main thread has ended, a pool takes no more work. It is then done here, at once."""
    try:
        return pool.submit(function, *arguments)
    except RuntimeError:
        done: Future[T] = Future()
        done.set_result(function(*arguments))
        return done


def uninterrupted(function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` where Ctrl-C cannot reach it: that ends only the wait.

    An import or a compiler that is cut short may swallow the interrupt, or stay broken.
    """
    if threading.current_thread() is not threading.main_thread():
        return function(*arguments)
    pool = ThreadPoolExecutor(1)
    try:
        return submit(pool, function, *arguments).result()
    finally:
        pool.shutdown(wait=False)
