"""Sparse rows: TF-IDF beside scikit-learn, and the peak memory of a large matrix."""

import json
import resource
import sys
import time
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import sparse

import xclust
from benchmarks import data
from benchmarks.timing import Row, python_call, race

ROWS, COLUMNS, STORED, K = 10**6, 10**5, 50, 100


def tfidf_row() -> Row:
    from sklearn.cluster import KMeans
    from sklearn.metrics import pairwise_distances_argmin_min

    x = data.banking77_tfidf()
    row, answers = race(
        f"P1 TF-IDF of BANKING77: {x.shape[0]:,}×{x.shape[1]:,}, k = 77, R = 10",
        lambda: xclust.kmeans(x, 77, init="k-means++", n_init=10, random_state=0).centers,
        {"scikit-learn": lambda: KMeans(77, n_init=10, random_state=0).fit(x).cluster_centers_},
    )
    inertia = {name: np.square(pairwise_distances_argmin_min(x, c)[1]).sum() for name, c in answers.items()}
    row.checks["inertia"] = ours = inertia.pop("xclust")
    row.checks |= {f"{name} inertia ratio": theirs / ours for name, theirs in inertia.items()}
    return row


def documents() -> Any:
    """float64 rows with one word from each of `STORED` stretches of the columns, near that of their topic."""
    rng, stretch = np.random.default_rng(0), COLUMNS // STORED
    topics, columns = rng.integers(stretch, size=(K, STORED)), np.empty((ROWS, STORED), np.int32)
    for part in np.split(columns, 100):
        words = topics[rng.integers(K, size=len(part))] + rng.geometric(0.02, part.shape)
        part[...] = words % stretch + stretch * np.arange(STORED)
    starts = STORED * np.arange(ROWS + 1, dtype=np.int32)
    return sparse.csr_array((rng.random(columns.size), columns.ravel(), starts), shape=(ROWS, COLUMNS))


def fit_documents(replicates: int) -> dict[str, float]:
    x, start = documents(), time.perf_counter()
    xclust.kmeans(x, K, init="k-means++", n_init=replicates, max_iter=3, random_state=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "seconds": time.perf_counter() - start,
        "peak GB of the process": peak / 1e9,
        "GB of x": (x.data.nbytes + x.indices.nbytes + x.indptr.nbytes) / 1e9,
    }


def rows() -> Iterator[Row]:
    if find_spec("numba"):
        with xclust.use_kernels("fused"):
            xclust.kmeans(sparse.eye_array(9), 2)
    try:
        yield tfidf_row()
    except FileNotFoundError as error:
        print(f"P1 is not run: {error}")


def memory_rows() -> Iterator[Row]:
    for replicates in (1, 10):
        found = json.loads(python_call("-m", "benchmarks.sparse", str(replicates))())
        workload = f"{ROWS:,}×{COLUMNS:,} with {STORED} values a row, k = {K}, R = {replicates}, 3 iterations"
        seconds = found.pop("seconds")
        yield Row(workload, seconds, seconds, {}, found)


if __name__ == "__main__":
    print(json.dumps(fit_documents(int(sys.argv[1]))))
