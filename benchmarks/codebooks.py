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
from benchmarks import data, kmeans_cpu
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


def _inertia(x: np.ndarray, centers: np.ndarray) -> float:
    """By faiss's labels, in float64."""
    return float(np.square(x - centers[faiss.knn(x, centers, 1)[1][:, 0]]).sum(dtype=np.float64))


def table_rows() -> Iterator[Row]:
    """C6 and C7; then T1, whose flat peer is C7's."""
    for flat in kmeans_cpu.table_rows():
        yield flat
        if flat.workload.startswith("C7"):
            yield from _tree_rows(flat)


def _tree_rows(flat: Row) -> Iterator[Row]:
    x, k, grow, times = data.minilm_table(), 8192, starts.tree_starts, []
    fit = partial(xclust.kmeans, x, k, init="tree", n_init=1, random_state=0)
    title = "T1 MiniLM table, k = 8,192, a tree and 3 iterations"
    row, answers = race(title, partial(fit, max_iter=3), {}, rounds=1)
    row.peers = flat.peers
    row.checks["inertia"] = _inertia(x, answers["xclust"].centers)
    row.checks["SuperKMeans inertia"] = flat.checks["inertia"] * flat.checks["SuperKMeans inertia ratio"]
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
    row.checks["seconds to the centres"] = (until := float(np.median(times[1:])))
    row.checks["SuperKMeans over those"] = row.peers["SuperKMeans"] / until
    row.checks["inertia"] = _inertia(x, answers["xclust"].centers)
    row.checks["SuperKMeans inertia"] = _inertia(x, answers["SuperKMeans"])
    yield row


def huge_rows() -> Iterator[Row]:
    x, results = data.embeddings(10**6, 128), []
    fit = partial(xclust.kmeans, x, 65_536, init="tree", n_init=1, max_iter=0, random_state=0)
    row, _ = race("1,000,000×128, k = 65,536, the tree alone", fit, {}, rounds=1)
    row.checks["peak beyond x, over x"] = kmeans_cpu.peak_bytes(lambda: results.append(fit())) / x.nbytes
    row.checks["empty clusters"] = int(np.sum(results[0].sizes == 0))
    yield row
