"""Time numbanet beside its peers and print the table. A ratio is the fastest peer's time over numbanet's."""

import argparse
import dataclasses
import json
import math
import os
import platform
import shlex
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import numpy as np

from . import report
from .benchmarks import zoo
from .benchmarks.flops import flops
from .benchmarks.problem import TRAINED, Problem, operands
from .benchmarks.workloads import EVERY_PEER, GROUPS, Workload
from .contest import Arena, Entry, all_cores, chosen, command_line, matches
from .report import Row
from .worker import WorkerError


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = fields.get("flags", "").split()
    vectors = ", AVX-512" if "avx512f" in flags else ", AVX2" if "avx2" in flags else ""
    return f"{fields.get('model name') or platform.processor() or platform.machine()}{vectors}, {all_cores()} cores"


def _result_bytes(arena: Arena, problem: Problem) -> int:
    size = np.dtype(problem.settings.get("output", problem.dtype)).itemsize
    return sum(math.prod(shape) * size * cells.itemsize // 8 for shape, cells in arena.expected(problem))  # complex: 16


def _limit(arena: Arena, workload: Workload) -> tuple[Problem, int] | None:
    """The problem that shows the machine's limit, and how many times the workload amounts to it."""
    problem = workload.problem
    has_none = problem.operation in ("lsh_projection", *TRAINED, *zoo.MODELS)
    if has_none or workload.is_mean or workload.group.startswith("tiny"):
        return None
    if count := flops(problem):
        return Problem(f"fma dtype={problem.dtype}"), count
    written = _result_bytes(arena, problem)
    read = written if problem.operation == "take" else sum(array.nbytes for array in operands(problem)[0])
    return Problem(f"copy {(read + written) // 2}"), 1  # a copy both reads and writes its bytes


def _peers(workload: Workload) -> list[str]:
    group = GROUPS[workload.group]
    return [peer for peer in group.peers if peer in group.targets.get(str(workload), group.peers)]


def _measure(arena: Arena, workloads: list[Workload], libraries: list[str]) -> Iterator[Row]:
    """Rows for workloads that differ only in how numbanet is called, and so share their peers' times."""
    first, group = workloads[0], GROUPS[workloads[0].group]
    ours = [Entry("numbanet", each) for each in workloads]
    theirs = [Entry(peer, first) for peer in _peers(first) if peer in libraries]
    limit = _limit(arena, first) if arena.rounds else None
    limits = [Entry("limit", Workload(first.group, limit[0]))] if limit else []
    arena.hold(ours + theirs + limits, with_memory=arena.rounds > 0 and "memory" in group.targets.get(str(first), ()))
    for entry in ours:
        entries = [entry, *theirs]
        yield Row(
            group=first.group,
            name=str(first.problem) if len(group.calls) == 1 else str(entry.workload),
            threads=arena.threads,
            seconds={each.library: each.seconds for each in entries if each.seconds},
            failures={each.library: each.failure for each in entries if each.failure},
            algorithms={way: note for way, note in entry.notes.items() if note},
            error=entry.error,
            flops=None if first.is_mean else flops(first.problem),
            limit_seconds=limits[0].best * limit[1] if limit and limits[0].seconds else None,
            memory=entry.memory and entry.memory / _result_bytes(arena, first.problem),
        )


def _rows(workloads: list[Workload], options: argparse.Namespace, versions: dict[str, str]) -> Iterator[Row]:
    """Measures the workloads at each thread count, noting the version of each library that is installed."""
    needed = {peer for workload in workloads for peer in _peers(workload)}
    libraries = ["numbanet", *(peer for peer in options.peers if peer in needed)]
    for threads in options.threads:
        with Arena(threads, options.rounds, options.burst) as arena:
            with ThreadPoolExecutor() as pool:  # importing the libraries takes longer than timing a row
                started = {library: pool.submit(arena.ask, library, "version") for library in libraries}
            for library, version in started.items():
                try:
                    versions[library] = version.result()
                except WorkerError as reason:
                    print(f"Skipping {library}: {reason}")
                    libraries.remove(library)
            for _, same in groupby(workloads, lambda each: each if each.is_mean else (each.group, each.problem)):
                yield from _measure(arena, list(same), libraries)


def _save(path: Path, header: dict, rows: list[Row]) -> None:
    partial = path.with_name(path.name + ".part")  # an interrupted run leaves the last whole file
    partial.write_text(json.dumps(header | {"rows": [dataclasses.asdict(row) for row in rows]}, indent=1))
    os.replace(partial, path)


def main() -> int:
    parser = command_line(__doc__, list(GROUPS), threads=sorted({1, all_cores()}), burst=0.03)
    add = parser.add_argument
    add("--peers", nargs="*", choices=EVERY_PEER, metavar="PEER", help=f"any of: {', '.join(EVERY_PEER)}")
    add("--json", type=Path, metavar="FILE", help="save the results after every row, for asv_benchmarks.report")
    add("--check", action="store_true", help="only run numbanet once, to compile it and check its results")
    add("--list", action="store_true", help="only print the rows' names")
    options = parser.parse_args()
    if options.peers is None:
        options.peers = [] if options.check else EVERY_PEER
    if options.check:
        options.rounds, options.threads = 0, options.threads[:1]
    if options.json and (options.check or not options.json.parent.is_dir()):
        parser.error("--json needs an existing folder, and times, which --check does not take")
    workloads = [workload for workload in chosen(options.group) if matches(workload, options.match)]
    if not workloads:
        parser.error("no row matches; --list shows the names")
    if options.list:
        print(*(f"{workload.group:14} {workload}" for workload in workloads), sep="\n")
        return 0

    zoo.fetch(workload.problem.operation for workload in workloads)
    command = shlex.join(["python", "-m", __spec__.name, *sys.argv[1:]])
    header, rows = {"command": command, "processor": _processor(), "versions": {}}, []
    for row in _rows(workloads, options, header["versions"]):
        if not rows or (row.group, row.threads) != (rows[-1].group, rows[-1].threads):
            print(report.heading(row, timed=not options.check))
        print(report.line(row, timed=not options.check), flush=True)
        rows.append(row)
        if options.json:
            _save(options.json, header, rows)
    failed = sum(row.failed for row in rows)
    if options.check:
        print(f"\n{len(rows) - failed} of {len(rows)} rows are right.")
    else:
        print("", report.conditions(header), "", report.summary(rows, "simple"), sep="\n")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
