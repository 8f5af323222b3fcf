"""`sweep_k`: fits and scores for several numbers of clusters."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, Unpack, overload

import numpy as np

from xclust._inputs.checks import check_count, check_matrix
from xclust._kmeans.fit import FitKeywords, fit_each, kmeans
from xclust._kmeans.result import KMeansResult
from xclust._types import ArrayT, Data, IgnoreIndex, InitName, Native, Scores
from xclust.metrics._candidates import check_scoring, score_candidates
from xclust.metrics._indices.sample import Sampling

MOST_KS = 10_000  # each is a whole fit, and every result is kept


@dataclass(frozen=True, eq=False)
class Sweep(Generic[ArrayT]):
    """The fits of `sweep_k` and their scores, for each number of clusters.

    Attributes
    ----------
    rows : list of dict
        For each k: "k", "inertia", "n_iter", and the scores that are defined for it.
    results : dict of int to KMeansResult
    """

    rows: list[dict[str, Any]]
    results: dict[int, KMeansResult[ArrayT]]


class SweepKeywords(FitKeywords, total=False):
    """The keywords that `sweep_k` passes on to its fits."""

    init: InitName


@overload
def sweep_k(
    x: Native[ArrayT],
    ks: Iterable[int],
    *,
    labels_true: Data | None = ...,
    scores: Scores | None = ...,
    ignore_index: IgnoreIndex | None = ...,
    sample_size: int | None = ...,
    **kmeans_options: Unpack[SweepKeywords],
) -> Sweep[ArrayT]: ...
@overload
def sweep_k(
    x: Data,
    ks: Iterable[int],
    *,
    labels_true: Data | None = ...,
    scores: Scores | None = ...,
    ignore_index: IgnoreIndex | None = ...,
    sample_size: int | None = ...,
    **kmeans_options: Unpack[SweepKeywords],
) -> Sweep[np.ndarray]: ...
def sweep_k(
    x: Data,
    ks: Iterable[int],
    *,
    labels_true: Data | None = None,
    scores: Scores | None = None,
    ignore_index: IgnoreIndex | None = None,
    sample_size: int | None = None,
    **kmeans_options: Unpack[SweepKeywords],
) -> Sweep:
    """Fit and score k-means for each number of clusters in `ks`, preparing `x` once.

    Parameters
    ----------
    x : array of shape (n, d)
    ks : iterable of int
        At most 10,000 of them.
    labels_true : array of shape (n,), optional
        Adds the external scores.
    scores : list of str, str or "all", optional
        Keys of `evaluate`. The default is its default and "silhouette", whose time grows as n². A score
        that is undefined for some k is left out of that row. "silhouette" and "dunn" use the fit's
        distance. Under cosine and correlation, the other indices are of the rows at length 1, which the fit
        clusters. No score uses `sample_weight`.
    ignore_index : label or labels, optional
        The label in `labels_true` of rows whose class is unknown. They are clustered, and count in the
        internal indices, but the external scores leave them out.
    sample_size : int, optional
        As in `evaluate`: the scores over all pairs are of this many rows, the same for every k.
        `random_state` draws them.
    **kmeans_options
        Keywords of `kmeans`, apart from `process_group` and an array `init`. With an integer
        `random_state`, each fit is the one that `kmeans` makes with the same kernels.

    Returns
    -------
    Sweep
        `.rows` has a dict for each k, with "k", "inertia", "n_iter" and the scores. `.results[k]` is that
        fit's `KMeansResult`.

    Examples
    --------
    >>> import xclust
    >>> sweep = xclust.sweep_k([[0], [1], [10], [11], [20], [21]], range(2, 5), random_state=0)
    >>> max(sweep.rows, key=lambda row: row["silhouette"])["k"]
    3
    """
    matrix, counts = check_matrix(x), _check_ks(ks)
    keywords = dict(kmeans.__kwdefaults__ or {})
    del keywords["process_group"]
    if unknown := sorted(kmeans_options.keys() - keywords.keys()):
        raise TypeError(f"sweep_k takes no keyword {unknown[0]!r}; leave it out")
    keywords |= kmeans_options
    if not isinstance(keywords["init"], str):
        raise TypeError("init must be the name of a method in sweep_k, since an array fits only one k")
    keys = check_scoring(matrix, labels_true, scores, ignore_index)
    sampling = Sampling.of(sample_size, keywords["random_state"])
    device = keywords.pop("device")
    results = fit_each(x, counts, keywords, device, None)
    scored = score_candidates(
        matrix,
        [result.labels for result in results],
        labels_true,
        keys,
        keywords["metric"],
        sampling,
        ignore_index,
    )
    rows = [
        {"k": k, "inertia": result.inertia, "n_iter": result.n_iter} | found
        for k, result, found in zip(counts, results, scored, strict=True)
    ]
    return Sweep(rows, dict(zip(counts, results, strict=True)))


def _check_ks(ks: Any) -> list[int]:
    if hasattr(ks, "tolist"):
        ks = ks.tolist()
    if not isinstance(ks, Iterable):
        raise TypeError(f"ks must be numbers of clusters, such as range(2, 21), not {ks!r}")
    given = list(islice(ks, MOST_KS + 1))
    if len(given) > MOST_KS:
        raise ValueError(
            f"ks has over {MOST_KS:,} numbers of clusters, the limit; pass a shorter range, or add a step"
        )
    counts = list(dict.fromkeys(check_count(k, "each of ks") for k in given))
    if not counts:
        raise ValueError("ks is empty; pass numbers of clusters, such as range(2, 21)")
    return counts
