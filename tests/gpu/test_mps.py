"""Tensors on Apple's GPU are copied once and computed on the CPU, and their results go back."""

import numpy as np
import pytest

import xclust
from tests.gpu.test_other_gpu import CALLS, CLASSES, CLUSTERS, FIT, X
from tests.rehearsal import gpus
from xclust._backends import to_host

torch = pytest.importorskip("torch")
MORE_CALLS = {
    "batch": lambda a: xclust.kmeans_batch(a(X.reshape(3, 50, 12)), 4, **FIT).predict(
        a(X.reshape(3, 50, 12))
    ),
    "parts": lambda a: xclust.kmeans([a(X[:70]), a(X[70:])], 4, **FIT).cluster_inertia,
    "vectors": lambda a: xclust.kmeans(list(a(X)), 4, **FIT).centers,
    "search": lambda a: xclust.KMeansResult.from_centers(a(X[:5])).search(a(X), 2)[0],
    "bounds": lambda a: (
        xclust.kmeans(a(X), 4, size_max=40, pinned=a(np.arange(150) // 149 - 1), **FIT).labels
    ),
    "fit_transform": lambda a: xclust.KMeans(4, **FIT).fit_transform(a(X)),
    "sweep's results": lambda a: xclust.sweep_k(a(X), [2, 3], **FIT).results[3].labels,
}


@pytest.fixture
def mps(backend):
    """Puts an array there: on a Mac for the CPU's torch backend, and on the stand-in in one rehearsal."""
    real = backend.device == "cpu" and torch.backends.mps.is_available()
    if not (real or (backend.rehearsed and backend.library == "torch" and backend.fused)):
        pytest.skip("needs Apple's GPU")
    with xclust.use_kernels("portable"):
        yield lambda values: torch.asarray(
            np.float32(values) if values.dtype == float else values, device="mps"
        )


@pytest.mark.parametrize("name", [name for name in CALLS | MORE_CALLS if name != "on the current GPU"])
def test_a_call(mps, name):
    call = (CALLS | MORE_CALLS)[name]
    found, expected = call(mps), call(np.asarray)
    if isinstance(expected, np.ndarray):
        assert found.is_mps
        found = to_host(found)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: xclust.kmeans(x, 4, max_iter=4),
        lambda x: xclust.KMeans(4).fit(x),
        lambda x: xclust.KMeans(4).fit(X).partial_fit(x),
        lambda x: xclust.KMeansResult.from_centers(X[:4]).predict(x),
        lambda x: xclust.evaluate(CLASSES, CLUSTERS, x=x, scores="all"),
    ],
    ids=["kmeans", "KMeans", "partial_fit", "predict", "evaluate"],
)
def test_the_rows_are_copied_once_and_nothing_is_launched(mps, rehearsed, call):
    x = mps(X)
    with gpus.logged() as log:
        call(x)
    assert [e.amount for e in log if e.kind == "download" and e.amount > CLASSES.nbytes] == [X.nbytes]
    assert log.total("launch") == 0


@pytest.mark.parametrize("rows", [np.array([[0], [2.0], [9], [11]]), [[0], [2], [9], [11]]])
def test_host_rows_with_mps_as_their_device(mps, rows):
    result = xclust.kmeans(rows, 2, init=[[0], [9]], device="mps")
    assert (result.centers.dtype, result.centers.tolist()) == (np.float64, [[1], [10]])
    assert result.predict(rows, device=torch.device("mps")).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("offset", [0, 1_700_000_000])
def test_centres_of_integers_stay_the_nearest(mps, offset):
    x = mps(offset + np.array([[0], [10], [60], [70]]))
    result = xclust.kmeans(x, 2, init=x[::3])
    assert (to_host(result.centers) - offset).tolist() == [[5], [65]]
    assert (result.centers.is_mps, result.labels.is_mps) == (offset == 0, True)
    assert result.predict(x).tolist() == [0, 0, 1, 1]


def test_the_scores_of_each_sample(mps):
    pytest.importorskip("torchmetrics")
    true, pred = mps(np.array([[0, 0, 1, 1]] * 2)), mps(np.array([[0, 0, 0, 1], [1, 1, 0, 0]]))
    each = xclust.evaluate_batch(true, pred)["accuracy"]
    mean = xclust.torch.ClusteringScores("accuracy", per_sample=True).to("mps")(pred, true)
    assert (each.tolist(), each.is_mps, mean.item(), mean.is_mps) == ([0.75, 1], True, 0.875, True)


@pytest.mark.parametrize("spread", [1, 10**12])
def test_metrics_that_follow_their_model_there(mps, spread):
    pytest.importorskip("torchmetrics")
    scores, probe = xclust.torch.ClusteringScores().to("mps"), xclust.torch.KMeansProbe(2).to("mps")
    for _ in range(2):
        scores(mps(spread * np.array([0, 0, 0, 1])), mps(np.array([0, 0, 1, 1])))
        probe.update(mps(np.float32([[0], [1], [8], [9]])), mps(spread * np.array([0, 0, 1, 1])))
    found = [scores.compute()["accuracy"], probe.compute()["accuracy"]]
    assert [(each.item(), each.is_mps) for each in found] == [(0.75, True), (1, True)]
    assert (scores.matching().accuracy, scores.contingency().counts.tolist()) == (0.75, [[4, 0], [2, 2]])


def test_a_quantizer_keeps_its_state_there(mps):
    pytest.importorskip("torchmetrics")
    found, expected = (xclust.torch.ResidualQuantizer(4, 12, 2, random_state=0) for _ in range(2))
    found.to("mps")
    for rows in np.split(np.float32(X), 3):
        quantized, codes, _ = found(mps(rows), mps(rows[:, 0] > rows[0, 0]))
        assert quantized.is_mps
        assert (
            codes.tolist() == expected(torch.tensor(rows), torch.tensor(rows[:, 0] > rows[0, 0]))[1].tolist()
        )
    assert torch.equal(found.centers.cpu(), expected.centers)
