"""The steps that a CPU's searches share: a centre's score in each lane, and the lanes' best two."""

from typing import Any

from xclust._kernels.nearest.cpu.coding import Coded
from xclust._kernels.runtime import lanes
from xclust._kernels.runtime.jit import lean_kernel


@lean_kernel
def score_of(products: Any, steps: Any, centers: Coded, center: int) -> Any:
    """`center.low - row · center`. Either the rows' `steps` or their codes are negated."""
    scaled = lanes.multiply(lanes.to_floats(products), lanes.repeat(centers.step, center))
    return lanes.multiply_add(scaled, steps, lanes.repeat(centers.low, center))


@lean_kernel
def compete(score: Any, place: int, standing: Any) -> Any:
    """The lanes' best score, runner-up and best place, after one more."""
    best, second, label = standing
    return (
        lanes.minimum(best, score),
        lanes.minimum(second, lanes.maximum(best, score)),
        lanes.ints_where_less(score, best, lanes.ints(place), label),
    )
