"""Bounds on size where rows must go far from their nearest centres, or all want the same ones."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import softmax

import xclust
from xclust._inputs.sparse import SparseRows, canonical
from xclust._kmeans.constraints.sizes import assigner, clearing, newton, search, shares
from xclust._kmeans.constraints.sizes.copies import fingerprints
from xclust._kmeans.constraints.sizes.market import Limits, Market, Offers
from xclust._kmeans.constraints.sizes.probes import probe

pytestmark = pytest.mark.filterwarnings("ignore:.*clusters are empty")
KINDS = {
    "groups": lambda rng, n: (
        30 * rng.normal(size=(20, 8))[rng.integers(20, size=n)] + rng.normal(size=(n, 8))
    ),
    "half zero": lambda rng, n: rng.normal(size=(n, 6)) * (np.arange(n) % 2)[:, None],
    "heavy tails": lambda rng, n: rng.lognormal(size=(n, 3)),
    "one column": lambda rng, n: rng.normal(size=(n, 1)),
    "one-hot": lambda rng, n: np.eye(30)[rng.integers(30, size=n)],
    "whole numbers": lambda rng, n: np.round(rng.normal(size=(n, 2))),
}


def rows_of(kind, n):
    return KINDS[kind](np.random.default_rng(0), n)


def assert_best(x, centers, labels, least, most):
    """Against SciPy's matching of rows to seats, of which each cluster's first `least` must be filled."""
    costs, sizes = cdist(x, centers, "sqeuclidean"), np.bincount(labels, minlength=len(centers))
    assert least <= sizes.min() <= sizes.max() <= most
    seats = np.arange(most * len(centers))
    vacant = np.tile(np.where(seats % most < least, np.inf, 0), (len(seats) - len(x), 1))
    table = np.vstack([costs[:, seats // most], vacant])
    best = table[linear_sum_assignment(table)].sum()
    assert costs[np.arange(len(x)), labels].sum() <= best * (1 + 1e-5) + 1e-20


@pytest.fixture
def as_if_large(monkeypatch):
    """Few offers for each row, probes, passes that only improve, sampled stages, and sparse slopes."""
    monkeypatch.setattr(search, "_WHOLE_TABLE", 0)
    monkeypatch.setattr(search, "_CHEAP_OFFERS", 0)
    monkeypatch.setattr(search, "_MANY_CLUSTERS", 0)
    monkeypatch.setattr(assigner, "ALWAYS_BEST", 0)
    monkeypatch.setattr(shares, "_DENSE_CLUSTERS", 0)
    monkeypatch.setattr(clearing, "_ENOUGH", 4)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_labels_are_the_best_for_their_centres(kind, large, request):
    if large:
        request.getfixturevalue("as_if_large")
    x = rows_of(kind, 300)
    for least, most in [(15, 15), (11, 22)]:
        fit = xclust.kmeans(x, 20, size_min=least, size_max=most, n_init=1, max_iter=2, random_state=0)
        assert_best(x, fit.centers, fit.labels, least, most)


@pytest.mark.parametrize("k", [8, 100])
def test_one_column_is_cut_in_order(k):
    x = rows_of("one column", 20_000)
    fit = xclust.kmeans(x, k, size_max=len(x) // k, n_init=1, max_iter=1, random_state=0)
    best = ((np.sort(x[:, 0]) - np.repeat(np.sort(fit.centers[:, 0]), len(x) // k)) ** 2).sum()
    assert fit.inertia == pytest.approx(best, rel=1e-5)


def test_far_rows_do_not_blur_the_others():
    x = np.vstack([rows_of("heavy tails", 90), np.full((10, 3), 1e9) * np.arange(1, 11)[:, None]])
    starts = np.vstack([x[:9], x[-1:]])
    fit = xclust.kmeans(x, 10, init=starts, size_max=10, max_iter=0)
    assert_best(x[:90], starts[:9], fit.labels[:90], 10, 10)


@pytest.mark.parametrize("kind", KINDS)
def test_each_pass_takes_few_steps(kind, monkeypatch):
    steps = []
    monkeypatch.setattr(shares, "newton_step", lambda *job: steps.append(1) or newton.newton_step(*job))
    fit = xclust.kmeans(rows_of(kind, 10_000), 50, size_max=200, n_init=1, max_iter=3, random_state=0)
    assert 0 < len(steps) < 150 * (fit.n_iter + 1)


@pytest.mark.parametrize("kind", ["half zero", "one-hot"])
def test_ties_fall_alike_on_every_backend(backend, kind, monkeypatch):
    x, solve = np.float32(rows_of(kind, 90)), newton._solve
    options = {"size_min": 7, "size_max": 8, "n_init": 1, "max_iter": 2, "random_state": 0}
    labels = backend.to_numpy(xclust.kmeans(backend.asarray(x), 12, **options).labels)
    noise = np.random.default_rng(0)  # as from another BLAS
    monkeypatch.setattr(newton, "_solve", lambda *job: solve(*job) * noise.normal(1, 1e-14, len(job[2])))
    with xclust.use_kernels("portable"):
        np.testing.assert_array_equal(labels, xclust.kmeans(x, 12, **options).labels)


def test_probes_reach_every_cluster_that_is_too_cheap():
    n, k = 400, 40
    rows, ones, sizes = np.arange(n, dtype=np.int32), np.ones(n, np.int32), np.full(k, n // k)
    market = Market(ones, Offers(rows, rows % k, np.zeros(n), ones), np.zeros(k), Limits(sizes, sizes))

    def costs(rows, clusters):
        return (rows % k != clusters) * 1.0

    assert not probe(market, costs)
    market.prices = -2.0 * (np.arange(k) < 10)
    assert probe(market, costs)
    assert set(market.offers.clusters[market.offers.taken == 0]) == set(range(10))
    assert market.offers.taken.sum() == n
    assert market.gap() > 0


@pytest.mark.usefixtures("as_if_large")
def test_a_pass_gains_although_prices_have_sunk(monkeypatch):
    x, k, improve, gains = rows_of("heavy tails", 600), 30, search.improve, []
    monkeypatch.setattr(search, "_RANDOM_PER_STRAY", 0)
    monkeypatch.setattr(search, "_MANY_CLUSTERS", k + 1)

    def also_from_sunk_prices(scanner, listed, start, limits, aim):
        found = improve(scanner, listed, start, limits, aim)
        if aim.proof and start.leads.any():
            costs = cdist(x[listed], scanner.centers, "sqeuclidean")
            sunk = start._replace(prices=start.prices - 1e3 * (np.arange(k) < 3))
            rough = improve(scanner, listed, sunk, limits, aim._replace(proof=False))
            before, best, got = (np.choose(each.labels, costs.T).sum() for each in (start, found, rough))
            gains.append((before - got) / (before - best))
        return found

    monkeypatch.setattr(assigner, "improve", also_from_sunk_prices)
    xclust.kmeans(x, k, size_max=20, init=x[:k], max_iter=3)
    assert gains[-1] > 0.5


def whole_table(n, k):
    """A market with equal sizes and dearer late clusters, and its costs."""
    costs, sizes = np.random.default_rng(0).normal(size=(n, k)) + 2 * np.arange(k) / k, np.full(k, n // k)
    rows, clusters = np.int32(np.divmod(np.arange(n * k), k))
    offers = Offers(rows, clusters, costs.ravel(), np.int32(rows % k == clusters))
    return Market(np.ones(n, np.intp), offers, np.zeros(k), Limits(sizes, sizes)), costs


def test_a_sample_of_the_shared_rows_gives_their_prices():
    market, costs = whole_table(40_000, 4)
    part = clearing._narrowed(market, np.arange(costs.size), 500)[0]
    assert len(part.copies) < len(costs) / 5
    prices = shares.Shares(part, 0.3).balance(0.5, patience=3)
    np.testing.assert_allclose(softmax(-(costs + prices) / 0.3, axis=1).sum(axis=0), 10_000, rtol=0.08)


def test_a_sample_leaves_each_cluster_its_rows_although_all_want_one():
    market, _ = whole_table(400, 40)
    market.prices = -10.0 * (np.arange(40) == 0)
    near = np.flatnonzero((market.offers.clusters == 0) | (market.offers.taken > 0))
    assert shares.Shares(clearing._narrowed(market, near, 20)[0], 2).balance(0.5, patience=3) is not None


@pytest.mark.parametrize("leeway", [0, 5])
@pytest.mark.parametrize("wide", [0, 99])
def test_sparse_slopes_balance_the_shares(wide, leeway, monkeypatch):
    monkeypatch.setattr(shares, "_DENSE_CLUSTERS", 0)
    monkeypatch.setattr(shares, "_WIDE", wide)
    market, costs = whole_table(600, 30)
    market.limits = Limits(market.limits.least - leeway, market.limits.most + leeway)
    prices = shares.Shares(market, 0.3).balance(0.01, patience=3)
    sizes = softmax(-(costs + prices) / 0.3, axis=1).sum(axis=0)
    np.testing.assert_allclose(sizes, np.clip(sizes, *market.limits.at(prices)), atol=0.01)


@pytest.mark.usefixtures("as_if_large")
def test_final_centres_are_proved_once(monkeypatch):
    x, proved = rows_of("heavy tails", 200), []

    def improve(scanner, listed, start, limits, aim):
        if aim.proof:
            proved.append(scanner.centers.tobytes())
        return search.improve(scanner, listed, start, limits, aim)

    monkeypatch.setattr(assigner, "improve", improve)
    fit = xclust.kmeans(x, 5, size_max=40, init=x[:5], tol=0)
    assert len(set(proved)) == len(proved)
    assert_best(x, fit.centers, fit.labels, 40, 40)


def test_only_equal_rows_share_a_fingerprint():
    x = np.array(list(itertools.product([-4, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 4], repeat=4)))
    prints = fingerprints(x)
    assert len(np.unique(prints)) == len(x)
    np.testing.assert_array_equal(fingerprints(np.where(x == 0, -0.0, x)), prints)
    np.testing.assert_array_equal(fingerprints(SparseRows(canonical(sparse.csr_array(x)), x[:0])), prints)
