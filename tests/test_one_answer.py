"""One seed gives one answer: the same labels on every backend and path, and the same bits on one device.

XCLUST_SEEDS=8 runs the real data with that many seeds.
"""

import os
from functools import cache

import numpy as np
import pytest
import scipy.io

import xclust
from tests.kmeans.support import mixture
from tests.test_promises import bits

SEEDS = range(int(os.environ.get("XCLUST_SEEDS", "1")))
LOADERS = {
    "iris.data": lambda path: np.loadtxt(path, np.float32, delimiter=",", usecols=range(4)),
    "sipu/s1.data.gz": np.loadtxt,
    "mnist3000.mat": lambda path: np.float32(scipy.io.loadmat(path)["X"]),
    "banking77_minilm.npz": lambda path: np.float32(np.load(path)["X"]),
}


@cache
def portable_fits(path, name, rows, k, metric):
    x = LOADERS[name](path)
    x = x[:: -(-len(x) // rows)]
    with xclust.use_kernels("portable"):
        return x, [xclust.kmeans(x, k, n_init=1, metric=metric, random_state=seed) for seed in SEEDS]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "k", "metric"),
    [
        ("iris.data", 3, "euclidean"),
        ("sipu/s1.data.gz", 15, "euclidean"),
        ("mnist3000.mat", 10, "euclidean"),
        *(("banking77_minilm.npz", k, metric) for k in (77, 256) for metric in ("euclidean", "cosine")),
    ],
)
def test_real_data(backend, data_file, name, k, metric):
    if not backend.has_float64:
        pytest.skip("the promise is for devices with float64")
    if backend.rehearsed and len(SEEDS) == 1 and (k == 256) != (metric == "cosine"):
        pytest.skip("by default a rehearsal takes each k under one distance")
    rows = backend.size(10**6 if len(SEEDS) > 1 else 2500, rehearsal=400 if len(SEEDS) > 1 else 300)
    x, expected = portable_fits(data_file(name), name, rows, k, metric)
    for seed, fit in zip(SEEDS, expected, strict=True):
        result = xclust.kmeans(backend.asarray(x), k, n_init=1, metric=metric, random_state=seed)
        np.testing.assert_array_equal(backend.to_numpy(result.labels), fit.labels)
        assert result.n_iter == fit.n_iter


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("n", "d", "k", "metric", "weighted"),
    [
        (150, 4, 3, "euclidean", False),
        (3000, 7, 20, "euclidean", True),
        (1500, 75, 12, "cosine", True),
        (1500, 33, 9, "correlation", False),
        (1500, 70, 210, "euclidean", False),
    ],
)
def test_both_paths_of_a_cpu_give_the_same_bits(backend, n, d, k, metric, weighted, dtype):
    if "numba" not in backend.needs:
        pytest.skip("only a CPU changes path with the state of a cache")
    x = backend.asarray(np.round(mixture(n, d, k, spread=0.6, dtype=dtype), 1))  # rounded, so that rows tie
    weights = np.random.default_rng(0).random(n) if weighted else None

    def fit():
        return bits(xclust.kmeans(x, k, n_init=2, metric=metric, sample_weight=weights, random_state=0))

    assert fit() == xclust.use_kernels("portable")(fit)()
