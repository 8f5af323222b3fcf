import pickle

import numpy as np
import pytest
from sklearn.metrics.cluster import contingency_matrix

import xclust
from tests.metrics.definitions import labellings
from xclust.metrics._tables import cells


def assert_counts(backend, table, true, pred):
    np.testing.assert_array_equal(backend.to_numpy(table.counts), contingency_matrix(true, pred), strict=True)
    np.testing.assert_array_equal(backend.to_numpy(table.classes), np.unique(true))
    np.testing.assert_array_equal(backend.to_numpy(table.clusters), np.unique(pred))


@pytest.mark.parametrize("stride", [1, 3, 1000, 10**8, 10**15])
def test_counts_whatever_the_gaps_between_ids(backend, stride):
    true, pred = (stride * labels - 5 for labels in labellings(0, 500, 7, 12))
    table = xclust.contingency(backend.asarray(true), backend.asarray(pred), ignore_index=stride - 5)
    assert_counts(backend, table, true[true != stride - 5], pred[true != stride - 5])


def test_sorting_in_several_chunks(backend, monkeypatch):
    monkeypatch.setattr(cells, "_SORTED_AT_ONCE", 64)
    true, pred = labellings(1, 500, 100, 90)
    assert_counts(backend, xclust.contingency(backend.asarray(true), backend.asarray(pred)), true, pred)


def test_tables_add_whatever_labels_each_has_seen(backend):
    true, pred = labellings(2, 300, 20, 15)
    order = np.argsort(true)
    parts = [order[:100], order[:0], order[100:110], order[110:]]
    tables = [xclust.contingency(backend.asarray(true[rows]), backend.asarray(pred[rows])) for rows in parts]
    assert_counts(backend, sum(tables), true, pred)
    assert_counts(backend, tables[1] + tables[0], true[parts[0]], pred[parts[0]])
    assert sum(tables).scores() == xclust.evaluate(true, pred)
    on_host = xclust.contingency(true[parts[0]].astype(np.int8), pred[parts[0]].astype(np.uint64))
    assert_counts(backend, on_host + tables[2] + tables[3], true, pred)


def test_adding_keeps_text_and_large_labels_apart():
    table = xclust.contingency(["a"], [2**63 + 1]) + xclust.contingency(["abc", "a"], [-1, -1])
    table += xclust.contingency(["ab"], [2**63])
    assert table.classes.tolist() == ["a", "ab", "abc"]
    assert table.clusters.tolist() == [-1, 2**63, 2**63 + 1]
    assert table.counts.tolist() == [[1, 0, 1], [0, 1, 0], [1, 0, 0]]
    with pytest.raises(TypeError, match="labels_true mixes labels of types int and str"):
        table + xclust.contingency([1], [1])
    with pytest.raises(TypeError, match="unsupported operand"):
        table + 1


def test_a_table_pickles_and_cannot_be_changed_through_its_arrays():
    table = xclust.contingency([0, 0, 1], [0, 1, 1])
    table.counts[:] = table.classes[:] = 9
    restored = pickle.loads(pickle.dumps(table))
    assert (restored.counts.tolist(), restored.classes.tolist()) == ([[1, 1], [0, 1]], [0, 1])
    assert repr(restored) == "<Contingency of 3 rows: 2 classes, 2 clusters>"


def test_a_table_without_rows(backend):
    table = xclust.contingency(backend.asarray([3, 3]), backend.asarray([0, 1]), ignore_index=3)
    assert backend.to_numpy(table.counts).shape == (0, 0)
    with pytest.raises(ValueError, match="no rows to score"):
        table.scores()
