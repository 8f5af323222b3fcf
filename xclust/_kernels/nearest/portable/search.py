"""Nearest centres in the Array API: a float32 product screens, and float64 settles the rows in doubt."""

from functools import cached_property, partial

from xclust._backends import (
    Array,
    backend_of,
    chunks,
    namespace,
    on_host,
    pick,
    put,
    row_major,
    sum_of_squares,
    tile_size,
)
from xclust._backends.held import LEAST_TILES
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.nearest.portable.doubts import settle
from xclust._kernels.nearest.portable.ranking import Ranking, Ranks
from xclust._kernels.nearest.portable.scores import ScreenedRows
from xclust._kernels.nearest.portable.skips import SCORES_BUDGET, KeptScores, TopScores, changed_among
from xclust._kernels.state import TINY, Assignment, Frame

_WIDE = 64  # with fewer columns, a score is computed as fast as it is fetched
_MANY = 64  # centres: fewer are scored as fast as two scores a row are followed
_MOST_CHANGED = 0.95  # of the centres: until some rest, so many rows are left open that it saves nothing


class _Tops(dict[int, TopScores]):
    """The top scores of each replicate that has had a pass."""


class ProductSearch(ScreenedRows):
    """The search in one block."""

    def __init__(self, block: Block, frame: Frame) -> None:
        super().__init__(block, frame, among=block.length)

    def assign(self, centers: Array, active: Active, labels: Assignment) -> None:
        n, (replicates, k, d) = self.block.x.shape[0], centers.shape
        centers, origin = active.of(centers), self.frame.origin
        if n * d * k * replicates <= TINY and not self.block.segments:
            labels.store(active, self._measure_all(centers))
            return
        ranking = Ranking(k, self.block.x)
        origin = pick(origin, active.device)[:, None, :] if self.block.segments else origin
        terms, widest = self.scaling.terms(centers, origin, ranking.padded_k, self.block.x)
        may_skip = labels.may_cache and on_host(self.block.x)
        if self.block.segments:
            found = self._screen_batch(ranking, terms, widest, active)
        elif may_skip and d >= _WIDE and 4 * replicates * k * n <= SCORES_BUDGET:
            found = self._screen_with_kept_scores(ranking, terms, widest, active, labels)
        elif may_skip and k >= _MANY:
            found = self._screen_with_tops(ranking, terms, widest, active, labels.remembered(_Tops, _Tops))
        else:
            found = self._screen(ranking, terms, widest).winners
        settle(self.block, centers, origin, active, found)
        labels.store(active, found)

    @cached_property
    def _columns(self) -> Array:
        return row_major(self.block.points(slice(0, self.block.x.shape[0])).T)

    def _measure_all(self, centers: Array) -> Array:
        xp = namespace(centers)
        distances = sum_of_squares((centers[..., None] - self._columns).mT)
        return xp.astype(xp.argmin(distances, axis=1), xp.int32)

    def _screen(
        self, ranking: Ranking, terms: Array, widest: Array, *, only: Array = None,
        kept: KeptScores | None = None, with_scores: bool = False,
    ) -> Ranks:  # fmt: skip
        """Rank the centres for every row, or `only` for some.

        Scores are made a tile of rows at a time. Their minima are smaller, so are ranked a span at a time.
        """
        xp, (count, k, width) = namespace(terms), terms.shape
        n, flat = (self.block.x if only is None else only).shape[0], xp.reshape(terms, (-1, width))
        step = kept.step if kept else self.held.step(count * k, tile_size(terms))

        def chosen(part: slice) -> slice | Array:
            return part if only is None else only[part]

        def scores_of(tile: slice) -> Array:
            product = partial(self.scores, rows=chosen(tile))
            return xp.reshape(kept.of(tile, product) if kept else product(flat), (count, k, -1))

        dtypes = (xp.int32, xp.float32, xp.float32) if with_scores else (xp.int32,)
        ranks = [xp.empty((count, n), dtype=dtype, device=terms.device) for dtype in dtypes]

        def rank(span: slice) -> None:
            tiles = (slice(start, min(start + step, n)) for start in range(span.start, span.stop, step))
            found = ranking.rank(
                map(scores_of, tiles), partial(self.limit, chosen(span), widest), with_scores
            )
            for whole, part in zip(ranks, found, strict=False):
                whole[:, span] = xp.astype(part, whole.dtype, copy=False)

        most = tile_size(terms) // (4 * count * ranking.width)
        most = min(most, n // LEAST_TILES) if on_host(terms) else most
        backend_of(flat).for_each(rank, chunks(n, step * max(1, most // step)), width - 1)
        return Ranks(*ranks)

    def _screen_with_kept_scores(
        self, ranking: Ranking, terms: Array, widest: Array, active: Active, labels: Assignment
    ) -> Array:
        flat = namespace(terms).reshape(terms, (-1, terms.shape[2]))
        kept = labels.remembered(
            KeptScores, lambda: KeptScores(self.held.step(flat.shape[0], tile_size(flat)))
        )
        kept.follow(flat, active.host)
        return self._screen(ranking, terms, widest, kept=kept).winners

    def _screen_with_tops(
        self, ranking: Ranking, terms: Array, widest: Array, active: Active, tops: _Tops
    ) -> Array:
        """A row keeps its label if that centre's score is still clear of the floor under the others."""
        xp, (count, k, _), replicates = namespace(terms), terms.shape, active.host.tolist()
        known = [tops.pop(replicate) for replicate in replicates if replicate in tops]
        changes = [changed_among(terms[place, ...], each.terms) for place, each in enumerate(known)]
        if len(known) < count or sum(changed.shape[0] for changed in changes) > _MOST_CHANGED * count * k:
            known.clear()
            ranks = self._screen(ranking, terms, widest, with_scores=True)
            states = [Ranks(*(each[place, :] for each in ranks)) for place in range(count)]
        else:
            states = [Ranks(each.labels, each.own, each.rest) for each in known]
        for place, top in enumerate(known):
            own = slice(place, place + 1)
            top.rescore(self.held, terms[place, ...], changes[place])
            limit = self.limit(slice(0, self.block.length), widest[own, :], top.own[None, :])
            (open_rows,) = xp.nonzero(top.rest <= limit[0, :])
            if open_rows.shape[0]:
                found = self._screen(
                    ranking, terms[own, ...], widest[own, :], only=open_rows, with_scores=True
                )
                for whole, part in zip(states[place], found, strict=True):
                    put(whole, open_rows, part[0, :])
        for place, (winners, best, rest) in enumerate(states):
            labels = xp.where(winners < k, winners, 0)  # a row in doubt has no floor, so any will do
            tops[replicates[place]] = TopScores(terms[place, ...], labels, best, rest)
        return xp.stack([state.winners for state in states])

    def _screen_batch(self, ranking: Ranking, terms: Array, widest: Array, active: Active) -> Array:
        xp, (count, k, width) = namespace(terms), terms.shape
        found = xp.empty((count, self.block.length), dtype=xp.int32, device=terms.device)
        for group, tile, rows in self.block.pieces(active, tile_size(terms) // max(k, width)):
            own = xp.reshape(pick(self.held.matrix, rows), (group.stop - group.start, -1, width))
            ranks = ranking.rank(
                [terms[group, ...] @ own.mT], partial(self.limit, rows, widest[group, :]), False
            )
            found[group, tile] = xp.astype(ranks.winners, xp.int32, copy=False)
        return found
