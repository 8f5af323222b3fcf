"""Labelled rows with the mean and the weight of each cluster, which is what merges and moves work on."""

from collections.abc import Iterable, Iterator

import numpy as np

from xclust._backends import Array, move_like, namespace, pick, sum_by_label, to_host
from xclust._data.segments import Active
from xclust._kernels.counts.portable import total_by_index
from xclust._kernels.state import Assignment
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.lloyd.iteration import update_for
from xclust._kmeans.rows.distances import distance_named


class Clusters:
    """Each replicate's clusters. The (replicates, k, d) `means` are plain means under every distance."""

    def __init__(self, assigner: Assigner, means: Array, *, many_passes: bool = False) -> None:
        self.assigner, self.rows, self.means = assigner, assigner.rows, means
        self.all = Active(np.arange(means.shape[0]), means)
        self.labels = assigner.blank(means.shape[0], many_passes=many_passes)
        self._update = update_for(assigner.survey, means, distance_named("euclidean"))

    def gather_nearest(self) -> None:
        """Give each row to its nearest mean, and move the means."""
        self.assigner.assign(self.means, self.all, self.labels, self._update)
        self._update.recenter(self.means, self.all, self.rows.shards.total)

    def relabel(self, labels: Iterable[Array]) -> None:
        """Take each block's (replicates, rows) int32 `labels`, and move the means."""
        for block, own, new in zip(self.rows.blocks, self.labels, labels, strict=True):
            own.store(self.all, new)
            self._update.move(block, own, self.all)
        self._update.recenter(self.means, self.all, self.rows.shards.total)

    def weights(self) -> np.ndarray:
        """The (replicates, k) weights of the clusters over all ranks, on the host."""
        rows, xp, (replicates, k, _) = self.rows, self.rows.xp, self.means.shape
        totals = xp.zeros(replicates * k, dtype=xp.float64, device=self.means.device)
        for piece, own in zip(rows.blocks.slices, self.labels, strict=True):
            cells = _cells(own.current, k)
            if rows.weights is None:
                totals += xp.astype(total_by_index(cells, replicates * k), xp.float64)
                continue
            weights = xp.reshape(rows.weights[piece], (-1, own.current.shape[1]))
            weights = xp.reshape(xp.broadcast_to(weights, own.current.shape), (-1, 1))
            totals += sum_by_label(weights, cells, replicates * k)[:, 0]
        return to_host(rows.shards.total(totals)).reshape(replicates, k)


def renumbered(labels: list[Assignment], numbers: np.ndarray) -> Iterator[Array]:
    """Each block's labels, once the clusters have these (replicates, k) `numbers`."""
    for own in labels:
        table = move_like(numbers.astype(np.int32).ravel(), own.current)
        yield namespace(table).reshape(pick(table, _cells(own.current, numbers.shape[1])), own.current.shape)


def _cells(labels: Array, k: int) -> Array:
    """(replicates, rows) `labels` as one vector, with the clusters numbered on through the replicates."""
    xp = namespace(labels)
    return xp.reshape(labels + xp.arange(labels.shape[0], device=labels.device)[:, None] * k, (-1,))
