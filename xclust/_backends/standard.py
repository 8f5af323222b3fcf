"""The operations that xclust needs, defined for any library that follows the Array API standard.

Each other adapter overrides what its library does differently, or has a faster way to do.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from xclust._backends.held import HeldRows

Array: TypeAlias = Any
DType: TypeAlias = Any
# What copies host rows on another thread, and what hands the copy to the caller's stream.
Copier: TypeAlias = tuple[Callable[[Array], Array], Callable[[Array], Array]]

# Elements in one piece of scratch. Larger tiles make fewer calls, and fall out of a CPU's last-level cache.
HOST_TILE, DEVICE_TILE = 1 << 19, 1 << 25
IN_TURN = 16  # terms: halving so few would cost a kernel more than adding them one by one


def chunks(count: int, step: int) -> Iterator[slice]:
    """Slices of `range(count)` with `step` indices each; the last may be shorter."""
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


class StandIn:
    """A matrix that is no array. Its adapter is that of `like`, an array of its library, device and dtype."""

    like: Array

    def at(self, rows: np.ndarray) -> Array:
        """The rows at these indices, which may come in any order and repeat."""
        raise NotImplementedError


class Backend:
    """One library's adapter. `xp` is its Array API namespace."""

    holds_any_label = False  # text, dates and objects too
    scatters_floats = False  # `sum_by_label` takes no longer for many labels than for few

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    # Arrays in and out.

    def accept(self, value: Any) -> Array:
        """The array to compute with for a caller's `value`. It shares memory where it can."""
        return value

    def home_of(self, value: Any) -> Array | None:
        """An empty array beside `value`, if xclust computes on it elsewhere and must bring results back."""
        return None

    def restore(self, result: Array, value: Any) -> Array:
        """A `result` of computing with `accept(value)`, as the caller of that library expects it."""
        return result

    def computable(self, array: Array) -> Array:
        """Numbers in a dtype that the library can compute with."""
        return array

    def is_sparse(self, value: Any) -> bool:
        return False

    def is_mapped(self, array: Array) -> bool:
        """Whether `array` is a view of a memory-mapped file."""
        return False

    def has_flushed_values(self, array: Array) -> bool:
        """Whether the library reads some values of `array` as zero, though they are not."""
        return False

    def to_host(self, array: Array) -> np.ndarray:
        """`array` as a NumPy array, sharing memory where it can; bfloat16 becomes float32."""
        return np.from_dlpack(array.to_device(self.xp.__array_namespace_info__().default_device()))

    def from_host(self, host: np.ndarray, like: Array, dtype: DType) -> Array:
        if not host.flags.writeable or not host.dtype.isnative or min(host.strides, default=0) < 0:
            host = host.astype(host.dtype.newbyteorder("="), order="C")  # torch can share none of these
        return self.xp.asarray(host, dtype=dtype, device=like.device)

    def move(self, array: Array, like: Array, dtype: DType) -> Array:
        """An array of this library on the device of `like`."""
        if array.device != like.device:
            return self.from_host(self.to_host(array), like, dtype)
        return array if dtype is None else self.row_major(array, dtype)

    def row_major(self, array: Array, dtype: DType = None) -> Array:
        """`array`, or a copy that is dense, row-major and aligned. A library's sums depend on all three."""
        flat = self.xp.astype(self.xp.reshape(array, (-1,)), dtype or array.dtype, copy=False)
        return self.xp.reshape(flat, array.shape)

    def as_tensor(self, array: Array) -> AbstractContextManager[Array]:
        """`array` for torch, which launches GPU kernels and talks to other ranks, on the caller's stream."""
        import torch

        return nullcontext(torch.from_numpy(self.to_host(array)))

    def from_tensor(self, tensor: Array, like: Array) -> Array:
        """A tensor that was made within `as_tensor`, on the device of `like`."""
        return self.from_host(tensor.numpy(force=True), like, None)

    # Devices and the caller's modes.

    def on_host(self, array: Array) -> bool:
        """Whether `array` lives in main memory."""
        return True

    def gpu(self, array: Array) -> int | None:
        """The index of the CUDA device that has `array`."""
        return None

    def fused_path(self, array: Array) -> str | None:
        """The compiler whose kernels can read `array`."""
        return None if self.gpu(array) is None else "triton"

    def empty_on(self, device: Any) -> Array:
        return self.xp.empty(0, device=device)

    def has_float64(self, array: Array) -> bool:
        """Whether the device of `array` has float64, which Apple's GPUs lack."""
        return "float64" in self.xp.__array_namespace_info__().dtypes(device=array.device)

    def guest(self, array: Array) -> AbstractContextManager[Any]:
        """Compute on the device of `array`, shielded from the caller's modes."""
        return nullcontext()

    def stream(self, array: Array) -> int:
        """A key for the caller's current stream on the device of `array`."""
        return 0

    def thread_limit(self) -> int | None:
        """How many threads the caller allows this library on a CPU, if it has a setting of its own."""
        return None

    def product_roundoff(self, array: Array) -> float:
        """The relative error that the caller's TF32 or bfloat16 setting adds to a float32 product's terms.

        The settings are process-wide, so they are read and allowed for, never switched.
        """
        return 0.0

    def steady_float(self, array: Array) -> DType:
        """The narrowest float type whose products give the same bits whatever those settings are."""
        return self.xp.float32

    def tile_size(self, like: Array) -> int:
        """How many elements one piece of scratch should hold on the device of `like`."""
        return HOST_TILE if self.on_host(like) else DEVICE_TILE

    def tiles(self, count: int, width: int, like: Array) -> Iterator[slice]:
        """Slices of `range(count)` such that `width` elements for each index make one piece of scratch."""
        return chunks(count, max(1, self.tile_size(like) // max(1, width)))

    # What the standard lacks.

    def take(self, array: Array, rows: Array) -> Array:
        return self.xp.take(array, rows, axis=0)

    def put(self, target: Array, indices: Array, values: Array) -> None:
        """`target[indices] = values` along the first axis, for distinct `indices`."""
        xp, order = self.xp, self.xp.argsort(indices)
        ordered = xp.take(indices, order)
        positions = xp.arange(target.shape[0], dtype=indices.dtype, device=indices.device)
        slots = xp.clip(xp.searchsorted(ordered, positions), max=indices.shape[0] - 1)
        named = xp.reshape(xp.take(ordered, slots) == positions, (-1,) + (1,) * (target.ndim - 1))
        target[...] = xp.where(named, xp.take(values, xp.take(order, slots), axis=0), target)

    def add_at(self, totals: Array, index: Array, amounts: Array | None) -> None:
        """Add each of `amounts` (by default 1) to `totals` at its `index`, which may repeat. In int64."""
        order = self.xp.argsort(index)
        ends = self._run_ends(index[order], totals.shape[0])
        if amounts is not None:
            ends = self.xp.cumulative_sum(amounts[order], include_initial=True)[ends]
        totals += ends[1:] - ends[:-1]

    def max_at(self, zeros: Array, index: Array, amounts: Array) -> None:
        """As `add_at`, for the largest of `amounts`, which are not negative."""
        xp, order = self.xp, self.xp.argsort(amounts)
        order = order[xp.argsort(index[order], stable=True)]
        ends = self._run_ends(index[order], zeros.shape[0])
        zeros += xp.where(ends[1:] > ends[:-1], amounts[order[xp.clip(ends[1:] - 1, 0, None)]], 0)

    def _run_ends(self, ordered: Array, size: int) -> Array:
        """Where each of `range(size + 1)` starts in `ordered`."""
        return self.xp.searchsorted(
            ordered, self.xp.arange(size + 1, dtype=self.xp.int64, device=ordered.device)
        )

    def sum_by_label(self, values: Array, labels: Array, count: int) -> Array:
        """The (count, c) sums of the float64 rows of `values` that share a label, repeatable bit for bit."""
        every = self.xp.arange(count, dtype=labels.dtype, device=labels.device)[:, None]
        return sum(
            self.xp.astype(every == labels[tile], self.xp.float64) @ values[tile, :]
            for tile in self.tiles(labels.shape[0], count, values)
        )

    def sum_entries(self, values: Array, labels: Array, count: int, rows: Array, factors: Array) -> Array:
        """Sums by label, where entry e adds `factors[e] * values[rows[e]]` to `labels[e]`. `rows` ascend."""
        return sum(
            self.sum_by_label(self.take(values, rows[tile]) * factors[tile][:, None], labels[tile], count)
            for tile in chunks(labels.shape[0], max(count, self.tile_size(values) // values.shape[1]))
        )

    def for_each(self, function: Callable[[slice], object], tiles: Iterable[slice], d: int) -> None:
        """Call `function` on `tiles` of rows that have `d` columns, in any order or at once."""
        for tile in tiles:
            function(tile)

    def held_rows(self, n: int, d: int, like: Array, among: int) -> HeldRows:
        """Room for `n` rows. If their products go through `for_each`, `among` counts all its tiles' rows."""
        return HeldRows(self.xp, n, d, like.device, by_columns=self.on_host(like))

    def product(self, terms: Array, columns: Array) -> Array:
        """`terms @ columns` in one dtype, for a job whose tiles go through `for_each`."""
        return terms @ columns

    def squared_lengths(self, rows: Array) -> Array:
        """The sums of squares along the last axis."""
        return self.xp.sum(rows * rows, axis=-1)

    def exact_sqrt(self, array: Array) -> Array:
        """Correctly rounded, as a kernel's is."""
        return self.xp.sqrt(array)

    def ordered_sum(self, scratch: Array) -> Array:
        """Sums along the last axis, which it overwrites.

        A CPU has two paths, so there the order is fixed, and `costs/cpu.py` follows it: the far half is added
        to the near one until `IN_TURN` are left, and those are added in turn.
        """
        width = scratch.shape[-1]
        if not self.on_host(scratch) or not width:
            return self.xp.sum(scratch, axis=-1)
        while width > IN_TURN:
            half = width // 2
            if width % 2:
                scratch[..., :half] += scratch[..., width - half : width]
            else:  # in place is slower, as the halves seem to overlap
                scratch = scratch[..., :half] + scratch[..., half:width]
            width -= half
        total = scratch[..., 0] + (scratch[..., 1] if width > 1 else 0)
        for column in range(2, width):
            total += scratch[..., column]
        return total

    def extremes(self, array: Array) -> Array:
        """The least and the greatest entries along the first axis, stacked; in one pass where possible."""
        return self.xp.stack([self.xp.min(array, axis=0), self.xp.max(array, axis=0)])

    def cityblock_distances(self, rows: Array, others: Array) -> Array:
        """The (n, m) sums of absolute differences between float64 `rows` (n, d) and `others` (m, d)."""
        spans = self.tiles(others.shape[0], math.prod(rows.shape), rows)
        parts = [self.xp.sum(self.xp.abs(rows[:, None, :] - others[span, :]), axis=2) for span in spans]
        return self.xp.concat(parts, axis=1)


class Indexing(Backend):
    """The operations that NumPy, torch and CuPy do alike, by indexing."""

    def put(self, target: Array, indices: Array, values: Array) -> None:
        target[indices] = values

    def has_float64(self, array: Array) -> bool:
        return True

    def steady_float(self, array: Array) -> DType:
        return self.xp.float64
