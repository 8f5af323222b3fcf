"""`KMeansState`: the snapshot that a fit passes to its callback."""

from dataclasses import dataclass
from typing import Generic

from xclust._types import ArrayT, Metric


@dataclass(frozen=True, eq=False)
class KMeansState(Generic[ArrayT]):
    """A snapshot of a fit after one iteration. Its arrays are copies, in the library and device of `x`.

    Attributes
    ----------
    iteration : int
        Counted from 1.
    centers : array of shape (replicates, k, d)
        Passing them as `init` resumes the fit.
    inertia : array of shape (replicates,)
        Of these centres, with the labels that they were computed from.
    active : bool array of shape (replicates,)
        The replicates that have not converged.
    metric : str or None
        That of the fit. A state that 0.1.0 pickled has None.
    """

    iteration: int
    centers: ArrayT
    inertia: ArrayT
    active: ArrayT
    metric: Metric | None = None
