"""Rows that come in batches: `partial_fit` beside MiniBatchKMeans, and the quantizer beside its peer."""

import gzip
import pickle
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from sklearn.cluster import KMeans, MiniBatchKMeans
from torch import nn

import xclust
from benchmarks import data
from benchmarks.timing import DATA, Row, race

PEER = "vector-quantize-pytorch"
SEEDS = range(3)


def mnist_test_set() -> tuple[np.ndarray, np.ndarray]:
    digits = gzip.decompress((DATA / "mnist/t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    return data.mnist()[60_000:], np.frombuffer(digits, np.uint8)


def mnist_by_class() -> np.ndarray:
    images, digits = mnist_test_set()
    return images[np.argsort(digits, kind="stable")]


def sipu(name: str) -> np.ndarray:
    return np.loadtxt(DATA / f"sipu/{name}.data.gz", np.float32)


def shuffled(load: Callable[[], np.ndarray]) -> np.ndarray:
    return np.random.default_rng(0).permutation(load())


# The rows, the clusters, and the rows of a batch.
STREAMS: dict[str, tuple[Callable[[], np.ndarray], int, int]] = {
    "BANKING77 in the file's order": (data.banking77, 100, 1024),
    "MNIST's test set by class": (mnist_by_class, 100, 1024),
    "SIPU a3 in the file's order": (partial(sipu, "a3"), 50, 500),
    "SIPU unbalance in the file's order": (partial(sipu, "unbalance"), 8, 500),
    "BANKING77 shuffled": (partial(shuffled, data.banking77), 100, 1024),
    "MNIST's test set shuffled": (partial(shuffled, mnist_by_class), 100, 1024),
}


def one_pass(kind: Any, x: np.ndarray, k: int, size: int, seed: int = 0) -> Any:
    model = kind(k, random_state=seed)
    for start in range(0, len(x), size):
        model.partial_fit(x[start : start + size])
    return model


def stream_rows() -> Iterator[Row]:
    """Inertias are of all the rows, over that of a full k-means++ fit. Each is the median of three seeds."""
    for name, (load, k, size) in STREAMS.items():
        try:
            x = load()
        except FileNotFoundError:
            continue
        ours, theirs = (partial(one_pass, kind, x, k, size) for kind in (xclust.KMeans, MiniBatchKMeans))
        row, _ = race(f"{name}, k = {k}, batches of {size:,}", ours, {"MiniBatchKMeans": theirs})
        full = statistics.median(KMeans(k, n_init=1, random_state=seed).fit(x).inertia_ for seed in SEEDS)
        for title, fit in {"inertia ratio": ours, "MiniBatchKMeans inertia ratio": theirs}.items():
            row.checks[title] = statistics.median(-fit(seed).score(x) for seed in SEEDS) / full
        yield row


def memory_row() -> Row:
    """The peak while a batch is taken, and the size of the pickle, early and late in a drifting stream."""
    rng, model, checks = np.random.default_rng(0), xclust.KMeans(50, random_state=0), {}
    start = time.perf_counter()
    tracemalloc.start()
    for batch in range(1, 151):
        tracemalloc.reset_peak()
        model.partial_fit(rng.standard_normal((500, 32), np.float32) + batch / 10)
        if batch == 1:
            first = time.perf_counter() - start
        if batch in (15, 150):
            checks[f"peak MB at batch {batch}"] = tracemalloc.get_traced_memory()[1] / 1e6
            checks[f"pickled kB at batch {batch}"] = len(pickle.dumps(model)) / 1e3
    tracemalloc.stop()
    return Row("150 batches of 500×32, k = 50, traced", time.perf_counter() - start, first, {}, checks)


def peers(n_codes: int, dim: int) -> dict[str, Callable[[], nn.Module]]:
    """The peer as it comes, and with its own k-means start and revival switched on."""
    if not find_spec("vector_quantize_pytorch"):
        return {}
    plain = partial(import_module("vector_quantize_pytorch").VectorQuantize, dim, n_codes)
    return {
        PEER: plain,
        f"{PEER} with revival": partial(plain, kmeans_init=True, dead_code_threshold_ratio=0.1),
    }


def training_step(quantizer: nn.Module, batches: Iterator[torch.Tensor], mode: Any = "auto") -> None:
    with xclust.use_kernels(mode):
        quantized, _, loss = quantizer(next(batches).requires_grad_())
    (quantized.sum() + loss).backward()


def step_row() -> Row:
    """Forward and backward. A fresh process takes the portable path until compiling has paid."""
    n, dim, n_codes = 8192, 64, 1024
    rows = torch.from_numpy(data.embeddings(8 * n, dim)).view(8, 1, n, dim)

    def steps(quantizer: nn.Module, mode: str = "auto") -> Callable[[], None]:
        return partial(training_step, quantizer, (rows[i % 8].clone() for i in range(10**9)), mode)

    ours = partial(xclust.torch.VectorQuantizer, n_codes, dim, random_state=0)
    peer = peers(n_codes, dim).get(PEER)
    others = {PEER: peer and steps(peer()), "xclust's portable path": steps(ours(), "portable")}
    title = f"A training step of VectorQuantizer on {n:,}×{dim}, {n_codes:,} codes"
    return race(title, steps(ours(), "fused" if find_spec("numba") else "auto"), others)[0]


def autoencoder(make: Callable[[], nn.Module], images: torch.Tensor, seed: int = 0) -> tuple[int, float]:
    """Train on 7×7 patches of MNIST. Returns the codes that test images use, and their squared error."""
    torch.manual_seed(seed)
    patches = images.view(-1, 4, 7, 4, 7).transpose(2, 3).reshape(-1, 16, 49)
    train, test = patches[:60_000], patches[60_000:]
    encoder = nn.Sequential(nn.Linear(49, 64), nn.ReLU(), nn.Linear(64, 16))
    decoder, quantizer = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 49)), make()
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=2e-3)
    for batch in torch.randperm(len(train)).split(64):
        quantized, _, commitment = quantizer(encoder(train[batch]))
        optimizer.zero_grad()
        (nn.functional.mse_loss(decoder(quantized), train[batch]) + 0.25 * commitment).backward()
        optimizer.step()
    with torch.no_grad():
        quantized, codes, _ = quantizer.eval()(encoder(test))
        return len(codes.unique()), float(nn.functional.mse_loss(decoder(quantized), test))


def autoencoder_rows() -> Iterator[Row]:
    try:
        images = torch.from_numpy(data.mnist() / 255)
    except FileNotFoundError:
        return
    makers = {"xclust": partial(xclust.torch.VectorQuantizer, 256, 16, random_state=0)} | peers(256, 16)
    seconds: dict[str, float | None] = {}
    checks: dict[str, Any] = {}
    for name, make in makers.items():
        start = time.perf_counter()
        checks[f"{name} codes in use"], checks[f"{name} test error"] = autoencoder(make, images)
        seconds[name] = time.perf_counter() - start
    own = seconds.pop("xclust") or 0.0
    yield Row(
        "An epoch of a small autoencoder on MNIST, 256 codes", own, own, seconds or {PEER: None}, checks
    )


def rows() -> Iterator[Row]:
    yield from stream_rows()
    yield memory_row()
    yield step_row()
    yield from autoencoder_rows()
