"""The pass over all pairs for several labellings at once, on a CPU."""

from typing import Any

import numpy as np

from xclust._kernels.pairs.cpu import fill_tile, pack, scratch_for
from xclust._kernels.pairs.cpu_tiles import SIDE
from xclust._kernels.pairs.points import OrderedRows, Overlay
from xclust._kernels.runtime.jit import kernel, unrolled
from xclust._kernels.runtime.threads import run_ranges


@unrolled
@kernel
def _sum_by_cluster(packed: Any, left: int, cells: Any, clusters: Any, sums: Any) -> None:
    """The distances from the block of rows at `left`, summed over each cell and then over its clusters."""
    n, width = len(cells), sums.shape[1]
    tile, centred = scratch_for(packed)
    running = np.zeros(width)
    for top in range(0, n, SIDE):
        height = min(SIDE, n - top)
        fill_tile(packed, top, left, height, width, centred, tile)
        for row in range(height):
            for column in range(width):
                running[column] += tile[row, column]
            cell = cells[top + row]
            if top + row + 1 == n or cells[top + row + 1] != cell:
                for cluster in clusters[cell]:
                    for column in range(width):
                        sums[cluster, column] += running[column]
                running[:] = 0


def reduce_pairs(points: OrderedRows, overlay: Overlay) -> tuple[np.ndarray, np.ndarray]:
    """`portable_shared.reduce_pairs`. One thread does all of a block, so no sum depends on their number."""
    (n, d), packed, cells = points.shape, pack(points), points.codes
    own, nearest = np.empty((2, len(overlay.spans), n))
    firsts = [span.start for span in overlay.spans]

    def visit(start: int, stop: int) -> None:
        for left in range(start * SIDE, stop * SIDE, SIDE):
            rows = slice(left, min(left + SIDE, n))
            sums = np.zeros((len(overlay.sizes), rows.stop - left))
            _sum_by_cluster(packed, left, cells, overlay.clusters, sums)
            places = overlay.clusters[cells[rows]].T, np.arange(sums.shape[1])
            own[:, rows] = sums[places]
            sums[places] = np.inf
            nearest[:, rows] = np.minimum.reduceat(sums / overlay.sizes[:, None], firsts)

    run_ranges(visit, -(-n // SIDE), n * n * (2 + d / packed.panels.shape[2]))
    return own, nearest
