"""Starting centres that the caller gives."""

import numpy as np

from xclust._backends import Array, move_like, to_float64
from xclust._kmeans.rows.rows import Rows, column_sizes


def given_starts(rows: Rows, init: Array) -> Array:
    """The caller's centres as points."""
    flat = rows.xp.reshape(move_like(to_float64(init), rows.like), (-1, rows.d))
    with rows.shards.together():
        if column_sizes(flat, "init").max() > float(np.finfo(np.float32).max) and rows.single:
            raise ValueError(
                "init has values beyond the range of float32, which the centres of x have; scale it down"
            )
        block = rows.distance.read(flat, "portable", "init")
    starts = rows.xp.reshape(block.points(slice(0, flat.shape[0])), init.shape)
    if rows.shards.size > 1:
        xp, own = rows.xp, starts
        starts = rows.shards.total(own if rows.shards.rank == 0 else xp.zeros_like(own))
        with rows.shards.together():  # ranks that each computed init may have rounded differently
            if xp.max(xp.abs(own - starts)) > 1e-5 * xp.max(xp.abs(starts)):
                raise ValueError("init differs from that of rank 0; pass the same centres on every rank")
    return starts
