"""Lloyd's iteration on a batch."""

import numpy as np

from xclust._backends import Array, pick, put
from xclust._data.segments import Active
from xclust._kmeans.batch.survey import BatchAssigner
from xclust._kmeans.lloyd.iteration import lloyd
from xclust._kmeans.lloyd.run import Run


def iterate(assigner: BatchAssigner, starts: Array, max_iter: int, tol: float) -> Run:
    """Problems go together if their sums need as many limbs, as most do: more could change a last bit."""
    if not max_iter:
        return assigner.labelled(starts)
    rows, limbs = assigner.rows, assigner.survey.limbs
    if limbs.min() == limbs.max():
        return lloyd(assigner, starts, max_iter, tol)
    run = Run(rows, starts, assigner.blank(rows.count, many_passes=False))
    for count in np.unique(limbs):
        group = Active(np.flatnonzero(limbs == count), starts)
        own, own_starts = BatchAssigner(rows.only(group)), pick(starts, group.device)
        own.allow_for(own_starts, "init")
        part = lloyd(own, own_starts, max_iter, tol)
        put(run.centers, group.device, part.centers)
        put(run.labels[0].current, group.device, part.labels[0].current)
        run.n_iter[group.host], run.converged[group.host] = part.n_iter, part.converged
    return run
