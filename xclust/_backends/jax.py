"""JAX. Its arrays cannot change in place, so xclust computes on a DLPack view and converts the results."""

import contextlib
from typing import Any

import jax
import numpy as np

from xclust._backends.standard import Array, Backend


class Jax(Backend):
    def accept(self, value: Any) -> Array:
        if isinstance(value, jax.core.Tracer):
            raise TypeError(
                "xclust needs an array's values, and got a JAX tracer; "
                "call it outside jit, grad and vmap, or through jax.pure_callback"
            )
        if value.dtype.kind == "V" and jax.numpy.issubdtype(value.dtype, np.floating):  # bfloat16 or float8
            value = value.astype(np.float32)
        if [device.platform for device in value.devices()] == ["gpu"]:
            with contextlib.suppress(ImportError):
                import torch

                if torch.cuda.is_available():
                    return torch.from_dlpack(value)
        return np.asarray(value)  # on a CPU, a view of the same memory

    def home_of(self, value: Any) -> Array | None:
        return value[:0] if value.ndim else None

    def restore(self, result: Array, value: Any) -> Array:
        if result.dtype.kind not in "biuf":
            return result  # text
        device = min(value.devices(), key=lambda device: device.id)
        if result.dtype == np.float64 and value.dtype in (np.int32, np.uint32):
            with jax.enable_x64(True):  # float32 centres would no longer be the nearest to their rows
                return jax.device_put(result, device)
        with np.errstate(over="ignore"):
            narrow = result.astype(jax.dtypes.canonicalize_dtype(result.dtype))
        # A count beyond the 32 bits that JAX keeps unless its x64 switch is on stays in NumPy.
        return (
            result
            if result.dtype.kind in "iu" and (narrow != result).any()
            else jax.device_put(narrow, device)
        )

    def empty_on(self, device: Any) -> Array:
        return self.accept(jax.numpy.empty(0, device=device))


ADAPTER = Jax(jax.numpy)
