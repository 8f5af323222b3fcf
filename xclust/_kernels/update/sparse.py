"""Centres from the labels of sparse rows, which are all in one block.

Adding up a cluster anew costs about as much as dividing its sums. So none are kept: they would be as large as
the centres, once for each limb. They are those of `FloatSums`, and so are the centres.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xclust._backends import tiles
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._data.sparse import sparse_points
from xclust._inputs.sparse import for_each_value, sparse_tiles
from xclust._kernels.state import Assignment, Precision, Rule, Step
from xclust._kernels.update.portable import FloatSums


class Changed(NamedTuple):
    """The clusters that rows have joined or left. The rows of the i-th are `rows[edges[i]:edges[i + 1]]`."""

    clusters: np.ndarray
    edges: np.ndarray
    rows: np.ndarray


class Sums:
    def __init__(self, centers: np.ndarray, precision: Precision, rule: Rule) -> None:
        self.precision, self.grid, self.rule = precision, precision.grid(), rule

    def move(self, block: Block, labels: Assignment, active: Active) -> None:
        self.block, self.labels, n = block, labels, block.x.shape[0]
        self.weights = np.ones(n) if block.weights is None else block.weights

    def recenter(self, centers: np.ndarray, active: Active, total: Callable[[np.ndarray], object]) -> Step:
        k, counted = centers.shape[1], np.flatnonzero(self.weights)
        shifts = np.empty((len(active), k))
        for position, replicate in enumerate(active.host):
            new, old = self.labels.current[replicate, counted], self.labels.previous[replicate, counted]
            sizes, changed = np.bincount(new, minlength=k), np.zeros(k + 1, bool)  # the last is for label -1
            changed[new[new != old]] = changed[old[new != old]] = True
            clusters, members = np.flatnonzero(changed[:k] & (sizes > 0)), np.flatnonzero(changed[new])
            rows, edges = counted[members[np.argsort(new[members])]], np.cumsum(np.append(0, sizes[clusters]))
            shifts[position] = np.where(sizes > 0, 0.0, -1.0)
            shifts[position, clusters] = self.renew(centers[replicate], Changed(clusters, edges, rows))
        return Step(lambda: shifts)

    def renew(self, centers: np.ndarray, changed: Changed) -> np.ndarray:
        """Replace the changed ones of (k, d) `centers`, and return their squared shifts."""
        shifts = np.empty(len(changed.clusters))
        for group in tiles(len(shifts), self.grid.limbs * centers.shape[1], centers):
            own, edges = centers[None, changed.clusters[group]], changed.edges[group.start : group.stop + 1]
            rows, places = changed.rows[edges[0] : edges[-1]], np.repeat(range(own.shape[1]), np.diff(edges))
            update = FloatSums(own, self.precision, self.rule)
            for tile in sparse_tiles(len(rows), self.block.x.matrix):
                self._add(update.sums[0], rows[tile], places[tile])
            shifts[group] = update.recenter(own, Active(np.arange(1), own), lambda sums: sums).shifts()[0]
            centers[changed.clusters[group]] = own[0]
        return shifts

    def _add(self, sums: np.ndarray, rows: np.ndarray, places: np.ndarray) -> None:
        """Add the rows' `FloatSums._terms` to the (clusters, limbs, d + 2) `sums` at their `places`."""
        points, weights, grid, width = (
            sparse_points(self.block, rows),
            self.weights[rows],
            self.grid,
            sums.shape[2],
        )
        firsts = places * grid.limbs * width
        cells = np.concatenate([for_each_value(points, firsts) + points.indices, firsts + width - 2])
        rest = np.concatenate([points.data * for_each_value(points, weights), 2.0**grid.top * weights])
        rest *= 2.0**grid.exponent
        for limb in range(grid.limbs):
            np.add.at(sums.ravel(), cells + limb * width, whole := np.rint(rest))
            rest = (rest - whole) * 2.0**grid.bits
        sums[places, 0, -1] = 1  # only whether there are any rows matters
