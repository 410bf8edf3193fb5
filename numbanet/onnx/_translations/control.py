"""If, Loop and Scan, whose bodies run as programs."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._arguments import known_number
from .._network import Network
from .._operators import Between, operator
from .._running import Runner
from .._values import Value, are_constants, cells_of

Body = Callable[..., list[Any]]


def _with_bodies(
    function: Callable[..., Any], bodies: Sequence[Network], inputs: Sequence[Value], captured: Mapping[str, Value]
) -> Between:
    """`function(*bodies, *inputs)`, where each body is a function of arrays that holds its constants."""
    constants = {name: value for name, value in captured.items() if are_constants(value)}
    varying = [name for name in captured if name not in constants]
    runners = [Runner(body._replace(constants=constants | body.constants)) for body in bodies]

    def run(outside: dict[str, Any], *arrays: Any) -> tuple[Any, ...]:
        def bound(runner: Runner, body: Network) -> Body:
            return lambda *given: runner(outside | dict(zip(body.inputs, given, strict=True)))

        return tuple(function(*map(bound, runners, bodies), *arrays))

    return Between(run, [{name: captured[name] for name in varying}, *inputs], "programs", is_pure=False)


@operator("If")
def branch(condition: Value, *, then_branch: Network, else_branch: Network, captured: Mapping[str, Value]) -> Any:
    if are_constants(condition) or cells_of(condition) is not None:
        return then_branch if known_number(condition) else else_branch
    choose = lambda first, second, holds: first() if holds.item() else second()  # noqa: E731
    return _with_bodies(choose, [then_branch, else_branch], [condition], captured)


def _stacked(rounds: Sequence[Sequence[np.ndarray]], body: Network, first: int) -> list[np.ndarray]:
    """The results that each round adds to. Of no round, only the body's declaration tells their form."""
    if rounds:
        return list(map(np.stack, zip(*rounds)))
    forms = [body.declared_outputs.get(name, (None, None)) for name in body.outputs[first:]]
    return [
        np.empty((0, *[size if isinstance(size, int) else 0 for size in shape or ()]), dtype or np.float32)
        for dtype, shape in forms
    ]


@operator("Loop")
def loop(
    most: Value = None, condition: Value = None, *states: Value, body: Network, captured: Mapping[str, Value]
) -> Between:
    def repeat(step: Body, most: np.ndarray | None, holds: np.ndarray | None, *states: Any) -> Iterable[Any]:
        goes_on, rounds = np.array(True) if holds is None else holds, []
        for number in itertools.count() if most is None else range(most.item()):
            if holds is not None and not goes_on.item():
                break
            goes_on, *results = step(np.array(number, np.int64), goes_on, *states)
            states = tuple(results[: len(states)])
            rounds += [results[len(states) :]] if results[len(states) :] else []
        return *states, *_stacked(rounds, body, 1 + len(states))

    return _with_bodies(repeat, [body], [most, condition, *states], captured)


@operator("Scan")
def scan(
    *inputs: Value, body: Network, num_scan_inputs: int, captured: Mapping[str, Value], opset: int, **axes: list[int]
) -> Between:
    count = len(body.inputs) - num_scan_inputs

    def each(name: str) -> Iterable[int]:
        return axes.get(name) or itertools.repeat(0)

    def sweep(step: Body, *arrays: np.ndarray) -> list[np.ndarray]:
        ways = each("directions" if opset < 9 else "scan_input_directions")
        lines = [
            np.moveaxis(x, axis, 0)[:: 1 - 2 * back]
            for x, axis, back in zip(arrays[count:], each("scan_input_axes"), ways)
        ]
        states, rounds = list(arrays[:count]), []
        if len(set(map(len, lines))) > 1:
            raise ValueError(f"the scanned axes have different lengths: {list(map(len, lines))}")
        for number in range(len(lines[0])):
            results = step(*states, *[line[number, ...] for line in lines])
            states = results[:count]
            rounds.append(results[count:])
        placed = zip(_stacked(rounds, body, count), each("scan_output_axes"), each("scan_output_directions"))
        return states + [np.moveaxis(y[:: 1 - 2 * back], 0, axis) for y, axis, back in placed]

    def sweep_batch(step: Body, lengths: np.ndarray | None, *arrays: np.ndarray) -> Iterable[np.ndarray]:
        """Opset 8 had a batch axis, and a length for each entry."""
        longest, entries = arrays[-1].shape[1], []
        for entry, length in enumerate([longest] * len(arrays[-1]) if lengths is None else lengths):
            results = sweep(
                step, *[x[entry, ...] for x in arrays[:count]], *[x[entry, :length] for x in arrays[count:]]
            )
            padded = [np.pad(y, [(0, longest - length)] + [(0, 0)] * (y.ndim - 1)) for y in results[count:]]
            entries.append(results[:count] + padded)
        return map(np.stack, zip(*entries))

    return _with_bodies(sweep_batch if opset < 9 else sweep, [body], inputs, captured)
