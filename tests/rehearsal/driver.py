"""A `libcuda.so.1` below Triton's real compiler and launcher, whose launches execute the kernel's PTX."""

import ctypes
import math
import os
import threading
import traceback

import numpy as np
import torch
from triton.backends.nvidia.driver import include_dirs
from triton.compiler import CompiledKernel

from tests.rehearsal import gpus, inputs, native
from tests.rehearsal.ptx import Program
from xclust._kernels.runtime import launch

_LAUNCH_FAILED = 719


class _Config(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared", ctypes.c_uint),
        ("stream", ctypes.c_uint64),
    )


_OnLaunch = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(_Config), ctypes.c_uint64, ctypes.POINTER(ctypes.c_void_p)
)


class _Driver:
    def __init__(self):
        source = "".join(f'#include "{path.name}"\n' for path in sorted(native.SOURCES.glob("*.c")))
        path = native.build(source, "libcuda.so.1", "-O3", f"-I{include_dirs[0]}", "-Wl,-soname,libcuda.so.1")
        # Once loaded under this name, it is what Triton's modules link to, even beside a real driver.
        self.library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        os.environ["TRITON_LIBCUDA_PATH"] = str(path.parent)
        self.programs, self.extents = {}, []
        self.shuffler, self.one_at_a_time = np.random.default_rng(0), threading.Lock()
        self.callback = _OnLaunch(self._on_launch)
        ctypes.c_void_p.in_dll(self.library, "on_launch").value = ctypes.cast(
            self.callback, ctypes.c_void_p
        ).value
        ctypes.c_int.in_dll(self.library, "capability").value = gpus.CAPABILITY
        ctypes.c_int.in_dll(self.library, "shared_limit").value = gpus.SHARED_MEMORY[gpus.CAPABILITY]

    def _on_launch(self, config, function, parameters):
        try:
            return self._execute(config, *self.programs[function], parameters)
        except BaseException:  # ctypes would swallow it and report success
            traceback.print_exc()
            return _LAUNCH_FAILED

    def _execute(self, config, name, program, parameters):
        gpus.note("launch", name, stream=config[0].stream)
        program.bind(config[0].grid[0], parameters)
        order = self.shuffler.permutation(math.prod(config[0].grid)).astype(np.uint32)
        extents = (ctypes.c_uint64 * len(self.extents))(*self.extents)
        registers = program.initial, len(program.initial)
        status = self.library.execute(
            config, program.code, *registers, order.ctypes, len(order), extents, len(extents) // 2
        )
        gpus.note("instructions", name, ctypes.c_uint64.in_dll(self.library, "instructions").value)
        return status


def install():
    driver = _Driver()
    load, call = CompiledKernel._init_handles, launch.GpuKernel.__call__

    def load_and_parse(binary):
        if binary.module is None:
            load(binary)
            driver.programs[binary.function] = binary.name, Program(binary.asm["ptx"])

    def call_within_its_tensors(kernel, grid, *arguments, **constants):
        tensors = [argument for argument in arguments if torch.is_tensor(argument)]
        with driver.one_at_a_time, inputs.launch_checked(kernel, arguments):
            driver.extents = [end for t in tensors for end in (t.data_ptr(), t.data_ptr() + t.nbytes)]
            call(kernel, grid, *arguments, **constants)

    CompiledKernel._init_handles, launch.GpuKernel.__call__ = load_and_parse, call_within_its_tensors
