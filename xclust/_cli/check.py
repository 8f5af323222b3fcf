"""`xclust check`: jobs with known answers, on every library, device and path that is present."""

import platform
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

import xclust
from xclust._backends import Array, move_like, on_host, places, to_host
from xclust._kernels.dispatch import fused_path
from xclust._text import printable
from xclust._types import KernelMode

Move = Callable[[np.ndarray], Array]


def _expect(name: str, found: Array, expected: Array, tolerance: float = 0) -> None:
    error = np.max(np.abs((found if np.isscalar(found) else to_host(found)) - expected))
    if not error <= tolerance:
        raise ArithmeticError(f"{name} off by {error:.3g}")


def _mixture(n: int, d: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    rng, classes = np.random.default_rng(0), np.arange(n) % k
    return (0.5 * rng.normal(size=(k, d))[classes] + rng.normal(size=(n, d))).astype(np.float32), classes


def _kmeans(move: Move, *, d: int, k: int, replicates: int) -> None:
    """Three iterations, against the textbook's in float64."""
    x = _mixture(600, d, k)[0]
    starts = x[: replicates * k].reshape(replicates, k, d)
    result = xclust.kmeans(move(x), k, init=starts, max_iter=3, tol=0)
    for found, centers in zip(to_host(result.replicate_centers), starts, strict=True):
        for _ in range(3):
            labels = cdist(x, centers).argmin(axis=1)
            centers = np.stack([x[labels == j].mean(axis=0, dtype=np.float64) for j in range(k)])
        _expect("centres", found, centers, 1e-6)
    costs = cdist(x, to_host(result.centers), "sqeuclidean")
    _expect("labels", result.labels, costs.argmin(axis=1))
    _expect("inertia", result.inertia / costs.min(axis=1).sum(), 1, 1e-9)


def _seeded(move: Move) -> None:
    """The default call finds clusters that lie far apart."""
    x, classes = _mixture(600, 24, 10)
    x[np.arange(600), classes] += 200
    labels = to_host(xclust.kmeans(move(x), 10, random_state=0).labels)
    _expect("clusters", np.sort(labels[:10]), np.arange(10))
    _expect("labels", labels, labels[classes])


def _batch(move: Move) -> None:
    """Three seeded problems of unequal length, whose clusters lie far apart."""
    x, classes = _mixture(600, 24, 10)
    x[np.arange(600), classes] += 200
    mask = np.arange(200) < np.array([[200], [90], [30]])
    batch = xclust.kmeans_batch(move(x.reshape(3, 200, 24)), 10, mask=mask, random_state=0)
    for rows, real, labels, centers in zip(
        x.reshape(3, 200, 24), mask, *map(to_host, (batch.labels, batch.centers)), strict=True
    ):
        _expect("labels", labels, np.where(real, labels[classes[:200]], -1))
        _expect(
            "centres", centers[labels[:10]], rows[real].reshape(-1, 10, 24).mean(axis=0, dtype=float), 1e-4
        )


def _search(move: Move) -> None:
    x = _mixture(340, 24, 10)[0]
    distances, labels = xclust.KMeansResult.from_centers(x[200:]).search(move(x[:200]), 5)
    expected = cdist(x[:200], x[200:])
    _expect("labels", labels, np.argsort(expected)[:, :5])
    _expect("distances", distances, np.sort(expected)[:, :5], 1e-6)


def _label_scores(move: Move) -> None:
    """The example in Manning, Raghavan and Schütze, Introduction to Information Retrieval, 16.3."""
    classes = np.array([1, 2, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 1, 1, 3, 3, 3])
    scores = xclust.evaluate(move(classes), move(np.arange(17) // 6))
    for key, expected in {"accuracy": 12 / 17, "ari": 60 / 247, "nmi": 0.364561771857}.items():
        _expect(key, scores[key], expected, 1e-11)


def _silhouettes(move: Move) -> None:
    x, classes = _mixture(300, 40, 3)
    sums, own = cdist(x, x) @ np.eye(3)[classes], np.eye(3, dtype=bool)[classes]
    within, nearest = sums[own] / 99, np.where(own, np.inf, sums).min(axis=1) / 100
    found = xclust.metrics.silhouette_samples(move(x), move(classes))
    _expect("silhouettes", found, (nearest - within) / np.maximum(nearest, within), 1e-5)


_JOBS: dict[str, Callable[[Move], None]] = {
    "k-means, small k": partial(_kmeans, d=24, k=10, replicates=3),
    "k-means, large k": partial(_kmeans, d=150, k=140, replicates=1),
    "k-means++": _seeded,
    "batch": _batch,
    "search": _search,
    "label scores": _label_scores,
    "silhouette": _silhouettes,
}


def check(*, gpu_only: bool = False) -> int:
    """Print the versions and a line for each job. Returns the exit status."""
    print(platform.platform())
    xclust.show_config()
    if "torch, CUDA" in places():
        import torch

        capability = ".".join(map(str, torch.cuda.get_device_capability()))
        print(
            f"{'GPU':<17}{torch.cuda.get_device_name()}, capability {capability}, CUDA {torch.version.cuda}"
        )
    print()
    chosen = {place: sample for place, sample in places().items() if not (gpu_only and on_host(sample))}
    if not chosen:
        print("There is no GPU to check: neither torch nor CuPy finds one")
        return 1
    failures = 0
    runs: list[tuple[str, KernelMode]]
    runs = [(place, "fused") for place, sample in chosen.items() if not fused_path(sample)[1]]
    runs += [(place, "portable") for place in chosen]
    # A GPU's kernels come first: most of what can go wrong is there.
    for place, path in sorted(runs, key=lambda run: on_host(chosen[run[0]])):
        for name, job in _JOBS.items():
            start, cause = time.perf_counter(), ""
            try:
                with xclust.use_kernels(path):
                    job(partial(move_like, like=chosen[place]))
            except Exception as error:  # whatever it is belongs in the report
                failures, cause = failures + 1, printable(f"  {type(error).__name__}: {error}")
            verdict = f"{'FAIL' if cause else 'pass'}{time.perf_counter() - start:7.2f} s"
            print(f"{place:<13}{path:<10}{name:<18}{verdict}{cause}", flush=True)
    print(f"\n{failures} failed" if failures else "\nAll passed")
    return int(failures > 0)
