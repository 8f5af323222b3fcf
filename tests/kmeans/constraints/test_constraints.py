"""`pinned`, `size_min` and `size_max`."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import xclust
from tests.kmeans.support import blobs, distances, mapped, mixture, naive_center, stream_in_blocks
from xclust._kmeans.constraints.sizes import assigner
from xclust._kmeans.constraints.sizes.clearing import clear
from xclust._kmeans.constraints.sizes.market import Limits, Market, Offers


def least_cost(costs, least, most, pins=None):
    """By linear programming, whose optimum is whole here."""
    (n, k), unit = costs.shape, costs.mean() or 1
    sizes, choices = sparse.kron(np.ones((1, n)), sparse.eye(k)), sparse.kron(sparse.eye(n), np.ones((1, k)))
    floors = np.zeros(n * k) if pins is None else (pins[:, None] == np.arange(k)).ravel() * 1.0
    limits = sparse.vstack([sizes, -sizes]), np.repeat([most, -least], k), choices, np.ones(n)
    return unit * linprog(costs.ravel() / unit, *limits, bounds=np.stack([floors, np.ones(n * k)], 1)).fun


def assert_best(x, centers, labels, least, most, metric="euclidean", pins=None):
    sizes, costs = np.bincount(labels, minlength=len(centers)), distances(x, centers, metric)
    assert least <= sizes.min() <= sizes.max() <= most
    cost = costs[np.arange(len(x)), labels].sum()
    assert cost <= least_cost(costs, least, most, pins) * (1 + 1e-5) + 1e-12
    return cost


def pinned_lloyd(x, centers, pins, metric, weights):
    x, labels, before = np.float64(x), None, None
    while before is None or not np.array_equal(labels, before):
        before, labels = labels, np.where(pins >= 0, pins, distances(x, centers, metric).argmin(axis=1))
        centers = [naive_center(x[labels == j], weights[labels == j], metric) for j in range(len(centers))]
    return labels, np.array(centers), weights @ distances(x, centers, metric)[np.arange(len(x)), labels]


@pytest.mark.filterwarnings("ignore:.*clusters are empty")
def test_random_problems_have_the_cost_of_the_linear_program():
    rng = np.random.default_rng(0)
    for trial in range(24):
        k, d = rng.integers(1, 9), rng.integers(2, 6)
        n, metric = rng.integers(k, 90), ("euclidean", "cosine", "cityblock")[trial % 3]
        x = mixture(n, d, 3, seed=trial, spread=3, dtype=rng.choice([np.float32, np.float64]))
        x = x[rng.integers((1, 4, n, n)[trial % 4], size=n) % n]  # all equal, or with copies
        least, most = rng.integers(n // k + 1), -(-n // k) + rng.integers(4)
        least = n // k if trial % 5 == 0 else least
        options = {"metric": metric, "n_init": 2, "max_iter": int(rng.choice([0, 2, 300]))}
        result = xclust.kmeans(x, k, size_min=least, size_max=most, random_state=trial, **options)
        cost = assert_best(x, result.centers, result.labels, least, most, metric)
        assert result.inertia == pytest.approx(cost, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize(("price", "size"), [(7, 1), (-7, 2)])
def test_a_price_returns_to_zero_where_no_row_can_move(price, size):
    """The price asks for the other limit, and each row has one offer."""
    offers = Offers(np.arange(3), np.repeat([0, 1], [size, 3 - size]), np.zeros(3), np.ones(3, int))
    market = Market(
        np.ones(3, int), offers, np.array([price, 0.0]), Limits(np.array([1, 1]), np.array([2, 2]))
    )
    clear(market, 1e-9)
    assert market.prices.tolist() == [0, 0]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_bounds_and_pins_together(backend, metric):
    x, pins = mixture(90, 5, 2, spread=2), np.where(np.arange(90) < 12, np.arange(90) % 2, -1)
    options = {"metric": metric, "n_init": 2, "max_iter": 3, "random_state": 0}
    fit = xclust.kmeans(
        backend.asarray(x), 4, pinned=backend.asarray(pins), size_min=21, size_max=24, **options
    )
    labels = backend.to_numpy(fit.labels)
    assert_best(x, backend.to_numpy(fit.centers), labels, 21, 24, metric, pins)
    np.testing.assert_array_equal(labels[:12], pins[:12])
    with xclust.use_kernels("portable"):
        expected = xclust.kmeans(x, 4, pinned=pins, size_min=21, size_max=24, **options)
    np.testing.assert_array_equal(labels, expected.labels)


@pytest.mark.parametrize("source", ["whole", "streamed", "sparse", "sampled"])
@pytest.mark.parametrize("max_iter", [3, 300])
def test_the_last_pass_is_the_best_where_earlier_ones_only_improve(source, max_iter, tmp_path, monkeypatch):
    monkeypatch.setattr(assigner, "ALWAYS_BEST", 0)
    monkeypatch.setattr(assigner, "_LEAST_TURN", 1)
    stream_in_blocks(monkeypatch, 800)
    x = given = mixture(600, 4, 5, spread=3)
    x[7] *= 1e6  # sets the unit of cost
    given = mapped(x, tmp_path) if source == "streamed" else sparse.csr_array(x) if source == "sparse" else x
    options = {"n_init": 2, "max_iter": max_iter, "train_size": 300 if source == "sampled" else None}
    result = xclust.kmeans(given, 12, size_min=45, size_max=52, random_state=0, **options)
    assert_best(x, result.centers, result.labels, 45, 52)


@pytest.mark.parametrize("given", [{"size_min": 1, "size_max": 199}, {"pinned": np.full(200, -1)}])
def test_constraints_that_do_not_bind_change_nothing(given):
    x = mixture(200, 3, 5)
    free, held = (xclust.kmeans(x, 5, random_state=0, **options) for options in ({}, given))
    np.testing.assert_array_equal(held.replicate_centers, free.replicate_centers)
    np.testing.assert_array_equal(held.labels, free.labels)
    assert (held.n_iter, held.inertia) == (free.n_iter, free.inertia)


@pytest.mark.parametrize(("metric", "weighted"), [("euclidean", True), ("cosine", False)])
def test_pins_agree_with_a_float64_reference(backend, metric, weighted, tmp_path, monkeypatch):
    n = backend.size(400, rehearsal=70)
    x, pins = mixture(n, 6, 4), np.where(np.arange(n) % 5 == 0, np.arange(n) % 3, -1)
    weights = 1.0 + np.arange(n) % 3 * weighted
    labels, centers, inertia = pinned_lloyd(x, x[1:5], pins, metric, weights)
    options = {"init": x[1:5], "metric": metric, "tol": 0, "sample_weight": weights if weighted else None}
    result = xclust.kmeans(backend.asarray(x), 4, pinned=pins, **options)
    np.testing.assert_array_equal(backend.to_numpy(result.labels), labels)
    np.testing.assert_allclose(backend.to_numpy(result.centers), centers, atol=1e-5)
    assert result.inertia == pytest.approx(inertia, rel=1e-5)
    if backend.library == "numpy":
        stream_in_blocks(monkeypatch, 500)
        for given in (mapped(x, tmp_path), sparse.csr_array(x)):
            np.testing.assert_array_equal(xclust.kmeans(given, 4, pinned=pins, **options).labels, labels)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("m", [20, 3000])  # all rows are candidates, or a sample is
def test_pinned_clusters_start_at_their_rows_and_the_others_elsewhere(metric, m):
    x, planted = blobs([0, 10, 20, 30, 40], m=m, d=2)
    pins = np.where(np.arange(5 * m) % 2, np.array([4, -1, -1, 1, -1])[planted], -1)
    result = xclust.kmeans(x, 5, pinned=pins, max_iter=0, n_init=3, metric=metric, random_state=0)
    for start in result.replicate_centers:
        for cluster in (1, 4):
            own = np.float64(x[pins == cluster])
            np.testing.assert_allclose(
                start[cluster], naive_center(own, np.ones(len(own)), metric), atol=1e-5
            )
        assert sorted(np.round(start[[0, 2, 3], 0] / 10)) == [1, 2, 4]


def test_an_empty_cluster_takes_a_free_row_and_not_a_distant_pinned_one():
    x, pins = np.array([[0.0], [1], [100], [4], [5]]), np.array([0, 0, 0, -1, -1])
    result = xclust.kmeans(x, 2, init=[[0], [1000]], pinned=pins)
    assert result.labels.tolist() == [0, 0, 0, 1, 1]


def test_the_estimator_takes_them():
    x, pins = mixture(60, 3, 2), np.where(np.arange(60) < 5, 2, -1)
    model = xclust.KMeans(3, size_min=20, random_state=0)
    labels = model.fit_predict(x, pinned=pins)
    assert (np.bincount(labels).tolist(), labels[:5].tolist()) == ([20] * 3, [2] * 5)
    np.testing.assert_array_equal(model.predict(x), distances(x, model.cluster_centers_).argmin(axis=1))
    with pytest.raises(ValueError, match="size_min and size_max do not work with partial_fit"):
        model.partial_fit(x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size_min": 4}, "size_min=4 needs 12 rows for n_clusters=3, but x has 10"),
        ({"size_max": 3}, "room for 9 rows in n_clusters=3, but x has 10"),
        ({"size_min": 3, "size_max": 2}, "size_min=3 is more than size_max=2"),
        ({"size_max": 4, "pinned": [1] * 5 + [-1] * 5}, "5 rows in cluster 1, more than size_max=4"),
        ({"size_min": 3, "pinned": [1] * 5 + [-1] * 5}, "needs 6 rows besides those in pinned.* only 5 free"),
        ({"pinned": [0] * 9 + [3]}, "pinned is 3 in row 9, but n_clusters=3"),
        ({"pinned": [0] * 9 + [-2]}, "pinned is -2 in row 9"),
        ({"pinned": [0] * 9 + [0.5]}, "pinned is 0.5 in row 9"),
        ({"pinned": [0] * 9 + [np.nan]}, "pinned is nan in row 9"),
        ({"pinned": [0] * 9}, r"shape \(10,\), one for each row of x, not \(9,\)"),
        ({"pinned": [0] * 9 + [-1]}, "2 of the clusters no start, but only 1"),
        ({"pinned": [-1] * 10, "refine": True}, "pinned cannot be combined with refine"),
        ({"pinned": [-1] * 10, "init": "tree"}, "pinned cannot be combined with init='tree'"),
        ({"size_max": 5, "sample_weight": [1] * 10}, "size_max cannot be combined with sample_weight"),
        ({"n_init": 10**12}, "n_init=1000000000000 needs .* the limit is the memory"),
    ],
)
def test_what_cannot_be_met_is_refused_with_its_numbers(options, message):
    with pytest.raises(ValueError, match=message):
        xclust.kmeans(mixture(10, 2, 2), 3, **options)


@pytest.mark.slow
def test_passes_that_only_improve_get_as_far_as_the_best_ones(data_file, monkeypatch):
    x = np.load(data_file("banking77_minilm.npz"))["X"][:13_000]
    options = {"size_min": 260, "size_max": 260, "init": "k-means++", "n_init": 1, "max_iter": 30}

    def inertia():
        return sum(xclust.kmeans(x, 50, random_state=seed, **options).inertia for seed in range(3))

    improving = inertia()
    monkeypatch.setattr(assigner, "ALWAYS_BEST", len(x))
    assert improving < 1.001 * inertia()


@pytest.mark.slow
def test_pins_raise_the_accuracy_on_the_other_rows_of_banking77(data_file):
    data = np.load(data_file("banking77_minilm.npz"))
    x, classes = data["X"], np.unique(data["y"], return_inverse=True)[1]
    known = (classes < 38) & (np.arange(len(x)) % 2 == 0)

    def accuracy(**options):
        fits = (xclust.kmeans(x, 77, n_init=1, random_state=seed, **options) for seed in range(5))
        return np.mean(
            [xclust.metrics.cluster_accuracy_score(classes[~known], fit.labels[~known]) for fit in fits]
        )

    assert accuracy(pinned=np.where(known, classes, -1)) > accuracy()


@pytest.mark.parametrize(
    "options",
    [
        {"pinned": [0, 0, 1, 1]},
        {"pinned": [0, 0, 1, 1], "sample_weight": [1, 1, 1, 2]},
        {"size_max": 2, "init": [[0], [9]]},
    ],
)
def test_exemplars_of_the_fit_follow_its_labels(backend, options, tmp_path):
    x = np.float32([[0], [1], [2], [10]])
    result = xclust.kmeans(backend.asarray(x), 2, **options)
    result.save(tmp_path / "model")
    for each in (result, xclust.KMeansResult.load(tmp_path / "model")):
        found = backend.to_numpy(each.exemplars(backend.asarray(x), 3))
        assert np.sort(found).tolist() == [[-1, 0, 1], [-1, 2, 3]]
    # Other rows, though as many, go to their nearest centres.
    assert np.sort(result.exemplars(x[::-1], 3)).tolist() == [[1, 2, 3], [-1, -1, 0]]
