"""Render results saved by `compare --json` as Markdown, and as a chart."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from tabulate import tabulate

from .benchmarks.workloads import GROUPS

NAMES = {"pytorch": "PyTorch", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "ncnn": "ncnn", "numpy": "NumPy"}
NAMES |= {"scipy": "SciPy", "opencv": "OpenCV", "baseline": "Baseline"}
WHOLE_MODELS = "resnet18", "resnet50", "transformers", "sequences", "vision", "quantized"
NEAR_COPY = 0.8
LEGEND = (
    "A ratio is the fastest peer's time over numbanet's, so above 1 numbanet is faster. "
    f"A star marks a row that runs at {NEAR_COPY:.0%} or more of the speed of a copy; it does not change the ratio."
)


@dataclass
class Row:
    group: str
    name: str
    threads: int
    seconds: dict[str, dict[str, float]]  # by library, then by way of running it
    failures: dict[str, str]
    algorithms: dict[str, str]
    error: float
    flops: int | None
    limit_seconds: float | None  # at the FMA peak if the row has `flops`, else of a copy
    memory: float | None = None  # the most that a call added, in multiples of its result

    @property
    def failed(self) -> bool:
        return "numbanet" in self.failures

    def best(self, library: str) -> float | None:
        return min(self.seconds.get(library, {}).values(), default=None)

    @property
    def ratio(self) -> float | None:
        peers = [self.best(library) for library in self.seconds if library != "numbanet"]
        return min(peers) / self.best("numbanet") if peers and not self.failed else None

    @property
    def share_of_limit(self) -> float | None:
        return self.limit_seconds / self.best("numbanet") if self.limit_seconds and not self.failed else None

    @property
    def against_targets(self) -> list[tuple[float, float, str]]:
        """For each target of this row that was measured: the figure, the most that it may be, and its unit."""
        found, seconds = [], self.best("numbanet")
        for unit, most in GROUPS[self.group].targets.get(self.name, {}).items() if seconds else ():
            if unit == "ms":
                found.append((seconds * 1e3, most, "ms"))
            elif unit == "memory" and self.memory is not None:
                found.append((self.memory, most, "× the result's memory"))
            elif self.best(unit):
                name = next(iter(self.seconds[unit])) if unit == "baseline" else NAMES[unit]
                found.append((seconds / self.best(unit), most, f"× {name}"))
        return found

    @property
    def near_copy(self) -> bool:
        return not self.flops and (self.share_of_limit or 0) >= NEAR_COPY


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    unit, size = next(pair for pair in [("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)] if seconds >= 0.9995 * pair[1])
    return f"{seconds / (size or 1e-9):.3g} {unit}"


def threads_text(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


def _columns(group: str) -> list[str]:
    return ["Ratio", "numbanet", *(NAMES[peer] for peer in GROUPS[group].peers), "Limit"]


def _cells(row: Row) -> list[str]:
    ratio = "FAILED" if row.failed else f"{row.ratio:.2f}{'*' * row.near_copy}" if row.ratio else "-"
    libraries = ["numbanet", *GROUPS[row.group].peers]
    times = ["failed" if library in row.failures else duration(row.best(library)) for library in libraries]
    limit = f"{row.share_of_limit:.0%} {'peak' if row.flops else 'copy'}" if row.share_of_limit else "-"
    return [ratio, *times, limit]


def _details(row: Row) -> str:
    """numbanet's rate, the layout and algorithm that it did best with, and its time in the other layout."""
    if row.failed:
        return ""
    if targets := row.against_targets:
        verdicts = (f"{x:.2f} {unit} ({'within' if x <= most else 'OVER'} {most:g})" for x, most, unit in targets)
        return ", ".join(verdicts)
    (way, seconds), *others = sorted(row.seconds["numbanet"].items(), key=lambda item: item[1])
    parts = [f"{row.flops / seconds / 1e9:.0f} GFLOP/s"] if row.flops else []
    parts += [way if others else "", row.algorithms.get(way), *(f"({name} {duration(time)})" for name, time in others)]
    return " ".join(filter(None, parts))


def _aligned(cells: list[str], group: str) -> str:
    return "  ".join(cell.rjust(max(len(column), 9)) for cell, column in zip(cells, _columns(group)))


def heading(row: Row, timed: bool) -> str:
    title = f"\n{GROUPS[row.group].title}, {threads_text(row.threads)}"
    return f"{title}\n{_aligned(_columns(row.group), row.group)}" if timed else title


def line(row: Row, timed: bool) -> str:
    """A row for the terminal. Its name comes last, so that the columns line up without knowing the later rows."""
    if timed:
        text = f"{_aligned(_cells(row), row.group)}  {row.name}  {_details(row)}".rstrip()
    else:
        text = f"{'FAILED' if row.failed else f'error {row.error:.0e}':>11}  {row.name}"
    return "\n".join([text, *(f"{'':11}{library}: {reason}" for library, reason in row.failures.items())])


def conditions(header: dict) -> str:
    versions = ", ".join(f"{NAMES.get(name, name)} {number}" for name, number in header["versions"].items() if number)
    return f"`{header['command']}` on {header['processor']}; {versions}.\n{LEGEND}"


def sections(rows: list[Row]) -> dict[tuple[str, int], list[Row]]:
    """The rows by group and thread count, in the groups' order."""
    found: dict[tuple[str, int], list[Row]] = {}
    for row in sorted(rows, key=lambda row: (list(GROUPS).index(row.group), row.threads)):
        found.setdefault((row.group, row.threads), []).append(row)
    return found


def _is_rated(row: Row) -> bool:
    return bool(row.ratio) and GROUPS[row.group].has_mean


def summary(rows: list[Row], style: str) -> str:
    table = []
    for (group, threads), section in sections(rows).items():
        rated = [row for row in section if _is_rated(row)]
        figures = ["-"] * 3
        if rated:
            worst = min(rated, key=lambda row: row.ratio)
            mean = geometric_mean(row.ratio for row in rated)
            figures = [f"{mean:.2f}", f"{worst.ratio:.2f}{'*' * worst.near_copy}", f"`{worst.name}`"]
        counts = {
            "slower": sum(row.ratio < 1 for row in rated),
            "over their target": sum(any(x > most for x, most, _ in row.against_targets) for row in section),
            "starred": sum(row.near_copy for row in section),
            "FAILED": sum(row.failed for row in section),
        }
        remarks = [str(len(section)), *(f"{count} {what}" for what, count in counts.items() if count)]
        table.append([GROUPS[group].title, threads, *figures, ", ".join(remarks)])
    headers = ["Group", "Threads", "Geometric mean", "Worst", "Worst row", "Rows"]
    return tabulate(table, headers, style, disable_numparse=True)


def full_tables(rows: list[Row]) -> str:
    parts = []
    for (group, threads), section in sections(rows).items():
        table = [[f"`{row.name}`", *_cells(row), row.failures.get("numbanet") or _details(row)] for row in section]
        parts.append(f"### {GROUPS[group].title}, {threads_text(threads)}")
        parts.append(tabulate(table, ["Workload", *_columns(group), "Details"], "github", disable_numparse=True))
    return "\n\n".join(parts)


def draw(rows: list[Row], title: str, path: Path) -> None:
    """A bar for each whole model, as long as its ratio."""
    from matplotlib.figure import Figure

    models = [row for row in rows if row.ratio and row.group in WHOLE_MODELS and not row.name.endswith("[layers]")]
    names, counts = list(dict.fromkeys(row.name for row in models)), sorted({row.threads for row in models})
    figure = Figure(figsize=(8, 1.2 + 0.25 * len(names) * len(counts)), layout="constrained")
    axes, height = figure.subplots(), 0.8 / max(len(counts), 1)
    for slot, threads in enumerate(counts):
        own = [row for row in models if row.threads == threads]
        places = [names.index(row.name) - 0.4 + (slot + 0.5) * height for row in own]
        bars = axes.barh(places, [row.ratio for row in own], height, label=threads_text(threads))
        axes.bar_label(bars, [f"{row.ratio:.2f}×, {duration(row.best('numbanet'))}" for row in own], padding=4, size=9)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(names)), [name.removesuffix(" [onnx]") for name in names])
    axes.set(title=title, xmargin=0.25, ylim=(len(names) - 0.4, -0.6))
    axes.set_xlabel("The fastest peer's time over numbanet's, and numbanet's time")
    axes.legend(loc="upper right", frameon=False)
    figure.savefig(path, dpi=110)


def read_results(paths: list[Path], parser: argparse.ArgumentParser) -> tuple[list[dict], list[Row]]:
    """Each saved run, and the rows of them all."""
    try:
        runs = [json.loads(path.read_text()) for path in paths]
        return runs, [Row(**row) for run in runs for row in run["rows"]]
    except (OSError, ValueError, KeyError, TypeError) as reason:
        parser.error(f"cannot read the results: {reason}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="a row in a later file replaces that of an earlier one")
    parser.add_argument("--full", action="store_true", help="print every row, after the summary")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the whole models, as a .png or .svg file")
    options = parser.parse_args()
    runs, found = read_results(options.results, parser)
    rows = list({(row.group, row.name, row.threads): row for row in found}.values())
    print(conditions(runs[0]), *(f"Some rows are from `{run['command']}`." for run in runs[1:]), sep="\n")
    print("", summary(rows, "github"), sep="\n")
    if options.full:
        print("", full_tables(rows), sep="\n")
    if options.chart:
        draw(rows, f"Whole models on {runs[0]['processor']}", options.chart)


if __name__ == "__main__":
    main()
