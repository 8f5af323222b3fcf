"""Namespaces, dtypes, devices and transfers between them."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace, is_cupy_array, is_torch_array

Array: TypeAlias = Any
DType: TypeAlias = Any
Namespace: TypeAlias = Any

_NUMPY_TYPES = (np.ndarray, np.generic)
_HOST_TILE = 1 << 19  # elements: a few of these stay in the last-level cache
_DEVICE_TILE = 1 << 25


def namespace(array: Array) -> Namespace:
    """The Array API namespace of `array`."""
    # NumPy 2 conforms by itself, and the wrappers would cost a microsecond a call.
    return np if isinstance(array, _NUMPY_TYPES) else _namespace_by_type(array)


_namespaces: dict[type, Namespace] = {}


def _namespace_by_type(array: Array) -> Namespace:
    if type(array) not in _namespaces:
        _namespaces[type(array)] = array_namespace(array)
    return _namespaces[type(array)]


def is_sparse(value: object) -> bool:
    """Whether `value` is a SciPy, CuPy or torch sparse matrix."""
    if is_torch_array(value):
        return value.layout != sys.modules["torch"].strided
    modules = (sys.modules.get(name) for name in ("scipy.sparse", "cupyx.scipy.sparse"))
    return any(module.issparse(value) for module in modules if module is not None)


def as_array(value: Any) -> Array:
    """`value` in its own library without an autograd graph, or through `numpy.asarray` if it has none."""
    if is_torch_array(value):
        return value.detach()
    has_library = is_cupy_array(value) or hasattr(value, "__array_namespace__")
    array = value if has_library and not isinstance(value, _NUMPY_TYPES) else np.asarray(value)
    if getattr(array.dtype, "kind", None) == "V" and array.dtype.name == "bfloat16":
        with _on_its_gpu(array):  # an add-on type to NumPy and CuPy, which many of their functions lack
            return array.astype(np.float32)
    return array


def _on_its_gpu(array: Array) -> AbstractContextManager[Any]:
    """CuPy computes on the current GPU, wherever an array is."""
    return array.device if is_cupy_array(array) else nullcontext()


def on_host(array: Array) -> bool:
    """Whether `array` lives in main memory."""
    if isinstance(array, np.ndarray):
        return True
    if is_torch_array(array):
        return bool(array.device.type == "cpu")
    return not is_cupy_array(array)


def to_host(array: Array) -> np.ndarray:
    """`array` as a NumPy array, sharing memory where it can; bfloat16 becomes float32."""
    if isinstance(array, _NUMPY_TYPES):
        return np.asarray(array)
    if is_torch_array(array):
        if array.dtype == sys.modules["torch"].bfloat16:
            array = array.float()
        return array.numpy(force=True)
    if is_cupy_array(array):
        return array.get()
    default_device = namespace(array).__array_namespace_info__().default_device()
    return np.from_dlpack(array.to_device(default_device))


def move_like(array: Array, like: Array, dtype: DType = None) -> Array:
    """`array` in the library and on the device of `like`. `dtype` is one of that library's."""
    xp = namespace(like)
    if xp is np:
        return np.asarray(to_host(array), dtype=dtype)
    if namespace(array) is xp and is_torch_array(like):
        return array.to(device=like.device, dtype=dtype)
    if namespace(array) is xp and array.device == like.device:
        with _on_its_gpu(array):
            return array if dtype is None else xp.astype(array, dtype, copy=False)
    host = to_host(array)
    if not host.flags.writeable or not host.dtype.isnative or min(host.strides, default=0) < 0:
        host = host.astype(host.dtype.newbyteorder("="), order="C")  # torch can share none of these
    return xp.asarray(host, dtype=dtype, device=like.device)


def has_float64(array: Array) -> bool:
    """Whether the device of `array` has float64, which Apple's GPUs lack."""
    if isinstance(array, np.ndarray) or is_cupy_array(array):
        return True
    if is_torch_array(array):
        return bool(array.device.type != "mps")
    return _device_has_float64(namespace(array), array.device)


@cache
def _device_has_float64(xp: Namespace, device: Any) -> bool:
    return "float64" in xp.__array_namespace_info__().dtypes(device=device)


def widest_float(array: Array) -> DType:
    """float64, or float32 on a device without it."""
    xp = namespace(array)
    return xp.float64 if has_float64(array) else xp.float32


def row_major(array: Array) -> Array:
    """`array`, or a copy that is dense, row-major and aligned. A library's sums depend on all three."""
    if isinstance(array, np.ndarray):
        return np.asarray(array, order="C")
    if is_torch_array(array):
        usable = array.is_contiguous() and array.data_ptr() % 16 == 0
        return array if usable else array.clone(memory_format=sys.modules["torch"].contiguous_format)
    if is_cupy_array(array):
        return array if array.flags.c_contiguous and array.data.ptr % 16 == 0 else array.copy()
    xp = namespace(array)
    return xp.reshape(xp.reshape(array, (-1,)), array.shape)


def to_float64(array: Array) -> Array:
    """`array` as row-major float64: on its device if that has the type, else on the host."""
    if isinstance(array, np.ndarray):
        return array.astype(np.float64, order="C", copy=False)
    if not has_float64(array):
        array = to_host(array)
    xp = namespace(array)
    with _on_its_gpu(array):
        return row_major(xp.astype(array, xp.float64, copy=False))


def working_float(array: Array) -> DType:
    """The float type that holds the values of `array`: float64 for it and for integers over 16 bits."""
    xp = namespace(array)
    if array.dtype == xp.bool:
        return xp.float32
    if xp.isdtype(array.dtype, "integral"):
        return widest_float(array) if xp.iinfo(array.dtype).bits > 16 else xp.float32
    return xp.float64 if xp.finfo(array.dtype).bits > 32 else xp.float32


def tile_size(like: Array) -> int:
    """How many elements one piece of scratch should hold on the device of `like`."""
    return _HOST_TILE if on_host(like) else _DEVICE_TILE


def tiles(count: int, width: int, like: Array) -> Iterator[slice]:
    """Slices of `range(count)` such that `width` elements for each index make one piece of scratch."""
    return chunks(count, max(1, tile_size(like) // max(1, width)))


def chunks(count: int, step: int) -> Iterator[slice]:
    """Slices of `range(count)` with `step` indices each; the last may be shorter."""
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


@contextmanager
def guest(array: Array) -> Iterator[None]:
    """Compute on the device of `array`, shielded from the caller's autocast and NumPy error settings."""
    with np.errstate(under="ignore"):
        if is_cupy_array(array):
            with array.device:
                yield
        elif is_torch_array(array) and array.device.type != "meta":
            torch = sys.modules["torch"]
            index = array.device.index if array.is_cuda else -1  # a negative index selects nothing
            with torch.autocast(array.device.type, enabled=False), torch.cuda.device(index):
                yield
        else:
            yield


@contextmanager
def as_tensor(array: Array) -> Iterator[Array]:
    """A CuPy array as a tensor on the same memory, with torch's work queued on CuPy's current stream."""
    import torch

    with array.device:
        pointer, index = sys.modules["cupy"].cuda.get_current_stream().ptr, array.device.id
        legacy = pointer in (0, 1)  # CUDA's two names for its default stream; 2 is the per-thread one
        stream = torch.cuda.default_stream(index) if legacy else torch.cuda.ExternalStream(pointer, index)
        with torch.cuda.stream(stream):
            yield torch.from_dlpack(namespace(array).ascontiguousarray(array))


def from_tensor(tensor: Array, like: Array) -> Array:
    """A tensor that was made within `as_tensor`, in the library and on the device of `like`."""
    if not (is_cupy_array(like) and tensor.is_cuda and tensor.device.index == like.device.id):
        return move_like(tensor, like)
    # A bare capsule skips the exchange of streams: there is only one, and torch refuses the per-thread one.
    capsule = sys.modules["torch"].utils.dlpack.to_dlpack(tensor)
    with like.device:
        return sys.modules["cupy"].from_dlpack(capsule).copy()  # the copy is CuPy's own to free
