"""The n nearest centres of sparse rows: a float64 product screens, and exact costs rank the rest."""

import numpy as np

from xclust._data.block import Block
from xclust._kernels.costs.sparse import CANCELLED, PairCosts, cost_tiles, roundoff
from xclust._kernels.shortlist.portable import first_of_each


def find_sparse(
    measure: PairCosts, block: Block, centers: np.ndarray, n: int, prices: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """As `Shortlist.find`."""
    # A cost that is left to the product is at least `CANCELLED` of the squares that bound its error.
    room, pairs = 1 + 8 * roundoff(centers.shape[1]) / CANCELLED, []
    prices = np.zeros(len(centers)) if prices is None else prices
    for tile, costs in cost_tiles(measure, block, centers):
        costs += prices
        nth = np.partition(costs, n - 1, axis=1)[:, n - 1, None]
        owners, labels = np.nonzero(costs <= nth * room)
        pairs.append((owners + tile.start, labels))
    owners, labels = map(np.concatenate, zip(*pairs, strict=True))
    costs = measure(block, centers, owners, labels) + prices[labels]
    return first_of_each(owners, costs, labels, block.x.shape[0], n)
