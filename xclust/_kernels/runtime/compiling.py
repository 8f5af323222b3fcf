"""Getting a CPU's kernels before a job starts, so that it can still take the portable path if that fails."""

import importlib
import math
from collections.abc import Callable
from functools import cache
from typing import Any

from xclust._kernels.runtime.bill import COMPILING, family, loaded
from xclust._kernels.runtime.cache import is_compiled, mark_compiled
from xclust._kernels.runtime.policy import (
    failures,
    give_up,
    say_on_a_terminal,
)
from xclust._threads import uninterrupted

# For each family of kernels, a job that compiles them. The primitives lie above this module, so their package
# fills it in, from `warmup.py`.
WARM_UPS: dict[str, Callable[..., None]] = {}


def has_kernels(names: tuple[str, ...]) -> bool:
    """Whether these kernels of a CPU can be had. Those that are not in the cache are compiled now."""
    if loaded.issuperset(names) and "numba" not in failures:
        return True
    if numba_absence() or "numba" in failures:
        return False
    try:
        _check_numba()
        if missing := [name for name in names if name not in loaded and not is_compiled(name)]:
            seconds = math.ceil(sum(COMPILING[family(name)] for name in missing))
            say_on_a_terminal(f"xclust: compiling kernels for this CPU, once (about {seconds} s)")
        for name in missing:
            if compile_kernels(name):
                mark_compiled(name)
    except Exception as error:  # a numba that we have not met can fail in any way
        give_up("numba", f"numba cannot build the CPU's kernels ({type(error).__name__}: {error})", error)
        return False
    loaded.update(names)
    return True


@cache
def numba_absence() -> str | None:
    try:
        numba = uninterrupted(importlib.import_module, "numba")
    except ImportError as error:
        return f"numba cannot be imported ({error}); install numba"
    return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else None


def _module(name: str) -> Any:
    """A neighbour that imports numba."""
    return uninterrupted(importlib.import_module, f"xclust._kernels.runtime.{name}")


@cache
def _check_numba() -> None:
    """Raises if numba has dropped a private name that the kernels rely on."""
    _module("jit").check_cache()
    _module("threads").thread_count(1e9)


def compile_kernels(name: str) -> bool:
    """Compile kernels such as "panels32" or "count-int64-int32". Returns whether they are now on disk."""
    types = name.removeprefix(family(name))
    WARM_UPS[family(name)](*([f"float{types}"] if types.isdigit() else types.split("-")[1:]))
    return not _module("jit").unsaved
