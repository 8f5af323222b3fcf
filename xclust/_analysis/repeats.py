"""The labels of several independent fits, with as much work shared as leaves them independent."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from xclust._backends import Array, as_array, to_host
from xclust._kmeans.codebook.codebook import Codebook
from xclust._kmeans.fit import fit_each
from xclust._kmeans.seeding.plus_plus import seeds_from_all_rows

_LABELS_AT_ONCE = 1 << 24  # bounds the memory of fits that share a call


def repeated_labels(
    x: Array, k: int, repeats: int, keywords: dict[str, Any], stream: np.random.Generator
) -> Iterator[Array]:
    """The labels of `repeats` fits of the matrix `x`, each distributed as those of `kmeans(x, k, **keywords)`."""
    keywords = keywords | {"random_state": stream}  # each fit draws its own seed from it
    device, n = keywords.pop("device"), x.shape[0]
    each = int(keywords["n_init"]) if _are_replicates(n, k, keywords) else None
    # The fits of one call would all learn from one sample of `train_size` rows.
    at_once = 1 if keywords["train_size"] is not None else max(1, _LABELS_AT_ONCE // (n * (each or 1)))
    for done in range(0, repeats, at_once):
        count = min(at_once, repeats - done)
        if each is None or count == 1:
            yield from (result.labels for result in fit_each(x, [k] * count, keywords, device, None))
            continue
        (result,) = fit_each(x, [k], keywords | {"n_init": count * each}, device, None)
        inertias = to_host(as_array(result.replicate_inertia)).reshape(count, each)
        for best in (inertias.argmin(axis=1) + each * np.arange(count)).tolist():
            yield Codebook(result.replicate_centers[best, ...], result.metric).predict(x, device)


def _are_replicates(n: int, k: int, keywords: dict[str, Any]) -> bool:
    """Whether a fit is just the best of `n_init` replicates, which share no random draw."""
    init, n_init = keywords["init"], keywords["n_init"]
    if isinstance(n_init, bool) or not isinstance(n_init, Integral) or int(n_init) < 1:
        return False
    own_run = ("pinned", "size_min", "size_max", "callback")
    if keywords["refine"] is not False or any(keywords[name] is not None for name in own_run):
        return False
    return init == "random" or (init == "k-means++" and seeds_from_all_rows(n, k))
