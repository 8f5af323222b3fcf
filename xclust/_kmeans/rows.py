"""The data as k-means sees it: blocks of rows, and a way to total partial results over ranks.

Data in memory, data streamed from a file or to a GPU, and shards on several ranks differ only here.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np

from xclust._arrays import (
    Array,
    chunks,
    guest,
    move_like,
    namespace,
    on_host,
    tiles,
    to_float64,
    to_host,
    working_float,
)
from xclust._checks import check_finite, check_not_flushed
from xclust._kernels import kmeans_primitives
from xclust._kernels.contracts import (
    TRIAL_ROWS,
    Active,
    Assignment,
    Block,
    Frame,
    Nearest,
    Precision,
    Update,
    pick,
)
from xclust._kernels.native import extremes
from xclust._kernels.paths import Path, Size, choose_path, use_kernels, workspace
from xclust._kernels.transfer import array_on, arrivals, is_mapped, resident_bytes
from xclust._kmeans.distances import Distance, squared_distances_to
from xclust._shards import Shards

# Blocks depend on the shape alone, so the memory that happens to be free never changes a result's bits.
RESIDENT_BLOCK = 1 << 30  # elements
STREAMED_BLOCK = 1 << 24
_PROBE_ROWS = 31
# Bytes at the peak, beside two int32 labels for each row and replicate.
_ROW_STATE = 80  # for each row: its radius, shift and factor, and the result's labels, costs and totals
_PASS_STATE = 40  # for each replicate and row of one block: queues, links, bounds and costs
_CENTER_STATE = 64  # for each entry of a centre: itself, its copies and its sums
_LARGEST = 1e130  # sums of squares of anything larger, or of nothing larger than its inverse, leave float64


@contextmanager
def open_rows(
    x: Array,
    distance: Distance,
    *,
    effort: float,
    centers: tuple[int, int] = (1, 1),
    weights: Array = None,
    device: object = None,
    shards: Shards | None = None,
) -> Iterator["Rows"]:
    """Check the matrix `x` and yield it on the path that suits about `effort` operations for each row.

    `centers` has the job's replicates and clusters, whose state needs room beside the rows.
    """
    shards = shards or Shards()
    counts = shards.gather(x.shape[0])
    work = effort * sum(counts) / shards.size
    size: Size = "tiny" if work < 2e6 else "medium" if work < 1.5e9 else "large"
    with shards.together():
        target = array_on(device, x)
    if distance.cityblock:
        with use_kernels("portable"):
            path = choose_path(target, size, "kmeans")
    else:
        path = choose_path(target, size, "kmeans32" if _is_single(x) else "kmeans64")
    if len(set(shards.gather(path))) > 1:
        path = "portable"  # the paths keep their sums in different forms
    with workspace(target, path) as view:
        rows = Rows(view if target is x else x, view, weights, distance, path, shards, counts, centers)
        with shards.together(), guest(x):
            check_not_flushed(x, rows.largest)
        yield rows


def _is_single(x: Array) -> bool:
    return bool(working_float(x) == namespace(x).float32)


def largest_entry(matrix: Array, name: str, first_row: int = 0) -> float:
    """The greatest magnitude in `matrix`. Raises if it is not finite, or too large to square."""
    low, high = to_host(extremes(matrix)).astype(np.float64).tolist()
    if not math.isfinite(low) or not math.isfinite(high):
        check_finite(matrix, name, first_row=first_row)
    if max(-low, high) > _LARGEST:
        raise ValueError(f"{name} has values beyond {_LARGEST:g}, whose squares overflow; scale it down")
    return max(-low, high)


class Rows:
    """This rank's rows of `x`, computed on beside `target`. `counts` has every rank's number of rows."""

    def __init__(
        self,
        x: Array,
        target: Array,
        weights: Array,
        distance: Distance,
        path: Path,
        shards: Shards,
        counts: list[int],
        centers: tuple[int, int],
    ) -> None:
        self.distance, self.shards = distance, shards
        self.primitives = kmeans_primitives(path, cityblock=distance.cityblock)
        self._euclidean = kmeans_primitives(path, cityblock=False)
        self.n, self.d = x.shape
        self.first, self.total_rows = sum(counts[: shards.rank]), sum(counts)
        self.single = _is_single(x)
        self._x, self._target = x, target
        self.like = to_float64(namespace(target).empty(0, device=target.device))  # where all state lives
        self.xp = namespace(self.like)
        self._weigh(weights)
        with shards.together():
            self._plan_blocks(*centers)
            largest = self._read_blocks()
        self.largest = largest = max(shards.gather(largest))
        if 0 < largest < 1 / _LARGEST:
            raise ValueError(f"x has no value above {1 / _LARGEST:g}, so its squares vanish; scale it up")
        self._largest = 1.0 if distance.rule == distance.rule.UNIT_MEAN else largest or 1.0
        self._reach = self._largest
        self._searches: dict[int, Nearest] = {}

    def _weigh(self, weights: Array) -> None:
        """Keep the weights scaled, exactly, to at most 1."""
        self.weights, self.weight_unit, self._lightest, self.counted_rows = None, 1.0, 1.0, self.total_rows
        if weights is None:
            return
        weights = move_like(to_float64(weights), self.like)
        positive = weights[weights > 0]
        own = (
            (float(self.xp.min(positive)), float(self.xp.max(positive)))
            if positive.shape[0]
            else (math.inf, 0)
        )
        lightest, heaviest, counted = zip(*self.shards.gather((*own, positive.shape[0])), strict=True)
        if not sum(counted):
            raise ValueError("sample_weight is zero for every row; give at least one a positive weight")
        self.weight_unit = 2.0 ** min(math.frexp(max(heaviest))[1], 1023)
        self.weights, self.counted_rows = weights / self.weight_unit, sum(counted)
        self._lightest = min(lightest) / self.weight_unit

    def _plan_blocks(self, replicates: int, k: int) -> None:
        x, travels = self._x, self._x is not self._target
        elements = STREAMED_BLOCK if travels or is_mapped(x) else RESIDENT_BLOCK
        if travels and not on_host(self._target):
            elements *= 4
        step = max(1, self.n if self.distance.cityblock else elements // self.d)
        if 16 < step < self.n:
            step -= step % 16  # every block is then aligned as the first is, and takes the same GPU binaries
        self.slices = list(chunks(self.n, step))
        row_bytes = self.d * (4 + (4 if self.single else 8) * (travels or is_mapped(x)))
        reserved = self.n * (_ROW_STATE + 8 * replicates) + replicates * k * self.d * _CENTER_STATE
        # A block that does not stay is there three times: in use, on its way, and not yet freed.
        reserved += min(step, self.n) * (_PASS_STATE * replicates + 3 * row_bytes * (step < self.n))
        fitting = resident_bytes(x, self._target, self.n * row_bytes, reserved) // row_bytes
        self._resident = sum(piece.stop <= fitting for piece in self.slices)
        if self.distance.cityblock and not self._resident and travels and self.n:
            raise ValueError(
                "metric='cityblock' needs all of x on the device, where it does not fit; leave out device="
            )

    def _read_blocks(self) -> float:
        """Check every row, keep the blocks that may stay, and return the largest entry."""
        self._blocks: list[Block] = []
        self._head: Block | None = None
        largest = 0.0
        for piece, x in zip(self.slices, self._arrivals(self.slices), strict=True):
            own = largest_entry(x, "x", piece.start)
            check_not_flushed(x, own)
            largest = max(largest, own)
            block = self.distance.read(x, self._euclidean, "x", piece.start)
            block = replace(block, weights=None if self.weights is None else self.weights[piece])
            stays = len(self._blocks) < self._resident
            if not self._blocks and self.primitives.update_works:
                self._head = block.head(TRIAL_ROWS)
                if not stays:  # a view would keep all of it
                    self._head = replace(self._head, x=self.xp.asarray(self._head.x, copy=True))
            self._blocks.append(block if stays else replace(block, x=None))
        return largest

    def _arrivals(self, slices: list[slice]) -> Iterator[Array]:
        pieces = (self._x[piece, :] for piece in slices)
        return map(
            self.primitives.adapt, pieces if self._x is self._target else arrivals(pieces, self._target)
        )

    def blocks(self) -> Iterator[Block]:
        """Every block in order; those that do not stay on the device are brought there."""
        streamed = self._arrivals(self.slices[self._resident :])
        for block in self._blocks:
            yield block if block.x is not None else replace(block, x=next(streamed))

    def allow_for(self, centers: Array, name: str) -> None:
        """Check centres that did not come from the rows, and widen the frame to hold them."""
        largest = largest_entry(self.xp.reshape(centers, (-1, self.d)), name)
        if largest > self._reach:
            self._reach = largest
            self._searches.clear()

    def searches(self) -> Iterator[tuple[Block, Nearest]]:
        """Every block with its search for nearest centres."""
        for index, block in enumerate(self.blocks()):
            search = self._searches.get(index)
            if search is None:
                frame = Frame(self._probe[1, :], 2.0 ** -(math.frexp(self._reach)[1] + 1))
                search = self.primitives.nearest(block, frame)
                if index < self._resident:
                    self._searches[index] = search
            yield block, search

    def new_update(self, centers: Array) -> Update:
        """What turns labels into centres, for a run from these."""
        primitives, arguments = self.primitives, (centers, self.precision, self.distance.rule)
        if works := primitives.update_works:
            head = self._head or Block(self.xp.zeros_like(centers[0, ...]))  # a rank may have no rows
            if not all(self.shards.gather(works(head, *arguments))):
                primitives = kmeans_primitives("portable", cityblock=False)
        return primitives.update(*arguments)

    def assignments(self, replicates: int, *, many_passes: bool) -> list[Assignment]:
        """Blank labels for each block."""

        def blank(piece: slice) -> Array:
            shape = (replicates, piece.stop - piece.start)
            return self.xp.full(shape, -1, dtype=self.xp.int32, device=self.like.device)

        may_cache = many_passes and len(self.slices) == 1
        return [Assignment(blank(piece), blank(piece), may_cache) for piece in self.slices]

    def join(self, parts: list[Array], *leading: int) -> Array:
        """The blocks' per-row results side by side; `leading` has the other axes, for an empty rank."""
        if not parts:
            return self.xp.zeros((*leading, 0), dtype=self.xp.float64, device=self.like.device)
        return parts[0] if len(parts) == 1 else self.xp.concat(parts, axis=-1)

    def costs(self, centers: Array, labels: list[Assignment], active: Active) -> Array:
        """Each row's unweighted cost to its labelled centre, (active, n)."""
        pairs = zip(self.blocks(), labels, strict=True)
        return self.join(
            [self.primitives.costs(block, centers, own.current, active) for block, own in pairs], len(active)
        )

    def weighted(self, costs: Array) -> Array:
        """Per-row `costs` times the rows' weights."""
        return costs if self.weights is None else costs * self.weights

    @property
    def inertia_unit(self) -> float:
        """The inertia that a weighted cost of 1 stands for."""
        return self.weight_unit * self.distance.unit(self.d)

    def inertia(self, costs: Array) -> np.ndarray:
        """The inertia of each replicate over all ranks, on the host."""
        return to_host(self.shards.total(self.xp.sum(self.weighted(costs), axis=1))) * self.inertia_unit

    def inertia_of(self, centers: Array, labels: list[Assignment], active: Active) -> np.ndarray:
        """`inertia` of the labelled rows, with the costs of only one block held at a time."""
        totals = self.xp.zeros(len(active), dtype=self.xp.float64, device=self.like.device)
        for block, own in zip(self.blocks(), labels, strict=True):
            costs = self.primitives.costs(block, centers, own.current, active)
            totals += self.xp.sum(costs if block.weights is None else costs * block.weights, axis=1)
        return to_host(self.shards.total(totals)) * self.inertia_unit

    def collect(self, indices: np.ndarray) -> Array:
        """The points at this rank's ascending row `indices`, with every other rank's, in rank order."""
        counts = self.shards.gather(len(indices))
        parts = [
            self._points(piece, block, indices)
            for piece, block in zip(self.slices, self._blocks, strict=True)
        ]
        if len(parts) == 1 and self.shards.size == 1:
            return parts[0]
        others = (sum(counts[: self.shards.rank]), sum(counts[self.shards.rank + 1 :]))
        before, after = (
            self.xp.zeros((count, self.d), dtype=self.xp.float64, device=self.like.device) for count in others
        )
        return self.shards.total(self.xp.concat([before, *parts, after]))

    def _points(self, piece: slice, block: Block, indices: np.ndarray) -> Array:
        start, stop = np.searchsorted(indices, [piece.start, piece.stop])
        rows = indices[start:stop] - piece.start
        if block.x is not None:
            return block.points(rows)
        x = move_like(to_float64(pick(self._x[piece, :], rows)), self.like)
        shift, factor = (
            None if vector is None else pick(vector, rows) for vector in (block.shift, block.factor)
        )
        return Block(x, None, shift, factor).points(slice(0, len(rows)))

    def fetch(self, indices: np.ndarray) -> Array:
        """The points at ascending `indices` that count rows across all ranks."""
        return self.collect(indices[(indices >= self.first) & (indices < self.first + self.n)] - self.first)

    def rounded(self, centers: Array) -> Array:
        """A float64 copy of `centers` with the precision of the result."""
        if self.single:
            centers = self.xp.astype(centers, self.xp.float32)
        return self.xp.astype(centers, self.xp.float64, copy=True)

    @cached_property
    def _probe(self) -> Array:
        """The least, middle and greatest of a few rows in each column. No outlier drags a median away."""
        count = min(_PROBE_ROWS, self.total_rows)
        ordered = self.xp.sort(self.fetch(np.arange(count) * self.total_rows // count), axis=0, stable=False)
        return self.xp.stack([ordered[0, :], ordered[count // 2, :], ordered[-1, :]])

    @property
    def origin(self) -> Array:
        """A point amid the rows."""
        return self._probe[1, :]

    @cached_property
    def radii(self) -> Array:
        """Each row's squared Euclidean distance to `origin`."""
        origin = self.origin
        return self.join([squared_distances_to(origin, block, self._euclidean) for block in self.blocks()])

    @cached_property
    def precision(self) -> Precision:
        """The range that sums must span: from the largest entry down to the least row or column."""
        xp = self.xp
        squares = xp.concat([self.radii, xp.max(self._probe * self._probe, axis=0)])
        least = float(xp.min(xp.where(squares > 0, squares, self._largest**2)))
        smallest = math.sqrt(min(self.shards.gather(least))) * self._lightest
        return Precision(self.single, self.total_rows, self._largest, smallest)

    @cached_property
    def variance(self) -> float:
        """The weighted variance of a column, on average."""
        xp = self.xp
        sums = xp.zeros(self.d + 2, dtype=xp.float64, device=self.like.device)
        for block in self.blocks():
            weights = block.weights
            if weights is None:
                weights = xp.ones(block.x.shape[0], dtype=xp.float64, device=self.like.device)
            sums[self.d] += xp.sum(weights)
            for tile in tiles(block.x.shape[0], 4 * self.d, self.like):
                sums[: self.d] += weights[tile] @ block.points(tile)
        sums[-1] = xp.sum(self.weighted(self.radii))
        totals = to_host(self.shards.total(sums))
        offset = totals[:-2] / totals[-2] - to_host(self.origin)
        return max(0.0, float(totals[-1] / totals[-2] - offset @ offset) / self.d)
