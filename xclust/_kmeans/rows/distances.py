"""The distances that k-means can lower, each as a way to read rows and a rule for centres."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from xclust._backends import (
    Array,
    cityblock_distances,
    exact_sqrt,
    namespace,
    ordered_sum,
    pick,
    put,
    tiles,
    to_float64,
)
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._inputs.checks import RowName, check_choice, first_true
from xclust._kernels.costs import costs_on, sparse
from xclust._kernels.costs.portable import cityblock_costs
from xclust._kernels.dispatch import SPARSE_PATHS, KernelPath
from xclust._kernels.nearest import Nearest, new_search
from xclust._kernels.nearest.cityblock import CityblockSearch
from xclust._kernels.seeds.portable import SeedSample, cityblock_sample, euclidean_sample
from xclust._kernels.shortlist import Shortlist, new_shortlist
from xclust._kernels.shortlist.portable import Cityblock
from xclust._kernels.state import Frame, Precision, Rule
from xclust._kernels.update import Update, new_update
from xclust._kernels.update.medians import Medians
from xclust._types import Metric


@dataclass(frozen=True)
class Distance:
    """A multiple of the squared Euclidean distance between the points of two rows.

    It hands out the primitives that serve it. A distance of another kind overrides them, as cityblock does.
    """

    name: Metric
    rule: Rule = Rule.MEAN
    centered: bool = False  # a row's mean is taken off first
    # Centres come from sums, so rows may be in blocks, in batches or on several ranks.
    has_sums: ClassVar[bool] = True
    power: ClassVar[int] = 2  # a cost grows as this power of a length

    @property
    def has_means(self) -> bool:
        """Whether centres are means, perhaps at length 1, and not medians or majorities."""
        return self.has_sums and self.rule != Rule.MAJORITY

    @property
    def keeps_zeros(self) -> bool:
        """Whether it serves sparse rows: their points are sparse too, and their centres are means."""
        return self.has_means and not self.centered

    def unit(self, d: int) -> float:
        """The distance that a primitive's cost of 1 stands for, with `d` columns."""
        return {Rule.MEAN: 1.0, Rule.UNIT_MEAN: 0.5, Rule.MAJORITY: 1 / d}[self.rule]

    def read(self, x: Array, path: KernelPath, name: str, row_name: RowName = "row {}".format) -> Block:
        """The finite rows `x` as points. Raises for a row that has no place under this distance."""
        xp, block = namespace(x), Block(x)

        def refuse(bad: Array, offset: int, fault: str, mend: str) -> None:
            if namespace(bad).any(bad):
                row = row_name(offset + first_true(bad))
                raise ValueError(f"{row} of {name} {fault}, so it has no {self.name} distance; {mend}")

        if self.rule == Rule.MAJORITY:
            for tile in tiles(x.shape[0], x.shape[1], x):
                bad = xp.any((x[tile, :] != 0) & (x[tile, :] != 1), axis=1)
                refuse(bad, tile.start, "has values other than 0 and 1", "make the data binary")
        if self.centered:
            refuse(xp.max(x, axis=1) == xp.min(x, axis=1), 0, "is constant", "drop it or use another metric")
            parts = (block.points(tile) for tile in tiles(x.shape[0], x.shape[1], x))
            means = [ordered_sum(part + 0) / x.shape[1] for part in parts]
            block = replace(block, shift=namespace(means[0]).concat(means))
        if self.rule == Rule.UNIT_MEAN:
            row = to_float64(x[:1, :])
            squares = squared_distances_to(namespace(row).zeros_like(row[0, :]), block, path)
            refuse(squares < 1e-290, 0, "has zero length", "drop it or use another metric")
            block = replace(block, factor=1 / exact_sqrt(squares))
        return block

    def costs(self, points: Array, centers: Array) -> Array:
        """The (n, k) costs between float64 `points` and `centers`, as the primitives count them."""
        return _squared_distances(points, centers)

    def cost_tiles(self, block: Block, centers: Array, path: KernelPath) -> Iterator[tuple[slice, Array]]:
        """Each tile of a block's rows, and its `costs`."""
        if path in SPARSE_PATHS.values():
            return sparse.cost_tiles(costs_on(path).pair_costs, block, centers)
        pieces = tiles(block.x.shape[0], max(centers.shape), centers)
        return ((tile, self.costs(block.points(tile), centers)) for tile in pieces)

    def row_costs(self, path: KernelPath) -> Callable[[Block, Array, Array, Active], Array]:
        return costs_on(path).row_costs

    def new_search(self, path: KernelPath, block: Block, frame: Frame) -> Nearest:
        return new_search(path, block, frame)

    def new_update(
        self, path: KernelPath, head: Callable[[], Block], centers: Array, precision: Precision
    ) -> Update:
        return new_update(path, head, centers, precision, self.rule)

    def new_shortlist(
        self, path: KernelPath, centers: Array, frame: Frame, like: Array, prices: Array = None
    ) -> Shortlist:
        return new_shortlist(path, centers, frame, like, prices)

    def seed_sample(self, points: Array, shares: np.ndarray) -> SeedSample:
        return euclidean_sample(points, shares)


class CityblockDistance(Distance):
    """The sum of absolute differences. Its centres are medians, and it has only the portable path."""

    has_sums = False
    power = 1

    def costs(self, points: Array, centers: Array) -> Array:
        return cityblock_distances(points, centers)

    def row_costs(self, path: KernelPath) -> Callable[[Block, Array, Array, Active], Array]:
        return cityblock_costs

    def new_search(self, path: KernelPath, block: Block, frame: Frame) -> Nearest:
        return CityblockSearch(block)

    def new_update(
        self, path: KernelPath, head: Callable[[], Block], centers: Array, precision: Precision
    ) -> Update:
        return Medians(centers, precision, self.rule)

    def new_shortlist(
        self, path: KernelPath, centers: Array, frame: Frame, like: Array, prices: Array = None
    ) -> Shortlist:
        return Cityblock(centers, prices)

    def seed_sample(self, points: Array, shares: np.ndarray) -> SeedSample:
        return cityblock_sample(points, shares)


_DISTANCES: dict[str, Distance] = {
    distance.name: distance
    for distance in (
        Distance("euclidean"),
        Distance("cosine", Rule.UNIT_MEAN),
        Distance("correlation", Rule.UNIT_MEAN, centered=True),
        CityblockDistance("cityblock"),
        Distance("hamming", Rule.MAJORITY),
    )
}
SPELLINGS = {"l2": "euclidean", "l1": "cityblock", "manhattan": "cityblock"}


def distance_named(metric: str) -> Distance:
    """The distance that callers know as `metric`."""
    return _DISTANCES[SPELLINGS.get(check_choice(metric, "metric", [*_DISTANCES, *SPELLINGS]), metric)]


def squared_distances_to(point: Array, block: Block, path: KernelPath) -> Array:
    """Each row's squared Euclidean distance to one float64 point."""
    only = Active(np.zeros(1, dtype=np.int64), point)
    return costs_on(path).row_costs(block, point[None, None, :], None, only)[0, :]


def _squared_distances(points: Array, centers: Array) -> Array:
    """All pairs by a matrix product, then by direct differences where that cancelled over three digits."""
    xp = namespace(points)
    k, d = centers.shape
    origin = xp.round(xp.mean(centers, axis=0))  # a whole origin keeps whole data exact
    rows, others = points - origin, centers - origin
    squares = xp.sum(rows * rows, axis=1)[:, None] + xp.sum(others * others, axis=1)
    distances = xp.reshape(squares - 2 * (rows @ others.T), (-1,))
    (cancelled,) = xp.nonzero(distances < 1e-3 * xp.reshape(squares, (-1,)))
    for tile in tiles(cancelled.shape[0], d, points):
        pairs = cancelled[tile]
        put(distances, pairs, xp.sum((pick(points, pairs // k) - pick(centers, pairs % k)) ** 2, axis=1))
    return xp.reshape(distances, (-1, k))
