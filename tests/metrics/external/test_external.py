import inspect
import math
import tracemalloc
from decimal import Decimal
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics as sk

import xclust
from tests.metrics import definitions
from tests.metrics.definitions import labellings
from xclust import metrics

TRUE = [1, 2, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 1, 1, 3, 3, 3]
PRED = [1] * 6 + [2] * 6 + [3] * 5
FUNCTIONS = {
    "accuracy": metrics.cluster_accuracy_score,
    "purity": metrics.purity_score,
    "nmi": metrics.normalized_mutual_info_score,
    "ami": metrics.adjusted_mutual_info_score,
    "mi": metrics.mutual_info_score,
    "homogeneity": metrics.homogeneity_score,
    "completeness": metrics.completeness_score,
    "v_measure": metrics.v_measure_score,
    "rand": metrics.rand_score,
    "ari": metrics.adjusted_rand_score,
    "fmi": metrics.fowlkes_mallows_score,
    "jaccard": metrics.pair_jaccard_score,
    "miou": metrics.matched_iou_score,
}
SYMMETRIC = ["accuracy", "nmi", "ami", "mi", "v_measure", "rand", "ari", "fmi", "jaccard"]
SHARED = [function.__name__ for function in FUNCTIONS.values() if hasattr(sk, function.__name__)]
close = partial(pytest.approx, rel=1e-9, abs=1e-11)


def scores(backend, true, pred, keys=None):
    return xclust.evaluate(backend.asarray(true), backend.asarray(pred), scores=keys)


def test_worked_example(backend):
    expected = {
        "accuracy": 12 / 17,
        "purity": 12 / 17,
        "rand": 23 / 34,
        "jaccard": 5 / 16,
        "ari": 60 / 247,
        "fmi": 20 / math.sqrt(1760),
        "mi": 0.391936620573,
    }
    assert scores(backend, TRUE, PRED, list(expected)) == close(expected)
    pairs = metrics.pair_confusion_matrix(backend.asarray(TRUE), backend.asarray(PRED))
    assert backend.to_numpy(pairs).tolist() == [[144, 40], [48, 40]]


@pytest.mark.parametrize(
    ("method", "nmi", "ami"),
    [
        ("arithmetic", 0.364561771857, 0.260181225389),
        ("geometric", 0.364624796194, 0.260233594772),
        ("min", 0.371468125746, 0.265937735203),
        ("max", 0.357907537108, 0.254668647170),
    ],
)
def test_each_average(backend, method, nmi, ami):
    labels = backend.asarray(TRUE), backend.asarray(PRED)
    assert metrics.normalized_mutual_info_score(*labels, average_method=method) == close(nmi)
    assert metrics.adjusted_mutual_info_score(*labels, average_method=method) == close(ami)


def test_reference_example(backend, reference):
    example = reference["label_example"]
    labels = backend.asarray(example["labels_true"]), backend.asarray(example["labels_pred"])
    found = xclust.evaluate(*labels)
    found["acc"] = found["accuracy"]
    found["nmi_geometric"] = metrics.normalized_mutual_info_score(*labels, average_method="geometric")
    expected = {key: value for key, value in example.items() if isinstance(value, float)}
    assert {key: found[key] for key in expected} == close(expected)


@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_pair_counts_do_not_overflow(backend, dtype):
    i = np.arange(200_000, dtype=dtype)
    expected = {"ari": 0.24999625, "fmi": 0.62499625, "rand": 0.624998125}
    assert scores(backend, i % 2, (i % 2) ^ (i < 50_000), list(expected)) == close(expected)


def test_more_pairs_than_int64_holds():
    table = xclust.contingency([0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 1, 0, 1, 1, 1])
    for _ in range(30):
        table += table
    found = table.scores()
    assert (found["ari"], found["rand"], found["fmi"]) == close((0.25, 0.625, 0.625))
    assert found["ami"] == close(1 + 0.75 * math.log2(0.75) + 0.25 * math.log2(0.25))


def test_rounding_stays_within_the_range(backend):
    for k in range(2, 61):
        same, i = np.arange(1000) % k, np.arange(k * k)
        assert scores(backend, same, same, ["nmi", "v_measure"]) == {"nmi": 1, "v_measure": 1}
        assert scores(backend, i // k, i % k, ["nmi", "mi"]) == {"nmi": 0, "mi": 0}


def test_ami_with_many_clusters(backend):
    i = np.arange(50_000)
    assert scores(backend, i % 1000, i % 500, "ami") == close({"ami": 0.9173375417})


@pytest.mark.parametrize(
    ("n", "first", "second"), [(4000, 2000, 1500), (10**6, 3, 40), (10**6, 10**6 - 5, 2)]
)
def test_ami_against_exact_probabilities(n, first, second):
    def expected_term(a, b):
        a, b = sorted((a, b))
        if 2 * a > n:  # the same probabilities, from smaller binomials
            ways = {b - out: math.comb(b, out) * math.comb(n - b, n - a - out) for out in range(n - a + 1)}
        else:
            ways = {c: math.comb(b, c) * math.comb(n - b, a - c) for c in range(a + 1)}
        total = sum(ways.values())
        return sum(
            w / total * c / n * float((Decimal(c * n) / (a * b)).ln()) for c, w in ways.items() if c and w
        )

    true, pred = np.arange(n) < first, np.arange(n) < second
    expected = sum(expected_term(a, b) for a in (first, n - first) for b in (second, n - second))
    mean = (sk.mutual_info_score(true, true) + sk.mutual_info_score(pred, pred)) / 2
    ami = (sk.mutual_info_score(true, pred) - expected) / (mean - expected)
    assert metrics.adjusted_mutual_info_score(true, pred) == pytest.approx(ami, abs=1e-9)


def test_large_sparse_table(backend):
    i = np.arange(120_000)
    # Each twelve rows make four classes and three clusters, matched on 3, 2 and 3 of them.
    expected = {"ari": 0.5333239997, "accuracy": 8 / 12, "miou": (3 / 4 + 2 / 5 + 3 / 4) / 4}
    assert scores(backend, i // 3, i // 4, list(expected)) == close(expected)


def test_large_sparse_table_takes_megabytes():
    i = np.arange(120_000)
    xclust.evaluate(i[:9000] // 3, i[:9000] // 4)  # imports
    tracemalloc.start()
    xclust.evaluate(i // 3, i // 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # the whole matrix would be 9.6 GB


@pytest.mark.slow
def test_counting_makes_no_copy_of_the_labels(backend):
    if backend.library != "numpy":
        pytest.skip("only NumPy reports its allocations")
    true, pred = np.random.default_rng(0).integers(100, size=(2, 10**7), dtype=np.int16)
    options = {"scores": ["nmi", "ari", "miou"], "ignore_index": 7}  # AMI's tails grow as the root of n
    xclust.evaluate(true, pred, **options)  # imports and compiles
    tracemalloc.start()
    xclust.evaluate(true, pred, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(true)  # less than a mask of the rows


@pytest.mark.parametrize(
    ("n", "classes", "clusters"), [(12, 3, 3), (200, 4, 9), (300, 30, 5), (4000, 90, 80), (400, 150, 200)]
)
@pytest.mark.parametrize("agreement", [0, 0.6])
def test_agrees_with_scikit_learn_and_is_invariant(backend, n, classes, clusters, agreement):
    true, pred = labellings(n, n, classes, clusters, agreement)
    found = scores(backend, true, pred)
    assert all(type(value) is float for value in found.values())
    assert found == close(definitions.external(true, pred) | {"miou": found["miou"]})
    rng = np.random.default_rng(n)
    order, names = rng.permutation(n), rng.permutation(900) - 300
    assert scores(backend, names[true][order], names[::-1][pred][order] * 10**10) == close(found)
    swapped = scores(backend, pred, true)
    assert [swapped[key] for key in SYMMETRIC] == close([found[key] for key in SYMMETRIC])
    assert swapped["homogeneity"] == close(found["completeness"])


@pytest.mark.parametrize("key", FUNCTIONS)
def test_each_function_gives_its_key_and_ignores_rows(backend, key):
    true, pred = labellings(1, 90, 4, 5)
    pred[true == 2] = 7  # a cluster that goes with the ignored class
    expected = xclust.evaluate(true[true != 2], pred[true != 2])[key]
    assert FUNCTIONS[key](backend.asarray(true), backend.asarray(pred), ignore_index=2) == expected


@pytest.mark.parametrize("name", SHARED)
def test_degenerate_cases_follow_scikit_learn(name):
    one, distinct, halves = [4] * 6, list(range(6)), [0, 0, 0, 1, 1, 1]
    cases = [(one, [9] * 6), (one, distinct), (distinct, one), (one, halves), (halves, distinct), ([3], [8])]
    if name != "mutual_info_score":
        cases.append(([], []))
    if name != "adjusted_mutual_info_score":  # there scikit-learn divides rounding by rounding
        cases.append((distinct, distinct))
    for true, pred in cases:
        assert getattr(metrics, name)(true, pred) == close(getattr(sk, name)(true, pred))


def test_zero_over_zero(backend):
    assert set(scores(backend, [4] * 6, [9] * 6, ["nmi", "ami", "ari"]).values()) == {1}
    assert set(scores(backend, [0, 1, 2], [5, 4, 3], ["nmi", "ami", "ari", "jaccard"]).values()) == {1}
    assert metrics.adjusted_mutual_info_score([0, 0, 1], [0, 1, 2], average_method="min") == 0


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (name, {"beta": beta})
        for name in ("v_measure_score", "homogeneity_completeness_v_measure")
        for beta in (0, 0.3, 4)
    ]
    + [
        (name, {"average_method": method})
        for name in ("normalized_mutual_info_score", "adjusted_mutual_info_score")
        for method in ("min", "max", "geometric", "arithmetic")
    ],
)
def test_keywords_match_scikit_learn(name, options):
    labels = dict(zip(("labels_true", "labels_pred"), labellings(2, 300, 4, 11), strict=True))
    assert getattr(metrics, name)(**labels, **options) == close(getattr(sk, name)(**labels, **options))


@pytest.mark.parametrize("options", [{}, {"eps": 0.25}, {"dtype": np.float32}, {"dtype": "int32"}])
def test_matrices_match_scikit_learn(backend, options):
    true, pred = labellings(3, 100, 4, 7)
    labels = backend.asarray(true), backend.asarray(pred)
    found, expected = (
        metrics.contingency_matrix(*labels, **options),
        sk.cluster.contingency_matrix(true, pred, **options),
    )
    found = found if "eps" in options and not backend.has_float64 else backend.to_numpy(found)
    np.testing.assert_array_equal(found, expected, strict=True)
    pairs = backend.to_numpy(metrics.pair_confusion_matrix(*labels))
    np.testing.assert_array_equal(pairs, sk.cluster.pair_confusion_matrix(true, pred), strict=True)


def test_sparse_matrix_and_given_contingency(backend):
    true, pred = labellings(3, 100, 4, 7)
    found = metrics.contingency_matrix(backend.asarray(true), backend.asarray(pred), sparse=True)
    expected = sk.cluster.contingency_matrix(true, pred, sparse=True)
    assert found.format == "csr"
    np.testing.assert_array_equal(found.toarray(), expected.toarray(), strict=True)
    padded = np.pad(expected.toarray(), 1)
    for matrix in (found, sparse.coo_array(padded), backend.asarray(padded), padded.tolist()):
        mi = metrics.mutual_info_score(None, None, contingency=matrix)
        assert mi == close(sk.mutual_info_score(None, None, contingency=padded))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (metrics.normalized_mutual_info_score, {"average_method": "mean"}, "average_method must be one of"),
        (metrics.v_measure_score, {"beta": -1}, "beta must be"),
        (metrics.v_measure_score, {"beta": math.nan}, "beta must be"),
        (metrics.contingency_matrix, {"eps": 1, "sparse": True}, "cannot be used with sparse"),
        (metrics.contingency_matrix, {"eps": -1}, "eps must be"),
        (metrics.mutual_info_score, {"contingency": [[1, -1]]}, "contingency must hold counts"),
        (metrics.mutual_info_score, {"contingency": [[1]], "ignore_index": 0}, "ignore_index cannot"),
    ],
)
def test_bad_options(function, options, message):
    with pytest.raises(ValueError, match=message):
        function([1, 1], [0, 1], **options)


def test_a_table_whose_total_overflows_is_refused():
    with pytest.raises(ValueError, match=r"fewer than 2\*\*62 rows"):
        metrics.mutual_info_score(None, None, contingency=[[2**62, 0], [0, 2**62]])
    assert metrics.mutual_info_score(None, None, contingency=[[2**60, 0], [0, 2**60]]) == pytest.approx(
        np.log(2)
    )


def test_ignoring_every_row_earns_no_score():
    functions = [getattr(metrics, name) for name in metrics.__all__ if name.endswith(("score", "measure"))]
    external = [each for each in functions if "ignore_index" in inspect.signature(each).parameters]
    assert len(external) >= 14
    for function in external:
        with pytest.raises(ValueError, match="no rows to score"):
            function([255, 255], [0, 1], ignore_index=255)
    assert metrics.normalized_mutual_info_score([], [], ignore_index=255) == 1  # as in scikit-learn
