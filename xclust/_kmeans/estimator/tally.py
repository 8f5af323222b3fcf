"""What `partial_fit` keeps between batches, and how it follows the caller's edits."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from xclust._backends import Array, as_array, move_like, namespace, pick, to_float64, to_host
from xclust._inputs.checks import check_numbers


@dataclass(frozen=True)
class Tally:
    """The float64 mean of the points that each cluster has had, (k, d), and their total weight, (k, 1)."""

    means: Array
    weights: Array
    centers: Array  # a copy of those that the caller was given
    floors: np.ndarray | None = None  # (k,): see `Costs.floors`

    @classmethod
    def of(cls, centers: Array, weights: Array = None) -> "Tally":
        """`centers` as the means of points of those total `weights`, by default of none."""
        means = wide_copy(centers)
        if weights is None:
            weights = np.zeros(means.shape[0])
        return cls(means, move_like(to_float64(weights), means)[:, None], means)

    def following(self, centers: Array, counts: Array) -> "Tally":
        """This tally for float64 `centers` on the current device, and for the caller's `counts`, if any.

        A centre that has only changed places takes its rows along. A new one stands for the rows of its
        place. Counts that the caller has changed are taken as they are.
        """
        tally = self._following_centers(centers)
        if counts is None:
            return tally
        given = to_host(check_numbers(counts, "counts_"))
        with np.errstate(over="ignore"):  # without float64, the caller was given rounded counts
            own = to_host(self.weights)[:, 0].astype(np.result_type(given.dtype, np.float32))
        if np.array_equal(given, own):
            return tally
        if given.shape != centers.shape[:1] or not (np.isfinite(given) & (given >= 0)).all():
            raise ValueError(
                f"counts_ must hold a finite weight of at least 0 for each of the {centers.shape[0]} centres"
            )
        weights, floors = given.astype(np.float64), tally.floors
        if floors is not None:  # no cost shrinks by more than the weights do
            before = to_host(tally.weights)[:, 0]
            with np.errstate(all="ignore"):
                floors = floors * np.min(weights / before, initial=1, where=(before > 0) & (weights > 0))
            floors[weights == 0] = np.nan
        return replace(tally, weights=weights[:, None], floors=floors)

    def _following_centers(self, centers: Array) -> "Tally":
        if centers.shape != self.centers.shape:
            return Tally.of(centers)
        xp, given = namespace(centers), move_like(self.centers, centers)
        if xp.all(kept := xp.all(centers == given, axis=1)):
            return self
        changed, left, found = np.flatnonzero(~to_host(kept)), defaultdict(list), np.arange(centers.shape[0])
        for place, center in zip(changed, to_host(given)[changed], strict=True):
            left[center.tobytes()].append(place)
        for place, center in zip(changed, to_host(centers)[changed], strict=True):
            equals = left[center.tobytes()]
            found[place] = equals.pop(0) if equals else -1  # equal centres do not share their rows
        sources = np.where(found < 0, np.arange(len(found)), found)
        means, weights = (pick(move_like(each, centers), sources) for each in (self.means, self.weights))
        return Tally(xp.where(move_like(found < 0, centers)[:, None], centers, means), weights, centers)


def wide_copy(array: Array) -> Array:
    wide = to_float64(as_array(array))
    return namespace(wide).asarray(wide, copy=True)
