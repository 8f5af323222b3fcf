"""CUDA and MPS devices for torch without a GPU: tensor subclasses that refuse what those refuse."""

import functools
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.rehearsal import gpus, inputs
from tests.rehearsal.gpus import current, memory

_EMPTY = {"empty", "new_empty", "empty_like", "empty_strided"}
_FACTORIES = ["empty", "zeros", "ones", "full", "arange", "eye", "rand", "randn", "randint", "randperm"]
_FACTORIES += ["empty_like", "zeros_like", "ones_like", "full_like", "randn_like"]
_CONVERTERS = ["tensor", "as_tensor", "asarray"]
_WAITING = {"nonzero", "_unique2", "unique_consecutive", "_local_scalar_dense", "masked_select", "equal"}
_WAITING |= {"bincount", "repeat_interleave", "is_nonzero", "allclose"}
_NO_LAUNCH = _EMPTY | {"_unsafe_view", "_local_scalar_dense"}
_PRODUCTS = {"mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv", "vdot"}
_WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
_TAKING_WIDE_UNSIGNED = _NO_LAUNCH | {"_to_copy", "copy_", "clone", "cat", "stack", "eq", "ne", "fill_"}
_NO_DETERMINISTIC_FORM = {"histc", "median", "kthvalue", "put_"}
_NOT_OPERATORS = {"__get__", "__set__", "__repr__", "__format__", "data_ptr", "is_contiguous", "numel"}
_as_plain_tensors = torch._C.DisableTorchFunctionSubclass
_to = torch.Tensor.to
MPS = "mps"  # in place of a GPU's index


def plain(tensor):
    """The CPU tensor behind a stand-in."""
    with _as_plain_tensors():
        return tensor.as_subclass(torch.Tensor) if isinstance(tensor, Cuda) else tensor


def on_gpu(index, value):
    """The tensors in `value` as stand-ins on that GPU, or as they are if `index` is None."""
    if isinstance(value, tuple | list) and not isinstance(value, torch.Size):
        return type(value)([on_gpu(index, item) for item in value])
    if index is None or not isinstance(value, torch.Tensor) or isinstance(value, Cuda):
        return value
    if index == MPS and value.dtype == torch.float64:
        raise TypeError("the MPS framework does not support float64")
    with _as_plain_tensors():
        tensor = value.as_subclass(Mps if index == MPS else Cuda)
        if tensor.layout == torch.strided:
            memory.hold(tensor.untyped_storage())
    tensor.gpu = index
    if memory.free + memory.idle["torch"] < 0:
        raise torch.OutOfMemoryError("CUDA out of memory")
    return tensor


def _tensors_in(values):
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, tuple | list):
            found += _tensors_in(value)
    return found


def _gpu_index(device):
    """None for the host."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type != "cuda":
        return MPS if device.type == "mps" else None
    return current.device if device.index is None else device.index


def _note(kind, name, amount=1):
    gpus.note(kind, name, amount, _streams.current.cuda_stream)


def _poisoned(tensor):
    """Reading what was never written then shows in the result."""
    if tensor.dtype == torch.bool:
        return tensor.fill_(True)
    return tensor.fill_(torch.nan if tensor.is_floating_point() else torch.iinfo(tensor.dtype).max)


def _refuse_as_cuda_does(function, name, dtype):
    wide_unsigned = dtype in _WIDE_UNSIGNED and not function.is_view and name not in _TAKING_WIDE_UNSIGNED
    if wide_unsigned or (name in _PRODUCTS and not dtype.is_floating_point):
        raise NotImplementedError(f'"{name}_cuda" not implemented for {dtype}')
    if name in _NO_DETERMINISTIC_FORM and torch.are_deterministic_algorithms_enabled():
        raise RuntimeError(f"{name} does not have a deterministic implementation")


class _Operators(TorchDispatchMode):
    """Sees each of torch's own operators, below the Python functions that are made of them."""

    def __torch_dispatch__(self, function, kinds, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        with _as_plain_tensors():
            tensors = _tensors_in(args)
            if tensors:
                _refuse_as_cuda_does(function, name, tensors[0].dtype)
            inputs.check_operator(function, args, kwargs or {})
            masks = _tensors_in(args[1]) if name in ("index", "index_put_") else []
            if name in _WAITING or any(index.dtype == torch.bool for index in masks):
                _note("wait", name)
            if not function.is_view and name not in _NO_LAUNCH and all(t.numel() for t in tensors[:1]):
                _note("launch", name)
            found = function(*args, **(kwargs or {}))
            if name in _PRODUCTS:
                _note("product", name, found.numel() * tensors[-2].shape[-1])
            return _poisoned(found) if name in _EMPTY else found


def _common_gpu(name, args, kwargs):
    tensors = _tensors_in([*args, *kwargs.values()])
    if name in ("__getitem__", "__setitem__"):  # an index on the host is copied
        if not isinstance(args[0], Cuda) and any(isinstance(i, Cuda) for i in _tensors_in(args[1:2])):
            raise RuntimeError("indices should be either on cpu or on the same device (cpu)")
        tensors = [t for t in tensors if isinstance(t, Cuda)] + _tensors_in(args[2:])
    places = {getattr(t, "gpu", None) for t in tensors if isinstance(t, Cuda) or t.ndim}
    if name == "copy_":
        return getattr(args[0], "gpu", None)
    if len(places) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got {places}")
    return places.pop()


class Cuda(torch.Tensor):
    gpu, is_cuda, is_cpu = 0, True, False

    @classmethod
    def __torch_function__(cls, function, kinds, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        with _as_plain_tensors():
            if name in _NOT_OPERATORS:
                return on_gpu(args[0].gpu, function(*args, **kwargs))
            gpu = _common_gpu(name, args, kwargs)
            if gpu == MPS and name.startswith("scatter_reduce") and args[0].dtype == torch.int64:
                raise RuntimeError("not supported for torch.int64 on MPS")
            with _Operators():
                found = function(*args, **kwargs)
        return on_gpu(gpu, found)

    @property
    def device(self):
        return torch.device("cuda", self.gpu)

    def get_device(self):
        return self.gpu

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(
                f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() first."
            )
        return self.cpu().numpy(force=True)

    def __array__(self, *args, **kwargs):
        return self.numpy()

    def __deepcopy__(self, memo):
        return self.clone()

    def __reduce_ex__(self, protocol):
        return on_gpu, (self.gpu, self.cpu())

    def cpu(self):
        return self.to("cpu")

    def tolist(self):
        return self.cpu().tolist()

    def record_stream(self, stream):
        pass


class Mps(Cuda):
    is_cuda, is_mps, device = False, True, torch.device("mps", 0)


def _moved(tensor, index, dtype=None, copy=False, non_blocking=False, **options):
    source = getattr(tensor, "gpu", None)
    if source == index:
        return _to(tensor, dtype=dtype, copy=copy, **options)
    if tensor.numel() and source is None:
        _note("upload", "to", tensor.nbytes)
    if tensor.numel() and index is None:
        _note("download", "to", tensor.nbytes)
    if tensor.numel() and None in (source, index) and not non_blocking:  # torch then waits for the stream
        _note("wait", "to")
    return on_gpu(index, _to(plain(tensor), dtype=dtype, copy=True, **options))


def _to_anywhere(self, *args, device=None, dtype=None, **options):
    for argument in args:
        if isinstance(argument, torch.Tensor):
            device, dtype = argument.device, argument.dtype
        elif isinstance(argument, torch.dtype):
            dtype = argument
        elif not isinstance(argument, bool | None):
            device = argument
    if device is None or (_gpu_index(device) is None and not isinstance(self, Cuda)):
        return _to(self, device=device, dtype=dtype, **options)
    return _moved(self, _gpu_index(device), dtype, **options)


def _taking_cuda(function):
    """A function with `device=`, made to accept a GPU and pinned memory."""

    @functools.wraps(function)
    def make(*args, device=None, pin_memory=False, **kwargs):
        name, index = function.__name__, None if device is None else _gpu_index(device)
        if pin_memory:
            _note("context", "pin_memory", current.device)
        if device is None or (index is None and not (args and isinstance(args[0], Cuda))):
            return function(*args, device=device, **kwargs)
        if name in _CONVERTERS:
            given, dtype = args[0], kwargs.get("dtype")
            if type(given).__module__ == "cupy":  # by CUDA's array interface
                given = _view_of(given)
            elif not isinstance(given, torch.Tensor):
                given = function(given, device="cpu", dtype=dtype)
            return _moved(given, index, dtype, bool(kwargs.get("copy")))
        made = function(*map(plain, args), device="cpu", **kwargs)
        if name in _EMPTY:
            return on_gpu(index, _poisoned(made))
        _note("launch", name)
        return on_gpu(index, made)

    return make


class Stream(NamedTuple):
    """Keeps no order of work: the log says which stream each operator went to."""

    cuda_stream: int


class _Streams(threading.local):
    current = Stream(0)


_streams = _Streams()


class Event:
    def record(self):
        self.launches = gpus.launches()

    def synchronize(self):
        """Only a wait with nothing queued behind the event leaves the GPU idle."""
        _note("wait" if gpus.launches() == self.launches else "wait for older work", "Event")


def new_stream_pointer(pointers=iter(range(16, 1 << 30, 16))):  # noqa: B008
    gpus.note("stream", "Stream")
    return next(pointers)


@contextmanager
def _setting(holder, name, value):
    before = getattr(holder, name)
    setattr(holder, name, before if value is None else value)
    try:
        yield
    finally:
        setattr(holder, name, before)


class Capsule(NamedTuple):
    """What `to_dlpack` gives: memory, with no word of streams."""

    tensor: Cuda


def _from_dlpack(array, real=torch.from_dlpack):
    if type(array).__module__ != "cupy":
        return real(array)
    if array.__dlpack_device__()[0] != 2:
        raise BufferError(f"Unsupported device_type: {array.__dlpack_device__()[0]}")
    return _view_of(array)


def _view_of(array):
    if min(array.strides, default=0) < 0:
        raise RuntimeError("negative strides cannot be imported")
    return on_gpu(array.device.id, torch.from_numpy(array.values))


def _pinned(tensor):
    _note("context", "pin_memory", current.device)
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


def _memory_stats(device):
    sizes = {"allocated_bytes": memory.held, "reserved_bytes": memory.held + memory.idle["torch"]}
    return {name: {"all": {"current": size}} for name, size in sizes.items()}


def install():
    import torch._dynamo  # it reads torch.cuda once, and must see the real one

    for name in _FACTORIES + _CONVERTERS:
        setattr(torch, name, _taking_cuda(getattr(torch, name)))
    torch.Tensor.to = _to_anywhere
    torch.Tensor.cuda = lambda self, device="cuda": self.to(device)
    torch.Tensor.pin_memory = _pinned
    torch.from_dlpack, torch.utils.dlpack.to_dlpack = _from_dlpack, Capsule
    torch.version.cuda = "13.0"
    torch._C._cuda_getCurrentRawStream = lambda device: _streams.current.cuda_stream
    vars(torch.cuda).update(
        is_available=lambda: True,
        is_bf16_supported=lambda *_, **__: gpus.CAPABILITY >= 80,
        device_count=lambda: gpus.COUNT,
        current_device=lambda: current.device,
        device=lambda index: _setting(current, "device", None if index == -1 else _gpu_index(index)),
        set_device=lambda device: setattr(current, "device", _gpu_index(device)),
        Event=Event,
        Stream=lambda device=None: Stream(new_stream_pointer()),
        ExternalStream=lambda pointer, device: Stream(pointer),
        stream=lambda stream: _setting(_streams, "current", stream),
        default_stream=lambda device=None: Stream(0),
        current_stream=lambda device=None: _streams.current,
        synchronize=lambda device=None: _note("wait", "synchronize"),
        get_rng_state_all=list,
        get_device_name=lambda device=None: "a rehearsed GPU",
        get_device_capability=lambda device=None: divmod(gpus.CAPABILITY, 10),
        get_device_properties=lambda device: SimpleNamespace(
            multi_processor_count=2, shared_memory_per_block_optin=gpus.SHARED_MEMORY[gpus.CAPABILITY]
        ),
        mem_get_info=lambda device=None: (memory.free, memory.capacity),
        memory_stats_as_nested_dict=_memory_stats,
        memory_allocated=lambda: memory.held,
        max_memory_allocated=lambda: memory.peak,
        reset_peak_memory_stats=lambda: setattr(memory, "peak", memory.held),
        empty_cache=lambda: memory.idle.update(torch=0),
    )
