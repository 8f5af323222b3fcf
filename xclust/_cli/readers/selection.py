"""Choosing a table's features, and making one matrix of them."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median_low

import numpy as np

from xclust._backends import chunks
from xclust._cli.readers import cells, totals
from xclust._cli.readers.base import DROPPED, Features, InputError, Origin, Reading, check_fits, listing
from xclust._cli.readers.cells import clean, is_missing, is_number, name_key
from xclust._cli.readers.roles import Role, doubt_about_first
from xclust._cli.readers.table import DataTable, filled
from xclust._text import printable

_CACHED_ROWS = 4000  # a power of two would put every column in the same cache sets
_MOST_NAMES = 12  # in a flag that a message offers; more columns go by position
_EMBEDDING_RATIO = 4  # a vector with this many values for each other column of numbers is the whole row


def table_features(table: DataTable, names: str | None, like: Origin | None, reading: Reading) -> Features:
    """The named columns, or those that a model was fitted on, or else all that hold measurements."""
    reasons, own = dict(table.taken), table.names
    if like and like.other_names and all(map(table.named, like.other_names)):
        like = replace(like, names=like.other_names)
    if names is not None:
        chosen = _named(table, names, like)
    elif like and like.names and own and own != [str(j) for j in range(len(own))]:
        chosen = _model_columns(table, like)
    elif like and like.positions and like.width == len(table.columns) and not (like.names or own):
        chosen = like.positions
    elif like and like.array and set(like.array.split(",")) <= set(own or []):
        chosen = list(map(table.get, like.array.split(",")))
    else:
        chosen = _measurements(table, reasons, reading)
    if dropped := [j for j in chosen if table.taken.get(j) == DROPPED]:
        raise InputError(f"--drop names {table.title(dropped[0])}, which the model or the first file needs")
    for j in (j for j in chosen if _numbers_in(table, j) > 1 == table.columns[j].ndim):
        what = f"{table.source}, column {table.title(j)}"
        table.columns[j] = cells.to_vectors(table.columns[j], what, table.rows)
    x = totals.without_unnamed(table, _matrix(table, chosen, reading), reading)
    unused = set(range(len(table.columns))) - set(chosen)
    others = [table.title(j) + f" ({reasons.get(j)})" * (j in reasons) for j in sorted(unused)]
    used = listing(map(table.title, chosen)) + f"; left out {listing(others, 40)}" * bool(others)
    table.notes.append(f"{table.source}: {len(table.rows):,} rows; used columns {used}")
    titles = [own[j] for j in chosen] if own else None
    flat, width = all(table.columns[j].ndim == 1 for j in chosen), len(table.columns)
    origin = Origin(titles, chosen, width) if flat else Origin(None, None, width, ",".join(titles or []))
    return Features(x, origin)


def _flag(table: DataTable, flag: str, columns: list[int]) -> str:
    """A flag that names these columns, ready to paste into a shell."""

    def spelled(j: int) -> str:
        name = table.names[j] if table.names else ""
        if name and "," not in name and printable(name) == name and table.named(name) == [j]:
            return name
        return f"{j}:{j}" if table.named(str(j)) else str(j)

    if len(columns) <= _MOST_NAMES:
        return f"{flag} {shlex.quote(','.join(map(spelled, columns)))}"
    runs = np.split(columns, np.flatnonzero(np.diff(columns) != 1) + 1)
    return f"{flag} {','.join(f'{run[0]}:{run[-1]}' for run in runs)}"


def _named(table: DataTable, names: str, like: Origin | None) -> list[int]:
    """The columns of `--features`. Those that a model knows by name go where it has them."""
    chosen = [j for j in table.get_all(names) if table.taken.get(j) != DROPPED]
    if not chosen:
        raise InputError("--drop leaves none of the columns of --features")
    if twice := [j for j in chosen if chosen.count(j) > 1 or table.taken.get(j) == "labels"]:
        raise InputError(f"column {table.title(twice[0])} is named twice in --features and --labels")
    if not (like and like.names and table.names and len(like.names) == len(chosen)):
        return chosen
    for key in (clean, name_key):  # a and A may be two columns
        wanted, own = list(map(key, like.names)), {key(table.names[j]): j for j in chosen}
        if len(own) == len(chosen) and sorted(own) == sorted(wanted):
            return [own[name] for name in wanted]
    if len(own) < len(chosen) or len(set(wanted)) < len(wanted):
        return chosen
    renamed = (j for name, j in own.items() if name not in wanted)
    ordered = [own[name] if name in own else next(renamed) for name in wanted]
    if ordered != chosen:
        problem = f"--features has some of the columns {listing(map(repr, like.names))} in other places"
        raise InputError(f"{problem}; to take those by name, pass {_flag(table, '--features', ordered)}")
    return chosen


def _model_columns(table: DataTable, like: Origin) -> list[int]:
    wanted, own = like.names or [], table.names or []
    if like.positions and like.width == len(own) and [own[j] for j in like.positions] == wanted:
        return like.positions  # also serves names that are repeated or empty
    if absent := [name for name in wanted if not table.named(name)]:
        mend = f"it has {table.contents()}. Rename them, or list them in the model's order with --features"
        raise InputError(f"{table.source} lacks the model's column {listing(map(repr, absent))}; {mend}")
    return [table.get(name) for name in wanted]


def _measurements(table: DataTable, reasons: dict[int, str], reading: Reading) -> list[int]:
    """The columns that are certain to be the features. `reasons` gains why each other one is left out."""
    verdicts = {j: table.verdict(j) for j in range(len(table.columns)) if j not in reasons}
    reasons |= {j: verdict.role.value for j, verdict in verdicts.items() if verdict.role is not Role.FEATURE}
    chosen = [j for j in verdicts if j not in reasons]
    doubts = {j: verdict.doubt for j, verdict in verdicts.items() if verdict.doubt}
    texts = [j for j, verdict in verdicts.items() if verdict.role is Role.TEXT]
    hidden = {j: count for j in texts if (count := _numbers_in(table, j))}
    firsts = {j: clean(table.columns[j][filled(table.columns[j][:99]).argmax()]) for j in hidden}
    if vectors := _vector_column(table, chosen, hidden, firsts):
        return vectors
    cut = any(re.fullmatch(r"\[[^]]*", first) for first in firsts.values())  # a vector split into cells
    if cut or sum(hidden.values()) > len(chosen):
        doubts |= {j: f"it has numbers as text, such as {firsts[j][:40]!r}" for j in hidden}
    if not table.names and chosen[:1] == [0] and (doubt := doubt_about_first([*map(table.numbers, chosen)])):
        doubts[chosen.pop(0)] = doubt
    if not chosen and len(doubts) == len(table.columns) == 1 and table.columns[0].dtype.kind in "biuf":
        return [0]  # nothing else could be meant
    if doubts:
        raise InputError(_describe_doubts(table, chosen, dict(sorted(doubts.items())), reading))
    if not chosen:
        mend = "if that is not how it is laid out, pass --sep, --skip-rows or --encoding"
        raise InputError(f"{table.source} has no column of measurements: it has {table.contents()}; {mend}")
    return chosen


def _vector_column(
    table: DataTable, chosen: list[int], hidden: dict[int, int], firsts: dict[int, str]
) -> list[int]:
    """The column whose cells are whole rows, if any. `hidden` counts the numbers in cells of text."""
    lists = {j: count for j, count in hidden.items() if count > 1 and cells.BRACKETED.match(firsts[j])}
    widths = {j: table.columns[j].shape[1] for j in chosen if table.columns[j].ndim > 1}
    widths |= {j: count for j, count in lists.items() if "." in firsts[j]}
    # Lists of whole numbers may be tokens or tags.
    widths = widths or {j: count for j, count in lists.items() if count > len(chosen)}
    plain = [j for j in chosen if j not in widths]
    if any("..." in firsts.get(j, "") for j in widths):
        return list(widths)  # NumPy shortened them, which is refused as they are parsed
    if len(widths) > 1 or any(width < _EMBEDDING_RATIO * len(plain) for width in widths.values()):
        titles = listing(map(table.title, [*widths, *plain]))
        longest = _flag(table, "--features", [max(widths, key=widths.__getitem__)])
        raise InputError(
            f"{table.source} has vectors among the columns {titles}; choose with --features. "
            f"For the longest vectors alone, pass {longest}"
        )
    return list(widths)


def _numbers_in(table: DataTable, j: int) -> int:
    """How many numbers most cells of a column of text hold."""
    texts = [clean(cell) for cell in table.columns[j][:99]] if table.columns[j].dtype == object else []
    return median_low([cells.count_numbers(text) for text in texts if not is_missing(text)] or [0])


def _describe_doubts(table: DataTable, sure: list[int], doubts: dict[int, str], reading: Reading) -> str:
    them, every = "them" if len(doubts) > 1 else "it", sorted([*sure, *doubts])
    gaps, damaged = _faults(table, every)

    def gap_flag(columns: list[int]) -> str:
        return " --drop-missing" * (not reading.drop_missing and any(j in gaps for j in columns))

    mends = []
    if not damaged:
        mends += [f"to use {them}, pass {_flag(table, '--features', every)}{gap_flag(every)}"]
    if rest := [j for j in sure if j not in damaged]:
        dropped = [j for j in every if j not in rest]
        mends += [f"to leave {them} out, pass {_flag(table, '--drop', dropped)}{gap_flag(rest)}"]
    if all(table.verdict(j).likely_measured for j in doubts):
        mends.reverse()  # the likelier comes last, where it is easiest to paste
    doubts = doubts | {j: "some of its cells are not numbers" for j in damaged if j not in doubts}
    causes = listing(f"{table.title(j)} ({doubt})" for j, doubt in doubts.items())
    mend = "; ".join(mends) or "save plain numbers, all in one unit"
    return f"{table.source}: cannot tell whether to cluster column {causes}; {mend}"


def _faults(table: DataTable, chosen: list[int]) -> tuple[dict[int, int], dict[int, int]]:
    """The first missing cell of each column that has one, and likewise the first that is no number."""
    gaps, damaged = dict[int, int](), dict[int, int]()
    for j in chosen:
        values = table.columns[j]
        if _numbers_in(table, j) > 1:
            continue
        faulty = ~np.isfinite(table.numbers(j).reshape(len(values), -1)).all(axis=1)
        for index in np.flatnonzero(faulty)[: None if values.dtype == object else 1]:
            if values.dtype == object and not is_missing(clean(values[index])):
                damaged[j] = int(index)
                break
            gaps.setdefault(j, int(index))
    return gaps, damaged


def _matrix(table: DataTable, chosen: list[int], reading: Reading) -> np.ndarray:
    count = len(table.rows)
    blocks = [table.numbers(j).reshape(count, -1) for j in chosen]
    dtype = np.result_type(*{block.dtype for block in blocks}) if table.typed else np.dtype(np.float64)
    width = sum(block.shape[1] for block in blocks)
    check_fits(table.source, count * width * dtype.itemsize)
    x = np.empty((count, width), dtype)

    def fill(rows: slice) -> bool:
        piece = np.concatenate([block[rows].T for block in blocks], dtype=dtype)
        x[rows] = piece.T
        return bool(np.isfinite(piece).all())

    with ThreadPoolExecutor(4) as pool:
        if all(list(pool.map(fill, chunks(count, _CACHED_ROWS)))):
            return x
    gaps, damaged = _faults(table, chosen)
    if damaged or not reading.drop_missing:
        raise InputError(_describe_fault(table, chosen, {} if reading.drop_missing else gaps, damaged))
    table.incomplete = np.asarray(~np.isfinite(x).all(axis=1))
    return x


def _describe_fault(
    table: DataTable, chosen: list[int], gaps: dict[int, int], damaged: dict[int, int]
) -> str:
    j, index = min((damaged or gaps).items(), key=lambda fault: fault[1])
    cell, row, mends = clean(table.columns[j][index]), table.rows[index], []
    if table.columns[j].ndim > 1:
        problem = "the vector has a missing or infinite value"
    elif not cell:
        problem = "the value is missing"
    else:
        problem = f"{cell[:40]!r} is not a {'finite ' * ('inf' in cell.lower())}number"
        has_units = any(cells.split_unit(clean(own))[1] for own in (cell, *table.columns[j][:9]))
        if has_units and is_number(cells.split_unit(cell)[0]):
            problem += " in the unit of the others"
        elif is_number(cell):
            mends += [f"the decimal mark was taken to be {table.decimal!r}: mend the cell, or pass --decimal"]
    if stray := not (table.typed or any(c.ndim > 1 or is_number(clean(c[index])) for c in table.columns)):
        mends += ["the row has no numbers at all, so if it holds units or a note, remove it"]
    faulty, below = [own for own in chosen if own in (damaged or gaps)], len(table.rows) - index
    if len(faulty) < len(chosen) and not stray:
        more = " --drop-missing" * any(own not in faulty for own in gaps)
        mends += [
            f"to leave out the column{'s' * (len(faulty) > 1)}, pass {_flag(table, '--drop', faulty)}{more}"
        ]
    if index == 0 and not table.typed and (stray or not table.names):
        mends += [f"if the data starts below this row, pass --skip-rows {row}"]
    elif stray and below < 10 and not any(np.isfinite(table.numbers(own)[index:]).any() for own in chosen):
        mends += [f"if the data ends above this row, pass --skip-footer {below + table.footer}"]
    if not damaged:
        mends += ["to pass over such rows, pass --drop-missing"]
    return f"{table.source}, row {row}, column {table.title(j)}: {problem}; {'; '.join(mends) or 'mend it'}"
