"""Whether narrow rows and their centres share one step, which makes scores cheaper and codes coarser."""

import math

import numpy as np

from xclust._kernels.costs.cpu import Points, rough_distance
from xclust._kernels.nearest.cpu.coding import LENGTH
from xclust._kernels.runtime.jit import lean_kernel
from xclust._kernels.state import WIDE

_SAMPLED_ROWS = 31  # odd, for a median
_SHARED_FROM = 4096  # rows of a problem: with fewer, measuring the sample costs more than a pass
_BEYOND_SAMPLE = 1.3  # times its longest row: of normal rows, about one in a thousand is longer still
_DOUBT_COST = 4000  # of settling a row in float64, in what a common step saves a row for each centre
_MOST_DOUBTS = 0.05  # of the rows: those in doubt are also scored again in every pass


@lean_kernel
def _measure_sample(points: Points, origins: np.ndarray, centers: np.ndarray, found: np.ndarray) -> None:
    """`found` gets the rows' squared lengths, and the gaps between their two least squared distances."""
    length = len(points.x) // len(origins)
    for problem in range(len(origins)):
        for place in range(_SAMPLED_ROWS):
            row, best, second = problem * length + place * length // _SAMPLED_ROWS, np.inf, np.inf
            for cluster in range(centers.shape[1]):
                distance = rough_distance(points, row, centers[problem, cluster])
                best, second = min(best, distance), min(second, max(best, distance))
            found[0, problem, place] = rough_distance(points, row, origins[problem])
            found[1, problem, place] = second - best


def reaches_for(points: Points, origins: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """For each problem, a length that nearly all rows are within; or 0, if its step is too coarse to pay."""
    (n, d), count = points.x.shape, len(origins)
    if d >= WIDE or n < count * _SHARED_FROM:  # in wide rows, the products are nearly all of a score's cost
        return np.zeros(count)
    found = np.empty((2, count, _SAMPLED_ROWS))
    _measure_sample(points, origins, centers, found)
    reaches = _BEYOND_SAMPLE * np.sqrt(found[0].max(axis=1))
    # A row is in doubt if its gap is within the codes' margins. The share of those is about blur / usual gap.
    blur = reaches * reaches * (math.sqrt(d) / LENGTH)
    affordable = min(_MOST_DOUBTS, centers.shape[1] / _DOUBT_COST)
    return np.where(blur <= affordable * np.sort(found[1])[:, _SAMPLED_ROWS // 2], reaches, 0.0)
