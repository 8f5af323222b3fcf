"""Several files, or a folder, give the fit of their rows in one."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from xclust._cli import inputs
from xclust._cli.readers.base import Reading
from xclust._inputs.lazy import in_memory
from xclust._inputs.sparse import SparseRows

X = np.random.default_rng(0).integers(1, 99, (60, 3)) / 4
X[:20, 2] = X[20:, 0] = 0  # so the LIBSVM files differ in their indices
CUTS = {"part-2": slice(0, 7), "part-9": slice(7, 20), "part-10": slice(20, 20), "part-11": slice(20, 60)}
FIT = ("-k", 3, "--seed", 0, "--n-init", 2)


def save_hdf5(path, x, **options):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_dataset("x", data=x, **options if len(x) else {})


def save_parquet(path, x):
    pytest.importorskip("pyarrow")
    pd.DataFrame({"id": np.arange(len(x)), "v": list(x)}).to_parquet(path)


def save_csv(path, x):
    pd.DataFrame(x, columns=list("abc"))[list("cab" if len(x) == 13 else "abc")].to_csv(path, index=False)


SAVE = {
    "npy": np.save,
    "h5": save_hdf5,
    "hdf5": lambda path, x: save_hdf5(path, x, compression="gzip"),
    "parquet": save_parquet,
    "csv": save_csv,
    "npz": lambda path, x: sparse.save_npz(path, sparse.csr_array(x)),
    "libsvm": lambda path, x: len(x) and dump_svmlight_file(x, np.ones(len(x)), path),
}


def folder(suffix, x=X, cuts=CUTS):
    Path("d").mkdir()
    for name, rows in cuts.items():
        SAVE[suffix](f"d/{name}.{suffix}", x[rows])
    return sorted(map(str, Path("d").iterdir()))


@pytest.mark.parametrize("suffix", SAVE)
def test_parts_give_the_rows_and_the_fit_of_one_file(command, monkeypatch, suffix):
    monkeypatch.setattr(inputs, "HELD_BYTES", 200)
    files = folder(suffix)
    x = inputs.Request(files, Reading()).read().features.x
    assert isinstance(x, SparseRows) == (suffix in ("npz", "libsvm"))
    np.testing.assert_array_equal(in_memory(x), X)
    Path("d/README.txt").write_text("notes")
    np.save("whole.npy", X)
    expected = command.json("fit", "whole.npy", *FIT, "--out", "whole")
    notes = command.ok("fit", "d", *FIT, "--out", "out").err
    assert f"in this order: {Path('d/part-2')}.{suffix}, {Path('d/part-9')}.{suffix}, " in notes
    assert "passed over README.txt" in notes
    assert Path("out/labels.csv").read_text() == Path("whole/labels.csv").read_text()
    assert command.json("predict", "out", *files)["sizes"] == expected["sizes"]


@pytest.mark.parametrize("flags", [("--standardize",), ("--metric", "cityblock"), ("--train-size", 30)])
def test_flags_on_parts(command, flags):
    folder("npy")
    np.save("whole.npy", X)
    np.save("d/y.npy", np.arange(60) % 2)
    parts, whole = (
        command.json("fit", own, *FIT, *flags, "--labels", "d/y.npy") for own in ("d", "whole.npy")
    )
    assert parts["sizes"] == whole["sizes"]
    assert parts["scores"] == pytest.approx(whole["scores"])


def test_labels_and_kept_columns_come_from_each_part(command):
    frame = pd.DataFrame(
        {"id": [f"{i:03}" for i in range(9)], "v": [0.5, 9.5, 0.25] * 3, "y": list("aba") * 3}
    )
    frame[:4].to_csv("a1.csv", index=False)
    frame[4:].iloc[:, ::-1].to_csv("a2.csv", index=False)
    fit = command.json("fit", "a2.csv", "a1.csv", "-k", 2, "--labels", "y", "--keep", "id", "--out", "out")
    assert fit["scores"]["accuracy"] == 1
    assert pd.read_csv("out/labels.csv", dtype=str).id.tolist() == frame.id.tolist()


@pytest.mark.parametrize("suffix", ["npy", "h5", "hdf5", "parquet"])
def test_parts_are_not_all_loaded(monkeypatch, suffix):
    monkeypatch.setattr(inputs, "HELD_BYTES", 0)
    x = np.ones((16 * 500, 128))
    folder(suffix, x, {f"p{i}": slice(500 * i, 500 * i + 500) for i in range(16)})
    inputs.Request([f"d/p0.{suffix}"], Reading()).read()  # for its imports
    tracemalloc.start()
    try:
        assert inputs.Request(["d"], Reading()).read().features.x.shape == x.shape
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 3
    finally:
        tracemalloc.stop()


def test_bad_parts_are_named(command):
    first, *_ = folder("npy")
    assert "given twice" in command.error("fit", "d", first, *FIT)
    np.save("d/part-3.npy", [[1, 2, 3], [4, np.nan, 6]])
    assert f"row 1 of {Path('d/part-3.npy')}" in command.error("fit", "d", *FIT)
    np.save("d/part-3.npy", np.ones((2, 4)))
    assert "part-3.npy of the data has 4 columns" in command.error("fit", "d", *FIT)
    save_csv("d/other.csv", X)
    assert "the formats .csv, .npy" in command.error("fit", "d", *FIT)
    Path("none").mkdir()
    assert "has no data" in command.error("fit", "none", *FIT)


@pytest.mark.parametrize("other", ["d/more/part-12.csv", "d/part-12.txt"])
def test_a_folder_s_data_is_never_passed_over(command, other):
    folder("csv")
    Path(other).parent.mkdir(exist_ok=True)
    save_csv(other, X)
    assert "name the files" in command.error("fit", "d", *FIT)
