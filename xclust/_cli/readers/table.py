"""A table in memory, and the choice of its feature and label columns."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import median_low
from typing import Any

import numpy as np

from xclust._backends import chunks
from xclust._cli.readers import cells
from xclust._cli.readers.base import Features, InputError, NoRowsError, Origin, Reading, check_fits, listing
from xclust._cli.readers.cells import clean, distinct_cells, is_missing, is_number, name_key, to_numbers
from xclust._cli.readers.layout import QUOTE_THEM, Layout, Row

TOO_LONG = f"it has more cells than others; {QUOTE_THEM}, or pass --sep or --skip-rows"
_CACHED_ROWS = 4000  # a power of two would put every column in the same cache sets
_INDEX_NAME = re.compile(
    r"(?i:|unnamed: \d+|#|row|__index_level_\d+__|(.*[ _.])?(idx|index|no\.?|nr\.?)"
    r"|(.*[\W_])?(u|uu|user|customer|client|patient|item|product|order|row)?id([\W_].*)?)|.*[a-z]I[Dd]\W*"
)


@dataclass
class Table:
    """Columns of equal length. A 2-D one holds a vector a row."""

    source: str
    columns: list[np.ndarray]
    names: list[str] | None
    rows: np.ndarray  # each row's number as an editor or a spreadsheet shows it
    notes: list[str]
    decimal: str = "."
    doubtful_header: bool = False
    typed: bool = False  # the file declares its columns' types, so text is never a number
    taken: dict[Any, str] = field(default_factory=dict)  # columns that are not features, and why

    def __post_init__(self) -> None:
        if not len(self.rows):
            raise NoRowsError(f"{self.source} has no rows of data")

    def title(self, j: int) -> str:
        """How messages refer to a column."""
        return repr(self.names[j]) if self.names and self.names[j] else str(j)

    def contents(self) -> str:
        titles = listing(map(self.title, range(len(self.columns))))
        return f"the columns {titles}" + ("" if self.names else " and no header")

    def find(self, name: str) -> int | None:
        """The column of that name, in any letter case, or else at that position."""
        for key in (clean, name_key):
            found = [j for j, own in enumerate(self.names or []) if key(own) == key(name)]
            if len(found) > 1:
                raise InputError(f"{self.source} repeats {name!r}; give its position: {listing(found)}")
            if found:
                return found[0]
        width = len(self.columns)
        return int(name) % width if re.fullmatch(r"-?\d+", name) and -width <= int(name) < width else None

    def get(self, name: str) -> int:
        if (j := self.find(name)) is None:
            raise InputError(f"{self.source} has no column {name!r}; it has {self.contents()}")
        return j

    def column(self, name: str) -> tuple[str, np.ndarray]:
        j = self.get(name)
        return (self.names and self.names[j]) or f"column {j}", self.columns[j]

    def labels(self, name: str | None = None, count: int | None = None) -> np.ndarray:
        """The named column, or the only one that can be labels. `count` settles a doubtful header."""
        j = self._only_labels() if name is None else self.get(name)
        values, rows = self.columns[j], self.rows
        if values.ndim > 1:
            raise InputError(f"{self.source}, column {self.title(j)} holds vectors, which are not labels")
        if self.names and self.doubtful_header and name is None:
            if count == len(rows) + 1:
                values, rows = np.array([self.names[j], *values], object), np.append(rows[0] - 1, rows)
            elif count is None:
                mend = "--skip-rows 0 reads it as a label"
                self.notes.append(f"{self.source}: took {self.title(j)} for a header; {mend}")
        elif self.names is None and count == len(rows) - 1 and len(self.columns) == 1 and values[0] == 0:
            cause = "its first row, 0, may be the header that pandas writes for a column without a name"
            raise InputError(f"{self.source} has one label too many: {cause}; name it, or remove that row")
        elif self.names is None and values.dtype == object and len(self.columns) > 1:
            numbers = [is_number(clean(cell)) for cell in values[:100]]
            if len(numbers) > 9 and not numbers[0] and all(numbers[1:]) and clean(values[0]):
                problem = f"row {rows[0]}: {values[0]!r} is the only text among the labels"
                raise InputError(f"{self.source}, {problem}; if it is a header, pass --skip-rows {rows[0]}")
        return cells.to_labels(values, f"{self.source}, column {self.title(j)}", rows)

    def _only_labels(self) -> int:
        if len(self.columns) == 1:
            return 0
        ours = self.source.endswith("labels.csv") and "cluster" in (self.names or [])
        found = [self.get("cluster")] if ours else [*filter(self._may_be_labels, range(len(self.columns)))]
        if len(found) != 1:
            raise InputError(f"{self.source} has {self.contents()}; name the labels as {self.source}:COLUMN")
        self.notes.append(f"{self.source}: took the labels from column {self.title(found[0])}")
        return found[0]

    def _may_be_labels(self, j: int) -> bool:
        if (reason := self._reason_to_leave_out(j)) or self.columns[j].ndim > 1:
            return reason == "text"
        return not (to_numbers(self.columns[j], self.decimal).astype(np.float64) % 1 > 0).any()

    def features(self, names: str | None = None, like: Origin | None = None) -> Features:
        """The named columns, or those that a model was fitted on, or else all that hold measurements."""
        reasons = dict(self.taken)
        if names is not None:
            whole = self.find(names) is not None  # a name may have a comma in it
            chosen = [self.get(name.strip()) for name in ([names] if whole else names.split(","))]
            if twice := [j for j in chosen if chosen.count(j) > 1 or self.taken.get(j) == "labels"]:
                raise InputError(f"column {self.title(twice[0])} is named twice in --features and --labels")
        elif like and like.names and self.names and self.names != [str(j) for j in range(len(self.names))]:
            chosen = self._model_columns(like)
        elif like and like.positions and like.width == len(self.columns) and not (like.names or self.names):
            chosen = like.positions
        elif like and like.array and set(like.array.split(",")) <= set(self.names or []):
            chosen = list(map(self.get, like.array.split(",")))
        else:
            chosen = self._measurements(reasons)
        for j in (j for j in chosen if self._numbers_in(j) > 1 == self.columns[j].ndim):
            what = f"{self.source}, column {self.title(j)}"
            self.columns[j] = cells.to_vectors(self.columns[j], what, self.rows)
        self._note_choice(chosen, reasons)
        titles = [self.names[j] for j in chosen] if self.names else None
        flat, width = all(self.columns[j].ndim == 1 for j in chosen), len(self.columns)
        origin = Origin(titles, chosen, width) if flat else Origin(None, None, width, ",".join(titles or []))
        spare = [j for j, column in enumerate(self.columns) if column.dtype == object and j not in chosen]
        texts = {self.title(j): self.columns[j].view for j in spare if self.taken.get(j) != "labels"}
        x = self._matrix(chosen)
        is_total = (np.isclose(column[-1], column[:-1].sum(dtype=float), atol=0) for column in x.T)
        if len(x) > 9 and x[-1].all() and all(is_total):
            self.notes.append(f"row {self.rows[-1]} is the sum of the others; if it holds totals, remove it")
        return Features(x, origin, texts=texts)

    def _model_columns(self, like: Origin) -> list[int]:
        wanted, own = like.names or [], self.names or []
        if like.positions and like.width == len(own) and [own[j] for j in like.positions] == wanted:
            return like.positions  # also serves names that are repeated or empty
        keys = {name_key(name) for name in own}
        if absent := [name for name in wanted if name_key(name) not in keys]:
            mend = f"it has {self.contents()}. Rename them, or list them in the model's order with --features"
            raise InputError(f"{self.source} lacks the model's column {listing(map(repr, absent))}; {mend}")
        return [self.get(name) for name in wanted]

    def _measurements(self, reasons: dict[int, str]) -> list[int]:
        free = [j for j in range(len(self.columns)) if j not in reasons]
        reasons |= {j: reason for j in free if (reason := self._reason_to_leave_out(j))}
        chosen = [j for j in free if j not in reasons]
        hidden = {j: count for j in free if reasons.get(j) == "text" and (count := self._numbers_in(j))}
        firsts = {j: clean(self.columns[j][_filled(self.columns[j][:99]).argmax()]) for j in hidden}
        lists = [j for j in hidden if hidden[j] > len(chosen) and cells.BRACKETED.match(firsts[j])]
        # Lists of whole numbers may be tokens or tags.
        vectors = [j for j in chosen if self.columns[j].ndim > 1] + [j for j in lists if "." in firsts[j]]
        short = any(self.columns[j][0].size < len(chosen) - 1 for j in vectors if j in chosen)
        if len(vectors := vectors or lists) > 1 or short:
            titles = listing(map(self.title, dict.fromkeys(vectors + chosen)))
            raise InputError(f"{self.source} has vectors among the columns {titles}; choose with --features")
        cut = any(re.fullmatch(r"\[[^]]*", first) for first in firsts.values())  # a vector split into cells
        if not vectors and (cut or sum(hidden.values()) > len(chosen)):
            where = f"such as {max(firsts.values(), key=len)[:40]!r}, in {listing(map(self.title, hidden))}"
            raise InputError(f"{self.source} has numbers as text, {where}; mend them, or pass --features")
        if not vectors and not chosen:
            mend = "if that is not how it is laid out, pass --sep, --skip-rows or --encoding"
            raise InputError(f"{self.source} has no column of numbers: it has {self.contents()}; {mend}")
        return vectors or chosen

    def _numbers_in(self, j: int) -> int:
        """How many numbers most cells of a column of text hold."""
        texts = [clean(cell) for cell in self.columns[j][:99]] if self.columns[j].dtype == object else []
        return median_low([cells.count_numbers(text) for text in texts if not is_missing(text)] or [0])

    def _reason_to_leave_out(self, j: int) -> str | None:
        if (values := self.columns[j]).ndim > 1:
            return None
        if values.dtype.kind not in "biuf":
            if self.typed:
                return "text"
            sampled = _count_cells(values[:: 1 + len(values) // 10_000])
            present, numbers = sampled if sampled[0] else _count_cells(values)
            if 5 * numbers <= present:  # any more, and it is a damaged column of numbers
                return "text" if present else "empty"
        elif np.isnan(values[0]) and np.isnan(values).all():
            return "empty"
        if not self.names and j == 0 and len(self.columns) > 2 and _counts_rows(values) and values.min() <= 1:
            return "an index"
        if self.names and _INDEX_NAME.fullmatch(self.names[j]):
            ids, unnamed_first = to_numbers(values, self.decimal), j == 0 and not self.names[0]
            if (ids % 1 == 0).all() and (unnamed_first or len(np.unique(ids)) == len(ids)):
                return "an index"
        return None

    def _note_choice(self, chosen: list[int], reasons: dict[int, str]) -> None:
        unused = set(range(len(self.columns))) - set(chosen)
        others = [self.title(j) + f" ({reasons.get(j)})" * (j in reasons) for j in sorted(unused)]
        used = listing(map(self.title, chosen)) + f"; left out {listing(others, 40)}" * bool(others)
        self.notes.append(f"{self.source}: {len(self.rows):,} rows; used columns {used}")
        if len(chosen) > 1 and _counts_rows(self.columns[chosen[0]]):
            self.notes.append(f"column {self.title(chosen[0])} counts the rows; --features can leave it out")

    def _matrix(self, chosen: list[int]) -> np.ndarray:
        count = len(self.rows)
        blocks = [to_numbers(self.columns[j], self.decimal).reshape(count, -1) for j in chosen]
        dtype = np.result_type(*{block.dtype for block in blocks}) if self.typed else np.dtype(np.float64)
        width = sum(block.shape[1] for block in blocks)
        check_fits(self.source, count * width * dtype.itemsize)
        x = np.empty((count, width), dtype)

        def fill(rows: slice) -> bool:
            piece = np.concatenate([block[rows].T for block in blocks], dtype=dtype)
            x[rows] = piece.T
            return bool(np.isfinite(piece).all())

        with ThreadPoolExecutor(4) as pool:
            if all(pool.map(fill, chunks(count, _CACHED_ROWS))):
                return x
        finite = np.column_stack([np.isfinite(block).all(axis=1) for block in blocks])
        index, place = np.argwhere(~finite)[0]
        raise InputError(self._describe_fault(index, chosen[place]))

    def _describe_fault(self, index: int, j: int) -> str:
        cell, mend = clean(self.columns[j][index]), "mend it, or choose the columns with --features"
        if self.columns[j].ndim > 1:
            problem = "the vector has a missing or infinite value"
        elif not cell:
            problem = "the value is missing"
        else:
            problem = f"{cell[:40]!r} is not a {'finite ' * ('inf' in cell.lower())}number"
            if is_number(cell):
                mend = f"the decimal mark was taken to be {self.decimal!r}: mend the cell, or pass --decimal"
        if stray := not (self.typed or any(c.ndim > 1 or is_number(clean(c[index])) for c in self.columns)):
            mend = "the row has no numbers at all, so if it holds units or a note, remove it"
        if index == 0 and not self.typed and (stray or not self.names):
            mend += f"; if the data starts below this row, pass --skip-rows {self.rows[0]}"
        return f"{self.source}, row {self.rows[index]}, column {self.title(j)}: {problem}; {mend}"


def table_of(
    source: str, sample: list[Row], columns: list[np.ndarray], layout: Layout, decimal: str, reading: Reading
) -> Table:
    """The table in the `columns` below a header, without empty rows, or empty columns at its sides."""
    top, notes = (reading.skip_rows or 0) + 1, reading.notes
    above = sample[: layout.start - (layout.header is not None)]
    if titles := [i for i, row in enumerate(above) if any(row)]:
        text = " ".join(filter(None, sample[titles[0]]))
        span = f"rows {top + titles[0]} to" if len(titles) > 1 else "row"
        notes.append(f"{source}: passed over {span} {top + titles[-1]} above the table ({text[:40]!r})")
    keep = _filled(columns[0])
    for column in columns[1:]:
        keep = keep if keep.all() else keep | _filled(column)
    rows = np.flatnonzero(keep) + top + layout.start
    if gaps := len(keep) - len(rows):
        notes.append(f"{source}: passed over {gaps:,} empty row{'s' * (gaps > 1)}")
    for filled in filter(np.any, map(_filled, columns[layout.width :])):
        raise InputError(f"{source}, row {top + layout.start + filled.argmax()}: {TOO_LONG}")
    header = [name.removeprefix("# ") for name in layout.header or []] + [""] * len(columns)
    present = [j for j, c in enumerate(columns) if header[j] or _filled(c[:1]).any() or _filled(c).any()]
    kept = range(min(present, default=0), max(present, default=0) + 1)
    columns = [columns[j] if keep.all() else columns[j][keep] for j in kept]
    names = [header[j] for j in kept] if layout.header is not None else None
    return Table(source, columns, names, rows, notes, decimal, layout.doubtful_header)


def _counts_rows(values: np.ndarray) -> bool:
    """Whether these are consecutive numbers, in any order: the table may have been shuffled or sorted."""
    if values.ndim > 1 or values.dtype.kind not in "if" or len(values) < 10:
        return False
    spans_them = float(values.max()) - float(values.min()) == len(values) - 1  # spares most columns the sort
    return spans_them and bool((np.diff(np.sort(values)) == 1).all())


def _count_cells(values: np.ndarray) -> np.ndarray:
    """How many cells are not missing, and how many are numbers."""
    codes, distinct = distinct_cells(values)
    kinds = np.array([(not is_missing(text), is_number(text)) for text in map(clean, distinct)])
    return kinds[codes].sum(axis=0)


def _filled(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "biuf":
        return ~np.isnan(values)
    codes, distinct = distinct_cells(values)
    return np.array([bool(clean(cell)) for cell in distinct])[codes]
