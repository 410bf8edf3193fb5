"""Scalar code for the few lanes that a vector formula cannot serve. It is traced once, whatever the vector's width."""

from collections.abc import Callable

from .control import Variable, loop, when
from .shuffles import any_lane
from .values import Value, Vector, builder, call_intrinsic


def redo_lanes(rare: Vector, usual: Vector, function: Callable[..., Value], *operands: Vector) -> Vector:
    """`usual`, but in the `rare` lanes `function` of the operands' scalars."""
    result = Variable(usual)
    with when(any_lane(rare)):
        for lane in loop(usual.lanes):
            redone = function(*[operand[lane] for operand in operands])
            chosen = builder().select(rare[lane].llvm, redone.llvm, usual[lane].llvm)
            result.value = usual.holding(builder().insert_element(result.value.llvm, chosen, lane.llvm))
    return result.value


def c_sin(x: Value) -> Value:
    return x.holding(call_intrinsic(f"llvm.sin.{x.suffix}", x.llvm.type, x.llvm))


def c_cos(x: Value) -> Value:
    return x.holding(call_intrinsic(f"llvm.cos.{x.suffix}", x.llvm.type, x.llvm))


def c_fmod(x: Value, y: Value) -> Value:
    return x.holding(builder().frem(x.llvm, y.llvm))
