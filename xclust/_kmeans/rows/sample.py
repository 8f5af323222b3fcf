"""The rows that a fit with `train_size` learns from."""

import numpy as np

from xclust._backends import Array, namespace, pick, to_host
from xclust._data.residency import Blocks
from xclust._data.source import Source
from xclust._data.sparse import SparseSource
from xclust._inputs.sparse import subset
from xclust._kernels.costs import costs_on
from xclust._kmeans.rows.rows import Rows


def sample_of(rows: Rows, size: int, stream: np.random.Generator, centers: tuple[int, int]) -> Rows:
    """`size` of the rows of positive weight, over all ranks. `centers` is as for `open_rows`."""
    shards = rows.shards
    counted = None if rows.weights is None else np.flatnonzero(to_host(rows.weights > 0))
    edges = np.cumsum([0, *shards.gather(rows.n if counted is None else len(counted))])
    drawn = np.sort(stream.choice(rows.counted_rows, size, replace=False, shuffle=False))
    cuts = np.searchsorted(drawn, edges)
    own = drawn[cuts[shards.rank] : cuts[shards.rank + 1]] - edges[shards.rank]
    own = own if counted is None else counted[own]
    weights = None if counted is None else pick(rows.weights, own) * rows.weight_unit
    if isinstance(source := rows.blocks.source, SparseSource):
        sample: Source = SparseSource(subset(source.rows, own))
    else:
        x = _copied(rows.blocks, own)
        sample = Source(x, source.target if source.travels else x)
    blocks = Blocks(
        sample, centers, costs_on(rows.path).adapt, whole=rows.sparse or not rows.distance.has_sums
    )
    sampled = Rows(blocks, weights, rows.distance, rows.path, shards, np.diff(cuts).tolist())
    sampled.pins = None if rows.pins is None else rows.pins[own]
    return sampled


def _copied(blocks: Blocks, indices: np.ndarray) -> Array:
    """The rows at ascending `indices`, with the dtype and place of the source."""
    none = blocks.source.take(slice(0, 0), indices[:0])
    x = namespace(none).empty((len(indices), none.shape[1]), dtype=none.dtype, device=none.device)
    for piece in blocks.slices:
        start, stop = np.searchsorted(indices, [piece.start, piece.stop]).tolist()
        x[start:stop, :] = blocks.source.take(piece, indices[start:stop] - piece.start)
    return x
