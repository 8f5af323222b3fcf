"""The GPU's sums beside the portable ones, on a job's first rows."""

import numpy as np
import torch

from xclust._backends import to_host
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.costs.cuda import TRIAL_REPLICATES, binary_kind
from xclust._kernels.dispatch import passes_first_use, require_agreement
from xclust._kernels.state import Assignment, Precision, Rule
from xclust._kernels.update.cuda import FixedPointSums, fixed_point
from xclust._kernels.update.portable import FloatSums


def sums_work(block: Block, centers: torch.Tensor, precision: Precision, rule: Rule) -> bool:
    signature = "sums", binary_kind(block), fixed_point(precision)[0] > 1, rule
    return passes_first_use(signature, lambda: _try_sums(block, centers, precision, rule))


def _try_sums(block: Block, centers: torch.Tensor, precision: Precision, rule: Rule) -> None:
    """Deal the rows out to a few clusters, then move half of them."""
    centers = centers[:TRIAL_REPLICATES, :7].clone(memory_format=torch.contiguous_format)
    active, labels = (
        Active(np.arange(len(centers)), centers),
        Assignment.blank(centers, len(centers), len(block.x)),
    )
    rows = torch.arange(len(block.x), device=centers.device)
    fused, dealt = FixedPointSums(centers, precision, rule), rows + active.device[:, None]
    found = centers.clone()
    for turn in (dealt, dealt + rows % 2):
        labels.previous, labels.current = labels.current, (turn % centers.shape[1]).int()
        found.copy_(centers)
        fused.move(block, labels, active)
        shifts = fused.recenter(found, active, lambda own: own)
    labels.previous.fill_(-1)

    def by_definition(rule: Rule) -> tuple[np.ndarray, np.ndarray]:
        update, moved = FloatSums(centers, precision, rule), centers.clone()
        update.move(block, labels, active)
        return update.recenter(moved, active, lambda own: own), to_host(moved)

    (expected_shifts, expected), (_, means) = by_definition(rule), by_definition(Rule.MEAN)
    close = np.abs(to_host(found) - expected) <= (1e-6 if precision.single else 1e-11) * precision.largest
    # Rounding alone decides the direction of a mean that cancels, and a majority that is tied.
    if rule == Rule.UNIT_MEAN:
        close |= np.linalg.norm(means, axis=2, keepdims=True) < 1e-3
    elif rule == Rule.MAJORITY:
        close |= np.abs(means - 0.5) < 1e-6
    moves = np.where(expected_shifts < 0, -1, np.square(to_host(found - centers)).sum(axis=2))
    agree = close.all() and np.allclose(shifts, moves, rtol=1e-9, atol=0)
    require_agreement("link_moves, add_lists, divide_sums", agree)
