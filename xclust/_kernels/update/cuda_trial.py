"""The GPU's sums beside the portable ones, on a job's first rows."""

import numpy as np
import torch

from xclust._data.block import Block
from xclust._data.residency import TRIAL_ROWS
from xclust._data.segments import Active
from xclust._kernels.costs.cuda import TRIAL_REPLICATES, binary_kind
from xclust._kernels.runtime.trials import passes_first_use, require_agreement
from xclust._kernels.state import Assignment, Precision, Rule
from xclust._kernels.update.cuda import ROOM, FixedPointSums
from xclust._kernels.update.portable import FloatSums


def sums_work(block: Block, centers: torch.Tensor, precision: Precision, rule: Rule) -> bool:
    signature = "sums", binary_kind(block), precision.grid(ROOM).limbs > 1, rule
    return passes_first_use(signature, lambda: _try_sums(block, centers, precision, rule))


def _try_sums(block: Block, centers: torch.Tensor, precision: Precision, rule: Rule) -> None:
    """Deal the rows out to a few clusters, then move half of them."""
    centers = centers[:TRIAL_REPLICATES, :7].clone(memory_format=torch.contiguous_format)
    active = Active(np.arange(len(centers)), centers)
    block = block.head(TRIAL_ROWS, active)
    labels = Assignment.blank(centers, len(centers), block.length)
    rows = torch.arange(block.length, device=centers.device)
    fused, dealt = FixedPointSums(centers, precision, rule), rows + active.device[:, None]
    found = centers.clone()
    for turn in (dealt, dealt + rows % 2):
        labels.previous, labels.current = labels.current, (turn % centers.shape[1]).int()
        found.copy_(centers)
        fused.move(block, labels, active)
        shifts = fused.recenter(found, active, lambda own: own).shifts()
    labels.previous.fill_(-1)
    expected, definition = centers.clone(), FloatSums(centers, precision, rule)
    definition.move(block, labels, active)
    moves = definition.recenter(expected, active, lambda own: own).shifts()
    # Both add the same whole numbers, so only the last division and rounding can differ.
    close = (1e-6 if precision.single else 1e-13) * precision.largest
    agree = torch.allclose(found, expected, rtol=0, atol=close) and torch.equal(fused.before, centers)
    agree &= np.array_equal(shifts < 0, moves < 0) and np.allclose(
        np.abs(shifts) ** 0.5, np.abs(moves) ** 0.5, 1e-9, close * centers.shape[2]
    )
    require_agreement("link_moves, add_lists, divide_sums", agree)
