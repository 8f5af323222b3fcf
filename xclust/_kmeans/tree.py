"""Starts by k-means in two levels: about √k branches, then each one's share of k among its own rows.

That takes about 2√k distances a row for each iteration, where a flat one takes k. See Nistér and Stewénius,
"Scalable recognition with a vocabulary tree", 2006.

So that remote rows and small classes get leaves, shares follow cost and starts are drawn by distance. Where
the first leaves take away much of the cost, their places matter: the tree is grown again, with branches from
k-means++ and leaves by merging, and its leaves again for as long as other shares promise to save much.
"""

import math
from typing import NamedTuple

import numpy as np

from xclust._backends import Array, move_like, to_host
from xclust._data.segments import Active
from xclust._kernels.counts.portable import total_by_index
from xclust._kmeans.batch import starts as batch_starts
from xclust._kmeans.batch.iterate import iterate
from xclust._kmeans.batch.problems import Problems, problems_of
from xclust._kmeans.batch.survey import BatchAssigner
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.lloyd.iteration import lloyd
from xclust._kmeans.lloyd.repair import Repair
from xclust._kmeans.lloyd.run import Run
from xclust._kmeans.rows.rows import Rows
from xclust._kmeans.rows.sample import reweighted
from xclust._kmeans.seeding.merged import merged_starts
from xclust._kmeans.seeding.plus_plus import first_sample, plus_plus_starts
from xclust._kmeans.seeding.random_rows import random_starts
from xclust._kmeans.seeding.shares import batches, better_claims
from xclust._shards import Shards

_BRANCHING_FROM = 64  # clusters: with fewer, one misplaced leaf costs much, and branches save little
_BRANCH_ITERATIONS, _LEAF_ITERATIONS = 10, 8  # more gain less than one flat iteration does
_MERGED_LEAF_ITERATIONS = 3  # merging has done the work of the others
_ROWS_PER_CENTER = 256  # in a sample: more hardly move a start
_DIFFUSE = 0.75  # where quickly seeded leaves leave this much of the cost, greedy ones gain only 2% or so
_GREEDY_ATTEMPTS = 3
_REFILLS = 4  # one can take another leaf's last rows: each leaves about a twentieth as many empty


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


class _Attempt(NamedTuple):
    """All the leaves; and each branch's number of them, and the cost that they leave in it."""

    leaves: Array
    shares: np.ndarray
    costs: np.ndarray


class _Tree:
    """Branches, on which leaves can be grown. If it is `greedy`, both are seeded with care."""

    def __init__(self, assigner: Assigner, k: int, greedy: bool, stream: np.random.Generator) -> None:
        self.rows, self.k, self.greedy, self.stream = assigner.rows, k, greedy, stream
        self.branches = _branches(assigner, k, greedy, stream)
        self.sizes = np.array([len(each.indices) for each in self.branches])
        self.undivided = np.array([(each.weights * each.costs).sum() for each in self.branches])

    def grow(self, claims: np.ndarray | None = None) -> _Attempt:
        claims = self.undivided if claims is None else claims
        leaves, shares, costs = [], np.ones(len(claims)), np.zeros(len(claims))
        for batch, share in batches(self.sizes, claims, self.k, self.rows.d):
            samples = [self.branches[each].at_most(_ROWS_PER_CENTER * share, self.stream) for each in batch]
            centers, costs[batch] = _split(self.rows, samples, share, self.greedy, self.stream)
            shares[batch] = share
            leaves.append(centers)
        return _Attempt(self.rows.rounded(self.rows.xp.concat(leaves)), shares, costs)


def _leaves(assigner: Assigner, k: int, stream: np.random.Generator) -> Array:
    tree, claims = _Tree(assigner, k, False, stream), None
    if (best := tree.grow()).costs.sum() >= _DIFFUSE * tree.undivided.sum():
        return best.leaves
    tree = _Tree(assigner, k, True, stream)
    for _ in range(_GREEDY_ATTEMPTS):
        latest = tree.grow(claims)
        best = min(best, latest, key=lambda attempt: attempt.costs.sum())
        if (claims := better_claims(tree.sizes, tree.undivided, latest.shares, latest.costs)) is None:
            break
    return best.leaves


def _branches(assigner: Assigner, k: int, greedy: bool, stream: np.random.Generator) -> list[_Branch]:
    rows, count = assigner.rows, round(math.sqrt(k)) if k >= _BRANCHING_FROM else 1
    labels, costs = map(to_host, assigner.labels_and_costs(_branch_centers(assigner, count, greedy, stream)))
    parts = rows.shards.gather((labels, rows.free_weights(), costs))
    labels, weights, costs = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(np.where(weights > 0, labels, count), kind="stable")
    members = np.split(order, np.cumsum(np.bincount(labels[weights > 0], minlength=count)))[:count]
    return [_Branch(own, weights[own], costs[own]) for own in members if len(own)]


def _branch_centers(whole: Assigner, count: int, greedy: bool, stream: np.random.Generator) -> Array:
    training, rows, size = whole, whole.rows, _ROWS_PER_CENTER * count
    if 2 * size < rows.counted_rows:  # else the copy would save little
        weights = first_sample(rows.shards, rows.free_weights(), to_host(whole.survey.radii), size, stream)
        training = Assigner(reweighted(rows, weights, (1, count)))
    if greedy:
        starts = plus_plus_starts(training, count, 1, stream, stream)
    else:
        starts = random_starts(training.rows, count, 1, stream)
    return lloyd(training, training.rows.rounded(starts), _BRANCH_ITERATIONS, 0).centers[0, ...]


def _split(
    rows: Rows, branches: list[_Branch], share: int, greedy: bool, stream: np.random.Generator
) -> tuple[Array, np.ndarray]:
    """`share` centres for each of the `branches`, end to end, and the cost that they leave in each."""
    xp, length = rows.xp, max(len(each.indices) for each in branches)
    # The padding repeats rows, so it needs only a weight of zero.
    indices = np.stack([np.resize(each.indices, length) for each in branches])
    weights, costs = np.zeros((2, *indices.shape))
    for place, each in enumerate(branches):
        weights[place, : len(each.indices)], costs[place, : len(each.indices)] = each.weights, each.costs
    units = weights.max(axis=1)
    x = move_like(rows.fetch(indices, xp.float32 if rows.single else xp.float64), rows.blocks.source.target)
    problems = problems_of(
        x, np.ones(weights.shape, bool), weights / units[:, None], rows.distance, rows.path
    )
    assigner = BatchAssigner(problems)
    if greedy:
        seeds = batch_starts.plus_plus_starts(assigner, min(3 * share // 2, problems.stride), stream)
        starts = merged_starts(assigner, problems.rounded(seeds), share, moves=False)
    else:
        starts = problems.rounded(_drawn_by(weights * costs, problems, share, stream))
    run = iterate(assigner, starts, _MERGED_LEAF_ITERATIONS if greedy else _LEAF_ITERATIONS, 0)
    costs = run.inertias(problems.all) / problems.inertia_unit / problems.scales / problems.scales * units
    # Ranks must make as many attempts, and in the same batches, though their devices may round differently.
    return xp.reshape(problems.unscaled(run.centers), (-1, rows.d)), rows.shards.gather(costs)[0]


def _drawn_by(chances: np.ndarray, problems: Problems, share: int, stream: np.random.Generator) -> Array:
    """Distinct rows of each problem. Those with no chance come last, and the padding last of all."""
    with np.errstate(divide="ignore"):
        keys = np.log(stream.standard_exponential(chances.shape)) - np.log(chances)
    drawn = np.argsort(keys, axis=1, kind="stable")[:, :share] + problems.all.host[:, None] * problems.stride
    return problems.xp.reshape(problems.block.points(drawn.ravel()), (*drawn.shape, problems.d))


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
