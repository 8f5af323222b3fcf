"""What the primitives of k-means pass to each other.

Centres are row-major (replicates, k, d) float64 throughout; for float32 results they hold float32 values.
Centres, labels and all other state live where float64 does: beside the data, or else on the host.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from xclust._backends import Array, move_like, namespace, pick, put
from xclust._data.segments import Active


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


@dataclass
class Assignment:
    """One block's (replicates, rows) int32 labels, now and one pass ago; -1 before the first pass."""

    current: Array
    previous: Array
    may_cache: bool  # many passes follow, and no other block competes for a cache's budget
    cache: Any = None

    @classmethod
    def blank(cls, like: Array, replicates: int, rows: int, may_cache: bool = False) -> "Assignment":
        xp = namespace(like)
        current, previous = (
            xp.full((replicates, rows), -1, dtype=xp.int32, device=like.device) for _ in range(2)
        )
        return cls(current, previous, may_cache)

    def store(self, active: Active, found: Array) -> None:
        """Make `found` (active, rows) the current labels of the active replicates."""
        found = move_like(found, self.current)
        if len(active) == self.current.shape[0]:
            self.previous, self.current = self.current, found
            return
        put(self.previous, active.device, pick(self.current, active.device))
        put(self.current, active.device, found)


TINY = 1 << 15  # elements: below this, a library call costs more than the arithmetic that it could save
