"""How good the clusters are for the time spent: refinement, seeding at large k, and `sweep_k`."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.cluster import KMeans, kmeans_plusplus

import xclust
from benchmarks import data
from benchmarks.timing import DATA, Row, race
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.rows.distances import distance_named
from xclust._kmeans.rows.opening import open_rows
from xclust._kmeans.seeding.plus_plus import plus_plus_starts


def each_seed(call: Callable[[int], Any], count: int) -> tuple[list[float], list[Any]]:
    """The seconds and the answer of `call` for each of `count` seeds."""
    time.sleep(0.25)  # lets the last contender's worker threads stop spinning
    seconds, answers = [], []
    for seed in range(count):
        start = time.perf_counter()
        answers.append(call(seed))
        seconds.append(time.perf_counter() - start)
    return seconds, answers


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
    ours = statistics.mean(xclust.kmeans(x, k, n_init=1, random_state=seed).inertia for seed in range(seeds))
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


def rows() -> Iterator[Row]:
    if (DATA / "reference.json").exists():
        yield from refine_rows()
        yield sweep_row()
        yield seeding_row("BANKING77", data.banking77())
    yield seeding_row("100,000×128 embeddings", data.embeddings(100_000, 128))
