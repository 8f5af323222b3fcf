"""Integer products of 64 rows with 6 vectors, held in registers: the inner loop of large CPU jobs.

A word is an int32 that holds two int16 or four int8 entries. A block of rows is (words, 64), and a vector is
its words in a row.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xclust._kernels.runtime import lanes
from xclust._kernels.runtime.lanes import LANES

ROWS, VECTORS = 64, 6  # with AVX-512, 24 sums and 5 operands fill 29 of the 32 registers
RUN = 16  # words whose products are summed in int16: fewer would allow finer bytes, and be widened more often
_WORDS = ir.VectorType(ir.IntType(32), LANES)
Sums = dict[tuple[int, int], Any]  # for a vector and the first row of a panel, a place for their products


class _Emitter:
    """Writes the code of one product."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.builder, self.features = builder, lanes.features(context)
        self._first, *arrays = values
        self._block, self._vectors, self._out, *self._biases = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args[1:], arrays, strict=True)
        )
        self.words = builder.extract_value(self._block.shape, 0)
        self.index = self.words.type

    def _lanes_at(self, base: Any, offset: int) -> Any:
        return self.builder.bitcast(self.builder.gep(base, [self.index(offset)]), _WORDS.as_pointer())

    def _repeated(self, array: Any, vector: int, column: Any) -> Any:
        b = self.builder
        start = b.mul(b.add(self._first, self.index(vector)), b.extract_value(array.shape, 1))
        return lanes.broadcast(b, b.load(b.gep(b.gep(array.data, [start]), [column])))

    def bias(self, vector: int, run: Any) -> Any:
        return self._repeated(self._biases[0], vector, run)

    def sums(self, panels: range, initial: Callable[[int], Any]) -> Sums:
        return {
            (v, p): cgutils.alloca_once_value(self.builder, initial(v))
            for v in range(VECTORS)
            for p in panels
        }

    def add_words(self, add: Callable[..., Any], sums: Sums, start: Any, stop: Any, rows: Any) -> None:
        """Add a range of words' products to `sums`, whose panels count from the block's row `rows`."""
        b, panels = self.builder, sorted({panel for _, panel in sums})
        with cgutils.for_range(b, stop, start) as loop:
            line = b.gep(self._block.data, [b.add(b.mul(loop.index, self.index(ROWS)), rows)])
            columns = {p: b.load(self._lanes_at(line, p), align=4) for p in panels}
            for v in range(VECTORS):
                repeated = self._repeated(self._vectors, v, loop.index)
                for p in panels:
                    b.store(add(self.features, b, b.load(sums[v, p]), columns[p], repeated), sums[v, p])

    @contextmanager
    def each_group(self, rows: int) -> Iterator[tuple[Any, Callable[[int, int], Any]]]:
        """A loop over groups of so many `rows`: the first of one, and the places of its results."""
        b = self.builder
        with cgutils.for_range(b, self.index(ROWS // rows)) as loop:
            first = b.mul(loop.index, self.index(rows))
            yield first, lambda v, p: self._lanes_at(b.gep(self._out.data, [first]), v * ROWS + p)

    def in_int32(self, add: Callable[..., Any], initial: Callable[[int], Any]) -> None:
        at_once = ROWS if "+avx512bw" in self.features else LANES  # narrower registers hold one panel's sums
        with self.each_group(at_once) as (first, out):
            sums = self.sums(range(0, at_once, LANES), initial)
            self.add_words(add, sums, self.index(0), self.words, first)
            for place, total in sums.items():
                self.builder.store(self.builder.load(total), out(*place), align=4)

    def in_runs(self) -> None:
        b, index = self.builder, self.index
        with self.each_group(LANES) as (first, out):
            for v in range(VECTORS):
                b.store(_WORDS(None), out(v, 0), align=4)
            with cgutils.for_range(b, b.udiv(b.add(self.words, index(RUN - 1)), index(RUN))) as run:
                start = b.mul(run.index, index(RUN))
                stop = b.add(start, index(RUN))
                stop = b.select(b.icmp_signed("<", stop, self.words), stop, self.words)
                sums = self.sums(range(1), lambda v: self.bias(v, run.index))
                self.add_words(lanes.emit_short_byte_products, sums, start, stop, first)
                for place, halves in sums.items():
                    total, ones = b.load(out(*place), align=4), _WORDS([0x10001] * LANES)
                    total = lanes.emit_pair_products(self.features, b, total, b.load(halves), ones)
                    b.store(total, out(*place), align=4)


@intrinsic
def pair_products(typing: Any, first: Any, block: Any, vectors: Any, out: Any) -> Any:
    """`out` (6, 64) gets the products of `block` with the six `vectors` from `first` on, unchecked."""

    def build(*call: Any) -> None:
        _Emitter(*call).in_int32(lanes.emit_pair_products, lambda vector: _WORDS(None))

    return types.none(types.intp, block, vectors, out), build


@intrinsic
def byte_products(typing: Any, first: Any, block: Any, vectors: Any, out: Any, biases: Any) -> Any:
    """As `pair_products`, for unsigned bytes in `block` and signed in `vectors`, from the vectors' `biases`.

    With VNNI a vector has one bias. AVX2 has no sum of bytes into int32, so there a word's two halves are
    summed apart in int16, from two biases for each `RUN`. Those sums may wrap around on the way, and are
    exact if they end within int16. No product of two bytes with two others may leave it.
    """

    def build(*call: Any) -> None:
        code = _Emitter(*call)
        if "+avx512vnni" in code.features:
            code.in_int32(lanes.emit_byte_products, lambda vector: code.bias(vector, code.index(0)))
        elif "+avx2" in code.features:
            code.in_runs()

    return types.none(types.intp, block, vectors, out, biases), build
