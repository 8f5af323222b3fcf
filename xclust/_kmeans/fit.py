"""`kmeans`: from the caller's arguments, through seeding and Lloyd's iteration, to the result."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from xclust._backends import Array, restored, to_host
from xclust._data.delivery import center_dtype, deliver
from xclust._data.segments import Active
from xclust._inputs.checks import check_count, check_matrix, check_room
from xclust._inputs.columns import by_name, check_same_columns, feature_columns
from xclust._kernels.state import search_family
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.lloyd.iteration import lloyd
from xclust._kmeans.lloyd.observers import observer
from xclust._kmeans.lloyd.snapshot import KMeansState
from xclust._kmeans.merging.refine import refine_centers
from xclust._kmeans.options import Options, check_options
from xclust._kmeans.result import KMeansResult
from xclust._kmeans.rows.opening import open_rows
from xclust._kmeans.rows.rows import Rows
from xclust._kmeans.rows.sample import sample_of
from xclust._kmeans.seeding import auto
from xclust._kmeans.starts import RandomStreams, choose_starts
from xclust._kmeans.tree import labelled_by_leaves
from xclust._shards import Shards
from xclust._types import ArrayT, Data, Device, Init, Metric, Native, ProcessGroup, Replicates, Seed


class UnseededKeywords(TypedDict, total=False):
    """The keywords that `kmeans`, `sweep_k` and `compare` share."""

    n_init: Replicates
    metric: Metric
    max_iter: int
    tol: float
    sample_weight: Data | None
    train_size: int | None
    pinned: Data | None
    size_min: int | None
    size_max: int | None
    refine: bool
    callback: Callable[[KMeansState], object] | None
    progress: bool
    device: Device | None


class FitKeywords(UnseededKeywords, total=False):
    """The keywords that `kmeans` and `sweep_k` share."""

    random_state: Seed | None


class KMeansKeywords(FitKeywords, total=False):
    """All the keywords of `kmeans`."""

    init: Init
    process_group: ProcessGroup | None


@overload
def kmeans(x: Native[ArrayT], n_clusters: int, **options: Unpack[KMeansKeywords]) -> KMeansResult[ArrayT]: ...
@overload
def kmeans(x: Data, n_clusters: int, **options: Unpack[KMeansKeywords]) -> KMeansResult[np.ndarray]: ...
def kmeans(
    x: Data,
    n_clusters: int,
    *,
    n_init: Replicates = "auto",
    init: Init = "auto",
    metric: Metric = "euclidean",
    max_iter: int = 300,
    tol: float = 1e-4,
    sample_weight: Data | None = None,
    random_state: Seed | None = None,
    train_size: int | None = None,
    pinned: Data | None = None,
    size_min: int | None = None,
    size_max: int | None = None,
    refine: bool = False,
    callback: Callable[[KMeansState], object] | None = None,
    progress: bool = False,
    device: Device | None = None,
    process_group: ProcessGroup | None = None,
) -> KMeansResult:
    """Cluster the rows of `x`, in its library and on its device.

    Parameters
    ----------
    x : array of shape (n, d)
        NumPy, CuPy, PyTorch or JAX, of any real dtype. Or a sparse matrix, a frame, a column of vectors, or
        a list of 2-D parts. Anything else goes through `numpy.asarray`. Parts, and memory-mapped, HDF5 and
        Zarr arrays, are read in blocks.
    n_clusters : int
    n_init : int or "auto"
        Replicates, advanced together. The one with the least inertia is returned. "auto" is as few as give
        a dependable result: 11 or 12 for few clusters, down to 1 for many. After "k-means++", "random" or
        "tree" it is 10.
    init : {"auto", "merge", "k-means++", "random", "tree"}, centres or labels
        "merge" seeds about twice the centres, and joins those that cost least to join. "auto" does so where
        it pays, and otherwise takes "k-means++". "random" draws distinct rows. "tree", for thousands of
        clusters, finds about √k and divides each; use it with `n_init=1` and a small `max_iter`.
        Centres have shape (k, d) or (replicates, k, d). Labels are (n,) integers, -1 for none: cluster j
        starts at the centre of the rows labelled j. An array sets the number of replicates itself.
    metric : {"euclidean", "cosine", "correlation", "cityblock", "hamming"}
        Also "l2" for "euclidean", and "l1" or "manhattan" for "cityblock".
    max_iter : int
        0 labels the rows by the starts.
    tol : float
        Stop when the centres' total squared shift is at most `tol` times the mean variance of the columns.
        So that far values cannot end a fit early, that counts up to max(k, 30) times the variance within the
        clusters. 0 runs until no label changes.
    sample_weight : array of shape (n,), optional
    random_state : int, numpy.random.Generator, numpy.random.RandomState or torch.Generator, optional
    train_size : int, optional
        Fit on a random sample of this many rows, then label them all. `replicate_inertia` and what the
        callback sees are of the sample.
    pinned : array of shape (n,), optional
        Each row's cluster, or -1 to leave it free. A cluster starts at the centre of its pinned rows, unless
        `init` is an array.
    size_min, size_max : int, optional
        Bounds on each cluster's number of rows. The labels are the cheapest that they allow for the returned
        centres. The result's `predict` knows of neither bounds nor pins.
    refine : bool
        After Lloyd's iteration, move the best replicate's centres between regions for a lower inertia.
    callback : callable, optional
        Called with a `KMeansState` after each iteration, but not during the start or `refine`. What it
        returns is ignored.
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
        "train_size": train_size,
        "pinned": pinned,
        "size_min": size_min,
        "size_max": size_max,
        "refine": refine,
        "callback": callback,
        "progress": progress,
    }
    (result,) = fit_each(x, [n_clusters], keywords, device, process_group)
    return result


def fit_each(
    x: Any, ks: list[int], keywords: dict[str, Any], device: Any, process_group: Any, *, warn: bool = True
) -> list[KMeansResult]:
    """A fit for each number of clusters in `ks`, all on one preparation of `x`."""
    shards, given = Shards(process_group), x
    with shards.together():
        x = check_matrix(x, allow_no_rows=process_group is not None)
        ks = [check_count(k, "n_clusters") for k in ks]
        columns = feature_columns(given, x.shape[1])
        options = check_options(x, **keywords | {"init": by_name(keywords["init"], columns, "init", "x")})
        options.check_against(ks, shards)
        options = _within_room(x, options, max(ks), device)
        if callback := options.callback:
            options = replace(options, callback=lambda state: callback(restored(state, given)))
    shape = {
        "n_clusters": ks[0],
        "the number of columns of x": x.shape[1],
        "the precision of x": center_dtype(x),
    }
    shards.require_same(shape | options.agreed_across_ranks())
    check_same_columns(shards.gather(columns), "x")
    pins = options.constraints.pins_in_force(shards)
    job = _job(x, ks, options, pins is not None, shards)
    with open_rows(x, options.distance, weights=options.weights, device=device, shards=shards, **job) as rows:
        if max(ks) > rows.counted_rows:
            kind = "rows" if rows.counted_rows == rows.total_rows else "rows of positive weight"
            raise ValueError(
                f"n_clusters={max(ks)} is more than the n_samples={rows.counted_rows} {kind} in x; "
                "ask for fewer clusters"
            )
        rows.pins = pins
        whole = training = Assigner(rows)
        if options.train_size is not None and options.train_size < rows.counted_rows:
            (stream,) = RandomStreams(shards, options).shared.spawn(1)
            training = Assigner(sample_of(rows, options.train_size, stream, job["centers"]))
        results = [_fit(training, whole, x, k, options) for k in ks]
    for result, empty in results:
        if empty and warn:
            which = "x" if training is whole else "the sample of train_size rows"
            cause = f"{which} has too few distinct rows, or max_iter or tol ended the fit early"
            warnings.warn(
                f"{empty} of the {result.centers.shape[0]} clusters are empty: {cause}", stacklevel=3
            )
    return [restored(result._with_columns(columns), given) for result, _ in results]


def _job(x: Array, ks: list[int], options: Options, pinned: bool, shards: Shards) -> dict[str, Any]:
    """The keywords of `open_rows` that say how much time and memory the fits need, and which kernels."""
    n, d = x.shape
    total = sum(shards.gather(n))
    # How the rows vary is not known until they are read: guess for the time, and allow the most in memory.
    likely = [
        options.settled(k, d, pinned=pinned, dependable=auto.dependable_from(d, d, total / k)) for k in ks
    ]
    largest = [options.settled(k, d, pinned=pinned) for k in ks]
    counts = {*ks, *(min(own.most_centers(k, d), total) for own, k in zip(likely, ks, strict=True))}
    searches = {search_family(count, d) for count in counts} - {search_family(max(counts), d)}
    return {
        "effort": sum(own.effort(k, d) * own.share_of_work(total) for own, k in zip(likely, ks, strict=True)),
        "passes": max(own.passes for own in likely),
        "centers": (max(own.replicates for own in largest), max(counts)),
        "kernels": (*max((own.kernels for own in likely), key=len), *searches),
    }


def _within_room(x: Array, options: Options, k: int, device: Any) -> Options:
    """Refuse a fit whose labels and centres alone are beyond the memory. "auto" does with one replicate."""
    n, d = min(x.shape[0], options.train_size or x.shape[0]), x.shape[1]
    centers = 8 * min(k, n) * d
    # A replicate's sums, and the centres that are returned, are each as large as its centres.
    cause = f"n_clusters={k} with the {d:,} columns of x"
    check_room(3 * centers, x, cause, "its centres", "ask for fewer clusters, or pass fewer columns", device)
    replicates = options.settled(k, d, pinned=options.constraints.pins is not None).replicates
    if replicates > 1:
        size, cause = replicates * (4 * n + centers), f"n_init={replicates}"
        try:
            check_room(size, x, cause, "its labels and centres", "ask for fewer replicates", device)
        except ValueError:
            if not (options.auto_replicates and options.merges):
                raise
            return replace(options, replicates=1, auto_replicates=False)
    return options


def _constrained_extras(rows: Rows, costs: Array, options: Options) -> dict[str, Any] | None:
    """Note the inertia by which `exemplars` recognises this rank's rows, if pins or bounds labelled them."""
    if rows.pins is None and not options.constraints.size_limits:
        return None
    return {"unweighted_inertia": float(to_host(costs).sum()) * rows.distance.unit(rows.d)}


def _settled(options: Options, assigner: Assigner, k: int) -> Options:
    """`options` with what "auto" stands for on these rows."""
    rows, pinned = assigner.rows, assigner.rows.pins is not None
    if (most := options.settled(k, rows.d, pinned=pinned)).method != "merge" or not options.auto_replicates:
        return most
    directions = auto.directions_of(assigner.survey.probe)
    dependable = auto.dependable_from(directions, rows.d, rows.counted_rows / k)
    return options.settled(k, rows.d, pinned=pinned, dependable=dependable)


def _fit(training: Assigner, whole: Assigner, x: Array, k: int, options: Options) -> tuple[KMeansResult, int]:
    """The result for the rows of `whole`, and how many of its clusters are empty."""
    rows, streams = training.rows, RandomStreams(training.rows.shards, options)
    options = _settled(options, training, k)
    starts = choose_starts(training, whole, k, options, streams)
    assigner = options.constraints.on(training, k)
    with observer(rows, x, options) as observe:
        if options.max_iter:
            run = lloyd(assigner, starts, options.max_iter, options.tol, observe)
        elif options.method == "tree":
            run = labelled_by_leaves(training, starts)
            run = run if assigner is training else assigner.labelled(run.centers)
        else:  # which needs no sums
            run = assigner.labelled(starts)
    if options.replicates == 1:  # one pass gives both
        best, costs = 0, run.costs_of()
        inertias = np.array([rows.inertia(costs)])
    else:
        inertias = run.inertias(Active(np.arange(options.replicates), rows.like))
        best = int(np.argmin(inertias))
        costs = run.costs_of(best)
    winner, index = run, best
    if options.refine:
        centers, given = run.centers[best, ...], float(inertias[best])
        refined = refine_centers(training, centers, given, options.max_iter, options.tol, streams.shared)
        if refined is not None:
            winner, index, costs = refined, 0, refined.costs_of()
            inertias[best], run.centers[best, ...] = rows.inertia(costs), refined.centers[0, ...]
    if whole is training:
        labels, inertia = winner.labels_of(index), float(inertias[best])
    else:
        whole.allow_for(run.centers[best, ...], "init")
        labels, costs = options.constraints.on(whole, k).labels_and_costs(run.centers[best, ...])
        inertia = whole.rows.inertia(costs)
    sizes, cluster_costs = whole.rows.cluster_totals(labels, costs, k)
    result = KMeansResult(
        labels=deliver(labels, x),
        centers=deliver(run.centers[best, ...], x, center_dtype(x)),
        inertia=inertia,
        n_iter=int(winner.n_iter[index]),
        converged=bool(winner.converged[index]),
        metric=options.distance.name,
        sizes=deliver(sizes, x),
        cluster_inertia=deliver(cluster_costs * whole.rows.inertia_unit, x, "float64"),
        replicate_inertia=deliver(inertias, x, "float64"),
        replicate_centers=deliver(run.centers, x, center_dtype(x), spare=True),
        _extras=_constrained_extras(whole.rows, costs, options),
    )
    return result, k - int(np.count_nonzero(sizes))
