"""Rows with their clusters: the checked input of every internal index."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from xclust._backends import Array, guest, namespace, tiles, working_float
from xclust._inputs.checks import check_choice, check_finite, check_matrix, check_not_flushed
from xclust._inputs.lazy import in_memory
from xclust._kernels.pairs.points import Magnitudes
from xclust._types import ScoreMetric
from xclust.metrics._tables.labels import Labels, read_labels
from xclust.metrics._tables.table import UndefinedScoreError

_METRICS = ("euclidean", "sqeuclidean", "cosine", "cityblock", "precomputed")
_ALIASES: dict[str, ScoreMetric] = {"l2": "euclidean", "l1": "cityblock", "manhattan": "cityblock"}


def check_metric(metric: Any) -> ScoreMetric:
    """Check `metric`, and return its usual name: "euclidean" for "l2"."""
    return _ALIASES.get(check_choice(metric, "metric", (*_METRICS, *_ALIASES)), metric)


@dataclass(frozen=True, eq=False)
class Partition:
    """Finite rows `x`, the distinct labels (`names`, on the host), each row's place among them."""

    x: Array
    names: np.ndarray
    codes: Array
    sizes: np.ndarray
    magnitudes: Magnitudes

    @classmethod
    def of(cls, x: Array, labels: Labels, magnitudes: Magnitudes) -> "Partition":
        return cls(x, *labels.moved_like(x).counted(), magnitudes)


def read_partition(
    x: Any,
    labels: Any,
    metric: str = "euclidean",
    *,
    names: tuple[str, str] = ("X", "labels"),
    shard: bool = False,
) -> Partition:
    """Check rows and their labels, which move to the device of the rows. A `shard` may have no rows."""
    x_name, labels_name = names
    x = check_matrix(x, x_name, allow_no_rows=shard)
    read = read_labels(labels, labels_name)
    check_one_per_row(x, read, x_name, labels_name)
    with guest(x):
        magnitudes = Magnitudes.of(x)
        if not math.isfinite(magnitudes.greatest):
            check_finite(x, x_name)
        check_not_flushed(x, magnitudes.greatest, x_name)
        if metric == "precomputed":
            x = in_memory(x)
            _check_distances(x, x_name)
        return Partition.of(x, read, magnitudes)


def partitions_of(x: Array, labellings: list[Array]) -> list[Partition]:
    """A partition for each labelling of the rows `x`, which have been checked."""
    magnitudes = Magnitudes.of(x)
    return [Partition.of(x, read_labels(labels, "labels"), magnitudes) for labels in labellings]


def check_one_per_row(x: Array, labels: Labels, x_name: str, labels_name: str) -> None:
    """Raise unless there are as many `labels` as rows in `x`."""
    if labels.ids.shape[0] != x.shape[0]:
        raise ValueError(
            f"{x_name} has {x.shape[0]} rows but {labels_name} has shape {labels.shape}; "
            "pass one label for each row"
        )


def _check_distances(x: Array, name: str) -> None:
    xp, n = namespace(x), x.shape[0]
    if x.shape[1] != n:
        raise ValueError(f"{name} must be square with metric='precomputed', but has shape {tuple(x.shape)}")
    dtype = working_float(x)
    if any(xp.min(xp.astype(x[tile, :], dtype, copy=False)) < 0 for tile in tiles(n, n, x)):
        raise ValueError(f"{name} has negative values; with metric='precomputed', pass distances")
    index = xp.arange(n, device=x.device)
    diagonal = float(xp.max(xp.astype(x[index, index], dtype)))
    if diagonal and diagonal > 100 * float(xp.finfo(dtype).eps) * max(1.0, Magnitudes.of(x).greatest):
        raise ValueError(
            f"{name} has non-zero elements on the diagonal; with metric='precomputed', pass distances, "
            "not similarities, and fill the diagonal with 0"
        )


def require_clusters(sizes: np.ndarray, score: str, *, allow_all_singletons: bool = False) -> None:
    """Raise unless clusters of these sizes give `score` a value."""
    count, n = len(sizes), int(sizes.sum())
    if count < 2 or (count == n and not allow_all_singletons):
        limit = "" if allow_all_singletons else " and fewer clusters than rows"
        raise UndefinedScoreError(
            f"Number of labels is {count} for {n} rows, but {score} needs at least 2 clusters{limit}"
        )
