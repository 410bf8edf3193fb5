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


MODEL = """
import numpy as np, onnx.parser, numbanet.onnx
graph = "g (float[N, 1, 4] x) => (float[N, 1, 3] y) <float[1, 1, 2] w = {1, 10}> {t = Conv(x, w) y = Relu(t)}"
onnx.save(onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 20]>' + graph), "model.onnx")
print(numbanet.onnx.load("model.onnx")(np.float32([[[1, 2, 3, -4]]]))[0].tolist())
"""


def output_of(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(command, cwd=cwd, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_install_then_run_a_convolution_and_a_model(source, tmp_path):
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

    output_of(python, "-m", "pip", "install", "--quiet", "numbanet[onnx]", cwd=tmp_path)  # adds to what is installed
    assert output_of(python, "-c", MODEL, cwd=tmp_path) == "[[[21.0, 32.0, 0.0]]]\n"
    assert "conv" in output_of(python, "-m", "numbanet", "profile", "model.onnx", cwd=tmp_path)
