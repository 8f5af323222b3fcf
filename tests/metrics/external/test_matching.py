import itertools

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

import xclust
from tests.metrics.definitions import best_of_all_matchings, labellings, solver_accuracy
from xclust import metrics
from xclust.metrics._solvers import assignment


def test_mapping_holds_labels_not_positions(backend):
    match = xclust.match_labels(backend.asarray([0, 0, 7, 7]), backend.asarray([2, 2, 1, 1]))
    assert (match.mapping, match.accuracy) == ({2: 0, 1: 7}, 1)
    assert {type(label) for pair in match.mapping.items() for label in pair} == {int}
    assert backend.to_numpy(match.apply(backend.asarray([[1, 2], [9, 1]]))).tolist() == [[7, 0], [-1, 7]]


def test_more_clusters_than_classes(backend):
    true, pred = backend.asarray([0] * 5 + [1] * 4), backend.asarray([0, 0, 0, 1, 1, 2, 2, 2, 3])
    assert xclust.evaluate(true, pred, scores=["accuracy", "purity"]) == {"accuracy": 2 / 3, "purity": 1}
    renamed = xclust.match_labels(true, pred).apply(pred, unmatched=99)
    assert backend.to_numpy(renamed).tolist() == [0, 0, 0, 99, 99, 1, 1, 1, 99]


def test_scores_of_each_class(backend):
    true, pred = [7, 7, 7, 7, 3, 3, 5, 255], [1, 1, 1, 2, 2, 2, 2, 1]
    match = xclust.match_labels(backend.asarray(true), backend.asarray(pred), ignore_index=255)
    assert match.class_accuracy == {3: 1, 5: 0, 7: 3 / 4}
    assert match.class_iou == {3: 2 / 4, 5: 0, 7: 3 / 4}
    assert {(type(name), type(value)) for name, value in match.class_iou.items()} == {(int, float)}


def test_pairs_that_share_no_row_are_left_out():
    assert xclust.match_labels([0, 0, 0, 0, 1], [0, 0, 0, 1, 0]).mapping == {0: 0}


def test_ties_go_to_the_greatest_iou_under_any_renaming(backend):
    true, pred = np.repeat([0, 1], 4), np.array([0, 0, 1, 1, 1, 2, 2, 2])
    for names in map(np.array, itertools.permutations(range(3))):
        for classes in (true, 1 - true):
            assert metrics.matched_iou_score(backend.asarray(classes), backend.asarray(names[pred])) == 0.625


@pytest.mark.parametrize("solver", ["whole", "reduced", "sparse"])
def test_agrees_with_trying_every_matching(solver, monkeypatch):
    if solver != "whole":
        monkeypatch.setattr(assignment, "_ALWAYS_SOLVED_WHOLE", 0)
    if solver == "sparse":
        monkeypatch.setattr(assignment, "_MOST_CELLS_SOLVED_DENSE", 0)
    for seed in range(100):
        true, pred = labellings(seed, 4 + seed % 20, 2 + seed % 4, 1 + seed % 5, agreement=seed % 3 / 3)
        found = xclust.evaluate(true, pred, scores=["accuracy", "miou"])
        assert tuple(found.values()) == pytest.approx(best_of_all_matchings(true, pred), rel=1e-12)
        match = xclust.match_labels(true, pred)
        assert (
            np.mean(match.apply(pred) == true)
            == match.accuracy
            == match.score(true, pred)
            == found["accuracy"]
        )


@pytest.mark.parametrize("agreement", [0, 0.2, 0.95])
@pytest.mark.parametrize(
    ("n", "classes", "clusters"), [(9000, 100, 80), (6000, 1500, 1500), (5000, 1100, 2000)]
)
def test_large_tables_agree_with_the_dense_solver(backend, n, classes, clusters, agreement):
    true, pred = labellings(0, n, classes, clusters, agreement)
    table = contingency_matrix(true, pred)
    iou = table / (table.sum(axis=1, keepdims=True) + table.sum(axis=0) - table)
    best = linear_sum_assignment(table * (classes + 1) + iou, maximize=True)
    expected = {"accuracy": table[best].sum() / n, "miou": iou[best].sum() / len(table)}
    found = xclust.evaluate(backend.asarray(true), backend.asarray(pred), scores=list(expected))
    assert found == pytest.approx(expected, rel=1e-9)


def test_one_matching_serves_another_split_and_subsets_of_classes(backend):
    true, pred = labellings(0, 400, 6, 8, agreement=0.7)
    true[::9] = -100
    match = xclust.match_labels(backend.asarray(true[:200]), backend.asarray(pred[:200]), ignore_index=-100)
    kept = true[:200] != -100
    assert match.accuracy == solver_accuracy(true[:200][kept], pred[:200][kept])
    true, pred = true[200:], pred[200:]
    true[:5], pred[3:8] = 50, 60  # a class and a cluster that the fit never saw
    right = np.array([match.mapping.get(cluster) for cluster in pred.tolist()]) == true
    labels = backend.asarray(true), backend.asarray(pred)
    assert match.score(*labels) == right[true != -100].mean()
    for classes in ([0, 1, 2], range(3), {0, 1, 2}, backend.asarray([2, 1, 0, 77])):
        assert match.score(*labels, classes=classes) == right[(true >= 0) & (true < 3)].mean()
    with pytest.raises(ValueError, match="no row of any of `classes`"):
        match.score(*labels, classes=[77])


def test_text_classes(backend):
    match = xclust.match_labels(["cat", "cat", "dog"], backend.asarray([4, 4, 2]))
    assert match.apply(backend.asarray([2, 4])).tolist() == ["dog", "cat"]
    assert match.apply(backend.asarray([2, 5]), unmatched="unknown").tolist() == ["dog", "unknown"]
    assert match.apply(backend.asarray([2, 5]), unmatched=-1).tolist() == ["dog", -1]


@pytest.mark.parametrize("classes", [["a", "b"], [-1, 1], [False, True]])
def test_minus_one_is_not_used_where_it_could_mislead(classes):
    with pytest.raises(ValueError, match=r"cluster 5, which is matched to no class.*pass unmatched="):
        xclust.match_labels(classes, [0, 1]).apply([0, 5])


@pytest.mark.parametrize("dtype", ["uint8", "uint64", "float32"])
def test_minus_one_does_not_wrap_around(dtype):
    assert xclust.match_labels(np.array([0, 255], dtype), ["x", "y"]).apply(["y", "z"]).tolist() == [255, -1]


@pytest.mark.parametrize(("classes", "clusters"), [(1500, 1500), (1100, 2000), (2000, 1100)])
def test_the_auction_agrees_with_the_dense_solver(classes, clusters, monkeypatch):
    pytest.importorskip("numba")
    monkeypatch.setattr("xclust._kernels.matching._AUCTIONED_EDGES", 1)
    true, pred = labellings(0, 6000, classes, clusters, 0)
    table = contingency_matrix(true, pred)
    iou = table / (table.sum(axis=1, keepdims=True) + table.sum(axis=0) - table)
    best = linear_sum_assignment(table * (classes + 1) + iou, maximize=True)
    monkeypatch.setattr("xclust._kernels.matching.portable.heaviest_matching", None)
    assert xclust.metrics.matched_iou_score(true, pred) == pytest.approx(
        iou[best].sum() / len(table), rel=1e-9
    )
