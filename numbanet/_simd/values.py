"""Scalars, vectors and pointers as traced code sees them: each operator emits one LLVM instruction."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

BOOL, INT64 = np.dtype(np.bool_), np.dtype(np.int64)

_builder: ContextVar[ir.IRBuilder] = ContextVar("builder")


def builder() -> ir.IRBuilder:
    return _builder.get()


@contextmanager
def emitting_into(target: ir.IRBuilder) -> Iterator[None]:
    token = _builder.set(target)
    try:
        yield
    finally:
        _builder.reset(token)


@functools.cache
def llvm_type(dtype: np.dtype, lanes: int | None = None) -> ir.Type:
    if dtype.kind == "f":
        element = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return element if lanes is None else ir.VectorType(element, lanes)


def call_intrinsic(name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    module = builder().module
    function = module.globals.get(name)
    if function is None:
        function = ir.Function(module, ir.FunctionType(result, [operand.type for operand in operands]), name)
    return builder().call(function, operands)


Operator = Callable[[Any, Any], Any]


def _instruction(for_floats: str | None, for_signed: str | None, for_unsigned: str | None = None) -> Operator:
    def emit(left: Any, right: Any) -> Any:
        if isinstance(right, Pointer):
            return NotImplemented
        left, right = unify(left, right)
        name = {"f": for_floats, "i": for_signed}.get(left.dtype.kind, for_unsigned or for_signed)
        if name is None:
            raise TypeError(f"{for_floats or for_signed} does not apply to {left.dtype}")
        return left.holding(getattr(builder(), name)(left.llvm, right.llvm))

    return emit


def _both_ways(operator: Operator) -> tuple[Operator, Operator]:
    return operator, lambda right, left: operator(left, right)


def _comparison(symbol: str) -> Operator:
    def emit(left: Any, right: Any) -> Any:
        left, right = unify(left, right)
        if left.dtype.kind == "f":
            compare = builder().fcmp_unordered if symbol == "!=" else builder().fcmp_ordered
        else:
            compare = builder().icmp_signed if left.dtype.kind == "i" else builder().icmp_unsigned
        return Value(compare(symbol, left.llvm, right.llvm), BOOL, left.lanes)

    return emit


class Value:
    """A scalar, or a vector of `lanes` of them. Comparisons give masks; `//` and `%` are for non-negative integers."""

    __array_ufunc__ = None  # makes NumPy scalars defer to the reflected operators

    def __init__(self, llvm: ir.Value, dtype: np.dtype, lanes: Any = None) -> None:
        self.llvm, self.dtype, self.lanes = llvm, dtype, lanes

    def holding(self, llvm: ir.Value) -> Value:
        return Value(llvm, self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        """How LLVM spells this type in the names of its intrinsics."""
        bits = 1 if self.dtype == BOOL else 8 * self.dtype.itemsize
        return f"{f'v{self.lanes}' if self.lanes else ''}{'f' if self.dtype.kind == 'f' else 'i'}{bits}"

    __add__, __radd__ = _both_ways(_instruction("fadd", "add"))
    __sub__, __rsub__ = _both_ways(_instruction("fsub", "sub"))
    __mul__, __rmul__ = _both_ways(_instruction("fmul", "mul"))
    __truediv__, __rtruediv__ = _both_ways(_instruction("fdiv", None))
    __floordiv__, __rfloordiv__ = _both_ways(_instruction(None, "udiv"))
    __mod__, __rmod__ = _both_ways(_instruction(None, "urem"))
    __and__, __rand__ = _both_ways(_instruction(None, "and_"))
    __or__, __ror__ = _both_ways(_instruction(None, "or_"))
    __xor__, __rxor__ = _both_ways(_instruction(None, "xor"))
    __lshift__, __rlshift__ = _both_ways(_instruction(None, "shl"))
    __rshift__, __rrshift__ = _both_ways(_instruction(None, "ashr", "lshr"))
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Any:
        return self.holding(builder().fneg(self.llvm)) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Any:
        return self ^ -1

    def __abs__(self) -> Any:
        if self.dtype.kind == "f":
            return self.holding(call_intrinsic(f"llvm.fabs.{self.suffix}", self.llvm.type, self.llvm))
        return self.holding(builder().select((self < 0).llvm, (-self).llvm, self.llvm))

    def __getitem__(self, lane: Any) -> Any:
        return Value(builder().extract_element(self.llvm, as_value(lane, INT64).llvm), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known while tracing: use `with when(...)` or `where(...)`")


class Writing(NamedTuple):
    """How the stores to a result treat the cache."""

    skips_cache: Callable[[Pointer], Value]
    fetches_ahead: bool


class Pointer:
    """The address of elements of one dtype. `p + n` moves by elements; `p[n]` reads or writes one."""

    def __init__(self, llvm: ir.Value, dtype: np.dtype, writing: Writing | None = None) -> None:
        self.llvm, self.dtype, self.writing = llvm, dtype, writing

    def holding(self, llvm: ir.Value) -> Pointer:
        return Pointer(llvm, self.dtype, self.writing)

    def __add__(self, elements: Any) -> Pointer:
        return self.holding(builder().gep(self.llvm, [as_value(elements, INT64).llvm]))

    def __sub__(self, elements: Any) -> Pointer:
        return self + -elements

    def __getitem__(self, index: Any) -> Any:
        return Value(builder().load((self + index).llvm), self.dtype)

    def __setitem__(self, index: Any, value: Any) -> None:
        builder().store(as_value(value, self.dtype).llvm, (self + index).llvm)


def constant(number: Any, dtype: np.dtype) -> ir.Constant:
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return llvm_type(dtype)(float(dtype.type(number)))
    return llvm_type(dtype)(int(number) % (1 << llvm_type(dtype).width))


def _converted(value: Value, dtype: np.dtype) -> ir.Value:
    source, result, emit = value.dtype, llvm_type(dtype, value.lanes), builder()
    if dtype == BOOL:
        return (value != 0).llvm
    if source.kind == "f" and dtype.kind == "f":
        return (emit.fpext if dtype.itemsize > source.itemsize else emit.fptrunc)(value.llvm, result)
    if source.kind == "f":  # saturating, since the plain instruction makes poison of NaN and of values out of range
        name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.{Value(None, dtype, value.lanes).suffix}"
        return call_intrinsic(f"{name}.{value.suffix}", result, value.llvm)
    if dtype.kind == "f":
        return (emit.sitofp if source.kind == "i" else emit.uitofp)(value.llvm, result)
    if result == value.llvm.type:
        return value.llvm
    if dtype.itemsize < source.itemsize:
        return emit.trunc(value.llvm, result)
    return (emit.sext if source.kind == "i" else emit.zext)(value.llvm, result)


def as_value(value: Any, dtype: np.dtype | None = None, lanes: int | None = None) -> Value:
    """Convert a number or a value to `dtype`, and broadcast it if `lanes` is given."""
    if not isinstance(value, Value):
        dtype = np.asarray(value).dtype if dtype is None else dtype
        element = constant(value, dtype)
        return Value(llvm_type(dtype, lanes)([element] * lanes) if lanes else element, dtype, lanes)
    if dtype is not None and dtype != value.dtype:
        value = Value(_converted(value, dtype), dtype, value.lanes)
    if lanes is None or value.lanes == lanes:
        return value
    if value.lanes is not None:
        raise TypeError(f"a vector of {value.lanes} lanes is used where {lanes} are needed")
    first = builder().insert_element(llvm_type(value.dtype, lanes)(ir.Undefined), value.llvm, constant(0, INT64))
    return Value(builder().shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None)), value.dtype, lanes)


def unify(*operands: Any) -> list[Value]:
    """Give operands one type. Vectors decide it before scalars, and scalars before Python numbers."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    vectors = [value for value in values if value.lanes]
    if any(vector.dtype != vectors[0].dtype for vector in vectors):
        raise TypeError(f"vectors of {[str(vector.dtype) for vector in vectors]} are mixed: convert one")
    numbers = [operand for operand in operands if not isinstance(operand, Value)]
    dtype = np.result_type(*[value.dtype for value in vectors or values] or numbers)
    if dtype.kind != "f" and any(isinstance(number, float) for number in numbers):
        dtype = np.dtype(np.float64)
    return [as_value(operand, dtype, vectors[0].lanes if vectors else None) for operand in operands]


Vector = Value
