"""Time `auto` beside every named convolution algorithm, and each algorithm beside NumPy's im2col and BLAS."""

import math
import sys
from collections import defaultdict
from statistics import geometric_mean

from tabulate import tabulate

import numbanet as nn

from .benchmarks.flops import flops
from .benchmarks.problem import CONVOLUTIONS, Problem
from .benchmarks.workloads import FILTER_CONVOLUTIONS, GROUPS, Call, Workload, suited
from .contest import Arena, Entry, all_cores, chosen, command_line, matches
from .report import duration

CONVOLUTION_GROUPS = ["dense", "depthwise", "large-kernels", "1d-3d", "filters"]
HOPELESS_SUM = 3e10  # flops: beyond this, on one channel, only the FFT algorithms are tried
ALGORITHMS = dict(zip(CONVOLUTIONS, (nn.FwdConvAlg, nn.BwdDataConvAlg, nn.BwdFilterConvAlg)))


def _planned(problem: Problem, data_format: str) -> Entry:
    return Entry("numbanet", Workload("", problem.using(data_format=data_format), Call.PREPARED))


def _print_failures(entries: list[Entry]) -> int:
    """Prints and counts them. An algorithm may refuse a problem."""
    failed = [entry for entry in entries if entry.failure and not entry.failure.startswith("UnsupportedError")]
    for entry in failed:
        print(f"FAILED {entry.library} on {entry.workload.problem}: {entry.failure}")
    return len(failed)


def auto_beside_named(arena: Arena, workloads: list[Workload], data_format: str, show_all: bool) -> int:
    print(f"\nauto's time over the best named algorithm's, {data_format}")
    ratios, failures = defaultdict(dict), 0
    for workload in workloads:
        problem = workload.problem
        auto = _planned(problem, data_format)
        is_huge = workload.group == "filters" and flops(problem) > HOPELESS_SUM
        names = [name for name in ALGORITHMS[problem.operation].__members__ if "FFT" in name or not is_huge]
        named = {name: _planned(problem.using(algorithm=name), data_format) for name in names}
        arena.hold([auto, *named.values()])
        failures += _print_failures([auto, *named.values()])
        ranking = sorted((entry.best, name) for name, entry in named.items() if entry.seconds)
        if auto.seconds and ranking:
            ratio = ratios[workload.group, problem.operation][problem] = auto.best / ranking[0][0]
            others = ", ".join(f"{name} {duration(seconds)}" for seconds, name in ranking[: None if show_all else 1])
            print(
                f"{ratio:5.2f}  {problem}  auto ({auto.notes[data_format]}) {duration(auto.best)}; {others}", flush=True
            )
    summary = [(GROUPS[group].title, operation, found) for (group, operation), found in ratios.items()]
    summary.append(("All", "", {problem: ratio for found in ratios.values() for problem, ratio in found.items()}))
    table = [
        [title, operation, geometric_mean(found.values()), max(found.values()), max(found, key=found.get)]
        for title, operation, found in summary
        if found
    ]
    print("", tabulate(table, ["Group", "Direction", "Geometric mean", "Worst", "Worst row"], floatfmt=".2f"), sep="\n")
    return failures


def named_beside_numpy(arena: Arena, problems: list[Problem], data_format: str) -> int:
    print(f"\nThe time of NumPy's im2col and BLAS over each algorithm's, {data_format}, as function calls")
    failures = 0
    for problem in problems:
        ours = Entry("numbanet", Workload("", problem.using(data_format=data_format)))
        numpy = Entry("numpy", Workload("", problem.without("algorithm")))
        arena.hold([ours, numpy])
        failures += _print_failures([ours, numpy])
        if math.isfinite(ours.best + numpy.best):
            print(f"{numpy.best / ours.best:5.2f}  {problem}  {duration(ours.best)}; NumPy {duration(numpy.best)}")
        elif ours.failure.startswith("UnsupportedError"):
            print(f"    -  {problem}  {ours.failure}")
    return failures


def _convolutions(groups: list[str], direction: str) -> list[Workload]:
    """Filters have no gradients."""
    found = [each for each in chosen(groups) if each.group != "filters"]
    if "filters" in groups and direction == "conv":
        found += [Workload("filters", Problem(line)) for line in FILTER_CONVOLUTIONS]
    return [Workload(each.group, each.problem.under(direction)) for each in found]


def main() -> int:
    parser = command_line(__doc__, CONVOLUTION_GROUPS, threads=[all_cores()], burst=0.02)
    add = parser.add_argument
    add("--direction", nargs="+", choices=CONVOLUTIONS, default=CONVOLUTIONS)
    add("--data-format", nargs="+", choices=("NCHW", "NHWC"), default=["NCHW"], help="default: NCHW")
    add("--only", choices=("auto", "numpy"), help="make just one of the two comparisons")
    add("--all-times", action="store_true", help="print every algorithm's time, not only the best")
    options = parser.parse_args()
    workloads = [
        workload
        for direction in options.direction
        for workload in _convolutions(options.group, direction)
        if options.only != "numpy" and matches(workload.problem, options.match)
    ]
    showcases = [
        suited(direction, algorithm.name) for direction in options.direction for algorithm in ALGORITHMS[direction]
    ]
    showcases = [problem for problem in showcases if options.only != "auto" and matches(problem, options.match)]
    if not workloads and not showcases:
        parser.error("no row matches")
    failures = 0
    for threads in options.threads:
        print(f"\nThreads: {threads}")
        with Arena(threads, options.rounds, options.burst) as arena:
            for data_format in options.data_format:
                if workloads:
                    failures += auto_beside_named(arena, workloads, data_format, options.all_times)
                if showcases:
                    failures += named_beside_numpy(arena, showcases, data_format)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
