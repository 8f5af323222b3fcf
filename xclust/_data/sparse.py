"""Sparse rows that stay sparse: one block on the host, whose `x` is `SparseRows`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xclust._backends import Array
from xclust._data.block import Block
from xclust._data.source import Source
from xclust._inputs.sparse import SparseRows, add_by_label, sparse_tiles, times_rows


class SparseSource(Source):
    def __init__(self, x: SparseRows) -> None:
        super().__init__(x, x)
        self.target = np.empty((0, x.shape[1]), np.float32 if self.single else np.float64)
        self.rows = SparseRows(x.matrix, self.target)

    def read(self, pieces: list[slice]) -> Iterator[Array]:
        return (self.rows for _ in pieces)


def sparse_points(block: Block, rows: slice | np.ndarray) -> Any:
    """`block.points(rows)` as a CSR array."""
    points = block.x.matrix[rows]
    return points if block.factor is None else times_rows(points, block.factor[rows])


def sparse_sums(block: Block, labels: np.ndarray, count: int, weights: np.ndarray | None) -> np.ndarray:
    """The dense (count, d) sums of the weighted points that share an int64 label."""
    sums = np.zeros((count, block.x.shape[1]))
    for tile in sparse_tiles(len(labels), block.x.matrix):
        points = sparse_points(block, tile)
        add_by_label(sums, points if weights is None else times_rows(points, weights[tile]), labels[tile])
    return sums
