"""What each PTX opcode does, as C on the macros of `machine/machine.h`. An unknown one raises."""

import re
from dataclasses import dataclass
from functools import cached_property

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_WITHOUT_EFFECT = ("fence", "wgmma.fence", "bar.warp")
_PERMUTE_BYTES = """({
    u64 bytes = (u64)R(2).u32 << 32 | R(1).u32; u32 r = 0;
    for (int i = 0; i < 4; i++) {
        int s = R(3).u32 >> 4 * i; s8 byte = bytes >> 8 * (s & 7);
        r |= (u32)(u8)(s & 8 ? byte >> 7 : byte) << 8 * i;
    }
    r; })"""


@dataclass(frozen=True, order=True)
class Opcode:
    """`shape` has each operand's number of registers."""

    name: str
    shape: tuple[int, ...]

    @cached_property
    def words(self):
        return self.name.split(".")

    @cached_property
    def types(self):
        """The C names of its types. Untyped bits are unsigned."""
        named = [word for word in self.words if re.fullmatch(r"([busf]|bf)\d+|pred", word)]
        return [re.sub(r"^b(?=\d)", "u", word).replace("pred", "u8") for word in named] or ["u32"]

    @property
    def type(self):
        return self.types[-1]

    @property
    def bits(self):
        return int(re.sub(r"\D", "", self.type))

    @property
    def operands(self):
        """The destination and three sources."""
        return [f"R({i}).{self.type}" for i in range(4)]

    def in_c(self):
        if self.name.startswith(_WITHOUT_EFFECT):
            return ""
        if self.words[0] in _ON_A_WARP:
            return _ON_A_WARP[self.words[0]](self)
        return f"LANES {{ {_ON_A_LANE.get(self.words[0], _arithmetic)(self)} }}"


def _copy_async(op):
    if "commit_group" in op.words:
        return "w->group++;"
    if "wait_group" in op.words:
        return "wait_copies(w, AT(0, 0).u32);"
    return f"""LANES {{
        int size = R(4).u32, read = R({5 if len(op.shape) > 3 else 4}).u32;
        u8 *from = read ? in_global(w, R(2).u64 + R(3).u64, size) : 0;
        copy_async(w, in_shared(w, R(0).u64 + R(1).u64, size), from, size, read); }}"""


def _warp_product(op):
    if "m16n8k16" not in op.words:
        raise NotImplementedError(op.name)
    return "mma(w, o);"


def _group_product(op):
    if "mma_async" in op.words:
        return f"wgmma(w, o, {2 * op.shape[0]}, {int(op.shape[1] == 4)});"
    return "w->product_group++;" if "commit_group" in op.words else "wait_products(w, AT(0, 0).u32);"


def _move_matrices(op):
    """Each lane gives the address of one row of an 8×8 matrix, and holds two entries of each matrix."""
    loads = op.words[0] == "ldmatrix"
    count = op.shape[0 if loads else 1]
    address, first = (count, 0) if loads else (0, 2)
    row, column = ("l % 4 * 2 + h", "l / 4") if "trans" in op.words else ("l / 4", "l % 4 * 2 + h")
    held, stored = f"((u16 *)&R({first} + i))[h]", f"rows[8 * i + {row}][{column}]"
    return f"""u16 *rows[32];
        for (int l = 0; l < {8 * count}; l++)
            rows[l] = (u16 *)in_shared(w, R({address}).u64 + R({address + 1}).u64, 16);
        ALL for (int i = 0; i < {count}; i++) for (int h = 0; h < 2; h++)
            {f"{held} = {stored}" if loads else f"{stored} = {held}"};"""


def _shuffle(op):
    source = {"bfly": "l ^ s", "idx": "l & m | s & ~m", "up": "l - s < (l & m) ? l : l - s"}[op.words[2]]
    return f"""u32 v[32]; ALL v[l] = R(1).u32;
        LANES {{ int s = R(2).u32 & 31, m = R(3).u32 >> 8 & 31; R(0).u32 = v[{source}]; }}"""


def _reduce(op):
    (result, a, _, _), how = op.operands, op.words[2]
    step = {"min": f"v < {a} ? v : {a}", "max": f"v > {a} ? v : {a}"}.get(how) or f"v {_INFIX[how]} {a}"
    return f"""{op.type} r[32];
        LANES {{ u32 mask = R(2).u32; {op.type} v; int seen = 0; LANES v = seen++ ? {step} : {a}; r[l] = v; }}
        LANES {result} = r[l];"""


def _vote(op):
    if "ballot" not in op.words:
        raise NotImplementedError(op.name)
    return "u32 v = 0; LANES v |= (R(1).u8 & 1u) << l; LANES R(0).u32 = v & R(2).u32;"


def _pointer(op, address, count):
    space = "in_global" if "global" in op.words else "in_shared"
    return (
        f"{op.type} *p = (void *){space}(w, R({address}).u64 + R({address + 1}).u64, {count * op.bits // 8});"
    )


def _widened(kind):
    """A narrow integer fills its register, with its sign."""
    return kind if kind[0] == "f" else "s64"


def _load(op):
    if "param" in op.words:
        return f"R(0).s64 = {op.operands[1]};"
    count = op.shape[0]
    return _pointer(op, count, count) + "".join(f"R({i}).{_widened(op.type)} = p[{i}];" for i in range(count))


def _store(op):
    count = op.shape[1]
    return _pointer(op, 0, count) + "".join(f"p[{i}] = R({2 + i}).{op.type};" for i in range(count))


def _atomic(op):
    returns = op.words[0] == "atom"
    assignment = "+=" if "add" in op.words else {"exch": "="}[op.words[-2]]
    change = f"{op.type} old = *p; *p {assignment} R({2 + returns}).{op.type};"
    return _pointer(op, int(returns), 1) + change + returns * f"{op.operands[0]} = old;"


def _move(op):
    count = max(op.shape)
    part = op.bits // count
    if count == 1:
        return "{} = {};".format(*op.operands)
    if op.shape[0] > 1:
        return f"u64 v = R({count}).u64;" + "".join(
            f"R({i}).u64 = (u{part})(v >> {i * part});" for i in range(count)
        )
    return "R(0).u64 = " + " | ".join(f"(u64)R({i + 1}).u{part} << {i * part}" for i in range(count)) + ";"


def _convert(op):
    if "f16x2" in op.words:
        return "f16 h[2] = {R(2).f32, R(1).f32}; memcpy(&R(0), h, 4);"
    if not set(op.words[1:]) <= {
        *op.types,
        "rzi" if op.types[0][0] in "su" else "rn",
    }:  # as a cast in C rounds
        raise NotImplementedError(op.name)
    value = "(Value){.u32 = R(1).u32 << 16}.f32" if op.type == "bf16" else op.operands[1]
    return f"R(0).{_widened(op.types[0])} = ({op.types[0]}){value};"


def _compare(op):
    (_, a, b, _), how = op.operands, op.words[1]
    if len(op.shape) != 3:
        raise NotImplementedError(op.name)
    with_nan = int(how == "nan" or how[2:] == "u")
    without = {"nan": "0", "num": "1"}.get(how) or f"{a} {_COMPARISONS[how[:2]]} {b}"
    return f"R(0).u8 = {a} != {a} || {b} != {b} ? {with_nan} : {without};"


def _arithmetic(op):
    name, (result, a, b, _) = op.words[0], op.operands
    if "wide" in op.words:
        wide = f"{op.type[0]}{2 * op.bits}"
        return f"R(0).{wide} = ({wide}){a} * {b}" + (f" + R(3).{wide};" if name == "mad" else ";")
    if name == "mul" and "hi" in op.words:
        return f"{result} = (__int128){a} * {b} >> {op.bits};"
    if "f32x2" in op.words:
        result, a, b, c = (f"((f32 *)&R({i}))[h]" for i in range(4))
        value = f"fmaf({a}, {b}, {c})" if name == "fma" else f"{a} {_INFIX[name]} {b}"
        return f"for (int h = 0; h < 2; h++) {result} = {value};"
    value = _formula(op)
    if value is None or {"NaN", "f16x2"} & set(op.words):
        raise NotImplementedError(op.name)
    return f"{result} = nudge({value});" if {"approx", "full"} & set(op.words) else f"{result} = {value};"


def _formula(op):
    name, (_, a, b, c), bits = op.words[0], op.operands, op.bits
    real, suffix = op.type[0] == "f", "f" * (op.type == "f32")
    if name in ("div", "rem") and not real:
        return f"{b} ? {a} {_INFIX[name]} {b} : -1"
    if name in _INFIX:
        return f"{a} {_INFIX[name]} {b}"
    if name in ("min", "max") and real:
        of_two = f"f{name}{suffix}({a}, {b})"
        return f"f{name}f({of_two}, {c})" if len(op.shape) > 3 else of_two
    flushed = f"fpclassify({a}) == FP_SUBNORMAL ? 0 : {a}" if "ftz" in op.words else a
    field = "((1ull << R(4).u8) - 1)"
    return {
        "selp": f"R(3).u8 & 1 ? {a} : {b}",
        "not": f"~{a}",
        "neg": f"-{a}",
        "abs": f"fabs({a})" if real else f"{a} < 0 ? -{a} : {a}",
        "min": f"{a} < {b} ? {a} : {b}",
        "max": f"{a} > {b} ? {a} : {b}",
        "mad": f"{a} * {b} + {c}",
        "fma": f"fma{suffix}({a}, {b}, {c})",
        "rcp": f"1 / {a}",
        "sqrt": f"sqrt{suffix}({flushed})",
        "shl": f"R(2).u32 >= {bits} ? 0 : {a} << R(2).u32",
        "shr": f"(__int128){a} >> (R(2).u32 > 64 ? 64 : R(2).u32)",
        "popc": f"__builtin_popcountll({a})",
        "bfe": f"({op.type})({a} << ({bits} - R(2).u8 - R(3).u8)) >> ({bits} - R(3).u8)",
        "bfi": f"{b} & ~({field} << R(3).u8) | ({a} & {field}) << R(3).u8",
        "prmt": _PERMUTE_BYTES,
    }.get(name)


_ON_A_WARP = {
    "cp": _copy_async,
    "mma": _warp_product,
    "wgmma": _group_product,
    "ldmatrix": _move_matrices,
    "stmatrix": _move_matrices,
    "shfl": _shuffle,
    "redux": _reduce,
    "vote": _vote,
}
_ON_A_LANE = {
    "ld": _load,
    "st": _store,
    "atom": _atomic,
    "red": _atomic,
    "mov": _move,
    "cvt": _convert,
    "setp": _compare,
}
