"""The costs of sparse rows, in time that follows their non-zeros, with the bits that dense rows give.

`ordered_sum` adds a row's squared differences in a fixed binary tree. Where the row is zero, a leaf is the
centre's own square. So the tree is built once for each centre, and a row redoes only the nodes above its
non-zeros. Nothing cancels, and rows that tie (as unit rows with no word in common do) fall as dense ones.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from xclust._backends import Array, squared_lengths, tiles
from xclust._backends.standard import IN_TURN
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._data.sparse import sparse_points
from xclust._inputs.sparse import for_each_value, sparse_tiles, squared_row_lengths

CANCELLED = 1e-3  # of two squared lengths: a product has lost three digits of a smaller cost

# The costs between a block's rows and (m, d) centres, for a row and a centre of each pair.
PairCosts = Callable[[Block, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def roundoff(d: int) -> float:
    """The share of |x|² + |c|² that bounds the error of x·c and of an exact cost, with `d` columns.

    A sum of d products errs by at most d·2⁻⁵³ times the sum of their sizes (Higham, Accuracy and Stability of
    Numerical Algorithms, 3.1).
    """
    return (d + 128) * 2.0**-52


class Tree(NamedTuple):
    """Node i is the sum of nodes 2i and 2i + 1, and the `IN_TURN` nodes from `IN_TURN` on are the roots."""

    leaves: np.ndarray  # each column's node; the other leaves are zero
    levels: int

    @property
    def size(self) -> int:
        return 2 * IN_TURN << self.levels


@lru_cache(maxsize=2)
def tree_for(d: int) -> Tree:
    places, sides, levels = np.arange(d), np.zeros(d, np.int64), 0
    while d > IN_TURN:
        d -= d // 2
        far = places >= d
        places, sides, levels = places - d * far, sides | far.astype(np.int64) << levels, levels + 1
    return Tree((IN_TURN + places) << levels | sides, levels)


def pair_costs(block: Block, centers: np.ndarray, rows: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    tree, costs, order = tree_for(centers.shape[1]), np.empty(len(rows)), np.argsort(clusters)
    nodes = np.zeros(tree.size)
    for start, stop in pairwise(np.flatnonzero(np.diff(clusters[order], prepend=-1, append=-1))):
        pairs, center = order[start:stop], centers[clusters[order[start]]]
        nodes[tree.leaves] = center * center
        for first in IN_TURN << np.arange(tree.levels)[::-1]:
            nodes[first : 2 * first] = nodes[2 * first : 4 * first : 2] + nodes[2 * first + 1 : 4 * first : 2]
        for tile in sparse_tiles(len(pairs), block.x.matrix):
            costs[pairs[tile]] = _costs_to(sparse_points(block, rows[pairs[tile]]), center, tree, nodes)
    return costs


def _costs_to(points: Array, center: np.ndarray, tree: Tree, nodes: np.ndarray) -> np.ndarray:
    """A key is a row and one of its nodes. In their order, siblings that a row has redone are adjacent."""
    count = points.shape[0]
    keys = for_each_value(points, np.arange(count) * tree.size) + tree.leaves[points.indices]
    order = np.argsort(keys)
    keys, sums = keys[order], np.square(points.data - center[points.indices])[order]
    for level in range(tree.levels):
        siblings = nodes[(keys ^ 1) & ((tree.size >> level) - 1)]
        keys >>= 1
        twins = np.flatnonzero(keys[1:] == keys[:-1])
        siblings[twins] = sums[twins + 1]
        keys, sums = np.delete(keys, twins + 1), np.delete(sums + siblings, twins + 1)
    roots = np.tile(nodes[: 2 * IN_TURN], (count, 1))
    roots.ravel()[keys] = sums
    return np.cumsum(roots[:, IN_TURN:], axis=1)[:, -1]


def labelled_costs(
    measure: PairCosts, block: Block, centers: np.ndarray, labels: np.ndarray | None, active: Active
) -> np.ndarray:
    rows = np.arange(block.x.shape[0])
    costs = np.empty((len(active), len(rows)))
    for position, replicate in enumerate(active.host):
        clusters = np.zeros_like(rows) if labels is None else labels[replicate]
        costs[position] = measure(block, centers[replicate], rows, clusters)
    return costs


row_costs = partial(labelled_costs, pair_costs)


def adapt(x: Array) -> Array:
    return x


def cost_tiles(measure: PairCosts, block: Block, centers: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Each tile of rows, and its costs to all centres: by a product, or if that cancels, by `measure`."""
    table, lengths = np.ascontiguousarray(centers.T), squared_lengths(centers)
    for tile in tiles(block.x.shape[0], max(len(centers), block.x.matrix.nnz // block.x.shape[0]), centers):
        points = sparse_points(block, tile)
        squares = squared_row_lengths(points)[:, None] + lengths
        costs = squares - 2 * (points @ table)
        which, clusters = np.nonzero(costs < CANCELLED * squares)
        costs[which, clusters] = measure(block, centers, tile.start + which, clusters)
        yield tile, costs
