"""`compare` against single fits, scikit-learn's scores and SciPy's t-test."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.sparse import csr_array
from sklearn.metrics import adjusted_rand_score

import xclust
from xclust._analysis import compare as module
from xclust._analysis import repeats
from xclust._kmeans.seeding import plus_plus

CLASSES = np.arange(120) % 6
NOISE = np.random.default_rng(0).normal(size=(120, 6))
BLURRED, CLEAR = (NOISE + size * np.eye(6)[CLASSES] for size in (2, 20))
QUICK = {"n_init": 1, "init": "random", "max_iter": 3}


@pytest.fixture
def fits(monkeypatch):
    """The labels of every repeat, and the results of each call that made them."""
    labels, calls = [], []
    evaluate, fit_each = module.evaluate, repeats.fit_each
    monkeypatch.setattr(module, "evaluate", lambda *a, **k: labels.append(a[1]) or evaluate(*a, **k))
    monkeypatch.setattr(repeats, "fit_each", lambda *a: calls.append(fit_each(*a)) or calls[-1])
    return labels, calls


def test_the_figures_are_those_of_welch_s_test(fits):
    sets = {"blurred": BLURRED, "narrow": BLURRED[:, :3]}
    first, second = xclust.compare(CLASSES, sets, repeats=7, scores="ari", random_state=0, **QUICK)
    a, b = np.reshape([adjusted_rand_score(CLASSES, labels) for labels in fits[0]], (2, 7))
    assert first == pytest.approx(
        {"name": "blurred", "score": "ari", "mean": a.mean(), "std": a.std(ddof=1)}
        | {"gap": 0, "gap_low": 0, "gap_high": 0}
    )
    assert second["gap"] == pytest.approx(b.mean() - a.mean())
    for end in ("gap_low", "gap_high"):
        assert stats.ttest_ind(b - second[end], a, equal_var=False).pvalue == pytest.approx(0.05)


def test_a_set_differs_from_itself_one_time_in_twenty():
    sets, stream = {"a": BLURRED, "b": BLURRED}, np.random.default_rng(0)
    options = QUICK | {"max_iter": 0, "scores": "ari", "random_state": stream}
    with xclust.use_kernels("portable"):
        rows = [xclust.compare(CLASSES, sets, **options)[1] for _ in range(200)]
    assert 3 <= sum(not row["gap_low"] <= 0 <= row["gap_high"] for row in rows) <= 19  # 99% of such counts


def test_a_real_gap_is_found_with_the_defaults(backend):
    sets = {"blurred": backend.asarray(BLURRED, "float32"), "clear": backend.asarray(CLEAR, "float32")}
    options = {"n_init": 1} if backend.rehearsed else {}  # ten replicates are slow there
    _, row = xclust.compare(
        backend.asarray(CLASSES), sets, repeats=3, scores="nmi", random_state=0, **options
    )
    assert (row["mean"], row["std"]) == (pytest.approx(1), 0)
    assert 0 < row["gap_low"] <= row["gap"] <= row["gap_high"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_init": 2, "init": "merge"},
        {"n_init": 2, "init": "k-means++", "train_size": 30},
        {"n_init": 1, "init": "random", "refine": True},
        {"n_init": 1, "init": "random", "size_max": 20},
        {"n_init": 1, "init": "random", "pinned": np.where(np.arange(120) < 4, np.arange(120) // 2, -1)},
    ],
)
def test_each_repeat_is_the_call_that_a_user_would_make(fits, options):
    xclust.compare(CLASSES, {"noise": NOISE}, repeats=3, random_state=5, **options)
    stream = np.random.default_rng(np.random.default_rng(5).integers(2**63))
    expected = [xclust.kmeans(NOISE, 6, random_state=stream, **options).labels for _ in range(3)]
    np.testing.assert_array_equal(fits[0], expected)
    assert len({labels.tobytes() for labels in expected}) == 3


def test_repeats_that_share_a_call_are_each_the_best_of_their_own_replicates(fits):
    xclust.compare(CLASSES, {"noise": NOISE}, repeats=4, n_init=3, init="k-means++", random_state=0)
    labels, [[result]] = fits
    inertias = [sum(NOISE[own == j].var(axis=0).sum() * (own == j).sum() for j in range(6)) for own in labels]
    np.testing.assert_allclose(inertias, result.replicate_inertia.reshape(4, 3).min(axis=1))


def test_repeats_never_share_the_sample_that_seeds_them(monkeypatch):
    drawn, draw = [], plus_plus.first_sample
    monkeypatch.setattr(plus_plus, "first_sample", lambda *a: drawn.append(draw(*a)) or drawn[-1])
    x = np.random.default_rng(0).normal(size=(2100, 2))
    xclust.compare(x[:, 0] > 0, {"x": x}, repeats=3, n_init=1, init="k-means++", max_iter=0)
    assert len({sample.tobytes() for sample in drawn}) == 3


def test_one_clustering_in_any_form_has_no_spread_and_no_gap():
    classes = np.where(np.arange(120) < 17, 0, CLASSES)  # so that the scores are no round numbers
    sets = {
        "dense": CLEAR,
        "sparse": csr_array(CLEAR),
        "frame": pd.DataFrame(CLEAR),
        "parts": [CLEAR[:9], CLEAR[9:]],
    }
    rows = xclust.compare(classes, sets, repeats=3, random_state=0)
    expected = xclust.evaluate(classes, CLASSES)
    assert [(row["name"], row["score"]) for row in rows] == [(name, key) for name in sets for key in expected]
    for row in rows:
        assert row["mean"] == pytest.approx(expected[row["score"]])
        assert row["std"] == row["gap"] == row["gap_low"] == row["gap_high"] == 0


def test_an_ignored_label_is_no_class():
    (row,) = xclust.compare([0, -1, 1, -1], {"x": [[0], [1], [9], [10]]}, scores="accuracy", ignore_index=-1)
    assert row["mean"] == 1


@pytest.mark.parametrize(
    ("sets", "options", "message"),
    [
        ({"a": CLEAR, "b": CLEAR[1:]}, {}, r"embeddings\['b'\] has 119 rows but labels_true"),
        ({"a": CLEAR, "b": CLEAR * np.nan}, {}, r"embeddings\['b'\] has NaN"),
        ({}, {}, "embeddings is empty"),
        ([CLEAR], {}, "embeddings must be a dict"),
        ({"a": CLEAR}, {"repeats": 1}, "repeats must be at least 2"),
        ({"a": CLEAR}, {"repeats": 10**9}, "over the limit"),
        ({"a": CLEAR}, {"scores": ["silhouette"]}, "its own distances"),
        ({"a": CLEAR}, {"init": CLEAR[:6]}, "init must be the name"),
        ({"a": CLEAR}, {"n_inti": 3}, "no keyword 'n_inti'"),
    ],
)
def test_bad_input_is_refused_before_any_fit(fits, sets, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xclust.compare(CLASSES, sets, **options)
    assert not fits[1]


def test_a_fault_that_only_a_fit_finds_names_its_set():
    with pytest.raises(ValueError, match=r"embeddings\['new'\]: row 1 of x has zero length"):
        xclust.compare([0, 1], {"old": np.eye(2), "new": [[1, 0], [0, 0]]}, repeats=2, metric="cosine")
