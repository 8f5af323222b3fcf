"""LIBSVM, ARFF, JSON Lines, AnnData and sparse matrices, as their own libraries write them."""

import bz2
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import dump_svmlight_file

from tests.cli.written.make import KINDS, WORDS, X
from xclust._cli.readers import DataFile
from xclust._cli.readers.base import Reading

CODES = np.arange(24) % 3
FIT = ("-k", 3, "--seed", 0, "--n-init", 2)


def copy(name):
    shutil.copy(Path(__file__).parents[1] / "written" / name, name)


def save_arff(name, *, as_sparse):
    rows = [[*row, kind] for row, kind in zip(X.tolist(), KINDS.tolist(), strict=True)]
    if as_sparse:  # it leaves out zeros, and the first nominal value
        rows = [{j: cell for j, cell in enumerate(row) if cell not in (0, "ant")} for row in rows]
    attributes = [*((f"size {j}", "REAL") for j in range(5)), ("kind", ["ant", "bee", "fly"])]
    saved = {"relation": "a b", "description": "notes", "attributes": attributes, "data": rows}
    Path(name).write_text(pytest.importorskip("arff").dumps(saved) + "\n%\n% the end\n")


def save_packed_libsvm(name):
    with bz2.open(name, "wb") as file:
        dump_svmlight_file(X, CODES, file, comment="made up", query_id=CODES)


def save_json_lines(name, frame):
    frame.assign(meta=[{"kind": kind} for kind in KINDS]).to_json(name, orient="records", lines=True)


def save_sparse_tensor(name):
    torch = pytest.importorskip("torch")
    torch.save(torch.tensor(X).to_sparse(), name)


# For each file: how to write it, whether its rows are sparse, and its labels.
FORMATS = {
    "word2vec.txt": (copy, False, None),
    "glove.txt": (copy, False, None),
    "cells.h5ad": (copy, True, "kind"),
    "a.libsvm": (lambda p: dump_svmlight_file(X, CODES, p, zero_based=False), True, "class"),
    "train.bz2": (save_packed_libsvm, True, "class"),
    "a.arff": (lambda p: save_arff(p, as_sparse=False), False, "kind"),
    "sparse.arff": (lambda p: save_arff(p, as_sparse=True), True, "kind"),
    "vectors.jsonl": (
        lambda p: save_json_lines(p, pd.DataFrame({"n": CODES, "v": list(X)})),
        False,
        "meta.kind",
    ),
    "columns.jsonl.gz": (lambda p: save_json_lines(p, pd.DataFrame(X).add_prefix("x")), False, "meta.kind"),
    "a.mtx": (lambda p: scipy.io.mmwrite(p, sparse.coo_array(X)), True, None),
    "dense.mtx": (lambda p: scipy.io.mmwrite(p, X), False, None),
    "csr.npz": (lambda p: sparse.save_npz(p, sparse.csr_array(X)), True, None),
    "coo.npz": (lambda p: sparse.save_npz(p, sparse.coo_matrix(X)), True, None),
    "a.mat": (lambda p: scipy.io.savemat(p, {"X": sparse.csc_array(X), "y": CODES}), True, "y"),
    "a.pt": (save_sparse_tensor, True, None),
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_rows_and_the_fit(command, name):
    save, is_sparse, labels = FORMATS[name]
    if name.endswith(".h5ad"):
        pytest.importorskip("h5py")
    save(name)
    data, found = DataFile(name, Reading()).read(None, *filter(None, [labels]))
    assert sparse.issparse(data.x) == is_sparse
    np.testing.assert_array_equal(data.x.toarray() if is_sparse else data.x, X)
    assert [own.tolist() for own in found] in (
        [[]] if labels is None else [[CODES.tolist()], [KINDS.tolist()]]
    )
    np.save("plain.npy", X)
    expected, fit = (command.json("fit", file, *FIT) for file in ("plain.npy", name))
    assert fit["sizes"] == expected["sizes"]
    assert fit["inertia"] == pytest.approx(expected["inertia"], rel=1e-12)


def test_words_are_kept_as_they_are(command):
    copy("word2vec.txt")
    assert "passed over row 1" in command.ok("fit", "word2vec.txt", *FIT, "--keep", 0, "--out", "out").err
    kept = pd.read_csv("out/labels.csv", keep_default_na=False).iloc[:, 0]
    assert kept.tolist() == ["'=A1" if word == "=A1" else word for word in WORDS]


def test_anndata_s_embeddings_and_cell_names(command):
    pytest.importorskip("h5py")
    copy("cells.h5ad")
    fit = command.json("fit", "cells.h5ad:X_pca", "-k", 1, "--keep", "_index,kind", "--out", "out")
    assert fit["inertia"] == pytest.approx(24 * X[:, :2].var(axis=0).sum())
    assert Path("out/labels.csv").read_text().splitlines()[:3] == [
        "obs/_index,obs/kind,cluster",
        "c0,ant,0",
        "c1,bee,0",
    ]


@pytest.mark.parametrize("lines", ["1 2:5 3:1\n1 2:1", "1 0:2 1:3 9:4\n1 5:1"])
def test_libsvm_rows_need_not_have_the_model_s_indices(command, lines):
    dump_svmlight_file(X, CODES, "a.libsvm", zero_based=False)
    command.ok("fit", "a.libsvm", *FIT, "--out", "out")
    Path("b.libsvm").write_text(lines)
    rows, centers = np.zeros((2, 10)), np.pad(pd.read_csv("out/centers.csv"), ((0, 0), (1, 4)))
    for row, line in zip(rows, lines.splitlines(), strict=True):
        for index, value in (cell.split(":") for cell in line.split()[1:]):
            row[int(index)] = value
    found = command.json("predict", "out", "b.libsvm", "--top", 3)["distances"]
    np.testing.assert_allclose(found, np.sort(cdist(rows, centers)))


@pytest.mark.parametrize("flags", [("--standardize",), ("--metric", "cityblock")])
def test_what_needs_dense_rows_says_so(command, flags):
    sparse.save_npz("a.npz", sparse.csr_array(X))
    np.save("a.npy", X)
    outcome = command.ok("fit", "a.npz", *FIT, *flags, "--json")
    assert f"dense for {flags[0]}" in outcome.err
    assert json.loads(outcome.out) == command.json("fit", "a.npy", *FIT, *flags)
    sparse.save_npz("wide.npz", sparse.eye_array(10**6, format="csr"))
    assert "makes sparse rows dense" in command.error("fit", "wide.npz", *FIT, *flags)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.jsonl", '{"v": [1.5, 2]}\n\n{"v": [1', "row 3"),
        ("a.jsonl", '{"v": [1.5, 2]}\n{"v": [1.5, 3]}\n{"v": [1.5]}', "row 3: the vector has 1 values"),
        ("a.jsonl", '{"a": 1.5, "b": 2}\n{"a": 3}', "row 2, column 'b': the value is missing"),
        ("a.vec", "3 2\na 1.5 2\nb 1.5\nc 1 2", "row 3"),
        ("a.libsvm", "1 1:2\n1 1:nan", "NaN or infinity in row 1"),
        ("a.libsvm", "1 1:2\n1 x", "cannot read a.libsvm"),
        ("a.mtx", "%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 1\n", "cannot read a.mtx"),
    ],
)
def test_a_bad_record_is_named(command, name, text, cause):
    Path(name).write_text(text)
    assert cause in command.error("fit", name, "-k", 1)
