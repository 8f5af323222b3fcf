"""Rows on the computing device."""

from collections.abc import Iterator
from dataclasses import dataclass

from xclust._backends import Array, chunks, namespace, pick, to_float64
from xclust._data.segments import Active
from xclust._inputs.sparse import subset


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

    def head(self, count: int, problems: Active | None = None) -> "Block":
        """The first rows; of a batch, those of each of the `problems`, once they are known."""
        tile = slice(0, min(count, self.length))
        if not self.segments:
            return self.part(tile)
        if problems is None:
            return self
        return self.gathered(self._rows_of(problems.device, tile), len(problems))

    def gathered(self, rows: Array, segments: int) -> "Block":
        """A copy of these `rows` of a batch, which are from so many of its problems."""
        members = self.x, self.weights, self.shift, self.factor
        x, weights, shift, factor = (None if each is None else pick(each, rows) for each in members)
        return Block(x, weights, shift, factor, segments)

    def own_weights(self, active: Active) -> Array:
        """The weights of the active problems' rows, with one axis if they share them."""
        if self.weights is None or not self.segments:
            return self.weights
        return active.of(namespace(self.weights).reshape(self.weights, (self.segments, -1)))

    def pieces(self, active: Active, most: int) -> Iterator[tuple[slice, slice, Array]]:
        """A batch, `most` rows at a time: places in `active`, a range of each one's rows, and those rows."""
        step = max(1, min(self.length, most))
        for group in chunks(len(active), max(1, most // step)):
            for tile in chunks(self.length, step):
                yield group, tile, self._rows_of(active.device[group], tile)

    def _rows_of(self, problems: Array, tile: slice) -> Array:
        xp = namespace(problems)
        rows = problems[:, None] * self.stride + xp.arange(tile.start, tile.stop, device=problems.device)
        return xp.reshape(rows, (-1,))
