"""`KMeansResult`: the outcome of `kmeans`, and the queries that its centres answer."""

import os
from dataclasses import dataclass, field, fields, replace
from typing import Any, Generic, Self, cast, overload

import numpy as np

from xclust._backends import Array, restored
from xclust._data.standardized import Standardized
from xclust._inputs.checks import check_count, check_matrix
from xclust._inputs.columns import Columns, by_name, feature_columns
from xclust._kmeans import storage
from xclust._kmeans.codebook.codebook import Codebook, fields_from_centers
from xclust._kmeans.codebook.exemplars import Labelling, exemplars
from xclust._types import ArrayT, Data, Device, Metric, Native, OtherT


@dataclass(frozen=True, eq=False, repr=False)
class KMeansResult(Generic[ArrayT]):
    """The best replicate of a fit. Its arrays are in the library and on the device of `x`.

    Attributes
    ----------
    labels : int64 array of shape (n,)
        Each row's nearest centre, unless pins or bounds on size say otherwise.
    centers : array of shape (k, d)
        float64 for float64 data and integers wider than 16 bits, else float32. Of length 1 under cosine and
        correlation.
    inertia : float
        The weighted sum of the rows' distances to their centres, squared for the Euclidean metric.
    n_iter : int
        Iterations run, the last of which may have changed nothing.
    converged : bool
        False if `max_iter` ended the run.
    metric : str
    sizes : int64 array of shape (k,)
        Rows in each cluster, whatever their weights.
    cluster_inertia : float64 array of shape (k,)
    replicate_inertia : float64 array of shape (replicates,)
    replicate_centers : array of shape (replicates, k, d)
    feature_names : tuple of str or None
        After a fit on a frame whose columns have text names. The methods take a frame's columns by name,
        also if those are numbers, dates or tuples.
    """

    labels: ArrayT
    centers: ArrayT
    inertia: float
    n_iter: int
    converged: bool
    metric: Metric
    sizes: ArrayT
    cluster_inertia: ArrayT
    replicate_inertia: ArrayT
    replicate_centers: ArrayT
    feature_names: tuple[str, ...] | None = None
    # The model file's `extras`, apart from those that other fields hold. It is never changed in place.
    _extras: dict[str, Any] | None = field(default=None, kw_only=True)
    # A fit on standardised columns has these, so that its methods take raw rows.
    _mean: np.ndarray | None = field(default=None, kw_only=True)
    _scale: np.ndarray | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        return (
            f"KMeansResult(n_clusters={self.centers.shape[0]}, metric={self.metric!r}, "
            f"inertia={self.inertia!r}, n_iter={self.n_iter}, converged={self.converged})"
        )

    @overload
    @classmethod
    def from_centers(cls, centers: Native[OtherT], *, metric: Metric = ...) -> "KMeansResult[OtherT]": ...
    @overload
    @classmethod
    def from_centers(cls, centers: Data, *, metric: Metric = ...) -> "KMeansResult[np.ndarray]": ...
    @classmethod
    def from_centers(cls, centers: Data, *, metric: Metric = "euclidean") -> "KMeansResult":
        """A result for centres that were trained elsewhere, with empty labels, and sizes and inertia of 0.

        Parameters
        ----------
        centers : array of shape (k, d)
            They are copied. Under cosine and correlation they are also scaled to length 1.
        metric : str
            As in `kmeans`.

        Examples
        --------
        >>> import xclust
        >>> xclust.KMeansResult.from_centers([[3, 0], [0, 1]], metric="cosine").predict([[1, 2]])
        array([1])
        """
        values = fields_from_centers(centers, metric)
        columns = feature_columns(centers, values["centers"].shape[1])
        return restored(cls(**values)._with_columns(columns), centers)

    def _with_columns(self, columns: Columns | None) -> Self:
        if columns is None or columns.are_text:
            return replace(self, feature_names=columns and columns.names)
        return replace(self, _extras=(self._extras or {}) | {"other_names": list(columns.names)})

    @property
    def _columns(self) -> Columns | None:
        if self.feature_names:
            return Columns(tuple(self.feature_names))
        names = (self._extras or {}).get("other_names")
        return Columns(tuple(names), are_text=False) if names else None

    @property
    def _labelling(self) -> Labelling:
        return Labelling(self.labels, (self._extras or {}).get("unweighted_inertia", self.inertia))

    def _rows(self, x: Any) -> Array:
        """The caller's `x` as a matrix in the columns and units of the centres."""
        rows = check_matrix(by_name(x, self._columns, "x", "the fit"))
        if self._mean is None or self._scale is None:
            return rows
        Codebook(self.centers, self.metric).shape_for(rows)
        return Standardized(rows, self._mean, self._scale)

    def _all_extras(self) -> dict[str, Any]:
        extras = dict(self._extras or {})
        if self.feature_names:
            extras["columns"] = extras.get("columns", {}) | {"names": self.feature_names}
        if self._mean is not None and self._scale is not None:
            extras["standardize"] = {"mean": self._mean.tolist(), "scale": self._scale.tolist()}
        return extras

    @overload
    def predict(self, x: Native[OtherT], *, device: Device | None = ...) -> OtherT: ...
    @overload
    def predict(self, x: Data, *, device: Device | None = ...) -> np.ndarray: ...
    def predict(self, x: Data, *, device: Device | None = None) -> Array:
        """Label each row of `x` with its nearest centre.

        Parameters
        ----------
        x : array of shape (n, d)
            In any supported library; the labels follow it.
        device : optional
            Compute there, as in `kmeans`.

        Examples
        --------
        >>> import xclust
        >>> xclust.kmeans([[0], [1], [9], [10]], 2, init=[[0], [9]]).predict([[8], [2]])
        array([1, 0])
        """
        return restored(Codebook(self.centers, self.metric).predict(self._rows(x), device), x)

    @overload
    def search(
        self, x: Native[OtherT], n: int = ..., *, device: Device | None = ...
    ) -> tuple[OtherT, OtherT]: ...
    @overload
    def search(
        self, x: Data, n: int = ..., *, device: Device | None = ...
    ) -> tuple[np.ndarray, np.ndarray]: ...
    def search(self, x: Data, n: int = 1, *, device: Device | None = None) -> tuple[Array, Array]:
        """Find the `n` nearest centres of each row of `x`, exactly, and without a (rows, k) array.

        Parameters
        ----------
        x : array of shape (rows, d)
        n : int
            At most the number of centres.
        device : optional
            Compute there, as in `kmeans`.

        Returns
        -------
        distances : array of shape (rows, n)
            Nearest first, as `transform` gives them.
        labels : int64 array of shape (rows, n)
            Centres at equal distances come in the order of their labels.

        Examples
        --------
        >>> import xclust
        >>> xclust.KMeansResult.from_centers([[0], [4], [10]]).search([[9]], 2)
        (array([[1., 5.]]), array([[2, 1]]))
        """
        distances, labels = Codebook(self.centers, self.metric).search(
            self._rows(x), check_count(n, "n"), device
        )
        return restored(distances, x), restored(labels, x)

    @overload
    def transform(self, x: Native[OtherT]) -> OtherT: ...
    @overload
    def transform(self, x: Data) -> np.ndarray: ...
    def transform(self, x: Data) -> Array:
        """The (n, k) distances from the rows of `x` to the centres. Euclidean ones are not squared.

        Examples
        --------
        >>> import xclust
        >>> xclust.kmeans([[0], [1], [9], [10]], 2, init=[[0], [9]]).transform([[2]])
        array([[1.5, 7.5]])
        """
        return restored(Codebook(self.centers, self.metric).transform(self._rows(x)), x)

    @overload
    def exemplars(self, x: Native[OtherT], n: int) -> OtherT: ...
    @overload
    def exemplars(self, x: Data, n: int) -> np.ndarray: ...
    def exemplars(self, x: Data, n: int) -> Array:
        """The (k, n) indices of each cluster's rows in `x` that are nearest its centre, nearest first.

        The rows of the fit are in the clusters that `labels` gives them, under pins and bounds too. Other
        rows go to their nearest centres. A cluster with fewer than `n` rows is padded with -1.

        Examples
        --------
        >>> import xclust
        >>> x = [[0], [4], [5], [20]]
        >>> xclust.kmeans(x, 2, init=[[0], [20]]).exemplars(x, 2)
        array([[ 1,  2],
               [ 3, -1]])
        """
        codebook = Codebook(self.centers, self.metric)
        return restored(exemplars(codebook, self._rows(x), check_count(n, "n"), self._labelling), x)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to one file, atomically and without pickle. It loads on any backend."""
        storage.write_model(
            path, {each.name: getattr(self, each.name) for each in fields(self)}, self._all_extras()
        )

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, standardize: bool | None = None
    ) -> "KMeansResult[np.ndarray]":
        """Read a saved result, with NumPy arrays. Its methods follow the library and device of their `x`.

        Parameters
        ----------
        path : str or path
        standardize : bool, optional
            For a model from `xclust fit --standardize`. Its methods take raw rows, as the command does. With
            False they take rows that you have standardised. Either way, centres and distances are in
            standardised units.
        """
        if not isinstance(standardize, bool | np.bool_ | None):
            raise TypeError(f"standardize must be True or False, not {standardize!r}")
        values, extras = storage.read_model(path)
        names, scaling = extras.get("columns", {}).pop("names", None), extras.pop("standardize", None)
        values["feature_names"] = names and tuple(names)
        values["_extras"] = {key: value for key, value in extras.items() if value != {}} or None
        if scaling and (standardize is None or standardize):
            values |= {f"_{name}": np.array(scaling[name], np.float64) for name in ("mean", "scale")}
        return cast("KMeansResult[np.ndarray]", cls(**values))
