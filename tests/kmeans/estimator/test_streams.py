"""`partial_fit` on rows in any order. `test_estimator.py` has its metrics and edited centres."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster

import xclust


def classes(k, rows, d=None, seed=0):
    """Tight clusters around the first k axes, in order, and their labels."""
    labels = np.repeat(np.arange(k), rows)
    noise = np.random.default_rng(seed).normal(0, 0.02, (len(labels), d or k))
    return (np.eye(d or k)[labels] + noise).astype(np.float32), labels


def fed(model, x, size, weights=None, convert=lambda rows: rows):
    for start in range(0, x.shape[0], size):
        rows = slice(start, start + size)
        model.partial_fit(convert(x[rows]), sample_weight=None if weights is None else weights[rows])
    return model


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sorted_classes_end_as_the_means_of_their_rows(backend, metric):
    x, labels = classes(4, 30)
    weights = np.random.default_rng(0).integers(4, size=len(x)) / 2
    model = fed(xclust.KMeans(4, metric=metric, random_state=0), x, 40, weights, backend.asarray)
    points = x / (np.linalg.norm(x.astype(float), axis=1, keepdims=True) if metric == "cosine" else 1)
    means = np.array([np.average(points[labels == c], 0, weights[labels == c]) for c in range(4)])
    means /= np.linalg.norm(means, axis=1, keepdims=True) if metric == "cosine" else 1
    centers = backend.to_numpy(model.cluster_centers_)
    order = centers.argmax(axis=0)
    np.testing.assert_allclose(centers[order], means, atol=1e-7)
    np.testing.assert_array_equal(backend.to_numpy(model.counts_)[order], np.bincount(labels, weights))
    reference = fed(xclust.KMeans(4, metric=metric, random_state=0), x, 40, weights)
    np.testing.assert_array_equal(backend.to_numpy(model.labels_), reference.labels_)


def widely_sparse(rows):
    return sparse.hstack([sparse.csr_array((len(rows), 5000)), sparse.csr_array(rows)])


@pytest.mark.parametrize("convert", [np.asarray, widely_sparse])
@pytest.mark.parametrize("size", [1, 7, 50])
def test_batches_of_any_size_find_every_class(size, convert):
    x, labels = classes(10, 8)
    model = fed(xclust.KMeans(10, random_state=0), x, size, convert=convert)
    assert xclust.evaluate(labels, model.predict(convert(x)), scores="accuracy") == {"accuracy": 1}
    assert model.counts_.tolist() == [8] * 10


def test_a_late_small_batch_may_bring_most_of_the_clusters():
    late, labels = classes(59, 3, d=60)
    early = classes(1, 3000, d=60)[0][:, ::-1] / 4
    model = xclust.KMeans(60, random_state=0).fit(early).partial_fit(late)
    assert sorted(model.counts_) == [3] * 59 + [3000]
    assert xclust.evaluate(labels, model.labels_, scores="accuracy") == {"accuracy": 1}


@pytest.mark.parametrize("far", [30, 1e4, 1e12])
def test_a_lone_row_in_a_large_batch_is_found_beside_a_far_cluster(far):
    rng = np.random.default_rng(0)
    early, late = rng.normal(0, 0.001, (2, 2000, 3))
    late[:200] += far
    late[1234] += 1
    model = xclust.KMeans(3, random_state=0).partial_fit(early).partial_fit(late)
    assert sorted(model.counts_) == [1, 200, 3799]


def test_one_seed_gives_one_answer_where_batches_are_sampled(backend):
    x = np.float32(np.random.default_rng(0).normal(size=(2400, 6)) + np.arange(2400)[:, None] / 400)
    model = fed(xclust.KMeans(12, random_state=0), x, 600, convert=backend.asarray)
    with xclust.use_kernels("portable"):
        reference = fed(xclust.KMeans(12, random_state=0), x, 600)
    np.testing.assert_array_equal(backend.to_numpy(model.labels_), reference.labels_)
    np.testing.assert_array_equal(backend.to_numpy(model.counts_), reference.counts_)


def test_a_cluster_that_goes_on_keeps_its_number():
    model = xclust.KMeans(4, init=[[50], [0], [1], [90]]).partial_fit([[50], [0], [1], [1], [1], [90]])
    model.partial_fit([[200], [92], [202]])
    assert model.cluster_centers_.tolist() == [[50], [201], [0.75], [91]]
    assert (model.counts_.tolist(), model.labels_.tolist()) == ([1, 2, 4, 2], [1, 3, 1])


def test_a_centre_without_rows_waits_for_one_while_the_others_make_room():
    model = xclust.KMeans(3)
    model.cluster_centers_ = [[-900], [0], [1]]
    model.partial_fit([[0], [1], [1], [1]]).partial_fit([[50]])
    assert (model.cluster_centers_.tolist(), model.counts_.tolist()) == ([[-900], [50], [0.75]], [0, 1, 4])
    assert model.partial_fit([[-500], [52]]).cluster_centers_.tolist() == [[-500], [51], [0.75]]


def test_a_first_batch_of_copies_leaves_its_places_free():
    with pytest.warns(UserWarning, match="clusters are empty"):
        model = xclust.KMeans(3).partial_fit([[0.1]] * 5)
    model.cluster_centers_ = model.cluster_centers_[::-1]
    model.partial_fit([[5.0]]).partial_fit([[6.0]]).partial_fit([[9.0]], sample_weight=0)
    found = sorted(zip(model.cluster_centers_[:, 0], model.counts_, strict=True))
    np.testing.assert_allclose(found, [(0.1, 5), (5, 1), (6, 1)])
    assert model.inertia_ == 0


def test_centres_and_counts_resume_a_stream():
    x = np.random.default_rng(0).normal(size=(600, 3)) + np.arange(600)[:, None] / 50
    unbroken, resumed = fed(xclust.KMeans(8, random_state=0), x[:300], 100), xclust.KMeans(8)
    resumed.cluster_centers_, resumed.counts_ = unbroken.cluster_centers_.copy(), unbroken.counts_.tolist()
    unpickled, size = pickle.loads(pickle.dumps(unbroken)), len(pickle.dumps(unbroken))
    for model in (unbroken, resumed, unpickled):
        np.testing.assert_array_equal(fed(model, x[300:], 100).cluster_centers_, unbroken.cluster_centers_)
    assert len(pickle.dumps(unbroken)) == size
    np.testing.assert_allclose(unbroken.counts_ @ unbroken.cluster_centers_, x.sum(axis=0))


def test_counts_may_be_edited():
    model = xclust.KMeans(2, init=[[0], [90]]).fit([[0], [90]], sample_weight=[4, 2])
    model.counts_ /= 2
    assert model.partial_fit([[3]]).cluster_centers_.tolist() == [[1], [90]]
    model.cluster_centers_, model.counts_ = model.cluster_centers_[::-1], model.counts_[::-1]
    assert model.partial_fit([[5]]).cluster_centers_.tolist() == [[90], [2]]
    for model.counts_ in ([1], [1, -1], [1, np.nan]):
        with pytest.raises(
            ValueError, match="counts_ must hold a finite weight of at least 0 for each of the 2"
        ):
            model.partial_fit([[3]])


def test_a_generator_or_a_loader_is_shown_the_loop_to_write():
    batches = (batch for batch in np.ones((3, 4, 2)))
    for call in (lambda x: xclust.kmeans(x, 2), xclust.KMeans(2).fit):
        with pytest.raises(
            TypeError, match=r"(?s)is a generator.*for batch in batches:\n +model.partial_fit"
        ):
            call(batches)
    assert len(list(batches)) == 3
    with pytest.raises(TypeError, match=r"(?s)is a DataLoader.*partial_fit"):
        xclust.kmeans(pytest.importorskip("torch.utils.data").DataLoader(np.ones((4, 2))), 2)


@pytest.mark.parametrize(("name", "k"), [("a3", 50), ("unbalance", 8)])
def test_one_pass_over_a_sorted_file_is_as_good_as_a_fit(data_file, name, k):
    x = np.loadtxt(data_file(f"sipu/{name}.data.gz"))
    full = cluster.KMeans(k, n_init=1, random_state=0).fit(x).inertia_
    assert -fed(xclust.KMeans(k, random_state=0), x, 500).score(x) < 1.01 * full


def test_a_batch_of_more_classes_than_pieces_displaces_no_cluster(backend):
    rng = np.random.default_rng(0)
    model, centers = xclust.KMeans(200), rng.normal(size=(200, 16))
    centers[1::2] = centers[::2] + 0.1  # pairs that are cheap to merge
    model.cluster_centers_, model.counts_ = backend.asarray(centers), backend.asarray(np.full(200, 100.0))
    model.partial_fit(backend.asarray(np.tile(centers, (2, 1))))
    np.testing.assert_array_equal(backend.to_numpy(model.counts_), 102)
    np.testing.assert_allclose(backend.to_numpy(model.cluster_centers_), centers, atol=1e-12)


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_directions_that_are_set_by_hand_may_have_any_length(backend, metric):
    rng, model = np.random.default_rng(0), xclust.KMeans(3, metric=metric)
    x, centers = rng.normal(size=(40, 4)), (np.eye(3, 4) + 0.3) * [[0.1], [1], [50]]
    model.cluster_centers_, model.counts_ = backend.asarray(centers), [1, 1, 1]
    distances = cdist(x, centers, metric)
    np.testing.assert_array_equal(backend.to_numpy(model.predict(backend.asarray(x))), distances.argmin(1))
    np.testing.assert_allclose(backend.to_numpy(model.transform(backend.asarray(x))), distances)
    pair = np.array([centers[2], [0.3, 0.3, 1.3, 0.5]])
    moved = backend.to_numpy(model.partial_fit(backend.asarray(pair[1:])).cluster_centers_)[2]
    assert np.subtract(*cdist([moved], pair, metric)[0]) == pytest.approx(0, abs=1e-12)  # halfway


@pytest.mark.parametrize(("weight", "scale"), [(1e-300, 1e-30), (1e300, 1e30)])
def test_weights_may_have_any_scale(weight, scale):
    model = xclust.KMeans(2, init=[[0], [9 * scale]])
    fed(model, np.array([[0], [10], [2], [4]]) * scale, 2, np.full(4, weight))
    np.testing.assert_allclose(model.cluster_centers_[:, 0], [2 * scale, 10 * scale])


def test_a_small_first_batch_and_centres_by_hand_are_checked_too():
    with pytest.raises(ValueError, match="init must be one of"):
        xclust.KMeans(3, init="kmeans++").partial_fit([[0]])
    with pytest.raises(ValueError, match="init has labels, which need a first batch of at least"):
        xclust.KMeans(3, init=[0, 1]).partial_fit([[0], [1]])
    model = xclust.KMeans(3)
    model.cluster_centers_ = np.arange(3.0)
    with pytest.raises(ValueError, match="cluster_centers_ must be a dense array of shape"):
        model.predict([[0]])
