"""The array libraries, devices and paths that the `backend` fixture runs a test on."""

import importlib
from dataclasses import dataclass, replace

import numpy as np
import pytest

from xclust._backends import as_array, to_host


@dataclass(frozen=True)
class Backend:
    library: str
    device: str | None = None
    kernels: str = "portable"
    needs: tuple[str, ...] = ()
    rehearsed: bool = False

    @property
    def on_gpu(self):
        return self.library == "cupy" or self.device == "cuda"

    @property
    def has_float64(self):
        return self.device != "no_float64"

    @property
    def on_real_gpu(self):
        return self.on_gpu and not self.rehearsed

    @property
    def fused(self):
        return bool({"numba", "triton"} & set(self.needs))

    def size(self, usual, *, gpu=None, rehearsal=None):
        """A job's size here. A real GPU may need more to show a fault, and a rehearsed one is slow."""
        return (rehearsal if self.rehearsed else gpu if self.on_gpu else None) or usual

    def asarray(self, values, dtype=None):
        """`values` on this backend, as the dtype of that name. Skips the test if there is no such type."""
        host = np.asarray(values)
        dtype = dtype or host.dtype.name
        module = importlib.import_module(self.library)
        if self.library == "numpy" and dtype != "bfloat16":
            return host if dtype == host.dtype.name else host.astype(dtype)
        if self.library == "jax":
            return module.numpy.asarray(host, dtype=dtype)
        if self.library == "cupy" and dtype == "bfloat16":
            return module.asarray(host.astype(pytest.importorskip("ml_dtypes").bfloat16))
        if (dtype != "bool" and not hasattr(module, dtype)) or (dtype == "float64" and not self.has_float64):
            pytest.skip(f"this backend has no {dtype}")
        if self.library == "cupy":
            return module.asarray(host, dtype=dtype)
        device = self.device if self.library == "torch" else module.Device(self.device)
        return module.asarray(host.copy(order="K"), dtype=getattr(module, dtype), device=device)

    def to_numpy(self, array):
        """`array` on the host, after checking that it came back in this library and on this device."""
        expected = self.asarray([0])
        assert type(array) is type(expected)
        assert array.device == expected.device
        return to_host(as_array(array))


# A fused GPU backend runs the default, "auto", whose warning on leaving the fused path fails a test.
_GPUS = {
    "cuda": Backend("torch", "cuda"),
    "cuda-fused": Backend("torch", "cuda", "auto", ("triton",)),
    "cupy": Backend("cupy"),
    "cupy-fused": Backend("cupy", None, "auto", ("torch", "triton")),
}
BACKENDS = {
    "numpy": Backend("numpy"),
    "numpy-fused": Backend("numpy", None, "fused", ("numba",)),
    "strict": Backend("array_api_strict", "device1"),
    "strict-no-float64": Backend("array_api_strict", "no_float64"),
    "auto": Backend("numpy", None, "auto"),
    "jax": Backend("jax", None, "auto"),
    "torch": Backend("torch", "cpu"),
    "torch-fused": Backend("torch", "cpu", "fused", ("numba",)),
    **_GPUS,
    **{f"rehearsed-{name}": replace(backend, rehearsed=True) for name, backend in _GPUS.items()},
}
