"""The contract of every search for nearest centres."""

from typing import Protocol

from xclust._backends import Array
from xclust._data.segments import Active
from xclust._kernels.state import Assignment


class Nearest(Protocol):
    """The search for nearest centres in one block, with whatever working copy speeds it up."""

    def assign(self, centers: Array, active: Active, labels: Assignment) -> None:
        """Move the active replicates' labels to `previous`, and label each row with its nearest centre.

        Nearest is what float64 direct differences find, and a tie goes to the lowest index.
        """
