"""Fills the disk cache ahead of time, by running operations or a model on each kind of problem that has its kernel."""

import contextlib
import multiprocessing
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import TextIO

import numpy as np

from . import Input, matmul, plan
from ._core.errors import UnsupportedError
from ._core.samples import Problem
from ._core.steps import compile_fallbacks
from ._njit.server import serve
from ._runtime.native import entry_of
from ._runtime.results import recycler
from ._samples import samples

_BAR_WIDTH = 30

_PROBLEMS = (
    Problem(),
    Problem(1, 64, 64, (28, 28)),
    Problem(1, 256, 256, (7, 7)),
    Problem(1, 64, 128, (28, 28), stride=2),
    Problem(1, 64, 128, (14, 14), kernel=1),
    Problem(1, 64, 128, (14, 14), kernel=1, stride=2),
    Problem(1, 3, 64, (64, 64), kernel=7, stride=2),
    Problem(1, 32, 32, (28, 28), groups=32),
    Problem(1, 32, 32, (28, 28), stride=2, groups=32),
    Problem(1, 1, 1, (64, 64), kernel=5),
    Problem(2, 16, 16, (32, 32), kernel=2, stride=2),
    Problem(1, 16, 16, (256,), kernel=9),
    Problem(1, 8, 8, (8, 8, 8)),
)


def _warm(name: str, dtype: str) -> None:
    entry_of(serve)
    recycler()
    if name in ("conv", "matmul"):  # only a plan packs a matrix in advance, with a kernel that these two share
        plan(matmul, Input((64, 64), dtype), np.ones((64, 64), dtype))
    if name == "matmul":  # and only packed weights have a kernel for few rows
        plan(matmul, Input((8, 256), dtype), np.ones((256, 256), dtype))
    for sample in samples(name):
        for problem in _PROBLEMS:
            with contextlib.suppress(UnsupportedError):
                sample.function(**sample.arguments(problem, dtype))
    compile_fallbacks()


def _show_progress(done: int, total: int, label: str, stream: TextIO) -> None:
    """A bar that redraws itself on a terminal, and a line for each step in a log."""
    filled = _BAR_WIDTH * done // total
    line = f"[{'#' * filled:.<{_BAR_WIDTH}}] {done}/{total} {label}"
    redraw = stream.isatty()
    print(f"\r{line:<79.79}" if redraw else line, end="" if redraw and done < total else "\n", file=stream, flush=True)


def warm_up(names: Sequence[str], dtypes: Sequence[str], jobs: int) -> None:
    work = [(name, dtype) for name in names for dtype in dtypes]
    _show_progress(0, len(work), "compiling", sys.stderr)
    pool = ProcessPoolExecutor(min(jobs, len(work)), multiprocessing.get_context("spawn"))
    try:
        labels = {pool.submit(_warm, *job): " ".join(job) for job in work}
        for done, future in enumerate(as_completed(labels), 1):
            future.result()
            _show_progress(done, len(work), labels[future], sys.stderr)
    finally:
        pool.shutdown(cancel_futures=True)


def warm_up_model(model: Callable[..., object], feeds: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    """Run it on each feed that it takes. If it takes none, raise what it says of the last."""
    refused = 0
    for done, (label, feed) in enumerate(feeds.items()):
        _show_progress(done, len(feeds), label, sys.stderr)
        try:
            model(**feed)
        except ValueError:
            refused += 1
            if refused == len(feeds):
                raise
    recycler()
    compile_fallbacks()
    _show_progress(len(feeds), len(feeds), f"the model took {len(feeds) - refused} of these", sys.stderr)
