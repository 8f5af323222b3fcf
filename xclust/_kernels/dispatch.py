"""Which implementation of the primitives serves an array: portable, numba or Triton."""

import importlib
import os
import sys
import time
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any, Literal

from xclust._backends import Array, backend_of, guest, on_host, places, to_host
from xclust._checks import check_choice
from xclust._threads import uninterrupted, within

Path = Literal["portable", "numba", "triton", "sparse", "sparse numba"]
Size = Literal["tiny", "medium", "large"]

# The primitives of k-means have two more implementations, for a block of sparse rows.
SPARSE_PATHS: dict[Path, Path] = {"portable": "sparse", "numba": "sparse numba"}

_MODULES = {"portable": "portable", "numba": "cpu", "triton": "cuda"}
_MODULES |= {"sparse": "sparse", "sparse numba": "cpu_sparse"}
_MODES = ("auto", "portable", "fused")
_mode: ContextVar[str | None] = ContextVar("xclust_kernels", default=None)
_taken: ContextVar[list[Path] | None] = ContextVar("xclust_paths_taken", default=None)
_passed: set[Hashable] = set()
_failures: dict[Path, str] = {}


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


def choose_path(array: Array, size: Size, *jobs: str) -> Path:
    """The path for a job on `array`.

    Left to choose on a CPU, a tiny job is portable, a medium one is fused only once the kernels named `jobs`
    are in the disk cache (see `runtime.cache`), and only a large one waits for the compiler.
    """
    path = _choose(array, size, jobs)
    if (taken := _taken.get()) is not None:
        taken.append(path)
    return path


def _choose(array: Array, size: Size, jobs: tuple[str, ...]) -> Path:
    mode = _current_mode()
    if mode == "portable" or (mode == "auto" and size == "tiny" and on_host(array)):
        return "portable"
    path, obstacle = fused_path(array)
    if obstacle and mode == "fused":
        raise RuntimeError(f"fused kernels were asked for, but {obstacle}")
    if obstacle:
        return "portable"
    if path == "numba" and mode == "auto" and size == "medium":
        from xclust._kernels.runtime.cache import is_compiled

        return path if all(map(is_compiled, jobs)) else "portable"
    return path


class Patience:
    """Lets small jobs of one kind have their kernels once they have taken as long as getting them would.

    Like renting until the rent equals the price, that is never twice as slow as the best choice in hindsight.
    """

    LOADING, COMPILING = 0.5, 10.0  # seconds, roughly

    def __init__(self) -> None:
        self.spent = 0.0

    def promoted(self, size: Size) -> Size:
        if self.spent > self.COMPILING:
            return "large"
        return "medium" if size == "tiny" and self.spent > self.LOADING else size

    @contextmanager
    def counting(self, counts: bool) -> Iterator[None]:
        start = time.perf_counter()
        yield
        if counts and _current_mode() == "auto":
            self.spent += min(
                time.perf_counter() - start, 2.0
            )  # any longer was spent in the caller's callback


@contextmanager
def paths_taken() -> Iterator[list[Path]]:
    """Collect the path of each job in the block, in order."""
    taken: list[Path] = []
    token = _taken.set(taken)
    try:
        yield taken
    finally:
        _taken.reset(token)


def fused_path(array: Array) -> tuple[Path, str | None]:
    """The fused path for arrays like this one, and what stands in its way."""
    backend = backend_of(array)
    if (path := backend.fused_path(array)) == "triton":
        return path, _triton_obstacle(backend.gpu(array)) or _failures.get(path)
    if path == "numba":
        return path, _numba_obstacle()
    return "portable", f"there are none for {type(array).__module__.split('.')[0]} arrays on {array.device}"


@cache
def _numba_obstacle() -> str | None:
    try:
        obstacle = uninterrupted(importlib.import_module, "xclust._kernels.runtime.cache").obstacle
    except ImportError as error:
        return f"numba cannot be imported ({error}); install numba"
    return obstacle()


@cache
def _triton_obstacle(device_index: int) -> str | None:
    try:
        import torch
        import triton
    except ImportError as error:
        return f"they need Triton and a CUDA build of torch ({error}); install xclust[torch]"
    if not torch.cuda.is_available() or torch.version.cuda is None:
        return "they need a CUDA build of torch"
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
    if _failures:
        return False
    if signature not in _passed:
        try:
            trial()
        except KernelError as error:
            if _current_mode() == "fused":
                raise RuntimeError(f"fused kernels were asked for, but {error}") from error
            cause = str(error)
            if _failures.setdefault("triton", cause) is cause:  # one thread warns
                advice = "xclust takes the slower portable path from here on; `xclust check` says more"
                warnings.warn(f"{cause}. {advice}", RuntimeWarning, stacklevel=2)
            if (taken := _taken.get()) is not None:
                taken.append("portable")
            return False
        _passed.add(signature)
    return True


@contextmanager
def workspace(array: Array, path: Path) -> Iterator[Array]:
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


def implementation(primitive: str, path: Path) -> Any:
    """The module of the package `primitive` for `path`. Only now is its compiler imported."""
    return importlib.import_module(f"{primitive}.{_MODULES[path]}")
