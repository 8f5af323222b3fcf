"""Starting centres by merging: too many are seeded, and the cheapest to join are joined.

Seeding leaves some groups of rows with two centres and others with none, which Lloyd's iteration cannot mend.
With twice the centres every group gets one, and Ward's cost then finds those that are spare. Baldassi has a
related method (arXiv 2202.03949).
"""

from xclust._backends import Array
from xclust._kernels.state import goes_by_blocks
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.merging.clusters import Clusters, renumbered
from xclust._kmeans.merging.hartigan import polished
from xclust._kmeans.merging.ward import merge_clusters

GATHERINGS = 2  # passes before merging, and twice as many for small clusters: further ones gain little
_LEAST_SPARE = 10  # seeds beyond k


def seed_count(k: int, d: int) -> int:
    """How many centres to seed for `k` clusters in `d` columns, if there are that many rows."""
    count = max(2 * k, k + _LEAST_SPARE)
    # A few less, where that saves a CPU from compiling a second search and encoding the rows for it.
    while goes_by_blocks(count, d) and not goes_by_blocks(3 * k // 2, d):
        count -= 1
    return count


def merged_starts(assigner: Assigner, seeds: Array, k: int, *, moves: bool) -> Array:
    """`k` centres for each replicate from its (replicates, m, d) `seeds`, which are overwritten."""
    many = Clusters(assigner, seeds, many_passes=moves)  # small clusters soon rest, so a search can skip
    for _ in range(2 * GATHERINGS if moves else GATHERINGS):
        many.gather_nearest()
    merged = merge_clusters(many.means, many.weights(), k)
    labels = renumbered(many.labels, merged.numbers)
    del many
    return polished(assigner, merged.means, labels, moves=moves)
