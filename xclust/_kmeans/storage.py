"""The model file: a NumPy `.npz` archive with a JSON header. `docs/model-format.md` specifies it."""

import json
import math
import os
import zipfile
import zlib
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from xclust._backends import as_array, to_host
from xclust._files import atomic_write, npy_header

FORMAT = "xclust-kmeans"
VERSION = 1

_SCALARS = {"inertia": float, "n_iter": int, "converged": bool, "metric": str}
# Each array's kind of dtype, and its axes: n rows, k clusters, d columns, r replicates.
_ARRAYS = {
    "labels": ("i", "n"),
    "centers": ("f", "kd"),
    "sizes": ("if", "k"),
    "cluster_inertia": ("f", "k"),
    "replicate_inertia": ("f", "r"),
    "replicate_centers": ("f", "rkd"),
}
# What zipfile and NumPy raise, depending on which byte is wrong.
_DAMAGE = (ValueError, KeyError, EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error, TokenError)


def write_model(
    path: str | os.PathLike[str], fields: dict[str, Any], extras: dict[str, Any] | None = None
) -> None:
    """Write the fields of a `KMeansResult`, and JSON-able `extras`, to exactly `path`, atomically."""
    with atomic_write(path) as file:
        dump_model(file, fields, extras)


def dump_model(file: IO[bytes], fields: dict[str, Any], extras: dict[str, Any] | None = None) -> None:
    """Write a model to an open file."""
    header = {"format": FORMAT, "version": VERSION, "extras": extras or {}}
    header |= {name: kind(fields[name]) for name, kind in _SCALARS.items()}
    arrays: dict[str, Any] = {name: to_host(as_array(fields[name])) for name in _ARRAYS}
    np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def read_model(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields, with NumPy arrays, and the extras of a model file."""
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            header = _read_header(archive)
            if header["version"] <= VERSION:
                return _read_fields(archive, header), header["extras"]
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is damaged or is not an xclust model ({error}); copy it again, or save the fit anew"
            ) from None
    raise ValueError(
        f"{path} is a model of format version {header['version']}, and this xclust reads up to version "
        f"{VERSION}; upgrade xclust"
    )


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    if f"{name}.npy" not in archive.namelist():
        raise ValueError(f"it has no {name}")
    entry = archive.getinfo(f"{name}.npy")
    with archive.open(entry) as member:
        npy_header(member, entry.file_size, name)
        member.seek(0)
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # reaching the end is also what verifies the checksum
            raise ValueError(f"{name} is longer than its header says")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    header = json.loads(_read_array(archive, "header").tobytes())
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise ValueError("its header names another format")
    if not isinstance(header.get("version"), int):
        raise ValueError("its header has no version")
    return header


def _read_fields(archive: zipfile.ZipFile, header: dict[str, Any]) -> dict[str, Any]:
    for name, kind in (_SCALARS | {"extras": dict}).items():
        if not isinstance(header.get(name), kind):
            raise ValueError(f"its header has no valid {name}")
    fields = {name: header[name] for name in _SCALARS}
    lengths: dict[str, int] = {}
    for name, (kinds, axes) in _ARRAYS.items():
        array = fields[name] = _read_array(archive, name)
        expected = tuple(lengths.setdefault(*pair) for pair in zip(axes, array.shape, strict=False))
        if array.dtype.kind not in kinds or array.ndim != len(axes) or array.shape != expected:
            raise ValueError(f"{name} is {array.dtype} of shape {array.shape}, which does not fit the rest")
    if fields["centers"].size == 0 or not np.isfinite(fields["centers"]).all():
        raise ValueError("its centres are missing or not finite")
    _check_extras(header["extras"], lengths["d"])
    return fields


def _check_extras(extras: dict[str, Any], d: int) -> None:
    """Raise unless the extras that this version knows describe `d` features."""

    def holds(values: Any, *kinds: type) -> bool:
        return isinstance(values, list) and len(values) == d and all(type(item) in kinds for item in values)

    columns, scaling = extras.get("columns", {}), extras.get("standardize")
    if not isinstance(columns, dict) or not isinstance(scaling, dict | None):
        raise ValueError("its extras.columns or extras.standardize is not an object")
    names, positions, width = map(columns.get, ("names", "positions", "width"))
    valid = {
        "columns.names": names is None or holds(names, str),
        "other_names": "other_names" not in extras or holds(extras["other_names"], str),
        "unweighted_inertia": type(extras.get("unweighted_inertia", 0)) in (int, float),
        "columns.width": width is None or type(width) is int,
        "columns.positions": positions is None
        or (holds(positions, int) and type(width) is int and 0 <= min(positions) <= max(positions) < width),
        "columns.array": isinstance(columns.get("array"), str | None),
        "columns.first_index": columns.get("first_index") in (None, 0, 1),
    }
    if scaling is not None:
        for name, low in (("mean", -math.inf), ("scale", 0)):
            values = scaling.get(name, [])
            is_numbers = holds(values, int, float)
            valid[f"standardize.{name}"] = is_numbers and all(low < v < math.inf for v in values)
    if wrong := [name for name, is_valid in valid.items() if not is_valid]:
        raise ValueError(f"its extras.{wrong[0]} does not fit centres of {d} columns")
