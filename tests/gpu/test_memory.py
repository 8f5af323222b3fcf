"""What a job keeps on a GPU, with the GPU and the blocks scaled down together."""

import gc

import numpy as np
import pytest

import xclust
from tests.kmeans.support import assert_nearest, mixture


@pytest.fixture
def small_gpu(rehearsed, monkeypatch):
    """Leaves this many bytes for a job."""
    monkeypatch.setattr("xclust._backends.standard.DEVICE_TILE", 1 << 13)
    monkeypatch.setattr("xclust._data.transfer._SURELY_FITS", 0)
    monkeypatch.setattr("xclust._data.residency.STREAMED_BLOCK", 1 << 12)

    def leave(size, **idle):
        gc.collect()
        monkeypatch.setattr(rehearsed.memory, "capacity", rehearsed.memory.held + size)
        monkeypatch.setattr(rehearsed.memory, "idle", {"torch": 0, "cupy": 0} | idle)

    return leave


def test_the_result_fits_where_the_fit_did(backend, small_gpu, device):
    if backend.library == "cupy" and not backend.fused:
        pytest.skip("only torch's tensors are counted")
    x = mixture(20_000, 32, 2)
    options = {"init": x[:20].reshape(10, 2, 32), "max_iter": 1, "device": device}
    xclust.kmeans(x[:600], 2, **options)  # the first use's trials do not shrink with the GPU
    small_gpu(int(2.3 * x.nbytes))  # the rows with their working copies take twice x, and the state 1.25
    result = xclust.kmeans(x, 2, **options)
    assert_nearest(x, result.centers, result.labels)


def test_memory_idle_in_the_other_librarys_pool_counts_as_free(backend, rehearsed, small_gpu, device):
    pytest.importorskip("cupy")
    x = mixture(2000, 32, 2)
    other = "torch" if backend.library == "cupy" and not backend.fused else "cupy"
    small_gpu(20 * x.nbytes, **{other: 18 * x.nbytes})
    with rehearsed.logged() as log:
        xclust.kmeans(x, 2, init=x[:2], max_iter=2, device=device)
    assert x.nbytes <= log.total("upload") < 1.2 * x.nbytes  # the rows came once, and stayed


def test_a_fit_holds_one_working_copy(backend, rehearsed, monkeypatch):
    if backend.library == "cupy" and not backend.fused:
        pytest.skip("only torch's tensors are counted")
    monkeypatch.setattr("xclust._backends.standard.DEVICE_TILE", 1 << 14)
    host = mixture(8000, 128, 2)
    x, memory = backend.asarray(host), rehearsed.memory
    xclust.kmeans(x[:600], 2, init=host[:2], max_iter=1)
    memory.peak = before = memory.held
    xclust.kmeans(x, 2, init=host[:2], max_iter=1)
    lent = host.nbytes * (backend.library == "cupy")  # torch's view of x counts as a tensor
    assert memory.peak - before - lent < 1.4 * host.nbytes


def test_work_grows_in_step_with_the_replicates(backend, rehearsed):
    if backend.fused:
        pytest.skip("concerns the portable sums")
    x = mixture(1000, 8, 70)

    def products(replicates):
        with rehearsed.logged() as log:
            xclust.kmeans(backend.asarray(x), 70, init=np.tile(x[:70], (replicates, 1, 1)), max_iter=1)
        return log.total("product")

    assert products(8) <= 4 * products(2)
