"""The data as k-means sees it: weighted points in blocks, and totals over the ranks that share them."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from xclust._backends import (
    Array,
    DType,
    extremes,
    guest,
    move_like,
    namespace,
    on_host,
    ordered_sum,
    pick,
    sum_by_label,
    to_float64,
    to_host,
)
from xclust._data.block import Block
from xclust._data.residency import Blocks
from xclust._data.source import LazySource, Source
from xclust._data.sparse import SparseSource, sparse_points
from xclust._data.transfer import array_on
from xclust._inputs.checks import RowName, check_finite, check_not_flushed
from xclust._inputs.lazy import LazyMatrix, in_memory, place_of
from xclust._inputs.sparse import SparseRows
from xclust._kernels.costs import costs_on
from xclust._kernels.counts.portable import total_by_index
from xclust._kernels.dispatch import SPARSE_PATHS, KernelPath, workspace
from xclust._kernels.state import Rule, search_job
from xclust._kmeans.rows.distances import Distance
from xclust._kmeans.rows.path import Work, kernel_names, on_path
from xclust._shards import Shards

LARGEST = 1e130  # sums of squares of anything larger, or of nothing larger than its inverse, leave float64


@contextmanager
def open_rows(
    x: Array,
    distance: Distance,
    *,
    effort: float,
    passes: int = 1,
    centers: tuple[int, int] = (1, 1),
    kernels: tuple[str, ...] = (),
    search: str | None = None,
    weights: Array = None,
    device: object = None,
    shards: Shards | None = None,
) -> Iterator["Rows"]:
    """Check the matrix `x` and yield it on the path that suits about `effort` operations for each row.

    That is in each of at most `passes`. `centers` has the job's replicates and clusters, whose state needs
    room beside the rows. `kernels` has "sums" and "seeds" if it needs those besides a search. `search` names
    one other than a fit's.
    """
    shards = shards or Shards()
    counts = shards.gather(x.shape[0])
    with shards.together():
        if isinstance(x, SparseRows) and not distance.keeps_zeros:
            raise ValueError(
                f"metric={distance.name!r} does not work with sparse x; "
                "use 'euclidean' or 'cosine', or pass a dense array"
            )
        if isinstance(x, LazyMatrix) and not distance.has_sums:
            check_finite(x)
            x = in_memory(x)  # medians take a cluster's rows a few columns at a time
        target = array_on(device, place_of(x))
    single = Source(x, x).single
    search = f"{search}{32 if single else 64}" if search else search_job(single, centers[1], x.shape[1])
    work = Work(effort * sum(counts) / shards.size, passes, kernel_names(search, kernels, single))
    # On another device, or with ranks to add up sums, sparse rows come in dense blocks.
    if sparse := isinstance(x, SparseRows) and on_host(target) and shards.group is None:
        n, d = x.shape  # a stored value costs as much as 4 dense ones, and a centre's entry as much as 10
        work = Work(work.operations * ((4 * x.matrix.nnz + 10 * d) / n + 64) / (d + 64), passes, ("sparse",))
    with on_path(target, work, distance, shards) as (view, path):
        source, path = (
            (SparseSource(x), SPARSE_PATHS[path]) if sparse else (_source(x, target, view, path), path)
        )
        blocks = Blocks(source, centers, costs_on(path).adapt, whole=sparse or not distance.has_sums)
        rows = Rows(blocks, weights, distance, path, shards, counts)
        with shards.together(), guest(x):  # a fused path has read a view, in torch
            check_not_flushed(x, rows.columns.max())
        yield rows


def _source(x: Array, target: Array, view: Array, path: KernelPath) -> Source:
    """The rows of `x` for a job beside `target`, which `path` sees as `view`."""
    if isinstance(x, LazyMatrix):
        return LazySource(x, view, partial(_viewed, path) if target is x.like else None)
    return Source(view if target is x else x, view)


def _viewed(path: KernelPath, x: Array) -> Array:
    with workspace(x, path) as view:
        return view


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
    """Of any point, given that of the rows. Raises if it is too small to square."""
    if 0 < largest < 1 / LARGEST:
        raise ValueError(f"x has no value above {1 / LARGEST:g}, so its squares vanish; scale it up")
    return 1.0 if distance.rule == Rule.UNIT_MEAN else largest or 1.0


class Rows:
    """This rank's rows. `counts` has every rank's number of them."""

    pins: np.ndarray | None = None  # each row's cluster, or -1, if any rank has a pinned row

    stride = 0  # as in `Block`

    def __init__(
        self,
        blocks: Blocks,
        weights: Array,
        distance: Distance,
        path: KernelPath,
        shards: Shards,
        counts: list[int],
    ) -> None:
        self.blocks, self.distance, self.path, self.shards = blocks, distance, path, shards
        source, target = blocks.source, blocks.source.target
        (self.n, self.d), self.single = source.shape, source.single
        self.sparse = isinstance(source, SparseSource)
        self.first, self.total_rows = sum(counts[: shards.rank]), sum(counts)
        self.like = to_float64(namespace(target).empty(0, device=target.device))  # where all state lives
        self.xp, self.columns = namespace(self.like), np.zeros(self.d)
        self._weigh(weights)
        with shards.together():
            if not distance.has_sums and source.travels and blocks.resident < len(blocks.slices):
                raise ValueError(
                    f"metric={distance.name!r} needs all of x on the device, where it does not fit; "
                    "leave out device="
                )
            blocks.load(self._prepare)
        self.columns = reduce(np.maximum, shards.gather(self.columns))  # `column_sizes` over all ranks
        self.largest = largest_entry(float(self.columns.max()), distance)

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
        self.weights: Array = None
        self.weight_unit, self.lightest, self.counted_rows = 1.0, 1.0, self.total_rows
        if weights is None:
            return
        weights = move_like(to_float64(weights), self.like)
        heaviest = max(self.shards.gather(float(self.xp.max(weights)) if self.n else 0.0))
        if not heaviest:
            raise ValueError("sample_weight is zero for every row; give at least one a positive weight")
        self.weight_unit = 2.0 ** min(math.frexp(heaviest)[1], 1023)
        self.weights = weights / self.weight_unit
        positive = self.weights[self.weights > 0]  # which one that vanishes beside the heaviest is not
        own = float(self.xp.min(positive)) if positive.shape[0] else math.inf, positive.shape[0]
        lightest, counted = zip(*self.shards.gather(own), strict=True)
        self.lightest, self.counted_rows = min(lightest), sum(counted)

    def free_weights(self) -> np.ndarray:
        """On the host, and zero for a pinned row: a centre that is placed there would not get it."""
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
        if self.sparse:
            (block,) = self.blocks
            return sparse_points(block, indices.ravel()).toarray().reshape(*indices.shape, self.d)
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
