"""What the cells of a table mean: numbers as people write them, missing values, and labels."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from numbers import Real

import numpy as np

from xclust._cli.readers.base import InputError, listing

_TRUTH = {"true": 1.0, "false": 0.0}
_MISSING = re.compile(r"|[-–—?.]+|n/?a|[+-]?nan|null|none|<na>|[+-]?inf(inity)?|#[\w/]+[!?]|#n/a", re.I)
_DIGITS = r"[+-]?((\d+|[1-9]\d{0,2}([GROUP '\u2019]\d{3})+)([MARK]\d*)?|[MARK]\d+)([eE][+-]?\d+)?"
_NUMBER = {m: re.compile(_DIGITS.replace("MARK", m).replace("GROUP", g), re.ASCII) for m, g in (".,", ",.")}
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
LEADING_ZEROS = re.compile(r"0\d+|\d{16,}")  # a number would lose its first zeros or last digits
_CURRENCY = "[$¢-¥\u20a0-\u20bf]"
_HAS_CURRENCY = re.compile(_CURRENCY)
_WITH_UNIT = re.compile(
    rf"(?P<sign>[-+(]?)(?P<before>(?:[A-Z]{{0,2}}{_CURRENCY}|[<>~≤≥≈']=?) ?|(?:[A-Z]{{3}}|kr\.?|Rs\.?) )?"
    r"(?P<number>[-+]?[.,]?\d(?:[\d.,'\u2019 ]*\d)?)(?!(?:st|nd|rd|th)$)"
    rf" ?(?P<after>{_CURRENCY}|[%‰]|°?[^\W\d_]{{1,10}}(?:[/ ][^\W\d_]+)?[23.]?|°)?\)?"
)
_ENOUGH_VOTES = 100
_AMOUNT = re.compile(r"[^\w\s]{0,2} ?(\w+[:=])?-?\d[\d,]*(\.\d*)?(e[+-]?\d+)? ?([^\w\s]|[a-z]{1,3})?", re.I)
_AROUND_NUMBERS = re.compile(r"(dtype|device)=[^,)]+|np\.\w+|array|tensor|[\[\](){},;|']")
BRACKETED = re.compile(r"(array|tensor)?[\[({][\s\[']*(-?\.?\d|np\.|nan\b|None\b)")
_NO_LABEL = "the label is missing; fill it in, or remove the row"
_FRACTION = "{cell} is not a label; labels are whole numbers or text, so choose another column"


def clean(cell: object) -> str:
    """The text of a cell, so that what looks the same compares the same."""
    if cell is None or (isinstance(cell, float) and cell != cell):
        return ""
    return unicodedata.normalize("NFC", str(cell)).replace("\r\n", "\n").strip().strip("\0")


def name_key(name: str) -> str:
    """What two spellings of one column name have in common."""
    return " ".join(clean(name).casefold().split())


def is_missing(text: str) -> bool:
    return _MISSING.fullmatch(text) is not None


def _plain(cell: object) -> str:
    return unicodedata.normalize("NFKC", clean(cell)).replace("−", "-")


def split_unit(text: str) -> tuple[str, str]:
    """The number and the unit in an amount such as `12 kg` or `($5.00)`. Other text has no unit."""
    match = _WITH_UNIT.fullmatch(text := _plain(text))
    if not match or text.startswith("(") != text.endswith(")"):
        return text, ""
    unit = (match["before"] or "").strip() + (match["after"] or "")
    return (match["sign"].replace("(", "-") + match["number"], unit) if unit else (text, "")


def _without_currency(text: str) -> str:
    if not _HAS_CURRENCY.search(text):
        return text
    number, unit = split_unit(text)
    return number if re.fullmatch(rf"[A-Z]*{_CURRENCY}", unit) else text


def parse_number(cell: object, decimal: str) -> float | None:
    """The number in a cell, with or without a currency sign, or None if there is none."""
    if isinstance(cell, Real):
        return float(cell)
    text = _without_currency(_plain(cell))
    if _NUMBER[decimal].fullmatch(text):
        return float(re.sub(rf"[^\deE+\-{decimal}]", "", text).replace(",", "."))
    return _TRUTH.get(text.lower())


def is_number(text: str) -> bool:
    """Whether `text` is a number under either decimal mark."""
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


def choose_decimal(texts: Iterable[str], source: str, *, dots_may_group: bool) -> str:
    """The decimal mark that these cells show. Raises where a mark could as well be grouping thousands."""
    votes, doubtful = {".": 0, ",": 0}, None
    for text in map(_without_currency, texts):
        if _EITHER_WAY.fullmatch(text):
            doubtful = text if "," in text or dots_may_group else doubtful
        elif len(marks := [mark for mark in votes if parse_number(text, mark) is not None]) == 1:
            votes[marks[0]] += 1
            if votes[marks[0]] == _ENOUGH_VOTES:
                break
    if doubtful and not any(votes.values()):
        mend = "say which is the decimal mark with --decimal . or --decimal ,"
        raise InputError(f"{source}: the mark in {doubtful!r} could be decimal or group thousands; {mend}")
    return "," if votes[","] > votes["."] else "."


def vector_cells(cell: object) -> list[str]:
    """The values in the text that pandas saves for a list, an array or a tensor."""
    return _AROUND_NUMBERS.sub(" ", clean(cell)).split()


def count_numbers(text: str) -> int:
    """How many numbers a cell holds that is nothing else, if they may have units or indices."""
    if is_number(text) or _AMOUNT.fullmatch(text):
        return 1
    pieces = [piece for piece in vector_cells(text) if not is_missing(piece)]
    return len(pieces) * all(map(_AMOUNT.fullmatch, pieces))


def to_vectors(values: np.ndarray, what: str, rows: np.ndarray) -> np.ndarray:
    """A column with a vector in each cell, as a matrix."""
    width = int(np.median([len(vector_cells(cell)) for cell in values[:99] if not is_missing(clean(cell))]))
    x = np.empty((len(values), width))
    for index, cells in enumerate(map(vector_cells, values)):
        try:
            if not cells or is_missing(clean(values[index])):
                x[index] = np.nan
                continue
            if "..." in cells:
                raise ValueError("the vector was saved with ... for most of its values; save it as a list")
            if len(cells) != width:
                raise ValueError(f"the vector has {len(cells)} values where others have {width}")
            x[index] = cells
        except ValueError as error:
            raise InputError(f"{what}, row {rows[index]}: {error}; mend it, or pass --features") from None
    return x


def distinct_cells(values: np.ndarray) -> tuple[np.ndarray, list[object]]:
    """Each cell's index into a list of the distinct cells, so that each is interpreted once."""
    import pandas as pd

    codes, distinct = pd.factorize(values.astype(np.float32) if values.dtype == np.float16 else values)
    return codes, [*distinct, None]  # pandas codes an empty cell as -1


def to_numbers(values: np.ndarray, decimal: str) -> np.ndarray:
    """A column as numbers, with NaN for each cell that holds none, or has another unit than most."""
    if values.dtype.kind in "biuf":
        return values
    codes, distinct = distinct_cells(values)
    amounts = [split_unit(cell) if isinstance(cell, str) else (cell, "") for cell in distinct]
    numbers = np.array([parse_number(number, decimal) for number, _ in amounts], dtype=np.float64)
    units = np.array([unit for _, unit in amounts])
    if usual := Counter(units[np.isfinite(numbers)].tolist()).most_common(1):
        numbers[(units != usual[0][0]) & (numbers != 0)] = np.nan
    return numbers[codes]


def to_labels(
    values: np.ndarray, what: str, rows: np.ndarray | None = None, *, exact: bool = False
) -> np.ndarray:
    """A column as integers if all its cells are, else as text. `rows` numbers the cells for messages."""

    def refuse(bad: np.ndarray, problem: str) -> None:
        if bad.any():
            row = bad.argmax() + 1 if rows is None else rows[bad.argmax()]
            raise InputError(f"{what}, row {row}: " + problem.format(cell=clean(values[bad.argmax()])))

    if values.dtype.kind not in "biuf":
        codes, distinct = distinct_cells(values)
        texts = [clean(cell.decode() if isinstance(cell, bytes) else cell) for cell in distinct]
        refuse(np.array([not text for text in texts])[codes], _NO_LABEL)
        whole = [re.fullmatch(r"(-?[1-9]\d{0,17}|0)(\.0+)?", text) for text in texts[:-1]]
        if all(whole):
            return np.array([int(match[1]) for match in whole if match], dtype=np.int64)[codes]
        if all(is_number(text) for text in texts[:-1]):
            refuse(np.array([bool(re.search(r"[.,]\d*[1-9]", text)) for text in texts])[codes], _FRACTION)
        if exact:
            return np.array(texts[:-1])[codes]
        looks = [re.sub(r"[^\S\n]+", " ", re.sub("[\u200b\ufeff]", "", text)) for text in texts[:-1]]
        spelling = dict(zip(looks[::-1], texts[-2::-1], strict=True))  # the first, of those that look alike
        return np.array([spelling[look] for look in looks])[codes]
    if values.dtype.kind == "f":
        refuse(np.isnan(values), _NO_LABEL)
        refuse((values != np.round(values)) | (np.abs(values.astype(np.float64)) >= 2.0**63), _FRACTION)
        return values.astype(np.int64)
    return np.array(values, dtype=values.dtype.newbyteorder("="))


def check_spellings(labels: np.ndarray, what: str) -> None:
    """Raise if a label may stand for no class, or two may be one class that was typed in two ways."""
    names = np.unique(labels).tolist() if labels.dtype.kind == "U" else []
    mend = "or if every spelling is a class of its own, pass --exact-labels"
    if missing := [name for name in names if is_missing(name) and not (name == "-" and "+" in names)]:
        cause = f"the label {listing(map(repr, missing), 6)} may mean that the class is missing"
        raise InputError(f"{what}: {cause}; fill it in, {mend}")
    spellings = defaultdict(list)
    for name in names:
        letters = re.sub(r"\s|(?<=[^\W\d])[-_](?=\w)|^0+(?=\d+$)|(?<=\d)\.0+$", "", _plain(name).casefold())
        spellings[letters.rstrip(".")].append(name)
    if alike := [" and ".join(map(repr, own)) for own in spellings.values() if len(own) > 1]:
        raise InputError(f"{what}: the labels {listing(alike, 4)} look alike; spell them the same, {mend}")
