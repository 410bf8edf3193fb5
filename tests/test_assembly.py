"""LLVM keeps the inner loops as they were written: the micro-kernel's with its sums in whole registers."""

import re

import llvmlite.binding as llvm
import pytest

from numbanet._simd.target import IS_X86, TARGETS, with_implied_features

from .processes import finish, start

PANEL = """
import sys
import numpy as np
from numbanet._primitives.product.sinks import plain_sink
from numbanet._primitives.product.tile import Left, Right, multiply_panel
from numbanet._simd import Pointer
from numbanet._simd.numba_types import type_of

data, table = Pointer(None, np.dtype(sys.argv[1])), Pointer(None, np.dtype("int64"))
arguments = Left(data, table, 1, table, 1, 1, None), Right(data, 1, None, 1), plain_sink(data), table
kinds = tuple(map(type_of, arguments))
function = multiply_panel.dispatcher
"""

GRADIENTS = """
import numpy as np
from numbanet._primitives.map import curves
from numbanet._runtime.jit import kernel
from numbanet._simd import Pointer, load, store, traced
from numbanet._simd.numba_types import type_of
from numbanet._simd.runs import filled

@traced
def store_gradients(x, dy, dx, parameters):
    for number, curve in enumerate(vars(curves).values()):
        if isinstance(curve, curves.Curve) and curve.gradient:
            operands = load(x + 64 * number, width=64), load(dy, width=64)
            numbers = [filled(parameters[i], x, 64) for i in (0, 1)]
            store(dx + 64 * number, curves.Gradient(curve)(*operands, *numbers))

@kernel
def gradients(x, dy, dx, parameters):
    store_gradients(x, dy, dx, parameters)

kinds = (type_of(Pointer(None, np.dtype("float32"))),) * 4
function = gradients
"""

PRINT_ASSEMBLY = """
from numbanet._runtime.compiler import compile_function

_, module, machine = compile_function(function, kinds)
print(machine.emit_assembly(module))
"""

ARM = "aarch64-unknown-linux-gnu"

# Stops at the micro-kernel of a call, and has LLVM's other back end finish it.
PRINT_FOR_ARM = f"""
import os, sys
import llvmlite.binding as llvm, numpy as np, numbanet as nn
from numbanet._runtime import native

def print_panel(function, kinds, compile_function=native.compile_function):
    compiled = compile_function(function, kinds)
    if function.__name__ != "multiply_panel":
        return compiled
    llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("{ARM}").create_target_machine("neoverse-n1", opt=3)
    compiled.module.triple, compiled.module.data_layout = machine.triple, str(machine.target_data)
    print(machine.emit_assembly(compiled.module), flush=True)
    os._exit(0)

native.compile_function = print_panel
getattr(nn, sys.argv[1])(*[np.ones((64, 64), sys.argv[2])] * 2)
"""

pytestmark = pytest.mark.skipif(not IS_X86, reason="compiles for x86")

# The code is only compiled, so the machine need not have these extensions.
CPUS = {
    "avx512": (
        "skylake-avx512",
        "+avx512f,+avx512vl,+avx512dq,+avx512bw,+avx2,+avx,+fma",
        r"vfmadd\w+p[sd]\s.*%zmm\d+$",
    ),
    "avx2": ("haswell", "+avx2,+avx,+fma", r"vfmadd\w+p[sd]\s.*%ymm\d+$"),
    "sse": ("x86-64", "", r"addp[sd]\s.*%xmm\d+$"),
}


def assembly_of(script, cpu, features, *arguments):
    settings = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBANET_SIMD": ""}
    return finish(start("-c", script + PRINT_ASSEMBLY, *arguments, **settings))


def inner_loops(assembly):
    """The instructions of each block that jumps back to its own label."""
    for label, block in re.findall(r"^(\.?LBB\w+):(.*?)(?=^\.?LBB|\Z)", assembly, re.S | re.M):
        body, jump, _ = block.partition(f"\t{label}\n")
        if jump:
            yield [line.strip() for line in body.splitlines()]


@pytest.mark.parametrize(("name", "dtype"), [*[(name, "float32") for name in CPUS], ("avx2", "float64")])
def test_the_inner_loop_is_full_width_and_spills_nothing(name, dtype):
    (cpu, features, accumulation), target = CPUS[name], TARGETS[name]
    assembly = assembly_of(PANEL, cpu, features, dtype)

    def accumulations(loop):
        return [line for line in loop if re.match(accumulation, line)]

    loop = max(inner_loops(assembly), key=lambda loop: len(accumulations(loop)))
    sums = target.tile_rows * target.tile_vectors
    assert len(accumulations(loop)) >= sums
    assert len(accumulations(loop)) % sums == 0
    assert len({line.rpartition("%")[2] for line in accumulations(loop)}) >= sums
    on_vectors = [line for line in loop if re.search(r"%[xyz]mm", line)]
    assert not [line for line in on_vectors if "(%rsp" in line], "a vector is read from the stack"
    assert not [line for line in on_vectors if line.endswith(")")], "a vector is stored"


@pytest.mark.parametrize(
    ("function", "dtype", "features", "accumulation"),
    [
        ("matmul", "float32", "", r"fmla\s+v\d+\.4s, v\d+\.4s, v\d+\.s\[\d\]"),
        pytest.param("matmul", "float64", "", r"fmla\s+v\d+\.2d, v\d+\.2d, v\d+\.d\[\d\]", marks=pytest.mark.slow),
        pytest.param("matmul_integer", "int8", "+dotprod", r"sdot\s+v\d+\.4s", marks=pytest.mark.slow),
    ],
    ids=["float32", "float64", "int8"],
)
def test_arms_inner_loops_multiply_by_element_and_spill_nothing(function, dtype, features, accumulation, tmp_path):
    settings = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features, "NUMBANET_SIMD": "neon"}
    assembly = finish(start("-c", PRINT_FOR_ARM, function, dtype, NUMBA_CACHE_DIR=tmp_path, **settings))
    whole_tiles = 0
    for loop in inner_loops(assembly):
        products = [line for line in loop if line.startswith(("fmla", "sdot"))]
        if len(products) >= 16:
            assert not [line for line in loop if re.match(r"ld\w+\s+[qdsv{].*\[(sp|x29)", line)], "a vector is reloaded"
            assert not [line for line in loop if line.startswith("st")], "something is stored"
        if len({line.split()[1] for line in products}) == TARGETS["neon"].tile_rows * TARGETS["neon"].tile_vectors:
            assert all(re.match(accumulation, line) for line in products)
            whole_tiles += 1
    assert whole_tiles


@pytest.mark.parametrize(("cpu", "has_them"), [("apple-m1", True), ("neoverse-n1", True), ("cortex-a72", False)])
def test_an_arm_cpus_name_tells_of_its_dot_products(cpu, has_them):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    assert ("+dotprod" in with_implied_features(ARM, cpu, "+neon").split(",")) == has_them


def test_no_gradient_joins_the_masks_of_its_registers():
    assembly = assembly_of(GRADIENTS, "znver5", CPUS["avx512"][1])
    assert "{%k1}" in assembly
    assert "kunpck" not in assembly
