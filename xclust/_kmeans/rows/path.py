"""The path that a job of k-means takes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import NamedTuple

from xclust._backends import Array
from xclust._kernels.dispatch import KernelPath, chosen_path, use_kernels, workspace
from xclust._kernels.runtime.bill import Bill
from xclust._kmeans.rows.distances import Distance
from xclust._shards import Shards

SURE_PASSES, _USUAL_PASSES = 4, 20  # over the rows in a fit, its seeding included
_RATE = 3e10 * min(
    os.cpu_count() or 1, 8
)  # of the portable path, in operations a second; more cores add little


def effort_of(k: int, d: int) -> float:
    """Roughly the operations for each row in one pass of one replicate."""
    return (k + 8) * (d + 64)


class Work(NamedTuple):
    """The size of a job, and the names of the CPU's kernels that it uses."""

    operations: float  # in one pass over the rows
    passes: int  # at most
    kernels: tuple[str, ...]

    def bill(self) -> Bill:
        surely, likely = (
            min(self.passes, most) * self.operations / _RATE for most in (SURE_PASSES, _USUAL_PASSES)
        )
        return Bill(self.kernels, surely, likely)


def kernel_names(search: str, others: tuple[str, ...], single: bool) -> tuple[str, ...]:
    """A job's kernels: its `search`, the costs, and `others` such as "sums", each for its rows' type."""
    bits = 32 if single else 64
    return search, *(name if name == "seeds" else f"{name}{bits}" for name in ("costs", *others))


@contextmanager
def on_path(
    target: Array, work: Work, distance: Distance, shards: Shards
) -> Iterator[tuple[Array, KernelPath]]:
    """`target` as the path that suits `work` sees it, and that path."""
    with ExitStack() as job:
        with nullcontext() if distance.has_sums else use_kernels("portable"):
            path = job.enter_context(chosen_path(target, work.bill()))
        if len(set(shards.gather(path))) > 1:
            path = "portable"  # the paths keep their sums in different forms
        yield job.enter_context(workspace(target, path)), path
