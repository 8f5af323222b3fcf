"""Formats that are a header and raw values: `.npy`, `.npz`, `.fvecs` and IDX."""

import gzip
import struct
import zipfile
from functools import partial
from pathlib import Path

import numpy as np

from xclust._backends import tiles
from xclust._cli.readers.base import InputError
from xclust._cli.readers.bundle import Stored
from xclust._files import check_holds, npy_header

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MOST_DEFLATE_SHRINKS = 1032


def _refuse_pickle(what: str) -> np.ndarray:
    raise InputError(
        f"{what} holds pickled Python objects, which could run code and are never loaded; "
        "save it as numbers, or as text with .astype(str)"
    )


def open_npy(path: Path) -> dict[str, Stored]:
    with open(path, "rb") as file:
        shape, dtype = npy_header(file, path.stat().st_size, "it")
    if dtype.hasobject:
        _refuse_pickle(str(path))
    return {"": Stored(shape, dtype, partial(np.load, path, mmap_mode="r"), mapped=True)}


def open_npz(path: Path) -> dict[str, Stored]:
    def load(name: str) -> np.ndarray:
        with np.load(path, allow_pickle=False) as archive:
            return archive[name]

    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if entry.filename.endswith(".npy"):
                name = entry.filename.removesuffix(".npy")
                with archive.open(entry) as member:
                    shape, dtype = npy_header(member, entry.file_size, name)
                loader = partial(_refuse_pickle, f"{path}:{name}") if dtype.hasobject else partial(load, name)
                arrays[name] = Stored(shape, dtype, loader)
    return arrays


def open_fvecs(path: Path) -> dict[str, Stored]:
    """Each row is its length as a little-endian int32, then that many float32 values."""
    size = path.stat().st_size
    check_holds("it", 4, size)
    width = int(np.fromfile(path, "<i4", count=1)[0])
    if width < 1:
        raise InputError(f"{path} is not an fvecs file: its first vector claims {width} values")
    row_bytes = 4 * (width + 1)
    count = -(-size // row_bytes)
    check_holds("it", count * row_bytes, size)

    def load() -> np.ndarray:
        rows = np.memmap(path, "<f4", "r", shape=(count, width + 1))
        for tile in tiles(count, width, rows):
            if (odd := rows[tile, 0].view("<i4") != width).any():
                raise InputError(
                    f"{path}, row {tile.start + odd.argmax() + 1}: the vector does not have {width} values "
                    "as the first has; export the file again"
                )
        return rows[:, 1:]

    return {"": Stored((count, width), np.dtype("<f4"), load, mapped=True)}


def open_idx(path: Path) -> dict[str, Stored]:
    """Two zero bytes, a type code, the number of axes, their big-endian lengths, then the values."""
    gzipped = path.suffix.lower() == ".gz"
    opener = gzip.open if gzipped else open
    with opener(path, "rb") as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
            raise InputError(
                f"{path} does not start as an IDX file does; if it is gzipped, end its name in .gz"
            )
        shape = struct.unpack(f">{magic[3]}I", file.read(4 * magic[3]))
    dtype, offset = np.dtype(_IDX_TYPES[magic[2]]), 4 + 4 * len(shape)

    def load() -> np.ndarray:
        with opener(path, "rb") as file:
            file.seek(offset)
            values = file.read(stored.nbytes)
            check_holds("it", stored.nbytes, len(values))
            if file.read(1):  # reaching the end is also what verifies gzip's checksum
                raise InputError(f"{path} holds more than the {stored.nbytes:,} bytes that its header claims")
        return np.frombuffer(values, dtype).reshape(shape)

    stored, size = Stored(shape, dtype, load), path.stat().st_size
    if not gzipped:
        check_holds("it", stored.nbytes, size - offset)
    elif stored.nbytes > size * _MOST_DEFLATE_SHRINKS:
        raise InputError(
            f"{path} is cut short or damaged: its header claims {stored.nbytes:,} bytes of data, more than "
            f"{size:,} gzipped bytes can hold; copy or export it again"
        )
    return {"": stored}
