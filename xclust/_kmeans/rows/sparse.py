"""Rows that stay sparse throughout a job."""

from collections.abc import Callable, Iterator

import numpy as np

from xclust._backends import Array, DType
from xclust._data.block import Block
from xclust._data.source import Source
from xclust._data.sparse import SparseSource, sparse_points, sparse_sums
from xclust._inputs.sparse import less_point, subset, with_values
from xclust._kernels.seeds.portable import SeedSample
from xclust._kernels.seeds.sparse import sparse_sample
from xclust._kmeans.rows.rows import Rows


class CsrRows(Rows):
    """One block of `SparseRows`, on the host and on one rank."""

    sparse = True

    @property
    def _block(self) -> Block:
        (block,) = self.blocks
        return block

    def fetch(self, indices: np.ndarray, dtype: DType = None) -> Array:
        return sparse_points(self._block, indices.ravel()).toarray().reshape(*indices.shape, self.d)

    def rounded_starts(self, starts: Array) -> Array:
        for start in starts if self.single else ():  # in place, as all of them may be larger than the rows
            start[...] = self.rounded(start)
        return starts

    def source_of(self, indices: np.ndarray) -> Source:
        return SparseSource(subset(self._block.x, indices))

    def offsets(self, indices: np.ndarray, origin: Array, convert: Callable[[Array], Array]) -> Array:
        offsets = less_point(sparse_points(self._block, indices), origin)
        return with_values(offsets, convert(offsets.data))

    def seed_sample(self, offsets: Array, shares: np.ndarray) -> SeedSample:
        return sparse_sample(offsets, shares, 16 * self.d, whole=False)

    def cost_tiles(self, indices: np.ndarray, centers: Array) -> Iterator[tuple[slice, Array]]:
        x, factor = self._block.x, self._block.factor
        chosen = Block(subset(x, indices), factor=None if factor is None else factor[indices])
        return self.distance.cost_tiles(chosen, centers, self.path)

    def column_sums(self, block: Block) -> Iterator[Array]:
        yield sparse_sums(block, np.zeros(self.n, np.int64), 1, block.weights)[0]

    def cluster_sums(self, labels: Array, weights: Array, k: int) -> Array:
        return sparse_sums(self._block, labels, k, weights)
