"""The hot primitives, one to a folder.

A folder's `__init__.py` has the contract and hands out the implementation for a path. `portable.py` defines
it in the Array API, and `cpu.py` (numba) and `cuda.py` (Triton) fuse it. `dispatch.py` chooses the path.
"""

from xclust._kernels import warmup
from xclust._kernels.runtime.compiling import WARM_UPS

WARM_UPS.update(warmup.JOBS)
