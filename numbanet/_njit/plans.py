"""Plans as values in njit code: a counted reference to the plan, and the address of its record."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.imputils import lower_constant
from numba.core.typing import signature
from numba.extending import NativeValue, box, lower_builtin, models, register_model, unbox

from .._core.plans import Plan
from .._simd.values import emitting_into
from . import layout
from .bridge import Record
from .frames import Operand, check_out, emit_call, is_missing, word

_Form = tuple[str, int]  # an array's dtype and number of axes


def _array_type(form: _Form) -> types.Array:
    if form[0] in ("float16", "bfloat16"):
        raise TypingError(f"njit code has no arrays of {form[0]}: plan for float32 or float64")
    return types.Array(from_dtype(np.dtype(form[0])), form[1], "C")


class PlanType(types.Callable):
    """Shapes and options are data, so all plans with the same dtypes and numbers of axes share a compiled caller."""

    def __init__(self, inputs: tuple[_Form, ...], result: _Form) -> None:
        self.inputs, self.result = inputs, result
        texts = [f"{dtype}[{ndim}d]" for dtype, ndim in (*inputs, result)]
        super().__init__(f"Plan({', '.join(texts[:-1])} -> {texts[-1]})")

    def get_call_type(self, context: Any, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
        names = [*(f"input{index}" for index in range(len(self.inputs))), "out"]
        if set(kws) - {"out"} or not len(names) - 1 <= len(args) <= len(names) - len(kws):
            raise TypingError(f"the plan takes {len(self.inputs)} array(s) and optionally out")
        *inputs, out = (*args, kws.get("out", types.Omitted(None)))[: len(names)]
        for index, (given, planned) in enumerate(zip(inputs, map(_array_type, self.inputs))):
            if not isinstance(given, types.Array) or given.ndim != planned.ndim:
                raise TypingError(f"input {index} is {given}, but the plan takes an array with {planned.ndim} axes")
            loses_a_part = isinstance(given.dtype, types.Complex) and not isinstance(planned.dtype, types.Complex)
            if loses_a_part or not isinstance(given.dtype, types.Number | types.Boolean):
                raise TypingError(f"input {index} has dtype {given.dtype}, and cannot be cast to {planned.dtype}")
        result = _array_type(self.result)
        if not is_missing(out):
            check_out(out, result)
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None) for name in names]
        call = signature(result if is_missing(out) else out, *inputs, out, recvr=self)
        return call.replace(pysig=inspect.Signature(parameters))

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, sig: Any) -> type:
        return PlanType


@register_model(PlanType)
class _PlanModel(models.StructModel):
    def __init__(self, manager: Any, kind: PlanType) -> None:
        members = [
            ("meminfo", types.MemInfoPointer(types.voidptr)),
            ("record", types.voidptr),
            ("plan", types.pyobject),
        ]
        super().__init__(manager, kind, members)


def _describe(plan: Plan) -> PlanType:
    executable = plan._executable
    record = vars(plan).setdefault("_record", Record(executable))
    forms = [(dtype.name, len(shape)) for shape, dtype in (*executable.inputs, executable.results[0])]
    kind = PlanType(tuple(forms[:-1]), forms[-1])
    vars(plan).update(_record_address=record.address, _numba_type_=kind)
    return kind


class _TypeOnFirstUse:
    """Numba asks a value for `_numba_type_` at every call; after the first, the plan's own attribute answers."""

    def __get__(self, plan: Plan | None, owner: type) -> PlanType | None:
        return None if plan is None else _describe(plan)


Plan._numba_type_ = _TypeOnFirstUse()  # type: ignore[attr-defined]


@unbox(PlanType)
def _unbox(kind: PlanType, plan: Any, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(plan, "_record_address")
    fields = cgutils.create_struct_proxy(kind)(c.context, c.builder)
    failed = cgutils.is_null(c.builder, address)
    with c.builder.if_then(c.builder.not_(failed)):
        fields.record, fields.plan = c.pyapi.long_as_voidptr(address), plan
        fields.meminfo = c.pyapi.nrt_meminfo_new_from_pyobject(fields.record, plan)
        c.pyapi.decref(address)
    return NativeValue(fields._getvalue(), is_error=failed)


@box(PlanType)
def _box(kind: PlanType, value: Any, c: Any) -> Any:
    plan = cgutils.create_struct_proxy(kind)(c.context, c.builder, value).plan
    c.pyapi.incref(plan)
    c.context.nrt.decref(c.builder, kind, value)
    return plan


_captured: set[Plan] = set()  # compiled code holds their addresses for as long as the process lives


@lower_constant(PlanType)
def _lower_global(context: Any, emit: Any, kind: PlanType, plan: Any) -> Any:
    _captured.add(plan)
    fields = cgutils.create_struct_proxy(kind)(context, emit)
    # A dynamic address tells Numba not to cache the caller.
    fields.record = context.add_dynamic_addr(emit, plan._record_address, info="plan's record")
    fields.plan = emit.bitcast(context.add_dynamic_addr(emit, id(plan), info="plan"), fields.plan.type)
    return fields._getvalue()


def _converter(dtype: types.Type) -> Callable[..., np.ndarray]:
    scalar = np.dtype(dtype.name).type
    return lambda x: np.ascontiguousarray(x).astype(scalar).reshape(x.shape)


@lower_builtin(PlanType, PlanType, types.VarArg(types.Any))
def _lower_call(context: Any, emit: Any, sig: Any, values: Any) -> Any:
    plan, *inputs, out = map(Operand, sig.args, values)
    temporaries = []
    for index, (given, planned) in enumerate(zip(inputs, map(_array_type, plan.kind.inputs))):
        if given.kind.dtype != planned.dtype:
            cast = context.compile_internal(
                emit, _converter(planned.dtype), signature(planned, given.kind), [given.llvm]
            )
            inputs[index] = Operand(planned, cast)
            temporaries.append(inputs[index])
    with emitting_into(emit):
        target = {layout.RECORD: word(cgutils.create_struct_proxy(plan.kind)(context, emit, plan.llvm).record)}
        return emit_call(context, target, inputs, None if is_missing(out.kind) else out, sig.return_type, temporaries)
