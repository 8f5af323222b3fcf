"""What holds for every call: arrays, exactness, repeatability, manners, memory, width, errors."""

import contextlib
import dataclasses
import os
import pickle
import random
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xclust
from tests.kmeans.support import assert_nearest, blobs, distances, mixture, naive_lloyd, same_partition
from xclust._backends import as_array, namespace, to_host

METRICS = ["euclidean", "cosine", "correlation", "cityblock", "hamming"]


def arrays_of(result):
    values = (getattr(result, field.name) for field in dataclasses.fields(result))
    return [value for value in values if hasattr(value, "shape")]


def bits(result):
    return [to_host(as_array(array)).tobytes() for array in arrays_of(result)] + [result.inertia]


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def torch(backend):
    if backend.library != "torch":
        pytest.skip("concerns only torch")
    return sys.modules["torch"]


# 1. Your array in, your array out.


@pytest.mark.slow
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_results_follow_x_and_no_input_changes(backend, metric, dtype):
    x = mixture(60, 9, 3, dtype=dtype)
    x = (x > 0).astype(dtype) if metric == "hamming" else x
    originals, states = (x, x[:3], np.linspace(1, 3, 60, dtype=dtype)), []
    rows, init, weights = given = [backend.asarray(array.copy()) for array in originals]
    result = xclust.kmeans(
        rows, 3, init=init, sample_weight=weights, metric=metric, max_iter=3, callback=states.append
    )
    derived = [result.predict(rows), result.transform(rows), result.exemplars(rows, 2)]
    for array in [*arrays_of(result), *arrays_of(states[0]), *derived]:
        backend.to_numpy(array)  # checks the library and the device
        if backend.library != "jax":  # whose arrays cannot change
            array[...] = False if array.dtype == states[0].active.dtype else 0  # would show in a shared input
    for array, original in zip(given, originals, strict=True):
        np.testing.assert_array_equal(backend.to_numpy(array), original)


@pytest.mark.slow
def test_starts_weights_and_labels_from_another_library_follow_x(backend):
    x, planted = blobs([0, 5], m=20)
    start, weights = x[[0, -1]], np.ones(40, np.float32)
    there = xclust.kmeans(backend.asarray(x), 2, init=start, sample_weight=weights)
    here = xclust.kmeans(x, 2, init=backend.asarray(start), sample_weight=backend.asarray(weights))
    np.testing.assert_array_equal(backend.to_numpy(there.labels), planted)
    assert {type(array) for array in [*arrays_of(here), there.predict(x)]} == {np.ndarray}
    np.testing.assert_array_equal(here.labels, planted)
    assert xclust.evaluate(planted, there.labels, x=x)["ari"] == 1


def laid_out(backend, values, layout):
    """`values` on the backend, in memory of another layout."""
    if layout == "column-major":
        reverse = tuple(range(values.ndim))[::-1]
        flipped = backend.asarray(values.T.copy())
        return namespace(flipped).permute_dims(flipped, reverse)
    if layout == "strided":
        return backend.asarray(np.repeat(values, 2, axis=-1))[..., ::2]
    shifted = backend.asarray(np.append(values.flat[:1], values))[1:]
    return namespace(shifted).reshape(shifted, values.shape)


@pytest.mark.parametrize("layout", ["column-major", "strided", "misaligned"])
@pytest.mark.parametrize(
    ("d", "dtype", "metric"), [(32, "float32", "euclidean"), (12, "float64", "correlation")]
)
def test_layout_changes_no_bit(backend, layout, d, dtype, metric):
    x = mixture(150, d, 4, dtype=dtype)
    arguments = x, x[:8].reshape(2, 4, d), np.linspace(1, 2, 150, dtype=dtype), np.arange(150) % 5

    def outcome(rows, init, weights, classes):
        result = xclust.kmeans(rows, 4, init=init, sample_weight=weights, metric=metric, max_iter=3)
        edited = dataclasses.replace(result, centers=init[0, ...])
        derived = [to_host(array).tobytes() for array in (edited.predict(rows), edited.transform(rows))]
        return bits(result), derived, xclust.evaluate(classes, result.labels, x=rows, scores="all")

    plain = outcome(*map(backend.asarray, arguments))
    assert outcome(*(laid_out(backend, values, layout) for values in arguments)) == plain


def test_column_major_starts_from_the_host_give_the_naive_answer(backend):
    x = mixture(150, 12, 4, spread=0.7)
    result = xclust.kmeans(backend.asarray(x), 4, init=np.asfortranarray(x[:4]), tol=0)
    assert result.inertia == pytest.approx(naive_lloyd(x, x[:4])[2], rel=1e-6)


@pytest.mark.parametrize("library", ["list", "pandas", "polars"])
def test_lists_and_frames_come_back_as_numpy(library):
    x, planted = blobs([0, 5], m=10, dtype=np.float64)
    given = x.tolist() if library == "list" else pytest.importorskip(library).DataFrame(x)
    result = xclust.kmeans(given, 2, random_state=0)
    assert {type(array) for array in arrays_of(result)} == {np.ndarray}
    assert same_partition(result.labels, planted)


# 2. Exact labels.


def near_ties(d, offset, dtype):
    """Centres, and rows at every small distance from the midpoints between them."""
    rng = np.random.default_rng(0)
    centers = (offset + rng.normal(size=(12, d))).astype(dtype)
    first, second = np.float64(centers[rng.integers(12, size=(2, 400))])
    nudge = rng.choice([-1, 1], (400, 1)) * 10 ** rng.uniform(-13, -2, (400, 1))
    return ((first + second) / 2 + nudge * (first - second)).astype(dtype), centers


@pytest.mark.parametrize(("d", "offset"), [(3, 0), (40, 0), (200, 300)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_rows_at_a_boundary_get_the_float64_label(backend, d, offset, dtype, metric):
    x, centers = near_ties(d, offset if metric == "euclidean" else 0, dtype)
    x = x[: backend.size(400, rehearsal=128)]
    fitted = dataclasses.replace(xclust.kmeans([[1.0]], 1, metric=metric), centers=centers)
    if metric == "cosine":
        unit = centers / np.linalg.norm(np.float64(centers), axis=1, keepdims=True)
        fitted = dataclasses.replace(fitted, centers=unit.astype(dtype))
    labels = backend.to_numpy(fitted.predict(backend.asarray(x)))
    points = x if metric == "euclidean" else x / np.linalg.norm(np.float64(x), axis=1, keepdims=True)
    assert_nearest(points, fitted.centers, labels)


@pytest.mark.parametrize("d", [2, 48])
def test_copies_of_a_centre_lose_to_the_first(backend, d):
    x = mixture(200, d, 5)
    centers = x[np.arange(70) % 7]
    fitted = dataclasses.replace(xclust.kmeans([[1.0]], 1), centers=centers)
    labels = backend.to_numpy(fitted.predict(backend.asarray(x)))
    np.testing.assert_array_equal(labels, distances(x, x[:7]).argmin(axis=1))


# 3. Same seed, same bits.


@pytest.mark.slow
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_the_same_seed_gives_the_same_bits(backend, init):
    n = backend.size(5000, gpu=200_000, rehearsal=500)
    x, weights = backend.asarray(mixture(n, 20, 30)), np.random.default_rng(0).random(n)

    def fit(seed):
        return bits(
            xclust.kmeans(x, 9, init=init, n_init=2, max_iter=5, sample_weight=weights, random_state=seed)
        )

    assert fit(7) == fit(np.random.default_rng(7)) != fit(8)


@pytest.mark.slow
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_a_replicate_is_the_same_whatever_n_init_and_the_backend(backend, init):
    x, options = mixture(200, 4, 9), {"init": init, "max_iter": 2, "random_state": 5}
    with xclust.use_kernels("portable"):
        many = xclust.kmeans(x, 6, n_init=7, **options).replicate_centers
    few = backend.to_numpy(xclust.kmeans(backend.asarray(x), 6, n_init=4, **options).replicate_centers)
    np.testing.assert_allclose(few, many[:4], atol=1e-6, rtol=0)
    assert len({centers.tobytes() for centers in many}) == 7


@pytest.mark.slow
def test_fits_in_several_threads_do_not_disturb_each_other(backend):
    x = backend.asarray(mixture(backend.size(3000, rehearsal=200), 40, 12))

    def fit(seed):
        with xclust.use_kernels(backend.kernels):
            return bits(xclust.kmeans(x, 8, n_init=2, max_iter=5, random_state=seed))

    expected = list(map(fit, range(4)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit, range(4))) == expected


# 4. A good guest.


def global_state():
    state = [random.getstate(), np.random.get_state(), np.geterr(), dict(os.environ)]
    if torch := sys.modules.get("torch"):
        state += [
            torch.get_rng_state().tolist(),
            [generator.tolist() for generator in torch.cuda.get_rng_state_all()],
            torch.get_num_threads(),
            torch.get_default_dtype(),
            torch.is_grad_enabled(),
            torch.are_deterministic_algorithms_enabled(),
            torch.backends.cuda.matmul.fp32_precision,
            torch.backends.mkldnn.matmul.fp32_precision,
        ]
    return pickle.dumps(state)


@pytest.mark.slow
def test_nothing_global_changes_and_nothing_prints(backend, capfd):
    x = backend.asarray(mixture(100, 4, 3))
    xclust.kmeans(x, 2, n_init=1, max_iter=1)  # a library that loads on first use may set its own variables
    global_state()  # and so may CUDA
    before = global_state()
    result = xclust.kmeans(x, 3, n_init=2, max_iter=3, refine=True)
    xclust.evaluate(result.labels, result.predict(x), x=x, scores="all")
    assert global_state() == before
    assert capfd.readouterr() == ("", "")


def test_global_seeds_are_not_read():
    def fit():
        np.random.seed(0)
        random.seed(0)
        return bits(xclust.kmeans(mixture(500, 2, 1), 20, n_init=1, max_iter=1))

    assert fit() != fit()


@pytest.mark.slow
def test_numpy_set_to_raise_does_not_stop_a_fit(backend):
    x, planted = blobs([1e-25, 2e-25], m=30, sd=1e-27)
    with np.errstate(all="raise"):
        result = xclust.kmeans(backend.asarray(x), 2, n_init=1, random_state=0)
    assert same_partition(backend.to_numpy(result.labels), planted)


@contextlib.contextmanager
def switched(get, put, value):
    before = get()
    put(value)
    try:
        yield
        assert get() == value
    finally:
        put(before)


def products(settings, precision):
    return switched(
        lambda: settings.fp32_precision, lambda value: setattr(settings, "fp32_precision", value), precision
    )


MODES = {
    "autocast": lambda torch, device: torch.autocast(device, torch.bfloat16),
    "tf32": lambda torch, device: products(torch.backends.cuda.matmul, "tf32"),
    "bfloat16 products": lambda torch, device: products(torch.backends.mkldnn.matmul, "bf16"),
    "deterministic": lambda torch, device: switched(
        torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, True
    ),
    "inference": lambda torch, device: torch.inference_mode(),
    "default float64": lambda torch, device: switched(
        torch.get_default_dtype, torch.set_default_dtype, torch.float64
    ),
    "default float16": lambda torch, device: switched(
        torch.get_default_dtype, torch.set_default_dtype, torch.float16
    ),
    "default device": lambda torch, device: torch.device("meta"),
}


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_the_callers_modes_change_no_bit_and_no_graph_is_kept(backend, torch, mode):
    n = backend.size(300, rehearsal=100)
    (separate, planted), overlapping = blobs([20, 21], m=60), mixture(n, 64, 5, spread=0.3) + 20
    inputs = [backend.asarray(x).requires_grad_() for x in (separate, overlapping)]
    weights = backend.asarray(np.linspace(1, 2, n, dtype=np.float32)).requires_grad_()

    def fits():
        options = {"n_init": 2, "max_iter": 3, "random_state": 0}
        return (
            xclust.kmeans(inputs[0], 2, refine=True, **options),
            xclust.kmeans(inputs[1], 70 if backend.on_real_gpu else 6, sample_weight=weights, **options),
            xclust.kmeans(inputs[1], 3, sample_weight=weights, metric="cityblock", **options),
        )

    plain = fits()
    with MODES[mode](torch, backend.device):
        results = fits()
        derived = [results[1].transform(inputs[1]), results[1].exemplars(inputs[1], 2)]
    assert list(map(bits, results)) == list(map(bits, plain))
    assert same_partition(backend.to_numpy(results[0].labels), planted)
    assert_nearest(overlapping, backend.to_numpy(results[1].centers), backend.to_numpy(results[1].labels))
    assert not any(array.requires_grad for array in [*arrays_of(results[1]), *derived])


def test_importing_xclust_loads_no_heavy_library():
    loaded = python("import sys, xclust; print(*sys.modules)").split()
    heavy = {
        "torch",
        "cupy",
        "jax",
        "scipy",
        "numba",
        "triton",
        "sklearn",
        "matplotlib",
        "pandas",
        "rich",
        "typer",
    }
    assert "xclust" in loaded
    assert heavy.isdisjoint(loaded)


# 5. Bounded scratch.


@pytest.fixture
def peak_bytes(backend, monkeypatch):
    """Measures the most memory that a call holds at once, after a first call has compiled and imported."""

    def traced(call):
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def on_gpu(call):
        cuda = sys.modules["torch"].cuda
        cuda.reset_peak_memory_stats()
        before = cuda.memory_allocated()
        call()
        return cuda.max_memory_allocated() - before

    if backend.library != "numpy" and backend.device != "cuda":
        pytest.skip("only NumPy and torch on a GPU report their allocations")
    if backend.rehearsed:  # its jobs are small, so its scratch must be too
        monkeypatch.setattr("xclust._backends.standard.DEVICE_TILE", 1 << 14)
        monkeypatch.setattr("xclust._kernels.pairs.portable.tile_side", lambda like: 128)
    return on_gpu if backend.on_gpu else traced


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "correlation", "cityblock", "hamming"])
def test_memory_does_not_grow_as_n_times_k(backend, peak_bytes, metric):
    if backend.rehearsed and metric != "euclidean":
        pytest.skip("not rehearsed: the same kernels as for Euclidean distance, or none")
    n, k = backend.size(60_000, gpu=4_000_000, rehearsal=4000), 512
    x = mixture(n, 24, 1, spread=0)
    x = backend.asarray(np.float32(x > 0) if metric == "hamming" else x)

    def fit(rows):
        init = "k-means++" if metric == "euclidean" and not backend.rehearsed else "random"
        result = xclust.kmeans(rows, k, init=init, n_init=1, max_iter=1, metric=metric, random_state=0)
        result.exemplars(rows, 2)

    fit(x[:600])
    assert peak_bytes(lambda: fit(x)) < n * k * 2  # half of what float32 distances would take


@pytest.mark.slow
def test_memory_does_not_grow_as_replicates_times_the_data(backend, peak_bytes):
    x = backend.asarray(mixture(backend.size(20_000, gpu=400_000, rehearsal=700), 512, 4))

    def fit(rows):
        options = {"n_init": 8, "init": "random"} if backend.rehearsed else {"n_init": 30}
        xclust.kmeans(rows, 4, max_iter=1 if backend.rehearsed else 2, random_state=0, **options)

    fit(x[:100])
    assert peak_bytes(lambda: fit(x)) < 3 * x.nbytes


@pytest.mark.slow
def test_seeding_wide_rows_takes_one_working_copy(backend, peak_bytes):
    if backend.on_gpu:
        pytest.skip("a GPU's fixed scratch is larger than these rows")
    x = backend.asarray(mixture(1500, 8000, 10))
    options = {"init": "k-means++", "n_init": 1, "max_iter": 1}
    xclust.kmeans(x[:50], 10, **options)
    assert peak_bytes(lambda: xclust.kmeans(x, 10, **options)) < 1.5 * x.nbytes + 10e6


@pytest.mark.slow
def test_scores_over_all_pairs_take_no_n_by_n_memory(backend, peak_bytes):
    n = backend.size(8000, gpu=100_000, rehearsal=1500)
    x, labels = backend.asarray(mixture(n, 4, 3)), backend.asarray(np.arange(n) % 3)
    xclust.evaluate(None, labels[:50], x=x[:50], scores="all")
    assert peak_bytes(lambda: xclust.evaluate(None, labels, x=x, scores="all")) < n * n


# 6. Wide arithmetic where it counts.


@pytest.mark.slow
@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "int16", "float16", "float32", "int32", "uint32", "int64", "float64"]
)
def test_result_types(backend, dtype):
    x = backend.asarray(np.eye(4)[np.arange(12) % 4], dtype)
    result = xclust.kmeans(x, 2, n_init=1, random_state=0)
    widest = "float64" if backend.has_float64 else "float32"
    centers = widest if dtype in ("int32", "uint32", "int64", "float64") else "float32"
    found = [backend.to_numpy(array).dtype.name for array in [*arrays_of(result), result.transform(x)]]
    assert found == ["int64", centers, "int64", widest, widest, centers, centers]
    assert (type(result.inertia), type(result.n_iter), type(result.converged)) == (float, int, bool)


def test_wide_integers_keep_their_last_digit(backend):
    if not backend.has_float64:
        pytest.skip("these centres need float64")
    x = 2**30 + np.int32([[0], [1], [4], [5]])
    result = xclust.kmeans(backend.asarray(x), 2, init=x[[0, 3]])
    assert (backend.to_numpy(result.centers)[:, 0] - 2**30).tolist() == [0.5, 4.5]
    assert result.inertia == 1


# 7. Bad input. kmeans/test_hard_cases.py has what `kmeans` itself refuses.


@pytest.mark.parametrize("method", ["predict", "transform", "exemplars"])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([np.nan, 1], "x has NaN or infinity in row 1; drop or fill"),
        ([0, 0], "row 1 of x has zero length.*drop"),
    ],
)
def test_every_method_names_a_bad_row_and_the_mend(backend, method, row, message):
    result = xclust.kmeans(np.float32([[1, 0], [0, 1]]), 2, metric="cosine")
    with pytest.raises(ValueError, match=message):
        getattr(result, method)(backend.asarray(np.float32([[1, 1], row])), *[2] * (method == "exemplars"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*clusters are empty")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("refine", [False, True])
def test_degenerate_data_gives_no_nan_and_ends(backend, metric, refine):
    same, two = np.tile(np.float32([0, 1, 1]), (9, 1)), np.float32([[0, 1, 1], [1, 0, 0]] * 4)
    for x in [same, two] + [np.zeros((5, 3), np.float32)] * (metric not in ("cosine", "correlation")):
        result = xclust.kmeans(backend.asarray(x), 3, n_init=2, metric=metric, refine=refine, random_state=0)
        assert all(np.isfinite(backend.to_numpy(array)).all() for array in arrays_of(result))
        assert result.converged
        assert result.inertia < 1e-12
