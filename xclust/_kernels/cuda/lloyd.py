"""The k-means primitives on a GPU. Each is portable unless its kernels pass the trial of their first use."""

from functools import cached_property

import torch

from xclust._arrays import row_major, working_float
from xclust._kernels import portable
from xclust._kernels.contracts import Active, Assignment, Block, Frame, Precision, Primitives, Rule
from xclust._kernels.cuda import points, search, sums, trials
from xclust._kernels.paths import passes_first_use
from xclust._kernels.screen import Screen

_READABLE = (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.uint8, torch.int8)


def _adapt(x: torch.Tensor) -> torch.Tensor:
    if x.dtype == torch.bool:
        x = x.view(torch.uint8)
    x = x if x.dtype in _READABLE else x.to(working_float(x))
    # Only at these widths do kernels load whole vectors from aligned rows, which orders their sums.
    return row_major(x) if x.shape[1] % 16 == 0 else x.contiguous()


def _kind(block: Block) -> tuple[object, ...]:
    """What in a block selects a binary."""
    x = block.x
    absent = (part is None for part in (block.weights, block.shift, block.factor))
    return x.get_device(), x.dtype, x.shape[1], x.data_ptr() % 16 == 0, *absent


class _Nearest:
    def __init__(self, block: Block, frame: Frame) -> None:
        self.block, self.frame, self.portable = block, frame, Screen(block, frame)

    @cached_property
    def fused(self) -> search.Search:
        return search.Search(self.block, self.frame)

    def assign(self, centers: torch.Tensor, active: Active, labels: Assignment) -> None:
        works = isinstance(labels.cache, search.Passes) or self._works(centers, labels.may_cache)
        (self.fused if works else self.portable).assign(centers, active, labels)

    def _works(self, centers: torch.Tensor, many_passes: bool) -> bool:
        plan = search.Plan.of(len(self.block.x), centers, many_passes)
        signature = "search", _kind(self.block), *plan.screen.values(), *plan.recheck.values(), plan.bounded
        return passes_first_use(signature, lambda: trials.try_search(self.block, self.frame, centers, plan))


def _update_works(block: Block, centers: torch.Tensor, precision: Precision, rule: Rule) -> bool:
    signature = "sums", _kind(block), sums.fixed_point(precision)[0] > 1, rule
    return passes_first_use(signature, lambda: trials.try_sums(block, centers, precision, rule))


def _costs(block: Block, centers: torch.Tensor, labels: torch.Tensor | None, active: Active) -> torch.Tensor:
    arguments = block, centers, labels, active
    works = passes_first_use(("costs", _kind(block), labels is None), lambda: trials.try_costs(*arguments))
    return (points.costs if works else portable.PRIMITIVES.costs)(*arguments)


PRIMITIVES = Primitives(_adapt, _Nearest, sums.Sums, _costs, _update_works)
