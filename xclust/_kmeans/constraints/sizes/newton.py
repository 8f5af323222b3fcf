"""The change of prices that would bring the sizes within their limits, if sizes were linear in prices."""

from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import spsolve

from xclust._kmeans.constraints.sizes.market import Limits

Slopes: TypeAlias = np.ndarray | csr_array  # (k, k) and positive definite
_GUESSES = 6  # after which the step is good enough to try
_FEW_SLOPES = 3.5  # for each cluster: a tree has 3
_MOST_ITERATIONS = 100
_BITS = 14  # that a step keeps


def newton_step(slopes: Slopes, sizes: np.ndarray, prices: np.ndarray, limits: Limits) -> np.ndarray:
    """Which clusters end at which limit, and which between them at no price, is guessed and corrected."""

    def side(sizes: np.ndarray) -> np.ndarray:
        return (sizes > limits.most) * 1.0 - (sizes < limits.least)

    exact = limits.least == limits.most
    sides = np.where(exact, 1, np.where(prices == 0, side(sizes), np.sign(prices)))
    for _ in range(_GUESSES):
        step, held = np.where(sides == 0, -prices, 0), np.flatnonzero(sides)
        surplus = sizes - slopes @ step - np.where(sides > 0, limits.most, limits.least)
        if len(held):
            step[held] = _solve(slopes if len(held) == len(step) else slopes[held][:, held], surplus[held])
        kept = exact | (sides * (prices + step) >= 0)
        guessed, sides = sides, np.where(sides == 0, side(sizes - slopes @ step), sides * kept)
        if np.array_equal(guessed, sides):
            break
    # The last bits depend on the BLAS and its threads, and would decide between equally good labels.
    grain = 2.0 ** (np.frexp(np.abs(step).max())[1] - _BITS)
    return np.where(guessed == 0, step, np.rint(step / grain) * grain)


def _solve(slopes: Slopes, surplus: np.ndarray) -> np.ndarray:
    if not isinstance(slopes, csr_array):
        return np.linalg.solve(slopes, surplus)
    # Where clusters have many neighbours, few iterations do. Where they have few, the factors stay sparse.
    if slopes.nnz > _FEW_SLOPES * len(surplus) and (step := _iterate(slopes, surplus)) is not None:
        return step
    return spsolve(slopes, surplus, permc_spec="MMD_AT_PLUS_A")


def _iterate(slopes: csr_array, surplus: np.ndarray) -> np.ndarray | None:
    """A rough solution by conjugate gradients, if they soon find one."""
    step, scales = np.zeros(len(surplus)), 1 / slopes.diagonal()
    left, direction = surplus.copy(), surplus * scales
    error = first = left @ direction
    for _ in range(_MOST_ITERATIONS):
        if error <= 1e-3 * first:
            return step
        change = slopes @ direction
        length = error / (direction @ change)
        step += length * direction
        left -= length * change
        scaled = left * scales
        before, error = error, left @ scaled
        direction = scaled + error / before * direction
    return None
