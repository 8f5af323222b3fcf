"""The pass over all pairs for several labellings at once, defined in the Array API."""

import math

import numpy as np

from xclust._backends import Array, chunks, move_like, namespace, put
from xclust._kernels.pairs.points import OrderedRows, Overlay
from xclust._kernels.pairs.portable import distances_between, read, tile_side


class _Block:
    """Consecutive rows, and the clusters of any labelling that have one of them."""

    def __init__(self, points: OrderedRows, rows: slice, clusters: np.ndarray) -> None:
        self.values = read(points, rows)
        self.clusters = move_like(clusters.T, self.values)  # (labellings, rows)
        present, first = np.unique(clusters, return_index=True)
        self.present = move_like(present, self.values)
        self.labelling = move_like(first % clusters.shape[1], self.values)

    def add_sums(self, distances: Array, sums: Array) -> None:
        """Add the rows of `distances`, which are this block's, to the rows of `sums` for their clusters."""
        xp = namespace(sums)
        members = xp.take(self.clusters, self.labelling, axis=0) == self.present[:, None]
        put(
            sums,
            self.present,
            xp.take(sums, self.present, axis=0) + xp.astype(members, sums.dtype) @ distances,
        )


def reduce_pairs(points: OrderedRows, overlay: Overlay) -> tuple[Array, Array]:
    """Each row's own sum and least other mean, as (labellings, rows in the order of `points`)."""
    xp, cells = namespace(points.x), points.codes
    blocks = [
        _Block(points, rows, overlay.clusters[cells[rows]])
        for rows in chunks(len(cells), tile_side(points.x))
    ]
    sizes = move_like(overlay.sizes.astype(np.float64), points.x)[:, None]
    every = xp.arange(sizes.shape[0], device=sizes.device)[:, None]
    own, nearest = [], []
    for block in blocks:
        sums = xp.zeros((sizes.shape[0], block.values.shape[0]), dtype=xp.float64, device=sizes.device)
        for other in blocks:
            other.add_sums(distances_between(other.values, block.values, points), sums)
        own.append(xp.take_along_axis(sums, block.clusters, axis=0))
        means = sums / sizes
        least = [
            xp.min(xp.where(every[span, :] == block.clusters[index, :], math.inf, means[span, :]), axis=0)
            for index, span in enumerate(overlay.spans)
        ]
        nearest.append(xp.stack(least))
    return xp.concat(own, axis=1), xp.concat(nearest, axis=1)
