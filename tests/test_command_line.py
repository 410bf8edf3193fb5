"""`python -m numbanet`."""

import pytest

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


@pytest.mark.slow
def test_a_full_warmup_covers_a_resnet(tmp_path):
    command("warmup", "--dtype", "float32", NUMBA_CACHE_DIR=tmp_path)
    script = """from asv_benchmarks.benchmarks.resnet import sequential
    sequential("resnet18").freeze((1, 3, 224, 224))(np.ones((1, 3, 224, 224), "f4"))"""
    assert finish(start("-c", COUNTED.format(script), NUMBA_CACHE_DIR=tmp_path)) == "loaded"
