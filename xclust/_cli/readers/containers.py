"""Formats with a library of their own: MATLAB, HDF5, safetensors and PyTorch."""

import json
import pickle
import struct
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from xclust._backends import is_sparse, to_host
from xclust._cli.readers.base import InputError, check_fits, require
from xclust._cli.readers.bundle import Stored
from xclust._files import check_holds

_MATLAB_NUMBERS = {"double": "f8", "single": "f4", "logical": "u1", "sparse": "f8"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def _dense(array: Any, what: str) -> Any:
    if is_sparse(array):
        raise InputError(f"{what} is sparse, and sparse data is not supported; save it as a dense array")
    return array


def open_mat(path: Path) -> dict[str, Stored]:
    from scipy.io import loadmat, matlab, whosmat

    version = matlab.matfile_version(path, appendmat=False)[0]
    if version == 2:
        return open_hdf5(path, matlab=True)
    if version == 1:
        _check_mat_length(path)

    def load(name: str, dtype: np.dtype) -> np.ndarray:
        array = _dense(loadmat(path, appendmat=False, variable_names=[name])[name], f"{path}:{name}")
        if array.dtype == object:  # a cell array, each of whose cells is an array of one value
            cells = [cell.item() if cell.size == 1 else None for cell in array.flat]
            return np.array(cells, dtype=object).reshape(array.shape)
        # MATLAB stores whole-valued doubles in the narrowest integer type.
        return array.astype(dtype, copy=False) if array.dtype.kind in "iu" else array

    arrays = {}
    for name, shape, kind in whosmat(path, appendmat=False):
        dtype = np.dtype(_MATLAB_NUMBERS.get(kind, object))
        arrays[name] = Stored(shape, dtype, partial(load, name, dtype))
    return arrays


def _check_mat_length(path: Path) -> None:
    """After 128 bytes of header, each variable of a version 5 file starts with its type and its length."""
    size, end = path.stat().st_size, 128
    with open(path, "rb") as file:
        order = "<" if file.read(128).endswith(b"IM") else ">"
        while end + 8 <= size:
            file.seek(end)
            end += 8 + struct.unpack(f"{order}II", file.read(8))[1]
    check_holds("it", end, size)


def open_hdf5(path: Path, *, matlab: bool = False) -> dict[str, Stored]:
    h5py = require("h5py", "files", "reading MATLAB 7.3 files" if matlab else "reading HDF5")
    arrays = {}

    def is_text(dataset: Any) -> bool:
        return matlab and dataset.attrs.get("MATLAB_class") == b"char"

    def cell(dataset: Any) -> object:
        values = dataset[()]
        return "".join(map(chr, values.flat)) if is_text(dataset) else values.item()

    def load(name: str) -> np.ndarray:
        with h5py.File(path, "r") as file:
            dataset = file[name]
            if not dataset.is_virtual and (dataset.chunks is None or not dataset.id.get_storage_size()):
                check_holds(name, dataset.nbytes, dataset.id.get_storage_size())
            array = np.asarray(dataset[()])
            if is_text(dataset):
                return np.array(["".join(map(chr, row)) for row in array.T])
            if matlab and h5py.check_ref_dtype(array.dtype):
                array = np.array([cell(file[reference]) for reference in array.flat], object).reshape(
                    array.shape
                )
            return array.T if matlab else array  # MATLAB writes columns first

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None and not name.startswith("#"):
            if matlab and "MATLAB_sparse" in item.parent.attrs:
                return
            shape, dtype = item.shape[:: -1 if matlab else 1], item.dtype
            if is_text(item):
                shape, dtype = shape[:1], np.dtype(object)
            arrays[name] = Stored(shape, dtype, partial(load, name))

    with h5py.File(path, "r") as file:
        file.visititems(visit)
    return arrays


def open_safetensors(path: Path) -> dict[str, Stored]:
    safetensors = require("safetensors", "files", "reading safetensors")
    size = path.stat().st_size
    check_holds("it", 8, size)
    with open(path, "rb") as file:  # the library checks these lengths too, but does not tell them
        start = 8 + int.from_bytes(file.read(8), "little")
        check_holds("it", start, size)
        header = json.loads(file.read(start - 8))
    header.pop("__metadata__", None)
    check_holds("it", max((entry["data_offsets"][1] for entry in header.values()), default=0), size - start)

    def load(name: str) -> np.ndarray:
        if header[name]["dtype"] != "BF16":
            with safetensors.safe_open(path, framework="numpy") as file:
                return file.get_tensor(name)
        check_fits(str(path), 2 * size)
        tensor = dict(safetensors.deserialize(path.read_bytes()))[name]
        upper_halves = np.frombuffer(tensor["data"], "<u2").astype(np.uint32)  # NumPy has no bfloat16
        return (upper_halves << 16).view(np.float32).reshape(tensor["shape"])

    def dtype(code: str) -> np.dtype:
        bits = {"BOOL": 8, "BF16": 32}.get(code) or int(code[1:].split("_")[0])
        return np.dtype(f"u{max(1, bits // 8)}")  # only the size matters until it is loaded

    return {
        name: Stored(tuple(entry["shape"]), dtype(entry["dtype"]), partial(load, name))
        for name, entry in header.items()
    }


def open_torch(path: Path) -> dict[str, Stored]:
    torch = require("torch", "torch", "reading PyTorch files")
    size = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
    check_fits(str(path), size)
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is damaged or holds Python objects, which could run code and are never loaded; "
            "save only tensors, or dicts and lists of them"
        ) from None

    def walk(name: str, item: Any) -> Iterator[tuple[str, Stored]]:
        if isinstance(item, torch.Tensor):
            dtype = np.dtype(f"f{min(8, max(2, item.element_size()))}" if item.is_floating_point() else "u1")
            yield name, Stored(tuple(item.shape), dtype, lambda: to_host(_dense(item, f"{path}:{name}")))
        elif isinstance(item, list | tuple) and item and all(isinstance(cell, str | int) for cell in item):
            yield name, Stored((len(item),), np.dtype(object), lambda: np.array(item, dtype=object))
        elif isinstance(item, Mapping | list | tuple):
            for key, value in item.items() if isinstance(item, Mapping) else enumerate(item):
                yield from walk(f"{name}.{key}" if name else str(key), value)

    return dict(walk("", saved))
