"""Finding each row's winner in a few passes over the scores."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from xclust._backends import Array, move_like, namespace
from xclust._kernels.nearest.portable.scores import FAR

LEAST_GRID = 36  # centres: with fewer, one pass over the scores beats two over a grid of them


class Ranks(NamedTuple):
    """For each replicate and row. The scores are there only if they were asked for."""

    winners: Array  # k or more for a row in doubt
    best: Array = None
    rest: Array = None  # no other centre scores less


class Ranking:
    """Ranks k centres, laid out in a grid of `lines` by `columns`.

    One score is far below the rest if one line's least is, and one column's too. Two plain minima over all
    the scores are much faster than an argmin and a runner-up.
    """

    def __init__(self, k: int, like: Array) -> None:
        self.lines = 1 if k < LEAST_GRID else math.isqrt(k)
        self.columns = -(-k // self.lines)
        self.padded_k = self.lines * self.columns
        # The places of a line and a column add up to a centre's index. Each mark also adds `padded_k`, so
        # that a mark too many gives a sum beyond every index.
        places = np.arange(self.columns)
        if self.lines > 1:
            places = np.concatenate([places, np.arange(self.lines) * self.columns])
        self.width, self._surplus = len(places), self.padded_k * min(self.lines, 2)
        marks = (places + self.padded_k)[:, None]
        dtype = np.int16 if marks.sum() < 2**15 else np.int32 if marks.sum() < 2**31 else np.int64
        self._marks = move_like(marks.astype(dtype), like)

    def rank(self, tiles: Iterable[Array], limit_for: Callable[[Array], Array], with_scores: bool) -> Ranks:
        """Rank consecutive `tiles` of (replicates, padded_k, rows) scores. Only their minima are held."""
        xp, minima = namespace(self._marks), self._minima(tiles)
        best = xp.min(minima[:, : self.columns, :], axis=1)
        within = minima <= limit_for(best)[:, None, :]
        marks = xp.astype(within, self._marks.dtype)
        marks *= self._marks
        winners = xp.sum(marks, axis=1, dtype=marks.dtype) - self._surplus
        if not with_scores:
            return Ranks(winners)
        rest = xp.min(xp.where(within, FAR, minima), axis=1)
        return Ranks(winners, best, xp.where(winners < self.padded_k, rest, -xp.inf))

    def _minima(self, tiles: Iterable[Array]) -> Array:
        """The least score of each column, and then of each line."""
        xp = namespace(self._marks)
        if self.lines == 1:
            return _joined(list(tiles))
        # Through `map`, so that one tile is gone before the next is made.
        by_column, by_line = zip(*map(self._of_grid, tiles), strict=True)
        return xp.concat([_joined(by_column), _joined(by_line)], axis=1)

    def _of_grid(self, scores: Array) -> tuple[Array, Array]:
        xp = namespace(scores)
        grid = xp.reshape(scores, (scores.shape[0], self.lines, self.columns, -1))
        return xp.min(grid, axis=1), xp.min(grid, axis=2)


def _joined(parts: list[Array] | tuple[Array, ...]) -> Array:
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts, axis=2)
