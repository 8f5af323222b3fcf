"""A contingency table for each sample of a batch: counted together on the device, then held on the host."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from xclust._backends import Array, guest, namespace, tiles, to_host
from xclust._kernels.counts.portable import (
    cell_keys,
    count_sample_cells,
    distinct_index,
    distinct_totals,
    total_by_index,
)
from xclust.metrics._tables.cells import SparseCells, suits_dense
from xclust.metrics._tables.labels import Labels, is_among
from xclust.metrics._tables.table import Sizes, Table

CLASSES, CLUSTERS, CELLS = range(3)  # the three ways in which a table groups its rows


@dataclass(frozen=True, eq=False)
class SampleTables:
    """The tables of `count` samples, as the blocks along the diagonal of one table.

    So a class or a cluster belongs to one sample. `owners` has that sample for each class, each cluster and
    each cell, and `background_sizes` the rows of the background in each cluster.
    """

    count: int
    cells: SparseCells
    owners: tuple[np.ndarray, np.ndarray, np.ndarray]
    background_sizes: np.ndarray

    @cached_property
    def sizes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows in each class, each cluster and each cell."""
        sizes = self.cells.sizes
        return self.cells.totals(CLASSES, sizes), self.cells.totals(CLUSTERS, sizes), sizes

    @cached_property
    def n(self) -> np.ndarray:
        return total_by_index(self.owners[CLASSES], self.count, self.sizes[CLASSES])

    @cached_property
    def scored(self) -> np.ndarray:
        """The samples that have rows. `pairs_within` and `tables` are of these alone."""
        return np.flatnonzero(self.n)

    def pairs_within(self, grouping: int) -> list[int]:
        """For each sample, the pairs of rows that share a class, a cluster or a cell."""
        sizes = self.sizes[grouping]
        if self.n.max(initial=0) > 2**31:  # its pairs could overflow int64
            sizes = sizes.astype(object)
        starts = np.searchsorted(self.owners[grouping], self.scored)
        return (np.add.reduceat(sizes * (sizes - 1), starts) // 2).tolist()

    @cached_property
    def distinct_sizes(self) -> list[list[Sizes]]:
        """The `Sizes` of each sample's classes, clusters and cells."""
        found, width = [], int(self.n.max()) + 1
        for owners, sizes in zip(self.owners, self.sizes, strict=True):
            keys, repeats = distinct_totals(owners * width + sizes, self.count * width)
            samples, values = _split(keys, width)
            found.append([Sizes(values[own], repeats[own]) for own in self._slices(samples)])
        return found

    def tables(self) -> Iterator[Table]:
        """Each sample's own table. Its labels are only numbers that tell its groups apart."""
        rows, columns = self.cells.index
        numbers = np.arange(max(self.cells.shape))
        for place, (classes, clusters, own) in enumerate(zip(*map(self._slices, self.owners), strict=True)):
            margins = self.sizes[CLASSES][classes], self.sizes[CLUSTERS][clusters]
            index = rows[own] - classes.start, columns[own] - clusters.start
            cells = SparseCells(index, self.cells.sizes[own], (len(margins[0]), len(margins[1])))
            background = self.background_sizes[clusters]
            yield _SampleTable(
                numbers[classes], numbers[clusters], cells, background, batch=self, place=place, own=margins
            )

    def _slices(self, owners: np.ndarray) -> list[slice]:
        starts = np.searchsorted(owners, self.scored).tolist()
        return [slice(*ends) for ends in pairwise([*starts, len(owners)])]


@dataclass(frozen=True, eq=False, kw_only=True)
class _SampleTable(Table):
    """A table whose sizes were found for its whole batch at once."""

    batch: SampleTables = field(repr=False)
    place: int
    own: tuple[np.ndarray, np.ndarray]

    @cached_property
    def margins(self) -> tuple[np.ndarray, np.ndarray]:
        return self.own

    @cached_property
    def class_sizes(self) -> Sizes:
        return self.batch.distinct_sizes[CLASSES][self.place]

    @cached_property
    def cluster_sizes(self) -> Sizes:
        return self.batch.distinct_sizes[CLUSTERS][self.place]

    @cached_property
    def cell_sizes(self) -> Sizes:
        return self.batch.distinct_sizes[CELLS][self.place]


def tabulate_samples(
    true: Labels, pred: Labels, ignore_index: Any, background: Any
) -> Iterator[tuple[int, SampleTables]]:
    """The tables of the samples along the first axis, a run at a time, with each run's first sample."""
    count, total = true.shape[0], true.ids.shape[0]
    if not total:
        return
    xp, spans = namespace(true.ids), (true.span, pred.span)
    dense = suits_dense((count * len(true.span), len(pred.span)), total)
    with guest(true.ids):
        first, second = (xp.reshape(labels.ids, (count, -1)) for labels in (true, pred))
    for run in [slice(0, count)] if dense else tiles(count, total // count, first):
        with guest(first):
            cells = (_scattered if dense else _sorted)(first[run, :], second[run, :], *spans)
        yield run.start, _join(run.stop - run.start, cells, true, pred, ignore_index, background)


def _scattered(first: Array, second: Array, rows: range, columns: range) -> tuple[np.ndarray, ...]:
    """The sample, the flat position and the size of each occupied cell, in order."""
    counts = to_host(count_sample_cells(first, second, rows, columns))
    occupied = np.flatnonzero(counts > 0)
    return *_split(occupied, len(rows) * len(columns)), counts[occupied]


def _sorted(first: Array, second: Array, rows: range, columns: range) -> tuple[np.ndarray, ...]:
    """Find the same cells by sorting, so that memory follows the rows and not the range of the ids."""
    xp, (count, n) = namespace(first), first.shape
    keys = xp.sort(cell_keys(first, second, rows, columns), axis=1, stable=False)
    leading = xp.ones((count, 1), dtype=xp.bool, device=keys.device)
    starts = xp.nonzero(xp.reshape(xp.concat([leading, keys[:, 1:] != keys[:, :-1]], axis=1), (-1,)))[0]
    starts, positions = to_host(xp.stack([starts, xp.reshape(keys, (-1,))[starts]]))
    return starts // n, positions, np.diff(starts, append=count * n)


def _split(keys: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The result of `np.divmod`, which is slower."""
    quotients = keys // width
    return quotients, keys - quotients * width


def _join(
    count: int, cells: tuple[np.ndarray, ...], true: Labels, pred: Labels, ignore_index: Any, background: Any
) -> SampleTables:
    """The tables of these cells, without the ignored classes and with the background set aside."""
    samples, positions, sizes = cells
    height, width = len(true.span), len(pred.span)
    classes, clusters = _split(positions, width)
    classes_of_all, clusters_of_all = samples * height + classes, samples * width + clusters
    behind = behind_sizes = sizes[:0]
    if ignore_index is not None or background is not None:
        offsets, index = distinct_index(classes, height)
        ignored, set_aside = (is_among(true.decode(offsets), each) for each in (ignore_index, background))
        is_behind, kept = (set_aside & ~ignored)[index], ~(set_aside | ignored)[index]
        behind, behind_sizes = clusters_of_all[is_behind], sizes[is_behind]
        samples, sizes = samples[kept], sizes[kept]
        classes_of_all, clusters_of_all = classes_of_all[kept], clusters_of_all[kept]
    classes, rows = distinct_index(classes_of_all, count * height)
    clusters, columns = distinct_index(clusters_of_all, count * width)
    meets = np.isin(behind, clusters)  # a cluster of background alone overlaps no class
    return SampleTables(
        count,
        SparseCells((rows, columns), sizes, (len(classes), len(clusters))),
        (classes // height, clusters // width, samples),
        total_by_index(np.searchsorted(clusters, behind[meets]), len(clusters), behind_sizes[meets]),
    )
