"""Starting centres at random rows."""

import numpy as np

from xclust._backends import Array
from xclust._kmeans.rows.rows import Rows


def random_starts(rows: Rows, k: int, replicates: int, stream: np.random.Generator) -> Array:
    """For each replicate, k distinct free rows, with chances in proportion to their weights."""
    chances = None
    if rows.weights is not None or rows.pins is not None:
        weights = np.concatenate(rows.shards.gather(rows.free_weights()))
        chances = np.maximum(weights / weights.sum(), 5e-324 * (weights > 0))
    drawn = [stream.choice(rows.total_rows, k, replace=False, p=chances) for _ in range(replicates)]
    return rows.fetch(np.stack(drawn))
