"""`--standardize`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from xclust._backends import tiles
from xclust._cli.readers import base
from xclust._data.standardized import Standardized
from xclust._inputs.checks import check_finite
from xclust._inputs.lazy import LazyMatrix, in_memory


@dataclass(frozen=True)
class Scaling:
    """Each column's mean and standard deviation; a constant column has a scale of 1."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, x: Any) -> "Scaling":
        check_finite(x, "the data")
        (count, width), total = x.shape, np.zeros(x.shape[1])
        low, high = np.full(width, np.inf), np.full(width, -np.inf)
        for rows in tiles(count, width, x):
            block = x[rows]
            low, high = np.minimum(low, block.min(axis=0)), np.maximum(high, block.max(axis=0))
            total += block.sum(axis=0, dtype=np.float64)
        constant = low == high
        mean = np.where(constant, low, total / count)
        spread = np.where(constant, 1, high - low)  # dividing by it keeps the squares within range
        squares = sum((((x[rows] - mean) / spread) ** 2).sum(axis=0) for rows in tiles(count, width, x))
        return cls(mean, np.where(constant, 1, spread * np.sqrt(squares / count)))

    def apply(self, x: Any) -> Any:
        """A scaled copy of one array that has room for it. Other rows are scaled as they are read."""
        scaled = Standardized(x, self.mean, self.scale)
        fits = 2 * math.prod(x.shape) * scaled.dtype.itemsize < base.memory_bytes()
        return in_memory(scaled) if fits and not isinstance(x, LazyMatrix) else scaled

    def undo(self, centers: np.ndarray) -> np.ndarray:
        return centers * self.scale + self.mean
