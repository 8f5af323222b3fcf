"""`kmeans_batch`: from the caller's arguments to the result."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, TypedDict, Unpack, overload

import numpy as np

from xclust._backends import Array, move_like, restored, to_host
from xclust._data.delivery import center_dtype, deliver
from xclust._inputs.checks import check_count, check_numbers, check_room
from xclust._inputs.columns import columns_of
from xclust._inputs.generators import check_random_state, generator_from
from xclust._kernels.counts.portable import total_by_index
from xclust._kmeans.batch import checks
from xclust._kmeans.batch.iterate import iterate
from xclust._kmeans.batch.problems import Problems, open_problems
from xclust._kmeans.batch.result import KMeansBatch, each_by_name, public_labels
from xclust._kmeans.batch.starts import plus_plus_starts, random_starts
from xclust._kmeans.batch.survey import BatchAssigner
from xclust._kmeans.merging.hartigan import moves_pay
from xclust._kmeans.options import check_tol
from xclust._kmeans.rows.path import Work, effort_of
from xclust._kmeans.seeding.given import given_starts
from xclust._kmeans.seeding.merged import merged_starts, seed_count
from xclust._types import ArrayT, BatchInitName, BatchMetric, Data, Native, Seed


class BatchKeywords(TypedDict, total=False):
    """The keywords of `kmeans_batch`."""

    mask: Data | None
    n_init: int
    init: BatchInitName | Data
    metric: BatchMetric
    max_iter: int
    tol: float
    sample_weight: Data | None
    random_state: Seed | None


@overload
def kmeans_batch(
    x: Native[ArrayT], n_clusters: int, **options: Unpack[BatchKeywords]
) -> KMeansBatch[ArrayT]: ...
@overload
def kmeans_batch(x: Data, n_clusters: int, **options: Unpack[BatchKeywords]) -> KMeansBatch[np.ndarray]: ...
def kmeans_batch(
    x: Data,
    n_clusters: int,
    *,
    mask: Data | None = None,
    n_init: int = 1,
    init: BatchInitName | Data = "k-means++",
    metric: BatchMetric = "euclidean",
    max_iter: int = 300,
    tol: float = 1e-4,
    sample_weight: Data | None = None,
    random_state: Seed | None = None,
) -> KMeansBatch:
    """Cluster each of B independent matrices, all in one pass of every kernel.

    From the same starts, a problem has the labels and `n_iter` that `kmeans` gives its real rows. Problems
    added at the end change no earlier one's seeded result.

    Parameters
    ----------
    x : array of shape (B, n, d)
        NumPy, CuPy, PyTorch or JAX, of any real dtype and layout.
    n_clusters : int
    mask : bool array of shape (B, n), optional
        True, or 1, for a real row. The others may hold anything, and get the label -1.
    n_init : int
        Replicates, run one after another. Each problem keeps its best.
    init : {"k-means++", "merge", "random"} or array of shape (B, n_clusters, d)
        As in `kmeans`.
    metric : {"euclidean", "cosine"}
    max_iter, tol, random_state
        As in `kmeans`. Each problem stops by itself.
    sample_weight : array of shape (B, n), optional

    Returns
    -------
    KMeansBatch

    Warns
    -----
    UserWarning
        Once, if any problem ends with empty clusters, as one with too few distinct rows must.

    Examples
    --------
    >>> import xclust
    >>> x = [[[0], [2], [9]], [[5], [7], [float("nan")]]]
    >>> batch = xclust.kmeans_batch(x, 2, mask=[[True, True, True], [True, True, False]], random_state=0)
    >>> batch.inertia.tolist(), batch.labels[1, 2].item()
    ([2.0, 0.0], -1)
    """
    given, k = check_numbers(x, "x"), check_count(n_clusters, "n_clusters")
    rows, real = checks.check_batch(given, mask)
    weights, units = checks.check_batch_weights(sample_weight, given, real)
    columns = tuple(map(columns_of, x)) if isinstance(x, list | tuple) and columns_of(x) else None
    init = checks.check_batch_init(each_by_name(init, columns, "init", "x"), (len(real), k, rows.shape[2]))
    n_init = check_count(n_init, "n_init") if isinstance(init, str) else 1
    distance, random_state = checks.check_batch_metric(metric), check_random_state(random_state)
    max_iter, tol = check_count(max_iter, "max_iter", least=0), check_tol(tol)
    size = 16 * len(real) * k * (rows.shape[2] + 1)  # they are made in float64, and copied once
    check_room(size, rows, f"n_clusters={k}", "the centres and sizes of the batch", "ask for fewer clusters")
    # Starts are drawn from the rows, so clusters beyond their number could only stay empty.
    fitted = min(k, rows.shape[1]) if isinstance(init, str) else k
    merges = isinstance(init, str) and init == "merge"  # which takes about as long as the fit that follows
    kernels = ("sums",) * (max_iter > 0 or merges) + ("seeds",) * (isinstance(init, str) and init != "random")
    work = (1 + merges) * n_init * real.size * effort_of(fitted, rows.shape[2])
    with open_problems(rows, real, weights, distance, Work(work, max_iter + 1, kernels)) as problems:
        assigner, best, like = BatchAssigner(problems), None, rows[0, ...]
        for starts in _starts(assigner, fitted, init, n_init, random_state):
            run = iterate(assigner, starts, max_iter, tol)
            found = _Fit(
                run.labels[0].current, run.centers, run.inertias(problems.all), run.n_iter, run.converged
            )
            best = found if best is None else _better(problems, best, found)
        assert best is not None
        labels = public_labels(problems, best.labels)
        sizes = _sizes(problems, labels, k)
        lacking = np.flatnonzero((to_host(sizes) == 0).any(axis=1))
        with np.errstate(over="ignore"):
            inertia = best.inertia / problems.scales / problems.scales * units
        batch = KMeansBatch(
            labels=deliver(labels[:, : given.shape[1]], like),
            centers=deliver(_padded(problems, problems.unscaled(best.centers), k), like, center_dtype(like)),
            sizes=deliver(sizes, like),
            inertia=deliver(inertia, like, "float64"),
            n_iter=deliver(best.n_iter, like),
            converged=deliver(best.converged, like),
            metric=distance.name,
            _columns=columns,
        )
    if len(lacking):  # the text never varies, so that Python shows it once in a training run
        warnings.warn(
            "some problems have empty clusters, where `sizes` is 0: they have too few distinct rows, "
            "or max_iter or tol ended the fit early",
            stacklevel=2,
        )
    return restored(batch, x)


class _Fit(NamedTuple):
    labels: Array
    centers: Array
    inertia: np.ndarray
    n_iter: np.ndarray
    converged: np.ndarray


def _starts(assigner: BatchAssigner, k: int, init: Any, n_init: int, random_state: Any) -> Iterator[Array]:
    rows = assigner.rows
    if not isinstance(init, str):
        starts = rows.scaled(rows.rounded(given_starts(rows, init)))
        assigner.allow_for(starts, "init")
        yield starts
        return
    entropy = generator_from(random_state).integers(2**32, size=4, dtype=np.uint32)
    for stream in np.random.default_rng(entropy).spawn(n_init):
        if init == "merge":
            seeds = plus_plus_starts(assigner, min(seed_count(k, rows.d), rows.stride), stream, spare=True)
            yield merged_starts(assigner, rows.rounded(seeds), k, moves=moves_pay(rows, k, rows.stride))
        elif init == "random":
            yield rows.rounded(random_starts(rows, k, stream))
        else:
            yield rows.rounded(plus_plus_starts(assigner, k, stream))


def _better(rows: Problems, first: _Fit, second: _Fit) -> _Fit:
    wins = second.inertia < first.inertia
    there = move_like(wins, rows.like)
    return _Fit(
        rows.xp.where(there[:, None], second.labels, first.labels),
        rows.xp.where(there[:, None, None], second.centers, first.centers),
        *(np.where(wins, new, old) for new, old in zip(second[2:], first[2:], strict=True)),
    )


def _padded(rows: Problems, centers: Array, k: int) -> Array:
    """Pad each problem's centres to `k` with copies of its first. No row prefers a copy to the first."""
    count, fitted, d = centers.shape
    copies = rows.xp.broadcast_to(centers[:, :1, :], (count, k - fitted, d))
    return centers if fitted == k else rows.xp.concat([centers, copies], axis=1)


def _sizes(rows: Problems, labels: Array, k: int) -> Array:
    cells = labels + (rows.all.device[:, None] * (k + 1) + 1)  # each problem's first cell takes its padding
    counts = total_by_index(rows.xp.reshape(cells, (-1,)), rows.count * (k + 1))
    return rows.xp.asarray(rows.xp.reshape(counts, (-1, k + 1))[:, 1:], copy=True)
