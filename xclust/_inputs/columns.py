"""The names of a frame's columns, and matching one frame's columns to another's by them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

_SAVED_INDEX = re.compile(r"__index_level_\d+__")  # Arrow's name for an index of pandas that had none
_BY_POSITION = "or pass an array to match columns by position"


class Columns(NamedTuple):
    """Column names, each spelt as text, so that 2020 in a frame meets "2020" in a file."""

    names: tuple[str, ...]
    are_text: bool = True  # as the frame had them; numbers, dates and tuples are not

    @property
    def are_places(self) -> bool:
        """Whether these are the 0, 1, 2 and so on that pandas gives to columns without names."""
        return not self.are_text and self.names == tuple(map(str, range(len(self.names))))


def text_names(columns: Columns | None) -> tuple[str, ...] | None:
    """The names, if all were text. Only those are shown to callers, as in scikit-learn."""
    return columns.names if columns and columns.are_text else None


def _spelt(name: Any) -> str:
    if isinstance(name, tuple):
        return str(tuple(map(_spelt, name)))
    return str(int(name) if isinstance(name, float) and name.is_integer() else name)


def _is_series(value: Any) -> bool:
    return hasattr(type(value), "iloc") and value.ndim == 1


def _is_arrow(value: Any) -> bool:
    return hasattr(type(value), "column_names")


def raw_names(value: Any) -> list[Any]:
    """The names of all the columns of a frame, as it has them. Anything else has none."""
    if _is_series(value):  # whose attributes include its index
        return []
    return list(value.column_names if _is_arrow(value) else getattr(value, "columns", ()))


def _selected(value: Any, places: list[int]) -> Any:
    if hasattr(type(value), "iloc"):
        return value.iloc[places] if value.ndim == 1 else value.iloc[:, places]
    names = raw_names(value)
    return value.select(places) if _is_arrow(value) else value[[names[place] for place in places]]


def without_index(value: Any) -> Any:
    """A frame without the columns in which Arrow has kept the index of a pandas frame."""
    names = raw_names(value)
    from_pandas = getattr(getattr(value, "schema", None), "pandas_metadata", None) if _is_arrow(value) else {}
    index = (from_pandas or {}).get("index_columns", [])
    kept = [
        place
        for place, name in enumerate(names)
        if not (isinstance(name, str) and (name in index or _SAVED_INDEX.fullmatch(name)))
    ]
    return value if len(kept) == len(names) else _selected(value, kept)


def _columns(names: Sequence[Any]) -> Columns | None:
    are_text = all(isinstance(name, str) for name in names)
    return Columns(tuple(map(_spelt, names)), are_text) if len(names) else None


def columns_of(value: Any) -> Columns | None:
    """The columns of a frame, of the first frame in a list of parts, or of Series that are rows."""
    if not isinstance(value, list | tuple):
        return _columns(raw_names(without_index(value)))
    if value and _is_series(value[0]):
        first = value[0].index
        # Windows of one long Series have other labels each. Those name rows, and not columns.
        shared = all(
            _is_series(row) and (row.index.equals(first) or set(row.index) == set(first)) for row in value
        )
        return _columns(list(first)) if shared else None
    return next(filter(None, map(columns_of, value)), None) if _holds_matrices(value) else None


def _holds_matrices(values: Sequence[Any]) -> bool:
    return bool(values) and len(getattr(values[0], "shape", ())) == 2


def feature_columns(value: Any, width: int) -> Columns | None:
    """The columns of a matrix of `width` features. Features in a lone column of vectors have no names."""
    columns = columns_of(value)
    return columns if columns and len(columns.names) == width else None


def by_name(value: Any, wanted: Columns | None, name: str, owner: str) -> Any:
    """The `wanted` columns, which are those of `owner`, of a frame or of each part or Series in a list."""
    if wanted is None:
        return value
    if not isinstance(value, list | tuple):
        value = without_index(value)
        return _matched(value, _columns(raw_names(value)), wanted, name, owner)
    if _holds_matrices(value):
        return [by_name(part, wanted, f"part {index} of {name}", owner) for index, part in enumerate(value)]
    if not any(map(_is_series, value)):
        return value
    return [
        _matched(row, _columns(list(row.index)), wanted, f"row {index} of {name}", owner)
        if _is_series(row)
        else row
        for index, row in enumerate(value)
    ]


def _matched(value: Any, own: Columns | None, wanted: Columns, name: str, owner: str) -> Any:
    if own is None or own.names == wanted.names:
        return value
    counts = Counter(own.names)
    if missing := [each for each in wanted.names if each not in counts]:
        if not contradict(own, wanted):
            return value
        more = f" and {len(missing) - 5} more" * (len(missing) > 5)
        raise ValueError(
            f"{name} lacks columns of {owner}: {', '.join(map(repr, missing[:5]))}{more}; "
            f"add or rename them, {_BY_POSITION}"
        )
    if repeated := [each for each, count in Counter(wanted.names).items() if count * counts[each] > 1]:
        raise ValueError(
            f"{name} cannot be matched to {owner} by name, since several columns are called {repeated[0]!r}; "
            f"rename them, {_BY_POSITION}"
        )
    places = {each: place for place, each in enumerate(own.names)}
    return _selected(value, [places[each] for each in wanted.names])


def contradict(first: Columns, second: Columns) -> bool:
    """Whether the names speak against pairing these columns by position."""
    if first.are_text and second.are_text:
        return first.names != second.names
    shared = set(first.names) & set(second.names)
    if (first.are_places or second.are_places) and len(shared) < len(first.names):
        return False
    return any(
        a != b and (a in shared or b in shared) for a, b in zip(first.names, second.names, strict=False)
    )


def check_same_columns(of_ranks: Sequence[Columns | None], name: str) -> None:
    """Raise unless every rank's columns can be paired by position."""
    named = list(dict.fromkeys(filter(None, of_ranks)))
    if any(contradict(first, second) for first in named for second in named):
        raise ValueError(
            f"the columns of {name} have other names, or another order, on some ranks; pass the same"
        )
