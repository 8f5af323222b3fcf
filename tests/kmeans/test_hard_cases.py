"""Kinds of input that break k-means implementations, each with its right answer."""

import sys

import numpy as np
import pytest
import scipy.sparse

import xclust
from tests.kmeans.support import assert_nearest, blobs, distances, mixture, same_partition


def fit(backend, x, k, dtype=None, **options):
    return xclust.kmeans(backend.asarray(x, dtype), k, **{"random_state": 0, "n_init": 2} | options)


def means_of(x, planted):
    return np.stack([x[planted == j].mean(axis=0, dtype=np.float64) for j in np.unique(planted)])


def test_far_from_the_origin(backend):
    x, planted = blobs([1e4, 1e4 + 1], m=1000, d=128)
    assert same_partition(backend.to_numpy(fit(backend, x, 2).labels), planted)


@pytest.mark.parametrize("given_start", [True, False])
def test_cancellation_that_centring_cannot_cure(backend, given_start):
    x, planted = blobs([-1e4, -1e4 + 1, 1e4, 1e4 + 1], m=backend.size(500, rehearsal=50), d=128)
    result = fit(backend, x, 4, init=means_of(x, planted) if given_start else "k-means++")
    assert same_partition(backend.to_numpy(result.labels), planted)


@pytest.mark.parametrize("huge", [1e12, 1e30])
@pytest.mark.parametrize("start", ["k-means++", "outlier changes cluster"])
def test_one_huge_row_costs_the_others_no_precision(backend, huge, start):
    x, planted = blobs([0, 1])
    x, planted = np.vstack([x, np.full((1, 8), huge, np.float32)]), np.append(planted, 2)
    init = start if start == "k-means++" else np.array([[0.0] * 8, [1.0] * 8, [-huge] * 8])
    result = fit(backend, x, 3, init=init, tol=0)
    labels = backend.to_numpy(result.labels)
    assert same_partition(labels, planted)
    np.testing.assert_allclose(backend.to_numpy(result.centers), means_of(x, labels), rtol=1e-5)


@pytest.mark.parametrize(("dtype", "bulk", "small"), [("float32", 1e6, 1e-9), ("float64", 1e129, 1e-10)])
def test_a_few_tiny_rows_keep_their_digits(backend, dtype, bulk, small):
    x = (bulk * np.linspace(1, 1.0001, 100))[:, None].astype(dtype)
    x[1:3, 0] = small, 3 * small
    centers = backend.to_numpy(fit(backend, x, 3, init=x[:3], tol=0).centers)
    np.testing.assert_allclose(centers[1:], x[1:3], rtol=1e-7)


def test_a_rare_tiny_column_and_tiny_weights_keep_their_digits(backend):
    x = np.float32([[1e6, 0]] * 99 + [[1e6, 1e-5]])
    assert backend.to_numpy(fit(backend, x, 1).centers)[0, 1] == pytest.approx(1e-7, rel=1e-6)
    light = fit(backend, np.float32([[0], [10], [12]]), 2, init=[[0], [9]], sample_weight=[1, 1e-200, 1e-200])
    assert backend.to_numpy(light.centers).tolist() == [[0], [11]]


def test_a_distant_majority_of_zero_weight_changes_nothing(backend):
    x = mixture(100, 3, 4)
    padded, weights = np.vstack([x, np.full((200, 3), -1e10, np.float32)]), np.arange(300) < 100
    plain, result = fit(backend, x, 4, init=x[:4]), fit(backend, padded, 4, init=x[:4], sample_weight=weights)
    assert (result.n_iter, result.inertia) == (plain.n_iter, pytest.approx(plain.inertia))


def test_a_tiny_column_keeps_its_digits(backend):
    x, _ = blobs([1, 2], d=3)
    x[:, 1] *= 1e-15
    result = fit(backend, x, 2)
    expected = means_of(x, backend.to_numpy(result.labels))
    np.testing.assert_allclose(backend.to_numpy(result.centers), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "factor"),
    [
        ("float16", 1),
        ("bfloat16", 1),
        ("uint8", 1),
        ("int16", 1),
        ("uint16", 1),
        ("int64", 1),
        ("float32", 1e23),
        ("float32", 1e-27),
        ("float32", 2e36),
        ("float64", 1e100),
        ("float64", 1e-100),
    ],
)
def test_every_dtype_and_magnitude(backend, dtype, factor):
    x, planted = blobs([100, 140], sd=2, dtype=np.float64)
    x = (x * factor).astype("float32" if dtype == "bfloat16" else dtype)
    result = fit(backend, x, 2, dtype)
    labels, centers = backend.to_numpy(result.labels), backend.to_numpy(result.centers)
    assert same_partition(labels, planted)
    assert centers.dtype == (
        "float64" if dtype in ("float64", "int64") and backend.has_float64 else "float32"
    )
    if dtype != "bfloat16":
        np.testing.assert_allclose(centers, means_of(x, labels), rtol=1e-7)
        assert result.inertia == pytest.approx(distances(x, centers).min(axis=1).sum(), rel=1e-9, abs=0)


@pytest.mark.slow
@pytest.mark.unrehearsed("the fault needs 2**24 rows")
@pytest.mark.large
def test_narrow_sums_do_not_stall(backend):
    x = np.tile(np.float32([1, 2]), 10**7)[:, None]
    result = fit(backend, x, 1, n_init=1)
    assert backend.to_numpy(result.centers).tolist() == [[1.5]]
    assert result.inertia == 5e6


@pytest.mark.slow
@pytest.mark.unrehearsed("the fault needs 2**24 rows")
@pytest.mark.large
def test_seeding_finds_a_distant_row_past_two_to_the_24(backend):
    x = np.random.default_rng(0).random((2**24 + 9, 1), dtype=np.float32)
    x[-1] = 1e6
    result = fit(backend, x, 2, n_init=1, max_iter=1)
    assert sorted(backend.to_numpy(result.sizes).tolist()) == [1, len(x) - 1]


@pytest.mark.slow
def test_seeding_finds_a_tiny_cluster_amid_the_others(backend):
    x, planted = blobs([-100, 100], m=backend.size(30_000, rehearsal=3000), sd=1e-3, d=2)
    x[7:9], planted[7:9] = 0, 2
    for seed in range(3):
        result = fit(backend, x, 3, n_init=1, random_state=seed)
        assert same_partition(backend.to_numpy(result.labels), planted)


def test_an_empty_cluster_is_refilled_from_the_data(backend):
    x, planted = blobs([10, 20, 30])
    result = fit(backend, x, 3, init=np.repeat([[10.0], [25.0], [900.0]], 8, axis=1))
    assert same_partition(backend.to_numpy(result.labels), planted)
    np.testing.assert_allclose(np.sort(backend.to_numpy(result.centers)[:, 0]), [10, 20, 30], atol=0.05)


def test_many_empty_clusters_are_refilled_at_once_with_distinct_rows(backend):
    x = np.repeat(np.float32(2) ** np.arange(8), 5).astype(np.float32)[:, None]
    result = fit(backend, x, 8, init=np.zeros((8, 1)), max_iter=3)
    assert backend.to_numpy(result.sizes).tolist() == [5] * 8


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_fewer_distinct_rows_than_clusters(backend, init):
    x = np.repeat(np.float32([5, 6, 9]), 20)[:, None]
    with pytest.warns(UserWarning, match="2 of the 5 clusters are empty: x has too few distinct rows"):
        result = fit(backend, x, 5, init=init)
    assert (result.inertia, result.converged) == (0, True)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_duplicates_whose_mean_rounds_do_not_keep_the_fit_going(backend, metric):
    x = np.repeat([[0.1, 0.7], [0.3, 0.2], [1.1, 5.3]], 37, axis=0)
    with pytest.warns(UserWarning, match="clusters are empty"):
        result = fit(backend, x, 5, metric=metric, tol=0)
    assert result.converged
    assert result.n_iter < 12
    assert result.inertia < 1e-25


@pytest.mark.slow
def test_no_cluster_stays_empty_among_equal_costs():
    x = np.random.default_rng(0).random((6000, 16)) < 0.5
    x[1500:] = False
    result = xclust.kmeans(x, 1200, metric="hamming", init="random", n_init=1, random_state=0)
    assert result.converged
    assert result.sizes.min() > 0


@pytest.mark.filterwarnings("ignore:.*clusters are empty")
def test_multiples_of_a_few_rows_converge_under_correlation(backend):
    for seed in range(backend.size(20, rehearsal=1)):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(4, 6))[rng.integers(4, size=200)] * rng.integers(1, 50, (200, 1))
        result = fit(backend, x, 8, metric="correlation", tol=0, n_init=1, random_state=seed)
        assert result.converged
        assert result.n_iter < 30


def test_float8(backend):
    if backend.library != "torch":
        pytest.skip("concerns only torch")
    x, planted = blobs([1, 8], m=30)
    narrow = backend.asarray(x).to(sys.modules["torch"].float8_e4m3fn)
    assert same_partition(
        backend.to_numpy(xclust.kmeans(narrow, 2, n_init=1, random_state=0).labels), planted
    )


def test_labels_do_not_lag_the_centres(backend):
    x = np.random.default_rng(0).random((500, 2), dtype=np.float32)
    result = fit(backend, x, 7, max_iter=2)
    labels, costs = backend.to_numpy(result.labels), distances(x, backend.to_numpy(result.centers))
    assert (result.n_iter, result.converged) == (2, False)
    np.testing.assert_array_equal(labels, costs.argmin(axis=1))
    np.testing.assert_array_equal(labels, backend.to_numpy(result.predict(backend.asarray(x))))
    assert result.inertia == pytest.approx(costs.min(axis=1).sum(), rel=1e-12)


def test_all_parts_come_from_one_replicate(backend):
    x = mixture(300, 3, 9)
    result = fit(backend, x, 6, n_init=8)
    all_centers, all_inertia = map(backend.to_numpy, (result.replicate_centers, result.replicate_inertia))
    expected = [distances(x, centers).min(axis=1).sum() for centers in all_centers]
    np.testing.assert_allclose(all_inertia, expected, rtol=1e-12 if backend.has_float64 else 1e-7)
    assert len(set(all_inertia.tolist())) > 2
    centers, labels = backend.to_numpy(result.centers), backend.to_numpy(result.labels)
    np.testing.assert_array_equal(centers, all_centers[np.argmin(all_inertia)])
    np.testing.assert_array_equal(labels, distances(x, centers).argmin(axis=1))
    np.testing.assert_array_equal(backend.to_numpy(result.sizes), np.bincount(labels))
    by_cluster = np.bincount(labels, distances(x, centers).min(axis=1))
    np.testing.assert_allclose(backend.to_numpy(result.cluster_inertia), by_cluster, rtol=1e-7)
    assert result.inertia == pytest.approx(min(expected), rel=1e-12)


@pytest.mark.parametrize("init", ["k-means++", "random", np.repeat([[2.0], [1000.0]], 8, axis=1)], ids=str)
def test_rows_of_zero_weight_have_no_influence(backend, init):
    x, planted = blobs([0, 5, 1000], m=50)
    result = fit(backend, x, 2, init=init, sample_weight=backend.asarray(np.float32(planted < 2)))
    centers = backend.to_numpy(result.centers)
    np.testing.assert_allclose(centers[np.argsort(centers[:, 0])], means_of(x, planted)[:2], atol=1e-6)


@pytest.mark.slow
@pytest.mark.unrehearsed("the fault needs 2**31 scores")
@pytest.mark.large
def test_more_than_two_to_the_31_scores(backend):
    if backend.kernels == "portable" and not backend.on_gpu and backend.library != "numpy":
        pytest.skip("ten seconds each, for the same tiles as on NumPy")
    n, k = 2**19 + 3, 2**12
    x = (np.arange(n) % k).astype(np.float32)[:, None] * np.float32([1, 0])
    x[:, 0], x[:, 1] = x[:, 0] // 64, x[:, 0] % 64
    result = fit(backend, x, k, init=x[:k])
    np.testing.assert_array_equal(backend.to_numpy(result.labels), np.arange(n) % k)


@pytest.mark.slow
@pytest.mark.unrehearsed("the fault needs 2**31 entries")
def test_more_than_two_to_the_31_entries(backend, monkeypatch):
    if not backend.on_gpu:
        pytest.skip("takes 12 GB; blocks keep a CPU's offsets small")
    monkeypatch.setattr("xclust._data.residency.RESIDENT_BLOCK", 2**32)
    n, d = 2**21 + 5, 1024
    x = backend.asarray(np.arange(n)[:, None] >= n - 3, "float16") * backend.asarray(np.ones(d), "float16")
    result = xclust.kmeans(x, 2, init=np.repeat([[0.2], [0.7]], d, axis=1))
    assert backend.to_numpy(result.sizes).tolist() == [n - 3, 3]
    assert result.inertia == 0


@pytest.mark.parametrize(
    ("n", "d", "k"), [(1, 1, 1), (40, 3, 1), (21, 3, 21), (90, 1, 4), (30, 4097, 3), (400, 5, 300)]
)
def test_odd_shapes(backend, n, d, k):
    x = mixture(n, d, k)
    result = fit(backend, x, k, tol=0)
    labels, centers = backend.to_numpy(result.labels), backend.to_numpy(result.centers)
    assert len(set(labels.tolist())) == k
    assert_nearest(x, centers, labels)
    np.testing.assert_allclose(centers, means_of(x, labels), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("layout", ["transposed", "sliced", "offset", "read-only", "big-endian"])
def test_odd_layouts(backend, layout):
    x = mixture(120, 6, 3)
    if layout == "transposed":
        odd = backend.asarray(x.T.copy()).T
    elif layout == "sliced":
        odd = backend.asarray(np.repeat(np.repeat(x, 2, axis=0), 3, axis=1))[::2, ::3]
    elif layout == "offset":
        odd = backend.asarray(np.vstack([x[:1], x]))[1:, :]
    elif backend.library == "numpy":
        odd = x.copy() if layout == "read-only" else x.astype(">f4")
        odd.flags.writeable = False
    else:
        pytest.skip("only NumPy has this layout")
    result, plain = xclust.kmeans(odd, 3, init=x[:3]), fit(backend, x, 3, init=x[:3])
    np.testing.assert_array_equal(backend.to_numpy(result.centers), backend.to_numpy(plain.centers))


def spoiled(row, value):
    x = mixture(30, 4, 2)
    x[row], x[-1] = value, value
    return x


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (mixture(2, 4, 2), {}, "n_clusters=3 is more than the n_samples=2 rows"),
        (spoiled(17, np.nan), {}, "x has NaN or infinity in row 17"),
        (spoiled(4, -np.inf), {}, "x has NaN or infinity in row 4"),
        (np.zeros((0, 4), np.float32), {}, "x has no rows"),
        (np.zeros((5, 0), np.float32), {}, "x has 0 feature"),
        (np.zeros(9, np.float32), {}, "x must be 2-D"),
        (np.zeros((9, 2), np.complex64), {}, "x must be real"),
        (np.full((9, 2), 1e200), {}, "x has values beyond"),
        (np.full((9, 2), 1e-200), {}, "x has no value above"),
        (spoiled(6, 0), {"metric": "cosine"}, "row 6 of x has zero length"),
        (spoiled(8, 0.1), {"metric": "correlation"}, "row 8 of x is constant"),
        (
            np.float32([[0, 1], [1, 1], [1, 0.5]]),
            {"metric": "hamming"},
            "row 2 of x has values other than 0 and 1",
        ),
        (spoiled(0, 1), {"sample_weight": np.arange(30) * -1}, "sample_weight is -1.0 in row 1"),
        (spoiled(0, 1), {"sample_weight": np.full(30, np.nan)}, "sample_weight is nan in row 0"),
        (spoiled(0, 1), {"sample_weight": np.zeros(30)}, "sample_weight is zero for every row"),
        (spoiled(0, 1), {"sample_weight": np.arange(30) < 2}, "2 rows of positive weight"),
        (spoiled(0, 1), {"sample_weight": np.ones(29)}, r"sample_weight must have shape \(30,\)"),
        (spoiled(0, 1), {"init": np.ones((3, 5))}, r"init must have shape \(n_clusters, 4\)"),
        (spoiled(0, 1), {"init": np.ones((2, 4))}, "init has 2 centres, but n_clusters is 3"),
        (spoiled(0, 1), {"init": np.full((3, 4), np.nan)}, "init has NaN or infinity in row 0"),
        (spoiled(0, 1), {"init": np.full((3, 4), 1e50)}, "init has values beyond the range of float32"),
        (spoiled(0, 1), {"init": np.zeros((3, 4)), "metric": "cosine"}, "row 0 of init has zero length"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_refused(backend, x, options, message):
    with pytest.raises(ValueError, match=message):
        fit(backend, x, 3, **options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sample_weight": scipy.sparse.eye(4)}, TypeError, "sample_weight is sparse"),
        ({"x": [["a", "b"]]}, TypeError, "x must hold numbers"),
        ({"x": [[1, 2], [3]]}, ValueError, "x must be a rectangular array"),
        ({"x": [[1, 2], [None, 3]]}, ValueError, "NaN or infinity in row 1"),
        ({"x": np.ma.masked_equal([[1, 2], [3, 4]], 3)}, ValueError, "x has masked values"),
        ({"n_clusters": 0}, ValueError, "n_clusters must be at least 1"),
        ({"n_clusters": 2.0}, TypeError, "n_clusters must be an integer"),
        ({"n_init": 0}, ValueError, "n_init must be at least 1"),
        ({"init": "kmeans++"}, ValueError, "init must be one of"),
        ({"init": None}, TypeError, "init must be"),
        ({"metric": "l7"}, ValueError, "metric must be one of 'euclidean'"),
        ({"max_iter": -1}, ValueError, "max_iter must be at least 0"),
        ({"max_iter": 0, "refine": True}, ValueError, "refine=True does not work with max_iter=0"),
        ({"train_size": 1}, ValueError, "train_size=1 is less than n_clusters=2"),
        ({"train_size": 0.5}, TypeError, "train_size must be an integer"),
        ({"tol": -1}, ValueError, "tol must be finite and at least 0"),
        ({"tol": np.nan}, ValueError, "tol must be finite"),
        ({"tol": "small"}, TypeError, "tol must be a number"),
        ({"random_state": -1}, ValueError, "random_state must be at least 0"),
        ({"random_state": "1"}, TypeError, "random_state must be an integer"),
        ({"callback": 3}, TypeError, "callback must be a function"),
        ({"refine": "no"}, TypeError, "refine must be True or False"),
        ({"device": "abacus"}, ValueError, "device='abacus' cannot be used"),
        ({"process_group": "world"}, TypeError, "process_group must be a torch.distributed group"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        xclust.kmeans(**{"x": np.eye(4), "n_clusters": 2} | options)
