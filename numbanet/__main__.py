"""`python -m numbanet info` and `python -m numbanet warmup`."""

import argparse
import sys

import numba
import numpy as np

from . import __version__
from ._runtime import cache
from ._runtime.threads import CORES
from ._samples import PUBLIC
from ._simd.target import CPU_NAME, TARGET
from ._warmup import warm_up

_DTYPES = ("float32", "float64")


def _describe_cache() -> str:
    if not cache.is_writable():
        return f"{cache.folder() or 'none'} (not writable: set NUMBA_CACHE_DIR to keep what is compiled)"
    sizes = [entry.stat().st_size for entry in cache.entries()]
    return f"{cache.folder()} ({len(sizes)} entries, {sum(sizes) / 1e6:.1f} MB)"


def _info() -> None:
    columns = {dtype: TARGET.tile_vectors * TARGET.vector_bytes // np.dtype(dtype).itemsize for dtype in _DTYPES}
    facts = {
        "numbanet": f"{__version__}, on Numba {numba.__version__} and NumPy {np.__version__}",
        "CPU": CPU_NAME,
        "target": f"{TARGET.name}, {TARGET.registers} registers of {8 * TARGET.vector_bytes} bits",
        "tile": ", ".join(f"{TARGET.tile_rows}x{count} {dtype}" for dtype, count in columns.items()),
        "threads": CORES,
        "cache": _describe_cache(),
    }
    for name, fact in facts.items():
        print(f"{name:<9} {fact}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m numbanet")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print the CPU target, tile, number of threads and cache folder")
    warmup = commands.add_parser("warmup", help="compile kernels into the disk cache, as in a container build")
    warmup.add_argument("operations", nargs="*", help="functions to compile, such as conv or max_pool (default: all)")
    warmup.add_argument("--dtype", choices=_DTYPES, help="only this one (default: both)")
    warmup.add_argument("--jobs", type=int, default=CORES, help="processes to compile in (default: %(default)s)")
    options = parser.parse_args()
    if options.command == "info":
        _info()
        return
    if unknown := [name for name in options.operations if name not in PUBLIC]:
        warmup.error(f"there is no operation {unknown[0]!r}; choose from {', '.join(sorted(PUBLIC))}")
    if options.jobs < 1:
        warmup.error(f"--jobs must be at least 1, not {options.jobs}")
    if not cache.is_writable():
        sys.exit(f"cache: {_describe_cache()}")
    warm_up(options.operations or list(PUBLIC), [options.dtype] if options.dtype else _DTYPES, options.jobs)
    print(f"cache: {_describe_cache()}")


if __name__ == "__main__":
    main()
