"""Scores against scikit-learn, torchmetrics and plain torch. CPU rows run on one thread."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn import metrics as sk
from threadpoolctl import threadpool_limits

import xclust
from benchmarks.data import mixture
from benchmarks.timing import Row, race
from xclust import metrics

AGREEMENT = 0.7


def labellings(n: int, k: int, agreement: float = AGREEMENT) -> tuple[np.ndarray, np.ndarray]:
    """Classes, and clusters that follow them under other names on `agreement` of the rows."""
    rng = np.random.default_rng(0)
    true = rng.integers(k, size=n)
    return true, np.where(rng.random(n) < agreement, rng.permutation(k)[true], rng.integers(k, size=n))


def checked(row: Row, answers: dict[str, Any], exact: Any) -> Row:
    """`row` with each contender's greatest relative error against `exact`."""
    for name, answer in answers.items():
        row.checks[f"{name} error"] = float(np.max(np.abs(np.asarray(answer, float) / exact - 1)))
    return row


@contextmanager
def one_thread() -> Iterator[None]:
    with ExitStack() as stack:
        if find_spec("torch"):
            import torch

            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        stack.enter_context(patch.dict("os.environ", OMP_NUM_THREADS="1"))
        stack.enter_context(xclust.use_kernels("fused" if find_spec("numba") else "portable"))
        yield


def torchmetrics_call(names: list[str], true: Any, pred: Any, **options: Any) -> Callable[[], Any] | None:
    """A call of these torchmetrics functions, or None if it is not installed."""
    if not find_spec("torchmetrics"):
        return None
    import torch
    from torchmetrics.functional import clustering

    true, pred = torch.as_tensor(true), torch.as_tensor(pred)
    return lambda: [float(getattr(clustering, name)(pred, true, **options)) for name in names]


def solver_accuracy(true: np.ndarray, pred: np.ndarray) -> float:
    table = sk.cluster.contingency_matrix(true, pred)
    return float(table[linear_sum_assignment(table, maximize=True)].sum() / len(true))


def torchmetrics_accuracy(true: np.ndarray, pred: np.ndarray, k: int) -> Callable[[], float] | None:
    """torchmetrics' confusion matrix, matched by SciPy."""
    if not find_spec("torchmetrics"):
        return None
    import torch
    from torchmetrics.functional.classification import multiclass_confusion_matrix

    def accuracy() -> float:
        table = multiclass_confusion_matrix(torch.from_numpy(pred), torch.from_numpy(true), k).numpy()
        return float(table[linear_sum_assignment(table, maximize=True)].sum() / len(true))

    return accuracy


def label_row(title: str, name: str, true: np.ndarray, pred: np.ndarray, *, torchmetrics: bool = True) -> Row:
    peers = {
        "scikit-learn": lambda: getattr(sk, name)(true, pred),
        "torchmetrics": torchmetrics_call([name], true, pred) if torchmetrics else None,
    }
    row, answers = race(title, lambda: getattr(metrics, name)(true, pred), peers)
    return checked(row, answers, answers["scikit-learn"])


def accuracy_row(title: str, true: np.ndarray, pred: np.ndarray) -> Row:
    peers = {
        "scikit-learn": lambda: solver_accuracy(true, pred),
        "torchmetrics": torchmetrics_accuracy(true, pred, 1000),
    }
    row, answers = race(title, lambda: metrics.cluster_accuracy_score(true, pred), peers)
    return checked(row, answers, answers["scikit-learn"])


def samples_row(library: str) -> Row:
    """On the portable path, which is the one that a first call takes."""
    host = [labels.reshape(256, 64, 64) for labels in labellings(256 * 64 * 64, 10)]
    true, pred = map(import_module(library).asarray, host)

    def loop(score: Callable[..., float], *masks: Any) -> Callable[[], list[float]]:
        return lambda: [score(a.ravel(), b.ravel()) for a, b in zip(*masks, strict=True)]

    peers: dict[str, Callable[[], Any] | None] = {
        "scikit-learn": loop(sk.adjusted_rand_score, *host),
        "single calls": loop(metrics.adjusted_rand_score, true, pred),
    }
    with xclust.use_kernels("portable"):
        row, answers = race(
            f"ARI of each of 256 masks of 64×64, 10 classes, on {library}",
            lambda: xclust.evaluate_batch(true, pred, scores="ari")["ari"].tolist(),
            peers,
        )
    return checked(row, answers, np.array(answers["scikit-learn"]))


def silhouette_row() -> Row:
    x, labels = mixture(20_000, 128, 100)
    row, answers = race(
        "Silhouette and Dunn, 20,000×128 (scikit-learn: silhouette alone)",
        lambda: xclust.evaluate(None, labels, x=x, scores=["silhouette", "dunn"])["silhouette"],
        {"scikit-learn": lambda: sk.silhouette_score(x, labels)},
    )
    return checked(row, answers, sk.silhouette_score(x.astype(np.float64), labels))


def streaming_row(true: Any, pred: Any, wait: Callable[[], None] | None = None) -> Row:
    """Updates in batches of 4,096 and one `compute`, on tensors."""
    from torchmetrics import MetricCollection, clustering

    batches = list(zip(pred.split(4096), true.split(4096), strict=True))

    def stream(metric: Any) -> list[float]:
        metric.to(true.device)
        for batch in batches:
            metric.update(*batch)
        found = metric.compute()
        return [float(found["nmi"]), float(found["ari"])]

    def peer() -> Any:
        return MetricCollection(
            {"nmi": clustering.NormalizedMutualInfoScore(), "ari": clustering.AdjustedRandScore()}
        )

    row, answers = race(
        f"Streamed NMI and ARI, {len(true):,} labels in batches of 4,096, 100 classes",
        lambda: stream(xclust.torch.ClusteringScores(["nmi", "ari"])),
        {"torchmetrics": lambda: stream(peer())},
        wait=wait,
    )
    return checked(row, answers, nmi_and_ari(true.numpy(force=True), pred.numpy(force=True)))


def nmi_and_ari(true: np.ndarray, pred: np.ndarray) -> list[float]:
    return [sk.normalized_mutual_info_score(true, pred), sk.adjusted_rand_score(true, pred)]


def _cpu_jobs() -> Iterator[Callable[[], Row]]:
    true, pred = labellings(10**7, 1000)
    size = "10,000,000 labels, 1,000 classes"
    yield lambda: label_row(f"NMI, {size}", "normalized_mutual_info_score", true, pred)
    yield lambda: label_row(f"ARI, {size}", "adjusted_rand_score", true, pred)
    yield lambda: accuracy_row(f"Accuracy, {size}", true, pred)
    yield lambda: accuracy_row(f"Accuracy, {size}, unrelated labels", *labellings(10**7, 1000, 0))
    title = "AMI, 1,000,000 labels, 1,000 classes"
    yield lambda: label_row(title, "adjusted_mutual_info_score", *labellings(10**6, 1000), torchmetrics=False)
    for library in filter(find_spec, ["numpy", "torch"]):
        yield partial(samples_row, library)
    yield silhouette_row
    if find_spec("torchmetrics"):
        import torch

        yield lambda: streaming_row(*map(torch.from_numpy, labellings(10**7, 100)))


def cpu_rows() -> Iterator[Row]:
    for job in _cpu_jobs():
        with one_thread():
            row = job()
        yield row


def tiled_cdist(x: Any, labels: Any, k: int) -> list[float]:
    """Silhouette and Dunn as one would write them in torch."""
    import torch

    members = torch.nn.functional.one_hot(labels, k).to(x.dtype)
    sizes, values, least, greatest = members.sum(dim=0), [], [], []
    for rows, own in zip(x.split(4096), labels[:, None].split(4096), strict=True):
        distances, same = torch.cdist(rows, x), own == labels
        sums = distances @ members
        within = (sums.gather(1, own) / (sizes[own] - 1))[:, 0]
        nearest = (sums / sizes).scatter(1, own, torch.inf).amin(dim=1)
        values.append((nearest - within) / torch.maximum(nearest, within))
        greatest.append(torch.where(same, distances, 0).max())
        least.append(distances.masked_fill_(same, torch.inf).min())
    return [float(torch.cat(values).mean()), float(torch.stack(least).min() / torch.stack(greatest).max())]


def gpu_rows(toy: bool) -> Iterator[Row]:
    for library in filter(find_spec, ["torch", "cupy"]):
        yield from _gpu_rows(toy, library)


def _gpu_rows(toy: bool, library: str) -> Iterator[Row]:
    import torch

    device, wait = "cuda", torch.cuda.synchronize
    rounds = 1 if toy else 5

    def ours(*arrays: Any) -> list[Any]:
        return [import_module("cupy").from_dlpack(array) if library == "cupy" else array for array in arrays]

    def evaluate(*labels: Any, **options: Any) -> list[float]:
        with xclust.use_kernels("fused"):
            return list(xclust.evaluate(*labels, **options).values())

    n, k = (3000, 10) if toy else (10**7, 1000)
    host = labellings(n, k)
    true, pred = (torch.as_tensor(labels, device=device) for labels in host)
    given = ours(true, pred)
    row, answers = race(
        f"NMI, ARI and accuracy, {n:,} labels, {k:,} classes, on {library} (torchmetrics: NMI and ARI)",
        lambda: evaluate(*given, scores=["nmi", "ari", "accuracy"]),
        {
            "torchmetrics": torchmetrics_call(
                ["normalized_mutual_info_score", "adjusted_rand_score"], true, pred
            )
        },
        rounds=rounds,
        wait=wait,
    )
    row.checks["xclust accuracy error"] = abs(answers["xclust"].pop() / solver_accuracy(*host) - 1)
    yield checked(row, answers, nmi_and_ari(*host))

    n, d, k = (200, 32, 4) if toy else (100_000, 128, 100)
    x, labels = (torch.as_tensor(array, device=device) for array in mixture(n, d, k))
    given_x, given_labels = ours(x, labels)
    row, answers = race(
        f"Silhouette and Dunn, {n:,}×{d}, on {library}",
        lambda: evaluate(None, given_labels, x=given_x, scores=["silhouette", "dunn"]),
        {"tiled torch.cdist": lambda: tiled_cdist(x, labels, k)},
        rounds=rounds,
        wait=wait,
    )
    yield checked(row, answers, tiled_cdist(x.double(), labels, k))
