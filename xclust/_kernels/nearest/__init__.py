"""Each row's nearest centre: a coarse product screens, and float64 settles the rows in doubt."""

from typing import Protocol

from xclust._backends import Array
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.dispatch import SPARSE_PATHS, Path, implementation
from xclust._kernels.nearest.portable import ProductSearch
from xclust._kernels.state import Assignment, Frame


class Nearest(Protocol):
    """The search for nearest centres in one block, with whatever working copy speeds it up."""

    def assign(self, centers: Array, active: Active, labels: Assignment) -> None:
        """Move the active replicates' labels to `previous`, and label each row with its nearest centre.

        Nearest is what float64 direct differences find, and a tie goes to the lowest index.
        """


def new_search(path: Path, block: Block, frame: Frame) -> Nearest:
    """The search by squared Euclidean distance."""
    if path in SPARSE_PATHS.values():
        return implementation(__name__, path).Search(block, frame)
    if path == "numba":
        from xclust._kernels.nearest.cpu import CpuSearch

        return CpuSearch(block, frame)
    if path == "triton":
        from xclust._kernels.nearest.cuda_trial import CheckedSearch

        return CheckedSearch(block, frame)
    return ProductSearch(block, frame)
