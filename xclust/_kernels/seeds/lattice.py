"""The arguments of k-means++ on every path."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xclust._backends import Array, chunks, namespace, tile_size

# No rounded row is longer. Its entries are then exact in float16 and TF32, and its products and squared
# distances, at most `FARTHEST`, in float32. With weights that total about 2**28, costs stay exact in float64.
LONGEST, FARTHEST, TOTAL_WEIGHT = 2048, 1 << 24, 1 << 28
MOST_CANDIDATES = 128  # in one round
Choice = tuple[np.ndarray, np.ndarray]  # what `choose` returns


class Lattice(NamedTuple):
    """Rows rounded to whole numbers, with whole weights. A coarse distance is enough to choose a start."""

    codes: Array  # (m, d) integers; for a batch, (replicates, m, d), and no more than `fitting` allows
    weights: np.ndarray  # (m,) or (replicates, m)


class Round(NamedTuple):
    """`places` among the k, from `first` on, for which candidates are drawn by the same chances.

    Each place draws `trials`. With `finalists`, only that many for each place are kept, the best of the whole
    pool. Then the places take turns: place p has candidates p, p + places, and so on, and takes the one that
    leaves the least cost, or the earliest of equals.
    """

    first: int
    places: int
    trials: int
    finalists: int = 0

    @property
    def candidates(self) -> int:
        return self.places * self.trials

    def draws(self, uniforms: Array) -> Array:
        """This round's (replicates, candidates) part of `uniforms`."""
        part = uniforms[:, self.first : self.first + self.places, : self.trials]
        return namespace(part).reshape(part, (part.shape[0], -1))


def fitting(rounds: list[Round], rows: int, like: Array) -> int:
    """For how many replicates at a time the candidates' distances fit in scratch."""
    return max(1, 4 * tile_size(like) // (rows * max(each.candidates for each in rounds)))


def in_groups(
    choose: Callable[[np.ndarray], Choice], uniforms: np.ndarray, rounds: list[Round], rows: int, like: Array
) -> Choice:
    """Call `choose` for a group of replicates at a time."""
    found = [choose(uniforms[group]) for group in chunks(len(uniforms), fitting(rounds, rows, like))]
    chosen, costs = map(np.concatenate, zip(*found, strict=True))
    return chosen, costs
