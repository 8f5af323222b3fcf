"""The assignment problem of Kuhn and Munkres, by SciPy's solver (Crouse, "On implementing 2D rectangular
assignment algorithms", 2016)."""

from typing import Any

import numpy as np

from xclust._backends import to_host
from xclust._inputs.checks import check_numbers
from xclust._types import Data


def munkres(cost: Data, *, maximize: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Pair rows with columns, one to one, at the least total cost.

    Parameters
    ----------
    cost : array of shape (rows, columns)
        The cost of each pair. `inf` (`-inf` with `maximize`) forbids a pair. A row or column with no allowed
        pair is left out; of the rest, every row or every column, whichever are fewer, must get a partner.
    maximize : bool
        Seek the greatest total instead.

    Returns
    -------
    rows, columns : NumPy arrays of int64
        The pairs, by ascending row. `cost[rows, columns].sum()` is the total.

    Examples
    --------
    >>> import xclust
    >>> xclust.munkres([[9, 8], [1, 7], [6, 2]])
    (array([1, 2]), array([0, 1]))
    """
    from scipy.optimize import linear_sum_assignment

    matrix = _costs_to_minimize(cost, maximize)
    allowed = np.isfinite(matrix)
    rows, columns = np.flatnonzero(allowed.any(axis=1)), np.flatnonzero(allowed.any(axis=0))
    if (len(rows), len(columns)) != matrix.shape:
        matrix = matrix[np.ix_(rows, columns)]
    try:
        chosen_rows, chosen_columns = linear_sum_assignment(matrix)
    except ValueError:
        raise ValueError(
            "cost is infeasible: its forbidden pairs leave no way to give "
            f"{min(matrix.shape)} rows a column each; allow more pairs, or give them a large finite cost"
        ) from None
    return rows[chosen_rows], columns[chosen_columns]


def _costs_to_minimize(cost: Any, maximize: bool) -> np.ndarray:
    matrix = to_host(check_numbers(cost, "cost"))
    if matrix.ndim != 2:
        raise ValueError(f"cost must be 2-D, rows by columns, but has shape {matrix.shape}")
    if matrix.dtype.kind in "iu" and matrix.dtype.itemsize == 8 and matrix.size:
        # A common offset changes no choice, and without it float64 would round large integers together.
        matrix = matrix.astype(np.uint64) - matrix.min().astype(np.uint64)
    matrix = np.multiply(matrix, -1.0 if maximize else 1.0, dtype=np.float64)
    forbidding, unbounded = ("-inf", "inf") if maximize else ("inf", "-inf")
    for bad, what in ((np.isnan(matrix), "NaN"), (matrix == -np.inf, unbounded)):
        if bad.any():
            row, column = np.argwhere(bad)[0]
            raise ValueError(
                f"cost has {what} in row {row}, column {column}; "
                f"use a number, or {forbidding} to forbid a pair"
            )
    if np.abs(matrix).max(initial=0, where=np.isfinite(matrix)) > 2.0**960:
        matrix *= 2.0**-64  # the solver's sums must not overflow
    return matrix
