"""Whether a GPU's kernels may be used: what they need, and the trial of each at its first use."""

import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache

from xclust._kernels.runtime.policy import failures, give_up, note_path, say_on_a_terminal

_passed: set[Hashable] = set()


class KernelError(RuntimeError):
    """A fused kernel cannot be built, or disagrees with its portable definition."""


@cache
def triton_obstacle(device_index: int) -> str | None:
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
    if "triton" in failures:
        return False
    if signature not in _passed:
        try:
            with _announced_if_slow():
                trial()
        except KernelError as error:
            give_up("triton", str(error), error)
            note_path("portable")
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
    say_on_a_terminal("xclust: compiling kernels for this GPU, once")
