"""Everything that depends on the array library. `standard.py` says what an adapter does."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from xclust._backends.held import HeldRows as HeldRows
from xclust._backends.standard import Array, Backend, DType, StandIn, chunks

P = ParamSpec("P")
T = TypeVar("T")

# The package that defines an array type, and its adapter's module, which is imported when one is first met.
_ADAPTERS = {"numpy": "numpy", "torch": "torch", "cupy": "cupy", "jax": "jax", "jaxlib": "jax"}
_by_type: dict[type, Any] = {}


def _adapter(name: str) -> Any:
    return import_module(f"{__name__}.{name}").ADAPTER


def backend_of(value: Any) -> Any:
    """The adapter for the library of `value`."""
    if known := _by_type.get(type(value)):
        return known
    if isinstance(value, StandIn):
        return backend_of(value.like)
    return _by_type.setdefault(type(value), _find_backend(value))


def _find_backend(value: Any) -> Backend:
    packages = [kind.__module__.partition(".")[0] for kind in type(value).__mro__]
    known = [_ADAPTERS[package] for package in packages if package in _ADAPTERS]
    if not hasattr(value, "dtype") or not (known or hasattr(value, "__array_namespace__")):
        return _adapter("numpy")
    if known:
        return _adapter(known[0])
    xp = value.__array_namespace__()
    alias = probe = xp.zeros(2, dtype=xp.int64)
    alias += 1
    if alias is not probe:  # sums kept in place would be lost in silence
        raise TypeError(
            f"{packages[0]} arrays cannot be changed in place and have no adapter; pass a NumPy array"
        )
    return Backend(xp)


def _by_library(method: Callable[Concatenate[Backend, P], T]) -> Callable[P, T]:
    """A method of `Backend` as a function, on the adapter of its first argument."""
    name = method.__name__
    return lambda *arguments: getattr(backend_of(arguments[0]), name)(*arguments)  # type: ignore[return-value]


as_array, is_sparse = _by_library(Backend.accept), _by_library(Backend.is_sparse)
to_host, on_host = _by_library(Backend.to_host), _by_library(Backend.on_host)
row_major, has_float64 = _by_library(Backend.row_major), _by_library(Backend.has_float64)
tile_size, put = _by_library(Backend.tile_size), _by_library(Backend.put)
squared_lengths, extremes = _by_library(Backend.squared_lengths), _by_library(Backend.extremes)
ordered_sum, exact_sqrt = _by_library(Backend.ordered_sum), _by_library(Backend.exact_sqrt)
cityblock_distances = _by_library(Backend.cityblock_distances)


def namespace(array: Array) -> Any:
    """The Array API namespace of `array`."""
    return backend_of(array).xp


def homes_of(*values: Any) -> list[Array]:
    """An empty array for each of `values` that is computed on elsewhere, and gets its results converted."""
    firsts = (value[0] if isinstance(value, list | tuple) and value else value for value in values)
    homes = (backend_of(value).home_of(value) for value in firsts)
    return [home for home in homes if home is not None]


def restored(result: T, *values: Any) -> T:
    """An array, or a dataclass of arrays, as the caller who passed `values` expects it."""
    if not (homes := homes_of(*values)):
        return result
    if is_dataclass(result) and not isinstance(result, type):
        return replace(result, **{f.name: restored(getattr(result, f.name), *homes) for f in fields(result)})
    # Labels from two libraries have gone to one, which may be the other.
    if not hasattr(result, "shape") or backend_of(result) not in (
        _adapter("numpy"),
        backend_of(as_array(homes[0])),
    ):
        return result
    return backend_of(homes[0]).restore(to_host(result), homes[0])


def sum_of_squares(scratch: Array) -> Array:
    """Along the last axis, which it overwrites, with the bits that every path on this device gives."""
    scratch *= scratch
    return ordered_sum(scratch)


def move_like(array: Array, like: Array, dtype: DType = None) -> Array:
    """`array` in the library and on the device of `like`. `dtype` is one of that library's."""
    source, target = backend_of(array), backend_of(like)
    return (
        target.move(array, like, dtype)
        if source is target
        else target.from_host(source.to_host(array), like, dtype)
    )


def hand_back(result: Array, like: Array) -> Array:
    """As `move_like`, for a result that a GPU kernel may have left in torch, on the stream of `like`."""
    from_kernel = type(result).__module__ != "cupy" and backend_of(result).gpu(result) is not None
    return backend_of(like).from_tensor(result, like) if from_kernel else move_like(result, like)


def pick(array: Array, rows: slice | Array) -> Array:
    """`array[rows]`, for a slice or an index vector."""
    if isinstance(rows, slice):
        return array[rows, ...]
    if isinstance(array, StandIn):
        return array.at(to_host(rows))
    return backend_of(array).take(array, move_like(rows, array))


def widest_float(array: Array) -> DType:
    """float64, or float32 on a device without it."""
    return namespace(array).float64 if has_float64(array) else namespace(array).float32


def to_float64(array: Array) -> Array:
    """`array` as row-major float64: on its device if that has the type, else on the host."""
    backend = backend_of(array)
    return (
        backend.row_major(array, backend.xp.float64)
        if backend.has_float64(array)
        else to_float64(to_host(array))
    )


def working_float(array: Array) -> DType:
    """The float type that holds the values of `array`: float64 for it and for integers over 16 bits."""
    xp = namespace(array)
    if array.dtype == xp.float32:  # the usual case, which `isdtype` would take long over
        return xp.float32
    if xp.isdtype(array.dtype, "integral"):
        return widest_float(array) if xp.iinfo(array.dtype).bits > 16 else xp.float32
    return xp.float64 if array.dtype != xp.bool and xp.finfo(array.dtype).bits > 32 else xp.float32


def tiles(count: int, width: int, like: Array) -> Iterator[slice]:
    """Slices of `range(count)` such that `width` elements for each index make one piece of scratch."""
    return backend_of(like).tiles(count, width, like)


def small_tile_size(like: Array) -> int:
    """For elementwise float64 work, which on a CPU is fastest within the second-level cache."""
    return min(tile_size(like), 1 << 15) if on_host(like) else tile_size(like)


def shared_tile_size(like: Array) -> int:
    """For such work in `Backend.for_each`. In smaller tiles, threads would mostly wait for the GIL."""
    return min(tile_size(like), 1 << 17) if on_host(like) else tile_size(like)


def small_tiles(count: int, width: int, like: Array) -> Iterator[slice]:
    """As `tiles`, but of `small_tile_size` elements."""
    return chunks(count, max(1, small_tile_size(like) // width))


def sum_by_label(values: Array, labels: Array, count: int) -> Array:
    """`Backend.sum_by_label` for any number of rows. The result is on the host where there is no float64."""
    like = to_float64(values[:0, :])
    backend, labels, width = backend_of(like), move_like(labels, like), values.shape[1]
    sums = backend.xp.zeros((count, width), dtype=like.dtype, device=like.device)
    for tile in chunks(labels.shape[0], max(count, tile_size(values) // width)):
        sums += backend.sum_by_label(to_float64(values[tile, :]), labels[tile], count)
    return sums


@contextmanager
def guest(array: Array) -> Iterator[None]:
    """Compute on the device of `array`, shielded from the caller's autocast and NumPy error settings."""
    with np.errstate(under="ignore"), backend_of(array).guest(array):
        yield


def gpu_backends() -> list[Any]:
    """The adapters of the loaded libraries that can hold a GPU's memory."""
    return [_adapter(name) for name in ("torch", "cupy") if sys.modules.get(name)]


def places() -> dict[str, Array]:
    """An empty array in each library that is loaded, on the host and on its current GPU."""
    found = {"NumPy": np.empty(0)}
    if sys.modules.get("torch"):
        found |= {
            "torch, CPU": _adapter("torch").empty_on("cpu"),
            "torch, CUDA": _adapter("torch").current_gpu(),
        }
    if sys.modules.get("cupy"):
        found["CuPy"] = _adapter("cupy").current_gpu()
    return {name: sample for name, sample in found.items() if sample is not None}


def empty_on(device: Any, x: Array) -> Array:
    """An array on a caller's `device`, in the library that can compute there. A string prefers torch."""
    library, (kind, _, index) = type(device).__module__.partition(".")[0], str(device).partition(":")
    if library not in ("builtins", "torch"):
        return (_adapter(_ADAPTERS[library]) if library in _ADAPTERS else backend_of(x)).empty_on(device)
    if kind == "cpu":
        return np.empty(0)
    if (
        kind == "cuda"
        and find_spec("cupy")
        and not (find_spec("torch") and _adapter("torch").current_gpu() is not None)
    ):
        return _adapter("cupy").empty_on(int(index) if index else None)
    return _adapter("torch").empty_on(device)
