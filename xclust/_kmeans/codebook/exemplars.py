"""The rows that lie nearest to the centres of their clusters."""

import math
from typing import NamedTuple

from xclust._backends import Array, as_array, move_like, pick, to_host
from xclust._data.delivery import deliver
from xclust._inputs.checks import check_room
from xclust._kernels.state import Assignment
from xclust._kmeans.codebook.codebook import Codebook
from xclust._kmeans.lloyd.run import Run


class Labelling(NamedTuple):
    """A fit's `labels`, and the unweighted `inertia` that its own rows have under them."""

    labels: Array
    inertia: float


def exemplars(codebook: Codebook, x: Array, n: int, fitted: Labelling) -> Array:
    """The (k, n) indices of each cluster's rows, nearest its centre first, padded with -1."""
    k = codebook.shape_for(x)[0]
    check_room(16 * k * n, x, f"n={n}", f"the exemplars of {k} clusters", "ask for fewer")
    with codebook.open(x) as (assigner, centers):
        xp, device = assigner.rows.xp, centers.device
        labels, costs = _labels_and_costs(assigner.nearest(centers), fitted)
        by_cost = xp.argsort(costs, stable=True)
        order = pick(by_cost, xp.argsort(pick(labels, by_cost), stable=True))
        edges = xp.searchsorted(pick(labels, order), xp.arange(k + 1, device=device))
        slots = edges[:-1, None] + xp.arange(min(n, x.shape[0]), device=device)
        rows = xp.reshape(pick(order, xp.reshape(xp.clip(slots, max=x.shape[0] - 1), (-1,))), slots.shape)
        found = xp.full((k, n), -1, dtype=rows.dtype, device=device)
        found[:, : slots.shape[1]] = xp.where(slots < edges[1:, None], rows, -1)
        return deliver(found, x)


def _labels_and_costs(nearest: Run, fitted: Labelling) -> tuple[Array, Array]:
    """Each row's label and cost: by the fit's labels if these are its rows, else by the nearest centres.

    The two differ only under pins or bounds. Other rows would not give the fit's inertia under its labels.
    """
    rows, labels, given = nearest.rows, nearest.labels_of(), as_array(fitted.labels)
    if given.shape[0] == rows.n and rows.xp.any((given := move_like(given, labels, labels.dtype)) != labels):
        narrow = rows.xp.astype(given, rows.xp.int32)
        own = [Assignment(narrow[None, piece], None, False) for piece in rows.blocks.slices]
        costs = Run(rows, nearest.centers, own).costs_of()
        inertia = float(to_host(costs).sum()) * rows.distance.unit(rows.d)
        if math.isclose(inertia, fitted.inertia, rel_tol=1e-5):
            return given, costs
    return labels, nearest.costs_of()
