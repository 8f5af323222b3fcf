import numpy as np
import pytest

from tests.metrics import definitions
from xclust import metrics
from xclust._kernels.pairs import portable

# Clusters that end on, before and after the edge of every path's tiles, or span several tiles.
LAYOUTS = {
    "edges": [64, 63, 1, 1, 63, 1, 191, 128, 1, 70],
    "spanning": [3, 1100, 40],
    "tiny": [1, 2, 3] * 100,
}


def rows_in_clusters(sizes, d, dtype):
    rng = np.random.default_rng(d)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return (rng.normal(size=(len(labels), d)) + rng.normal(size=(len(sizes), d))[labels]).astype(
        dtype
    ), labels


def assert_matches_direct_differences(backend, x, labels, metric):
    close = 1e-9 if x.dtype == np.float64 else 1e-5
    rows = backend.asarray(x)
    found = backend.to_numpy(metrics.silhouette_samples(rows, labels, metric=metric))
    np.testing.assert_allclose(found, definitions.silhouettes(x, labels, metric), rtol=0, atol=close)
    every, same = definitions.distances(x, metric), labels[:, None] == labels
    expected = every[~same].min() / every[same].max()
    assert metrics.dunn_score(rows, labels, metric=metric) == pytest.approx(expected, rel=close, abs=0)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("metric", "dtype", "d"),
    [
        ("euclidean", "float64", 3),
        ("sqeuclidean", "float64", 40),
        ("euclidean", "float32", 33),
        ("cityblock", "float32", 4),
        ("cosine", "float32", 17),
    ],
)
def test_clusters_across_tile_edges(backend, layout, metric, dtype, d):
    sizes = [
        min(size, backend.size(size, rehearsal=270))
        for size in LAYOUTS[layout][: backend.size(300, rehearsal=90)]
    ]  # still three tiles
    assert_matches_direct_differences(backend, *rows_in_clusters(sizes, d, dtype), metric)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_several_tiles_with_a_near_duplicate_between_them(backend, metric):
    x, labels = rows_in_clusters([64, 70, 1, 62], 34, "float32")
    x[labels == 3] += 1
    x[labels == 2] = x[labels == 0][0] + np.float32(1e-4)
    assert_matches_direct_differences(backend, x, labels, metric)


@pytest.mark.slow
@pytest.mark.parametrize("d", [129, 4097])
def test_wide_rows(backend, d):
    x, labels = rows_in_clusters([70, 30, 40] if d < 1000 or backend.on_real_gpu else [9, 5, 4], d, "float32")
    assert_matches_direct_differences(backend, x, labels, "euclidean")


@pytest.mark.slow
def test_tight_clusters_at_the_edge_of_what_products_can_settle(backend):
    x, labels = rows_in_clusters([256, 256, 256], 96, "float32")
    x += np.float32([-2.2, 0, 2.2])[labels, None]
    assert_matches_direct_differences(backend, x, labels, "sqeuclidean")


@pytest.mark.slow
def test_same_bits_again_and_with_any_number_of_threads(backend, monkeypatch):
    x, labels = rows_in_clusters([700, 300, 200], 20 if backend.has_float64 else 2, "float32")
    rows = backend.asarray(x)
    first = backend.to_numpy(metrics.silhouette_samples(rows, labels))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    np.testing.assert_array_equal(backend.to_numpy(metrics.silhouette_samples(rows, labels)), first)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_huge_value_in_many_rows_of_one_column(backend, dtype):
    x, labels = rows_in_clusters([backend.size(300, rehearsal=70)] * 2, 32, dtype)
    x[::3, 5] = -9999
    x[3] = x[0] + 1e-4
    assert_matches_direct_differences(backend, x, labels, "euclidean")


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine"])
def test_roundings_that_do_not_cancel(backend, metric):
    """Rows of two values add one term again and again, so a float32 sum errs in one direction."""
    rng = np.random.default_rng(0)
    labels, d = np.arange(60) % 3, backend.size(1500, rehearsal=130)
    x = np.float32(0.7) * ((rng.random((3, d)) < 0.5)[labels] ^ (rng.random((60, d)) < 0.17))
    assert_matches_direct_differences(backend, x, labels, metric)


def test_a_fill_value_sends_few_pairs_to_direct_differences(backend, monkeypatch):
    if backend.kernels != "portable" or not backend.has_float64:
        pytest.skip("concerns the portable path's products")
    x, labels = rows_in_clusters([200, 200], 32, "float32")
    x[::50, 3], redone, pick = 9.97e36, [], portable.pick
    monkeypatch.setattr(portable, "pick", lambda rows, at: redone.append(at.shape[0]) or pick(rows, at))
    assert_matches_direct_differences(backend, x, labels, "euclidean")
    assert 0 < sum(redone) < 0.05 * len(x) ** 2
