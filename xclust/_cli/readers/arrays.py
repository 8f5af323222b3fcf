"""Formats that hold arrays. Each gives them by name, of which only the headers have been read."""

import json
import math
import pickle
import re
import struct
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from xclust._backends import is_sparse, to_host
from xclust._cli.readers.base import InputError, check_fits, open_packed, require, unpacked_size
from xclust._cli.readers.bundle import ArrayEntry, held
from xclust._files import check_holds, npy_header
from xclust._inputs.sparse import canonical

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NUMBERS = np.dtype(float)  # stands for any type of number, where the size in bytes is given
_DEEPEST = 100


def _refuse_pickle(what: object) -> NoReturn:
    cause = "is damaged or holds pickled Python objects, which could run code and are never loaded"
    raise InputError(f"{what} {cause}; save only arrays of numbers, and text with .astype(str)") from None


def open_npy(path: Path) -> dict[str, ArrayEntry]:
    with open(path, "rb") as file:
        shape, dtype = npy_header(file, path.stat().st_size, "it")
    load = partial(_refuse_pickle, path) if dtype.hasobject else partial(np.load, path, mmap_mode="r")
    return {"": ArrayEntry(shape, dtype, load, mapped=True)}


def open_npz(path: Path) -> dict[str, ArrayEntry]:
    def load(name: str) -> np.ndarray:
        with np.load(path, allow_pickle=False) as archive:
            return _refuse_pickle(f"{path}:{name}") if arrays[name].dtype.hasobject else archive[name]

    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for name in (name[:-4] for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(entry := archive.getinfo(f"{name}.npy")) as member:
                arrays[name] = ArrayEntry(*npy_header(member, entry.file_size, name), partial(load, name))
    if {"format", "shape", "data"} <= arrays.keys() and arrays["data"].shape and not arrays["format"].shape:
        unpacked_size(path)
        return {"": held(require("scipy.sparse", "reading sparse rows").load_npz(path))}
    return arrays


def open_matrix_market(path: Path) -> dict[str, ArrayEntry]:
    rows, columns, entries, *_ = (market := require("scipy.io", "reading Matrix Market")).mminfo(path)
    return {"": ArrayEntry((rows, columns), _NUMBERS, partial(market.mmread, path), size=16 * entries)}


def open_fvecs(path: Path) -> dict[str, ArrayEntry]:
    """Each row is its length as a little-endian int32, then that many float32 values."""
    check_holds("it", 4, size := path.stat().st_size)
    if (width := int(np.fromfile(path, "<i4", count=1)[0])) < 1:
        raise InputError(f"{path} is not an fvecs file: its first vector claims {width} values")
    check_holds("it", size + -size % (4 * width + 4), size)
    rows = np.memmap(path, "<f4", "r").reshape(-1, width + 1)
    if (odd := rows[:, 0].view("<i4") != width).any():
        raise InputError(f"{path}, row {odd.argmax() + 1}: the vector lacks the {width} values of the first")
    return {"": held(rows[:, 1:], mapped=True)}


def open_idx(path: Path) -> dict[str, ArrayEntry]:
    """Two zero bytes, a type code, the number of axes, their big-endian lengths, then the values."""
    size = unpacked_size(path)
    with open_packed(path, "rb") as file:
        if len(magic := file.read(4)) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
            raise InputError(f"{path} does not start as IDX does; if it is gzipped, end its name in .gz")
        shape, dtype = struct.unpack(f">{magic[3]}I", file.read(4 * magic[3])), np.dtype(_IDX_TYPES[magic[2]])
        check_holds("it", claimed := math.prod(shape) * dtype.itemsize, size - file.tell())
        if claimed < size - file.tell():
            raise InputError(f"{path} holds more than the {claimed:,} bytes that its header claims")
        return {"": held(np.frombuffer(file.read(), dtype).reshape(shape))}


def open_mat(path: Path) -> dict[str, ArrayEntry]:
    matlab = require("scipy.io.matlab", "reading MATLAB files")
    if (version := matlab.matfile_version(path, appendmat=False)[0]) == 2:
        return open_hdf5(path, matlab=True)
    size, end = path.stat().st_size, 128 * version  # then each variable starts with its type and its length
    with open(path, "rb") as file:
        order = "<" if file.read(128).endswith(b"IM") else ">"
        while version and file.seek(end) + 8 <= size:
            end += 8 + struct.unpack(f"{order}II", file.read(8))[1]
    check_holds("it", end, size)

    def load(name: str) -> Any:
        array = matlab.loadmat(path, appendmat=False, variable_names=[name])[name]
        if array.dtype == object:  # a cell array, each of whose cells is an array of one value
            cells = [cell.item() if cell.size == 1 else None for cell in array.flat]
            return np.array(cells, dtype=object).reshape(array.shape)
        # MATLAB stores whole-valued doubles in the narrowest integer type.
        return array.astype(arrays[name].dtype, copy=False) if array.dtype.kind in "iu" else array

    arrays = {}
    for name, shape, kind in matlab.whosmat(path, appendmat=False):
        own = kind if re.fullmatch(r"double|single|u?int\d+", kind) else object
        dtype = np.dtype({"logical": "u1", "sparse": "f8"}.get(kind, own))
        arrays[name] = ArrayEntry(shape, dtype, partial(load, name), size=size * (kind == "sparse"))
    return arrays


def open_hdf5(path: Path, *, matlab: bool = False) -> dict[str, ArrayEntry]:
    """With the conventions of MATLAB 7.3 if asked, and those of AnnData wherever a group declares them."""
    h5py = require("h5py", "reading MATLAB 7.3 files" if matlab else "reading HDF5")
    arrays: dict[str, ArrayEntry] = {}

    def is_text(dataset: Any) -> bool:
        return matlab and dataset.attrs.get("MATLAB_class") == b"char"

    def streams(dataset: Any) -> bool:
        return not matlab and dataset.ndim == 2 and dataset.dtype.kind in "iuf" and dataset.dtype.isnative

    def values(item: Any) -> Any:
        if (kind := item.attrs.get("encoding-type")) in ("csr_matrix", "csc_matrix"):
            build = getattr(require("scipy.sparse", "reading sparse rows"), kind)
            return build(tuple(values(item[n]) for n in ("data", "indices", "indptr")), item.attrs["shape"])
        if kind == "categorical":
            return np.array([*values(item["categories"]), None], object)[item["codes"][()]]
        if isinstance(item, h5py.Group):
            return np.where(item["mask"][()], None, values(item["values"]))
        if not item.is_virtual and (item.chunks is None or not item.id.get_storage_size()):
            check_holds(item.name, item.nbytes, item.id.get_storage_size())
        array = item if streams(item) else np.asarray(item[()])
        if is_text(item):
            return np.array(["".join(map(chr, row)) for row in array.T])
        if matlab and h5py.check_ref_dtype(array.dtype):
            cells = [values(item.file[reference]).item() for reference in array.flat]
            array = np.array(cells, object).reshape(array.shape)
        return array.T if matlab else array  # MATLAB writes columns first

    def visit(name: str, item: Any) -> None:
        kind, loader = str(item.attrs.get("encoding-type")), partial(values, item)
        if name.startswith("#") or name.rpartition("/")[0] in arrays or "MATLAB_sparse" in item.parent.attrs:
            return
        if kind.endswith("_matrix"):
            shape = tuple(item.attrs["shape"].tolist())
            arrays[name] = ArrayEntry(shape, _NUMBERS, loader, size=2 * item["data"].nbytes + 1)
        elif kind.startswith(("categorical", "nullable")):
            arrays[name] = ArrayEntry(item.get("codes", item.get("mask")).shape, np.dtype(object), loader)
        elif is_text(item):
            arrays[name] = ArrayEntry(item.shape[-1:], np.dtype(object), loader)
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            arrays[name] = ArrayEntry(item.shape[:: -1 if matlab else 1], item.dtype, loader, streams(item))

    h5py.File(path, "r").visititems(visit)  # it closes with the last of its arrays
    return arrays


def open_safetensors(path: Path) -> dict[str, ArrayEntry]:
    safetensors = require("safetensors", "reading safetensors")
    with open(path, "rb") as file:  # the library checks these lengths too, but does not tell them
        check_holds("it", start := 8 + int.from_bytes(file.read(8), "little"), size := path.stat().st_size)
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

    sizes = {name: entry["data_offsets"][1] - entry["data_offsets"][0] for name, entry in header.items()}
    return {
        n: ArrayEntry(tuple(header[n]["shape"]), _NUMBERS, partial(load, n), size=sizes[n]) for n in header
    }


def open_torch(path: Path) -> dict[str, ArrayEntry]:
    torch, seen = require("torch", "reading PyTorch files", "torch"), set()
    unpacked_size(path)

    def walk(name: str, item: Any, depth: int) -> Iterator[tuple[str, ArrayEntry]]:
        if depth > _DEEPEST:
            raise InputError(f"{path} nests lists or dicts over {_DEEPEST} deep, the limit; save it flatter")
        if isinstance(item, torch.Tensor):
            load, size = (canonical, 1) if is_sparse(item) else (to_host, item.numel() * item.element_size())
            yield name, ArrayEntry(tuple(item.shape), _NUMBERS, partial(load, item), size=size)
        elif isinstance(item, list | tuple) and item and all(isinstance(cell, str | int) for cell in item):
            yield name, held(np.array(item, dtype=object))
        elif isinstance(item, Mapping | list | tuple) and id(item) not in seen:
            seen.add(id(item))  # lists that share their items could else take for ever
            for key, value in item.items() if isinstance(item, Mapping) else enumerate(item):
                yield from walk(f"{name}.{key}" if name else str(key), value, depth + 1)

    try:
        return dict(walk("", torch.load(path, map_location="cpu", weights_only=True), 0))
    except pickle.UnpicklingError:
        _refuse_pickle(path)
