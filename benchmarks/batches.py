"""Many small problems in one call, on a CPU and on a GPU."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

import xclust
from benchmarks import data
from benchmarks.timing import Row, race

# Problems, rows, columns, clusters and iterations.
SHAPES = {"B1": (512, 196, 384, 8, 10), "B2": (384, 128, 64, 16, 10), "B3": (48, 65_536, 8, 256, 25)}
TOY = (3, 40, 16, 4, 2)


def plain_torch(x: torch.Tensor, k: int, iterations: int) -> torch.Tensor:
    """Batched Lloyd's iteration from random rows, as one would write it in torch. Returns the centres."""
    count, n, d = x.shape
    centers = x[:, torch.randperm(n)[:k]]
    for _ in range(iterations):
        labels = torch.cdist(x, centers).argmin(dim=2)
        sums = x.new_zeros(count, k, d).scatter_add_(1, labels[:, :, None].expand_as(x), x)
        sizes = x.new_zeros(count, k).scatter_add_(1, labels, x.new_ones(count, n))[:, :, None]
        centers = torch.where(sizes > 0, sums / sizes, centers)
    return centers


def faiss_quantizer(x: torch.Tensor, k: int, iterations: int) -> Any:
    """Its rows are the problems' side by side, which is not timed."""
    (count, n, d), faiss = x.shape, import_module("faiss")
    rows = x.permute(1, 0, 2).reshape(n, -1).numpy()

    def train() -> torch.Tensor:
        quantizer = faiss.ProductQuantizer(count * d, count, k.bit_length() - 1)
        quantizer.cp.niter, quantizer.cp.max_points_per_centroid = iterations, n
        quantizer.train(rows)
        return torch.as_tensor(faiss.vector_to_array(quantizer.centroids)).view(count, k, d)

    return train


def flash_kmeans(x: torch.Tensor, k: int, iterations: int) -> torch.Tensor:
    return import_module("flash_kmeans").batch_kmeans_Euclid(x, k, max_iters=iterations)[1]


def problems(name: str, shape: tuple[int, ...], device: str) -> torch.Tensor:
    """Stretches of embeddings; for B3, their subspaces."""
    count, n, d = shape[:3]
    if name == "B3":
        return data.embeddings(n, count * d, device).view(n, count, d).permute(1, 0, 2).contiguous()
    return data.embeddings(count * n, d, device).view(count, n, d)


def audit(x: torch.Tensor, centers: torch.Tensor, labels: Any = None) -> tuple[float, int]:
    """In float64: the inertia of `centers`, and the rows whose label is not a nearest one to 1e-5."""
    inertia, wrong = 0.0, 0
    for problem in range(len(x)):
        costs = torch.cdist(x[problem].double(), centers[problem].double()).square_()
        least = costs.amin(dim=1)
        inertia += float(least.sum())
        if labels is not None:
            wrong += int((costs.gather(1, labels[problem][:, None])[:, 0] > least * (1 + 1e-5) + 1e-12).sum())
    return inertia, wrong


def batch_row(
    name: str, shape: tuple[int, ...], x: torch.Tensor, peers: dict[str, Any], **timing: Any
) -> Row:
    count, n, d, k, iterations = shape
    fit = partial(xclust.kmeans_batch, x, k, max_iter=iterations, random_state=0)
    title = f"{name}: {count} problems of {n:,}×{d}, k = {k}, {iterations} iterations from random rows"
    row, answers = race(
        title, partial(fit, init="random", n_init=1, tol=0), peers | {"xclust's defaults": fit}, **timing
    )
    batch, default = answers.pop("xclust"), answers.pop("xclust's defaults")
    inertia, row.checks["wrong labels"] = audit(x, batch.centers, batch.labels)
    row.checks["mean iterations"] = float(batch.n_iter.double().mean())
    for peer, centers in (answers | {"xclust's defaults": default.centers}).items():
        row.checks[f"{peer} inertia ratio"] = audit(x, centers)[0] / inertia
    return row


def cpu_rows() -> Iterator[Row]:
    for name, shape in SHAPES.items():
        x, job = problems(name, shape, "cpu"), shape[3:]
        with xclust.use_kernels("fused"):  # fills the cache, as a program's first seconds of calls do
            xclust.kmeans_batch(x[:2, :1000], 4, init="k-means++", random_state=0)
        if name == "B3":
            peers = {"faiss": faiss_quantizer(x, *job) if find_spec("faiss") else None}
        else:
            peers = {"plain torch": partial(plain_torch, x, *job)}
        yield batch_row(name, shape, x, peers)


def gpu_rows(toy: bool) -> Iterator[Row]:
    for name, shape in ({"B1": TOY} if toy else SHAPES).items():
        x, job = problems(name, shape, "cuda"), shape[3:]
        flash = partial(flash_kmeans, x, *job) if not toy and find_spec("flash_kmeans") else None
        peers = {"flash-kmeans": flash, "plain torch": partial(plain_torch, x, *job)}
        with xclust.use_kernels("fused"):
            yield batch_row(name, shape, x, peers, rounds=1 if toy else 3, wait=torch.cuda.synchronize)
