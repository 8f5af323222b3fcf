"""`train_size`, `max_iter=0`, and the forms of `random_state` and `metric`."""

import numpy as np
import pytest

import xclust
from tests.kmeans.support import assert_nearest, distances, mapped, mixture, naive_lloyd, stream_in_blocks
from xclust._data.source import Source

X = mixture(300, 5, 4, spread=2)
WEIGHTS = np.arange(300.0) % 3


def sampled_rows(n, size, **options):
    """The rows that a fit draws: a centre of unit vectors has a share of each."""
    return np.flatnonzero(xclust.kmeans(np.eye(n), 1, train_size=size, **options).centers[0])


@pytest.mark.parametrize(
    ("metric", "weights"), [("euclidean", None), ("cosine", WEIGHTS)], ids=["plain", "all"]
)
def test_the_centres_are_a_samples_and_the_labels_every_rows(backend, metric, weights):
    options = {"random_state": 3, "sample_weight": weights}
    with xclust.use_kernels("portable"):
        rows = sampled_rows(300, 60, **options)
    weights = np.ones(300) if weights is None else weights
    assert np.count_nonzero(weights[rows]) == 60
    result = xclust.kmeans(backend.asarray(X), 3, init=X[:3], metric=metric, tol=0, train_size=60, **options)
    _, centers, inertia, n_iter = naive_lloyd(X[rows], X[:3], metric, weights[rows])
    np.testing.assert_allclose(backend.to_numpy(result.centers), centers, atol=1e-6)
    assert (float(result.replicate_inertia[0]), result.n_iter) == (pytest.approx(inertia, rel=1e-5), n_iter)
    costs = distances(X, centers, metric)
    np.testing.assert_array_equal(backend.to_numpy(result.labels), costs.argmin(axis=1))
    np.testing.assert_array_equal(backend.to_numpy(result.sizes), np.bincount(costs.argmin(axis=1)))
    by_cluster = np.bincount(costs.argmin(axis=1), weights * costs.min(axis=1))
    np.testing.assert_allclose(backend.to_numpy(result.cluster_inertia), by_cluster, rtol=1e-5)
    assert result.inertia == pytest.approx(by_cluster.sum(), rel=1e-5)


def test_every_row_is_as_likely_to_be_sampled():
    counts = np.bincount(np.concatenate([sampled_rows(8, 4, n_init=1, random_state=s) for s in range(60)]))
    assert np.abs(counts - 30).max() < 14  # 3.6 standard deviations


def test_a_sample_of_all_the_rows_is_a_plain_fit():
    plain, sampled = (xclust.kmeans(X, 4, random_state=0, train_size=size) for size in (None, 10**12))
    np.testing.assert_array_equal(sampled.replicate_centers, plain.replicate_centers)


def test_the_estimator_and_the_sweep_draw_the_same_sample():
    options = {"n_init": 2, "random_state": 0, "train_size": 40}
    expected = xclust.kmeans(X, 4, **options)
    assert expected.replicate_inertia.min() < expected.inertia / 5
    np.testing.assert_array_equal(xclust.KMeans(4, **options).fit(X).cluster_centers_, expected.centers)
    np.testing.assert_array_equal(xclust.sweep_k(X, [3, 4], **options).results[4].centers, expected.centers)


def test_a_sampled_file_is_read_twice(tmp_path, monkeypatch):
    options, read, pieces = {"n_init": 2, "random_state": 0, "train_size": 50}, Source.read, []
    expected = xclust.kmeans(X, 4, **options)
    stream_in_blocks(monkeypatch, 5 * 64)

    def counted(source, wanted):
        pieces.extend(wanted if source.mapped else [])
        return read(source, wanted)

    monkeypatch.setattr(Source, "read", counted)
    np.testing.assert_array_equal(xclust.kmeans(mapped(X, tmp_path), 4, **options).labels, expected.labels)
    assert sum(piece.stop - piece.start for piece in pieces) == 2 * len(X)


def test_a_bad_row_outside_the_sample_is_named():
    with pytest.raises(ValueError, match="NaN or infinity in row 300"):
        xclust.kmeans(np.vstack([X, np.full(5, np.nan)]), 2, train_size=2, random_state=0)


def test_no_iterations_label_the_rows_by_the_best_start(backend):
    starts = np.stack([X[:3] + 1, X[:3], X[:3] - 1])
    result = xclust.kmeans(backend.asarray(X), 3, init=starts, max_iter=0)
    inertias = [distances(X, start).min(axis=1).sum() for start in starts]
    np.testing.assert_allclose(backend.to_numpy(result.replicate_inertia), inertias, rtol=1e-6)
    np.testing.assert_array_equal(backend.to_numpy(result.centers), starts[np.argmin(inertias)])
    assert_nearest(X, starts[np.argmin(inertias)], backend.to_numpy(result.labels))
    assert (result.n_iter, result.converged) == (0, False)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_another_kind_of_generator_seeds_the_fit_and_moves_on(library):
    def seeded():
        if library == "numpy":
            return np.random.RandomState(0)
        return pytest.importorskip("torch").Generator().manual_seed(0)

    used, options = seeded(), {"n_init": 1, "max_iter": 0}
    first, second = (xclust.kmeans(X, 9, random_state=used, **options).centers for _ in range(2))
    again = xclust.KMeans(9, random_state=seeded(), **options).fit(X).cluster_centers_
    np.testing.assert_array_equal(first, again)
    assert (first != second).any()


@pytest.mark.parametrize(
    ("spelling", "name"), [("l2", "euclidean"), ("l1", "cityblock"), ("manhattan", "cityblock")]
)
def test_a_distance_is_spelled_as_for_the_scores(spelling, name):
    result = xclust.kmeans(X, 3, init=X[:3], metric=spelling, tol=0)
    assert result.metric == name
    np.testing.assert_array_equal(result.labels, naive_lloyd(X, X[:3], name)[0])


def test_batches_go_on_under_another_spelling():
    model = xclust.KMeans(2, init=[[0], [9]], metric="l2").partial_fit([[0], [10]]).partial_fit([[2], [4]])
    assert model.transform([[5]]).tolist() == [[3, 5]]
