"""Each row's nearest centre: a coarse product screens, and float64 settles the rows in doubt."""

from xclust._data.block import Block
from xclust._kernels.dispatch import SPARSE_PATHS, Path, implementation, open_bill
from xclust._kernels.nearest.contract import Nearest as Nearest
from xclust._kernels.nearest.portable import ProductSearch
from xclust._kernels.nearest.takeover import Takeover
from xclust._kernels.state import Frame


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
    search, bill = ProductSearch(block, frame), open_bill()
    return Takeover(search, block, frame, bill) if bill else search
