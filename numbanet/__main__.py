"""`python -m numbanet`, with the commands `info`, `warmup` and `profile`."""

import argparse
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import numba
import numpy as np

from . import __version__
from ._core.sizes import Shape
from ._runtime import cache
from ._runtime.threads import CORES
from ._samples import PUBLIC
from ._simd.target import CPU_NAME, TARGET
from ._warmup import warm_up, warm_up_model

if TYPE_CHECKING:  # onnx is an extra
    from .onnx._feeds import Feeds
    from .onnx._model import Model

_DTYPES = ("float32", "float64")
_JOBS = min(CORES, 16)  # each holds a compiler in memory, and Windows allows only 61


def _describe_cache() -> str:
    if not cache.is_writable():
        return f"{cache.folder() or 'none'} (not writable: set NUMBA_CACHE_DIR to keep what is compiled)"
    sizes = [entry.stat().st_size for entry in cache.entries()]
    return f"{cache.folder()} ({len(sizes)} entries, {sum(sizes) / 1e6:.1f} MB)"


def _info(_: argparse.Namespace) -> None:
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


def _read_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not (name and size.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} is not like height=224")
    return name, int(size)


def _read_input(text: str) -> tuple[str, np.ndarray | Shape]:
    name, _, value = text.partition("=")
    if re.fullmatch(r"\d+(x\d+)*", value):
        return name, tuple(map(int, value.split("x")))
    if not value.endswith(".npy"):
        raise argparse.ArgumentTypeError(f"{text!r} is not like image=1x3x224x224 or image=photo.npy")
    try:
        with open(value, "rb") as file:
            return name, np.lib.format.read_array(file)
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{value} cannot be read: {error}") from None


def _load(path: str, options: argparse.Namespace) -> tuple["Model", "Feeds"]:
    from .onnx import load
    from .onnx._feeds import Feeds

    model = load(path)
    return model, Feeds(model.inputs, dict(options.input), dict(options.size))


def _describe_feed(feed: dict[str, np.ndarray]) -> str:
    return ", ".join(f"{name} {'x'.join(map(str, x.shape)) or 'scalar'}" for name, x in feed.items()) or "none"


def _profile(options: argparse.Namespace) -> None:
    model, feeds = _load(options.model, options)
    feed = feeds.usual()
    print(f"inputs: {_describe_feed(feed)}", flush=True)
    print(model.profile(**feed))


def _warmup(options: argparse.Namespace) -> None:
    names = [name for name in options.names if name in PUBLIC]
    paths = [name for name in options.names if name not in PUBLIC]
    if unknown := [path for path in paths if not (Path(path).is_file() or path.endswith(".onnx"))]:
        options.refuse(f"there is no operation {unknown[0]!r}; choose from {', '.join(sorted(PUBLIC))}")
    if options.jobs < 1:
        options.refuse(f"--jobs must be at least 1, not {options.jobs}")
    if (options.size or options.input) and not paths:
        options.refuse("--size and --input need a model")
    if not cache.is_writable():
        sys.exit(f"cache: {_describe_cache()}")
    for path in paths:
        model, feeds = _load(path, options)
        warm_up_model(model, {_describe_feed(feed): feed for feed in feeds.varied()})
    if names or not paths:
        warm_up(names or list(PUBLIC), [options.dtype] if options.dtype else _DTYPES, options.jobs)
    print(f"cache: {_describe_cache()}")


def _add_model_options(command: argparse.ArgumentParser, default: str) -> None:
    for flag, reader, form, purpose in [
        ("--size", _read_size, "NAME=N", f"one of a model's open sizes (default: {default})"),
        ("--input", _read_input, "NAME=SHAPE|FILE", "an input's shape, such as 1x3x224x224, or its values, from .npy"),
    ]:
        command.add_argument(flag, type=reader, action="append", default=[], metavar=form, help=purpose)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m numbanet")
    commands = parser.add_subparsers(dest="command", required=True)
    info = commands.add_parser("info", help="print the CPU target, tile, number of threads and cache folder")
    info.set_defaults(run=_info)

    warmup = commands.add_parser("warmup", help="compile kernels into the disk cache, as in a container build")
    warmup.add_argument("names", nargs="*", help="ONNX files, or functions such as conv (default: every function)")
    warmup.add_argument("--dtype", choices=_DTYPES, help="compile functions only for this one (default: both)")
    warmup.add_argument(
        "--jobs", type=int, default=_JOBS, help="processes that compile functions (default: %(default)s)"
    )
    _add_model_options(warmup, "a range of values")
    warmup.set_defaults(run=_warmup, refuse=warmup.error)

    profile = commands.add_parser("profile", help="print the steps of an ONNX model and their times")
    profile.add_argument("model", help="an ONNX file")
    _add_model_options(profile, "1 on the first axis, 128 on the others")
    profile.set_defaults(run=_profile)
    return parser


def main() -> None:
    options = _parser().parse_args()
    try:
        options.run(options)
    except (ImportError, OSError, TypeError, ValueError) as error:  # no onnx, no such file, or inputs that do not fit
        sys.exit(f"python -m numbanet {options.command}: error: {error}")


if __name__ == "__main__":
    main()
