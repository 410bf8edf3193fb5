"""The disk cache saves compilation, and whatever is wrong with it costs only time."""

import importlib.machinery
import shutil
import sys

import pytest

import numbanet as nn

from .processes import ROOT, finish, run, start

COUNTED = """
import numba.core.event
with numba.core.event.install_recorder("numba:compile") as compilations:
    import numpy as np, numbanet as nn
    {}
print("compiled" if compilations.buffer else "loaded")
"""
RELU = COUNTED.format("print(nn.relu(np.float32([-1, 2])))")
COMPILED, LOADED = "[0. 2.]\ncompiled", "[0. 2.]\nloaded"


def relu(cache, before="", **environment):
    return finish(start("-c", before + RELU, NUMBA_CACHE_DIR=cache, **environment))


def entries(cache):
    return sorted(cache.glob("numbanet/*/*"))


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    assert relu(cache) == COMPILED
    return cache


@pytest.fixture
def cache(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "cache")


def test_an_import_compiles_and_loads_nothing(tmp_path):
    script = COUNTED.format("import numbanet.layers; print(len(nn._runtime.native._loaded))")
    assert finish(start("-c", script, NUMBA_CACHE_DIR=tmp_path)) == "0\nloaded"
    assert not list(tmp_path.iterdir())


def test_a_second_run_compiles_nothing(cache):
    before = entries(cache)
    assert relu(cache) == LOADED
    assert entries(cache) == before


def test_a_second_run_of_a_network_compiles_nothing():
    network = """from numbanet.layers import Activation, Conv, GlobalPooling, Pooling, Sequential, Softmax
    layers = Conv(np.ones((32, 32, 3, 3), "f4")), Activation("relu"), Pooling(2), GlobalPooling(), Softmax()
    Sequential(*layers).freeze((1, 32, 30, 30))(np.ones((1, 32, 30, 30), "f4"))"""
    run(COUNTED.format(network))
    assert run(COUNTED.format(network)) == "loaded"


def test_an_edit_to_the_simd_layer_invalidates_the_cache(cache, tmp_path):
    copy = shutil.copytree(ROOT / "numbanet", tmp_path / "numbanet", ignore=shutil.ignore_patterns("__pycache__"))
    assert relu(cache, cwd=tmp_path) == LOADED
    with open(copy / "_simd/memory.py", "a") as source:
        source.write("_store = store\n@traced\ndef store(y, value, live=None):\n    _store(y, value + 1, live)\n")
    assert relu(cache, cwd=tmp_path) == "[1. 3.]\ncompiled"


def test_another_target_has_entries_of_its_own(cache):
    other = "neon" if run("print(nn._simd.TARGET.name)") == "sse" else "sse"
    assert relu(cache, NUMBANET_SIMD=other) == COMPILED


def test_another_abi_of_the_same_python_has_a_folder_of_its_own(monkeypatch):
    folder = nn._runtime.cache.folder.__wrapped__
    usual = folder()
    monkeypatch.setattr(importlib.machinery, "EXTENSION_SUFFIXES", [".cpython-399t.so"])
    assert folder() != usual


def test_four_processes_that_start_together(tmp_path):
    processes = [start("-c", RELU, NUMBA_CACHE_DIR=tmp_path) for _ in range(4)]
    assert all(finish(process) in (COMPILED, LOADED) for process in processes)
    assert relu(tmp_path) == LOADED


INTERRUPTED = """
import signal, traceback

def interrupt_code_generation(_, frame):
    if any(caller.f_code.co_name in ("emit_object", "finalize_object") for caller, _ in traceback.walk_stack(frame)):
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise KeyboardInterrupt

nn.relu(np.float32([-1, 2]))
signal.signal(signal.SIGALRM, interrupt_code_generation)
signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
try:
    nn.tanh(np.float32([0]))
except KeyboardInterrupt:
    print(nn.tanh(np.float32([0, 20])))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_a_call_that_is_interrupted_while_it_compiles_can_be_repeated(tmp_path):
    assert run(INTERRUPTED, NUMBA_CACHE_DIR=tmp_path) == "[0. 1.]"


DAMAGE = {
    "truncated": lambda content, other: content[: len(content) // 2],
    "empty": lambda content, other: b"",
    "one bit flipped": lambda content, other: content[:-99] + bytes([content[-99] ^ 1]) + content[-98:],
    "another entry's content": lambda content, other: other,
}


def together_and_apart(names):
    """By default one process meets them all."""
    apart = [pytest.param([name], id=name, marks=pytest.mark.slow) for name in names]
    return [pytest.param(list(names), id="together"), *apart]


@pytest.mark.parametrize("kinds", together_and_apart(DAMAGE))
def test_damaged_entries_are_compiled_again_and_mended(cache, kinds):
    contents, damaged = [entry.read_bytes() for entry in entries(cache)], {}
    assert len(contents) >= len(kinds)
    for index, entry in enumerate(entries(cache)):
        damaged[entry] = DAMAGE[kinds[index % len(kinds)]](contents[index], contents[index - 1])
        entry.write_bytes(damaged[entry])
    assert relu(cache) == COMPILED
    assert [entry.name for entry, content in damaged.items() if entry.read_bytes() == content] == []
    assert relu(cache) == LOADED


def test_an_entry_whose_callee_is_missing(cache):
    [callee] = cache.glob("numbanet/*/numbanet_execute_*")
    callee.unlink()
    assert relu(cache).startswith("[0. 2.]")  # it is traced, so Numba counts no compilation
    assert callee.exists()


def test_no_folder_can_be_made(tmp_path):
    (tmp_path / "file").touch()  # unlike permissions, this stops root too
    assert relu(tmp_path / "file" / "cache") == COMPILED


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_disk_that_fills_up_leaves_no_fragments(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    assert relu(tmp_path, limit, PYTHONDONTWRITEBYTECODE=1) == COMPILED
    assert not entries(tmp_path)


def test_nothing_is_written_into_the_installation(tmp_path):
    site = tmp_path / "site"
    shutil.copytree(ROOT / "numbanet", site / "numbanet", ignore=shutil.ignore_patterns("__pycache__"))
    before = sorted(site.rglob("*"))
    assert relu("", cwd=site, XDG_CACHE_HOME=tmp_path, PYTHONDONTWRITEBYTECODE=1) == COMPILED
    assert sorted(site.rglob("*")) == before
    assert entries(tmp_path)


@pytest.mark.parametrize(
    "settings",
    [["DISABLE_JIT=1"], *together_and_apart(["BOUNDSCHECK=1", "OPT=0", "DEBUGINFO=1", "DISABLE_INTEL_SVML=1"])],
    ids=" ".join,
)
def test_numbas_debugging_settings(tmp_path, settings):
    environment = dict(f"NUMBA_{setting}".split("=") for setting in settings)
    script = """
        x = np.float32([1, 1])
        print(nn.softmax(x), numba.njit(lambda plan, x: plan(x))(nn.plan(nn.softmax, nn.Input(2)), x))
        print(numba.config.DISABLE_JIT)
    """
    expected = f"[0.5 0.5] [0.5 0.5]\n{environment.get('NUMBA_DISABLE_JIT', 0)}"
    assert run(script, NUMBA_CACHE_DIR=tmp_path, **environment) == expected
