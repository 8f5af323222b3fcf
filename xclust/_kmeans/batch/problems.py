"""The rows of a batch: one block with a segment for each problem.

Each problem's points and weights are scaled, exactly, to one size. The problems can then share a frame and a
grid, and yet no bit of one's result depends on another.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from xclust._backends import Array, guest, move_like, namespace, pick, to_float64, to_host
from xclust._data.block import Block
from xclust._data.residency import Blocks
from xclust._data.segments import Active
from xclust._data.source import Source
from xclust._inputs.checks import FLUSHING_MATTERS, RowName, check_not_flushed
from xclust._kernels.costs import costs_on
from xclust._kernels.dispatch import KernelPath
from xclust._kernels.state import Rule, search_job
from xclust._kmeans.rows.distances import Distance
from xclust._kmeans.rows.path import Work, kernel_names, on_path
from xclust._kmeans.rows.rows import LARGEST, Rows, column_sizes
from xclust._shards import Shards

_TOP = 60  # points come just below 2**this, where float32 centres have room for far smaller entries too


class Problems(Rows):
    """The rows of B problems, which `problems_of` has already checked and scaled.

    `real` marks the (B, n) rows that count, and `shares` has their weights; both are on the host.
    `sizes` is the greatest magnitude in each of the (B, d) columns of points, which are `scales` times rows.
    """

    def __init__(
        self, block: Block, distance: Distance, path: KernelPath,
        real: np.ndarray, shares: np.ndarray, sizes: np.ndarray, scales: np.ndarray,
    ) -> None:  # fmt: skip
        blocks = Blocks(Source(block.x, block.x), (1, 1), lambda x: x, whole=True)
        blocks.resident = 1
        blocks.load(lambda x, piece: block)
        super().__init__(blocks, distance, path, Shards(), [block.length])
        self.block, self.count, self.stride, self.weights = block, block.segments, block.length, block.weights
        self.real, self.shares, self.sizes, self.scales = real, shares, sizes, scales
        self.largest = 2.0**_TOP if distance.rule == Rule.MEAN else 1.0
        self.all = Active(np.arange(self.count), self.like)

    def only(self, problems: Active) -> "Problems":
        """A copy of some of the problems."""
        own = (each[problems.host] for each in (self.real, self.shares, self.sizes, self.scales))
        return Problems(self.block.head(self.stride, problems), self.distance, self.path, *own)

    def total_weights(self, replicates: np.ndarray) -> np.ndarray:
        return self.shares[replicates].sum(axis=1)

    def scaled(self, centers: Array) -> Array:
        """The caller's (B, k, d) float64 `centers` among the points."""
        return centers * move_like(self.scales, self.like)[:, None, None]

    def unscaled(self, centers: Array) -> Array:
        return centers / move_like(self.scales, self.like)[:, None, None]


@contextmanager
def open_problems(
    x: Array, real: np.ndarray, weights: np.ndarray, distance: Distance, work: Work
) -> Iterator[Problems]:
    """Check the (B, n, d) `x`, and yield it on the path that suits `work`. See `open_rows`."""
    single = Source(x, x).single
    names = kernel_names(search_job(single, 1, x.shape[2]), ("sizes", *work.kernels), single)
    with on_path(x, work._replace(kernels=names), distance, Shards()) as (view, path):
        problems = problems_of(view, real, weights, distance, path)
        largest = problems.sizes.max(axis=1) / problems.scales
        if len(faint := np.flatnonzero((largest < FLUSHING_MATTERS) & real.any(axis=1))):
            with guest(x):  # a fused path has read a view, in torch
                check_not_flushed(pick(x, faint), 0.0)
        yield problems


def problems_of(
    x: Array, real: np.ndarray, weights: np.ndarray, distance: Distance, path: KernelPath
) -> Problems:
    """(B, n, d) rows that `path` can see. `weights` are at most 1, and zero where a row is not `real`."""
    (count, n, d), kernels = x.shape, costs_on(path)
    flat = kernels.adapt(namespace(x).reshape(x, (-1, d)))
    if not real.all():
        flat = _filled(flat, real, int(distance.rule == Rule.UNIT_MEAN))

    def row_name(index: int) -> str:
        problem, row = divmod(index, n)
        return f"row {row if real[problem, row] else real[problem].argmax()} of problem {problem}"

    sizes, scales = _column_sizes(flat, count, path, row_name), np.ones(count)
    block = replace(distance.read(flat, path, "x", row_name), segments=count)
    like = to_float64(flat[:0, :])
    if distance.rule == Rule.MEAN:
        scales = np.ldexp(1.0, np.minimum(_TOP - np.frexp(sizes.max(axis=1))[1], 1000))
        each_row = namespace(like).broadcast_to(move_like(scales, like)[:, None], (count, n))
        block = replace(block, factor=to_float64(namespace(like).reshape(each_row, (-1,))))
    if not (weights == 1).all():
        block = replace(block, weights=move_like(weights.ravel(), like))
    return Problems(block, distance, path, real, weights, sizes * scales[:, None], scales)


def _filled(flat: Array, real: np.ndarray, blank: int) -> Array:
    """The rows, with a problem's first real row, or else `blank`, in place of each that is not real."""
    xp, (count, n) = namespace(flat), real.shape
    firsts = pick(flat, np.arange(count) * n + real.argmax(axis=1))
    firsts = xp.where(move_like(real.any(axis=1), flat)[:, None], firsts, xp.full_like(firsts, blank))
    rows = xp.where(move_like(real, flat)[..., None], xp.reshape(flat, (count, n, -1)), firsts[:, None, :])
    return xp.reshape(rows, flat.shape)


def _column_sizes(flat: Array, count: int, path: KernelPath, row_name: RowName) -> np.ndarray:
    sizes = to_host(costs_on(path).segment_sizes(flat, count))
    if not sizes.max() <= LARGEST:
        column_sizes(flat, "x", row_name)  # raises
    return sizes
