"""Ward's merges, against SciPy's linkage and a merge of one pair at a time."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from tests.kmeans.support import blobs, mixture, same_partition
from xclust._kmeans.merging import ward

pytestmark = pytest.mark.usefixtures("computes_itself")


def one_pair_at_a_time(means, weights, k):
    means, weights, groups = list(means), list(weights), [[i] for i in range(len(means))]
    while len(groups) > k:
        pairs = [(i, j) for j in range(len(groups)) for i in range(j)]
        costs = [((means[i] - means[j]) ** 2).sum() / (1 / weights[i] + 1 / weights[j]) for i, j in pairs]
        i, j = pairs[np.argmin(costs)]
        means[i] = np.average([means[i], means.pop(j)], axis=0, weights=[weights[i], weights[j]])
        weights[i] += weights.pop(j)
        groups[i] += groups.pop(j)
    return np.array(
        [next(n for n, group in enumerate(groups) if i in group) for i in range(sum(map(len, groups)))]
    )


@pytest.mark.parametrize(("d", "k"), [(1, 7), (2, 150), (40, 100)])
def test_rows_merge_as_in_scipy(backend, d, k):
    x = mixture(300, d, 10, dtype=np.float64)
    numbers = ward.ward_numbers(backend.asarray(x), np.ones(300), k)
    assert same_partition(numbers, fcluster(linkage(x, "ward"), k, "maxclust"))


@pytest.mark.parametrize(("scale", "far"), [(1, 0), (1e-100, 0), (1, 1e9), (1e100, 1e109)])
def test_weights_count_at_any_scale_and_far_from_the_origin(backend, scale, far):
    means, weights = mixture(40, 3, 4, dtype=np.float64) * scale, 2.0 ** (np.arange(40) % 9)
    means[::2] += far
    weights[[5, 17]] = 0
    numbers = ward.ward_numbers(backend.asarray(means * weights[:, None]), backend.asarray(weights), 12)
    kept = weights > 0
    np.testing.assert_array_equal(numbers[kept], one_pair_at_a_time(means[kept], weights[kept], 12))
    assert numbers[~kept].tolist() == [0, 0]


def test_problems_merge_together_as_they_do_alone(backend):
    means = np.stack([blobs(range(5), m=6, sd=0.3, dtype=np.float64, seed=seed)[0] for seed in range(3)])
    weights = np.float64([np.ones(30), np.arange(30) % 4, np.arange(30) < 3])
    merged = ward.merge_clusters(backend.asarray(means), weights, 5)
    for own, share, numbers, found in zip(
        means, weights, merged.numbers, backend.to_numpy(merged.means), strict=True
    ):
        kept = share > 0
        np.testing.assert_array_equal(numbers[kept], one_pair_at_a_time(own[kept], share[kept], 5))
        for j in range(numbers.max() + 1):
            np.testing.assert_allclose(found[j], np.average(own, axis=0, weights=share * (numbers == j)))
    assert merged.weights[2].tolist() == [1, 1, 1, 0, 0]


def test_a_light_cluster_does_not_join_heavy_ones_to_each_other(backend, monkeypatch):
    monkeypatch.setattr(ward, "_PATIENCE", 2)  # as hundreds of clusters would exhaust it
    rng = np.random.default_rng(0)
    means, weights = rng.normal(size=(60, 64)), np.exp(6 * rng.normal(size=60))

    def added(numbers):
        centers = np.array([np.average(means, 0, weights * (numbers == j)) for j in range(30)])
        return weights @ ((means - centers[numbers]) ** 2).sum(axis=1)

    numbers = ward.ward_numbers(backend.asarray(means * weights[:, None]), weights, 30)
    assert added(numbers) < 1.1 * added(one_pair_at_a_time(means, weights, 30))


@pytest.mark.parametrize("hub", [False, True])
def test_ties_and_hubs_take_few_rounds(monkeypatch, hub):
    """All pairs of one-hot rows tie, and a light cluster amid them is everyone's partner."""
    weights, rounds, join = np.r_[np.geomspace(1, 1e12, 400) if hub else np.ones(400)], [], ward._join
    monkeypatch.setattr(ward, "_join", lambda *arguments: rounds.append(1) or join(*arguments))
    numbers = ward.ward_numbers(np.eye(400) * weights[:, None], weights, 200)
    assert set(numbers) == set(range(200))
    assert len(rounds) <= (50 if hub else 1)
