"""Each row's n nearest centres with their costs: a coarse product screens, and float64 ranks the rest."""

from typing import Protocol

from xclust._backends import Array
from xclust._data.block import Block
from xclust._kernels.dispatch import KernelPath, implementation
from xclust._kernels.state import Frame


class Shortlist(Protocol):
    """Fixed centres, made ready for the screen. Any number of threads may search them at once."""

    def find(self, block: Block, n: int) -> tuple[Array, Array]:
        """The (rows, n) float64 costs and int64 labels, nearest first, for n up to k.

        Costs are by float64 direct differences, and equal ones are in the order of their labels.
        """


def new_shortlist(
    path: KernelPath, centers: Array, frame: Frame, like: Array, prices: Array = None
) -> Shortlist:
    """The Euclidean shortlist of (k, d) float64 `centers`, for rows in `frame` and beside `like`.

    A centre's price, which is not negative, is added to each cost. It is screened as one more coordinate
    would be, in which all rows are zero. The GPU's kernel takes none.
    """
    if prices is None:
        return implementation(__name__, path).Screened(centers, frame, like)
    path = "portable" if path == "triton" else path
    return implementation(__name__, path).Screened(centers, frame, like, prices)
