"""Large codebooks on a GPU, beside plain torch: searching them, and training them by a tree."""

from collections.abc import Iterator
from functools import partial

import torch

import xclust
from benchmarks import data
from benchmarks.kmeans_gpu import audit, plain_torch
from benchmarks.timing import Row, race


def top_by_torch(x: torch.Tensor, centers: torch.Tensor, n: int) -> torch.Tensor:
    return torch.cat([torch.cdist(rows, centers).topk(n, largest=False)[1] for rows in x.split(1 << 15)])


def rows(toy: bool) -> Iterator[Row]:
    timed = partial(race, rounds=1 if toy else 3, wait=torch.cuda.synchronize)
    n, d, k, large_n, large_k = (130, 16, 40, 130, 9) if toy else (100_000, 384, 4096, 250_000, 8192)
    x = data.embeddings(large_n, d, "cuda")
    centers = (x[-k:] + x[:k]) / 2
    result = xclust.KMeansResult.from_centers(centers)
    with xclust.use_kernels("fused"):
        peers = {"plain torch": partial(top_by_torch, x[:n], centers, 8)}
        row, answers = timed(
            f"S1 search, n = 8: {n:,}×{d}, k = {k:,}", partial(result.search, x[:n], 8), peers
        )
        exact = top_by_torch(x[:n].double(), centers.double(), 8)
        for name, labels in {"xclust": answers["xclust"][1], "plain torch": answers["plain torch"]}.items():
            row.checks[f"{name} wrong rows"] = int((labels != exact).any(dim=1).sum())
        yield row
        for count in (1, 64):
            peers = {"plain torch": partial(top_by_torch, x[:count], centers, 1)}
            yield timed(f"S2 predict, {count}×{d}, k = {k:,}", partial(result.predict, x[:count]), peers)[0]
        fit = partial(xclust.kmeans, x, large_k, init="tree", n_init=1, random_state=0)
        peers = {
            "plain torch": partial(plain_torch, x, x[None, :large_k], 10),
            "the tree alone": partial(fit, max_iter=0),
        }
        title = f"T1 a tree and 2 iterations, against 10 flat: {large_n:,}×{d}, k = {large_k:,}"
        row, answers = timed(title, partial(fit, max_iter=2), peers)
        inertia, row.checks["wrong labels"] = audit(x, answers["xclust"].centers, answers["xclust"].labels)
        labels, flat = answers["plain torch"]
        row.checks["plain torch inertia ratio"] = audit(x, flat[0], labels[0])[0] / inertia
        yield row
