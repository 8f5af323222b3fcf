"""The scores of several clusterings of the same rows, with the work that they can share done once."""

from dataclasses import replace
from typing import Any

from xclust._backends import Array, guest, namespace, row_major, tiles, widest_float, working_float
from xclust._kernels.pairs import reduce_shared_pairs
from xclust._kernels.pairs.points import Magnitudes
from xclust.metrics._evaluate import choose_keys, internal_scores, sampled_keys
from xclust.metrics._external.contingency import EXTERNAL, external_scores
from xclust.metrics._indices.internal import Indices
from xclust.metrics._indices.partition import Partition, check_one_per_row, partitions_of
from xclust.metrics._indices.sample import Sampling
from xclust.metrics._tables.labels import read_labels
from xclust.metrics._tables.table import tabulate

# Silhouette and Dunn are ratios, so a multiple of the fit's distance gives the same.
_SCORED_AS = {"correlation": "cosine", "hamming": "cityblock"}
_BY_DISTANCE = ("silhouette", "dunn")


def check_scoring(x: Array, labels_true: Any, scores: Any) -> list[str]:
    """The keys that `scores` stands for, after checking `labels_true` against the matrix `x`."""
    if labels_true is not None:
        labels = read_labels(labels_true, "labels_true")
        check_one_per_row(x, labels, "x", "labels_true")
        if x.shape[0] not in labels.shape:
            raise ValueError(f"labels_true has shape {labels.shape}; pass one label for each row of x")
    keys = choose_keys(scores, has_classes=labels_true is not None, has_rows=True)
    return [*keys, "silhouette"] if scores is None else keys


def score_candidates(
    x: Array, candidates: list[Array], labels_true: Any, keys: list[str], metric: str, sampling: Sampling
) -> list[dict[str, float]]:
    """For each labelling of the finite rows `x`, those of `keys` that are defined. `metric` is k-means'."""
    found: list[dict[str, float]] = [{} for _ in candidates]
    if external := [key for key in keys if key in EXTERNAL]:
        found = [external_scores(tabulate(labels_true, labels), external) for labels in candidates]
    internal = [key for key in keys if key not in EXTERNAL]
    sampled = sampled_keys(keys, sampling)
    with guest(x):
        whole = partitions_of(x, candidates) if internal else []
        jobs = [(whole, [key for key in internal if key not in sampled])]
        if sampled:
            jobs.append((sampling.apply(whole, metric), sampled))
        for partitions, wanted in jobs:
            on_centered = [key for key in wanted if key in _BY_DISTANCE and metric == "correlation"]
            for group in filter(None, ([key for key in wanted if key not in on_centered], on_centered)):
                scored = _centered(partitions) if group is on_centered else partitions
                for scores, own in zip(
                    found, _indices(scored, group, _SCORED_AS.get(metric, metric)), strict=True
                ):
                    scores |= internal_scores(own, group, named=False)
    return [{key: scores[key] for key in keys if key in scores} for scores in found]


def _indices(partitions: list[Partition], keys: list[str], metric: str) -> list[Indices]:
    indices = [Indices(partition, metric) for partition in partitions]
    needs = {"silhouette": metric, "davies_bouldin_pairwise": "euclidean"}
    shared = {needs[key] for key in keys if key in needs}
    if "dunn" in keys:  # it takes a pass for each labelling, which finds that one's sums too
        shared.discard(metric)
    x, magnitudes = partitions[0].x, partitions[0].magnitudes
    for distance in shared:
        labellings = [(partition.codes, partition.sizes) for partition in partitions]
        for own, sums in zip(indices, reduce_shared_pairs(x, labellings, distance, magnitudes), strict=True):
            own.sums[distance] = sums
    return indices


def _centered(partitions: list[Partition]) -> list[Partition]:
    """The same partitions, of each row less its mean."""
    x = partitions[0].x
    xp = namespace(x)
    centered = xp.empty(x.shape, dtype=working_float(x), device=x.device)
    for tile in tiles(x.shape[0], x.shape[1], x):
        rows = xp.astype(row_major(x[tile, :]), widest_float(x))
        centered[tile, :] = xp.astype(rows - xp.mean(rows, axis=1, keepdims=True), centered.dtype)
    magnitudes = Magnitudes.of(centered)
    return [replace(partition, x=centered, magnitudes=magnitudes) for partition in partitions]
