"""A launch costs the host microseconds, and a wait drains the GPU's queue. Each call has a budget of both."""

import math
import traceback
from collections import defaultdict
from importlib import import_module

import numpy as np
import pytest

import xclust
from tests.kmeans.support import blobs, mixture, naive_lloyd
from xclust._backends import backend_of, standard
from xclust._kmeans import starts
from xclust._kmeans.seeding import plus_plus as seeding


@pytest.fixture
def counted(rehearsed):
    """The log of a call, after a first has passed its trials."""

    def count(call):
        call()
        with rehearsed.logged() as log:
            call()
        return log

    return count


@pytest.fixture
def fused(backend, rehearsed):
    if not backend.fused:
        pytest.skip("concerns the fused path")


@pytest.fixture
def portable(backend, rehearsed):
    if backend.fused:
        pytest.skip("concerns the portable path")


def logged_seeding(rehearsed, monkeypatch, x, k, **options):
    """The log of k-means++ and its starts. The fit ends there."""
    seed = seeding.plus_plus_starts

    def seed_only(assigner, *arguments):
        with rehearsed.logged() as log:
            found = seed(assigner, *arguments)
        raise LookupError(log, found)

    monkeypatch.setattr(starts, "plus_plus_starts", seed_only)
    with pytest.raises(LookupError) as stopped:
        xclust.kmeans(x, k, init="k-means++", random_state=0, **options)
    return stopped.value.args


def test_a_large_portable_iteration(backend, portable, rehearsed, monkeypatch):
    """An eighth of 100,000 rows in an eighth of the scratch, which makes as many tiles."""
    monkeypatch.setattr(standard, "DEVICE_TILE", standard.DEVICE_TILE // 8)
    n, d, k = 100_000 // 8, 128, 1024
    x, logs = backend.asarray(mixture(n, d, k)), []
    for max_iter in (1, 2):
        with rehearsed.logged() as log:
            xclust.kmeans(x, k, init=x[:k], max_iter=max_iter, tol=0)
        logs.append(log)
    launches, waits, products = (
        logs[1].total(kind) - logs[0].total(kind) for kind in ("launch", "wait", "product")
    )
    assert launches <= 100
    assert waits <= 3
    # The float32 screen, and float64 for the few rows in doubt. Sums take no product.
    assert n * k * (d + 1) <= products < 1.01 * n * k * (d + 1)


def test_portable_seeding(backend, portable, rehearsed, monkeypatch):
    """100,000 rows and 1,024 centres. The columns change no count but that of a few tiles."""
    x = backend.asarray(mixture(100_000, 8, 1))
    log, _ = logged_seeding(rehearsed, monkeypatch, x, 1024, n_init=1)
    assert log.total("launch") <= 4000


def test_a_gpu_draws_the_sample_of_many_rows_itself(backend, portable, rehearsed, monkeypatch):
    n = 300_000
    x, weights = mixture(n, 2, 5), np.random.default_rng(0).integers(3, size=n) * 0.7
    x[-2:], weights[-2:] = [[0, 1e6], [1e4, 0]], [0, 1]
    _, expected = logged_seeding(rehearsed, monkeypatch, x, 5, n_init=2, sample_weight=weights)
    rows, adapter, fetched = backend.asarray(x), type(backend_of(backend.asarray(x))), []
    fetch = adapter.to_host

    def noted(self, array):
        if "plus_plus_starts" in (frame.name for frame in traceback.extract_stack()):
            fetched.append(math.prod(array.shape))
        return fetch(self, array)

    monkeypatch.setattr(adapter, "to_host", noted)
    log, found = logged_seeding(rehearsed, monkeypatch, rows, 5, n_init=2, sample_weight=weights)
    assert 0 < max(fetched) < n / 100
    assert log.total("upload") < n
    np.testing.assert_array_equal(backend.to_numpy(found), expected)
    assert expected.max(axis=(1, 2)).tolist() == [1e4, 1e4]


def test_an_iteration(backend, counted):
    n, d, k = (300, 16, 8) if backend.fused else (10_000, 32, 100)
    x = backend.asarray(mixture(n, d, 1))
    short, long = (counted(lambda i=i: xclust.kmeans(x, k, init=x[:k], max_iter=i, tol=0)) for i in (3, 5))
    launches, waits = ((long.total(kind) - short.total(kind)) / 2 for kind in ("launch", "wait"))
    assert launches <= (6 if backend.fused else 100)
    assert waits <= (0 if backend.fused else 2)


@pytest.mark.parametrize("max_iter", [1, 2, 3, 4, 300])
def test_running_ahead_changes_no_result(backend, fused, max_iter):
    x = mixture(200, 12, 4, spread=2)
    starts = x[:12].reshape(3, 4, 12).copy()
    starts[1, 2:] = [[90], [99]]  # clusters to refill
    found, expected = (
        xclust.kmeans(rows, 4, init=starts, max_iter=max_iter, tol=1e-2) for rows in (backend.asarray(x), x)
    )
    np.testing.assert_array_equal(backend.to_numpy(found.replicate_centers), expected.replicate_centers)
    np.testing.assert_allclose(backend.to_numpy(found.replicate_inertia), expected.replicate_inertia, 1e-12)
    assert (found.n_iter, found.converged) == (expected.n_iter, expected.converged)


@pytest.mark.parametrize(
    ("n", "k", "replicates", "launches"), [(3000, 10, 50, 80), (50_000, 100, 10, 300), (70_000, 1024, 1, 600)]
)
def test_seeding(backend, fused, rehearsed, monkeypatch, n, k, replicates, launches):
    """The sizes of G1, G3 and G4, but for the columns. Kernels that only choose rows are counted, not run."""
    launch = import_module("xclust._kernels.runtime.launch")
    call, outputs = launch.GpuKernel.__call__, defaultdict(str, screen="current", take_and_draw="chosen")

    def count_only(kernel, grid, *arguments, **constants):
        if kernel.name == "fill_costs":
            return call(kernel, grid, *arguments, **constants)
        rehearsed.note("launch", kernel.name)
        if output := outputs[kernel.name]:
            launch.torch.Tensor.numpy(plain(arguments[kernel.function.arg_names.index(output)])).fill(0)
        return None

    plain = import_module("tests.rehearsal.torch_cuda").plain
    monkeypatch.setattr(launch.GpuKernel, "__call__", count_only)
    monkeypatch.setattr(
        "xclust._kernels.runtime.trials._passed", type("All", (), {"__contains__": lambda *_: True})()
    )
    log, _ = logged_seeding(rehearsed, monkeypatch, backend.asarray(mixture(n, 4, 1)), k, n_init=replicates)
    assert "take_and_draw" in {event.name for event in log}
    assert log.total("launch") <= launches
    assert log.total("wait") <= 6


def test_a_larger_batch_takes_no_more_launches_or_waits(backend, fused, counted):
    x = np.stack([mixture(24, 5, 1, seed) for seed in range(4)])
    mask = np.arange(24) < np.array([24, 20, 2, 0])[:, None]  # the last two take the ways for few rows

    def count(copies):
        rows, real = backend.asarray(np.tile(x, (copies, 1, 1))), np.tile(mask, (copies, 1))
        with pytest.warns(UserWarning, match="empty clusters"):
            log = counted(lambda: xclust.kmeans_batch(rows, 4, mask=real, max_iter=2, tol=0, random_state=0))
        assert "screen" in {event.name for event in log}
        return log.total("launch"), log.total("wait")

    assert count(1) == count(16)


def test_the_scores(backend, counted):
    rng = np.random.default_rng(0)
    true, pred, x = map(backend.asarray, (*rng.integers(10, size=(2, 2000)), mixture(2000, 16, 1)))
    assert counted(lambda: xclust.evaluate(true, pred)).total("wait") <= 4
    assert counted(lambda: xclust.evaluate(true, pred, x=x)).total("wait") <= 8


def test_the_scores_of_a_batch(backend, counted):
    def log(count):
        true, pred = np.random.default_rng(0).integers(5, size=(2, count, 16, 16))
        true, pred = backend.asarray(true, "uint8"), backend.asarray(pred)
        return counted(lambda: xclust.evaluate_batch(true, pred, ignore_index=[3, 4], background=0))

    few, many = log(2), log(64)
    assert few.total("wait") == many.total("wait") == 2
    assert few.total("launch") == many.total("launch")


def test_a_metrics_update(backend, counted):
    pytest.importorskip("torchmetrics")
    if backend.library != "torch":
        pytest.skip("concerns only torch")
    metric, labels = xclust.torch.ClusteringScores().to("cuda"), backend.asarray(np.arange(50) % 3)
    log = counted(lambda: metric.update(labels, labels))
    assert (log.total("launch"), log.total("wait")) == (1, 0)


@pytest.mark.parametrize(("rows", "value"), [(slice(None), 1.7e9), (slice(None, None, 100), 1e20)])
def test_a_huge_column_is_no_cliff_for_the_search(backend, fused, counted, rows, value):
    clean = mixture(600, 32, 1, spread=0)
    dirty = clean.copy()
    dirty[rows, 3] = value

    def work(x):
        log = counted(lambda: xclust.kmeans(backend.asarray(x), 40, init=x[:40], max_iter=1))
        return sum(e.amount for e in log if e.kind == "instructions" and e.name in ("screen", "recheck"))

    assert work(dirty) < 2 * work(clean)
    result = xclust.kmeans(backend.asarray(dirty), 40, init=dirty[:40], max_iter=1)
    np.testing.assert_array_equal(
        backend.to_numpy(result.labels), naive_lloyd(dirty, dirty[:40], max_iter=1)[0]
    )


def test_tight_distant_clusters_are_no_cliff_for_silhouettes(backend, fused, counted):
    def work(centres):
        x, labels = blobs(centres, m=256, sd=1, d=64)
        return counted(lambda: xclust.metrics.silhouette_score(backend.asarray(x), labels)).total(
            "instructions"
        )

    assert work([0, 100, 200]) < 1.2 * work([0, 0, 0])
