"""Frames: columns matched by name, and columns of vectors."""

import pickle

import numpy as np
import pandas as pd
import pytest

import xclust
from tests.kmeans.support import distances

X = np.array([[0.0, 9], [1, 8], [9, 0], [8, 1], [9, 2]])
LABELS, FIT = [0, 0, 1, 1, 1], {"n_clusters": 2, "init": X[[0, 2]]}


@pytest.fixture(params=["pandas", "polars", "pyarrow"])
def frame(request):
    library = pytest.importorskip(request.param)
    make = library.table if request.param == "pyarrow" else library.DataFrame
    return lambda **columns: make(columns)


def test_a_result_takes_columns_by_name_and_saves_them(frame, tmp_path):
    result = xclust.kmeans(frame(a=X[:, 0], b=X[:, 1]), 2, init=frame(b=[9, 0], a=[0, 9]))
    result.save(tmp_path / "model")
    later = frame(note=list("vwxyz"), b=X[:, 1], a=X[:, 0])
    for each in (result, xclust.KMeansResult.load(tmp_path / "model"), pickle.loads(pickle.dumps(result))):
        assert each.feature_names == ("a", "b")
        assert each.predict(later).tolist() == each.predict(X).tolist() == each.labels.tolist() == LABELS
    assert result.predict([later, X]).tolist() == result.predict([X, later]).tolist() == 2 * LABELS
    assert result.search(later)[1][:, 0].tolist() == LABELS
    assert result.exemplars(later, 1)[1].tolist() == [3]
    np.testing.assert_allclose(result.transform(later) ** 2, distances(X, result.centers))
    with pytest.raises(ValueError, match="x lacks columns of the fit: 'b'"):
        result.predict(frame(a=X[:, 0], B=X[:, 1]))


def test_every_maker_of_a_result_keeps_the_names(frame):
    rows, flipped = frame(a=X[:, 0], b=X[:, 1]), frame(b=X[:, 1], a=X[:, 0])
    of_parts = xclust.kmeans([rows, flipped], **FIT)
    assert of_parts.labels.tolist() == 2 * LABELS
    others = xclust.sweep_k(rows, [2]).results[2], xclust.KMeansResult.from_centers(rows)
    assert {each.feature_names for each in (of_parts, *others)} == {("a", "b")}


def test_the_estimator_refuses_another_order(frame):
    model = xclust.KMeans(2, init=frame(b=[9, 0], a=[0, 9])).fit(frame(a=X[:, 0], b=X[:, 1]))
    assert (model.feature_names_in_.tolist(), model.labels_.tolist()) == (["a", "b"], LABELS)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame(b=X[:, 1], a=X[:, 0]))


OTHER_NAMES = {
    "years": [2020, 2021],
    "places": [0, 1],
    "mixed": ["a", 7.0],
    "dates": pd.to_datetime(["2020-01-01", "2021-01-01"]),
    "levels": pd.MultiIndex.from_tuples([("a", 1), ("a", 2)]),
}


@pytest.mark.parametrize("names", OTHER_NAMES.values(), ids=OTHER_NAMES)
def test_names_that_are_not_text_are_matched_too(names, tmp_path):
    rows = pd.DataFrame(X, columns=names)
    flipped = rows.iloc[:, ::-1]
    result = xclust.kmeans(rows, 2, init=flipped.iloc[[0, 2]])
    result.save(tmp_path / "model")
    series = [(rows, flipped)[row % 2].iloc[row] for row in range(5)]
    models = [
        result,
        xclust.KMeansResult.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(result)),
        xclust.KMeansResult.from_centers(rows.iloc[[0, 2]]),
        xclust.kmeans(series, **FIT),
        xclust.KMeans(**FIT).partial_fit(rows).partial_fit(flipped),
    ]
    for model in models:
        assert model.predict(flipped).tolist() == model.predict(series).tolist() == LABELS
    assert xclust.kmeans([X, rows, flipped], **FIT).labels.tolist() == 3 * LABELS
    batch = xclust.kmeans_batch([rows, flipped], 2, init=2 * [rows.iloc[[0, 2]]])
    assert batch.labels.tolist() == batch.predict([flipped, rows]).tolist() == [LABELS, LABELS]


def test_names_that_only_overlap_are_refused():
    result = xclust.kmeans(pd.DataFrame(X, columns=[2020, 2021]), **FIT)
    assert result.predict(pd.DataFrame(X[:, ::-1], columns=["2021", "2020"])).tolist() == LABELS
    assert result.predict(pd.DataFrame(X)).tolist() == LABELS
    with pytest.raises(ValueError, match="lacks columns of the fit: '2020'"):
        result.predict(pd.DataFrame(X, columns=[2021, 2022]))


def test_windows_of_one_series_go_by_position():
    series = pd.Series([0.0, 1, 2, 3])
    assert xclust.kmeans([series[:3], series[1:]], 1).centers.tolist() == [[0.5, 1.5, 2.5]]


@pytest.mark.parametrize("name", [None, "id"])
def test_the_index_that_arrow_keeps_is_no_feature(name):
    pa = pytest.importorskip("pyarrow")
    table = pa.table(pd.DataFrame(X, columns=["a", "b"], index=pd.Index([900, 5, 70, 1, 3], name=name)))
    assert table.num_columns == 3
    for x in (table, table.to_batches()):
        result = xclust.kmeans(x, **FIT)
        assert (result.feature_names, result.predict(table).tolist()) == (("a", "b"), LABELS)


@pytest.mark.parametrize("unit", ["datetime64[ns]", "datetime64[D]", "timedelta64[ns]"])
def test_times_are_not_clustered_as_ticks(frame, unit):
    times = np.arange(5).astype(unit)
    rows = frame(a=X[:, 0], when=times)
    for x in (rows, [rows, rows], [[1.5, time] for time in times]):
        with pytest.raises(TypeError, match=r"x must .*numbers"):
            xclust.kmeans(x, 2)


def test_masked_values_are_refused_in_any_container():
    masked = np.ma.masked_equal(X, 2)
    variable = type("Variable", (), {"__array__": lambda *_, **__: masked})()
    for x in (masked, list(masked), [X[0], masked[4]], [X, masked], pd.Series(list(masked)), variable):
        with pytest.raises(ValueError, match="masked values"):
            xclust.kmeans(x, 2)
    with pytest.raises(ValueError, match="masked values"):
        xclust.kmeans_batch([list(masked)], 2)
    with pytest.raises(ValueError, match="masked labels"):
        xclust.evaluate(list(masked), X)
    assert xclust.kmeans(list(np.ma.masked_equal(X, -1)), **FIT).labels.tolist() == LABELS


def test_columns_of_one_name_go_by_position():
    assert xclust.kmeans(pd.DataFrame(X), **FIT).feature_names is None
    result = xclust.kmeans(pd.DataFrame(X, columns=["a", "a"]), **FIT)
    assert result.predict(pd.DataFrame(X, columns=["a", "a"])).tolist() == LABELS
    with pytest.raises(ValueError, match="several columns are called 'a'"):
        result.predict(pd.DataFrame(X, columns=["b", "a"]))


def test_a_column_of_vectors_is_rows(frame):
    table = frame(vector=X.tolist())
    for x in (table, table["vector"]):
        result = xclust.kmeans(x, **FIT)
        assert (result.labels.tolist(), result.feature_names) == (LABELS, None)
    assert xclust.kmeans([table["vector"], table["vector"]], **FIT).labels.tolist() == 2 * LABELS
    assert xclust.kmeans(pd.Series(list(np.eye(4))), 4, init=np.eye(4)).labels.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("vector", "message"),
    [(None, "row 2 has no vector"), ([1.0], "row 2 has 1 values, where others have 2")],
)
def test_a_bad_vector_is_named(frame, vector, message):
    column = frame(vector=[[0.0, 1.0], [2.0, 3.0], vector, [4.0, 5.0]])["vector"]
    with pytest.raises(ValueError, match=message):
        xclust.kmeans(column, 2)
    with pytest.raises(ValueError, match=f"part 1 of x .*{message}"):
        xclust.kmeans([X, column], 2)


def test_a_list_of_tensors_that_require_grad_is_rows():
    torch = pytest.importorskip("torch")
    result = xclust.kmeans(
        [torch.tensor([*row, 0], requires_grad=True) for row in X], 2, init=np.eye(3)[1::-1]
    )
    assert torch.equal(result.labels, torch.tensor(LABELS))
    assert not result.centers.requires_grad
