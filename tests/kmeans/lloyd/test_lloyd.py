"""Lloyd's iteration against a naive float64 loop, scikit-learn and the reference figures."""

import dataclasses

import numpy as np
import pytest
import scipy.io

import xclust
from tests.kmeans.support import assert_nearest, distances, mixture, naive_lloyd
from xclust._kernels.dispatch import paths_taken

METRICS = ["euclidean", "cosine", "correlation", "cityblock", "hamming"]


def data_for(metric, n, d, k, dtype=np.float32):
    x = mixture(n, d, k, spread=0.7, dtype=dtype)
    return (x > 0).astype(dtype) if metric == "hamming" else x + 1


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_agrees_with_a_naive_loop(backend, metric, weighted, dtype):
    x = data_for(metric, 150, 12, 4, dtype)
    weights = np.random.default_rng(1).integers(4, size=len(x)) if weighted else None
    result = xclust.kmeans(backend.asarray(x), 4, init=x[:4], metric=metric, tol=0, sample_weight=weights)
    labels, centers, inertia, n_iter = naive_lloyd(x, x[:4], metric, weights)
    tolerance = 1e-6 if dtype == np.float32 else 1e-13
    np.testing.assert_array_equal(backend.to_numpy(result.labels), labels)
    np.testing.assert_allclose(backend.to_numpy(result.centers), centers, atol=tolerance, rtol=0)
    assert result.inertia == pytest.approx(inertia, rel=tolerance)
    assert (result.n_iter, result.converged, result.metric) == (n_iter, True, metric)


@pytest.mark.parametrize(
    ("n", "d", "k", "replicates"),
    [(700, 2, 5, 11), (500, 33, 17, 3), (600, 64, 40, 2), (400, 130, 9, 2), (1500, 40, 140, 1)],
)
def test_every_replicate_agrees_with_a_naive_loop(backend, n, d, k, replicates):
    x = mixture(n, d, k, spread=0.4)
    starts = x[: replicates * k].reshape(replicates, k, d)
    max_iter = 4 if backend.rehearsed else 300
    result = xclust.kmeans(backend.asarray(x), k, init=starts, tol=0, max_iter=max_iter)
    expected = [naive_lloyd(x, start, max_iter=max_iter)[1] for start in starts]
    np.testing.assert_allclose(backend.to_numpy(result.replicate_centers), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("metric", METRICS)
def test_each_iteration_lowers_the_objective(backend, metric):
    x, states = data_for(metric, 200, 16, 8), []
    result = xclust.kmeans(
        backend.asarray(x), 5, n_init=3, metric=metric, random_state=0, callback=states.append
    )
    history = np.stack([backend.to_numpy(state.inertia) for state in states])
    assert [state.iteration for state in states] == list(range(1, len(states) + 1))
    assert np.all(np.diff(history, axis=0) <= 0)
    assert np.all(history[-1] < history[0])
    active = np.stack([backend.to_numpy(state.active) for state in states])
    assert active[0].all()
    assert not active[-1].any()
    first, last = (backend.to_numpy(states[i].centers) for i in (0, -1))
    np.testing.assert_array_equal(last, backend.to_numpy(result.replicate_centers))
    assert not np.array_equal(first, last)


@pytest.mark.parametrize("metric", METRICS)
def test_predict_transform_and_exemplars(backend, metric):
    x = data_for(metric, 260, 20, 4)
    result = xclust.kmeans(x[:200], 4, n_init=1, metric=metric, random_state=0)
    expected, unseen = distances(x[200:], result.centers, metric), backend.asarray(x[200:])
    labels = expected.argmin(axis=1)
    np.testing.assert_array_equal(backend.to_numpy(result.predict(unseen)), labels)
    transformed = backend.to_numpy(result.transform(unseen))
    np.testing.assert_allclose(transformed, expected**0.5 if metric == "euclidean" else expected, rtol=1e-6)
    for cluster, found in enumerate(backend.to_numpy(result.exemplars(unseen, 18)).tolist()):
        members = sorted(np.flatnonzero(labels == cluster).tolist(), key=lambda row: expected[row, cluster])
        assert found == (members + [-1] * 18)[:18]


def test_transform_is_exact_beside_a_centre_far_out(backend):
    centers = np.array([[-1e8, 0.0], [1e8, 0.0]])
    result = xclust.kmeans(centers, 2, init=centers)
    found = backend.to_numpy(result.transform(backend.asarray([[1e8 + 3, 4.0], [-1e8, 0.0]])))
    np.testing.assert_allclose(found, [[np.hypot(2e8 + 3, 4), 5], [0, 2e8]], rtol=1e-14)


def test_predict_takes_rows_far_smaller_than_the_centres(backend):
    centers = np.float32([[3e20, 0], [1e20, 0], [-2e20, 0]])
    result = xclust.kmeans(centers, 3, init=centers)
    assert backend.to_numpy(result.predict(backend.asarray(np.float32([[1e-20, 0]])))).tolist() == [1]


def test_predict_refuses_another_width():
    with pytest.raises(ValueError, match="x has 2 columns, but the centres have 3"):
        xclust.kmeans(np.eye(3), 2).predict(np.eye(2))


def test_even_medians_and_tied_majorities(backend):
    x = backend.asarray(np.float32([[0, 1], [1, 1], [1, 0], [0, 1]]))
    assert backend.to_numpy(xclust.kmeans(x, 1, metric="hamming").centers).tolist() == [[0, 1]]
    assert backend.to_numpy(xclust.kmeans(x, 1, metric="cityblock").centers).tolist() == [[0.5, 1]]
    weighted = xclust.kmeans(x, 1, metric="cityblock", sample_weight=[0.1] * 4)
    assert backend.to_numpy(weighted.centers).tolist() == [[0.5, 1]]


def test_opposite_rows_leave_a_cosine_centre_where_it_is(backend):
    result = xclust.kmeans(backend.asarray(np.float32([[1, 0], [-1, 0]])), 1, metric="cosine", init=[[0, 2]])
    assert (backend.to_numpy(result.centers).tolist(), result.inertia) == ([[0, 1]], 2)


@pytest.mark.parametrize("tol", [1e-1, 1e-2, 1e-3])
@pytest.mark.slow
def test_tol_means_what_it_does_in_scikit_learn(backend, tol):
    from sklearn.cluster import KMeans

    x = mixture(600, 3, 6, dtype=np.float64) * [1, 30, 5] + 100
    theirs = KMeans(6, init=x[:6], tol=tol).fit(x)
    ours = xclust.kmeans(backend.asarray(x), 6, init=x[:6], tol=tol)
    assert ours.n_iter == theirs.n_iter_
    np.testing.assert_array_equal(backend.to_numpy(ours.labels), theirs.labels_)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_only_the_ratios_of_weights_move_centres(backend, factor):
    if not backend.has_float64:
        pytest.skip("this inertia needs float64")
    x, weights = mixture(90, 3, 3), np.random.default_rng(0).random(90)
    result = xclust.kmeans(backend.asarray(x), 3, init=x[:3], tol=0, sample_weight=weights * factor)
    _, centers, inertia, _ = naive_lloyd(x, x[:3], weights=weights)
    np.testing.assert_allclose(backend.to_numpy(result.centers), centers, atol=1e-6)
    assert result.inertia / factor == pytest.approx(inertia)


@pytest.mark.slow
def test_a_fit_resumes_from_a_checkpoint(backend):
    x, states = backend.asarray(mixture(300, 4, 12)), []
    whole = xclust.kmeans(x, 6, n_init=2, tol=0, random_state=0, callback=states.append)
    resumed = xclust.kmeans(x, 6, init=states[1].centers, tol=0)
    assert len(states) > 4
    np.testing.assert_array_equal(backend.to_numpy(resumed.labels), backend.to_numpy(whole.labels))


def test_progress_goes_to_standard_error(capsys):
    xclust.kmeans(mixture(50, 2, 2), 2, n_init=3, progress=True)
    printed = capsys.readouterr()
    assert "3/3 replicates" in printed.err
    assert not printed.out


def test_the_result_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        xclust.kmeans(np.eye(3), 2).inertia = 0


def assert_reference(backend, x, classes, k, expected, rel):
    with paths_taken() as taken:
        result = xclust.kmeans(backend.asarray(x), k, init=x[:k], tol=0)
        accuracy = xclust.evaluate(classes, result.labels)["accuracy"]
    assert (taken == ["triton", "triton"]) == ("triton" in backend.needs)
    assert result.inertia == pytest.approx(expected["inertia"], rel=rel)
    assert result.n_iter == expected["assignment_passes"]
    assert backend.to_numpy(result.sizes).tolist() == expected["cluster_sizes"]
    assert accuracy == pytest.approx(expected["acc"], rel=1e-12)
    assert_nearest(x, backend.to_numpy(result.centers), backend.to_numpy(result.labels))


@pytest.mark.parametrize("start", ["from_first_three_rows", "from_first_three_rows_times_ten"])
def test_iris_from_its_first_rows(backend, data_file, reference, start):
    x = np.loadtxt(data_file("iris.data"), delimiter=",", usecols=range(4))
    if start.endswith("ten"):
        x = np.round(x * 10).astype(np.float32)
    assert_reference(backend, x, np.arange(150) // 50, 3, reference["kmeans"]["iris"][start], rel=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.uint8])
@pytest.mark.unrehearsed("it takes minutes; pass --rehearse-anyway")
@pytest.mark.large
def test_mnist_from_its_first_rows(backend, data_file, reference, dtype):
    stored = scipy.io.loadmat(data_file("mnist3000.mat"))
    expected = reference["kmeans"]["mnist3000"]["from_first_ten_rows"]
    assert_reference(backend, stored["X"].astype(dtype), stored["Y"], 10, expected, rel=1e-12)
