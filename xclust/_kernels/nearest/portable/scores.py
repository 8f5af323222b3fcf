"""A centre's score for a row, |c|²/2 - x·c, in float32, and how far it can be trusted."""

import math
from functools import cached_property

from xclust._backends import (
    Array,
    HeldRows,
    backend_of,
    chunks,
    move_like,
    namespace,
    on_host,
    pick,
    shared_tile_size,
    squared_lengths,
)
from xclust._data.block import Block
from xclust._kernels.state import HEADROOM, Frame

FAR = 1e38  # the score of a centre that is out of the race
_UNDERFLOW = 1e-30  # scores closer than this may have lost their digits to float32's range
_SLIGHT = 1.5e-6  # the roundoff of 16 columns: so few rows are in doubt that the tightest limit is not repaid
_LEAST_SPREAD = 2.0**-30  # scaled: the gaps between smaller rows' scores would come near that


def score_roundoff(d: int, like: Array) -> float:
    """The share of its terms' sizes by which a float32 score errs, beside `like`.

    A sum of d products errs by d·2⁻²⁴ of their sizes (Higham, Accuracy and Stability of Numerical
    Algorithms, 3.1); 8 more roundings cover the framing.
    """
    return 1.01 * (d + 8) * 2.0**-24 + backend_of(like).product_roundoff(like)


def limit_of(best: Array, squares: Array, widest: Array, roundoff: float, underflow: float) -> Array:
    """The score above which a centre is surely farther than the one that scored `best`.

    `squares` has each row's |x|², and `widest` the greatest |c|². A sum of products errs by at most
    `roundoff` times the sum of their sizes. As |x·c| ≤ (|x|² + |c|²)/2, a score errs by roundoff·(|x|²/2 +
    |c|²), and two scores by twice that. A centre that can win has |c|² ≤ (|x| + distance)² ≤ 4|x|² + 4·best;
    `reach` doubles that for the error in `best` itself. Without `widest`, the limit is a few times as loose.
    """
    if widest is None:
        return best * (1 + 16 * roundoff) + (19 * roundoff * squares + underflow)
    reach = namespace(best).minimum(widest, 9 * squares + 8 * best)
    return best + (2 * roundoff * reach + (roundoff * squares + underflow))


class FrameScaling:
    """How points become float32: less the origin, and times `scale`.

    The greatest entry usually sets the scale. Where that would leave typical rows without squares, as a fill
    value of 1e37 does, they set it, and entries beyond `edge` are cut off.
    """

    def __init__(self, frame: Frame) -> None:
        self.scale = frame.scale * HEADROOM
        self.cuts = 0 < frame.spread * self.scale < _LEAST_SPREAD
        if self.cuts:
            self.scale = 2.0 ** -max(math.frexp(frame.spread)[1], -500)
        self.edge = HEADROOM / self.scale

    def of(self, points: Array, origin: Array, like: Array, sign: int = 1) -> Array:
        framed = points - origin
        if self.cuts:
            framed = namespace(framed).clip(framed, -self.edge, self.edge)
        framed *= sign * self.scale
        return move_like(framed, like, namespace(like).float32)

    def terms(self, centers: Array, origin: Array, padded_k: int, like: Array) -> tuple[Array, Array]:
        """The (replicates, padded_k, d + 1) factors of the scores, and each replicate's greatest |c|²."""
        xp, (count, k, d) = namespace(like), centers.shape
        framed = self.of(centers, origin, like, -1)
        squares = squared_lengths(framed)
        terms = xp.concat([framed, squares[..., None] / 2], axis=2)
        if padded_k > k:
            filling = xp.zeros((count, padded_k - k, d + 1), dtype=xp.float32, device=like.device)
            filling[..., d] = FAR
            terms = xp.concat([terms, filling], axis=1)
        return terms, xp.max(squares, axis=1, keepdims=True)


class ScreenedRows:
    """Holds a float32 copy of a block, in the frame's coordinates. `among` is as for `Backend.held_rows`."""

    def __init__(self, block: Block, frame: Frame, among: int = 0) -> None:
        self.block, self.frame, self.scaling, self._among = block, frame, FrameScaling(frame), among

    @cached_property
    def _all(self) -> tuple[HeldRows, Array]:
        x = self.block.x
        squares = namespace(x).empty(x.shape[0], dtype=namespace(x).float32, device=x.device)
        return self._framed(None, squares), squares

    @property
    def held(self) -> HeldRows:
        return self._all[0]

    @property
    def squares(self) -> Array:
        return self._all[1]

    def scores(self, terms: Array, rows: slice | Array) -> Array:
        """The (m, rows) scores. Scattered rows are framed again, as each held entry would miss the cache."""
        if isinstance(rows, slice):
            return self.held.product(terms, rows)
        return self._framed(rows).product(terms, slice(0, rows.shape[0]))

    def _framed(self, only: Array | None, squares: Array = None) -> HeldRows:
        x, segments = self.block.x, self.block.segments
        xp, backend, n, d = namespace(x), backend_of(x), (x if only is None else only).shape[0], x.shape[1]
        # A batch gathers its rows in every pass.
        held = HeldRows(xp, n, d, x.device) if segments else backend.held_rows(n, d, x, self._among)

        def fill(tile: slice) -> None:
            origin = self.frame.origin
            if segments:
                origin = pick(origin, xp.arange(tile.start, tile.stop, device=x.device) // self.block.length)
            rows = self.scaling.of(self.block.points(tile if only is None else only[tile]), origin, x)
            held.store(tile, rows)
            if squares is not None:
                squares[tile] = squared_lengths(rows)

        backend.for_each(fill, chunks(n, max(1, shared_tile_size(x) // (d * held.unit)) * held.unit), d)
        return held

    def limit(self, rows: slice | Array, widest: Array, best: Array) -> Array:
        """`limit_of` for the float32 scores of these `rows`."""
        xp, roundoff = namespace(best), score_roundoff(self.block.x.shape[1], best)
        widest = None if roundoff < _SLIGHT and on_host(best) else widest
        squares = xp.reshape(pick(self.squares, rows), (-1, best.shape[-1]))
        limit = limit_of(best, squares, widest, roundoff, _UNDERFLOW)
        if not self.scaling.cuts:
            return limit
        # Cutting a centre only brings it nearer, which matters only if it then wins. For a row within a
        # quarter of the edge, it scores at least a quarter of the edge's square.
        return xp.where((squares > HEADROOM**2 / 16) | (best > HEADROOM**2 / 8), xp.inf, limit)
