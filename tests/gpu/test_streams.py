"""Work goes to the caller's stream, and rows from the host arrive on one other."""

import numpy as np
import pytest

import xclust
from tests.kmeans.support import mixture, naive_lloyd, stream_in_blocks
from xclust._data import transfer

X = mixture(300, 12, 4, spread=0.7)


@pytest.mark.parametrize("kind", ["new", "per-thread"])
def test_every_launch_goes_to_the_callers_stream(backend, gpu, rehearsed, kind):
    if backend.library == "cupy":
        stream = context = gpu.cuda.Stream() if kind == "new" else gpu.cuda.Stream.ptds
    elif kind == "new":
        context = gpu.cuda.stream(stream := gpu.cuda.Stream())
    else:
        pytest.skip("only CuPy has this stream")
    x = backend.asarray(X)
    with context, rehearsed.logged() as log:
        labels = xclust.kmeans(x, 4, n_init=2, max_iter=2).labels
        xclust.evaluate(labels, labels, x=x, scores="all")
    pointer = stream.ptr if backend.library == "cupy" else stream.cuda_stream
    assert {event.stream for event in log if event.kind == "launch"} == {pointer}


def test_cupys_per_thread_default_stream(backend, cupy):
    with cupy.cuda.Stream.ptds:
        result = xclust.kmeans(backend.asarray(X), 4, init=X[:4], max_iter=2)
        expected = naive_lloyd(X, X[:4], max_iter=2)[0]
        np.testing.assert_array_equal(backend.to_numpy(result.labels), expected)
        assert xclust.evaluate(expected, result.labels)["ari"] == 1


def test_streamed_passes_share_one_stream(rehearsed, device, monkeypatch):
    stream_in_blocks(monkeypatch, 32 * 12)
    with rehearsed.logged() as log:
        xclust.kmeans(X, 4, init=X[:4], max_iter=2, device=device)
    assert log.total("stream") <= 1


def test_column_major_host_rows_arrive_row_major(backend, device, monkeypatch):
    torch = pytest.importorskip("torch")
    x, strided = torch.from_numpy(X), torch.from_numpy(X.T.copy()).T
    (arrived,) = transfer.arrivals([strided], backend.asarray([0]))
    assert arrived.flags.c_contiguous if backend.library == "cupy" else arrived.is_contiguous()
    plain, result = (xclust.kmeans(rows, 4, init=X[:4], max_iter=2, device=device) for rows in (x, strided))
    assert torch.equal(result.cluster_inertia, plain.cluster_inertia)
    assert torch.equal(result.centers, plain.centers)


@pytest.mark.parametrize("source", ["numpy", "torch"])
def test_streaming_touches_only_the_ranks_own_gpu(rehearsed, backend, gpu, source, monkeypatch):
    monkeypatch.setattr(rehearsed.current, "device", 1)  # for this thread, as a rank selects its own
    stream_in_blocks(monkeypatch, 128 * 12)
    x = pytest.importorskip("torch").from_numpy(X) if source == "torch" else X
    with rehearsed.logged() as log:
        xclust.kmeans(
            x, 4, init=X[:4], max_iter=1, device=gpu.cuda.Device() if backend.library == "cupy" else "cuda"
        )
    assert {event.amount for event in log if event.kind == "context"} == {1}
