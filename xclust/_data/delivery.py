"""Results in the caller's library and on the caller's device."""

import numpy as np

from xclust._backends import Array, hand_back, namespace, to_float64, working_float


def deliver(result: Array, x: Array, dtype: str | None = None, *, spare: bool = False) -> Array:
    """`result` beside the caller's `x`, as the named dtype; float32 stands in where there is no float64.

    A `spare` result is of no more use to xclust, so it need not be copied.
    """
    if dtype == "float64" and namespace(to_float64(x[:0, :])) is not namespace(x):
        dtype = "float32"
    if dtype is not None:
        xp = namespace(result)
        with np.errstate(over="ignore"):  # an inertia beyond float32 is infinite there
            result = xp.astype(result, getattr(xp, dtype), copy=dtype == "float64" and not spare)
    return hand_back(result, x)


def center_dtype(x: Array) -> str:
    """The name of the dtype that centres and distances have for `x`."""
    return "float32" if working_float(x) == namespace(x).float32 else "float64"
