"""Rows scaled to length 1, as a fit under cosine or correlation sees them."""

import numpy as np

from xclust._backends import Array, namespace
from xclust._data.standardized import Transformed
from xclust._inputs.lazy import LazyMatrix, in_memory
from xclust._inputs.sparse import SparseRows, times_rows


def directions_of(x: Array, *, centered: bool) -> Array:
    """The finite rows `x`, less their means if `centered`, at length 1. A row of zeros stays one.

    Sparse rows stay sparse where they can, and rows that are read in blocks are scaled as they are read.
    """
    if isinstance(x, SparseRows) and not centered:
        lengths = np.sqrt(x.squares)
        return SparseRows(times_rows(x.matrix, 1 / np.where(lengths > 0, lengths, 1)), x.like)
    directions = Transformed(x, lambda rows: _unit(_centered(rows) if centered else rows))
    return directions if isinstance(x, LazyMatrix) else in_memory(directions)


def _centered(rows: Array) -> Array:
    return rows - namespace(rows).mean(rows, axis=1, keepdims=True)


def _unit(rows: Array) -> Array:
    xp = namespace(rows)
    lengths = xp.sqrt(xp.sum(rows * rows, axis=1, keepdims=True))
    return rows / xp.where(lengths > 0, lengths, 1.0)
