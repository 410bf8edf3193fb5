"""asv's quick profile covers the dispatch table, and each of its workloads is right at a tiny size."""

import pytest

import numbanet as nn
from asv_benchmarks.benchmarks import suite
from asv_benchmarks.benchmarks.measure import tolerance
from asv_benchmarks.benchmarks.modes import ALGORITHMS, OTHER_MODES
from asv_benchmarks.benchmarks.problem import Problem
from asv_benchmarks.benchmarks.profiles import PROFILES, chosen, shrunk
from asv_benchmarks.benchmarks.workloads import Workload
from numbanet._samples import PUBLIC

QUICK = chosen("quick")
KEYS = [record for record in nn.kernels() if record.operation in PUBLIC]


def test_the_quick_profile_has_every_operation_in_each_data_format():
    problems = [workload.problem for workloads in QUICK.values() for workload in workloads]
    assert set(PUBLIC) - {problem.operation for problem in problems} == set(), "add a line to workloads.py"
    wanted = {(key.operation, key.data_format.name) for key in KEYS if key.data_format}
    assert wanted - {(problem.operation, problem.settings.get("data_format")) for problem in problems} == set()


def test_the_list_of_modes_is_that_of_the_table():
    listed = {
        (operation, getattr(nn, line.enum)[member])
        for line in ALGORITHMS + OTHER_MODES
        for operation in line.operations.split()
        for member in line.members.split()
    }
    # conv_transpose runs the kernels of the data gradient.
    assert listed == {key[:2] for key in KEYS if key.mode is not None and key.operation != "conv_transpose"}


@pytest.mark.parametrize("profile", PROFILES)
def test_no_two_parameters_of_a_benchmark_have_one_name(profile):
    for workloads in chosen(profile).values():
        assert len(set(map(repr, workloads))) == len(workloads) > 0


def test_shrinking_changes_only_sizes():
    [small] = shrunk([Workload("", Problem("correlate1d 2x64x8:99 1025 cval=0.099 size=100 dtype=float64"))])
    assert str(small.problem) == "correlate1d 2x32x8:40 31 cval=0.099 size=32 dtype=float64"


@pytest.mark.parametrize(
    ("name", "workload"), [(name, each) for name, workloads in QUICK.items() for each in shrunk(workloads)], ids=str
)
def test_a_workload_at_a_tiny_size(name, workload):
    benchmark = getattr(suite, name)()
    benchmark.setup(workload)
    if hasattr(benchmark, "track_error"):
        assert benchmark.track_error(workload) <= tolerance(workload.problem)
    elif hasattr(benchmark, "track_mean"):
        assert benchmark.track_mean(workload) > 0


def test_the_memory_of_a_call_is_its_result_and_its_workspace():
    def memory(line):
        benchmark, workload = suite.MemoryBound(), Workload("", Problem(line))
        benchmark.setup(workload)
        return benchmark.track_memory(workload)

    result = 4 * 512 * 1024
    assert memory("relu 512x1024") == pytest.approx(result, rel=0.05)
    assert memory("conv 1x32x128x128 32x32x3x3 padding=1 algorithm=gemm") > 1.05 * result
