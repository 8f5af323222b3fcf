"""Vectors of 16 lanes as numba values. LLVM maps each to the registers that the processor has.

numba vectorises simple loops by itself, but cannot keep a block of accumulators in registers.
"""

import ctypes
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

LANES = 16
_I16, _I32, _I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes[{dtype}]")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


FLOATS, DOUBLES, INTS = Lanes(types.float32), Lanes(types.float64), Lanes(types.int32)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array of a 4-byte type whose vectors do not straddle cache lines."""
    room = np.zeros(math.prod(shape) + LANES, dtype)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(room.data)) // 4 % LANES
    return room[start : start - LANES].reshape(shape)


def features(context: Any) -> list[str]:
    return list(context.codegen().magic_tuple()[2].split(","))


def processor() -> tuple[str, ...]:
    """The platform, model and features that kernels are compiled for."""
    return tuple(cpu_target.target_context.codegen().magic_tuple())


def _call(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values, **options)


def _shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(order)), list(order)))


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(
        builder.gep(data, [offset]), context.get_value_type(Lanes(array_type.dtype)).as_pointer()
    )


def broadcast(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(value.type, LANES), None), value, _I32(0))
    return _shuffle(builder, single, single, [0] * LANES)


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """The lanes from flat `offset` of a contiguous array, unchecked."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return Lanes(array.dtype)(array, types.intp), build


@intrinsic
def store(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return types.none(array, types.intp, Lanes(array.dtype)), build


@intrinsic
def repeat(typing: Any, array: Any, offset: Any) -> Any:
    """The element at flat `offset` of a contiguous array, in every lane."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return broadcast(builder, builder.load(builder.gep(data, [values[1]])))

    return Lanes(array.dtype)(array, types.intp), build


def _operation(signature: Any, build: Callable[..., Any]) -> Any:
    """An intrinsic whose code is `build(builder, *operands)`."""

    def define(*operands: Any) -> Any:
        return signature, lambda context, builder, _, values: build(builder, *values)

    # numba reads the number of operands from the function's parameters.
    by_count = {
        1: lambda typing, a: define(),
        2: lambda typing, a, b: define(),
        3: lambda typing, a, b, c: define(),
        4: lambda typing, a, b, c, d: define(),
    }
    return intrinsic(by_count[len(signature.args)])


def _where_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


floats = _operation(FLOATS(types.float32), broadcast)
ints = _operation(INTS(types.int32), broadcast)
to_floats = _operation(
    FLOATS(INTS), lambda builder, a: builder.sitofp(a, ir.VectorType(ir.FloatType(), LANES))
)
bits_as_floats = _operation(
    FLOATS(INTS), lambda builder, a: builder.bitcast(a, ir.VectorType(ir.FloatType(), LANES))
)
bits_as_ints = _operation(INTS(FLOATS), lambda builder, a: builder.bitcast(a, ir.VectorType(_I32, LANES)))
negate_pairs = _operation(
    INTS(INTS),
    lambda builder, a: builder.bitcast(
        builder.neg(builder.bitcast(a, ir.VectorType(_I16, 2 * LANES))), a.type
    ),
)
add = _operation(FLOATS(FLOATS, FLOATS), lambda builder, a, b: builder.fadd(a, b))
add_ints = _operation(INTS(INTS, INTS), lambda builder, a, b: builder.add(a, b))
subtract = _operation(FLOATS(FLOATS, FLOATS), lambda builder, a, b: builder.fsub(a, b))
multiply = _operation(FLOATS(FLOATS, FLOATS), lambda builder, a, b: builder.fmul(a, b))
multiply_add = _operation(
    FLOATS(FLOATS, FLOATS, FLOATS),
    lambda builder, a, b, c: _call(builder, "llvm.fmuladd.v16f32", a.type, a, b, c),
)
multiply_add_doubles = _operation(
    DOUBLES(DOUBLES, DOUBLES, DOUBLES),
    lambda builder, a, b, c: _call(builder, "llvm.fmuladd.v16f64", a.type, a, b, c),
)
square_root = _operation(FLOATS(FLOATS), lambda builder, a: _call(builder, "llvm.sqrt.v16f32", a.type, a))
maximum = _operation(FLOATS(FLOATS, FLOATS), lambda builder, a, b: _where_less(builder, b, a, a, b))
# Not for NaN. LLVM keeps this one instruction, where it may turn a select into a blend or a masked store.
minimum = _operation(
    FLOATS(FLOATS, FLOATS),
    lambda builder, a, b: _call(builder, "llvm.minnum.v16f32", a.type, a, b, fastmath=("nnan", "nsz")),
)
floats_where_less = _operation(FLOATS(FLOATS, FLOATS, FLOATS, FLOATS), _where_less)
ints_where_less = _operation(INTS(FLOATS, FLOATS, INTS, INTS), _where_less)
total = _operation(
    types.int32(INTS), lambda builder, a: _call(builder, "llvm.vector.reduce.add.v16i32", _I32, a)
)
# A mask has one bit for each lane.
mask_at_most = _operation(
    types.int64(FLOATS, FLOATS),
    lambda builder, a, b: builder.zext(builder.bitcast(builder.fcmp_ordered("<=", a, b), _I16), _I64),
)
count_lanes = _operation(types.int64(types.int64), lambda builder, mask: builder.ctpop(mask))
mask_different = _operation(
    types.int64(INTS, INTS),
    lambda builder, a, b: builder.zext(builder.bitcast(builder.icmp_signed("!=", a, b), _I16), _I64),
)
# `** 2` would have numba compile its general power first.
squared = _operation(types.float64(types.float64), lambda builder, a: builder.fmul(a, a))
first_lane = _operation(types.int64(types.int64), lambda builder, mask: builder.cttz(mask, cgutils.true_bit))


@intrinsic
def have_wide_registers(typing: Any) -> Any:
    """Whether one register holds all the lanes: a constant to the compiler."""
    return types.boolean(), lambda context, *_: ir.IntType(1)("+avx512bw" in features(context))


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start bringing the element at flat `offset` of a contiguous array into the cache."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        address = builder.bitcast(address, cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.none(array, types.intp), build


def _dot_instruction(builder: Any, name: str, entry: Any, sums: Any, a: Any, b: Any) -> Any:
    """A VNNI instruction, whose operands LLVM has typed by their entries since version 22."""
    typed = llvmlite.binding.llvm_version_info >= (22,)
    operands = ir.VectorType(entry, 32 * LANES // entry.width) if typed else sums.type
    return _call(
        builder,
        f"llvm.x86.avx512.{name}.512",
        sums.type,
        sums,
        *(builder.bitcast(v, operands) for v in (a, b)),
    )


def emit_byte_products(available: list[str], builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """`sums` plus, in each lane, the dot product of four unsigned bytes of `a` and signed ones of `b`."""
    return _dot_instruction(builder, "vpdpbusd", ir.IntType(8), sums, a, b)


def emit_short_byte_products(available: list[str], builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """The same with AVX2, where each half of a lane is an int16 that takes two of the four products."""
    entries = [builder.bitcast(value, ir.VectorType(ir.IntType(8), 4 * LANES)) for value in (a, b)]
    halves = []
    for half in (range(2 * LANES), range(2 * LANES, 4 * LANES)):
        operands = [_shuffle(builder, each, each, half) for each in entries]
        halves.append(_call(builder, "llvm.x86.avx2.pmadd.ub.sw", ir.VectorType(_I16, LANES), *operands))
    products = _shuffle(builder, halves[0], halves[1], range(2 * LANES))
    return builder.bitcast(builder.add(builder.bitcast(sums, products.type), products), sums.type)


def emit_pair_products(available: list[str], builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """`sums` plus, in each lane, the dot product of the two int16 pairs that `a` and `b` hold there."""
    if "+avx512vnni" in available:
        return _dot_instruction(builder, "vpdpwssd", _I16, sums, a, b)
    pairs = [builder.bitcast(value, ir.VectorType(_I16, 2 * LANES)) for value in (a, b)]
    if "+avx512bw" in available:
        return builder.add(sums, _call(builder, "llvm.x86.avx512.pmaddw.d.512", sums.type, *pairs))
    if "+avx2" in available:
        halves = []
        for half in (range(LANES), range(LANES, 2 * LANES)):
            operands = [_shuffle(builder, pair, pair, half) for pair in pairs]
            halves.append(
                _call(builder, "llvm.x86.avx2.pmadd.wd", ir.VectorType(_I32, LANES // 2), *operands)
            )
        return builder.add(sums, _shuffle(builder, halves[0], halves[1], range(LANES)))
    products = builder.mul(*(builder.sext(pair, ir.VectorType(_I32, 2 * LANES)) for pair in pairs))
    even, odd = (_shuffle(builder, products, products, range(start, 2 * LANES, 2)) for start in (0, 1))
    return builder.add(sums, builder.add(even, odd))


@intrinsic
def add_pair_products(typing: Any, sums: Any, a: Any, b: Any) -> Any:
    return INTS(INTS, INTS, INTS), lambda context, builder, _, values: emit_pair_products(
        features(context), builder, *values
    )


@cache
def byte_sum_bits() -> int:
    """The width in which kernels sum products of bytes: 32 with AVX-512 VNNI, 16 with AVX2, or else 0."""
    available = features(cpu_target.target_context)
    if "+avx512bw" in available:  # whose int16 products are already as wide as AVX2's bytes
        return 32 * ("+avx512vnni" in available)
    return 16 * ("+avx2" in available)
