import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.cluster import contingency_matrix

import xclust
from tests.metrics.definitions import labellings
from xclust import metrics

TRUE, PRED = np.array([0, 0, 1, 1, 2]), np.array([0, 0, 0, 1, 1])
ARI = pytest.approx(1 / 11)


def test_negative_and_huge_ids(backend):
    true = backend.asarray([-1, -1, -1, 7, 7, 10**12, 10**12, 10**12])
    pred = backend.asarray([5, 5, -3, -3, -3, 2**40, 2**40, 5])
    found = xclust.evaluate(true, pred, scores=["ari", "nmi"])
    assert found == pytest.approx({"ari": 0.2380952381, "nmi": 0.5588730382}, rel=1e-9)
    assert backend.to_numpy(xclust.contingency(true, pred).classes).tolist() == [-1, 7, 10**12]


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"])
@pytest.mark.parametrize("where", ["both ends", "top", "bottom"])
def test_the_limits_of_each_integer_type(backend, dtype, where):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    names = {
        "both ends": [low, 1, high],
        "top": [high - 2, high - 1, high],
        "bottom": [low, low + 1, low + 2],
    }[where]
    names = np.array(names, dtype)
    table = xclust.contingency(backend.asarray(names[TRUE]), backend.asarray(names[PRED]))
    np.testing.assert_array_equal(backend.to_numpy(table.classes), names, strict=True)
    assert backend.to_numpy(table.counts).tolist() == [[2, 0], [1, 1], [0, 1]]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_whole_floats_booleans_and_columns(backend, dtype):
    table = xclust.contingency(backend.asarray(TRUE[:, None] - 1, dtype), backend.asarray(PRED, "bool"))
    assert table.scores()["ari"] == ARI
    assert backend.to_numpy(table.classes).tolist() == [-1, 0, 1]
    np.testing.assert_array_equal(backend.to_numpy(table.clusters), [False, True], strict=True)


def test_floats_beyond_any_integer(backend):
    assert metrics.adjusted_rand_score(backend.asarray(TRUE * 1e30, "float32"), PRED) == ARI


def test_masks(backend):
    true, pred = (labels.reshape(2, 6, 5) for labels in labellings(0, 60, 4, 3))
    true[0, :2] = 255
    table = xclust.contingency(
        backend.asarray(true, "uint8"), backend.asarray(pred[:, None]), ignore_index=255
    )
    expected = contingency_matrix(true[true != 255], pred[true != 255])
    np.testing.assert_array_equal(backend.to_numpy(table.counts), expected)


def test_host_labels_move_to_the_other_array(backend):
    for true, pred in (
        (list("aabbc"), backend.asarray(PRED)),
        (backend.asarray(TRUE), PRED[::-1].astype(float)[::-1]),
    ):
        assert backend.to_numpy(xclust.contingency(true, pred).counts).tolist() == [[2, 0], [1, 1], [0, 1]]


@pytest.mark.parametrize(
    "names",
    [
        np.array(["a", "b", "c"]),
        np.array([b"a", b"b", b"c"]),
        np.array(["a", "b", "c"], dtype=object),
        np.array(["a", "b", "c"], dtype=np.dtypes.StringDType()),
        np.array(["2020-01-01", "2021-01-01", "2022-01-01"], dtype="datetime64[D]"),
        np.array([-1, 2**63, 2**63 + 1], dtype=object),
        np.array([0, 1, 2**63], dtype=object),
        np.array([10**400, 10**400 + 1, 10**400 + 2], dtype=object),
        np.array([1, 2, 3], dtype=">i4"),
    ],
    ids=lambda names: str(names.dtype),
)
def test_other_kinds_of_label(names):
    for true in (names[TRUE], names[TRUE].tolist()):
        table = xclust.contingency(true, list("xxxyy"))
        assert table.scores()["ari"] == ARI
        assert repr(table.classes.tolist()) == repr(names.tolist())  # 1.0 would equal 1


def test_pandas():
    pd = pytest.importorskip("pandas")
    text = pd.Series(list("aabbc"))
    for true in (text, text.astype("category"), text.to_frame(), pd.Series(TRUE, dtype="Int64")):
        assert metrics.adjusted_rand_score(true, PRED) == ARI
    for dtype, label in (("string", "a"), ("category", "a"), ("Int64", 1), ("boolean", True)):
        with pytest.raises(ValueError, match=r"labels_true has a missing label .* at position 1"):
            metrics.adjusted_rand_score(pd.Series([label, None], dtype=dtype), [0, 1])


def test_ignore_index_reads_only_true_labels():
    assert xclust.contingency(list("aab?"), list("x?xy"), ignore_index="?").counts.tolist() == [
        [1, 1],
        [0, 1],
    ]
    unsigned = np.array([255, 255, 0], np.uint8)
    assert xclust.contingency(unsigned, [-1, -1, 0], ignore_index=-1).counts.tolist() == [[0, 1], [2, 0]]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 0.37, 0], "at position 1, which is not a whole number; pass labels, not scores"),
        ([0, 1, np.nan], r"missing label \(nan\) at position 2"),
        ([np.inf, 0, 1], "inf at position 0"),
        ([0, 1], r"labels_true has shape \(3,\) but labels_pred has shape \(2,\)"),
        (np.eye(3), "argmax"),
    ],
)
def test_bad_numbers(backend, values, message):
    for pred in (backend.asarray(values, "float32"), np.asarray(values).tolist()):
        with pytest.raises(ValueError, match=message):
            xclust.evaluate(backend.asarray([0, 1, 1]), pred)


@pytest.mark.parametrize(
    ("true", "error", "message"),
    [
        (["a", None], ValueError, "missing label"),
        (["a", float("nan")], ValueError, "missing label"),
        (np.array(["2020", "NaT"], "datetime64[Y]"), ValueError, "missing label"),
        (np.ma.array([0, 1], mask=[0, 1]), ValueError, "masked labels"),
        (["1", 1], TypeError, "mixes labels of types int and str"),
        ([[0], [1, 2]], ValueError, "rectangular"),
        ([1j, 2j], TypeError, "not complex128"),
        ([{}, {}], TypeError, "must hold integers, booleans or strings"),
        ("ab", TypeError, "one label for each row"),
        (None, TypeError, "one label for each row"),
        (sparse.eye_array(2), TypeError, "sparse"),
    ],
)
def test_bad_labels(true, error, message):
    with pytest.raises(error, match=f"labels_true .*{message}"):
        xclust.contingency(true, [0, 1])


def test_transposed_masks_and_nested_ignored_labels_are_refused():
    with pytest.raises(ValueError, match=r"shape \(2, 3\) but labels_pred has shape \(3, 2\)"):
        xclust.contingency(np.zeros((2, 3)), np.zeros((3, 2)))
    with pytest.raises(TypeError, match="ignore_index must be one label"):
        xclust.contingency(TRUE, PRED, ignore_index=[[0, 1]])
