"""Moves rows between clusters by Hartigan's rule ("Clustering algorithms", 1975).

A row pulls its own cluster's mean towards it, so in a small cluster Lloyd's iteration holds on to rows that
would be better off elsewhere. This rule allows for the pull. It is meant for one row at a time; here all rows
that gain move at once, and where they get in each other's way, only the better half does.
"""

from collections.abc import Iterable

import numpy as np

from xclust._backends import Array, exact_sqrt, move_like, put, sum_of_squares, to_host
from xclust._kernels.state import Rule
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.merging.clusters import Clusters
from xclust._kmeans.merging.offers import Market, Offers
from xclust._kmeans.rows.rows import Rows

_SMALL_CLUSTER = 100  # rows on average: in larger clusters, this rule and Lloyd's nearly agree
_PASSES, _HALVINGS = 10, 4  # at most
_MANY_CLUSTERS, _PASSES_AMONG_MANY = 512, 3  # there a pass takes as long as a fifth of a plain fit
_ENOUGH = 0.25  # of what the moves would gain one at a time
_WORTH_A_PASS = 0.015  # of what the passes so far have gained


def moves_pay(rows: Rows, k: int, counted_rows: int) -> bool:
    return rows.distance.has_means and counted_rows < _SMALL_CLUSTER * k


def polished(assigner: Assigner, means: Array, labels: Iterable[Array], *, moves: bool) -> Array:
    """Centres from the (replicates, k, d) `means` of each block's `labels`, after the `moves` if wanted."""
    rows = assigner.rows
    if moves:
        clusters = Clusters(assigner, means)
        clusters.relabel(labels)
        move_rows(clusters)
    if rows.distance.rule == Rule.UNIT_MEAN:
        lengths = exact_sqrt(sum_of_squares(means + 0))[..., None]
        # Directions that cancel have no centre of their own, so any of length 1 will do.
        first = rows.xp.astype(rows.xp.arange(rows.d, device=means.device) == 0, means.dtype)
        means = rows.xp.where(lengths > 0, means / rows.xp.where(lengths > 0, lengths, 1.0), first)
    return rows.rounded(means)


def move_rows(clusters: Clusters) -> None:
    """Lower the inertia of each replicate of `clusters`."""
    market, totals = Market(clusters), clusters.weights()
    going, gained = np.ones(len(totals), dtype=bool), np.zeros(len(totals))
    for _ in range(_PASSES if totals.shape[1] < _MANY_CLUSTERS else _PASSES_AMONG_MANY):
        offers = _sparing_last_rows(market.offers(totals, going), totals)
        if not len(offers.rows):
            return
        gains, totals = _take(clusters, offers, totals)
        gained += gains
        if not (going := gains > _WORTH_A_PASS * gained).any():
            return


def _sparing_last_rows(offers: Offers, totals: np.ndarray) -> Offers:
    """The offers by replicate, best first, less the worst of each cluster that all its rows would leave."""
    offers = offers.only(np.lexsort((offers.rows, -offers.gains, offers.sources // totals.shape[1])))
    drained = np.bincount(offers.sources, offers.weights, totals.size) > (1 - 1e-9) * totals.ravel()
    places, last = np.arange(len(offers.rows)), np.zeros(totals.size, np.int64)
    np.maximum.at(last, offers.sources, places)
    return offers.only(~drained[offers.sources] | (last[offers.sources] != places))


def _take(clusters: Clusters, offers: Offers, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Make as many of the moves as pay together. Returns each replicate's gain, and the clusters' weights."""
    (count, k), xp = totals.shape, clusters.rows.xp
    replicates = offers.sources // k
    ranks = np.arange(len(replicates)) - np.searchsorted(replicates, replicates)
    quotas = np.bincount(replicates, minlength=count)
    labels, means = [own.current for own in clusters.labels], xp.asarray(clusters.means, copy=True)
    for attempt in range(_HALVINGS + 2):
        moves = offers.only(ranks < quotas[replicates])
        clusters.relabel(_moved(clusters, labels, moves))
        shifts = to_host(sum_of_squares(clusters.means - means))
        joining, leaving = (
            np.bincount(end, moves.weights, totals.size) for end in (moves.targets, moves.sources)
        )
        after = totals + (joining - leaving).reshape(count, k)
        promised, detours = (
            np.bincount(moves.sources // k, each, count) for each in (moves.gains, moves.detours)
        )
        # A cluster's cost about its old mean exceeds that about its new one by its weight times the shift.
        gains = (after * shifts).sum(axis=1) - detours
        if not (poor := (gains < _ENOUGH * promised) & (quotas > 0)).any():
            break
        quotas[poor] = quotas[poor] // 2 if attempt < _HALVINGS else 0
    return np.where(quotas > 0, gains, 0.0), np.maximum(after, 0.0)


def _moved(clusters: Clusters, labels: list[Array], moves: Offers) -> list[Array]:
    """A copy of each block's `labels`, after the moves."""
    rows, xp, found = clusters.rows, clusters.rows.xp, []
    replicates, targets = np.divmod(moves.targets, clusters.means.shape[1])
    for piece, old in zip(rows.blocks.slices, labels, strict=True):
        places, new = moves.rows - rows.first - piece.start, xp.asarray(xp.reshape(old, (-1,)), copy=True)
        if (own := (places >= 0) & (places < old.shape[1])).any():
            entries = (replicates * old.shape[1] + places)[own]
            put(new, move_like(entries, new), move_like(targets[own], new, xp.int32))
        found.append(xp.reshape(new, old.shape))
    return found
