import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xclust
from tests.metrics import definitions
from xclust.metrics._indices import internal

EXTERNAL = {*definitions.external([0, 0, 1], [0, 0, 1]), "miou"}
CENTROID = {"davies_bouldin", "calinski_harabasz"}
PAIRS = {"silhouette", "dunn", "davies_bouldin_pairwise"}
X, LABELS = definitions.blobs([1, 2, 4], m=10, d=20)


@pytest.mark.parametrize(
    ("true", "options", "keys"),
    [
        (LABELS, {}, EXTERNAL),
        (LABELS, {"scores": "all"}, EXTERNAL),
        (LABELS, {"x": X}, EXTERNAL | CENTROID),
        (LABELS, {"x": X, "scores": "all"}, EXTERNAL | CENTROID | PAIRS),
        (None, {"x": X}, CENTROID),
        (None, {"x": X, "scores": "dunn"}, {"dunn"}),
        (None, {"x": 1 - np.eye(30), "scores": "all", "metric": "precomputed"}, {"silhouette", "dunn"}),
    ],
)
def test_which_scores_come_back(true, options, keys):
    found = xclust.evaluate(true, LABELS, **options)
    assert type(found) is dict
    assert set(found) == keys


def test_named_scores_keep_their_order():
    assert list(xclust.evaluate(LABELS, LABELS, x=X, scores=("dunn", "nmi", "ari"))) == ["dunn", "nmi", "ari"]


def test_an_undefined_score_is_left_out_unless_named():
    one = np.zeros(30, int)
    assert set(xclust.evaluate(LABELS, one, x=X, scores="all")) == EXTERNAL
    for key in CENTROID | PAIRS:
        with pytest.raises(ValueError, match=f"{key} is undefined here. Number of labels is 1"):
            xclust.evaluate(LABELS, one, x=X, scores=[key])


def test_internal_indices_keep_ignored_rows():
    assert xclust.evaluate(LABELS, LABELS, x=X, ignore_index=0, scores=CENTROID) == xclust.evaluate(
        None, LABELS, x=X
    )


def test_all_pairs_are_visited_once(monkeypatch):
    passes, reduce_pairs = [], internal.reduce_pairs
    monkeypatch.setattr(internal, "reduce_pairs", lambda *given: passes.append(given) or reduce_pairs(*given))
    xclust.evaluate(LABELS, LABELS, x=X, scores="all")
    assert len(passes) == 1


@pytest.mark.parametrize(
    ("true", "options", "error", "message"),
    [
        (None, {}, ValueError, "labels_true and x are both None"),
        (None, {"x": X, "scores": ["nmi"]}, ValueError, "'nmi', which needs labels_true"),
        (LABELS, {"scores": ["dunn"]}, ValueError, "'dunn', which needs x"),
        (LABELS, {"scores": ["acc"]}, ValueError, "'acc', .* choose from accuracy, purity"),
        (LABELS, {"scores": []}, ValueError, "scores is empty"),
        (LABELS, {"scores": 3}, TypeError, "scores must be"),
        (LABELS, {"metric": "hamming"}, ValueError, "metric must be one of"),
        (LABELS, {"x": X[1:]}, ValueError, "x has 29 rows but labels_pred"),
        (LABELS, {"process_group": "world"}, TypeError, "process_group must be"),
    ],
)
def test_bad_input(true, options, error, message):
    with pytest.raises(error, match=message):
        xclust.evaluate(true, LABELS, **options)


def test_torch_modes_change_nothing(backend):
    if backend.library != "torch":
        pytest.skip("these modes are torch's")
    import torch

    x, labels = definitions.blobs([20, 21], m=70, d=20, sd=1)
    rows, ids = backend.asarray(x), backend.asarray(labels)
    plain = xclust.evaluate(ids, ids, x=rows, scores="all")
    precision = torch.get_float32_matmul_precision()
    try:
        torch.use_deterministic_algorithms(True)
        torch.set_float32_matmul_precision("medium")
        torch.set_default_dtype(torch.float16)
        with torch.autocast(backend.device, torch.bfloat16), torch.device("meta"):
            assert xclust.evaluate(ids, ids, x=rows.requires_grad_(), scores="all") == plain
            assert not xclust.metrics.silhouette_samples(rows, ids).requires_grad
        with torch.inference_mode():
            assert xclust.evaluate(ids, ids, x=rows, scores="all") == plain
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_float32_matmul_precision(precision)
        torch.set_default_dtype(torch.float32)


def test_numpy_error_settings_change_nothing():
    true, pred = definitions.labellings(0, 30, 3, 4)
    plain = xclust.evaluate(true, pred, x=X, scores="all")
    with np.errstate(all="raise"):
        assert xclust.evaluate(true, pred, x=X, scores="all") == plain


def test_a_small_job_loads_no_heavy_library():
    script = (
        "import sys, xclust; xclust.metrics.rand_score([0, 1], [0, 1]); "
        "xclust.metrics.silhouette_score([[0], [1], [5]], [0, 0, 1]); "
        "print(sorted({'torch', 'numba', 'scipy', 'sklearn', 'pandas'} & set(sys.modules)))"
    )
    root = Path(xclust.__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=root).strip() == "[]"


def test_only_the_scores_over_all_pairs_are_of_the_sample(backend):
    kept = np.random.RandomState(7).permutation(30)[:12]
    expected = definitions.internal(X, LABELS)
    expected |= {key: definitions.internal(X[kept], LABELS[kept])[key] for key in PAIRS}
    x = backend.asarray(X, "float64" if backend.has_float64 else "float32")
    found = xclust.evaluate(None, LABELS, x=x, scores="all", sample_size=12, random_state=7)
    assert found == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match="dunn is undefined on the sample of sample_size=1 rows"):
        xclust.evaluate(None, LABELS, x=x, scores="dunn", sample_size=1, random_state=2**40)


def test_ignore_index_without_classes_is_refused_as_it_would_drop_no_noise():
    with pytest.raises(ValueError, match="ignore_index names a label of labels_true, which is None"):
        xclust.evaluate(None, [0, 0, 1, 1, -1], x=np.eye(5), ignore_index=-1)
