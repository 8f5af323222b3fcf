"""Tables in a format of their own: word vectors, LIBSVM, ARFF, JSON Lines, Excel and Parquet."""

import io
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from xclust._cli.readers.base import InputError, Reading, check_fits, listing, require, unpacked_size
from xclust._cli.readers.bundle import Bundle, held
from xclust._cli.readers.cells import choose_decimal, clean, is_number, name_key
from xclust._cli.readers.layout import SAMPLE_ROWS, find_layout
from xclust._cli.readers.table import WORDS, DataTable, filled, table_of

_LIBSVM = re.compile(r"(\S+)(\s+qid:\d+)?(\s+\d+:[^\s:]+)*\s*")
_COUNTS = re.compile(r"(\d+)[ \t](\d+)\s*")
Sheet = dict[int, dict[int, object]]  # the cells that are not empty, by row and column


def is_libsvm(lines: list[str]) -> bool:
    """Whether each line is a class and then `index:value` cells. One such cell a line may be a time."""
    rows = [row for line in lines if (row := line.partition("#")[0].strip())]
    return all(map(_LIBSVM.fullmatch, rows)) and any(row.count(" ") and row.count(":") > 1 for row in rows)


def read_libsvm(lines: Iterable[str], path: Path, reading: Reading) -> Bundle:
    load = require("sklearn.datasets", "reading LIBSVM").load_svmlight_file
    x, classes = load(io.BytesIO("".join(lines).encode()), zero_based=True)
    first = int(x.indices.min(initial=1))
    arrays = {"X": held(x[:, first:]), "class": held(classes)}
    return Bundle(path, arrays, reading.notes, first, taken={"class": "each line's first cell"})


def vector_width(lines: list[str]) -> int:
    """The length of the vectors, if each line is another word and then numbers, or follows their counts."""
    rows = [line.rstrip(" \n").split(" ") for line in lines if line.strip()]
    counts = _COUNTS.fullmatch(lines[0]) if len(rows) > 1 else None
    if counts and len(rows[1]) + "".join(rows[1]).strip().count("\t") - 1 == int(counts[2]) > 1:
        return int(counts[2])
    words, lengths = [row[0] for row in rows], [len(row) - 1 for row in rows]
    numbers = all(re.fullmatch(r"[-+.\deE]*\d", cell) for row in rows for cell in row[-lengths[0] :])
    is_vocabulary = 2 * sum(map(is_number, words)) < len(set(words)) == len(words)
    fits = numbers and is_vocabulary and min(lengths) == lengths[0] > 1 and "." in "".join(rows[0][1:])
    return lengths[0] if fits and not re.search(r"[,;|\t]-?\d", words[0]) else 0


def read_word_vectors(lines: Iterable[str], path: Path, reading: Reading, width: int) -> DataTable:
    """word2vec, GloVe and fastText. A word may be any punctuation, and in GloVe may have spaces."""
    words, rows, counted = list[str](), list[int](), list[int]()

    def vectors() -> Iterator[str]:
        for row, line in enumerate(lines, (reading.skip_rows or 0) + 1):
            word, *values = line.replace("\t", " ").rstrip(" \n").rsplit(" ", width)
            if not rows and (counts := _COUNTS.fullmatch(line)):
                counted.append(int(counts[1]))
                reading.notes.append(f"{path}: passed over row {row}, which counts {counts[1]} words")
            elif len(values) == width and not re.search(r" -?\d+\.\d+$", word):
                words.append(word)
                rows.append(row)
                yield " ".join(values)
            elif line.strip():
                raise InputError(f"{path}, row {row}: it is not a word and {width} numbers, as others are")

    x = np.loadtxt(vectors(), comments=None, delimiter=" ", ndmin=2)
    if counted and counted[0] != len(words):
        state = "is cut short" if len(words) < counted[0] else "is too long"
        raise InputError(
            f"{path} {state}: its first row counts {counted[0]:,} vectors, but it has {len(words):,}; "
            "copy it again, or mend the count"
        )
    columns = [np.array(words, object), *x.T]
    return DataTable(str(path), columns, None, np.array(rows), reading.notes, taken={0: WORDS})


def read_arff(lines: Iterable[str], path: Path, reading: Reading) -> DataTable | Bundle:
    arff, scipy_sparse = (require(module, "reading ARFF") for module in ("arff", "scipy.sparse"))
    # The library would cut the fractions off an "integer", which Weka keeps, and knows no dates or tabs.
    head = r"""(?im)^[ \t]*@attribute\s+('.*?'|".*?"|[^\s{]+)\s*((integer|real|numeric)\b.*|date\b.*)?"""
    text = re.sub(r"(?im)^[ \t]*@relation\b.*", "@relation rows", "".join(lines))
    text = re.sub(head, lambda m: f"@attribute {m[1]} {'real' if m[3] else 'string' * bool(m[2])}", text)
    sparse = re.search(r"(?m)^\s*\{\s*\d+\s", text)
    saved = arff.loads(text, return_type=arff.LOD if sparse else arff.DENSE)
    data, (names, kinds) = saved["data"], zip(*saved["attributes"], strict=True)
    numeric = np.array([kind in ("NUMERIC", "REAL") for kind in kinds])
    if not sparse:
        columns = [np.array([row[j] for row in data], float if n else object) for j, n in enumerate(numeric)]
        rows, taken = (
            1 + np.arange(len(data)),
            dict.fromkeys(np.flatnonzero(~numeric).tolist(), "not numeric"),
        )
        return DataTable(str(path), columns, list(names), rows, reading.notes, typed=True, taken=taken)
    cells = np.array([(i, *c) for i, row in enumerate(data) for c in row.items() if numeric[c[0]]], float).T
    x = scipy_sparse.csr_array((cells[2], cells[:2].astype(int)), shape=(len(data), len(names)))
    # A nominal value that is left out is the first that was declared.
    texts = {names[j]: np.array([row.get(j, kinds[j][0]) for row in data]) for j in np.flatnonzero(~numeric)}
    return Bundle(path, {name: held(a) for name, a in (texts | {"X": x[:, numeric]}).items()}, reading.notes)


def read_json_lines(lines: Iterable[str], path: Path, reading: Reading) -> DataTable:
    records = {}
    for row, line in enumerate(lines, (reading.skip_rows or 0) + 1):
        try:
            if line.strip():
                records[row] = _flat(json.loads(line))
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, row {row}: {error.msg}; each line must be one JSON object") from None
    names = list(dict.fromkeys(name for record in records.values() for name in record))
    columns = [_json_column([record.get(name) for record in records.values()]) for name in names]
    return DataTable(str(path), columns, names, np.array(list(records)), reading.notes)


def _flat(value: object, name: str = "") -> dict[str, object]:
    """Nested objects as `outer.inner`."""
    if isinstance(value, dict):
        return {k: v for key in value for k, v in _flat(value[key], f"{name}.{key}".lstrip(".")).items()}
    return {name or "vector": value}


def _json_column(cells: list[Any]) -> np.ndarray:
    """Equally long vectors as a matrix, and other lists as their text, which is how a CSV file has them."""
    with suppress(ValueError):
        if isinstance(cells[0], list) and (x := np.array(cells)).ndim == 2 and x.size and x.dtype.kind == "f":
            return x
    return np.array([str(cell) if isinstance(cell, list) else cell for cell in cells], object)


def read_xlsx(path: Path, reading: Reading, wanted: str | None) -> tuple[DataTable, str | None]:
    """The table, and `wanted` unless it names a sheet: it may name a column of the only table."""
    openpyxl = require("openpyxl", "reading xlsx")
    unpacked_size(path)
    quiet = warnings.catch_warnings(action="ignore", category=UserWarning)  # about styles, which are not read
    with quiet, closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        sheets = {sheet.title: _filled_cells(sheet) for sheet in book.worksheets}
    column = None if name_key(wanted or "") in map(name_key, sheets) else wanted
    sheet = sheets[name := _choose_sheet(sheets, None if column else wanted, str(path))]
    source = f"{path}:{name}" if len(sheets) > 1 else str(path)
    corners = [(i + 1, max(row) + 1) for i, row in sheet.items()] or [(0, 0)]
    height, width = np.max(corners, axis=0)
    if height * width > 10**6 + 100 * sum(map(len, sheet.values())):
        i, j = max(corners, key=lambda corner: corner[0] * corner[1])
        limit = "is far from the others: the limit on empty cells is a million, and 100 for each filled one"
        raise InputError(f"{source}: cell {openpyxl.utils.get_column_letter(j)}{i} {limit}; delete it")
    grid = np.full((height, width), None)
    for i, row in sheet.items():
        grid[i, list(row)] = list(row.values())
    sample = [list(map(clean, row)) for row in grid[reading.skip_rows :][:SAMPLE_ROWS]]
    layout = find_layout(sample, source, reading)
    body = grid[reading.skip_rows :][layout.start :]
    texts = (clean(cell) for cell in body.flat if isinstance(cell, str))
    decimal = reading.decimal or choose_decimal(texts, source, dots_may_group=False)
    table = table_of(source, sample, list(body.T), layout, decimal, reading, in_place=True)
    if any(
        own and not filled(values).any()
        for own, values in zip(table.names or [], table.columns, strict=False)
    ):
        _check_formulas_have_values(openpyxl, path, name, sheet)
    return table, column


def _check_formulas_have_values(openpyxl: Any, path: Path, name: str, values: Sheet) -> None:
    """Libraries write formulas without computing them, and such a column would seem empty."""
    with (
        warnings.catch_warnings(action="ignore"),
        closing(openpyxl.load_workbook(path, read_only=True)) as book,
    ):
        for i, row in _filled_cells(book[name]).items():
            for j in row.keys() - values.get(i, {}).keys():
                if '""' not in str(row[j]):  # such a formula may well give an empty cell
                    cell = f"{openpyxl.utils.get_column_letter(j + 1)}{i + 1}"
                    mend = "open the workbook in a spreadsheet, and save it"
                    raise InputError(f"{path}: the formula in cell {cell} has no saved value; {mend}")


def _filled_cells(sheet: Any) -> Sheet:
    sheet.reset_dimensions()  # or every row is as long as the file claims
    rows = ((i, row) for i, row in enumerate(sheet.values) if row)
    return {i: own for i, row in rows if (own := {j: c for j, c in enumerate(row) if c not in (None, "")})}


def _choose_sheet(sheets: dict[str, Sheet], wanted: str | None, source: str) -> str:
    """The sheet that was asked for, or the only one with a table of numbers."""
    if wanted is not None:
        candidates = [name for name in sheets if name_key(name) == name_key(wanted)]
    else:
        tops = {name: [*sheet.values()][:SAMPLE_ROWS] for name, sheet in sheets.items() if sheet}
        counts = {n: sum(any(is_number(clean(c)) for c in row.values()) for row in tops[n]) for n in tops}
        least = min(3, max(counts.values(), default=0))  # notes may have a number or two
        candidates = [name for name in counts if counts[name] >= least] or list(sheets)[:1]
    if len(candidates) != 1:
        raise InputError(f"{source} has the sheets {listing(map(repr, sheets))}; name one as {source}:SHEET")
    return candidates[0]


def read_parquet(path: Path, reading: Reading) -> DataTable:
    with require("pyarrow.parquet", "reading Parquet").ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        pieces = [group.column(j) for group in groups for j in range(group.num_columns)]
        sizes = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "FIXED_LEN_BYTE_ARRAY": 2}
        check_fits(str(path), sum(piece.num_values * sizes.get(piece.physical_type, 8) for piece in pieces))
        table = file.read()
    names, rows = list(map(clean, table.column_names)), np.arange(1, table.num_rows + 1)
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    taken = {j: "an identifier" for j, name in enumerate(table.column_names) if name in index}
    return DataTable(str(path), [*map(_to_numpy, table)], names, rows, reading.notes, typed=True, taken=taken)


def _to_numpy(column: Any) -> np.ndarray:
    """Numbers with NaN for nulls, equally long vectors as a matrix, and anything else as text."""
    import pyarrow as pa
    import pyarrow.compute as pc

    numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    if isinstance(kind := column.type, pa.BaseExtensionType):
        return _to_numpy(pa.chunked_array([chunk.storage for chunk in column.chunks], kind.storage_type))
    if pa.types.is_dictionary(kind):
        return _to_numpy(column.cast(kind.value_type))
    if pa.types.is_decimal(kind):
        return column.cast(pa.string()).cast(pa.float64()).to_numpy()
    if any(test(kind) for test in numeric):
        return (column.cast(pa.float64(), safe=False) if column.null_count else column).to_numpy()
    if hasattr(kind, "value_field") and any(test(kind.value_type) for test in numeric):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        if lengths.any() and (lengths == lengths[0]).all():
            return _to_numpy(pc.list_flatten(column)).reshape(len(column), -1)
    return np.array([None if cell is None else str(cell) for cell in column.to_pylist()], dtype=object)
