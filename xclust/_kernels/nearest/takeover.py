"""A search that starts on the portable path, and takes the CPU's kernels once they are worth the wait."""

import time

import numpy as np

from xclust._backends import Array, move_like, namespace, to_host, working_float
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.nearest.contract import Nearest
from xclust._kernels.runtime.bill import Bill
from xclust._kernels.runtime.compiling import has_kernels
from xclust._kernels.state import Assignment, Frame, search_job


class Takeover:
    """Nobody knows how many passes a fit will take. Both paths give the same labels, so it may change."""

    def __init__(self, portable: Nearest, block: Block, frame: Frame, bill: Bill) -> None:
        self._search, self._block, self._frame, self._bill = portable, block, frame, bill
        self._fused = False

    def assign(self, centers: Array, active: Active, labels: Assignment) -> None:
        if not self._fused and self._is_due(*centers.shape[1:]):
            self._search, self._fused = self._fused_search(), True
        if not self._fused:
            start = time.perf_counter()
            self._search.assign(centers, active, labels)
            self._bill.note_search(time.perf_counter() - start)
            return
        # The kernels' bounds hold only for labels of their own, so those are kept apart.
        replicates, rows = labels.current.shape
        own = labels.remembered(
            Assignment, lambda: Assignment.blank(np.empty(0), replicates, rows, labels.may_cache)
        )
        self._search.assign(to_host(centers), Active(active.host, own.current), own)
        labels.store(active, move_like(own.current[active.host], labels.current))

    def _is_due(self, k: int, d: int) -> bool:
        if not self._bill.is_due():
            return False
        x = self._block.x
        search = search_job(working_float(x) == namespace(x).float32, 1 if self._block.segments else k, d)
        return has_kernels((search,))

    def _fused_search(self) -> Nearest:
        from xclust._kernels.costs.cpu import adapt
        from xclust._kernels.nearest.cpu.search import CpuSearch

        block = self._block
        vectors = (
            None if each is None else to_host(each) for each in (block.weights, block.shift, block.factor)
        )
        weights, shift, factor = vectors
        on_host = Block(adapt(to_host(block.x)), weights, shift, factor, block.segments)
        return CpuSearch(on_host, self._frame._replace(origin=to_host(self._frame.origin)))
