"""`kmeans_batch`: each problem as if alone."""

import numpy as np
import pytest

import xclust
from tests.kmeans.support import assert_nearest, blobs, mixture, naive_lloyd, same_partition

FIELDS = ("labels", "centers", "sizes", "inertia", "n_iter", "converged")


def ragged(n, d, scales=(1e-6, 1, 1e6, 3)):
    """Problems of unequal scale, offset and length, with NaN in the padding; and the mask."""
    x = np.stack([(mixture(n, d, 4, seed) + 5 * seed) * np.float32(s) for seed, s in enumerate(scales)])
    mask = np.random.default_rng(0).random(x.shape[:2]) < np.linspace(0.5, 1, len(x))[:, None]
    x[~mask] = np.nan
    return x, mask


def on_host(backend, batch):
    return [backend.to_numpy(getattr(batch, name)) for name in FIELDS]


@pytest.mark.parametrize(("metric", "d"), [("euclidean", 5), ("cosine", 33)])
def test_from_the_same_starts_each_problem_is_kmeans_on_its_real_rows(backend, metric, d):
    x, mask = ragged(70, d)
    weights = np.where(mask, np.random.default_rng(1).integers(1, 4, mask.shape), np.nan).astype(np.float32)
    weights[1] *= 1e20
    weights[3, 7] = 1e-9  # whose sums need another limb
    starts = np.stack([rows[real][:4] for rows, real in zip(x, mask, strict=True)])
    starts[2, 3] *= -9  # a cluster to refill
    transposed = backend.asarray(x.mT.copy()).mT
    options = {"metric": metric, "tol": 3e-2}
    batch = xclust.kmeans_batch(
        transposed, 4, mask=backend.asarray(mask), init=starts, sample_weight=weights, **options
    )
    labels, centers, sizes, inertia, n_iter, converged = on_host(backend, batch)
    assert (labels[~mask] == -1).all()
    assert len(set(n_iter)) > 1
    for problem, real in enumerate(mask):
        with xclust.use_kernels("portable"):
            alone = xclust.kmeans(
                x[problem, real], 4, init=starts[problem], sample_weight=weights[problem, real], **options
            )
        np.testing.assert_array_equal(labels[problem, real], alone.labels)
        np.testing.assert_allclose(centers[problem], alone.centers, rtol=2e-7)
        np.testing.assert_allclose(inertia[problem], alone.inertia, rtol=1e-6)
        np.testing.assert_array_equal(sizes[problem], alone.sizes)
        assert (n_iter[problem], converged[problem]) == (alone.n_iter, alone.converged)
    np.testing.assert_array_equal(backend.to_numpy(batch.predict(transposed, mask)), labels)


@pytest.mark.unrehearsed("the test above has the same kernels")
@pytest.mark.parametrize(("n", "d", "k"), [(150, 40, 5), (700, 3, 210)])
def test_agrees_with_a_naive_float64_lloyd(backend, n, d, k):
    x = np.stack([mixture(n, d, 3, seed) for seed in range(3)])
    batch = xclust.kmeans_batch(backend.asarray(x), k, init=x[:, :k], tol=0, max_iter=4)
    labels, _, _, inertia, n_iter, _ = on_host(backend, batch)
    for problem, rows in enumerate(x):
        expected = naive_lloyd(rows, rows[:k], max_iter=4)
        np.testing.assert_array_equal(labels[problem], expected[0])
        assert (inertia[problem], n_iter[problem]) == (pytest.approx(expected[2], rel=1e-6), expected[3])


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_a_seed_gives_one_answer_whatever_problems_follow(backend, init):
    x, mask = ragged(70, 5)
    x[1] = blobs([0, 1, 2, 3, 9], m=14, sd=1e-5, d=5)[0]  # too tight for the lattice
    options = {"init": init, "n_init": 2, "max_iter": 2, "random_state": 3}
    few, every = (
        on_host(backend, xclust.kmeans_batch(backend.asarray(x[:b]), 4, mask=mask[:b], **options))
        for b in (2, 4)
    )
    for first, whole in zip(few, every, strict=True):
        np.testing.assert_array_equal(first, whole[:2])
    with xclust.use_kernels("portable"):
        np.testing.assert_array_equal(every[0], xclust.kmeans_batch(x, 4, mask=mask, **options).labels)


@pytest.mark.unrehearsed("takes thousands of rows")
def test_seeding_from_samples_finds_small_and_tight_clusters(backend):
    x, planted = blobs([0, 100, 50, 200], m=1500, sd=1e-3, d=2)
    keep = np.flatnonzero((planted != 2) | (np.arange(6000) % 1500 < 1))
    mask = np.ones((6, len(keep)), bool)
    mask[0] = np.arange(len(keep)) % 10 == 0
    batch = xclust.kmeans_batch(
        backend.asarray(np.stack([x[keep]] * 6)), 4, mask=mask, max_iter=0, random_state=0
    )
    for labels, real in zip(backend.to_numpy(batch.labels), mask, strict=True):
        assert same_partition(labels[real], planted[keep][real])


def test_each_problem_keeps_its_best_replicate():
    x = np.stack([mixture(60, 2, 9, seed, spread=4) for seed in range(8)])
    one, five = (xclust.kmeans_batch(x, 6, init="random", n_init=n, random_state=0) for n in (1, 5))
    assert (five.inertia <= one.inertia).all()
    assert (five.inertia < one.inertia).any()
    for rows, centers, labels, inertia in zip(x, five.centers, five.labels, five.inertia, strict=True):
        assert_nearest(rows, centers, labels)
        assert inertia == pytest.approx(np.sum((np.float64(rows) - centers[labels]) ** 2))


@pytest.mark.parametrize(("metric", "init"), [("euclidean", "k-means++"), ("cosine", "random")])
def test_problems_with_too_few_rows_get_finite_centres_and_one_warning(backend, metric, init):
    d = 5 if metric == "euclidean" else 33
    x = np.stack([mixture(6, d, 1, seed) for seed in range(4)])
    x[2] = x[2, [0, 1] * 3]
    mask = np.arange(6) < np.array([0, 3, 6, 6])[:, None]
    x[~mask] = np.inf
    with pytest.warns(UserWarning, match="empty clusters") as caught:
        batch = xclust.kmeans_batch(
            backend.asarray(x), 4, mask=mask, metric=metric, init=init, random_state=0
        )
    _, centers, sizes, inertia, _, converged = on_host(backend, batch)
    assert len(caught) == 1
    assert np.count_nonzero(sizes, axis=1).tolist() == [0, 3, 2, 4]
    assert np.isfinite(centers).all()
    assert converged.all()
    np.testing.assert_allclose(inertia[:3], 0, atol=1e-12)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("n", [0, 2])
def test_fewer_rows_than_clusters_in_the_shape_itself(n, init):
    with pytest.warns(UserWarning, match="empty clusters"):
        batch = xclust.kmeans_batch(np.arange(2.0 * n).reshape(2, n, 1), 3, init=init)
    assert batch.labels.shape == batch.predict(np.ones((2, n, 1))).shape == (2, n)
    assert np.count_nonzero(batch.sizes, axis=1).tolist() == [n, n]


def test_a_value_that_is_not_finite_is_named_by_its_problem_and_row(backend):
    x, mask = ragged(70, 5)
    mask[2, :4], x[2, 3, 1] = [False, False, False, True], -np.inf
    with pytest.raises(ValueError, match="NaN or infinity in row 3 of problem 2"):
        xclust.kmeans_batch(backend.asarray(x), 2, mask=mask)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": np.ones((4, 2))}, r"shape \(B, n, d\).*use kmeans"),
        ({"mask": np.ones((4, 2), bool)}, r"mask must have shape \(2, 4\)"),
        ({"mask": np.full((2, 4), -np.inf)}, "mask has values other than 0 and 1"),
        ({"init": np.ones((2, 3))}, r"init must have shape .*\(2, 2, 3\)"),
        ({"init": np.full((2, 2, 3), np.nan)}, "init has NaN"),
        ({"metric": "cityblock"}, "metric must be one of"),
        ({"x": np.zeros((2, 4, 3)), "metric": "cosine"}, "row 0 of problem 0 of x has zero length"),
        ({"sample_weight": [[1] * 4, [1, 1, -2, 1]]}, "-2.0 in row 2 of problem 1"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        xclust.kmeans_batch(**{"x": np.ones((2, 4, 3)), "n_clusters": 2} | options)
