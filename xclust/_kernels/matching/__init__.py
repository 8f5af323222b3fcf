"""The heaviest matching in a large sparse bipartite graph, on the host."""

import numpy as np

from xclust._kernels.dispatch import chosen_path
from xclust._kernels.matching import portable
from xclust._kernels.runtime.bill import Bill

_AUCTIONED_EDGES = (
    50_000  # the portable solver takes about two seconds for these, and more than twice that for twice
)
_MOST_OFFERS = 256  # each bid reads all of a bidder's


def heaviest_matching(
    rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, shape: tuple[int, int], *, any_best: bool
) -> np.ndarray:
    """A mask of the edges, given by their ends and positive weights, that form the heaviest matching.

    Every row and column has an edge. The portable solver takes a round for each distinct length of path, so
    it is slow on fractional weights. An auction is faster there, but breaks exact ties in its own way: it is
    used only where `any_best` matching will do.
    """
    suits = any_best and len(weights) >= _AUCTIONED_EDGES
    suits = suits and max(np.bincount(ends).max() for ends in (rows, columns)) <= _MOST_OFFERS
    if not suits:
        return portable.heaviest_matching(rows, columns, weights, shape)
    with chosen_path(weights, Bill(("auction",), 2 * (len(weights) / _AUCTIONED_EDGES) ** 1.5)) as path:
        if path == "numba":
            from xclust._kernels.matching.cpu import auctioned_matching

            if (found := auctioned_matching(rows, columns, weights, shape)) is not None:
                return found
        return portable.heaviest_matching(rows, columns, weights, shape)
