"""Run-time loops, branches and variables for traced code, whose own `for` and `if` act at compile time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from .numba_types import stack_slot
from .values import BOOL, INT64, Pointer, Value, as_value, builder, call_intrinsic


class Variable:
    """A value that changes across run-time loops and branches: read and assign `.value`."""

    def __init__(self, initial: Any) -> None:
        self._like = initial if isinstance(initial, Value | Pointer) else as_value(initial)
        self._slot = stack_slot(self._like.llvm.type)
        self.value = self._like

    @property
    def value(self) -> Any:
        return self._like.holding(builder().load(self._slot))

    @value.setter
    def value(self, new: Any) -> None:
        if isinstance(self._like, Value):
            new = as_value(new, self._like.dtype, self._like.lanes)
        builder().store(new.llvm, self._slot)


def _leave_as_written(branch: ir.Instruction) -> None:
    """Keep LLVM from unrolling or vectorising a loop: that would cost compile time and spill registers."""
    module = builder().module
    hints = [
        module.add_metadata(["llvm.loop.unroll.disable"]),
        module.add_metadata(["llvm.loop.isvectorized", ir.IntType(32)(1)]),
    ]
    identity = ir.MDValue(module, hints, name=str(len(module.metadata)))
    identity.operands = (identity, *hints)
    branch.set_metadata("llvm.loop", identity)


def opaque(value: Any) -> Any:
    """The same integer or pointer, of which LLVM knows nothing. It then leaves a loop's addresses as written."""
    kind = ir.FunctionType(value.llvm.type, [value.llvm.type])
    return value.holding(builder().asm(kind, "", "=r,0", [value.llvm], side_effect=False))


def settled(value: Value) -> Value:
    """The same floats, but LLVM cannot merge the instruction that makes them with one that uses them."""
    return value.holding(call_intrinsic(f"llvm.arithmetic.fence.{value.suffix}", value.llvm.type, value.llvm))


def loop(*bounds: Any) -> Iterator[Any]:
    """`range` at run time, with a positive step. The body is traced once, and cannot `break`."""
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    emit, index = builder(), Variable(as_value(start, INT64))
    body, after = emit.append_basic_block("loop"), emit.append_basic_block("after_loop")
    emit.cbranch((index.value < stop).llvm, body, after)
    emit.position_at_end(body)
    yield index.value
    index.value += step
    _leave_as_written(emit.cbranch((index.value < stop).llvm, body, after))
    emit.position_at_end(after)


def repeat() -> Iterator[Callable[[Any], None]]:
    """`while True` at run time. In the body of `for stop_if in repeat()`, `stop_if(condition)` is a `break`."""
    emit = builder()
    body, after = emit.append_basic_block("repeat"), emit.append_basic_block("after_repeat")

    def stop_if(condition: Any) -> None:
        rest = emit.append_basic_block("go_on")
        emit.cbranch(as_value(condition, BOOL).llvm, after, rest)
        emit.position_at_end(rest)

    emit.branch(body)
    emit.position_at_end(body)
    yield stop_if
    _leave_as_written(emit.branch(body))
    emit.position_at_end(after)


@contextmanager
def when(condition: Any) -> Iterator[None]:
    """`if` at run time."""
    with builder().if_then(as_value(condition, BOOL).llvm):
        yield


def either(condition: Any) -> Iterator[bool]:
    """`if` and `else` at run time: the body of `for holds in either(c)` is traced with True, then with False."""
    if not isinstance(condition, Value):
        yield bool(condition)
        return
    with builder().if_else(as_value(condition, BOOL).llvm) as branches:
        for holds, branch in zip((True, False), branches):
            with branch:
                yield holds


def cases(value: Any, options: Any) -> Iterator[int]:
    """A switch: the body is traced for each of `options`, and the one equal to `value` runs."""
    emit = builder()
    after = emit.append_basic_block("after_cases")
    switch = emit.switch(as_value(value, INT64).llvm, after)
    for option in options:
        block = emit.append_basic_block("case")
        switch.add_case(ir.IntType(64)(option), block)
        emit.position_at_end(block)
        yield option
        emit.branch(after)
    emit.position_at_end(after)


def spans(count: Any, width: int) -> Iterator[tuple[Any, Any]]:
    """Cover `count` elements with vectors: yields (start, None) for the whole ones, then (start, live) for the tail."""
    count = as_value(count, INT64)
    whole = count - count % width
    for start in loop(0, whole, width):
        yield start, None
    with when(whole < count):
        yield whole, count - whole
