"""Runs a script in a fresh Python, for what a process settles only once: threading layer, CPU target, cache."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent
PRELUDE = "import numba, numpy as np, numbanet as nn\n"


def start(*arguments, cwd=ROOT, **environment):
    variables = os.environ | {"PYTHONPATH": str(ROOT)} | {name: str(value) for name, value in environment.items()}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=variables, cwd=cwd, **pipes)


def finish(process, status=0):
    """The output of a process that must end with this status."""
    try:
        output, errors = process.communicate(timeout=1800)
    finally:
        process.kill()
    assert process.returncode == status, output + errors
    return (errors if status else output).strip()


def run(script, **environment):
    return finish(start("-c", PRELUDE + textwrap.dedent(script), **environment))
