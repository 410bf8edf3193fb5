"""`python -m numbanet`."""

import sys

import numpy as np
import onnx
import pytest

from numbanet import __main__

from .onnx_cases import Graph
from .processes import finish, start
from .test_cache import COUNTED


def command(*arguments, status=0, **environment):
    return finish(start("-m", "numbanet", *arguments, **environment), status)


def test_info_names_the_target_tile_threads_and_cache(tmp_path):
    lines = command("info", NUMBANET_SIMD="avx512", NUMBA_NUM_THREADS=5, NUMBA_CACHE_DIR=tmp_path)
    facts = dict(line.split(maxsplit=1) for line in lines.splitlines())
    assert facts["target"].startswith("avx512, 32 registers of 512 bits")
    assert "x64 float32" in facts["tile"]
    assert facts["threads"] == "5"
    assert facts["cache"].startswith(str(tmp_path))


def test_warmup_shows_progress_and_leaves_nothing_to_compile(tmp_path):
    process = start("-m", "numbanet", "warmup", "relu", "tanh", "--dtype", "float32", NUMBA_CACHE_DIR=tmp_path)
    assert "#] 2/2" in process.communicate()[1]
    assert process.returncode == 0
    script = COUNTED.format("nn.tanh(nn.relu(np.ones(1 << 20, 'f4')))")
    assert finish(start("-c", script, NUMBA_CACHE_DIR=tmp_path)) == "loaded"


def test_warmup_covers_the_packing_of_a_plans_weights(tmp_path):
    command("warmup", "matmul", "--dtype", "float32", NUMBA_CACHE_DIR=tmp_path)
    script = COUNTED.format("nn.plan(nn.matmul, nn.Input((90, 70), 'f4'), np.ones((70, 200), 'f4'))")
    assert finish(start("-c", script, NUMBA_CACHE_DIR=tmp_path)) == "loaded"


def test_warmup_fails_where_it_can_keep_nothing(tmp_path):
    (tmp_path / "file").touch()
    assert "NUMBA_CACHE_DIR" in command("warmup", status=1, NUMBA_CACHE_DIR=tmp_path / "file")


@pytest.mark.parametrize(("argument", "message"), [("convolve", "choose from activation,"), ("--jobs=0", "at least 1")])
def test_warmup_refuses_bad_arguments(argument, message):
    assert message in command("warmup", argument, status=2)


@pytest.fixture
def model(tmp_path):
    """It takes only even lengths."""
    graph = Graph(x=["batch", "length", 64], mask=["batch", "length", 1])
    pairs = graph.Reshape(graph.Mul("x", "mask"), [0, -1, 128])
    graph.MatMul(pairs, np.ones((128, 64), np.float32))
    onnx.save(graph.model(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def here(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, and returns what it prints."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["numbanet", *map(str, arguments)])
        __main__.main()
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ([], "x 1x128x64, mask 1x128x1"),
        (["--size", "length=20", "--size=batch=3"], "x 3x20x64, mask 3x20x1"),
        (["--input", "x=2x30x64"], "x 2x30x64, mask 2x30x1"),
        (["--input", "mask=mask.npy"], "x 2x40x64, mask 2x40x1"),
    ],
)
def test_profile_settles_open_sizes_and_prints_the_steps(here, model, options, shapes):
    np.save("mask.npy", np.ones((2, 40, 1), np.float32))
    inputs, header, *steps, total = here("profile", model, *options).splitlines()
    assert inputs == f"inputs: {shapes}"
    assert (header.split()[0], steps[-1].split()[0], total.split()[0]) == ("Operation", "matmul", "Total")
    assert "GFLOP/s" in steps[-1]


@pytest.mark.parametrize("name", ["profile", "warmup"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.onnx", "No such file"),
        ("model.onnx --size width=3", "no open size 'width'; it has batch, length"),
        ("model.onnx --input y=3x3", "no input 'y'; it has x, mask"),
        ("model.onnx --input x=3x3", "takes rank 3"),
        ("model.onnx --size length=3", "Reshape"),
        ("model.onnx --size length=99999999999999", "input 'x' needs"),
        ("model.onnx --size length=-1", "is not like height=224"),
        ("model.onnx --input x=", "is not like image="),
        ("model.onnx --input x=missing.npy", "cannot be read"),
    ],
)
def test_what_does_not_fit_a_model_is_explained(here, model, name, arguments, message, capsys):
    with pytest.raises(SystemExit) as ending:
        here(name, *arguments.split())
    assert ending.value.code
    assert message in f"{ending.value.code}{capsys.readouterr().err}"


def test_warmup_of_a_model_covers_its_open_sizes(model, tmp_path):
    command("warmup", model, NUMBA_CACHE_DIR=tmp_path)
    script = f"""import numbanet.onnx
    model = nn.onnx.load({str(model)!r})
    for sizes in [(1, 2), (1, 10), (3, 70), (1, 1000)]:
        model(np.ones((*sizes, 64), "f4"), np.ones((*sizes, 1), "f4"))"""
    assert finish(start("-c", COUNTED.format(script), NUMBA_CACHE_DIR=tmp_path)) == "loaded"


@pytest.mark.slow
def test_a_full_warmup_covers_a_resnet(tmp_path):
    command("warmup", "--dtype", "float32", NUMBA_CACHE_DIR=tmp_path)
    script = """from asv_benchmarks.benchmarks.resnet import sequential
    sequential("resnet18").freeze((1, 3, 224, 224))(np.ones((1, 3, 224, 224), "f4"))"""
    assert finish(start("-c", COUNTED.format(script), NUMBA_CACHE_DIR=tmp_path)) == "loaded"
