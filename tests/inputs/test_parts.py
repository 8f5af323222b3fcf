"""Rows in parts, or in an HDF5 or Zarr array: read in blocks, with the answer of one array."""

import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

import xclust
from tests.kmeans.support import distances, mapped, mixture, stream_in_blocks
from xclust._data.residency import Blocks
from xclust._data.source import LazySource
from xclust._data.standardized import Standardized
from xclust._inputs.checks import check_matrix

X = mixture(300, 6, 4, spread=2)
CUTS = [0, 1, 70, 70, 203]  # the first and fourth parts are empty
SEEDED = {"n_init": 2, "random_state": 0}


class Shard:
    """The least that a part needs, and a count of the rows read."""

    def __init__(self, rows):
        self.shape, self.dtype, self._rows, self.reads = rows.shape, rows.dtype, rows, []

    def __getitem__(self, rows):
        self.reads.append(rows.stop - rows.start)
        return self._rows[rows]


def test_parts_give_the_fit_of_one_array_in_their_library(backend, monkeypatch):
    with xclust.use_kernels("portable"):
        expected = xclust.kmeans(X, 4, n_init=1, max_iter=3, random_state=0)
    stream_in_blocks(monkeypatch, 6 * 160, 0.6)
    parts = [backend.asarray(part) for part in np.split(X, CUTS)]
    result = xclust.kmeans(parts, 4, n_init=1, max_iter=3, random_state=0)
    np.testing.assert_array_equal(backend.to_numpy(result.labels), expected.labels)
    np.testing.assert_array_equal(backend.to_numpy(result.centers), expected.centers)
    found = backend.to_numpy(result.transform(tuple(parts)))
    np.testing.assert_allclose(found**2, distances(X, expected.centers), rtol=1e-4)
    scores = xclust.evaluate(None, expected.labels, x=parts, scores=["silhouette", "davies_bouldin"])
    known = metrics.silhouette_score(X, expected.labels), metrics.davies_bouldin_score(X, expected.labels)
    assert tuple(scores.values()) == pytest.approx(known, rel=1e-5)


def test_long_parts_are_read_without_a_copy_and_short_ones_share_a_block(monkeypatch):
    stream_in_blocks(monkeypatch, 6 * 64)
    x = check_matrix(np.split(X, [100, 103, 106, 110, 200]))
    blocks = Blocks(LazySource(x, x.like, np.asarray), (1, 4), np.asarray, whole=False)
    assert [piece.stop for piece in blocks.slices] == [64, 100, 110, 174, 200, 264, 300]
    assert sum(not np.shares_memory(rows, X) for rows in blocks.source.read(blocks.slices)) == 1


def hdf5(x, folder):
    return pytest.importorskip("h5py").File(folder / "x.h5", "w").create_dataset("x", data=x, chunks=(7, 6))


def zarr(x, folder):
    return pytest.importorskip("zarr").create_array({}, data=x, chunks=(100, 6))


def mixed(x, folder):
    first, second, third = np.split(x, [50, 131])
    return [mapped(first, folder), np.empty((0, 0)), Shard(second), np.array([]), third.astype(">f4")]


@pytest.mark.parametrize(
    ("store", "options"),
    [
        (hdf5, {"metric": "cosine"}),
        (zarr, {"init": "random", "max_iter": 2}),
        (mixed, {"refine": True, "sample_weight": np.arange(300) % 3}),
        (mixed, {"metric": "cityblock"}),
    ],
)
def test_stored_rows_give_the_fit_of_one_array(store, options, tmp_path, monkeypatch):
    expected = xclust.kmeans(X, 4, **SEEDED, **options)
    stream_in_blocks(monkeypatch, 6 * 64)
    monkeypatch.setattr("xclust._inputs.parts._WINDOW", 6 * 30)
    x = store(X, tmp_path)
    result = xclust.kmeans(x, 4, **SEEDED, **options)
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_array_equal(result.centers, expected.centers)
    np.testing.assert_array_equal(result.exemplars(x, 2), expected.exemplars(X, 2))
    sampled = {"sample_size": 90, "random_state": 0}
    assert xclust.metrics.silhouette_score(x, result.labels, **sampled) == pytest.approx(
        metrics.silhouette_score(X, result.labels, **sampled), rel=1e-5
    )


def test_the_estimator_and_the_sweep_take_parts():
    parts = np.split(X, CUTS)
    model, expected = (xclust.KMeans(4, **SEEDED).fit(x).partial_fit(x) for x in (parts, X))
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert model.score(parts) == expected.score(X)
    found, expected = (xclust.sweep_k(x, range(2, 6), metric="correlation", **SEEDED) for x in (parts, X))
    assert found.rows == expected.rows


def test_parts_of_unlike_types_lose_no_digit():
    result = xclust.kmeans([np.float16([[0.5]]), np.array([[2**40 + 1]])], 2, init=[[0], [2**40]])
    assert result.centers.tolist() == [[0.5], [2**40 + 1]]


@pytest.mark.parametrize("stored", [False, True])
def test_rows_are_never_joined(stored, tmp_path, monkeypatch):
    x = np.tile(mixture(1000, 256, 5), (40, 1))
    rows = np.split(x, 50)
    if stored:
        rows = pytest.importorskip("h5py").File(tmp_path / "x.h5", "w").create_dataset("x", data=x)
    stream_in_blocks(monkeypatch, 1 << 17)
    monkeypatch.setattr("xclust._inputs.parts._WINDOW", 1 << 16)
    with xclust.use_kernels("portable"):
        tracemalloc.start()
        try:
            xclust.kmeans(rows, 3, n_init=1, max_iter=1, random_state=0)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < x.nbytes / 2


def test_a_few_rows_cost_one_read_of_each_window():
    shard = Shard(X)
    xclust.kmeans([shard], 4, **SEEDED)
    assert shard.reads == [300]


def spoiled(value):
    parts = np.split(X.copy(), CUTS)
    parts[4][5] = value
    return parts


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (spoiled(np.nan), ValueError, "NaN or infinity in row 5 of part 4"),
        ([X, X[:0], X[:, :5]], ValueError, "row 0 of part 2 of . has 5 columns, but those of part 0 have 6"),
        ([X, X[0]], ValueError, r"part 1 of . has shape \(6,\)"),
        ([X, X.astype(str)], TypeError, "part 1 of . must hold numbers"),
        ([X[:0], X[:0]], ValueError, "has no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_part_is_named(x, error, message, monkeypatch):
    stream_in_blocks(monkeypatch, 6 * 64)
    with pytest.raises(error, match=message):
        xclust.kmeans(x, 2)
    with pytest.raises(error, match=message):
        xclust.metrics.davies_bouldin_score(x, np.arange(300) % 2)


def test_rows_are_standardized_as_they_are_read(monkeypatch):
    mean, scale = np.arange(6.0), np.arange(1.0, 7.0)
    expected = xclust.kmeans(np.float32((X - mean) / scale), 4, **SEEDED)
    stream_in_blocks(monkeypatch, 6 * 64)
    result = xclust.kmeans(Standardized(check_matrix(np.split(X, CUTS)), mean, scale), 4, **SEEDED)
    np.testing.assert_array_equal(result.centers, expected.centers)


@pytest.mark.parametrize("options", [{"train_size": 60}, {"init": "tree"}], ids=["train_size", "tree"])
def test_a_sample_of_parts_is_that_of_the_joined_rows(backend, options):
    x = np.random.default_rng(0).normal(size=(backend.size(1200, rehearsal=120), 4)).astype(np.float32)
    parts = [backend.asarray(part) for part in np.split(x, 4)]
    found, joined = (
        xclust.kmeans(rows, 4, n_init=1, random_state=0, **options) for rows in (parts, backend.asarray(x))
    )
    np.testing.assert_array_equal(backend.to_numpy(found.labels), backend.to_numpy(joined.labels))
