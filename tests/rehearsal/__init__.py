"""GPUs for a machine without one: stand-ins for torch's GPUs, CuPy and NCCL, and a driver that runs PTX.

docs/development.md says what a rehearsal can show and what it cannot.
"""

from functools import cache
from importlib.util import find_spec


@cache
def install():
    """Put the stand-ins in place for the rest of the process. Call it before xclust meets a GPU array."""
    from tests.rehearsal import driver, inputs, nccl, torch_cuda

    torch_cuda.install()
    nccl.install()
    driver.install()
    inputs.install()
    if find_spec("cupy"):
        from tests.rehearsal import cupy

        cupy.install()
