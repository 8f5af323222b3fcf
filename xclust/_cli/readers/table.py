"""A table in memory, and the choice of its feature and label columns."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from xclust._backends import chunks
from xclust._cli.readers.base import Features, InputError, Origin, check_fits, listing
from xclust._cli.readers.cells import (
    clean,
    distinct_cells,
    is_missing,
    is_number,
    name_key,
    to_labels,
    to_numbers,
)
from xclust._cli.readers.layout import Layout

_CACHED_ROWS = 4000  # a power of two would put every column in the same cache sets
_INDEX_NAME = re.compile(r"|unnamed: \d+|#|(.*[ _.])?(id|idx|index)|row|no\.?|nr\.?|__index_level_\d+__")


@dataclass
class Table:
    """Columns of equal length. Only Parquet has 2-D ones, which hold a vector a row."""

    source: str
    columns: list[np.ndarray]
    names: list[str] | None
    rows: np.ndarray  # each row's number as an editor or a spreadsheet shows it
    notes: list[str]
    decimal: str = "."
    doubtful_header: bool = False
    typed: bool = False  # the file declares its columns' types, so text is never a number
    taken: dict[int, str] = field(default_factory=dict)  # columns that are not features, and why

    @classmethod
    def from_cells(
        cls,
        source: str,
        columns: list[np.ndarray],
        layout: Layout,
        first_row: int,
        decimal: str,
        notes: list[str],
    ) -> "Table":
        """The table in the cells below a header, without empty rows, or empty columns at its sides."""
        keep = _filled(columns[0])
        for column in columns[1:]:
            if not keep.all():
                keep |= _filled(column)
        if not keep.any():
            raise InputError(f"{source} has no rows of data")
        rows = np.flatnonzero(keep) + first_row
        if gaps := int(rows[-1] - rows[0]) + 1 - len(rows):
            notes.append(f"{source}: passed over {gaps:,} empty row{'s' * (gaps > 1)}")
        header = [name.removeprefix("# ") for name in layout.header or []]
        header += [""] * (len(columns) - len(header))
        for j in range(layout.width, len(columns)):
            if (filled := _filled(columns[j])).any():
                raise InputError(
                    f"{source}, row {first_row + filled.argmax()}: it has more cells than others; "
                    "quote the cells that hold the separator, or pass --sep or --skip-rows"
                )
        present = [
            j
            for j, column in enumerate(columns)
            if header[j] or _filled(column[:1]).any() or _filled(column).any()
        ]
        kept = range(present[0], present[-1] + 1)
        columns = [columns[j] if keep.all() else columns[j][keep] for j in kept]
        names = [header[j] for j in kept] if layout.header is not None else None
        return cls(source, columns, names, rows, notes, decimal, layout.doubtful_header)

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
                raise InputError(
                    f"{self.source} has {len(found)} columns {name!r}; give a position: {listing(found)}"
                )
            if found:
                return found[0]
        width = len(self.columns)
        return int(name) % width if re.fullmatch(r"-?\d+", name) and -width <= int(name) < width else None

    def _get(self, name: str) -> int:
        if (j := self.find(name)) is None:
            raise InputError(f"{self.source} has no column {name!r}; it has {self.contents()}")
        return j

    def claim(self, name: str) -> bool:
        """Whether there is such a column. If so it holds labels, and will not be taken for a feature."""
        if (j := self.find(name)) is not None:
            self.taken[j] = "labels"
        return j is not None

    def labels(self, name: str | None = None, count: int | None = None) -> np.ndarray:
        """The named column, or the only one that can be labels. `count` settles a doubtful header."""
        j = self._only_labels() if name is None else self._get(name)
        values, rows = self.columns[j], self.rows
        if values.ndim > 1:
            raise InputError(f"{self.source}, column {self.title(j)} holds vectors, which are not labels")
        if self.names and self.doubtful_header and name is None:
            if count == len(rows) + 1:
                values, rows = np.array([self.names[j], *values], object), np.append(rows[0] - 1, rows)
            elif count is None:
                self.notes.append(
                    f"{self.source}: took {self.title(j)} for a header; --skip-rows 0 reads it as a label"
                )
        elif self.names is None and count == len(rows) - 1 and len(self.columns) == 1 and values[0] == 0:
            raise InputError(
                f"{self.source} has one label too many, and its first row, 0, may be the header that pandas "
                "writes for a column without a name; name the column, or remove that row"
            )
        elif self.names is None and values.dtype == object and len(self.columns) > 1:
            numbers = [is_number(clean(cell)) for cell in values[:100]]
            if len(numbers) > 9 and not numbers[0] and all(numbers[1:]) and clean(values[0]):
                raise InputError(
                    f"{self.source}, row {rows[0]}: {values[0]!r} is the only text among the labels; if the "
                    f"row is a header, pass --skip-rows {rows[0]}"
                )
        return to_labels(values, f"{self.source}, column {self.title(j)}", rows)

    def _only_labels(self) -> int:
        candidates = list(range(len(self.columns)))
        if len(candidates) > 1:
            candidates = [j for j in candidates if self._may_be_labels(j)]
            if len(candidates) != 1:
                raise InputError(
                    f"{self.source} has {self.contents()}; name the labels as {self.source}:COLUMN"
                )
            self.notes.append(f"{self.source}: took the labels from column {self.title(candidates[0])}")
        return candidates[0]

    def _may_be_labels(self, j: int) -> bool:
        reason = self._reason_to_leave_out(j)
        if reason or self.columns[j].ndim > 1:
            return reason == "text"
        return not (to_numbers(self.columns[j], self.decimal).astype(np.float64) % 1 > 0).any()

    def features(self, names: str | None = None, like: Origin | None = None) -> Features:
        """The named columns, or those that a model was fitted on, or else all that hold measurements."""
        reasons = dict(self.taken)
        if names is not None:
            whole = self.find(names) is not None  # a name may have a comma in it
            chosen = [self._get(name.strip()) for name in ([names] if whole else names.split(","))]
            if twice := [j for j in chosen if chosen.count(j) > 1 or self.taken.get(j) == "labels"]:
                raise InputError(f"column {self.title(twice[0])} is named twice in --features and --labels")
        elif like and like.names and self.names and self.names != [str(j) for j in range(len(self.names))]:
            chosen = self._model_columns(like)
        elif like and like.positions and like.width == len(self.columns) and not (like.names or self.names):
            chosen = like.positions
        else:
            chosen = self._measurements(reasons)
        self._note_choice(chosen, reasons)
        own_names = [self.names[j] for j in chosen] if self.names else None
        origin = Origin(own_names, chosen, len(self.columns))
        if any(self.columns[j].ndim > 1 for j in chosen):
            origin = replace(origin, names=None, positions=None, array=",".join(own_names or []))
        spare = [j for j, column in enumerate(self.columns) if column.dtype == object and j not in self.taken]
        texts = {self.title(j): self.columns[j].view for j in spare if j not in chosen}
        x = self._matrix(chosen)
        if (
            len(x) > 9
            and x[-1].all()
            and all(np.isclose(v[-1], v[:-1].sum(dtype=float), atol=0) for v in x.T)
        ):
            self.notes.append(f"row {self.rows[-1]} is the sum of the others; if it holds totals, remove it")
        return Features(x, origin, texts=texts)

    def _model_columns(self, like: Origin) -> list[int]:
        wanted, own = like.names or [], self.names or []
        if like.positions and like.width == len(own) and [own[j] for j in like.positions] == wanted:
            return like.positions  # also serves names that are repeated or empty
        keys = {name_key(name) for name in own}
        if absent := [name for name in wanted if name_key(name) not in keys]:
            raise InputError(
                f"{self.source} lacks the model's column {listing(map(repr, absent))}; it has "
                f"{self.contents()}. Rename them, or list them in the model's order with --features"
            )
        return [self._get(name) for name in wanted]

    def _measurements(self, reasons: dict[int, str]) -> list[int]:
        free = [j for j in range(len(self.columns)) if j not in reasons]
        if vectors := [j for j in free if self.columns[j].ndim > 1]:
            if len(vectors) > 1:
                titles = listing(map(self.title, vectors))
                raise InputError(f"{self.source} has vectors in the columns {titles}; choose with --features")
            return vectors
        reasons |= {j: reason for j in free if (reason := self._reason_to_leave_out(j))}
        if chosen := [j for j in free if j not in reasons]:
            return chosen
        raise InputError(
            f"{self.source} has no column of numbers to cluster: it has {self.contents()}; if that is "
            "not how it is laid out, pass --sep, --skip-rows or --encoding"
        )

    def _reason_to_leave_out(self, j: int) -> str | None:
        values = self.columns[j]
        if values.ndim > 1:
            return None
        if values.dtype.kind not in "biuf":
            if self.typed:
                return "text"
            present, numbers = _count_cells(values[:: 1 + len(values) // 10_000])
            if not present:
                present, numbers = _count_cells(values)
            if 5 * numbers <= present:  # any more, and it is a damaged column of numbers
                return "text" if present else "empty"
        elif np.isnan(values[0]) and np.isnan(values).all():
            return "empty"
        if not self.names and j == 0 and len(self.columns) > 2 and _counts_rows(values) and values.min() <= 1:
            return "an index"
        if self.names and _INDEX_NAME.fullmatch(name_key(self.names[j])):
            ids = to_numbers(values, self.decimal)
            unnamed_first = j == 0 and not self.names[0]
            if (ids % 1 == 0).all() and (unnamed_first or len(np.unique(ids)) == len(ids)):
                return "an index"
        return None

    def _note_choice(self, chosen: list[int], reasons: dict[int, str]) -> None:
        used = set(chosen)
        others = [
            self.title(j) + (f" ({reasons[j]})" if j in reasons else "")
            for j in range(len(self.columns))
            if j not in used
        ]
        self.notes.append(
            f"{self.source}: {len(self.rows):,} rows; used columns {listing(map(self.title, chosen))}"
            + (f"; left out {listing(others, 40)}" if others else "")
        )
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
        faults = [
            (int(np.isfinite(block).all(axis=1).argmin()), j)
            for j, block in zip(chosen, blocks, strict=True)
            if not np.isfinite(block).all()
        ]
        raise InputError(self._describe_fault(*min(faults)))

    def _describe_fault(self, index: int, j: int) -> str:
        cell = clean(self.columns[j][index])
        mend = "mend it, or choose the columns with --features"
        if self.columns[j].ndim > 1:
            problem = "the vector has a missing or infinite value"
        elif not cell:
            problem = "the value is missing"
        else:
            problem = f"{cell[:40]!r} is not a {'finite ' * ('inf' in cell.lower())}number"
            if is_number(cell):
                mend = f"the decimal mark was taken to be {self.decimal!r}: mend the cell, or pass --decimal"
        stray = not self.typed and not any(is_number(clean(column[index])) for column in self.columns)
        if stray:
            mend = "the row has no numbers at all, so if it holds units or a note, remove it"
        if index == 0 and not self.typed and (stray or not self.names):
            mend += f"; if the data starts below this row, pass --skip-rows {self.rows[0]}"
        return f"{self.source}, row {self.rows[index]}, column {self.title(j)}: {problem}; {mend}"


def _counts_rows(values: np.ndarray) -> bool:
    """Whether these are consecutive numbers, in any order: the table may have been shuffled or sorted."""
    return (
        values.ndim == 1
        and values.dtype.kind in "if"
        and len(values) > 9
        and float(values.max()) - float(values.min()) == len(values) - 1  # spares most columns the sort
        and bool((np.diff(np.sort(values)) == 1).all())
    )


def _count_cells(values: np.ndarray) -> tuple[int, int]:
    """How many cells are not missing, and how many are numbers."""
    codes, distinct = distinct_cells(values)
    kinds = np.array([(not is_missing(text), is_number(text)) for text in map(clean, distinct)])
    present, numbers = kinds[codes].sum(axis=0)
    return present, numbers


def _filled(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "biuf":
        return ~np.isnan(values)
    codes, distinct = distinct_cells(values)
    return np.array([bool(clean(cell)) for cell in distinct])[codes]
