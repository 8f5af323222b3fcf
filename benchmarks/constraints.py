"""Bounds on the clusters' sizes: beside k-means-constrained, and beside a fit without them."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np

import xclust
from benchmarks import data
from benchmarks.kmeans_cpu import peak_bytes
from benchmarks.timing import Row, race


def equal_sizes_row() -> Row:
    """Either side's inertia varies by 0.2% from seed to seed, so that of five is given."""
    x = data.banking77()[:13_000]
    options = {"size_min": 260, "size_max": 260, "init": "k-means++", "n_init": 1, "max_iter": 30}
    fit = partial(xclust.kmeans, x, 50, **options)
    with xclust.use_kernels("fused"):  # fills the cache, as a program's first seconds of calls do
        fit(max_iter=1)

    def peer(seed: int = 0) -> float:
        model = import_module("k_means_constrained").KMeansConstrained(50, random_state=seed, **options)
        return float(model.fit(x).inertia_)

    row, answers = race(
        "E1 BANKING77, 13,000 rows into 50 clusters of 260, at most 30 iterations",
        partial(fit, random_state=0),
        {"k-means-constrained": peer if find_spec("k_means_constrained") else None},
    )
    ours = [answers.pop("xclust"), *(fit(random_state=seed) for seed in range(1, 5))]
    row.checks["sizes"] = np.unique([each.sizes for each in ours]).tolist()
    row.checks["inertias"] = [round(each.inertia) for each in ours]
    for name, first in answers.items():
        theirs = [first, *map(peer, range(1, 5))]
        row.checks[f"{name} inertias"] = [round(each) for each in theirs]
        row.checks["our mean over its"] = sum(each.inertia for each in ours) / sum(theirs)
    return row


def million_row() -> Row:
    x = data.embeddings(10**6, 128)
    free = partial(xclust.kmeans, x, 1000, init="k-means++", n_init=1, max_iter=20, tol=0, random_state=0)
    bounded = partial(free, size_min=900, size_max=1100)
    title = "1,000,000×128 into 1,000 clusters of 900 to 1,100, 20 iterations"
    row, answers = race(title, bounded, {"xclust without bounds": free}, rounds=1)
    row.checks["sizes"] = [int(extreme(answers["xclust"].sizes)) for extreme in (min, max)]
    row.checks["peak memory over that without, x included"] = (x.nbytes + peak_bytes(bounded)) / (
        x.nbytes + peak_bytes(free)
    )
    return row


def _cliff_row(title: str, x: np.ndarray, k: int, max_iter: int = 10, size_max: int | None = None) -> Row:
    """Equal sizes, unless `size_max` is given.

    The target is ten times the same start and iterations on normal rows without bounds, plus half a second.
    """
    x, plain = x.astype(np.float32), np.random.default_rng(1).standard_normal(x.shape, np.float32)
    fit = partial(xclust.kmeans, n_clusters=k, init="k-means++", n_init=1, tol=0, random_state=0)
    bounds = {"size_min": None if size_max else len(x) // k, "size_max": size_max or len(x) // k}
    bounded = partial(fit, x, max_iter=max_iter, **bounds)
    free = partial(fit, max_iter=bounded().n_iter)
    peers = {"normal rows without bounds": partial(free, plain), "its rows without bounds": partial(free, x)}
    row, answers = race(f"{title}, k = {k}", bounded, dict(peers), rounds=1, rest=0.1)
    row.checks["sizes"] = [int(extreme(answers["xclust"].sizes)) for extreme in (min, max)]
    row.checks["iterations, and the peers'"] = [each.n_iter for each in answers.values()]
    target, own = (10 * (row.peers[name] or 0) + 0.5 for name in peers)
    row.checks["time over the target"] = row.seconds / target
    row.checks["were the target set by its rows"] = row.seconds / own
    return row


def cliff_rows() -> Iterator[Row]:
    """Data on which rows must go far from their nearest centres, or all want the same ones."""
    rng, n = np.random.default_rng(0), 200_000
    groups = 10 * rng.normal(size=(50, 32))[rng.integers(50, size=n)] + rng.normal(size=(n, 32))
    yield _cliff_row("Equal sizes, 200,000×32 in 50 separate groups", groups, 50)
    half_zero = rng.normal(size=(2000, 16)) * (np.arange(2000) % 2)[:, None]
    yield _cliff_row("Equal sizes, 2,000×16 with half the rows zero", half_zero, 100)
    tails = rng.lognormal(size=(n, 4))
    yield (tenth := _cliff_row("Equal sizes, 20,000×4 lognormal", tails[: n // 10], 100))
    whole = _cliff_row("Equal sizes, 200,000×4 lognormal", tails, 100)
    whole.checks["time over that of a tenth of the rows"] = whole.seconds / tenth.seconds
    yield whole
    yield _cliff_row("Equal sizes, 20,000×4 lognormal", tails[: n // 10], 1000)
    yield _cliff_row("At most twice the mean size, 20,000×4 lognormal", tails[: n // 10], 100, size_max=400)
    yield _cliff_row("Equal sizes, 2,000×1 normal, 2 iterations", rng.normal(size=(2000, 1)), 100, max_iter=2)
    yield _cliff_row("Equal sizes, 20,000×200 one-hot", np.eye(200)[rng.integers(200, size=20_000)], 100)


def rows() -> Iterator[Row]:
    yield equal_sizes_row()
    yield from cliff_rows()


def large_rows() -> Iterator[Row]:
    yield million_row()
