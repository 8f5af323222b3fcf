"""Many scores from one table and one pass."""

from functools import reduce
from typing import Any

import numpy as np

from xclust._inputs.columns import check_same_columns, columns_of
from xclust._shards import Shards
from xclust._types import Data, IgnoreIndex, ProcessGroup, ScoreMetric, Scores, Seed
from xclust.metrics._external.contingency import (
    EXTERNAL,
    NAMEABLE_EXTERNAL,
    are_named,
    check_keys,
    external_scores,
)
from xclust.metrics._indices.internal import INTERNAL, Indices
from xclust.metrics._indices.partition import check_metric, read_partition
from xclust.metrics._indices.sample import Sampling
from xclust.metrics._tables.labels import check_ignore_index
from xclust.metrics._tables.table import Table, UndefinedScoreError, tabulate

_FROM_CENTROIDS = ("davies_bouldin", "calinski_harabasz")


def evaluate(
    labels_true: Data | None,
    labels_pred: Data,
    *,
    x: Data | None = None,
    scores: Scores | None = None,
    metric: ScoreMetric = "euclidean",
    ignore_index: IgnoreIndex | None = None,
    background: IgnoreIndex | None = None,
    sample_size: int | None = None,
    random_state: Seed | None = None,
    process_group: ProcessGroup | None = None,
) -> dict[str, float]:
    """Score a clustering against true labels, by its rows, or both.

    Parameters
    ----------
    labels_true : array or None
        Each row's class. May be None when `x` is given.
    labels_pred : array
        Each row's cluster.
    x : array of shape (n, d), optional
        The rows, for the internal indices.
    scores : list of str, str or "all", optional
        External: "accuracy", "purity", "nmi", "ami", "mi", "homogeneity", "completeness", "v_measure",
        "rand", "ari", "fmi", "jaccard", "miou" and, only when named, "mbo". Internal: "davies_bouldin",
        "calinski_harabasz", and three that share one pass over all pairs of rows: "silhouette", "dunn",
        "davies_bouldin_pairwise". The default leaves out those three. An undefined score raises if it was
        named, and is else left out.
    metric : {"euclidean", "l2", "sqeuclidean", "cosine", "cityblock", "l1", "manhattan", "precomputed"}
        The distance for "silhouette" and "dunn". The indices built on centroids are always Euclidean.
    ignore_index : label or labels, optional
        External scores drop the rows that have such a true label. The internal indices keep them.
    background : label or labels, optional
        Such a class is not scored, but its rows stay in a cluster's union for "mbo" and "miou".
    sample_size : int, optional
        The three scores over all pairs are of this many random rows alone: those that `silhouette_score`
        draws. The other scores are still of every row.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or torch.Generator, optional
        Draws that sample.
    process_group : torch.distributed.ProcessGroup, optional
        Each rank passes its shard, which may be empty, and gets the scores of all the rows. The three
        scores over all pairs are refused.

    Returns
    -------
    dict of str to float

    Examples
    --------
    >>> import xclust
    >>> x = [[0], [4], [5], [9]]
    >>> xclust.evaluate(["a", "a", "a", "b"], [0, 0, 1, 1], x=x, scores=["accuracy", "dunn"])
    {'accuracy': 0.75, 'dunn': 0.25}
    """
    shards = Shards(process_group)
    sharded = process_group is not None
    named = are_named(scores)
    table = partition = None
    with shards.together():
        metric, ignore_index = check_metric(metric), check_ignore_index(ignore_index)
        background = check_ignore_index(background, "background")
        if labels_true is None and (ignore_index is not None or background is not None):
            raise ValueError(
                f"{'background' if ignore_index is None else 'ignore_index'} names a label of labels_true, "
                "which is None; pass both, or drop the rows from labels_pred and x yourself"
            )
        sampling = Sampling.of(sample_size, random_state)
        keys = choose_keys(scores, has_classes=labels_true is not None, has_rows=x is not None)
        if sharded:
            _refuse_unsharded(keys, metric)
        if any(key in INTERNAL for key in keys):
            partition = read_partition(x, labels_pred, metric, names=("x", "labels_pred"), shard=sharded)
        if any(key in NAMEABLE_EXTERNAL for key in keys):
            table = tabulate(labels_true, labels_pred, ignore_index)
    width = partition and partition.x.shape[1]
    shards.require_same(
        {
            "scores": keys,
            "whether scores are named": named,
            "ignore_index": ignore_index,
            "background": background,
            "the width of x": width,
        }
    )
    if sharded:
        check_same_columns(shards.gather(columns_of(x) if partition else None), "x")
    found: dict[str, float] = {}
    if table is not None:
        if sharded:
            table = reduce(Table.plus, shards.gather(table.moved_like(np.empty(0))))
        found |= external_scores(table.foreground(background), [key for key in keys if key not in INTERNAL])
    if partition is not None:
        sampled = sampled_keys(keys, sampling)
        whole = [key for key in keys if key not in sampled]
        found |= internal_scores(Indices(partition, metric, shards), whole, named)
        if sampled:
            (sample,) = sampling.apply([partition], metric)
            where = f"on the sample of sample_size={sampling.size} rows"
            found |= internal_scores(Indices(sample, metric), sampled, named, where)
    return {key: found[key] for key in keys if key in found}


def choose_keys(scores: Any, *, has_classes: bool, has_rows: bool) -> list[str]:
    """The keys that `scores` stands for, given what there is to score by."""
    if not has_classes and not has_rows:
        raise ValueError("labels_true and x are both None; pass true labels, the rows as x, or both")
    possible = [*(EXTERNAL if has_classes else ()), *(INTERNAL if has_rows else ())]
    if scores is None:
        return [key for key in possible if key in EXTERNAL or key in _FROM_CENTROIDS]
    keys = check_keys(scores, [*NAMEABLE_EXTERNAL, *INTERNAL]) if are_named(scores) else possible
    for key in keys:
        needed, is_given = ("x", has_rows) if key in INTERNAL else ("labels_true", has_classes)
        if not is_given:
            raise ValueError(f"scores has {key!r}, which needs {needed}; pass it, or leave that score out")
    return keys


def _over_pairs(keys: list[str]) -> list[str]:
    return [key for key in keys if key in INTERNAL and key not in _FROM_CENTROIDS]


def sampled_keys(keys: list[str], sampling: Sampling) -> list[str]:
    """The scores among `keys` that are taken on the sample."""
    return [] if sampling.size is None else _over_pairs(keys)


def _refuse_unsharded(keys: list[str], metric: str) -> None:
    if refused := _over_pairs(keys):
        raise ValueError(
            f"{', '.join(refused)} cannot be used with process_group, because every pair of rows must meet; "
            "gather a sample of the rows on one rank and score that"
        )
    if metric == "precomputed":
        raise ValueError("metric='precomputed' cannot be used with process_group; pass the rows as x")


def internal_scores(indices: Indices, keys: list[str], named: bool, where: str = "here") -> dict[str, float]:
    """The internal indices among `keys`. An undefined one raises if `named`, and is else left out."""
    found = {}
    for key in (key for key in keys if key in INTERNAL):
        try:
            found[key] = indices.score(key)
        except UndefinedScoreError as error:
            if named:
                raise ValueError(f"{key} is undefined {where}. {error}") from None
    return found
