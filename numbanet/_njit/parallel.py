"""A `prange` loop that calls numbanet: the pool leaves the cores to it, and an exception is raised where it ends.

Numba raises an exception on the worker thread, where nobody sees it, and goes on as if the loop had finished. A worker
cannot tell who launched it, and Numba has no hook there. So its function that compiles a launch is wrapped, and hands
the workers a few words of the launcher's stack, in which the first to fail leaves its status. Other loops are
untouched.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.callconv import CPUCallConv, Status, errcode_t, excinfo_ptr_t
from numba.core.compiler import CompileResult
from numba.core.cpu import CPUContext
from numba.core.lowering import Lower
from numba.parfors import parfor_lowering

from .._runtime.threads import count_loops
from .._simd import Pointer, address_of, pointer_at, when
from .._simd.calls import atomic_replace, call_address
from .._simd.values import emitting_into
from . import layout
from .frames import bridge_words, on_stack, word

_CODE, _EXCEPTION = range(2)  # of Numba's status; the code is 0 until a worker fails

_compile_launch = parfor_lowering.call_parallel_gufunc


class _Reporting(CPUCallConv):
    def raise_error(self, emit: ir.IRBuilder, api: object, status: Status) -> None:
        with emitting_into(emit):
            failure = pointer_at(word(emit.function.args[-1]))
            with when(atomic_replace(failure + _CODE, 0, word(emit.sext(status.code, cgutils.intp_t)))):
                failure[_EXCEPTION] = word(status.excinfoptr)
                call_address(bridge_words()[layout.SET_ASIDE], address_of(failure))


class _WorkerContext:
    """Numba's context, as the function that each worker runs is to see it."""

    def __init__(self, context: CPUContext) -> None:
        self._context, self.call_conv = context, _Reporting(context)

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)


def _calls_numbanet(body: CompileResult) -> bool:
    """Also through other compiled functions, since their code has been linked in."""
    return any(variable.name == layout.BRIDGE_SYMBOL for variable in body.library._final_module.global_variables)


def _give_to_workers(emit: ir.IRBuilder, data: ir.Value) -> None:
    """The last argument of a launch reaches every worker, and Numba leaves it null."""
    calls = [call for call in emit.block.instructions if isinstance(call, ir.CallInstr)]
    launch = next(call for call in reversed(calls) if call.callee.name.startswith(".kernel."))
    launch.replace_usage(launch.args[-1], data)


def _raise_if_failed(lowerer: Lower, failure: Pointer) -> None:
    emit, convention = lowerer.builder, lowerer.context.call_conv
    with when(failure[_CODE] != 0):
        call_address(bridge_words()[layout.TAKE_OVER], address_of(failure))
        code = emit.trunc(failure[_CODE].llvm, errcode_t)
        status = convention._get_return_status(emit, code, emit.inttoptr(failure[_EXCEPTION].llvm, excinfo_ptr_t))
        convention.return_status_propagate(emit, status)


def _compile_checked_launch(lowerer: Lower, body: CompileResult, *loop: Any, **options: Any) -> None:
    if not _calls_numbanet(body):
        _compile_launch(lowerer, body, *loop, **options)
        return
    emit = lowerer.builder
    with emitting_into(emit):
        failure = on_stack([0, 0])
        count_loops(1)
    data = emit.bitcast(failure.llvm, cgutils.voidptr_t)
    _compile_launch(lowerer, body._replace(target_context=_WorkerContext(body.target_context)), *loop, **options)
    _give_to_workers(emit, data)
    with emitting_into(emit):
        count_loops(-1)
        _raise_if_failed(lowerer, failure)


parfor_lowering.call_parallel_gufunc = _compile_checked_launch
