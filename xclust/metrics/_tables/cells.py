"""The cells of a contingency table, held whole or as a list of the occupied ones.

Both forms have the same methods, so nothing else asks which one it has. Axis 0 is the classes.
"""

from dataclasses import dataclass
from typing import TypeAlias

from xclust._backends import Array, namespace
from xclust._kernels.counts.portable import cell_keys, distinct_totals, largest_by_index, total_by_index

_ROOMY_CELLS, _MOST_DENSE_CELLS = 1 << 24, 50_000_000
_SORTED_AT_ONCE = 1 << 23


@dataclass(frozen=True)
class SparseCells:
    """Each occupied cell's row and column (`index`) and its count (`sizes`), in row-major order."""

    index: tuple[Array, Array]
    sizes: Array
    shape: tuple[int, int]

    def totals(self, axis: int, values: Array) -> Array:
        """For each class (axis 0) or cluster (axis 1), the sum of `values`, which has one for each cell."""
        return total_by_index(self.index[axis], self.shape[axis], values)

    def largest(self, axis: int, values: Array) -> Array:
        """For each class (axis 0) or cluster (axis 1), the largest of its cells' `values`."""
        return largest_by_index(self.index[axis], self.shape[axis], values)

    def spread(self, axis: int, vector: Array) -> Array:
        """For each cell, the element of `vector` that belongs to its class or cluster."""
        return vector[self.index[axis]]

    def select(self, mask: Array) -> "SparseCells":
        """The cells where `mask` is true."""
        chosen = namespace(mask).nonzero(mask)[0]
        rows, columns = (index[chosen] for index in self.index)
        return SparseCells((rows, columns), self.sizes[chosen], self.shape)

    def crop(self, axis: int, keep: Array) -> "SparseCells":
        """The table of only the classes or clusters where `keep` is true."""
        xp = namespace(keep)
        kept = self.select(self.spread(axis, keep))
        places = xp.cumulative_sum(xp.astype(keep, xp.int64), include_initial=True)
        index, shape = list(kept.index), list(kept.shape)
        index[axis], shape[axis] = places[index[axis]], int(places[-1])
        return SparseCells((index[0], index[1]), kept.sizes, (shape[0], shape[1]))

    def sparse(self) -> "SparseCells":
        return self

    def dense(self) -> "DenseCells":
        keys = self.index[0] * self.shape[1] + self.index[1]
        table = total_by_index(keys, self.shape[0] * self.shape[1], self.sizes)
        return DenseCells(namespace(table).reshape(table, self.shape))


@dataclass(frozen=True)
class DenseCells:
    """Every cell's count, as a matrix."""

    sizes: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.sizes.shape[0], self.sizes.shape[1]

    def totals(self, axis: int, values: Array) -> Array:
        return namespace(values).sum(values, axis=1 - axis)

    def largest(self, axis: int, values: Array) -> Array:
        return namespace(values).max(values, axis=1 - axis)

    def spread(self, axis: int, vector: Array) -> Array:
        return vector[None, :] if axis else vector[:, None]

    def select(self, mask: Array) -> SparseCells:
        xp = namespace(mask)
        keys = xp.nonzero(xp.reshape(mask, (-1,)))[0]
        return cells_at(keys, xp.reshape(self.sizes, (-1,))[keys], self.shape)

    def crop(self, axis: int, keep: Array) -> "DenseCells":
        xp = namespace(keep)
        return DenseCells(xp.take(self.sizes, xp.nonzero(keep)[0], axis=axis))

    def sparse(self) -> SparseCells:
        return self.select(self.sizes > 0)

    def dense(self) -> "DenseCells":
        return self


Cells: TypeAlias = DenseCells | SparseCells


def cells_at(keys: Array, sizes: Array, shape: tuple[int, int]) -> SparseCells:
    """The cells at these flat positions."""
    rows = keys // max(1, shape[1])
    return SparseCells((rows, keys - rows * shape[1]), sizes, shape)


def suits_dense(shape: tuple[int, int], count: int) -> bool:
    """Whether a whole matrix is the cheaper way to hold the counts of `count` rows."""
    most = max(1 << 12, min(4 * count, _ROOMY_CELLS), min(count, _MOST_DENSE_CELLS))
    return 0 < shape[0] * shape[1] <= most


def count_occupied(first: Array, second: Array, rows: range, columns: range) -> SparseCells:
    """Count pairs of ids by sorting, a chunk at a time, so that memory follows the occupied cells."""
    xp = namespace(first)
    size = len(rows) * len(columns)
    keys = sizes = xp.zeros(0, dtype=xp.int64, device=first.device)
    start = 0
    while start < first.shape[0]:
        # A chunk no smaller than the list so far keeps the cost of all the merges linear.
        chunk = slice(start, min(first.shape[0], start + max(_SORTED_AT_ONCE, keys.shape[0])))
        found = distinct_totals(cell_keys(first[chunk], second[chunk], rows, columns), size)
        if start:
            found = distinct_totals(xp.concat([keys, found[0]]), size, xp.concat([sizes, found[1]]))
        (keys, sizes), start = found, chunk.stop
    return cells_at(keys, sizes, (len(rows), len(columns)))
