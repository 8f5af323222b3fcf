"""The change of prices that would bring the sizes within their limits, if sizes were linear in prices."""

from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import spsolve

from xclust._kmeans.constraints.sizes.market import Limits

_GUESSES = 6  # after which the step is good enough to try
_FEW_SLOPES = 3.5  # for each cluster: a tree has 3
_MOST_ITERATIONS = 100
_BITS = 14  # that a step keeps


class Factored:
    """Slopes as diag(`totals`) less S^T S, not multiplied out. S has the rows' `shares`."""

    def __init__(self, totals: np.ndarray, shares: csr_array) -> None:
        self.totals, self.shares, self.by_cluster = totals, shares, shares.T
        self._diagonal = totals - np.bincount(shares.indices, shares.data**2, len(totals))

    def __matmul__(self, step: np.ndarray) -> np.ndarray:
        return self.totals * step - self.by_cluster @ (self.shares @ step)

    def diagonal(self) -> np.ndarray:
        return self._diagonal


Slopes: TypeAlias = np.ndarray | csr_array | Factored  # (k, k) and positive definite


def newton_step(slopes: Slopes, sizes: np.ndarray, prices: np.ndarray, limits: Limits) -> np.ndarray:
    """Which clusters end at which limit, and which between them at no price, is guessed and corrected."""

    def side(sizes: np.ndarray) -> np.ndarray:
        return (sizes > limits.most) * 1.0 - (sizes < limits.least)

    exact = limits.least == limits.most
    sides = np.where(exact, 1, np.where(prices == 0, side(sizes), np.sign(prices)))
    step = np.zeros(len(prices))
    for _ in range(_GUESSES):
        last, step, held = step, np.where(sides == 0, -prices, 0), np.flatnonzero(sides)
        surplus = sizes - slopes @ step - np.where(sides > 0, limits.most, limits.least)
        if len(held):
            step[held] = _solve(slopes, surplus, held, last)
        kept = exact | (sides * (prices + step) >= 0)
        guessed, sides = sides, np.where(sides == 0, side(sizes - slopes @ step), sides * kept)
        if np.array_equal(guessed, sides):
            break
    # The last bits depend on the BLAS and its threads, and would decide between equally good labels.
    grain = 2.0 ** (np.frexp(np.abs(step).max())[1] - _BITS)
    return np.where(guessed == 0, step, np.rint(step / grain) * grain)


def _solve(slopes: Slopes, surplus: np.ndarray, held: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The step of the `held` clusters, for their `surplus`. It is much like the `last` guess's."""
    if not isinstance(slopes, csr_array | Factored):
        return np.linalg.solve(slopes if len(held) == len(slopes) else slopes[held][:, held], surplus[held])
    # Where clusters have many neighbours, few iterations do. Where they have few, the factors stay sparse.
    if isinstance(slopes, Factored) or slopes.nnz > _FEW_SLOPES * len(surplus):
        step, close = _iterate(slopes, surplus, held, last)
        if close or isinstance(slopes, Factored):
            return step[held]
    return spsolve(slopes[held][:, held], surplus[held], permc_spec="MMD_AT_PLUS_A")


def _iterate(
    slopes: Slopes, surplus: np.ndarray, held: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, bool]:
    """A step downhill by conjugate gradients, and whether it is close to the solution."""
    step, scales = np.zeros((2, len(surplus)))
    step[held], scales[held] = start[held], 1 / slopes.diagonal()[held]
    left = surplus - slopes @ step
    direction = left * scales
    error, first = left @ direction, surplus @ (surplus * scales)
    for _ in range(_MOST_ITERATIONS):
        if error <= 1e-3 * first:
            return step, True
        change = slopes @ direction
        length = error / (direction @ change)
        step += length * direction
        left -= length * change
        scaled = left * scales
        before, error = error, left @ scaled
        direction = scaled + error / before * direction
    return step, False
