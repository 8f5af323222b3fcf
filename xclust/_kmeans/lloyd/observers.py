"""Reporting each iteration to the caller's callback and to a progress bar."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Protocol

import numpy as np

from xclust._backends import Array
from xclust._data.delivery import center_dtype, deliver
from xclust._data.segments import Active
from xclust._kmeans.lloyd.run import Run
from xclust._kmeans.lloyd.scheduler import Observer
from xclust._kmeans.lloyd.snapshot import KMeansState
from xclust._kmeans.rows.rows import Rows


class Watched(Protocol):
    """The options of a fit that the observers need."""

    @property
    def replicates(self) -> int: ...
    @property
    def max_iter(self) -> int: ...
    @property
    def callback(self) -> Callable[[KMeansState], object] | None: ...
    @property
    def progress(self) -> bool: ...


@contextmanager
def observer(rows: Rows, x: Array, options: Watched) -> Iterator[Observer | None]:
    """The observer that reports each iteration to the callback and the progress bar, if there is either."""
    watched = any(rows.shards.gather(options.callback is not None))  # the inertia takes every rank
    if not watched and not options.progress:
        yield None
        return
    inertia = np.zeros(options.replicates)
    with ExitStack() as stack:
        show = stack.enter_context(_progress_bar(options)) if options.progress else None

        def observe(run: Run, moved: Active) -> None:
            if show is not None:
                show(run)
            if watched:
                inertia[moved.host] = run.inertias(moved)
            if options.callback is not None:
                state = KMeansState(
                    iteration=int(run.n_iter.max()),
                    centers=deliver(run.centers, x, center_dtype(x)),
                    inertia=deliver(inertia, x, "float64"),
                    active=deliver(~run.converged, x),
                    metric=rows.distance.name,
                )
                options.callback(state)

        yield observe


@contextmanager
def _progress_bar(options: Watched) -> Iterator[Callable[[Run], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("k-means", BarColumn(), MofNCompleteColumn(), "replicates, iteration {task.fields[iteration]}")
    bar = Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True), redirect_stdout=False)
    with bar:
        task = bar.add_task("", total=options.replicates, iteration=0)

        def show(run: Run) -> None:
            finished = run.converged | (run.n_iter == options.max_iter)
            bar.update(task, completed=int(finished.sum()), iteration=int(run.n_iter.max()))

        yield show
