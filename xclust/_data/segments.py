"""The problems that a call concerns.

The problems of a fit are its replicates, which share all rows. Those of a batch have a segment of a `Block`
each. Lloyd's iteration and the primitives call both kinds replicates.
"""

from functools import cached_property

import numpy as np

from xclust._backends import Array, move_like, pick


class Active:
    """The replicates that a call concerns, as ascending indices on the `host` and on the `device`."""

    def __init__(self, indices: np.ndarray, like: Array) -> None:
        self.host = indices
        self._like = like

    def __len__(self) -> int:
        return len(self.host)

    @cached_property
    def device(self) -> Array:
        return move_like(self.host, self._like)

    def of(self, array: Array) -> Array:
        """The active part of an array with a row for every replicate. If all are active, it is no copy."""
        return array if len(self) == array.shape[0] else pick(array, self.device)
