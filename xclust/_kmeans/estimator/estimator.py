"""`KMeans`: k-means as a scikit-learn estimator."""

from collections.abc import Callable
from typing import Any, Literal, Self, overload

import numpy as np

from xclust._backends import Array, guest, move_like, restored, sum_by_label, to_float64, to_host
from xclust._data.delivery import deliver
from xclust._inputs.checks import check_choice, check_count, check_dense, check_matrix
from xclust._inputs.columns import Columns, by_name, feature_columns
from xclust._inputs.generators import generator_from
from xclust._inputs.lazy import in_memory
from xclust._inputs.sparse import SparseRows
from xclust._kmeans.codebook.codebook import Codebook
from xclust._kmeans.estimator.by_hand import as_centers
from xclust._kmeans.estimator.conventions import Conventions
from xclust._kmeans.estimator.online import absorb, rows_as_centers
from xclust._kmeans.estimator.tally import Tally
from xclust._kmeans.fit import kmeans
from xclust._kmeans.options import INIT_METHODS, check_replicates, check_starts, check_weights
from xclust._kmeans.result import KMeansResult
from xclust._kmeans.rows.distances import distance_named
from xclust._migration import estimator_state
from xclust._types import ArrayT, Data, Device, Init, Metric, Native, Replicates, Seed


class KMeans(Conventions):
    """k-means with the interface of scikit-learn's `KMeans`, which need not be installed.

    Arrays stay in their library and on their device.

    Parameters
    ----------
    n_clusters : int
    init : {"auto", "merge", "k-means++", "random", "tree"}, array or callable
        As in `kmeans`. A callable gets `(X, n_clusters, random_state=)` and returns one start's centres.
    n_init : int or "auto"
        "auto" is 1 for "k-means++" and "tree", 10 for "random" and a callable, and otherwise as in `kmeans`.
    max_iter, tol, metric, refine, device, train_size, size_min, size_max
        As in `kmeans`.
    verbose : int
        If not 0, show a progress bar.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or torch.Generator, optional
    copy_x : bool
        Has no effect: `X` is never changed.
    algorithm : {"lloyd", "elkan"}
        Has no effect: both find the same clusters.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    counts_ : float64 array of shape (n_clusters,)
        The weight of the rows behind each centre. Set it with `cluster_centers_` to resume `partial_fit`.
    labels_ : int64 array of shape (n_samples,)
        After `partial_fit`, of the last batch.
    inertia_ : float
        After `partial_fit`, of the last batch.
    n_iter_ : int
        Each later batch of `partial_fit` adds one.
    n_features_in_ : int
    feature_names_in_ : array of str
        Only after a fit on a frame whose columns have text names.

    Examples
    --------
    >>> import xclust
    >>> model = xclust.KMeans(2, init=[[0], [9]]).fit([[0], [1], [9], [10]])
    >>> model.predict([[8], [2]]), model.inertia_
    (array([1, 0]), 1.0)
    """

    _tally: Tally

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Init | Callable[..., Data] = "auto",
        n_init: Replicates = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Seed | None = None,
        copy_x: bool = True,
        algorithm: Literal["lloyd", "elkan"] = "lloyd",
        metric: Metric = "euclidean",
        refine: bool = False,
        device: Device | None = None,
        train_size: int | None = None,
        size_min: int | None = None,
        size_max: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.refine = refine
        self.device = device
        self.train_size = train_size
        self.size_min = size_min
        self.size_max = size_max

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"_tally": dict(vars(self._tally))} if hasattr(self, "_tally") else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state := estimator_state(state))
        if "_tally" in state:
            self._tally = Tally(**state["_tally"])

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type="clusterer",
            input_tags=InputTags(sparse=True),
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(preserves_dtype=["float64", "float32"]),
        )

    def _run(self, x: Array, columns: Columns | None, weights: Array, init: Any, pinned: Any) -> KMeansResult:
        check_choice(self.algorithm, "algorithm", ("lloyd", "elkan"))
        init, n_init, seed = by_name(init, columns, "init", "X"), self.n_init, self.random_state
        if not (isinstance(init, str) and init in ("auto", "merge", "random")):
            n_init = check_replicates(n_init, 10 if callable(init) else 1)  # as in scikit-learn
        if callable(init):
            sklearn_rng = np.random.RandomState(generator_from(seed).integers(2**32))
            given = x.matrix if isinstance(x, SparseRows) else in_memory(x)
            starts = [
                init(given, self.n_clusters, random_state=sklearn_rng)
                for _ in range(check_count(n_init, "n_init"))
            ]
            init = np.stack([to_host(check_dense(start, "the result of init")) for start in starts])
        return kmeans(
            x,
            self.n_clusters,
            n_init=n_init,
            init=init,
            metric=self.metric,
            max_iter=self.max_iter,
            tol=self.tol,
            sample_weight=weights,
            random_state=seed,
            train_size=self.train_size,
            pinned=pinned,
            size_min=self.size_min,
            size_max=self.size_max,
            refine=self.refine,
            progress=bool(self.verbose),
            device=self.device,
        )

    def fit(
        self,
        X: Data,
        y: object = None,
        sample_weight: Data | float | None = None,
        *,
        pinned: Data | None = None,
    ) -> Self:
        """Cluster the rows of `X`. `pinned` is as in `kmeans`, and `y` is ignored."""
        x = check_matrix(X, "X")
        weights = _weights(sample_weight, x)
        columns = feature_columns(X, x.shape[1])
        result = self._run(x, columns, weights, self.init, pinned)
        self._remember_columns(columns, x.shape[1])
        self.cluster_centers_, self.labels_ = restored(result.centers, X), restored(result.labels, X)
        self.inertia_, self.n_iter_, self._metric = result.inertia, result.n_iter, result.metric
        with guest(x):
            totals = result.sizes
            if weights is not None:
                column = move_like(weights, to_float64(x[:0, :]))[:, None]
                totals = sum_by_label(column, result.labels, self.n_clusters)[:, 0]
            self._tally = Tally.of(result.centers, totals)
            self.counts_ = restored(deliver(totals, x, "float64"), X)
        return self

    def partial_fit(self, X: Data, y: object = None, sample_weight: Data | float | None = None) -> Self:
        """Take in a batch of rows. Batches may come in any order, and after `fit` they add to that fit.

        Each centre is the mean of all the rows that have joined it. Where a batch brings a new cluster, the
        two that are most alike merge under the heavier one's number, and the new one takes the other number.
        All other clusters keep theirs. "cityblock" is refused, as a median needs all rows. `y` is ignored.

        The first batch is fitted in full, with `init="auto"` standing for "k-means++". If it has fewer rows
        than clusters, they join the centres of an array `init`, or else become centres, and the places left
        over are filled from later batches.

        `cluster_centers_` may be set by hand. A centre with no rows behind it stays put until one joins it.
        Between batches, reordered centres keep their own rows, and an edited centre is taken for the mean of
        the rows that its cluster has had. `counts_` may be set too, or scaled down to forget old rows.

        Examples
        --------
        >>> import xclust
        >>> model = xclust.KMeans(2, init=[[0], [9]]).partial_fit([[0], [10]])
        >>> model.partial_fit([[2], [4]]).cluster_centers_.tolist()
        [[2.0], [10.0]]
        """
        distance = distance_named(self.metric)
        if not distance.has_sums:
            raise ValueError(
                f"metric={self.metric!r} does not work with partial_fit, as medians need all rows; use fit"
            )
        if self.size_min is not None or self.size_max is not None:
            raise ValueError(
                "size_min and size_max do not work with partial_fit, as they count all rows; use fit"
            )
        if self.__sklearn_is_fitted__():  # perhaps by hand
            x, codebook = self._check_columns(X), self._codebook
            columns = self._fitted_columns(x.shape[1])
            if (distance.name, self.n_clusters) != (codebook.metric, codebook.shape_for(x)[0]):
                raise ValueError(
                    "metric or n_clusters has changed since the last batch, or does not fit "
                    "cluster_centers_; call fit to start anew"
                )
            tally = getattr(self, "_tally", None) or Tally.of(codebook.centers)
            starts, n_iter = codebook.centers, getattr(self, "n_iter_", 0) + 1
            counts = getattr(self, "counts_", None)
        else:
            x, columns, counts = check_matrix(X, "X"), None, None
            starts, n_iter = self._first_centers(X, x, sample_weight)
            tally = Tally.of(starts)
        new = absorb(x, _weights(sample_weight, x), starts, counts, tally, distance, self.device)
        self.cluster_centers_, self.counts_ = restored(new.centers, X), restored(new.counts, X)
        self.labels_, self.inertia_, self.n_iter_ = restored(new.labels, X), new.inertia, n_iter
        self._tally = new.tally
        if not hasattr(self, "n_features_in_"):
            self._remember_columns(columns or feature_columns(X, x.shape[1]), x.shape[1])
        self._metric = distance.name
        return self

    def _first_centers(self, X: Any, x: Array, sample_weight: Any) -> tuple[Array, int]:
        """The centres that the first batch joins, and the iterations to count for it."""
        weights, k = _weights(sample_weight, x), check_count(self.n_clusters, "n_clusters")
        counted = x.shape[0] if weights is None else np.count_nonzero(to_host(weights))
        has_starts = not (isinstance(self.init, str) or callable(self.init))
        if counted >= k or not (counted or has_starts):  # a fit refuses a batch of no weight
            # Later batches merge these centres anyway, so a costlier start would gain little.
            init = "k-means++" if isinstance(self.init, str) and self.init == "auto" else self.init
            result = self._run(x, feature_columns(X, x.shape[1]), weights, init, None)
            return result.centers, result.n_iter
        if not has_starts:
            if isinstance(self.init, str):
                check_choice(self.init, "init", INIT_METHODS)
            return rows_as_centers(x, weights, k, distance_named(self.metric), self.device), 1
        # Too few rows for a fit, but the caller has given the starts.
        init = by_name(self.init, feature_columns(X, x.shape[1]), "init", "X")
        if tuple(check_dense(init, "init").shape) == (x.shape[0],):
            raise ValueError(
                f"init has labels, which need a first batch of at least n_clusters={k} rows that have "
                f"weight, not {counted}; pass more rows, or centres as init"
            )
        starts = check_starts(init, x.shape[1])
        if starts.shape[1] != k:
            raise ValueError(f"init has {starts.shape[1]} centres, but n_clusters is {k}; make them agree")
        return KMeansResult.from_centers(starts[0, ...], metric=self.metric).centers, 1

    @property
    def _codebook(self) -> Codebook:
        distance = distance_named(getattr(self, "_metric", None) or self.metric)
        return Codebook(as_centers(self.cluster_centers_, distance), distance.name)

    @overload
    def predict(self, X: Native[ArrayT]) -> ArrayT: ...
    @overload
    def predict(self, X: Data) -> np.ndarray: ...
    def predict(self, X: Data) -> Array:
        """Label each row of `X` with its nearest centre."""
        x = self._check_columns(X)
        return restored(self._codebook.predict(x, self.device), X)

    def transform(self, X: Data) -> Any:
        """Return the (n, k) distances from the rows to the centres."""
        x = self._check_columns(X)
        return self._as_output(self._codebook.transform(x), X)

    def score(self, X: Data, y: object = None, sample_weight: Data | float | None = None) -> float:
        """Return minus the inertia of `X` under the fitted centres, so that higher is better."""
        x = self._check_columns(X)
        return -self._codebook.score(x, _weights(sample_weight, x), self.device)[1]

    @overload
    def fit_predict(
        self,
        X: Native[ArrayT],
        y: object = ...,
        sample_weight: Data | float | None = ...,
        *,
        pinned: Data | None = ...,
    ) -> ArrayT: ...
    @overload
    def fit_predict(
        self, X: Data, y: object = ..., sample_weight: Data | float | None = ..., *, pinned: Data | None = ...
    ) -> np.ndarray: ...
    def fit_predict(
        self,
        X: Data,
        y: object = None,
        sample_weight: Data | float | None = None,
        *,
        pinned: Data | None = None,
    ) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X, y, sample_weight, pinned=pinned).labels_

    def fit_transform(
        self,
        X: Data,
        y: object = None,
        sample_weight: Data | float | None = None,
        *,
        pinned: Data | None = None,
    ) -> Any:
        """Fit, and return the distances from the rows to the centres."""
        return self.fit(X, y, sample_weight, pinned=pinned).transform(X)


def _weights(sample_weight: Any, x: Array) -> Array:
    """scikit-learn also takes one number, for every row."""
    is_number = isinstance(sample_weight, int | float | np.number)
    return check_weights(np.full(x.shape[0], sample_weight) if is_number else sample_weight, x.shape[0])
