"""Lloyd's iteration ("Least squares quantization in PCM", 1982), for all replicates at once."""

import numpy as np

from xclust._backends import Array
from xclust._data.block import Block
from xclust._kernels.state import Rule
from xclust._kernels.update import Update, new_update
from xclust._kernels.update.medians import Medians
from xclust._kernels.update.portable import FloatSums
from xclust._kmeans.assigners import Assigner
from xclust._kmeans.progress import Observer, Progress
from xclust._kmeans.run import Run
from xclust._kmeans.survey import Survey

# Points of length 1 are rounded, so copies of one direction can trade clusters for ever, by squared shifts
# this small.
_ROUNDING_SHIFT = 1e-28


def lloyd(
    assigner: Assigner, starts: Array, max_iter: int, tol: float, observe: Observer | None = None
) -> Run:
    """Iterate from `starts`, which become the centres. `observe` gets the replicates that just moved."""
    rows, (replicates, k, _) = assigner.rows, starts.shape
    run = Run(rows, starts, assigner.blank(replicates, many_passes=max_iter > 2))
    update = update_for(assigner.survey, starts)
    rounding = k * _ROUNDING_SHIFT if rows.distance.rule == Rule.UNIT_MEAN else 0.0
    threshold = np.maximum(rounding, tol and tol * assigner.survey.variance)
    progress = Progress(run, max_iter, threshold, observe, assigner.provisional)
    while active := progress.next_active():
        assigner.assign(run.centers, active, run.labels, update)
        progress.add(update.recenter(run.centers, active, rows.shards.total))
    if stale := progress.stale():
        assigner.assign(run.centers, stale, run.labels, last=True)
    return run


def update_for(survey: Survey, centers: Array) -> Update:
    """What computes (replicates, k, d) `centers` from the labels of the surveyed rows."""
    rows, job = survey.rows, (centers, survey.precision, survey.rows.distance.rule)
    if not rows.distance.has_sums:
        return Medians(*job)
    # A rank may have no rows to try its kernels on.
    update = new_update(
        rows.path, lambda: rows.blocks.head() or Block(rows.xp.zeros_like(centers[0, ...])), *job
    )
    # Ranks add up their sums, so if one has had to leave its kernels, all must.
    return update if len(set(rows.shards.gather(type(update).__name__))) == 1 else FloatSums(*job)
