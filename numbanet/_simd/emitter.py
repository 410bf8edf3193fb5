"""An instruction builder for traced code, which writes its common instructions straight to text, and each only once.

Formulas that are traced for every register of a tile repeat their addresses and broadcasts. LLVM would merge those,
but making and reading them takes a good part of a kernel's compile time.
"""

import itertools
from collections.abc import Callable, Sequence

from llvmlite import ir

_numbers = itertools.count()


class _Line(ir.Value):
    """An instruction, and the value that it makes."""

    def __init__(self, parent: ir.Block, kind: ir.Type, reference: str, text: str) -> None:
        self.parent, self.type, self._reference, self.text = parent, kind, reference, text

    def get_reference(self) -> str:
        return self._reference

    def set_metadata(self, name: str, node: ir.MDValue) -> None:
        self.text += f", !{name} {node.get_reference()}"

    def __str__(self) -> str:
        return self.text


def _typed(*values: ir.Value) -> str:
    return ", ".join([f"{value.type} {value.get_reference()}" for value in values])


def _aligned(align: int | None) -> str:
    return f", align {align}" if align else ""


def _is_variable(pointer: ir.Value) -> bool:
    """A slot for one value, unlike a local array, is only ever read and written by its own name."""
    return isinstance(pointer, ir.AllocaInstr) and not pointer.operands


def _binary(opcode: str, identity: str | None = None) -> Callable[..., ir.Value]:
    def emit(self: "Emitter", left: ir.Value, right: ir.Value, flags: Sequence[str] = ()) -> ir.Value:
        if right.get_reference() == identity:
            return left
        return self._pure(left.type, f"{' '.join([opcode, *flags])} {_typed(left)}, {right.get_reference()}")

    return emit


class Emitter(ir.IRBuilder):
    def __init__(self, block: ir.Block) -> None:
        super().__init__(block)
        self._known: dict[ir.Block, dict[str, ir.Value]] = {}  # the results of pure instructions, by their text
        self._assigned: dict[tuple[ir.Block, ir.Value], tuple[ir.Value, _Line]] = {}  # a variable's value and its store

    def _append(self, kind: ir.Type, text: str) -> _Line:
        name = f"%t-{next(_numbers)}"
        line = _Line(self._block, kind, name, text if isinstance(kind, ir.VoidType) else f"{name} = {text}")
        self._block.instructions.insert(self._anchor, line)
        self._anchor += 1
        return line

    def _pure(self, kind: ir.Type, text: str) -> ir.Value:
        if self._anchor < len(self._block.instructions):
            return self._append(kind, text)
        known = self._known.setdefault(self._block, {})
        if text not in known:
            known[text] = self._append(kind, text)
        return known[text]

    add, sub, mul = _binary("add", "0"), _binary("sub", "0"), _binary("mul", "1")
    udiv, urem = _binary("udiv", "1"), _binary("urem")
    and_, or_, xor = _binary("and"), _binary("or"), _binary("xor")
    fadd, fsub, fmul = _binary("fadd"), _binary("fsub"), _binary("fmul")

    def gep(self, pointer: ir.Value, indices: Sequence[ir.Value]) -> ir.Value:
        [index] = indices
        if index.get_reference() == "0":
            return pointer
        return self._pure(pointer.type, f"getelementptr {pointer.type.pointee}, {_typed(pointer, index)}")

    def bitcast(self, value: ir.Value, kind: ir.Type) -> ir.Value:
        if isinstance(kind, ir.PointerType):  # only llvmlite tells pointers apart
            return _Line(self._block, kind, value.get_reference(), "")
        return self._pure(kind, f"bitcast {_typed(value)} to {kind}")

    def select(self, condition: ir.Value, chosen: ir.Value, otherwise: ir.Value) -> ir.Value:
        return self._pure(chosen.type, f"select {_typed(condition, chosen, otherwise)}")

    def insert_element(self, vector: ir.Value, value: ir.Value, index: ir.Value) -> ir.Value:
        return self._pure(vector.type, f"insertelement {_typed(vector, value, index)}")

    def shuffle_vector(self, first: ir.Value, second: ir.Value, mask: ir.Value) -> ir.Value:
        kind = ir.VectorType(first.type.element, mask.type.count)
        return self._pure(kind, f"shufflevector {_typed(first, second, mask)}")

    def load(self, pointer: ir.Value, align: int | None = None) -> ir.Value:
        if assigned := self._assigned.get((self._block, pointer)):
            return assigned[0]
        text = f"load {pointer.type.pointee}, {_typed(pointer)}{_aligned(align)}"
        return (self._pure if _is_variable(pointer) else self._append)(pointer.type.pointee, text)

    def store(self, value: ir.Value, pointer: ir.Value, align: int | None = None) -> _Line:
        line = self._append(ir.VoidType(), f"store {_typed(value, pointer)}{_aligned(align)}")
        if _is_variable(pointer):
            if overwritten := self._assigned.get((self._block, pointer)):
                overwritten[1].text = ""
            self._assigned[self._block, pointer] = value, line
        return line

    def call(self, function: ir.Value, operands: Sequence[ir.Value], *rest: object, **options: object) -> ir.Value:
        if rest or options or not isinstance(function, ir.Function):
            return super().call(function, operands, *rest, **options)
        kind = function.function_type.return_type
        return self._append(kind, f"call {kind} {function.get_reference()}({_typed(*operands)})")
