"""What the stand-ins share: the kind of GPU, the current one, its memory, and a log of its work."""

import os
import sys
import threading
import weakref
from contextlib import contextmanager
from typing import NamedTuple

COUNT = 3
CAPABILITY = int(os.environ.get("XCLUST_REHEARSED_CAPABILITY", "90"))
SHARED_MEMORY = {75: 64 << 10, 80: 163 << 10, 86: 99 << 10, 89: 99 << 10, 90: 227 << 10, 120: 99 << 10}


class _Current(threading.local):
    device = 0


current = _Current()


class Memory:
    """Bytes in torch's live tensors, without an operator's own scratch, and idle in each library's pool."""

    def __init__(self):
        self.capacity, self.idle = 78 << 30, {"torch": 0, "cupy": 0}
        self.held = self.peak = 0
        self.managed = False  # CuPy's allocator is that of `cudf.pandas`
        self.storages = set()

    @property
    def free(self):
        return self.capacity - self.held - sum(self.idle.values())

    def hold(self, storage):
        if id(storage) not in self.storages:
            self.storages.add(id(storage))
            self.held += storage.nbytes()
            self.peak = max(self.peak, self.held)
            weakref.finalize(storage, self._release, id(storage), storage.nbytes())

    def _release(self, key, size):
        self.storages.remove(key)
        self.held -= size
        for guarded in list(read_only.values()):
            guarded.discard(key)  # a new storage may take its address


memory = Memory()
read_only = {}  # see inputs.py: the storages that each (thread, call) may not change


class Event(NamedTuple):
    # "launch", "wait" (of the host, until the GPU is idle), "wait for older work", "upload", "product",
    # "instructions" (of one kernel), "stream" (a new one), "download", or "context" (what needs or makes one)
    kind: str
    name: str
    amount: (
        int  # bytes of a copy, a product's multiplications, a kernel's instructions, a context's GPU, or 1
    )
    stream: int | None
    line: str  # of xclust


class Log(list):
    def total(self, kind):
        return sum(event.amount for event in self if event.kind == kind)


_logs = []


def launches():
    return _logs[0].total("launch") if _logs else 0


def note(kind, name, amount=1, stream=None):
    if not _logs:
        return
    frame = sys._getframe(1)
    while frame and f"{os.sep}xclust{os.sep}_" not in frame.f_code.co_filename:
        frame = frame.f_back
    line = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else "the caller"
    for log in _logs:
        log.append(Event(kind, name, amount, stream, line))


@contextmanager
def logged():
    """The events of a block. A launch is one operator, though a sort is several kernels on a GPU."""
    _logs.append(Log())
    try:
        yield _logs[-1]
    finally:
        _logs.pop()
