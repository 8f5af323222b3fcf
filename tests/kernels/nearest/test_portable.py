"""The portable search on lopsided rows, and its ways to skip work."""

import numpy as np
import pytest

import xclust
from tests.kmeans.support import assert_nearest, distances, mixture, naive_lloyd
from xclust._backends import to_host
from xclust._backends.held import Panels
from xclust._kernels.nearest.portable import doubts
from xclust._kernels.nearest.portable import search as portable

FILL = 9.97e36  # NetCDF's


@pytest.fixture(autouse=True)
def _portable(backend):
    if backend.kernels != "portable":
        pytest.skip("concerns the portable path")


def lopsided(kind):
    x = mixture(1500, 24, 20, spread=0.5)
    if kind == "a fill value":
        x[::50, 3] = FILL
    elif kind == "two far groups":
        x[::2, 3] += 1e5
    else:  # on both sides of where entries are cut
        x[::15, 3] = np.float32(2) ** np.arange(25, 125)
    return x


@pytest.mark.parametrize("kind", ["a fill value", "two far groups", "every magnitude"])
def test_lopsided_rows_get_exact_labels_from_few_direct_distances(backend, kind, monkeypatch):
    x, k, measured, measure = lopsided(kind), 70, [], doubts.sum_of_squares
    starts = x[: 2 * k].reshape(2, k, -1)

    def counted(differences):
        measured.append(np.prod(differences.shape[:-1]))
        return measure(differences)

    monkeypatch.setattr(doubts, "sum_of_squares", counted)
    monkeypatch.setattr("xclust._backends.standard.DEVICE_TILE", 1 << 16)
    result = xclust.kmeans(backend.asarray(x), k, init=starts, max_iter=3, tol=0)
    centers = backend.to_numpy(result.centers)
    assert_nearest(x, centers, backend.to_numpy(result.labels))
    assert sum(measured) < 0.05 * 4 * 2 * len(x) * k  # of four passes by two replicates


def test_a_fill_value_leaves_only_its_own_rows_in_doubt(backend, monkeypatch):
    x, shares, settle = lopsided("a fill value"), [], portable.settle

    def counted(block, centers, origin, active, found):
        shares.append(np.mean(to_host(found) >= centers.shape[1]))
        settle(block, centers, origin, active, found)

    monkeypatch.setattr(portable, "settle", counted)
    xclust.kmeans(backend.asarray(x), 70, init=x[:70], max_iter=2)
    assert 0.02 <= max(shares) < 0.025


@pytest.mark.parametrize("kind", ["a fill value", "every magnitude"])
def test_the_nearest_few_are_exact_where_entries_are_cut(backend, kind):
    x = lopsided(kind)[:600]
    result = xclust.kmeans(backend.asarray(x), 120, init=x[:120], max_iter=0)
    queries = x[::5] + np.float32(0.25)
    expected = distances(queries, x[:120])
    for count in (3, 119):  # the second reaches centres that are cut
        labels = backend.to_numpy(result.search(backend.asarray(queries), count)[1])
        found = np.take_along_axis(expected, labels, axis=1)
        np.testing.assert_allclose(found, np.sort(expected, axis=1)[:, :count], rtol=1e-5)


@pytest.mark.parametrize(("fill", "metric"), [(0, "euclidean"), (FILL, "euclidean"), (0, "correlation")])
def test_rows_that_keep_their_standing_follow_the_naive_loop(backend, fill, metric, monkeypatch):
    if backend.on_gpu:
        pytest.skip("a GPU scores every centre")
    x, k, screened, screen = mixture(1500, 6, 70, spread=3), 70, [], portable.ProductSearch._screen
    x = np.round(x) if metric == "euclidean" else x  # for ties, which scaled rows would break by rounding
    x[::50, 3] += np.float32(fill)

    def counted(self, ranking, terms, widest, only=None, **options):
        screened.append(terms.shape[0] * len(x) if only is None else only.shape[0])
        return screen(self, ranking, terms, widest, only=only, **options)

    monkeypatch.setattr(portable.ProductSearch, "_screen", counted)
    starts = x[: 2 * k].reshape(2, k, -1)
    result = xclust.kmeans(backend.asarray(x), k, init=starts, metric=metric, tol=0)
    expected = [naive_lloyd(x, start, metric) for start in starts]
    np.testing.assert_allclose(
        backend.to_numpy(result.replicate_centers), [each[1] for each in expected], rtol=1e-6, atol=1e-6
    )
    assert sum(screened) < 0.6 * len(x) * sum(each[3] for each in expected)


@pytest.mark.parametrize("panels", [False, True])
@pytest.mark.parametrize(("d", "k", "budget"), [(5, 9, 0), (5, 70, 0), (70, 40, 1 << 26), (70, 70, 0)])
def test_tiles_side_by_side_follow_the_naive_loop(backend, panels, d, k, budget, monkeypatch):
    if backend.library != "numpy":
        pytest.skip("only NumPy's tiles have threads")
    monkeypatch.setattr("xclust._backends.numpy._in_panels", lambda d: panels)
    monkeypatch.setattr("xclust._backends.numpy.numpy_threads", lambda: 3)
    monkeypatch.setattr("xclust._backends.standard.HOST_TILE", 1 << 13)
    monkeypatch.setattr(portable, "SCORES_BUDGET", budget)
    x = np.round(4 * mixture(2101, d, 30, spread=0.5))
    starts = x[: 2 * k].reshape(2, k, -1)
    result = xclust.kmeans(x, k, init=starts, tol=0)
    expected = [naive_lloyd(x, start)[1] for start in starts]
    np.testing.assert_allclose(result.replicate_centers, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("d", [2, 40])
def test_scratch_stays_small_for_very_many_centres(backend, d, monkeypatch):
    if backend.library != "numpy":
        pytest.skip("only NumPy's rows are in panels")
    monkeypatch.setattr("xclust._backends.standard.HOST_TILE", 1 << 12)
    monkeypatch.setattr("xclust._backends.numpy._in_panels", lambda d: True)
    sizes, product = [], Panels.product

    def measured(self, terms, tile):
        found = product(self, terms, tile)
        sizes.append(found.base.size)
        return found

    monkeypatch.setattr(Panels, "product", measured)
    x = mixture(1100, d, 30)
    result = xclust.kmeans(x, 1000, init=x[:1000], max_iter=1)
    assert_nearest(x, result.centers, result.labels)
    assert max(sizes) <= 8 << 12
