"""Rows on the computing device."""

from dataclasses import dataclass

from xclust._backends import Array, pick, to_float64
from xclust._backends.sparse import subset


@dataclass(frozen=True)
class Block:
    """Consecutive rows on the computing device. A row stands for the point `(x - shift) * factor`."""

    x: Array
    weights: Array = None
    shift: Array = None
    factor: Array = None
    segments: int = 0  # a batch has this many equal stretches, one for each problem; replicates share all

    @property
    def length(self) -> int:
        """The rows that one problem has."""
        return int(self.x.shape[0]) // (self.segments or 1)

    @property
    def stride(self) -> int:
        """The rows from one problem's first to the next one's."""
        return self.length if self.segments else 0

    def points(self, rows: slice | Array, values: Array = None) -> Array:
        """The float64 points of a slice or an index vector of rows. The result may be a view of `x`.

        `values` stands for those rows of `x`, where that is not on the device.
        """
        points = to_float64(pick(self.x, rows)) if values is None else values
        if self.shift is not None:
            points = points - pick(self.shift, rows)[:, None]
        if self.factor is not None:
            points = points * pick(self.factor, rows)[:, None]
        return points

    def part(self, rows: slice) -> "Block":
        """A view of a range of rows."""
        weights, shift, factor = (
            None if v is None else v[rows] for v in (self.weights, self.shift, self.factor)
        )
        return Block(subset(self.x, rows), weights, shift, factor)

    def head(self, count: int) -> "Block":
        """The first rows."""
        return self.part(slice(0, min(count, self.length)))
