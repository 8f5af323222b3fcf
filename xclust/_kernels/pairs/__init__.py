"""One pass over the distances between all rows, with what silhouette, Dunn and pairwise scatter need.

Rows are put in cluster order. Each row then meets the clusters one after another, and keeps only a running
sum and its best finished mean, so the state is O(n) for any number of clusters.
"""

import os
from dataclasses import replace
from itertools import pairwise

import numpy as np

from xclust._backends import Array, hand_back, has_float64, move_like, namespace, to_host, working_float
from xclust._backends import pick as pick
from xclust._backends import row_major as row_major
from xclust._backends import tiles as tiles
from xclust._backends import widest_float as widest_float
from xclust._inputs.lazy import in_memory
from xclust._inputs.sparse import SparseRows
from xclust._kernels.dispatch import chosen_path, implementation, takes_triton, workspace
from xclust._kernels.pairs import portable, portable_shared
from xclust._kernels.pairs.points import Magnitudes, OrderedRows, Overlay, PairTotals
from xclust._kernels.runtime.bill import Bill

_RATE = 4e10 * min(os.cpu_count() or 1, 8)  # of the portable pass, in multiply-adds a second
_PAIR_OVERHEAD = 200  # what a pair costs besides its features, in multiply-adds
_SPARSE_PAIR = 300  # and about what the features of two short texts cost


def reduce_pairs(
    x: Array, codes: Array, sizes: np.ndarray, metric: str, magnitudes: Magnitudes
) -> PairTotals:
    """Reduce the distances between the rows of `x`, whose clusters are `codes`, of these `sizes`, none 0.

    `metric` is euclidean, sqeuclidean, cosine, cityblock or precomputed. Each distance is that of direct
    differences: to 1e-9 for float64 data, else to 1e-5, and exactly 0 between equal rows. The vectors are on
    the device of `x`, or on the host if it lacks float64. A second call gives the same bits.
    """
    x, xp, sparse = _held(x), namespace(x), isinstance(x, SparseRows)
    order = xp.argsort(codes, stable=True)
    points = OrderedRows.of(x, order, sizes, metric, magnitudes)
    totals = portable.reduce_pairs(points) if sparse or metric == "precomputed" else _reduce_dense(points)
    place = xp.argsort(order) if has_float64(x) else np.argsort(to_host(order))
    return totals._replace(own=totals.own[place], nearest=totals.nearest[place])


def _reduce_dense(points: OrderedRows) -> PairTotals:
    x, xp, bill = points.x, namespace(points.x), _bill("pairs", points)
    with chosen_path(x, bill) as path:
        if path == "portable":
            # float32 cannot hold the directions closely enough.
            if points.metric == "cosine" and not has_float64(x):
                points = replace(points, x=to_host(x), order=to_host(points.order))
            return portable.reduce_pairs(points)
        if path == "triton" and xp.isdtype(x.dtype, "unsigned integer") and x.dtype != xp.uint8:
            x = xp.astype(x, working_float(x))  # torch, which launches the kernel, cannot index these
        with workspace(points.order, path) as order, workspace(x, path) as view:
            viewed = replace(points, x=view, order=order)
            totals = implementation(__name__, path).reduce_pairs(viewed, bill.kernels[0])
            return totals._replace(own=hand_back(totals.own, x), nearest=hand_back(totals.nearest, x))


def reduce_shared_pairs(
    x: Array, labellings: list[tuple[Array, np.ndarray]], metric: str, magnitudes: Magnitudes
) -> list[tuple[Array, Array]]:
    """`own` and `nearest` of `reduce_pairs` for each (codes, sizes), from one pass where that pays.

    Rows are put in cell order. The pass visits both halves of the matrix, since the state that a mirror
    image needs would grow as rows times clusters.
    """
    edges = np.cumsum([0, *(len(sizes) for _, sizes in labellings)])
    per_pair = (_SPARSE_PAIR if isinstance(x, SparseRows) else x.shape[1]) + _PAIR_OVERHEAD
    pays = 2 * (per_pair + edges[-1]) < len(labellings) * per_pair and has_float64(x)
    # Triton's pass, on the tensor cores, is many times faster than a portable one in float64.
    if not pays or takes_triton(x):
        return [reduce_pairs(x, codes, sizes, metric, magnitudes)[:2] for codes, sizes in labellings]
    x = _held(x)
    clusters = np.stack([to_host(codes) for codes, _ in labellings], axis=1) + edges[:-1]
    order = np.lexsort(clusters.T[::-1])
    clusters = clusters[order]
    firsts = np.flatnonzero(np.diff(clusters, axis=0, prepend=-1).any(axis=1))
    spans = [slice(*ends) for ends in pairwise(edges.tolist())]
    overlay = Overlay(clusters[firsts], np.concatenate([sizes for _, sizes in labellings]), spans)
    points = OrderedRows.of(x, move_like(order, x), np.diff(firsts, append=len(order)), metric, magnitudes)
    found = _reduce_shared(points, overlay)
    place = move_like(np.argsort(order), x)
    own, nearest = (namespace(x).take(move_like(totals, x), place, axis=1) for totals in found)
    return [(own[index, :], nearest[index, :]) for index in range(len(labellings))]


def _reduce_shared(points: OrderedRows, overlay: Overlay) -> tuple[Array, Array]:
    if isinstance(points.x, SparseRows):
        return portable_shared.reduce_pairs(points, overlay)
    with chosen_path(points.x, _bill("shared", points, visits=2)) as path:
        if path != "numba":
            return portable_shared.reduce_pairs(points, overlay)
        from xclust._kernels.pairs import cpu_shared

        with workspace(points.x, path) as view:
            return cpu_shared.reduce_pairs(replace(points, x=view, order=to_host(points.order)), overlay)


def _held(x: Array) -> Array:
    """Parts as one array, since the pass takes the rows in another order and holds them all."""
    return x if isinstance(x, SparseRows) else in_memory(x)


def _bill(family: str, points: OrderedRows, visits: int = 1) -> Bill:
    n, d = points.shape
    work = visits * n * n * (_PAIR_OVERHEAD + d * (16 if points.metric == "cityblock" else 1)) / 2
    return Bill((f"{family}{32 if points.exact_in_float32 else 64}",), work / _RATE)
