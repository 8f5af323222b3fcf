"""Lloyd's iteration ("Least squares quantization in PCM", 1982), for all replicates at once."""

from xclust._backends import Array
from xclust._data.block import Block
from xclust._kernels.update import Update
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.lloyd.run import Run
from xclust._kmeans.lloyd.scheduler import Observer, Scheduler
from xclust._kmeans.lloyd.stopping import Stopping
from xclust._kmeans.rows.distances import Distance
from xclust._kmeans.rows.survey import Survey


def lloyd(
    assigner: Assigner, starts: Array, max_iter: int, tol: float, observe: Observer | None = None
) -> Run:
    """Iterate from `starts`, which become the centres. `observe` gets the replicates that just moved."""
    rows, replicates = assigner.rows, starts.shape[0]
    run = Run(rows, starts, assigner.blank(replicates, many_passes=max_iter > 2))
    update = update_for(assigner.survey, starts)
    stopping = Stopping(assigner.survey, replicates, tol)
    scheduler = Scheduler(run, max_iter, stopping, observe, assigner.provisional)
    while active := scheduler.next_active():
        assigner.assign(run.centers, active, run.labels, update)
        scheduler.add(update.recenter(run.centers, active, rows.shards.total))
    if stale := scheduler.stale():
        assigner.assign(run.centers, stale, run.labels, last=True)
    return run


def update_for(survey: Survey, centers: Array, distance: Distance | None = None) -> Update:
    """The `Update` that computes (replicates, k, d) `centers` from the labels of the surveyed rows."""
    rows, precision, distance = survey.rows, survey.precision, distance or survey.rows.distance

    def head() -> Block:  # a rank may have no rows to try its kernels on
        return rows.blocks.head() or Block(rows.xp.zeros_like(centers[0, ...]))

    update = distance.new_update(rows.path, head, centers, precision)
    # Ranks add up their sums, so if one has had to leave its kernels, all must.
    agreed = len(set(rows.shards.gather(type(update).__name__))) == 1
    return update if agreed else distance.new_update("portable", head, centers, precision)
