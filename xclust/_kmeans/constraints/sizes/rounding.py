"""Whole rows for each cluster, by SciPy's maximum flow."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_flow

from xclust._kmeans.constraints.sizes.market import Limits, Market

_CLOSE = 2.5  # temperatures: the flow is blind to cost, so it first tries the offers with no more slack


def whole_rows(market: Market, temperature: float) -> np.ndarray | None:
    """How many copies take each offer, for sizes that agree with the prices. Most take their best."""
    (rows, clusters, _, _), slack = market.offers, market.slack()[0].copy()
    best = market.firsts(slack == 0)
    slack[best], limits = np.inf, market.limits.at(market.prices)
    for margin in (_CLOSE * temperature, np.inf):
        other = np.flatnonzero(slack < margin)
        moved = _moves(clusters[best], market.copies, rows[other], clusters[other], limits)
        if moved is not None:
            taken = np.zeros(len(slack), np.int32)
            taken[other], taken[best] = moved, market.copies - np.bincount(rows[other], moved, len(best))
            return taken
    return None


def _moves(
    homes: np.ndarray, copies: np.ndarray, rows: np.ndarray, clusters: np.ndarray, limits: Limits
) -> np.ndarray | None:
    """How many copies leave their `homes` for each pair of `rows` and `clusters`, if any way will do."""
    k, n = len(limits.least), len(homes)
    sizes = np.bincount(homes, copies, k).astype(np.int64)
    allowed = np.clip(sizes, *limits)
    # The nodes are the clusters, a pool through which they trade their leeway, the rows, a source and a sink.
    pool, own, source, sink = k, k + 1 + np.arange(n), k + n + 1, k + n + 2
    surplus = np.append(sizes - allowed, (allowed - sizes).sum())
    if not surplus.any():
        return np.zeros(len(rows), np.int32)
    arcs: list[tuple[int | np.ndarray, ...]] = [
        (homes, own, copies),
        (own[rows], clusters, copies[rows]),
        (np.arange(k), pool, limits.most - allowed),
        (pool, np.arange(k), allowed - limits.least),
        (source, np.arange(k + 1), surplus),
        (np.arange(k + 1), sink, -surplus),
    ]
    table = np.hstack([np.broadcast_arrays(*arc) for arc in arcs]).astype(np.int32)
    tails, heads, capacities = table[:, table[2] > 0]
    found = maximum_flow(csr_array((capacities, (tails, heads)), shape=(sink + 1, sink + 1)), source, sink)
    if found.flow_value < surplus[surplus > 0].sum():
        return None
    return csr_array(found.flow)[own[rows], clusters] if len(rows) else np.zeros(0, np.int32)
