"""Plans as values in njit code: a counted reference to the plan, and the address of its record."""

import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.imputils import lower_constant
from numba.core.typing import signature
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, box, lower_builtin, lower_getattr, models, register_model, typeof_impl, unbox

from .._core.arrays import FLOAT32
from .._core.executable import Executable
from .._core.sizes import Shape, is_open
from .._plans.inputs import refusal
from .._plans.plans import Plan
from .._simd import address_of, pointer_at, when
from .._simd.values import BOOL, Value, builder, emitting_into
from . import layout
from .frames import (
    Operand,
    check_out,
    emit_call,
    emit_raise,
    is_missing,
    leaves_of,
    on_stack,
    result_shapes,
    sizes_of,
    word,
)
from .records import OpenRecord, Record

_Form = tuple[str, int]  # an array's dtype and number of axes
_Structure = int | list[Any]  # a result's position, or a list that stands for a tuple
_Part = TypeVar("_Part")


def _nested(structure: _Structure, leaf: Callable[[int], _Part], join: Callable[[list[_Part]], _Part]) -> _Part:
    return leaf(structure) if isinstance(structure, int) else join([_nested(part, leaf, join) for part in structure])


def _as_lists(structure: Any) -> _Structure:
    if isinstance(structure, dict):
        raise TypingError("in njit code, a plan returns arrays, or tuples and lists of them: no dicts")
    return structure if isinstance(structure, int) else list(map(_as_lists, structure))


def _array_type(form: _Form) -> types.Array:
    if form[0] in ("float16", "bfloat16"):
        raise TypingError(f"njit code has no arrays of {form[0]}: plan for float32 or float64")
    return types.Array(from_dtype(np.dtype(form[0])), form[1], "C")


def _flattened(kinds: Sequence[types.Type]) -> list[types.Type]:
    return [leaf for kind in kinds for leaf in (_flattened(kind) if isinstance(kind, types.BaseTuple) else [kind])]


class PlanType(types.Callable):
    """Shapes and options are data, so all plans with the same dtypes and numbers of axes share a compiled caller."""

    def __init__(self, inputs: tuple[_Form, ...], results: tuple[_Form, ...], structure: _Structure) -> None:
        self.inputs, self.results, self.structure = inputs, results, structure
        given, returned = ([f"{dtype}[{ndim}d]" for dtype, ndim in forms] for forms in (inputs, results))
        nested = _nested(structure, returned.__getitem__, lambda parts: f"[{', '.join(parts)}]")
        # Users' caches find a caller by this name, so it must change whenever the model below or the frame does.
        super().__init__(f"Plan({', '.join(given)}) => {nested}")

    def nested_types(self, kinds: Sequence[types.Type]) -> types.Type:
        """From a type for each result."""
        return _nested(self.structure, kinds.__getitem__, types.BaseTuple.from_types)

    def nested_value(self, context: Any, operands: Sequence[Operand]) -> Any:
        def joined(parts: list[Operand]) -> Operand:
            kind = types.BaseTuple.from_types([part.kind for part in parts])
            return Operand(kind, context.make_tuple(builder(), kind, [part.llvm for part in parts]))

        return _nested(self.structure, operands.__getitem__, joined).llvm

    def get_call_type(self, context: Any, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
        out = kws.get("out", types.Omitted(None))
        if args and not kws and len(_flattened(args[:-1])) == len(self.inputs):
            args, out = args[:-1], args[-1]
        if set(kws) - {"out"} or len(inputs := _flattened(args)) != len(self.inputs):
            raise TypingError(f"the plan takes {len(self.inputs)} array(s), which may be in tuples, and optionally out")
        for index, (given, planned) in enumerate(zip(inputs, map(_array_type, self.inputs))):
            if not isinstance(given, types.Array) or given.ndim != planned.ndim:
                raise TypingError(f"input {index} is {given}, but the plan takes an array with {planned.ndim} axes")
            loses_a_part = isinstance(given.dtype, types.Complex) and not isinstance(planned.dtype, types.Complex)
            if loses_a_part or not isinstance(given.dtype, types.Number | types.Boolean):
                raise TypingError(f"input {index} has dtype {given.dtype}, and cannot be cast to {planned.dtype}")
        result = self.nested_types(list(map(_array_type, self.results)))
        if not is_missing(out):
            if not isinstance(self.structure, int):
                raise TypingError("in njit code, a plan with several results takes no out")
            check_out(out, result)
        names = [*(f"input{index}" for index in range(len(args))), "out"]
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None) for name in names]
        call = signature(result if is_missing(out) else out, *args, out, recvr=self)
        return call.replace(pysig=inspect.Signature(parameters))

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, sig: Any) -> type:
        return PlanType


@register_model(PlanType)
class _PlanModel(models.StructModel):
    def __init__(self, manager: Any, kind: PlanType) -> None:
        super().__init__(manager, kind, [("meminfo", types.MemInfoPointer(types.voidptr)), ("record", types.voidptr)])


_plans: weakref.WeakValueDictionary[int, Plan] = weakref.WeakValueDictionary()  # by the addresses of their records


def _plan_at(address: int) -> Plan:
    return _plans[address]


def _record_of(plan: Plan) -> Record | OpenRecord:
    named, (inputs, outputs, _) = [each._is_named for each in plan._inputs], plan._trace
    if plan._executable:
        return Record(plan._executable, named=named)
    weak = weakref.proxy(plan)  # a cycle would keep its weights for longer

    def program_for(shapes: tuple[Shape, ...]) -> Executable:
        return weak._programs.for_shapes(tuple(weak._checked_shape(*each) for each in enumerate(shapes)))

    sizes = [-1 if is_open(size) else size for y in outputs for size in y.shape]
    return OpenRecord(program_for, [x.ndim for x in inputs], sizes, named)


@typeof_impl.register(Plan)
def _describe(plan: Plan, context: object) -> PlanType:
    """Numba asks this once for a plan. From then on it finds `_numba_type_`."""
    inputs, results = (tuple((x.dtype.name, x.ndim) for x in arrays) for arrays in plan._trace[:2])
    kind = PlanType(inputs, results, _as_lists(plan._trace.structure))
    record = vars(plan).setdefault("_record", _record_of(plan))
    _plans[record.address] = plan
    vars(plan).update(_record_address=record.address, _numba_type_=kind)
    return kind


@unbox(PlanType)
def _unbox(kind: PlanType, plan: Any, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(plan, "_record_address")
    fields = cgutils.create_struct_proxy(kind)(c.context, c.builder)
    failed = cgutils.is_null(c.builder, address)
    with c.builder.if_then(c.builder.not_(failed)):
        fields.record = c.pyapi.long_as_voidptr(address)
        fields.meminfo = c.pyapi.nrt_meminfo_new_from_pyobject(fields.record, plan)
        c.pyapi.decref(address)
    return NativeValue(fields._getvalue(), is_error=failed)


@box(PlanType)
def _box(kind: PlanType, value: Any, c: Any) -> Any:
    record = cgutils.create_struct_proxy(kind)(c.context, c.builder, value).record
    address = c.box(types.intp, c.builder.ptrtoint(record, cgutils.intp_t))
    find = c.pyapi.unserialize(c.pyapi.serialize_object(_plan_at))
    plan = c.pyapi.call_function_objargs(find, [address])
    c.pyapi.decref(find)
    c.pyapi.decref(address)
    c.context.nrt.decref(c.builder, kind, value)
    return plan


_captured: set[Plan] = set()  # compiled code holds their addresses for as long as the process lives


@lower_constant(PlanType)
def _lower_global(context: Any, emit: Any, kind: PlanType, plan: Any) -> Any:
    _captured.add(plan)
    fields = cgutils.create_struct_proxy(kind)(context, emit)
    # A dynamic address tells Numba not to cache the caller.
    fields.record = context.add_dynamic_addr(emit, plan._record_address, info="plan's record")
    return fields._getvalue()


def _converter(dtype: types.Type) -> Callable[..., np.ndarray]:
    scalar = np.dtype(dtype.name).type
    return lambda x: np.ascontiguousarray(x).astype(scalar).reshape(x.shape)


def _is_exact(x: np.ndarray, cast: np.ndarray) -> bool:
    """As in Python, the values are compared both as they are and cast back."""
    for given, held in zip(x.flat, cast.flat):  # noqa: SIM110 (Numba has no `all` of a generator)
        if given != held or given != x.dtype.type(held):
            return False
    return True


def _check_cast(context: Any, record: Value, index: int, given: Operand, cast: Operand, owned: list[Operand]) -> None:
    """Whether the dtype was named is data, so that this splits no plans into two types."""
    source, planned = (np.dtype(array.kind.dtype.name) for array in (given, cast))
    is_named = planned != FLOAT32  # a float32 that was named refuses nothing
    if reason := refusal(index, source, planned, is_named):
        with when(pointer_at(pointer_at(record)[layout.NAMED])[index] == int(is_named)):
            is_exact = cgutils.false_bit
            if reason.unless_exact:
                check = signature(types.boolean, given.kind, cast.kind)
                is_exact = context.compile_internal(builder(), _is_exact, check, [given.llvm, cast.llvm])
            with when(Value(builder().not_(is_exact), BOOL)):
                emit_raise(context, owned, reason.error, reason.message)


@lower_builtin(PlanType, PlanType, types.VarArg(types.Any))
def _lower_call(context: Any, emit: Any, sig: Any, values: Any) -> Any:
    plan, *groups, out = map(Operand, sig.args, values)
    temporaries = []
    with emitting_into(emit):
        inputs = leaves_of(groups)
        record = word(cgutils.create_struct_proxy(plan.kind)(context, emit, plan.llvm).record)
        for index, (given, planned) in enumerate(zip(inputs, map(_array_type, plan.kind.inputs))):
            if given.kind.dtype != planned.dtype:
                convert = _converter(planned.dtype), signature(planned, given.kind)
                inputs[index] = Operand(planned, context.compile_internal(emit, *convert, [given.llvm]))
                temporaries.append(inputs[index])
                _check_cast(context, record, index, given, inputs[index], temporaries)
        key = [0, *[size for x in inputs for size in sizes_of(context, x)]]
        target = {layout.RECORD: record, layout.KEY: address_of(on_stack(key)), layout.KEY_WORDS: len(key)}
        kinds = list(map(_array_type, plan.kind.results))
        results = emit_call(context, target, inputs, None if is_missing(out.kind) else out, kinds, temporaries)
        return plan.kind.nested_value(context, results)


@infer_getattr
class _PlanAttributes(AttributeTemplate):
    key = PlanType

    def resolve_out_shape(self, kind: PlanType) -> types.Type:
        return kind.nested_types([types.BaseTuple.from_types([types.intp] * ndim) for _, ndim in kind.results])


@lower_getattr(PlanType, "out_shape")
def _lower_out_shape(context: Any, emit: Any, kind: PlanType, plan: Any) -> Any:
    """With no key, the server answers from the plan's own record."""
    with emitting_into(emit):
        target = {layout.RECORD: word(cgutils.create_struct_proxy(kind)(context, emit, plan).record), layout.HAS_OUT: 1}
        return kind.nested_value(context, result_shapes(context, target, [ndim for _, ndim in kind.results], ()))
