"""The arguments of `kmeans`, checked."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from xclust._backends import Array, guest, namespace, to_float64
from xclust._inputs.checks import check_choice, check_count, check_dense, check_numbers, first_true
from xclust._inputs.generators import check_random_state
from xclust._inputs.sparse import SparseRows
from xclust._kmeans.constraints.constraints import Constraints
from xclust._kmeans.lloyd.snapshot import KMeansState
from xclust._kmeans.rows.distances import Distance, distance_named
from xclust._kmeans.rows.path import SURE_PASSES, effort_of
from xclust._shards import Shards

_RUNS_IN_A_REFINEMENT = 8


@dataclass(frozen=True)
class Options:
    """How to fit, for any number of clusters."""

    replicates: int
    init: Any  # the name of a method, or (replicates, k, d) centres
    distance: Distance
    max_iter: int
    tol: float
    weights: Array
    random_state: Any
    train_size: int | None
    constraints: Constraints
    refine: bool
    callback: Callable[[KMeansState], object] | None
    progress: bool

    def effort(self, k: int, d: int) -> float:
        """Roughly the operations for each row in one iteration."""
        runs = self.replicates + _RUNS_IN_A_REFINEMENT * self.refine
        return runs * effort_of(k, d)

    def share_of_work(self, n: int, shards: Shards) -> float:
        """The part of `effort` that is left by training on a sample, where this rank has `n` rows."""
        if self.train_size is None:
            return 1.0
        sampled = self.train_size / max(1, sum(shards.gather(n)))
        return min(1.0, sampled + 1 / (SURE_PASSES * self.replicates))

    @property
    def passes(self) -> int:
        """Over the rows, at most. Seeding counts as two."""
        return self.max_iter + 1 + 2 * ("seeds" in self.kernels)

    @property
    def kernels(self) -> tuple[str, ...]:
        """The names of the kernels that the fit needs besides a search."""
        method = self.init if isinstance(self.init, str) else None
        sums = self.max_iter > 0 or method == "tree" or self.constraints.pins is not None
        return ("sums",) * sums + ("seeds",) * (method == "k-means++")

    def check_against(self, ks: list[int], shards: Shards) -> None:
        """Raise for what does not suit these numbers of clusters, or several ranks."""
        if not isinstance(self.init, str) and ks != [self.init.shape[1]]:
            raise ValueError(
                f"init has {self.init.shape[1]} centres, but n_clusters is {ks[0]}; make them agree"
            )
        if self.train_size is not None and self.train_size < max(ks):
            raise ValueError(
                f"train_size={self.train_size} is less than n_clusters={max(ks)}; "
                "sample at least one row for each cluster, and better a few dozen"
            )
        if shards.size > 1 and (self.refine or not self.distance.has_sums):
            name = "refine=True" if self.refine else f"metric={self.distance.name!r}"
            raise ValueError(
                f"{name} does not work with process_group; gather the rows on one rank to use it"
            )
        self._check_constraints(ks, shards)

    def _check_constraints(self, ks: list[int], shards: Shards) -> None:
        limits, pinned = self.constraints.size_limits, self.constraints.pins is not None
        clashes = {
            (limits, "process_group"): limits and shards.size > 1,
            (limits, "sample_weight"): limits and self.weights is not None,
            (limits or "pinned", "refine=True"): (limits or pinned) and self.refine,
            ("pinned", "init='tree'"): pinned and isinstance(self.init, str) and self.init == "tree",
        }
        for (own, other), clash in clashes.items():
            if clash:
                raise ValueError(f"{own} cannot be combined with {other}; leave one out")
        for k in ks:
            self.constraints.check_against(k)

    def agreed_across_ranks(self) -> dict[str, Any]:
        """The options that must be the same on every rank."""
        return {
            "n_init": self.replicates,
            "init": self.init if isinstance(self.init, str) else "an array",
            "metric": self.distance.name,
            "max_iter": self.max_iter,
            "tol": self.tol,
            "train_size": self.train_size,
            "sample_weight": "absent" if self.weights is None else "given",
        }


def check_options(
    x: Array,
    *,
    n_init: Any,
    init: Any,
    metric: Any,
    max_iter: Any,
    tol: Any,
    sample_weight: Any,
    random_state: Any,
    train_size: Any,
    pinned: Any,
    size_min: Any,
    size_max: Any,
    refine: Any,
    callback: Any,
    progress: Any,
) -> Options:
    """The keywords of `kmeans` as `Options`, for the matrix `x`."""
    if isinstance(init, str):
        init, replicates = (
            check_choice(init, "init", ("k-means++", "random", "tree")),
            check_count(n_init, "n_init"),
        )
    else:
        init = check_starts(init, x.shape[1])
        replicates = init.shape[0]
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of one argument or None, not {callback!r}")
    for name, flag in (("refine", refine), ("progress", progress)):
        if not isinstance(flag, bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {flag!r}")
    max_iter = check_count(max_iter, "max_iter", least=0)
    if refine and not max_iter:
        raise ValueError("refine=True does not work with max_iter=0, since it iterates; leave one out")
    distance = distance_named(metric)
    if isinstance(init, str) and init == "tree" and (isinstance(x, SparseRows) or not distance.has_sums):
        other = "sparse x" if distance.has_sums else f"metric={distance.name!r}"
        raise ValueError(f"init='tree' does not work with {other}; use 'k-means++' or 'random'")
    return Options(
        replicates=replicates,
        init=init,
        distance=distance,
        max_iter=max_iter,
        tol=check_tol(tol),
        weights=check_weights(sample_weight, x.shape[0]),
        random_state=check_random_state(random_state),
        train_size=None if train_size is None else check_count(train_size, "train_size"),
        constraints=Constraints.of(x.shape[0], pinned, size_min, size_max),
        refine=bool(refine),
        callback=callback,
        progress=bool(progress),
    )


def check_tol(tol: Any) -> float:
    if isinstance(tol, bool) or not isinstance(tol, Real):
        raise TypeError(f"tol must be a number, not {tol!r}")
    if not 0 <= float(tol) < math.inf:
        raise ValueError(f"tol must be finite and at least 0, not {tol}")
    return float(tol)


def check_starts(init: Any, d: int) -> Array:
    """An array `init` as (replicates, k, d) centres."""
    if init is None or callable(init):
        raise TypeError(f"init must be 'k-means++', 'random', 'tree' or an array of centres, not {init!r}")
    starts = check_dense(init, "init")
    if starts.ndim not in (2, 3) or starts.shape[-1] != d or 0 in starts.shape:
        raise ValueError(
            f"init must have shape (n_clusters, {d}) or (replicates, n_clusters, {d}), "
            f"not {tuple(starts.shape)}"
        )
    return starts[None, ...] if starts.ndim == 2 else starts


def check_weights(sample_weight: Any, n: int) -> Array:
    """`sample_weight` as n float64 weights, or None."""
    if sample_weight is None:
        return None
    weights = check_numbers(sample_weight, "sample_weight")
    if tuple(weights.shape) != (n,):
        raise ValueError(
            f"sample_weight must have shape ({n},), one for each row of x, not {tuple(weights.shape)}"
        )
    weights = to_float64(weights)
    xp = namespace(weights)
    with guest(weights):
        bad = ~(xp.isfinite(weights) & (weights >= 0))
        if xp.any(bad):
            row = first_true(bad)
            raise ValueError(
                f"sample_weight is {float(weights[row])} in row {row}; "
                "weights must be finite and not negative"
            )
    return weights
