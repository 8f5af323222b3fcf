"""The one place that decides what a column is, from its name and its values together."""

import re
from dataclasses import dataclass
from enum import Enum

import numpy as np

from xclust._cli.readers.cells import (
    LEADING_ZEROS,
    clean,
    distinct_cells,
    is_missing,
    is_number,
    split_unit,
    to_numbers,
)

_THINGS = (
    "user|customer|cust|client|patient|subject|participant|respondent|person|employee|emp|student|member"
    "|passenger|account|acct|invoice|order|transaction|ticket|item|product|store|sample|record|case|node|row"
)
_PANDAS_INDEX = re.compile(r"|unnamed: \d+(\.\d+|_level_\d+)*|__index_level_\d+__|level_\d+", re.I)
# The rest match a name's words, in lower case with a space between them.
_ID = re.compile(rf"(.* )?(u|uu|gu|{_THINGS})?id(s|entifier)?( [\dxy]+)?")
_POSITION = re.compile(r"#|index|idx|row|no|nr|s ?no|sr no|rownames")
_ANY_INDEX = re.compile(r".* (index|idx)")
_MAY_NAME = re.compile(
    rf"(.* )?({_THINGS}|id)?(key|number|num|no|nr|nbr|code|serial|ref|pk|#)|id .*|.*nummer|{_THINGS}"
    r"|(.* )?(zip|zipcode|postcode|phone|telephone|ssn|mrn|sku|isbn|ean|upc|barcode|fips|locator)"
    r"|(.* )?(timestamp|date)"
)
_PLAIN_WORD = r"\w*(ac|gr|hum|val|sol|flu|liqu|lip|pa|rap|hybr|o|\b[bmak])id$"  # acid, grid, steroid
_GLUED_ID = re.compile(rf"(.* )?(?!{_PLAIN_WORD})\w+id")
_CLASSES = re.compile(
    r"(.* )?(cluster|labels?|class|target|category|segment|pred|predicted|prediction)(( k)? \d+)?"
    r"|clusters|classes|group|outcome|y true|(.* )?(kmeans|k means|leiden|louvain|dbscan|assignment)( \d+)?"
)
_FEWEST_TO_COUNT = 10  # fewer measurements are often consecutive by chance
_MOST_UNITS = 4  # more are the letters of codes, as in seat 12A


class Role(Enum):
    FEATURE = "a feature"
    IDENTIFIER = "an identifier"
    TEXT = "text"
    EMPTY = "empty"
    DOUBTFUL = "doubtful"


@dataclass(frozen=True)
class Verdict:
    role: Role
    doubt: str = ""
    likely_measured: bool = False  # of a doubtful column


def judge(
    name: str | None, values: np.ndarray, *, decimal: str = ".", first: bool = False, typed: bool = False
) -> Verdict:
    """The role of a column. `name` is None without a header, and `first` says that other columns follow it.

    `typed` says that the file declares its columns' types, so that text was saved as text on purpose.
    """
    if values.ndim > 1:
        return Verdict(Role.FEATURE)
    words = _words(name or "")
    if values.dtype.kind not in "biuf" and (verdict := _judge_text(words, values, typed)):
        return verdict
    numbers = to_numbers(values, decimal)
    if numbers.dtype.kind == "f" and np.isnan(numbers[0]) and np.isnan(numbers).all():
        return Verdict(Role.EMPTY if values.dtype.kind == "f" else Role.FEATURE)
    whole = is_whole(numbers)
    if name is not None and is_pandas_index(name):
        is_index = whole and (first or (bool(name) and are_distinct(numbers)))
        return Verdict(Role.IDENTIFIER) if is_index else Verdict(Role.DOUBTFUL, "it has no name")
    if _ID.fullmatch(words):
        return Verdict(Role.IDENTIFIER) if whole else Verdict(Role.DOUBTFUL, "it is named like an id")
    return _judge_whole_numbers(words, numbers, first and name is None) if whole else Verdict(Role.FEATURE)


def _judge_text(words: str, values: np.ndarray, typed: bool) -> Verdict | None:
    """None if the cells are plain numbers, even with faults: those are refused by row, later."""
    texts = _present(values[:: 1 + len(values) // 10_000]) or _present(values)
    if not texts:
        return Verdict(Role.EMPTY)
    numbers = [text for text in texts if is_number(text)]
    if _ID.fullmatch(words) and (typed or len(numbers) < len(texts)):
        return Verdict(Role.IDENTIFIER)
    amounts = {text: unit for text in set(texts) if (unit := split_unit(text)[1]) and not is_number(text)}
    if 2 * sum(text in amounts for text in texts) > len(texts) and len({*amounts.values()}) <= _MOST_UNITS:
        return Verdict(Role.DOUBTFUL, f"it has numbers as text, such as {min(amounts)!r}", True)
    if 5 * len(numbers) <= len(texts):
        return Verdict(Role.TEXT)
    if typed:
        return Verdict(Role.DOUBTFUL, f"it has numbers as text, such as {numbers[0]!r}", True)
    if (code := next(filter(LEADING_ZEROS.fullmatch, numbers), None)) and all(map(str.isdecimal, numbers)):
        return Verdict(Role.DOUBTFUL, f"it has codes, such as {code!r}")
    return None


def _judge_whole_numbers(words: str, numbers: np.ndarray, leads_without_header: bool) -> Verdict:
    counts = counts_rows(numbers)
    position, index, naming = (pattern.fullmatch(words) for pattern in (_POSITION, _ANY_INDEX, _MAY_NAME))
    if counts and (position or index or naming or (leads_without_header and numbers.min() in (0, 1))):
        return Verdict(Role.IDENTIFIER)
    if position and numbers[0] in (0, 1) and (numbers[1:] > numbers[:-1]).all():
        return Verdict(Role.IDENTIFIER)  # the rows' positions before some were filtered out
    if words.startswith("id ") and are_distinct(numbers):
        return Verdict(Role.IDENTIFIER)
    if counts or _nearly_counts_rows(numbers):
        return Verdict(Role.DOUBTFUL, "it counts the rows")
    if _CLASSES.fullmatch(words):
        return Verdict(Role.DOUBTFUL, "it is named like classes or clusters")
    of_things = index and re.match(rf"({_THINGS}) ", words)
    if position or naming or of_things or (_GLUED_ID.fullmatch(words) and numbers.max() > 1):
        return Verdict(Role.DOUBTFUL, "it is named like an id")
    if index and are_distinct(numbers):
        return Verdict(Role.DOUBTFUL, "an index may be a position or a measure", True)
    return Verdict(Role.FEATURE)


def doubt_about_first(numbers: list[np.ndarray]) -> str:
    """Without a header, only its contrast with the other columns of `numbers` shows a column of ids."""
    first, *others = numbers
    stands_out = len(others) > 1 and len(first) >= _FEWEST_TO_COUNT and not any(map(is_whole, others))
    return "it alone has distinct whole numbers" * (stands_out and is_whole(first) and are_distinct(first))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+|\d+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def _present(values: np.ndarray) -> list[str]:
    codes, distinct = distinct_cells(values)
    texts = ["" if is_missing(text) else text for text in map(clean, distinct)]
    return [texts[code] for code in codes if texts[code]]


def is_pandas_index(name: str) -> bool:
    """Whether pandas or R leaves this name, or none, above the positions of the rows."""
    return _PANDAS_INDEX.fullmatch(name) is not None


def names_classes(name: str) -> bool:
    return _CLASSES.fullmatch(_words(name)) is not None


def is_whole(numbers: np.ndarray) -> bool:
    """Whether no number has a fraction. The first few settle it for most columns of measurements."""
    if numbers.dtype.kind != "f":
        return True
    return not any((np.floor(part) < part).any() for part in (numbers[:100], numbers))


def are_distinct(values: np.ndarray) -> bool:
    return len(distinct_cells(values)[1]) - 1 == len(values)


def counts_rows(numbers: np.ndarray) -> bool:
    """Whether these are consecutive numbers, in any order: the table may have been shuffled or sorted."""
    if numbers.dtype.kind not in "iuf" or len(numbers) < _FEWEST_TO_COUNT:
        return False
    spans_them = float(numbers.max()) - float(numbers.min()) == len(numbers) - 1  # spares most the sort
    return spans_them and bool((np.diff(np.sort(numbers)) == 1).all())


def _nearly_counts_rows(numbers: np.ndarray) -> bool:
    """Whether these are the positions of rows from which a few were removed."""
    count = len(numbers)
    return (
        count >= _FEWEST_TO_COUNT
        and 0 <= numbers.min() <= 1
        and numbers.max() < 1.5 * count
        and are_distinct(numbers)
    )
