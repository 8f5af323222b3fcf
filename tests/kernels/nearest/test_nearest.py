"""Each path's k-means primitives against float64, where screens are least sure."""

import numpy as np
import pytest

import xclust
from tests.kmeans.support import assert_nearest, distances, mixture, naive_lloyd
from xclust._backends import as_array, move_like, to_host
from xclust._data.segments import Active
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.rows.distances import distance_named
from xclust._kmeans.rows.opening import open_rows


def model(centers):
    """A result that holds exactly these centres."""
    zeros = np.zeros(len(centers))
    return xclust.KMeansResult(zeros, centers, 0.0, 1, True, "euclidean", zeros, zeros, zeros, centers[None])


@pytest.mark.parametrize(("d", "k"), [(3, 7), (48, 40), (150, 300), (16, 2100)])
@pytest.mark.parametrize(("dtype", "gap"), [(np.float32, 3e-5), (np.float64, 1e-10)])
def test_rows_beside_a_boundary_get_their_nearest_centre(backend, d, k, dtype, gap):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(k, d)).astype(dtype)
    own = rng.integers(k, size=120)
    neighbour = np.argsort(distances(centers[own], centers), axis=1)[:, 1]
    share = 0.5 + rng.choice([-gap, gap], (len(own), 1))
    x = (share * centers[own] + (1 - share) * centers[neighbour]).astype(dtype)
    assert_nearest(x, centers, backend.to_numpy(model(centers).predict(backend.asarray(x))))


@pytest.mark.parametrize("distinct", [2, 70, 1000])
def test_copies_of_a_centre_lose_to_the_first(backend, distinct):
    x = mixture(100, 20, 5)
    centers = mixture(distinct, 20, 5, seed=1)
    labels = model(np.tile(centers, (3, 1))).predict(backend.asarray(x))
    np.testing.assert_array_equal(backend.to_numpy(labels), distances(x, centers).argmin(axis=1))


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_weights_of_every_size_give_the_naive_centres(backend, metric):
    x, weights = mixture(400, 20, 6, spread=0.5), 10 ** np.random.default_rng(0).uniform(-9, 3, 400)
    starts = x[:18].reshape(3, 6, 20)
    result = xclust.kmeans(
        backend.asarray(x), 6, init=starts, metric=metric, sample_weight=weights, max_iter=5, tol=0
    )
    expected = [naive_lloyd(x, start, metric, weights, max_iter=5)[1] for start in starts]
    np.testing.assert_allclose(backend.to_numpy(result.replicate_centers), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize(("d", "k"), [(3, 70), (130, 20), (70, 520)])
def test_caches_follow_centres_that_creep_jump_and_rest(backend, d, k, monkeypatch):
    if "triton" in backend.needs:
        monkeypatch.setattr("xclust._kernels.nearest.cuda.hamerly.LEAST_WORK", 0)
        monkeypatch.setattr("xclust._kernels.nearest.cuda.hamerly.IDLE_PASSES", 1)
    rng = np.random.default_rng(0)
    x = mixture(backend.size(5000, rehearsal=250), d, 10)
    centers = rng.normal(size=(2, k, d))
    with open_rows(as_array(backend.asarray(x)), distance_named("euclidean"), effort=1) as rows:
        assigner = Assigner(rows)
        (labels,) = assigner.blank(2, many_passes=True)
        for turn in ([0, 1], [0, 1], [0, 1], [1], [1], [0, 1]):
            centers += 0.01 * rng.normal(size=centers.shape)
            if len(turn) == 1:
                centers[:, rng.integers(k, size=3)] = x[rng.integers(len(x), size=3)]
            before = to_host(labels.current).copy()
            assigner.assign(move_like(centers.copy(), rows.like), Active(np.array(turn), rows.like), [labels])
            np.testing.assert_array_equal(to_host(labels.previous)[turn], before[turn])
            for replicate in turn:
                assert_nearest(x, centers[replicate], to_host(labels.current)[replicate])


@pytest.mark.parametrize("tiny", [0, 1 << 30])
@pytest.mark.parametrize("metric", ["euclidean", "correlation", "hamming"])
def test_both_portable_methods_agree_with_a_naive_loop(backend, tiny, metric, monkeypatch):
    if backend.kernels != "portable":
        pytest.skip("the fused paths have one method")
    for module in ("nearest.portable.search", "update.portable"):
        monkeypatch.setattr(f"xclust._kernels.{module}.TINY", tiny)
    x, weights = mixture(150, 12, 4, spread=0.7), np.random.default_rng(1).integers(4, size=150)
    x = np.float32(x > 0) if metric == "hamming" else x
    result = xclust.kmeans(backend.asarray(x), 4, init=x[:4], metric=metric, tol=0, sample_weight=weights)
    labels, centers, _, _ = naive_lloyd(x, x[:4], metric, weights)
    np.testing.assert_array_equal(backend.to_numpy(result.labels), labels)
    np.testing.assert_allclose(backend.to_numpy(result.centers), centers, atol=1e-6, rtol=0)


@pytest.mark.parametrize("kind", ["bytes", "too coarse for bytes", "huge values"])
def test_many_centres_follow_the_naive_loop_while_most_rows_are_skipped(backend, kind):
    if "numba" not in backend.needs:
        pytest.skip("concerns the CPU's search in blocks")
    x = mixture(4000, 67, 60, spread=0.5)
    x[::2, 0] += 300 * (kind == "too coarse for bytes")
    x[::100, 3] += 1e20 * (kind == "huge values")
    result = xclust.kmeans(backend.asarray(x), 203, init=x[:203], tol=0)
    labels, _, _, n_iter = naive_lloyd(x, x[:203])
    np.testing.assert_array_equal(backend.to_numpy(result.labels), labels)
    assert result.n_iter == n_iter


@pytest.mark.parametrize("kind", ["plain", "ties", "far groups", "huge values"])
def test_wide_rows_follow_the_naive_loop_while_bounds_skip_most_pairs(backend, kind):
    if "numba" not in backend.needs:
        pytest.skip("concerns the CPU's bounds")
    x = mixture(1501, 131, 30, spread=0.3)
    x = np.round(x) if kind == "ties" else x
    x[::2, 0] += 300 * (kind == "far groups")
    x[::100, 3] += 1e20 * (kind == "huge values")
    result = xclust.kmeans(backend.asarray(x), 21, init=x[:21], tol=0)
    labels, _, _, n_iter = naive_lloyd(x, x[:21])
    np.testing.assert_array_equal(backend.to_numpy(result.labels), labels)
    assert result.n_iter == n_iter > 4
