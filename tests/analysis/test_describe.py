"""`describe` against SciPy's distances, Python's sets and planted clusters."""

import json
import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.stats import chi2_contingency

import xclust
from xclust._analysis.stability import best_overlaps

CLASSES = np.arange(160) % 4
X = np.random.default_rng(0).normal(size=(160, 5)) + 2 * np.eye(5)[CLASSES]
FIT = {"n_init": 1, "random_state": 0}


def check(found, distances, between, labels, power):
    """`distances` are from the rows to the centres, and `between` among the centres."""
    for cluster, row in enumerate(found):
        members = np.flatnonzero(labels == cluster)
        own, other = distances[members, cluster], np.delete(distances[members], cluster, axis=1).min(axis=1)
        assert (row["cluster"], row["size"]) == (cluster, len(members))
        assert row["inertia"] == pytest.approx((own**power).sum(), rel=1e-5)
        assert row["typical"] == members[np.argsort(own)[:5]].tolist()
        assert row["borderline"] == members[np.argsort(other - own)[:5]].tolist()
        assert row["neighbour"] == np.argsort(between[cluster])[1]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "cityblock"])
def test_every_field_is_its_definition(backend, metric):
    x, names = backend.asarray(X, "float32"), np.array(list("abcd"))[CLASSES]
    result = xclust.kmeans(x, 5, metric=metric, **FIT)
    found = xclust.describe(x, result, labels_true=names, repeats=1, random_state=0)
    centers, labels = map(backend.to_numpy, (result.centers, result.labels))
    check(
        found, cdist(X, centers, metric), cdist(centers, centers, metric), labels, 1 + (metric == "euclidean")
    )
    for row in found:
        ((name, count),) = Counter(sorted(names[labels == row["cluster"]])).most_common(1)
        assert (row["majority"], row["majority_share"]) == (name, count / row["size"])
    assert json.loads(json.dumps(found)) == found


@pytest.mark.parametrize("options", [{"size_max": 32}, {"pinned": np.where(np.arange(160) < 20, 0, -1)}])
def test_the_fit_s_rows_keep_their_constrained_labels_and_others_do_not(options):
    result = xclust.kmeans(X, 5, **options, **FIT)
    distances, between = cdist(X, result.centers), cdist(result.centers, result.centers)
    assert (distances.argmin(axis=1) != result.labels).any()
    check(xclust.describe(X, result), distances, between, result.labels, 2)
    check(xclust.describe(X[::-1], result), distances[::-1], between, distances[::-1].argmin(axis=1), 2)


def test_it_takes_whatever_predict_takes(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcde"))
    result, options = xclust.kmeans(frame, 4, **FIT), {"repeats": 2, "random_state": 0}
    np.save(tmp_path / "x.npy", X)
    standardised = replace(result, _mean=np.arange(5.0), _scale=np.full(5, 4.0))
    expected = xclust.describe(X, result, **options)
    for x, model in [
        (frame[list("edcba")], result),
        (csr_array(X), result),
        ([X[:50], X[50:]], result),
        (np.load(tmp_path / "x.npy", mmap_mode="r"), result),
        (X * 4 + np.arange(5), standardised),
    ]:
        for row, wanted in zip(xclust.describe(x, model, **options), expected, strict=True):
            assert row == wanted | {"inertia": pytest.approx(wanted["inertia"])}


def test_memory_does_not_follow_rows_times_clusters():
    x = np.random.default_rng(0).normal(size=(40_000, 2))
    result = xclust.KMeansResult.from_centers(x[:2000])
    with xclust.use_kernels("portable"):
        tracemalloc.start()
        xclust.describe(x, result, labels_true=np.arange(40_000))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 40_000 * 2000  # a byte for each pair


def test_planted_clusters_are_stable_and_pieces_of_a_blob_are_not():
    x = np.random.default_rng(0).normal(size=(600, 8))
    x[:100, 0] += 30
    x[100:200, 1] += 30
    found = xclust.describe(x, xclust.kmeans(x, 5, random_state=0), repeats=6, random_state=0)
    planted = [row["stability"] for row in found if row["typical"][0] < 200]
    pieces = [row["stability"] for row in found if row["typical"][0] >= 200]
    assert (len(planted), len(pieces)) == (2, 3)
    assert min(planted) > 0.95
    assert max(pieces) < 0.6


def test_the_overlap_is_jaccard_s():
    pair = np.random.default_rng(0).integers(4, size=(2, 50))
    own, others = ([set(np.flatnonzero(labels == j)) for j in range(4)] for labels in pair)
    expected = [max(len(a & b) / len(a | b) for b in others) for a in own]
    assert best_overlaps(*pair, 5).tolist() == [*expected, 0]


def test_empty_clusters_lone_rows_and_one_cluster():
    x, options = (
        [[0], [0], [0], [9]],
        {"labels_true": [1, 1, 2, 2], "texts": ["a", "a", None, "b"], "repeats": 2},
    )
    full, lone, empty = xclust.describe(x, xclust.KMeansResult.from_centers([[0], [9], [9]]), **options)
    assert (full["keywords"], lone["keywords"], lone["neighbour"], lone["stability"]) == (["a"], ["b"], 2, 1)
    nothing = dict.fromkeys(("majority", "majority_share", "stability"))
    nothing |= {"typical": [], "borderline": [], "keywords": []}
    assert empty == {"cluster": 2, "size": 0, "inertia": 0, "neighbour": 1} | nothing
    (only,) = xclust.describe(x, xclust.kmeans(x, 1), **options)
    assert [only[key] for key in ("neighbour", "borderline", "keywords", "stability")] == [None, [], [], 1]


def keywords_of(*groups):
    x = np.repeat(np.arange(len(groups)), [len(group) for group in groups])[:, None]
    texts = pd.Series([text for group in groups for text in group], index=np.arange(len(x))[::-1])
    found = xclust.describe(x, xclust.KMeansResult.from_centers(np.unique(x)[:, None]), texts=texts)
    return [row["keywords"] for row in found]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("Where is my TOP-UP?", "where is my card - it won\u2019t", [["top-up"], ["card", "it", "won't"]]),
        ("Где моя «карта»?", "где моя посылка", [["карта"], ["посылка"]]),
        ("मेरा कार्ड कहाँ है।", "मेरा पैसा कहाँ है", [["कार्ड"], ["पैसा"]]),
        ("die Straße, das Cafe\u0301", "die Gebühr, das Café", [["straße"], ["gebühr"]]),
    ],
)
def test_keywords_are_whole_words_that_other_clusters_lack(first, second, expected):
    assert keywords_of([first] * 3 + [np.nan], [second] * 5) == expected


def test_keywords_come_in_the_order_of_the_g_test():
    counts = {"ant": (9, 0), "bee": (30, 20), "cat": (20, 2), "dog": (14, 6), "the": (40, 45)}
    groups = [
        [" ".join(["so", *(word for word, own in counts.items() if row < own[side])]) for row in range(size)]
        for side, size in enumerate((40, 80))
    ]
    tables = {word: [[a, 40 - a], [b, 80 - b]] for word, (a, b) in counts.items() if word != "the"}
    g = {word: chi2_contingency(table, False, "log-likelihood")[0] for word, table in tables.items()}
    assert keywords_of(*groups)[0] == sorted(g, key=g.get, reverse=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"result": X[:2]}, "from_centers"),
        ({"x": X[:, :2]}, "x has 2 columns"),
        ({"labels_true": CLASSES[1:]}, "x has 160 rows but labels_true"),
        ({"texts": ["a"]}, "x has 160 rows but texts"),
        ({"texts": "a" * 160}, "texts must be a list"),
        ({"texts": CLASSES}, "texts has .* in row 0"),
        ({"repeats": -1}, "repeats must be at least 0"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xclust.describe(**{"x": X, "result": xclust.KMeansResult.from_centers(X[:2])} | options)


def test_outliers_that_a_half_lacks_leave_planted_clusters_stable():
    x = np.r_[np.random.default_rng(0).normal(size=(120, 2)), 1000 * np.arange(1, 13).reshape(6, 2)]
    x[:60] += 30
    clusters = xclust.describe(x, xclust.kmeans(x, 8, random_state=0), repeats=4, random_state=0)
    assert [cluster["stability"] for cluster in clusters if cluster["size"] == 60] == [1, 1]
