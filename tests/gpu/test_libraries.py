"""Where CuPy and NCCL differ from the libraries on a CPU."""

import numpy as np
import pytest

import xclust
from tests.kmeans.support import blobs, same_partition
from tests.metrics import definitions
from tests.rehearsal import gpus


def test_subnormal_float32_is_right_or_refused_by_name(backend, gpu):
    x, planted = blobs([1e-40, 2e-40], m=30, sd=1e-42)
    rows = backend.asarray(x)
    if backend.library != "cupy":
        assert same_partition(backend.to_numpy(xclust.kmeans(rows, 2, random_state=0).labels), planted)
        return
    for call in (lambda: xclust.kmeans(rows, 2), lambda: xclust.evaluate(None, planted, x=rows)):
        with pytest.raises(ValueError, match=r"below 1.2e-38, which CuPy reads as zero.*scale it up"):
            call()


def test_cupy_takes_bfloat16_labels(backend, cupy):
    labels = backend.asarray([0, 0, 1, 1], "bfloat16")
    assert xclust.evaluate(labels, [5, 5, 5, 7])["accuracy"] == 0.75


def test_metrics_left_on_the_cpu_work_under_nccl(backend, gpu, monkeypatch):
    pytest.importorskip("torchmetrics")
    if backend.library != "torch":
        pytest.skip("concerns only torch")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    x, planted = blobs([0, 5], m=30)
    scores, probe = xclust.torch.ClusteringScores(), xclust.torch.KMeansProbe(2, random_state=0)
    scores.update(backend.asarray(np.arange(60) // 45), backend.asarray(planted))
    probe.update(backend.asarray(x), backend.asarray(planted))
    gpu.distributed.init_process_group("nccl", store=gpu.distributed.HashStore(), rank=0, world_size=1)
    try:
        found = [scores.compute()["accuracy"], scores.matching().accuracy, probe.compute()["accuracy"]]
    finally:
        gpu.distributed.destroy_process_group()
    assert found == [0.75, 0.75, 1]


@pytest.fixture
def managed_memory(backend, cupy, monkeypatch):
    """What `cudf.pandas` does to CuPy."""
    if backend.rehearsed:
        monkeypatch.setattr(gpus.memory, "managed", True)
        yield
    else:
        with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
            yield


def test_cupy_in_managed_memory(backend, managed_memory):
    x, planted = blobs([0, 5], m=30)
    rows = backend.asarray(x)
    result = xclust.kmeans(rows, 2, n_init=1, random_state=0)
    assert same_partition(backend.to_numpy(result.predict(rows)), planted)
    found = xclust.evaluate(backend.asarray(planted), result.labels, x=rows, scores=["ari", "silhouette"])
    expected = definitions.silhouettes(x, planted, "euclidean").mean()
    assert found == pytest.approx({"ari": 1, "silhouette": expected}, rel=1e-5)
