"""k-means on a GPU: 20 iterations from the same rows, preparation included."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import xclust
from benchmarks import data
from benchmarks.timing import Row, race

ITERATIONS = 20


@dataclass(frozen=True)
class Workload:
    name: str
    n: int
    d: int
    k: int
    replicates: int = 1
    real: Callable[[], np.ndarray] | None = None
    toy: bool = False

    def shrunk(self) -> "Workload":
        """A size that a rehearsed GPU can take, and that still selects the same kind of tile."""
        k = self.k if self.k <= 32 else 40 if self.k <= 128 else 130
        return Workload(self.name, 260, 16, k, min(self.replicates, 2), toy=True)

    def rows(self) -> torch.Tensor:
        if self.real:
            return torch.as_tensor(self.real(), device="cuda")
        return data.embeddings(self.n, self.d, "cuda")


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("G1", 3000, 784, 10, 50, data.mnist_3000),
        Workload("G2", 70_000, 784, 10, 50, data.mnist),
        Workload("G3", 50_000, 384, 100, 10),
        Workload("G4", 10**6, 128, 1024),
        Workload("G5", 10**6, 768, 1024),
        Workload("G6", 10**6, 128, 16_384),
    )
}
HEADLINE = ["G1", "G3", "G4"]


def loaded(names: list[str], toy: bool) -> Iterator[tuple[torch.Tensor, Workload]]:
    """The workloads whose data is present, to be run on the fused path."""
    for name in names:
        workload = WORKLOADS[name].shrunk() if toy else WORKLOADS[name]
        try:
            x = workload.rows()
        except FileNotFoundError as error:
            print(f"{name} is not run: {error}")
            continue
        with xclust.use_kernels("fused"):
            yield x, workload


def fixed_fit(x: Any, workload: Workload, starts: Any, **options: Any) -> xclust.KMeansResult:
    iterations = 2 if workload.toy else ITERATIONS
    return xclust.kmeans(x, workload.k, init=starts, max_iter=iterations, tol=0, **options)


def timed(title: str, workload: Workload, ours: Callable[[], Any], peers: Any) -> tuple[Row, dict[str, Any]]:
    return race(title, ours, peers, rounds=1 if workload.toy else 3, wait=torch.cuda.synchronize)


def starting_rows(x: torch.Tensor, workload: Workload) -> torch.Tensor:
    rng = np.random.default_rng(0)
    rows = np.stack([rng.choice(len(x), workload.k, replace=False) for _ in range(workload.replicates)])
    return x[torch.as_tensor(rows, device=x.device)]


def audit(x: torch.Tensor, centers: torch.Tensor, labels: torch.Tensor) -> tuple[float, int]:
    """In float64: the inertia of `centers`, and the rows whose label is not a nearest one to 1e-5."""
    inertia, wrong, step = 0.0, 0, max(1, 2**27 // len(centers))
    for rows, own in zip(x.split(step), labels.long().split(step), strict=True):
        costs = torch.cdist(rows.double(), centers.double()).square_()
        least = costs.amin(dim=1)
        inertia += float(least.sum())
        wrong += int((costs.gather(1, own[:, None])[:, 0] > least * (1 + 1e-5) + 1e-12).sum())
    return inertia, wrong


def plain_torch(x: torch.Tensor, starts: torch.Tensor, iterations: int) -> tuple[Any, Any]:
    """Lloyd's iteration as one would write it in torch."""
    replicates, k, d = starts.shape
    centers, step = starts, max(1, 2**28 // (replicates * k))
    for _ in range(iterations):
        flat = centers.reshape(-1, d)
        norms = flat.square().sum(dim=1)
        scores = (torch.addmm(norms, rows, flat.T, alpha=-2) for rows in x.split(step))
        labels = torch.cat([part.view(-1, replicates, k).argmin(dim=2) for part in scores]).T
        sums = torch.stack([x.new_zeros(k, d).index_add_(0, own, x) for own in labels])
        sizes = x.new_zeros(replicates, k).scatter_add_(1, labels, x.new_ones(labels.shape))[:, :, None]
        centers = torch.where(sizes > 0, sums / sizes, centers)
    return labels, centers


def flashlib(x: torch.Tensor, starts: torch.Tensor, iterations: int) -> tuple[Any, Any]:
    batch, fit = x.expand(len(starts), *x.shape), import_module("flashlib").flash_kmeans
    return fit(batch, starts.shape[1], max_iters=iterations, init_centroids=starts, backend="triton")[:2]


def flash_kmeans(x: torch.Tensor, starts: torch.Tensor, iterations: int) -> tuple[Any, Any]:
    batch, fit = x.expand(len(starts), *x.shape), import_module("flash_kmeans").batch_kmeans_Euclid
    return fit(batch, starts.shape[1], max_iters=iterations, init_centroids=starts)[:2]


def cuml(x: torch.Tensor, starts: torch.Tensor, iterations: int) -> tuple[Any, Any]:
    view = import_module("cupy").from_dlpack
    model = partial(import_module("cuml").KMeans, n_clusters=starts.shape[1], max_iter=iterations, tol=1e-30)
    fits = [model(init=view(start), n_init=1).fit(view(x)) for start in starts]
    return [torch.as_tensor(fit.labels_) for fit in fits], [torch.as_tensor(f.cluster_centers_) for f in fits]


def faiss(x: torch.Tensor, starts: torch.Tensor, iterations: int) -> tuple[Any, Any]:
    labels, centers, host = [], [], x.numpy(force=True)
    for start in starts.numpy(force=True):
        model = import_module("faiss").Kmeans(
            x.shape[1], len(start), niter=iterations, gpu=1, max_points_per_centroid=len(x)
        )
        model.train(host, init_centroids=start)
        labels.append(torch.as_tensor(model.assign(host)[1], device=x.device))
        centers.append(torch.as_tensor(model.centroids, device=x.device))
    return labels, centers


def _peers(x: torch.Tensor, toy: bool) -> dict[str, Any]:
    def found(module: str) -> bool:
        return not toy and find_spec(module) is not None  # only our own kernels are rehearsed

    peers = {"flashlib": flashlib if found("flashlib") else None}
    if x.dtype == torch.float32:
        peers |= {
            "flash-kmeans": flash_kmeans if found("flash_kmeans") else None,
            "plain torch": plain_torch,
            "cuML": cuml if found("cuml") else None,
            "faiss": faiss if found("faiss") and import_module("faiss").get_num_gpus() else None,
        }
    return peers


def product_ceiling(toy: bool) -> float:
    """Operations a second in a large float16 product."""
    size = 64 if toy else 8192
    square = torch.randn(size, size, device="cuda", dtype=torch.float16)
    row, _ = race("", lambda: [square @ square for _ in range(10)], {}, wait=torch.cuda.synchronize)
    return 20 * size**3 / row.seconds


def _title(x: torch.Tensor, workload: Workload, variant: str) -> str:
    n, d = x.shape
    return f"{workload.name}: {n:,}×{d}, k = {workload.k:,}, R = {workload.replicates}, {variant}"


def on_portable_path(fit: Callable[[], Any]) -> Any:
    with xclust.use_kernels("portable"):
        return fit()


def fixed_row(x: torch.Tensor, workload: Workload, ceiling: float, headline: bool) -> Row:
    """A headline row leaves out the peers that compile or tune kernels, and has the portable path."""
    starts, iterations = starting_rows(x, workload), 2 if workload.toy else ITERATIONS
    fit = partial(fixed_fit, x, workload, starts)
    others = {"plain torch": plain_torch} if headline else _peers(x, workload.toy)
    peers = {name: peer and partial(peer, x, starts, iterations) for name, peer in others.items()}
    if headline:
        peers["portable path"] = partial(on_portable_path, fit)
    elif x.dtype == torch.float32 and find_spec("cupy"):
        view = import_module("cupy").from_dlpack
        peers["xclust on CuPy"] = partial(fixed_fit, view(x), workload, view(starts))
    row, answers = timed(_title(x, workload, str(x.dtype).removeprefix("torch.")), workload, fit, peers)
    result = answers.pop("xclust")
    inertia, row.checks["wrong labels"] = audit(x, result.centers, result.labels)
    row.checks["inertia error"] = abs(result.inertia / inertia - 1)
    if portable := answers.pop("portable path", None):
        row.checks["same on the portable path"] = torch.equal(portable.centers, result.centers)
    if on_cupy := answers.pop("xclust on CuPy", None):
        row.checks["same on CuPy"] = torch.equal(torch.from_dlpack(on_cupy.centers), result.centers)
    best = int(result.replicate_inertia.argmin())
    for name, (labels, centers) in answers.items():
        row.checks[f"{name} inertia ratio"] = audit(x, centers[best], labels[best])[0] / inertia
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    row.checks["repeats"] = torch.equal(fit().replicate_centers, result.replicate_centers)
    row.checks["peak MB beyond x"] = (torch.cuda.max_memory_allocated() - before) / 1e6
    row.checks["share of ceiling"] = 2 * iterations * len(x) * starts.numel() / ceiling / row.seconds
    return row


def default_row(x: torch.Tensor, workload: Workload) -> Row:
    fit = partial(xclust.kmeans, x, workload.k, n_init=workload.replicates, random_state=0)
    parts = {
        "seeding and one iteration": partial(fit, max_iter=1),
        "20 iterations from given rows": partial(fixed_fit, x, workload, starting_rows(x, workload)),
    }
    ours = partial(fit, max_iter=2) if workload.toy else fit
    parts["portable path"] = partial(on_portable_path, ours)
    row, answers = timed(_title(x, workload, "the default start, to convergence"), workload, ours, parts)
    result = answers["xclust"]
    row.checks |= {"iterations": result.n_iter, "wrong labels": audit(x, result.centers, result.labels)[1]}
    return row


def headline_rows(toy: bool) -> Iterator[Row]:
    ceiling = product_ceiling(toy)
    for x, workload in loaded(HEADLINE, toy):
        yield fixed_row(x, workload, ceiling, headline=True)
    for x, workload in loaded(HEADLINE, toy):
        yield default_row(x, workload)


def other_rows(toy: bool) -> Iterator[Row]:
    """Beside every peer. The headline's workloads and float32 come first, in case time runs out."""
    ceiling = product_ceiling(toy)
    for names in (HEADLINE, [name for name in WORKLOADS if name not in HEADLINE]):
        for dtype in (torch.float32, torch.float16):
            for x, workload in loaded(names, toy):
                yield fixed_row(x.to(dtype), workload, ceiling, headline=False)


def streaming_rows(toy: bool) -> Iterator[Row]:
    """Rows on the host, of which none may stay on the GPU."""
    for x, workload in loaded(["G4"], toy):
        starts = starting_rows(x, workload)
        from_host = partial(fixed_fit, x.cpu().numpy(), workload, starts, device="cuda")
        streamed = patch("xclust._data.residency.resident_bytes", lambda *_: 0)(from_host)
        peers = {"copied once": from_host, "already there": partial(fixed_fit, x, workload, starts)}
        row, answers = timed(_title(x, workload, "streamed on every pass"), workload, streamed, peers)
        row.checks["same labels"] = np.array_equal(answers["xclust"].labels, answers["copied once"].labels)
        yield row
