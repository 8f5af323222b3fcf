"""Greedy k-means++ on sparse rows. Only the distances differ from the portable path's."""

from typing import Any

import numpy as np

from xclust._inputs.sparse import squared_row_lengths
from xclust._kernels.seeds.lattice import FARTHEST, Choice, Lattice, Round
from xclust._kernels.seeds.portable import SeedSample, choose_among


def sparse_sample(points: Any, weights: np.ndarray, farthest: float, *, whole: bool) -> SeedSample:
    """The rows of a CSR array, by their squared distances."""
    # Taking the error bound off makes a row's distance to its copies zero, however far out they lie.
    squares = squared_row_lengths(points) * (1 if whole else 1 - (points.shape[1] + 4) * 2.0**-52)
    columns = (points.T * -2).tocsr()

    def between(indices: np.ndarray) -> np.ndarray:
        return (points[indices] @ columns).toarray() + squares + squares[indices, None]

    return SeedSample(between, weights, farthest, whole)


def choose(lattice: Lattice, uniforms: np.ndarray, rounds: list[Round]) -> Choice:
    points, weights = lattice.codes.astype(np.float64), lattice.weights.astype(np.float64)
    return choose_among(sparse_sample(points, weights, FARTHEST, whole=True), uniforms, rounds)
