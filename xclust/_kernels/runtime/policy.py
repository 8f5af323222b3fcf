"""The kernels that the caller asked for, the paths that jobs took, and the paths that have failed."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from xclust._inputs.checks import check_choice

KernelPath = Literal["portable", "numba", "triton", "sparse", "sparse numba"]

_MODES = ("auto", "portable", "fused")
_mode: ContextVar[str | None] = ContextVar("xclust_kernels", default=None)
_taken: ContextVar[list[KernelPath] | None] = ContextVar("xclust_paths_taken", default=None)
failures: dict[KernelPath, str] = {}  # the paths that this process has given up, and why


@contextmanager
def in_mode(mode: str) -> Iterator[None]:
    token = _mode.set(check_choice(mode, "mode", _MODES))
    try:
        yield
    finally:
        _mode.reset(token)


def current_mode() -> str:
    return _mode.get() or check_choice(os.environ.get("XCLUST_KERNELS") or "auto", "XCLUST_KERNELS", _MODES)


def say_on_a_terminal(line: str) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print(line, file=sys.stderr, flush=True)


def give_up(path: KernelPath, cause: str, error: Exception) -> None:
    """Leave a fused path for the rest of this process, with one warning; or raise, if it was asked for."""
    if current_mode() == "fused":
        raise RuntimeError(f"fused kernels were asked for, but {cause}") from error
    if failures.setdefault(path, cause) is cause:  # one thread warns
        advice = "xclust takes the slower portable path from here on; `xclust check` says more"
        warnings.warn(f"{cause}. {advice}", RuntimeWarning, stacklevel=3)


@contextmanager
def paths_taken() -> Iterator[list[KernelPath]]:
    """Collect the path of each job in the block, in order."""
    taken: list[KernelPath] = []
    token = _taken.set(taken)
    try:
        yield taken
    finally:
        _taken.reset(token)


def note_path(path: KernelPath) -> None:
    if (taken := _taken.get()) is not None:
        taken.append(path)
