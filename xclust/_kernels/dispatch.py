"""Choosing the path of a job: the portable primitives, numba's or Triton's."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from xclust._backends import Array, backend_of, guest, on_host, places, to_host
from xclust._kernels.runtime.bill import USUAL_KERNELS, Bill
from xclust._kernels.runtime.cache import folder, is_compiled
from xclust._kernels.runtime.compiling import has_kernels, numba_absence
from xclust._kernels.runtime.policy import KernelPath as KernelPath
from xclust._kernels.runtime.policy import (
    current_mode,
    failures,
    in_mode,
    note_path,
)
from xclust._kernels.runtime.policy import paths_taken as paths_taken
from xclust._kernels.runtime.trials import triton_obstacle
from xclust._threads import within
from xclust._types import KernelMode
from xclust._version import __version__

# The primitives of k-means have two more implementations, for a block of sparse rows.
SPARSE_PATHS: dict[KernelPath, KernelPath] = {"portable": "sparse", "numba": "sparse numba"}

_MODULES = {"portable": "portable", "numba": "cpu", "triton": "cuda"}
_MODULES |= {"sparse": "sparse", "sparse numba": "cpu_sparse"}
_bill: ContextVar[Bill | None] = ContextVar("xclust_bill", default=None)


@contextmanager
def use_kernels(mode: KernelMode) -> Iterator[None]:
    """Choose the kernels for the calls in a `with` block, in this thread.

    Parameters
    ----------
    mode : {"auto", "portable", "fused"}
        "auto" takes a fused path (numba or Triton) where it can run and pays, "portable" never does, and
        "fused" raises where it cannot. Outside any block, `XCLUST_KERNELS` decides; its default is "auto".

    Examples
    --------
    >>> import xclust
    >>> with xclust.use_kernels("portable"):
    ...     xclust.kmeans([[0.0], [2.0]], 1).inertia
    2.0
    """
    with in_mode(mode):
        yield


@contextmanager
def chosen_path(array: Array, bill: Bill) -> Iterator[KernelPath]:
    """The path for the job on `array` that runs in the block. On a CPU, its `bill` decides and counts."""
    path, waits = _choose(array, bill)
    note_path(path)
    token = _bill.set(bill if waits else None)
    try:
        yield path
    finally:
        _bill.reset(token)
        if waits:
            bill.settle()


def _choose(array: Array, bill: Bill) -> tuple[KernelPath, bool]:
    """The path, and whether it is the portable one only because the kernels are not yet worth the wait."""
    if (mode := current_mode()) == "portable":
        return "portable", False
    if mode == "auto" and backend_of(array).fused_path(array) == "numba" and not bill.is_due():
        return "portable", True
    path, obstacle = fused_path(array)
    if obstacle and mode == "fused":
        raise RuntimeError(f"fused kernels were asked for, but {obstacle}")
    if path == "numba":
        return path if has_kernels(bill.kernels) else "portable", False
    return "portable" if obstacle else path, False


def takes_triton(array: Array) -> bool:
    return not on_host(array) and _choose(array, Bill((), 0.0))[0] == "triton"


def open_bill() -> Bill | None:
    """The bill of the job in hand, if it could still go over to the CPU's kernels."""
    return _bill.get()


def fill_cache() -> str:
    """Compile the CPU's kernels for the usual types, and return the folder that keeps them."""
    with use_kernels("fused"):
        if not has_kernels(USUAL_KERNELS):
            raise RuntimeError(f"no kernels can be compiled: {numba_absence() or failures['numba']}")
    if not all(map(is_compiled, USUAL_KERNELS)):
        raise RuntimeError(f"{folder()} cannot be written; set NUMBA_CACHE_DIR to a folder that can")
    return str(folder())


def fused_path(array: Array) -> tuple[KernelPath, str | None]:
    """The fused path for arrays like this one, and what stands in its way."""
    backend = backend_of(array)
    if (path := backend.fused_path(array)) == "triton":
        return path, triton_obstacle(backend.gpu(array)) or failures.get(path)
    if path == "numba":
        return path, numba_absence() or failures.get(path)
    return "portable", f"there are none for {type(array).__module__.split('.')[0]} arrays on {array.device}"


@contextmanager
def workspace(array: Array, path: KernelPath) -> Iterator[Array]:
    """Compute on `path` with `array` as the library of that path sees it: NumPy for numba, torch for Triton.

    Memory is shared. Pass results through `hand_back` before leaving the block.
    """
    view = to_host(array) if path == "numba" else array
    with (
        backend_of(array).as_tensor(array) if path == "triton" else nullcontext(view) as view,
        guest(view),
        within(backend_of(array).thread_limit()),
    ):
        yield view


def show_config() -> None:
    """Print the libraries found, the path that each backend takes, and why a fused path is not taken."""
    print(f"Python {sys.version.split()[0]}, kernels: {current_mode()}")
    for name in ("numpy", "scipy", "array_api_compat", "numba", "torch", "triton", "cupy"):
        try:
            print(f"{name:<17}{importlib.import_module(name).__version__}")
        except ImportError:
            print(f"{name:<17}not found")
    print(f"{'xclust':<17}{__version__}\n")
    for place, sample in places().items():
        path, obstacle = fused_path(sample)
        if current_mode() == "portable":
            obstacle = "the portable path was asked for"
        print(f"{place:<17}" + (f"portable; no fused kernels: {obstacle}" if obstacle else f"fused ({path})"))


def implementation(primitive: str, path: KernelPath) -> Any:
    """The module of the package `primitive` for `path`. Only now is its compiler imported."""
    return importlib.import_module(f"{primitive}.{_MODULES[path]}")
