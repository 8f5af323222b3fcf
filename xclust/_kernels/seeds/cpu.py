"""Greedy k-means++ on a CPU, by int16 products."""

from functools import partial

import numpy as np

from xclust._kernels.runtime.jit import lean_kernel
from xclust._kernels.runtime.lanes import aligned_zeros
from xclust._kernels.runtime.products import ROWS, VECTORS, pair_products
from xclust._kernels.runtime.threads import run_ranges
from xclust._kernels.seeds.lattice import FARTHEST, Choice, Lattice, Round, in_groups


@lean_kernel
def _measure(
    blocks: np.ndarray, all_squares: np.ndarray, candidates: np.ndarray, drawn: np.ndarray,
    distances: np.ndarray, products: np.ndarray, start: int, stop: int,
) -> None:  # fmt: skip
    """Measure from the rows `drawn`, whose codes are `candidates`, to a range of all the problems' blocks.

    `products` is scratch.
    """
    each = len(drawn) // len(blocks)
    for index in range(start, stop):
        problem, block = divmod(index, blocks.shape[1])
        squares = all_squares[problem]
        own = squares[block * ROWS : (block + 1) * ROWS]
        for first in range(problem * each, (problem + 1) * each, VECTORS):
            pair_products(first, blocks[problem, block], candidates, products)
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
    distances: np.ndarray, closest: np.ndarray, weights: np.ndarray, entries: np.ndarray, costs: np.ndarray,
    start: int, stop: int,
) -> None:  # fmt: skip
    for index in range(start, stop):
        replicate, candidate = divmod(index, entries.shape[1])
        own = closest[replicate], weights[replicate % len(weights)]
        costs[index] = _cost_with(distances[entries[replicate, candidate]], *own)


@lean_kernel
def _take_best(
    distances: np.ndarray, closest: np.ndarray, weights: np.ndarray, entries: np.ndarray, winners: np.ndarray,
    start: int, stop: int,
) -> None:  # fmt: skip
    """For each replicate in a range and each place, which of the `entries` (replicates, candidates) wins."""
    for replicate in range(start, stop):
        own, places = closest[replicate], winners.shape[1]
        for place in range(places):
            least = np.inf
            for entry in entries[replicate, place::places]:
                cost = _cost_with(distances[entry], own, weights[replicate % len(weights)])
                if cost < least:
                    least, winners[replicate, place] = cost, entry
            taken = distances[winners[replicate, place]]
            for row in range(len(own)):
                own[row] = min(own[row], taken[row])


@lean_kernel
def _draw(
    closest: np.ndarray, all_weights: np.ndarray, uniforms: np.ndarray, running: np.ndarray,
    entries: np.ndarray, drawn: np.ndarray,
) -> None:  # fmt: skip
    for replicate in range(len(closest)):
        total, weights = np.int64(0), all_weights[replicate % len(all_weights)]
        for row in range(len(weights)):
            total += np.int64(closest[replicate, row] * weights[row]) + 1
            running[row] = total
        for index in range(uniforms.shape[1]):
            target, low, high = np.int64(uniforms[replicate, index] * (total - 1)), 0, len(running) - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if running[middle] <= target else (low, middle)
            drawn[entries[replicate, index]] = low


@lean_kernel
def _pack(
    codes: np.ndarray, words: np.ndarray, blocks: np.ndarray, squares: np.ndarray, start: int, stop: int
) -> None:
    """Fill a range of all the problems' blocks. `words` is `codes` seen in pairs."""
    for index in range(start, stop):
        problem, block = divmod(index, blocks.shape[1])
        packed = blocks[problem, block]
        for row in range(block * ROWS, min(words.shape[1], (block + 1) * ROWS)):
            values, pairs, square = codes[problem, row], words[problem, row], np.int32(0)
            for column in range(len(values)):
                square = np.int32(square + np.int32(values[column]) * np.int32(values[column]))
            squares[problem, row] = square
            for word in range(len(pairs)):
                packed[word, row - block * ROWS] = pairs[word]


class _Packed:
    """Each problem's lattice in blocks of rows. Replicates share one."""

    def __init__(self, lattice: Lattice) -> None:
        (m, d), self.weights = lattice.codes.shape[-2:], np.atleast_2d(lattice.weights).astype(np.float64)
        codes = lattice.codes.reshape(-1, m, d).astype(np.int16, copy=False)
        codes = np.pad(codes, ((0, 0), (0, 0), (0, 1))) if d % 2 else codes
        self.words, count = codes.view(np.int32), -(-m // ROWS)
        self.blocks = aligned_zeros((len(codes), count, self.words.shape[2], ROWS), np.int32)
        self.squares = np.zeros((len(codes), count * ROWS), np.int32)
        run_ranges(
            partial(_pack, codes, self.words, self.blocks, self.squares), len(codes) * count, codes.size
        )

    def choose(self, rounds: list[Round], uniforms: np.ndarray) -> Choice:
        replicates, (problems, m) = len(uniforms), self.weights.shape
        closest, chosen = np.full((replicates, m), FARTHEST, np.int32), np.empty(uniforms.shape[:2], np.int64)
        most = replicates * max(each.candidates for each in rounds) + problems * VECTORS
        distances = np.empty((most, self.squares.shape[1]), np.int32)
        for each in rounds:
            count = replicates // problems * each.candidates
            drawn = np.zeros((problems, -(-count // VECTORS) * VECTORS), np.int64)
            entries = np.arange(drawn.size).reshape(drawn.shape)[:, :count].reshape(replicates, -1).copy()
            _draw(
                closest,
                self.weights,
                each.draws(uniforms).copy(),
                np.empty(m, np.int64),
                entries,
                drawn.ravel(),
            )
            self._measure(drawn, distances)
            winners = self._winners(each, entries, distances, closest)
            chosen[:, each.first : each.first + each.places] = drawn.ravel()[winners]
        return chosen, np.sum(closest * self.weights, axis=1)

    def _measure(self, drawn: np.ndarray, distances: np.ndarray) -> None:
        candidates = self.words[np.arange(len(drawn))[:, None], drawn].reshape(drawn.size, -1)
        shared = self.blocks, self.squares, candidates, drawn.ravel(), distances
        work = self.blocks.size * drawn.shape[1] / 16 + distances[: drawn.size].size / 4
        run_ranges(
            lambda *ends: _measure(*shared, aligned_zeros((VECTORS, ROWS), np.int32), *ends),
            self.squares.size // ROWS,
            work,
        )

    def _winners(
        self, each: Round, entries: np.ndarray, distances: np.ndarray, closest: np.ndarray
    ) -> np.ndarray:
        shared, m = (distances, closest, self.weights), closest.shape[1]
        # Called even for no costs, so that the first seeding compiles every kernel.
        costs = np.empty(entries.size if each.finalists else 0)
        run_ranges(partial(_costs_with, *shared, entries, costs), len(costs), len(costs) * m / 2)
        if each.finalists:
            ranked = np.argsort(costs.reshape(entries.shape), axis=1, kind="stable")
            entries = ranked[:, : each.finalists * each.places] + entries[:, :1]
        winners = np.empty((len(closest), each.places), np.int64)
        run_ranges(partial(_take_best, *shared, entries, winners), len(closest), entries.size * m / 2)
        return winners


def choose(lattice: Lattice, uniforms: np.ndarray, rounds: list[Round]) -> Choice:
    return in_groups(
        partial(_Packed(lattice).choose, rounds), uniforms, rounds, lattice.weights.shape[-1], lattice.codes
    )
