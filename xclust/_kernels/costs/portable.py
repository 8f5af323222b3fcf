"""The rows' costs, defined in the Array API."""

from collections.abc import Callable
from functools import partial

from xclust._backends import (
    Array,
    backend_of,
    chunks,
    namespace,
    pick,
    shared_tile_size,
    small_tile_size,
    sum_of_squares,
    to_float64,
)
from xclust._data.block import Block
from xclust._data.segments import Active


def labelled_costs(
    reduce: Callable[[Array], Array], block: Block, centers: Array, labels: Array, active: Active
) -> Array:
    """`reduce` applied to the differences between the rows and their centres, for the active replicates."""
    xp = namespace(centers)
    n, (_, k, d) = block.length, centers.shape
    costs = xp.empty((len(active), n), dtype=xp.float64, device=centers.device)
    flat = xp.reshape(centers, (-1, d))
    if block.segments:
        for group, tile, rows in block.pieces(active, small_tile_size(centers) // d):
            own = xp.reshape(pick(xp.reshape(labels, (-1,)), rows), (group.stop - group.start, -1))
            differences = pick(flat, xp.reshape(own + active.device[group, None] * k, (-1,)))
            differences -= block.points(rows)
            costs[group, tile] = xp.reshape(reduce(differences), own.shape)
        return costs

    step = max(1, shared_tile_size(centers) // d)

    def fill(tile: slice) -> None:
        points = block.points(tile)
        if labels is None:
            costs[0, tile] = reduce(points - flat[0, :])
            return
        indices = pick(labels[:, tile], active.device) + active.device[:, None] * k
        for group in chunks(len(active), max(1, step // points.shape[0])):
            differences = xp.reshape(pick(flat, xp.reshape(indices[group, :], (-1,))), (-1, *points.shape))
            differences -= points
            costs[group, tile] = reduce(differences)

    backend_of(costs).for_each(fill, chunks(n, step), d)
    return costs


row_costs = partial(labelled_costs, sum_of_squares)
cityblock_costs = partial(labelled_costs, lambda apart: namespace(apart).sum(abs(apart), axis=-1))


def adapt(x: Array) -> Array:
    xp = namespace(x)
    return xp.astype(x, xp.uint8) if x.dtype == xp.bool else x


def segment_sizes(x: Array, count: int) -> Array:
    xp = namespace(x)
    rows = xp.reshape(x, (count, -1, x.shape[1]))
    least, greatest = (to_float64(extreme(rows, axis=1)) for extreme in (xp.min, xp.max))
    return namespace(least).maximum(-least, greatest)
