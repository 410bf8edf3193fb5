"""Tell a close row's tie from a loss: its ratio to one peer over several runs saved by `compare --json`.

More rounds in one run cannot do that, since where a process's arrays lie in the cache moves all its times alike.
"""

import argparse
import math
from collections import defaultdict
from pathlib import Path
from statistics import median

from tabulate import tabulate

from .report import NAMES, Row, read_results


def ratios_to(peer: str, rows: list[Row]) -> dict[tuple[str, int], list[float]]:
    """By workload and thread count."""
    ratios = defaultdict(list)
    for row in rows:
        if row.best(peer) and not row.failed:
            ratios[row.name, row.threads].append(row.best(peer) / row.best("numbanet"))
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--peer", choices=NAMES, default="pytorch")
    parser.add_argument("--below", type=float, default=math.inf, metavar="RATIO", help="only rows with a lower median")
    options = parser.parse_args()
    _, rows = read_results(options.results, parser)
    table = [
        [f"`{name}`", threads, median(ratios), min(ratios), max(ratios), len(ratios)]
        for (name, threads), ratios in ratios_to(options.peer, rows).items()
        if median(ratios) < options.below
    ]
    headers = ["Workload", "Threads", f"Median ratio to {NAMES[options.peer]}", "Least", "Most", "Runs"]
    print(tabulate(sorted(table, key=lambda cells: cells[2]), headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
