"""What all readers share: their options, what they hand back, and the limits on what they load."""

import codecs
import importlib
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from xclust._memory import memory_bytes

PACKERS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
DROPPED = "--drop"  # the reason for leaving out a column that this flag names
BY_POSITION = "position"


class InputError(ValueError):
    """Bad input, with a message that is ready for the user."""


class NoRowsError(InputError):
    """A file that is sound, but has no rows."""


@dataclass(frozen=True)
class Reading:
    """The flags that say how to read a table, and the notes on what was made of it."""

    sep: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    no_quotes: bool = False
    keep: Sequence[str] = ()  # columns to hand back as they are written
    text: str | None = None  # the column that describes each row in a report
    drop: Sequence[str] = ()
    drop_missing: bool = False
    skip_footer: int | None = None
    totals: str | None = None  # `drop` or `keep`, for the rows that may be totals
    exact_labels: bool = False
    pair_by: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def copied(self) -> list[str]:
        """The columns of `--keep`, and then that of `--text`."""
        return [*self.keep, *([] if self.text is None else [self.text])]


@dataclass(frozen=True)
class Origin:
    """Where in a file the features were, so that a model can find them in another."""

    names: list[str] | None = None  # of the columns, in a table with a header
    positions: list[int] | None = None  # of the columns, in a table of `width` columns
    width: int | None = None
    array: str | None = None
    first_index: int | None = None  # of the features, in a LIBSVM file
    other_names: list[str] | None = None  # of a frame in Python whose names were not text, such as years


@dataclass(frozen=True)
class Features:
    x: Any  # an array, a SciPy CSR array, an HDF5 dataset, or a `LazyMatrix`
    origin: Origin
    image_shape: tuple[int, ...] | None = None
    mapped: bool = False
    class_names: Callable[[], np.ndarray] | None = None  # loads the file's names for numbered classes
    complete: np.ndarray | None = None  # the sparse rows that had no missing value, under `--drop-missing`


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names joined for a message, without the middle of a long list."""
    shown = [str(name) for name in names]
    if len(shown) > most:
        shown = [*shown[: most - 2], f"... {len(shown) - most + 1:,} more ...", shown[-1]]
    return ", ".join(shown) or "nothing"


def require(module: str, purpose: str, extra: str = "files") -> ModuleType:
    """Import an optional library, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"{purpose} needs {module}: pip install 'xclust[{extra}]'") from None


def check_fits(what: str, size: int, mend: str = "save it as .npy, which is memory-mapped") -> None:
    """Refuse to load more bytes than there is memory."""
    if size > (memory := memory_bytes()):
        needed, there = (f"{count:,} bytes ({count / 1e9:,.1f} GB)" for count in (size, memory))
        raise InputError(f"{what} needs {needed} of memory, and there are {there}; {mend}")


def open_packed(path: Path, mode: str, encoding: str | None = None) -> Any:
    """Open a file that may be compressed."""
    return importlib.import_module(PACKERS.get(path.suffix.lower(), "io")).open(path, mode, encoding=encoding)


def unpacked_size(path: Path) -> int:
    """The bytes in a file that is to be loaded. Unpacking stops once they pass half the memory."""
    size = path.stat().st_size
    if path.suffix.lower() in PACKERS:
        with open_packed(path, "rb") as file:
            while file.read(1 << 18):
                check_fits(f"{path} unpacks past the limit: reading its start", 2 * (size := file.tell()))
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
    check_fits(str(path), size)
    return size


@contextmanager
def reading_file(path: Path) -> Iterator[None]:
    """Turn whatever a format's library raises for a bad file into a message that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnicodeError as error:
        mend = "give it its format's extension or its encoding; if from Windows, pass --encoding cp1252"
        if getattr(error, "object", b"")[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            mend = "it starts with the byte-order mark of UTF-16, so pass --encoding utf-16"
        raise InputError(f"{path} is not {getattr(error, 'encoding', 'such')} text; {mend}") from None
    except Exception as error:  # each library has its own errors, and lets others through on damaged bytes
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(f"cannot read {path}: {cause}") from None
