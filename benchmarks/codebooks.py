"""Large codebooks on a CPU: training them, and searching them."""

import time
from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import faiss
import numpy as np
from scipy.spatial.distance import cdist
from superkmeans import SuperKMeans

import xclust
from benchmarks import data
from benchmarks.kmeans_cpu import (
    CODEBOOK_PEERS,
    PLUS_PLUS,
    fit_row,
    fixed_start,
    inertia_of,
    peak_bytes,
    present,
)
from benchmarks.timing import Row, race
from xclust._kmeans import starts


def _wrong_rows(x: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> int:
    return int((np.argsort(cdist(x, centers))[:, : labels.shape[1]] != labels).any(axis=1).sum())


def search_rows() -> Iterator[Row]:
    x = data.embeddings(100_000, 384)
    centers = xclust.kmeans(x, 4096, init="random", n_init=1, max_iter=2, random_state=0).centers
    result, index = xclust.KMeansResult.from_centers(centers), faiss.IndexFlatL2(384)
    index.add(centers)
    with xclust.use_kernels("fused"):  # fills the cache, as a program's first seconds of queries do
        result.search(x[:1])
        result.search(x[:64])
    title = "S1 search, n = 8: 100,000×384, k = 4,096"
    row, answers = race(title, partial(result.search, x, 8), {"faiss": partial(index.search, x, 8)})
    for name, (_, labels) in answers.items():
        row.checks[f"{name} wrong rows in 2,000"] = _wrong_rows(x[:2000], centers, labels[:2000])
    yield row
    for count in (1, 64):
        predict, until = partial(result.predict, x[:count]), time.perf_counter() + 1
        while time.perf_counter() < until:  # small calls load their kernels only after half a second
            predict()
        peers = {"faiss": partial(index.search, x[:count], 1)}
        yield race(f"S2 predict, {count}×384, k = 4,096", predict, peers, rounds=7)[0]


def table_rows() -> Iterator[Row]:
    """Large k on the token tables of two public models."""
    for x in present("C6", data.gpt2_table):
        title, options = "C6 GPT-2 table, to convergence", PLUS_PLUS | {"n_init": 1}
        yield (converged := fit_row(title, x, 1024, options, CODEBOOK_PEERS, with_default=True))
        if converged.peers["SuperKMeans"]:
            yield from (_as_good_row(x, converged, init) for init in ("k-means++", "tree"))
    for x in present("C7", data.minilm_table):
        yield (
            flat := fit_row(
                "C7 MiniLM table, 10 iterations", x, 8192, fixed_start(x, 8192, 10), CODEBOOK_PEERS
            )
        )
        yield from _tree_rows(flat)


def _peers_inertia(row: Row) -> float:
    return float(row.checks["inertia"] * row.checks["SuperKMeans inertia ratio"])


def _as_good_row(x: np.ndarray, converged: Row, init: str) -> Row:
    """The fit with the fewest iterations that reaches SuperKMeans' inertia, if ten do."""
    fit = partial(xclust.kmeans, x, 1024, init=init, n_init=1, random_state=0)
    iterations = next(
        (count for count in range(10) if fit(max_iter=count).inertia <= _peers_inertia(converged)), 10
    )
    title = f"C6 until SuperKMeans' inertia: init={init!r}, max_iter={iterations}"
    row, answers = race(title, partial(fit, max_iter=iterations), {}, rounds=1)
    row.peers = {name: converged.peers[name] for name in CODEBOOK_PEERS}
    row.checks |= {"inertia": answers["xclust"].inertia, "SuperKMeans inertia": _peers_inertia(converged)}
    return row


def lopsided_rows() -> Iterator[Row]:
    """A tree and three iterations, beside k-means++ to convergence. Inertias are means of five seeds."""
    for name, load, k in [
        ("BANKING77", data.banking77, 1024),
        ("Classes of Zipf's sizes", partial(data.zipf_classes, 30_000, 32, 1000), 1024),
        ("Lognormal rows", partial(data.lognormal, 30_000, 8), 1024),
        ("SIPU unbalance", data.unbalance, 8),
    ]:
        for x in present(name, load):
            flat = partial(xclust.kmeans, x, k, n_init=1, **PLUS_PLUS)
            tree = partial(flat, init="tree", max_iter=3)
            row, _ = race(f"{name}: {len(x):,}×{x.shape[1]}, k = {k:,}, a tree", tree, {"k-means++": flat})
            ours, theirs = (sum(fit(random_state=seed).inertia for seed in range(5)) for fit in (tree, flat))
            row.checks["inertia over k-means++'s"] = ours / theirs
            yield row


def _tree_rows(flat: Row) -> Iterator[Row]:
    x, k, grow, times = data.minilm_table(), 8192, starts.tree_starts, []
    fit = partial(xclust.kmeans, x, k, init="tree", n_init=1, random_state=0)
    title = "T1 MiniLM table, k = 8,192, a tree and 3 iterations"
    row, answers = race(title, partial(fit, max_iter=3), {}, rounds=1)
    row.peers = flat.peers
    row.checks["inertia"] = answers["xclust"].inertia
    row.checks["SuperKMeans inertia"] = _peers_inertia(flat)
    yield row

    def alone() -> xclust.KMeansResult:
        """The peer returns no labels, so the time until our centres are ready is noted too."""
        start = time.perf_counter()
        with patch.object(
            starts, "tree_starts", lambda *job: (grow(*job), times.append(time.perf_counter() - start))[0]
        ):
            return fit(max_iter=0)

    peers = {"SuperKMeans": lambda: SuperKMeans(k, x.shape[1], hierarchical=True).train(x)}
    row, answers = race(
        "T1 the tree alone, with exact labels, against a hierarchical fit", alone, peers, rounds=1
    )
    row.checks["seconds to the centres"] = (until := float(times[-1]))
    row.checks["SuperKMeans over those"] = row.peers["SuperKMeans"] / until
    row.checks["inertia"] = answers["xclust"].inertia
    row.checks["SuperKMeans inertia"] = inertia_of(x, answers["SuperKMeans"])
    yield row


def huge_rows() -> Iterator[Row]:
    x, results = data.embeddings(10**6, 128), []
    fit = partial(xclust.kmeans, x, 65_536, init="tree", n_init=1, max_iter=0, random_state=0)
    row, _ = race("1,000,000×128, k = 65,536, the tree alone", fit, {}, rounds=1)
    row.checks["peak beyond x, over x"] = peak_bytes(lambda: results.append(fit())) / x.nbytes
    row.checks["empty clusters"] = int(np.sum(results[0].sizes == 0))
    yield row
