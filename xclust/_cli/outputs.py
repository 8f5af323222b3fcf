"""The files that the command writes: never over others unasked, and never half."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from xclust._backends import chunks
from xclust._cli.inputs import NamedColumns
from xclust._cli.readers.base import InputError
from xclust._files import atomic_write
from xclust._text import printable

Writer = Callable[[IO[bytes]], object]


@dataclass(frozen=True)
class Outputs:
    directory: Path | None
    report: Path | None
    overwrite: bool

    def paths(self, names: Iterable[str]) -> list[Path]:
        inside = [self.directory / name for name in names] if self.directory else []
        return inside + ([self.report] if self.report else [])

    def check(self, names: Iterable[str], inputs: Sequence[Path] = ()) -> None:
        """Refuse, before the work is done, what could not or must not be written."""
        paths = self.paths(names)
        if self.report and self.report.resolve() in [
            path.resolve() for path in (*paths[:-1], *paths[0].parents)
        ]:
            raise InputError(f"--report {self.report} is also needed by --out; choose another name")
        for path in paths:
            if path.exists():
                if any(source.exists() and path.samefile(source) for source in inputs):
                    raise InputError(
                        f"{path} is an input of this run, and is never replaced; write elsewhere"
                    )
                if not path.is_file():
                    raise InputError(f"{path} exists and is not a regular file; write elsewhere")
                if not self.overwrite:
                    raise InputError(f"{path} exists; pass --overwrite to replace it, or write elsewhere")
            nearest = next(parent for parent in path.absolute().parents if parent.exists())
            if not nearest.is_dir() or not os.access(nearest, os.W_OK):
                raise InputError(f"cannot write {path}: {nearest} is not a directory that you can write to")

    def write(self, files: dict[str, Writer], report: bytes | None = None) -> list[Path]:
        """Write every file in full before any takes its name."""
        self.check(files)  # another run may have finished meanwhile
        writers = [*files.values()] if self.directory else []
        if report is not None:
            writers.append(lambda file: file.write(report))
        paths = self.paths(files)
        with ExitStack() as drafts:
            for path, write in zip(paths, writers, strict=True):
                path.parent.mkdir(parents=True, exist_ok=True)
                file = drafts.enter_context(atomic_write(path))
                write(file)
                file.flush()
        return paths


def with_results(kept: NamedColumns, nearest: np.ndarray, distances: np.ndarray | None) -> NamedColumns:
    """The columns of labels.csv, from the (rows, n) nearest clusters and their distances."""
    columns = []
    for rank in range(nearest.shape[1]):
        suffix = f"_{rank + 1}" if rank else ""
        columns.append((f"cluster{suffix}", nearest[:, rank]))
        if distances is not None:
            columns.append((f"distance{suffix}", distances[:, rank]))
    ours = {name for name, _ in columns}
    return [(f"input_{name}" if name.lower() in ours else name, values) for name, values in kept] + columns


def plain_cells(values: np.ndarray) -> list[str | int | float | None]:
    """A column as text, numbers, and None for what is missing."""
    cells = [cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in values.tolist()]
    cells = [None if cell != cell else cell for cell in cells]
    return [cell if isinstance(cell, int | float | None) else str(cell) for cell in cells]


def _csv_cell(cell: object) -> str:
    if not isinstance(cell, str):
        return "" if cell is None else str(cell)
    # Line breaks and tabs are part of a sentence; other controls are spelled out.
    text = re.sub(r"[^\n\t]+", lambda piece: printable(piece[0]), cell.replace("\r\n", "\n"))
    text = text if re.fullmatch(r"-\d+(\.\d+)?", text) else _not_a_formula(text)
    # A spreadsheet may also split at semicolons or tabs.
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,;"\n\t]', text) else text


def csv_lines(columns: NamedColumns, *, header: bool = True) -> Iterator[str]:
    """The text of a table, some thousands of lines at a time."""

    def texts(values: np.ndarray) -> Iterable[str]:
        if values.dtype.kind == "f":  # NumPy gives a float32 no more digits than it has
            return np.where(np.isnan(values), "", values.astype(str)).tolist()
        return map(str, values.tolist()) if values.dtype.kind in "iu" else map(_csv_cell, plain_cells(values))

    if header:
        yield ",".join(_csv_cell(name) for name, _ in columns) + "\n"
    for rows in chunks(len(columns[0][1]), 1 << 14):
        yield (
            "\n".join(map(",".join, zip(*(texts(values[rows]) for _, values in columns), strict=True))) + "\n"
        )


def labels_csv(columns: NamedColumns) -> Writer:
    return lambda file: file.writelines(map(str.encode, csv_lines(columns)))


def centers_csv(centers: np.ndarray, names: Sequence[object]) -> Writer:
    def write(file: IO[bytes]) -> None:
        text = io.StringIO()
        header = [_not_a_formula(printable(name)) for name in names]
        csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(
            [header, *centers.tolist()]
        )
        file.write(text.getvalue().encode())

    return write


def _not_a_formula(text: str) -> str:
    """Spreadsheets run a cell that starts with one of these, unless an apostrophe comes first."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
