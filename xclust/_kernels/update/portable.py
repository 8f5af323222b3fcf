"""Centres from labels, defined in the Array API."""

from collections.abc import Callable
from threading import Lock

from xclust._backends import (
    Array,
    backend_of,
    chunks,
    exact_sqrt,
    namespace,
    on_host,
    pick,
    put,
    squared_lengths,
    sum_of_squares,
    tile_size,
    to_host,
)
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.state import TINY, Assignment, Precision, Rule, Step


class FloatSums:
    """(replicates, k, limbs, d + 2) sums of weighted points, weights and weighted rows, on a `SumGrid`."""

    def __init__(self, centers: Array, precision: Precision, rule: Rule) -> None:
        xp, (replicates, k, d) = namespace(centers), centers.shape
        self.grid, self.single, self.rule = precision.grid(), precision.single, rule
        self.sums = xp.zeros((replicates, k, self.grid.limbs, d + 2), dtype=xp.float64, device=centers.device)
        self._all_terms: tuple[Block | None, Array] = None, None

    def move(self, block: Block, labels: Assignment, active: Active) -> None:
        xp, (_, k, limbs, width), n = namespace(self.sums), self.sums.shape, block.x.shape[0]
        new, old, sums = (active.of(array) for array in (labels.current, labels.previous, self.sums))
        if block.segments:
            for group, tile, rows in block.pieces(active, tile_size(sums) // max(limbs * width, k)):
                terms = xp.reshape(self._terms(block, rows), (group.stop - group.start, -1, limbs * width))
                gains = _signs(new[group, tile], old[group, tile], k) @ terms
                sums[group, ...] += xp.reshape(gains, (-1, k, limbs, width))
        elif n * (k * len(active) + limbs * width) <= (TINY // width if on_host(sums) else tile_size(sums)):
            # Finding the rows that moved costs a CPU a few calls, and a GPU a wait.
            if self._all_terms[0] is not block:
                self._all_terms = block, self._terms(block, slice(0, n))
            sums += xp.reshape(_change_by_product(self._all_terms[1], new, old, k), sums.shape)
        else:
            self._follow_moved(block, new, old, sums)
        if sums is not self.sums:
            put(self.sums, active.device, sums)

    def _follow_moved(self, block: Block, new: Array, old: Array, sums: Array) -> None:
        """Update `sums` from the rows whose label changed. They are exact, so parts may come in any order."""
        xp, backend, (count, k, limbs, width) = namespace(sums), backend_of(sums), sums.shape
        by_label, lock = backend.scatters_floats, Lock()
        change = _change_by_label if by_label else _change_by_product
        (moved,) = xp.nonzero(xp.any(new != old, axis=0) if count > 1 else new[0, :] != old[0, :])
        everyone = moved.shape[0] == new.shape[1]  # as in a first pass, which then needs no gathering

        def add(part: slice) -> None:
            rows = part if everyone else moved[part]
            gain = change(self._terms(block, rows), pick(new.T, rows).T, pick(old.T, rows).T, k)
            with lock:
                sums[...] += xp.reshape(gain, sums.shape)

        step = tile_size(sums) // max(limbs * width, count * (2 if by_label else k))
        step = step // 2 if on_host(sums) else step  # so that a part stays in the cache
        least = count * k if by_label else 1  # rows: with fewer, adding a part's sums would outweigh them
        backend.for_each(add, chunks(moved.shape[0], max(least, step)), block.x.shape[1])

    def _terms(self, block: Block, rows: slice | Array) -> Array:
        xp, points, grid = namespace(self.sums), block.points(rows), self.grid
        rest = xp.empty((points.shape[0], self.sums.shape[3]), dtype=xp.float64, device=points.device)
        rest[:, :-2], rest[:, -2], rest[:, -1] = points, 2.0**grid.top, 0.0
        if block.weights is not None:
            rest *= pick(block.weights, rows)[:, None]
        rest *= 2.0**grid.exponent
        rest[:, -1] = 1.0 if block.weights is None else xp.astype(pick(block.weights, rows) > 0, xp.float64)
        limbs = [xp.round(rest)]
        for _ in range(1, grid.limbs):
            rest = (rest - limbs[-1]) * 2.0**grid.bits
            limbs.append(xp.round(rest))
        return xp.concat(limbs, axis=1) if grid.limbs > 1 else limbs[0]

    def recenter(self, centers: Array, active: Active, total: Callable[[Array], Array]) -> Step:
        xp, limbs, old = namespace(centers), total(active.of(self.sums)), active.of(centers)
        sums = limbs[:, :, -1, :]
        for limb in reversed(range(self.grid.limbs - 1)):
            sums = sums * 2.0**-self.grid.bits + limbs[:, :, limb, :]
        if self.rule == Rule.UNIT_MEAN:
            divisor = exact_sqrt(sum_of_squares(sums[:, :, :-2] + 0))[:, :, None]
        else:
            divisor = sums[:, :, -2:-1] * 2.0**-self.grid.top
        usable = divisor > 0
        new = sums[:, :, :-2] / xp.where(usable, divisor, 1.0)
        if self.rule == Rule.MAJORITY:
            new = xp.astype(new > 0.5, xp.float64)
        elif self.single:
            new = xp.astype(xp.astype(new, xp.float32), xp.float64)
        new = xp.where(usable, new, old)
        shifts = xp.where(sums[:, :, -1] > 0, squared_lengths(new - old), -1.0)
        put(centers, active.device, new)
        return Step(lambda: to_host(shifts))


def _change_by_label(terms: Array, new: Array, old: Array, k: int) -> Array:
    """The (replicates * k) sums' gain as rows go from their (replicates, rows) `old` labels to `new`."""
    xp, replicates = namespace(terms), new.shape[0]
    if replicates == 1 and on_host(terms):  # two plain sums are quicker than listing their entries
        gain = backend_of(terms).sum_by_label(terms, new[0, :], k)
        if xp.max(old) >= 0:
            gain -= backend_of(terms).sum_by_label(terms, old[0, :] + 1, k + 1)[1:, :]
        return gain
    ends = xp.stack([new.T, old.T], axis=2)  # for each row and replicate, the cluster joined and the one left
    if replicates == 1:
        # All these rows have moved, so there is no list to make and wait for. A label of -1 gets the sign 0.
        ends = xp.reshape(ends, (-1,))
        labelled = ends >= 0
        clusters, signs = xp.where(labelled, ends, 0), xp.astype(labelled, xp.float64)
        signs[1::2] *= -1
        sources = xp.arange(ends.shape[0], device=terms.device) >> 1
    else:
        (entries,) = xp.nonzero(xp.reshape((ends[:, :, :1] != ends[:, :, 1:]) & (ends >= 0), (-1,)))
        pairs = entries // 2
        sources = pairs // replicates
        clusters = (pairs - sources * replicates) * k + pick(xp.reshape(ends, (-1,)), entries)
        signs = 1 - 2 * xp.astype(entries & 1, xp.float64)
    return backend_of(terms).sum_entries(terms, clusters, replicates * k, sources, signs)


def _change_by_product(terms: Array, new: Array, old: Array, k: int) -> Array:
    """The sums' gain, by one product in which all replicates share the rows."""
    return namespace(terms).reshape(_signs(new, old, k), (-1, terms.shape[0])) @ terms


def _signs(new: Array, old: Array, k: int) -> Array:
    """(replicates, k, rows): 1 where a row joins a cluster, and -1 where it leaves one."""
    xp = namespace(new)
    every = xp.arange(k, dtype=new.dtype, device=new.device)[:, None]
    signs = xp.astype(new[:, None, :] == every, xp.int8) - xp.astype(old[:, None, :] == every, xp.int8)
    return xp.astype(signs, xp.float64)
