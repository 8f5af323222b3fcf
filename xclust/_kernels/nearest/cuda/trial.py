"""The GPU's search, once it has agreed with the portable one on a job's first rows."""

from functools import cached_property

import numpy as np
import torch

from xclust._backends import to_host
from xclust._data.block import Block
from xclust._data.residency import TRIAL_ROWS
from xclust._data.segments import Active
from xclust._kernels.costs.cuda import TRIAL_REPLICATES, binary_kind, same_costs
from xclust._kernels.costs.portable import row_costs
from xclust._kernels.nearest.cuda import hamerly
from xclust._kernels.nearest.cuda.search import Passes, Plan, TensorCoreSearch
from xclust._kernels.nearest.portable.search import ProductSearch
from xclust._kernels.runtime.trials import passes_first_use, require_agreement
from xclust._kernels.state import Assignment, Frame


class CheckedSearch:
    def __init__(self, block: Block, frame: Frame) -> None:
        self.block, self.frame, self.portable = block, frame, ProductSearch(block, frame)

    @cached_property
    def fused(self) -> TensorCoreSearch:
        return TensorCoreSearch(self.block, self.frame)

    def assign(self, centers: torch.Tensor, active: Active, labels: Assignment) -> None:
        works = isinstance(labels.memory, Passes) or self._works(centers, labels.may_cache)
        (self.fused if works else self.portable).assign(centers, active, labels)

    def _works(self, centers: torch.Tensor, many_passes: bool) -> bool:
        plan = Plan.of(self.block, centers, many_passes)
        signature = (
            "search",
            binary_kind(self.block),
            *plan.screen.values(),
            *plan.recheck.values(),
            plan.bounded,
        )
        return passes_first_use(signature, lambda: _try_search(self.block, self.frame, centers, plan))


def _try_search(block: Block, frame: Frame, centers: torch.Tensor, plan: Plan) -> None:
    """One pass with the job's centres, and one in which each has a near twin, so that rows are in doubt."""
    centers = centers[:TRIAL_REPLICATES].clone()
    active = Active(np.arange(len(centers)), centers)
    block = block.head(TRIAL_ROWS, active)
    found, expected = (Assignment.blank(centers, len(centers), block.length) for _ in range(2))
    fused, screen = TensorCoreSearch(block, frame), ProductSearch(block, frame)
    found.memory = passes = Passes(fused, centers, plan)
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
        costs = (row_costs(block, centers, own.current, active) for own in (found, expected))
        require_agreement(kernels, same_costs(block, *costs))
        twins = centers[:, 1::2]
        twins.copy_(torch.lerp(centers[:, ::2][:, : twins.shape[1]], twins, 2.0**-16))
        if passes.bounds:
            passes.bounds.passes = hamerly.IDLE_PASSES
