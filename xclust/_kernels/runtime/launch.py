"""Compile and launch Triton kernels.

Triton's own dispatch takes longer than a small kernel runs, and compiles again whenever an integer argument
becomes 1 or a multiple of 16. Here only types, alignment and compile-time constants select a binary.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

import torch
import triton
from triton.compiler import ASTSource

from xclust._kernels.runtime.trials import KernelError

_POINTER_TYPES = {
    torch.bool: "*u1",
    torch.uint8: "*u8",
    torch.int8: "*i8",
    torch.int16: "*i16",
    torch.int32: "*i32",
    torch.int64: "*i64",
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.float32: "*fp32",
    torch.float64: "*fp64",
}
_KINDS = {
    "floats": ("fp32", "fp64"),
    "integers": ("u8", "i8", "i16", "i32", "i64"),
    "numbers": ("u8", "i8", "fp16", "bf16", "fp32", "fp64"),
}
_ALIGNED = "+"


class Stride(int):
    """An argument that selects a binary with vector loads when it is a multiple of 16."""


class GpuKernel:
    """A Triton kernel. Its `tl.constexpr` parameters come last and are passed by name.

    Other arguments are contiguous tensors on the current GPU, None, ints (int32 where they fit) and floats
    (float32). A kernel sees only an address, so any other tensor is refused: it would be misread in silence.
    """

    def __init__(
        self, function: Callable[..., None], pointers: dict[str, tuple[str, ...]], writes: list[str]
    ) -> None:
        self.name, self.function, self._pointers = function.__name__, triton.jit(function), pointers
        self.writes = writes
        self._binaries: dict[tuple[Any, ...], tuple[Any, tuple[Any, ...]]] = {}

    def __call__(self, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        """Launch on the current stream. `constants` may include `num_warps` and `num_stages`."""
        device = torch.cuda.current_device()
        for name, value in zip(self.function.arg_names, arguments, strict=False):
            if isinstance(value, torch.Tensor) and (
                value.get_device() != device or not value.is_contiguous()
            ):
                raise ValueError(
                    f"{self.name} needs {name} contiguous on cuda:{device}, "
                    f"not with strides {value.stride()} on {value.device}"
                )
        types, values = describe(arguments)
        key = (device, types, *constants.items())
        if key not in self._binaries:
            self._check_types(types)
            trailing = tuple(constants[name] for name in self.function.arg_names[len(arguments) :])
            self._binaries[key] = self._load(types, constants), trailing
        binary, trailing = self._binaries[key]
        try:
            binary[(*grid, 1, 1)](*values, *trailing, stream=torch._C._cuda_getCurrentRawStream(device))
        except RuntimeError as error:
            self._fail("launch", error)

    def _check_types(self, types: tuple[str, ...]) -> None:
        for name, kind in zip(self.function.arg_names, types, strict=False):
            allowed = self._pointers.get(name, ("i32", "i64", "fp32"))
            if kind.rstrip(_ALIGNED) not in (*allowed, "constexpr"):
                raise TypeError(f"{self.name} needs {name} as {' or '.join(allowed)}, not {kind}")

    def _load(self, types: tuple[str, ...], constants: dict[str, Any]) -> Any:
        try:
            binary = self.compile(types, constants)
            binary[1, 1, 1]  # builds the launcher with the C compiler, and loads the binary on the GPU
        except Exception as error:  # Triton, ptxas, the C compiler and the cache have no common error
            self._fail("build", error)
        return binary

    def _fail(self, step: str, error: Exception) -> NoReturn:
        if isinstance(error, MemoryError) or "out of memory" in str(error):
            raise error  # the portable path needs more
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise KernelError(f"Triton cannot {step} the GPU kernel {self.name} ({cause})") from error

    def compile(self, types: tuple[str, ...], constants: dict[str, Any], target: Any = None) -> Any:
        """The binary for arguments of these `types`, for `target` or else the current device."""
        names = self.function.arg_names
        signature = dict.fromkeys(names, "constexpr")
        signature |= {name: kind.rstrip(_ALIGNED) for name, kind in zip(names, types, strict=False)}
        fixed = {name: constants.get(name) for name in names if signature[name] == "constexpr"}
        hints = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(types) if kind.endswith(_ALIGNED)}
        options = {name: value for name, value in constants.items() if name not in names}
        options["enable_fp_fusion"] = True  # Triton's default differs by version and by environment
        return triton.compile(ASTSource(self.function, signature, fixed, hints), target, options)


def kernel(*, writes: str, **pointers: str) -> Callable[[Callable[..., None]], GpuKernel]:
    """Makes a `GpuKernel` that changes only the tensors named in `writes`, to which the rehearsal holds it.

    Each other keyword is a type or a key of `_KINDS`, and names the tensors that have it.
    """
    allowed = {
        name: tuple(f"*{each}" for each in _KINDS.get(kind, (kind,)))
        for kind, names in pointers.items()
        for name in names.split()
    }
    return lambda function: GpuKernel(function, allowed, writes.split())


def describe(arguments: tuple[Any, ...]) -> tuple[tuple[str, ...], list[Any]]:
    """The Triton type of each argument, and the value to launch with."""
    types, values = [], []
    for value in arguments:
        if value is None:
            kind = "constexpr"
        elif isinstance(value, int):
            kind = "i32" if abs(value) < 2**30 else "i64"  # leaves room to add a tile's width
            if type(value) is Stride and value % 16 == 0:
                kind += _ALIGNED
        elif type(value) is float:
            kind = "fp32"
        else:
            kind, value = _POINTER_TYPES.get(value.dtype) or str(value.dtype), value.data_ptr()
            if value % 16 == 0:
                kind += _ALIGNED
        types.append(kind)
        values.append(value)
    return tuple(types), values


@cache
def device_limits(device: Any) -> tuple[int, int]:
    """The multiprocessors of `device`, and the bytes of shared memory that one program may use."""
    properties = torch.cuda.get_device_properties(device)
    return properties.multi_processor_count, properties.shared_memory_per_block_optin


def ceil_div(dividend: int, divisor: int) -> int:
    """`triton.cdiv` without its microseconds of dispatch."""
    return -(-dividend // divisor)


def power_of_two(value: int) -> int:
    """The least power of two that is at least `value`."""
    return 1 << (value - 1).bit_length()
