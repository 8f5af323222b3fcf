"""The arguments of `kmeans`, checked."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from xclust._backends import Array, guest, namespace, to_float64
from xclust._checks import check_choice, check_count, check_numbers, first_true
from xclust._kmeans.distances import Distance, distance_named
from xclust._kmeans.result import KMeansState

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
    refine: bool
    callback: Callable[[KMeansState], object] | None
    progress: bool

    def effort(self, k: int, d: int) -> float:
        """Roughly the operations for each row in one iteration."""
        runs = self.replicates + _RUNS_IN_A_REFINEMENT * self.refine
        return runs * (k + 8) * (d + 64)

    def agreed_across_ranks(self) -> dict[str, Any]:
        """What must be the same on every rank."""
        return {
            "n_init": self.replicates,
            "init": self.init if isinstance(self.init, str) else "an array",
            "metric": self.distance.name,
            "max_iter": self.max_iter,
            "tol": self.tol,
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
    refine: Any,
    callback: Any,
    progress: Any,
) -> Options:
    """The keywords of `kmeans` as `Options`, for the matrix `x`."""
    if isinstance(init, str):
        init, replicates = check_choice(init, "init", ("k-means++", "random")), check_count(n_init, "n_init")
    else:
        init = _check_starts(init, x.shape[1])
        replicates = init.shape[0]
    if isinstance(tol, bool) or not isinstance(tol, Real):
        raise TypeError(f"tol must be a number, not {tol!r}")
    if not 0 <= float(tol) < math.inf:
        raise ValueError(f"tol must be finite and at least 0, not {tol}")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of one argument or None, not {callback!r}")
    if random_state is not None and not isinstance(random_state, np.random.Generator):
        if isinstance(random_state, bool) or not isinstance(random_state, int | np.integer):
            raise TypeError(
                f"random_state must be an integer, a numpy Generator or None, not {random_state!r}"
            )
        check_count(random_state, "random_state", least=0)
    for name, flag in (("refine", refine), ("progress", progress)):
        if not isinstance(flag, bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {flag!r}")
    return Options(
        replicates=replicates,
        init=init,
        distance=distance_named(metric),
        max_iter=check_count(max_iter, "max_iter"),
        tol=float(tol),
        weights=check_weights(sample_weight, x.shape[0]),
        random_state=random_state,
        refine=bool(refine),
        callback=callback,
        progress=bool(progress),
    )


def _check_starts(init: Any, d: int) -> Array:
    if init is None or callable(init):
        raise TypeError(f"init must be 'k-means++', 'random' or an array of centres, not {init!r}")
    starts = check_numbers(init, "init")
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
