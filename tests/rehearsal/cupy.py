"""A `cupy` on NumPy, with the names and signatures of the CuPy that is installed, and its refusals."""

import inspect
import sys
import threading
from types import ModuleType, SimpleNamespace

import cupy as real
import numpy as np

from tests.rehearsal import gpus, torch_cuda
from tests.rehearsal.gpus import current, memory

module = ModuleType("cupy")

_SCALARS = (bool, int, float, complex, np.number, np.bool_)
_VIEWS = {"reshape", "broadcast_to", "broadcast_arrays", "moveaxis", "expand_dims", "transpose", "swapaxes"}
_VIEWS |= {"squeeze", "ravel", "flip", "view", "empty", "empty_like"}
_COPIES = {"take", "take_along_axis", "concatenate", "stack", "copy", "flatten"}
_WAITS = {"nonzero": 1, "flatnonzero": 1, "unique": 1, "bincount": 2}
_DTYPES = "?bhilqBHILQefdFDE"  # E is bfloat16
_SCATTER_DTYPES = {"add": "ilefdIL", "maximum": "ilfdIL", "minimum": "ilfdIL"}
_OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "true_divide", "pow": "power"},
    **{
        "floordiv": "floor_divide",
        "mod": "remainder",
        "matmul": "matmul",
        "neg": "negative",
        "abs": "absolute",
    },
    **{"lshift": "left_shift", "rshift": "right_shift", "invert": "invert"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{
        "lt": "less",
        "le": "less_equal",
        "eq": "equal",
        "ne": "not_equal",
        "gt": "greater",
        "ge": "greater_equal",
    },
}


def _note(kind, name, amount=1):
    gpus.note(kind, name, amount, _streams.current.ptr)


class Device:
    __module__ = "cupy.cuda.device"

    def __init__(self, device=None):
        self.id, self._before = current.device if device is None else int(device), []

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        self._before.append(current.device)
        self.use()
        return self

    def __exit__(self, *error):
        Device(self._before.pop()).use()

    def use(self):
        _note("context", "setDevice", self.id)  # since CUDA 12, selecting a device makes its context
        current.device = self.id

    @property
    def mem_info(self):
        return memory.free, memory.capacity

    def synchronize(self):
        _note("wait", "synchronize")


class Stream:
    """Keeps no order of work: the log says which stream each operator went to."""

    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr = 0 if null else 2 if ptds else torch_cuda.new_stream_pointer()

    def __enter__(self):
        _streams.before = (*_streams.before, _streams.current)
        _streams.current = self
        return self

    def __exit__(self, *error):
        *_streams.before, _streams.current = _streams.before

    synchronize = Device.synchronize


Stream.null, Stream.ptds = Stream(null=True), Stream(ptds=True)


class _Streams(threading.local):
    current, before = Stream.null, ()


_streams = _Streams()


def _flushed(values):
    """CuPy compiles its kernels to read and write subnormal float32 values as zero."""
    if isinstance(values, np.ndarray) and values.dtype == np.float32:
        small = np.abs(values) < np.finfo(np.float32).tiny
        if values[small].any():
            return np.where(small, np.float32(0), values)
    return values


def _operand(value, use="arithmetic"):
    """What NumPy gets in place of an argument, for "arithmetic", a "copy" or a "view"."""
    if isinstance(value, ndarray):
        if value.gpu != current.device and use != "view":  # real CuPy only warns where there is peer access
            raise ValueError(f"The array is on device {value.gpu}, and the current one is {current.device}")
        return _flushed(value.values) if use == "arithmetic" else value.values
    if isinstance(value, list | tuple):
        return type(value)(_operand(item, use) for item in value)
    if isinstance(value, np.ndarray | torch_cuda.torch.Tensor):
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def _wrapped(values, gpu=None, order=None):
    """Always an array, never a scalar."""
    if isinstance(values, list | tuple):
        return tuple(_wrapped(item, gpu, order) for item in values)
    array = object.__new__(ndarray)
    array.values, array.gpu = np.asarray(values, order=order), current.device if gpu is None else gpu
    if array.dtype.char not in _DTYPES or not array.dtype.isnative:
        raise ValueError(f"Unsupported dtype {array.dtype}")
    return array


def _call(name, function, args, kwargs):
    use = "view" if name in _VIEWS else "copy" if name in _COPIES else "arithmetic"
    options = {key: _operand(value, "copy" if key == "out" else use) for key, value in kwargs.items()}
    with np.errstate(all="ignore"):
        found = function(*_operand(args, use), **options)
    copied = name in ("reshape", "ravel") and found.size and not np.may_share_memory(found, args[0].values)
    if copied:
        _operand(args[0], "copy")
    if use != "view" or copied:
        _note("launch", name)
    if name == "matmul":
        _note("product", name, found.size * args[0].shape[-1])
    if name in _WAITS:
        _note("wait", name, _WAITS[name] + bool(kwargs.get("return_counts")))
    if kwargs.get("out") is not None:
        return kwargs["out"]
    if use == "view":
        return _wrapped(found, getattr(args[0], "gpu", None) if args else None)
    return _wrapped(_flushed(found) if use == "arithmetic" else found, order="C")


class ndarray:
    __module__ = "cupy"
    __slots__ = ("__weakref__", "gpu", "values")
    __array_priority__, __hash__ = 100, None

    @property
    def device(self):
        return Device(self.gpu)

    @property
    def T(self):
        return _wrapped(self.values.T, self.gpu)

    @property
    def mT(self):
        return _wrapped(self.values.mT, self.gpu)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.values.ctypes.data)

    def __getattr__(self, name):
        if name in ("shape", "ndim", "dtype", "size", "nbytes", "itemsize", "strides", "flags"):
            return getattr(self.values, name)
        if name.startswith("_") or not hasattr(real.ndarray, name):
            raise AttributeError(f"'ndarray' object has no attribute {name!r}")
        return lambda *args, **kwargs: _call(name, getattr(np.ndarray, name), (self, *args), kwargs)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __dlpack_device__(self):
        return 13 if memory.managed else 2, self.gpu

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return getattr(getattr(module, ufunc.__name__), method)(*inputs, **kwargs)

    def __array_function__(self, function, kinds, args, kwargs):
        return getattr(module, function.__name__)(*args, **kwargs)

    def get(self, stream=None, order="C", out=None, blocking=True):
        if self.size:
            _note("wait", "get")
        return self.values.copy(order)

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        same = self.dtype == dtype
        if same and not copy and (order != "C" or self.flags.c_contiguous):
            return self
        use = "view" if not self.size else "copy" if same else "arithmetic"
        _note("launch", "astype", int(self.size > 0))
        with np.errstate(all="ignore"):
            found = _operand(self, use).astype(dtype, order)
        return _wrapped(found if same else _flushed(found))

    def copy(self, order="C"):
        _note("launch", "copy")
        return _wrapped(self.values.copy(order))  # on the current device, wherever the original is

    def _keys(self, key):
        """The index as NumPy takes it, and whether it gathers."""
        keys = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, ndarray) and part.dtype == bool for part in keys):
            _note("wait", "boolean index")
        gathers = any(isinstance(part, ndarray | np.ndarray | list) for part in keys)
        return tuple(_operand(part) if isinstance(part, ndarray) else part for part in keys), gathers

    def __getitem__(self, key):
        keys, gathers = self._keys(key)
        if gathers:
            _note("launch", "take")
            return _wrapped(_operand(self, "copy")[keys], order="C")
        return _wrapped(self.values[keys if any(part is ... for part in keys) else (*keys, ...)], self.gpu)

    def __setitem__(self, key, value):
        keys, gathers = self._keys(key)
        if not gathers and not isinstance(value, (ndarray, *_SCALARS)):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        _note("launch", "setitem")
        with np.errstate(all="ignore"):
            _operand(self, "copy")[keys] = _operand(value, "copy") if isinstance(value, ndarray) else value

    def __len__(self):
        return len(self.values)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __repr__(self):
        return repr(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __reduce__(self):
        return _array, (self.get(),)  # which lands on the device that is current when it is loaded


def _add_methods():
    for name in ("item", "tolist", "tobytes", "__bool__", "__int__", "__float__"):
        setattr(ndarray, name, lambda self, name=name: getattr(self.get(), name)())
    for name, ufunc in _OPERATORS.items():
        call = getattr(module, ufunc)
        setattr(ndarray, f"__{name}__", lambda *operands, call=call: call(*operands))
        setattr(ndarray, f"__r{name}__", lambda a, b, call=call: call(b, a))
        setattr(ndarray, f"__i{name}__", lambda a, b, call=call: call(a, b, out=a))


class _Ufunc:
    def __init__(self, name):
        self.name = name

    def __call__(self, *args, **kwargs):
        known = all(isinstance(argument, (ndarray, *_SCALARS)) for argument in args)
        if not known or set(kwargs) - {"out", "dtype", "casting"}:
            raise TypeError(f"Unsupported type or keyword: {list(map(type, args))} {list(kwargs)}")
        return _call(self.name, getattr(np, self.name), args, kwargs)

    def at(self, target, indices, values=None):
        if target.dtype.char not in _SCATTER_DTYPES.get(self.name, ""):
            raise TypeError(f"cupy.{self.name}.at does not support {target.dtype}")
        _note("launch", f"{self.name}.at")
        values = np.asarray(_operand(values), target.dtype)
        getattr(np, self.name).at(_operand(target, "copy"), _operand(indices), values)


def _function(name):
    signature = inspect.signature(getattr(real, name))

    def function(*args, **kwargs):
        signature.bind(*args, **kwargs)
        if name in ("sort", "argsort") and kwargs.get("kind") not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        if name == "arange":  # NumPy takes no `stop=None`
            args = (*args, *filter(None, [kwargs.pop("stop", None)]))
        return _call(name, getattr(np, name), args, kwargs)

    function.__signature__, function.__name__ = signature, name
    return function


def _array(obj, dtype=None, copy=True, order="K", subok=False, ndmin=0, *, blocking=False):
    if isinstance(obj, ndarray):
        here = obj.gpu == current.device
        return obj.astype(dtype or obj.dtype, order or "K", copy=bool(copy)) if here else obj.copy()
    host = np.array(obj, dtype, order=order or "K", ndmin=ndmin)
    _note("upload", "asarray", host.nbytes)
    return _wrapped(host.astype(host.dtype.newbyteorder("="), "F" if host.flags.fnc else "C"))


def _from_dlpack(source, /, *, device=None, copy=None):
    if isinstance(source, ndarray):
        return source
    tensor = source.tensor if isinstance(source, torch_cuda.Capsule) else source
    if not tensor.is_cuda:
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    if tensor is source and _streams.current is Stream.ptds:  # as torch's `__dlpack__` says
        raise BufferError("per-thread default stream is not supported.")
    return _wrapped(torch_cuda.plain(tensor).numpy(), tensor.gpu)


def install():
    """Take the place of the real `cupy`, before `array_api_compat.cupy` is imported."""
    for name, value in vars(real).items():
        if isinstance(value, real.ufunc) or name == "matmul":
            value = _Ufunc(name)
        elif inspect.isfunction(value) and value.__module__.startswith("cupy.") and hasattr(np, name):
            value = _function(name)
        setattr(module, name, value)
    _add_methods()
    pool = SimpleNamespace(
        free_bytes=lambda: memory.idle["cupy"], free_all_blocks=lambda: memory.idle.update(cupy=0)
    )
    vars(module).update(
        ndarray=ndarray,
        array=_array,
        asarray=lambda a, dtype=None, order=None, *, blocking=False: _array(a, dtype, False, order),
        ascontiguousarray=lambda a: a.astype(a.dtype, "C", copy=False),
        from_dlpack=_from_dlpack,
        get_default_memory_pool=lambda: pool,
        cuda=SimpleNamespace(
            Device=Device,
            Stream=Stream,
            get_current_stream=lambda: _streams.current,
            is_available=lambda: True,
            runtime=SimpleNamespace(getDeviceCount=lambda: gpus.COUNT),
        ),
    )
    sys.modules["cupy"] = module
