"""The n nearest centres on a GPU: two float16 screens, one for a limit and one for the centres under it."""

from functools import cached_property
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xclust._data.block import Block
from xclust._data.residency import TRIAL_ROWS
from xclust._kernels.costs.cuda import (
    binary_kind,
    point_arguments,
    row_tile,
    same_costs,
    squared_distances,
    two_to,
)
from xclust._kernels.nearest.cuda.halves import (
    Halves,
    add_products,
    encode_centers,
    frame_exponent,
    padded_width,
)
from xclust._kernels.nearest.cuda.search import LAST, TILES_PER_MASK, TensorCoreSearch, next_candidate
from xclust._kernels.runtime.launch import Stride, ceil_div, kernel, power_of_two
from xclust._kernels.runtime.trials import passes_first_use, require_agreement
from xclust._kernels.shortlist import portable
from xclust._kernels.state import Frame

MOST_NEAREST, _CENTERS = 32, 64  # a row's nearest stay in registers; the limit needs twice as many columns


@triton.jit
def _nth_least(values: tensor, nth: tensor) -> tensor:
    columns = tl.arange(0, values.shape[1])[None, :]
    for _ in range(nth - 1):
        first = tl.min(tl.where(values == tl.min(values, 1)[:, None], columns, LAST), 1)
        values = tl.where(columns == first[:, None], float("inf"), values)
    return tl.min(values, 1)


@kernel(
    numbers="x",
    fp64="shift factor centers costs",
    fp16="row_values center_values",
    fp32="row_low row_slack center_low center_slack",
    i64="labels",
    writes="costs labels",
)
def rank_nearest(
    x: tensor, shift: tensor, factor: tensor, d: tensor, n: tensor, centers: tensor, k: tensor,
    row_values: tensor, row_low: tensor, row_slack: tensor,
    center_values: tensor, center_low: tensor, center_slack: tensor,
    exponent: tensor, wanted: tensor, costs: tensor, labels: tensor,
    WIDTH: constexpr, DEPTH: constexpr, ROWS: constexpr, CENTERS: constexpr, SPAN: constexpr, HELD: constexpr,
) -> None:  # fmt: skip
    """The `wanted` nearest centres of ROWS rows."""
    slots = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    rows = tl.minimum(slots, n - 1)
    low, own_values = tl.load(row_low + rows), row_values + rows.to(tl.int64) * WIDTH
    # The columns of a tile have different centres, so their n-th least upper bound bounds the n-th cost.
    minima = tl.full((ROWS, CENTERS), float("inf"), tl.float32)
    for start in range(0, k, CENTERS):
        columns = (start + tl.arange(0, CENTERS)).to(tl.int64)
        scores = low[:, None] + (tl.load(center_low + columns) + tl.load(center_slack + columns))[None, :]
        minima = tl.minimum(
            minima, add_products(scores, own_values, center_values + columns * WIDTH, WIDTH, DEPTH)
        )
    limit = (tl.maximum(_nth_least(minima, wanted), 0) + tl.load(row_slack + rows)) * 1.00001
    limit = tl.where(slots < n, limit, float("-inf"))

    # Places beyond `wanted` cost -1, so that they are never the farthest.
    places = tl.arange(0, HELD)[None, :] + tl.zeros((ROWS, HELD), tl.int32)
    held, holders = tl.where(places < wanted, float("inf"), -1.0).to(tl.float64), LAST + places
    for base in range(0, k, TILES_PER_MASK * CENTERS):
        candidates = tl.zeros((ROWS, CENTERS), tl.int32)
        for tile in range(0, tl.minimum(TILES_PER_MASK, tl.cdiv(k - base, CENTERS))):
            columns = (base + tile * CENTERS + tl.arange(0, CENTERS)).to(tl.int64)
            scores = low[:, None] + tl.load(center_low + columns)[None, :]
            scores = add_products(scores, own_values, center_values + columns * WIDTH, WIDTH, DEPTH)
            candidates |= (scores <= limit[:, None]).to(tl.int32) << tile
        index, candidates = next_candidate(candidates)
        while tl.min(index) < LAST:
            open_rows = tl.where(index < LAST, rows, -1)
            found = squared_distances(x, shift, factor, d, open_rows, centers, base + index, SPAN)
            farthest = tl.max(held, 1)
            last = tl.max(tl.where(held == farthest[:, None], holders, -1), 1)
            # Indices ascend, so a tie keeps the lowest.
            taken = ((index < LAST) & (found < farthest))[:, None] & (holders == last[:, None])
            held, holders = (
                tl.where(taken, found[:, None], held),
                tl.where(taken, (base + index)[:, None], holders),
            )
            index, candidates = next_candidate(candidates)
        way = tl.max(held, 1) * two_to(exponent) * two_to(exponent)
        limit = tl.minimum(limit, (way * 0.50001).to(tl.float32) + 1e-30)

    held = tl.where(places < wanted, held, float("inf"))
    for rank in range(wanted):
        least = tl.min(held, 1)
        label = tl.min(tl.where(held == least[:, None], holders, LAST + HELD), 1)
        tl.store(costs + slots.to(tl.int64) * wanted + rank, least, slots < n)
        tl.store(labels + slots.to(tl.int64) * wanted + rank, label, slots < n)
        held = tl.where(holders == label[:, None], float("inf"), held)


def rank_tile(d: int) -> dict[str, Any]:
    width = padded_width(d)
    shape = {"WIDTH": width, "DEPTH": min(width, 64), "ROWS": 64, "CENTERS": _CENTERS}
    return shape | {"SPAN": min(32, max(4, power_of_two(d))), "HELD": MOST_NEAREST}


class Screened:
    """Holds the float16 copy of the centres. Beyond `MOST_NEAREST`, the portable search serves."""

    def __init__(self, centers: torch.Tensor, frame: Frame, like: torch.Tensor) -> None:
        self.centers, self.frame = centers, frame

    @cached_property
    def _portable(self) -> portable.Screened:
        return portable.Screened(self.centers, self.frame, self.centers)

    @cached_property
    def _halves(self) -> Halves:
        (k, d), first = self.centers.shape, self.centers.new_zeros(1, dtype=torch.int64)
        padded_k, width = Stride(ceil_div(k, _CENTERS) * _CENTERS), Stride(padded_width(d))
        halves, tile = Halves.blank(padded_k, d, self.centers), row_tile(width)
        encode_centers(
            (ceil_div(padded_k, tile["ROWS"]),),
            *(self.centers, Stride(d), k, padded_k, first, self.frame.origin, frame_exponent(self.frame)),
            *(*halves, width, first.int(), 1),
            **tile,
        )
        return halves

    def find(self, block: Block, n: int) -> tuple[torch.Tensor, torch.Tensor]:
        signature = "shortlist", binary_kind(block)
        works = n <= MOST_NEAREST and passes_first_use(signature, lambda: self._try(block.head(TRIAL_ROWS)))
        return (self._find if works else self._portable.find)(block, n)

    def _find(self, block: Block, n: int) -> tuple[torch.Tensor, torch.Tensor]:
        (count, d), rows, new = block.x.shape, TensorCoreSearch(block, self.frame), self.centers.new_empty
        costs, labels, tile = new((count, n)), new((count, n), dtype=torch.int64), rank_tile(d)
        rank_nearest(
            (ceil_div(count, tile["ROWS"]),),
            *(*point_arguments(block), self.centers, len(self.centers), *rows.rows, *self._halves),
            *(rows.frame[1], n, costs, labels),
            **tile,
        )
        return costs, labels

    def _try(self, block: Block) -> None:
        """Try the kernels on a few of the centres and of the rows, as there may be only one of either."""
        few = torch.cat([self.centers[:100], block.points(slice(0, 30))])
        points, trial = block.points(slice(None)), Screened(few, self.frame, few)
        n = min(3, len(few))
        (costs, labels), (expected, _) = trial._find(block, n), trial._portable.find(block, n)
        agrees = same_costs(block, costs, expected) and 0 <= labels.min() <= labels.max() < len(few)
        # Labels may differ in a tie, so their costs are compared.
        agrees = agrees and same_costs(block, (few[labels] - points[:, None]).square().sum(2), expected)
        require_agreement("encode_rows, encode_centers, rank_nearest", agrees)
