"""Sparse rows: the answers of the same rows as a dense array, at a cost that follows the non-zeros."""

import tracemalloc
from importlib.util import find_spec

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, metrics

import xclust
from tests.kmeans.support import assert_nearest, distances, naive_lloyd

SEEDED = {"n_init": 2, "random_state": 0}


def texts(n=200, d=150, words=4, dtype=np.float64):
    """Rows of length 1. Many share no word with any start, so only rounding tells their distances apart."""
    rng = np.random.default_rng(0)
    places = np.repeat(np.arange(n), words), (d * rng.random(n * words) ** 2).astype(int)
    x = sparse.csr_array((rng.uniform(0.5, 2, n * words), places), shape=(n, d))
    return sparse.csr_array(x / np.sqrt((x * x).sum(axis=1))[:, None]).astype(dtype)


def far_out():
    """One column is a timestamp, and another holds a huge code in some rows."""
    x = texts().toarray()
    x[:, 3] += 1.7e9
    x[::3, 7] = -9e7
    return sparse.csr_array(x)


X = texts()
CASES = {
    "ties": (X, {}),
    "cosine": (texts(dtype=np.float32) * np.arange(1, 201, dtype=np.float32)[:, None], {"metric": "cosine"}),
    "counts": (sparse.csc_matrix(X > 0).astype(np.int64), {"sample_weight": np.arange(200) % 3}),
    "far out": (far_out(), {}),
    "empty rows": (sparse.vstack([X[:9], X[:9], 0 * X]), {"init": "random"}),
    "refine": (X, {"refine": True, "metric": "cosine"}),
    "train_size": (X, {"train_size": 90}),
}


@pytest.fixture
def kernels(backend):
    if backend.library != "numpy":
        pytest.skip("SciPy's matrices take NumPy's paths")


@pytest.mark.parametrize("case", CASES)
def test_one_seed_gives_the_fit_of_the_dense_rows(case, kernels):
    x, options = CASES[case]
    with xclust.use_kernels("portable"):
        expected = xclust.kmeans(x.toarray(), 7, **SEEDED, **options)
    result = xclust.kmeans(x, 7, **SEEDED, **options)
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_array_equal(result.replicate_centers, expected.replicate_centers, strict=True)
    assert (result.inertia, result.n_iter) == (expected.inertia, expected.n_iter)
    assert_nearest(x.toarray(), result.centers, result.labels, result.metric)


def test_lloyd_on_several_panels_and_threads(kernels, monkeypatch):
    if find_spec("numba"):
        monkeypatch.setattr("xclust._kernels.runtime.threads._WORK_PER_THREAD", 100)
    x = texts(400, 40, 12)
    labels, centers, inertia, _ = naive_lloyd(x.toarray(), x[:35].toarray())
    result = xclust.kmeans(x, 35, init=x[:35], tol=0)
    np.testing.assert_array_equal(result.labels, labels)
    np.testing.assert_allclose(result.centers, centers, atol=1e-14)
    assert result.inertia == pytest.approx(inertia, rel=1e-12)


@pytest.mark.parametrize("case", ["cosine", "far out"])
def test_the_methods_of_a_result(case, kernels):
    x, options = CASES[case]
    result = xclust.kmeans(x, 7, **SEEDED, **options)
    known = distances(x.toarray(), result.centers, result.metric) ** (1 if options else 0.5)
    np.testing.assert_array_equal(result.predict(x), result.labels)
    np.testing.assert_allclose(result.transform(x), known, rtol=1e-5 if options else 1e-12)
    found, labels = result.search(x, 3)
    np.testing.assert_allclose(found, np.sort(known, axis=1)[:, :3], rtol=1e-5 if options else 1e-12)
    np.testing.assert_allclose(
        found, np.take_along_axis(known, labels, axis=1), rtol=1e-5 if options else 1e-12
    )
    np.testing.assert_array_equal(labels[:, 0], result.labels)
    with xclust.use_kernels("portable"):
        np.testing.assert_array_equal(result.exemplars(x, 3), result.exemplars(x.toarray(), 3))


def test_a_search_breaks_ties_as_with_dense_rows(kernels):
    result = xclust.KMeansResult.from_centers(sparse.vstack([X[:9], X[:2]]))
    with xclust.use_kernels("portable"):
        expected = result.search(X.toarray(), 4)
    np.testing.assert_array_equal(result.search(X, 4), expected)
    np.testing.assert_array_equal(result.search(X[:1], 2), [[[0, 0]], [[0, 9]]])


def test_the_estimator_and_the_sweep():
    weights, both = np.arange(200) % 3, (X, X.toarray())
    model, expected = (
        xclust.KMeans(4, metric="cosine", **SEEDED).fit(x[:50]).partial_fit(x, sample_weight=weights)
        for x in both
    )
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-15)
    assert model.score(X) == pytest.approx(expected.score(both[1]), rel=1e-12)
    found, expected = (xclust.sweep_k(x, range(2, 7), scores="all", **SEEDED).rows for x in both)
    assert found == [pytest.approx(row, rel=1e-9) for row in expected]
    model = xclust.KMeans(4, init=lambda x, k, random_state: x[:k], n_init=1).fit(X)
    np.testing.assert_array_equal(model.labels_, xclust.kmeans(X, 4, init=both[1][:4]).labels)


def untidy(x):
    """Each value is stored as two halves, and a row's columns descend."""
    flipped = x[:, ::-1].sorted_indices()
    parts = np.repeat(flipped.data / 2, 2), np.repeat(x.shape[1] - 1 - flipped.indices, 2), 2 * x.indptr
    return sparse.csr_array((parts[0], *map(np.int64, parts[1:])), shape=x.shape)


@pytest.mark.parametrize(
    "convert",
    [
        untidy,
        sparse.coo_matrix,
        sparse.dok_array,
        sparse.lil_matrix,
        sparse.bsr_array,
        lambda x: [x[:70], x[:0], x[70:].tocsc()],
        lambda x: [x[:70], x[70:].toarray()],
    ],
)
def test_any_format_or_list_of_parts(convert):
    labels = xclust.kmeans(convert(X), 4, **SEEDED).labels
    np.testing.assert_array_equal(labels, xclust.kmeans(X.toarray(), 4, **SEEDED).labels)


def test_the_matrix_is_not_changed():
    x = untidy(X)
    xclust.kmeans(x, 2, metric="cosine")
    for name in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(x, name), getattr(untidy(X), name), strict=True)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["to_sparse_csr", "to_sparse_coo"])
def test_a_sparse_tensor_gives_tensors(layout, backend):
    if backend.library != "torch" or backend.rehearsed:
        pytest.skip("needs torch's own sparse tensors")
    dense = texts(dtype=np.float32).toarray()
    x = getattr(backend.asarray(dense).requires_grad_(), layout)()
    result = xclust.kmeans(x, 4, **SEEDED)
    labels = backend.to_numpy(result.labels)
    np.testing.assert_array_equal(labels, xclust.kmeans(dense, 4, **SEEDED).labels)
    found = backend.to_numpy(xclust.metrics.silhouette_samples(x, labels))
    np.testing.assert_allclose(found, metrics.silhouette_samples(dense, labels), atol=1e-6)
    found = xclust.metrics.calinski_harabasz_score(x, labels)
    assert found == pytest.approx(metrics.calinski_harabasz_score(dense, labels), rel=1e-5)


def test_another_device_gets_dense_blocks(backend):
    if not backend.on_gpu:
        pytest.skip("needs a GPU")
    x = texts(100, 16, dtype=np.float32)
    result = xclust.kmeans(x, 3, init=x[:3], max_iter=2, device=backend.asarray([0]).device)
    np.testing.assert_array_equal(result.labels, xclust.kmeans(x, 3, init=x[:3], max_iter=2).labels)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "cityblock"])
@pytest.mark.parametrize("case", ["counts", "far out", "empty rows"])
def test_indices_are_those_of_the_dense_rows(case, metric, monkeypatch):
    monkeypatch.setattr("xclust._kernels.pairs.portable.tile_side", lambda like: 64)
    x = CASES[case][0]
    labels = np.arange(x.shape[0]) % 6
    found, expected = (
        xclust.evaluate(None, labels, x=v, scores="all", metric=metric) for v in (x, x.toarray())
    )
    assert found == pytest.approx(expected, rel=1e-9)


def test_a_row_at_its_centroid_has_no_distance_to_it():
    x = sparse.csr_array([[0, 0.1], [0.7, 0.1], [0.35, 0.1], [5, 0], [5, 0]])
    assert xclust.metrics.davies_bouldin_score(x, [0, 0, 0, 1, 1]) == pytest.approx(
        0.7 / 3 / np.hypot(4.65, 0.1), rel=1e-13
    )


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.dok_array, sparse.lil_array])
def test_the_sparse_cases_of_scikit_learn_for_the_silhouette(kind):
    x, labels = datasets.load_iris(return_X_y=True)
    apart = metrics.pairwise_distances(x)
    for sample in ({}, {"sample_size": 75, "random_state": 0}):
        expected = pytest.approx(metrics.silhouette_score(x, labels, **sample))
        assert xclust.metrics.silhouette_score(kind(x), labels, **sample) == expected
        assert (
            xclust.metrics.silhouette_score(kind(apart), labels, metric="precomputed", **sample) == expected
        )


def test_no_dense_copy_is_made(monkeypatch):
    x = texts(3000, 20_000)
    monkeypatch.setattr("xclust._inputs.sparse.SparseRows.between", None)
    tracemalloc.start()
    try:
        with xclust.use_kernels("portable"):
            result = xclust.kmeans(x, 3, n_init=1, max_iter=2, random_state=0, train_size=2500)
            xclust.metrics.silhouette_score(x, result.labels, metric="cosine", sample_size=1000)
            xclust.evaluate(None, result.labels, x=x)
            result.transform(x), result.search(x, 2), result.predict(x[:2])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 3000 * 20_000 / 10


def changed(x, name, place, value):
    x = x.copy()
    getattr(x, name)[place] = value
    return x


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (changed(X, "data", X.indptr[17], np.nan), {}, "NaN or infinity in row 17"),
        ([X, changed(X, "data", -1, np.inf)], {}, "part 1 of x has NaN or infinity in row 199"),
        (changed(X, "indices", 5, 150), {}, "indices must be < 150"),
        (X * 1e140, {}, "squares overflow"),
        (X * 1j, {}, "Complex data"),
        (X[:0], {}, "has no rows"),
        (sparse.coo_array(np.ones(3)), {}, "must be 2-D"),
        (CASES["empty rows"][0], {"metric": "cosine"}, "row 18 of x has zero length"),
        *[(X, {"metric": m}, f"'{m}' does not work with sparse x") for m in ("cityblock", "correlation")],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        xclust.kmeans(x, 2, **options)
