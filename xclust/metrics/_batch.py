"""The external scores of each sample of a batch."""

from typing import Any, overload

import numpy as np

from xclust._backends import Array, guest, move_like, restored, widest_float
from xclust._types import ArrayT, Data, ExternalScores, IgnoreIndex, Native
from xclust.metrics._external.contingency import NAMEABLE_EXTERNAL, check_external_keys
from xclust.metrics._external.pair_counts import FROM_PAIRS, sample_pair_counts
from xclust.metrics._tables.labels import Labels, check_ignore_index, read_pair
from xclust.metrics._tables.samples import tabulate_samples


@overload
def evaluate_batch(
    labels_true: Native[ArrayT],
    labels_pred: Data,
    *,
    scores: ExternalScores | None = ...,
    ignore_index: IgnoreIndex | None = ...,
    background: IgnoreIndex | None = ...,
) -> dict[str, ArrayT]: ...
@overload
def evaluate_batch(
    labels_true: Data,
    labels_pred: Native[ArrayT],
    *,
    scores: ExternalScores | None = ...,
    ignore_index: IgnoreIndex | None = ...,
    background: IgnoreIndex | None = ...,
) -> dict[str, ArrayT]: ...
@overload
def evaluate_batch(
    labels_true: Data,
    labels_pred: Data,
    *,
    scores: ExternalScores | None = ...,
    ignore_index: IgnoreIndex | None = ...,
    background: IgnoreIndex | None = ...,
) -> dict[str, np.ndarray]: ...
def evaluate_batch(
    labels_true: Data,
    labels_pred: Data,
    *,
    scores: ExternalScores | None = None,
    ignore_index: IgnoreIndex | None = None,
    background: IgnoreIndex | None = None,
) -> dict[str, Array]:
    """Score each sample of a batch by itself, such as each image's mask.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape (B, ...)
        The classes and clusters of B samples. A label means nothing beyond its own sample.
    scores : list of str or str, optional
        External keys of `evaluate`; by default all but "mbo".
    ignore_index : label or labels, optional
        Drop the rows that have such a true label. Pad shorter samples with it.
    background : label or labels, optional
        Such a class is not scored, but its rows stay in a cluster's union for "mbo" and "miou".

    Returns
    -------
    dict of str to array of shape (B,)
        On the labels' device, in float64 where it has that. A sample with no row to score is NaN.

    Examples
    --------
    >>> import xclust
    >>> true, pred = [[0, 0, 1, 1], [0, 0, 1, 1], [9, 9, 9, 9]], [[5, 5, 7, 7], [7, 7, 7, 5], [5, 5, 5, 5]]
    >>> xclust.evaluate_batch(true, pred, scores="accuracy", ignore_index=9)
    {'accuracy': array([1.  , 0.75,  nan])}
    """
    keys = check_external_keys(scores)
    left_out = check_ignore_index(ignore_index), check_ignore_index(background, "background")
    true, pred = read_pair(labels_true, labels_pred)
    check_samples(true.shape, pred.shape, "labels_true", "labels_pred")
    found = sample_scores(true, pred, keys, *left_out)
    with guest(true.ids):
        found = move_like(found, true.ids, widest_float(true.ids))
        return {key: restored(found[row, :], labels_true, labels_pred) for row, key in enumerate(keys)}


def check_samples(first: tuple[int, ...], second: tuple[int, ...], *names: str) -> None:
    """Raise unless two shapes begin with the same axis of samples, and have rows after it."""
    if min(len(first), len(second)) < 2 or first[0] != second[0]:
        raise ValueError(
            f"{names[0]} has shape {first} and {names[1]} has shape {second}; to score each sample, both "
            "must have the samples along the first axis and their rows along the others, as in (B, H, W)"
        )


def sample_scores(
    true: Labels, pred: Labels, keys: list[str], ignore_index: Any, background: Any
) -> np.ndarray:
    """A row for each of `keys` with a column for each sample, which is NaN where it has no row to score."""
    found = np.full((len(keys), true.shape[0]), np.nan)
    by_pairs = [row for row, key in enumerate(keys) if key in FROM_PAIRS]
    by_table = [row for row, key in enumerate(keys) if key not in FROM_PAIRS]
    for start, batch in tabulate_samples(true, pred, ignore_index, background):
        samples = start + batch.scored
        if by_pairs:  # these need no table of the sample's own, which would take most of the time
            pairs = sample_pair_counts(batch)
            found[np.ix_(by_pairs, samples)] = [list(map(FROM_PAIRS[keys[row]], pairs)) for row in by_pairs]
        if by_table:
            for sample, table in zip(samples, batch.tables(), strict=True):
                found[by_table, sample] = [NAMEABLE_EXTERNAL[keys[row]](table) for row in by_table]
    return found
