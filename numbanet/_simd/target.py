"""The CPU that Numba compiles for, and every tuning number that follows from it."""

import os
import platform
from typing import NamedTuple

import llvmlite.binding as llvm
from numba import config


class Target(NamedTuple):
    name: str
    vector_bytes: int
    registers: int
    # The matrix tile: its accumulators, one row of the panel and a broadcast must all fit in the registers.
    tile_rows: int
    tile_vectors: int
    # Multiply-adds that one pass of the tile sums before it stores; keeps a panel in the nearest cache that holds it.
    tile_depth: int
    # What one task may keep hot: a cautious share of a core's L2 cache.
    cache_bytes: int
    # Whether a load can skip lanes at little cost. Elsewhere LLVM loads such a vector lane by lane.
    masks_loads: bool


TARGETS = {
    target.name: target
    for target in (
        Target("avx512", 64, 32, 6, 4, 512, 768 << 10, True),
        Target("avx2", 32, 16, 6, 2, 512, 384 << 10, True),
        Target("neon", 16, 32, 6, 4, 512, 384 << 10, False),
        Target("sse", 16, 16, 4, 2, 512, 192 << 10, False),
    )
}


IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
IS_ARM = platform.machine().lower() in ("aarch64", "arm64")

_SUM_OF_SQUARES = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @sum_of_squares(<16 x i8> %bytes) {
  %words = sext <16 x i8> %bytes to <16 x i32>
  %squares = mul <16 x i32> %words, %words
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
  ret i32 %sum
}
"""


def _listed_features() -> str:
    if config.CPU_FEATURES is not None:
        return str(config.CPU_FEATURES)
    try:
        features = llvm.get_host_cpu_features().flatten().split(",")
    except RuntimeError:  # LLVM cannot read the features on every platform
        return ""
    return ",".join(name for name in features if config.ENABLE_AVX or not name.startswith("+avx"))


def with_implied_features(triple: str, cpu: str, listed: str) -> str:
    """LLVM never lists an Arm CPU's dot products: it knows of them from the CPU's name. So see whether it emits one."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, listed)
    return f"{listed},+dotprod" if "sdot" in machine.emit_assembly(llvm.parse_assembly(_SUM_OF_SQUARES)) else listed


def _features() -> str:
    listed = _listed_features()
    return with_implied_features(llvm.get_process_triple(), CPU_NAME, listed) if IS_ARM else listed


def has_feature(name: str) -> bool:
    return f"+{name}" in CPU_FEATURES.split(",")


def _choose_target() -> Target:
    # LLVM splits vectors that are wider than the hardware's, so any row gives right answers on any machine.
    forced = os.environ.get("NUMBANET_SIMD")
    if forced:
        if forced not in TARGETS:
            raise ValueError(f"NUMBANET_SIMD is {forced!r}; it must be one of {', '.join(TARGETS)}")
        return TARGETS[forced]
    if IS_ARM:
        return TARGETS["neon"]
    return TARGETS["avx512" if has_feature("avx512f") else "avx2" if has_feature("avx") else "sse"]


CPU_NAME: str = config.CPU_NAME or llvm.get_host_cpu_name()
CPU_FEATURES = _features()
TARGET = _choose_target()
CACHE_LINE = 64
