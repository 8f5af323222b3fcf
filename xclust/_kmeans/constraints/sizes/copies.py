"""Fingerprints of rows. Copies want the same clusters, so a search treats them as one row."""

import numpy as np

from xclust._backends import Array, small_tiles, to_float64, to_host
from xclust._inputs.sparse import SparseRows


def fingerprints(x: Array) -> np.ndarray:
    """64 bits for each row: a sum over its columns, to which a zero adds nothing."""
    if isinstance(x, SparseRows):
        sums = np.cumsum(_terms(x.matrix.data, x.matrix.indices))
        return np.diff(np.append(np.uint64(0), sums)[x.matrix.indptr])
    (n, d), prints = x.shape, np.empty(x.shape[0], np.uint64)
    for tile in small_tiles(n, d, x):
        prints[tile] = _terms(to_host(to_float64(x[tile, :])), np.arange(d)).sum(axis=1)
    return prints


def _terms(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    bits = _scrambled((values + 0.0).view(np.uint64))  # adding makes a copy, without negative zeros
    bits *= _scrambled(columns.astype(np.uint64) + 1) | 1
    bits ^= bits >> 32
    return bits


def _scrambled(bits: np.ndarray) -> np.ndarray:
    """In place and one to one, so that round numbers, which differ in a few high bits, differ in all."""
    for odd in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        bits ^= bits >> 32
        bits *= np.uint64(odd)
    bits ^= bits >> 32
    return bits
