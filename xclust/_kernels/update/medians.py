"""Centres for cityblock distance, in the Array API."""

from collections.abc import Callable

import numpy as np

from xclust._backends import Array, namespace, pick, tiles, to_float64, to_host
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.state import Assignment, Precision, Rule, Step


class Medians:
    """Weighted medians of the clusters that changed. Medians do not add, so all rows must be in one block."""

    def __init__(self, centers: Array, precision: Precision, rule: Rule) -> None:
        self.precision = precision

    def move(self, block: Block, labels: Assignment, active: Active) -> None:
        self.block, self.labels = block, labels

    def recenter(self, centers: Array, active: Active, total: Callable[[Array], Array]) -> Step:
        xp = namespace(centers)
        shifts = np.zeros((len(active), centers.shape[1]))
        counted = slice(None) if self.block.weights is None else to_host(self.block.weights) > 0
        for position, replicate in enumerate(active.host.tolist()):
            new, old = (
                to_host(labels[replicate, :]) for labels in (self.labels.current, self.labels.previous)
            )
            rows, new, old = np.arange(len(new))[counted], new[counted], old[counted]
            sizes = np.bincount(new, minlength=centers.shape[1])
            members = np.split(rows[np.argsort(new, kind="stable")], np.cumsum(sizes)[:-1])
            before = xp.asarray(centers[replicate, ...], copy=True)
            for cluster in np.union1d(new[new != old], old[new != old]).tolist():
                if cluster >= 0 and sizes[cluster]:
                    centers[replicate, cluster, :] = self._median(members[cluster])
            moved = to_host(xp.sum((centers[replicate, ...] - before) ** 2, axis=1))
            shifts[position] = np.where(sizes > 0, moved, -1.0)
        return Step(lambda: shifts)

    def _median(self, rows: np.ndarray) -> Array:
        x = self.block.x
        columns = (to_float64(pick(x[:, span], rows)) for span in tiles(x.shape[1], len(rows), x))
        parts = [self._column_medians(values, rows) for values in columns]
        xp = namespace(parts[0])
        median = xp.concat(parts)
        return xp.astype(xp.astype(median, xp.float32), xp.float64) if self.precision.single else median

    def _column_medians(self, values: Array, rows: np.ndarray) -> Array:
        xp = namespace(values)
        if self.block.weights is None:
            ordered = xp.sort(values, axis=0, stable=False)
            return (ordered[(len(rows) - 1) // 2, :] + ordered[len(rows) // 2, :]) / 2
        # Whole-number weights make the running sums exact, so an even split is seen as one.
        weights = pick(self.block.weights, rows)
        exponent = 61 - len(rows).bit_length() - int(np.frexp(float(xp.max(weights)))[1])
        whole = xp.astype(weights * 2.0**exponent, xp.int64)
        order = xp.argsort(values, axis=0, stable=False)
        running = xp.cumulative_sum(xp.reshape(pick(whole, xp.reshape(order, (-1,))), order.shape), axis=0)
        lower = xp.count_nonzero(2 * running < running[-1, :], axis=0)
        upper = xp.count_nonzero(2 * running <= running[-1, :], axis=0)
        middle = xp.take_along_axis(order, xp.stack([lower, upper]), axis=0)
        return xp.mean(xp.take_along_axis(values, middle, axis=0), axis=0)
