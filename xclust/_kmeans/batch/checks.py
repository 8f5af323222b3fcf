"""The arguments of `kmeans_batch`, checked."""

from typing import Any

import numpy as np

from xclust._backends import Array, guest, namespace, to_float64, to_host
from xclust._inputs.checks import check_choice, check_numbers
from xclust._kmeans.rows.distances import Distance, distance_named

_MOST_ROWS = 1 << 30  # in all problems: GPU kernels count them in int32


def check_batch(x: Any, mask: Any) -> tuple[Array, np.ndarray]:
    """The (B, n, d) rows, and on the host which are real. If n is 0, they get one that is not."""
    x = check_numbers(x, "x")
    if x.ndim != 3 or not x.shape[0] or not x.shape[2]:
        mend = "; for one matrix use kmeans, or pass x[None]" * (x.ndim == 2)
        raise ValueError(f"x must have shape (B, n, d) with B and d above 0, not {tuple(x.shape)}{mend}")
    count, n, d = x.shape
    if count * n > _MOST_ROWS:
        raise ValueError(
            f"x has {count * n:,} rows in all, over the limit of {_MOST_ROWS:,}; split the batch"
        )
    real = np.ones((count, n), dtype=bool) if mask is None else _for_each_row(mask, "mask", x)
    if real.dtype != bool and not np.isin(real, (0, 1)).all():  # an attention mask has 0 and 1
        raise ValueError("mask has values other than 0 and 1; pass True for a real row and False for padding")
    if n:
        return x, real.astype(bool, copy=False)
    with guest(x):
        return namespace(x).zeros((count, 1, d), dtype=x.dtype, device=x.device), np.zeros((count, 1), bool)


def _for_each_row(value: Any, name: str, x: Array) -> np.ndarray:
    array = check_numbers(value, name)
    if tuple(array.shape) != tuple(x.shape[:2]):
        raise ValueError(
            f"{name} must have shape {tuple(x.shape[:2])}, one for each row of x, not {tuple(array.shape)}"
        )
    with guest(array):
        return to_host(array)


def check_batch_weights(sample_weight: Any, x: Array, real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The real rows' weights, scaled exactly to at most 1, and what 1 then stands for in each problem."""
    if sample_weight is None or not real.any():
        return real.astype(np.float64), np.ones(len(real))
    weights = np.where(real, _for_each_row(sample_weight, "sample_weight", x), 0).astype(np.float64)
    if len(bad := np.argwhere(~(np.isfinite(weights) & (weights >= 0)))):
        problem, row = bad[0]
        raise ValueError(
            f"sample_weight is {weights[problem, row]} in row {row} of problem {problem}; "
            "weights must be finite and not negative"
        )
    exponents = np.minimum(np.frexp(weights.max(axis=1))[1], 1023)
    with np.errstate(under="ignore"):
        return np.ldexp(weights, -exponents[:, None]), np.ldexp(1.0, exponents)


def check_batch_metric(metric: Any) -> Distance:
    return distance_named(check_choice(metric, "metric", ("euclidean", "cosine", "l2")))


def check_batch_init(init: Any, shape: tuple[int, int, int]) -> Any:
    """The name of a method, or float64 centres of that `shape`."""
    if isinstance(init, str):
        return check_choice(init, "init", ("k-means++", "merge", "random"))
    if init is None or callable(init):
        raise TypeError(f"init must be 'k-means++', 'merge', 'random' or an array of centres, not {init!r}")
    starts = check_numbers(init, "init")
    if tuple(starts.shape) != shape:
        raise ValueError(f"init must have shape (B, n_clusters, d) = {shape}, not {tuple(starts.shape)}")
    with guest(starts):
        return to_float64(starts)
