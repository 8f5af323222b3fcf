"""The path that a job of k-means takes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from xclust._backends import Array
from xclust._kernels.dispatch import Path, Patience, Size, choose_path, use_kernels, workspace
from xclust._kmeans.distances import Distance
from xclust._shards import Shards

_patience: defaultdict[tuple[str, ...], Patience] = defaultdict(Patience)
PASSES_IN_A_FIT = 20  # work is reckoned for a fit, so one pass is this much less


def effort_of(k: int, d: int) -> float:
    """Roughly the operations for each row in one iteration of one replicate."""
    return (k + 8) * (d + 64)


@contextmanager
def on_path(
    target: Array, work: float, jobs: tuple[str, ...], distance: Distance, shards: Shards
) -> Iterator[tuple[Array, Path]]:
    """`target` as a path sees it, and that path: the one for `work` operations by the kernels in `jobs`."""
    # Tiny is done sooner than numba loads, and large takes the portable path about as long as it compiles.
    size: Size = "tiny" if work < 2e6 else "medium" if work < 1.5e9 else "large"
    with nullcontext() if distance.has_sums else use_kernels("portable"):
        path = choose_path(target, _patience[jobs].promoted(size), *jobs)
    if len(set(shards.gather(path))) > 1:
        path = "portable"  # the paths keep their sums in different forms
    with workspace(target, path) as view, _patience[jobs].counting(path == "portable" and distance.has_sums):
        yield view, path
