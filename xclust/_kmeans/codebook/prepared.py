"""Centres made ready for the screen, kept for as long as the caller's array of them lives."""

import math
import weakref
from typing import Any, NamedTuple

import numpy as np

from xclust._backends import (
    Array,
    as_array,
    backend_of,
    guest,
    move_like,
    namespace,
    on_host,
    to_float64,
    to_host,
)
from xclust._data.block import Block
from xclust._kernels.dispatch import KernelPath
from xclust._kernels.shortlist import Shortlist
from xclust._kernels.state import Frame, Rule
from xclust._kmeans.rows.distances import Distance
from xclust._kmeans.rows.rows import column_sizes
from xclust._threads import run_tasks

_MARGIN = 16  # rows are larger than their means: a wider frame is rebuilt less often, and has fewer digits
_PROBE_CENTERS, _MOST_KEPT = 31, 8


class Query(NamedTuple):
    """The facts about some rows that centres need, to be made ready for them."""

    target: Array  # an array where those are computed on
    path: KernelPath
    distance: Distance
    largest: float  # entry of any point


class _Prepared(NamedTuple):
    copy: Array  # of the caller's centres, which shows an edit in place
    reach: float  # no entry of a row may exceed this
    shortlist: Shortlist


# By the identity of the centres, so that no result or estimator has anything more to pickle. An entry is
# never changed, only replaced, so threads need no lock.
_kept: dict[int, dict[tuple[Any, ...], _Prepared]] = {}


def shortlist_for(centers: Any, rows: Query) -> Shortlist:
    """The caller's `centers`, ready for these rows."""
    given, (kept, key) = as_array(centers), _place_of(centers, rows)
    prepared = kept.get(key)
    if not (prepared and _suits(prepared, given, rows) and _same(given, prepared.copy)):
        prepared = _prepare(given, rows)
        if len(kept) >= _MOST_KEPT:
            kept.clear()
        if rows.largest <= prepared.reach:
            kept[key] = prepared
    return prepared.shortlist


def find_few(centers: Any, rows: Query, block: Block, n: int) -> tuple[Array, Array]:
    """`Shortlist.find` for rows that keep one CPU thread busy. Another looks for an edit meanwhile."""
    from xclust._kernels.runtime.threads import thread_count

    given, (kept, key) = as_array(centers), _place_of(centers, rows)
    found: dict[str, Any] = {}
    if (prepared := kept.get(key)) and on_host(given) and _suits(prepared, given, rows):
        tasks = {
            "nearest": lambda: prepared.shortlist.find(block, n),
            "same": lambda: np.array_equal(to_host(given), to_host(prepared.copy)),
        }
        run_tasks(
            lambda name: found.update({name: tasks[name]()}), [*tasks], thread_count(math.prod(given.shape))
        )
    return found["nearest"] if found.get("same") else shortlist_for(centers, rows).find(block, n)


def _place_of(centers: Any, rows: Query) -> tuple[dict[tuple[Any, ...], _Prepared], tuple[Any, ...]]:
    # Memory that only one stream has used is safe to read and to free without waiting.
    arrays = as_array(centers), rows.target
    places = [(type(each), str(each.device), backend_of(each).stream(each)) for each in arrays]
    return _kept_for(centers), (*places, rows.path, type(rows.distance))


def _kept_for(centers: Any) -> dict[tuple[Any, ...], _Prepared]:
    if not type(centers).__weakrefoffset__:  # a list
        return {}
    if id(centers) not in _kept:
        weakref.finalize(centers, _kept.pop, id(centers), None)
    return _kept.setdefault(id(centers), {})


def _suits(prepared: _Prepared, given: Array, rows: Query) -> bool:
    return rows.largest <= prepared.reach and (given.shape, given.dtype) == (
        prepared.copy.shape,
        prepared.copy.dtype,
    )


def _same(given: Array, copy: Array) -> bool:
    with guest(given):
        return bool(namespace(copy).all(given == copy))


def _prepare(given: Array, rows: Query) -> _Prepared:
    """Rows far beyond the centres get a frame of their own, since it would be too coarse for others."""
    like = to_float64(namespace(rows.target).empty(0, device=rows.target.device))
    with guest(given):
        copy = namespace(given).asarray(given, copy=True)
        centers = move_like(to_float64(copy), like)
    reach = _MARGIN * float(column_sizes(centers, "centers").max())
    reach = max(reach, 1.0) if rows.distance.rule == Rule.UNIT_MEAN else reach
    probe = to_host(centers[:: -(-centers.shape[0] // _PROBE_CENTERS), :])
    middle = np.sort(probe, axis=0)[len(probe) // 2]
    spread = float(np.median(np.abs(probe - middle).max(axis=1)))
    scale = 2.0 ** -(math.frexp(max(reach, rows.largest))[1] + 1)
    frame = Frame(move_like(middle, centers), scale, spread)
    return _Prepared(copy, reach, rows.distance.new_shortlist(rows.path, centers, frame, rows.target))
