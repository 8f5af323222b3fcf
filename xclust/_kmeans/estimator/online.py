"""One batch of `partial_fit`: its own clusters are merged with those so far, and then its rows join them.

The merge is by Ward's cost, so where a batch brings a new cluster, the two that are most alike make room for
it. Each centre stays the mean of its rows (MacQueen, "Some methods for classification", 1967).
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from xclust._backends import (
    Array,
    move_like,
    namespace,
    pick,
    squared_lengths,
    sum_by_label,
    to_float64,
    to_host,
)
from xclust._data.delivery import center_dtype, deliver
from xclust._kernels.state import Rule
from xclust._kmeans.estimator.pieces import cut
from xclust._kmeans.estimator.room import ward_groups
from xclust._kmeans.estimator.tally import Tally, wide_copy
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.rows.distances import Distance
from xclust._kmeans.rows.opening import open_rows
from xclust._kmeans.rows.path import effort_of
from xclust._kmeans.rows.rows import Rows

_PASSES = 4  # over a batch, its seeding included
_FEWEST_PIECES = 16  # of a batch: more take longer, and with fewer a new cluster is easily missed
_COARSE = 8  # with more clusters than this to a piece, it pays to look for pieces that are of no use
_WIDE = 1 << 12  # columns: beyond this, as with hashed words, most are often zero in every mean


class Absorbed(NamedTuple):
    """An estimator's state after a batch. The arrays are beside the batch."""

    centers: Array
    counts: Array
    tally: Tally
    labels: Array
    inertia: float


class _Clusters(NamedTuple):
    means: Array  # (k, d)
    weights: np.ndarray  # (k,)

    def joined_by(self, rows: Rows, labels: Array, weights: np.ndarray) -> "_Clusters":
        """These clusters with the `rows` of those `weights` added."""
        xp, k = rows.xp, len(self.weights)
        owners = to_host(labels)
        gained = np.bincount(owners, weights, k)
        totals, units, scaled = self.weights + gained, np.ones(k), None
        if (weights != 1).any():  # a power of two for each cluster keeps the products in range
            units = np.ldexp(1.0, np.frexp(totals)[1] - 1)
            scaled = move_like(weights / units[owners], rows.like)
        sums = rows.cluster_sums(labels, scaled, k)
        before, after, hit = (
            move_like(each[:, None], sums)
            for each in (self.weights / units, np.where(totals, totals / units, 1), gained > 0)
        )
        return _Clusters(xp.where(hit, (self.means * before + sums) / after, self.means), totals)


@contextmanager
def _opened(x: Array, weights: Array, k: int, distance: Distance, device: Any) -> Iterator[Rows]:
    job = {"effort": effort_of(k, x.shape[1]), "passes": _PASSES, "centers": (1, k), "device": device}
    # A batch that weighs nothing is still labelled.
    weights = weights if weights is not None and to_host(weights).any() else None
    with open_rows(x, distance, kernels=("seeds",), weights=weights, **job) as rows:
        yield rows


def rows_as_centers(x: Array, weights: Array, k: int, distance: Distance, device: Any) -> Array:
    """Starts for a first batch with fewer than k rows: those rows, and copies that keep places free."""
    with _opened(x, weights, k, distance, device) as rows:
        own = np.flatnonzero(rows.free_weights())
        return deliver(rows.fetch(np.pad(own, (0, k - len(own)), mode="edge")), x, center_dtype(x))


def absorb(
    x: Array, weights: Array, centers: Array, counts: Array, tally: Tally, distance: Distance, device: Any
) -> Absorbed:
    """Take in the batch `x`. The caller may have edited the `centers` and `counts` of the `tally`."""
    given = wide_copy(centers)
    with _opened(x, weights, given.shape[0], distance, device) as rows:
        assigner, placed = Assigner(rows), move_like(given, rows.like)
        assigner.allow_for(placed, "cluster_centers_")
        tally = tally.following(placed, counts)
        own = np.ones(rows.n) if weights is None else to_host(weights).astype(np.float64)
        old = _Clusters(move_like(tally.means, placed), to_host(tally.weights)[:, 0])
        waiting = _waiting(placed, old.weights)
        floors = np.full(len(waiting), np.nan) if tally.floors is None else tally.floors.copy()
        regrouped, labels = _regrouped(assigner, old, placed, waiting, own, floors)
        new = regrouped.joined_by(rows, labels, own)
        if not np.isnan(floors).all():
            shifted = to_host(rows.xp.any(new.means != old.means, axis=1))
            floors[shifted | (new.weights != old.weights) | (old.weights == 0)] = np.nan

        # A free place copies the first centre, so it loses every tie and is known again as free.
        sources = np.where((new.weights > 0) | waiting, np.arange(len(waiting)), 0)
        moved = rows.rounded(pick(_centers_from(new.means, placed, distance.rule), sources))
        run = assigner.nearest(moved)
        inertia = rows.inertia(run.costs_of()) if own.any() else 0.0
        like, centers = to_float64(x[:0, :]), deliver(moved, x, center_dtype(x))
        means, totals = deliver(new.means, like), deliver(new.weights[:, None], like)
        tally = Tally(means, totals, wide_copy(centers), floors)
        return Absorbed(
            centers, deliver(new.weights, x, "float64"), tally, deliver(run.labels_of(), x), inertia
        )


def _waiting(centers: Array, weights: np.ndarray) -> np.ndarray:
    """Which centres have no rows yet, and keep their place until one comes. A copy of another does not."""
    waiting = weights == 0
    if waiting.any():
        order, host = np.argsort(waiting, kind="stable"), to_host(centers)
        peaks = host.max(axis=1)
        order = order[np.isin(peaks[order], peaks[waiting])]  # the others are no copies
        firsts = {host[place].tobytes(): place for place in order[::-1]}
        waiting &= np.isin(np.arange(len(weights)), [*firsts.values()])
    return waiting


def _regrouped(
    assigner: Assigner,
    old: _Clusters,
    centers: Array,
    waiting: np.ndarray,
    weights: np.ndarray,
    floors: np.ndarray,  # out
) -> tuple[_Clusters, Array]:
    """The `old` clusters once they have made room for the batch's, and the one that each row joins."""
    rows, k, expected = assigner.rows, len(waiting), old
    if waiting.any() or not weights.any():
        labels = assigner.nearest(centers).labels_of()
        taken = weights * waiting[to_host(labels)]
        if np.array_equal(taken, weights):
            return old, labels
        expected, weights = old.joined_by(rows, labels, taken), weights - taken
    idle = waiting & (expected.weights == 0)
    both, groups = _grouped(assigner, expected, weights, k - int(idle.sum()), floors)
    numbers = _lasting_numbers(groups, both.weights, idle)
    merged = _pooled(both, numbers, old.means)
    aims = _centers_from(merged.means, centers, rows.distance.rule)
    (open_places,) = np.nonzero((merged.weights > 0) | idle)
    # Each row chooses for itself, since a piece may lie across a boundary.
    nearest = assigner.nearest(pick(aims, open_places)).labels_of()
    return _pooled(old, numbers[:k], old.means), pick(move_like(open_places, nearest), nearest)


def _grouped(
    assigner: Assigner, old: _Clusters, weights: np.ndarray, most: int, floors: np.ndarray
) -> tuple[_Clusters, np.ndarray]:
    """The `old` clusters followed by pieces of the batch, and the group of each among the `most` that remain.

    At first there are somewhat more pieces than the batch's share of the weight would earn it clusters. If
    most of them become clusters of their own, the batch may have more to show, and is cut finer.
    """
    rows, k = assigner.rows, len(old.weights)
    share = weights.sum() / (weights.sum() + old.weights.sum())
    count = max(_FEWEST_PIECES, min(k, math.ceil(2 * share * k)))
    vacant, old_costs = most - int(np.count_nonzero(old.weights)), None
    if vacant < count < min(k // _COARSE, rows.counted_rows):
        present = pick(old.means, np.flatnonzero(old.weights))
        old_costs = to_host(assigner.labels_and_costs(_centers_from(present, present, rows.distance.rule))[1])
    while True:
        pieces = _pieces(assigner, weights, count, old_costs, vacant)
        both = _Clusters(rows.xp.concat([old.means, pieces.means]), np.r_[old.weights, pieces.weights])
        groups = _merged(both, most, rows.distance.rule, floors)
        novel = np.setdiff1d(groups[k:][pieces.weights > 0], groups[:k][old.weights > 0])
        if count >= min(k, rows.counted_rows) or len(novel) <= 0.75 * count:
            return both, groups
        count = min(k, 3 * count)


def _pieces(
    assigner: Assigner, weights: np.ndarray, count: int, old_costs: np.ndarray | None, vacant: int
) -> _Clusters:
    """Up to `count` clusters of the batch alone, around seeds by k-means++.

    A piece that serves its rows no better than their `old_costs` is a mix of clusters that are known. It gets
    no weight, and so displaces none, unless there is a `vacant` place for it.
    """
    rows = assigner.rows
    if rows.counted_rows <= count:
        own = np.flatnonzero(weights)
        return _Clusters(rows.fetch(own), weights[own])
    seeds, labels, costs = cut(assigner, count)
    means, totals = pieces = _Clusters(seeds, np.zeros(count)).joined_by(rows, labels, weights)
    if old_costs is None:
        return pieces
    # What the rows gain by the seeds, and then by the step from the seeds to the pieces' centres.
    centers = _centers_from(means, seeds, rows.distance.rule)
    steps = to_host(squared_lengths(seeds - means) - squared_lengths(centers - means))
    gains = np.bincount(to_host(labels), weights * (old_costs - to_host(costs)), count) + totals * steps
    useful = gains > 0
    useful[np.lexsort((-gains, totals == 0))[:vacant]] = True
    return _Clusters(means, totals * useful)


def _merged(clusters: _Clusters, k: int, rule: Rule, floors: np.ndarray) -> np.ndarray:
    """Each cluster's group, of at most k."""
    xp, (means, weights) = namespace(clusters.means), clusters
    if means.shape[1] >= _WIDE:
        used = to_host(xp.any(means != 0, axis=0))
        means = xp.take(means, move_like(np.flatnonzero(used), means), axis=1) if used.any() else means
    if rule == Rule.UNIT_MEAN:
        # There the cost is nearly Ward's for directions that weigh their sums' lengths.
        lengths = np.maximum(to_host(_lengths(means)), 1e-100)
        means, weights = means / move_like(lengths, means), weights * lengths[:, 0]
    return ward_groups(means, weights, k, floors)


def _lasting_numbers(groups: np.ndarray, weights: np.ndarray, idle: np.ndarray) -> np.ndarray:
    """Numbers for the `groups` of k old clusters and some pieces, other than those of the `idle` centres.

    A group keeps the number of its heaviest old cluster, and the new groups take the lowest that are left.
    """
    k = len(idle)
    by_weight = np.argsort(-weights[:k], kind="stable")[: np.count_nonzero(weights[:k])]
    lasting, heaviest = np.unique(groups[by_weight], return_index=True)
    numbers = np.full(groups.max() + 1, -1)
    numbers[lasting] = by_weight[heaviest]
    vacant = np.setdiff1d(np.flatnonzero(~idle), numbers)
    numbers[numbers < 0] = vacant[: len(numbers) - len(lasting)]
    return numbers[groups]


def _pooled(clusters: _Clusters, numbers: np.ndarray, otherwise: Array) -> _Clusters:
    """The unions of the `clusters` that share a number. One of no weight has its mean from `otherwise`."""
    (k, _), xp = otherwise.shape, namespace(otherwise)
    totals = np.bincount(numbers, clusters.weights, k)
    # By shares, so that a cluster that is alone keeps the bits of its mean.
    shares = clusters.weights / np.where(totals, totals, 1)[numbers]
    means = sum_by_label(clusters.means * move_like(shares[:, None], otherwise), numbers, k)
    return _Clusters(xp.where(move_like(totals[:, None] > 0, means), means, otherwise), totals)


def _lengths(means: Array) -> Array:
    return namespace(means).sqrt(namespace(means).sum(means * means, axis=1, keepdims=True))


def _centers_from(means: Array, previous: Array, rule: Rule) -> Array:
    xp = namespace(means)
    if rule == Rule.MAJORITY:
        return xp.astype(means > 0.5, xp.float64)
    if rule == Rule.UNIT_MEAN:
        lengths = _lengths(means)
        return xp.where(lengths > 0, means / xp.where(lengths > 0, lengths, 1.0), previous)
    return means
