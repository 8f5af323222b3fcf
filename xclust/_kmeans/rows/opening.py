"""Opening a matrix for a job: this chooses its device, its path and the kind of `Rows` that holds it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from xclust._backends import (
    Array,
    guest,
    on_host,
)
from xclust._data.source import LazySource, Source
from xclust._data.sparse import SparseSource
from xclust._data.transfer import array_on
from xclust._inputs.checks import check_finite, check_not_flushed
from xclust._inputs.lazy import LazyMatrix, in_memory, place_of
from xclust._inputs.sparse import SparseRows
from xclust._kernels.dispatch import SPARSE_PATHS, KernelPath, workspace
from xclust._kernels.state import search_job
from xclust._kmeans.rows.distances import Distance
from xclust._kmeans.rows.path import Work, kernel_names, on_path
from xclust._kmeans.rows.rows import Rows
from xclust._kmeans.rows.sparse import CsrRows
from xclust._shards import Shards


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
) -> Iterator[Rows]:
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
        job = shards, counts, weights, centers
        if sparse:
            rows: Rows = CsrRows.read(SparseSource(x), distance, SPARSE_PATHS[path], *job)
        else:
            rows = Rows.read(_source(x, target, view, path), distance, path, *job)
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
