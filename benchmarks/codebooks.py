"""Large codebooks on a CPU: training them, and searching them."""

from collections.abc import Iterator
from functools import partial

import faiss
import numpy as np
from scipy.spatial.distance import cdist

import xclust
from benchmarks import data
from benchmarks.timing import Row, race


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
        peers = {"faiss": partial(index.search, x[:count], 1)}
        yield race(
            f"S2 predict, {count}×384, k = 4,096", partial(result.predict, x[:count]), peers, rounds=7
        )[0]
