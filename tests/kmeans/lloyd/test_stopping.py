"""When a fit ends: not early for a far value, and not never for rounding."""

import numpy as np
import pytest

import xclust


def groups_with(far):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 8))[rng.integers(30, size=3000)] * 3 + rng.normal(size=(3000, 8))
    x[far, 3] += 99999
    return x.astype(np.float32)


@pytest.mark.parametrize("far", [slice(1), slice(0, None, 2)], ids=["one cell", "half the rows"])
def test_far_values_do_not_end_a_fit(backend, far):
    x = groups_with(far)[: backend.size(3000, rehearsal=600)]
    rows, starts = backend.asarray(x), x[:31]
    whole = xclust.kmeans(rows, 31, init=starts, tol=0)
    usual = xclust.kmeans(rows, 31, init=starts)
    batch = xclust.kmeans_batch(rows[None, ...], 31, init=starts[None])
    assert usual.converged
    assert usual.inertia == pytest.approx(whole.inertia, rel=1e-3)
    assert backend.to_numpy(batch.n_iter).tolist() == [usual.n_iter]


@pytest.mark.parametrize("options", [{"metric": "cityblock"}, {"sample_weight": np.arange(3000) % 7 + 1}])
def test_nor_with_weights_or_medians(options):
    x = groups_with(slice(1))
    whole, usual = (xclust.kmeans(x, 31, init=x[:31], tol=tol, **options) for tol in (0, 1e-4))
    assert usual.inertia == pytest.approx(whole.inertia, rel=1e-3)


@pytest.mark.parametrize("tol", [0, 1e-4])
def test_copies_of_a_row_stop_trading_clusters(backend, tol):
    x = backend.asarray(np.tile(np.random.default_rng(1).normal(size=70), (3, 1)))
    result = xclust.kmeans(x, 2, pinned=[0, 1, -1], sample_weight=[1, 1, 2], tol=tol, n_init=1)
    assert result.converged
    assert result.n_iter < 10


def test_rounding_adds_no_iteration_to_a_batch_or_a_lone_fit(backend):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(6, 6, 70)).astype(np.float32), 10 ** rng.uniform(-3, 3, (6, 6))
    options = {"n_clusters": 6, "metric": "cosine", "tol": 0}  # every row is its own centre from the start
    batch = xclust.kmeans_batch(backend.asarray(x), init=x, sample_weight=weights, **options)
    alone = [
        xclust.kmeans(backend.asarray(rows), init=rows, sample_weight=own, **options).n_iter
        for rows, own in zip(x, weights, strict=True)
    ]
    assert backend.to_numpy(batch.n_iter).tolist() == alone == [1] * 6
