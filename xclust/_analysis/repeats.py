"""The labels of several independent fits, with as much work shared as leaves them independent."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from xclust._backends import Array, as_array, move_like, pick, to_float64, to_host
from xclust._data.delivery import deliver
from xclust._kmeans.fit import fit_each
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.rows.distances import distance_named
from xclust._kmeans.rows.opening import open_rows
from xclust._kmeans.rows.path import effort_of
from xclust._kmeans.seeding.plus_plus import seeds_from_all_rows

_STATE_AT_ONCE = 1 << 24  # labels and entries of centres: bounds the memory of fits that share a call


def repeated_labels(
    x: Array, k: int, repeats: int, keywords: dict[str, Any], stream: np.random.Generator
) -> Iterator[Array]:
    """The labels of `repeats` fits of the matrix `x`, each distributed as `kmeans(x, k, **keywords)`."""
    keywords = keywords | {"random_state": stream}  # each fit draws its own seed from it
    device, n = keywords.pop("device"), x.shape[0]
    each = int(keywords["n_init"]) if _are_replicates(n, k, keywords) else None
    at_once = max(1, _STATE_AT_ONCE // ((n + k * x.shape[1]) * (each or 1)))
    if keywords["train_size"] is not None:  # the fits of one call would all learn from one sample
        at_once = 1
    for done in range(0, repeats, at_once):
        count = min(at_once, repeats - done)
        if each is None or count == 1:
            yield from (result.labels for result in fit_each(x, [k] * count, keywords, device, None))
            continue
        (result,) = fit_each(x, [k], keywords | {"n_init": count * each}, device, None)
        inertias = to_host(as_array(result.replicate_inertia)).reshape(count, each)
        best = inertias.argmin(axis=1) + each * np.arange(count)
        yield from _labels_under(pick(result.replicate_centers, best), result.metric, x, device)


def _labels_under(centers: Array, metric: str, x: Array, device: Any) -> list[Array]:
    """The labels for each of (count, k, d) `centers`, from one pass over the rows."""
    count, k, d = centers.shape
    job: dict[str, Any] = {"effort": count * effort_of(k, d), "centers": (count, k), "device": device}
    with open_rows(x, distance_named(metric), **job) as rows:
        assigner, centers = Assigner(rows), move_like(to_float64(centers), rows.like)
        assigner.allow_for(centers, "centers")
        run = assigner.labelled(centers)
        return [deliver(run.labels_of(index), x) for index in range(count)]


def _are_replicates(n: int, k: int, keywords: dict[str, Any]) -> bool:
    """Whether a fit is just the best of `n_init` replicates, which share no random draw."""
    init, n_init = keywords["init"], keywords["n_init"]
    if isinstance(n_init, bool) or not isinstance(n_init, Integral) or int(n_init) < 1:
        return False
    own_run = ("pinned", "size_min", "size_max", "callback")
    if keywords["refine"] is not False or any(keywords[name] is not None for name in own_run):
        return False
    return init == "random" or (init == "k-means++" and seeds_from_all_rows(n, k))
