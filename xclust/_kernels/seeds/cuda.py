"""Greedy k-means++ on a GPU, in two launches a round and with no wait until the end.

The codes are whole numbers, so the tensor cores' float16 products are exact.
"""

from functools import partial
from itertools import pairwise

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xclust._backends import move_like, tiles, to_host
from xclust._data.residency import TRIAL_ROWS
from xclust._kernels.runtime.launch import Stride, ceil_div, kernel
from xclust._kernels.runtime.trials import passes_first_use, require_agreement
from xclust._kernels.seeds import portable
from xclust._kernels.seeds.lattice import FARTHEST, MOST_CANDIDATES, Choice, Lattice, Round, in_groups

_DEPTH = 32
_SLOTS, _NEVER = constexpr(MOST_CANDIDATES), constexpr(1 << 62)
_TRIAL_ROUNDS = [Round(0, 1, 1), Round(1, 1, 3), Round(2, 2, 3, 2)]


@kernel(fp16="codes", i32="squares weights drawn closest distances", i64="costs", writes="distances costs")
def measure_candidates(
    codes: tensor, width: tensor, squares: tensor, weights: tensor, m: tensor, drawn: tensor, count: tensor,
    each: tensor, closest: tensor, distances: tensor, costs: tensor, pooled: tensor,
    ROWS: constexpr, CANDIDATES: constexpr, DEPTH: constexpr,
) -> None:  # fmt: skip
    """Distances from a problem's `count` candidates, `each` for a replicate, to its rows.

    For a pool, it also finds the cost that each candidate leaves.
    """
    groups = tl.cdiv(count, CANDIDATES)
    programs = groups * tl.cdiv(m, ROWS)
    problem, program = (tl.program_id(0) // programs).to(tl.int64), tl.program_id(0) % programs
    codes, squares, weights = codes + problem * m * width, squares + problem * m, weights + problem * m
    drawn, costs = drawn + problem * count, costs + problem * count
    closest, distances = closest + problem * m, distances + problem * count * m
    slots = program % groups * CANDIDATES + tl.arange(0, CANDIDATES)
    rows = program // groups * ROWS + tl.arange(0, ROWS)
    chosen, inside = tl.load(drawn + slots, slots < count, 0), (slots < count)[:, None] & (rows < m)[None, :]
    left = codes + chosen.to(tl.int64)[:, None] * width + tl.arange(0, DEPTH)[None, :]
    right = codes + tl.minimum(rows, m - 1).to(tl.int64)[None, :] * width + tl.arange(0, DEPTH)[:, None]
    products = tl.zeros((CANDIDATES, ROWS), tl.float32)
    for start in range(0, width, DEPTH):
        products = tl.dot(tl.load(left + start), tl.load(right + start), products)
    found = tl.load(squares + chosen)[:, None] + tl.load(squares + rows, rows < m, 0)[None, :]
    found -= 2 * products.to(tl.int32)
    tl.store(distances + slots.to(tl.int64)[:, None] * m + rows[None, :], found, inside)
    if pooled != 0:
        own = tl.load(closest + (slots // each).to(tl.int64)[:, None] * m + rows[None, :], inside, 0)
        terms = tl.minimum(found, own).to(tl.int64) * tl.load(weights + rows, rows < m, 0)[None, :]
        tl.atomic_add(costs + slots, tl.sum(terms, 1), slots < count, sem="relaxed")


@triton.jit
def _cost_with(distances: tensor, closest: tensor, weights: tensor, m: tensor, ROWS: constexpr) -> tensor:
    total = tl.zeros((ROWS,), tl.int64)
    for start in range(0, m, ROWS):
        rows = start + tl.arange(0, ROWS)
        lowered = tl.minimum(tl.load(distances + rows, rows < m, 0), tl.load(closest + rows, rows < m, 0))
        total += lowered.to(tl.int64) * tl.load(weights + rows, rows < m, 0)
    return tl.sum(total)


@triton.jit
def _ranks(costs: tensor, count: tensor) -> tensor:
    """Each candidate's place in a stable sort by cost."""
    slots = tl.arange(0, _SLOTS)
    own, ranks = tl.load(costs + slots, slots < count, _NEVER), tl.zeros((_SLOTS,), tl.int32)
    for other in range(count):
        cost = tl.load(costs + other)
        ranks += ((cost < own) | ((cost == own) & (other < slots))).to(tl.int32)
    return ranks


@triton.jit
def _draw(
    closest: tensor, weights: tensor, m: tensor, running: tensor, uniforms: tensor, ROWS: constexpr
) -> tensor:
    total = tl.zeros((), tl.int64)
    for start in range(0, m, ROWS):
        rows = start + tl.arange(0, ROWS)
        shares = tl.load(closest + rows, rows < m, 0).to(tl.int64) * tl.load(weights + rows, rows < m, 0)
        shares += (rows < m).to(tl.int64)
        tl.store(running + rows, total + tl.cumsum(shares, 0), rows < m)
        total += tl.sum(shares)
    tl.debug_barrier()
    targets = (uniforms * (total - 1).to(tl.float64)).to(tl.int64)
    low, span = tl.zeros((_SLOTS,), tl.int32), m
    while span > 1:  # the first row whose running sum is above the target lies in low + range(span)
        half = span // 2
        low = tl.where(tl.load(running + low + half - 1) <= targets, low + half, low)
        span -= half
    return low


@kernel(
    i32="weights drawn next_drawn closest distances chosen",
    i64="costs next_costs running",
    fp64="uniforms",
    writes="closest running chosen next_drawn next_costs",
)
def take_and_draw(
    weights: tensor, problems: tensor, m: tensor, closest: tensor, distances: tensor, running: tensor,
    chosen: tensor, k: tensor, uniforms: tensor, stride: tensor,
    drawn: tensor, costs: tensor, next_drawn: tensor, next_costs: tensor,
    first: tensor, count: tensor, trials: tensor, finalists: tensor, next_count: tensor, next_trials: tensor,
    ROWS: constexpr,
) -> None:  # fmt: skip
    """One replicate's part of a `Round`, and its draws for the next."""
    replicate, slots = tl.program_id(0).to(tl.int64), tl.arange(0, _SLOTS)
    own = replicate * count * trials
    closest += replicate * m
    weights += replicate % problems * m
    ranks = slots
    if finalists != 0:
        ranks = _ranks(costs + own, count * trials)
    for place in range(count):
        least, winner = tl.full((), _NEVER, tl.int64), own
        for trial in range(tl.where(finalists != 0, finalists, trials)):
            entry = own + tl.sum(tl.where(ranks == trial * count + place, slots, 0))
            cost = _cost_with(distances + entry * m, closest, weights, m, ROWS)
            least, winner = tl.minimum(cost, least), tl.where(cost < least, entry, winner)
        tl.store(chosen + replicate * k + first + place, tl.load(drawn + winner))
        for start in range(0, m, ROWS):
            rows = start + tl.arange(0, ROWS)
            taken = tl.load(distances + winner * m + rows, rows < m)
            tl.store(closest + rows, tl.minimum(taken, tl.load(closest + rows, rows < m)), rows < m)
        tl.debug_barrier()
    wanted = slots < next_count * next_trials
    places = (replicate * k + first + count + slots // next_trials) * stride + slots % next_trials
    found = _draw(closest, weights, m, running + replicate * m, tl.load(uniforms + places, wanted, 0), ROWS)
    tl.store(next_drawn + replicate * next_count * next_trials + slots, found, wanted)
    tl.store(next_costs + replicate * next_count * next_trials + slots, 0, wanted)


def row_tile(m: int) -> dict[str, int]:
    """One program reads all of a replicate's rows, so a large sample gets a large one."""
    return {"ROWS": 512, "num_warps": 4} if m <= 4096 else {"ROWS": 4096, "num_warps": 16}


class _Halves:
    """Each problem's lattice in float16. Replicates share one."""

    def __init__(self, lattice: Lattice, tile: dict[str, int]) -> None:
        codes, self.tile = lattice.codes.flatten(0, -2), tile
        n, d = codes.shape
        self.codes = codes.new_zeros((n, ceil_div(d, _DEPTH) * _DEPTH), dtype=torch.float16)
        self.codes[:, :d] = codes
        parts = (codes[rows].int().square() for rows in tiles(n, d, self.codes))  # `int` may be no copy
        self.squares = torch.cat([part.sum(dim=1, dtype=torch.int32) for part in parts])
        self.weights = move_like(np.atleast_2d(lattice.weights).astype(np.int32), self.codes)

    def choose(self, rounds: list[Round], uniforms: np.ndarray) -> Choice:
        (problems, m), (replicates, k, stride), new = (
            self.weights.shape,
            uniforms.shape,
            self.squares.new_empty,
        )
        rows = self.codes, Stride(self.codes.shape[1]), self.squares, self.weights, m
        most = replicates * max(each.candidates for each in rounds)
        closest, distances, chosen = (
            self.squares.new_full((replicates, m), FARTHEST),
            new((most, m)),
            new((replicates, k)),
        )
        state = (
            self.weights,
            problems,
            m,
            closest,
            distances,
            new((replicates, m), dtype=torch.int64),
            chosen,
            k,
        )
        draws = move_like(uniforms, self.codes), stride
        # Rounds differ in size, so one replicate's next candidates would land on another's present ones.
        now, then = ((new(most), new(most, dtype=torch.int64)) for _ in range(2))
        for each, following in pairwise([Round(0, 0, 1), *rounds, Round(k, 0, 1)]):
            if count := replicates // problems * each.candidates:
                measure_candidates(
                    (problems * ceil_div(count, 64) * ceil_div(m, 64),),
                    *(*rows, now[0], count, each.candidates, closest, distances, now[1], each.finalists),
                    **{"ROWS": 64, "CANDIDATES": 64, "DEPTH": _DEPTH},
                )
            take_and_draw((replicates,), *state, *draws, *now, *then, *each, *following[1:3], **self.tile)
            now, then = then, now
        found = to_host(torch.cat([chosen, (closest.long() * self.weights).sum(1, keepdim=True)], 1))
        return found[:, :-1], found[:, -1].astype(np.float64)


def _choose(lattice: Lattice, uniforms: np.ndarray, rounds: list[Round], tile: dict[str, int]) -> Choice:
    return in_groups(
        partial(_Halves(lattice, tile).choose, rounds),
        uniforms,
        rounds,
        lattice.weights.shape[-1],
        lattice.codes,
    )


def choose(lattice: Lattice, uniforms: np.ndarray, rounds: list[Round]) -> Choice:
    tile = row_tile(lattice.weights.shape[-1])

    def trial() -> None:
        batch = lattice.weights.ndim == 2
        first = (slice(2), slice(TRIAL_ROWS)) if batch else slice(TRIAL_ROWS)
        head = Lattice(*(part[first] for part in lattice))
        job = head, np.random.default_rng(0).random((len(head.weights) if batch else 2, 4, 3)), _TRIAL_ROUNDS
        (found, cost), (expected, expected_cost) = _choose(*job, tile), portable.choose(*job)
        require_agreement(
            "measure_candidates, take_and_draw", (found == expected).all() and (cost == expected_cost).all()
        )

    works = passes_first_use(("seeds", lattice.codes.get_device(), lattice.codes.ndim, tile["ROWS"]), trial)
    return _choose(lattice, uniforms, rounds, tile) if works else portable.choose(lattice, uniforms, rounds)
