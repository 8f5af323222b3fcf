"""The counts behind every external score."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from xclust._backends import Array, as_array, guest, move_like, namespace, to_host
from xclust._kernels.counts import count_cells, integer_range
from xclust._kernels.counts.portable import distinct_index, distinct_totals
from xclust.metrics._tables.cells import Cells, DenseCells, SparseCells, cells_at, count_occupied, suits_dense
from xclust.metrics._tables.labels import check_ignore_index, is_among, read_pair, unite_names

_SCORED_ON_HOST = 1 << 14  # cells: the host scores fewer in less time than a GPU's waits would take


class UndefinedScoreError(ValueError):
    """The input is valid, but this score has no value for it."""


class Sizes(NamedTuple):
    """The distinct sizes of some groups of rows, and how many groups have each, on the host.

    n rows allow at most sqrt(2n) distinct sizes, so this is small however large the table is.
    """

    values: np.ndarray
    repeats: np.ndarray

    @classmethod
    def of(cls, sizes: Array) -> "Sizes":
        xp = namespace(sizes)
        with guest(sizes):
            flat = xp.reshape(sizes, (-1,))
            if flat.shape[0] <= 1 << 12:
                flat, xp = to_host(flat), np
            found = distinct_totals(flat, integer_range(flat).stop)
            values, repeats = to_host(xp.stack(found))
        return cls(values[values > 0], repeats[values > 0])

    @property
    def groups(self) -> int:
        return int(self.repeats.sum())


@dataclass(frozen=True, eq=False)
class Table:
    """Rows counted by class and cluster. The labels are on the host, in order, and each has a row.

    `background_sizes` has the further rows of each cluster that only its unions count; see `foreground`.
    """

    classes: np.ndarray
    clusters: np.ndarray
    cells: Cells
    background_sizes: np.ndarray | None = None

    @cached_property
    def margins(self) -> tuple[np.ndarray, np.ndarray]:
        """The size of each class and of each cluster, on the host."""
        sizes = self.cells.sizes
        with guest(sizes):
            both = to_host(namespace(sizes).concat([self.cells.totals(axis, sizes) for axis in (0, 1)]))
        return both[: len(self.classes)], both[len(self.classes) :]

    @cached_property
    def cluster_extents(self) -> np.ndarray:
        """The size of each cluster with its rows of the background."""
        return self.margins[1] if self.background_sizes is None else self.margins[1] + self.background_sizes

    @cached_property
    def n(self) -> int:
        return int(self.margins[0].sum())

    @cached_property
    def class_sizes(self) -> Sizes:
        return Sizes.of(self.margins[0])

    @cached_property
    def cluster_sizes(self) -> Sizes:
        return Sizes.of(self.margins[1])

    @cached_property
    def cell_sizes(self) -> Sizes:
        return Sizes.of(self.cells.sizes)

    def require_rows(self) -> None:
        if self.n == 0:
            raise UndefinedScoreError(
                "there are no rows to score: labels_true is empty, or all of it equals ignore_index "
                "or background"
            )

    def crop(self, axis: int, keep: np.ndarray) -> "Table":
        """The table of only the classes (axis 0) or clusters (axis 1) where `keep` is true."""
        if keep.all():
            return self
        names = [self.classes, self.clusters]
        names[axis] = names[axis][keep]
        with guest(self.cells.sizes):
            return Table(names[0], names[1], self.cells.crop(axis, move_like(keep, self.cells.sizes)))

    def trimmed(self, ignore_index: Any = None) -> "Table":
        """This table without the classes in `ignore_index`, and the labels that then have no row."""
        table = self if ignore_index is None else self.crop(0, ~is_among(self.classes, ignore_index))
        class_sizes, cluster_sizes = table.margins
        return table.crop(0, class_sizes > 0).crop(1, cluster_sizes > 0)

    def foreground(self, background: Any) -> "Table":
        """The table to score, without the classes in `background`. Cropping or adding it would lose them."""
        if background is None:
            return self
        table = self.crop(0, ~is_among(self.classes, background))
        kept = table.margins[1] > 0
        return replace(table.crop(1, kept), background_sizes=(self.margins[1] - table.margins[1])[kept])

    def moved_like(self, like: Array) -> "Table":
        """This table, with its occupied cells in the library and on the device of `like`."""
        with guest(self.cells.sizes):
            cells = self.cells.sparse()
        with guest(like):
            rows, columns, sizes = (move_like(array, like) for array in (*cells.index, cells.sizes))
        return Table(self.classes, self.clusters, SparseCells((rows, columns), sizes, cells.shape))

    def plus(self, other: "Table") -> "Table":
        """The table of the rows of both, on this one's device."""
        like = self.cells.sizes
        if not len(self.classes) or not len(other.classes):
            return other.moved_like(like) if len(other.classes) else self
        classes, *rows = unite_names(self.classes, other.classes, "labels_true")
        clusters, *columns = unite_names(self.clusters, other.clusters, "labels_pred")
        xp, keys, sizes = namespace(like), [], []
        with guest(like):
            for table, row, column in zip((self, other), rows, columns, strict=True):
                cells = table.moved_like(like).cells
                first_key = cells.spread(0, move_like(row * len(clusters), like))
                keys.append(first_key + cells.spread(1, move_like(column, like)))
                sizes.append(cells.sizes)
            shape = len(classes), len(clusters)
            found = distinct_totals(xp.concat(keys), shape[0] * shape[1], xp.concat(sizes))
            return Table(classes, clusters, cells_at(*found, shape))


def table_of_cells(classes: Array, clusters: Array, sizes: Array) -> Table:
    """The table with these int64 labels and positive counts, in which a pair of labels may repeat."""
    classes, clusters, sizes = map(as_array, (classes, clusters, sizes))
    with guest(sizes):
        (classes, rows), (clusters, columns) = map(distinct_index, (classes, clusters))
        shape = classes.shape[0], clusters.shape[0]
        found = distinct_totals(rows * shape[1] + columns, shape[0] * shape[1], sizes)
        return Table(to_host(classes), to_host(clusters), cells_at(*found, shape))


def tabulate(labels_true: Any, labels_pred: Any, ignore_index: Any = None, *, stay: bool = False) -> Table:
    """Count two labellings on their device. A small table then goes to the host, unless it must `stay`."""
    ignore_index = check_ignore_index(ignore_index)
    true, pred = read_pair(labels_true, labels_pred)
    shape = len(true.span), len(pred.span)
    cells: Cells
    with guest(true.ids):
        if suits_dense(shape, true.ids.shape[0]):
            counts = count_cells(true.ids, pred.ids, true.span, pred.span)
            cells = DenseCells(counts if stay or shape[0] * shape[1] > _SCORED_ON_HOST else to_host(counts))
            classes, clusters = np.arange(shape[0]), np.arange(shape[1])
        else:
            cells = count_occupied(true.ids, pred.ids, true.span, pred.span)
            classes, rows = distinct_index(cells.index[0], shape[0])
            clusters, columns = distinct_index(cells.index[1], shape[1])
            cells = SparseCells((rows, columns), cells.sizes, (classes.shape[0], clusters.shape[0]))
        return Table(true.decode(classes), pred.decode(clusters), cells).trimmed(ignore_index)


def table_to_score(labels_true: Any, labels_pred: Any, ignore_index: Any) -> Table:
    """`tabulate` for a score that scikit-learn gives to two empty lists. Ignoring every row earns none."""
    ignore_index, whole = check_ignore_index(ignore_index), tabulate(labels_true, labels_pred)
    if ignore_index is None or not whole.n:
        return whole
    table = whole.trimmed(ignore_index)
    table.require_rows()
    return table
