"""Compiles an njit function to an optimised LLVM module, without the steps of Numba's that a kernel does not need."""

from collections.abc import Callable
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from numba import config, types
from numba.core import compiler, event
from numba.core.codegen import CPUCodeLibrary
from numba.core.compiler_lock import global_compiler_lock

from .._simd.calls import c_function
from .._simd.values import Value


def _pass_builder(machine: llvm.TargetMachine) -> llvm.PassBuilder:
    """One serves a single run of passes."""
    return llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))


def _flatten(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Make one function of a function and its helpers, with its variables in registers."""
    for function in module.functions:
        if function.linkage == llvm.Linkage.linkonce_odr:
            function.add_function_attribute("alwaysinline")
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_simplify_cfg_pass()
    passes.add_sroa_pass()
    passes.run(module, _pass_builder(machine))


class _Library(CPUCodeLibrary):
    """Optimises once, and lightly: traced code is already unrolled and vectorised, and counts no references.

    So a loop of plain njit code stays scalar.

    It also stays out of Numba's engine, which hands over its code in a callback that a Ctrl-C would cut short.
    """

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        pass

    def _optimize_final_module(self) -> None:
        module, machine = self._final_module, self.codegen._tm
        _flatten(module, machine)
        for function in module.functions:
            if config.OPT and not function.is_declaration:
                pass_builder = _pass_builder(machine)
                pass_builder.getFunctionPassManager().run(function, pass_builder)

    def _finalize_final_module(self) -> None:
        self._verify_declare_only_symbols()


class Compiled(NamedTuple):
    symbol: str
    module: llvm.ModuleRef
    machine: llvm.TargetMachine


@global_compiler_lock
def compile_function(dispatcher: Any, kinds: tuple[types.Type, ...]) -> Compiled:
    flags = compiler.Flags()
    dispatcher.targetdescr.options.parse_as_flags(flags, dispatcher.targetoptions)
    flags.no_compile = True
    contexts = dispatcher.typingctx, dispatcher.targetctx
    library = _Library(dispatcher.targetctx.codegen(), dispatcher.__name__)
    with event.trigger_event("numba:compile", data={"dispatcher": dispatcher, "args": kinds, "return_type": None}):
        result = compiler.compile_extra(*contexts, dispatcher.py_func, kinds, None, flags, {}, library)
        library.finalize()
    assert isinstance(result.signature.return_type, types.Integer | types.Boolean | types.NoneType), result.signature
    return Compiled(result.fndesc.mangled_name, library._final_module, library.codegen._tm)


def compile_plumbing(function: Callable[..., Value | None], machine: llvm.TargetMachine) -> Compiled:
    module = llvm.parse_assembly(c_function("entry", function.__code__.co_argcount, function))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    _flatten(module, machine)
    return Compiled("entry", module, machine)
