"""The nearest centres of the rows that float32 leaves in doubt, by float64."""

import numpy as np

from xclust._backends import (
    Array,
    backend_of,
    chunks,
    move_like,
    namespace,
    pick,
    put,
    small_tile_size,
    small_tiles,
    squared_lengths,
    sum_of_squares,
    tile_size,
    to_host,
)
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.nearest.portable.scores import limit_of

_UNDERFLOW = 1e-300  # closer distances may have lost their digits to float64's range
_PRODUCT_ROWS = 256  # a matrix product on fewer rows spends its time packing the centres


def settle(block: Block, centers: Array, origin: Array, active: Active, found: Array) -> None:
    """Replace each of the (active, rows) labels in `found` that is k or more. `centers` are the active."""
    xp, (_, k, d) = namespace(centers), centers.shape
    flat = namespace(found).reshape(found, (-1,))  # a view, as it is row-major
    (doubts,) = namespace(found).nonzero(flat >= k)
    if not doubts.shape[0]:
        return
    if doubts.shape[0] * k * d <= small_tile_size(centers):
        # For so few, measuring the way to every centre saves a CPU many calls, and a GPU two waits.
        doubts = move_like(doubts, centers)
        places, rows = doubts // block.length, doubts % block.length
        points = block.points(rows + pick(active.device, places) * block.stride if block.segments else rows)
        differences = pick(centers, places)
        differences -= points[:, None, :]
        nearest = xp.argmin(sum_of_squares(differences), axis=1)
        put(flat, move_like(doubts, flat), move_like(nearest, flat, flat.dtype))
        return
    doubts = to_host(doubts)
    edges = np.searchsorted(doubts, np.arange(len(active) + 1) * block.length)
    counts, most_rows = np.diff(edges), max(_PRODUCT_ROWS, tile_size(centers) // (4 * max(k, d)))
    for turn in chunks(counts.max(), most_rows):
        waiting, width = np.flatnonzero(counts > turn.start), turn.stop - turn.start
        for group in chunks(len(waiting), max(1, min(most_rows // width, tile_size(centers) // (k * d)))):
            places = waiting[group]
            # Replicates share a product, so those with fewer rows repeat their last.
            ranks = np.arange(turn.start, min(turn.stop, counts[places].max()))
            own = doubts[edges[places, None] + np.minimum(ranks, counts[places, None] - 1)]
            rows = own % block.length + active.host[places, None] * block.stride
            points = xp.reshape(block.points(rows.ravel()), (*own.shape, d))
            about = pick(origin, places) if block.segments else origin
            nearest = _nearest(points, pick(centers, places), about)
            put(flat, move_like(own.ravel(), flat), move_like(nearest, flat, flat.dtype))


def _nearest(points: Array, centers: Array, origin: Array) -> Array:
    """For (replicates, rows, d) `points`: a float64 product screens again, and direct differences decide."""
    xp, (_, count, d), k = namespace(points), points.shape, centers.shape[1]
    rows, others = points - origin, centers - origin
    squares = squared_lengths(others)
    scores = backend_of(others).product(others, rows.mT)
    scores *= -1
    scores += squares[..., None] / 2
    roundoff = 4 * (d + 8) * 2.0**-53  # a product's, and that of the direct differences that define a tie
    widest = xp.max(squares, axis=1, keepdims=True)
    limit = limit_of(xp.min(scores, axis=1), squared_lengths(rows), widest, roundoff, _UNDERFLOW)
    (pairs,) = xp.nonzero(xp.reshape(scores <= limit[:, None, :], (-1,)))
    pair_centers = pairs // count
    pair_rows = pair_centers // k * count + pairs % count
    points, centers = xp.reshape(points, (-1, d)), xp.reshape(centers, (-1, d))
    measured = [
        sum_of_squares(pick(points, pair_rows[part]) - pick(centers, pair_centers[part]))
        for part in small_tiles(pairs.shape[0], d, centers)
    ]
    distances = xp.full((points.shape[0] * k,), xp.inf, dtype=xp.float64, device=centers.device)
    put(distances, pair_rows * k + pair_centers % k, xp.concat(measured))
    return xp.argmin(xp.reshape(distances, (-1, k)), axis=1)
