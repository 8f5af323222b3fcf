"""Assigners, which give each row a label from the centres."""

import math
from typing import Protocol

import numpy as np

from xclust._backends import Array
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.nearest import Nearest
from xclust._kernels.state import Assignment, Frame
from xclust._kmeans.lloyd.run import Run
from xclust._kmeans.rows.rows import Rows, column_sizes
from xclust._kmeans.rows.survey import Survey


class Listener(Protocol):
    def move(self, block: Block, labels: Assignment, active: Active) -> None:
        """Hear of a block's new labels while the block is on the device. An `Update` does."""


class _Costs:
    """Takes the rows' costs in the pass that labels them."""

    def __init__(self, rows: Rows, centers: Array) -> None:
        self._row_costs, self._centers = rows.distance.row_costs(rows.path), centers
        self.parts: list[Array] = []

    def move(self, block: Block, labels: Assignment, active: Active) -> None:
        self.parts.append(self._row_costs(block, self._centers, labels.current, active)[0, :])


class Assigner:
    """Gives each row its nearest centre. It keeps the searches of the blocks that stay, from run to run."""

    provisional = False  # a pass may depend on those before it, and only the `last` has the best labels

    def __init__(self, rows: Rows, survey: Survey | None = None) -> None:
        self.rows, self.survey, self._reach = rows, survey or Survey(rows), rows.largest
        self._searches: dict[int, Nearest] = {}

    @property
    def frame(self) -> Frame:
        return Frame(self.survey.origin, 2.0 ** -(math.frexp(self._reach)[1] + 1), self.survey.spread)

    def allow_for(self, centers: Array, name: str) -> None:
        """Check centres that did not come from the rows, and widen the frame to hold them."""
        largest = column_sizes(self.rows.xp.reshape(centers, (-1, self.rows.d)), name).max()
        if largest > self._reach:
            self._reach = largest
            self._searches.clear()

    def blank(self, replicates: int, *, many_passes: bool) -> list[Assignment]:
        """Labels for each block, before the first pass."""
        pieces = self.rows.blocks.slices
        may_cache = many_passes and len(pieces) == 1
        return [Assignment.blank(self.rows.like, replicates, p.stop - p.start, may_cache) for p in pieces]

    def assign(
        self, centers: Array, active: Active, labels: list[Assignment], update: Listener | None = None,
        *, last: bool = False,
    ) -> None:  # fmt: skip
        """One pass over the rows. After the `last`, these centres will not move."""
        frame = self.frame  # which every rank must ask for, even one with no block
        for index, (block, own) in enumerate(zip(self.rows.blocks, labels, strict=True)):
            search = self._searches.get(index) or self.rows.distance.new_search(self.rows.path, block, frame)
            if index < self.rows.blocks.resident:
                self._searches[index] = search
            search.assign(centers, active, own)
            if update is not None:
                update.move(block, own, active)

    def labelled(self, centers: Array, listener: Listener | None = None) -> Run:
        """One pass that labels the rows by fixed (replicates, k, d) `centers`."""
        run = Run(self.rows, centers, self.blank(centers.shape[0], many_passes=False))
        self.assign(centers, Active(np.arange(centers.shape[0]), centers), run.labels, listener, last=True)
        return run

    def nearest(self, centers: Array) -> Run:
        """One pass that labels the rows by fixed (k, d) `centers`."""
        return self.labelled(centers[None, ...])

    def labels_and_costs(self, centers: Array) -> tuple[Array, Array]:
        """Each row's label and unweighted cost under (k, d) `centers`, from one reading of the rows."""
        costs = _Costs(self.rows, centers[None, ...])
        return self.labelled(centers[None, ...], costs).labels_of(), self.rows.join(costs.parts)
