"""Greedy k-means++ on a sample: `choose(sample, uniforms, rounds)`.

It takes (replicates, k, trials) host `uniforms`. It returns, on the host, the (replicates, k) chosen rows and
the weighted cost that each replicate leaves. On a `Lattice`, every path returns the same.
"""

from typing import Any

from xclust._kernels.dispatch import KernelPath, implementation


def seeds_on(path: KernelPath) -> Any:
    """The module with `choose`."""
    return implementation(__name__, "sparse" if path == "sparse numba" else path)
