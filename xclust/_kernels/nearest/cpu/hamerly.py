"""Nearest centres among hundreds or more, on a CPU, with state that grows only as the rows do.

Each row keeps one bound, on its distance to any centre but its own (Hamerly, "Making k-means even faster",
2010). The centres that moved most would wear it away, so every row is scored against those. Only a row that
the bound then leaves open is scored against all.
"""

from functools import partial

import numpy as np

from xclust._backends import squared_lengths
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.costs.cpu import Points, points_of
from xclust._kernels.nearest.cpu import coding
from xclust._kernels.nearest.cpu.coding import Coded, blank_codes
from xclust._kernels.nearest.cpu.hamerly_kernels import RowBounds, Targets, new_block_scratch, search_blocks
from xclust._kernels.runtime.lanes import byte_sum_bits
from xclust._kernels.runtime.products import ROWS, RUN, VECTORS
from xclust._kernels.runtime.threads import run_ranges
from xclust._kernels.state import Assignment

# Columns. With fewer, bytes are too coarse for the gaps between centres; with more, a product could leave
# int32.
_SUITS_BYTES = range(64, 1 << 16)
MEASURING_COST = 60  # of one float64 distance, in byte products of a row and a centre
_PASS_COST = 40  # of packing and finishing a row, in the same unit
_PILOT_ROWS, _SAMPLED_ROWS = 2 * ROWS, 1024


def suits_bytes(d: int) -> bool:
    return byte_sum_bits() > 0 and d in _SUITS_BYTES


def encoded(points: Points, origin: np.ndarray, scale: float, in_bytes: bool, room: int = 0) -> Coded:
    """The codes of rows; or, given `room` for them and their padding, of centres, whose bytes are signed."""
    n, d = points.x.shape
    coded = blank_codes(room or n, -(-d // (4 if in_bytes else 2)))
    if in_bytes:
        codes, offset = coded.pairs.view(np.uint8), 0 if room else 128
        in_runs, width = byte_sum_bits() == 16, codes.shape[1]
        encode = partial(coding.encode_bytes, points, origin, scale, coded, codes, offset, in_runs)
    else:
        frame, width = (origin[None], np.zeros(1), scale), d
        encode = partial(coding.encode_rows, points, *frame, coded, coded.pairs.view(np.int16))
    run_ranges(lambda start, stop: encode(np.zeros(width), start, stop), n, n * (2 * d + 60))
    return coded


def as_targets(
    centers: np.ndarray, origin: np.ndarray, scale: float, in_bytes: bool, clusters: np.ndarray, rest: float
) -> Targets:
    """The `centers` of these `clusters`, coded for scoring."""
    room = -(-max(1, len(clusters)) // VECTORS) * VECTORS
    coded = encoded(points_of(Block(centers)), origin, scale, in_bytes, room)
    biases = _biases(coded.pairs) if in_bytes else np.empty((0, 0), np.int32)
    return Targets(
        coded, biases, np.pad(clusters, (0, room - len(clusters)), constant_values=-1), in_bytes, rest
    )


def _biases(words: np.ndarray) -> np.ndarray:
    entries = words.view(np.int8)
    if byte_sum_bits() == 32:
        return entries.sum(axis=1, dtype=np.int32, keepdims=True) * np.int32(-128)
    halves = np.add(entries[:, ::2], entries[:, 1::2], dtype=np.int16).reshape(len(words), -1, 2)
    sums = np.add.reduceat(halves, np.arange(0, words.shape[1], RUN), axis=1, dtype=np.int16)
    return np.ascontiguousarray(sums * np.int16(-128)).view(np.int32)[..., 0].copy()  # which may wrap around


class _Replicate:
    """One replicate's centres as last seen, and its rows' costs and bounds."""

    def __init__(self, labels: np.ndarray, centers: np.ndarray) -> None:
        labels[:] = -1
        self.last = centers.copy()
        self.bounds = RowBounds(labels, np.full(len(labels), np.inf), np.zeros(len(labels), np.float32))

    def follow(self, centers: np.ndarray, scale: float) -> np.ndarray:
        """A bound on how far each centre has moved, which is 0 only for one that has not."""
        self.last -= centers
        drift = np.sqrt(squared_lengths(self.last)) * (scale * (1 + 1e-6)) + 1e-30 * self.last.any(axis=1)
        self.last[...] = centers
        return drift

    def cheapest_rest(self, drift: np.ndarray, scale: float) -> float:
        """The drift above which centres are best scored, judged on a sample; -1 to score them all at once."""
        sample = slice(None, None, max(1, len(self.bounds.labels) // _SAMPLED_ROWS))
        labels, costs, lower = (column[sample] for column in self.bounds)
        if labels[0] < 0:
            return -1.0
        # In many dimensions a move is nearly at right angles to most rows, so a tenth of it shows in a
        # distance.
        gaps, own = lower - np.sqrt(costs) * scale, 0.1 * drift[labels]
        rests = np.append(0.0, np.sort(drift)[np.array([2, 4, 6, 7]) * len(drift) // 8])[:, None]
        left_open = np.mean((gaps < rests + own) & (rests + own > 0), axis=1)
        work = np.mean(drift > rests, axis=1) + left_open + _PASS_COST / len(drift)
        return float(rests[work.argmin(), 0]) if work.min() < 0.9 else -1.0


class _Known(dict[int, _Replicate]):
    """The bounds of each replicate that has had a pass."""


class BlockSearch:
    """Screens by products of bytes where that pays, else of int16, and settles what they leave in float64."""

    def __init__(self, points: Points, origin: np.ndarray, scale: float) -> None:
        self.points, self.origin, self.scale = points, origin, scale
        self.in_bytes = suits_bytes(points.x.shape[1])
        self.rows = encoded(points, origin, scale, self.in_bytes)

    def _targets(self, centers: np.ndarray, clusters: np.ndarray, rest: float) -> Targets:
        chosen = centers[clusters] if rest >= 0 else centers
        # A fit's centres have the rows' precision. In their type too, they need no kernels of their own.
        with np.errstate(over="ignore"):
            like_rows = chosen.astype(self.points.x.dtype, copy=False)
        chosen = like_rows if (like_rows == chosen).all() else chosen
        return as_targets(chosen, self.origin, self.scale, self.in_bytes, clusters, rest)

    def assign(self, centers: np.ndarray, active: Active, labels: Assignment) -> None:
        (n, _), known = self.points.x.shape, labels.remembered(_Known, _Known)
        for replicate in active.host.tolist():
            labels.previous[replicate], own = labels.current[replicate], centers[replicate]
            if replicate not in known:
                self._pilot(own)
            state = known.pop(replicate, None) or _Replicate(labels.current[replicate], own)
            drift, listed = state.follow(own, self.scale), np.arange(n)
            if (rest := state.cheapest_rest(drift, self.scale)) >= 0:
                movers = self._targets(own, np.flatnonzero(drift > rest), rest)
                listed, drift = (
                    np.flatnonzero(self._search(own, drift, movers, state.bounds, listed)[0]),
                    0 * drift,
                )
            self._search(own, drift, self._targets(own, np.arange(len(own)), -1.0), state.bounds, listed)
            if labels.may_cache:
                known[replicate] = state

    def _pilot(self, centers: np.ndarray) -> None:
        """Go over to int16 for good if, on a few rows, bytes leave more to measure than they save."""
        n, k = len(self.points.x), len(centers)
        if self.in_bytes and n > 8 * _PILOT_ROWS:
            trial, listed = (
                _Replicate(np.empty(n, np.int32), centers),
                np.arange(_PILOT_ROWS) * n // _PILOT_ROWS,
            )
            targets = self._targets(centers, np.arange(k), -1.0)
            _, measured = self._search(centers, np.zeros(k), targets, trial.bounds, listed)
            if measured * MEASURING_COST > k * len(listed):
                self.in_bytes = False
                self.rows = encoded(self.points, self.origin, self.scale, in_bytes=False)

    def _search(
        self, centers: np.ndarray, drift: np.ndarray, targets: Targets, bounds: RowBounds, listed: np.ndarray
    ) -> tuple[np.ndarray, int]:
        """Which rows are left open, and how many further distances were measured."""
        (n, d), words, count = self.points.x.shape, self.rows.pairs.shape[1], len(targets.clusters)
        is_open, measured = np.zeros(n, dtype=bool), []
        shared = self.points, self.rows, centers, drift, targets, bounds

        def search(start: int, stop: int) -> None:
            scratch = new_block_scratch(words, count, d)
            measured.append(
                search_blocks(*shared, listed[start * ROWS : stop * ROWS], self.scale, is_open, scratch)
            )

        run_ranges(search, -(-len(listed) // ROWS), len(listed) * (count + _PASS_COST) * (words + 8) / 16)
        return is_open, sum(measured)
