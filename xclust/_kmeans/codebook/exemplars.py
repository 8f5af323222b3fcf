"""The rows that lie nearest to the centres of their clusters."""

import math
from typing import NamedTuple

import numpy as np

from xclust._backends import Array, as_array, move_like, namespace, pick, to_host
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
        return deliver(least_in_each(*_labels_and_costs(assigner.nearest(centers), fitted), k, n), x)


def memberships(codebook: Codebook, x: Array, fitted: Labelling) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label and cost on the host, as `exemplars` takes them."""
    with codebook.open(x) as (assigner, centers):
        labels, costs = _labels_and_costs(assigner.nearest(centers), fitted)
        return to_host(labels), to_host(costs)


def least_in_each(labels: Array, values: Array, k: int, n: int) -> Array:
    """The (k, n) indices of the least `values` under each label, least first, padded with -1."""
    xp, device, count = namespace(labels), labels.device, labels.shape[0]
    by_value = xp.argsort(values, stable=True)
    order = pick(by_value, xp.argsort(pick(labels, by_value), stable=True))
    edges = xp.searchsorted(pick(labels, order), xp.arange(k + 1, device=device))
    slots = edges[:-1, None] + xp.arange(min(n, count), device=device)
    rows = xp.reshape(pick(order, xp.reshape(xp.clip(slots, max=count - 1), (-1,))), slots.shape)
    found = xp.full((k, n), -1, dtype=rows.dtype, device=device)
    found[:, : slots.shape[1]] = xp.where(slots < edges[1:, None], rows, -1)
    return found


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
