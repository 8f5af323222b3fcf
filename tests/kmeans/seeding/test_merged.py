"""`init="merge"`, `init="auto"` and labels as a start."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import xclust
from tests.kmeans.support import (
    assert_nearest,
    blobs,
    distances,
    mapped,
    mixture,
    naive_center,
    same_partition,
    stream_in_blocks,
)
from xclust._backends import standard
from xclust._kmeans.merging import hartigan
from xclust._kmeans.rows.path import Work

SMALL = mixture(240, 24, 30, spread=0.7)  # 6 rows for each of 40 clusters, where Hartigan's moves count
WEIGHTS = np.arange(240) % 4 * 0.3
MERGE = {"init": "merge", "n_init": 2, "random_state": 0}


def grid_of_blobs(side, m):
    planted = np.repeat(np.arange(side * side), m)
    places = 7.0 * np.indices((side, side)).reshape(2, -1).T
    return np.float32(places[planted] + np.random.default_rng(0).normal(0, 0.6, (len(planted), 2))), planted


def test_one_merged_start_finds_every_group_where_one_plain_start_does_not():
    x, planted = grid_of_blobs(14, 8)

    def found(init):
        fits = (xclust.kmeans(x, 196, init=init, n_init=1, random_state=seed) for seed in range(8))
        return sum(same_partition(fit.labels, planted) for fit in fits)

    assert found("merge") == 8
    assert found("k-means++") < 6


@pytest.mark.parametrize(
    "options",
    [{}, {"metric": "cosine", "sample_weight": WEIGHTS}, {"metric": "correlation", "max_iter": 0}],
    ids=["plain", "weights", "starts"],
)
def test_one_seed_gives_one_answer_below_that_of_ten_restarts(backend, options):
    x, k = SMALL[: backend.size(240, rehearsal=120)], backend.size(40, rehearsal=16)
    options = options | {"sample_weight": WEIGHTS[: len(x)]} if "sample_weight" in options else options
    found = xclust.kmeans(backend.asarray(x), k, **MERGE, **options)
    with xclust.use_kernels("portable"):
        expected = xclust.kmeans(x, k, **MERGE, **options)
        restarts = xclust.kmeans(x, k, init="k-means++", random_state=0, **options)
    labels, centers = backend.to_numpy(found.labels), backend.to_numpy(found.centers)
    np.testing.assert_array_equal(labels, expected.labels)
    np.testing.assert_allclose(
        backend.to_numpy(found.replicate_centers), expected.replicate_centers, atol=1e-6
    )
    assert_nearest(x, centers, labels, options.get("metric", "euclidean"))
    assert found.inertia < 0.99 * restarts.inertia


@pytest.mark.parametrize("far", [0, 1e37])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_moves_end_where_no_row_gains_by_moving(monkeypatch, weighted, far):
    monkeypatch.setattr(hartigan, "_PASSES", 200)
    monkeypatch.setattr(hartigan, "_HALVINGS", 10)
    monkeypatch.setattr(hartigan, "_WORTH_A_PASS", 0)
    x, weights = np.float64(SMALL), WEIGHTS + 0.1 if weighted else np.ones(240)
    x[7, 0] += far
    result = xclust.kmeans(x, 40, max_iter=0, sample_weight=weights if weighted else None, **MERGE)
    totals, rows = np.bincount(result.labels, weights), np.arange(240)
    costs, held = distances(x, result.centers), totals[result.labels]
    savings = costs[rows, result.labels] * held / np.maximum(held - weights, 1e-9)
    prices = costs * totals / (totals + weights[:, None])
    prices[rows, result.labels] = np.inf
    assert (prices.min(axis=1) > savings * (1 - 1e-5)).all()


@pytest.mark.parametrize("form", ["sparse", "parts", "streamed", "tiled"])
def test_every_form_of_the_rows_gives_the_same_answer(form, monkeypatch, tmp_path):
    x, options = SMALL * (np.abs(SMALL) > 0.8), MERGE | {"sample_weight": WEIGHTS, "metric": "cosine"}
    expected = xclust.kmeans(x, 40, **options)
    stream_in_blocks(monkeypatch, 24 * 50)
    if form == "tiled":
        monkeypatch.setattr(standard, "HOST_TILE", 512)
        monkeypatch.setattr("xclust._kmeans.merging.screen._PRODUCT_ROWS", 70)
        monkeypatch.setattr("xclust._kmeans.merging.screen.ROWS_BUDGET", 0)
    rows = {
        "sparse": csr_array(x),
        "parts": np.split(x, [5, 100]),
        "streamed": mapped(x, tmp_path),
        "tiled": x,
    }
    np.testing.assert_array_equal(
        xclust.kmeans(rows[form], 40, **options).replicate_centers, expected.replicate_centers
    )


@pytest.mark.parametrize(("init", "k"), [("merge", 8), ("auto", 8), ("auto", 40)])
def test_a_replicate_is_the_same_whatever_their_number(init, k):
    few, many = (xclust.kmeans(SMALL, k, init=init, n_init=count, random_state=3) for count in (2, 7))
    np.testing.assert_array_equal(few.replicate_centers, many.replicate_centers[:2])


def test_auto_takes_the_replicates_that_the_job_needs():
    wide, flat = mixture(600, 64, 1), mixture(600, 2, 1) @ mixture(2, 64, 1)

    def replicates(x, k, **options):
        return len(xclust.kmeans(x, k, max_iter=0, random_state=0, **options).replicate_inertia)

    assert [replicates(wide, k) for k in (5, 20, 40, 70)] == [11, 12, 2, 1]
    assert [replicates(flat, k) for k in (5, 40, 70, 200)] == [11, 5, 3, 1]
    assert replicates(mixture(4200, 16, 1), 70) == 6
    assert [replicates(wide, 70, init=init) for init in ("k-means++", "random")] == [10, 10]


@pytest.mark.parametrize(("k", "searches"), [(120, {"panels32"}), (150, {"panels32", "blocks32"})])
def test_a_fit_names_the_kernels_of_its_start_too(monkeypatch, k, searches):
    named, bill = [], Work.bill
    monkeypatch.setattr(Work, "bill", lambda work: named.extend(work.kernels) or bill(work))
    xclust.kmeans(mixture(400, 64, 1), k, max_iter=0)
    assert sorted(named) == sorted(searches | {"costs32", "sums32", "seeds"})


@pytest.mark.parametrize(
    ("x", "k", "first"), [(SMALL, 8, 1), (SMALL, 20, 1), (SMALL[:100, :4], 8, 0)], ids=["8", "20", "tiny"]
)
def test_few_clusters_keep_all_ten_restarts_and_a_tiny_fit_merges_none(x, k, first):
    restarts = xclust.kmeans(x, k, init="k-means++", random_state=0)
    found = xclust.kmeans(x, k, random_state=0)
    np.testing.assert_array_equal(found.replicate_centers[first : first + 10], restarts.replicate_centers)
    assert found.inertia <= restarts.inertia


@pytest.mark.parametrize(
    "options", [{"metric": "cityblock"}, {"metric": "hamming"}, {"pinned": np.r_[:8, [-1] * 232]}]
)
def test_auto_takes_restarts_where_merge_is_refused(options):
    x = SMALL > 0
    with pytest.raises(ValueError, match="init='merge'"):
        xclust.kmeans(x, 40, init="merge", **options)
    found, expected = (
        xclust.kmeans(x, 40, init=init, random_state=0, **options) for init in ("auto", "k-means++")
    )
    np.testing.assert_array_equal(found.replicate_centers, expected.replicate_centers)


def test_merging_with_a_sample_bounds_and_a_callback():
    (x, planted), states = grid_of_blobs(6, 30), []
    bounds = {"size_min": 30, "size_max": 30}
    result = xclust.kmeans(x, 36, train_size=720, callback=states.append, **bounds, **MERGE)
    assert same_partition(result.labels, planted)
    assert [(state.iteration, state.centers.shape) for state in states[:1]] == [(1, (2, 36, 2))]


def test_copies_and_as_many_clusters_as_rows(backend):
    x = np.repeat(SMALL[:5], 12, axis=0)
    with pytest.warns(UserWarning, match="2 of the 7 clusters are empty"):
        assert xclust.kmeans(backend.asarray(x), 7, **MERGE).inertia == 0
    assert xclust.kmeans(backend.asarray(SMALL[:9]), 9, **MERGE).inertia == 0


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_batch_merges_each_problem_by_itself(backend, metric):
    x = SMALL.reshape(4, 60, 24) * np.float32([1, 1e-6, 1e6, 1])[:, None, None]
    mask = np.arange(60) < np.array([60, 45, 60, 0])[:, None]
    options = {"metric": metric, "random_state": 0}
    with pytest.warns(UserWarning, match="empty clusters"):
        found = xclust.kmeans_batch(backend.asarray(x), 10, mask=mask, init="merge", **options)
    first = xclust.kmeans_batch(x[:2], 10, mask=mask[:2], init="merge", **options)
    plain = xclust.kmeans_batch(x[:3], 10, mask=mask[:3], n_init=3, **options)
    np.testing.assert_array_equal(backend.to_numpy(found.labels)[:2], first.labels)
    assert (backend.to_numpy(found.inertia)[:3] < plain.inertia).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock"])
def test_a_cluster_starts_at_the_centre_of_its_labelled_rows(backend, metric):
    labels, weights = np.arange(240) % 4 - 1, np.arange(240) % 3
    options = {"metric": metric, "sample_weight": weights, "max_iter": 0, "train_size": 50}
    result = xclust.kmeans(backend.asarray(SMALL), 3, init=backend.asarray(labels), **options)
    expected = [naive_center(np.float64(SMALL[labels == j]), weights[labels == j], metric) for j in range(3)]
    np.testing.assert_allclose(backend.to_numpy(result.replicate_centers), [expected], atol=1e-6)


def test_numbers_survive_a_move_of_the_features_and_an_unlabelled_cluster_is_seeded():
    x, planted = blobs([0, 5, 10, 15], m=20)
    labels = np.array([2, -1, 0, 3])[planted]
    for model in (xclust.KMeans(4, init=labels.tolist()), xclust.KMeans(4, init=np.int8(labels))):
        np.testing.assert_array_equal(model.fit_predict(100 - x), np.array([2, 1, 0, 3])[planted])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"init": [0, 1, 2, 0]}, ValueError, "init is 2 in row 2, but n_clusters=2"),
        ({"init": [0, -2, 1, 0]}, ValueError, "init is -2 in row 1"),
        ({"init": [0, 9]}, ValueError, r"for centres, or \(4,\) for labels"),
        ({"init": [0.0, 1.0, 0.5, 0.0]}, TypeError, "init must hold integers"),
        ({"n_init": "many"}, ValueError, "n_init, unless it is an integer"),
    ],
)
def test_bad_starts_are_named(options, error, message):
    with pytest.raises(error, match=message):
        xclust.kmeans([[0], [1], [8], [9]], 2, **options)


@pytest.mark.slow
def test_the_default_on_real_data(data_file, reference):
    x, goal = np.loadtxt(data_file("sipu/a3.data.gz")), reference["kmeans"]["a3"]["from_class_means"]
    assert max(xclust.kmeans(x, 50, random_state=seed).inertia for seed in range(5)) < 1.001 * goal["inertia"]
    x = np.load(data_file("banking77_minilm.npz"))["X"]
    best_of_ten = reference["kmeans"]["banking77_minilm"]["best_of_10"]["inertia_range"]
    assert xclust.kmeans(x, 77, random_state=0).inertia < min(best_of_ten)
