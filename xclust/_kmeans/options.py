"""The arguments of `kmeans`, checked."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from xclust._backends import Array, guest, namespace, to_float64, to_host
from xclust._inputs.checks import check_choice, check_count, check_dense, check_numbers, first_true
from xclust._inputs.generators import check_random_state
from xclust._inputs.sparse import SparseRows
from xclust._kmeans.constraints.constraints import Constraints
from xclust._kmeans.lloyd.snapshot import KMeansState
from xclust._kmeans.rows.distances import Distance, distance_named
from xclust._kmeans.rows.path import SURE_PASSES, effort_of
from xclust._kmeans.seeding import auto
from xclust._kmeans.seeding.merged import GATHERINGS, seed_count
from xclust._shards import Shards

INIT_METHODS = ("auto", "merge", "k-means++", "random", "tree")
_RUNS_IN_A_REFINEMENT = 8


@dataclass(frozen=True)
class Options:
    """How to fit, for any number of clusters."""

    replicates: int  # with `auto_replicates`, only once they are `settled`
    auto_replicates: bool
    init: Any  # the name of a method, (replicates, k, d) centres, or the host's (n,) labels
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

    @property
    def method(self) -> str:
        """The name in `init`, or "centres" or "labels" for an array."""
        return self.init if isinstance(self.init, str) else "labels" if self.init.ndim == 1 else "centres"

    @property
    def merges(self) -> bool:
        """Whether any replicate may start by merging. Once settled, "auto" stands for a few that do."""
        return self.method in ("auto", "merge")

    def settled(
        self, k: int, d: int, *, pinned: bool, dependable: int = auto.DEPENDABLE_AT_LATEST
    ) -> "Options":
        """These options with the start and the replicates that "auto" takes for `k` clusters.

        One merged replicate would do for `dependable` clusters. The default gives the most replicates.
        """
        if not self.merges:
            return self
        init, replicates = "merge", auto.merged_replicates(k, dependable)
        if self.method == "auto" and (pinned or not self.distance.has_means or not auto.merging_pays(k, d)):
            init, replicates = "k-means++", auto.restarts_for(k, d)
        # Merging knows nothing of bounds on size, so there too it is only one of the ways to start.
        elif self.method == "auto" and (k < auto.FEW_CLUSTERS or self.constraints.size_limits):
            init, replicates = "auto", auto.mixed_replicates(k)
        return replace(self, init=init, replicates=replicates if self.auto_replicates else self.replicates)

    def most_centers(self, k: int, d: int) -> int:
        """How many centres a replicate has at its start."""
        return seed_count(k, d) if self.merges else k

    def effort(self, k: int, d: int) -> float:
        """Roughly the operations for each row in one iteration. A merged replicate takes as long as two."""
        merged = {"merge": self.replicates, "auto": auto.merged_share(self.replicates)}.get(self.method, 0)
        return (self.replicates + merged + _RUNS_IN_A_REFINEMENT * self.refine) * effort_of(k, d)

    def share_of_work(self, n: int) -> float:
        """The part of `effort` that is left by training on a sample, of `n` rows over all ranks."""
        if self.train_size is None:
            return 1.0
        sampled = self.train_size / max(1, n)
        return min(1.0, sampled + 1 / (SURE_PASSES * self.replicates))

    @property
    def passes(self) -> int:
        """Over the rows, at most. Seeding counts as two."""
        return self.max_iter + 1 + 2 * ("seeds" in self.kernels) + GATHERINGS * self.merges

    @property
    def kernels(self) -> tuple[str, ...]:
        """The names of the kernels that the fit needs besides a search."""
        averages = self.merges or self.method in ("tree", "labels") or self.constraints.pins is not None
        seeds = self.merges or self.method in ("k-means++", "tree")
        return ("sums",) * (self.max_iter > 0 or averages) + ("seeds",) * seeds

    def check_against(self, ks: list[int], shards: Shards) -> None:
        """Raise for what does not suit these numbers of clusters, or several ranks."""
        if self.method == "labels" and (outside := (self.init < -1) | (self.init >= ks[0])).any():
            row = int(outside.argmax())
            raise ValueError(
                f"init is {self.init[row]} in row {row}, but n_clusters={ks[0]}; "
                f"give each row a cluster from 0 to {ks[0] - 1}, or -1 for none"
            )
        if self.method == "centres" and ks != [self.init.shape[1]]:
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
            ("pinned", f"init={self.method!r}"): pinned and self.method in ("tree", "merge"),
        }
        for (own, other), clash in clashes.items():
            if clash:
                raise ValueError(f"{own} cannot be combined with {other}; leave one out")
        for k in ks:
            self.constraints.check_against(k)

    def agreed_across_ranks(self) -> dict[str, Any]:
        """The options that must be the same on every rank."""
        return {
            "n_init": "auto" if self.auto_replicates else self.replicates,
            "init": "an array" if self.method == "centres" else self.method,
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
        init, replicates = check_choice(init, "init", INIT_METHODS), check_replicates(n_init, auto.RESTARTS)
    else:
        init = _check_array_init(init, *x.shape)
        replicates = 1 if init.ndim == 1 else init.shape[0]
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
    if isinstance(init, str) and init == "merge" and not distance.has_means:
        raise ValueError(f"init='merge' does not work with metric={distance.name!r}; use 'auto'")
    return Options(
        replicates=replicates,
        auto_replicates=isinstance(init, str) and isinstance(n_init, str),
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


def check_replicates(n_init: Any, usual: int) -> int:
    """`n_init` as a number, which is the `usual` one for "auto"."""
    if not isinstance(n_init, str):
        return check_count(n_init, "n_init")
    check_choice(n_init, "n_init, unless it is an integer,", ("auto",))
    return usual


def _check_array_init(init: Any, n: int, d: int) -> Array:
    """`init` as (replicates, k, d) centres, or as n labels on the host."""
    if init is None or callable(init) or (array := check_dense(init, "init")).ndim != 1:
        return check_starts(init, d)
    if array.shape[0] != n:
        raise ValueError(
            f"init must have shape (n_clusters, {d}) or (replicates, n_clusters, {d}) for centres, "
            f"or ({n},) for labels, not {tuple(array.shape)}"
        )
    if n and not namespace(array).isdtype(array.dtype, "integral"):
        raise TypeError(
            f"init must hold integers to be labels, not {array.dtype}; centres need shape (n_clusters, {d})"
        )
    with guest(array):
        return to_host(array)


def check_tol(tol: Any) -> float:
    if isinstance(tol, bool) or not isinstance(tol, Real):
        raise TypeError(f"tol must be a number, not {tol!r}")
    if not 0 <= float(tol) < math.inf:
        raise ValueError(f"tol must be finite and at least 0, not {tol}")
    return float(tol)


def check_starts(init: Any, d: int) -> Array:
    """An array `init` as (replicates, k, d) centres."""
    if init is None or callable(init):
        raise TypeError(
            f"init must be {', '.join(map(repr, INIT_METHODS))} or an array of centres, not {init!r}"
        )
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
