import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster, config_context
from sklearn.base import clone, is_clusterer
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import xclust

IRIS, SPECIES = load_iris(return_X_y=True)
START = IRIS[[0, 60, 120]]
WEIGHTS = np.random.default_rng(0).uniform(0.5, 3, 150)


@pytest.mark.filterwarnings("ignore:.*(does not inherit|clusters are empty|Skipping check)")
def test_check_estimator():
    reason = "as for scikit-learn's KMeans, weighted and repeated rows lead to other random starts"
    expected = {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    results = estimator_checks.check_estimator(xclust.KMeans(), expected_failed_checks=expected)
    assert xclust.KMeans().__sklearn_tags__().input_tags.sparse
    assert "check_estimator_sparse_array" in {each["check_name"] for each in results}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_clustering",
        "check_estimators_partial_fit_n_features",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
    ],
)
def test_checks_that_check_estimator_leaves_out(check):
    getattr(estimator_checks, check)("KMeans", xclust.KMeans())


def test_has_the_keywords_and_defaults_of_scikit_learn():
    assert cluster.KMeans().get_params().items() <= xclust.KMeans(init="k-means++").get_params().items()
    assert is_clusterer(xclust.KMeans())
    assert repr(clone(xclust.KMeans(3, tol=0))) == "KMeans(n_clusters=3, tol=0)"


def test_agrees_with_scikit_learn_from_one_start(backend):
    x = IRIS.astype(np.float32)
    theirs = cluster.KMeans(3, init=START, tol=0).fit(x.astype(float), sample_weight=WEIGHTS)
    data = backend.asarray(x)
    ours = xclust.KMeans(3, init=START, tol=0)
    distances = ours.fit_transform(data, sample_weight=WEIGHTS)
    np.testing.assert_allclose(backend.to_numpy(distances), theirs.transform(x.astype(float)), rtol=1e-4)
    np.testing.assert_allclose(backend.to_numpy(ours.cluster_centers_), theirs.cluster_centers_, rtol=1e-6)
    np.testing.assert_array_equal(backend.to_numpy(ours.labels_), theirs.labels_)
    np.testing.assert_array_equal(backend.to_numpy(ours.predict(data)), theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(data[:70, :], sample_weight=WEIGHTS[:70]) == pytest.approx(
        theirs.score(IRIS[:70], sample_weight=WEIGHTS[:70])
    )
    assert ours.n_iter_ == theirs.n_iter_


def test_weights_equal_repeated_rows_from_one_start():
    repeats = np.arange(150) % 4
    weighted = xclust.KMeans(3, init=START).fit(IRIS, sample_weight=repeats)
    repeated = cluster.KMeans(3, init=START).fit(np.repeat(IRIS, repeats, axis=0))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)


def test_callable_init_and_legacy_random_state():
    drawn = []

    def init(x, n_clusters, random_state):
        drawn.append(random_state.choice(len(x), n_clusters, replace=False).tolist())
        return x[drawn[-1]]

    model = xclust.KMeans(3, init=init, tol=0, random_state=np.random.RandomState(0)).fit(IRIS)
    assert len({tuple(rows) for rows in drawn}) == 10
    best = min(cluster.KMeans(3, init=IRIS[rows], tol=0).fit(IRIS).inertia_ for rows in drawn)
    assert model.inertia_ == pytest.approx(best)


def test_pipeline_and_grid_search():
    frame = pd.DataFrame(IRIS, columns=list("abcd"), index=range(1000, 1150))
    pipeline = make_pipeline(StandardScaler(), xclust.KMeans(n_init=5, random_state=0))
    search = GridSearchCV(
        pipeline.set_output(transform="pandas"),
        {"kmeans__n_clusters": [1, 3, 12]},
        scoring="adjusted_rand_score",
        cv=KFold(3, shuffle=True, random_state=0),
        error_score="raise",
    ).fit(frame, SPECIES)
    assert search.best_params_ == {"kmeans__n_clusters": 3}
    distances = search.transform(frame)
    assert list(distances.columns) == ["kmeans0", "kmeans1", "kmeans2"]
    assert distances.index.equals(frame.index)


def test_feature_names_are_checked():
    frame = pd.DataFrame(IRIS, columns=list("abcd"))
    model = xclust.KMeans(3).fit(frame)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[list("dcba")])
    assert not hasattr(model.fit(IRIS), "feature_names_in_")


def test_centres_set_by_hand_are_used():
    model = xclust.KMeans(3)
    with pytest.raises(NotFittedError):
        model.predict(IRIS)
    model.cluster_centers_ = START
    np.testing.assert_array_equal(model.predict(IRIS + 0.013), cdist(IRIS + 0.013, START).argmin(axis=1))


def test_works_without_scikit_learn():
    script = """
import pickle, sys
sys.modules["sklearn"] = None
import xclust
model = xclust.KMeans(2).set_params(init=[[0], [9]])
try:
    model.predict([[1]])
except ValueError as error:
    print(type(error).__name__)
print(pickle.loads(pickle.dumps(model.fit([[0], [2], [9]]))).transform([[4]]).tolist())
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.split("\n")[:2] == ["NotFittedError", "[[3.0, 5.0]]"]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "hamming"])
def test_partial_fit_keeps_the_mean_of_all_rows_that_joined(backend, metric):
    rng = np.random.default_rng(0)
    patterns = np.kron(np.eye(3), np.ones(12))
    planted = np.arange(120) % 3
    x = np.abs(patterns[planted] - (rng.random((120, 36)) < 0.08)).astype(np.float32)
    model = xclust.KMeans(3, init=patterns, metric=metric)
    for rows in (slice(0, 30), slice(30, 31), slice(31, 120)):
        model.partial_fit(backend.asarray(x[rows]), sample_weight=WEIGHTS[rows])

    points = x - x.mean(axis=1, keepdims=True, dtype=float) * (metric == "correlation")
    if metric in ("cosine", "correlation"):
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    means = np.array([np.average(points[c::3], axis=0, weights=WEIGHTS[c:120:3]) for c in range(3)])
    unit = means / np.linalg.norm(means, axis=1, keepdims=True)
    expected = {"euclidean": means, "hamming": means > 0.5}.get(metric, unit)
    np.testing.assert_allclose(backend.to_numpy(model.cluster_centers_), expected, atol=1e-7)
    np.testing.assert_array_equal(backend.to_numpy(model.labels_), planted[31:])
    costs = cdist(x[31:], expected, metric.replace("euclidean", "sqeuclidean")).min(axis=1)
    assert model.inertia_ == pytest.approx(costs @ WEIGHTS[31:120])


def test_partial_fit_adds_to_a_weighted_fit():
    model = xclust.KMeans(2, init=[[0], [9]]).fit([[0], [10]], sample_weight=[3, 1])
    assert model.partial_fit([[4], [12]]).cluster_centers_.tolist() == [[1], [11]]


def test_partial_fit_refuses_what_it_cannot_do():
    with pytest.raises(ValueError, match="metric='cityblock' does not work with partial_fit"):
        xclust.KMeans(3, metric="cityblock").partial_fit(IRIS)
    model = xclust.KMeans(3, init=START).partial_fit(IRIS)
    before = model.cluster_centers_.copy()
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(IRIS * [1, 1, 1, np.nan])
    with pytest.raises(ValueError, match="n_clusters has changed"):
        model.set_params(n_clusters=4).partial_fit(IRIS)
    np.testing.assert_array_equal(model.cluster_centers_, before)


@pytest.mark.slow
def test_one_pass_over_mnist_is_within_three_percent(mnist):
    x = mnist("train")[0][np.random.default_rng(0).permutation(60_000)[:20_000]]
    model = xclust.KMeans(10, random_state=0)
    for start in range(0, len(x), 1024):
        model.partial_fit(x[start : start + 1024])
    x = x.astype(np.float32)
    full = cluster.KMeans(10, random_state=0).fit(x).inertia_
    assert -model.score(x) < 1.03 * full


def test_centres_may_be_edited_between_batches(backend):
    rows = np.float32([[0]] * 50 + [[100]] * 10)
    model = xclust.KMeans(2, init=[[0], [100]]).partial_fit(backend.asarray(rows))
    model.cluster_centers_ = backend.asarray(backend.to_numpy(model.cluster_centers_)[::-1].copy())
    model.partial_fit(backend.asarray(rows))
    assert backend.to_numpy(model.cluster_centers_).tolist() == [[100], [0]]
    model.partial_fit(backend.asarray(np.float32([[121]])))  # the 21st row of its cluster
    assert backend.to_numpy(model.cluster_centers_).tolist() == [[101], [0]]


def test_a_centre_edited_in_place_stands_for_the_rows_of_the_old_one():
    model = xclust.KMeans(2, init=[[0], [9]]).fit([[0.0], [0], [9]])
    model.cluster_centers_[0] = 3
    assert model.partial_fit([[0.0]]).cluster_centers_.tolist() == [[2], [9]]


def test_batches_start_from_centres_set_by_hand():
    model = xclust.KMeans(2)
    model.cluster_centers_ = [[0], [100]]
    assert model.partial_fit([[1], [2], [3]]).cluster_centers_.tolist() == [[2], [100]]
    assert (model.n_features_in_, model.n_iter_, model.labels_.tolist()) == (1, 1, [0, 0, 0])
    model = xclust.KMeans(3)
    model.cluster_centers_ = [[0], [100]]
    with pytest.raises(ValueError, match="does not fit cluster_centers_"):
        model.partial_fit([[1], [2], [3]])


def test_metadata_routing_is_as_in_scikit_learn():
    def scores(kind):
        plain = make_pipeline(kind(3, init=START, tol=0)).fit(IRIS)
        with pytest.raises(ValueError, match="not explicitly set as requested"):
            plain.score(IRIS, sample_weight=WEIGHTS)
        model = clone(plain[0]).set_fit_request(sample_weight="w").set_score_request(sample_weight=True)
        weighted = clone(make_pipeline(model.set_fit_request())).fit(IRIS, w=WEIGHTS)
        return plain.score(IRIS), weighted.score(IRIS), weighted.score(IRIS, sample_weight=WEIGHTS)

    with config_context(enable_metadata_routing=True):
        assert scores(xclust.KMeans) == pytest.approx(scores(cluster.KMeans), rel=1e-12)
    with pytest.raises(RuntimeError, match="only available when metadata routing is enabled"):
        xclust.KMeans().set_fit_request(sample_weight=True)


def test_a_small_first_batch_joins_the_given_starts(backend):
    model = xclust.KMeans(3, init=[[0], [10], [20]]).partial_fit(backend.asarray([[1], [11]], "float32"))
    assert backend.to_numpy(model.cluster_centers_).tolist() == [[1], [11], [20]]
    model.partial_fit(backend.asarray([[3], [24]], "float32"))
    assert backend.to_numpy(model.cluster_centers_).tolist() == [[2], [11], [24]]
    with pytest.raises(ValueError, match="init has 3 centres, but n_clusters is 4"):
        xclust.KMeans(4, init=[[0], [10], [20]]).partial_fit([[1]])
