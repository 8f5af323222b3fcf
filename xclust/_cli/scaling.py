"""`--standardize`."""

from dataclasses import dataclass

import numpy as np

from xclust._backends import tiles, working_float
from xclust._checks import check_finite
from xclust._cli.readers.base import check_fits


@dataclass(frozen=True)
class Scaling:
    """Each column's mean and standard deviation; a constant column has a scale of 1."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray) -> "Scaling":
        _check_copy_fits(x)
        check_finite(x, "the data")
        low, high = x.min(axis=0).astype(np.float64), x.max(axis=0).astype(np.float64)
        constant = low == high
        mean = np.where(constant, low, x.mean(axis=0, dtype=np.float64))
        spread = np.where(constant, 1, high - low)  # dividing by it keeps the squares within range
        squares = sum((((x[rows] - mean) / spread) ** 2).sum(axis=0) for rows in tiles(len(x), x.shape[1], x))
        return cls(mean, np.where(constant, 1, spread * np.sqrt(squares / len(x))))

    def apply(self, x: np.ndarray) -> np.ndarray:
        _check_copy_fits(x)
        scaled = np.empty(x.shape, working_float(x))
        for rows in tiles(len(x), x.shape[1], x):
            scaled[rows] = (x[rows] - self.mean) / self.scale
        return scaled

    def undo(self, centers: np.ndarray) -> np.ndarray:
        return centers * self.scale + self.mean


def _check_copy_fits(x: np.ndarray) -> None:
    size = x.size * np.dtype(working_float(x)).itemsize
    check_fits("a standardised copy of the data", size, "scale the file's columns beforehand")
