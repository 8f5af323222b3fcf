"""The arguments and results of every pass over all pairs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xclust._backends import (
    Array,
    has_float64,
    namespace,
    pick,
    row_major,
    tiles,
    to_host,
    widest_float,
    working_float,
)
from xclust._inputs.sparse import SparseRows
from xclust._kernels.pairs.sparse import directions

# Scaled to this power of two, squares neither overflow float32 nor vanish for values 2**70 times smaller.
_LARGEST_EXPONENT = 40
_FLOAT32_SPREAD = 2.0**70


class Magnitudes(NamedTuple):
    """The least absolute value that is not zero, and the greatest."""

    least: float
    greatest: float

    @classmethod
    def of(cls, x: Array) -> "Magnitudes":
        x = x.matrix.data[:, None] if isinstance(x, SparseRows) else x
        xp, found = namespace(x), []
        for tile in tiles(x.shape[0], x.shape[1], x):
            block = xp.abs(xp.astype(x[tile, :], working_float(x), copy=False))
            found.append(xp.stack([xp.min(xp.where(block > 0, block, math.inf)), xp.max(block)]))
        ends = to_host(xp.stack(found)) if found else np.array([[math.inf, 0.0]])
        return cls(float(ends[:, 0].min()), float(ends[:, 1].max()))  # NaN in `x` makes the greatest NaN

    def scale(self, like: Array) -> float:
        """A power of two, so an exact factor, that brings the values to a size that is safe to square."""
        return 2.0 ** min(
            _LARGEST_EXPONENT - math.frexp(self.greatest)[1], 1023 if has_float64(like) else 127
        )


class PairTotals(NamedTuple):
    """Distances in a unit of the pass's own. Euclidean ones are those of `x` times `Magnitudes.scale`."""

    own: Array  # float64, for each row: the sum over the rows of its cluster
    nearest: Array  # float64, for each row: the least mean over the rows of another cluster
    separation: float  # the least between rows of different clusters
    diameter: float  # the greatest between rows of one cluster


@dataclass(frozen=True)
class OrderedRows:
    """The rows of `x` in cluster order, as the pass sees them."""

    x: Array
    order: Array
    sizes: np.ndarray
    metric: str
    scale: float
    narrow: bool  # whether distances need only be right to 1e-5, and fit float32

    @classmethod
    def of(
        cls, x: Array, order: Array, sizes: np.ndarray, metric: str, magnitudes: Magnitudes
    ) -> "OrderedRows":
        single = working_float(x) == namespace(x).float32
        narrow = single and magnitudes.greatest <= magnitudes.least * _FLOAT32_SPREAD
        return cls(x, order, sizes, metric, magnitudes.scale(x), narrow)

    @property
    def shape(self) -> tuple[int, int]:
        return self.order.shape[0], self.x.shape[1] + (self.metric == "cosine")

    @property
    def exact_in_float32(self) -> bool:
        return self.narrow and self.metric != "cosine"

    @property
    def edges(self) -> np.ndarray:
        """Where each cluster starts, and where the last one ends."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    @property
    def codes(self) -> np.ndarray:
        """Each row's cluster."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def read(self, rows: slice) -> Array:
        """These rows, scaled, in the widest float type. Cosine is the squared distance between them."""
        if isinstance(self.x, SparseRows):
            part = self.x.matrix[to_host(self.order[rows])]
            part = directions(part, 2.0**_LARGEST_EXPONENT) if self.metric == "cosine" else part * self.scale
            return SparseRows(part, self.x.like)
        xp = namespace(self.x)
        block = xp.astype(row_major(pick(self.x, self.order[rows])), widest_float(self.x), copy=False)
        if self.metric != "cosine":
            return block * self.scale
        largest = xp.max(xp.abs(block), axis=1, keepdims=True)
        # A row of zeros gets an axis of its own, at right angles to every other row.
        block = xp.concat(
            [block / xp.where(largest > 0, largest, 1.0), xp.astype(largest == 0, block.dtype)], axis=1
        )
        return block * (2.0**_LARGEST_EXPONENT / xp.sqrt(xp.sum(block * block, axis=1, keepdims=True)))


class Overlay(NamedTuple):
    """Several labellings, their clusters numbered in one run. A cell is the rows that none of them parts."""

    clusters: np.ndarray  # (cells, labellings)
    sizes: np.ndarray  # of the clusters
    spans: list[slice]  # each labelling's clusters
