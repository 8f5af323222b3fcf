"""numba's disk cache: how kernels enter it, and whether a job's kernels are there already."""

import hashlib
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from numba.core.caching import FunctionCache

from xclust._threads import uninterrupted

_unsaved: list[Exception] = []
_known: set[str] = set()  # jobs that were found compiled


@cache
def _sources() -> str:
    """Changes when the source of any kernel does."""
    files = sorted((str(path), path.stat().st_mtime) for path in Path(__file__).parents[1].glob("*/*.py"))
    return hashlib.sha256(repr(files).encode()).hexdigest()


class _ForgivingCache(FunctionCache):
    """A cache only saves time, so one that is damaged or full must not cost the answer."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # numba looks only at the kernel's own file, and would keep what it once inlined from the others.
        self._cache_file._source_stamp = self._cache_file._source_stamp, _sources()

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a cut or garbled pickle can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception as error:  # saving first reads the index too
            if not _unsaved:
                _unsaved.append(error)
                warnings.warn(
                    f"numba cannot cache its kernels, and will compile them again: {error}", stacklevel=2
                )


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", **options)
    if not numba.config.DISABLE_JIT:
        dispatcher._cache = _ForgivingCache(function)
        dispatcher._compile_for_args = partial(uninterrupted, dispatcher._compile_for_args)
    return dispatcher


# A kernel runs without the GIL and is cached on disk. One that is lean or exact allocates nothing, so it is
# inlined and keeps no reference counts. One that is reordering or lean may reorder and fuse its sums, to use
# vectors.
_LEAN: dict[str, Any] = {"forceinline": True, "_nrt": False}
_REORDERING: dict[str, Any] = {"fastmath": {"reassoc", "contract"}}
Decorator = Callable[[Callable[..., Any]], Any]
kernel: Decorator = _compiled
reordering_kernel: Decorator = partial(_compiled, **_REORDERING)
lean_kernel: Decorator = partial(_compiled, **_LEAN, **_REORDERING)
exact_kernel: Decorator = partial(_compiled, **_LEAN, fastmath=False)  # or it would take its caller's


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
    key = (_sources(), numba.__version__, sys.version, llvmlite.binding.get_host_cpu_name())
    return _directory() / f"{job}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.compiled"


def is_compiled(job: str) -> bool:
    """Whether `mark_compiled(job)` has been called for these sources on this kind of machine."""
    if job not in _known and _stamp(job).exists():
        _known.add(job)
    return job in _known


@cache
def mark_compiled(job: str) -> None:
    """Record that every kernel of `job` is in the disk cache."""
    with suppress(OSError):
        if not _unsaved:
            _stamp(job).touch()
