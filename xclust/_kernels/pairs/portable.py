"""The pass over all pairs, defined in the Array API."""

import math
from itertools import pairwise

import numpy as np

from xclust._backends import (
    Array,
    backend_of,
    chunks,
    cityblock_distances,
    has_float64,
    move_like,
    namespace,
    on_host,
    pick,
    put,
    squared_lengths,
    tiles,
    to_float64,
    to_host,
    widest_float,
)
from xclust._inputs.sparse import SparseRows
from xclust._kernels.pairs.points import OrderedRows, PairTotals
from xclust._kernels.pairs.sparse import sparse_distances

# The expanded formula errs by a few times 2**-53 of the two squared norms. Below this share of them, a square
# then has fewer than eleven good digits.
_DOUBT = 2.0**-14
_NARROW_DOUBT = 2.0**-2  # the same in float32, for six good digits
_MOST_REDONE = 1 / 256  # of a tile's squares: more cost as much as the whole tile in float64
_NARROW_FEATURES = 32  # with fewer, many pairs are in doubt, and the product is not what takes the time
_PILOT_ROWS, _MIDDLE_ROWS = 16, 31
_FEATURES_AT_ONCE = 128


def tile_side(like: Array) -> int:
    """How many rows and columns of distances to hold at once."""
    return 512 if on_host(like) else 4096


def squared_distances(a: Array, b: Array) -> Array:
    """Squared Euclidean distances between the rows of `a` and `b`, as direct differences give them.

    A product about the middle of `a` finds most of them. Those that it loses to cancellation are done again.
    """
    xp = namespace(a)
    if a.dtype != xp.float64:
        return _summed_differences(a, b, squared=True)
    origin = _middle(a)
    left, right = a - origin, b - origin
    # Only rows of about the same norm can be close, so the norms of one side are enough to tell.
    norms = xp.sum(left * left, axis=1, keepdims=True)
    if a.shape[0] >= 8 * _PILOT_ROWS and _mostly_cancels(left, right, norms):
        squares, limits = _in_two_parts(left, right, norms)
    else:
        squares, limits = _expanded(left, right), (2 * _DOUBT) * norms
    if xp.min(squares) > xp.max(limits):
        return squares
    doubtful = squares <= limits
    rows, columns = xp.nonzero(doubtful)
    if rows.shape[0]:
        pieces = tiles(rows.shape[0], a.shape[1], a)
        differences = (pick(a, rows[piece]) - pick(b, columns[piece]) for piece in pieces)
        squares[doubtful] = xp.concat([xp.sum(each * each, axis=1) for each in differences])
    return squares


def _middle(rows: Array) -> Array:
    """The median of a few rows in each column. One fill value would drag a mean far from all the rest."""
    few = namespace(rows).sort(rows[:: -(-rows.shape[0] // _MIDDLE_ROWS), :], axis=0, stable=False)
    return few[few.shape[0] // 2, :]


def _narrow_squares(a: Array, b: Array) -> Array | None:
    """`squared_distances` to about 1e-6 by a float32 product, or None if too many cancel."""
    xp = namespace(a)
    origin = _middle(a)
    left, right = (xp.astype(side - origin, xp.float32, copy=False) for side in (a, b))
    norms, other_norms = squared_lengths(left)[:, None], squared_lengths(right)
    limits = (2 * _NARROW_DOUBT) * norms
    left *= -2

    def squares_of(rows: slice) -> Array:
        squares = left[rows, :] @ right.T
        squares += norms[rows, :] + other_norms
        return squares

    pilot = slice(0, a.shape[0], -(-a.shape[0] // _PILOT_ROWS))
    doubtful = int(xp.count_nonzero(squares_of(pilot) <= limits[pilot, :]))
    if doubtful > _PILOT_ROWS * (1 + _MOST_REDONE * b.shape[0]):
        return None
    squares = squares_of(slice(0, a.shape[0]))
    flat = xp.reshape(squares, (-1,))  # a view
    (doubts,) = xp.nonzero(xp.reshape(squares <= limits, (-1,)))
    for piece in tiles(doubts.shape[0], 8 * a.shape[1], a):
        differences = pick(a, doubts[piece] // b.shape[0]) - pick(b, doubts[piece] % b.shape[0])
        put(flat, doubts[piece], xp.astype(squared_lengths(differences), xp.float32))
    return squares


def _offset_products(left: Array, right: Array, left_terms: Array, right_terms: Array) -> Array:
    """left_term - 2 left·right + right_term for each pair of rows, by one product."""
    xp = namespace(left)
    left = xp.concat([-2 * left, left_terms, xp.ones_like(left_terms)], axis=1)
    return left @ xp.concat([right, xp.ones_like(right_terms), right_terms], axis=1).T


def _expanded(left: Array, right: Array) -> Array:
    norms = (namespace(left).sum(side * side, axis=1, keepdims=True) for side in (left, right))
    return _offset_products(left, right, *norms)


def _mostly_cancels(left: Array, right: Array, norms: Array) -> bool:
    """Whether, by a few rows, doing the doubtful distances again would cost more than a split."""
    doubtful = _expanded(left[:_PILOT_ROWS, :], right) <= (2 * _DOUBT) * norms[:_PILOT_ROWS, :]
    return int(namespace(left).count_nonzero(doubtful)) > _PILOT_ROWS * (2 + right.shape[0] // 100)


def _in_two_parts(left: Array, right: Array, norms: Array) -> tuple[Array, Array]:
    """The squared distances, and for each row the limit of doubt, for groups that lie far from the origin.

    A row is h + l, where h has so few bits that the squared distances between the h are exact. The rest of
    the formula has terms of size |h| |l|, which is what its error then follows, in place of |h|².
    """
    xp, d = namespace(left), left.shape[1]
    largest = float(xp.maximum(xp.max(xp.abs(left)), xp.max(xp.abs(right))))
    step = 2.0 ** (math.frexp(largest)[1] - (50 - d.bit_length()) // 2)
    high, other_high = xp.round(left / step) * step, xp.round(right / step) * step
    low, other_low = left - high, right - other_high
    terms = (
        xp.sum((h + x) * rest, axis=1, keepdims=True)
        for h, x, rest in ((high, left, low), (other_high, right, other_low))
    )
    squares = _expanded(high, other_high)
    squares += _offset_products(xp.concat([high, low], axis=1), xp.concat([other_low, right], axis=1), *terms)
    return squares, (2 * _DOUBT * step * math.sqrt(d)) * (xp.sqrt(norms) + step * math.sqrt(d))


def _summed_differences(a: Array, b: Array, *, squared: bool) -> Array:
    xp = namespace(a)
    if on_host(a) and a.dtype == xp.float64 and not squared:
        return move_like(cityblock_distances(to_host(a), to_host(b)), a)
    total = xp.zeros((a.shape[0], b.shape[0]), dtype=a.dtype, device=a.device)
    for features in chunks(a.shape[1], _FEATURES_AT_ONCE):
        part = xp.zeros_like(total)  # two levels of sums keep float32's rounding small
        for feature in range(features.start, features.stop):
            difference = a[:, feature][:, None] - b[:, feature][None, :]
            part += difference * difference if squared else xp.abs(difference)
        total += part
    return total


def read(points: OrderedRows, rows: slice) -> Array:
    """`OrderedRows.read`, but in float32 where that is exact and its products will be used."""
    values = points.read(rows)
    narrow = _takes_narrow_products(points) and points.exact_in_float32
    return namespace(values).astype(values, namespace(values).float32) if narrow else values


def _takes_narrow_products(points: OrderedRows) -> bool:
    x = points.x
    if isinstance(x, SparseRows) or points.metric == "cityblock" or x.shape[1] < _NARROW_FEATURES:
        return False
    return points.narrow and has_float64(x) and backend_of(x).steady_float(x) == namespace(x).float32


def distances_between(a: Array, b: Array, points: OrderedRows) -> Array:
    """The distances between two results of `read`."""
    xp, metric = namespace(a), points.metric
    if isinstance(a, SparseRows):
        return sparse_distances(a, b, metric)
    if metric == "cityblock":
        return _summed_differences(a, b, squared=False)
    squares = _narrow_squares(a, b) if _takes_narrow_products(points) else None
    if squares is None:
        squares = squared_distances(*(xp.astype(side, widest_float(side), copy=False) for side in (a, b)))
    return xp.astype(xp.sqrt(squares) if metric == "euclidean" else squares, widest_float(a), copy=False)


class _Block:
    """Consecutive rows in cluster order, and their running totals."""

    def __init__(self, points: OrderedRows, rows: slice, codes: np.ndarray, edges: np.ndarray) -> None:
        x = points.x
        self.source = points.order[rows]
        self.values = None if points.metric == "precomputed" else read(points, rows)
        self.first, self.last = int(codes[rows.start]), int(codes[rows.stop - 1])
        self.finished = self.last - self.first + int(edges[self.last + 1] == rows.stop)
        self.codes = move_like(codes[rows], x)
        self.running = to_float64(
            namespace(x).zeros(self.codes.shape, dtype=widest_float(x), device=x.device)
        )
        self.own, self.nearest = self.running + 0, self.running + math.inf
        self.wide_codes = self.codes if has_float64(x) else codes[rows]
        ids = np.arange(self.first, self.last + 1)
        self.ids = move_like(ids, self.running)
        self.sizes = move_like(points.sizes[ids].astype(np.float64), self.running)

    def cluster_sums(self, distances: Array) -> Array:
        """Sums of `distances`, whose columns are this block's rows, over each of its clusters."""
        xp = namespace(distances)
        if distances.dtype == xp.float64:
            return distances @ xp.astype(self.codes[:, None] == self.ids[None, :], xp.float64)
        # A caller may have let float32 products round coarsely.
        edges = np.searchsorted(self.wide_codes, np.arange(self.first, self.last + 2)).tolist()
        sums = [xp.sum(distances[:, start:stop], axis=1) for start, stop in pairwise(edges)]
        return to_float64(xp.stack(sums, axis=1))

    def absorb(self, distances: Array, other: "_Block") -> None:
        """Take in the distances from these rows to those of `other`, the block after the last one taken."""
        sums = other.cluster_sums(distances)
        xp = namespace(sums)
        sums[:, 0] += self.running
        done = other.finished
        self.running = xp.zeros_like(self.running) if done == sums.shape[1] else sums[:, done] + 0
        if not done:
            return
        means = sums[:, :done] / other.sizes[:done]
        if self.overlaps(other):
            is_own = self.wide_codes[:, None] == other.ids[None, :done]
            self.own += xp.sum(xp.where(is_own, sums[:, :done], 0.0), axis=1)
            means = xp.where(is_own, math.inf, means)
        self.nearest = xp.minimum(self.nearest, xp.min(means, axis=1))

    def overlaps(self, other: "_Block") -> bool:
        return self.first <= other.last and other.first <= self.last

    def extremes(self, distances: Array, other: "_Block") -> tuple[float, float]:
        """The least of `distances` between clusters, and the greatest within one."""
        xp = namespace(distances)
        if not self.overlaps(other):
            return float(xp.min(distances)), 0.0
        if self.first == self.last == other.first == other.last:
            return math.inf, float(xp.max(distances))
        same = self.codes[:, None] == other.codes[None, :]
        return float(xp.min(xp.where(same, math.inf, distances))), float(
            xp.max(xp.where(same, distances, 0.0))
        )


def _distances(points: OrderedRows, a: _Block, b: _Block) -> Array:
    xp = namespace(points.x)
    if points.metric == "precomputed":
        return (
            xp.astype(points.x[a.source[:, None], b.source[None, :]], widest_float(points.x)) * points.scale
        )
    return distances_between(a.values, b.values, points)


def reduce_pairs(points: OrderedRows) -> PairTotals:
    """`pairs.reduce_pairs`, in cluster order. A tile above the diagonal serves its mirror image too."""
    codes, edges = points.codes, points.edges
    blocks = [_Block(points, rows, codes, edges) for rows in chunks(len(codes), tile_side(points.x))]
    symmetric = points.metric != "precomputed"
    separation, diameter = math.inf, 0.0
    for index, block in enumerate(blocks):
        for other in blocks[index:] if symmetric else blocks:
            distances = _distances(points, block, other)
            block.absorb(distances, other)
            if symmetric and other is not block:
                other.absorb(distances.T, block)
            least, greatest = block.extremes(distances, other)
            separation, diameter = min(separation, least), max(diameter, greatest)
    xp = namespace(blocks[0].own)
    own, nearest = xp.concat([block.own for block in blocks]), xp.concat([block.nearest for block in blocks])
    return PairTotals(own, nearest, separation, diameter)
