"""The k-means kernels beside their portable definitions, on a job's first rows and binaries."""

import numpy as np
import torch

from xclust._arrays import to_host
from xclust._kernels import portable
from xclust._kernels.contracts import TRIAL_ROWS, Active, Assignment, Block, Frame, Precision, Rule
from xclust._kernels.cuda import bounds, points, search, sums
from xclust._kernels.paths import require_agreement
from xclust._kernels.screen import Screen

_REPLICATES = 2  # enough to show one mistaken for another


def _blank(centers: torch.Tensor, block: Block) -> tuple[Active, Assignment]:
    shape = len(centers), len(block.x)
    labels = (centers.new_full(shape, -1, dtype=torch.int32) for _ in range(2))
    return Active(np.arange(len(centers)), centers), Assignment(next(labels), next(labels), may_cache=False)


def try_search(block: Block, frame: Frame, centers: torch.Tensor, plan: search.Plan) -> None:
    """One pass with the job's centres, and one in which each has a near twin, so that rows are in doubt."""
    block, centers = block.head(TRIAL_ROWS), centers[:_REPLICATES].clone()
    (active, found), (_, expected) = _blank(centers, block), _blank(centers, block)
    fused, screen = search.Search(block, frame), Screen(block, frame)
    found.cache = passes = search.Passes(fused, centers, plan)
    kernels = (
        "encode_rows, encode_centers, screen, recheck" + ", measure_drift, list_open_rows" * plan.bounded
    )
    for _ in range(2):
        before = to_host(found.current)
        fused.assign(centers, active, found)
        screen.assign(centers, active, expected)
        labels = to_host(found.current)
        known = labels.min() >= 0 and labels.max() < centers.shape[1]
        require_agreement(kernels, known and np.array_equal(to_host(found.previous), before))
        # Labels may differ in a tie, so their costs are compared.
        costs = (portable.PRIMITIVES.costs(block, centers, own.current, active) for own in (found, expected))
        require_agreement(kernels, torch.allclose(*costs, rtol=1e-11, atol=0))
        twins = centers[:, 1::2]
        twins.copy_(torch.lerp(centers[:, ::2][:, : twins.shape[1]], twins, 2.0**-16))
        if passes.bounds:
            passes.bounds.passes = bounds.IDLE_PASSES


def try_sums(block: Block, centers: torch.Tensor, precision: Precision, rule: Rule) -> None:
    """Deal the rows out to a few clusters, then move half of them."""
    centers = centers[:_REPLICATES, :7].clone(memory_format=torch.contiguous_format)
    (active, labels), rows = _blank(centers, block), torch.arange(len(block.x), device=centers.device)
    fused, dealt = sums.Sums(centers, precision, rule), rows + active.device[:, None]
    found = centers.clone()
    for turn in (dealt, dealt + rows % 2):
        labels.previous, labels.current = labels.current, (turn % centers.shape[1]).int()
        found.copy_(centers)
        fused.move(block, labels, active)
        shifts = fused.recenter(found, active, lambda own: own)
    labels.previous.fill_(-1)

    def by_definition(rule: Rule) -> tuple[np.ndarray, np.ndarray]:
        update, moved = portable.Sums(centers, precision, rule), centers.clone()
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


def try_costs(block: Block, centers: torch.Tensor, labels: torch.Tensor | None, active: Active) -> None:
    block, active = block.head(TRIAL_ROWS), Active(active.host[:_REPLICATES], centers)
    arguments = block, centers, None if labels is None else labels[:, :TRIAL_ROWS].contiguous(), active
    found, expected = points.costs(*arguments), portable.PRIMITIVES.costs(*arguments)
    # The kernel may fuse a point's scaling with its subtraction, which shows where the two nearly cancel.
    noise = 0 if block.factor is None else 1e-14
    require_agreement("row_costs", torch.allclose(found.sqrt(), expected.sqrt(), rtol=1e-11, atol=noise))
