"""`describe`: what is in each cluster, and whether it would be found again."""

from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from xclust._analysis.compare import check_repeats
from xclust._analysis.keywords import check_texts, keywords
from xclust._analysis.stability import stability
from xclust._backends import Array, as_array, guest, to_host
from xclust._inputs.generators import check_random_state, generator_from
from xclust._kmeans.codebook.codebook import Codebook
from xclust._kmeans.codebook.exemplars import least_in_each, memberships
from xclust._kmeans.result import KMeansResult
from xclust._kmeans.rows.distances import distance_named
from xclust._types import Data, Label, Seed
from xclust.metrics._indices.partition import check_one_per_row
from xclust.metrics._tables.labels import read_labels

_ROWS, _WORDS = 5, 8  # for each cluster


class Description(TypedDict):
    """One cluster."""

    cluster: int
    size: int
    inertia: float
    neighbour: int | None
    typical: list[int]
    borderline: list[int]
    majority: NotRequired[Label | None]
    majority_share: NotRequired[float | None]
    keywords: NotRequired[list[str]]
    stability: NotRequired[float | None]


def describe(
    x: Data,
    result: KMeansResult,
    *,
    labels_true: Data | None = None,
    texts: Data | None = None,
    repeats: int = 0,
    random_state: Seed | None = None,
) -> list[Description]:
    """Say what is in each cluster of a fit, and how well it survives other fits.

    Parameters
    ----------
    x : array of shape (n, d)
        Anything that `result.predict` takes. The rows of the fit are in the clusters that `result.labels`
        gives them, under pins and bounds too. Other rows go to their nearest centres.
    result : KMeansResult
    labels_true : array of shape (n,), optional
        Adds "majority", the cluster's most common class (the least of a tie), and "majority_share".
    texts : list of n str, optional
        Adds "keywords": up to 8 words, in lower case, that are most particular to the cluster. Words end at
        spaces and punctuation. None and NaN stand for no text.
    repeats : int
        Adds "stability" (Hennig, 2007), from this many fits on random halves of `x`. It is the mean, over
        those, of the cluster's best Jaccard overlap with one of their clusters. They have the metric of
        `result` and otherwise the defaults of `kmeans`, so no weights, pins or bounds.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or torch.Generator, optional
        Draws the halves and their fits.

    Returns
    -------
    list of dict
        For each "cluster": its "size" and unweighted "inertia" in `x`, and its "neighbour", the cluster with
        the nearest centre. "typical" has the indices of up to 5 rows nearest its centre, and "borderline" of
        up to 5 whose distance to another centre exceeds that to their own by the least. What an empty or a
        lone cluster does not have is None, or an empty list.

    Examples
    --------
    >>> import xclust
    >>> x, texts = [[0], [1], [3], [9], [10]], ["my card", "my card broke", "a card", "my loan", "a loan"]
    >>> first, second = xclust.describe(x, xclust.kmeans(x, 2, init=[[0], [9]]), texts=texts)
    >>> first["keywords"], first["typical"], first["borderline"][0], second["keywords"]
    (['card'], [1, 0, 2], 2, ['loan'])
    """
    if not isinstance(result, KMeansResult):
        raise TypeError(
            f"result must be what xclust.kmeans returns, not {type(result).__name__}; "
            "call describe(x, result), and for other centres pass "
            "xclust.KMeansResult.from_centers(centers, metric=...)"
        )
    rows, codebook = result._rows(x), Codebook(result.centers, result.metric)
    k = codebook.shape_for(rows)[0]
    repeats, random_state = check_repeats(repeats, least=0), check_random_state(random_state)
    classes = None if labels_true is None else _check_classes(labels_true, rows)
    strings = None if texts is None else check_texts(texts, rows.shape[0])

    labels, costs = memberships(codebook, rows, result._labelling)
    sizes = np.bincount(labels, minlength=k)
    unit = distance_named(result.metric).unit(rows.shape[1])
    columns: dict[str, Any] = {
        "cluster": range(k),
        "size": sizes.tolist(),
        "inertia": (np.bincount(labels, costs, k) * unit).tolist(),
        "neighbour": _neighbours(codebook) if k > 1 else [None],
        "typical": _least(labels, costs, k),
        "borderline": _least(labels, _margins(codebook, rows, labels, costs), k) if k > 1 else [[]],
    }
    if classes is not None:
        columns["majority"], columns["majority_share"] = _majorities(*classes, labels, sizes)
    if strings is not None:
        columns["keywords"] = keywords(strings, labels, k, _WORDS)
    if repeats:
        columns["stability"] = stability(
            rows, labels, k, result.metric, repeats, generator_from(random_state)
        )
    return [cast(Description, {key: column[j] for key, column in columns.items()}) for j in range(k)]


def _check_classes(labels_true: Any, x: Array) -> tuple[list[Any], np.ndarray]:
    """The classes in order, and each row's place among them."""
    classes = read_labels(labels_true, "labels_true")
    check_one_per_row(x, classes, "x", "labels_true")
    with guest(classes.ids):
        names, places = classes.compact()
        return names.tolist(), to_host(places)


def _least(labels: np.ndarray, values: np.ndarray, k: int) -> list[list[int]]:
    return [own[own >= 0].tolist() for own in least_in_each(labels, values, k, _ROWS)]


def _nearest_other(codebook: Codebook, x: Array, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the distance and label of the nearest centre other than its `own`."""
    distances, labels = map(to_host, codebook.search(x, 2))
    place = np.arange(len(own)), (labels[:, 0] == own).astype(np.intp)
    return distances[place], labels[place]


def _neighbours(codebook: Codebook) -> list[int]:
    # Every other metric is Euclidean between centres, which need not be rows that it accepts.
    metric = "cityblock" if codebook.metric == "cityblock" else "euclidean"
    centers = as_array(codebook.centers)
    return _nearest_other(Codebook(centers, metric), centers, np.arange(centers.shape[0]))[1].tolist()


def _margins(codebook: Codebook, x: Array, labels: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """How much farther each row is from any other centre than from its own: below 0 only if constrained."""
    return _nearest_other(codebook, x, labels)[0] - codebook._distances(costs, x.shape[1])


def _majorities(
    names: list[Any], classes: np.ndarray, labels: np.ndarray, sizes: np.ndarray
) -> tuple[list[Any], list[float | None]]:
    """Each cluster's most common class, and its share. Only the pairs that occur are counted."""
    pairs, counts = np.unique(labels * len(names) + classes, return_counts=True)
    best = least_in_each(pairs // len(names), -counts, len(sizes), 1)[:, 0]
    return (
        [names[pairs[cell] % len(names)] if cell >= 0 else None for cell in best],
        [float(counts[cell] / size) if size else None for cell, size in zip(best, sizes, strict=True)],
    )
