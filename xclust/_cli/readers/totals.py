"""Rows that sum up other rows, and so are no data."""

import re
from collections.abc import Callable

import numpy as np

from xclust._cli.readers.base import InputError, Reading, listing
from xclust._cli.readers.cells import clean, is_number
from xclust._cli.readers.table import DataTable

_TOTAL = (
    r"(grand |sub-? ?)?totals?|totale|totaal|totaux|sums?|summe|somme|suma|soma|gesamt\w*|итого|合[计計]|总计"
)
_MIDDLE = r"overall|mean|average|avg|median|mittelwert"
_AMBIGUOUS = r"all|min(imum)?|max(imum)?|count|std|sd|st\.? ?dev"  # Max may be a person, and SD a state
_HAS_NAME = re.compile(rf"\b({_TOTAL}|{_MIDDLE}|{_AMBIGUOUS})\b", re.I)
_ROUNDING = 0.01  # a spreadsheet saves the digits that it shows
_STATISTICS = (np.sum, np.mean, np.median, np.min, np.max, len, np.std, lambda v: np.std(v, ddof=1))
_MOST_AT_THE_END = 8


def pass_over(table: DataTable, reading: Reading) -> None:
    """Remove the rows of `--skip-footer`, and those that both name and numbers show to be summaries."""
    if reading.skip_footer:
        count = len(table.rows)
        _remove(table, [], max(0, count - reading.skip_footer), "--skip-footer")
    if reading.skip_footer != 0:
        end = _end_of_data(table)
        _remove(table, _subtotals(table, end), end, "totals")


def _remove(table: DataTable, within: list[int], end: int, why: str) -> None:
    if rows := [*within, *range(end, len(table.rows))]:
        table.notes.append(f"{table.source}: passed over row {listing(table.rows[rows])} ({why})")
        table.footer += len(table.rows) - end
        table.remove_rows(rows)


def _name_of(table: DataTable, index: int) -> tuple[str, bool] | None:
    """The cell that may call a row a summary, and whether other rows have it too, as they would a class."""
    for values in (values for values in table.columns if values.dtype == object):
        if _HAS_NAME.search(text := clean(values[index])):
            return text, (values == values[index]).sum() > 1
    return None


def _is_named(name: str, pattern: str) -> bool:
    return re.fullmatch(rf"\W*({pattern})\W*", name, re.I) is not None


def _towers(value: float, others: np.ndarray) -> bool:
    return abs(float(value)) > 1.5 * float(np.abs(others[np.isfinite(others)].astype(float)).max(initial=0))


def _numbers(table: DataTable, index: int) -> list[np.ndarray]:
    """The columns that have a number in this row."""
    flat = (j for j, values in enumerate(table.columns) if values.ndim == 1)
    return [table.numbers(j).astype(float) for j in flat if is_number(clean(table.columns[j][index]))]


def _close(value: float, others: np.ndarray, statistics: tuple = (np.sum,)) -> bool:
    others = others[np.isfinite(others)]
    found = [statistic(others) for statistic in statistics] if len(others) > 1 else []
    return bool(np.isclose(value, found, rtol=_ROUNDING, atol=0).any())


def _end_of_data(table: DataTable) -> int:
    count = start = len(table.rows)
    if any(values.ndim > 1 for values in table.columns):
        return count
    while start > max(2, count - _MOST_AT_THE_END) and _name_of(table, start - 1):
        start -= 1
    subtotals = _subtotals(table, count) if start < count else []
    for index in range(start, count):
        name, is_class = _name_of(table, index) or ("", True)
        data = np.setdiff1d(np.arange(index), subtotals)
        columns = [(numbers[index], numbers[data]) for numbers in _numbers(table, index)]
        sums = [_towers(value, others) and _close(value, others) for value, others in columns]
        if index in subtotals or (sums and all(sums)):
            return index
        if is_class:
            continue
        summarises = all(_close(value, others, _STATISTICS) for value, others in columns)
        # A total stands out even if some of the rows that it counts have since been removed.
        if _is_named(name, _TOTAL) and (summarises or any(_towers(*column) for column in columns)):
            return index
        if _is_named(name, _MIDDLE) and summarises:
            return index
        if (
            any(sums)
            or _is_named(name, f"{_TOTAL}|{_MIDDLE}")
            or (_is_named(name, _AMBIGUOUS) and summarises)
        ):
            raise InputError(_either(table, index, f"is named {name!r}, and could be data or a summary"))
    return count


def _subtotals(table: DataTable, end: int) -> list[int]:
    """Rows named as totals in the first column of text, which sum the rows since the last such, or all."""
    names = next((values[:end] for values in table.columns if values.dtype == object), ())
    named = [i for i, cell in enumerate(names) if isinstance(cell, str) and "total" in cell[-9:].lower()]
    found: list[int] = []
    for index in named if 3 * len(named) <= end + 3 else ():  # any more, and it is a class
        since = slice(found[-1] + 1 if found else 0, index) if index else slice(1, end)
        columns = _numbers(table, index)
        if any(numbers[index] for numbers in columns) and all(_close(n[index], n[since]) for n in columns):
            found.append(index)
        elif not found:
            break
    return found


def refuse_unnamed(table: DataTable, x: np.ndarray) -> None:
    """Raise if the last row sums up the others in half of the features, or in some and averages the rest."""
    if len(x) < (5 if x.shape[1] > 1 else 10):
        return  # small numbers add up by chance
    # The first rows rule out most columns, and spare a pass over each.
    large = np.flatnonzero(
        np.abs(x[-1].astype(float)) / 1.5 > np.abs(np.nan_to_num(x[:-1][:100])).max(axis=0)
    )

    def holds(j: int, *statistics: Callable) -> bool:
        return _close(float(x[-1, j]), x[:-1, j].astype(float), statistics)

    sums, width = sum(holds(j, np.sum) and _towers(x[-1, j], x[:-1, j]) for j in large.tolist()), x.shape[1]
    if 2 * sums >= width or (sums and all(holds(j, np.sum, np.mean) for j in range(width))):
        raise InputError(_either(table, len(x) - 1, "is the sum of the others"))


def _either(table: DataTable, index: int, cause: str) -> str:
    footer = len(table.rows) - index + table.footer
    keep = "move it up" if table.footer else "pass --skip-footer 0"
    return (
        f"{table.source}: row {table.rows[index]} {cause}; if it is data, {keep}; "
        f"if it holds totals, remove it or pass --skip-footer {footer}"
    )
