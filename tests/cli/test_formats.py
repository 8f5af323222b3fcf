"""Each binary format gives the values that were saved, and a bad file gets one line."""

import gzip
import io
import os
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

from xclust._cli.readers import DataFile, base
from xclust._cli.readers.base import Reading

X = np.random.default_rng(0).integers(0, 256, (30, 6)).astype(np.float32)
Y = np.arange(30) % 3


def read(path, *labels, features=None):
    return DataFile(path, Reading()).read(features, *labels)


def idx(array, shape=None):
    shape = shape or array.shape
    return struct.pack(f">2xBB{len(shape)}I", 8, len(shape), *shape) + array.astype("u1").tobytes()


def save_hdf5(path, arrays, **options):
    with pytest.importorskip("h5py").File(path, "w", **options) as file:
        for name, array in arrays.items():
            file[name] = array


def save_mat73(path, arrays):
    save_hdf5(path, {name: np.atleast_2d(array.T) for name, array in arrays.items()}, userblock_size=512)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_torch(path, arrays):
    torch = pytest.importorskip("torch")
    torch.save({name: torch.tensor(array) for name, array in arrays.items()} | {"epoch": 3}, path)


def save_parquet(path, frame):
    pytest.importorskip("pyarrow")
    frame.to_parquet(path)


def save_xlsx(path):
    pytest.importorskip("openpyxl")
    pd.DataFrame(X, columns=list("abcdef")).assign(y=Y).to_excel(path)


MAPPED = ("a.npy", "a.fvecs", "a.h5")
BOTH = {"X": X, "y": Y}
# For each file: how to write it, and whether it holds the labels.
FORMATS = {
    "a.npy": (lambda p: np.save(p, X), False),
    "big-endian.npy": (lambda p: np.save(p, X.astype(">f4")), False),
    "images.npy": (lambda p: np.save(p, np.asfortranarray(X.reshape(30, 2, 3))), False),
    "a.npz": (lambda p: np.savez_compressed(p, **BOTH, names=["a", "b"], scale=2.0), True),
    "a.mat": (lambda p: scipy.io.savemat(p, {"X": X, "y": Y[:, None] * 1.0, "note": "hi"}), True),
    "v4.mat": (lambda p: scipy.io.savemat(p, {"X": X, "y": Y * 1.0}, format="4"), True),
    "v73.mat": (lambda p: save_mat73(p, BOTH), True),
    "a.h5": (lambda p: save_hdf5(p, {"train/X": X, "y": Y}), True),
    "a.safetensors": (lambda p: pytest.importorskip("safetensors.numpy").save_file(BOTH, p), True),
    "a.pt": (lambda p: save_torch(p, BOTH), True),
    "a.fvecs": (lambda p: Path(p).write_bytes(b"".join(struct.pack("<i6f", 6, *row) for row in X)), False),
    "a-idx3-ubyte": (lambda p: Path(p).write_bytes(idx(X.reshape(30, 2, 3))), False),
    "a.idx3-ubyte.gz": (lambda p: Path(p).write_bytes(gzip.compress(idx(X.reshape(30, 2, 3)))), False),
    "columns.parquet": (
        lambda p: save_parquet(p, pd.DataFrame(X, index=Y * 7, columns=list("abcdef")).assign(y=Y)),
        True,
    ),
    "vectors.parquet": (lambda p: save_parquet(p, pd.DataFrame({"n": Y * 2.5, "v": list(X), "y": Y})), True),
    "a.xlsx": (save_xlsx, True),
    "a.txt.gz": (lambda p: np.savetxt(p, X), False),
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_values_and_fit(command, name):
    save, has_labels = FORMATS[name]
    save(name)
    np.savetxt("y.txt", Y, fmt="%d")
    labels = "y" if has_labels else "y.txt"
    data, (found,) = read(name, labels)
    np.testing.assert_array_equal(data.x, X)
    np.testing.assert_array_equal(found, Y)

    np.save("plain.npy", X.astype(np.float64))
    expected = command.json("fit", "plain.npy", "-k", 3, "--seed", 0, "--labels", "y.txt")
    fit = command.json("fit", name, "-k", 3, "--seed", 0, "--labels", labels)
    assert (fit["sizes"], fit["mapping"]) == (expected["sizes"], expected["mapping"])
    assert fit["inertia"] == pytest.approx(expected["inertia"], rel=1e-6)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("damage", ["half", "stub", "noise"])
def test_a_damaged_file_gets_one_line(command, name, damage):
    FORMATS[name][0](name)
    data = Path(name).read_bytes()
    noise = np.random.default_rng(0).bytes(len(data))
    Path(name).write_bytes({"half": data[: len(data) // 2 + 1], "stub": data[:3], "noise": noise}[damage])
    assert name in command.error("fit", name, "-k", 2)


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


@pytest.mark.parametrize("name", [name for name in FORMATS if name not in MAPPED])
def test_more_than_memory_is_refused_with_the_sizes(command, monkeypatch, name):
    FORMATS[name][0](name)
    monkeypatch.setattr(base, "memory_bytes", lambda: 100)
    assert "of memory, and there are 100" in command.error("fit", name, "-k", 2)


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


@pytest.mark.parametrize("bad", [None, [1.0], [1.0, None]])
def test_a_bad_vector_in_parquet_is_named(command, bad):
    save_parquet("a.parquet", pd.DataFrame({"v": [[1.0, 2.0], [3.0, 4.0], bad]}))
    line = command.error("fit", "a.parquet", "-k", 1)
    assert "row 3" in line
    assert "column 'v'" in line


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("a.h5", "h5py", "files"),
        ("a.xlsx", "openpyxl", "files"),
        ("a.parquet", "pyarrow.parquet", "files"),
        ("a.safetensors", "safetensors", "files"),
        ("a.pt", "torch", "torch"),
    ],
)
def test_a_missing_extra_is_named(command, monkeypatch, name, module, extra):
    Path(name).write_bytes(b"anything")
    monkeypatch.setitem(sys.modules, module, None)
    assert f"xclust[{extra}]" in command.error("fit", name, "-k", 2)


def test_the_note_says_which_array_gave_the_labels(command):
    np.savez("a.npz", x=np.eye(4), y=[0, 0, 1, 1], ids=np.arange(4))
    assert "left out y (labels), ids\n" in command.ok("fit", "a.npz", "-k", 2, "--labels", "y").err
