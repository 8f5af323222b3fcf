"""Counting on a GPU, in one read of the labels."""

from collections.abc import Callable
from typing import Any

import torch
import triton.language as tl

from xclust._kernels.contracts import TRIAL_ROWS
from xclust._kernels.cuda.launch import ceil_div, kernel
from xclust._kernels.paths import passes_first_use, require_agreement

BLOCK = 1024
_SPREAD_CELLS = 1 << 18
_MOST_COPIES = 256


@kernel(integers="first second", i64="corner tables")
def add_pairs(first, second, corner, tables, n, width, size, copies, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    """Add 1 for each pair of ids to one of `copies` tables, whose first cell is for the ids in `corner`."""
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < n
    rows = tl.load(first + index, inside).to(tl.int64) - tl.load(corner)
    columns = tl.load(second + index, inside).to(tl.int64) - tl.load(corner + 1)
    copy = (tl.program_id(0) + tl.arange(0, BLOCK)) % copies
    tl.atomic_add(tables + copy * size + rows * width + columns, 1, inside, sem="relaxed")


def count_cells(first: Any, second: Any, rows: range, columns: range) -> Any:
    """`counting.count_cells`. A small table is kept in many copies, so that atomics do not queue on it."""
    n, size = first.shape[0], len(rows) * len(columns)
    copies = max(1, min(_SPREAD_CELLS // size, _MOST_COPIES))
    tables = torch.zeros((copies, len(rows), len(columns)), dtype=torch.int64, device=first.device)
    corner = torch.tensor([rows.start, columns.start], dtype=torch.int64, device=first.device)
    arguments = first.contiguous(), second.contiguous(), corner, tables, n, len(columns), size, copies
    add_pairs((ceil_div(n, BLOCK),), *arguments, BLOCK=BLOCK)
    return tables.sum(dim=0) if copies > 1 else tables[0]


def works(first: Any, second: Any, rows: range, columns: range, definition: Callable[..., Any]) -> bool:
    """Whether the kernel passes its first use on labels like these."""

    def trial() -> None:
        arguments = first[:TRIAL_ROWS], second[:TRIAL_ROWS], rows, columns
        require_agreement("add_pairs", torch.equal(count_cells(*arguments), definition(*arguments)))

    kinds = ((labels.get_device(), labels.dtype, labels.data_ptr() % 16 == 0) for labels in (first, second))
    return passes_first_use(("counts", *kinds), trial)
