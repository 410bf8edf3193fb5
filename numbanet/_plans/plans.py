"""Plans: a function whose checks, choices, fusion and packing are done once."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import numpy as np

from .._core.arrays import as_array
from .._core.executable import Executable
from .._core.graph import Value, as_operand, nodes_behind, own_copy
from .._core.operation import OPERATIONS, is_declared
from .._core.sizes import Shape, is_open
from .._core.structures import leaves, leaves_like, map_leaves
from .._graph.description import describe, run_frozen
from .._passes.lowering import Programs
from .._runtime.jit import Kernel
from .inputs import Input, check_cast
from .profiles import Profile, profile
from .tracing import trace


def _snapshot(value: Any) -> Any:
    """A private copy, if `value` is an array of any kind."""
    if isinstance(value, np.generic | Input | Enum | type | str | int | float | None):
        return value
    is_array = hasattr(value, "__array__") or hasattr(value, "__dlpack__") or np.ndim(value) > 0
    return own_copy("an array of the plan", value) if is_array else value


def _only_inputs(value: Any) -> Any:
    """A structure that holds an `Input`, without its other parts."""
    if type(value) is dict:
        return {key: _only_inputs(item) for key, item in value.items() if _holds_input(item)}
    return (
        value if isinstance(value, Input) else type(value)(_only_inputs(item) for item in value if _holds_input(item))
    )


def _holds_input(value: object) -> bool:
    return any(isinstance(leaf, Input) for leaf in leaves(value))


def _shown(shape: Sequence[int | None]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


class Plan:
    """A function prepared for its shapes and options. Make one with `plan`, or by freezing a layer.

    Call it with one array for each `Input`, and optionally `out`. It is safe to call from several threads at once.
    """

    def __init__(self, operation: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> None:
        is_public = is_declared(operation) and OPERATIONS[operation.__name__].sample is not None
        if is_public:
            args, options = map_leaves(_snapshot, (args, options))
        self._trace = inputs, outputs, structure = trace(operation, args, options)
        self._groups = _only_inputs((*args, *options.values()))
        self._inputs: list[Input] = leaves(self._groups)
        # The recipe alone is stored, never packed weights or code, so any machine and any later release can load it.
        self._recipe: tuple[Any, ...] = (operation, args, options)
        if not is_public:
            self._recipe = run_frozen, (describe(inputs, outputs, structure), *self._groups), {}
        self._programs = Programs(inputs, outputs)
        is_fixed = not any(is_open(*x.shape) for x in inputs)
        self._executable = self._programs.for_shapes(tuple(x.shape for x in inputs)) if is_fixed else None
        # The usual call has this many arguments; no number has, if it needs more than the program's own checks.
        is_plain = is_fixed and structure == 0 and all(isinstance(group, Input) for group in self._groups)
        self._plain_count = len(inputs) if is_plain else -1

    def __call__(self, *arrays: Any, out: Any = None) -> Any:
        if len(arrays) == self._plain_count:
            try:
                return self._executable.run(arrays, out, self._admit)  # type: ignore[union-attr]
            except TypeError:
                if not any(isinstance(x, Value) for x in arrays):
                    raise
        inputs, out = self._read_call(arrays, out)
        if any(isinstance(x, Value) for x in inputs):
            return self._join(inputs, out)
        structure = self._trace.structure
        outs = [None] * len(self._trace.outputs) if out is None else leaves_like("out", structure, out)
        return map_leaves(self._program_for(inputs).run_into(inputs, outs, self._admit).__getitem__, structure)

    def profile(self, *arrays: Any) -> Profile:
        """Run on these arrays a few times, and give each step's median time."""
        inputs, _ = self._read_call(arrays, None)
        executable = self._program_for(inputs)
        return profile(executable, list(executable.cleaned(inputs, self._admit)))

    def _read_call(self, arrays: Sequence[Any], out: Any) -> tuple[Sequence[Any], Any]:
        """The arrays come one by one, or in the lists, tuples and dicts in which their `Input`s did."""
        is_grouped = any(
            type(group) is not Input
            and type(given) in (dict, list, tuple)
            and all(hasattr(x, "shape") for x in leaves(given))
            for group, given in zip(self._groups, arrays)
        )
        count = len(self._groups if is_grouped else self._inputs)
        if out is None and len(arrays) == count + 1:
            arrays, out = arrays[:-1], arrays[-1]
        if len(arrays) != count:
            raise TypeError(f"the plan takes {count} array(s) and optionally out, not {len(arrays)}")
        return leaves_like("the arguments", self._groups, arrays) if is_grouped else arrays, out

    def _checked_shape(self, index: int, shape: Shape) -> Shape:
        planned = self._inputs[index].shape
        if len(shape) != len(planned) or any(not is_open(a) and b not in (None, a) for a, b in zip(shape, planned)):
            raise ValueError(f"input {index} has shape {shape}, but the plan was made for {planned}")
        return shape

    def _program_for(self, arrays: Sequence[Any]) -> Executable:
        if self._executable:
            return self._executable
        shapes = tuple(self._checked_shape(i, as_array(f"input {i}", x).shape) for i, x in enumerate(arrays))
        return self._programs.for_shapes(shapes)

    def _join(self, arrays: Sequence[Any], out: Any) -> Any:
        """Called in a function that is being planned, a plan becomes part of it."""
        if out is not None:
            raise TypeError("out cannot be planned: pass it when the plan is called")
        arrays = [as_operand(f"input {i}", x) for i, x in enumerate(arrays)]
        for index, (x, expected) in enumerate(zip(arrays, self._inputs)):
            self._checked_shape(index, x.shape)
            if x.dtype != expected.dtype:
                raise TypeError(f"input {index} has dtype {x.dtype}, but the plan was made for {expected.dtype}")
        return run_frozen(describe(*self._trace), *arrays)

    def _admit(self, index: int, given: object, array: np.ndarray) -> None:
        check_cast(index, self._inputs[index], given, array)

    @property
    def _latest(self) -> Executable:
        if (newest := self._programs.newest) is None:
            raise ValueError("a plan with open sizes has no steps until it is called")
        return newest

    @property
    def algorithm(self) -> Enum | None:
        """The algorithm or mode that runs; None if the operation has none, or the plan holds several operations."""
        operations = self._latest.operations
        return operations[0].key.mode if len(operations) == 1 else None

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """The njit kernels that the steps run, in order. With open sizes, those for the newest shapes."""
        return tuple(step.kernel for step in self._latest.steps)

    @property
    def workspace_bytes(self) -> int:
        """The scratch memory of a call on all threads."""
        return self._latest.table.workspace_bytes

    def _of_results(self, function: Callable[[Any], object]) -> Any:
        return map_leaves(lambda position: function(self._trace.outputs[position]), self._trace.structure)

    @property
    def out_shape(self) -> Any:
        """The result's shape, with None for an open size; of several results, in their structure."""
        return self._of_results(lambda y: tuple(None if is_open(size) else size for size in y.shape))

    @property
    def dtype(self) -> Any:
        return self._of_results(lambda y: y.dtype)

    def __repr__(self) -> str:
        steps = [node.name for node in nodes_behind(self._trace.outputs)]
        if self._executable:
            labels = self._executable.operations
            steps = [each.title + (f" by {each.key.mode.name}" if each.key.mode else "") for each in labels]
        inputs, outputs = (", ".join(f"{x.dtype}{_shown(x.shape)}" for x in xs) for xs in self._trace[:2])
        return f"<Plan {inputs} -> {outputs}: {', '.join(step for step in steps if step != 'reshape') or 'copy'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, self._recipe


def plan(operation: Callable[..., Any], *args: Any, **options: Any) -> Plan:
    """Prepare `operation(*args, **options)`, with an `Input` in place of each array that is passed at call time.

    It may be any function written with numbanet's functions and NumPy's operators, functions and indexing. It is
    called once, with stand-ins. The other arrays, passed or captured, are copied.

    Shapes: The plan takes arrays of the shapes of its `Input`s, and any size where one is None.
    Raises: TypeError for what cannot be planned, such as a branch on a value. ValueError if there is no `Input`.
        Whatever the function raises for these shapes.
    """
    if not callable(operation):
        raise TypeError(f"operation must be a function, such as nn.conv or one of your own, not {operation!r}")
    return Plan(operation, args, options)
