"""PyTorch, on any device.

Apple's MPS has no float64 and few operators on int64, so its tensors are copied once and computed on the CPU.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import array_api_compat.torch
import numpy as np
import torch

from xclust._backends.standard import Array, Copier, DType, Indexing

_FEW_LABELS = 64  # up to here a one-hot product beats sorting on a GPU
# torch can do almost nothing with these types.
_STAND_INS = {torch.uint16: torch.float32, torch.uint32: torch.float64, torch.uint64: torch.float64}
# One for each GPU: the allocator keeps what a stream has freed for that stream alone.
_side_stream = cache(lambda index: torch.cuda.Stream(index))
_ON_HOST = torch.empty(0, device="cpu")


class Torch(Indexing):
    scatters_floats = True

    def accept(self, value: Any) -> Array:
        array = value.detach().cpu() if value.is_mps else value.detach()
        narrow = array.dtype.itemsize == 1 and array.is_floating_point()  # float8 has almost no operators
        return array.to(torch.bfloat16) if narrow else array

    def home_of(self, value: Any) -> Array | None:
        return torch.empty(0, dtype=value.dtype, device=value.device) if value.is_mps else None

    def restore(self, result: Array, value: Any) -> Array:
        if result.dtype.kind not in "biuf":
            return result  # text
        if result.dtype != np.float64:
            return self.from_host(result, value, None)
        # Rounded, the centres of such integers would no longer be the nearest to their rows.
        if result.ndim > 1 and not value.is_floating_point() and np.abs(result).max(initial=0) > 2**24:
            return self.from_host(result, _ON_HOST, None)
        with np.errstate(over="ignore"):
            return self.from_host(result.astype(np.float32), value, None)

    def computable(self, array: Array) -> Array:
        wider = _STAND_INS.get(array.dtype)
        return array if wider is None else array.to(wider)

    def is_sparse(self, value: Any) -> bool:
        return bool(value.layout != torch.strided)

    def to_host(self, array: Array) -> np.ndarray:
        return (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)

    def from_host(self, host: np.ndarray, like: Array, dtype: DType) -> Array:
        if not like.is_cuda:
            return super().from_host(host, like, dtype)
        # The driver stages pageable memory before it returns, so there is no need to wait for the stream.
        return super().from_host(host, _ON_HOST, None).to(like.device, dtype, non_blocking=True)

    def move(self, array: Array, like: Array, dtype: DType = None) -> Array:
        return array.to(device=like.device, dtype=dtype)

    def from_tensor(self, tensor: Array, like: Array) -> Array:
        return tensor.to(like.device)

    def row_major(self, array: Array, dtype: DType = None) -> Array:
        array = array.to(dtype=dtype)
        usable = array.is_contiguous() and array.data_ptr() % 16 == 0
        return array if usable else array.clone(memory_format=torch.contiguous_format)

    def as_tensor(self, array: Array) -> AbstractContextManager[Array]:
        return nullcontext(array)

    def on_host(self, array: Array) -> bool:
        return bool(array.is_cpu)

    def gpu(self, array: Array) -> int | None:
        return array.get_device() if array.is_cuda else None

    def empty_on(self, device: Any) -> Array:
        return self.accept(super().empty_on(device))

    def fused_path(self, array: Array) -> str | None:
        return "numba" if array.is_cpu else super().fused_path(array)

    def has_float64(self, array: Array) -> bool:
        return not array.is_mps

    @contextmanager
    def guest(self, array: Array) -> Iterator[None]:
        casting = nullcontext() if array.is_meta else torch.autocast(array.device.type, enabled=False)
        with casting, torch.cuda.device(array.get_device() if array.is_cuda else -1):  # -1 selects nothing
            yield

    def stream(self, array: Array) -> int:
        return int(torch.cuda.current_stream(array.device).cuda_stream) if array.is_cuda else 0

    def thread_limit(self) -> int | None:
        return int(torch.get_num_threads())

    def product_roundoff(self, array: Array) -> float:
        setting = (torch.backends.cuda if array.is_cuda else torch.backends.mkldnn).matmul.fp32_precision
        # Both factors may be cut, not rounded, to 10 or 7 bits after the point: 2 * 2**-10, and a little
        # more.
        return {"ieee": 0.0, "none": 0.0, "tf32": 2.0**-8.9}.get(setting, 2.0**-5.9)

    def take(self, array: Array, rows: Array, axis: int = 0) -> Array:
        return array.index_select(axis, rows)  # the standard's `take` spends three launches on negative rows

    def add_at(self, totals: Array, index: Array, amounts: Array | None) -> None:
        totals.index_add_(0, index, totals.new_ones(1).expand(index.shape) if amounts is None else amounts)

    def max_at(self, zeros: Array, index: Array, amounts: Array) -> None:
        zeros.scatter_reduce_(0, index, amounts, "amax")

    def sum_by_label(self, values: Array, labels: Array, count: int) -> Array:
        if not values.is_cuda:
            return values.new_zeros((count, values.shape[1])).index_add_(0, labels, values)
        if count <= _FEW_LABELS:
            return super().sum_by_label(values, labels, count)
        # In sorted order: `index_add_` on CUDA adds in whatever order its threads arrive.
        ordered, order = torch.sort(labels, stable=True)
        offsets = self._run_ends(ordered, count)
        # A vector's segments are each summed by many threads, a matrix's by one for each column.
        parts = [values] if values.shape[1] > 2 else values.T
        return torch.column_stack(
            [torch.segment_reduce(p[order], "sum", offsets=offsets, unsafe=True) for p in parts]
        )

    def sum_entries(self, values: Array, labels: Array, count: int, rows: Array, factors: Array) -> Array:
        """A GPU's threads add in any order, so only sums of whole numbers are repeatable."""
        sums = values.new_zeros((count, values.shape[1]))
        for tile in self.tiles(labels.shape[0], values.shape[1], values):
            sums.index_add_(0, labels[tile], self.take(values, rows[tile]).mul_(factors[tile, None]))
        return sums

    def exact_sqrt(self, array: Array) -> Array:
        return torch.from_numpy(np.sqrt(array.numpy())) if array.is_cpu else array.sqrt()  # MKL's is not

    def extremes(self, array: Array) -> Array:
        at_once = array.is_contiguous() and (array.is_cuda or array.ndim == 1)  # or it copies, or is slower
        return (
            torch.stack(array.aminmax(dim=0 if array.ndim > 1 else None))
            if at_once
            else super().extremes(array)
        )

    # On a GPU.

    def current_gpu(self) -> Array | None:
        return torch.empty(0, device="cuda") if torch.cuda.is_available() else None

    def select(self, like: Array) -> None:
        """Make the GPU of `like` this thread's own, for good."""
        torch.cuda.set_device(like.device)

    def idle_bytes(self, like: Array) -> int:
        memory = torch.cuda.memory_stats_as_nested_dict(like.device)
        return int(memory["reserved_bytes"]["all"]["current"] - memory["allocated_bytes"]["all"]["current"])

    def unclaimed_bytes(self, like: Array) -> int:
        return int(torch.cuda.mem_get_info(like.device)[0])

    def release_idle(self) -> None:
        torch.cuda.empty_cache()

    def copier(self, target: Array) -> Copier:
        side, main = _side_stream(target.device.index), torch.cuda.current_stream(target.device)

        def copy(piece: Array) -> Array:
            if isinstance(piece, np.ndarray):
                dtype = getattr(torch, piece.dtype.name)
                staged = torch.empty(
                    piece.shape, dtype=_STAND_INS.get(dtype, dtype), device="cpu", pin_memory=True
                )
                staged.numpy()[...] = piece
            else:
                staged = piece.contiguous().pin_memory()  # pinning keeps the strides
            with torch.cuda.stream(side):
                return staged.to(target.device)

        def adopt(tensor: Array) -> Array:
            tensor.record_stream(main)  # or the next copy could reuse memory that kernels still read
            return tensor

        return copy, adopt


ADAPTER = Torch(array_api_compat.torch)
