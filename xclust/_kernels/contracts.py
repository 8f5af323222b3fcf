"""The primitives of k-means: what they take, and what every implementation of them promises.

Centres are row-major (replicates, k, d) float64 throughout; for float32 results they hold float32 values.
Centres, labels and every other piece of state live where float64 does: beside the data, or else on the host.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from xclust._arrays import Array, move_like, namespace, to_float64

TRIAL_ROWS = 256  # of a job, on which a GPU kernel's first use is checked


@dataclass(frozen=True)
class Block:
    """Consecutive rows on the computing device. A row stands for the point `(x - shift) * factor`."""

    x: Array
    weights: Array = None
    shift: Array = None
    factor: Array = None

    def points(self, rows: slice | Array) -> Array:
        """The float64 points of a slice or an index vector of rows. The result may be a view of `x`."""
        points = to_float64(pick(self.x, rows))
        if self.shift is not None:
            points = points - pick(self.shift, rows)[:, None]
        if self.factor is not None:
            points = points * pick(self.factor, rows)[:, None]
        return points

    def head(self, count: int) -> "Block":
        """A view of the first rows."""
        parts = (self.x, self.weights, self.shift, self.factor)
        return Block(*(None if part is None else part[: min(count, part.shape[0]), ...] for part in parts))


def pick(array: Array, rows: slice | Array) -> Array:
    """`array[rows]`, for a slice or an index vector."""
    if isinstance(array, np.ndarray):
        return array[rows] if isinstance(rows, slice) else array.take(rows, axis=0)
    if isinstance(rows, slice):
        return array[rows, ...]
    return namespace(array).take(array, move_like(rows, array), axis=0)


class Frame(NamedTuple):
    """Coordinates for screening: no entry of `(point - origin) * scale` exceeds 1, for rows or centres."""

    origin: Array
    scale: float  # a power of two


class Precision(NamedTuple):
    """What sums must resolve. No weight exceeds 1."""

    single: bool  # centres are rounded to float32
    rows: int  # on all ranks
    largest: float  # no entry of a point exceeds this
    smallest: float  # the least weighted magnitude that still needs all its digits


class Rule(IntEnum):
    """How a cluster's mean becomes its centre."""

    MEAN = 0
    UNIT_MEAN = 1  # scaled to length 1; a zero mean leaves the centre where it is
    MAJORITY = 2  # 1 above one half, else 0


class Active:
    """The replicates that a call concerns, as ascending indices on the `host` and on the `device`."""

    def __init__(self, indices: np.ndarray, like: Array) -> None:
        self.host = indices
        self._like = like

    def __len__(self) -> int:
        return len(self.host)

    @cached_property
    def device(self) -> Array:
        return move_like(self.host, self._like)


@dataclass
class Assignment:
    """One block's (replicates, rows) int32 labels, now and one pass ago; -1 before the first pass."""

    current: Array
    previous: Array
    may_cache: bool  # many passes follow, and no other block competes for a cache's budget
    cache: Any = None


class Nearest(Protocol):
    """The search for nearest centres in one block, with whatever working copy speeds it up."""

    def assign(self, centers: Array, active: Active, labels: Assignment) -> None:
        """Move the active replicates' labels to `previous`, and label each row with its nearest centre.

        Nearest is what float64 direct differences find, and a tie goes to the lowest index.
        """


class Update(Protocol):
    """Whatever it takes to compute centres from labels, for one run of Lloyd's iteration."""

    def move(self, block: Block, labels: Assignment, active: Active) -> None:
        """Take account of a block's new labels. Called for every block between two calls of `recenter`."""

    def recenter(self, centers: Array, active: Active, total: Callable[[Array], Array]) -> np.ndarray:
        """Update `centers` in place, where `total` sums over ranks. The same labels give the same bits.

        Returns, on the host, each active centre's squared shift, or -1 for that of an empty cluster.
        """


class Primitives(NamedTuple):
    """One path's implementations."""

    adapt: Callable[[Array], Array]  # rows in a layout and dtype that the others can read
    nearest: Callable[[Block, Frame], Nearest]
    update: Callable[[Array, Precision, Rule], Update]  # from the starting centres
    # Each row's float64 cost to its labelled centre, (active, rows); without labels, to the first centre.
    costs: Callable[[Block, Array, Array, Active], Array]
    # Whether `update` may be used for a job with rows like these. Ranks must agree, as they add their sums.
    update_works: Callable[[Block, Array, Precision, Rule], bool] | None = None
