"""What `kmeans` returns, and what its callback sees."""

import os
from dataclasses import dataclass, fields
from typing import Any

from xclust._backends import Array, as_array, restored, to_host
from xclust._checks import check_count, check_matrix
from xclust._kmeans import storage
from xclust._kmeans.codebook import Codebook, fields_from_centers


@dataclass(frozen=True, eq=False)
class KMeansState:
    """A snapshot of a fit after one iteration. Its arrays are copies, in the library and device of `x`.

    Attributes
    ----------
    iteration : int
        Counted from 1.
    centers : array of shape (replicates, k, d)
        Passing them as `init` resumes the fit.
    inertia : array of shape (replicates,)
        Of these centres, with the labels that they were computed from.
    active : bool array of shape (replicates,)
        The replicates that have not converged.
    """

    iteration: int
    centers: Array
    inertia: Array
    active: Array


@dataclass(frozen=True, eq=False, repr=False)
class KMeansResult:
    """The best replicate of a fit. Its arrays are in the library and on the device of `x`.

    Attributes
    ----------
    labels : int64 array of shape (n,)
        Each row's nearest centre.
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
    """

    labels: Array
    centers: Array
    inertia: float
    n_iter: int
    converged: bool
    metric: str
    sizes: Array
    cluster_inertia: Array
    replicate_inertia: Array
    replicate_centers: Array

    def __repr__(self) -> str:
        return (
            f"KMeansResult(n_clusters={self.centers.shape[0]}, metric={self.metric!r}, "
            f"inertia={self.inertia!r}, n_iter={self.n_iter}, converged={self.converged})"
        )

    @classmethod
    def from_centers(cls, centers: Any, *, metric: str = "euclidean") -> "KMeansResult":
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
        return restored(cls(**fields_from_centers(centers, metric)), centers)

    def predict(self, x: Any, *, device: Any = None) -> Array:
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
        return restored(Codebook(self.centers, self.metric).predict(check_matrix(x), device), x)

    def search(self, x: Any, n: int = 1, *, device: Any = None) -> tuple[Array, Array]:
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
            check_matrix(x), check_count(n, "n"), device
        )
        return restored(distances, x), restored(labels, x)

    def transform(self, x: Any) -> Array:
        """The (n, k) distances from the rows of `x` to the centres. Euclidean ones are not squared.

        Examples
        --------
        >>> import xclust
        >>> xclust.kmeans([[0], [1], [9], [10]], 2, init=[[0], [9]]).transform([[2]])
        array([[1.5, 7.5]])
        """
        return restored(Codebook(self.centers, self.metric).transform(check_matrix(x)), x)

    def exemplars(self, x: Any, n: int) -> Array:
        """The (k, n) indices of each cluster's rows in `x` that are nearest its centre, nearest first.

        A cluster with fewer than `n` rows is padded with -1.

        Examples
        --------
        >>> import xclust
        >>> x = [[0], [4], [5], [20]]
        >>> xclust.kmeans(x, 2, init=[[0], [20]]).exemplars(x, 2)
        array([[ 1,  2],
               [ 3, -1]])
        """
        found = Codebook(self.centers, self.metric).exemplars(check_matrix(x), check_count(n, "n"))
        return restored(found, x)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to one file, atomically and without pickle. It loads on any backend."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        storage.write_model(
            path, {name: to_host(as_array(v)) if hasattr(v, "shape") else v for name, v in values.items()}
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "KMeansResult":
        """Read a saved result, with NumPy arrays. Its methods follow the library and device of their `x`."""
        return cls(**storage.read_model(path)[0])
