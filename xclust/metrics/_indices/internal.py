"""Indices that judge a clustering by its rows alone.

See Rousseeuw, "Silhouettes", 1987; Dunn, "Well-separated clusters and optimal fuzzy partitions", 1974; Davies
and Bouldin, "A cluster separation measure", 1979; and Caliński and Harabasz, "A dendrite method", 1974.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np

from xclust._backends import (
    Array,
    guest,
    move_like,
    namespace,
    restored,
    sum_by_label,
    tiles,
    widest_float,
)
from xclust._inputs.checks import check_choice
from xclust._inputs.sparse import SparseRows, row_totals
from xclust._kernels.pairs import reduce_pairs
from xclust._kernels.pairs.points import PairTotals
from xclust._shards import Shards
from xclust._types import ArrayT, Data, Native, ScoreMetric, Seed
from xclust.metrics._indices import centroids as _centroids
from xclust.metrics._indices.partition import Partition, check_metric, read_partition, require_clusters
from xclust.metrics._indices.sample import Sampling
from xclust.metrics._tables.table import UndefinedScoreError


class Indices:
    """The internal indices of one partition. Those that need the same pass over the rows share it."""

    def __init__(self, partition: Partition, metric: str = "euclidean", shards: Shards | None = None) -> None:
        self.partition, self.metric, self.shards = partition, metric, shards or Shards()
        self._passes: dict[str, PairTotals] = {}
        self.sums: dict[str, tuple[Array, Array]] = {}  # by metric, from a pass shared with other partitions

    def score(self, key: str) -> float:
        with guest(self.partition.x):
            return INTERNAL[key](self)

    @cached_property
    def centroids(self) -> _centroids.Centroids:
        if self.metric == "precomputed":
            raise UndefinedScoreError(
                "davies_bouldin and calinski_harabasz need the rows themselves, not metric='precomputed'"
            )
        return _centroids.find_centroids(self.partition, self.shards)

    def _pairs(self, metric: str) -> PairTotals:
        if metric not in self._passes:
            rows = self.partition
            self._passes[metric] = reduce_pairs(rows.x, rows.codes, rows.sizes, metric, rows.magnitudes)
        return self._passes[metric]

    def _own_and_nearest(self, metric: str) -> tuple[Array, Array]:
        return self.sums.get(metric) or self._pairs(metric)[:2]

    def davies_bouldin_pairwise(self) -> float:
        centroids, (own, _) = self.centroids, self._own_and_nearest("euclidean")
        sums = sum_by_label(own[:, None], move_like(self.partition.codes, own), len(centroids.sizes))[:, 0]
        pairs = np.maximum(centroids.sizes * (centroids.sizes - 1.0), 1)
        return _centroids.davies_bouldin(centroids, move_like(sums / move_like(pairs, sums), centroids.means))

    def dunn(self) -> float:
        require_clusters(self.partition.sizes, "dunn", allow_all_singletons=True)
        _, _, separation, diameter = self._pairs(self.metric)
        return 0.0 if separation == 0 else separation / diameter if diameter else math.inf

    def silhouettes(self) -> Array:
        x, sizes = self.partition.x, self.partition.sizes
        require_clusters(sizes, "silhouette")
        own, nearest = self._own_and_nearest(self.metric)
        xp = namespace(own)
        others = move_like(sizes - 1.0, own)[move_like(self.partition.codes, own)]
        within = own / xp.where(others > 0, others, 1.0)
        larger = xp.maximum(within, nearest)
        defined = (others > 0) & (larger > 0)
        if self.metric == "cosine":  # a row of zeros is equally far from every other row
            defined &= move_like(_nonzero_rows(x), own)
        return xp.where(defined, (nearest - within) / xp.where(defined, larger, 1.0), 0.0)

    def silhouette(self) -> float:
        values = self.silhouettes()
        return float(namespace(values).mean(values))


def _nonzero_rows(x: Array) -> Array:
    if isinstance(x, SparseRows):
        return row_totals(x.matrix, (x.matrix.data != 0) * 1.0) > 0
    xp = namespace(x)
    return xp.concat([xp.any(x[tile, :] != 0, axis=1) for tile in tiles(x.shape[0], x.shape[1], x)])


INTERNAL: dict[str, Callable[[Indices], float]] = {
    "davies_bouldin": lambda indices: _centroids.davies_bouldin(indices.centroids),
    "calinski_harabasz": lambda indices: _centroids.calinski_harabasz(indices.centroids),
    "silhouette": Indices.silhouette,
    "dunn": Indices.dunn,
    "davies_bouldin_pairwise": Indices.davies_bouldin_pairwise,
}


def davies_bouldin_score(
    X: Data, labels: Data, *, scatter: Literal["centroid", "pairwise"] = "centroid"
) -> float:
    """The mean over clusters of the worst ratio of scatter to separation. Lower is better, and 0 is best.

    Parameters
    ----------
    X : array of shape (n, d)
    labels : array of shape (n,)
        From 2 to n - 1 clusters.
    scatter : {"centroid", "pairwise"}
        A cluster's mean Euclidean distance from its centroid, or between its rows.

    Examples
    --------
    >>> from xclust.metrics import davies_bouldin_score
    >>> davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1], scatter="pairwise")
    0.4
    """
    pairwise = check_choice(scatter, "scatter", ("centroid", "pairwise")) == "pairwise"
    return Indices(read_partition(X, labels)).score(
        "davies_bouldin_pairwise" if pairwise else "davies_bouldin"
    )


def calinski_harabasz_score(X: Data, labels: Data) -> float:
    """The variance between clusters over the variance within them. Higher is better.

    Parameters
    ----------
    X : array of shape (n, d)
    labels : array of shape (n,)
        From 2 to n - 1 clusters.

    Examples
    --------
    >>> from xclust.metrics import calinski_harabasz_score
    >>> calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    50.0
    """
    return Indices(read_partition(X, labels)).score("calinski_harabasz")


def dunn_score(X: Data, labels: Data, *, metric: ScoreMetric = "euclidean") -> float:
    """The least distance between rows of two clusters over the greatest within one. Higher is better.

    Parameters
    ----------
    X : array of shape (n, d), or (n, n) if precomputed
    labels : array of shape (n,)
        At least 2 clusters.
    metric : {"euclidean", "l2", "sqeuclidean", "cosine", "cityblock", "l1", "manhattan", "precomputed"}

    Examples
    --------
    >>> from xclust.metrics import dunn_score
    >>> dunn_score([[0], [4], [5], [9]], [0, 0, 1, 1])
    0.25
    """
    metric = check_metric(metric)
    return Indices(read_partition(X, labels, metric), metric).score("dunn")


class SklearnKeywords(TypedDict, total=False):
    """The keywords of scikit-learn's silhouette that are accepted, and have no effect."""

    n_jobs: int | None
    working_memory: float | None


@overload
def silhouette_samples(
    X: Native[ArrayT], labels: Data, *, metric: ScoreMetric = ..., **kwds: Unpack[SklearnKeywords]
) -> ArrayT: ...
@overload
def silhouette_samples(
    X: Data, labels: Data, *, metric: ScoreMetric = ..., **kwds: Unpack[SklearnKeywords]
) -> np.ndarray: ...
def silhouette_samples(
    X: Data, labels: Data, *, metric: ScoreMetric = "euclidean", **kwds: Unpack[SklearnKeywords]
) -> Array:
    """Each row's silhouette, from -1 to 1: how much nearer it is to its own cluster than to the next.

    Parameters
    ----------
    X : array of shape (n, d), or (n, n) if precomputed
    labels : array of shape (n,)
        From 2 to n - 1 clusters.
    metric : {"euclidean", "l2", "sqeuclidean", "cosine", "cityblock", "l1", "manhattan", "precomputed"}
    **kwds
        scikit-learn's `n_jobs` and `working_memory` are accepted, and have no effect.

    Returns
    -------
    array of shape (n,)
        On the device of `X`, as float64 if it has that type.

    Examples
    --------
    >>> from xclust.metrics import silhouette_samples
    >>> silhouette_samples([[0], [2], [10]], [0, 0, 1]).round(2)
    array([0.8 , 0.75, 0.  ])
    """
    metric = _check_distance(metric, kwds)
    partition = read_partition(X, labels, metric)
    with guest(partition.x):
        values = move_like(Indices(partition, metric).silhouettes(), partition.x, widest_float(partition.x))
    return restored(values, X)


def silhouette_score(
    X: Data,
    labels: Data,
    *,
    metric: ScoreMetric = "euclidean",
    sample_size: int | None = None,
    random_state: Seed | None = None,
    **kwds: Unpack[SklearnKeywords],
) -> float:
    """The mean of `silhouette_samples`. Higher is better.

    Parameters
    ----------
    X, labels, metric, **kwds
        As for `silhouette_samples`.
    sample_size : int, optional
        Score only this many rows, among themselves: those that scikit-learn draws for `random_state`.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or torch.Generator, optional

    Examples
    --------
    >>> from xclust.metrics import silhouette_score
    >>> round(silhouette_score([[0], [2], [7], [30]], [0, 0, 1, 2]), 4)
    0.3286
    """
    metric = _check_distance(metric, kwds)
    (partition,) = Sampling.of(sample_size, random_state).apply([read_partition(X, labels, metric)], metric)
    return Indices(partition, metric).score("silhouette")


def _check_distance(metric: Any, kwds: SklearnKeywords) -> ScoreMetric:
    metric = check_metric(metric)
    if unknown := sorted(kwds.keys() - {"n_jobs", "working_memory"}):
        raise TypeError(f"metric={metric!r} takes no keyword {unknown[0]!r}; leave it out")
    return metric
