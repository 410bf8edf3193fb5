"""One library in a process of its own, which is suspended whenever it is not being asked for something.

Suspension is the one sure way to keep a library's spinning threads off the cores during another's turn.
"""

import gc
import importlib
import os
import pickle
import subprocess
import sys
import traceback
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from . import memory
from .benchmarks.measure import Case, Digest, burst, digest
from .benchmarks.problem import Problem, normal
from .benchmarks.situations import situated
from .benchmarks.workloads import Workload

ROOT = Path(__file__).parents[1]
_MODULES = {"numbanet": "benchmarks.cases", "reference": "benchmarks.reference", "limit": "limits"}


class WorkerError(Exception):
    """The library raised an exception, or its process died."""


def environment(threads: int) -> dict[str, str]:
    """This process's environment, with the thread count set for every library."""
    names = ("NUMBA", "OMP", "MKL", "OPENBLAS")
    # Left alone, glibc gives a peer reused memory or fresh pages for its results, by the luck of the rows before.
    warm_heap = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
    return warm_heap | os.environ | {f"{name}_NUM_THREADS": str(threads) for name in names}


class Worker:
    """Starts on first use, and again after a crash."""

    def __init__(self, library: str, threads: int) -> None:
        self.library, self.threads = library, threads
        self._process: psutil.Popen | None = None

    def ask(self, request: str, *arguments: Any) -> Any:
        """Calls the method of `_Host` with that name."""
        if self._process is None:
            command = [sys.executable, "-m", __name__, self.library, str(self.threads)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._process = psutil.Popen(command, cwd=ROOT, env=environment(self.threads), **pipes)
        process = self._process
        try:
            process.resume()
            pickle.dump((request, arguments), process.stdin)
            process.stdin.flush()
            failure, answer = pickle.load(process.stdout)
            process.suspend()
        except (EOFError, BrokenPipeError, pickle.UnpicklingError, psutil.NoSuchProcess):
            self._process = None
            raise WorkerError(f"the process died with status {process.wait()}") from None
        if failure:
            raise WorkerError(failure)
        return answer

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None


class _Host:
    """The far end of a `Worker`."""

    def __init__(self, library: str, threads: int) -> None:
        self._library, self._threads = library, threads
        self._cases: dict[Workload, dict[str, Case]] = {}

    @property
    def _module(self) -> Any:
        return importlib.import_module("." + _MODULES.get(self._library, f"peers.{self._library}"), __package__)

    def version(self) -> str:
        return self._module.VERSION

    def expected(self, problem: Problem) -> Digest:
        return digest(self._module.expected(problem))

    def prepare(self, workload: Workload) -> dict[str, tuple[Digest, str]]:
        """Builds each way to run the workload and runs it once. Returns their results and notes."""
        cases = self._cases[workload] = situated(partial(self._module.cases, threads=self._threads), workload)
        return {way: (digest(case.read(case.run())), case.note) for way, case in cases.items()}

    def time(self, workload: Workload, way: str, seconds: float) -> float:
        gc.disable()
        try:
            return burst(self._cases[workload][way], seconds)
        finally:
            gc.enable()

    def turn(self, workload: Workload, way: str) -> float:
        return self._cases[workload][way].turn()

    def call_memory(self, workload: Workload, way: str) -> int:
        importlib.import_module("numbanet._runtime.results").forget_blocks()  # or the result would look free
        if not workload.problem.varies:
            return memory.added_by(self._cases[workload][way].run)
        *_, unseen = workload.problem.draws()
        return memory.added_by(self._module.cases(replace(workload, problem=unseen), self._threads)[way].run)

    def network_memory(self, workload: Workload, way: str) -> tuple[int, int]:
        """The resident and peak bytes of this process, with nothing but one way of running the network built."""
        case = self._module.network(workload, way)
        normal.cache_clear()
        memory.release_freed()
        for _ in range(3):
            case.run()
        return memory.resident()

    def training_memory(self, workload: Workload, way: str) -> int:
        """The most that a model and its first steps add, once a batch of two has loaded the library's code."""

        def train(problem: Problem) -> None:
            case = self._module.network(replace(workload, problem=problem), way)
            for _ in range(3):
                case.run()

        (batch, *_), text = workload.problem.shapes[0], workload.problem.text
        train(Problem(text.replace(f" {batch}x", " 2x")))
        return memory.added_by(partial(train, workload.problem))

    def clear(self) -> None:
        self._cases.clear()


def _serve(host: _Host) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not land among the replies
    while sys.stdin.buffer.peek(1):
        request, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = None, getattr(host, request)(*arguments)
        except Exception as error:
            if os.environ.get("NUMBANET_TRACEBACK"):
                traceback.print_exc()
            reply = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}", None
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve(_Host(sys.argv[1], int(sys.argv[2])))
