import copy
import pickle

import numpy as np
import pytest

import xclust
from tests.metrics import definitions
from tests.metrics.definitions import labellings

torch = pytest.importorskip("torch")
torchmetrics = pytest.importorskip("torchmetrics")
ClusteringScores = xclust.torch.ClusteringScores
TRUE, PRED = labellings(0, 600, 7, 9)


@pytest.fixture
def batches(backend):
    """Six (preds, target) batches, in which new classes keep appearing."""
    if backend.library != "torch":
        pytest.skip("the metric is torch's")
    order = np.argsort(TRUE, kind="stable").reshape(6, 100)
    return [(backend.asarray(PRED[rows]), backend.asarray(TRUE[rows])) for rows in order]


def assert_scores(found, true=TRUE, pred=PRED):
    expected = definitions.external(true, pred)
    found = {key: float(value) for key, value in found.items() if key != "miou"}
    assert found
    assert found == pytest.approx({key: expected[key] for key in found}, rel=1e-9, abs=1e-11)


@pytest.mark.parametrize("queued", [1, 400, 10**6])
def test_batches_give_the_scores_of_all_rows(backend, batches, queued, monkeypatch):
    for name in ("_QUEUED_ROWS_ON_HOST", "_QUEUED_ROWS_ON_DEVICE"):
        monkeypatch.setattr(xclust.torch.scores, name, queued)
    metric = ClusteringScores().to(backend.device)
    for preds, target in batches:
        metric.update(preds, target)
        preds.zero_()  # the caller may reuse its buffers
    found = metric.compute()
    assert_scores(found)
    assert list(found) == list(xclust.evaluate(TRUE, PRED))
    assert {(value.device.type, value.dtype) for value in found.values()} == {(backend.device, torch.float64)}
    assert metric.matching() == xclust.match_labels(TRUE, PRED)
    np.testing.assert_array_equal(
        backend.to_numpy(metric.contingency().counts), xclust.contingency(TRUE, PRED).counts
    )


def test_forward_scores_the_batch_and_keeps_the_state_small(backend, batches):
    metric = ClusteringScores(["nmi", "ari", "accuracy"]).to(backend.device)
    metric.update(*batches[0])
    for preds, target in batches[1:] + batches:
        assert_scores(metric(preds, target), backend.to_numpy(target), backend.to_numpy(preds))
    assert sum(map(len, metric.cells)) <= 7 * 9
    assert_scores(metric.compute(), np.tile(TRUE, 2), np.tile(PRED, 2))
    metric.reset()
    metric.update(*batches[2])
    assert_scores(metric.compute(), *map(backend.to_numpy, batches[2][::-1]))


def test_masks_of_any_dtype_with_ignored_pixels():
    metric = ClusteringScores(ignore_index=255)
    true = np.where(np.arange(600) % 5, TRUE, 255)
    for rows, dtype in zip(
        np.arange(600).reshape(3, 2, 10, 10), (torch.uint8, torch.int32, torch.float16), strict=True
    ):
        metric.update(torch.tensor(PRED[rows] - 3)[:, None], torch.tensor(true[rows], dtype=dtype))
    metric.update([10**12, -1], np.array([255, 255]))
    metric.update(torch.zeros(0), torch.zeros(0))
    assert_scores(metric.compute(), true[true != 255], PRED[true != 255])


def test_a_batch_without_rows_warns_and_scores_nan():
    metric = ClusteringScores("nmi", ignore_index=0)
    with pytest.warns(UserWarning, match="no rows to score"):
        assert metric(torch.tensor([1, 2]), torch.tensor([0, 0])).isnan()
    assert metric(torch.tensor([1, 2]), torch.tensor([3, 4])) == 1


def test_update_does_not_wait_for_the_device():
    metric = ClusteringScores().to("meta")  # which refuses whatever would read a value
    labels = torch.empty(4096, dtype=torch.int32, device="meta")
    for _ in range(200):
        metric.update(labels, labels)
    assert metric.update_count == 200


@pytest.mark.parametrize("first", ["update", "forward"])
@pytest.mark.parametrize("then", ["update", "forward"])
def test_in_a_collection(batches, first, then):
    members = {"all": ClusteringScores(["nmi", "ari"]), "kept": ClusteringScores("rand", ignore_index=3)}
    collection = torchmetrics.MetricCollection(members, prefix="val_").to(batches[0][0].device)
    for batch in batches[:3]:
        getattr(collection, first)(*batch)
    collection.compute()
    for batch in batches[3:]:
        getattr(collection, then)(*batch)
    found = collection.compute()
    assert_scores({"nmi": found["val_nmi"], "ari": found["val_ari"]})
    assert_scores({"rand": found["val_kept"]}, TRUE[TRUE != 3], PRED[TRUE != 3])


def test_copies_casts_and_modes_leave_the_scores_exact(batches):
    model = torch.nn.ModuleDict({"metric": ClusteringScores()})
    with torch.inference_mode(), torch.autocast(batches[0][0].device.type):
        for batch in batches[:3]:
            model["metric"].update(*batch)
    model = copy.deepcopy(pickle.loads(pickle.dumps(model))).half().to(torch.bfloat16).type(torch.float16)
    other = ClusteringScores()
    for batch in batches[3:]:
        other.update(*batch)
    model["metric"].merge_state(other)
    assert_scores(model["metric"].compute())


@pytest.mark.slow
def test_state_does_not_grow_with_the_rows():
    metric, i = ClusteringScores("rand"), torch.arange(100_000)
    for _ in range(55):
        metric.update(i % 100, i // 1000)
        assert sum(state.nbytes for state in metric.cells + metric.queue) < 20e6
    assert len(pickle.dumps(metric)) < 300_000
    assert metric.contingency().counts.unique().tolist() == [550]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_lightning_logs_values_and_metric_objects(tmp_path):
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.scores = ClusteringScores(["nmi", "accuracy"])
            self.objects = torchmetrics.MetricCollection(
                {name: ClusteringScores(name) for name in ("ari", "fmi")}
            )

        def validation_step(self, batch):
            self.scores.update(*batch)
            self.objects.update(*batch)
            self.log_dict(self.objects)

        def on_validation_epoch_end(self):
            self.log_dict(self.scores.compute())

    trainer = lightning.Trainer(
        accelerator="cpu", logger=False, enable_progress_bar=False, default_root_dir=tmp_path
    )
    loader = torch.utils.data.DataLoader(list(zip(PRED, TRUE, strict=True)), batch_size=64)
    [logged] = trainer.validate(Module(), loader, verbose=False)
    expected = definitions.external(TRUE, PRED)
    assert logged == pytest.approx({key: expected[key] for key in ("nmi", "accuracy", "ari", "fmi")})


@pytest.mark.parametrize(
    ("preds", "error", "message"),
    [
        (torch.tensor([0.2, 0.8]), ValueError, "preds has 0.2.* not a whole number"),
        (
            torch.eye(2, dtype=torch.int64),
            ValueError,
            r"preds has shape \(2, 2\) but target has shape \(2,\)",
        ),
        (["a", "b"], TypeError, "preds must hold whole numbers"),
    ],
)
def test_a_bad_batch_is_refused_at_once(preds, error, message):
    with pytest.raises(error, match=message):
        ClusteringScores().update(preds, torch.tensor([0, 1]))


def test_bad_options():
    with pytest.raises(ValueError, match="scores has 'silhouette', which is not available here"):
        ClusteringScores(["silhouette"])
    with pytest.raises(TypeError, match="ignore_index must be an integer"):
        ClusteringScores(ignore_index="void")
