"""A program that a strict type checker accepts, with or without torch installed. It is never run."""

# NumPy 2.1 has no defaults for the type arguments of `ndarray`.
# mypy: allow-any-generics

from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import xclust


def on_numpy(x: NDArray[np.float32], kept: xclust.KMeansResult) -> None:
    result = xclust.kmeans(x, 3, metric="cosine", init=x[:3], random_state=np.random.default_rng(0))
    assert_type(result.labels, np.ndarray)
    assert_type(xclust.kmeans([[0], [1]], 2, init=[[0], [1]], device="cuda").centers, np.ndarray)
    assert_type(xclust.KMeansResult.load("model.npz").centers, np.ndarray)
    assert_type(xclust.KMeansResult.from_centers(x, metric=result.metric).sizes, np.ndarray)
    assert_type(kept.search(x, 2), tuple[np.ndarray, np.ndarray])
    assert_type(xclust.sweep_k(x, range(2, 5), n_init=3, scores=["dunn"]), xclust.Sweep[np.ndarray])
    assert_type(xclust.KMeans(2, n_init="auto").set_params(tol=0).fit(x).predict(x), np.ndarray)
    assert_type(xclust.evaluate(["a", "b"], result.labels, ignore_index="a")["nmi"], float)
    assert_type(xclust.__version__, str)
    xclust.evaluate(None, (0, 1), x=x, scores="all", metric="sqeuclidean")
    xclust.match_labels(range(2), [0, 1], ignore_index=np.int64(1)).score([0], [0], classes={0})
    xclust.metrics.contingency_matrix([0], [0], dtype=np.float32, sparse=True)
    xclust.plot.clusters(x, result)
    xclust.torch.KMeansProbe(3, metric="cosine")
    with xclust.use_kernels("portable"):
        xclust.kmeans_batch([x, x], 2, init="random")
