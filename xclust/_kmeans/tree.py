"""Starts by k-means in two levels: about √k branches, then each one's share of k among its own rows.

Both levels start from k-means++, and shares follow cost, so that remote rows and small classes get leaves.
That takes about 2√k distances a row for each iteration, where a flat one takes k. See Nistér and Stewénius,
"Scalable recognition with a vocabulary tree", 2006.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xclust._backends import Array, chunks, move_like, to_host
from xclust._data.segments import Active
from xclust._kernels.counts.portable import total_by_index
from xclust._kmeans.batch import starts as batch_starts
from xclust._kmeans.batch.iterate import iterate
from xclust._kmeans.batch.problems import problems_of
from xclust._kmeans.batch.survey import BatchAssigner
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.lloyd.iteration import lloyd
from xclust._kmeans.lloyd.repair import Repair
from xclust._kmeans.lloyd.run import Run
from xclust._kmeans.rows.rows import Rows
from xclust._kmeans.rows.sample import reweighted
from xclust._kmeans.seeding.plus_plus import first_sample, plus_plus_starts
from xclust._shards import Shards

_BRANCHING_FROM = 64  # clusters: with fewer, one misplaced leaf costs much, and branches save little
_BRANCH_ITERATIONS, _LEAF_ITERATIONS = 8, 5  # more gain less than one flat iteration does
_ALIKE = 0.85  # branches within this ratio of rows share a batch: nearer 1 is less padding, and more batches
_ROWS_PER_CENTER = 256  # in a sample: more hardly move a start
# In D dimensions the best shares go as cost to the power D / (D + 2). This is a first guess.
_FIRST_POWER = 0.9
_ATTEMPTS, _WORTH_ANOTHER = 3, 0.03  # at the leaves; and the part of their cost that one must promise to save
_TRUSTED_CHANGE = 0.7, 2.0  # of a share: under heavy tails, cost rises far faster than foreseen as leaves go
_REFILLS = 4  # one can take another leaf's last rows: each leaves about a twentieth as many empty
_BATCH_ELEMENTS = 1 << 24  # of rows copied at once


def tree_starts(assigner: Assigner, k: int, replicates: int, stream: np.random.Generator) -> Array:
    """For each replicate, the k leaves of a tree of its own."""
    rows = assigner.rows
    starts = rows.xp.stack([_leaves(assigner, k, own) for own in stream.spawn(replicates)])
    # Every rank has grown the same tree, but on devices that may round differently.
    return rows.shards.total(starts if rows.shards.rank == 0 else rows.xp.zeros_like(starts))


class _Branch(NamedTuple):
    """A branch's rows of positive weight, from all ranks, and their costs under its centre."""

    indices: np.ndarray
    weights: np.ndarray
    costs: np.ndarray

    def at_most(self, size: int, stream: np.random.Generator) -> "_Branch":
        """Itself, or a sample that has its remote rows and about its weight."""
        if len(self.indices) <= size:
            return self
        weights = first_sample(Shards(), self.weights, self.costs, size, stream)
        return _Branch(*(column[weights > 0] for column in self._replace(weights=weights)))


def _leaves(assigner: Assigner, k: int, stream: np.random.Generator) -> Array:
    rows, branches = assigner.rows, _branches(assigner, k, stream)
    sizes = np.array([len(each.indices) for each in branches])
    undivided = np.array([(each.weights * each.costs).sum() for each in branches])
    claims, attempts = undivided**_FIRST_POWER, []
    for _ in range(_ATTEMPTS):
        leaves, shares, costs = [], np.ones(len(sizes)), np.zeros(len(sizes))
        for batch, share in _batches(sizes, claims, k, rows.d):
            samples = [branches[each].at_most(_ROWS_PER_CENTER * share, stream) for each in batch]
            centers, costs[batch] = _split(rows, samples, share, stream)
            shares[batch] = share
            leaves.append(centers)
        attempts.append((costs.sum(), leaves))
        decays = _decays(undivided, costs, shares)
        claims = _revised_claims(costs, shares, decays)
        promised = costs * (shares / (1 + _quotas(claims, sizes - 1, k - len(sizes)))) ** decays
        if promised.sum() >= (1 - _WORTH_ANOTHER) * costs.sum():
            break
    return rows.rounded(rows.xp.concat(min(attempts, key=lambda attempt: attempt[0])[1]))


def _branches(assigner: Assigner, k: int, stream: np.random.Generator) -> list[_Branch]:
    rows, count = assigner.rows, round(math.sqrt(k)) if k >= _BRANCHING_FROM else 1
    labels, costs = map(to_host, assigner.labels_and_costs(_branch_centers(assigner, count, stream)))
    parts = rows.shards.gather((labels, rows.free_weights(), costs))
    labels, weights, costs = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(np.where(weights > 0, labels, count), kind="stable")
    members = np.split(order, np.cumsum(np.bincount(labels[weights > 0], minlength=count)))[:count]
    return [_Branch(own, weights[own], costs[own]) for own in members if len(own)]


def _branch_centers(whole: Assigner, count: int, stream: np.random.Generator) -> Array:
    training, rows, size = whole, whole.rows, _ROWS_PER_CENTER * count
    if 2 * size < rows.counted_rows:  # else the copy would save little
        weights = first_sample(rows.shards, rows.free_weights(), to_host(whole.survey.radii), size, stream)
        training = Assigner(reweighted(rows, weights, (1, count)))
    starts = training.rows.rounded(plus_plus_starts(training, count, 1, stream, stream))
    return lloyd(training, starts, _BRANCH_ITERATIONS, 0).centers[0, ...]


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


def _batches(sizes: np.ndarray, claims: np.ndarray, k: int, d: int) -> Iterator[tuple[np.ndarray, int]]:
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


def _split(
    rows: Rows, branches: list[_Branch], share: int, stream: np.random.Generator
) -> tuple[Array, np.ndarray]:
    """`share` centres for each of the `branches`, end to end, and the cost that they leave in each."""
    xp, length = rows.xp, max(len(each.indices) for each in branches)
    # The padding repeats rows, so it needs only a weight of zero.
    indices = np.stack([np.resize(each.indices, length) for each in branches])
    weights = np.stack([np.pad(each.weights, (0, length - len(each.weights))) for each in branches])
    units = weights.max(axis=1)
    x = move_like(rows.fetch(indices, xp.float32 if rows.single else xp.float64), rows.blocks.source.target)
    problems = problems_of(
        x, np.ones(weights.shape, bool), weights / units[:, None], rows.distance, rows.path
    )
    assigner = BatchAssigner(problems)
    starts = problems.rounded(batch_starts.plus_plus_starts(assigner, share, stream))
    run = iterate(assigner, starts, _LEAF_ITERATIONS, 0)
    costs = run.inertias(problems.all) / problems.inertia_unit / problems.scales / problems.scales * units
    # Ranks must make as many attempts, and in the same batches, though their devices may round differently.
    return xp.reshape(problems.unscaled(run.centers), (-1, rows.d)), rows.shards.gather(costs)[0]


def labelled_by_leaves(assigner: Assigner, leaves: Array) -> Run:
    """The tree alone. As in a flat iteration, `leaves` that no row is nearest to move to the farthest rows.

    Their branch had too few distinct rows, or they gathered its strays, which other branches serve better.
    """
    rows, (replicates, k, _) = assigner.rows, leaves.shape
    run = Run(rows, leaves, assigner.blank(replicates, many_passes=True))  # so a second pass can be short
    lacking, repair = np.arange(replicates), Repair(run)
    assigner.assign(leaves, Active(lacking, leaves), run.labels)
    for _ in range(_REFILLS):
        sizes = rows.xp.stack([total_by_index(run.labels_of(each), k) for each in lacking.tolist()])
        empty = to_host(rows.shards.total(sizes)) == 0
        lacking, empty = lacking[empty.any(axis=1)], empty[empty.any(axis=1)]
        if not len(lacking) or not repair.refill(lacking, empty, relabelled=False).any():
            break
        assigner.assign(leaves, Active(lacking, leaves), run.labels)
    return run
