"""How much memory there is, for refusing what cannot fit."""

import importlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def memory_bytes() -> int:
    """The memory of this machine, container or process, where the system tells."""
    limits = []
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    with suppress(ImportError):
        resource = importlib.import_module("resource")
        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min((limit for limit in limits if limit > 0), default=2**63)
