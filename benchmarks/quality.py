"""How good the clusters are for the time spent: the default beside its peers, refinement, and `sweep_k`."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module, resources
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin

import xclust
from benchmarks import data
from benchmarks.scores import one_thread
from benchmarks.timing import DATA, Row, race
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.rows.distances import distance_named
from xclust._kmeans.rows.opening import open_rows
from xclust._kmeans.seeding.plus_plus import plus_plus_starts

RESTARTS = "xclust, ten restarts"
SECONDS_EACH = 12  # after which a contender gets no further seed


def faiss_centers(x: np.ndarray, k: int, seed: int) -> np.ndarray:
    """With its defaults, but on all the rows."""
    model = import_module("faiss").Kmeans(
        x.shape[1], k, seed=seed, min_points_per_centroid=1, max_points_per_centroid=len(x)
    )
    model.train(x)
    return model.centroids


def bkmeans_centers(x: np.ndarray, k: int, seed: int) -> np.ndarray:
    return import_module("bkmeans").BKMeans(n_clusters=k, random_state=seed).fit(x).cluster_centers_


# Each contender's module, and its centres for rows, k and a seed.
CONTENDERS: dict[str, tuple[str, Callable[[np.ndarray, int, int], np.ndarray]]] = {
    "xclust": ("xclust", lambda x, k, seed: xclust.kmeans(x, k, random_state=seed).centers),
    RESTARTS: ("xclust", lambda x, k, seed: xclust.kmeans(x, k, init="k-means++", random_state=seed).centers),
    "bkmeans": ("bkmeans", bkmeans_centers),
    "scikit-learn": (
        "sklearn",
        lambda x, k, seed: KMeans(k, n_init=10, random_state=seed).fit(x).cluster_centers_,
    ),
    "faiss": ("faiss", faiss_centers),
}


def each_seed(call: Callable[[int], Any], count: int) -> tuple[list[float], list[Any]]:
    """The seconds and the answer of `call` for each of `count` seeds."""
    time.sleep(0.25)  # lets the last contender's worker threads stop spinning
    seconds, answers = [], []
    for seed in range(count):
        start = time.perf_counter()
        answers.append(call(seed))
        seconds.append(time.perf_counter() - start)
    return seconds, answers


def inertia_of(x: np.ndarray, centers: np.ndarray) -> float:
    """In float64 and by one method, whoever found the centres."""
    x, centers = x.astype(np.float64), centers.astype(np.float64)
    return float(((x - centers[pairwise_distances_argmin(x, centers)]) ** 2).sum())


def trials(
    fits: dict[str, Callable[[int], np.ndarray]], seeds: int
) -> dict[str, list[tuple[float, np.ndarray]]]:
    """Each contender's seconds and centres, for as many of the `seeds` as it has time for."""
    found: dict[str, list[tuple[float, np.ndarray]]] = {contender: [] for contender in fits}
    for seed in range(seeds):  # taking turns spreads a machine's slow spells over all the contenders
        for contender, own in found.items():
            if sum(seconds for seconds, _ in own) < SECONDS_EACH:
                start, centers = time.perf_counter(), fits[contender](seed)
                own.append((time.perf_counter() - start, centers))
    return found


@one_thread()
def default_row(name: str, x: np.ndarray, k: int, seeds: int, without: tuple[str, ...] = ()) -> Row:
    """Each contender's median time, and its mean inertia as a percentage above that of ten restarts."""
    fits = {own: fit for own, (module, fit) in CONTENDERS.items() if own not in without and find_spec(module)}
    # Imports and the loading of kernels are not timed.
    (first,), _ = each_seed(partial(fits["xclust"], x, k), 1)
    for fit in fits.values():
        fit(x[:100], 3, 0)
    found = trials({contender: partial(fit, x, k) for contender, fit in fits.items()}, seeds)
    seconds = {contender: statistics.median(each for each, _ in own) for contender, own in found.items()}
    inertias = {contender: [inertia_of(x, centers) for _, centers in own] for contender, own in found.items()}
    peers = {contender: seconds.get(contender) for contender in CONTENDERS if contender != "xclust"}
    row, restarts = Row(f"{name}, k={k:,}", seconds["xclust"], first, peers), np.mean(inertias[RESTARTS])
    for contender, own in inertias.items():
        row.checks[f"{contender}: inertia, %"] = round(float(100 * (np.mean(own) / restarts - 1)), 2)
    least = min(map(min, inertias.values()))
    hits = sum(inertia < 1.001 * least for inertia in inertias["xclust"])
    row.checks["our seeds within 0.1% of the least"] = f"{hits} of {len(inertias['xclust'])}"
    row.checks["seeds of each"] = ", ".join(str(len(own)) for own in inertias.values())
    return row


def default_rows() -> Iterator[Row]:
    if (DATA / "reference.json").exists():
        sentences, images = data.banking77(), data.mnist_3000()
        some = np.random.default_rng(0).choice(len(sentences), 2000, replace=False)
        yield default_row("BANKING77", sentences, 77, 10)
        yield default_row("2,000 rows of BANKING77", sentences[some], 77, 20)
        yield default_row("BANKING77", sentences, 1024, 3, without=("bkmeans", "scikit-learn"))
        yield default_row("MNIST 3,000", images, 100, 20)
        yield default_row("SIPU a3", np.loadtxt(DATA / "sipu/a3.data.gz", np.float32), 50, 30)
        yield default_row("MNIST 3,000", images, 10, 20)
    with resources.files("xclust._cli").joinpath("digits.npz").open("rb") as file:
        yield default_row("Digits", np.load(file)["images"].reshape(-1, 64).astype(np.float32), 10, 30)


def refinement(name: str, x: np.ndarray, k: int, seeds: int) -> tuple[Row, np.ndarray, float]:
    """Our slowest seed against scikit-learn's best of ten; our inertias; and theirs."""

    def ours(seed: int) -> float:
        return xclust.kmeans(x, k, n_init=1, refine=True, random_state=seed).inertia

    (first,), _ = each_seed(ours, 1)
    seconds, inertias = each_seed(ours, seeds)
    (their_seconds,), (theirs,) = each_seed(lambda seed: KMeans(k, n_init=10, random_state=seed).fit(x), 1)
    workload = f"refine on {name}, k={k}, slowest of {seeds} seeds"
    row = Row(workload, max(seconds), first, {"scikit-learn's best of ten": their_seconds})
    return row, np.array(inertias), theirs.inertia_


def refine_rows() -> Iterator[Row]:
    reference = json.loads((DATA / "reference.json").read_text())["kmeans"]
    for name in ("s1", "a3", "birch1"):
        goal = reference[name]["from_class_means"]
        row, ours, theirs = refinement(name.title(), np.loadtxt(DATA / f"sipu/{name}.data.gz"), goal["k"], 10)
        row.checks["seeds within 0.1% of the class means' inertia"] = int(
            np.sum(ours < 1.001 * goal["inertia"])
        )
        row.checks["worst seed over that inertia"] = float(ours.max() / goal["inertia"])
        row.checks["scikit-learn over it"] = theirs / goal["inertia"]
        yield row
    row, ours, theirs = refinement("BANKING77", data.banking77(), 77, 5)
    row.checks |= {"mean inertia": float(ours.mean()), "scikit-learn's inertia": theirs}
    yield row


def our_starts(x: np.ndarray, k: int, seed: int) -> np.ndarray:
    """What `kmeans` does before its first iteration, preparing `x` included."""
    with open_rows(x, distance_named("euclidean"), effort=k * x.shape[1]) as opened:
        return plus_plus_starts(Assigner(opened), k, 1, *np.random.default_rng(seed).spawn(2))[0]


def seeding_row(name: str, x: np.ndarray, k: int = 1024, seeds: int = 5) -> Row:
    (first,), _ = each_seed(partial(our_starts, x, k), 1)
    seconds, _ = each_seed(partial(our_starts, x, k), seeds)
    their_seconds, starts = each_seed(lambda seed: kmeans_plusplus(x, k, random_state=seed)[0], seeds)
    ours = statistics.mean(
        xclust.kmeans(x, k, init="k-means++", n_init=1, random_state=seed).inertia for seed in range(seeds)
    )
    theirs = statistics.mean(KMeans(k, init=start).fit(x).inertia_ for start in starts)
    return Row(
        f"Seeding, {name}, k={k:,}, {seeds} seeds",
        statistics.median(seconds),
        first,
        {"scikit-learn": statistics.median(their_seconds)},
        {"mean final inertia": ours, "over scikit-learn's": ours / theirs},
    )


def sweep_row() -> Row:
    x, ks = np.loadtxt(DATA / "sipu/s1.data.gz"), range(2, 26)
    scores = ["davies_bouldin", "calinski_harabasz", "silhouette"]

    def one_by_one() -> list[dict[str, float]]:
        fits = (xclust.kmeans(x, k, random_state=0) for k in ks)
        return [xclust.evaluate(None, fit.labels, x=x, scores=scores) for fit in fits]

    row, answers = race(
        "sweep_k on S1, k=2 to 25",
        lambda: xclust.sweep_k(x, ks, random_state=0).rows,
        {"xclust, one by one": one_by_one},
    )
    for name, table in answers.items():
        row.checks[f"{name}: best silhouette at"] = ks[np.argmax([line["silhouette"] for line in table])]
    return row


def other_rows() -> Iterator[Row]:
    if (DATA / "reference.json").exists():
        yield from refine_rows()
        yield sweep_row()
        yield seeding_row("BANKING77", data.banking77())
    yield seeding_row("100,000×128 embeddings", data.embeddings(100_000, 128))
