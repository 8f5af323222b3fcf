import pandas as pd
import pytest

import xclust
from tests.metrics import definitions

torch = pytest.importorskip("torch")
pytest.importorskip("torchmetrics")
KMeansProbe = xclust.torch.KMeansProbe


def test_scores_the_clusters_of_all_batches(backend):
    if backend.library != "torch":
        pytest.skip("the probe is torch's")
    x, planted = definitions.blobs([1000, 1000.2, 1000.4], m=20, sd=0.001)  # float16 would merge two
    classes = planted.copy()
    classes[::7] = 5
    probe = KMeansProbe(3, n_init=2, random_state=0).to(backend.device)
    model = torch.nn.ModuleList([probe])
    for rows, target in zip(backend.asarray(x).split(25), backend.asarray(classes).split(25), strict=True):
        probe(rows.requires_grad_(), target)
        rows.detach().zero_()  # the caller may reuse its buffers
    assert not any(batch.requires_grad for batch in probe.embeddings)
    model.to(torch.float16)
    found = {key: float(value) for key, value in probe.compute().items()}
    assert found == pytest.approx(definitions.external(classes, planted) | {"miou": found["miou"]})
    probe.reset()
    with (
        pytest.warns(UserWarning, match="before the ``update``"),
        pytest.raises(ValueError, match="no embeddings"),
    ):
        probe.compute()


def test_options_reach_kmeans():
    probe = KMeansProbe(2, metric="cosine", random_state=0)
    probe.update(torch.tensor([[1, 0], [90, 0], [0, 1], [0, 90]], dtype=torch.bfloat16), [0, 0, 1, 1])
    assert probe.compute()["accuracy"] == 1


def test_ignored_rows_take_no_cluster():
    probe = KMeansProbe(2, ignore_index=-100, random_state=0)
    probe.update(torch.tensor([[0], [1], [1e6], [8], [9], [torch.nan]]), [3, 3, -100, 4, 4, -100])
    assert probe.compute()["accuracy"] == 1


def test_too_few_rows_have_no_scores():
    probe = KMeansProbe(5, ignore_index=9)
    for count, target in ((0, [9, 9, 9]), (3, [0, 0, 1])):
        probe.update(torch.eye(3), target)
        with pytest.warns(UserWarning, match=f"has {count} rows, fewer than n_clusters=5") as caught:
            found = probe.compute()
        assert [warning.filename for warning in caught] == [__file__]
        assert found["purity"].isnan()
        assert all(score.isnan() for score in found.values())


@pytest.mark.parametrize("names", [["a", "b"], [2020, 2021]])
def test_frames_are_matched_by_name_until_a_reset(names):
    frame, probe = pd.DataFrame([[1.0, 9], [9, 1]], columns=names), KMeansProbe(2, random_state=0)
    probe.update(frame, [0, 1])
    probe.update(frame[names[::-1]], [0, 1])
    assert probe.compute()["accuracy"] == 1
    probe.reset()
    probe.update(frame.set_axis(["c", "d"], axis=1), [0, 1])
    assert probe.compute()["accuracy"] == 1


def test_bad_input():
    with pytest.raises(TypeError, match="ignore_index must be an integer"):
        KMeansProbe(2, ignore_index="void")
    with pytest.raises(TypeError, match=r"options of xclust\.kmeans.*'seed'"):
        KMeansProbe(2, seed=0)
    for name in ("metric", "init"):
        with pytest.raises(ValueError, match=f"{name} must be one of"):
            KMeansProbe(2, **{name: "cos"})
    probe = KMeansProbe(2)
    probe.update(torch.eye(3), torch.arange(3))
    with pytest.raises(ValueError, match="embeddings has 4 columns, but earlier batches had 3"):
        probe.update(torch.eye(4), torch.arange(4))
    with pytest.raises(ValueError, match=r"target has shape \(2,\)"):
        probe.update(torch.eye(3), torch.arange(2))
    with pytest.raises(ValueError, match="embeddings must be 2-D"):
        probe.update(torch.ones(3), torch.arange(3))
