"""`init="tree"`."""

from functools import partial

import numpy as np
import pytest
from scipy.sparse import csr_array

import xclust
from benchmarks import data
from tests.kmeans.support import assert_nearest, mapped, mixture, stream_in_blocks
from xclust._kmeans import starts, tree
from xclust._kmeans.seeding.shares import batches

ALONE = {"init": "tree", "n_init": 1, "max_iter": 0, "random_state": 0}


@pytest.fixture
def early_branches(monkeypatch):
    monkeypatch.setattr(tree, "_BRANCHING_FROM", 1)


@pytest.mark.usefixtures("early_branches")
def test_alone_it_has_exact_labels_and_is_the_same_on_every_backend(backend):
    x, k = mixture(backend.size(600, rehearsal=90), 5, 6, spread=3), backend.size(30, rehearsal=6)
    result = xclust.kmeans(backend.asarray(x), k, **ALONE)
    labels, centers = backend.to_numpy(result.labels), backend.to_numpy(result.centers)
    assert_nearest(x, centers, labels)
    with xclust.use_kernels("portable"):
        np.testing.assert_array_equal(centers, xclust.kmeans(x, k, **ALONE).centers)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "hamming"])
def test_alone_it_is_nearly_as_good_as_a_flat_fit(metric):
    x = mixture(3000, 24, 40)
    x = x > 0 if metric == "hamming" else x
    flat = xclust.kmeans(x, 100, metric=metric, **ALONE | {"init": "random", "max_iter": 10})
    assert xclust.kmeans(x, 100, metric=metric, **ALONE).inertia < 1.15 * flat.inertia


@pytest.mark.parametrize(
    ("make", "k"),
    [(partial(data.zipf_classes, 8000, 16, 200), 256), (partial(data.lognormal, 8000, 4), 256)],
    ids=["Zipf", "lognormal"],
)
def test_on_lopsided_rows_it_is_within_a_tenth_of_kmeans_plus_plus(make, k):
    assert_within_a_tenth(make(), k)


def test_it_finds_the_small_classes_of_unbalance(data_file):
    assert_within_a_tenth(np.loadtxt(data_file("sipu/unbalance.data.gz")), 8)


def assert_within_a_tenth(x, k):
    flat = xclust.kmeans(x, k, init="k-means++", n_init=1, random_state=0)
    assert xclust.kmeans(x, k, **ALONE | {"max_iter": 3}).inertia < 1.1 * flat.inertia


def test_every_branch_gets_between_one_leaf_and_its_rows():
    rng = np.random.default_rng(0)
    for _ in range(300):
        sizes = 1 + rng.lognormal(rng.uniform(0, 4), rng.uniform(0, 2), 12).astype(int)
        claims = rng.lognormal(0, rng.uniform(0, 9), 12) * (rng.random(12) < rng.random())
        k = int(rng.choice([sizes.sum(), rng.integers(12, sizes.sum() + 1)]))
        shares = np.zeros(12, int)
        for branches, share in batches(sizes, claims, k, 1):
            shares[branches] += share
        assert shares.sum() == k
        assert ((shares >= 1) & (shares <= sizes)).all()


def test_the_share_of_a_branch_of_copies_goes_to_other_rows():
    x = np.concatenate([np.full((900, 2), 50.0), mixture(300, 2, 1)])
    assert xclust.kmeans(x, 64, **ALONE).sizes.all()


def test_a_leaf_whose_rows_all_go_to_other_branches_moves():
    x = mixture(6000, 64, 200, spread=1.5)
    result = xclust.kmeans(x, 900, **ALONE | {"n_init": 2})
    assert result.sizes.all()
    assert_nearest(x, result.centers, result.labels)


def test_a_leaf_whose_only_row_goes_to_a_moved_one_moves_too(monkeypatch):
    monkeypatch.setattr(starts, "tree_starts", lambda *job: np.array([[[1.0], [60], [-500]]]))
    result = xclust.kmeans([[0.0], [1], [2], [5], [100]], 3, **ALONE)
    assert result.centers.tolist() == [[1], [5], [100]]


@pytest.mark.usefixtures("early_branches")
def test_rows_of_no_weight_and_the_source_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "_ROWS_PER_CENTER", 16)  # so that both levels take samples
    x = mixture(400, 4, 5)
    weights = np.arange(400) % 3
    expected = xclust.kmeans(x, 20, sample_weight=weights, **ALONE).centers
    x[weights == 0] += 7
    stream_in_blocks(monkeypatch, 256)
    found = xclust.kmeans(mapped(x, tmp_path), 20, sample_weight=weights, **ALONE).centers
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_what_it_cannot_do_is_refused_by_name():
    with pytest.raises(ValueError, match="init='tree' does not work with metric='cityblock'"):
        xclust.kmeans(np.eye(4), 2, init="tree", metric="l1")
    with pytest.raises(ValueError, match="init='tree' does not work with sparse x"):
        xclust.kmeans(csr_array(np.eye(4)), 2, init="tree")


@pytest.mark.slow
def test_an_ivf_index_on_its_centres_recalls_as_much_as_on_faisss_own(data_file):
    faiss, bank = pytest.importorskip("faiss"), np.load(data_file("banking77_minilm.npz"))
    x, queries = (bank["X"][bank["is_test"] == flag].astype(np.float32) for flag in (False, True))
    truth, quantizer = faiss.knn(queries, x, 10)[1], faiss.IndexFlatL2(384)
    quantizer.add(xclust.kmeans(x, 128, **ALONE | {"max_iter": 3}).centers)
    ours, theirs = faiss.IndexIVFFlat(quantizer, 384, 128), faiss.index_factory(384, "IVF128,Flat")
    theirs.train(x)
    recalls = []
    for index in (ours, theirs):
        index.add(x)
        index.nprobe = 4
        recalls.append((index.search(queries, 10)[1][:, :, None] == truth[:, None, :]).any(axis=2).mean())
    assert recalls[0] > recalls[1] - 0.01
