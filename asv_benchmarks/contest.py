"""The method: check every result, then alternate short bursts among the libraries and keep each one's best."""

import argparse
import math
import os
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field

from .benchmarks.measure import Digest, error, tolerance
from .benchmarks.problem import CONVOLUTIONS, Problem
from .benchmarks.workloads import EVERY_PEER, WORKLOADS, Workload
from .worker import Worker, WorkerError

PEER_TOLERANCE = 2e-3  # only has to show that a peer did the same work
# After no round, one, and more: a way this many times slower than the best of its side is not timed again.
HOPELESS = (math.inf, 2.5, 1.4)

_expected: dict[Problem, Digest] = {}


@dataclass
class Entry:
    """One library on one workload."""

    library: str
    workload: Workload
    seconds: dict[str, float] = field(default_factory=dict)  # for each way of running it
    notes: dict[str, str] = field(default_factory=dict)
    error: float = 0.0
    failure: str = ""

    @property
    def best(self) -> float:
        return min(self.seconds.values(), default=math.inf)

    @property
    def side(self) -> str:
        return "peers" if self.library in EVERY_PEER else self.library

    def fail(self, reason: object) -> None:
        self.failure = str(reason)
        self.seconds.clear()


class Arena(AbstractContextManager):
    """The libraries' processes for one thread count."""

    def __init__(self, threads: int, rounds: int, burst: float) -> None:
        self.threads, self.rounds, self.burst = threads, rounds, burst
        self._workers: dict[str, Worker] = {}

    def __exit__(self, *_: object) -> None:
        for worker in self._workers.values():
            worker.close()

    def ask(self, library: str, *request: object):
        if library not in self._workers:
            self._workers[library] = Worker(library, self.threads)
        return self._workers[library].ask(*request)

    def hold(self, entries: list[Entry]) -> None:
        """Fills in the entries, which all compute the same result."""
        for entry in entries:
            try:
                self._check(entry)
            except (WorkerError, ValueError) as reason:
                entry.fail(reason)
        for number in range(self.rounds):
            first = number % len(entries)  # so that nobody always follows the same library
            is_second_chance = number == self.rounds // 2 > 1  # for a way whose first burst met a stall
            for entry in entries[first:] + entries[:first]:
                fastest = min(other.best for other in entries if other.side == entry.side)
                try:
                    self._time(entry, math.inf if is_second_chance else HOPELESS[min(number, 2)] * fastest)
                except WorkerError as reason:
                    entry.fail(reason)
        for library in {entry.library for entry in entries}:
            with suppress(WorkerError):
                self.ask(library, "clear")

    def _check(self, entry: Entry) -> None:
        problem = entry.workload.problem
        allowed = tolerance(problem) if entry.library == "numbanet" else PEER_TOLERANCE
        for way, (result, note) in self.ask(entry.library, "prepare", entry.workload).items():
            found = 0.0 if entry.library == "limit" else error(result, self.expected(problem))
            if not found <= allowed:
                raise ValueError(f"wrong result{way and ' in '}{way}: error {found:.1e}, allowed {allowed:.0e}")
            entry.seconds[way], entry.notes[way], entry.error = math.inf, note, max(found, entry.error)

    def expected(self, problem: Problem) -> Digest:
        problem = problem.without("dtype", "data_format", "filter_format")
        if problem.operation in CONVOLUTIONS:
            problem = problem.without("algorithm")
        if problem not in _expected:
            _expected[problem] = self.ask("reference", "expected", problem)
        return _expected[problem]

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
