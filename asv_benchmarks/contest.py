"""The method: check every result, then alternate short bursts among the libraries and keep each one's best."""

import argparse
import hashlib
import math
import os
import pickle
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import fmean
from time import perf_counter

from .benchmarks import zoo
from .benchmarks.measure import Digest, error, tolerance
from .benchmarks.problem import CONVOLUTIONS, Problem
from .benchmarks.workloads import EVERY_PEER, WORKLOADS, Workload
from .worker import Worker, WorkerError

PEER_TOLERANCE = 2e-3  # only has to show that a peer did the same work
# After no round, one, and more: a way this many times slower than the best of its side is not timed again.
HOPELESS = (math.inf, 2.5, 1.4)
TURNS, ENOUGH_SECONDS = 3, 5  # where the mean counts, every library takes as many turns as fit


@dataclass
class Entry:
    """One library on one workload."""

    library: str
    workload: Workload
    seconds: dict[str, float] = field(default_factory=dict)  # for each way of running it
    notes: dict[str, str] = field(default_factory=dict)
    error: float = 0.0
    failure: str = ""
    memory: int | None = None  # the most bytes that a call added

    @property
    def best(self) -> float:
        return min(self.seconds.values(), default=math.inf)

    @property
    def side(self) -> str:
        return "peers" if self.library in EVERY_PEER else self.library

    def fail(self, reason: object) -> None:
        self.failure = str(reason)
        self.seconds.clear()


def _at_once(function: Callable, items: Iterable) -> list:
    with ThreadPoolExecutor(all_cores()) as pool:
        return list(pool.map(function, items))


@cache
def _references_hash() -> str:
    endings = "reference", "problem", "measure", "resnet", "functions", "training", "zoo"
    sources = sorted(path for path in Path(zoo.__file__).parent.glob("*.py") if path.stem.endswith(endings))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


def _reference_file(problem: Problem) -> Path:
    exported = zoo.path(problem.operation).stat().st_mtime_ns if problem.operation in zoo.MODELS else ""
    return zoo.CACHE / "references" / _references_hash() / hashlib.sha256(f"{problem}{exported}".encode()).hexdigest()


def _essence(problem: Problem) -> Problem:
    """Without what leaves the result as it is."""
    problem = next(problem.draws()) if problem.varies else problem
    ignored = ["data_format", "filter_format", "sizes", "beside"]
    ignored += ["dtype"] * (problem.dtype.kind == "f") + ["algorithm"] * (problem.operation in CONVOLUTIONS)
    return problem.without(*ignored)


class Arena(AbstractContextManager):
    """The libraries' processes for one thread count."""

    def __init__(self, threads: int, rounds: int, burst: float) -> None:
        self.threads, self.rounds, self.burst = threads, rounds, burst
        self._workers: dict[tuple[str, int], Worker] = {}
        self._reference_lock = threading.Lock()

    def __exit__(self, *_: object) -> None:
        for worker in self._workers.values():
            worker.close()

    def ask(self, library: str, *request: object, copy: int = 0):
        return self._workers.setdefault((library, copy), Worker(library, self.threads)).ask(*request)

    def _ask_every_copy(self, entry: Entry, request: str, *arguments: object) -> list:
        """A row `beside=copies` runs in one process for each core, all at the same time."""
        copies = all_cores() if entry.workload.problem.settings.get("beside") == "copies" else 1
        return _at_once(
            lambda copy: self.ask(entry.library, request, entry.workload, *arguments, copy=copy), range(copies)
        )

    def hold(self, entries: list[Entry], with_memory: bool = False) -> None:
        """Fills in the entries, which all compute the same result."""
        first, libraries = entries[0].workload, list(dict.fromkeys(entry.library for entry in entries))
        # Building is mostly serial work, so the libraries do it side by side.
        _at_once(lambda library: [self._check(entry) for entry in entries if entry.library == library], libraries)
        if not first.is_mean:
            self._take_bursts(entries)
        elif self.rounds or first.problem.varies:  # even without timing, since a later shape may need another kernel
            self._take_turns(entries)
        for entry in entries:
            if with_memory and entry.library == "numbanet" and entry.seconds:
                entry.memory = self.ask(entry.library, "call_memory", entry.workload, next(iter(entry.seconds)))
        for library in libraries:
            with suppress(WorkerError):
                self.ask(library, "clear")

    def _check(self, entry: Entry) -> None:
        problem = entry.workload.problem
        allowed = max(tolerance(problem), 0 if entry.library == "numbanet" else PEER_TOLERANCE)
        try:
            for way, (result, note) in self._ask_every_copy(entry, "prepare")[0].items():
                found = error(result, self.expected(problem)) if result else 0.0
                if not found <= allowed:
                    raise ValueError(f"wrong result{way and ' in '}{way}: error {found:.1e}, allowed {allowed:.0e}")
                entry.seconds[way], entry.notes[way], entry.error = math.inf, note, max(found, entry.error)
        except (WorkerError, ValueError) as reason:
            entry.fail(reason)

    def expected(self, problem: Problem) -> Digest:
        """The references take longer than the timing, so they are kept on disk until their sources change."""
        problem = _essence(problem)
        file = _reference_file(problem)
        with self._reference_lock:
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                draft = file.with_suffix(f".{os.getpid()}")
                draft.write_bytes(pickle.dumps(self.ask("reference", "expected", problem)))
                draft.replace(file)
        return pickle.loads(file.read_bytes())

    def _take_bursts(self, entries: list[Entry]) -> None:
        for number in range(self.rounds):
            first = number % len(entries)  # so that nobody always follows the same library
            is_second_chance = number == self.rounds // 2 > 1  # for a way whose first burst met a stall
            for entry in entries[first:] + entries[:first]:
                fastest = min(other.best for other in entries if other.side == entry.side)
                try:
                    self._time(entry, math.inf if is_second_chance else HOPELESS[min(number, 2)] * fastest)
                except WorkerError as reason:
                    entry.fail(reason)

    def _take_turns(self, entries: list[Entry]) -> None:
        """Every library makes the same calls, and none of them is left out of its mean."""
        deadline = perf_counter() + ENOUGH_SECONDS
        for number in range(min(self.rounds or TURNS, TURNS)):
            for entry in entries:
                try:
                    for way, mean in entry.seconds.items():
                        latest = fmean(self._ask_every_copy(entry, "turn", way))
                        entry.seconds[way] = (number * mean + latest) / (number + 1) if number else latest
                except WorkerError as reason:
                    entry.fail(reason)
            if perf_counter() > deadline:
                break

    def _time(self, entry: Entry, cutoff: float) -> None:
        burst = self.burst / 4 if entry.library == "limit" else self.burst
        for way, seconds in entry.seconds.items():
            if seconds <= cutoff:
                entry.seconds[way] = min(seconds, self.ask(entry.library, "time", entry.workload, way, burst))


def all_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def command_line(description: str, groups: list[str], threads: list[int], burst: float) -> argparse.ArgumentParser:
    """The options that choose workloads and say how long they are timed."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--group", nargs="+", choices=groups, default=groups, metavar="NAME", help=f"any of: {', '.join(groups)}")
    add("--match", nargs="+", default=[], metavar="TEXT", help="only the rows whose name holds every TEXT")
    add("--threads", nargs="+", type=_positive, default=threads, metavar="N", help="default: %(default)s")
    add("--rounds", type=_positive, default=3, help="bursts for each library (default: %(default)s)")
    add("--burst", type=float, default=burst, metavar="SECONDS", help="length of a burst (default: %(default)s)")
    return parser


def matches(name: object, texts: list[str]) -> bool:
    return all(text in str(name) for text in texts)


def chosen(groups: list[str]) -> list[Workload]:
    return [workload for workload in WORKLOADS if workload.group in groups]
