"""The merges that make room for a batch, beside Ward's method as its definition has it."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import xclust
from xclust._backends import to_host
from xclust._kmeans.estimator import room
from xclust._kmeans.estimator.floors import Costs

pytestmark = pytest.mark.usefixtures("computes_itself")


def by_definition(means, weights, k):
    means, weights, homes = means.copy(), weights.copy(), np.arange(len(weights))
    while len(live := np.flatnonzero(weights)) > k:
        costs = ward_costs(means[live], weights[live])
        pair = np.sort(live[[*np.unravel_index(costs.argmin(), costs.shape)]])
        means[pair[0]] = np.average(means[pair], 0, weights[pair])
        weights[pair], homes[homes == pair[1]] = (weights[pair].sum(), 0), pair[0]
    return homes


def ward_costs(means, weights):
    costs = cdist(means, means, "sqeuclidean") / np.add.outer(1 / weights, 1 / weights)
    np.fill_diagonal(costs, np.inf)
    return costs


def problem(kind, m):
    rng = np.random.default_rng(m)
    means, weights = rng.normal(size=(m, 5)) + 1e4, np.exp(2 * rng.normal(size=m))
    if kind == "far":
        means[3] = 1e13
    elif kind == "remote":  # too far for the grid of the floors, but not for that of the table
        means[3] += 3e3
    elif kind == "light":
        weights[5] = 1e-60
    weights[::17] = 0
    return means, weights


@pytest.mark.parametrize(("m", "merges"), [(60, 40), (1000, 8)])
@pytest.mark.parametrize("kind", ["tidy", "long", "remote", "far", "light"])
def test_groups_are_those_of_merging_the_cheapest_pair_in_turn(backend, monkeypatch, kind, m, merges):
    means, weights = problem(kind, m)
    live = weights > 0
    if kind == "tidy":
        monkeypatch.delattr(room, "merge_clusters")  # the table must settle it
    if kind == "long":
        monkeypatch.setattr(room, "_LARGEST_TABLE", 50)
    groups = room.ward_groups(
        backend.asarray(means), weights, live.sum() - merges, np.full(m - merges, np.nan)
    )
    expected = by_definition(means, weights, live.sum() - merges)
    np.testing.assert_array_equal(groups[live], np.unique(expected[live], return_inverse=True)[1])


def test_a_light_cluster_that_is_cheap_for_all_does_not_hide_the_next_merge(backend):
    line = np.r_[0.0, np.arange(1000.0) + 1]
    line[-1] -= 0.5
    weights = np.r_[1e-8, np.ones(1000)]
    groups = room.ward_groups(backend.asarray(line[:, None]), weights, 999, np.full(1000, np.nan))
    assert groups.tolist() == [0, *range(999), 998]


@pytest.mark.parametrize("far", [0, 300])
def test_floors_are_close_under_the_cheapest_merges_with_heavier_clusters(backend, far):
    rng = np.random.default_rng(0)
    means, weights = rng.normal(size=(800, 20)), rng.uniform(0.1, 1, 800)
    means[3] += far
    found, costs = Costs(backend.asarray(means), weights, 700), ward_costs(means, weights)[:, :700]
    some = np.arange(0, 800, 7)
    assert (costs[some, found.partners(some)[0]] < 1.02 * costs[some].min(axis=1)).all()
    owned = np.where(weights[:700, None] < weights[:700], costs[:700], np.inf).min(axis=1)
    floors = found.floors(np.full(700, np.nan), 0)
    assert ((0.9 * owned <= floors) & (floors <= owned)).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_kept_floors_stay_floors_and_spare_most_pairs(backend, monkeypatch, metric):
    rng, unknown, homes = np.random.default_rng(0), [], room._homes

    def checked(means, weights, merges, known):
        found, floors = homes(means, weights, merges, known)
        costs = ward_costs(to_host(means)[: len(known)], weights[: len(known)])
        assert (np.minimum.outer(floors, floors) <= costs).all()
        unknown.append(np.isnan(known).mean())
        return found, floors

    monkeypatch.setattr(room, "_homes", checked)
    model = xclust.KMeans(1000, metric=metric)
    model.cluster_centers_ = backend.asarray(rng.normal(size=(1000, 6)))
    model.counts_ = backend.asarray(rng.uniform(1, 3, 1000))
    for batch in range(6):
        model.partial_fit(backend.asarray(rng.normal(size=(14, 6)) * 2))
        if batch % 2:
            model.counts_ = model.counts_ * backend.asarray(rng.uniform(0.3, 1.2, 1000))
    assert len(unknown) == 6
    assert max(unknown[1:]) < 0.05


@pytest.mark.parametrize("place", [0, -1], ids=["old", "piece"])
def test_a_light_cluster_amid_the_others_lists_few_of_them(monkeypatch, place):
    rng, tabled, by_table = np.random.default_rng(0), [], room._by_table
    means, weights = rng.normal(size=(1002, 32)), np.full(1002, 20.0)
    means[place], weights[place] = 0, 1  # cheaper for every cluster than any other merge
    monkeypatch.setattr(room, "_by_table", lambda *job: tabled.append(len(job[1])) or by_table(*job))
    groups = room.ward_groups(means, weights, 1000, np.full(1000, np.nan))
    expected = by_definition(means, weights, 1000)
    np.testing.assert_array_equal(groups, np.unique(expected, return_inverse=True)[1])
    assert sum(tabled) < 150
