"""The rule by which a replicate has converged."""

import numpy as np

from xclust._backends import squared_lengths, to_host
from xclust._data.segments import Active
from xclust._kernels.state import Rule
from xclust._kmeans.lloyd.run import Run
from xclust._kmeans.rows.survey import Survey

# The squared shift that rounding alone can give a centre of length 1.
_SINGLE_ROUNDING, _DOUBLE_ROUNDING = 2.0**-46, 1e-28
# Clusters of evenly spread rows leave about 1/k of their variance, or more. A few separate groups leave less.
_LEAST_VARIANCE_RATIO = 30


class Stopping:
    """A replicate stops once its centres' total squared shift is within `tol`, or comes from rounding alone.

    `tol` is a share of the columns' variance. One far value can make that as large as it likes, so it counts
    only up to a multiple of the variance that is left within the clusters.

    Measuring that takes a pass over the rows. So `may_stop` first picks replicates by their shifts alone, and
    only those go on to `stops`. Both take the (replicates, k) squared shifts, with 0 for an empty cluster.
    """

    def __init__(self, survey: Survey, replicates: int, tol: float) -> None:
        self._rows, self._tol = survey.rows, tol
        self._thresholds = np.zeros(replicates) + (tol and tol * survey.variance)
        self._rounding = _SINGLE_ROUNDING if survey.rows.single else _DOUBLE_ROUNDING
        # Points of length 1 are rounded, so a centre that is already their mean may still move by this much.
        self._still = self._rounding if survey.rows.distance.rule == Rule.UNIT_MEAN else 0.0
        self._landmarks = np.full(replicates, np.nan)  # an earlier total shift of each replicate
        self._cycling = np.zeros(replicates, dtype=bool)

    def may_stop(self, replicates: np.ndarray, shifts: np.ndarray, iterations: np.ndarray) -> np.ndarray:
        """Which of the `replicates`, each after so many `iterations`, are worth asking `stops` about."""
        totals = shifts.sum(axis=1)
        # Copies of a row can trade clusters for ever, as their means round. Brent's method finds a cycle of
        # any length: compare with the value at the last iteration that was a power of two.
        self._cycling[replicates] = cycling = totals == self._landmarks[replicates]
        if np.count_nonzero(is_power := iterations & (iterations - 1) == 0):
            self._landmarks[replicates[is_power]] = totals[is_power]
        return cycling | (
            totals <= np.maximum(self._thresholds[replicates], 2 * shifts.shape[1] * self._still)
        )

    def stops(self, replicates: np.ndarray, shifts: np.ndarray, run: Run) -> np.ndarray:
        """Which `replicates` stop. `run` has the centres after these shifts, and the labels behind them."""
        totals, done = shifts.sum(axis=1), shifts.max(axis=1) <= self._still
        if done.all():
            return done
        if (cycling := ~done & self._cycling[replicates]).any():
            lengths = to_host(squared_lengths(Active(replicates[cycling], run.centers).of(run.centers)))
            done[cycling] = (shifts[cycling] <= self._rounding * lengths).all(axis=1)
        if (within := ~done & (totals <= self._thresholds[replicates])).any():
            own = replicates[within]
            self._thresholds[own] = np.minimum(self._thresholds[own], self._tol * self._ceilings(own, run))
            done[within] = totals[within] <= self._thresholds[own]
        return done

    def _ceilings(self, replicates: np.ndarray, run: Run) -> np.ndarray:
        """The most that the variance of a column may count for in each of these replicates."""
        rows, k = self._rows, run.centers.shape[1]
        costs = run.inertias(Active(replicates, run.centers)) / rows.inertia_unit
        per_column = costs / rows.total_weights(replicates) / rows.d
        variances = per_column ** (2 // rows.distance.power)
        return max(k, _LEAST_VARIANCE_RATIO) * variances
