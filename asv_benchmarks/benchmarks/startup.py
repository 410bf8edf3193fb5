"""The time from starting Python to a first result, with Numba's disk cache empty and full."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from .profiles import PROFILE

UNIT = "import numba; numba.njit(lambda x: x + 1)(1)"
SCRIPTS = {
    "import": "import numbanet",
    "conv": """
import numpy as np, numbanet as nn
nn.conv(np.ones((1, 64, 56, 56), "float32"), np.ones((64, 64, 3, 3), "float32"), padding=1)
""",
    "resnet18": f"""
import sys
sys.path.append({str(Path(__file__).parents[2])!r})
import numpy as np
from asv_benchmarks.benchmarks.resnet import sequential
x = np.ones((1, 3, 224, 224), "float32")
sequential("resnet18").freeze(x.shape)(x)
""",
}


def process_seconds(script: str, cache: str) -> float:
    # An installed package has its bytecode, so a checkout must be allowed to keep its own.
    environment = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
    start = perf_counter()
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    return perf_counter() - start


def seconds_from_scratch(script: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        return process_seconds(script, cache)


def start_up(name: str, repeats: int) -> dict[str, tuple[float, float]]:
    """For an empty and a full cache: the script's time, and that of a trivial njit process run next to it."""
    with tempfile.TemporaryDirectory() as cache:
        before, empty = process_seconds(UNIT, cache), process_seconds(SCRIPTS[name], cache)
        pairs = [(process_seconds(UNIT, cache), process_seconds(SCRIPTS[name], cache)) for _ in range(repeats)]
    unit, full = map(min, zip(*pairs))
    return {"empty": (empty, min(before, pairs[0][0])), "full": (full, unit)}


class StartUp:
    """In units of a process that imports Numba and runs one trivial njit function."""

    param_names = ("script", "cache")
    params = (["import"] if PROFILE == "tiny" else list(SCRIPTS), ["empty", "full"])

    def setup_cache(self) -> dict[str, dict[str, tuple[float, float]]]:
        return {name: start_up(name, repeats=3 if PROFILE == "full" else 1) for name in self.params[0]}

    def track_first_result(self, times: dict, script: str, cache: str) -> float:
        seconds, unit = times[script][cache]
        return seconds / unit

    track_first_result.unit = "trivial processes"
