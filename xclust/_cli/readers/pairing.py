"""Pairing the rows of two files: by their ids where both have them, and else by position."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np

from xclust._cli.readers.base import BY_POSITION, InputError, Reading, listing
from xclust._cli.readers.cells import clean, name_key
from xclust._cli.readers.order import Fingerprint, digests
from xclust._cli.readers.roles import are_distinct, is_pandas_index
from xclust._text import printable

_IN_ORDER = f"if the rows are in the same order, pass --pair-by {BY_POSITION}"
_MOST_WORDS = 5  # in a name; more make a sentence


@dataclass(frozen=True)
class RowIds:
    """A column that may identify the rows of a file."""

    name: str | None
    values: np.ndarray
    certain: bool  # it is known to be ids, so it must pair up with the other file's
    own_order: bool = False  # the file's writer sorts the rows, so their positions mean nothing
    alone: bool = False  # the file has only this column and the labels
    by_name: bool = False  # it pairs only with a column of its name
    clustered: bool = False
    measured: bool = False  # whole numbers that nothing marks as ids
    position: int | None = None  # among a table's columns

    @property
    def key(self) -> str:
        return name_key(self.name or "").removeprefix("input_")  # as `--keep` may have renamed it

    @property
    def is_index(self) -> bool:
        return self.name is not None and is_pandas_index(self.name)

    @cached_property
    def spelled(self) -> Any:
        """The ids as a pandas index, in which 7, 7.0 and "7" are equal."""
        import pandas as pd

        values = self.values
        if values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and (values % 1 == 0).all():
            values = values.astype(np.int64)
        return pd.Index(values if values.dtype.kind in "iu" else list(map(_spelling, values.tolist())))

    @property
    def only_counts(self) -> bool:
        """Whether this is the index that pandas or R gives to any new table."""
        count = len(self.values)
        return self.is_index and any(np.array_equal(self.spelled, np.arange(count) + at) for at in (0, 1))

    @cached_property
    def tells_rows_apart(self) -> bool:
        return self.certain or (not (self.by_name and self.clustered) and are_distinct(self.values))

    @property
    def like_ids(self) -> bool:
        """Whether a reader of the file would take this column to name its rows."""
        if self.measured or self.clustered or not self.tells_rows_apart or self.only_counts:
            return False
        return self.certain or median(len(str(cell).split()) for cell in self.values[:99]) <= _MOST_WORDS


def fingerprints(columns: list[RowIds]) -> list[Fingerprint]:
    return [
        Fingerprint(*digests(ids.spelled.tolist()), ids.is_index, ids.like_ids, ids.position)
        for ids in columns
        if ids.tells_rows_apart
    ]


def _spelling(cell: object) -> int | str:
    if isinstance(cell, str) and cell[:1].isalpha() and cell.isascii() and cell.isprintable():
        return cell.strip()  # most ids, at a tenth of the cost
    text = clean(cell.decode(errors="replace") if isinstance(cell, bytes) else cell)
    text = printable(re.sub(r"^'\s*(?=[=+\-@])", "", text))  # as `--keep` writes it
    whole = re.fullmatch(r"(-?[1-9]\d{0,17}|0)(\.0)?", text)
    return int(whole[1]) if whole else text


def paired(
    ours: list[RowIds],
    theirs: list[RowIds],
    sources: tuple[str, str],
    reading: Reading,
    *,
    derived: bool = False,
    recorded: tuple[Sequence[Fingerprint], Sequence[Fingerprint]] = ((), ()),
) -> np.ndarray | slice:
    """For each of our rows, its place among theirs.

    `derived` says that our file was made from theirs. `recorded` has the ids that either was made from.
    """
    if reading.pair_by == BY_POSITION or (reading.pair_by is None and _same_order(ours, theirs)):
        return slice(None)
    if not (pair := _shared_ids(ours, theirs, reading.pair_by)):
        if reading.pair_by:
            named = " of that name" * (reading.pair_by != "ids")
            raise InputError(
                f"--pair-by {reading.pair_by}: {' and '.join(sources)} share no ids{named}; "
                f"give both the same ids, as --keep does for a labels.csv, or {_IN_ORDER}"
            )
        if any(ids.own_order and ids.spelled.dtype.kind == "i" and _is_shuffled(ids) for ids in ours):
            raise InputError(
                f"{sources[0]} has ids out of order, but {sources[1]} has none; add them, or {_IN_ORDER}"
            )
        _check_positions((ours, theirs), recorded, sources, reading)
        return slice(None)
    own, other = pair
    if own.clustered and other.alone and reading.pair_by is None:
        column = shlex.quote(own.name or "0")
        raise InputError(
            f"{sources[1]} identifies its rows by what {sources[0]} has as a feature; to cluster it too, "
            f"pass --pair-by ids; to leave it out, pass --drop {column}"
        )
    if own.spelled.equals(other.spelled):
        if own.only_counts and other.only_counts and reading.pair_by is None:  # any two new indices agree
            _check_positions((ours, theirs), recorded, sources, reading)
        return slice(None)
    titles = [
        f"{source}:{ids.name}" if ids.name else source for source, ids in zip(sources, pair, strict=True)
    ]
    problem = f"the ids of {titles[0]} and {titles[1]} do not pair up"
    if not other.spelled.is_unique:
        repeated = other.spelled[other.spelled.duplicated()].unique()
        raise InputError(f"{problem}: {sources[1]} repeats {listing(repeated, 4)}; mend them, or {_IN_ORDER}")
    for source, ids, rest in ((sources[0], own, other), (sources[1], other, own)):
        if len(alone := ids.spelled[~ids.spelled.isin(rest.spelled)]):
            raise InputError(f"{problem}: only {source} has {listing(alone, 4)}; mend them, or {_IN_ORDER}")
    # A new index beside shuffled ids may be their sorted order, or say nothing.
    may_be_new = (derived and own.only_counts) or (own.is_index != other.is_index and other.only_counts)
    if may_be_new and reading.pair_by is None:
        raise InputError(
            f"{titles[0]} and {titles[1]} number their rows in different orders, and one may be a new index; "
            f"to join on the numbers, pass --pair-by ids; {_IN_ORDER}"
        )
    reading.notes.append(f"paired the rows by the ids of {titles[0]} and {titles[1]}")
    return other.spelled.get_indexer(own.spelled)


def _check_positions(
    columns: tuple[list[RowIds], list[RowIds]],
    recorded: tuple[Sequence[Fingerprint], Sequence[Fingerprint]],
    sources: tuple[str, str],
    reading: Reading,
) -> None:
    """Raise if two files that share no column of ids show, or may have, their rows in different orders."""
    if all(ids or known for ids, known in zip(columns, recorded, strict=True)):
        ours, theirs = ([*known, *fingerprints(ids)] for ids, known in zip(columns, recorded, strict=True))
        alike = [(own, other) for own in ours for other in theirs if own.unordered == other.unordered]
        # An index says least, since each table gets a new one.
        alike = [pair for pair in alike if not (pair[0].is_index or pair[1].is_index)] or alike
        same = [own for pair in alike if pair[0].ordered == pair[1].ordered for own in pair]
        if moved := [own for pair in alike if not set(pair) <= set(same) for own in pair]:
            problem = f"{' and '.join(sources)} are of the same ids in different orders"
            raise InputError(f"{problem}; {_keep_them(moved, recorded) or 'give those columns one name'}")
        if any(own.like_ids or not own.is_index for own in same):
            return
        named = [[own for own in side if own.like_ids] for side in (ours, theirs)]
        if all(named):
            titles = [
                next((f"{source}:{own.name}" for own in ids if own.name and own.like_ids), source)
                for source, ids in zip(sources, columns, strict=True)
            ]
            keep = _keep_them(named[0] + named[1], recorded)
            raise InputError(
                f"the ids of {' and '.join(titles)} do not pair up; "
                f"spell them alike{f', and {keep}' * bool(keep)}; or {_IN_ORDER}"
            )
    if any(ids.like_ids for side in columns for ids in side if ids.certain or ids.alone):
        reading.notes.append(f"paired the rows by position, as {' and '.join(sources)} share no ids")


def _keep_them(columns: list[Fingerprint], recorded: tuple[Sequence[Fingerprint], ...]) -> str:
    """How to get ids into a labels.csv, if any of `columns` is only in the record beside one."""
    own = next((own for own in columns if any(own is known for side in recorded for known in side)), None)
    flag = "--keep and the name of the ids" if not own or own.position is None else f"--keep {own.position}"
    return f"to copy the ids to labels.csv, run fit or predict again with {flag}" if own else ""


def _named_alike(ours: list[RowIds], theirs: list[RowIds]) -> list[tuple[RowIds, RowIds]]:
    by_key = {ids.key: ids for ids in theirs if ids.key and not ids.is_index}
    return [(own, by_key[own.key]) for own in ours if own.key in by_key]


def _same_order(ours: list[RowIds], theirs: list[RowIds]) -> bool:
    """Whether the columns that share a name are equal, and one of them tells the rows apart."""
    named = _named_alike(ours, theirs)
    equal = all(np.array_equal(own.values, other.values) for own, other in named)
    return equal and any(are_distinct(own.values) and not own.clustered for own, _ in named)


def _is_shuffled(ids: RowIds) -> bool:
    return not ids.spelled.is_monotonic_increasing


def _shared_ids(ours: list[RowIds], theirs: list[RowIds], wanted: str | None) -> tuple[RowIds, RowIds] | None:
    """The two columns that are most surely the same ids. None leaves the rows in their order."""
    best, best_rank, named = None, None, _named_alike(ours, theirs)
    others = [(own, other) for own in ours if not own.by_name for other in theirs if not other.by_name]
    for own, other in named + others:
        if wanted not in (None, "ids") and name_key(wanted or "") not in (own.key, other.key):
            continue
        overlap = float(own.spelled.isin(other.spelled).mean())
        same = overlap == 1 and bool(other.spelled.isin(own.spelled).all())
        indices = own.is_index + other.is_index
        alike = bool(own.key) and own.key == other.key and not indices
        distinct = other.spelled.is_unique
        if own.only_counts or other.only_counts or indices == 1:
            fits = same and distinct
        elif alike:
            fits = own.certain or other.certain or own.spelled.is_unique or distinct
        else:
            fits = (own.certain and other.certain) or (overlap > 0.5 and distinct and own.spelled.is_unique)
        # An index says least, since each table gets a new one.
        rank = (-indices, distinct, alike, own.certain + other.certain, same, own.spelled.is_unique)
        if fits and (best_rank is None or rank > best_rank):
            best, best_rank = (own, other), rank
    if named and wanted in (None, "ids") and (best is None or not best[1].spelled.is_unique):
        # No one column tells the rows apart, as with a subject and a visit, but together they may.
        if all(own.spelled.equals(other.spelled) for own, other in named):
            return None
        return _together([own for own, _ in named]), _together([other for _, other in named])
    return best


def _together(columns: list[RowIds]) -> RowIds:
    cells = [",".join(map(str, row)) for row in zip(*(ids.spelled for ids in columns), strict=True)]
    return RowIds(",".join(ids.name or "" for ids in columns), np.array(cells, object), True)
