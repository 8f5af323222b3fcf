"""Sparse rows as numba's kernels read them, and their costs as `sparse.py` defines them."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xclust._backends.standard import IN_TURN
from xclust._data.block import Block
from xclust._kernels.costs.sparse import adapt as adapt
from xclust._kernels.costs.sparse import labelled_costs, tree_for
from xclust._kernels.runtime.jit import exact_kernel
from xclust._kernels.runtime.threads import run_ranges


class Entries(NamedTuple):
    """A CSR array as kernels take it. Unsigned indices spare them the test for negative ones."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    factor: np.ndarray  # for each row

    @classmethod
    def of(cls, matrix: Any, factor: np.ndarray | None) -> "Entries":
        columns = np.ascontiguousarray(matrix.indices)
        columns = columns.view(np.uint32) if columns.itemsize == 4 else columns.astype(np.uint32)
        factor = np.ones(matrix.shape[0]) if factor is None else factor
        views = [each.view() for each in (matrix.indptr.astype(np.uint64), columns, matrix.data, factor)]
        for view in views:
            view.flags.writeable = False  # so that the caller's flags compile nothing more
        return cls(*views)


@exact_kernel
def _fill_costs(
    entries: Entries, centers: np.ndarray, rows: np.ndarray, clusters: np.ndarray, leaves: np.ndarray,
    levels: int, nodes: np.ndarray, costs: np.ndarray,
) -> None:  # fmt: skip
    """For pairs in the order of their `clusters`. `nodes` is scratch, of zeros."""
    one = np.uint64(1)
    for pair in range(len(rows)):
        row, center = rows[pair], centers[clusters[pair]]
        if pair == 0 or clusters[pair] != clusters[pair - 1]:
            for column in range(len(center)):
                nodes[leaves[column]] = center[column] * center[column]
            for parent in range(len(nodes) // 2 - 1, IN_TURN - 1, -1):
                nodes[parent] = nodes[2 * parent] + nodes[2 * parent + 1]
        first, end = entries.starts[row], entries.starts[row + 1]
        for turn in range(2):  # the second, with a row of zeros, puts the centre's own tree back
            factor = 0.0 if turn else entries.factor[row]
            for entry in range(first, end):
                difference = entries.values[entry] * factor - center[entries.columns[entry]]
                nodes[leaves[entries.columns[entry]]] = difference * difference
            for level in range(levels):
                for entry in range(first, end):
                    node = leaves[entries.columns[entry]] >> np.uint64(level)
                    nodes[node >> one] = nodes[node] + nodes[node ^ one]
            if not turn:
                costs[pair] = 0.0
                for root in range(IN_TURN, 2 * IN_TURN):
                    costs[pair] += nodes[root]


def pair_costs(block: Block, centers: np.ndarray, rows: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    matrix, tree, order = block.x.matrix, tree_for(centers.shape[1]), np.argsort(clusters, kind="stable")
    shared = Entries.of(matrix, block.factor), np.require(centers, requirements=("C", "W"))
    rows, clusters, found = rows[order], clusters[order].astype(np.int64), np.empty(len(order))

    def fill(start: int, stop: int) -> None:
        own, leaves = slice(start, stop), tree.leaves.view(np.uint64)
        _fill_costs(*shared, rows[own], clusters[own], leaves, tree.levels, np.zeros(tree.size), found[own])

    run_ranges(fill, len(rows), len(rows) * (40 + 4 * (tree.levels + 1) * matrix.nnz / matrix.shape[0]))
    costs = np.empty_like(found)
    costs[order] = found
    return costs


row_costs = partial(labelled_costs, pair_costs)
