import tracemalloc
from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import xclust
from tests.metrics import definitions
from xclust._backends import standard
from xclust.metrics._external.pair_counts import sample_pair_counts
from xclust.metrics._tables.cells import SparseCells
from xclust.metrics._tables.samples import SampleTables

KEYS = [*xclust.evaluate([0], [0]), "mbo"]
RENAMINGS = {
    "plain": lambda labels: labels,
    "negative": lambda labels: labels - 3,
    "far apart": lambda labels: (labels - 2) * 10**8,
    "huge": lambda labels: (labels - 2) * 2**60,
}


@pytest.mark.parametrize("rename", RENAMINGS)
@pytest.mark.parametrize(
    "left_out", [{}, {"ignore_index": [4, 5], "background": 0}], ids=["whole", "left out"]
)
def test_each_sample_has_the_scores_of_their_definitions(backend, rename, left_out, monkeypatch):
    if backend.library == "jax" and rename == "huge":
        pytest.skip("JAX keeps 32 bits")
    for tile in ("HOST_TILE", "DEVICE_TILE"):
        monkeypatch.setattr(standard, tile, 100)  # two samples a tile
    true, pred = definitions.masks()
    expected = [definitions.of_sample(*pair, **left_out) for pair in zip(true, pred, strict=True)]
    renamed = {name: RENAMINGS[rename](np.array(labels)) for name, labels in left_out.items()}
    true, pred = (backend.asarray(RENAMINGS[rename](labels)) for labels in (true, pred[:, None]))
    found = xclust.evaluate_batch(true, pred, scores=KEYS, **renamed)
    assert list(found) == KEYS
    for key, values in found.items():
        wanted = [scores[key] if scores else np.nan for scores in expected]
        rtol = 1e-9 if backend.has_float64 else 1e-6
        np.testing.assert_allclose(backend.to_numpy(values), wanted, rtol=rtol, atol=1e-12, err_msg=key)


@pytest.mark.parametrize(
    ("dtype", "least"),
    [("int8", -128), ("uint8", 250), ("int32", 2**15 - 3), ("int64", -(2**63)), ("int64", 2**63 - 6)],
)
def test_ids_at_the_edge_of_their_type(backend, dtype, least):
    if backend.library == "jax" and dtype == "int64":
        pytest.skip("JAX keeps 32 bits")
    true, pred = (labels[:2] for labels in definitions.masks())
    expected = [definitions.of_sample(*pair)["ari"] for pair in zip(true, pred, strict=True)]
    found = xclust.evaluate_batch(
        *(backend.asarray(each + least, dtype) for each in (true, pred)), scores="ari"
    )
    np.testing.assert_allclose(backend.to_numpy(found["ari"]), expected, rtol=1e-6)


def test_more_cells_than_narrow_keys_can_number():
    true, pred = (labels.reshape(40, -1) for labels in definitions.labellings(0, 20_000, 30, 40))
    expected = list(map(adjusted_rand_score, true, pred))
    np.testing.assert_allclose(xclust.evaluate_batch(true, pred, scores="ari")["ari"], expected, rtol=1e-12)


def test_one_table_has_a_background_too(backend):
    true, pred = (labels[0] for labels in definitions.masks())
    left_out = {"ignore_index": {4, 5}, "background": 0}
    expected = definitions.of_sample(true, pred, [4, 5], 0)
    for spread in (1, 10**6):  # a dense table, and a sparse one
        given = backend.asarray(true), backend.asarray(pred * spread)
        assert xclust.evaluate(*given, scores=KEYS, **left_out) == pytest.approx(expected)
        assert xclust.metrics.best_overlap_score(*given, **left_out) == pytest.approx(expected["mbo"])
        assert xclust.metrics.matched_iou_score(*given, **left_out) == pytest.approx(expected["miou"])


def test_a_batch_gives_the_bits_of_single_calls_and_takes_text():
    true, pred = definitions.masks()
    found = xclust.evaluate_batch(true.astype(str), pred.astype(np.uint8), background=["0", "1"])
    assert list(found) == KEYS[:-1]
    for sample in (0, 1):
        single = xclust.evaluate(true[sample], pred[sample], background=[0, 1])
        assert {key: values[sample] for key, values in found.items()} == single


def test_mbo_is_given_only_when_named():
    x, true = [[0], [1], [9], [10]], [0, 1, 2, 2]
    assert "mbo" not in xclust.evaluate(true, true, scores="all")
    assert "mbo" not in xclust.evaluate_batch([true], [true], scores="all")
    sweep = xclust.sweep_k(x, [2], labels_true=true, scores=["mbo", "miou"], random_state=0)
    assert (sweep.rows[0]["mbo"], sweep.rows[0]["miou"]) == pytest.approx((2 / 3, 1 / 2))
    with pytest.raises(ValueError, match="'mbo', which needs labels_true"):
        xclust.evaluate(None, true, x=x, scores="mbo")


@pytest.mark.parametrize(
    ("true", "ignored"),
    [
        ([0, 1, 8, 9], [9, 8, 9]),
        ([0, 1, 8, 9], range(8, 99)),
        ([0, 1, 8, 9], ("0", 8, 9.0)),
        ([0, 1, 8, 9], pd.Series([8, 9])),
        (["a", "b", "ab", ""], frozenset(["ab", ""])),
        ([2**62, 2**62 + 2, 2**62 + 1, -1], [2**62 + 1, -1.0]),
        (np.arange(4).astype("M8[D]"), [date(1970, 1, 3), np.datetime64("1970-01-04")]),
    ],
)
def test_ignore_index_takes_several_labels(true, ignored):
    pred = [0, 1, 1, 0]
    assert xclust.contingency(true, pred, ignore_index=ignored).counts.tolist() == [[1, 0], [0, 1]]
    assert xclust.metrics.rand_score(true, pred, ignore_index=ignored) == 1
    assert xclust.match_labels(true, pred, ignore_index=ignored).score(true, pred) == 1
    assert xclust.evaluate_batch([true], [pred], ignore_index=ignored)["accuracy"] == [1]
    assert xclust.metrics.cluster_accuracy_score(true, pred, ignore_index=[]) == 0.5


def test_ignored_rows_stay_in_the_internal_indices():
    x, true, pred = [[0], [1], [4], [10]], [0, 8, 9, 1], [0, 0, 1, 1]
    found = xclust.evaluate(true, pred, x=x, scores=["accuracy", "dunn"], ignore_index=[8, 9])
    assert found == {"accuracy": 1, "dunn": 3 / 6}


@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (2, 4)])
def test_nothing_to_score_is_nan(backend, shape):
    labels = backend.asarray(np.zeros(shape, np.int64))
    found = xclust.evaluate_batch(labels, labels, scores=["ari", "nmi"], background=0)
    for values in found.values():
        np.testing.assert_array_equal(backend.to_numpy(values), np.full(shape[0], np.nan), strict=False)
        assert values.shape == shape[:1]


@pytest.mark.parametrize(
    ("true", "pred", "options", "message"),
    [
        ([0, 1], [0, 1], {}, "samples along the first axis"),
        ([[0, 1]], [[0], [1]], {}, "samples along the first axis"),
        ([[0, 1]], [[0, 1, 2]], {}, "labels_pred has shape"),
        ([[0, 1]], [[0, 0.5]], {}, "not a whole number"),
        ([[0, 1]], [[0, 1]], {"scores": "dunn"}, "not available here"),
        ([[0, 1]], [[0, 1]], {"background": [0, None]}, "background must be one label"),
        ([[0, 1]], [[0, 1]], {"ignore_index": {0: 1}}, "ignore_index must be one label"),
        ([[0, 1]], [[0, 1]], {"ignore_index": iter([0])}, "ignore_index must be one label"),
    ],
)
def test_bad_input_is_refused(true, pred, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xclust.evaluate_batch(true, pred, **options)


def test_many_distinct_ids_stay_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(standard, "HOST_TILE", 1 << 13)
    true = np.arange(1 << 19).reshape(128, -1)
    pred = true // 2
    with xclust.use_kernels("portable"):
        tracemalloc.start()
        found = xclust.evaluate_batch(true, pred, scores="rand")["rand"]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    np.testing.assert_allclose(found, 1 - 1 / 4095, rtol=1e-15)
    assert peak < true.nbytes


def test_the_pairs_of_a_huge_sample_do_not_overflow():
    size, both, first = 2**33, np.arange(2), np.zeros(2, np.int64)
    cells = SparseCells((both, first), np.full(2, size), (2, 1))
    batch = SampleTables(1, cells, (first, first[:1], first), first[:1])
    assert sample_pair_counts(batch) == [(size * (size - 1), 0, size**2, 0)]
