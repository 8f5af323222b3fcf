"""The values that the primitives of k-means pass to each other.

Centres are row-major (replicates, k, d) float64 throughout; for float32 results they hold float32 values.
Centres, labels and all other state live where float64 does: beside the data, or else on the host.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeVar

import numpy as np

from xclust._backends import Array, move_like, namespace, pick, put
from xclust._data.segments import Active

TINY = 1 << 15  # elements: below this, a library call costs more than the arithmetic that it could save
# float32 screens scale the frame up by this, so that rows 1e27 times smaller than the largest still have
# squares.
HEADROOM = 2.0**50
MANY_CENTERS = 200  # from here a CPU gains more from products in blocks than from a bound for each centre
WIDE = 32  # columns: with fewer, a score costs a CPU no more than looking at its bound
_MOST_BITS = 50  # a GPU rounds by adding 1.5 * 2**52
_WIDEST_RANGE = 1040  # bits; in units of the first limb, the last digit is still a float64

Kept = TypeVar("Kept")


class Frame(NamedTuple):
    """Coordinates for screening: no entry of `(point - origin) * scale` exceeds 1, for rows or centres."""

    origin: Array  # (d,), or one for each segment of a batch
    scale: float  # a power of two
    spread: float = 0.0  # a typical row's greatest entry about the origin, unscaled; 0 if unknown


class Precision(NamedTuple):
    """The range of magnitudes that sums must resolve. No weight exceeds 1."""

    single: bool  # centres are rounded to float32
    rows: int  # on all ranks
    largest: float  # no entry of a point exceeds this
    smallest: float  # the least weighted magnitude that still needs all its digits
    whole_limbs: bool = False  # the step then follows from the number of limbs alone

    def grid(self, room: int = 53) -> "SumGrid":
        """The form of sums that are kept in integers of `room` bits.

        Every term is first rounded to one step, which does not depend on `room`. Sums are then exact: they
        are the same in any order and on every path, and a row can leave one without a trace.

        The step is at least 2**26 times finer than `smallest` (2**56 for float64 centres), over a range of
        up to 1e290.
        """
        top = math.frexp(self.largest)[1]
        needed = top - math.frexp(self.smallest or 5e-324)[1] + (26 if self.single else 56)
        bits, usual = (min(_MOST_BITS, each - self.rows.bit_length()) for each in (room, 53))
        needed = -(-needed // usual) * usual if self.whole_limbs else needed
        total = min(max(needed, usual), _WIDEST_RANGE)
        limbs = -(-total // bits)
        return SumGrid(limbs, bits, total - (limbs - 1) * bits - top, top)


class SumGrid(NamedTuple):
    """The fixed-point form of sums, in which a term is `limbs` whole numbers.

    The first is the term times 2**exponent, and each next one is the remainder times 2**bits.

    A weight is first multiplied by 2**top, which brings it to the size of the points.
    """

    limbs: int
    bits: int
    exponent: int
    top: int


class Rule(IntEnum):
    """How a cluster's mean becomes its centre."""

    MEAN = 0
    UNIT_MEAN = 1  # scaled to length 1; a zero mean leaves the centre where it is
    MAJORITY = 2  # 1 above one half, else 0


class Step(NamedTuple):
    """An iteration's report, which may still be on its way from the device."""

    shifts: Callable[
        [], np.ndarray
    ]  # (active, k): each centre's squared shift, or -1 if its cluster is empty
    before: Array = None  # all centres before the step, if it can be taken back; valid until the next one


@dataclass
class Assignment:
    """One block's (replicates, rows) int32 labels, now and one pass ago; -1 before the first pass."""

    current: Array
    previous: Array
    may_cache: bool  # many passes follow, and no other block competes for a cache's budget
    memory: object = None  # what the search that finds these labels keeps between passes; see `remembered`

    @classmethod
    def blank(cls, like: Array, replicates: int, rows: int, may_cache: bool = False) -> "Assignment":
        xp = namespace(like)
        current, previous = (
            xp.full((replicates, rows), -1, dtype=xp.int32, device=like.device) for _ in range(2)
        )
        return cls(current, previous, may_cache)

    def remembered(self, kind: type[Kept], make: Callable[[], Kept]) -> Kept:
        """The search's memory of earlier passes, or a new one, which is kept only if it `may_cache`.

        A memory of another `kind` is that of a search which has been replaced, and is dropped.
        """
        if isinstance(self.memory, kind):
            return self.memory
        self.memory, made = None, make()
        if self.may_cache:
            self.memory = made
        return made

    def store(self, active: Active, found: Array) -> None:
        """Make `found` (active, rows) the current labels of the active replicates."""
        found = move_like(found, self.current)
        if len(active) == self.current.shape[0]:
            self.previous, self.current = self.current, found
            return
        put(self.previous, active.device, pick(self.current, active.device))
        put(self.current, active.device, found)


def goes_by_blocks(k: int, d: int) -> bool:
    """Whether a CPU searches in blocks. Narrow rows gain from that only among more centres."""
    return k >= (MANY_CENTERS if d >= WIDE else 4 * MANY_CENTERS)


def search_family(k: int, d: int) -> str:
    """The family of kernels with which a CPU searches among `k` centres."""
    return "blocks" if goes_by_blocks(k, d) else "panels" if d >= WIDE else "narrow"


def search_job(single: bool, k: int, d: int) -> str:
    """The name under which a CPU's search kernels are noted as compiled."""
    return f"{search_family(k, d)}{32 if single else 64}"
