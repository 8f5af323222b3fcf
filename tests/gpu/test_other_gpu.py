"""Every public call on arrays that are not on the current GPU gives NumPy's answer, and leaves it there."""

import inspect
import pickle

import numpy as np
import pytest

import xclust
from tests.kmeans.support import mixture
from xclust import metrics
from xclust._backends import to_host

X, CLASSES, WEIGHTS = mixture(150, 12, 4, spread=3), np.arange(150) % 4, np.linspace(0, 1, 150)
CLUSTERS = np.where(np.arange(150) % 7, CLASSES, 5)
FIT = {"n_init": 2, "random_state": 0, "max_iter": 2}


def fit(a, x=X, **options):
    return xclust.kmeans(a(x), 4, **FIT | options)


def model():
    return xclust.KMeans(4, **FIT)


def states(a):
    fit(a, callback=(seen := []).append)
    return seen


def pixels(draw):
    def call(a):
        agg = pytest.importorskip("matplotlib.backends.backend_agg")
        figure = pytest.importorskip("matplotlib.figure").Figure(dpi=20)
        agg.FigureCanvasAgg(figure)
        draw(a, figure.add_subplot())
        figure.canvas.draw()
        return float(np.mean(figure.canvas.buffer_rgba()))

    return call


def streamed(a):
    pytest.importorskip("torchmetrics")
    scores, probe = xclust.torch.ClusteringScores(), xclust.torch.KMeansProbe(4, **FIT)
    scores.update(a(CLUSTERS), a(CLASSES))
    probe.update(a(X), a(CLASSES))
    return float(pickle.loads(pickle.dumps(scores)).compute()["nmi"] + probe.compute()["nmi"])


def score(name):
    function = getattr(metrics, name)
    first = X if "X" in inspect.signature(function).parameters else CLASSES
    return lambda a: function(a(first), a(CLUSTERS))


CALLS = {
    "cosine": lambda a: fit(a, metric="cosine").labels,
    "cityblock": lambda a: fit(a, metric="cityblock").labels,
    "uint16": lambda a: fit(a, np.abs(X * 9).astype(np.uint16)).labels,
    "weights": lambda a: fit(a, sample_weight=a(np.float32(WEIGHTS)), init="random").labels,
    "init": lambda a: fit(a, init=a(np.asfortranarray(X[:4]))).labels,
    "refine": lambda a: fit(a, refine=True).inertia,
    "callback": lambda a: states(a)[-1].centers,
    "on the host": lambda a: fit(a, device="cpu").labels,
    "on the current GPU": lambda a: fit(a, device=None if a is np.asarray else "cuda:0").centers,
    "predict": lambda a: fit(a).predict(a(X)),
    "predict for the host": lambda a: fit(a).predict(X).tolist(),
    "transform": lambda a: fit(a).transform(a(X)),
    "exemplars": lambda a: fit(a).exemplars(a(X), 3),
    "KMeans": lambda a: model().fit(a(X), None, a(WEIGHTS)).score(a(X), None, a(WEIGHTS)),
    "partial_fit": lambda a: model().partial_fit(a(X)).partial_fit(a(X), None, a(WEIGHTS)).cluster_centers_,
    "pickle": lambda a: pickle.loads(pickle.dumps(model().fit(a(X)))).partial_fit(a(X)).predict(a(X)),
    "sweep_k": lambda a: xclust.sweep_k(a(X), range(2, 7), labels_true=a(CLASSES), **FIT).rows[1][
        "silhouette"
    ],
    "evaluate": lambda a: sum(xclust.evaluate(CLASSES, a(CLUSTERS), x=a(X), scores="all").values()),
    "float labels": lambda a: metrics.rand_score(a(np.float16(CLASSES)), a(CLUSTERS > 1), ignore_index=0),
    "contingency": lambda a: sum(xclust.contingency(a(CLASSES), a(CLUSTERS * i)) for i in (1, 9999)).counts,
    "match_labels": lambda a: xclust.match_labels(a(CLASSES), a(CLUSTERS)).apply(a(CLUSTERS)),
    "munkres": lambda a: xclust.munkres(a(X[:6]))[1].tolist(),
    "torch's metrics": streamed,
    "plot.centers": pixels(lambda a, ax: xclust.plot.centers(fit(a), (3, 4), ax=ax)),
    "plot.clusters": pixels(lambda a, ax: xclust.plot.clusters(a(X), fit(a), ax=ax)),
    "plot.confusion": pixels(lambda a, ax: xclust.plot.confusion(a(CLASSES), a(CLUSTERS), ax=ax)),
    "plot.silhouettes": pixels(lambda a, ax: xclust.plot.silhouettes(a(X), a(CLUSTERS), ax=ax)),
    **{name: score(name) for name in metrics.__all__},
}


@pytest.fixture
def on_second_gpu(backend, gpu):
    is_cupy = backend.library == "cupy"
    if (gpu.cuda.runtime.getDeviceCount() if is_cupy else gpu.cuda.device_count()) < 2:
        pytest.skip("needs two GPUs")

    def move(values):
        if not is_cupy:
            return gpu.asarray(values, device="cuda:1")
        with gpu.cuda.Device(1):
            return gpu.asarray(values)

    return move


@pytest.mark.parametrize("name", CALLS)
def test_a_call(on_second_gpu, name):
    with xclust.use_kernels("portable"):
        expected = CALLS[name](np.asarray)
    found = CALLS[name](on_second_gpu)
    if getattr(found, "ndim", 0):
        assert found.device == on_second_gpu(X).device
        found = to_host(found)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
