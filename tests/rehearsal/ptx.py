"""Turns a kernel's PTX into the table of instructions that `machine/scheduler.c` executes."""

import ctypes
import re
from typing import NamedTuple

from tests.rehearsal import native
from tests.rehearsal.opcodes import Opcode

PLAIN, WHOLE_WARP, BRANCH, BARRIER, RETURN = range(5)
_KINDS = {"bra": BRANCH, "bar.sync": BARRIER, "barrier": BARRIER, "ret": RETURN}
_KINDS |= dict.fromkeys(
    ("mma", "wgmma", "shfl", "redux", "vote", "ldmatrix", "stmatrix", "bar.warp"), WHOLE_WARP
)
_SPECIAL = ["%tid.x", "%ctaid.x", "%ctaid.y", "%ctaid.z", "%laneid", "%nctaid.x"]
_POISON = 0x7FFDEAD07FFDEAD1  # NaN as any float, and outside every tensor as an index
_SHARED_START = 1024
_handlers = {}


class _Instruction(ctypes.Structure):
    _fields_ = (
        ("run", ctypes.c_void_p),
        ("operands", ctypes.POINTER(ctypes.c_int)),
        *((name, ctypes.c_int) for name in ("kind", "guard", "negated", "line")),
    )


class _Statement(NamedTuple):
    opcode: Opcode
    kind: int
    operands: list[str]
    guard: str | None
    negated: bool
    line: int


def _names(operand):
    """An address is a register and an offset; a vector is its registers."""
    if operand[0] == "[":
        return [*operand[1:-1].replace(" ", "").split("+"), "0"][:2]
    return operand.strip("{}").replace(" ", "").split(",")


def _parse(ptx):
    """The statements of the kernel's body, and the place of each label among them."""
    statements, labels, start = [], {}, ptx.index("\n{")
    body = ptx[start : ptx.index("// -- End function")]
    for line, text in enumerate(body.split("\n"), ptx.count("\n", 0, start) + 1):
        for piece in text.split("//")[0].split(";"):
            piece = piece.lstrip("{} \t").strip()
            if piece.endswith(":"):
                labels[piece[:-1]] = len(statements)
            elif piece and piece[0] != ".":
                negated, guard, name, rest = re.match(r"(?:@(!?)(\S+)\s+)?([\w.:]+)(.*)", piece).groups()
                groups = [_names(operand) for operand in re.findall(r"\{.*?\}|\[.*?\]|[^,\s]+", rest)]
                kind = next((kind for prefix, kind in _KINDS.items() if name.startswith(prefix)), PLAIN)
                operands = [name for group in groups for name in group]
                opcode = Opcode(name, tuple(map(len, groups)))
                statements.append(_Statement(opcode, kind, operands, guard, bool(negated), line))
    return statements, labels


def _compile_handlers(opcodes):
    if new := sorted(opcodes - set(_handlers)):
        functions = (
            f"void h{i}(Warp *w, u32 mask, const int *o) {{ {op.in_c()} }}" for i, op in enumerate(new)
        )
        library = ctypes.CDLL(
            native.build("\n".join(['#include "machine.h"', *functions]), "handlers.so", "-O2")
        )
        _handlers.update({op: ctypes.cast(library[f"h{i}"], ctypes.c_void_p) for i, op in enumerate(new)})


def _first_value(name):
    if name[:2] in ("0f", "0d"):
        return int(name[2:], 16)
    if name[0] in "-0123456789":
        return int(name.rstrip("U"), 0) % 2**64
    return _SHARED_START if name == "global_smem" else _POISON


class Program:
    """Constants and parameters are registers too. `initial` has each register's first value."""

    def __init__(self, ptx):
        self._parameters = re.findall(r"\.param \.[a-z](\d+) .*?(\w+_param_\d+)", ptx)
        self._registers = {
            name: i for i, name in enumerate(_SPECIAL + [name for _, name in self._parameters])
        }
        statements, labels = _parse(ptx)
        _compile_handlers({each.opcode for each in statements if each.kind in (PLAIN, WHOLE_WARP)})
        self.code = (_Instruction * len(statements))(*(self._encode(each, labels) for each in statements))
        self.initial = (ctypes.c_uint64 * len(self._registers))(*map(_first_value, self._registers))

    def _encode(self, statement, labels):
        opcode, kind, names, guard, negated, line = statement
        operands = [labels[names[0]]] if kind == BRANCH else list(map(self._register, names))
        array, guard = (ctypes.c_int * len(operands))(*operands), self._register(guard) if guard else -1
        return _Instruction(_handlers.get(opcode), array, kind, guard, negated, line)

    def _register(self, name):
        if name[0] == "%" and name not in _SPECIAL and not name[-1].isdigit():
            raise NotImplementedError(f"the special register {name}")
        return self._registers.setdefault(name, len(self._registers))

    def bind(self, programs, parameters):
        """Take the width of a launch's grid, and the parameter bytes that Triton's launcher packed."""
        self.initial[self._registers["%nctaid.x"]] = programs
        for i, (bits, name) in enumerate(self._parameters):
            value = ctypes.string_at(parameters[i], int(bits) // 8)
            self.initial[self._registers[name]] = int.from_bytes(value, "little")
