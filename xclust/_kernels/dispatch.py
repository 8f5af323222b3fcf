"""Which implementation of the primitives serves an array: portable, numba or Triton."""

import importlib
import math
import os
import sys
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any, Literal

from xclust._backends import Array, backend_of, guest, on_host, places, to_host
from xclust._inputs.checks import check_choice
from xclust._kernels.runtime.bill import COMPILING, USUAL_KERNELS, Bill, family, loaded
from xclust._kernels.runtime.cache import folder, is_compiled, mark_compiled
from xclust._threads import uninterrupted, within

KernelPath = Literal["portable", "numba", "triton", "sparse", "sparse numba"]

# The primitives of k-means have two more implementations, for a block of sparse rows.
SPARSE_PATHS: dict[KernelPath, KernelPath] = {"portable": "sparse", "numba": "sparse numba"}

_MODULES = {"portable": "portable", "numba": "cpu", "triton": "cuda"}
_MODULES |= {"sparse": "sparse", "sparse numba": "cpu_sparse"}
_MODES = ("auto", "portable", "fused")
_mode: ContextVar[str | None] = ContextVar("xclust_kernels", default=None)
_taken: ContextVar[list[KernelPath] | None] = ContextVar("xclust_paths_taken", default=None)
_bill: ContextVar[Bill | None] = ContextVar("xclust_bill", default=None)
_passed: set[Hashable] = set()
_failures: dict[KernelPath, str] = {}


class KernelError(RuntimeError):
    """A fused kernel cannot be built, or disagrees with its portable definition."""


@contextmanager
def use_kernels(mode: str) -> Iterator[None]:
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
    token = _mode.set(check_choice(mode, "mode", _MODES))
    try:
        yield
    finally:
        _mode.reset(token)


def _current_mode() -> str:
    return _mode.get() or check_choice(os.environ.get("XCLUST_KERNELS") or "auto", "XCLUST_KERNELS", _MODES)


@contextmanager
def chosen_path(array: Array, bill: Bill) -> Iterator[KernelPath]:
    """The path for the job on `array` that runs in the block. On a CPU, its `bill` decides and counts."""
    path, waits = _choose(array, bill)
    if (taken := _taken.get()) is not None:
        taken.append(path)
    token = _bill.set(bill if waits else None)
    try:
        yield path
    finally:
        _bill.reset(token)
        if waits:
            bill.settle()


def _choose(array: Array, bill: Bill) -> tuple[KernelPath, bool]:
    """The path, and whether it is the portable one only because the kernels are not yet worth the wait."""
    if (mode := _current_mode()) == "portable":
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
    """That of the job in hand, if it could still go over to the CPU's kernels."""
    return _bill.get()


def has_kernels(names: tuple[str, ...]) -> bool:
    """Whether these kernels of a CPU can be had. Those that are not in the cache are compiled now."""
    if loaded.issuperset(names) and "numba" not in _failures:
        return True
    if _numba_absence() or "numba" in _failures:
        return False
    try:
        warmup = uninterrupted(importlib.import_module, "xclust._kernels.warmup")
        warmup.check_numba()
        if missing := [name for name in names if name not in loaded and not is_compiled(name)]:
            seconds = math.ceil(sum(COMPILING[family(name)] for name in missing))
            _say_on_a_terminal(f"xclust: compiling kernels for this CPU, once (about {seconds} s)")
        for name in missing:
            if warmup.compile_kernels(name):
                mark_compiled(name)
    except Exception as error:  # a numba that we have not met can fail in any way
        _give_up("numba", f"numba cannot build the CPU's kernels ({type(error).__name__}: {error})", error)
        return False
    loaded.update(names)
    return True


def fill_cache() -> str:
    """Compile the CPU's kernels for the usual types, and return the folder that keeps them."""
    with use_kernels("fused"):
        if not has_kernels(USUAL_KERNELS):
            raise RuntimeError(f"no kernels can be compiled: {_numba_absence() or _failures['numba']}")
    if not all(map(is_compiled, USUAL_KERNELS)):
        raise RuntimeError(f"{folder()} cannot be written; set NUMBA_CACHE_DIR to a folder that can")
    return str(folder())


def _say_on_a_terminal(line: str) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print(line, file=sys.stderr, flush=True)


def _give_up(path: KernelPath, cause: str, error: Exception) -> None:
    """Leave a fused path for the rest of this process, with one warning; or raise, if it was asked for."""
    if _current_mode() == "fused":
        raise RuntimeError(f"fused kernels were asked for, but {cause}") from error
    if _failures.setdefault(path, cause) is cause:  # one thread warns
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


def fused_path(array: Array) -> tuple[KernelPath, str | None]:
    """The fused path for arrays like this one, and what stands in its way."""
    backend = backend_of(array)
    if (path := backend.fused_path(array)) == "triton":
        return path, _triton_obstacle(backend.gpu(array)) or _failures.get(path)
    if path == "numba":
        return path, _numba_absence() or _failures.get(path)
    return "portable", f"there are none for {type(array).__module__.split('.')[0]} arrays on {array.device}"


@cache
def _numba_absence() -> str | None:
    try:
        numba = uninterrupted(importlib.import_module, "numba")
    except ImportError as error:
        return f"numba cannot be imported ({error}); install numba"
    return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else None


@cache
def _triton_obstacle(device_index: int) -> str | None:
    try:
        import torch
        import triton
    except ImportError as error:
        if sys.platform != "linux":
            return "they need Triton, which comes with torch on Linux only (WSL counts as Linux)"
        return f"they need Triton and a CUDA build of torch ({error}); install xclust[torch]"
    if not torch.cuda.is_available() or torch.version.cuda is None:
        return "they need an NVIDIA GPU and a CUDA build of torch"
    if tuple(int(part) for part in triton.__version__.split(".")[:2]) < (3, 6):
        return f"they need Triton 3.6 or later, not {triton.__version__}"
    if torch.cuda.get_device_capability(device_index) < (8, 0):
        return "they need a GPU of compute capability 8.0 or later"
    return None


def require_agreement(kernels: str, agrees: object) -> None:
    """Ends a trial whose `kernels` do not give what their portable definition does."""
    if not agrees:
        raise KernelError(
            f"a GPU kernel ({kernels}) disagrees with its portable definition on this job's rows"
        )


def passes_first_use(signature: Hashable, trial: Callable[[], None]) -> bool:
    """Whether the GPU kernels that `signature` stands for may be used. The first time, `trial` decides.

    It raises `KernelError` if they cannot be built or are wrong. "auto" then warns, and gives up all of them.
    """
    if "triton" in _failures:
        return False
    if signature not in _passed:
        try:
            with _announced_if_slow():
                trial()
        except KernelError as error:
            _give_up("triton", str(error), error)
            if (taken := _taken.get()) is not None:
                taken.append("portable")
            return False
        _passed.add(signature)
    return True


@contextmanager
def _announced_if_slow() -> Iterator[None]:
    """Triton keeps its own cache, so only the time shows that it is compiling."""
    timer = threading.Timer(1.0, _say_that_triton_compiles)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@cache
def _say_that_triton_compiles() -> None:
    _say_on_a_terminal("xclust: compiling kernels for this GPU, once")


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
    from importlib import metadata

    print(f"Python {sys.version.split()[0]}, kernels: {_current_mode()}")
    for name in ("numpy", "scipy", "array_api_compat", "numba", "torch", "triton", "cupy"):
        try:
            print(f"{name:<17}{importlib.import_module(name).__version__}")
        except ImportError:
            print(f"{name:<17}not found")
    installed = next(iter(metadata.distributions(name="xclust")), None)
    print(f"{'xclust':<17}{installed.version if installed else 'not installed'}\n")
    for place, sample in places().items():
        path, obstacle = fused_path(sample)
        if _current_mode() == "portable":
            obstacle = "the portable path was asked for"
        print(f"{place:<17}" + (f"portable; no fused kernels: {obstacle}" if obstacle else f"fused ({path})"))


def implementation(primitive: str, path: KernelPath) -> Any:
    """The module of the package `primitive` for `path`. Only now is its compiler imported."""
    return importlib.import_module(f"{primitive}.{_MODULES[path]}")
