"""Files of arrays: NumPy, MATLAB, HDF5, safetensors, PyTorch, fvecs and IDX."""

import gzip
import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from tests.cli.readers.binary import FORMATS, MAPPED, X, Y, idx, read, save_mat73
from xclust._cli.readers import base


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("a.npy", "720 bytes of data, but it holds 710"),
        ("a.fvecs", "840 bytes of data, but it holds 830"),
        ("a-idx3-ubyte", "180 bytes of data, but it holds 170"),
        ("a.safetensors", "960 bytes of data, but it holds 950"),
        ("a.mat", "bytes of data, but it holds"),
    ],
)
def test_a_short_file_is_refused_with_the_sizes(command, name, sizes):
    FORMATS[name][0](name)
    os.truncate(name, os.path.getsize(name) - 10)
    assert sizes in command.error("fit", name, "-k", 2)


def test_headers_that_claim_terabytes(command):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 1000)}
    )
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    assert "8,000,000,000,000 bytes of data, but it holds 0" in command.error("fit", "a.npz", "-k", 2)
    Path("a.idx.gz").write_bytes(gzip.compress(idx(X, (10**9, 1000))))
    assert "1,000,000,000,000 bytes" in command.error("fit", "a.idx.gz", "-k", 2)


def test_hdf5_that_was_never_filled(command):
    with pytest.importorskip("h5py").File("a.h5", "w") as file:
        file.create_dataset("X", (100, 10), "f4", chunks=(10, 10))
    assert "4,000 bytes of data, but it holds 0" in command.error("fit", "a.h5", "-k", 2)


@pytest.mark.parametrize("name", MAPPED)
def test_a_mapped_file_is_loaded_only_for_what_cannot_stream(command, monkeypatch, name):
    FORMATS[name][0](name)
    median_cost = np.abs(X - np.median(X, axis=0)).sum()
    assert command.json("fit", name, "-k", 1, "--metric", "cityblock")["inertia"] == pytest.approx(
        median_cost
    )
    monkeypatch.setattr(base, "memory_bytes", lambda: 100)
    arguments = ("fit", name, "-k", 1, "--n-init", 1)
    assert command.json(*arguments)["inertia"] == pytest.approx(30 * X.var(axis=0).sum())
    assert command.json(*arguments, "--standardize")["inertia"] == pytest.approx(X.size)
    assert "cannot stream" in command.error(*arguments, "--metric", "cityblock")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.pt"])
def test_nothing_is_unpickled(command, name):
    trap = np.array([[Trap(), Trap()]] * 2, dtype=object)
    if name == "a.pt":
        pytest.importorskip("torch").save({"X": Trap()}, name)
    else:
        (np.save if name == "a.npy" else np.savez)(name, trap)
    assert "never loaded" in command.error("fit", name, "-k", 1)
    assert not Path("unpickled").exists()


def test_several_candidates_are_listed(command):
    np.savez("a.npz", train=X, test=X[:5], y=Y)
    assert "train (30, 6), test (5, 6); choose one with --features" in command.error("fit", "a.npz", "-k", 2)
    assert sum(command.json("fit", "a.npz", "-k", 2, "--features", "test")["sizes"]) == 5
    assert sum(command.json("fit", "a.npz:TRAIN", "-k", 2)["sizes"]) == 30


def test_a_column_of_a_matrix_as_labels():
    np.save("a.npy", np.column_stack([X, Y]))
    data, (labels,) = read("a.npy", "-1")
    np.testing.assert_array_equal(data.x, X)
    np.testing.assert_array_equal(labels, Y)


def test_matlab_cells_of_text_as_labels():
    names = np.array(["cat", "horse", "ox"])[Y]
    scipy.io.savemat("a.mat", {"X": X, "cells": names.astype(object)[:, None], "chars": names})
    assert [labels.tolist() for labels in read("a.mat", "cells", "chars")[1]] == [names.tolist()] * 2


def test_matlab_73_cells_of_text_as_labels():
    h5py = pytest.importorskip("h5py")
    save_mat73("a.mat", {"X": X})
    with h5py.File("a.mat", "r+") as file:
        for name in ("cat", "ox"):
            file[f"#refs#/{name}"] = np.array([[ord(letter)] for letter in name], np.uint16)
            file[f"#refs#/{name}"].attrs["MATLAB_class"] = np.bytes_("char")
        file["y"] = np.array([[file["#refs#/cat"].ref, file["#refs#/ox"].ref] * 15], h5py.ref_dtype)
    assert read("a.mat", "y")[1][0].tolist() == ["cat", "ox"] * 15


@pytest.mark.parametrize("name", ["a.safetensors", "a.pt"])
def test_bfloat16(name):
    torch = pytest.importorskip("torch")
    save = torch.save if name == "a.pt" else pytest.importorskip("safetensors.torch").save_file
    save({"X": torch.tensor(X).bfloat16()}, name)
    np.testing.assert_array_equal(read(name)[0].x, X)  # integers below 256 are exact in it


def test_bad_contents_are_named(command):
    scipy.io.savemat("turned.mat", {"X": X.T, "y": Y})
    assert "save it transposed" in command.error("fit", "turned.mat", "-k", 2, "--labels", "y")
    np.save("nan.npy", np.where(np.arange(30)[:, None] == 17, np.nan, X))
    assert "row 17" in command.error("fit", "nan.npy", "-k", 2)


def test_the_note_says_which_array_gave_the_labels(command):
    np.savez("a.npz", x=np.eye(4), y=[0, 0, 1, 1], ids=np.arange(4))
    assert "left out y (labels), ids\n" in command.ok("fit", "a.npz", "-k", 2, "--labels", "y").err


def test_deep_lists_in_a_torch_file(command):
    torch = pytest.importorskip("torch")
    torch.save([], "empty.pt")
    # Python's own pickler cannot go this deep: push the lists, then append each to the one before.
    nested = b"\x80\x02" + b"]" * 100_000 + b"a" * 99_999 + b"."
    with zipfile.ZipFile("empty.pt") as source, zipfile.ZipFile("a.pt", "w") as target:
        for name in source.namelist():
            target.writestr(name, nested if name.endswith("data.pkl") else source.read(name))
    assert "over 100 deep, the limit" in command.error("fit", "a.pt", "-k", 2)
