"""Nearest centres in the Array API: a float32 product screens, and float64 settles the rows in doubt."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from xclust._backends import (
    Array,
    backend_of,
    chunks,
    move_like,
    namespace,
    on_host,
    pick,
    put,
    row_major,
    small_tiles,
    squared_lengths,
    sum_of_squares,
    tile_size,
    tiles,
)
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.state import HEADROOM, TINY, Assignment, Frame

SCORES_BUDGET = 64 << 20  # bytes: more would keep the scores of larger jobs, and break the bound on scratch
_UNDERFLOW = 1e-30  # scores closer than this may have lost their digits to float32's range
_FAR = 1e38  # the score of a centre that only fills the grid
_PRODUCT_ROWS = 1024  # a matrix product on fewer rows spends its time packing the centres
_LEAST_GRID = 64  # centres: with fewer, one pass over the scores beats two over a grid of them
_WIDE = 64  # with fewer columns, a score is computed as fast as it is fetched


class _Scores:
    """Scores by tile of rows. If they are kept, only a centre that has changed is scored again."""

    def __init__(self, rows: Array, centers: int, keep: bool) -> None:
        budget = tile_size(rows)
        step = max(budget // centers, min(_PRODUCT_ROWS, 16 * budget // centers), 1)
        self.rows, self.keep, self.tiles = rows, keep, list(chunks(rows.shape[0], step))
        self.replicates = np.empty(0, dtype=np.int64)
        self.terms: Array = None
        self.kept: dict[int, Array] = {}

    def follow(self, terms: Array, replicates: np.ndarray) -> None:
        """Score with these (replicates * k, d + 1) `terms` from now on."""
        xp, k = namespace(terms), terms.shape[0] // len(replicates)
        if not np.isin(replicates, self.replicates).all():
            self.kept.clear()
        if self.kept and len(replicates) < len(self.replicates):
            staying = np.flatnonzero(np.repeat(np.isin(self.replicates, replicates), k))
            self.terms = pick(self.terms, staying)
            for start, scores in self.kept.items():
                self.kept[start] = pick(scores, staying)
        if self.kept:
            (self.changed,) = xp.nonzero(xp.any(terms != self.terms, axis=1))
            self.changed_terms = pick(terms, self.changed)
        self.terms, self.replicates = terms, replicates

    def of(self, tile: slice) -> Array:
        scores = self.kept.get(tile.start)
        if scores is None or self.changed.shape[0] > 0.9 * scores.shape[0]:
            scores = self.terms @ self.rows[tile, :].T
        elif self.changed.shape[0]:
            put(scores, self.changed, self.changed_terms @ self.rows[tile, :].T)
        if self.keep:
            self.kept[tile.start] = scores
        return scores


class ProductSearch:
    """Holds a float32 copy of a block, in the frame's coordinates."""

    def __init__(self, block: Block, frame: Frame) -> None:
        self.block, self.frame = block, frame

    @cached_property
    def rows(self) -> Array:
        x = self.block.x
        xp, (n, d) = namespace(x), x.shape
        # A last column of ones picks up each centre's half squared norm in the product.
        rows = xp.ones((n, d + 1), dtype=xp.float32, device=x.device)
        for tile in small_tiles(n, d, x):
            origin = self.frame.origin
            if self.block.segments:
                origin = pick(origin, xp.arange(tile.start, tile.stop, device=x.device) // self.block.length)
            rows[tile, :d] = _framed(self.block.points(tile), self.frame._replace(origin=origin), x)
        return rows

    @cached_property
    def squares(self) -> Array:
        n, d = self.rows.shape
        parts = [squared_lengths(self.rows[tile, :-1]) for tile in tiles(n, d, self.rows)]
        return namespace(self.rows).concat(parts)

    def assign(self, centers: Array, active: Active, labels: Assignment) -> None:
        n, (replicates, k, d) = self.block.x.shape[0], centers.shape
        centers = active.of(centers)
        if self.block.segments:
            labels.store(active, self._screen_batch(centers, active))
            return
        if n * d * k * replicates <= TINY:
            labels.store(active, self._measure_all(centers))
            return
        scores = labels.cache
        if scores is None:
            keep = labels.may_cache and on_host(self.rows) and d >= _WIDE
            scores = _Scores(self.rows, len(active) * k, keep and 4 * replicates * k * n <= SCORES_BUDGET)
            labels.cache = scores if scores.keep else None
        labels.store(active, self._screen(centers, active, scores))

    @cached_property
    def _columns(self) -> Array:
        return row_major(self.block.points(slice(0, self.block.x.shape[0])).T)

    def _measure_all(self, centers: Array) -> Array:
        xp = namespace(centers)
        distances = sum_of_squares((centers[..., None] - self._columns).mT)
        return xp.astype(xp.argmin(distances, axis=1), xp.int32)

    def _screen(self, centers: Array, active: Active, all_scores: _Scores) -> Array:
        xp, (count, k, _) = namespace(self.rows), centers.shape
        terms, widest = score_terms(centers, _padded(k), self.frame, self.rows)
        all_scores.follow(terms, active.host)
        found = xp.empty((count, self.rows.shape[0]), dtype=xp.int32, device=self.rows.device)
        for tile in all_scores.tiles:
            scores = xp.reshape(all_scores.of(tile), (count, -1, tile.stop - tile.start))
            found[:, tile] = self._winners(centers, scores, widest, tile)
        return found

    def _screen_batch(self, centers: Array, active: Active) -> Array:
        xp, (count, k, d) = namespace(self.rows), centers.shape
        frame = self.frame._replace(origin=pick(self.frame.origin, active.device)[:, None, :])
        terms, widest = score_terms(centers, _padded(k), frame, self.rows)
        terms = xp.reshape(terms, (count, -1, d + 1))
        found = xp.empty((count, self.block.length), dtype=xp.int32, device=self.rows.device)
        for group, tile, rows in self.block.pieces(active, tile_size(terms) // max(terms.shape[1:])):
            own = xp.reshape(pick(self.rows, rows), (group.stop - group.start, -1, d + 1))
            scores = terms[group, ...] @ own.mT
            found[group, tile] = self._winners(centers[group, ...], scores, widest[group, :], rows)
        return found

    def _winners(self, centers: Array, scores: Array, widest: Array, rows: slice | Array) -> Array:
        """The labels for (replicates, centres, rows) `scores`: of a range of rows, or each of its own."""
        xp = namespace(scores)
        winners, in_doubt, limit = _rank(scores, _lines(centers.shape[1]), partial(self.limit, rows, widest))
        (doubts,) = xp.nonzero(xp.reshape(in_doubt, (-1,)))
        if not doubts.shape[0]:
            return winners
        winners = xp.reshape(winners, (-1,))
        doubted = doubts % scores.shape[2] + rows.start if isinstance(rows, slice) else pick(rows, doubts)
        settled = self._settle(centers, scores, limit, doubts, move_like(doubted, centers))
        put(winners, doubts, move_like(settled, winners, xp.int32))
        return xp.reshape(winners, in_doubt.shape)

    def limit(self, rows: slice | Array, widest: Array, best: Array) -> Array:
        """The score above which a centre is surely farther than the one that scored `best`.

        A float32 sum of d products errs by at most d·2⁻²⁴ times the sum of their sizes (Higham, Accuracy and
        Stability of Numerical Algorithms, 3.1); 8 more roundings cover the framing. As |x·c| ≤ (|x|² +
        |c|²)/2, a score errs by roundoff·(|x|²/2 + |c|²), and two scores by twice that. A centre that can win
        has |c|² ≤ (|x| + distance)² ≤ 4|x|² + 4·best; `reach` doubles that for the error in `best` itself.
        """
        roundoff = 1.01 * (self.block.x.shape[1] + 8) * 2.0**-24 + backend_of(best).product_roundoff(best)
        squares = namespace(best).reshape(pick(self.squares, rows), (-1, best.shape[-1]))
        reach = namespace(best).minimum(widest, 9 * squares + 8 * best)
        return best + (2 * roundoff * reach + (roundoff * squares + _UNDERFLOW))

    def _settle(self, centers: Array, scores: Array, limit: Array, doubts: Array, doubted: Array) -> Array:
        """The nearest centre within the limit for each of the `doubted` rows, at `doubts` in `limit`."""
        xp, (_, k, d) = namespace(centers), centers.shape
        replicates, rows = doubts // scores.shape[2], doubts % scores.shape[2]
        if not on_host(centers) and doubts.shape[0] * k * d <= tile_size(centers):
            # Measuring the way to every centre takes a GPU less time than a wait for the list of candidates.
            points = self.block.points(doubted)
            return xp.argmin(sum_of_squares(pick(centers, replicates) - points[:, None, :]), axis=1)
        every_center = namespace(scores).arange(k, device=scores.device)
        own_scores = scores[replicates[:, None], every_center[None, :], rows[:, None]]
        which, center = xp.nonzero(move_like(own_scores <= limit[replicates, rows][:, None], centers))
        pair_rows = pick(doubted, which)
        pair_centers = pick(move_like(replicates, centers), which) * k + center
        distances = xp.full((doubts.shape[0] * k,), xp.inf, dtype=xp.float64, device=centers.device)
        flat = xp.reshape(centers, (-1, d))
        pairs = [
            sum_of_squares(self.block.points(pair_rows[part]) - pick(flat, pair_centers[part]))
            for part in small_tiles(which.shape[0], d, centers)
        ]
        put(distances, which * k + center, xp.concat(pairs))
        return xp.argmin(xp.reshape(distances, (-1, k)), axis=1)


def _lines(k: int) -> int:
    return 1 if k < _LEAST_GRID else math.isqrt(k)


def _padded(k: int) -> int:
    return -(-k // _lines(k)) * _lines(k)


def _framed(points: Array, frame: Frame, like: Array) -> Array:
    framed = points - frame.origin
    framed *= frame.scale * HEADROOM
    return move_like(framed, like, namespace(like).float32)


def score_terms(centers: Array, padded_k: int, frame: Frame, like: Array) -> tuple[Array, Array]:
    """What makes a row's score |c|²/2 - x·c, for each replicate's centres in turn; and its greatest |c|²."""
    xp, (count, k, d) = namespace(like), centers.shape
    terms = xp.zeros((count, padded_k, d + 1), dtype=xp.float32, device=like.device)
    framed = _framed(centers, frame, like)
    squares = squared_lengths(framed)
    terms[:, :k, :d], terms[:, :k, d] = -framed, squares / 2
    if padded_k > k:
        terms[:, k:, d] = _FAR
    return xp.reshape(terms, (-1, d + 1)), xp.max(squares, axis=1, keepdims=True)


def _rank(scores: Array, lines: int, limit_for: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
    """From (replicates, centres, rows) scores: the best centres, the rows in doubt, and their limits.

    Laid out in a grid, one score is far below the rest if one line's least is, and one column's too. Two
    plain minima over all the scores are much faster than an argmin and a runner-up.
    """
    xp, by_column = namespace(scores), scores
    if lines > 1:
        grid = xp.reshape(scores, (scores.shape[0], lines, -1, scores.shape[2]))
        by_line, by_column = xp.min(grid, axis=2), xp.min(grid, axis=1)
    limit = limit_for(xp.min(by_column, axis=1))
    winners, in_doubt = _sole_position(by_column, limit)
    if lines > 1:
        line, several_lines = _sole_position(by_line, limit)
        winners, in_doubt = winners + line * by_column.shape[1], in_doubt | several_lines
    return winners, in_doubt, limit


def _sole_position(scores: Array, limit: Array) -> tuple[Array, Array]:
    """Where along axis 1 a score is within the limit, and whether several are, which voids the first."""
    xp = namespace(scores)
    count = scores.shape[1]
    dtype = xp.uint8 if count < 256 else xp.int32
    marks = xp.astype(scores <= limit[:, None, :], dtype)
    several = xp.sum(marks, axis=1, dtype=dtype) > 1
    marks *= xp.arange(count, dtype=dtype, device=scores.device)[:, None]
    return xp.astype(xp.sum(marks, axis=1, dtype=dtype), xp.int32), several
