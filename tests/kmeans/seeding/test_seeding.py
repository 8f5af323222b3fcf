"""Starting centres: rows of the data, drawn with the right chances, as good as scikit-learn's."""

import numpy as np
import pytest
from scipy.stats import chisquare
from sklearn.cluster import kmeans_plusplus

from tests.kmeans.support import blobs, distances, mixture
from xclust._backends import as_array, to_host
from xclust._kernels.seeds.lattice import Round
from xclust._kernels.seeds.portable import _take_turns
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.rows.distances import distance_named
from xclust._kmeans.rows.opening import open_rows
from xclust._kmeans.seeding import plus_plus as seeding
from xclust._kmeans.seeding.random_rows import random_starts


def starts(x, k, replicates, init="k-means++", weights=None, metric="euclidean"):
    shared, in_turn = np.random.default_rng(0).spawn(2)
    with open_rows(as_array(x), distance_named(metric), effort=1, weights=weights) as rows:
        if init == "random":
            return to_host(random_starts(rows, k, replicates, in_turn))
        return to_host(seeding.plus_plus_starts(Assigner(rows), k, replicates, in_turn, shared))


@pytest.fixture(params=["all rows", "a sample"])
def _both_sizes(request, monkeypatch):
    """Small data on each side of the switch to a sample."""
    if request.param == "a sample":
        monkeypatch.setattr(seeding, "LEAST_SAMPLE", 64)
        monkeypatch.setattr(seeding, "_SAMPLE_PER_CENTER", 4)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_as_many_centres_as_weighted_rows_takes_each_once(backend, init, metric):
    x, weights = np.arange(60, dtype=np.float32)[:, None] ** 2, np.arange(60.0) % 3
    found = starts(backend.asarray(x), 40, 2, init, weights, metric)
    np.testing.assert_array_equal(np.sort(found, axis=1), [x[weights > 0]] * 2)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_the_first_centre_is_drawn_in_proportion_to_weight(backend, init):
    weights = np.array([1.0, 0, 2, 5, 2])
    found = starts(backend.asarray(np.arange(5, dtype=np.float32)[:, None]), 1, 1000, init, weights)
    counts = np.bincount(found.astype(int).ravel())
    assert counts[1] == 0
    assert chisquare(counts[weights > 0], 100 * weights[weights > 0]).pvalue > 1e-3


@pytest.mark.usefixtures("_both_sizes")
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_each_separate_cluster_gets_one_centre(backend, metric):
    x, planted = blobs(100 * np.arange(20), m=25, d=3)
    for start in starts(backend.asarray(x), 20, 2, metric=metric):
        gaps = distances(start, x)
        assert not gaps.min(axis=1).any()
        assert sorted(planted[gaps.argmin(axis=1)]) == list(range(20))


@pytest.mark.usefixtures("_both_sizes")
def test_remote_rows_count_only_if_they_have_weight(backend):
    x, weights = mixture(600, 2, 1), np.ones(600)
    x[[100, 200]], weights[200] = [[1e4, 0], [0, 1e6]], 0
    for start in starts(backend.asarray(x), 2, 3, weights=weights):
        assert start.max() == 1e4


def test_a_sample_keeps_the_weight_of_each_part_of_the_data():
    rng = np.random.default_rng(0)
    weights, importance = rng.random(50_000), rng.random(50_000) + np.linspace(0.2, 3, 50_000)
    with open_rows(np.ones((50_000, 1)), distance_named("euclidean"), effort=1) as rows:
        sampled = seeding._sample(rows.shards, weights, importance, 10_000, rng)
    assert np.count_nonzero(sampled) <= 10_000
    np.testing.assert_allclose(sampled.reshape(2, -1).sum(1), weights.reshape(2, -1).sum(1), rtol=0.03)


@pytest.mark.parametrize("finalists", [0, 2])
def test_places_take_turns_as_a_plain_loop_would(backend, finalists):
    if not backend.has_float64:
        pytest.skip("such a device seeds on the host")
    rng = np.random.default_rng(0)
    points, weights = rng.integers(6, size=(80, 2)), rng.integers(3, size=80) * 1.0  # so that gains tie
    drawn, squares = rng.integers(80, size=(3, 20)), distances(points, points).round()
    closest = squares[rng.integers(80, size=(3, 4))].min(axis=1)
    slots, lowered = _take_turns(
        Round(4, 5, 4, finalists), weights, backend.asarray(closest), backend.asarray(squares[drawn])
    )
    for offers, costs, found, left in zip(
        squares[drawn], closest, to_host(slots), to_host(lowered), strict=True
    ):
        pool = (
            np.argsort(np.minimum(offers, costs) @ weights, kind="stable")[:10]
            if finalists
            else np.arange(20)
        )
        for place in range(5):
            rivals = pool[place::5]
            assert found[place] == rivals[(np.minimum(offers[rivals], costs) @ weights).argmin()]
            costs = np.minimum(costs, offers[found[place]])
        np.testing.assert_array_equal(left, costs)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "k"), [(2000, 30), (3000, 200), (12_000, 60)])
def test_starts_are_as_good_as_scikit_learns(n, k):
    x = mixture(n, 8, 2 * k, spread=3)
    ours = [distances(x, start).min(axis=1).sum() for start in starts(x, k, 8)]
    theirs = [distances(x, kmeans_plusplus(x, k, random_state=s)[0]).min(axis=1).sum() for s in range(8)]
    assert np.mean(ours) < 1.05 * np.mean(theirs)  # random rows cost a quarter more, or worse
