"""Sizes beyond memory are refused at once, memory stays flat, and arrays of over 2**31 elements work."""

import sys

import numpy as np
import pytest

import numbanet as nn
from numbanet._runtime import cgroups, memory

from .processes import run

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's accounts of memory")

IMAGE, FILTER = np.ones((1, 1, 4, 4), np.float32), np.ones((1, 1, 1, 1), np.float32)
HUGE = {
    "conv": lambda size: nn.conv(IMAGE, FILTER, padding=size),
    "conv_transpose": lambda size: nn.conv_transpose(IMAGE, FILTER, stride=size),
    "conv_backward_data": lambda size: nn.conv_backward_data(FILTER, FILTER, (1, 1, size, size), stride=size),
    "pool": lambda size: nn.max_pool(IMAGE, size, stride=1, padding="full"),
    "pad": lambda size: nn.pad(IMAGE[0, 0], size, "reflect"),
    "resize": lambda size: nn.resize(IMAGE, (size, size)),
    "resize_backward": lambda size: nn.resize_backward(IMAGE, (1, 1, size, size)),
    "fft": lambda size: nn.fft(IMAGE, size * size),
    "broadcast": lambda size: nn.plan(nn.add, nn.Input((size, 1)), nn.Input(size)),
    "matmul": lambda size: nn.plan(nn.matmul, nn.Input((size, 1)), nn.Input((1, size))),
    "copy of an input": lambda size: nn.reduce(np.broadcast_to(np.float32(1), (min(size, 2**29),) * 2), "sum"),
}


@pytest.mark.parametrize("name", HUGE)
@pytest.mark.parametrize("size", [2**22, 2**32, 2**48, 2**63])
def test_what_no_machine_could_hold_is_refused(name, size):
    with pytest.raises(ValueError, match=r"needs [\d,]+ bytes|too large|at most|more than"):
        HUGE[name](size)


@on_linux
def test_a_cap_on_the_address_space_is_respected():
    script = f"""
        import resource, {__name__} as tests
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, resource.RLIM_INFINITY))
        for call in tests.HUGE.values():
            try:
                call(50_000)
            except ValueError as error:
                print(str(error).endswith("at most 4,294,967,296"))
    """
    assert run(script, NUMBA_NUM_THREADS=2, OPENBLAS_NUM_THREADS=1).split() == ["True"] * len(HUGE)


@pytest.mark.parametrize(
    ("groups", "root", "kind", "file", "limits"),
    [
        ("0::/slurm/job/step", "/", "cgroup2", "memory.max", [300, 200, 900]),
        ("5:cpu:/other\n4:memory:/slurm/job/step\n0::/", "/", "cgroup", "memory.limit_in_bytes", [300, 200, 900]),
        ("4:memory:/docker/one/slurm/job", "/docker/one", "cgroup", "memory.limit_in_bytes", [200, 900]),
        ("0::/", "/", "cgroup2", "memory.max", [900]),
        ("0::/elsewhere", "/docker/one", "cgroup2", "memory.max", []),
        ("0::/../outside", "/", "cgroup2", "memory.max", []),
    ],
)
def test_every_control_group_on_the_path_limits_memory(tmp_path, groups, root, kind, file, limits):
    mount = tmp_path / "control groups"
    for group, limit in {"": 900, "slurm": "max", "slurm/job": 200, "slurm/job/step": 300, "other": 1}.items():
        (mount / group).mkdir()
        (mount / group / file).write_text(f"{limit}\n")
    escaped = str(mount).replace(" ", r"\040")
    (tmp_path / "cgroup").write_text(groups)
    (tmp_path / "mountinfo").write_text(f"1 0 8:1 / / rw - ext4 disk rw\n2 1 0:9 {root} {escaped} rw - {kind} none rw")
    assert list(cgroups.memory_limits(tmp_path)) == limits
    assert list(cgroups.memory_limits(tmp_path / "not Linux")) == []


def test_the_least_of_those_limits_is_respected(monkeypatch):
    monkeypatch.setattr(cgroups, "memory_limits", lambda: [9 << 20, 2 << 20])
    monkeypatch.setattr(memory, "_machine_bytes", memory._machine_bytes.__wrapped__)
    with pytest.raises(ValueError, match="at most 2,097,152"):
        HUGE["pad"](501)


@on_linux
def test_ten_thousand_calls_with_varying_shapes_leave_memory_flat():
    script = """
        compiled = numba.njit(lambda x: nn.softmax(x))
        w = np.ones((4, 4, 3), "f4")
        def resident_after(lengths):
            for length in lengths:
                x = np.ones((1 + length % 3, 4, 10 + length // 3), "f4")
                nn.conv(x, w, algorithm="implicit_precomp_gemm"), nn.relu(x), compiled(x)
                nn.plan(nn.max_pool, nn.Input(x.shape), 2, data_format="NCW")(x)
            return int(open("/proc/self/statm").read().split()[1]) * 4096
        lengths = np.random.default_rng(0).permutation(3300).tolist()
        settled = resident_after(lengths[:800])
        print(resident_after(lengths[800:]) - settled)
    """
    assert int(run(script)) < 4 << 20


@pytest.mark.slow
def test_arrays_of_over_two_to_the_31_elements():
    size = 2**31 + 1024
    x = np.zeros(size, np.float32)  # untouched pages take no memory
    x[-3:] = -1, 5, 2
    rows = x.reshape(1, 1, -1, 1024)
    assert nn.reduce(x, "sum") == 6
    assert nn.reduce(rows, "max", -1)[0, 0, -1] == 5
    assert nn.matmul(rows[0, 0], np.ones((1024, 1), np.float32))[-1, 0] == 6
    y, indices = nn.max_pool(rows, (1, 64), return_indices=True)
    assert (y[0, 0, -1, -1], indices[0, 0, -1, -1]) == (5, size - 2)
    del y, indices
    out = np.empty_like(rows)
    assert nn.relu(rows, out=out).ravel()[-3:].tolist() == [0, 5, 2]
    assert nn.conv(rows, np.float32([[[[1, 10]]]]), padding="same", out=out).ravel()[-3:].tolist() == [49, 25, 2]
    assert nn.softmax(rows, out=out)[0, 0, -1].argmax() == 1022
