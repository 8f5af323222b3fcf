"""Labels that keep every cluster's size within limits."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from xclust._backends import Array, move_like, to_host
from xclust._data.segments import Active
from xclust._kernels.state import Assignment, Frame
from xclust._kmeans.constraints.sizes.market import Limits, one_in
from xclust._kmeans.constraints.sizes.scan import Scanner
from xclust._kmeans.constraints.sizes.search import Aim, Standing, improve
from xclust._kmeans.lloyd.assigners import Assigner, Listener

ALWAYS_BEST = 8192  # rows: with no more, every pass finds the best assignment
_BEST = Aim(offers=3, proof=True)
_ROUGH = Aim(offers=3, proof=False)  # while prices come from a sample
_BETTER = Aim(offers=2, proof=False)
_PRICES = Aim(offers=8, proof=True, precision=1e-3)  # of a sample, whose chance would spoil any finer
_SAMPLE_STRIDE = 16
_SAY_PER_MOVE = 12  # rows that have a say in a pass, for each that moved in the last
_MOST_TURNS = 32  # passes, in which every row has a say once
_LEAST_TURN = 4096  # rows: fewer would save little of a pass, and leave a fit less far along


@dataclass
class _History:
    """One replicate's free rows after its last pass."""

    standing: Standing
    moved: int
    passes: int
    best_for: np.ndarray | None = None  # centres, if it is proved


@dataclass(kw_only=True)
class _Priced(Assignment):
    """The first block's labels, with every block's nearest centres and each replicate's history."""

    nearest: list[Assignment]
    histories: dict[int, _History]


class Bounded(Assigner):
    """The cheapest labels within `limits` on the `free` rows, which are those that `inner` does not pin.

    Most of the cost of that is in proving it. So while centres are still to move, a pass over many rows only
    improves on the last, among the rows nearest a boundary. Lloyd's iteration descends all the same.
    """

    def __init__(self, inner: Assigner, frame: Frame, free: np.ndarray, limits: Limits) -> None:
        super().__init__(inner.rows, inner.survey)
        self.inner, self._frame, self.free, self.limits = inner, frame, free, limits
        self.provisional = len(self.free) > ALWAYS_BEST
        self._originals: np.ndarray | None = None

    def blank(self, replicates: int, *, many_passes: bool) -> list[Assignment]:
        first, *others = super().blank(replicates, many_passes=False)
        nearest = self.inner.blank(replicates, many_passes=many_passes)
        return [_Priced(first.current, first.previous, False, nearest=nearest, histories={}), *others]

    def assign(
        self, centers: Array, active: Active, labels: list[Assignment], update: Listener | None = None,
        *, last: bool = False,
    ) -> None:  # fmt: skip
        first = cast(_Priced, labels[0])
        nearest, histories = first.nearest, first.histories
        unpriced = [
            r for r in active.host.tolist() if r not in histories or not histories[r].standing.prices.any()
        ]
        if unpriced:
            self.inner.assign(centers, Active(np.array(unpriced), centers), nearest)
        found = np.empty((len(active), self.rows.n), np.int32)
        if self.rows.pins is not None:
            found[:] = self.rows.pins
        for position, replicate in enumerate(active.host.tolist()):
            if replicate in unpriced:
                found[position] = np.concatenate([to_host(own.current[replicate, :]) for own in nearest])
                if self.limits.hold_for(np.bincount(found[position, self.free], minlength=centers.shape[1])):
                    histories.pop(replicate, None)
                    continue
            scanner = Scanner(self.rows, centers[replicate, ...], self._frame, self._originals)
            self._originals = scanner.originals
            histories[replicate] = self._next(scanner, histories.get(replicate), last or not self.provisional)
            found[position, self.free] = histories[replicate].standing.labels
        for piece, own in zip(self.rows.blocks.slices, labels, strict=True):
            own.store(active, move_like(np.ascontiguousarray(found[:, piece]), centers))
        if update is not None:
            for block, own in zip(self.rows.blocks, labels, strict=True):
                update.move(block, own, active)

    def _next(self, scanner: Scanner, past: _History | None, prove: bool) -> _History:
        free, limits, n = self.free, self.limits, len(self.free)
        if past is None:
            aim = _BEST if prove else _ROUGH
            return _History(improve(scanner, free, _start(scanner, free, limits), limits, aim), n, 1)
        start, found, centers = past.standing, None, to_host(scanner.centers).copy()
        if past.best_for is not None and np.array_equal(centers, past.best_for):
            return past
        if past.moved == n and self.provisional:  # the first move of the centres outdates the prices
            # In order of their clusters, so that the sample has its share of each.
            by_cluster = free[np.argsort(start.labels, kind="stable")]
            start = start._replace(prices=_sample_prices(scanner, by_cluster, limits))
        if not prove:
            found = self._near_boundaries(scanner, start, past)
        # Unless labels that stay the same are the best, the fit would only seem to have ended.
        if proved := found is None or np.array_equal(found.labels, start.labels):
            found = improve(scanner, free, found or start, limits, _BEST)
        moved = int(np.count_nonzero(found.labels != start.labels))
        return _History(found, moved, past.passes + 1, centers if proved else None)

    def _near_boundaries(self, scanner: Scanner, start: Standing, past: _History) -> Standing:
        labels, leads, n = start.labels.copy(), start.leads.copy(), len(self.free)
        turns = min(_MOST_TURNS, max(2, n // _LEAST_TURN))
        wanted = min(n - 1, max(_SAY_PER_MOVE * past.moved, n // turns))
        say = _nearest_a_boundary(start, wanted)
        say[past.passes % turns :: turns] = True
        limits = self.limits.less(np.bincount(labels[~say], minlength=len(start.prices)))
        part = start._replace(labels=labels[say], leads=leads[say])
        aim = _ROUGH if past.passes == 1 else _BETTER
        labels[say], prices, leads[say], drift = improve(scanner, self.free[say], part, limits, aim)
        return Standing(labels, prices, leads, drift)


def _nearest_a_boundary(standing: Standing, count: int) -> np.ndarray:
    """A mask, by leads over their cluster's mean: a wide one has long leads, but its boundaries move far."""
    labels, leads = standing.labels, standing.leads
    sums = np.bincount(labels, np.where(leads < np.inf, leads, 0))
    relative = leads * (np.bincount(labels) / np.where(sums > 0, sums, 1)).take(labels)
    return relative <= np.partition(relative, count)[count]


def _start(scanner: Scanner, listed: np.ndarray, limits: Limits) -> Standing:
    prices = _sample_prices(scanner, listed, limits)
    return Standing(limits.any_labels(len(listed)), prices, np.zeros(len(listed)), np.ptp(prices) or np.inf)


def _sample_prices(scanner: Scanner, listed: np.ndarray, limits: Limits) -> np.ndarray:
    """Those that suit a sample of the `listed` rows, if it has a few for each cluster."""
    sample, k = np.sort(listed[one_in(_SAMPLE_STRIDE, len(listed))]), len(limits.least)
    if len(sample) < max(3 * k, 256):
        return np.zeros(k)
    limits = limits.scaled(len(sample), len(listed))
    return improve(scanner, sample, _start(scanner, sample, limits), limits, _PRICES).prices
