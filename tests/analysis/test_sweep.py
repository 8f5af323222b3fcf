"""`sweep_k` against single fits, and its scores against scikit-learn and direct differences."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist, pdist
from sklearn import metrics as sk
from sklearn.preprocessing import normalize

import xclust
from tests.kmeans.support import blobs, mixture
from xclust._kernels import pairs

KS = [1, 2, 3, 5, 8]


def rows_for(metric, n, d, dtype):
    x = mixture(n, d, 4, dtype=dtype)
    return (x > 0).astype(dtype) if metric == "hamming" else x + 3


def as_clustered(x, metric):
    rows = x - x.mean(axis=1, keepdims=True) * (metric == "correlation")
    return normalize(rows) if metric in ("cosine", "correlation") else x


@pytest.mark.parametrize("form", [np.asarray, csr_array, lambda x: [x[:70], x[70:]]])
def test_a_cosine_sweep_scores_the_directions(form):
    rng = np.random.default_rng(0)
    x = (np.repeat(np.eye(5), 40, axis=0) + rng.normal(0, 0.03, (200, 5))) * rng.lognormal(0, 2, (200, 1))
    swept = xclust.sweep_k(form(x), range(2, 8), metric="cosine", n_init=3, random_state=0)
    best = max(swept.rows, key=lambda row: row["calinski_harabasz"])
    assert best["k"] == min(swept.rows, key=lambda row: row["davies_bouldin"])["k"] == 5
    expected = sk.calinski_harabasz_score(normalize(x), np.arange(200) // 40)
    assert best["calinski_harabasz"] == pytest.approx(expected)


def test_unlabelled_rows_are_clustered_and_not_scored():
    swept = xclust.sweep_k([[0], [1], [9], [10]], [2], labels_true=[0, -1, 1, -1], ignore_index=-1)
    assert (swept.rows[0]["accuracy"], swept.rows[0]["inertia"]) == (1, 1)


def test_each_row_is_that_of_a_single_fit(backend):
    x, classes = mixture(120, 5, 4), list("abc") * 40
    rows = backend.asarray(x)
    swept = xclust.sweep_k(rows, [4, 2, 4], labels_true=classes, n_init=2, random_state=3)
    assert [row["k"] for row in swept.rows] == list(swept.results) == [4, 2]
    for row, result in zip(swept.rows, swept.results.values(), strict=True):
        single = xclust.kmeans(rows, row["k"], n_init=2, random_state=3)
        labels = backend.to_numpy(single.labels)
        np.testing.assert_array_equal(backend.to_numpy(result.centers), backend.to_numpy(single.centers))
        assert (row["inertia"], row["n_iter"]) == (single.inertia, single.n_iter)
        assert row["ari"] == pytest.approx(sk.adjusted_rand_score(classes, labels))
        assert row["davies_bouldin"] == pytest.approx(sk.davies_bouldin_score(np.float64(x), labels))
        assert row["silhouette"] == pytest.approx(sk.silhouette_score(np.float64(x), labels), abs=1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_every_k_is_scored_on_one_sample(metric):
    x, options = mixture(120, 5, 4, dtype=np.float64), {"metric": metric, "n_init": 1, "random_state": 3}
    swept = xclust.sweep_k(x, [2, 4], sample_size=40, **options)
    for row, result in zip(swept.rows, swept.results.values(), strict=True):
        np.testing.assert_array_equal(result.labels, xclust.kmeans(x, row["k"], **options).labels)
        expected = sk.silhouette_score(x, result.labels, metric=metric, sample_size=40, random_state=3)
        assert row["silhouette"] == pytest.approx(expected, abs=1e-9)
        assert row["davies_bouldin"] == pytest.approx(
            sk.davies_bouldin_score(as_clustered(x, metric), result.labels)
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "n", "d", "dtype"),
    [
        ("euclidean", 1100, 2, np.float64),
        ("euclidean", 600, 40, np.float32),
        ("cosine", 200, 6, np.float32),
        ("correlation", 200, 6, np.float64),
        ("cityblock", 200, 6, np.float32),
        ("hamming", 200, 20, np.float32),
    ],
)
def test_one_shared_pass_gives_each_k_its_own_scores(backend, metric, n, d, dtype):
    n = backend.size(n, rehearsal=200)
    x, keys = rows_for(metric, n, d, dtype), ["silhouette", "davies_bouldin_pairwise", "calinski_harabasz"]
    swept = xclust.sweep_k(
        backend.asarray(x), KS, scores=keys, metric=metric, n_init=1, max_iter=3, random_state=0
    )
    x, close = np.float64(x), 1e-9 if dtype == np.float64 else 1e-5
    every = cdist(x, x, metric) * (1 - np.eye(n))
    x = as_clustered(x, metric)
    assert list(swept.rows[0]) == ["k", "inertia", "n_iter"]
    for row in swept.rows[1:]:
        labels = backend.to_numpy(swept.results[row["k"]].labels)
        clusters = [x[labels == j] for j in range(row["k"])]
        scatter = np.array([pdist(rows).mean() if len(rows) > 1 else 0 for rows in clusters])
        means = [rows.mean(axis=0) for rows in clusters]
        gaps = cdist(means, means) + np.diag([np.inf] * row["k"])
        expected = {
            "silhouette": sk.silhouette_score(every, labels, metric="precomputed"),
            "davies_bouldin_pairwise": ((scatter[:, None] + scatter) / gaps).max(axis=1).mean(),
            "calinski_harabasz": sk.calinski_harabasz_score(x, labels),
        }
        assert {key: row[key] for key in keys} == pytest.approx(expected, rel=close)


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_all_scores_include_dunn(backend, metric):
    x = rows_for(metric, 60, 4, np.float32)
    swept = xclust.sweep_k(backend.asarray(x), [2, 3], scores="all", metric=metric, n_init=1, random_state=0)
    every = cdist(x, x, metric)
    for row in swept.rows:
        labels = backend.to_numpy(swept.results[row["k"]].labels)
        same = labels[:, None] == labels
        assert row["dunn"] == pytest.approx(every[~same].min() / every[same].max(), rel=1e-5)


def test_no_k_takes_a_pass_of_its_own(monkeypatch):
    monkeypatch.delattr(pairs, "reduce_pairs")
    monkeypatch.delattr("xclust.metrics._indices.internal.reduce_pairs")
    swept = xclust.sweep_k(blobs([0, 3, 6, 9], m=20)[0], np.arange(2, 7), random_state=0)
    assert max(swept.rows, key=lambda row: row["silhouette"])["k"] == 4


def test_a_named_score_is_left_out_where_it_is_undefined():
    swept = xclust.sweep_k([[0], [2], [7], [30]], range(1, 5), scores="silhouette", random_state=0)
    assert ["silhouette" in row for row in swept.rows] == [False, True, True, False]
    assert swept.rows[2]["silhouette"] == pytest.approx(0.3285714286)


@pytest.mark.slow
def test_the_best_silhouette_on_s1_is_at_15(data_file):
    swept = xclust.sweep_k(np.loadtxt(data_file("sipu/s1.data.gz")), range(2, 26), random_state=0)
    assert max(swept.rows, key=lambda row: row["silhouette"])["k"] == 15


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ks": 3}, TypeError, "ks must be numbers of clusters"),
        ({"ks": []}, ValueError, "ks is empty"),
        ({"ks": [2, 0]}, ValueError, "each of ks must be at least 1"),
        ({"ks": [2.5]}, TypeError, "each of ks must be an integer"),
        ({"ks": [2, 7]}, ValueError, "n_clusters=7 is more than"),
        ({"scores": ["gap"]}, ValueError, "scores has 'gap'"),
        ({"scores": ["nmi"]}, ValueError, "needs labels_true"),
        ({"labels_true": [0, 1]}, ValueError, r"x has 6 rows but labels_true has shape \(2,\)"),
        ({"labels_true": np.ones((2, 3))}, ValueError, r"labels_true has shape \(2, 3\)"),
        ({"labels_true": np.linspace(0, 1, 6)}, ValueError, "labels_true"),
        ({"ignore_index": -1}, ValueError, "labels_true, which is None"),
        ({"labels_true": [7] * 6, "ignore_index": 7}, ValueError, "no rows to score"),
        ({"init": np.eye(6)[:2]}, TypeError, "an array fits only one k"),
        ({"ks": range(2, 10**9)}, ValueError, "ks has over 10,000"),
        ({"metric": "l7"}, ValueError, "metric must be one of"),
        ({"process_group": None}, TypeError, "takes no keyword 'process_group'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_are_refused_before_any_fit(options, error, message):
    states = []
    with pytest.raises(error, match=message):
        xclust.sweep_k(**{"x": np.eye(6), "ks": [2, 3], "callback": states.append} | options)
    assert not states
