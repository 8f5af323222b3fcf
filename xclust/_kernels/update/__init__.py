"""Centres from labels."""

from collections.abc import Callable
from typing import Protocol

from xclust._backends import Array
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.dispatch import SPARSE_PATHS, KernelPath, implementation
from xclust._kernels.state import Assignment, Precision, Rule, Step
from xclust._kernels.update.portable import FloatSums


class Update(Protocol):
    """The state that computes centres from labels, for one run of Lloyd's iteration."""

    def move(self, block: Block, labels: Assignment, active: Active) -> None:
        """Take account of a block's new labels. Called for every block between two calls of `recenter`."""

    def recenter(self, centers: Array, active: Active, total: Callable[[Array], Array]) -> Step:
        """Update `centers` in place, where `total` sums over ranks. The same labels give the same bits."""


def new_update(
    path: KernelPath, head: Callable[[], Block], centers: Array, precision: Precision, rule: Rule
) -> Update:
    """Means, by sums that follow the rows that move. `head` gives rows for a GPU kernel's first use."""
    if path in SPARSE_PATHS.values():
        return implementation(__name__, path).Sums(centers, precision, rule)
    if path == "numba":
        from xclust._kernels.update.cpu import StripedSums

        return StripedSums(centers, precision, rule)
    if path == "triton":
        from xclust._kernels.update.cuda import FixedPointSums
        from xclust._kernels.update.cuda_trial import sums_work

        if sums_work(head(), centers, precision, rule):
            return FixedPointSums(centers, precision, rule)
    return FloatSums(centers, precision, rule)
