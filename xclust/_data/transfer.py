"""Where a job computes, how much of its data stays there, and how the rest arrives."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

from xclust._backends import Array, backend_of, empty_on, gpu_backends, move_like, on_host, to_host
from xclust._threads import submit

MAPPED_BUDGET = 256 << 20  # bytes of working copies that a memory-mapped file may keep on the host
GPU_SHARE = 0.7  # of the free memory: the rest is for scratch
_SURELY_FITS = 256 << 20  # bytes: a smaller job does not ask how much is free


def array_on(device: Any, x: Array) -> Array:
    """An array on `device`, in the library that can compute there: `x` itself if it is there already."""
    if device is None:
        return x
    try:
        target = empty_on(device, x)
    except (AssertionError, ImportError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"device={device!r} cannot be used ({str(error).splitlines()[0]}); "
            "pass 'cpu', or 'cuda' with a GPU and a CUDA build of torch or CuPy"
        ) from None
    return x if _place(target) == _place(x) else target


def _place(array: Array) -> int | str:
    index = backend_of(array).gpu(array)
    return str(array.device) if index is None else index


def resident_bytes(mapped: bool, target: Array, wanted: int, reserved: int) -> int:
    """How many of `wanted` bytes may stay beside `target` during a job that needs `reserved` too."""
    backend, enough = backend_of(target), wanted / GPU_SHARE + reserved
    if backend.gpu(target) is None:
        return MAPPED_BUDGET if mapped and on_host(target) else wanted
    if wanted + reserved < _SURELY_FITS or (idle := backend.idle_bytes(target)) >= enough:
        return wanted  # the driver's answer can take a millisecond
    if (free := idle + backend.unclaimed_bytes(target)) < enough:
        for other in set(gpu_backends()) - {backend}:
            other.release_idle()  # neither library can use what lies idle in the other's pool
        free = idle + backend.unclaimed_bytes(target)
    return max(0, int(GPU_SHARE * (free - reserved)))


def arrivals(pieces: Iterable[Array], target: Array) -> Iterator[Array]:
    """Each piece on the device of `target`. On a GPU, the next is copied while the caller works on one."""
    backend, later = backend_of(target), iter(pieces)
    if (first := next(later, None)) is None:
        return
    if not on_host(first) or backend.gpu(target) is None:
        yield from (backend.computable(move_like(piece, target)) for piece in chain([first], later))
        return
    upload, adopt = backend.copier(target)

    def copy(piece: Array) -> Array:
        return upload(piece if backend_of(piece) is backend else to_host(piece))

    # A new thread starts on GPU 0, where even pinning memory or leaving a device's block makes a context.
    with ThreadPoolExecutor(1, initializer=backend.select, initargs=(target,)) as worker:
        coming = submit(worker, copy, first)
        for following in chain(later, [None]):
            arrived = coming.result()
            if following is not None:
                coming = submit(worker, copy, following)
            yield adopt(arrived)
