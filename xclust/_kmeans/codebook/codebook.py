"""Fixed centres, and what can be asked of them about new rows."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np

from xclust._backends import (
    Array,
    as_array,
    chunks,
    guest,
    move_like,
    namespace,
    on_host,
    ordered_sum,
    tile_size,
    to_float64,
    to_host,
)
from xclust._data.delivery import center_dtype, deliver
from xclust._inputs.checks import check_matrix
from xclust._inputs.lazy import LazyMatrix, in_memory
from xclust._kernels.costs import costs_on
from xclust._kernels.shortlist.sparse import find_sparse
from xclust._kernels.state import TINY
from xclust._kmeans.codebook.prepared import Query, find_few, shortlist_for
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.rows.distances import Distance, distance_named
from xclust._kmeans.rows.opening import open_rows
from xclust._kmeans.rows.path import Work, effort_of, on_path
from xclust._kmeans.rows.rows import LARGEST, Rows, column_sizes, largest_entry
from xclust._shards import Shards

_FEW_ROWS = 256
_LONE_ROWS = 3  # a CPU measures the way from these to every centre sooner than it compares the prepared copy
_SPARSE_PAIRS = 1 << 22  # at once: with fewer, the centres are made ready more often
_SURELY_SOUND = 1e200  # a sum of costs below this has no centre in it that is too large, or not finite


class Codebook(NamedTuple):
    """(k, d) `centers` in any library. Each method takes a checked matrix, and answers beside it."""

    centers: Array
    metric: str

    def shape_for(self, x: Array) -> tuple[int, int]:
        """The shape of the centres, if `x` has their width."""
        k, d = as_array(self.centers).shape
        if x.shape[1] != d:
            raise ValueError(
                f"x has {x.shape[1]} columns, but the centres have {d}; pass the columns of the fit"
            )
        return k, d

    def _rows(self, x: Array, device: Any, search: str | None = None) -> AbstractContextManager[Rows]:
        k, d = self.shape_for(x)
        effort = effort_of(k, d)
        distance = distance_named(self.metric)
        return open_rows(x, distance, effort=effort, centers=(1, k), device=device, search=search)

    @contextmanager
    def open(self, x: Array, device: Any = None) -> Iterator[tuple[Assigner, Array]]:
        with self._rows(x, device) as rows:
            assigner, centers = Assigner(rows), move_like(to_float64(as_array(self.centers)), rows.like)
            assigner.allow_for(centers, "centers")
            yield assigner, centers

    def predict(self, x: Array, device: Any = None) -> Array:
        k, d = self.shape_for(x)
        if x.shape[0] <= k and k * d > TINY:  # preparing the centres would take much of the time
            return self.search(x, 1, device)[1][:, 0]
        with self.open(x, device) as (assigner, centers):
            return deliver(assigner.nearest(centers).labels_of(), x)

    def search(self, x: Array, n: int, device: Any = None) -> tuple[Array, Array]:
        """The distances and labels of each row's n nearest centres."""
        if n > (k := self.shape_for(x)[0]):
            raise ValueError(f"n={n} is more than the {k} centres; ask for at most {k}")
        if x.shape[0] > _FEW_ROWS or device is not None or isinstance(x, LazyMatrix) or not on_host(x):
            return self._search_blocks(x, n, device)
        distance, dtype = distance_named(self.metric), center_dtype(x)
        job = dtype.replace("float", "direct" if x.shape[0] <= _LONE_ROWS else "shortlist")
        work = Work(x.shape[0] * effort_of(k, x.shape[1]), 1, (job,))
        with on_path(x, work, distance, Shards()) as (view, path):
            if path != "numba":
                return self._search_blocks(x, n, device)
            costs, labels = self._nearest_to_few(view, n, distance)
            return deliver(self._distances(costs, x.shape[1]), x, dtype), deliver(labels, x)

    def _nearest_to_few(self, x: np.ndarray, n: int, distance: Distance) -> tuple[np.ndarray, np.ndarray]:
        """Search a few rows with a CPU's kernels. Opening them would take as long as the search."""
        from xclust._kernels.shortlist.cpu import find_directly

        x = costs_on("numba").adapt(x)
        if not (largest := float(np.abs(x).max())) <= LARGEST:
            column_sizes(x, "x")
        largest, block = largest_entry(largest, distance), distance.read(x, "numba", "x")
        if len(x) > _LONE_ROWS:
            return find_few(self.centers, Query(x, "numba", distance, largest), block, n)
        centers = to_host(as_array(self.centers))
        costs, labels, total = find_directly(centers, block, n)
        if not total < _SURELY_SOUND:
            column_sizes(centers, "centers")
        return costs, labels

    def _search_blocks(self, x: Array, n: int, device: Any) -> tuple[Array, Array]:
        with self._rows(x, device, "shortlist") as rows:
            found = [
                (deliver(self._distances(costs, rows.d), x, center_dtype(x)), deliver(labels, x))
                for costs, labels in self._nearest(rows, n)
            ]
            if len(found) == 1:
                return found[0]
            distances, labels = (namespace(parts[0]).concat(parts) for parts in zip(*found, strict=True))
            return distances, labels

    def _nearest(self, rows: Rows, n: int) -> Iterator[tuple[Array, Array]]:
        if rows.sparse:
            (block,), centers = rows.blocks, to_host(to_float64(as_array(self.centers)))
            column_sizes(centers, "centers")
            # Where a row ties with every centre, all its pairs are held.
            for tile in chunks(rows.n, max(1, _SPARSE_PAIRS // len(centers))):
                yield find_sparse(costs_on(rows.path).pair_costs, block.part(tile), centers, n)
            return
        shortlist = shortlist_for(
            self.centers, Query(rows.blocks.source.target, rows.path, rows.distance, rows.largest)
        )
        for block in rows.blocks:
            for tile in chunks(block.x.shape[0], max(1, 8 * tile_size(rows.like) // n)):
                yield shortlist.find(block.part(tile), n)

    def _distances(self, costs: Array, d: int) -> Array:
        if self.metric == "euclidean":
            return namespace(costs).sqrt(costs)
        return costs * distance_named(self.metric).unit(d)

    def score(self, x: Array, weights: Array, device: Any) -> tuple[Array, float]:
        """The labels, and their inertia."""
        with self.open(x, device) as (assigner, centers):
            rows, run = assigner.rows, assigner.nearest(centers)
            costs = run.costs_of()
            total = ordered_sum(costs if weights is None else costs * move_like(weights, costs))
            return deliver(run.labels_of(), x), float(total) * rows.distance.unit(rows.d)

    def transform(self, x: Array) -> Array:
        with self.open(x) as (assigner, centers):
            rows = assigner.rows
            xp, k = rows.xp, centers.shape[0]
            distances = xp.empty((rows.n, k), dtype=getattr(xp, center_dtype(x)), device=centers.device)
            for piece, block in zip(rows.blocks.slices, rows.blocks, strict=True):
                for tile, costs in rows.distance.cost_tiles(block, centers, rows.path):
                    distances[piece.start + tile.start : piece.start + tile.stop, :] = xp.astype(
                        self._distances(costs, rows.d), distances.dtype
                    )
            return deliver(distances, x)


def fields_from_centers(centers: Any, metric: str) -> dict[str, Any]:
    """The fields of a result with these centres and no rows."""
    given, distance = in_memory(check_matrix(centers, "centers")), distance_named(metric)
    with guest(given):
        points = to_float64(given)
        column_sizes(points, "centers")
        points = distance.read(points, "portable", "centers").points(slice(0, given.shape[0]))
        xp, dtype, k = namespace(points), center_dtype(given), given.shape[0]
        own = xp.astype(points, getattr(xp, dtype), copy=True)
        return {
            "labels": deliver(np.zeros(0, np.int64), given),
            "centers": deliver(own, given, dtype),
            "inertia": 0.0,
            "n_iter": 0,
            "converged": False,
            "metric": distance.name,
            "sizes": deliver(np.zeros(k, np.int64), given),
            "cluster_inertia": deliver(np.zeros(k), given, "float64"),
            "replicate_inertia": deliver(np.zeros(1), given, "float64"),
            "replicate_centers": deliver(xp.asarray(own[None, ...], copy=True), given, dtype),
        }
