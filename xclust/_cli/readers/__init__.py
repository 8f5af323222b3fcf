"""From a file's name to its features and labels."""

import os
import re
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from xclust._cli.readers import arrays, base, records
from xclust._cli.readers.base import PACKERS, Features, InputError, Origin, Reading
from xclust._cli.readers.bundle import Bundle
from xclust._cli.readers.layout import SAMPLE_ROWS
from xclust._cli.readers.table import Table
from xclust._cli.readers.text import read_delimited

_ARRAYS = {".npy": arrays.open_npy, ".npz": arrays.open_npz, ".fvecs": arrays.open_fvecs}
_ARRAYS |= {".mat": arrays.open_mat, ".safetensors": arrays.open_safetensors}
_ARRAYS |= dict.fromkeys((".h5", ".hdf5", ".hdf", ".h5ad"), arrays.open_hdf5)
_ARRAYS |= dict.fromkeys((".pt", ".pth"), arrays.open_torch)
_RECORDS = {".arff": records.read_arff} | dict.fromkeys((".jsonl", ".ndjson"), records.read_json_lines)
_RECORDS |= dict.fromkeys((".libsvm", ".svm", ".svmlight"), records.read_libsvm)
_WORKBOOKS, _PARQUET = (".xlsx", ".xlsm"), (".parquet", ".pq")
_IDX_NAME = re.compile(r"[-.]idx\d?(-[a-z]+)?(\.gz)?$|ubyte(\.gz)?$")
_NOT_READ = (".pkl", ".pickle", ".joblib", ".xls", ".ods", ".json", ".zip", ".feather", ".arrow")
DATA_FORMATS = (*_ARRAYS, *_RECORDS, *_WORKBOOKS, *_PARQUET, ".csv", ".tsv", ".txt", ".data", ".vec", ".mtx")


def format_of(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in PACKERS else path).suffix.lower()


def split_name(argument: str) -> tuple[Path, str | None]:
    """The path in `FILE` or `FILE:NAME`, and the name of the column, array or sheet."""
    for colon in reversed([match.start() for match in re.finditer(":|$", argument)]):
        if os.path.exists(argument[:colon]):
            return Path(argument[:colon]), argument[colon + 1 :] or None
    return Path(argument), None


def open_file(argument: str, reading: Reading) -> tuple[Table | Bundle, str | None]:
    """The contents of `FILE` or `FILE:NAME`, and the name unless it chose a sheet."""
    path, name = split_name(argument)
    if not path.is_file():
        raise InputError(f"{path} is not a regular file" if path.exists() else f"there is no file {path}")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty; export it again")
    if (suffix := format_of(path)) in _NOT_READ:
        raise InputError(f"{path}: {suffix} files are not read; save the data as CSV, xlsx, Parquet or .npy")
    if suffix != path.suffix.lower() and suffix in (*_ARRAYS, *_WORKBOOKS, *_PARQUET):
        raise InputError(f"{path}: only text and IDX files are read compressed; unpack it first")
    with base.reading_file(path):
        if suffix in _WORKBOOKS:
            return records.read_xlsx(path, reading, name), None
        if suffix in _PARQUET:
            return records.read_parquet(path, reading), name
        if opener := arrays.open_idx if _IDX_NAME.search(path.name.lower()) else _ARRAYS.get(suffix):
            return Bundle(path, opener(path), reading.notes), name
        base.unpacked_size(path)
        if suffix == ".mtx":
            return Bundle(path, arrays.open_matrix_market(path), reading.notes), name
        return _read_text(path, suffix, reading), name


def _read_text(path: Path, suffix: str, reading: Reading) -> Table | Bundle:
    """Word vectors and LIBSVM files go by any name, so their first lines tell them from a table."""
    with base.open_packed(path, "rt", reading.encoding or "utf-8-sig") as file:
        rest = islice(file, reading.skip_rows, None)
        lines = [*islice(rest, SAMPLE_ROWS), *file.readlines(1 << 20)]
        top = lines[:SAMPLE_ROWS] if reading.sep in (None, " ") and reading.decimal != "," else []
        if suffix in _RECORDS or records.is_libsvm(top):
            return _RECORDS.get(suffix, records.read_libsvm)(chain(lines, rest), path, reading)
        if width := records.vector_width(top):
            return records.read_word_vectors(chain(lines, rest), path, reading, width)
        return read_delimited(file, lines, path, reading)


class DataFile:
    """A file of rows to cluster, which may also hold their labels."""

    def __init__(self, argument: str, reading: Reading) -> None:
        self.argument, self.reading = argument, reading
        self.contents, self._name = open_file(argument, reading)
        self.contents.taken |= {self.contents.get(name): "kept" for name in reading.keep}

    def holds(self, labels: str) -> bool:
        """Whether `labels` is a column or array of this file, and so no feature, or else another file."""
        if (found := self.contents.find(labels.removeprefix(f"{self.argument}:"))) is not None:
            self.contents.taken[found] = "labels"
        elif not os.path.isfile(split_name(labels)[0]):
            contents = self.contents.contents()
            raise InputError(f"{labels!r} is neither a file nor in {self.argument}, which has {contents}")
        return found is not None

    def read(self, features: str | None, *labels: str, like: Origin | None = None) -> tuple[Features, list]:
        """The features, and for each of `labels` the column, array or other file that it names."""
        own = {name: name.removeprefix(f"{self.argument}:") for name in labels if self.holds(name)}
        data = self.contents.features(features or self._name, like)
        inside = {name: self.contents.labels(column) for name, column in own.items()}
        return data, [
            labels_for(data, self.argument, name, self.reading, inside.get(name)) for name in labels
        ]


def labels_for(data: Features, source: str, name: str, reading: Reading, found: Any = None) -> np.ndarray:
    """A label for each row of `data`: those `found`, or else those in the file `name`."""
    count, width = data.x.shape
    if found is None:  # the flags for layout describe the data file, not this one
        contents, column = open_file(name, Reading(encoding=reading.encoding, notes=reading.notes))
        found = contents.labels(column, count)
    if len(found) != count:
        turned = "; if its columns are the points, save it transposed" * (len(found) == width)
        raise InputError(f"{name} has {len(found):,} labels, but {source} has {count:,} rows{turned}")
    return found


def read_label_files(true: str, pred: str, reading: Reading) -> list[np.ndarray]:
    """Two files of labels. The length of one settles whether the other's first row is a header."""
    files = [open_file(argument, reading) for argument in (true, pred)]
    step = -1 if isinstance(files[0][0], Table) and files[0][0].doubtful_header else 1
    (first, first_name), (second, second_name) = files[::step]
    both = [leading := first.labels(first_name), second.labels(second_name, len(leading))][::step]
    if len(both[0]) != len(both[1]):
        mend = "each needs one label a row, without titles or notes"
        raise InputError(f"{true} has {len(both[0]):,} labels, but {pred} has {len(both[1]):,}; {mend}")
    return both
