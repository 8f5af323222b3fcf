"""Rows that sum up other rows, and so are no data."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np

from xclust._cli.readers.base import InputError, Reading, listing
from xclust._cli.readers.cells import clean, is_number
from xclust._cli.readers.table import DataTable

_TOTAL = (
    r"(grand |sub-? ?)?totals?|totale|totaal|totaux|sums?|summe|somme|suma|soma|gesamt\w*|итого|合[计計]|总计"
)
_STEMS = ("tota", "sum", "som", "gesamt", "итого", "合", "总")  # each name of a total has one
_MIDDLE = r"overall|mean|average|avg|median|mittelwert"
_AMBIGUOUS = r"all|min(imum)?|max(imum)?|count|std|sd|st\.? ?dev"  # Max may be a person, and SD a state
_HAS_NAME = re.compile(rf"\b({_TOTAL}|{_MIDDLE}|{_AMBIGUOUS})\b", re.I)
_ROUNDING = 0.01  # a spreadsheet saves the digits that it shows
_STATISTICS = (np.sum, np.mean, np.median, np.min, np.max, len, np.std, lambda v: np.std(v, ddof=1))
_MOST_AT_THE_END = 8
_LONGEST_NAME = 60  # characters; a sentence may well speak of a total


def pass_over(table: DataTable, reading: Reading) -> None:
    """Remove the rows of `--skip-footer`, and those that both name and numbers show to be summaries."""
    if reading.skip_footer:
        count = len(table.rows)
        _remove(table, [], max(0, count - reading.skip_footer), "--skip-footer")
    if reading.skip_footer != 0:
        end = _end_of_data(table, reading)
        _remove(table, _subtotals(table, end), end, "totals")
        if reading.totals != "keep" and (rows := _towering(table)):
            _settle(
                table, rows, "is named as a total and towers over the others, but is not their sum", reading
            )


def _settle(table: DataTable, rows: list[int], cause: str, reading: Reading) -> None:
    """Remove rows that may be totals if `--totals drop` says so, and else refuse them."""
    if reading.totals != "drop":
        raise InputError(_either(table, rows, cause))
    _remove(table, rows, len(table.rows), "--totals drop")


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


def _end_of_data(table: DataTable, reading: Reading) -> int:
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
        if reading.totals != "keep" and (
            any(sums)
            or _is_named(name, f"{_TOTAL}|{_MIDDLE}")
            or (_is_named(name, _AMBIGUOUS) and summarises)
        ):
            if reading.totals == "drop":
                return index
            cause = f"is named {name!r}, and could be data or a summary"
            raise InputError(_either(table, [index], cause, ends_data=True))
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


def _named_totals(table: DataTable) -> dict[int, str]:
    """The rows that have the word for a total in a short cell of any column, and that cell."""
    found: dict[int, str] = {}
    for values in (values for values in table.columns if values.dtype == object and values.ndim == 1):
        texts = [cell if isinstance(cell, str) and len(cell) <= _LONGEST_NAME else "" for cell in values]
        joined = " ".join(texts).lower()  # one quick search clears most columns
        stems = [stem for stem in _STEMS if stem in joined]
        likely = {i for stem in stems for i, text in enumerate(texts) if stem in text.lower()}
        named = {i: clean(texts[i]) for i in likely if re.search(rf"\b({_TOTAL})\b", texts[i], re.I)}
        found |= named if 3 * len(named) <= len(values) + 3 else {}  # any more, and it is a class
    return dict(sorted(found.items()))


def _towering(table: DataTable) -> list[int]:
    """Rows anywhere that are named as totals, and are far above all others or near the sum of their group."""
    if not (named := _named_totals(table)):
        return []
    flat = (j for j, values in enumerate(table.columns) if values.ndim == 1)
    numeric = (j for j in flat if any(is_number(clean(cell)) for cell in table.columns[j][:99]))
    sizes = np.abs(np.array([table.numbers(j) for j in numeric], float).reshape(-1, len(table.rows)).T)
    data = np.nan_to_num(sizes, posinf=0)
    data[list(named)] = 0
    peaks, found, start = np.maximum.accumulate(data), [], 0
    for index, name in named.items():
        # The few rows below a total, such as a target, may be as large as it is.
        near_end = index >= max(len(data) - _MOST_AT_THE_END, len(data) // 2, 2)
        row, group, start = sizes[index], data[start:index], index + 1
        peak, half = peaks[index if near_end else -1], max(1, np.isfinite(row).sum() / 2)
        if not re.search(rf"\b({_TOTAL})\W*$", name, re.I):  # Total North, but also Total Recall
            found += [index] * bool((row > 1.5 * peaks[-1]).sum() >= half)
            continue
        sums_group = (row > 1.5 * group.max(axis=0, initial=0)) & (row < 2 * group.sum(axis=0))
        found += [index] * bool((row > 1.5 * peak).any() or (len(group) > 2 and sums_group.sum() >= half))
    return found


def without_unnamed(table: DataTable, x: np.ndarray, reading: Reading) -> np.ndarray:
    """The features `x`, once a row that sums up the others under any name is settled."""
    if reading.skip_footer == 0 or reading.totals == "keep" or len(x) < (5 if x.shape[1] > 1 else 10):
        return x  # few numbers add up by chance
    # A sum among its terms is half of its column. Away from the ends, one such column may be chance.
    with np.errstate(all="ignore"):
        halves = np.isclose(2.0 * x.max(axis=0), x.sum(axis=0, dtype=float), rtol=_ROUNDING, atol=0)
    peaks = Counter(int(x[:, j].argmax()) for j in np.flatnonzero(halves))
    for index in (len(x) - 1, 0, *(index for index, count in peaks.most_common(1) if count > 1)):
        if _sums_up(x, index):
            _settle(table, [index], "is the sum of the others", reading)
            table.incomplete = None if table.incomplete is None else np.delete(table.incomplete, index)
            return np.delete(x, index, axis=0)
    return x


def _sums_up(x: np.ndarray, index: int) -> bool:
    """Whether a row sums up the others in half of the features, or in some and averages the rest."""
    # The first rows rule out most columns, and spare a pass over each.
    first = x[[i for i in range(min(100, len(x))) if i != index]].astype(float)
    large = np.flatnonzero(np.abs(x[index].astype(float)) / 1.5 > np.abs(np.nan_to_num(first)).max(axis=0))

    def holds(j: int, *statistics: Callable) -> bool:
        return _close(float(x[index, j]), np.delete(x[:, j], index).astype(float), statistics)

    sums = sum(holds(j, np.sum) and _towers(x[index, j], np.delete(x[:, j], index)) for j in large.tolist())
    return 2 * sums >= x.shape[1] or (sums > 0 and all(holds(j, np.sum, np.mean) for j in range(x.shape[1])))


def _either(table: DataTable, rows: list[int], cause: str, *, ends_data: bool = False) -> str:
    below = len(table.rows) - rows[0]
    footer = f"pass --skip-footer {below + table.footer}"
    mend = f"if it holds totals, {footer if ends_data or below == 1 else 'pass --totals drop'}"
    if not ends_data and len(rows) == 1 and 1 < below <= min(_MOST_AT_THE_END, rows[0]):
        mend += f"; if the rows below it are no data either, {footer}"
    where = f"{table.source}: row {listing(table.rows[rows])}"
    return f"{where} {cause}; if it is data, pass --totals keep; {mend}"
