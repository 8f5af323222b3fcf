"""The same rows, saved in each binary format."""

import gzip
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

from xclust._cli.readers import DataFile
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
