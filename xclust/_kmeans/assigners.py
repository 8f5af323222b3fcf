"""Labels from centres."""

import math

import numpy as np

from xclust._backends import Array
from xclust._data.segments import Active
from xclust._kernels.nearest import Nearest
from xclust._kernels.state import Assignment, Frame
from xclust._kernels.update import Update
from xclust._kmeans.rows import Rows, column_sizes
from xclust._kmeans.run import Run
from xclust._kmeans.survey import Survey


class Assigner:
    """Gives each row its nearest centre. It keeps the searches of the blocks that stay, from run to run."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.survey, self._reach = rows, Survey(rows), rows.largest
        self._searches: dict[int, Nearest] = {}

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
        self, centers: Array, active: Active, labels: list[Assignment], update: Update | None = None
    ) -> None:
        """One pass over the rows. `update` hears of each block's labels while the block is on the device."""
        frame = Frame(self.survey.origin, 2.0 ** -(math.frexp(self._reach)[1] + 1), self.survey.spread)
        for index, (block, own) in enumerate(zip(self.rows.blocks, labels, strict=True)):
            search = self._searches.get(index) or self.rows.distance.new_search(self.rows.path, block, frame)
            if index < self.rows.blocks.resident:
                self._searches[index] = search
            search.assign(centers, active, own)
            if update is not None:
                update.move(block, own, active)

    def nearest(self, centers: Array) -> Run:
        """One pass that labels the rows by fixed (k, d) `centers`."""
        run = Run(self.rows, centers[None, ...], self.blank(1, many_passes=False))
        self.assign(run.centers, Active(np.arange(1), centers), run.labels)
        return run
