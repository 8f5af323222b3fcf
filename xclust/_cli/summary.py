"""A finished fit, and what the terminal, the files and the report say about it."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xclust import KMeansResult, contingency
from xclust._cli.readers.base import Features
from xclust._cli.scaling import Scaling


class Score(NamedTuple):
    title: str
    best: str
    meaning: str


SCORES = {
    "accuracy": Score("Accuracy", "1", "The share of rows that agree under the best one-to-one matching."),
    "purity": Score(
        "Purity", "1", "The share of rows in the largest class of their cluster. It grows with k."
    ),
    "nmi": Score("NMI", "1", "What clusters and classes tell of each other, from 0 (nothing) to 1."),
    "ami": Score("AMI", "1", "NMI corrected for chance: random clusters score about 0."),
    "mi": Score("Mutual information", "higher", "The same information before it is scaled, in nats."),
    "homogeneity": Score("Homogeneity", "1", "How far each cluster holds a single class."),
    "completeness": Score("Completeness", "1", "How far each class lies in a single cluster."),
    "v_measure": Score("V-measure", "1", "The harmonic mean of homogeneity and completeness."),
    "rand": Score("Rand index", "1", "The share of pairs of rows that both put together, or both apart."),
    "ari": Score("ARI", "1", "The Rand index corrected for chance: random clusters score about 0."),
    "fmi": Score("Fowlkes-Mallows", "1", "The geometric mean of precision and recall over pairs of rows."),
    "jaccard": Score("Pair Jaccard", "1", "Of the pairs that either puts together, the share that both do."),
    "miou": Score("Matched IoU", "1", "A class's overlap with its matched cluster, averaged over classes."),
    "mbo": Score("Best overlap", "1", "A class's best overlap with any cluster, averaged over classes."),
    "silhouette": Score("Silhouette", "1", "How much nearer rows are to their own cluster than to the next."),
    "davies_bouldin": Score(
        "Davies-Bouldin", "0", "Each cluster's spread against its distance to the one most like it."
    ),
    "davies_bouldin_pairwise": Score(
        "Davies-Bouldin, pairwise", "0", "The same, with spread taken over a cluster's pairs of rows."
    ),
    "calinski_harabasz": Score("Calinski-Harabasz", "higher", "Variance between clusters over that within."),
    "dunn": Score("Dunn", "higher", "The least gap between clusters over the largest diameter."),
}
SWEEP_ADVICE = (
    "Look for a bend in the inertia, a low Davies-Bouldin and peaks in the others. They may disagree."
)


@dataclass(frozen=True)
class Fit:
    source: str
    data: Features  # as clustered: standardised, if `scaling` is given
    truth: np.ndarray | None
    scaling: Scaling | None
    result: KMeansResult
    scores: dict[str, float]
    mapping: dict[Any, Any]
    texts: np.ndarray | None = None  # the column of `--text`
    complete: np.ndarray | None = None  # the rows of the input that `--drop-missing` left

    @property
    def centers(self) -> np.ndarray:
        """The centres in the file's units."""
        return self.scaling.undo(self.result.centers) if self.scaling else self.result.centers

    def with_class_names(self) -> "Fit":
        """Where labels index an array of names in the file, the same fit in those names."""
        if self.truth is None or (names := class_names(self.data.class_names, self.truth)) is None:
            return self
        return replace(self, truth=names[self.truth], mapping=named(self.mapping, names))

    def agreeing(self) -> dict[int, int]:
        """For each matched cluster, how many of its rows have its class."""
        if self.truth is None:
            return {}
        table = contingency(self.truth, self.result.labels)
        counts, clusters = table.counts, table.clusters.tolist()
        rows = {name: row for row, name in enumerate(table.classes.tolist())}
        return {
            cluster: int(counts[rows[self.mapping[cluster]], column])
            for column, cluster in enumerate(clusters)
            if cluster in self.mapping
        }

    def record(self) -> dict[str, Any]:
        """What `--json` prints."""
        result = self.result
        return {
            "inertia": result.inertia,
            "n_iter": result.n_iter,
            "sizes": result.sizes.tolist(),
            "mapping": self.mapping,
            "scores": self.scores,
            "converged": result.converged,
        }


def class_names(load: Callable[[], np.ndarray] | None, truth: np.ndarray) -> np.ndarray | None:
    """The file's names for numbered classes, if it has one for each number."""
    if load is None or truth.dtype.kind not in "iu":
        return None
    names = load()
    suits = (truth.min(), truth.max()) == (0, len(names) - 1) and len(set(names)) == len(names)
    return names if suits else None


def named(mapping: dict[Any, Any], names: np.ndarray | None) -> dict[Any, Any]:
    """Each cluster's matched class, by its name if there are `names`."""
    return mapping if names is None else {cluster: str(names[label]) for cluster, label in mapping.items()}


def sweep_table(rows: list[dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """The header and the cells that show a sweep."""
    shown = ("inertia", "silhouette", "davies_bouldin", "calinski_harabasz", "accuracy", "nmi", "ari")
    keys = [key for key in shown if any(key in row for row in rows)]
    header = ["k", *(SCORES[key].title if key in SCORES else "Inertia" for key in keys)]
    return header, [
        [str(row["k"]), *(figure(row[key]) if key in row else "" for key in keys)] for row in rows
    ]


def to_json(record: dict[str, Any]) -> str:
    """Strict JSON, which has no infinity: that becomes the string "inf", and NaN null."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strict(item) for key, item in value.items()}
        if isinstance(value, list):
            return [strict(item) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        return value

    return json.dumps(strict(record), allow_nan=False)


def figure(value: float) -> str:
    """A number for a table, with an exponent only if it is very large or small."""
    if 1e4 <= abs(value) < 1e12:
        return f"{value:,.1f}"
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e4 else f"{value:.5e}"
