"""How much memory there is, for refusing what cannot fit."""

import importlib
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def memory_bytes() -> int:
    """The memory of this machine, container or process."""
    import psutil

    limits = [psutil.virtual_memory().total]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    with suppress(ImportError):
        resource = importlib.import_module("resource")
        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)
