"""A table in memory: finding its columns, its labels and its ids."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from xclust._cli.readers import cells
from xclust._cli.readers.base import InputError, NoRowsError, Reading, listing
from xclust._cli.readers.cells import clean, distinct_cells, is_number, name_key, to_numbers
from xclust._cli.readers.layout import QUOTE_THEM, Layout, Row
from xclust._cli.readers.pairing import RowIds
from xclust._cli.readers.roles import Role, Verdict, are_distinct, is_whole, judge, names_classes

TOO_LONG = f"it has more cells than others; {QUOTE_THEM}, or pass --sep or --skip-rows"
WORDS = "words"  # the reason for leaving out the first column of word vectors


@dataclass
class DataTable:
    """Columns of equal length. A 2-D one holds a vector a row."""

    source: str
    columns: list[np.ndarray]
    names: list[str] | None
    rows: np.ndarray  # each row's number as an editor or a spreadsheet shows it
    notes: list[str]
    decimal: str = "."
    doubtful_header: bool = False
    typed: bool = False  # the file declares its columns' types
    taken: dict[Any, str] = field(default_factory=dict)  # columns that are not features, and why
    footer: int = 0  # how many rows at the end were passed over
    incomplete: np.ndarray | None = None  # the rows that `--drop-missing` passes over
    _numbers: dict[int, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not len(self.rows):
            raise NoRowsError(f"{self.source} has no rows of data")

    def title(self, j: int) -> str:
        """How messages refer to a column."""
        return repr(self.names[j]) if self.names and self.names[j] else str(j)

    def contents(self) -> str:
        titles = listing(map(self.title, range(len(self.columns))))
        return f"the columns {titles}" + ("" if self.names else " and no header")

    def named(self, name: str) -> list[int]:
        """The columns of that name, or else of that name in any letter case."""
        exact, loose = (
            [j for j, own in enumerate(self.names or []) if key(own) == key(name)]
            for key in (clean, name_key)
        )
        return exact or loose

    def find(self, name: str) -> int | None:
        """The column of that name, or else at that position."""
        if len(found := self.named(name)) > 1:
            raise InputError(f"{self.source} repeats {name!r}; give its position: {listing(found)}")
        if found:
            return found[0]
        width = len(self.columns)
        return int(name) % width if re.fullmatch(r"-?\d+", name) and -width <= int(name) < width else None

    def get(self, name: str) -> int:
        if (j := self.find(name)) is None:
            raise InputError(f"{self.source} has no column {name!r}; it has {self.contents()}")
        return j

    def get_all(self, names: str) -> list[int]:
        """The columns in a list with commas between, where `2:5` stands for the positions 2 to 5."""
        found: list[int] = []
        for name in [names] if self.named(names) else map(str.strip, names.split(",")):
            ends = None if self.named(name) else re.fullmatch(r"(\d+):(\d+)", name)
            is_span = ends and int(ends[1]) <= int(ends[2]) < len(self.columns)
            found += range(int(ends[1]), int(ends[2]) + 1) if ends and is_span else [self.get(name)]
        return found

    def numbers(self, j: int) -> np.ndarray:
        """A column as numbers. Text is parsed once."""
        if self.columns[j].dtype.kind in "biuf":
            return self.columns[j]
        if j not in self._numbers:
            self._numbers[j] = to_numbers(self.columns[j], self.decimal)
        return self._numbers[j]

    def verdict(self, j: int) -> Verdict:
        name, first = (
            self.names[j] if self.names else None,
            j == 0 and len(self.columns) > (1 if self.names else 2),
        )
        return judge(name, self.columns[j], decimal=self.decimal, first=first, typed=self.typed)

    def remove_rows(self, indices: list[int]) -> None:
        self.columns = [np.delete(values, indices, axis=0) for values in self.columns]
        self.rows, self._numbers = np.delete(self.rows, indices), {}
        self.__post_init__()

    def column(self, name: str) -> tuple[str, np.ndarray]:
        j = self.get(name)
        return (self.names and self.names[j]) or f"column {j}", self.columns[j]

    def labels(self, name: str | None = None, count: int | None = None, *, exact: bool = False) -> np.ndarray:
        """The named column, or the only one that can be labels. `count` settles a doubtful header."""
        if self.names and self.doubtful_header and name is None and count == len(self.rows) + 1:
            self.columns = [
                np.array([top, *rest], object) for top, rest in zip(self.names, self.columns, strict=True)
            ]
            self.names, self.rows = None, np.append(self.rows[0] - 1, self.rows)
        j = self._only_labels() if name is None else self.get(name)
        values, rows = self.columns[j], self.rows
        self.taken[j] = "labels"
        if values.ndim > 1:
            raise InputError(f"{self.source}, column {self.title(j)} holds vectors, which are not labels")
        if self.incomplete is not None:  # those rows are passed over, so they need no label
            values = np.where(self.incomplete, values[self.incomplete.argmin()], values)
        if self.names is None and count == len(rows) - 1 and len(self.columns) == 1 and values[0] == 0:
            cause = "its first row, 0, may be the header that pandas writes for a column without a name"
            raise InputError(f"{self.source} has one label too many: {cause}; name it, or remove that row")
        if self.names is None and values.dtype == object and len(self.columns) > 1:
            numbers = [is_number(clean(cell)) for cell in values[:100]]
            if len(numbers) > 9 and not numbers[0] and all(numbers[1:]) and clean(values[0]):
                problem = f"row {rows[0]}: {values[0]!r} is the only text among the labels"
                raise InputError(f"{self.source}, {problem}; if it is a header, pass --skip-rows {rows[0]}")
        return cells.to_labels(values, f"{self.source}, column {self.title(j)}", rows, exact=exact)

    @property
    def is_ours(self) -> bool:
        """Whether this is the labels.csv that `fit` and `predict` write."""
        return self.source.endswith("labels.csv") and "cluster" in (self.names or [])

    def _only_labels(self) -> int:
        if len(self.columns) == 1:
            return 0
        found = (
            [self.get("cluster")]
            if self.is_ours
            else [*filter(self._may_be_labels, range(len(self.columns)))]
        )
        if len(found) > 1:  # ids never repeat, and classes do
            found = [j for j in found if not are_distinct(self.columns[j])]
        if len(found) != 1:
            raise InputError(f"{self.source} has {self.contents()}; name the labels as {self.source}:COLUMN")
        self.notes.append(f"{self.source}: took the labels from column {self.title(found[0])}")
        return found[0]

    def _may_be_labels(self, j: int) -> bool:
        role, name = self.verdict(j).role, self.names[j] if self.names else ""
        if role is Role.IDENTIFIER:
            return names_classes(re.sub(r"(?i)id$", "", name))
        return role is Role.TEXT or (
            role is not Role.EMPTY and self.columns[j].ndim == 1 and is_whole(self.numbers(j))
        )

    def ids(self, features: list[int] | None = None) -> list[RowIds]:
        """The columns, other than the labels, that may identify the rows. `features` are being clustered."""
        found = []
        for j, values in enumerate(self.columns):
            if values.ndim > 1 or self.taken.get(j) == "labels":
                continue
            role, words = self.verdict(j).role, self.taken.get(j) == WORDS
            if not words and (role is Role.EMPTY or (role is Role.FEATURE and not is_whole(self.numbers(j)))):
                continue
            alone = len(self.columns) == 2 and "labels" in self.taken.values()
            certain = words or role is Role.IDENTIFIER or (alone and not self.names and are_distinct(values))
            ids = RowIds(self.names[j] if self.names else None, values, certain, own_order=words, alone=alone)
            # Whole measurements are many in a table of counts, so past the first few only a name pairs them.
            ids = replace(ids, by_name=role is Role.FEATURE and j > 2, clustered=j in (features or []))
            measured = role is Role.FEATURE and not (certain or alone or j in self.taken)
            found.append(replace(ids, measured=measured, position=j))
        return found


def table_of(
    source: str,
    sample: list[Row],
    columns: list[np.ndarray],
    layout: Layout,
    decimal: str,
    reading: Reading,
    *,
    in_place: bool,
) -> DataTable:
    """The table in the `columns` below a header, without empty rows, or empty columns at its sides.

    `in_place` says that no cell can have slipped into another column, so that any beyond the table are notes.
    """
    top, notes = (reading.skip_rows or 0) + 1, reading.notes
    above = sample[: layout.start - (layout.header is not None)]
    if titles := [i for i, row in enumerate(above) if any(row)]:
        text = " ".join(filter(None, sample[titles[0]]))
        span = f"rows {top + titles[0]} to" if len(titles) > 1 else "row"
        notes.append(f"{source}: passed over {span} {top + titles[-1]} above the table ({text[:40]!r})")
    keep = filled(columns[0])
    for column in columns[1 : layout.width if in_place else None]:
        keep = keep if keep.all() else keep | filled(column)
    rows = np.flatnonzero(keep) + top + layout.start
    if gaps := len(keep) - len(rows):
        notes.append(f"{source}: passed over {gaps:,} empty row{'s' * (gaps > 1)}")
    for beyond in filter(np.any, map(filled, [] if in_place else columns[layout.width :])):
        raise InputError(f"{source}, row {top + layout.start + beyond.argmax()}: {TOO_LONG}")
    aside = [clean(cell) for column in columns[layout.width :] * in_place for cell in column[filled(column)]]
    if aside and not any(map(is_number, aside)):  # numbers there may be data, so they are judged as a column
        notes.append(f"{source}: passed over the text beside the table ({aside[0][:40]!r})")
        columns = columns[: layout.width]
    header = [name.removeprefix("# ") for name in layout.header or []] + [""] * len(columns)
    present = [j for j, c in enumerate(columns) if header[j] or filled(c[:1]).any() or filled(c).any()]
    kept = range(min(present, default=0), max(present, default=0) + 1)
    columns = [columns[j] if keep.all() else columns[j][keep] for j in kept]
    names = [header[j] for j in kept] if layout.header is not None else None
    table = DataTable(source, columns, names, rows, notes, decimal, layout.doubtful_header)
    if again := _repeated_headers(table):
        notes.append(f"{source}: passed over row {listing(rows[again])} (the header again)")
        table.remove_rows(again)
    return table


def _repeated_headers(table: DataTable) -> list[int]:
    """The rows that repeat the header, as files that were joined end to end have."""
    named = list(zip(table.names or [], table.columns, strict=False))
    texts = [(name, values) for name, values in named if values.dtype == object]
    if len(named) < 2 or not texts or table.doubtful_header:  # a first label may be met again
        return []
    name, values = texts[-1]  # only the first cell can have a byte-order mark
    return [
        index
        for index in np.flatnonzero(values == name).tolist()
        if all(clean(own[index]).lstrip("\ufeff") == title for title, own in named)
    ]


def filled(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "biuf":
        return ~np.isnan(values)
    codes, distinct = distinct_cells(values)
    return np.array([bool(clean(cell)) for cell in distinct])[codes]
