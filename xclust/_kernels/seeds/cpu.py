"""Greedy k-means++ on a CPU, by int16 products."""

from functools import partial

import numpy as np

from xclust._kernels.runtime.cache import lean_kernel, mark_compiled
from xclust._kernels.runtime.lanes import aligned_zeros
from xclust._kernels.runtime.products import ROWS, VECTORS, block_products
from xclust._kernels.runtime.threads import run_ranges
from xclust._kernels.seeds.lattice import FARTHEST, Lattice, Round, in_groups


@lean_kernel
def _measure(
    blocks: np.ndarray, squares: np.ndarray, candidates: np.ndarray, drawn: np.ndarray, distances: np.ndarray,
    products: np.ndarray, start: int, stop: int,
) -> None:  # fmt: skip
    """From the rows `drawn`, whose codes are `candidates`, to a range of blocks. `products` is scratch."""
    for block in range(start, stop):
        own = squares[block * ROWS : (block + 1) * ROWS]
        for first in range(0, len(drawn), VECTORS):
            block_products(blocks[block], candidates, first, False, products)
            for vector in range(VECTORS):
                found, square = distances[first + vector, block * ROWS :], squares[drawn[first + vector]]
                for row in range(ROWS):
                    found[row] = own[row] + square - 2 * products[vector, row]


@lean_kernel
def _cost_with(distances: np.ndarray, closest: np.ndarray, weights: np.ndarray) -> float:
    total = 0.0  # of whole numbers below 2**53, so the order is free
    for row in range(len(closest)):
        total += min(distances[row], closest[row]) * weights[row]
    return total


@lean_kernel
def _costs_with(
    distances: np.ndarray, closest: np.ndarray, weights: np.ndarray, costs: np.ndarray, start: int, stop: int
) -> None:
    for candidate in range(start, stop):
        costs[candidate] = _cost_with(
            distances[candidate], closest[candidate * len(closest) // len(costs)], weights
        )


@lean_kernel
def _take_best(
    distances: np.ndarray, closest: np.ndarray, weights: np.ndarray, entries: np.ndarray, winners: np.ndarray
) -> None:
    """For each replicate and place, which of the `entries` (replicates, trials * places) wins."""
    for replicate in range(len(closest)):
        own, places = closest[replicate], winners.shape[1]
        for place in range(places):
            least = np.inf
            for entry in entries[replicate, place::places]:
                cost = _cost_with(distances[entry], own, weights)
                if cost < least:
                    least, winners[replicate, place] = cost, entry
            taken = distances[winners[replicate, place]]
            for row in range(len(own)):
                own[row] = min(own[row], taken[row])


@lean_kernel
def _draw(
    closest: np.ndarray, weights: np.ndarray, uniforms: np.ndarray, running: np.ndarray, drawn: np.ndarray
) -> None:
    for replicate in range(len(closest)):
        total = np.int64(0)
        for row in range(len(weights)):
            total += np.int64(closest[replicate, row] * weights[row]) + 1
            running[row] = total
        for index in range(uniforms.shape[1]):
            target, low, high = np.int64(uniforms[replicate, index] * (total - 1)), 0, len(running) - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if running[middle] <= target else (low, middle)
            drawn[replicate * uniforms.shape[1] + index] = low


class _Packed:
    """A lattice in blocks of rows."""

    def __init__(self, lattice: Lattice) -> None:
        (m, d), self.weights = lattice.codes.shape, lattice.weights.astype(np.float64)
        pairs = np.pad(lattice.codes, ((0, 0), (0, 1))) if d % 2 else lattice.codes
        self.words = pairs.astype(np.int16, copy=False).view(np.int32)
        self.blocks = aligned_zeros((-(-m // ROWS), self.words.shape[1], ROWS), np.int32)
        rows, whole = self.blocks.transpose(0, 2, 1), m // ROWS
        rows[:whole] = self.words[: whole * ROWS].reshape(whole, *rows.shape[1:])
        rows[whole:, : m % ROWS] = self.words[whole * ROWS :]
        self.squares = np.zeros(len(rows) * ROWS, np.int32)
        self.squares[:m] = np.einsum("ij,ij->i", lattice.codes, lattice.codes, dtype=np.int32)

    def choose(self, rounds: list[Round], uniforms: np.ndarray) -> tuple[np.ndarray, float]:
        replicates, m = len(uniforms), len(self.weights)
        closest, chosen = np.full((replicates, m), FARTHEST, np.int32), np.empty(uniforms.shape[:2], np.int64)
        distances = np.empty(
            (replicates * max(each.candidates for each in rounds) + VECTORS, len(self.squares)), np.int32
        )
        for each in rounds:
            drawn = np.zeros(-(-replicates * each.candidates // VECTORS) * VECTORS, np.int64)
            _draw(closest, self.weights, each.draws(uniforms).copy(), np.empty(m, np.int64), drawn)
            self._measure(drawn, distances)
            chosen[:, each.first : each.first + each.places] = drawn[self._winners(each, distances, closest)]
        return chosen, float(np.sum(closest[0] * self.weights))

    def _measure(self, drawn: np.ndarray, distances: np.ndarray) -> None:
        shared = self.blocks, self.squares, self.words[drawn], drawn, distances
        work = self.blocks.size * len(drawn) / 16 + distances[: len(drawn)].size / 4
        run_ranges(
            lambda *ends: _measure(*shared, aligned_zeros((VECTORS, ROWS), np.int32), *ends),
            len(self.blocks),
            work,
        )

    def _winners(self, each: Round, distances: np.ndarray, closest: np.ndarray) -> np.ndarray:
        entries = np.arange(len(closest) * each.candidates).reshape(len(closest), -1)
        # Called even for no costs, so that the first seeding compiles every kernel.
        costs = np.empty(entries.size if each.finalists else 0)
        run_ranges(
            partial(_costs_with, distances, closest, self.weights, costs),
            len(costs),
            len(costs) * closest.shape[1] / 2,
        )
        if each.finalists:
            ranked = np.argsort(costs.reshape(entries.shape), axis=1, kind="stable")
            entries = ranked[:, : each.finalists * each.places] + entries[:, :1]
        winners = np.empty((len(closest), each.places), np.int64)

        def take(start: int, stop: int) -> None:
            _take_best(distances, closest[start:stop], self.weights, entries[start:stop], winners[start:stop])

        run_ranges(take, len(closest), entries.size * closest.shape[1] / 2)
        return winners


def choose(lattice: Lattice, uniforms: np.ndarray, rounds: list[Round]) -> tuple[np.ndarray, float]:
    found = in_groups(
        partial(_Packed(lattice).choose, rounds), uniforms, rounds, len(lattice.weights), lattice.codes
    )
    mark_compiled("seeds")
    return found
