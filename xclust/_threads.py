"""Helper threads that keep to the caller's limits, and to a process that is ending or interrupted."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
library_limit: ContextVar[int | None] = ContextVar("xclust_thread_limit", default=None)


@contextmanager
def within(limit: int | None) -> Iterator[None]:
    """Keep to the limit of the caller's array library, though the job goes on in NumPy."""
    token = library_limit.set(limit)
    try:
        yield
    finally:
        library_limit.reset(token)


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
