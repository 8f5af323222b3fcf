"""A tiny job for each family of CPU kernels, which makes numba compile all of that family."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._inputs.sparse import SparseRows
from xclust._kernels.state import MANY_CENTERS, WIDE, Assignment, Frame, Precision, Rule

_ONE = Active(np.arange(1), np.empty(0))
_PRECISION = Precision(single=True, rows=1 << 13, largest=1.0, smallest=0.1)


def _rows(dtype: Any, n: int = 8, d: int = WIDE) -> Block:
    return Block(np.random.default_rng(0).random((n, d)).astype(dtype))


def _centers(k: int = 2, d: int = WIDE) -> np.ndarray:
    return np.random.default_rng(1).random((1, k, d), np.float32).astype(np.float64)


def _frame(d: int = WIDE) -> Frame:
    return Frame(np.zeros(d), 0.5)


def _labels(block: Block) -> Assignment:
    labels = Assignment.blank(np.empty(0), 1, block.length)
    labels.current[:] = 0
    return labels


def _search(n: int, k: int, widths: tuple[int, ...], dtype: Any) -> None:
    from xclust._kernels.nearest.cpu.search import CpuSearch

    for d in widths:
        block = _rows(dtype, n, d)
        CpuSearch(block, _frame(d)).assign(_centers(k, d), _ONE, _labels(block))


def _costs(dtype: Any) -> None:
    from xclust._kernels.costs.cpu import row_costs

    row_costs(_rows(dtype), _centers(), None, _ONE)


def _sizes(dtype: Any) -> None:
    from xclust._kernels.costs.cpu import segment_sizes

    segment_sizes(_rows(dtype).x, 1)


def _sums(dtype: Any) -> None:
    from xclust._kernels.update.cpu import StripedSums

    block, sums = _rows(dtype), StripedSums(_centers(), _PRECISION, Rule.MEAN)
    sums.move(block, _labels(block), _ONE)
    sums.recenter(_centers(), _ONE, lambda own: own)


def _seeds() -> None:
    from xclust._kernels.seeds.cpu import choose
    from xclust._kernels.seeds.lattice import Lattice, Round

    choose(Lattice(np.eye(4, dtype=np.int16), np.ones(4, np.int64)), np.zeros((1, 1, 1)), [Round(0, 1, 1)])


def _shortlist(dtype: Any) -> None:
    from xclust._kernels.shortlist.cpu import Screened

    for d in (WIDE, 2 * WIDE):  # in int16, and in bytes where the processor multiplies those
        Screened(_centers(d=d)[0], _frame(d), np.empty(0)).find(_rows(dtype, d=d), 1)


def _direct(dtype: Any) -> None:
    from xclust._kernels.shortlist.cpu import find_directly

    find_directly(_centers()[0].astype(dtype), _rows(dtype), 1)


def _sparse() -> None:
    from scipy.sparse import csr_array

    from xclust._kernels.costs.cpu_sparse import adapt, row_costs
    from xclust._kernels.nearest.cpu.sparse import Search
    from xclust._kernels.update.cpu_sparse import Sums

    block = Block(adapt(SparseRows(csr_array(_rows(np.float64).x), np.empty((0, WIDE)))))
    labels, sums = Assignment.blank(np.empty(0), 1, block.length), Sums(_centers(), _PRECISION, Rule.MEAN)
    Search(block, _frame()).assign(_centers(), _ONE, labels)
    sums.move(block, labels, _ONE)
    sums.recenter(_centers(), _ONE, lambda own: own)
    row_costs(block, _centers(), labels.current, _ONE)


def _pairs(shared: bool, dtype: Any) -> None:
    from xclust._kernels.pairs import cpu, cpu_shared
    from xclust._kernels.pairs.points import Magnitudes, OrderedRows, Overlay

    x, sizes = _rows(dtype).x, np.array([4, 4])
    points = OrderedRows.of(x, np.arange(8), sizes, "euclidean", Magnitudes.of(x))
    if shared:
        cpu_shared.reduce_pairs(points, Overlay(np.array([[0], [1]]), sizes, [slice(0, 2)]))
    else:
        cpu.reduce_pairs(points, "")


def _count(first: str, second: str) -> None:
    from xclust._kernels.counts.cpu import count_cells

    count_cells(np.zeros(1, first), np.zeros(1, second), range(1), range(1), "")


def _range(dtype: str) -> None:
    from xclust._kernels.counts.cpu import integer_range

    integer_range(np.zeros(1, dtype))


def _auction() -> None:
    from xclust._kernels.matching.cpu import auctioned_matching

    auctioned_matching(np.arange(2), np.arange(2), np.ones(2), (2, 2))


JOBS: dict[str, Callable[..., None]] = {
    "panels": partial(_search, 8, 2, (WIDE,)),
    "narrow": partial(_search, 1 << 12, 2, (2,)),  # enough rows to be sampled for a common step
    "blocks": partial(_search, 8, MANY_CENTERS, (WIDE, 2 * WIDE)),
    "costs": _costs,
    "sizes": _sizes,
    "sums": _sums,
    "seeds": _seeds,
    "shortlist": _shortlist,
    "direct": _direct,
    "sparse": _sparse,
    "pairs": partial(_pairs, False),
    "shared": partial(_pairs, True),
    "count": _count,
    "range": _range,
    "auction": _auction,
}
