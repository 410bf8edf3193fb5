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


def _features() -> str:
    if config.CPU_FEATURES is not None:
        return str(config.CPU_FEATURES)
    try:
        features = llvm.get_host_cpu_features().flatten().split(",")
    except RuntimeError:  # LLVM cannot read the features on every platform
        return ""
    return ",".join(name for name in features if config.ENABLE_AVX or not name.startswith("+avx"))


def has_feature(name: str) -> bool:
    return f"+{name}" in CPU_FEATURES.split(",")


def _choose_target() -> Target:
    # LLVM splits vectors that are wider than the hardware's, so any row gives right answers on any machine.
    forced = os.environ.get("NUMBANET_SIMD")
    if forced:
        if forced not in TARGETS:
            raise ValueError(f"NUMBANET_SIMD is {forced!r}; it must be one of {', '.join(TARGETS)}")
        return TARGETS[forced]
    if platform.machine().lower() in ("aarch64", "arm64"):
        return TARGETS["neon"]
    return TARGETS["avx512" if has_feature("avx512f") else "avx2" if has_feature("avx") else "sse"]


CPU_NAME: str = config.CPU_NAME or llvm.get_host_cpu_name()
CPU_FEATURES = _features()
TARGET = _choose_target()
CACHE_LINE = 64
