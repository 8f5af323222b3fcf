"""Starts by k-means in two levels: about √k branches, then each one's share of k among its own rows.

That takes about 2√k distances a row for each iteration, where a flat one takes k. See Nistér and Stewénius,
"Scalable recognition with a vocabulary tree", 2006.
"""

import math
from collections.abc import Iterator

import numpy as np

from xclust._backends import Array, chunks, move_like, to_host
from xclust._data.segments import Active
from xclust._kernels.counts.portable import total_by_index
from xclust._kmeans.batch.iterate import iterate
from xclust._kmeans.batch.problems import problems_of
from xclust._kmeans.batch.starts import random_starts
from xclust._kmeans.batch.survey import BatchAssigner
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.lloyd.iteration import lloyd
from xclust._kmeans.lloyd.repair import Repair
from xclust._kmeans.lloyd.run import Run
from xclust._kmeans.rows.rows import Rows
from xclust._kmeans.rows.sample import sample_of
from xclust._kmeans.seeding import random_rows

_BRANCH_ITERATIONS, _LEAF_ITERATIONS = 10, 8  # more gain less than one flat iteration does
_ALIKE = 0.85  # branches within this ratio of rows share a batch: nearer 1 is less padding, and more batches
_ROWS_PER_CENTER = 256  # in a sample: more hardly move a start
_REFILLS = 4  # one can take another leaf's last rows: each leaves about a twentieth as many empty
_BATCH_ELEMENTS = 1 << 24  # of rows copied at once


def tree_starts(assigner: Assigner, k: int, replicates: int, stream: np.random.Generator) -> Array:
    """For each replicate, the k leaves of a tree of its own."""
    rows = assigner.rows
    starts = rows.xp.stack([_leaves(assigner, k, own) for own in stream.spawn(replicates)])
    # Every rank has grown the same tree, but on devices that may round differently.
    return rows.shards.total(starts if rows.shards.rank == 0 else rows.xp.zeros_like(starts))


def _leaves(assigner: Assigner, k: int, stream: np.random.Generator) -> Array:
    rows, count = assigner.rows, round(math.sqrt(k))
    labels = np.concatenate(rows.shards.gather(to_host(_branches(assigner, count, stream).labels_of())))
    weights = np.ones(len(labels))
    if rows.weights is not None:
        weights = np.concatenate(rows.shards.gather(to_host(rows.weights)))
    order = np.argsort(np.where(weights > 0, labels, count), kind="stable")
    sizes = np.bincount(labels[weights > 0], minlength=count)
    members, found = np.split(order, np.cumsum(sizes)), []
    for branches, share in _batches(sizes, k, rows.d):
        own = [_at_most(members[branch], _ROWS_PER_CENTER * share, stream) for branch in branches]
        found.append(_split(rows, own, weights, share, stream))
    return rows.rounded(rows.xp.concat(found))


def _branches(whole: Assigner, count: int, stream: np.random.Generator) -> Run:
    """Labels for all rows, by `count` centres that a sample has placed."""
    training, size = whole, _ROWS_PER_CENTER * count
    if 2 * size < whole.rows.counted_rows:  # else the copy would save little
        training = Assigner(sample_of(whole.rows, size, stream, (1, count)))
    starts = training.rows.rounded(random_rows.random_starts(training.rows, count, 1, stream))
    run = lloyd(training, starts, _BRANCH_ITERATIONS, 0)
    return run if training is whole else whole.labelled(run.centers)


def _batches(sizes: np.ndarray, k: int, d: int) -> Iterator[tuple[np.ndarray, int]]:
    """Branches of like size that get the same number of leaves, and that number."""
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    # With few rows for each leaf, a share that follows a larger branch's size could exceed a branch's own.
    ratio = _ALIKE if sizes.sum() >= 2 * k else 1 - 1 / (2 * sizes.sum())
    classes = np.unique(np.floor(np.log(sizes[order]) / math.log(ratio)), return_inverse=True)[1]
    spare = (np.bincount(classes, sizes[order]) / np.bincount(classes))[classes] - 1
    # Each has one leaf, and the rest go by largest remainder.
    quotas = spare * (k - len(order)) / max(spare.sum(), 1)
    shares = 1 + np.floor(quotas).astype(np.int64)
    shares[np.argsort(shares - quotas, kind="stable")[: k - shares.sum()]] += 1
    for kind, share in sorted(set(zip(classes.tolist(), shares.tolist(), strict=True))):
        branches = order[(classes == kind) & (shares == share)]
        for group in chunks(len(branches), max(1, _BATCH_ELEMENTS // (int(sizes[branches[0]]) * d))):
            yield branches[group], share


def _at_most(indices: np.ndarray, count: int, stream: np.random.Generator) -> np.ndarray:
    return indices if len(indices) <= count else stream.choice(indices, count, replace=False)


def _split(
    rows: Rows, members: list[np.ndarray], weights: np.ndarray, share: int, stream: np.random.Generator
) -> Array:
    """`share` centres for each list of rows, end to end."""
    xp, lengths = rows.xp, np.array([len(each) for each in members])
    real = np.arange(lengths.max()) < lengths[:, None]
    indices = np.stack([np.resize(each, real.shape[1]) for each in members])
    x = move_like(rows.fetch(indices, xp.float32 if rows.single else xp.float64), rows.blocks.source.target)
    # The padding repeats rows, so it needs only a weight of zero.
    problems = problems_of(x, np.ones_like(real), weights[indices] * real, rows.distance, rows.path)
    starts = problems.rounded(random_starts(problems, share, stream))
    run = iterate(BatchAssigner(problems), starts, _LEAF_ITERATIONS, 0)
    return xp.reshape(problems.unscaled(run.centers), (-1, rows.d))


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
