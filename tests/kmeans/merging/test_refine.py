"""`refine=True`: leaves optima that Lloyd's iteration cannot, and never does harm."""

import numpy as np
import pytest

import xclust
from tests.kmeans.support import assert_nearest, blobs, distances, mixture, naive_center, same_partition

pytestmark = pytest.mark.slow

METRICS = ["euclidean", "cosine", "correlation", "cityblock", "hamming"]


@pytest.mark.parametrize("metric", METRICS)
def test_a_centre_moves_from_a_split_cluster_to_a_merged_pair(backend, metric):
    rng, planted = np.random.default_rng(0), np.repeat(np.arange(4), 30)
    patterns = np.repeat(
        [[1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0], [0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1]], 8, 1
    )
    x = np.float32(patterns[planted] ^ (rng.random((120, 48)) < 0.03))
    x[:15, 0], x[15:30, 0] = 0, 1
    start = np.float32(patterns[[0, 0, 1, 2]])
    start[0, 0] = 0
    options = {"init": start, "metric": metric, "random_state": 0}
    stuck, freed = (xclust.kmeans(backend.asarray(x), 4, refine=flag, **options) for flag in (False, True))
    assert not same_partition(backend.to_numpy(stuck.labels), planted)
    assert same_partition(backend.to_numpy(freed.labels), planted)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_result_is_whole_seeded_and_no_worse(backend, metric):
    x, weights = mixture(150, 3, 12, spread=3), np.arange(150) % 4
    options = {"n_init": 2, "metric": metric, "tol": 0, "sample_weight": weights, "random_state": 1}
    plain, refined, again = (
        xclust.kmeans(backend.asarray(x), 8, refine=flag, **options) for flag in (False, True, True)
    )
    labels, centers = backend.to_numpy(refined.labels), backend.to_numpy(refined.centers)
    assert refined.inertia < plain.inertia
    np.testing.assert_array_equal(backend.to_numpy(again.centers), centers)
    assert_nearest(x, centers, labels, metric)
    means = [naive_center(np.float64(x[labels == j]), weights[labels == j], metric) for j in range(8)]
    np.testing.assert_allclose(centers, means, atol=1e-6)
    assert refined.inertia == pytest.approx(weights @ distances(x, centers, metric).min(axis=1), rel=1e-6)
    inertias = backend.to_numpy(refined.replicate_inertia)
    assert inertias.min() == pytest.approx(refined.inertia, rel=1e-6)
    np.testing.assert_array_equal(backend.to_numpy(refined.replicate_centers)[inertias.argmin()], centers)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("k", "max_iter"), [(1, 300), (2, 300), (7, 1), (7, 300), (23, 300), (24, 300)])
def test_never_worse_than_it_was_given(metric, k, max_iter):
    for seed in range(3):
        x = mixture(24, 40, 3, seed, spread=0.3)
        options = {"n_init": 1, "metric": metric, "max_iter": max_iter, "random_state": seed}
        x = x > 0 if metric == "hamming" else x
        refined = xclust.kmeans(x, k, refine=True, **options)
        assert refined.centers.shape == (k, 40)
        assert refined.inertia <= xclust.kmeans(x, k, **options).inertia


def test_weights_decide_where_centres_go(backend):
    x, planted = blobs([0, 10, 30, 40, 1000], m=200, d=2)
    weights = np.float32([1e-3, 1e-3, 1, 1, 0])[planted]
    result = xclust.kmeans(
        backend.asarray(x), 3, init=x[[0, 200, 400]], sample_weight=weights, refine=True, random_state=0
    )
    np.testing.assert_allclose(np.sort(backend.to_numpy(result.centers)[:, 0]), [5, 30, 40], atol=0.05)


@pytest.mark.parametrize("name", ["s1", "a3", "birch1"])
def test_one_start_reaches_the_optimum_of_the_class_means(name, data_file, reference):
    x, goal = np.loadtxt(data_file(f"sipu/{name}.data.gz")), reference["kmeans"][name]["from_class_means"]
    seeds = range(1 if name == "birch1" else 10)  # benchmarks/quality.py runs ten on each
    found = [xclust.kmeans(x, goal["k"], n_init=1, refine=True, random_state=seed).inertia for seed in seeds]
    assert np.mean(np.array(found) < 1.001 * goal["inertia"]) >= 0.9


def test_one_start_beats_the_best_of_ten_on_sentences(data_file, reference):
    x = np.load(data_file("banking77_minilm.npz"))["X"]
    result = xclust.kmeans(x, 77, n_init=1, refine=True, random_state=0)
    assert result.inertia < min(reference["kmeans"]["banking77_minilm"]["best_of_10"]["inertia_range"])
