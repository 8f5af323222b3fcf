"""How many leaves each branch of a tree gets. A branch's claim is to those beyond its first."""

import math
from collections.abc import Iterator

import numpy as np

from xclust._backends import chunks

_ALIKE = 0.85  # branches within this ratio of rows share a batch: nearer 1 is less padding, and more batches
_TRUSTED_CHANGE = 0.7, 2.0  # of a share: under heavy tails, cost rises far faster than foreseen as leaves go
_BATCH_ELEMENTS = 1 << 24  # of rows copied at once
_WORTH_ANOTHER = 0.03  # the part of the cost that other shares must promise to save


def better_claims(
    sizes: np.ndarray, undivided: np.ndarray, shares: np.ndarray, costs: np.ndarray
) -> np.ndarray | None:
    """Claims that are worth trying, now that these `shares` have cut the `undivided` costs to `costs`."""
    decays = _decays(undivided, costs, shares)
    claims = _revised_claims(costs, shares, decays)
    promised = costs * (shares / (1 + _quotas(claims, sizes - 1, int(shares.sum()) - len(sizes)))) ** decays
    return claims if promised.sum() < (1 - _WORTH_ANOTHER) * costs.sum() else None


def _decays(undivided: np.ndarray, costs: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The power of its share at which each branch's cost has fallen; where that is unknown, the usual one."""
    known = (shares > 1) & (costs > 0) & (costs < undivided)
    seen = (np.log(undivided[known]) - np.log(costs[known])) / np.log(shares[known])
    decays = np.full(len(shares), np.median(seen) if len(seen) else 1.0)
    decays[known] = seen
    return decays


def _revised_claims(costs: np.ndarray, shares: np.ndarray, decays: np.ndarray) -> np.ndarray:
    """The leaves, beyond its first, with which one more would save as much in each branch as in any other."""
    savings = decays * costs
    urgency = savings / (savings.sum() or 1) * (shares.sum() / shares)
    changes = np.where(costs > 0, np.clip(urgency ** (1 / (1 + decays)), *_TRUSTED_CHANGE), 1.0)
    return np.maximum(shares * changes - 1, 0)


def batches(sizes: np.ndarray, claims: np.ndarray, k: int, d: int) -> Iterator[tuple[np.ndarray, int]]:
    """Branches of like size that get the same number of leaves, and that number."""
    most, spare = sizes - 1, k - len(sizes)  # each has one leaf, and no more than it has rows
    quotas = _quotas(claims, most, spare)
    kinds = np.floor(np.log([sizes, quotas + 1]) / math.log(_ALIKE))
    classes = np.unique(kinds, axis=1, return_inverse=True)[1].ravel()
    quotas = _quotas((np.bincount(classes, quotas) / np.bincount(classes))[classes], most, spare)
    shares = 1 + np.floor(quotas).astype(np.int64)
    remainders = np.where(shares < sizes, shares - quotas, np.inf)
    shares[np.argsort(remainders, kind="stable")[: k - shares.sum()]] += 1
    for kind, share in sorted(set(zip(kinds[0].tolist(), shares.tolist(), strict=True))):
        (alike,) = np.nonzero((kinds[0] == kind) & (shares == share))
        for group in chunks(len(alike), max(1, _BATCH_ELEMENTS // (int(sizes[alike].max()) * d))):
            yield alike[group], share


def _quotas(claims: np.ndarray, most: np.ndarray, total: int) -> np.ndarray:
    """Parts of `total` in proportion to `claims`. What one would get beyond its `most` goes to the others."""
    full = most == 0
    while True:
        wanted = np.where(full, 0.0, claims if claims[~full].any() else most)
        quotas = np.where(full, most, wanted / (wanted.sum() or 1) * (total - most[full].sum()))
        if not (over := quotas > most).any():
            return quotas
        full |= over
