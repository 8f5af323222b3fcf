"""Telling a table's title, header and data apart, from its first rows."""

from dataclasses import dataclass
from statistics import mode

import numpy as np

from xclust._cli.readers.base import InputError, Reading, listing
from xclust._cli.readers.cells import is_missing, is_number, parse_number

SAMPLE_ROWS = 100
QUOTE_THEM = "quote the cells that hold the separator"
Row = list[str]


@dataclass(frozen=True)
class Layout:
    start: int  # the index of the first row of data
    header: Row | None
    width: int
    doubtful_header: bool = False  # no column has numbers, so the header may be data


def filled_width(row: Row) -> int:
    """The number of cells up to the last that is not empty."""
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def body_of(rows: list[Row]) -> list[Row]:
    """The later rows of a sample, which are past any title."""
    return rows[len(rows) // 2 :][-SAMPLE_ROWS // 2 :]


def find_layout(rows: list[Row], source: str, reading: Reading, *, by_spaces: bool = False) -> Layout:
    """Where the data starts in `rows`, which follow those that `--skip-rows` passed over.

    A row that might be data is never taken for a title: it stays, and its cells are then refused by name.
    """
    if not (filled := {index: row for index, row in enumerate(rows) if any(row)}):
        skipped = " after those that --skip-rows passes over" if reading.skip_rows else ""
        raise InputError(f"{source} is empty: it has no rows{skipped}")
    body = body_of(list(filled.values()))
    width = mode(map(filled_width, body[::-1]))  # on a tie the last, since titles come first
    table = {index: row + [""] * (width - len(row)) for index, row in filled.items()}
    body = body_of(list(table.values()))
    used = [j for j in range(width) if 2 * sum(bool(row[j]) for row in body) > len(body)]
    present = {j: [row[j] for row in body if not is_missing(row[j])] for j in used}
    if not (numeric := [j for j in used if 2 * sum(map(is_number, present[j])) >= len(present[j]) > 0]):
        return _text_layout(table, used, width, reading)

    if table[top := min(table)][:width] == ["", *map(str, range(width - 1))]:
        return Layout(top + 1, table[top], width)  # pandas' index, beside columns without names

    texts = [row[1:] for row in table.values()]
    if numeric == [0] and not table[top][0] and all(texts[0][: width - 1]) and texts.count(texts[0]) == 1:
        return Layout(top + 1, table[top], width)  # pandas' index, beside columns of text
    if levels := _levels_of_names(table, numeric, width):
        return levels

    def is_data(row: Row) -> bool:
        return 2 * sum(is_number(row[j]) for j in numeric) > len(numeric)

    def names_columns(row: Row) -> bool:
        if by_spaces and filled_width(row) not in (width, width - 1):
            return False  # the words of a title
        texts = ((j, own[j]) for own in table.values() if own is not row for j in used if j not in numeric)
        is_damaged = filled_width(row) > width or any(row[j] == text for j, text in texts)
        if is_damaged and any(is_number(row[j]) for j in numeric):
            return False  # data: it has too many cells, or its text is found in other rows
        words = sum(not is_missing(row[j]) and not is_number(row[j]) for j in numeric)
        return 2 * words >= len(numeric) and sum(not row[j] for j in used[1:]) <= (len(used) - 1) // 4

    def may_be_data(index: int) -> bool:
        row = table[index]
        valued = [is_number(row[j]) or (bool(row[j]) and is_missing(row[j])) for j in numeric]
        if by_spaces:
            has_gap = filled_width(row) == width - 1 and any("." in cell and is_number(cell) for cell in row)
            is_filled = valued[0] or (any(valued) and bool(row[width - 1]))
            return not row[0].startswith(("#", "%")) and (has_gap or is_filled)
        in_a_title = 1 if index + 1 == first else len(used) // 2 + 1
        return any(valued) or bool(row[width - 1]) or sum(map(bool, row)) > in_a_title

    first = next((index for index, row in table.items() if is_data(row)), len(rows))
    above = [index for index in table if index < first]
    if headers := [index for index in above if names_columns(table[index])]:
        row_names = {row[0] for row in body if row[0].isdigit() or not is_number(row[0])}
        header = filled[at := _choose_header(headers, table, source, reading)]
        if len(header) == width - 1 > 1 and len(row_names) == len(body):
            header = ["", *header]  # R writes no name above its row names
        return Layout(at + 1, header, max(width, filled_width(header)))
    if first in table and reading.skip_rows is None and _numbers_are_names(first, table, numeric, source):
        return Layout(first + 1, table[first], width)
    start = next((index for index in above if may_be_data(index)), first)
    if start < first and 1 < filled_width(table[start]) < width and not any(map(is_number, table[start])):
        row, names = start + 1 + (reading.skip_rows or 0), filled_width(table[start])
        problem = f"it has {names} names, but the rows below have {width} cells"
        raise InputError(f"{source}, row {row}: {problem}; {QUOTE_THEM}, or pass --skip-rows {row}")
    return Layout(start, None, width)


def _levels_of_names(table: dict[int, Row], numeric: list[int], width: int) -> Layout | None:
    """The header that pandas writes for a MultiIndex: a row for each level, and often one for the index."""
    top, named = min(table), [j for j in numeric if j]
    below = (i for i in range(top + 1, top + 4) if i in table and i - 1 in table)
    last = next(
        (i for i in below if named and not any(is_number(c) or is_missing(c) for c in table[i][1:width])),
        None,
    )
    if last is None or not all(i in table and table[i][1] for i in range(top, last)):
        return None
    groups = [_merged(table[i][1:width]) for i in range(top, last)]
    index_row = table.get(last + 1, [""])
    has_index_row = not any(index_row[1:])
    names, start = table[last][1:width], last + 1 + has_index_row
    first, index = table[last][0], [row[0] for i, row in table.items() if i >= start]
    has_index = index[:1] == ["0"] or (has_index_row and bool(index_row[0]))
    are_groups = all(len(set(row)) < len(row) for row in groups) and (has_index_row or not table[top][0])
    if not (has_index or are_groups):
        return None
    if len(set(names)) < len(names):
        names = [" ".join(levels) for levels in zip(*groups, names, strict=True)]
    if first and all(map(str.isdecimal, index)) and len(set(index)) == len(index):
        first += " index"  # the cell names a level, and what lies below it is the index
    return Layout(start, [(has_index_row and index_row[0]) or first, *names], width)


def _merged(row: Row) -> Row:
    """A workbook merges the cells of a group, which leaves all but the first empty."""
    cells: Row = []
    for cell in row:
        cells.append(cell or (cells[-1] if cells else ""))
    return cells


def _text_layout(table: dict[int, Row], used: list[int], width: int, reading: Reading) -> Layout:
    """Without numbers, a first row none of whose cells comes again is likely to be a header."""

    def is_title(index: int) -> bool:
        row = table[index]
        stands_apart = index + 1 not in table and index + 2 in table and index + 3 in table
        alone = sum(row == other for other in table.values()) == 1
        is_remark = row[0].startswith(("# ", "sep="))
        return not all(row[j] for j in used) or (alone and (stands_apart or is_remark))

    first = next((index for index in table if not is_title(index)), min(table))
    rest = [row for index, row in table.items() if index > first]
    if reading.skip_rows is not None or any(row[j] == table[first][j] for row in rest for j in used):
        return Layout(min(table) if reading.skip_rows is not None else first, None, width)
    return Layout(first + 1, table[first], width, doubtful_header=True)


def _choose_header(headers: list[int], table: dict[int, Row], source: str, reading: Reading) -> int:
    if (last := headers[-1]) - 1 not in headers:
        return last
    upper, lower = ([cell for cell in table[index] if cell] for index in (last - 1, last))
    if upper[0].startswith("#") or len(set(upper)) < len(set(lower)) == len(lower):
        return last  # below a comment, or the names of groups of columns
    row = last + 1 + (reading.skip_rows or 0)
    mend = f"if the second is units, pass --skip-rows {row}; if it is the names, pass --skip-rows {row - 1}"
    raise InputError(f"{source}: rows {row - 1} and {row} both look like names ({listing(lower, 4)}); {mend}")


def _evenly_rising(cells: Row) -> bool:
    steps = np.diff([parse_number(cell.replace(",", "."), ".") or 0.0 for cell in cells])
    return bool(np.ptp(steps) < 1e-6 * steps.min())


def _numbers_are_names(first: int, table: dict[int, Row], numeric: list[int], source: str) -> bool:
    """Whether a first row of numbers is a header: 0, 1, 2 as pandas writes them, years or wavelengths."""
    row, rest = table[first], [row for index, row in table.items() if index > first]
    cells = [row[j] for j in numeric if is_number(row[j])]
    if len(cells) < 2 or not rest or not _evenly_rising(cells):
        return False
    counts_from_zero = cells == [str(index) for index in range(len(cells))]
    whole = all(cell.isdecimal() for cell in cells)
    unlike_rest = whole and not any(all(other[j].lstrip("-").isdecimal() for j in numeric) for other in rest)
    if counts_from_zero and (len(cells) < len(numeric) or len(cells) >= (3 if unlike_rest else 8)):
        return True
    are_years = whole and int(cells[0]) >= 1800 and int(cells[-1]) <= 2200
    has_name = any(cell and not is_number(cell) and all(cell not in other for other in rest) for cell in row)
    is_alone = not _evenly_rising([rest[0][j] for j in numeric])
    is_scale = len(cells) > 2 and (unlike_rest or (is_alone and (has_name or len(cells) > 5)))
    if counts_from_zero or are_years or is_scale:
        mend = f"if it is data, pass --skip-rows {first}; if it is names, pass --skip-rows {first + 1}"
        raise InputError(f"{source}: row {first + 1} ({listing(cells, 5)}) could be names or data; {mend}")
    return False
