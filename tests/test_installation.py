"""A wheel and a git URL each install into an empty environment, and work from another folder."""

import os
import subprocess
import sys
import venv

import pytest

from .processes import ROOT

pytestmark = pytest.mark.network

CHECK = """
import importlib.resources, sys, numbanet as nn, numbanet.layers
assert nn.__file__.startswith(sys.prefix) and importlib.resources.files(nn).joinpath("py.typed").is_file()
print(nn.conv([1.0, 2, 3, 4], [1.0, 10], data_format="W").tolist())
"""


def output_of(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(command, cwd=cwd, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_install_and_convolve(source, tmp_path):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        output_of(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)
        [requirement] = tmp_path.glob("*-py3-none-any.whl")
    venv.create(tmp_path / "environment", with_pip=True)
    python = tmp_path / "environment" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    output_of(python, "-m", "pip", "install", "--quiet", requirement, cwd=tmp_path)
    installed = output_of(python, "-m", "pip", "freeze", cwd=tmp_path).splitlines()
    assert sorted(line.split("=")[0].split()[0] for line in installed) == ["llvmlite", "numba", "numbanet", "numpy"]
    assert output_of(python, "-c", CHECK, cwd=tmp_path) == "[21.0, 32.0, 43.0]\n"
