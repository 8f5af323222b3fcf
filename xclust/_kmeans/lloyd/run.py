"""The centres and labels of a fit's replicates."""

from collections.abc import Iterator

import numpy as np

from xclust._backends import Array, ordered_sum, to_host
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.state import Assignment
from xclust._kmeans.rows.rows import Rows


class Run:
    """(replicates, k, d) float64 `centers`, and each block's `labels`."""

    def __init__(self, rows: Rows, centers: Array, labels: list[Assignment]) -> None:
        self.rows, self.centers, self.labels = rows, centers, labels
        self.n_iter, self.converged = np.zeros(centers.shape[0], np.int64), np.zeros(centers.shape[0], bool)

    def labels_of(self, replicate: int = 0) -> Array:
        """One replicate's (n,) int64 labels."""
        xp = self.rows.xp
        return xp.astype(self.rows.join([own.current[replicate, :] for own in self.labels]), xp.int64)

    def one_pass_ago(self) -> "Run":
        """The same centres, with the labels from before the last pass."""
        return Run(self.rows, self.centers, [Assignment(own.previous, None, False) for own in self.labels])

    def _costs(self, active: Active) -> Iterator[tuple[Block, Array]]:
        row_costs = self.rows.distance.row_costs(self.rows.path)
        for block, own in zip(self.rows.blocks, self.labels, strict=True):
            yield block, row_costs(block, self.centers, own.current, active)

    def costs(self, active: Active) -> Array:
        """Each row's unweighted cost in each active replicate."""
        parts = [costs for _, costs in self._costs(active)]
        return self.rows.join(parts) if parts else self.centers[: len(active), 0, :0]

    def costs_of(self, replicate: int = 0) -> Array:
        """Each row's unweighted cost in one replicate."""
        only = Active(np.array([replicate]), self.centers)
        return self.rows.join([costs[0, :] for _, costs in self._costs(only)])

    def inertias(self, active: Active) -> np.ndarray:
        """The inertia of each active replicate, with the costs of only one block held at a time."""
        xp = self.rows.xp
        totals = xp.zeros(len(active), dtype=xp.float64, device=self.centers.device)
        for block, costs in self._costs(active):
            totals += ordered_sum(costs if block.weights is None else costs * block.own_weights(active))
        return to_host(self.rows.shards.total(totals)) * self.rows.inertia_unit
