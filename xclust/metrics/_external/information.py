"""Scores from entropy and mutual information, in nats.

See Vinh, Epps and Bailey, "Information theoretic measures for clusterings comparison", 2010, and Rosenberg
and Hirschberg, "V-measure", 2007.
"""

import math
import sys
from collections.abc import Callable
from numbers import Real

import numpy as np

from xclust._backends import chunks
from xclust._inputs.checks import check_choice
from xclust.metrics._tables.table import Sizes, Table

_AVERAGES: dict[str, Callable[[float, float], float]] = {
    "arithmetic": lambda a, b: (a + b) / 2,
    "geometric": lambda a, b: math.sqrt(a * b),
    "min": min,
    "max": max,
}
_TAIL = 40  # each tail that the expectation leaves out has probability below exp(-_TAIL)


def entropy(sizes: Sizes, n: int) -> float:
    # log1p keeps the digits of a group that holds nearly every row.
    return math.fsum(sizes.repeats * sizes.values / max(n, 1) * np.log1p((n - sizes.values) / sizes.values))


def _entropies(table: Table) -> tuple[float, float]:
    return entropy(table.class_sizes, table.n), entropy(table.cluster_sizes, table.n)


def _mean_entropy(table: Table, average_method: str) -> float:
    return _AVERAGES[check_choice(average_method, "average_method", _AVERAGES)](*_entropies(table))


def _same_partition(table: Table) -> bool:
    return table.cell_sizes.groups == len(table.classes) == len(table.clusters)


def mutual_information(table: Table) -> float:
    low, high = sorted(_entropies(table))
    if table.cell_sizes.groups == max(table.cells.shape):  # one labelling determines the other
        return low
    joint = entropy(table.cell_sizes, table.n)
    shared = low - (joint - high)
    return min(shared, low) if shared > 4 * sys.float_info.epsilon * joint else 0.0  # else only rounding


def normalized_mutual_information(table: Table, average_method: str = "arithmetic") -> float:
    mean = _mean_entropy(table, average_method)
    if _same_partition(table):
        return 1.0
    return mutual_information(table) / mean if mean else 0.0


def adjusted_mutual_information(table: Table, average_method: str = "arithmetic") -> float:
    mean = _mean_entropy(table, average_method)
    if _same_partition(table):
        return 1.0
    if {1, table.n} & set(table.cells.shape):  # every shuffle of the rows has this same information
        return 0.0
    expected = expected_mutual_information(table.class_sizes, table.cluster_sizes, table.n)
    return (mutual_information(table) - expected) / (mean - expected)


def expected_mutual_information(first: Sizes, second: Sizes, n: int) -> float:
    """The mean over all shuffles of the rows, taken once for each distinct pair of sizes."""
    parts = []
    for rows in chunks(len(first.values), 16):
        for columns in chunks(len(second.values), 32):
            terms = _expected_terms(first.values[rows, None, None], second.values[None, columns, None], n)
            parts.append(float(np.sum(first.repeats[rows, None] * second.repeats[columns] * terms)))
    return math.fsum(parts)


def _expected_terms(a: np.ndarray, b: np.ndarray, n: int) -> np.ndarray:
    """E[c/n log(cn / ab)] for the hypergeometric overlap c of groups of `a` and `b` rows."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    mean = a * b / n
    variance = mean * (1 - np.maximum(a, b) / n)  # of a binomial whose tails are heavier
    reach = _TAIL / 3 + np.sqrt(_TAIL**2 / 9 + 2 * _TAIL * variance)  # Bernstein's inequality
    low = np.maximum(np.maximum(0, a + b - n), np.floor(mean - reach))
    high = np.minimum(np.minimum(a, b), np.ceil(mean + reach))
    steps = low + np.arange(int((high - low).max()) + 1)
    c = np.minimum(steps, high)
    # Ratios of neighbouring probabilities: differences of log-factorials lose half their digits at large n.
    ratios = (a - c + 1) * (b - c + 1) / np.maximum(c * (n - a - b + c), 1)
    ratios[..., 0] = 1
    log_weights = np.where(steps <= high, np.cumsum(np.log(ratios), axis=-1), -np.inf)
    with np.errstate(under="ignore"):
        weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
        # c - mean has expectation 0, and taking it off leaves terms of one sign, which cannot cancel.
        terms = c * np.log(np.maximum(c, 1) / mean) - (c - mean)
        return np.sum(weights * terms, axis=-1) / (n * np.sum(weights, axis=-1))


def homogeneity(table: Table) -> float:
    true, _ = _entropies(table)
    return mutual_information(table) / true if true else 1.0


def completeness(table: Table) -> float:
    _, pred = _entropies(table)
    return mutual_information(table) / pred if pred else 1.0


def v_measure(table: Table, beta: float = 1.0) -> float:
    if not isinstance(beta, Real) or not 0 <= beta < math.inf:
        raise ValueError(f"beta must be a finite number of at least 0, not {beta!r}")
    h, c = homogeneity(table), completeness(table)
    if beta == 0:
        return h
    return min(1.0, float((1 + beta) * h * c / (beta * h + c))) if h and c else 0.0
