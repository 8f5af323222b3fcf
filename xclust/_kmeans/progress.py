"""Which replicates go on, judged from what each iteration reports."""

from collections.abc import Callable

import numpy as np

from xclust._backends import move_like, pick, put
from xclust._data.segments import Active
from xclust._kernels.state import Step
from xclust._kmeans.repair import Repair
from xclust._kmeans.run import Run

Observer = Callable[[Run, Active], None]


class Progress:
    """Counts iterations, refills empty clusters, and stops replicates whose shift is at most `threshold`.

    Waiting for a report would leave a GPU idle. So where a step can be taken back, the next is queued first.
    If the report then stops a replicate or finds an empty cluster, its centres are put back; the extra pass
    has found the labels of those very centres, which a replicate that stops needs anyway.

    With `provisional` labels, an extra pass would leave a trace, and every replicate needs a last one.
    """

    def __init__(
        self,
        run: Run,
        max_iter: int,
        threshold: float | np.ndarray,
        observe: Observer | None,
        provisional: bool,
    ) -> None:
        self.run, self.max_iter, self.observe, self._provisional = run, max_iter, observe, provisional
        self._thresholds = threshold + np.zeros(len(run.n_iter))
        # An observer sees each state, and streaming or ranks would wait in any case.
        self._may_lead = observe is None and len(run.labels) == 1 and run.rows.shards.group is None
        self._repair, replicates = Repair(run), len(run.n_iter)
        self._active = Active(np.arange(replicates), run.centers)
        self._unread: tuple[Active, Step] | None = None
        self._leading = np.zeros(replicates, dtype=bool)  # in the unread step, and not taken back
        self._stale = np.ones(replicates, dtype=bool)  # the centres have moved since the labels were found

    def next_active(self) -> Active:
        """The replicates for another iteration; none at the end."""
        going = np.flatnonzero(~self.run.converged & (self.run.n_iter + self._leading < self.max_iter))
        if not len(going) and self._unread:
            self._read_unread(None)
        if len(going) != len(self._active) or (going != self._active.host).any():
            self._active = Active(going, self.run.centers)
        return self._active

    def stale(self) -> Active:
        return Active(np.flatnonzero(self._stale | self._provisional), self.run.centers)

    def add(self, step: Step) -> None:
        """Take the report of the replicates from `next_active`."""
        if step.before is None or not self._may_lead or self._provisional:
            self._judge(self._active.host, step.shifts(), None)
            if self.observe is not None:
                self.observe(self.run, self._active)
        else:
            self._read_unread(step)

    def _read_unread(self, later: Step | None) -> None:
        unread, counted = self._unread, self._leading
        self._unread, self._leading = later and (self._active, later), np.zeros_like(counted)
        self._leading[self._active.host] = later is not None
        if unread is not None and (kept := counted[unread[0].host]).any():
            self._judge(unread[0].host[kept], unread[1].shifts()[kept], later)

    def _judge(self, replicates: np.ndarray, shifts: np.ndarray, later: Step | None) -> None:
        run, has_empty, thresholds = self.run, shifts.min(axis=1) < 0, self._thresholds[replicates]
        totals, led = np.maximum(shifts, 0).sum(axis=1), self._leading[replicates]
        if later is not None and len(back := replicates[led & (has_empty | (totals <= thresholds))]):
            undone = move_like(back, run.centers)
            put(run.centers, undone, pick(later.before, undone))
            self._leading[back] = False
        for relabelled in set(led[has_empty].tolist()):
            places = np.flatnonzero(has_empty & (led == relabelled))
            totals[places[self._repair.refill(replicates[places], shifts[places] < 0, relabelled)]] = np.inf
        done = totals <= thresholds
        run.n_iter[replicates] += 1
        run.converged[replicates], self._stale[replicates] = done, (totals > 0) & ~(led & done)
