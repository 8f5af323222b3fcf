"""Rows on the computing device."""

from dataclasses import dataclass

from xclust._backends import Array, pick, to_float64


@dataclass(frozen=True)
class Block:
    """Consecutive rows on the computing device. A row stands for the point `(x - shift) * factor`."""

    x: Array
    weights: Array = None
    shift: Array = None
    factor: Array = None
    segments: int = (
        0  # in a batch, problem p has the p-th of this many equal stretches; else all share the rows
    )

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

    def head(self, count: int) -> "Block":
        """A view of the first rows."""
        parts = (self.x, self.weights, self.shift, self.factor)
        return Block(*(None if part is None else part[: min(count, part.shape[0]), ...] for part in parts))
