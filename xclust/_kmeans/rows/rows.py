"""The data as k-means sees it: weighted points in blocks, and totals over the ranks that share them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Self

import numpy as np

from xclust._backends import (
    Array,
    DType,
    extremes,
    move_like,
    namespace,
    on_host,
    ordered_sum,
    pick,
    small_tiles,
    sum_by_label,
    tiles,
    to_float64,
    to_host,
)
from xclust._data.block import Block
from xclust._data.residency import Blocks
from xclust._data.source import Source
from xclust._inputs.checks import RowName, check_finite, check_not_flushed
from xclust._inputs.sparse import SparseRows
from xclust._kernels.costs import costs_on
from xclust._kernels.counts.portable import total_by_index
from xclust._kernels.dispatch import KernelPath
from xclust._kernels.seeds.portable import SeedSample
from xclust._kernels.state import Rule
from xclust._kmeans.rows.distances import Distance
from xclust._shards import Shards

LARGEST = 1e130  # sums of squares of anything larger, or of nothing larger than its inverse, leave float64


def column_sizes(matrix: Array, name: str, row_name: RowName = "row {}".format) -> np.ndarray:
    """The greatest magnitude in each column. Raises if one is not finite, or too large to square."""
    if isinstance(matrix, SparseRows):
        sizes = matrix.column_sizes()
    else:
        sizes = np.abs(to_host(extremes(matrix)).astype(np.float64)).max(axis=0)
    if not math.isfinite(largest := sizes.max()):
        check_finite(matrix, name, row_name)
    if largest > LARGEST:
        raise ValueError(f"{name} has values beyond {LARGEST:g}, whose squares overflow; scale it down")
    return sizes


def largest_entry(largest: float, distance: Distance) -> float:
    """The largest entry of any point, given that of the rows. Raises if it is too small to square."""
    if 0 < largest < 1 / LARGEST:
        raise ValueError(f"x has no value above {1 / LARGEST:g}, so its squares vanish; scale it up")
    return 1.0 if distance.rule == Rule.UNIT_MEAN else largest or 1.0


class Rows:
    """This rank's rows, in dense blocks. `counts` has every rank's number of them.

    Whatever depends on how rows are stored is a method here, which `CsrRows` overrides for sparse ones.
    """

    pins: np.ndarray | None = None  # each row's cluster, or -1, if any rank has a pinned row
    stride = 0  # as in `Block`
    sparse = False

    def __init__(
        self, blocks: Blocks, distance: Distance, path: KernelPath, shards: Shards, counts: list[int]
    ) -> None:
        self.blocks, self.distance, self.path, self.shards = blocks, distance, path, shards
        source, target = blocks.source, blocks.source.target
        (self.n, self.d), self.single = source.shape, source.single
        self.first, self.total_rows = sum(counts[: shards.rank]), sum(counts)
        self.like = to_float64(namespace(target).empty(0, device=target.device))  # where all state lives
        self.xp = namespace(self.like)
        self.weights: Array = None
        self.weight_unit, self.lightest, self.counted_rows = 1.0, 1.0, self.total_rows
        self.columns = np.zeros(self.d)  # `column_sizes` over all ranks
        self.largest = 1.0  # no entry of a point exceeds this

    @classmethod
    def read(
        cls, source: Source, distance: Distance, path: KernelPath,
        shards: Shards, counts: list[int], weights: Array, centers: tuple[int, int],
    ) -> Self:  # fmt: skip
        """Cut `source` into blocks, and check and measure every row. `centers` is as for `open_rows`."""
        needs_all = not distance.has_sums
        blocks = Blocks(source, centers, costs_on(path).adapt, whole=cls.sparse or needs_all)
        rows = cls(blocks, distance, path, shards, counts)
        if weights is not None:
            rows._weigh(weights)
        with shards.together():
            if needs_all and source.travels and blocks.resident < len(blocks.slices):
                raise ValueError(
                    f"metric={distance.name!r} needs all of x on the device, where it does not fit; "
                    "leave out device="
                )
            blocks.load(rows._prepare)
        rows.columns = reduce(np.maximum, shards.gather(rows.columns))
        rows.largest = largest_entry(float(rows.columns.max()), distance)
        return rows

    def _prepare(self, x: Array, piece: slice) -> Block:
        def row_name(row: int) -> str:
            return self.blocks.source.row_name(piece.start + row)

        sizes = column_sizes(x, "x", row_name)
        check_not_flushed(x, sizes.max())
        self.columns = np.maximum(self.columns, sizes)
        block = self.distance.read(x, self.path, "x", row_name)
        return replace(block, weights=None if self.weights is None else self.weights[piece])

    def _weigh(self, weights: Array) -> None:
        """Keep the weights scaled, exactly, to at most 1."""
        weights = move_like(to_float64(weights), self.like)
        heaviest = max(self.shards.gather(float(self.xp.max(weights)) if self.n else 0.0))
        if not heaviest:
            raise ValueError("sample_weight is zero for every row; give at least one a positive weight")
        self.weight_unit = 2.0 ** min(math.frexp(heaviest)[1], 1023)
        self.weights = weights / self.weight_unit
        positive = self.weights[self.weights > 0]  # a weight may have vanished beside the heaviest
        own = float(self.xp.min(positive)) if positive.shape[0] else math.inf, positive.shape[0]
        lightest, counted = zip(*self.shards.gather(own), strict=True)
        self.lightest, self.counted_rows = min(lightest), sum(counted)

    def free_weights(self) -> np.ndarray:
        """The weights on the host, with zero for a pinned row: a centre placed there would not get it."""
        weights = np.ones(self.n) if self.weights is None else to_host(self.weights)
        return weights if self.pins is None else weights * (self.pins < 0)

    def join(self, parts: list[Array]) -> Array:
        """The blocks' vectors, end to end. A rank may have none."""
        if not parts:
            return self.like
        return parts[0] if len(parts) == 1 else self.xp.concat(parts, axis=-1)

    def weighted(self, costs: Array) -> Array:
        """Per-row `costs` times the rows' weights."""
        return costs if self.weights is None else costs * self.weights

    @property
    def inertia_unit(self) -> float:
        """The inertia that a weighted cost of 1 stands for."""
        return self.weight_unit * self.distance.unit(self.d)

    def total_weights(self, replicates: np.ndarray) -> float | np.ndarray:
        """The sum of the weights of these replicates' rows, over all ranks."""
        if self.weights is None:
            return self.total_rows
        return float(self.shards.total(ordered_sum(self.weights[None, :] + 0))[0])

    def total_cost(self, costs: Array) -> float:
        """The weighted sum of the rows' `costs`, over all ranks."""
        return float(self.shards.total(ordered_sum(self.weighted(costs)[None, :] + 0))[0])

    def inertia(self, costs: Array) -> float:
        return self.total_cost(costs) * self.inertia_unit

    def cluster_totals(self, labels: Array, costs: Array, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's number of rows and weighted cost, over all ranks and on the host."""
        sizes = self.xp.astype(total_by_index(labels, k), self.xp.float64)
        totals = self.xp.stack([sizes, sum_by_label(self.weighted(costs)[:, None], labels, k)[:, 0]])
        sizes, totals = to_host(self.shards.total(totals))
        return sizes.astype(np.int64), totals

    def collect(
        self, indices: np.ndarray, convert: Callable[[Array], Array] = lambda points: points
    ) -> Array:
        """The points at this rank's ascending row `indices`, with every other rank's, in rank order.

        They pass through `convert` a tile at a time, so that only its results are held.
        """
        counts, found = (
            self.shards.gather(len(indices)),
            self.xp.zeros((0, self.d), dtype=self.like.dtype, device=self.like.device),
        )
        found = self.xp.zeros((sum(counts), self.d), dtype=convert(found).dtype, device=self.like.device)
        start = sum(counts[: self.shards.rank])
        for points in self.blocks.points(indices, self.like):
            found[start : start + points.shape[0], :] = convert(points)
            start += points.shape[0]
        return self.shards.total(found)

    def fetch(self, indices: np.ndarray, dtype: DType = None) -> Array:
        """The points at `indices`, of any shape and order, that count rows across all ranks."""
        if (plain := self.blocks.plain()) is not None and self.shards.group is None:  # one copy, not four
            found = move_like(pick(plain, indices.ravel()), self.like, dtype or self.xp.float64)
            return self.xp.reshape(found, (*indices.shape, self.d))
        distinct, places = np.unique(indices, return_inverse=True)
        own = distinct[(distinct >= self.first) & (distinct < self.first + self.n)] - self.first
        found = self.collect(own, lambda points: self.xp.astype(points, dtype or points.dtype, copy=False))
        return self.xp.reshape(pick(found, places.ravel()), (*indices.shape, self.d))

    def rounded(self, centers: Array) -> Array:
        """A float64 copy of `centers` with the precision of the result."""
        if self.single:
            centers = self.xp.astype(centers, self.xp.float32)
        return self.xp.astype(centers, self.xp.float64, copy=True)

    def rounded_starts(self, starts: Array) -> Array:
        """(replicates, k, d) `starts` with the precision of the result. They may be overwritten."""
        return self.rounded(starts)

    def source_of(self, indices: np.ndarray) -> Source:
        """A copy of the rows at ascending `indices`, with the dtype and place of their source."""
        source = self.blocks.source
        none = source.take(slice(0, 0), indices[:0])
        x = namespace(none).empty((len(indices), none.shape[1]), dtype=none.dtype, device=none.device)
        for piece in self.blocks.slices:
            start, stop = np.searchsorted(indices, [piece.start, piece.stop]).tolist()
            x[start:stop, :] = source.take(piece, indices[start:stop] - piece.start)
        return Source(x, source.target if source.travels else x)

    def offsets(self, indices: np.ndarray, origin: Array, convert: Callable[[Array], Array]) -> Array:
        """As `collect`, but less `origin`. `convert` must keep zeros, as sparse rows stay sparse."""
        return self.collect(indices, lambda points: convert(points - origin))

    def seed_sample(self, offsets: Array, shares: np.ndarray) -> SeedSample:
        """The float64 `offsets`, no entry of which is beyond 2, as a sample to choose starts among."""
        # On a CPU always in NumPy, since near ties here follow the library's rounding.
        return self.distance.seed_sample(to_host(offsets) if on_host(offsets) else offsets, shares)

    def cost_tiles(self, indices: np.ndarray, centers: Array) -> Iterator[tuple[slice, Array]]:
        """Each tile of the rows at ascending `indices`, and its costs to all (k, d) `centers`."""
        pieces = tiles(len(indices), max(centers.shape), centers)
        return ((tile, self.distance.costs(self.collect(indices[tile]), centers)) for tile in pieces)

    def column_sums(self, block: Block) -> Iterator[Array]:
        """The (d,) sums of a block's weighted points, a tile at a time."""
        # Not by a product, after which BLAS's threads would spin on the kernels' cores.
        for tile in small_tiles(block.x.shape[0], self.d, self.like):
            points = block.points(tile)
            yield self.xp.sum(
                points if block.weights is None else points * block.weights[tile][:, None], axis=0
            )

    def cluster_sums(self, labels: Array, weights: Array, k: int) -> Array:
        """The (k, d) sums of this rank's points that share a label, each times its weight if given."""
        sums = self.xp.zeros((k, self.d), dtype=self.like.dtype, device=self.like.device)
        for piece, block in zip(self.blocks.slices, self.blocks, strict=True):
            for tile in tiles(block.x.shape[0], self.d, self.like):
                points = block.points(tile)
                points = points if weights is None else points * weights[piece][tile][:, None]
                sums += sum_by_label(points, labels[piece][tile], k)
        return sums
