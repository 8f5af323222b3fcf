"""k-means on a CPU, on float32 rows and every core."""

import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from typing import Any

import numpy as np
from sklearn.metrics import pairwise_distances_argmin_min

import xclust
from benchmarks import data
from benchmarks.timing import LONG_CALL, Row, python_call, race

Fit = Callable[[], tuple[np.ndarray, np.ndarray]]  # labels and centres


def audit(x: np.ndarray, labels: np.ndarray, centers: np.ndarray) -> tuple[float, int]:
    """In float64: the inertia of `centers`, and the rows whose label is not a nearest one to 1e-5."""
    x, centers = x.astype(np.float64), centers.astype(np.float64)
    least, own = (
        np.square(x - centers[chosen]).sum(axis=1)
        for chosen in (pairwise_distances_argmin_min(x, centers)[0], labels)
    )
    return float(least.sum()), int(np.count_nonzero(own > least * (1 + 1e-5)))


def inertia_of(x: np.ndarray, centers: np.ndarray) -> float:
    """In float64, by xclust's labels: `audit` checks those, and takes several times as long."""
    labels = xclust.KMeansResult.from_centers(centers).predict(x)
    return float(np.square(x - centers[labels]).sum(dtype=np.float64))


def _estimator(module: str, x: np.ndarray, k: int, options: dict[str, Any]) -> Fit | None:
    if not find_spec(module.partition(".")[0]):
        return None
    model = import_module(module).KMeans(k, **options)
    return lambda: (model.fit(x).labels_, model.cluster_centers_)


def _faiss(x: np.ndarray, k: int, options: dict[str, Any]) -> Fit | None:
    """Without subsampling. Unless a start is given, from random rows until its objective stops falling."""
    if not find_spec("faiss"):
        return None

    def fit() -> tuple[np.ndarray, np.ndarray]:
        model = import_module("faiss").Kmeans(
            x.shape[1],
            k,
            niter=options.get("max_iter", 300),
            nredo=options["n_init"],
            max_points_per_centroid=len(x),
            min_points_per_centroid=1,
        )
        model.train(x, init_centroids=None if isinstance(options["init"], str) else options["init"])
        return model.assign(x)[1], model.centroids

    return fit


def _superkmeans(x: np.ndarray, k: int, options: dict[str, Any]) -> Fit | None:
    """Ten flat iterations on all rows. It draws its own starts, and its time leaves out the final labels."""
    if not find_spec("superkmeans"):
        return None
    whole = {"sampling_fraction": 1.0, "max_points_per_cluster": len(x), "early_termination": False}
    model = partial(
        import_module("superkmeans").SuperKMeans, k, x.shape[1], hierarchical=False, iters=10, **whole
    )
    return lambda: (np.zeros(len(x), int), model().train(x))


def _faiss_superkmeans(x: np.ndarray, k: int, options: dict[str, Any]) -> Fit | None:
    """As `_superkmeans`."""
    if not find_spec("faiss") or not hasattr(faiss := import_module("faiss"), "SuperKmeans"):
        return None

    def fit() -> tuple[np.ndarray, np.ndarray]:
        model = faiss.SuperKmeans(
            x.shape[1], k, niter=10, max_points_per_centroid=len(x), min_points_per_centroid=1
        )
        model.train(x)
        return np.zeros(len(x), int), model.centroids

    return fit


PEERS = {
    "scikit-learn": partial(_estimator, "sklearn.cluster"),
    "scikit-learn-intelex": partial(_estimator, "sklearnex.cluster"),
    "faiss": _faiss,
    "SuperKMeans": _superkmeans,
    "faiss's SuperKMeans": _faiss_superkmeans,
}
CODEBOOK_PEERS = ("SuperKMeans", "faiss's SuperKMeans")
PLUS_PLUS = {"init": "k-means++", "random_state": 0}
DEFAULT = "xclust's default call"
GENERAL_PEERS = ("scikit-learn", "scikit-learn-intelex", "faiss", "xclust without numba")


def peak_bytes(call: Callable[[], Any]) -> int:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def product_ceiling() -> float:
    """Operations a second in NumPy's float32 product."""
    square = np.ones((2048, 2048), np.float32)
    return 2 * 2048**3 / race("", lambda: square @ square, {})[0].seconds


def fit_row(
    title: str,
    x: np.ndarray,
    k: int,
    options: dict[str, Any],
    against: Sequence[str] = GENERAL_PEERS,
    path: str = "auto",
    *,
    with_default: bool = False,
) -> Row:
    """`options` name the start and the replicates, so that the peers do equal work."""

    def ours(kernels: str = path) -> tuple[np.ndarray, np.ndarray]:
        with xclust.use_kernels(kernels):
            result = xclust.kmeans(x, k, **options)
        return result.labels, result.centers

    peers = {
        name: PEERS[name](x, k, options) if name in PEERS else partial(ours, "portable") for name in against
    }
    if with_default:
        peers[DEFAULT] = lambda: attrgetter("labels", "centers")(xclust.kmeans(x, k, random_state=0))
    title = f"{title}: {len(x):,}×{x.shape[1]:,}, k = {k:,}, R = {options['n_init']}"
    row, answers = race(title, ours, peers, rounds=15 if x.size < 10**4 else 5 if x.size < 2 * 10**7 else 1)
    inertia, row.checks["wrong labels"] = audit(x, *answers.pop("xclust"))
    row.checks["inertia"] = inertia
    row.checks |= {
        f"{name} inertia ratio": inertia_of(x, found[1]) / inertia for name, found in answers.items()
    }
    if with_default:
        row.checks["default call's seconds"] = row.peers[DEFAULT]
    if row.seconds < LONG_CALL:
        row.checks["peak MB beyond x"] = peak_bytes(ours) / 1e6
    return row


def fixed_start(x: np.ndarray, k: int, iterations: int) -> dict[str, Any]:
    start = x[np.random.default_rng(0).choice(len(x), k, replace=False)]
    return {"init": start, "n_init": 1, "max_iter": iterations, "tol": 0}


def present(title: str, load: Callable[[], np.ndarray]) -> Iterator[np.ndarray]:
    try:
        x = load()
    except FileNotFoundError as error:
        print(f"{title} is not run: {error}")
    else:
        yield x


def _real_row(title: str, load: Callable[[], np.ndarray], k: int, replicates: int) -> Iterator[Row]:
    for x in present(title, load):
        yield fit_row(title, x, k, PLUS_PLUS | {"n_init": replicates}, with_default=True)


def rows() -> Iterator[Row]:
    yield from _real_row("C1 MNIST", data.mnist_3000, 10, 50)
    yield from _real_row("C2 BANKING77", data.banking77, 77, 10)
    ceiling = product_ceiling()
    for name, n, d, k, iterations in [("C3", 100_000, 128, 1024, 10), ("C4", 10**6, 8, 16, 20)]:
        x = data.mixture(n, d, k)[0]
        row = fit_row(
            f"{name} {iterations} iterations",
            x,
            k,
            fixed_start(x, k, iterations),
            [*GENERAL_PEERS, *CODEBOOK_PEERS * (name == "C3")],
        )
        row.checks["share of ceiling"] = 2 * iterations * n * d * k / ceiling / row.seconds
        yield row
    yield from _real_row("C5 Iris", data.iris, 3, 10)


def portable_rows() -> Iterator[Row]:
    """C3 and C4 without numba, and what a fill value costs there."""
    for name, n, d, k, iterations in [("C3", 100_000, 128, 1024, 10), ("C4", 10**6, 8, 16, 20)]:
        x = data.mixture(n, d, k)[0]
        yield fit_row(f"{name}, portable", x, k, fixed_start(x, k, iterations), ["scikit-learn"], "portable")
    clean = data.mixture(20_000, 64, 1)[0]
    filled = clean.copy()
    filled[::50, 3] = 9.97e36
    fit = xclust.use_kernels("portable")(lambda x: xclust.kmeans(x, 100, **fixed_start(x, 100, 20)))
    peer = {"with 9.97e36 in every fiftieth row": partial(fit, filled)}
    yield race("20,000×64, k = 100, portable", partial(fit, clean), peer)[0]


def shape_rows(count: int = 20, seed: int = 0) -> Iterator[Row]:
    """Random shapes that take scikit-learn seconds at most, from k-means++ for up to 30 iterations."""
    rng = np.random.default_rng(seed)
    while count:
        n, d, k, replicates = np.exp(rng.uniform(*np.log([[1e3, 2, 2, 1], [1e6, 1025, 1025, 21]]))).astype(
            int
        )
        if 2 * k > n or n * (d + 16) * (k + 16) * replicates > 4e9:
            continue
        count -= 1
        x = data.mixture(n, d, k)[0] if count % 2 else rng.random((n, d), np.float32)
        options = PLUS_PLUS | {"n_init": int(replicates), "max_iter": 30}
        yield fit_row("Clustered" if count % 2 else "Uniform", x, int(k), options, ["scikit-learn"])


def scaling_rows() -> Iterator[Row]:
    large = data.embeddings(10**6, 128)
    for k, iterations in [(64, 10), (1024, 3)]:
        options = fixed_start(large[: 10**5], k, iterations)
        fits = [partial(xclust.kmeans, x, k, **options) for x in (large[: 10**5], large)]
        title = f"100,000×128, k = {k:,}, {iterations} iterations"
        row, _ = race(title, fits[0], {"ten times the rows": fits[1]})
        row.checks["memory ratio"] = peak_bytes(fits[1]) / peak_bytes(fits[0])
        yield row
    fit = partial(xclust.kmeans, large, 1024, n_init=1, max_iter=3, **PLUS_PLUS)
    row, _ = race("1,000,000×128, k = 1,024, k-means++ and 3 iterations", fit, {}, rounds=1)
    row.checks["peak memory over x, x counted"] = 1 + peak_bytes(fit) / large.nbytes
    yield row
    peer = {"import numpy": python_call("-c", "import numpy")}
    yield race("import xclust", python_call("-c", "import xclust"), peer, rounds=15)[0]
