"""The scores of several clusterings of the same rows, with the work that they can share done once."""

from collections.abc import Iterator
from typing import Any

from xclust._backends import Array, guest
from xclust._data.directions import directions_of
from xclust._kernels.pairs import reduce_shared_pairs
from xclust.metrics._evaluate import choose_keys, internal_scores, sampled_keys
from xclust.metrics._external.contingency import NAMEABLE_EXTERNAL, external_scores
from xclust.metrics._indices.internal import Indices
from xclust.metrics._indices.partition import Partition, check_one_per_row, partitions_of
from xclust.metrics._indices.sample import Sampling
from xclust.metrics._tables.labels import check_ignore_index, read_labels
from xclust.metrics._tables.table import tabulate

# Silhouette and Dunn are ratios, so a multiple of the fit's distance gives the same.
_SCORED_AS = {"correlation": "cosine", "hamming": "cityblock"}
_BY_DISTANCE = ("silhouette", "dunn")


def check_scoring(x: Array, labels_true: Any, scores: Any, ignore_index: Any = None) -> list[str]:
    """The keys that `scores` stands for, after checking `labels_true` against the matrix `x`."""
    if labels_true is not None:
        labels = read_labels(labels_true, "labels_true")
        check_one_per_row(x, labels, "x", "labels_true")
        if x.shape[0] not in labels.shape:
            raise ValueError(f"labels_true has shape {labels.shape}; pass one label for each row of x")
        if check_ignore_index(ignore_index) is not None:
            tabulate(labels_true, labels_true, ignore_index).require_rows()
    elif ignore_index is not None:
        raise ValueError("ignore_index names a label of labels_true, which is None; pass both, or neither")
    keys = choose_keys(scores, has_classes=labels_true is not None, has_rows=True)
    return [*keys, "silhouette"] if scores is None else keys


def score_candidates(
    x: Array,
    candidates: list[Array],
    labels_true: Any,
    keys: list[str],
    metric: str,
    sampling: Sampling,
    ignore_index: Any = None,
) -> list[dict[str, float]]:
    """Score each labelling of the finite rows `x` by the `keys` defined for it. `metric` is the fit's."""
    found: list[dict[str, float]] = [{} for _ in candidates]
    if external := [key for key in keys if key in NAMEABLE_EXTERNAL]:
        found = [
            external_scores(tabulate(labels_true, labels, ignore_index), external) for labels in candidates
        ]
    internal = [key for key in keys if key not in NAMEABLE_EXTERNAL]
    sampled = sampled_keys(keys, sampling)
    sampling = sampling.fixed() if metric == "cosine" else sampling  # its indices are in two groups
    with guest(x):
        for rows, group in _rows_for(x, internal, metric):
            whole = partitions_of(rows, candidates)
            jobs = [(whole, [key for key in group if key not in sampled])]
            if on_sample := [key for key in group if key in sampled]:
                jobs.append((sampling.apply(whole, metric), on_sample))
            for partitions, wanted in jobs:
                indices = _indices(partitions, wanted, _SCORED_AS.get(metric, metric))
                for scores, own in zip(found, indices, strict=True):
                    scores |= internal_scores(own, wanted, named=False)
    return [{key: scores[key] for key in keys if key in scores} for scores in found]


def _rows_for(x: Array, keys: list[str], metric: str) -> Iterator[tuple[Array, list[str]]]:
    """The rows as the fit saw them, and the internal indices to take from those."""
    # An index that takes the cosine itself does so more exactly than from rounded directions.
    as_given = {"cosine": _BY_DISTANCE, "correlation": ()}.get(metric, keys)
    if group := [key for key in keys if key in as_given]:
        yield x, group
    if group := [key for key in keys if key not in as_given]:
        yield directions_of(x, centered=metric == "correlation"), group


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
