"""`compare`: which of several sets of embeddings clusters best, beyond the luck of the seed."""

import math
from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

import numpy as np

from xclust._analysis.repeats import repeated_labels
from xclust._backends import Array, guest
from xclust._inputs.checks import check_count, check_finite, check_matrix
from xclust._inputs.generators import generator_from
from xclust._kmeans.fit import UnseededKeywords, kmeans
from xclust._types import Data, ExternalScores, IgnoreIndex, InitName, Seed
from xclust.metrics._candidates import check_scoring
from xclust.metrics._evaluate import choose_keys, evaluate
from xclust.metrics._external.contingency import are_named
from xclust.metrics._indices.internal import INTERNAL
from xclust.metrics._indices.partition import check_one_per_row
from xclust.metrics._tables.labels import read_labels
from xclust.metrics._tables.table import tabulate

MOST_REPEATS = 100_000  # each is a whole fit
_ROUNDING = 1e-12  # one clustering, numbered in another order, may score this much apart


class Comparison(TypedDict):
    """One score of one set of embeddings."""

    name: str
    score: str
    mean: float
    std: float
    gap: float
    gap_low: float
    gap_high: float


class CompareKeywords(UnseededKeywords, total=False):
    """The keywords that `compare` passes on to its fits."""

    init: InitName


def compare(
    labels_true: Data,
    embeddings: Mapping[str, Data],
    n_clusters: int | None = None,
    *,
    repeats: int = 10,
    scores: ExternalScores | None = None,
    ignore_index: IgnoreIndex | None = None,
    random_state: Seed | None = None,
    **options: Unpack[CompareKeywords],
) -> list[Comparison]:
    """Cluster each set of embeddings from several seeds, and say how far its scores are from the first set's.

    Parameters
    ----------
    labels_true : array of shape (n,)
    embeddings : dict of str to array of shape (n, d)
        The same n items in the same order, as anything that `kmeans` takes. The widths may differ.
    n_clusters : int, optional
        By default, the number of classes.
    repeats : int
        Fits of each set, from 2 to 100,000. Each is what `kmeans` gives with `options` and a seed of its own.
    scores : list of str, str or "all", optional
        External scores, as in `evaluate`.
    ignore_index : label or labels, optional
        Rows with such a label are clustered, but not scored.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or torch.Generator, optional
        Draws the seeds.
    **options
        Keywords of `kmeans`, apart from `process_group` and an array `init`.

    Returns
    -------
    list of dict
        One for each "name" and "score". "mean" and "std" are over the repeats. "gap" is the mean less the
        first set's, and "gap_low" to "gap_high" is Welch's 95% interval for it. That covers the seeds, and
        not the choice of data. It has no width for the first set, or if neither set's score ever varies.

    Examples
    --------
    >>> import xclust
    >>> embeddings = {"old": [[0], [9], [1], [10]], "new": [[0], [1], [9], [10]]}
    >>> rows = xclust.compare(["a", "a", "b", "b"], embeddings, scores="accuracy", random_state=0)
    >>> [(row["name"], row["mean"], row["gap"]) for row in rows]
    [('old', 0.5, 0.0), ('new', 1.0, 0.5)]
    """
    keywords, keys = _check_options(options), _check_scores(scores)
    repeats = check_repeats(repeats, least=2)
    matrices = _check_embeddings(embeddings, labels_true, ignore_index)
    if n_clusters is None:
        n_clusters = len(tabulate(labels_true, labels_true, ignore_index).classes)
    k = check_count(n_clusters, "n_clusters")
    # Sets never share a seed: the interval takes their fits to be independent.
    seeds = generator_from(random_state).integers(2**63, size=len(matrices))
    found = {}
    for (name, x), seed in zip(matrices.items(), seeds, strict=True):
        fits = repeated_labels(x, k, repeats, keywords, np.random.default_rng(seed))
        try:
            scored = [evaluate(labels_true, own, scores=keys, ignore_index=ignore_index) for own in fits]
        except ValueError as error:  # a fit calls its rows x
            raise ValueError(f"in the fit of x = embeddings[{name!r}]: {error}") from error
        found[name] = {key: np.array([own[key] for own in scored]) for key in keys}
    first = next(iter(found.values()))
    return [_row(name, key, own[key], first[key]) for name, own in found.items() for key in keys]


def _row(name: str, score: str, values: np.ndarray, first: np.ndarray) -> Comparison:
    mean, std = _mean_and_std(values)
    gap, margin = (0.0, 0.0) if values is first else gap_and_margin(values, first)
    return Comparison(
        name=name, score=score, mean=mean, std=std, gap=gap, gap_low=gap - margin, gap_high=gap + margin
    )


def _mean_and_std(values: np.ndarray) -> tuple[float, float]:
    if np.ptp(values) <= _ROUNDING:
        return float(values[0]), 0.0
    return float(values.mean()), float(values.std(ddof=1))


def gap_and_margin(values: np.ndarray, first: np.ndarray) -> tuple[float, float]:
    """The difference of the means of two samples of one size, and half the width of Welch's 95% interval."""
    from scipy.special import stdtrit

    (mean, std), (first_mean, first_std) = _mean_and_std(values), _mean_and_std(first)
    gap = mean - first_mean if abs(mean - first_mean) > _ROUNDING else 0.0
    if not (variance := std**2 + first_std**2):
        return gap, 0.0
    freedom = (len(values) - 1) * variance**2 / (std**4 + first_std**4)
    return gap, float(stdtrit(freedom, 0.975)) * math.sqrt(variance / len(values))


def check_repeats(repeats: Any, least: int) -> int:
    if (count := check_count(repeats, "repeats", least=least)) > MOST_REPEATS:
        raise ValueError(
            f"repeats={count} is over the limit of {MOST_REPEATS:,}; each is a fit, so ask for fewer"
        )
    return count


def _check_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """All the keywords of a fit."""
    keywords = dict(kmeans.__kwdefaults__ or {})
    del keywords["process_group"]
    if unknown := sorted(options.keys() - keywords.keys()):
        raise TypeError(f"compare takes no keyword {unknown[0]!r}; leave it out")
    if not isinstance(options.get("init", ""), str):
        raise TypeError(
            "init must be the name of a method in compare, since an array gives every seed one start"
        )
    return keywords | dict(options)


def _check_scores(scores: Any) -> list[Any]:
    keys = choose_keys(scores, has_classes=True, has_rows=are_named(scores))
    if internal := [key for key in keys if key in INTERNAL]:
        raise ValueError(
            f"scores has {internal[0]!r}, which would measure each set of embeddings by its own distances; "
            "name scores against labels_true, such as 'ami'"
        )
    return keys


def _check_embeddings(embeddings: Any, labels_true: Any, ignore_index: Any) -> dict[str, Array]:
    """Each set as a matrix. All are checked first, so that a fault in the last wastes no fits."""
    if not isinstance(embeddings, Mapping):
        raise TypeError(
            f"embeddings must be a dict of names and rows, such as {{'old': x, 'new': y}}, "
            f"not {type(embeddings).__name__}"
        )
    if not embeddings:
        raise ValueError("embeddings is empty; pass a dict of names and rows, such as {'old': x, 'new': y}")
    labels, matrices = read_labels(labels_true, "labels_true"), {}
    for name, rows in embeddings.items():
        title = f"embeddings[{name!r}]"
        x = matrices[name] = check_matrix(rows, title)
        check_one_per_row(x, labels, title, "labels_true")
        with guest(x):
            check_finite(x, title)
    check_scoring(x, labels_true, None, ignore_index)
    return matrices
