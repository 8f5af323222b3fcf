"""Integer products of 64 rows with 6 vectors, held in registers: the inner loop of large CPU jobs.

A word is an int32 that holds two int16 or four int8 entries. A block of rows is (words, 64), and a vector is
its words in a row.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xclust._kernels.runtime import lanes
from xclust._kernels.runtime.lanes import LANES

ROWS, VECTORS = 64, 6  # with AVX-512, 24 sums and 5 operands fill 29 of the 32 registers
_WORDS = ir.VectorType(ir.IntType(32), LANES)


@intrinsic
def block_products(typing: Any, block: Any, vectors: Any, first: Any, in_bytes: Any, out: Any) -> Any:
    """`out` (6, 64) gets the products of `block` with the six `vectors` from `first` on, unchecked.

    `in_bytes`, which needs `lanes.has_byte_products`, takes unsigned bytes in `block` and signed in
    `vectors`.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows, others, results = (
            context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 1, 4)
        )
        words, width = (builder.extract_value(array.shape, axis) for array, axis in ((rows, 0), (others, 1)))
        start = builder.gep(others.data, [builder.mul(values[2], width)])
        features, index = lanes.features(context), words.type

        def lanes_at(base: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(base, [offset]), _WORDS.as_pointer())

        def emit(add_products: Callable[..., Any], panels: range) -> None:
            sums = {
                (v, p): cgutils.alloca_once_value(builder, _WORDS(None))
                for v in range(VECTORS)
                for p in panels
            }
            with cgutils.for_range(builder, words) as loop:
                line = builder.gep(rows.data, [builder.mul(loop.index, index(ROWS))])
                columns = {p: builder.load(lanes_at(line, index(p)), align=4) for p in panels}
                for v in range(VECTORS):
                    word = builder.load(
                        builder.gep(start, [builder.add(builder.mul(width, index(v)), loop.index)])
                    )
                    repeated = lanes.broadcast(builder, word)
                    for p in panels:
                        builder.store(
                            add_products(features, builder, builder.load(sums[v, p]), columns[p], repeated),
                            sums[v, p],
                        )
            for (v, p), total in sums.items():
                builder.store(builder.load(total), lanes_at(results.data, index(v * ROWS + p)), align=4)

        at_once = ROWS if "+avx512bw" in features else LANES  # narrower registers hold the sums of one panel
        with builder.if_else(values[3]) as (of_bytes, of_pairs):
            with of_bytes:
                if "+avx512vnni" in features:
                    emit(lanes.emit_byte_products, range(0, ROWS, LANES))
            with of_pairs:
                for panel in range(0, ROWS, at_once):
                    emit(lanes.emit_pair_products, range(panel, panel + at_once, LANES))

    return types.none(block, vectors, types.intp, types.boolean, out), build
