"""Narrow rows on a CPU, scored in whole numbers of one step."""

import numpy as np
import pytest

import xclust
from tests.kmeans.support import distances, naive_lloyd

pytest.importorskip("numba")

from xclust._kernels.nearest.cpu import search as cpu
from xclust._kernels.nearest.cpu.common_step import reaches_for


@pytest.mark.parametrize(("d", "k"), [(1, 3), (3, 13), (7, 70), (8, 250), (31, 101)])
@pytest.mark.parametrize("beyond", ["nothing", "rows", "a centre"])
def test_labels_are_exact_beside_boundaries_and_at_the_end_of_the_reach(d, k, beyond, monkeypatch):
    monkeypatch.setattr(cpu, "reaches_for", lambda *job: np.array([1 + 1e-9]))
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(k, d))
    centers /= np.linalg.norm(centers, axis=1).max() * 1.1
    centers[1:3] = np.outer([1, -1], centers[1] / np.linalg.norm(centers[1]))  # the least and greatest scores
    centers[2] *= 1.05 if beyond == "a centre" else 1
    own = rng.integers(k, size=1500)
    neighbour = np.argsort(distances(centers[own], centers), axis=1)[:, 1]
    share = 0.5 + rng.choice([-1, 1], (len(own), 1)) * 10 ** rng.uniform(-9, -1, (len(own), 1))
    x = np.vstack([centers, share * centers[own] + (1 - share) * centers[neighbour]])
    x[::40] *= 5 if beyond == "rows" else 1
    padded = np.vstack([x, np.zeros((2 * len(x), d))])  # the origin is then 0
    with xclust.use_kernels("fused"):
        labels = xclust.kmeans(padded, k, init=centers, max_iter=0).labels
    np.testing.assert_array_equal(labels[: len(x)], distances(x, centers).argmin(axis=1))


def test_problems_with_and_without_a_common_step_follow_the_naive_loop(monkeypatch):
    x, chosen = np.random.default_rng(0).normal(size=(4, 4101, 8)), []
    x[1] *= 1e-9
    x[2, 7] = 1e6  # a row and a centre beyond reach
    x[3, ::2] += 1e4  # too coarse
    monkeypatch.setattr(cpu, "reaches_for", lambda *job: chosen.append(reaches_for(*job)) or chosen[-1])
    with xclust.use_kernels("fused"):
        batch = xclust.kmeans_batch(x, 150, init=x[:, :150], max_iter=8, tol=0)
    assert sorted(np.concatenate(chosen) > 0) == [False, True, True, True]
    for rows, labels in zip(x, batch.labels, strict=True):
        np.testing.assert_array_equal(labels, naive_lloyd(rows, rows[:150], max_iter=8)[0])
