"""Lloyd's iteration ("Least squares quantization in PCM", 1982), for all replicates at once."""

from collections.abc import Callable

import numpy as np

from xclust._backends import Array
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.update import Update, new_update
from xclust._kernels.update.medians import Medians
from xclust._kernels.update.portable import FloatSums
from xclust._kmeans.assigners import Assigner
from xclust._kmeans.repair import Repair
from xclust._kmeans.run import Run
from xclust._kmeans.survey import Survey

Observer = Callable[[Run, Active], None]


def lloyd(
    assigner: Assigner, starts: Array, max_iter: int, tol: float, observe: Observer | None = None
) -> Run:
    """Iterate from `starts`, which become the centres. `observe` gets the replicates that just moved."""
    rows, replicates = assigner.rows, starts.shape[0]
    run = Run(rows, starts, assigner.blank(replicates, many_passes=max_iter > 2))
    update, repair = _new_update(assigner.survey, starts), Repair(run)
    threshold = tol * assigner.survey.variance if tol else 0.0
    stale = np.ones(replicates, dtype=bool)  # the centres have moved since the labels were found
    active = Active(np.arange(replicates), starts)
    for iteration in range(1, max_iter + 1):
        assigner.assign(run.centers, active, run.labels, update)
        shift = repair.total_shifts(active, update.recenter(run.centers, active, rows.shards.total))
        done = shift <= threshold
        run.n_iter[active.host], run.converged[active.host], stale[active.host] = iteration, done, shift > 0
        if observe is not None:
            observe(run, active)
        if not (active := active.without(done)):
            break
    if stale.any():
        assigner.assign(run.centers, Active(np.flatnonzero(stale), starts), run.labels)
    return run


def _new_update(survey: Survey, centers: Array) -> Update:
    rows, job = survey.rows, (centers, survey.precision, survey.rows.distance.rule)
    if not rows.distance.has_sums:
        return Medians(*job)
    # A rank may have no rows to try its kernels on.
    update = new_update(
        rows.path, lambda: rows.blocks.head() or Block(rows.xp.zeros_like(centers[0, ...])), *job
    )
    # Ranks add up their sums, so if one has had to leave its kernels, all must.
    return update if len(set(rows.shards.gather(type(update).__name__))) == 1 else FloatSums(*job)
