"""The rows that a command works on: one file, several, or a folder of them."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import IO, Any

import numpy as np

from xclust._backends import is_sparse
from xclust._cli import missing
from xclust._cli.readers import DATA_FORMATS, DataFile, base, format_of, labels_for, split_name
from xclust._cli.readers.base import (
    Features,
    InputError,
    NoRowsError,
    Origin,
    Reading,
    listing,
    reading_file,
)
from xclust._cli.readers.cells import check_spellings
from xclust._cli.readers.order import Fingerprint
from xclust._cli.readers.pairing import RowIds, fingerprints
from xclust._inputs.checks import check_matrix, check_parts
from xclust._inputs.parts import is_stored

MODEL_FILE = "model.npz"
HELD_BYTES = 1 << 26  # of the rows of several files; the rest are mapped
_NOTES = re.compile(r"readme|licen[cs]e|notes?|citation|changelog|about|info|descr|.*sums", re.I)

NamedColumns = list[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class Dataset:
    features: Features  # whose `x` is a matrix that the library has checked
    labels: list[np.ndarray]
    kept: NamedColumns  # for every row of the input, also those that were passed over
    texts: np.ndarray | None = None  # the column of `--text`
    complete: np.ndarray | None = None  # the rows of the input that are left, if `--drop-missing` took any
    order: Sequence[Fingerprint] = ()  # of the input's ids, if they were asked for

    @property
    def truth(self) -> np.ndarray | None:
        return self.labels[0] if self.labels else None


@dataclass(frozen=True)
class Request:
    """Which files to read, how, and what to take from them."""

    arguments: Sequence[str]
    reading: Reading
    features: str | None = None
    labels: Sequence[str] = ()
    with_order: bool = False  # also take the fingerprints of the ids

    @cached_property
    def files(self) -> list[str]:
        """Each `FILE` or `FILE:NAME`, in natural order."""
        files = sorted((file for argument in self.arguments for file in self._expand(argument)), key=_natural)
        seen = set()
        for file in files:
            path, name = split_name(file)
            if (key := (path.resolve(), name)) in seen:
                raise InputError(f"{file} is given twice; its rows would count double")
            seen.add(key)
        return files

    @property
    def title(self) -> str:
        return self.arguments[0] if len(self.arguments) == 1 else f"{self.files[0]} to {self.files[-1]}"

    @property
    def name(self) -> str:
        """The title without folders, for a page that may be shared."""
        ends = self.arguments if len(self.arguments) == 1 else (self.files[0], self.files[-1])
        return " to ".join(split_name(argument)[0].name or "The folder" for argument in ends)

    @property
    def paths(self) -> list[Path]:
        return [split_name(argument)[0] for argument in (*self.files, *self.labels)]

    def _expand(self, argument: str) -> list[str]:
        folder, name = split_name(argument)
        if not folder.is_dir():
            return [argument]
        labels = [split_name(own)[0].resolve() for own in self.labels]
        entries = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
        found = [path for path in entries if format_of(path) in DATA_FORMATS and not path.is_dir()]
        found = [path for path in found if path.resolve() not in labels]
        found = [path for path in found if format_of(path) != ".txt" or not _NOTES.match(path.stem)] or found
        if not found:
            raise InputError(f"the folder {folder} has no data files of its own; name the files")
        if len(formats := sorted(set(map(format_of, found)))) > 1:
            mend = f"name the files, as in {folder / '*'}{formats[0]}"
            raise InputError(f"the folder {folder} has files of the formats {listing(formats)}; {mend}")
        for inner in (path for path in entries if path.is_dir() and not (path / MODEL_FILE).exists()):
            if any(format_of(path) == formats[0] for path in inner.rglob("*")):
                mend = f"name the files, as in {folder / '*'}{formats[0]} {inner / '*'}{formats[0]}"
                raise InputError(f"the folder {folder} also has data in {inner}; {mend}")
        if others := sorted(path.name for path in set(entries) - set(found)):
            self.reading.notes.append(f"{folder}: passed over {listing(others)}")
        return [str(path) if name is None else f"{path}:{name}" for path in found]

    def read(self, like: Origin | None = None) -> Dataset:
        """`like` says where a model's features were."""
        read = _read_parts(self, like) if len(self.files) > 1 else self._read_one(like)
        if self.reading.text is not None:
            read = replace(read, kept=read.kept[:-1], texts=read.kept[-1][1])
        if self.reading.drop_missing and not (complete := missing.complete_rows(read.features)).all():
            self.reading.notes.append(f"passed over {(~complete).sum():,} of the rows, for a missing value")
            texts = None if read.texts is None else read.texts[complete]
            left = [own[complete] for own in read.labels]
            read = Dataset(
                missing.only(read.features, complete), left, read.kept, texts, complete, read.order
            )
        for name, labels in (
            zip(self.labels, read.labels, strict=True) if not self.reading.exact_labels else ()
        ):
            check_spellings(labels, name)
        return read

    def _read_one(self, like: Origin | None) -> Dataset:
        file = DataFile(self.files[0], self.reading)
        data, labels = file.read(self.features, *self.labels, like=like)
        data = missing.with_gaps_marked(data) if self.reading.drop_missing else data
        # A pass over HDF5 may unpack it, so it is read in blocks only if it has to be.
        if is_stored(data.x) and 2 * data.x.nbytes < base.memory_bytes():
            data = replace(data, x=_loaded(file, data.x), mapped=False)
        kept = list(map(file.contents.column, self.reading.copied))
        read = _checked(replace(data, x=check_matrix(data.x, self.title)), labels, kept)
        return replace(read, order=fingerprints(file.ids(data))) if self.with_order else read


def _loaded(file: DataFile, dataset: Any) -> np.ndarray:
    with reading_file(split_name(file.argument)[0]):
        return dataset[()]


def _natural(name: str) -> tuple[list[Any], str]:
    """A key by which part-2 comes before part-10."""
    pieces = re.split(r"(\d+)", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def _checked(data: Features, labels: list[np.ndarray], kept: NamedColumns) -> Dataset:
    for name, values in kept:
        if values.shape != data.x.shape[:1]:
            raise InputError(f"{name} has shape {values.shape}, not one value for each row")
    return Dataset(data, labels, kept)


def _read_parts(request: Request, like: Origin | None) -> Dataset:
    """The first file with rows settles the columns, and the others are matched to it."""
    notes, parts, store = request.reading.notes, dict[str, Dataset](), _PartCopies()
    notes.append(f"{len(request.files):,} files, in this order: {listing(request.files, 100)}")
    inside: list[str] = []
    ids: list[list[RowIds]] = []
    _allow_open_files(len(request.files))
    with store.closing:
        for argument in request.files:
            try:
                file = DataFile(argument, replace(request.reading, notes=[]), follows=bool(parts))
                inside = inside if parts else [name for name in request.labels if file.holds(name)]
                data, labels = file.read(request.features, *inside, like=like)
            except NoRowsError:
                notes.append(f"{argument}: passed over, as it has no rows")
                continue
            notes += [note for note in file.reading.notes if not parts or "passed over" in note]
            data = missing.with_gaps_marked(data) if request.reading.drop_missing else data
            if not parts:
                like = data.origin
            ids += [file.ids(data)] if request.with_order or len(inside) < len(request.labels) else []
            kept = list(map(file.contents.column, request.reading.copied))
            data = replace(data, x=store.put(file, data))
            parts[argument] = _checked(data, labels, kept)
            del file  # before the next is loaded
    if not parts:
        raise InputError(f"none of {listing(request.files)} has rows of data")
    data = _joined({name: part.features for name, part in parts.items()})
    notes.append(f"{data.x.shape[0]:,} rows in all" + store.note())
    found = map(np.concatenate, zip(*(part.labels for part in parts.values()), strict=True))
    own = dict(zip(inside, found, strict=True))
    shared = _joined_ids(ids)
    labels = labels_for(data, shared, request.title, request.labels, own, request.reading)
    columns = zip(*(part.kept for part in parts.values()), strict=True)
    copied = [(each[0][0], _end_to_end([v for _, v in each])) for each in columns]
    return Dataset(data, labels, copied, order=fingerprints(shared) if request.with_order else ())


def _joined_ids(parts: list[list[RowIds]]) -> list[RowIds]:
    """The columns of ids that every part has."""
    by_name = [{ids.key: ids for ids in reversed(part)} for part in parts]
    shared = [key for key in by_name[0] if all(key in part for part in by_name)] if parts else []
    return [
        replace(by_name[0][key], values=_end_to_end([part[key].values for part in by_name])) for key in shared
    ]


def _end_to_end(pieces: list[np.ndarray]) -> np.ndarray:
    """Joined without a common type, which could round a long id."""
    return np.concatenate(pieces, dtype=object if len({piece.dtype for piece in pieces}) > 1 else None)


def _joined(parts: dict[str, Features]) -> Features:
    first, *_ = each = list(parts.values())
    matrices, origin = [part.x for part in each], first.origin
    starts = [part.origin.first_index for part in each if part.origin.first_index is not None]
    if len(starts) == len(each):
        origin = replace(origin, first_index=min(starts))
        width = max(start + x.shape[1] for start, x in zip(starts, matrices, strict=True)) - min(starts)
        matrices = [widened(x, start - min(starts), width) for start, x in zip(starts, matrices, strict=True)]
    masks = [part.complete for part in each if part.complete is not None]
    complete = np.concatenate(masks) if len(masks) == len(each) else None
    x = check_parts(matrices, list(parts), "the data")
    return Features(x, origin, first.image_shape, True, first.class_names, complete)


def widened(x: Any, before: int, width: int) -> Any:
    """CSR rows with columns of zeros on either side, which a LIBSVM file does not show."""
    return type(x)((x.data, x.indices + before, x.indptr), shape=(x.shape[0], width))


def _allow_open_files(count: int) -> None:
    """Each mapped file stays open, and the usual limit is 256 or 1,024."""
    with suppress(ImportError, ValueError):
        resource = import_module("resource")
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count + 256:
            resource.setrlimit(resource.RLIMIT_NOFILE, (count + 256, hard))


@dataclass
class _PartCopies:
    """Rows that had to be parsed or unpacked. A fit reads them many times, so they are mapped from a copy."""

    held: int = 0
    file: IO[bytes] | None = None
    copied: int = 0
    closing: ExitStack = field(default_factory=ExitStack)

    def put(self, source: DataFile, data: Features) -> Any:
        x = data.x
        if is_stored(x) and x.chunks and 2 * x.nbytes < base.memory_bytes():
            x = _loaded(source, x)
        elif is_stored(x) and (offset := x.id.get_offset()) is not None:
            return np.memmap(x.file.filename, x.dtype, "r", offset, x.shape)
        elif data.mapped or is_sparse(x):
            return x
        if self.held + x.nbytes <= HELD_BYTES:
            self.held += x.nbytes
            return x
        try:
            # The file has no name, and goes with its last map.
            self.file = self.file or self.closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            start = self.file.seek(self.copied + -self.copied % 64)
            self.copied = start + self.file.write(np.ascontiguousarray(x).data.cast("B"))
            self.file.flush()
        except OSError as error:
            raise InputError(
                f"cannot copy the rows of {source.argument} to {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a folder with room for them all"
            ) from None
        return np.memmap(self.file, x.dtype, "r", start, x.shape)

    def note(self) -> str:
        return f"; mapped {self.copied / 1e9:,.1f} GB from a copy in {tempfile.gettempdir()}" * (
            self.copied > 0
        )
