"""`search` and `from_centers`, against SciPy's float64 distances."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xclust
from tests.kmeans.support import distances, mapped, mixture, stream_in_blocks
from xclust._kmeans.codebook import prepared

from_centers = xclust.KMeansResult.from_centers


def assert_search(backend, result, x, n, *, exact_order=False):
    found, labels = map(backend.to_numpy, result.search(backend.asarray(x), n))
    costs = distances(x, np.asarray(result.centers), result.metric)
    costs = np.sqrt(costs) if result.metric == "euclidean" else costs
    best, tolerance = np.sort(costs, axis=1)[:, :n], 1e-12 if found.dtype == np.float64 else 3e-7
    rounding = 3e-7 * (result.metric in ("cosine", "correlation"))  # of unit centres to float32
    assert labels.dtype == np.int64
    assert (np.diff(np.sort(labels, axis=1), axis=1) > 0).all()
    np.testing.assert_allclose(found, best, rtol=tolerance, atol=rounding)
    np.testing.assert_allclose(np.take_along_axis(costs, labels, axis=1), best, rtol=1e-12, atol=rounding)
    if exact_order:
        np.testing.assert_array_equal(labels, np.argsort(costs, axis=1, kind="stable")[:, :n])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "cityblock", "hamming"])
def test_search_under_each_metric(backend, metric):
    if backend.rehearsed and metric == "cosine":
        pytest.skip("correlation runs the same code and more, and each compiles for seconds")
    x = mixture(270, 70, 9)
    x = np.float32(x > 0) if metric == "hamming" else x
    result = from_centers(x[70:], metric=metric)
    for rows, n in [(70, 5), (2, 3), (5, 200)]:
        assert_search(backend, result, x[:rows], n, exact_order=metric in ("euclidean", "hamming"))


def test_ties_and_copies_come_in_the_order_of_their_labels(backend):
    rng = np.random.default_rng(0)
    centers, x = (rng.integers(3, size=(rows, 4)).astype(np.float32) for rows in (2100, 20))
    for rows, n in [(20, 1), (20, 2), (20, 32), (1, 40)]:
        assert_search(backend, from_centers(centers), x[:rows], n, exact_order=True)


HARD = {
    "far from zero": lambda x: x + 1e6,
    "tiny": lambda x: x * 1e-25,
    "huge": lambda x: x * 1e30,
    "a huge column": lambda x: x + 1e20 * (np.arange(len(x)) % 7 == 0)[:, None] * (np.arange(70) == 3),
    "rows beyond the centres": lambda x: x * np.where(np.arange(len(x)) < 20, 1e8, 1)[:, None],
    "centres beyond the rows": lambda x: x * np.where(np.arange(len(x)) < 40, 1, 1e8)[:, None],
    "all equal": lambda x: 0 * x,
}


@pytest.mark.parametrize("kind", HARD)
def test_search_where_a_screen_is_least_sure(backend, kind):
    x = HARD[kind](mixture(150, 70, 3)).astype(np.float32)
    for rows in (x[:40], x[:2]):
        assert_search(backend, from_centers(x[40:]), rows, 4)


def test_one_float64_row_ranks_float32_centres_by_digits_that_float32_lacks():
    pytest.importorskip("numba")
    rng = np.random.default_rng(0)
    centers = np.float32(1000 + 2.0**-14 * rng.integers(-2, 3, size=(30_000, 64)))  # enough for two threads
    x = 1000 + 2.0**-15 * rng.uniform(-1, 1, size=(1, 64))
    with xclust.use_kernels("fused"):
        _, labels = from_centers(centers).search(x, 20)
    np.testing.assert_array_equal(labels, np.argsort(distances(x, centers))[:, :20])


def test_float64_ranks_centres_that_float32_cannot(backend):
    rng = np.random.default_rng(0)
    centers = np.repeat(rng.normal(size=(20, 70)), 5, axis=0) + 1e-10 * rng.normal(size=(100, 70))
    assert_search(backend, from_centers(centers), rng.normal(size=(30, 70)), 7, exact_order=True)


def test_search_streams_a_mapped_file(backend, tmp_path, monkeypatch):
    x = mixture(200, 70, 9)
    stream_in_blocks(monkeypatch, 1000)
    device = "cuda" if backend.on_gpu else None
    _, labels = from_centers(x[150:]).search(mapped(x[:150], tmp_path), 3, device=device)
    np.testing.assert_array_equal(labels, np.argsort(distances(x[:150], x[150:]))[:, :3])


@pytest.mark.usefixtures("computes_itself")
def test_centres_are_prepared_once_and_again_after_an_edit(backend, monkeypatch):
    x, calls, prepare = mixture(520, 70, 9), [], prepared._prepare
    monkeypatch.setattr(prepared, "_prepare", lambda *job: calls.append(1) or prepare(*job))
    result, rows = from_centers(backend.asarray(x[20:])), backend.asarray(x[:20])
    size = len(pickle.dumps(result)) if backend.library == "numpy" else None
    for _ in range(2):
        np.testing.assert_array_equal(
            backend.to_numpy(result.predict(rows)), distances(x[:20], x[20:]).argmin(1)
        )
    assert len(calls) == 1
    assert size is None or len(pickle.dumps(result)) == size
    result.centers[499, :] = rows[0, :]
    assert [int(result.predict(rows[:count, :])[0]) for count in (1, 20)] == [499, 499]
    result.centers[7, 0] = np.nan
    for count in (1, 20):
        with pytest.raises(ValueError, match="centers has NaN or infinity in row 7"):
            result.predict(rows[:count, :])


def test_threads_share_a_result_and_its_preparation_ends_with_it():
    x = mixture(900, 70, 9)
    result = from_centers(x[400:])
    with ThreadPoolExecutor(4) as pool:
        found = np.concatenate(
            [labels for _, labels in pool.map(result.search, np.split(x[:400], 8), [3] * 8)]
        )
    np.testing.assert_array_equal(found, np.argsort(distances(x[:400], x[400:]))[:, :3])
    key = id(result.centers)
    assert key in prepared._kept
    del result
    assert key not in prepared._kept


def test_from_centers_copies_saves_and_loads(backend, tmp_path):
    centers = np.float32([[3, 4], [0, -2]])
    result = from_centers(backend.asarray(centers), metric="cosine")
    np.testing.assert_array_equal(backend.to_numpy(result.centers), np.float32([[0.6, 0.8], [0, -1]]))
    result.save(tmp_path / "model")
    loaded = xclust.KMeansResult.load(tmp_path / "model")
    assert (loaded.labels.shape, loaded.sizes.tolist(), loaded.inertia) == ((0,), [0, 0], 0)
    assert loaded.predict([[9, -9], [1, 1]]).tolist() == [1, 0]
    assert not np.shares_memory(from_centers(centers).centers, centers)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_centers([[0], [1]]).search([[0]], 3), "n=3 is more than the 2 centres"),
        (lambda: from_centers([[0], [1]]).search([[0]], 0), "n must be at least 1"),
        (lambda: from_centers([[0], [1]]).search([[0, 1]]), "x has 2 columns, but the centres have 1"),
        (lambda: from_centers([[0], [1]]).search([[0], [np.nan]]), "x has NaN or infinity in row 1"),
        (lambda: from_centers([[0], [np.inf]]), "centers has NaN or infinity in row 1"),
        (lambda: from_centers([[0, 0]], metric="cosine"), "row 0 of centers has zero length"),
        (lambda: from_centers([0, 1]), "centers must be 2-D"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
