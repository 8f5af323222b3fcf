"""CuPy. It computes on the current GPU wherever an array is, so everything here first selects the array's."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import array_api_compat.cupy
import cupy
import numpy as np
from cupy._core import _routines_linalg as _linalg  # the only place that says whether TF32 is on

from xclust._backends.standard import Array, Copier, DType, Indexing

# One for each GPU: the pool keeps what a stream has freed for that stream alone.
_side_stream = cache(lambda index: cupy.cuda.Stream(non_blocking=True))
_MANAGED = 13  # DLPack's device type for the managed memory that `cudf.pandas` allocates


class CuPy(Indexing):
    scatters_floats = True

    def accept(self, value: Any) -> Array:
        # bfloat16 is an add-on type, which many functions lack.
        return self.row_major(value, np.float32) if value.dtype.kind == "V" else value

    def has_flushed_values(self, array: Array) -> bool:
        """CuPy's kernels read subnormal float32 as zero, so such values are found by their bits."""
        tiles = self.tiles(*array.shape, array) if array.dtype == np.float32 else ()  # type: ignore[call-arg]
        magnitudes = (self.row_major(array[tile]).view(np.int32) & 0x7FFFFFFF for tile in tiles)
        return any(((bits > 0) & (bits < 1 << 23)).any() for bits in magnitudes)

    def to_host(self, array: Array) -> np.ndarray:
        return array.get()

    def row_major(self, array: Array, dtype: DType = None) -> Array:
        with array.device:
            array = array.astype(dtype or array.dtype, order="C", copy=False)
            return array.copy() if array.data.ptr % 16 else array

    @contextmanager
    def as_tensor(self, array: Array) -> Iterator[Array]:
        import torch

        with array.device:
            pointer, index = cupy.cuda.get_current_stream().ptr, array.device.id
            legacy = pointer in (0, 1)  # CUDA's two names for its default stream; 2 is the per-thread one
            stream = torch.cuda.default_stream(index) if legacy else torch.cuda.ExternalStream(pointer, index)
            array = cupy.ascontiguousarray(array)
            with torch.cuda.stream(stream):
                if array.__dlpack_device__()[0] == _MANAGED:  # torch takes it only by CUDA's array interface
                    yield torch.as_tensor(array, device=torch.device("cuda", index))
                else:
                    yield torch.from_dlpack(array)

    def from_tensor(self, tensor: Array, like: Array) -> Array:
        from torch.utils import dlpack

        if tensor.get_device() != like.device.id:
            return super().from_tensor(tensor, like)
        # A bare capsule skips the exchange of streams: there is only one, and torch refuses the per-thread
        # one.
        with like.device:
            return cupy.from_dlpack(dlpack.to_dlpack(tensor)).copy()  # the copy is CuPy's own to free

    def on_host(self, array: Array) -> bool:
        return False

    def gpu(self, array: Array) -> int | None:
        return int(array.device.id)

    def empty_on(self, device: Any) -> Array:
        with cupy.cuda.Device(device):
            return cupy.empty(0)

    def guest(self, array: Array) -> AbstractContextManager[Any]:
        return array.device

    def stream(self, array: Array) -> int:
        with array.device:
            pointer = int(cupy.cuda.get_current_stream().ptr)
        return -threading.get_ident() if pointer == 2 else pointer  # 2 stands for each thread's own

    def product_roundoff(self, array: Array) -> float:
        full = (_linalg.COMPUTE_TYPE_DEFAULT, _linalg.COMPUTE_TYPE_PEDANTIC, _linalg.COMPUTE_TYPE_FP32)
        return 0.0 if _linalg.get_compute_type(np.float32) in full else 2.0**-8.9  # TF32, as for torch

    def sum_entries(self, values: Array, labels: Array, count: int, rows: Array, factors: Array) -> Array:
        """Threads add in any order, so only sums of whole numbers are repeatable."""
        sums = cupy.zeros((count, values.shape[1]))
        for tile in self.tiles(labels.shape[0], values.shape[1], values):
            cupy.add.at(sums, labels[tile], values[rows[tile]] * factors[tile, None])
        return sums

    # It has 64-bit atomics only for unsigned integers.

    def add_at(self, totals: Array, index: Array, amounts: Array | None) -> None:
        cupy.add.at(totals.view(np.uint64), index, 1 if amounts is None else amounts.astype(np.uint64))

    def max_at(self, zeros: Array, index: Array, amounts: Array) -> None:
        cupy.maximum.at(zeros.view(np.uint64), index, amounts.astype(np.uint64))

    def current_gpu(self) -> Array | None:
        return cupy.empty(0) if cupy.cuda.is_available() else None

    def select(self, like: Array) -> None:
        like.device.use()

    def idle_bytes(self, like: Array) -> int:
        return int(cupy.get_default_memory_pool().free_bytes())

    def unclaimed_bytes(self, like: Array) -> int:
        return int(like.device.mem_info[0])

    def release_idle(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()

    def copier(self, target: Array) -> Copier:
        side, main = _side_stream(target.device.id), cupy.cuda.get_current_stream()

        def copy(host: np.ndarray) -> Array:
            with target.device, side:
                return cupy.asarray(np.ascontiguousarray(host, host.dtype.newbyteorder("=")), blocking=True)

        def adopt(array: Array) -> Array:
            owned = array.copy()  # in the main stream's pool, so that freeing it is ordered after its readers
            main.synchronize()
            return owned

        return copy, adopt


ADAPTER = CuPy(array_api_compat.cupy)
