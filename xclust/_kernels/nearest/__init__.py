"""Each row's nearest centre: a coarse product screens, and float64 settles the rows in doubt."""

from xclust._data.block import Block
from xclust._kernels.dispatch import KernelPath, open_bill
from xclust._kernels.nearest.contract import Nearest as Nearest
from xclust._kernels.nearest.portable.search import ProductSearch
from xclust._kernels.nearest.takeover import Takeover
from xclust._kernels.state import Frame


def new_search(path: KernelPath, block: Block, frame: Frame) -> Nearest:
    """The search by squared Euclidean distance."""
    if path == "sparse":
        from xclust._kernels.nearest import sparse

        return sparse.Search(block, frame)
    if path == "sparse numba":
        from xclust._kernels.nearest.cpu.sparse import Search

        return Search(block, frame)
    if path == "numba":
        from xclust._kernels.nearest.cpu.search import CpuSearch

        return CpuSearch(block, frame)
    if path == "triton":
        from xclust._kernels.nearest.cuda.trial import CheckedSearch

        return CheckedSearch(block, frame)
    search, bill = ProductSearch(block, frame), open_bill()
    return Takeover(search, block, frame, bill) if bill else search
