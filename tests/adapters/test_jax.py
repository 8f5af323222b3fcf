"""JAX in its default 32-bit mode, and libraries that have no adapter. The shared tests run JAX in 64 bits."""

import pickle

import numpy as np
import pytest

import xclust
from tests.kmeans.support import mixture, naive_lloyd
from xclust import metrics

X = mixture(90, 4, 3)


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.mark.filterwarnings("error")
def test_jax_arrays_come_back_in_32_bits(jax):
    x, labels = jax.numpy.asarray(X), naive_lloyd(X, X[:3])[0]
    result, model = xclust.kmeans(x, 3, init=x[:3], tol=0), xclust.KMeans(3, init=x[:3], tol=0).fit(x)
    table = pickle.loads(pickle.dumps(xclust.contingency(result.labels, labels)))
    found = [result.labels, model.predict(x), xclust.match_labels(labels, result.labels).apply(model.labels_)]
    assert [array.tolist() for array in found] == [labels.tolist()] * 3
    found += [
        (table + table).counts,
        table.classes,
        result.cluster_inertia,
        metrics.silhouette_samples(x, labels),
    ]
    assert all(isinstance(array, jax.Array) and array.dtype.itemsize == 4 for array in found)


def test_jax_labels_are_counted(jax):
    assert metrics.adjusted_rand_score(jax.numpy.array([0, 0, 1, 1]), jax.numpy.array([0, 1, 0, 1])) == -0.5


def test_counts_beyond_32_bits_do_not_wrap(jax):
    same = jax.numpy.zeros(50_000, "int32")
    assert metrics.pair_confusion_matrix(same, same).tolist() == [[0, 0], [0, 50_000 * 49_999]]


def test_a_tracer_is_refused(jax):
    for call in (lambda x: xclust.kmeans(x, 2).centers, lambda x: metrics.rand_score(x[:, 0], x[:, 0])):
        with pytest.raises(TypeError, match=r"got a JAX tracer; call it outside jit"):
            jax.jit(call)(X)


def test_dask_gets_the_right_answer():
    lazy = pytest.importorskip("dask.array").from_array
    assert (
        xclust.kmeans(lazy(X, 20), 3, init=X[:3], tol=0).labels.tolist() == naive_lloyd(X, X[:3])[0].tolist()
    )
    assert metrics.adjusted_rand_score(lazy(np.array([0, 0, 1, 1])), lazy(np.array([0, 1, 0, 1]))) == -0.5


def test_another_immutable_library_is_refused_by_name():
    class Frozen:
        __module__, dtype, int64 = "glacier.arrays", "int64", "int64"

        def __array_namespace__(self, api_version=None):
            return self

        def __add__(self, other):
            return Frozen()

        def zeros(self, shape, dtype):
            return Frozen()

    with pytest.raises(TypeError, match="glacier arrays cannot be changed in place"):
        metrics.rand_score(Frozen(), Frozen())


def test_wide_integers_keep_centres_that_are_the_nearest(jax):
    x = jax.numpy.asarray(1_700_000_000 + np.int32([[0], [10], [60], [70]]))
    result = xclust.kmeans(x, 2, init=x[::3], device=x.device)
    assert (np.asarray(result.centers) - 1_700_000_000).tolist() == [[5], [65]]
    assert result.predict(x).tolist() == [0, 0, 1, 1]
