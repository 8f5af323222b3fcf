"""Rows whose clusters are known."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from xclust._backends import Array, move_like, namespace, pick
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.state import Assignment, Rule
from xclust._kmeans.lloyd.assigners import Assigner, Listener
from xclust._kmeans.lloyd.iteration import update_for
from xclust._kmeans.rows.survey import Survey


@dataclass(kw_only=True)
class _Overruled(Assignment):
    """Labels after the pins. A search relies on the labels that it left, so it has its own."""

    nearest: Assignment


class Pinned(Assigner):
    """Gives a pinned row its cluster, and any other what `inner` does."""

    def __init__(self, inner: Assigner, pins: np.ndarray) -> None:
        super().__init__(inner.rows, inner.survey)
        self.inner = inner
        self._pins = [move_like(pins[piece], self.rows.like) for piece in self.rows.blocks.slices]

    def blank(self, replicates: int, *, many_passes: bool) -> list[Assignment]:
        pairs = (
            super().blank(replicates, many_passes=False),
            self.inner.blank(replicates, many_passes=many_passes),
        )
        return [
            _Overruled(own.current, own.previous, False, nearest=nearest)
            for own, nearest in zip(*pairs, strict=True)
        ]

    def assign(
        self, centers: Array, active: Active, labels: list[Assignment], update: Listener | None = None,
        *, last: bool = False,
    ) -> None:  # fmt: skip
        overrule = _Overrule(zip(self._pins, labels, strict=True), update)
        nearest = [cast(_Overruled, own).nearest for own in labels]
        self.inner.assign(centers, active, nearest, overrule, last=last)


class _Overrule(NamedTuple):
    """Applies each block's pins while the block is on the device."""

    blocks: Iterator[tuple[Array, Assignment]]
    update: Listener | None

    def move(self, block: Block, labels: Assignment, active: Active) -> None:
        pins, own = next(self.blocks)
        own.store(active, namespace(pins).where(pins >= 0, pins, active.of(labels.current)))
        if self.update is not None:
            self.update.move(block, own, active)


def anchors_of(survey: Survey, pins: np.ndarray, k: int) -> tuple[np.ndarray, Array]:
    """The clusters whose pinned rows have a centre, and those centres."""
    rows = survey.rows
    centers = rows.xp.zeros((1, k + 1, rows.d), dtype=rows.like.dtype, device=rows.like.device)
    update, only = update_for(survey, centers), Active(np.zeros(1, np.int64), centers)
    for piece, block in zip(rows.blocks.slices, rows.blocks, strict=True):
        labels = Assignment.blank(centers, 1, piece.stop - piece.start)
        labels.store(only, pins[None, piece] % (k + 1))  # the free rows make one more cluster
        update.move(block, labels, only)
    shifts = update.recenter(centers, only, rows.shards.total).shifts()[0, :k]
    # Directions that cancel leave their centre at zero.
    clusters = np.flatnonzero(shifts > 0 if rows.distance.rule == Rule.UNIT_MEAN else shifts >= 0)
    return clusters, pick(centers[0, ...], clusters)
