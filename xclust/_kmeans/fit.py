"""`kmeans`: from the caller's arguments, through seeding and Lloyd's iteration, to the result."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from xclust._backends import Array, move_like, restored, to_float64
from xclust._checks import check_count, check_matrix
from xclust._data.segments import Active
from xclust._kmeans.assigners import Assigner
from xclust._kmeans.delivery import center_dtype, deliver
from xclust._kmeans.lloyd import lloyd
from xclust._kmeans.options import Options, check_options
from xclust._kmeans.progress import Observer
from xclust._kmeans.refine import refine_centers
from xclust._kmeans.result import KMeansResult, KMeansState
from xclust._kmeans.rows import Rows, column_sizes, open_rows
from xclust._kmeans.run import Run
from xclust._kmeans.seeding import plus_plus_starts, random_starts
from xclust._shards import Shards


def kmeans(
    x: Any,
    n_clusters: int,
    *,
    n_init: int = 10,
    init: Any = "k-means++",
    metric: str = "euclidean",
    max_iter: int = 300,
    tol: float = 1e-4,
    sample_weight: Any = None,
    random_state: int | np.random.Generator | None = None,
    refine: bool = False,
    callback: Callable[[KMeansState], object] | None = None,
    progress: bool = False,
    device: Any = None,
    process_group: Any = None,
) -> KMeansResult:
    """Cluster the rows of `x`, in its library and on its device.

    Parameters
    ----------
    x : array of shape (n, d)
        NumPy, CuPy, PyTorch or JAX, of any real dtype. Anything else goes through `numpy.asarray`. A
        memory-mapped array is read in blocks.
    n_clusters : int
    n_init : int
        Replicates, advanced together. The one with the least inertia is returned.
    init : {"k-means++", "random"} or array of shape (k, d) or (replicates, k, d)
        "random" draws distinct rows. An array sets the number of replicates itself.
    metric : {"euclidean", "cosine", "correlation", "cityblock", "hamming"}
    max_iter : int
    tol : float
        Stop when the centres' total squared shift is at most `tol` times the mean variance of the columns.
        0 runs until no label changes.
    sample_weight : array of shape (n,), optional
    random_state : int or numpy.random.Generator, optional
    refine : bool
        After Lloyd's iteration, move the best replicate's centres between regions for a lower inertia.
    callback : callable, optional
        Called with a `KMeansState` after each iteration. What it returns is ignored.
    progress : bool
        Show a progress bar on standard error.
    device : str, torch.device or cupy.cuda.Device, optional
        Compute there, streaming the part of `x` that does not fit. Results return to where `x` lives.
    process_group : torch.distributed.ProcessGroup, optional
        `x` is this rank's shard. Every rank gets its own labels and the same centres.

    Returns
    -------
    KMeansResult

    Warns
    -----
    UserWarning
        If a cluster ends empty, as it must when `x` has fewer than `n_clusters` distinct rows.

    Examples
    --------
    >>> import xclust
    >>> result = xclust.kmeans([[0, 0], [0, 2], [9, 0], [9, 2]], 2, random_state=0)
    >>> result.inertia, sorted(result.centers.tolist())
    (4.0, [[0.0, 1.0], [9.0, 1.0]])
    """
    keywords = {
        "n_init": n_init,
        "init": init,
        "metric": metric,
        "max_iter": max_iter,
        "tol": tol,
        "sample_weight": sample_weight,
        "random_state": random_state,
        "refine": refine,
        "callback": callback,
        "progress": progress,
    }
    (result,) = fit_each(x, [n_clusters], keywords, device, process_group)
    return result


def fit_each(
    x: Any, ks: list[int], keywords: dict[str, Any], device: Any, process_group: Any
) -> list[KMeansResult]:
    """A fit for each number of clusters in `ks`, all on one preparation of `x`."""
    shards, given = Shards(process_group), x
    with shards.together():
        x = check_matrix(x, allow_no_rows=process_group is not None)
        ks = [check_count(k, "n_clusters") for k in ks]
        options = check_options(x, **keywords)
        if callback := options.callback:
            options = replace(options, callback=lambda state: callback(restored(state, given)))
        if not isinstance(options.init, str) and ks != [options.init.shape[1]]:
            raise ValueError(
                f"init has {options.init.shape[1]} centres, but n_clusters is {ks[0]}; make them agree"
            )
        if shards.size > 1 and (options.refine or not options.distance.has_sums):
            name = "refine=True" if options.refine else f"metric={options.distance.name!r}"
            raise ValueError(
                f"{name} does not work with process_group; gather the rows on one rank to use it"
            )
    shape = {
        "n_clusters": ks[0],
        "the number of columns of x": x.shape[1],
        "the precision of x": center_dtype(x),
    }
    shards.require_same(shape | options.agreed_across_ranks())
    effort = sum(options.effort(k, x.shape[1]) for k in ks)
    job = {"effort": effort, "centers": (options.replicates, max(ks)), "weights": options.weights}
    job["kernels"] = (
        ("sums", "seeds") if isinstance(options.init, str) and options.init != "random" else ("sums",)
    )
    with open_rows(x, options.distance, device=device, shards=shards, **job) as rows:
        if max(ks) > rows.counted_rows:
            kind = "rows" if rows.counted_rows == rows.total_rows else "rows of positive weight"
            raise ValueError(
                f"n_clusters={max(ks)} is more than the n_samples={rows.counted_rows} {kind} in x; "
                "ask for fewer clusters"
            )
        assigner = Assigner(rows)
        results = [_fit(assigner, x, k, options) for k in ks]
    for result, empty in results:
        if empty:
            cause = "x has too few distinct rows, or max_iter or tol ended the fit early"
            warnings.warn(
                f"{empty} of the {result.centers.shape[0]} clusters are empty: {cause}", stacklevel=3
            )
    return [restored(result, given) for result, _ in results]


def _fit(assigner: Assigner, x: Array, k: int, options: Options) -> tuple[KMeansResult, int]:
    """The result, and how many of its clusters are empty."""
    rows = assigner.rows
    if isinstance(options.init, str) or options.refine:
        shared, in_turn = _streams(rows.shards, options)
    if not isinstance(options.init, str):
        starts = _given_starts(rows, options.init)
        assigner.allow_for(starts, "init")
    elif options.init == "random":
        starts = random_starts(rows, k, options.replicates, in_turn)
    else:
        starts = plus_plus_starts(assigner, k, options.replicates, in_turn, shared)
    with _observer(rows, x, options) as observe:
        run = lloyd(assigner, rows.rounded(starts), options.max_iter, options.tol, observe)
    if options.replicates == 1:  # one pass gives both
        best, costs = 0, run.costs_of()
        inertia = np.array([rows.inertia(costs)])
    else:
        inertia = run.inertias(Active(np.arange(options.replicates), rows.like))
        best = int(np.argmin(inertia))
        costs = run.costs_of(best)
    winner, index = run, best
    if options.refine:
        centers, given = run.centers[best, ...], float(inertia[best])
        refined = refine_centers(assigner, centers, given, options.max_iter, options.tol, shared)
        if refined is not None:
            winner, index, costs = refined, 0, refined.costs_of()
            inertia[best], run.centers[best, ...] = rows.inertia(costs), refined.centers[0, ...]
    labels = winner.labels_of(index)
    sizes, cluster_costs = rows.cluster_totals(labels, costs, k)
    result = KMeansResult(
        labels=deliver(labels, x),
        centers=deliver(run.centers[best, ...], x, center_dtype(x)),
        inertia=float(inertia[best]),
        n_iter=int(winner.n_iter[index]),
        converged=bool(winner.converged[index]),
        metric=options.distance.name,
        sizes=deliver(sizes, x),
        cluster_inertia=deliver(cluster_costs * rows.inertia_unit, x, "float64"),
        replicate_inertia=deliver(inertia, x, "float64"),
        replicate_centers=deliver(run.centers, x, center_dtype(x)),
    )
    return result, k - int(np.count_nonzero(sizes))


def _streams(shards: Shards, options: Options) -> list[np.random.Generator]:
    """One stream for what the replicates share, and one that they draw from in turn, both from rank 0's seed.

    A replicate has its own stretch of the second, which the replicates after it cannot change.
    """
    entropy = np.random.default_rng(options.random_state).integers(2**32, size=(2, 4), dtype=np.uint32)
    return [np.random.default_rng(half) for half in shards.gather(entropy)[0]]


def _given_starts(rows: Rows, init: Array) -> Array:
    flat = rows.xp.reshape(move_like(to_float64(init), rows.like), (-1, rows.d))
    with rows.shards.together():
        if column_sizes(flat, "init").max() > float(np.finfo(np.float32).max) and rows.single:
            raise ValueError(
                "init has values beyond the range of float32, which the centres of x have; scale it down"
            )
        block = rows.distance.read(flat, "portable", "init")
    starts = rows.xp.reshape(block.points(slice(0, flat.shape[0])), init.shape)
    if rows.shards.size > 1:
        xp, own = rows.xp, starts
        starts = rows.shards.total(own if rows.shards.rank == 0 else xp.zeros_like(own))
        with rows.shards.together():  # ranks that each computed init may have rounded differently
            if xp.max(xp.abs(own - starts)) > 1e-5 * xp.max(xp.abs(starts)):
                raise ValueError("init differs from that of rank 0; pass the same centres on every rank")
    return starts


@contextmanager
def _observer(rows: Rows, x: Array, options: Options) -> Iterator[Observer | None]:
    """What reports each iteration to the callback and the progress bar, if there is either."""
    watched = any(rows.shards.gather(options.callback is not None))  # the inertia takes every rank
    if not watched and not options.progress:
        yield None
        return
    inertia = np.zeros(options.replicates)
    with ExitStack() as stack:
        show = stack.enter_context(_progress_bar(options)) if options.progress else None

        def observe(run: Run, moved: Active) -> None:
            if show is not None:
                show(run)
            if watched:
                inertia[moved.host] = run.inertias(moved)
            if options.callback is not None:
                state = KMeansState(
                    iteration=int(run.n_iter.max()),
                    centers=deliver(run.centers, x, center_dtype(x)),
                    inertia=deliver(inertia, x, "float64"),
                    active=deliver(~run.converged, x),
                )
                options.callback(state)

        yield observe


@contextmanager
def _progress_bar(options: Options) -> Iterator[Callable[[Run], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("k-means", BarColumn(), MofNCompleteColumn(), "replicates, iteration {task.fields[iteration]}")
    bar = Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True), redirect_stdout=False)
    with bar:
        task = bar.add_task("", total=options.replicates, iteration=0)

        def show(run: Run) -> None:
            finished = run.converged | (run.n_iter == options.max_iter)
            bar.update(task, completed=int(finished.sum()), iteration=int(run.n_iter.max()))

        yield show
