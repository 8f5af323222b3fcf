import gzip
import math
import tracemalloc

import numpy as np
import pytest
from scipy import io
from sklearn import metrics as sk

import xclust
from tests.metrics import definitions
from tests.metrics.definitions import blobs
from xclust import metrics

METRICS = ["euclidean", "sqeuclidean", "cosine", "cityblock"]


def tolerance(dtype):
    return 1e-9 if dtype == "float64" else 1e-5


def indices(backend, x, labels, dtype=None, **options):
    return xclust.evaluate(
        None, backend.asarray(labels), x=backend.asarray(x, dtype), scores="all", **options
    )


def column(values):
    return np.array(values, dtype=np.float64)[:, None]


def mixture(seed, n=70, d=5, k=4, dtype="float64"):
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n)
    return (rng.normal(size=(n, d)) + 2 * rng.normal(size=(k, d))[labels]).astype(dtype), labels


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float64", s) for s in (1, 1e-9, 1e-300, 1e300)] + [("float32", s) for s in (1, 1e-9, 1e-30, 1e30)],
)
def test_gaps_in_ids_at_any_scale(backend, dtype, scale):
    found = indices(backend, column([0, 1, 2, 10, 11, 12]) * scale, [-1, -1, -1, 50, 50, 50], dtype)
    expected = {
        "silhouette": 0.8656565657,
        "davies_bouldin": 2 / 15,
        "davies_bouldin_pairwise": 4 / 15,
        "calinski_harabasz": 150,
        "dunn": 4,
    }
    assert found == pytest.approx(expected, rel=tolerance(dtype))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("x", "labels", "expected"),
    [
        ([0, 2, 7, 30], [0, 0, 1, 2], {"silhouette": 0.3285714286}),
        ([0, 2, 10, 12], [0, 0, 1, 1], {"davies_bouldin": 0.2, "davies_bouldin_pairwise": 0.4}),
        ([0, 4, 5, 9], [0, 0, 1, 1], {"dunn": 0.25}),
        ([-1, 1, -5, 5], [0, 0, 1, 1], {"davies_bouldin": math.inf, "davies_bouldin_pairwise": math.inf}),
        ([-0.1, 0.1, -0.7, 0.7, 1e6], [0, 0, 1, 1, 2], {"davies_bouldin": math.inf}),
        ([0, 0, 0, 9, 9, 9], [0, 0, 0, 1, 1, 1], {"calinski_harabasz": math.inf, "dunn": math.inf}),
        ([0.1] * 3 + [0.7] * 3, [0, 0, 0, 1, 1, 1], {"calinski_harabasz": math.inf, "davies_bouldin": 0}),
        ([0.1] * 6, [0, 0, 0, 1, 1, 1], {"calinski_harabasz": 1, "davies_bouldin": 0, "silhouette": 0}),
        ([0.1, 0.3, 0.3, 0.7], [0, 0, 1, 1], {"dunn": 0}),
        ([0, 1, 3], [0, 1, 2], {"dunn": math.inf}),
    ],
)
def test_small_and_degenerate_cases(backend, dtype, x, labels, expected):
    found = indices(backend, column(x), labels, dtype)
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=tolerance(dtype), abs=0)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("dtype", "d"), [("float64", 5), ("float32", 5), ("float32", 20)])
def test_agrees_with_the_definitions(backend, metric, dtype, d):
    x, labels = mixture(d, d=d, dtype=dtype)
    found = indices(backend, x, labels, metric=metric)
    assert found == pytest.approx(definitions.internal(x, labels, metric), rel=tolerance(dtype))
    assert all(type(value) is float for value in found.values())


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_far_from_the_origin(backend, metric):
    x, labels = blobs(5000 + np.arange(30), m=10)
    found = indices(backend, x, labels, metric=metric)
    assert found == pytest.approx(definitions.internal(x, labels, metric), rel=1e-5)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("centres", [[-1e4, -1e4 + 1, 1e4, 1e4 + 1], [0, 1, 1e12], [0, 1, 1e37]])
def test_cancellation_that_centring_cannot_cure(backend, dtype, centres):
    if centres[-1] > 1e30 and not backend.has_float64:
        pytest.skip("squares across such a range need float64")
    x, labels = blobs(centres, m=16, d=32, dtype=dtype)
    if len(centres) == 3:
        x, labels = x[:33], labels[:33]
    found = indices(backend, x, labels)
    assert found == pytest.approx(definitions.internal(x, labels), rel=tolerance(dtype))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "uint8", "uint16", "int8", "int64", "bool"])
def test_other_dtypes(backend, dtype):
    x, labels = mixture(1, n=40, d=18)
    x = x > 0 if dtype == "bool" else np.clip(np.round(10 * x + 64), 0, 127)
    found = indices(backend, x, labels, dtype)
    assert found == pytest.approx(definitions.internal(x, labels), rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_invariant_under_renaming_permuting_moving_and_scaling(backend, seed):
    dtype = "float64" if backend.has_float64 else "float32"
    x, labels = mixture(seed, n=40, d=3)
    x = np.round(x * 64)  # so that moving and scaling round nothing
    rng = np.random.default_rng(seed)
    order, names = rng.permutation(len(x)), rng.choice(10**9, size=4) - 10**8
    shift = 2.0 ** (45 if backend.has_float64 else 20)
    changed = indices(backend, (x[order] + shift) * 3, names[labels[order]], dtype)
    assert changed == pytest.approx(indices(backend, x, labels, dtype), rel=tolerance(dtype))


def test_functions_match_scikit_learn_and_keep_their_input(backend):
    x, labels = mixture(3, dtype="float32")
    wide, rows, ids = x.astype(np.float64), backend.asarray(x.copy()), backend.asarray(labels.copy())
    for name in ("davies_bouldin_score", "calinski_harabasz_score", "silhouette_score"):
        assert getattr(metrics, name)(X=rows, labels=ids) == pytest.approx(
            getattr(sk, name)(wide, labels), rel=1e-5
        )
    expected = definitions.internal(x, labels)
    assert metrics.dunn_score(rows, ids) == pytest.approx(expected["dunn"], rel=1e-5)
    pairwise = metrics.davies_bouldin_score(rows, ids, scatter="pairwise")
    assert pairwise == pytest.approx(expected["davies_bouldin_pairwise"], rel=1e-5)
    np.testing.assert_array_equal(backend.to_numpy(rows), x)
    np.testing.assert_array_equal(backend.to_numpy(ids), labels)


@pytest.mark.parametrize("metric", [*METRICS, "l1", "l2", "manhattan", "precomputed"])
def test_silhouette_keywords_match_scikit_learn(backend, metric):
    x, labels = mixture(4, n=50, d=3)
    x[[3, 9, 20]] = 0  # cosine puts these at distance 1 from everything
    if metric == "precomputed":
        x = definitions.distances(x, "euclidean") * np.random.default_rng(0).uniform(1, 2, (50, 50))
    rows, text = backend.asarray(x, "float64" if backend.has_float64 else "float32"), labels.astype(str)
    close = 1e-9 if backend.has_float64 else 1e-5
    samples = backend.to_numpy(metrics.silhouette_samples(rows, text, metric=metric, n_jobs=1))
    np.testing.assert_allclose(samples, sk.silhouette_samples(x, labels, metric=metric), atol=close)
    expected = sk.silhouette_score(x, labels, metric=metric, sample_size=20, random_state=7)
    for state in (7, np.random.RandomState(7)):
        found = metrics.silhouette_score(rows, text, metric=metric, sample_size=20, random_state=state)
        assert found == pytest.approx(expected, abs=close)


def test_sampling_leaves_the_global_generator_alone():
    x, labels = mixture(0)
    before = np.random.get_state()[1:3]
    assert -1 < metrics.silhouette_score(x, labels, sample_size=30) < 1
    np.testing.assert_equal(np.random.get_state()[1:3], before)


def test_strided_and_read_only_rows():
    x, labels = mixture(5, d=6)
    view = np.asfortranarray(x)[::-1, ::2]
    view.flags.writeable = False
    assert xclust.evaluate(None, labels, x=view, scores="all") == pytest.approx(
        definitions.internal(view, labels)
    )


@pytest.mark.slow
def test_more_centroids_than_one_tile_holds(backend):
    x, labels = mixture(6, n=1300, d=3, k=700, dtype="float32")
    assert indices(backend, x, labels) == pytest.approx(definitions.internal(x, labels), rel=1e-5)


ROWS, HALVES = column([0, 1, 5, 6]), [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((ROWS, [0] * 4), {}, ValueError, "Number of labels is 1"),
        ((ROWS, range(4)), {}, ValueError, "fewer clusters than rows"),
        ((ROWS, [0, 1, 1]), {}, ValueError, "X has 4 rows but labels has shape"),
        ((column([0, 1, np.nan, 2]), HALVES), {}, ValueError, "X has NaN or infinity in row 2"),
        ((ROWS[:, 0], HALVES), {}, ValueError, "X must be 2-D"),
        ((ROWS, HALVES), {"metric": "chebyshev"}, ValueError, "metric must be one of .* not 'chebyshev'"),
        ((ROWS, HALVES), {"metric": math.dist}, ValueError, "metric must be one of"),
        ((ROWS, HALVES), {"p": 3}, TypeError, "takes no keyword 'p'"),
        ((ROWS, HALVES), {"sample_size": 0.5}, TypeError, "sample_size must be an integer"),
        ((ROWS, HALVES), {"sample_size": 3, "random_state": "a"}, ValueError, "random_state must be"),
        ((ROWS, HALVES), {"metric": "precomputed"}, ValueError, "must be square"),
        ((np.ones((4, 4)), HALVES), {"metric": "precomputed"}, ValueError, "on the diagonal"),
        ((np.eye(4) - 1, HALVES), {"metric": "precomputed"}, ValueError, "negative values"),
    ],
)
def test_bad_input(arguments, options, error, message):
    with pytest.raises(error, match=message):
        metrics.silhouette_score(*arguments, **options)


def test_unknown_scatter():
    with pytest.raises(ValueError, match="scatter must be one of 'centroid', 'pairwise'"):
        metrics.davies_bouldin_score(ROWS, HALVES, scatter="diameter")


def load(data_file, name):
    """A real data set as it is stored, and its classes."""
    if name == "iris":
        rows = np.array([line.split(",") for line in data_file("iris.data").read_text().split()])
        return rows[:, :4].astype(np.float64), rows[:, 4]
    if name == "mnist3000":
        variables = io.loadmat(data_file("mnist3000.mat"))
        return variables["X"], variables["Y"]
    if name == "mnist_t10k":
        files = (data_file(f"mnist/t10k-{part}-ubyte.gz") for part in ("images-idx3", "labels-idx1"))
        images, labels = (np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8) for file in files)
        return images[16:].reshape(-1, 784), labels[8:]
    if name == "banking77_minilm":
        with np.load(data_file("banking77_minilm.npz")) as arrays:
            return arrays["X"], arrays["y"]
    return np.loadtxt(data_file(f"sipu/{name}.data.gz")), np.loadtxt(data_file(f"sipu/{name}.labels0.gz"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["iris", "mnist3000", "s1", "a3", "unbalance", "mnist_t10k", "banking77_minilm", "birch1"]
)
@pytest.mark.large
def test_real_data(backend, data_file, reference, name):
    expected = reference["internal_on_true_labels"][name]
    fastest_on_cpu = backend.library == "numpy" and backend.kernels == "fused"
    if expected["n"] >= 10_000 and not (backend.on_real_gpu or fastest_on_cpu):
        pytest.skip("the larger sets run on a GPU and on the fused NumPy path")
    if expected["n"] >= 100_000 and not backend.on_real_gpu:
        pytest.skip("all pairs of so many rows take a CPU half a minute")
    if backend.rehearsed and name != "iris":
        pytest.skip("not rehearsed: the figures are those of whole sets, which take it minutes")
    x, labels = load(data_file, name)
    rows = backend.asarray(x)
    found = xclust.evaluate(None, labels, x=rows, scores="all")
    if "silhouette_cosine" in expected:
        found["silhouette_cosine"] = metrics.silhouette_score(rows, labels, metric="cosine")
    assert len(found) >= 5
    assert found == pytest.approx({key: expected[key] for key in found}, rel=tolerance(x.dtype.name))


@pytest.mark.slow
def test_memory_does_not_grow_with_rows_times_clusters():
    x, labels = mixture(0, n=6000, d=2, k=3000)
    xclust.evaluate(None, labels[:600], x=x[:600], scores="all")  # imports
    tracemalloc.start()
    with xclust.use_kernels("portable"):
        xclust.evaluate(None, labels, x=x, scores="all")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # a float64 for each row and cluster would be 125 MB
