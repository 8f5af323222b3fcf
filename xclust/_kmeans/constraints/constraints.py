"""`pinned`, `size_min` and `size_max`: checked, and made into an assigner."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xclust._backends import guest, to_host
from xclust._inputs.checks import check_count, check_numbers
from xclust._kmeans.constraints.pins import Pinned
from xclust._kmeans.constraints.sizes.market import Limits
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.rows.rows import Rows
from xclust._shards import Shards


@dataclass(frozen=True)
class Constraints:
    """The pins and the limits on size, for this rank's `n` rows."""

    n: int
    pins: np.ndarray | None
    size_min: int | None
    size_max: int | None

    @classmethod
    def of(cls, n: int, pinned: Any, size_min: Any, size_max: Any) -> "Constraints":
        return cls(
            n,
            None if pinned is None else _check_pins(pinned, n),
            None if size_min is None else check_count(size_min, "size_min", least=0),
            None if size_max is None else check_count(size_max, "size_max"),
        )

    @property
    def size_limits(self) -> str:
        """The names of the bounds that are given, if any."""
        return " and ".join(name for name in ("size_min", "size_max") if getattr(self, name) is not None)

    def check_against(self, k: int) -> None:
        """Raise unless some labels below `k` meet them all."""
        if self.pins is not None and (outside := (self.pins < -1) | (self.pins >= k)).any():
            row = int(outside.argmax())
            raise ValueError(
                f"pinned is {self.pins[row]:.0f} in row {row}, but n_clusters={k}; "
                f"give each row a cluster from 0 to {k - 1}, or -1 to leave it free"
            )
        if self.size_limits and k <= self.n:  # the fit refuses more clusters than rows
            self._check_sizes(k)

    def _check_sizes(self, k: int) -> None:
        n, least, most, held = self.n, self.size_min or 0, self.size_max or self.n, self._held(k)
        if self.size_max and least > most:
            raise ValueError(f"size_min={least} is more than size_max={most}; swap them, or change one")
        if k * least > n:
            raise ValueError(
                f"size_min={least} needs {k * least} rows for n_clusters={k}, but x has {n}; "
                f"lower size_min to {n // k}, or ask for fewer clusters"
            )
        if k * most < n:
            raise ValueError(
                f"size_max={most} leaves room for {k * most} rows in n_clusters={k}, but x has {n}; "
                f"raise size_max to {-(-n // k)}, or ask for more clusters"
            )
        if held.max() > most:
            raise ValueError(
                f"pinned has {held.max()} rows in cluster {held.argmax()}, more than size_max={most}; "
                "raise size_max, or pin fewer"
            )
        if (needed := int(self._limits(k).least.sum())) > n - held.sum():
            raise ValueError(
                f"size_min={least} needs {needed} rows besides those in pinned, which leaves only "
                f"{n - held.sum()} free; lower size_min, or pin fewer"
            )

    def _held(self, k: int) -> np.ndarray:
        pins = np.empty(0) if self.pins is None else self.pins[self.pins >= 0]
        return np.bincount(pins.astype(np.intp), minlength=k)

    def _limits(self, k: int) -> Limits:
        """The limits on each cluster's number of free rows."""
        least, most = self.size_min or 0, min(self.size_max or self.n, self.n)
        return Limits(np.full(k, least), np.full(k, most)).less(self._held(k))

    def pins_in_force(self, shards: Shards) -> np.ndarray | None:
        """For `Rows.pins`. A rank that pins nothing may leave `pinned` out."""
        if self.pins is None and shards.size == 1:
            return None
        pins = np.full(self.n, -1, np.int32) if self.pins is None else self.pins.astype(np.int32)
        return pins if any(shards.gather(bool((pins >= 0).any()))) else None

    def on(self, nearest: Assigner, k: int) -> Assigner:
        """The assigner that labels the rows of `nearest`, which may be a sample, within these constraints."""
        rows = nearest.rows
        assigner = nearest if rows.pins is None else Pinned(nearest, rows.pins)
        if not self.size_limits:
            return assigner
        from xclust._kmeans.constraints.sizes.assigner import Bounded  # which loads SciPy

        free = np.arange(rows.n) if rows.pins is None else np.flatnonzero(rows.pins < 0)
        limits = self._limits(k).scaled(len(free), self.n - int(self._held(k).sum()))
        return Bounded(assigner, nearest.frame, free, limits)


def _check_pins(pinned: Any, n: int) -> np.ndarray:
    given = check_numbers(pinned, "pinned")
    if tuple(given.shape) != (n,):
        raise ValueError(f"pinned must have shape ({n},), one for each row of x, not {tuple(given.shape)}")
    with guest(given):
        pins = to_host(given)
    if pins.dtype == bool:
        raise TypeError("pinned must hold clusters, not booleans; pass numpy.where(known, labels, -1)")
    if pins.dtype.kind == "f" and (fractional := pins != np.rint(pins)).any():
        row = int(fractional.argmax())
        raise ValueError(f"pinned is {pins[row]} in row {row}; pass whole numbers, and -1 for a free row")
    return pins


def check_free_rows(rows: Rows, needed: int) -> None:
    """Raise unless there is a free row to start each of `needed` clusters from."""
    if needed > (free := sum(rows.shards.gather(np.count_nonzero(rows.free_weights())))):
        raise ValueError(
            f"pinned gives {needed} of the clusters no start, but only {free} of the rows to train on are "
            f"free{'' if rows.weights is None else ' and of positive weight'}; "
            "ask for fewer clusters, or pin fewer rows"
        )
