"""Two ways for a CPU to score only the centres that have changed since the last pass.

`KeptScores` keeps every score, where they fit. A `TopScores` keeps two for each row.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xclust._backends import Array, HeldRows, backend_of, chunks, namespace, pick, put, tile_size
from xclust._kernels.nearest.portable.scores import FAR

SCORES_BUDGET = 64 << 20  # bytes: more would keep the scores of larger jobs, and break the bound on scratch


def changed_among(terms: Array, before: Array) -> Array:
    """The indices of the centres whose terms differ."""
    return namespace(terms).nonzero(namespace(terms).any(terms != before, axis=1))[0]


class KeptScores:
    """Every score, by tile of `step` rows."""

    def __init__(self, step: int) -> None:
        self.step = step
        self.replicates = np.empty(0, dtype=np.int64)
        self.terms: Array = None
        self.kept: dict[int, Array] = {}

    def follow(self, terms: Array, replicates: np.ndarray) -> None:
        """Score with these (replicates * k, d + 1) `terms` from now on."""
        k = terms.shape[0] // len(replicates)
        if not {*replicates.tolist()} <= {*self.replicates.tolist()}:
            self.kept.clear()
        if self.kept and len(replicates) < len(self.replicates):
            staying = np.flatnonzero(np.repeat(np.isin(self.replicates, replicates), k))
            self.terms = pick(self.terms, staying)
            for start, scores in self.kept.items():
                self.kept[start] = pick(scores, staying)
        if self.kept:
            self.changed = changed_among(terms, self.terms)
            self.changed_terms = pick(terms, self.changed)
        self.terms, self.replicates = terms, replicates

    def of(self, tile: slice, product: Callable[[Array], Array]) -> Array:
        """The scores of a `tile`, which `product` computes for any terms."""
        scores = self.kept.get(tile.start)
        if scores is None or self.changed.shape[0] > 0.9 * scores.shape[0]:
            scores = self.kept[tile.start] = product(self.terms)
        elif self.changed.shape[0]:
            put(scores, self.changed, product(self.changed_terms))
        return scores


class TopScores(NamedTuple):
    """One replicate's `terms`; and under them each row's label, its score, and a floor under all others."""

    terms: Array
    labels: Array
    own: Array
    rest: Array

    def rescore(self, rows: HeldRows, terms: Array, changed: Array) -> None:
        """Bring `own` and `rest` up to the new `terms`. The floor still holds for the unchanged centres."""
        xp, count = namespace(terms), changed.shape[0]
        if not count:
            return
        places = xp.full((terms.shape[0],), -1, dtype=changed.dtype, device=terms.device)
        put(places, changed, xp.arange(count, dtype=changed.dtype, device=terms.device))
        changed_terms = pick(terms, changed)

        def follow(tile: slice) -> None:
            scores = xp.reshape(rows.product(changed_terms, tile), (-1,))
            place = pick(places, self.labels[tile])
            (moved,) = xp.nonzero(place >= 0)  # the rows whose own centre has changed
            if moved.shape[0]:
                entries = pick(place, moved) * place.shape[0] + moved
                own = pick(scores, entries)
                put(self.own[tile], moved, own)
                put(scores, entries, xp.full_like(own, FAR))
            self.rest[tile] = xp.minimum(self.rest[tile], xp.min(xp.reshape(scores, (count, -1)), axis=0))

        tiles = chunks(self.own.shape[0], rows.step(count, tile_size(terms)))
        backend_of(terms).for_each(follow, tiles, terms.shape[1] - 1)
