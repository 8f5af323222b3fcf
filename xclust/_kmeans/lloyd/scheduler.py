"""Choosing the replicates that go on, from each iteration's report."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xclust._backends import move_like, pick, put
from xclust._data.segments import Active
from xclust._kernels.state import Step
from xclust._kmeans.lloyd.repair import Repair
from xclust._kmeans.lloyd.run import Run
from xclust._kmeans.lloyd.stopping import Stopping

Observer = Callable[[Run, Active], None]


class _Report(NamedTuple):
    """A `step` of these `replicates`, whose shifts may still be on their way from the device."""

    replicates: np.ndarray
    step: Step


class Scheduler:
    """Counts iterations, refills empty clusters, and stops the replicates that have converged.

    Waiting for a report would leave a GPU idle. So where a step can be taken back, the next is queued first.
    If the report then stops a replicate or finds an empty cluster, its centres are put back; the extra pass
    has found the labels of those very centres, which a replicate that stops needs anyway.

    For one replicate, where step 2 turns out to be its last:

        add(step 1)   nothing is judged; step 1 waits
        add(step 2)   step 1 is judged, and the replicate goes on; step 2 waits
        add(step 3)   step 2 is judged, and it stops: its centres return to `before` of step 3
        add(step 4)   of the other replicates. Step 3 is judged for them alone, as this one is not `_leading`

    With `provisional` labels, an extra pass would leave a trace, and every replicate needs a last one.
    """

    def __init__(
        self,
        run: Run,
        max_iter: int,
        stopping: Stopping,
        observe: Observer | None,
        provisional: bool,
    ) -> None:
        self.run, self.max_iter, self.observe, self._provisional = run, max_iter, observe, provisional
        self._stopping = stopping
        # An observer sees each state, and streaming or ranks would wait in any case.
        self._may_lead = observe is None and len(run.labels) == 1 and run.rows.shards.group is None
        self._repair, replicates = Repair(run), len(run.n_iter)
        self._active = Active(np.arange(replicates), run.centers)
        self._unread: _Report | None = None
        self._leading = np.zeros(replicates, dtype=bool)  # in the unread step, and not taken back
        self._stale = np.ones(replicates, dtype=bool)  # the centres have moved since the labels were found

    def next_active(self) -> Active:
        """The replicates for another iteration; none at the end."""
        # A replicate that is leading has taken one step more than `n_iter` has counted.
        going = (~self.run.converged & (self.run.n_iter + self._leading < self.max_iter)).nonzero()[0]
        if not len(going) and self._unread:
            self._read_unread(None)  # no step follows the last one, so it is judged now
        if len(going) != len(self._active) or np.count_nonzero(going != self._active.host):
            self._active = Active(going, self.run.centers)
        return self._active

    def stale(self) -> Active:
        """The replicates that need one more pass, for the labels of their final centres."""
        return Active(np.flatnonzero(self._stale | self._provisional), self.run.centers)

    def add(self, step: Step) -> None:
        """Take the report of the replicates from `next_active`."""
        if step.before is None or not self._may_lead or self._provisional:  # judge it at once
            self._judge(self._active.host, step.shifts(), None)
            if self.observe is not None:
                self.observe(self.run, self._active)
        else:
            self._read_unread(step)

    def _read_unread(self, later: Step | None) -> None:
        """Judge the step that has been waiting, and let `later`, which was queued after it, wait instead."""
        # `later` takes the waiting place first, as judging may take it back and clear `_leading` again.
        waiting, still_counts = self._unread, self._leading
        self._unread, self._leading = None, np.zeros_like(still_counts)
        if later is not None:
            self._unread = _Report(self._active.host, later)
            self._leading[self._active.host] = True
        if waiting is None:
            return
        kept = still_counts[waiting.replicates]  # for the others, that step has been taken back
        if kept.any():
            self._judge(waiting.replicates[kept], waiting.step.shifts()[kept], later)

    def _judge(self, replicates: np.ndarray, report: np.ndarray, later: Step | None) -> None:
        """Count one iteration of these `replicates`, and stop or repair those that need it.

        `report` is a step's shifts. `later` is the step that some of them have already taken since.
        """
        run, shifts = self.run, np.maximum(report, 0)
        run.n_iter[replicates] = iterations = run.n_iter[replicates] + 1
        has_empty, may_stop = report.min(axis=1) < 0, self._stopping.may_stop(replicates, shifts, iterations)
        self._stale[replicates] = True  # one that has not moved may stop
        if not np.count_nonzero(held := has_empty | may_stop):
            return
        replicates, report, shifts = replicates[held], report[held], shifts[held]
        has_empty, may_stop, ran_ahead = has_empty[held], may_stop[held], self._leading[replicates]
        if later is not None:
            self._take_back(replicates[ran_ahead], later)

        refilled, done = np.zeros((2, len(replicates)), dtype=bool)
        # Both look at the labels that the centres came from. Running ahead has made those the previous ones.
        for ahead in set(ran_ahead.tolist()):
            if np.count_nonzero(own := has_empty & (ran_ahead == ahead)):
                refilled[own] = self._repair.refill(replicates[own], report[own] < 0, relabelled=ahead)
            if np.count_nonzero(own := may_stop & ~refilled & (ran_ahead == ahead)):
                judged = run.one_pass_ago() if ahead else run
                done[own] = self._stopping.stops(replicates[own], shifts[own], judged)

        run.converged[replicates] = done
        # One that stops after running ahead already has the labels of its final centres.
        self._stale[replicates] = (refilled | shifts.any(axis=1)) & ~(ran_ahead & done)

    def _take_back(self, replicates: np.ndarray, step: Step) -> None:
        """Put their centres where they were before `step`."""
        if len(replicates):
            indices = move_like(replicates, self.run.centers)
            put(self.run.centers, indices, pick(step.before, indices))
            self._leading[replicates] = False
