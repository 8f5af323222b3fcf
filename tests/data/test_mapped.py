"""Memory-mapped files on the CPU: read in blocks, never whole, with the answer of data in memory."""

import os
import tracemalloc

import numpy as np
import pytest

import xclust
from tests.kmeans.support import distances, mapped, mixture, naive_lloyd, stream_in_blocks


@pytest.fixture(autouse=True)
def _numpy_only(backend):
    if backend.library != "numpy":
        pytest.skip("only NumPy maps files")


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "hamming", "cityblock"])
@pytest.mark.parametrize("resident_share", [0, 0.5])
def test_every_method_agrees_with_a_naive_loop(metric, resident_share, tmp_path, monkeypatch):
    x = mixture(500, 14, 4, spread=0.7)
    x, weights = (x > 0 if metric == "hamming" else x), np.arange(500) % 3
    file = mapped(x, tmp_path)
    stream_in_blocks(monkeypatch, 70 * 14, resident_share)
    result = xclust.kmeans(file, 4, init=x[:4], metric=metric, tol=0, sample_weight=weights)
    labels, centers, inertia, n_iter = naive_lloyd(x, x[:4], metric, weights)
    np.testing.assert_array_equal(result.labels, labels)
    np.testing.assert_array_equal(result.predict(file), labels)
    assert (result.inertia, result.n_iter) == (pytest.approx(inertia, rel=1e-6), n_iter)
    costs = distances(x, centers, metric)
    np.testing.assert_allclose(result.transform(file) ** (1 + (metric == "euclidean")), costs, rtol=1e-5)
    nearest = result.exemplars(file, 1)[:, 0]
    np.testing.assert_allclose(costs[nearest, range(4)], [costs[labels == j, j].min() for j in range(4)])


@pytest.mark.parametrize(
    "options",
    [{}, {"init": "random"}, {"refine": True}, {"init": np.arange(6.0)[:, None] * [40, 0, 0]}],
    ids=str,
)
def test_seeding_repair_and_refinement_are_those_in_memory(options, tmp_path, monkeypatch):
    x, options = mixture(6000, 3, 9, spread=3), {"n_init": 2, "random_state": 0} | options
    expected = xclust.kmeans(x, 6, **options)
    stream_in_blocks(monkeypatch, 3 * 1700)
    result = xclust.kmeans(mapped(x, tmp_path), 6, **options)
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_allclose(result.replicate_inertia, expected.replicate_inertia, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "order", "metric"),
    [
        ("float32", "C", "euclidean"),
        ("float16", "C", "cosine"),
        (">f4", "F", "correlation"),
        ("float16", "C", "cityblock"),
    ],
)
def test_a_file_is_never_copied_whole(dtype, order, metric, tmp_path, monkeypatch):
    file = mapped(np.tile(mixture(2000, 128, 5).astype(dtype), (40, 1)).copy(order), tmp_path)
    monkeypatch.setattr("xclust._data.residency.STREAMED_BLOCK", 1 << 17)
    monkeypatch.setattr("xclust._data.transfer.MAPPED_BUDGET", 1 << 20)
    options = {"n_init": 1, "max_iter": 1, "metric": metric, "random_state": 0}
    xclust.kmeans(file[:100], 3, **options)
    tracemalloc.start()
    try:
        xclust.kmeans(file, 3, **options).predict(file)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.9 * file.nbytes


def test_a_checkpoint_on_disk_resumes_to_the_unbroken_labels(tmp_path, monkeypatch):
    stream_in_blocks(monkeypatch, 4 * 300)
    file, options = mapped(mixture(1000, 4, 12), tmp_path), {"tol": 0, "n_init": 3, "random_state": 0}

    def save_then_fail(state):
        np.save(tmp_path / "new.npy", state.centers)
        os.replace(tmp_path / "new.npy", tmp_path / "checkpoint.npy")
        if state.iteration == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        xclust.kmeans(file, 6, callback=save_then_fail, **options)
    resumed = xclust.kmeans(file, 6, init=np.load(tmp_path / "checkpoint.npy"), tol=0)
    unbroken = xclust.kmeans(file, 6, **options)
    np.testing.assert_array_equal(resumed.labels, unbroken.labels)
    assert resumed.n_iter == unbroken.n_iter - 3
