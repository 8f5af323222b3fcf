"""Counting on a GPU, in one read of the labels."""

from typing import Any

import numpy as np
import torch
import triton.language as tl

from xclust._backends import move_like
from xclust._data.residency import TRIAL_ROWS
from xclust._kernels.counts import portable
from xclust._kernels.runtime.launch import ceil_div, kernel
from xclust._kernels.runtime.trials import passes_first_use, require_agreement

BLOCK = 1024
# More copies of the table mean fewer collisions, until they leave the second-level cache.
_SPREAD_CELLS, _MOST_COPIES = 1 << 18, 256


@kernel(integers="first second", i64="corner tables", writes="tables")
def add_pairs(first, second, corner, tables, n, width, size, copies, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    """Add 1 for each pair of ids to one of `copies` tables, whose first cell is for the ids in `corner`."""
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < n
    rows = tl.load(first + index, inside).to(tl.int64) - tl.load(corner)
    columns = tl.load(second + index, inside).to(tl.int64) - tl.load(corner + 1)
    copy = (tl.program_id(0) + tl.arange(0, BLOCK)) % copies
    tl.atomic_add(tables + copy * size + rows * width + columns, 1, inside, sem="relaxed")


def _count(first: Any, second: Any, rows: range, columns: range) -> Any:
    """A small table is kept in many copies, so that atomics do not queue on it."""
    n, size = first.shape[0], len(rows) * len(columns)
    copies = max(1, min(_SPREAD_CELLS // size, _MOST_COPIES))
    tables = torch.zeros((copies, len(rows), len(columns)), dtype=torch.int64, device=first.device)
    corner = move_like(np.array([rows.start, columns.start], np.int64), first)
    arguments = first.contiguous(), second.contiguous(), corner, tables, n, len(columns), size, copies
    add_pairs((ceil_div(n, BLOCK),), *arguments, BLOCK=BLOCK)
    return tables.sum(dim=0) if copies > 1 else tables[0]


def count_cells(first: Any, second: Any, rows: range, columns: range, job: str) -> Any:
    def trial() -> None:
        arguments = first[:TRIAL_ROWS], second[:TRIAL_ROWS], rows, columns
        require_agreement("add_pairs", torch.equal(_count(*arguments), portable.count_cells(*arguments)))

    signature = job, first.get_device(), first.data_ptr() % 16 == 0, second.data_ptr() % 16 == 0
    return (_count if passes_first_use(signature, trial) else portable.count_cells)(
        first, second, rows, columns
    )
