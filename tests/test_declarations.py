"""What each operation's declaration and the dispatch table say is true."""

import ast
import inspect
import pickle
from pathlib import Path

import numbanet as nn
from numbanet._core.casts import cast_chunk
from numbanet._core.dispatch import kernels_of
from numbanet._core.operation import OPERATIONS
from numbanet._core.samples import Problem
from numbanet._core.structures import as_tuple
from numbanet._samples import PUBLIC

from .operations import (
    SAMPLES,
    SMALL,
    TYPICAL,
    WIDE_WINDOW,
    arrays_of,
    assert_same_bits,
    every_key,
    map_arrays,
    quick_and_full,
)

PACKAGE = Path(nn.__file__).parent
RECORDS = {record[:4]: record for record in nn.kernels()}
LISTED = {kernel for record in RECORDS.values() for kernel in record.candidates}
PROBLEMS = [
    SMALL,
    WIDE_WINDOW,
    Problem(1, 32, 32, (14, 14)),
    Problem(1, 16, 24, (9, 9), kernel=1),
    Problem(2, 16, 16, (12, 40), stride=2, groups=16),
    Problem(1, 3, 8, (40,), kernel=2, stride=2),
]


def planned(sample, arguments, shape=lambda x: x.shape):
    return nn.plan(sample.function, **map_arrays(lambda x: nn.Input(shape(x), x.dtype), arguments))


def test_every_public_function_is_declared_with_a_sample():
    public = {name for name in nn.__all__ if inspect.isfunction(getattr(nn, name))}
    assert set(PUBLIC) == public - {"plan", "grad", "value_and_grad", "kernels", "find_conv_algorithms"}


def test_every_kernel_of_the_package_is_in_the_table():
    def is_kernel(node):
        return isinstance(node, ast.FunctionDef) and any(getattr(d, "id", "") == "kernel" for d in node.decorator_list)

    files = [file for file in PACKAGE.rglob("*.py") if file.parent.name not in ("_runtime", "_njit")]
    written = [node.name for file in files for node in ast.walk(ast.parse(file.read_text("utf-8"))) if is_kernel(node)]
    assert sorted(written) == sorted(kernel.__name__ for kernel in LISTED)
    assert all(record.kernel in record.candidates for record in RECORDS.values())


@quick_and_full
@every_key
def test_a_plan_runs_a_candidate_of_the_key_asked_for(sample, is_full):
    for problem in PROBLEMS if is_full or sample in TYPICAL else [SMALL]:
        try:
            plan = planned(sample, sample.arguments(problem))
        except nn.UnsupportedError:
            assert problem != SMALL
            continue
        (label,), name = plan._executable.operations, (OPERATIONS[sample.name].base or sample).name
        assert set(plan.kernels) <= LISTED
        if sample[:4] in RECORDS and sample.mode is not None:
            assert label.key == sample[:4], problem
        assert label.key.operation == name
        if problem.channels == 1 and plan.kernels == (cast_chunk,):  # moving or reducing an axis of one cell is a copy
            assert sample.name in ("permute", "reduce")
            continue
        assert set(plan.kernels) & set(RECORDS[label.key].candidates), (problem, plan.kernels)
        # No rival of the key's candidates does the work: the others only prepare, check or mend.
        rivals = {kernel for key in RECORDS if key[0] == name for kernel in kernels_of(key)}
        always = {step.kernel for step in plan._executable.steps if step.condition == 1}
        assert always & rivals <= set(RECORDS[label.key].candidates), problem


def test_the_samples_reach_every_key_of_a_public_function():
    """By the keys that the calls' rules give: the samples' own come from the table, and could prove nothing."""
    reached = set()
    for sample in SAMPLES:
        reached |= {label.key for label in planned(sample, sample.arguments(SMALL))._executable.operations}
    assert {key for key in RECORDS if key[0] in PUBLIC} == reached


@every_key
def test_a_plan_with_every_size_open_gives_the_bits_of_the_call(sample):
    arguments = sample.arguments(SMALL)
    plan = pickle.loads(pickle.dumps(planned(sample, arguments, lambda x: (None,) * x.ndim)))
    expected = sample.function(**arguments)
    assert_same_bits(as_tuple(plan(*arrays_of(arguments))), as_tuple(expected))
    for shape, y in zip(plan.out_shape if isinstance(expected, tuple) else [plan.out_shape], as_tuple(expected)):
        assert len(shape) == y.ndim and all(size in (None, known) for size, known in zip(shape, y.shape))

    def shapes_as_arrays(*arrays):
        """The rule's formulas for the open sizes, evaluated."""
        given = iter(arrays)
        results = sample.function(**map_arrays(lambda _: next(given), arguments))
        return [[arrays[0].reshape(-1)[0], *y.shape] for y in as_tuple(results)]

    arrays = arrays_of(arguments)
    sizes = nn.plan(shapes_as_arrays, *[nn.Input((None,) * x.ndim, x.dtype) for x in arrays])(*arrays)
    assert [tuple(shape[1:]) for shape in sizes] == [y.shape for y in as_tuple(expected)]


LEVELS = """
    _simd _runtime _core _primitives _ops _graph _passes _gradients _plans _njit __init__ ndimage layers onnx
    _samples _warmup __main__
"""


def imports_of(file):
    """The parts of the path of each of the package's modules that a file imports when it runs."""
    tree = ast.parse(file.read_text("utf-8"))
    only_for_types = [node.body for node in tree.body if isinstance(node, ast.If) and "TYPE_CH" in ast.dump(node.test)]
    skipped = {node for body in only_for_types for node in body}
    for node in set(ast.walk(tree)) - skipped:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[1:] for alias in node.names if alias.name.startswith("numbanet"))
        elif isinstance(node, ast.ImportFrom) and node.level:
            parts = [*file.relative_to(PACKAGE).parts[: -node.level], *(node.module or "").split(".")]
            for alias in node.names:
                path = [*filter(None, parts), alias.name]
                yield path if any(PACKAGE.joinpath(*path).parent.glob(f"{alias.name}*")) else path[:-1]


def test_imports_go_in_one_direction_and_no_family_imports_another():
    levels = LEVELS.split()
    for file in PACKAGE.rglob("*.py"):
        own = file.relative_to(PACKAGE).with_suffix("").parts
        for other in imports_of(file):
            other = other or ["__init__"]
            assert levels.index(other[0]) <= levels.index(own[0]), (file, other)
            if own[0] == other[0] == "_ops" and own[1] != "__init__":
                assert own[1] == other[1], (file, other)
