"""From a file's name to its features and labels."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from xclust._cli.readers import arrays, base, records, totals
from xclust._cli.readers.base import BY_POSITION, DROPPED, PACKERS, Features, InputError, Origin, Reading
from xclust._cli.readers.bundle import Bundle
from xclust._cli.readers.layout import SAMPLE_ROWS
from xclust._cli.readers.order import Fingerprint, recorded_order
from xclust._cli.readers.pairing import RowIds, paired
from xclust._cli.readers.roles import names_classes
from xclust._cli.readers.selection import table_features
from xclust._cli.readers.table import WORDS, DataTable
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


def open_file(argument: str, reading: Reading) -> tuple[DataTable | Bundle, str | None]:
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
            return records.read_xlsx(path, reading, name)
        if suffix in _PARQUET:
            return records.read_parquet(path, reading), name
        if opener := arrays.open_idx if _IDX_NAME.search(path.name.lower()) else _ARRAYS.get(suffix):
            return Bundle(path, opener(path), reading.notes), name
        base.unpacked_size(path)
        if suffix == ".mtx":
            return Bundle(path, arrays.open_matrix_market(path), reading.notes), name
        return _read_text(path, suffix, reading), name


def _read_text(path: Path, suffix: str, reading: Reading) -> DataTable | Bundle:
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

    def __init__(self, argument: str, reading: Reading, *, follows: bool = False) -> None:
        """A file that `follows` another need not have the columns of `--drop`."""
        self.argument, self.reading = argument, reading
        self.contents, self._name = open_file(argument, reading)
        if isinstance(self.contents, DataTable) and WORDS not in self.contents.taken.values():
            totals.pass_over(self.contents, reading)
        elif reading.skip_footer:
            raise InputError(f"--skip-footer is for tables, and {argument} is none")
        copied = {self.contents.get(name): "kept" for name in reading.copied}
        self.contents.taken = copied | self.contents.taken
        for names in reading.drop:
            with suppress(*[InputError] * follows):
                self.contents.taken |= dict.fromkeys(self.contents.get_all(names), DROPPED)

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
        names = features or self._name
        if isinstance(self.contents, DataTable):
            data = table_features(self.contents, names, like, self.reading)
        else:
            data = self.contents.features(names, like)
        exact = self.reading.exact_labels
        inside = {name: self.contents.labels(column, exact=exact) for name, column in own.items()}
        ids = self.ids(data) if len(own) < len(labels) else []
        return data, labels_for(data, ids, self.argument, labels, inside, self.reading)

    def ids(self, data: Features) -> list[RowIds]:
        return _ids_of(self.contents, data.x.shape[0], data.origin.positions)


def _ids_of(contents: DataTable | Bundle, count: int, features: list[int] | None = None) -> list[RowIds]:
    return contents.ids(features) if isinstance(contents, DataTable) else contents.ids(count)


def labels_for(
    data: Features,
    ids: list[RowIds],
    source: str,
    names: Sequence[str],
    inside: dict[str, np.ndarray],
    reading: Reading,
) -> list[np.ndarray]:
    """For each of `names`, a label for each row of `data`: those found `inside` it, or else in that file."""
    (count, width), found, ids_source = data.x.shape, dict(inside), source
    known: list[Fingerprint] = []
    # Clusters are named last. Their ids also serve for the rows, which may have none.
    for name in (name for name in reversed(names) if name not in inside):
        # The flags for layout describe the data file, not this one.
        contents, column = open_file(name, Reading(encoding=reading.encoding, notes=reading.notes))
        labels = contents.labels(column, count, exact=reading.exact_labels)
        own = [] if reading.pair_by == BY_POSITION else _ids_of(contents, len(labels))
        seen = recorded_order(path := split_name(name)[0], labels)
        order = paired(ids, own, (ids_source, str(path)), reading, recorded=(known, seen))
        found[name], known = labels[order], seen if isinstance(order, slice) else []
        if (own or (known and not ids)) and len(names) > 1:
            ids = [*ids, *(replace(each, values=each.values[order]) for each in own)]
            ids_source = str(path)
    for name, labels in found.items():
        if len(labels) != count:
            turned = "; if its columns are the points, save it transposed" * (len(labels) == width)
            raise InputError(f"{name} has {len(labels):,} labels, but {source} has {count:,} rows{turned}")
    return [found[name] for name in names]


def read_label_files(
    true: str, pred: str, reading: Reading
) -> tuple[list[np.ndarray], Callable[[], np.ndarray] | None]:
    """Two files of labels, and what loads the names of the true classes.

    The length of one file settles whether the other's first row is a header.
    """
    files, exact = [open_file(argument, reading) for argument in (true, pred)], reading.exact_labels
    tops = [
        own.names if isinstance(own, DataTable) and own.doubtful_header and not name else None
        for own, name in files
    ]
    if tops[0] and tops[1] and not any(map(names_classes, tops[0] + tops[1])):
        raise InputError(
            f"the first rows of {true} and {pred}, {tops[0][-1]!r} and {tops[1][-1]!r}, could be names or "
            "labels; if they are labels, pass --skip-rows 0; if they are names, pass --skip-rows 1"
        )
    step = -1 if tops[0] else 1
    (first, first_name), (second, second_name) = files[::step]
    leading = first.labels(first_name, exact=exact)
    both = [leading, second.labels(second_name, len(leading), exact=exact)][::step]
    true_ids, pred_ids = (_ids_of(own, len(labels)) for (own, _), labels in zip(files, both, strict=True))
    sources = str(split_name(pred)[0]), str(split_name(true)[0])
    recorded = recorded_order(Path(sources[0]), both[1]), recorded_order(Path(sources[1]), both[0])
    if len(both[0]) != len(both[1]):
        recorded = [], []  # the lengths are the plainer fault
    both[0] = both[0][paired(pred_ids, true_ids, sources, reading, derived=True, recorded=recorded)]
    if len(both[0]) != len(both[1]):
        mend = "each needs one label a row, without titles or notes"
        raise InputError(f"{true} has {len(both[0]):,} labels, but {pred} has {len(both[1]):,}; {mend}")
    return both, files[0][0].class_names() if isinstance(files[0][0], Bundle) else None
