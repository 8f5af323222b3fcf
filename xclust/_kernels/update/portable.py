"""Centres from labels, defined in the Array API."""

from collections.abc import Callable

import numpy as np

from xclust._backends import (
    Array,
    backend_of,
    chunks,
    namespace,
    pick,
    put,
    squared_lengths,
    tile_size,
    to_host,
)
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.state import TINY, Assignment, Precision, Rule


class FloatSums:
    """float64 sums of each cluster's weighted points, weights and weighted rows, kept by moving rows."""

    def __init__(self, centers: Array, precision: Precision, rule: Rule) -> None:
        xp = namespace(centers)
        replicates, k, d = centers.shape
        self.sums = xp.zeros((replicates, k, d + 2), dtype=xp.float64, device=centers.device)
        self.single, self.rule = precision.single, rule
        # A huge row that leaves a sum takes the small rows' digits with it. float64 has 53 bits: a range of
        # 2**24 still leaves a float32 centre its 24, and one of 2**16 costs a float64 centre few that matter.
        self.from_scratch = precision.largest > precision.smallest * 2.0 ** (24 if self.single else 16)
        self.tiny = replicates * k * precision.rows * d <= TINY
        self.from_scratch |= self.tiny
        self._tiny_terms: tuple[Block | None, Array] = None, None

    def move(self, block: Block, labels: Assignment, active: Active) -> None:
        xp = namespace(self.sums)
        _, k, width = self.sums.shape
        new, old = labels.current, labels.previous
        if self.tiny:
            if self._tiny_terms[0] is not block:
                self._tiny_terms = block, self._terms(block, slice(0, new.shape[1]))
            members = new[:, None, :] == xp.arange(k, dtype=new.dtype, device=new.device)[:, None]
            self.sums += xp.astype(members, xp.float64) @ self._tiny_terms[1]
            return
        new, old = self._of(new, active), self._of(old, active)
        if self.from_scratch:
            old = xp.full_like(old, -1)
        (moved,) = xp.nonzero(xp.any(new != old, axis=0))
        if not moved.shape[0]:
            return
        sums = self._of(self.sums, active)
        if backend_of(sums).scatters_floats:
            change, step = _change_by_label, max(k, tile_size(sums) // max(width, 2 * len(active)))
        else:
            change, step = _change_by_product, max(1, tile_size(sums) // max(width, k * len(active)))
        for part in chunks(moved.shape[0], step):
            rows = moved[part]
            ends = xp.take(new, rows, axis=1), xp.take(old, rows, axis=1)
            sums += xp.reshape(change(self._terms(block, rows), *ends, k), sums.shape)
        if sums is not self.sums:
            put(self.sums, active.device, sums)

    @staticmethod
    def _of(array: Array, active: Active) -> Array:
        return array if len(active) == array.shape[0] else pick(array, active.device)

    def _terms(self, block: Block, rows: slice | Array) -> Array:
        xp, points = namespace(self.sums), block.points(rows)
        terms = xp.ones((points.shape[0], self.sums.shape[2]), dtype=xp.float64, device=self.sums.device)
        terms[:, :-2] = points
        if block.weights is not None:
            weights = pick(block.weights, rows)
            terms *= weights[:, None]
            terms[:, -1] = xp.astype(weights > 0, xp.float64)
        return terms

    def recenter(self, centers: Array, active: Active, total: Callable[[Array], Array]) -> np.ndarray:
        xp = namespace(centers)
        sums, old = total(pick(self.sums, active.device)), pick(centers, active.device)
        if self.from_scratch:
            self.sums[...] = 0.0
        filled = sums[:, :, -1:] > 0
        if self.rule == Rule.UNIT_MEAN:
            divisor = xp.sqrt(squared_lengths(sums[:, :, :-2]))[:, :, None]
        else:
            divisor = sums[:, :, -2:-1]
        usable = filled & (divisor > 0)
        new = sums[:, :, :-2] / xp.where(usable, divisor, 1.0)
        if self.rule == Rule.MAJORITY:
            new = xp.astype(new > 0.5, xp.float64)
        elif self.single:
            new = xp.astype(xp.astype(new, xp.float32), xp.float64)
        new = xp.where(usable, new, old)
        put(centers, active.device, new)
        return np.where(to_host(filled[:, :, 0]), to_host(squared_lengths(new - old)), -1.0)


def _change_by_label(terms: Array, new: Array, old: Array, k: int) -> Array:
    """What the (replicates * k) sums gain as rows go from their (replicates, rows) `old` labels to `new`."""
    xp, replicates = namespace(terms), new.shape[0]
    # Each row's (replicate, joined or left) labels; they cancel where it has not moved.
    ends = xp.stack([new.T, old.T], axis=2)
    (entries,) = xp.nonzero(xp.reshape((ends[:, :, :1] != ends[:, :, 1:]) & (ends >= 0), (-1,)))
    pairs = entries // 2
    sources = pairs // replicates
    clusters = (pairs - sources * replicates) * k + pick(xp.reshape(ends, (-1,)), entries)
    signs = 1 - 2 * xp.astype(entries & 1, xp.float64)
    return backend_of(terms).sum_entries(terms, clusters, replicates * k, sources, signs)


def _change_by_product(terms: Array, new: Array, old: Array, k: int) -> Array:
    """The same, by one product in which all replicates share the rows."""
    xp = namespace(terms)
    every = xp.arange(k, dtype=new.dtype, device=new.device)[:, None]
    signs = xp.astype(new[:, None, :] == every, xp.int8) - xp.astype(old[:, None, :] == every, xp.int8)
    return xp.reshape(xp.astype(signs, xp.float64), (-1, terms.shape[0])) @ terms
