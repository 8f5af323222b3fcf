"""The heaviest matching in a sparse bipartite graph, as a least-cost flow.

SciPy's sparse assignment solver spends time in proportion to the columns on every row, which is minutes at
10**5 of each. Here one search for shortest paths and one maximum flow place many rows at once: the
primal-dual method (Ahuja, Magnanti and Orlin, Network Flows, 9.8).
"""

import itertools
import math

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, dijkstra, maximum_flow

_COST_BITS = 49  # whole costs of this size add up exactly in float64, so a tight arc is exactly tight


def heaviest_matching(
    rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """A mask of the edges, given by their ends and positive weights, that form the heaviest matching."""
    if shape[0] > shape[1]:
        return heaviest_matching(columns, rows, weights, (shape[1], shape[0]))
    # Each row supplies one unit and each column takes one. Those left unmatched trade with a hub at no cost.
    height, width = shape
    hub = height + width
    tails = np.concatenate([rows, np.arange(height), np.full(width, hub)], dtype=np.int32)
    heads = np.concatenate([height + columns, np.full(height, hub), np.arange(height, hub)], dtype=np.int32)
    costs = np.zeros(len(tails))
    costs[: len(rows)] = -np.round(np.ldexp(weights, _COST_BITS - math.frexp(weights.max())[1]))
    excess = np.repeat(np.array([1, -1, width - height], np.int32), [height, width, 1])
    potentials = np.zeros(hub + 1)
    np.maximum.at(potentials, tails, -costs)
    used = np.zeros(len(tails), bool)
    # Searching from each end in turn takes about a tenth as many rounds as from one.
    directions = itertools.cycle([1, -1])
    while excess.any():
        direction = next(directions)
        # An arc in use has no slack, and may also be followed backwards.
        slack = np.concatenate(
            [costs + potentials[tails] - potentials[heads], np.zeros(np.count_nonzero(used))]
        )
        arcs = np.concatenate([tails, heads[used]]), np.concatenate([heads, tails[used]])
        graph = csr_array((slack, arcs[::direction]), shape=(hub + 1, hub + 1))
        distances = dijkstra(graph, indices=np.flatnonzero(direction * excess > 0), min_only=True)
        potentials += direction * (distances - distances[hub])
        tight = np.flatnonzero(costs + potentials[tails] == potentials[heads])
        starts, ends = np.where(used[tight], [heads[tight], tails[tight]], [tails[tight], heads[tight]])
        moved = _carry_most(starts, ends, excess)
        used[tight[moved]] ^= True
        np.add.at(excess, ends[moved], 1)
        np.subtract.at(excess, starts[moved], 1)
    return used[: len(rows)]


def _carry_most(starts: np.ndarray, ends: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """A mask of the arcs, one unit each, that carry the most from nodes with excess to those that lack it."""
    source, sink = len(excess), len(excess) + 1
    givers, takers = np.flatnonzero(excess > 0), np.flatnonzero(excess < 0)
    tails = np.concatenate([starts, np.full(len(givers), source), takers], dtype=np.int32)
    heads = np.concatenate([ends, givers, np.full(len(takers), sink)], dtype=np.int32)
    capacities = np.concatenate([np.ones(len(starts), np.int32), excess[givers], -excess[takers]])
    network = csr_array((capacities, (tails, heads)), shape=(sink + 1, sink + 1))
    # Few nodes lie between the two ends, and the solver would search all the others many times over.
    between = np.intersect1d(
        breadth_first_order(network, source, return_predecessors=False),
        breadth_first_order(network.T, sink, return_predecessors=False),
        assume_unique=True,
    )
    place = np.full(sink + 1, -1)
    place[between] = np.arange(len(between))
    moved = (place[starts] >= 0) & (place[ends] >= 0)
    if moved.any():
        flow = maximum_flow(network[between][:, between], place[source], place[sink]).flow
        moved[moved] = (
            csr_array(flow)[place[starts[moved]], place[ends[moved]]] > 0
        )  # older SciPy gives a matrix
    return moved
