"""A source cut into blocks, of which some stay on the device and the rest come again for each pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from xclust._backends import Array, move_like, on_host, small_tiles, to_float64
from xclust._data.block import Block
from xclust._data.source import Source
from xclust._data.transfer import resident_bytes

# In elements. Blocks depend on the shapes alone, so the memory that happens to be free changes no result. A
# larger one means fewer launches; a smaller one, less memory in flight.
RESIDENT_BLOCK, STREAMED_BLOCK = 1 << 30, 1 << 24
TRIAL_ROWS = 256  # of a job, on which a GPU kernel's first use is checked
# Bytes at the peak, beside two int32 labels for each row and replicate.
_ROW_STATE = 80  # for each row: its radius, shift and factor, and the result's labels, costs and totals
_PASS_STATE = 40  # for each replicate and row of one block: queues, links, bounds and costs
_CENTER_STATE = 64  # for each entry of a centre: itself, its copies and its sums


def _cut(n: int, step: int, joints: Sequence[int]) -> list[slice]:
    """Ranges of at most `step` rows. A long part has its own, which need no copy; short ones share theirs."""
    long_parts = [part for part in pairwise([0, *joints, n]) if 4 * (part[1] - part[0]) >= step]
    stretches = pairwise(sorted({0, n}.union(*long_parts)))
    return [slice(at, min(at + step, end)) for first, end in stretches for at in range(first, end, step)]


class Blocks:
    """The blocks of a source, of which the first `resident` stay on the device.

    `centers` has the job's replicates and clusters, and `adapt` makes rows readable for its kernels.
    """

    def __init__(
        self, source: Source, centers: tuple[int, int], adapt: Callable[[Array], Array], whole: bool
    ) -> None:
        (n, d), (replicates, k), copied = source.shape, centers, source.travels or source.mapped
        elements = STREAMED_BLOCK * (1 if on_host(source.target) else 4) if copied else RESIDENT_BLOCK
        step = max(1, n if whole else elements // d)
        if 16 < step < n:
            step -= step % 16  # every block is then aligned as the first is, and takes the same GPU binaries
        joints = source.joints if step < n and on_host(source.target) else ()
        self.source, self.slices, self._adapt = source, _cut(n, step, joints), adapt
        row_bytes = d * (4 + (4 if source.single else 8) * copied)  # a working copy, and perhaps the row
        reserved = n * (_ROW_STATE + 8 * replicates) + replicates * k * d * _CENTER_STATE
        # A block that does not stay is there three times: in use, on its way, and not yet freed.
        reserved += min(step, n) * (_PASS_STATE * replicates + 3 * row_bytes * (step < n))
        fitting = resident_bytes(source.mapped, source.target, n * row_bytes, reserved) // row_bytes
        self.resident = sum(piece.stop <= fitting for piece in self.slices)
        self._blocks: list[Block] = []

    def load(self, prepare: Callable[[Array, slice], Block]) -> None:
        """Read every row once. What `prepare` finds for each row is kept, whether or not its block stays."""
        for piece, x in zip(self.slices, self.source.read(self.slices), strict=True):
            block = prepare(self._adapt(x), piece)
            self._blocks.append(block if len(self._blocks) < self.resident else replace(block, x=None))

    def __iter__(self) -> Iterator[Block]:
        streamed = self.source.read(self.slices[self.resident :])
        for block in self._blocks:
            yield block if block.x is not None else replace(block, x=self._adapt(next(streamed)))

    def head(self) -> Block | None:
        """The first few rows, if there are any."""
        if not self._blocks or self.resident:
            return self._blocks[0].head(TRIAL_ROWS) if self._blocks else None
        (x,) = self.source.read([rows := slice(0, min(TRIAL_ROWS, self.slices[0].stop))])
        return replace(self._blocks[0], x=self._adapt(x)).part(rows)

    def plain(self) -> Array:
        """The rows, if they are the points themselves and on the device in one array; or None."""
        if len(self._blocks) == 1 and (block := self._blocks[0]).shift is None and block.factor is None:
            return block.x
        return None

    def points(self, indices: np.ndarray, like: Array) -> Iterator[Array]:
        """The points at ascending `indices`, a tile at a time, beside `like`."""
        for piece, block in zip(self.slices, self._blocks, strict=True):
            rows = indices[slice(*np.searchsorted(indices, [piece.start, piece.stop]))] - piece.start
            for tile in small_tiles(len(rows), self.source.shape[1], like):
                absent = None if block.x is not None else to_float64(self.source.take(piece, rows[tile]))
                yield block.points(rows[tile], None if absent is None else move_like(absent, like))
