"""Delimited text: CSV, TSV and columns set apart by spaces, plain or compressed."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, takewhile, tee
from pathlib import Path
from statistics import mode
from typing import Any, TextIO

from xclust._cli.readers.base import InputError, Reading
from xclust._cli.readers.cells import (
    BRACKETED,
    LEADING_ZEROS,
    choose_decimal,
    clean,
    is_missing,
    is_number,
    name_key,
)
from xclust._cli.readers.layout import SAMPLE_ROWS, Row, body_of, filled_width, find_layout
from xclust._cli.readers.table import TOO_LONG, DataTable, filled, table_of

_SPACES = " "
_ONE_COLUMN = "\x1f"  # a separator that no file has
_SEPARATORS = ("\t", ";", "|", ",", _SPACES)  # on a tie, the one least likely to be part of a cell
_COMMENT = re.compile(r"\s*(#|%+\s|%%|//)")
_STRAY = "a quote is opened and never closed in the row; close it, or if quotes are text, pass --no-quotes"


def read_delimited(file: TextIO, lines: list[str], path: Path, reading: Reading) -> DataTable:
    """`lines` are the first of `file`, after those that `--skip-rows` passes over."""
    import pandas as pd

    csv.field_size_limit(2**31 - 1)
    source, skipped = str(path), reading.skip_rows or 0
    quoting = csv.QUOTE_NONE if reading.no_quotes else csv.QUOTE_MINIMAL
    sep = reading.sep or _choose_separator(lines, quoting, source)
    rows, spans = _sample(lines, sep, quoting)
    if _comments(zip(rows, spans, strict=True), rows, sep):
        return _read_without_comments(file, rows, path, replace(reading, sep=sep), quoting)
    layout = find_layout(rows, source, reading, by_spaces=sep == _SPACES)
    body = rows[layout.start :]
    if reading.sep is None and sep == "," and reading.skip_rows is None and layout.width == 2:
        _check_commas_separate(rows[: layout.start], body, source)
    decimal = reading.decimal or choose_decimal(chain(*body), source, dots_may_group=sep == ";")
    as_text = {j for row in body for j, cell in enumerate(row) if LEADING_ZEROS.fullmatch(cell)}
    lead = min((j for row in body for j, cell in enumerate(row) if cell), default=0)
    for name in reading.copied:
        as_text |= {j for j, own in enumerate(layout.header or []) if name_key(own) == name_key(name)}
        as_text |= {lead + int(name) % (layout.width - lead)} if re.fullmatch(r"-?\d+", name) else set()

    above = skipped + sum(map(len, spans[: layout.start]))
    # Given a path, pandas parses on every core. Its count of lines is only safe to use for one plain header.
    by_path = (
        not skipped and above <= 1 and not isinstance(file, io.StringIO) and file.newlines in ("\n", "\r\n")
    )
    file.seek(0)
    for _ in range(above):
        file.readline()
    # One column to spare shows the rows that are too long, which pandas would sometimes cut short.
    width = max([layout.width, *map(len, body)]) + 1
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                path.absolute() if by_path else file,
                encoding=file.encoding,
                skiprows=above * by_path,
                sep=r"\s+" if sep == _SPACES else sep,
                quoting=quoting,
                decimal=decimal,
                names=range(width),
                dtype=dict.fromkeys(as_text, object) or None,  # an empty dict costs a copy
                skipinitialspace=any(f"{sep} " in line or line[0] == " " for line in lines),  # it is slower
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
            )
        columns = [frame[j].to_numpy() for j in range(width)]
    except pd.errors.ParserError:
        columns = []
    if not columns or (columns[0].dtype == object and any(map(_COMMENT.match, map(str, columns[0])))):
        file.seek(0)
        if _comments(_records(islice(file, skipped, None), sep, quoting), rows, sep):
            return _read_without_comments(file, rows, path, replace(reading, sep=sep), quoting)
    # A spreadsheet pads every row to the length of the longest, which may end in a note beside the table.
    padded = {len(row) for row in rows if any(row)} == {width - 1} and width - 1 > layout.width
    in_place = padded and any(filled(column).any() for column in columns[layout.width :])
    texts = ("".join(map(str, column)) for column in columns if column.dtype == object)
    has_breaks = len(spans) < sum(map(len, spans)) or any("\n" in t or "\r" in t for t in texts)
    if not columns or has_breaks or in_place:
        file.seek(0)
        records = enumerate(_records(islice(file, skipped, None), sep, quoting), skipped + 1)
        for number, (row, span) in records:
            if len(span) > 1 and _swallows_rows(row, span, sep):
                raise InputError(f"{source}, row {number}: {_STRAY}")
            if len(row) > width - in_place and number > skipped + layout.start:
                raise InputError(f"{source}, row {number}: {TOO_LONG}")
        if not columns:  # all that is left for pandas to refuse
            raise InputError(f"{source}, row {number}: {_STRAY}")
    if has_breaks:
        reading.notes.append(f"{source}: took the line breaks between quotes for part of their cells")
    return table_of(source, rows, columns, layout, decimal, reading, in_place=in_place)


def _comments(records: Iterable[tuple[Row, list[str]]], sample: list[Row], sep: str) -> set[int]:
    """The numbers of the lines that are comments within the table. A row that could be data is none."""
    body = body_of([row for row in sample if any(row) and not _COMMENT.match(row[0])]) or [[]]
    width, numbers = mode(map(len, body[::-1])), mode(sum(map(is_number, row)) for row in body[::-1])
    found, number, within = set(), 0, False
    for row, span in records:
        first = clean(row[0]) if row else ""
        if not _COMMENT.match(span[0]) or (first.startswith("#") and is_missing(first)):
            within |= len(row) == width and sum(map(bool, row)) > width // 2
        elif within or (sep == _SPACES and first.startswith("##")):  # above the table, `# a b` may be names
            cells = span[0].split() if sep == _SPACES else list(map(clean, row))
            valued = sum(is_number(cell) or is_missing(cell) for cell in cells)
            has_numbers = any(map(is_number, cells)) and valued >= numbers
            is_tag = not numbers and all(cells) and not re.match(r"\s*[#%/]+\s", span[0])
            if len(span) == 1 and not (len(cells) == width and (has_numbers or is_tag)):
                found.add(number)
        number += len(span)
    return found


def _read_without_comments(
    file: TextIO, sample: list[Row], path: Path, reading: Reading, quoting: Any
) -> DataTable:
    """Read a copy whose comments are empty rows. pandas' own option would also cut cells such as `C#`."""
    skipped, sep = reading.skip_rows or 0, reading.sep or ""
    file.seek(0)
    lines = file.readlines()
    comments = _comments(_records(lines[skipped:], sep, quoting), sample, sep)
    lines = ["\n" if number in comments else line for number, line in enumerate(lines, -skipped)]
    reading.notes.append(f"{path}: took {len(comments):,} of its lines for comments, and so for empty rows")
    top = lines[skipped : skipped + len(comments) + 100 * SAMPLE_ROWS]
    return read_delimited(io.StringIO("".join(lines)), top, path, reading)


def _records(lines: Iterable[str], sep: str, quoting: Any) -> Iterator[tuple[Row, list[str]]]:
    """Each row, and the lines that it spans: a quoted cell can have several."""
    (parsed, raw), done = tee(lines), 0
    if sep == _SPACES:
        parsed = (line.replace("\t", " ").strip().removeprefix("# ") for line in parsed)
    for row in (reader := csv.reader(parsed, delimiter=sep, skipinitialspace=True, quoting=quoting)):
        yield row, list(islice(raw, reader.line_num - done))
        done = reader.line_num


def _sample(lines: list[str], sep: str, quoting: Any) -> tuple[list[Row], list[list[str]]]:
    """Enough rows to show the layout, beyond any empty ones and comments at the top, and their lines."""
    comments = len(list(takewhile(lambda line: line.strip()[:1] in "#%", lines)))
    records = list(islice(_records(lines, sep, quoting), comments + SAMPLE_ROWS))
    return [list(map(clean, row)) for row, _ in records], [span for _, span in records]


def _swallows_rows(row: Row, span: list[str], sep: str) -> bool:
    """Whether most of the lines of one row would be such rows themselves, if quotes were plain text."""
    numbers, lines = (
        sum(map(is_number, row)),
        [line.split(sep.strip(_SPACES) or None) for line in span[:99] if line.strip()],
    )
    whole = [cells for cells in lines if len(cells) >= len(row) and any(map(is_number, cells))]
    alike = sum(sum(is_number(c) or is_missing(c.strip()) for c in cells) >= numbers for cells in whole)
    return alike >= max(2, len(lines) / 2) and not any(map(BRACKETED.match, row))


def _choose_separator(lines: list[str], quoting: Any, source: str) -> str:
    """The separator that splits most rows and leaves the greatest share of cells as numbers."""
    lines = [line for line in lines if not re.match(r"#+ ", line)] or lines
    tabs = [line for line in lines if "\t" in line.strip()]
    doubled = any("\t\t" in line.strip() for line in tabs)
    if doubled and len({line.count("\t") for line in tabs}) > 1 == len({len(line.split()) for line in tabs}):
        return _SPACES  # lined up with extra tabs: as many values in each row, but not as many tabs
    lines = re.sub(r"\[[^][]*\]", "0", "".join(lines)).split("\n")  # a vector counts as one number
    shares, named = {}, False
    for sep in _SEPARATORS:
        rows = [row for row in _sample(lines, sep, quoting)[0] if any(row)]
        body = body_of(rows)[-20:]
        if not body or (width := mode(map(len, body[::-1]))) < 2:
            continue
        cells = [cell for row in body for cell in row if cell]
        numbers = sum(is_number(cell) and " " not in cell and not cell.endswith(",") for cell in cells)
        # Spaces are also found inside cells, as in "cluster 7", or below a header of another separator.
        enough = numbers >= (2 if ".csv" in source.lower() else 1) * len(body)
        if sep != _SPACES or (enough and (not named or len(rows[0]) == width)):
            shares[sep] = numbers / len(cells)
        named |= len(rows[0]) == width and all(cell[:1].isalpha() for cell in rows[0][1:])
    return max(shares, key=shares.__getitem__, default=_ONE_COLUMN)


def _check_commas_separate(above: list[Row], body: list[Row], source: str) -> None:
    """One name above rows like 5,1 may head a single column with decimal commas."""
    widths, lines = [filled_width(row) for row in above if any(row)], [",".join(r) for r in body if any(r)]
    if widths[-1:] == [1] and lines and all(re.fullmatch(r"-?\d+(,\d+)?", line) for line in lines):
        mend = "for one, pass --sep ';' --decimal , and for two, pass --sep ,"
        raise InputError(f"{source}: {lines[0]!r} could be one number or two; {mend}")
