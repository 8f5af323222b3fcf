import pickle

import numpy as np
import pytest

import xclust
from tests.metrics import definitions

torch = pytest.importorskip("torch")
torchmetrics = pytest.importorskip("torchmetrics")
ClusteringScores = xclust.torch.ClusteringScores
TRUE, PRED = definitions.masks()
KEYS, LEFT_OUT = ["ari", "mi", "miou", "mbo"], {"ignore_index": [4, 5], "background": 0}


def mean_of(samples):
    found = [definitions.of_sample(TRUE[sample], PRED[sample], **LEFT_OUT) for sample in samples]
    return pytest.approx({key: np.mean([each[key] for each in found if each]) for key in KEYS}, rel=1e-12)


def floats(scores):
    return {key: float(value) for key, value in scores.items()}


def test_the_mean_is_over_the_samples_that_have_a_score(backend):
    if backend.library != "torch":
        pytest.skip("the metric is torch's")
    metric = ClusteringScores(KEYS, per_sample=True, **LEFT_OUT).to(backend.device)
    shapes = {name: state.shape for name, state in metric.metric_state.items()}
    preds, target = backend.asarray(PRED), backend.asarray(TRUE)
    metric.update(preds[:1], target[:1])
    assert floats(metric.half()(preds[1:], target[1:])) == mean_of(range(1, len(TRUE)))
    assert floats(metric.compute()) == mean_of(range(len(TRUE)))
    assert {name: state.shape for name, state in metric.metric_state.items()} == shapes
    metric.reset()
    with pytest.warns(UserWarning, match="no rows to score"):
        assert metric(preds[2:3], target[2:3])["ari"].isnan()


def test_the_state_is_stored_and_goes_on():
    first, second = (ClusteringScores(KEYS, per_sample=True, **LEFT_OUT) for _ in range(2))
    first.update(PRED[:3], TRUE[:3])
    first.persistent(True)
    second.load_state_dict(first.state_dict())
    for metric in (pickle.loads(pickle.dumps(first)), second):
        metric.update(PRED[3:], TRUE[3:])
        assert floats(metric.compute()) == mean_of(range(len(TRUE)))


def test_a_collection_keeps_apart_metrics_that_agree_on_the_first_batch():
    options = {"whole": {}, "foreground": {"background": 0}}
    metrics = {name: ClusteringScores("accuracy", per_sample=True, **own) for name, own in options.items()}
    collection = torchmetrics.MetricCollection(metrics | {"pooled": ClusteringScores("accuracy")})
    for preds in ([[0, 0, 1, 1]], [[2, 3, 1, 1]]):
        collection.update(torch.tensor(preds), torch.tensor([[0, 0, 1, 1]]))
    assert floats(collection.compute()) == {"whole": 7 / 8, "foreground": 1, "pooled": 6 / 8}


def test_pooled_scores_take_a_background_and_several_ignored_labels():
    metric = ClusteringScores(KEYS, **LEFT_OUT)
    metric.update(PRED, TRUE)
    expected = definitions.of_sample(TRUE, PRED, **LEFT_OUT)
    assert floats(metric.compute()) == pytest.approx({key: expected[key] for key in KEYS})
    assert metric.matching().score(TRUE, PRED) == pytest.approx(expected["accuracy"])


def test_the_probe_takes_several_ignored_labels():
    probe = xclust.torch.KMeansProbe(2, ignore_index=[8, 9], random_state=0)
    probe.update(torch.tensor([[0.0], [1], [1e3], [-1e3]]), torch.tensor([0, 1, 8, 9]))
    assert probe.compute()["accuracy"] == 1


def test_misuse_is_refused():
    metric = ClusteringScores(per_sample=True)
    with pytest.raises(ValueError, match=r"preds has shape \(2,\).*samples along the first axis"):
        metric.update([0, 1], [0, 1])
    with pytest.raises(ValueError, match="per_sample=True keeps no table"):
        metric.matching()
    with pytest.raises(TypeError, match="background must be an integer"):
        ClusteringScores(background=[0, "sky"])
    with pytest.raises(TypeError, match="per_sample must be True or False"):
        ClusteringScores(per_sample="no")


def test_a_numpy_target_may_reach_the_ends_of_int64():
    low, high = -(2**63), 2**63 - 1
    metric = xclust.torch.ClusteringScores("accuracy", ignore_index=high, per_sample=True)
    assert metric(np.array([[0, 0, 1, 1, 1]]), np.array([[low, low, low, 3, high]])) == 0.75
