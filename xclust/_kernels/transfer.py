"""Where a job computes, how much of its data stays there, and how the rest arrives."""

import mmap
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
from array_api_compat import is_cupy_array, is_torch_array

from xclust._arrays import Array, move_like, namespace, on_host, to_host

MAPPED_BUDGET = 256 << 20  # bytes of working copies that a memory-mapped file may keep on the host
GPU_SHARE = 0.7  # of the free memory: the rest is for scratch
_SURELY_FITS = 256 << 20


def array_on(device: Any, x: Array) -> Array:
    """An array on `device`, in the library that can compute there: `x` itself if it is there already."""
    if device is None:
        return x
    try:
        target = _empty_on(device, x)
    except (AssertionError, ImportError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"device={device!r} cannot be used ({str(error).splitlines()[0]}); "
            "pass 'cpu', or 'cuda' with a GPU and a CUDA build of torch or CuPy"
        ) from None
    return x if _place(target) == _place(x) else target


def _empty_on(device: Any, x: Array) -> Array:
    library = type(device).__module__.split(".")[0]
    if library == "cupy":
        with device:
            return sys.modules["cupy"].empty(0)
    if library not in ("builtins", "torch"):
        return namespace(x).empty(0, device=device)
    kind, _, index = str(device).partition(":")
    if kind == "cpu":
        return np.empty(0)
    if kind == "cuda" and not is_torch_array(x) and not _torch_has_cuda() and find_spec("cupy"):
        import cupy

        return _empty_on(cupy.cuda.Device(int(index) if index else None), x)
    import torch

    return torch.empty(0, device=device)


def _torch_has_cuda() -> bool:
    if not find_spec("torch"):
        return False
    import torch

    return bool(torch.cuda.is_available())


def _place(array: Array) -> str:
    if is_cupy_array(array):
        return f"cuda:{array.device.id}"
    return str(array.device)


def is_mapped(array: Any) -> bool:
    """Whether `array` is a view of a memory-mapped file."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def resident_bytes(x: Array, target: Array, wanted: int, reserved: int) -> int:
    """How many of `wanted` bytes may stay beside `target` during a job on `x` that needs `reserved` too."""
    if on_host(target):
        return MAPPED_BUDGET if is_mapped(x) else wanted
    if wanted + reserved < _SURELY_FITS or _place(target)[:4] != "cuda":
        return wanted
    free = _free_bytes(target, enough=wanted / GPU_SHARE + reserved)
    return max(0, int(GPU_SHARE * (free - reserved)))


def _free_bytes(target: Array, enough: float) -> int:
    """What the library of `target` can still allocate, or any figure above `enough`."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if cupy and is_cupy_array(target):
        idle, ask_driver = cupy.get_default_memory_pool().free_bytes(), lambda: target.device.mem_info[0]
    else:
        cuda = sys.modules["torch"].cuda
        memory = cuda.memory_stats_as_nested_dict(target.device)
        idle = memory["reserved_bytes"]["all"]["current"] - memory["allocated_bytes"]["all"]["current"]
        ask_driver = lambda: cuda.mem_get_info(target.device)[0]  # noqa: E731
    if idle >= enough:  # the driver's answer can take a millisecond
        return idle
    if (free := idle + ask_driver()) >= enough:
        return free
    # Neither library can use what lies idle in the other's pool, until that gives it back.
    if torch and is_cupy_array(target):
        torch.cuda.empty_cache()
    elif cupy and not is_cupy_array(target):
        cupy.get_default_memory_pool().free_all_blocks()
    return idle + ask_driver()


def arrivals(pieces: Iterable[Array], target: Array) -> Iterator[Array]:
    """Each piece on the device of `target`. On a GPU, the next is copied while the caller works on one."""
    pieces = list(pieces)
    if on_host(target) or not pieces or not on_host(pieces[0]) or _place(target)[:4] != "cuda":
        for piece in pieces:
            if is_torch_array(target) and isinstance(piece, np.ndarray):
                piece = piece.astype(_dtype_for_torch(piece), copy=False)
            yield move_like(piece, target)
        return
    copy, adopt = _cupy_copier(target) if is_cupy_array(target) else _torch_copier(target)
    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(copy, pieces[0])
        for following in [*pieces[1:], None]:
            arrived = coming.result()
            if following is not None:
                coming = worker.submit(copy, following)
            yield adopt(arrived)


def _dtype_for_torch(piece: np.ndarray) -> np.dtype:
    """torch can hardly compute with wide unsigned types, and cannot read the other byte order."""
    wide_unsigned = piece.dtype.kind == "u" and piece.itemsize > 1
    return np.result_type(piece.dtype, np.float32) if wide_unsigned else piece.dtype.newbyteorder("=")


Copier = tuple[Callable[[Array], Array], Callable[[Array], Array]]


@cache
def _side_stream(library: str, index: int) -> Any:
    """One for each GPU: a library's pool keeps what a stream has freed for that stream alone."""
    cuda = sys.modules[library].cuda
    return cuda.Stream(index) if library == "torch" else cuda.Stream(non_blocking=True)


def _torch_copier(target: Array) -> Copier:
    torch = sys.modules["torch"]
    side, main = _side_stream("torch", target.device.index), torch.cuda.current_stream(target.device)

    def copy(piece: Array) -> Array:
        if not is_torch_array(piece):
            piece = to_host(piece)
            dtype = getattr(torch, _dtype_for_torch(piece).name)
            staged = torch.empty(piece.shape, dtype=dtype, device="cpu", pin_memory=True)
            staged.numpy()[...] = piece
        else:
            staged = piece.contiguous().pin_memory()
        with torch.cuda.stream(side):
            return staged.to(target.device)

    def adopt(tensor: Array) -> Array:
        tensor.record_stream(main)  # or the next copy could reuse memory that kernels still read
        return tensor

    return copy, adopt


def _cupy_copier(target: Array) -> Copier:
    cupy = sys.modules["cupy"]
    side, main = _side_stream("cupy", target.device.id), cupy.cuda.get_current_stream()

    def copy(piece: Array) -> Array:
        with target.device, side:
            host = to_host(piece)
            return cupy.asarray(np.ascontiguousarray(host, host.dtype.newbyteorder("=")), blocking=True)

    def adopt(array: Array) -> Array:
        owned = array.copy()  # in the main stream's pool, so that freeing it is ordered after its readers
        main.synchronize()
        return owned

    return copy, adopt
