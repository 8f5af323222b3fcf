"""The folder that keeps a CPU's compiled kernels."""

import hashlib
import importlib
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from xclust._threads import uninterrupted


@cache
def _sources() -> str:
    """A digest of the text of every kernel and of the constants that they inline, not of paths or times."""
    package, digest = Path(__file__).parents[2], hashlib.sha256()
    for path in (*sorted((package / "_kernels").rglob("*.py")), package / "_backends" / "standard.py"):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@cache
def folder() -> Path:
    """The cache's folder. It lies outside the package, so it outlasts a new install of the same kernels."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen, "xclust", _sources())
    from platformdirs import user_cache_path

    return user_cache_path("xclust", appauthor=False) / _sources()


@cache
def machine() -> str:
    """A name for whatever besides their source makes kernels compile again. It imports numba."""
    lanes = uninterrupted(importlib.import_module, "xclust._kernels.runtime.lanes")
    key = sys.modules["numba"].__version__, sys.version_info[:2], lanes.processor()
    return hashlib.sha256(repr(key).encode()).hexdigest()[:12]


def _stamp(kernels: str) -> Path:
    return folder() / machine() / f"{kernels}.compiled"


def is_compiled(kernels: str) -> bool:
    """Whether these kernels are kept for this processor and numba, which is imported only if they may be."""
    try:
        return any(folder().glob(f"*/{kernels}.compiled")) and _stamp(kernels).exists()
    except Exception:  # an unreadable folder, or a numba that is gone or broken: `compiling` reports those
        return False


def mark_compiled(kernels: str) -> None:
    with suppress(OSError):
        _stamp(kernels).touch()
