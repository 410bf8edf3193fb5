"""What each operation's declaration and the dispatch table say is true."""

import ast
import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest

import numbanet as nn
from numbanet._core.casts import cast_chunk
from numbanet._core.dispatch import kernels_of
from numbanet._core.operation import OPERATIONS
from numbanet._core.samples import Problem
from numbanet._core.structures import as_tuple, leaves, map_leaves
from numbanet._samples import PUBLIC

from .operations import FUNCTIONS, SAMPLES, SMALL, WIDE_WINDOW, arrays_of, assert_same_bits, every_key, map_arrays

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
    assert set(PUBLIC) == public - {"plan", "kernels", "find_conv_algorithms"}


def test_every_kernel_of_the_package_is_in_the_table():
    def is_kernel(node):
        return isinstance(node, ast.FunctionDef) and any(getattr(d, "id", "") == "kernel" for d in node.decorator_list)

    files = [file for file in PACKAGE.rglob("*.py") if file.parent.name not in ("_runtime", "_njit")]
    written = [node.name for file in files for node in ast.walk(ast.parse(file.read_text("utf-8"))) if is_kernel(node)]
    assert sorted(written) == sorted(kernel.__name__ for kernel in LISTED)
    assert all(record.kernel in record.candidates for record in RECORDS.values())


@every_key
def test_a_plan_runs_a_candidate_of_the_key_asked_for(sample):
    for problem in PROBLEMS:
        try:
            plan = planned(sample, sample.arguments(problem))
        except nn.UnsupportedError:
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
    sampled = {sample[:4] for sample in SAMPLES} | {(*sample[:2], None, None) for sample in SAMPLES}
    sampled |= {(name, None, *formats) for name, _, *formats in sampled}
    assert {key for key in RECORDS if key[0] in PUBLIC} <= sampled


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


def check_gradient(operation, arguments):
    """Along a random direction for each array, in float64."""
    random, arguments = np.random.default_rng(0), {**operation.defaults, **arguments}
    arguments = dict.fromkeys(operation.array_names) | arguments

    def first_result(**changes):
        return as_tuple(operation.function(**arguments | changes))[0]

    y = first_result()
    dy = random.standard_normal(y.shape)
    gradients = operation.gradient(dy, y, **arguments)
    for name, gradient in gradients.items():
        direction = map_leaves(lambda x: random.standard_normal(x.shape), arguments[name])

        def moved(step, name=name, direction=direction):
            arrays = [array + step * along for array, along in zip(leaves(arguments[name]), leaves(direction))]
            return first_result(**{name: arrays if isinstance(direction, list) else arrays[0]})

        assert [each.shape for each in leaves(gradient)] == [x.shape for x in leaves(arguments[name])], name
        slope = sum(np.vdot(*pair) for pair in zip(leaves(gradient), leaves(direction)))
        expected = np.vdot(dy, moved(1e-6) - moved(-1e-6)) / 2e-6
        assert slope == pytest.approx(expected, rel=1e-5, abs=1e-6 * (1 + abs(y).max(initial=0))), name
    return gradients


WITHOUT_GRADIENT = {"lsh_projection", "fft", "ifft", "rfft", "irfft"}  # hashes, and complex numbers
WITHOUT_GRADIENT |= {"quantize", "dequantize", "matmul_integer", "conv_integer"}
FORWARD = [s for s in SAMPLES if "backward" not in s.name and s.name not in WITHOUT_GRADIENT]


@pytest.mark.parametrize(
    "sample", [s for s in FORWARD if not OPERATIONS[s.name].base and not (s.filter_format and s.mode)], ids=str
)
def test_a_gradient_rule_agrees_with_finite_differences(sample):
    arguments = sample.arguments(SMALL, "float64")
    if sample.name == "log" or "LOG_SUM" in str(sample):
        arguments["x"] = abs(arguments["x"]) + 0.1
    if "ReduceMode.ALL" in str(sample):
        pytest.skip("its result is a flag")
    gradients = check_gradient(OPERATIONS[sample.name], arguments)
    floats = {name for name, x in arguments.items() if any(getattr(a, "dtype", None) == "f8" for a in leaves(x))}
    assert set(gradients) == floats


def test_the_gradient_rules_of_what_numpys_syntax_records():
    from numbanet._ops.elementwise.slopes import SLOPES

    random = np.random.default_rng(0)
    x, row = random.uniform(0.2, 0.8, (3, 4, 5)), random.uniform(0.2, 0.8, 5)
    slices = [slice(None, None, -2), slice(1, None), slice(-1, 0, -3)], [slice(2, 2), slice(3, 0, -1), slice(1, 9, 2)]
    for name, arguments in [
        *[(name, {"a": x, "b": row}) for name in ("subtract", "divide")],
        ("where", {"condition": x > 0.5, "a": x, "b": row}),
        ("cast", {"x": x, "dtype": "float64"}),
        ("reshape", {"x": x, "shape": (5, -1)}),
        *[("strided_slice", {"x": x, "slices": each}) for each in slices],
        ("broadcast_to", {"x": x[:, :1], "shape": (2, 3, 4, 5)}),
        ("take", {"x": x, "indices": np.array([[1, -1], [1, 0]]), "axis": 1}),
        ("matmul", {"a": row, "b": x, "transpose_b": True}),
        ("matmul", {"a": x[:, :, :2], "b": row[:4], "transpose_a": True, "scale": 2}),
    ]:
        assert check_gradient(OPERATIONS[name], arguments), name
    for name in SLOPES:  # NumPy works out the values here, which spares compiling each
        arrays = [x + (name == "arccosh"), row][: getattr(np, name).nin]
        as_numpy = lambda arrays, name: getattr(np, name)(*arrays)  # noqa: E731
        operation = type(OPERATIONS["ufunc"])(as_numpy, ("*arrays",), None, None, None, OPERATIONS["ufunc"].gradient)
        assert check_gradient(operation, {"arrays": arrays, "name": name}), name


@pytest.mark.parametrize("sample", [s for s in FUNCTIONS if s in FORWARD and not OPERATIONS[s.name].base], ids=str)
def test_a_gradient_rule_works_on_stand_ins(sample):
    operation, arguments = OPERATIONS[sample.name], sample.arguments(SMALL, "float64")
    arguments = dict.fromkeys(operation.array_names) | operation.defaults | arguments

    def gradients(**arguments):
        y = as_tuple(operation.function(**arguments))[0]
        return operation.gradient(y, y, **arguments)

    plan = nn.plan(gradients, **map_arrays(lambda x: nn.Input(x.shape, x.dtype), arguments))
    for got, expected in zip(leaves(plan(*arrays_of(arguments))), leaves(gradients(**arguments)), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-9)


LEVELS = """
    _simd _runtime _core _primitives _ops _graph _passes _plans _njit __init__ ndimage layers onnx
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
