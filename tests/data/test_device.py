"""`device=`: host data computed on elsewhere, resident or streamed; and what only a GPU can show.

Without a GPU, each CPU backend stands in for the far device, which runs all but the copies themselves.
"""

import importlib

import numpy as np
import pytest

import xclust
from tests.kmeans.support import assert_nearest, mapped, mixture, naive_lloyd, stream_in_blocks
from xclust._backends import to_host
from xclust._data import transfer
from xclust._kmeans.rows import opening


@pytest.fixture
def device(backend, computes_itself, monkeypatch):
    """What a caller passes as `device=` to compute on the backend."""
    if backend.library == "cupy":
        return importlib.import_module("cupy").cuda.Device()
    if backend.on_gpu:
        return "cuda"
    monkeypatch.setattr(opening, "array_on", lambda device, x: backend.asarray([0]) if device else x)
    return "stand-in"


def on_the_host(x, source, folder):
    if source == "torch":
        return pytest.importorskip("torch").from_numpy(x)
    return mapped(x, folder) if source == "memmap" else x


@pytest.mark.slow
@pytest.mark.parametrize("source", ["numpy", "memmap", "torch"])
@pytest.mark.parametrize("resident_share", [1, 0.5, 0])
def test_host_data_gives_the_naive_answer_and_gets_it_back(
    backend, device, source, resident_share, tmp_path, monkeypatch
):
    x = mixture(700, 12, 5, spread=0.7)
    given = on_the_host(x, source, tmp_path)
    stream_in_blocks(monkeypatch, 64 * 12, resident_share)
    result = xclust.kmeans(given, 5, init=x[:5], tol=0, max_iter=4, device=device)
    predicted = result.predict(given, device=device)
    for array in (result.labels, result.centers, result.sizes, result.replicate_inertia, predicted):
        assert (type(array), str(array.device)) == (type(given) if source == "torch" else np.ndarray, "cpu")
    labels, centers, inertia, _ = naive_lloyd(x, x[:5], max_iter=4)
    np.testing.assert_array_equal(to_host(result.labels), labels)
    np.testing.assert_array_equal(to_host(predicted), labels)
    np.testing.assert_allclose(to_host(result.centers), centers, atol=1e-6, rtol=0)
    assert result.inertia == pytest.approx(inertia, rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "uint16", "uint32", "int64", "bool", ">f4"])
def test_every_host_dtype_and_stride_travels(backend, device, dtype, monkeypatch):
    if dtype in ("float64", "uint32", "int64") and not backend.has_float64:
        pytest.skip("this backend has no float64")
    if dtype == "float16" and backend.library == "array_api_strict":
        pytest.skip("this backend has no float16")
    x = np.clip(mixture(300, 24, 3) * 20, 0, 255).astype(dtype)[::-1, ::2]
    start = np.float32(x[:3]) * 0.75 + np.float32(x[3:6]) * 0.125
    stream_in_blocks(monkeypatch, 64 * 12)
    result = xclust.kmeans(x, 3, init=start, max_iter=2, device=device)
    np.testing.assert_allclose(result.centers, naive_lloyd(x, start, max_iter=2)[1], rtol=1e-6)
    assert_nearest(x, result.centers, result.labels)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"init": "random", "sample_weight": np.arange(600) % 3},
        {"metric": "cosine"},
        {"metric": "correlation"},
        {"refine": True},
    ],
    ids=["default", "weighted", "cosine", "correlation", "refine"],
)
def test_a_seeded_streamed_fit_is_the_resident_one(backend, device, options, monkeypatch):
    x = mixture(600, 10, 6, spread=2)
    options = {"n_init": 2, "max_iter": 5, "random_state": 0} | options
    resident = xclust.kmeans(backend.asarray(x), 4, **options)
    stream_in_blocks(monkeypatch, 64 * 10, 0.5)
    streamed = xclust.kmeans(x, 4, device=device, **options)
    np.testing.assert_array_equal(streamed.labels, backend.to_numpy(resident.labels))
    np.testing.assert_allclose(streamed.replicate_inertia, backend.to_numpy(resident.replicate_inertia), 1e-6)


def test_kept_and_streamed_blocks_add_up(backend, device, monkeypatch):
    x = mixture(300, 12, 3, spread=0.7)
    stream_in_blocks(monkeypatch, 120 * 12, 0.5)
    result = xclust.kmeans(x, 3, init=x[:3], max_iter=2, device=device)
    np.testing.assert_allclose(result.centers, naive_lloyd(x, x[:3], max_iter=2)[1], atol=1e-6, rtol=0)


def test_a_bad_row_in_a_late_block_is_named(backend, device, monkeypatch):
    x = mixture(900, 4, 2)
    x[777, 2] = np.nan
    stream_in_blocks(monkeypatch, 32 * 4)
    with pytest.raises(ValueError, match="NaN or infinity in row 777"):
        xclust.kmeans(x, 2, device=device)


def test_cityblock_travels_whole_or_is_refused(backend, device, monkeypatch):
    x = mixture(200, 4, 3)
    result = xclust.kmeans(x, 3, init=x[:3], metric="cityblock", tol=0, device=device)
    np.testing.assert_array_equal(result.labels, naive_lloyd(x, x[:3], "cityblock")[0])
    stream_in_blocks(monkeypatch, 32 * 4)
    with pytest.raises(ValueError, match="metric='cityblock' needs all of x"):
        xclust.kmeans(x, 3, metric="cityblock", device=device)


@pytest.mark.slow
def test_the_estimator_takes_a_device(backend, device):
    x = mixture(200, 4, 3)
    model = xclust.KMeans(3, init=x[:3], tol=0, device=device).fit(x)
    labels, _, inertia, _ = naive_lloyd(x, x[:3])
    np.testing.assert_array_equal(model.predict(x), labels)
    assert model.score(x) == pytest.approx(-inertia)
    assert type(model.partial_fit(x).cluster_centers_) is np.ndarray


def test_gpu_data_can_be_computed_on_the_host(backend, gpu):
    x = mixture(300, 4, 3)
    result = xclust.kmeans(backend.asarray(x), 3, init=x[:3], tol=0, device="cpu")
    np.testing.assert_array_equal(backend.to_numpy(result.labels), naive_lloyd(x, x[:3])[0])


def test_cuda_by_name_leaves_gpu_data_in_its_library(backend, gpu):
    x = mixture(300, 4, 3)
    result = xclust.kmeans(backend.asarray(x), 3, init=x[:3], tol=0, device="cuda")
    np.testing.assert_array_equal(backend.to_numpy(result.labels), naive_lloyd(x, x[:3])[0])


@pytest.mark.slow
@pytest.mark.unrehearsed("1 GB; gpu/test_memory.py has a small GPU instead")
def test_a_lowered_budget_gives_the_resident_result_in_less_memory(backend, gpu, device, monkeypatch):
    x = np.tile(mixture(250_000, 128, 40, spread=0.3), (8, 1))
    x[:, 0] += np.linspace(0, 1, len(x), dtype=np.float32)  # no block is a copy of another
    options = {"n_init": 2, "max_iter": 4, "random_state": 0, "device": device}
    monkeypatch.setattr("xclust._data.residency.STREAMED_BLOCK", 1 << 20)
    resident = xclust.kmeans(x, 40, **options)
    through_torch = backend.library == "torch" or backend.fused
    if through_torch:
        cuda = importlib.import_module("torch").cuda
        cuda.empty_cache()
        cuda.reset_peak_memory_stats()
        before = cuda.memory_allocated()
    monkeypatch.setattr(transfer, "GPU_SHARE", 1e-3)
    streamed = xclust.kmeans(x, 40, **options)
    if through_torch:
        assert cuda.max_memory_allocated() - before < 0.8 * x.nbytes
    np.testing.assert_array_equal(streamed.labels, resident.labels)
    np.testing.assert_array_equal(streamed.replicate_centers, resident.replicate_centers)
    np.testing.assert_array_equal(streamed.predict(x, device=device), resident.labels)
    assert_nearest(x[::97], streamed.centers, streamed.labels[::97])


@pytest.mark.parametrize("source", ["device", "host"])
def test_a_one_rank_nccl_group(backend, gpu, device, source, monkeypatch):
    distributed = pytest.importorskip("torch.distributed")
    if not distributed.is_nccl_available():
        pytest.skip("this build of torch has no NCCL")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    x = mixture(backend.size(5000, rehearsal=200), 16, 8, spread=0.6)
    given, options = (x, {"device": device}) if source == "host" else (backend.asarray(x), {})
    alone = xclust.kmeans(given, 8, n_init=2, random_state=0, **options)
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        group = distributed.group.WORLD
        seeded = xclust.kmeans(given, 8, n_init=2, random_state=0, process_group=group, **options)
        started = xclust.kmeans(given, 8, init=x[:8], tol=0, process_group=group, **options)
        scores = xclust.evaluate(alone.labels, started.labels, x=given, process_group=group)
    finally:
        distributed.destroy_process_group()
    np.testing.assert_array_equal(to_host(seeded.labels), to_host(alone.labels))
    np.testing.assert_array_equal(to_host(started.labels), naive_lloyd(x, x[:8])[0])
    assert scores == pytest.approx(xclust.evaluate(alone.labels, started.labels, x=given))


@pytest.mark.unrehearsed("its streams keep no order; gpu/test_streams.py reads the log instead")
def test_work_queues_on_the_current_stream(backend, gpu):
    x = mixture(4000, 16, 6, spread=0.7)
    expected, source = naive_lloyd(x, x[:6], max_iter=3)[0], backend.asarray(x)
    xclust.kmeans(source, 6, init=x[:6], max_iter=3)  # compiling would give a wrong stream time to catch up
    late, busy = gpu.zeros_like(source), backend.asarray(np.eye(4096, dtype=np.float32))
    is_torch = backend.library == "torch"
    (gpu.cuda if is_torch else gpu.cuda.Device()).synchronize()
    stream = gpu.cuda.Stream() if is_torch else gpu.cuda.Stream(non_blocking=True)
    with gpu.cuda.stream(stream) if is_torch else stream:
        for _ in range(60):
            busy = busy @ busy
        late += source  # any other stream still sees zeros
        result = xclust.kmeans(late, 6, init=x[:6], max_iter=3)
        assert (gpu.cuda.current_stream() if is_torch else gpu.cuda.get_current_stream()) == stream
        np.testing.assert_array_equal(backend.to_numpy(result.labels), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "d", "k"), [(2**21 + 5, 1024, 4), (2**21 + 5, 32, 1024)], ids=["n*d", "n*k"])
@pytest.mark.unrehearsed("the fault needs 2**31 entries")
def test_offsets_beyond_32_bits(backend, gpu, n, d, k):
    centers = np.random.default_rng(0).integers(-8, 8, (k, d)).astype(np.float16)
    planted = np.random.default_rng(1).integers(k, size=n)
    x = backend.asarray(centers)[backend.asarray(planted)]
    result = xclust.kmeans(x, k, init=centers + 0.25)
    np.testing.assert_array_equal(backend.to_numpy(result.labels), planted)
    np.testing.assert_array_equal(backend.to_numpy(result.centers), centers)
    np.testing.assert_array_equal(backend.to_numpy(result.predict(x)), planted)
