"""The n nearest centres on a CPU. Rows are encoded a stretch at a time, so they need no working copy."""

import numpy as np

from xclust._backends import chunks
from xclust._data.block import Block
from xclust._kernels.costs.cpu import adapt, points_of
from xclust._kernels.nearest.cpu.hamerly import MEASURING_COST, as_targets, encoded, suits_bytes
from xclust._kernels.nearest.cpu.hamerly_kernels import Targets, new_block_scratch
from xclust._kernels.runtime.products import ROWS
from xclust._kernels.runtime.threads import run_ranges
from xclust._kernels.shortlist.cpu_heaps import shortlist_blocks, shortlist_directly
from xclust._kernels.state import HEADROOM, Frame

_STRETCH = 1 << 17  # entries: fewer would mean more calls, and more would leave the second cache


class Screened:
    """Screens by products of bytes until those leave too much to measure, and then of int16."""

    def __init__(
        self, centers: np.ndarray, frame: Frame, like: np.ndarray, prices: np.ndarray | None = None
    ) -> None:
        self.prices = np.zeros(len(centers)) if prices is None else prices
        self.centers, self.frame = centers, (np.array(frame.origin), frame.scale * HEADROOM)
        self.targets = self._targets(suits_bytes(centers.shape[1]))

    def _targets(self, in_bytes: bool) -> Targets:
        k, scale = len(self.centers), self.frame[1]
        targets = as_targets(self.centers, *self.frame, in_bytes, np.arange(k), -1.0)
        targets.coded.low[:k] += self.prices * scale * scale / 2
        return targets

    def find(self, block: Block, n: int) -> tuple[np.ndarray, np.ndarray]:
        (count, d), k = block.x.shape, len(self.centers)
        costs, labels = np.empty((count, n)), np.empty((count, n), np.int64)

        def search(start: int, stop: int) -> None:
            first, scratch = start * ROWS, None
            for stretch in chunks(min(count, stop * ROWS) - first, max(1, _STRETCH // (d * ROWS)) * ROWS):
                rows, targets = slice(first + stretch.start, first + stretch.stop), self.targets
                points, words = points_of(block.part(rows)), targets.coded.pairs.shape[1]
                if scratch is None or len(scratch.block) != words:
                    scratch = new_block_scratch(words, len(targets.clusters), d)
                coded, listed = encoded(points, *self.frame, targets.in_bytes), np.arange(len(points.x))
                job = points, coded, listed, self.centers, self.prices, targets, self.frame[1]
                measured = shortlist_blocks(*job, costs[rows], labels[rows], scratch)
                if self.targets.in_bytes and measured * MEASURING_COST > k * max(ROWS, len(listed)):
                    self.targets = self._targets(in_bytes=False)

        run_ranges(search, -(-count // ROWS), count * (k * (d + 32) / 64 + n * (d + 100)))
        return costs, labels


def find_directly(centers: np.ndarray, block: Block, n: int) -> tuple[np.ndarray, np.ndarray, float]:
    """As `Shortlist.find`, from the caller's own centres; and the sum of all costs, which shows a bad one."""
    points = np.array(block.points(slice(None)), order="C")
    own, (count, d), found = points_of(Block(adapt(centers))), points.shape, {}
    with np.errstate(over="ignore"):  # such a row is measured against every centre
        rounded = points.astype(own.x.dtype)

    def search(start: int, stop: int) -> None:
        costs, labels = np.empty((count, n)), np.empty((count, n), np.int64)
        total = shortlist_directly(own, points, rounded, costs, labels, np.empty(d), start, stop)
        found[start] = costs, labels, total

    run_ranges(search, len(centers), count * centers.size / 4)
    if len(found) == 1:
        return found[0]
    all_costs, all_labels, totals = zip(*(found[start] for start in sorted(found)), strict=True)
    costs, labels = np.concatenate(all_costs, axis=1), np.concatenate(all_labels, axis=1)
    order = np.arange(count)[:, None], costs.argsort(axis=1, kind="stable")[:, :n]
    return costs[order], labels[order], sum(totals)
