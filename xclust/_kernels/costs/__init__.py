"""Each row's distance to its own centre, by direct differences in float64.

`row_costs(block, centers, labels, active)` is (active, rows). Without labels, every row takes the first
centre.
`adapt(x)` gives rows in a dtype and layout that the kernels of every primitive on that path can read.
`segment_sizes(x, count)` is the greatest magnitude in each column of each segment of such rows, or NaN.
"""

from typing import Any

from xclust._kernels.dispatch import KernelPath, implementation


def costs_on(path: KernelPath) -> Any:
    """The module with `adapt` and `row_costs` for squared Euclidean distance."""
    return implementation(__name__, path)
