"""What a release offered still works, and what it pickled still loads. Each folder here was made by one."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import xclust

FOLDER = Path(__file__).with_name("0.1.0")


@pytest.fixture
def old():
    return pickle.loads((FOLDER / "objects.pickle").read_bytes())


def test_every_name_argument_and_flag_is_still_there():
    pytest.importorskip("torchmetrics")
    pytest.importorskip("matplotlib")
    from tests.released.surface import surface

    assert set((FOLDER / "surface.txt").read_text().splitlines()) - set(surface()) == set()


def test_results(old):
    assert (old["result"].inertia, old["result"].predict([[11, 0], [3, 0]]).tolist()) == (10, [1, 0])
    assert old["state"].centers.tolist() == [[[1, 1], [12, 0]]]
    assert [row["inertia"] for row in old["sweep"].rows] == [10, 4]
    assert old["sweep"].results[2].transform([[1, 1]]).min() == 0


@pytest.mark.parametrize("name", ["fitted", "partly fitted"])
def test_an_estimator_goes_on_from_its_tally(old, name):
    assert old[name].predict([[11, 0], [3, 0]]).tolist() == [1, 0]
    assert old[name].partial_fit([[16, 0], [4, 1]]).cluster_centers_.tolist() == [[2, 1], [13, 0]]


def test_tables_and_matchings(old):
    assert old["dense table"].counts.tolist() == [[2, 0], [1, 2]]
    both = old["dense table"] + old["sparse table"] + xclust.contingency(["a"], [9])
    assert (both.counts.tolist(), both.clusters.tolist()) == ([[4, 1, 0], [2, 4, 1]], [5, 9, 10**9])
    assert old["sparse table"].scores()["accuracy"] == 4 / 6
    assert old["matching"].apply(np.array([9, 5])).tolist() == ["b", "a"]
    assert old["matching"] == xclust.match_labels(list("aabbb"), [5, 5, 5, 9, 9])
    with pytest.raises(AttributeError, match="call match_labels again"):
        _ = old["matching"].class_iou


def test_metrics_go_on_counting():
    pytest.importorskip("torchmetrics")
    scores, probe = pickle.loads((FOLDER / "metrics.pickle").read_bytes())
    scores.update([9], [0])
    probe.update([[13.0, 0]], [0])
    assert (scores.compute()["accuracy"], probe.compute()["accuracy"]) == (4 / 6, 5 / 6)
