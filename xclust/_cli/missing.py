"""`--drop-missing`: finding the rows that lack a value, and leaving them out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from xclust._backends import is_sparse, pick, tiles
from xclust._cli.readers.base import Features, InputError, check_fits
from xclust._inputs.checks import check_matrix
from xclust._inputs.sparse import SparseRows

NO_CLUSTER = -1


def with_gaps_marked(data: Features) -> Features:
    """Sparse rows with zeros for their missing values, which the library would refuse at once."""
    if not is_sparse(x := data.x):
        return data
    complete, faults = np.ones(x.shape[0], bool), np.flatnonzero(~np.isfinite(x.data))
    complete[np.searchsorted(x.indptr, faults, side="right") - 1] = False
    x.data[faults] = 0
    return replace(data, complete=complete)


def complete_rows(data: Features) -> np.ndarray:
    """Which rows have no missing or infinite feature."""
    x, (count, width) = data.x, data.x.shape
    if data.complete is not None:
        return data.complete
    return np.concatenate([np.isfinite(x[rows, :]).all(axis=1) for rows in tiles(count, width, x)])


def only(data: Features, complete: np.ndarray) -> Features:
    """The `complete` rows, in memory."""
    x, rows = data.x, np.flatnonzero(complete)
    if not len(rows):
        raise InputError("--drop-missing leaves no rows; leave out the emptiest columns with --drop")
    if isinstance(x, SparseRows):
        return replace(data, x=check_matrix(x.matrix[rows]))
    size = len(rows) * x.shape[1] * x.dtype.itemsize
    check_fits("--drop-missing copies the other rows, which", size, "save them without the missing ones")
    return replace(data, x=np.asarray(pick(x, rows)), mapped=False)


def spread(values: np.ndarray, complete: np.ndarray | None) -> np.ndarray:
    """Clusters or distances with a line for each row of the input: -1 or NaN where it was passed over."""
    if complete is None:
        return values
    lines = np.full((len(complete), *values.shape[1:]), np.nan if values.dtype.kind == "f" else NO_CLUSTER)
    lines[complete] = values
    return lines.astype(values.dtype)


@contextmanager
def naming_the_flag() -> Iterator[None]:
    """The library finds an array's missing values in its own first pass, but knows nothing of flags."""
    try:
        yield
    except ValueError as error:
        if "NaN or infinity" not in str(error) or str(error).startswith("init"):
            raise
        cause = str(error).partition(";")[0]
        raise InputError(f"{cause}; to pass over such rows, pass --drop-missing") from None
