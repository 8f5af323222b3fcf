"""numba's disk cache: how kernels enter it, and whether a job's kernels are there already."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` with strict floating point, to run without the GIL and be cached on disk."""
    return numba.njit(function, cache=True, nogil=True, error_model="numpy")


def reordering_kernel(function: Callable[..., Any]) -> Any:
    """As `kernel`, but sums may be reordered and fused, so that they use vector instructions."""
    return numba.njit(function, cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


def lean_kernel(function: Callable[..., Any]) -> Any:
    """As `reordering_kernel`, for one that allocates nothing: inlined, and with no reference counts."""
    flags = {"reassoc", "contract"}
    return numba.njit(
        function, cache=True, nogil=True, error_model="numpy", fastmath=flags, forceinline=True, _nrt=False
    )


def _nothing() -> None:
    pass


@cache
def _directory() -> Path:
    return Path(kernel(_nothing).stats.cache_path)


def obstacle() -> str | None:
    """Why numba cannot serve, if it cannot."""
    if numba.config.DISABLE_JIT:
        return "NUMBA_DISABLE_JIT is set"
    try:
        _directory()
    except RuntimeError:
        return "numba has nowhere to keep them; set NUMBA_CACHE_DIR to a writable directory"
    return None


@cache
def _stamp(job: str) -> Path:
    """A file whose name changes with everything that makes numba compile again."""
    sources = sorted((str(path), path.stat().st_mtime) for path in Path(__file__).parents[1].glob("*/*.py"))
    key = (sources, numba.__version__, sys.version, llvmlite.binding.get_host_cpu_name())
    return _directory() / f"{job}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.compiled"


def is_compiled(job: str) -> bool:
    """Whether `mark_compiled(job)` has been called for these sources on this kind of machine."""
    return _stamp(job).exists()


@cache
def mark_compiled(job: str) -> None:
    """Record that every kernel of `job` is in the disk cache."""
    _stamp(job).touch()
