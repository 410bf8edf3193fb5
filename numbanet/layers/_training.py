"""A training `forward` on a tape, from which the operations' gradient rules give the layer's `backward`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.arrays import as_array, clean, is_float
from .._core.graph import recorded_beside, recording
from .._core.structures import leaves, map_leaves, with_leaves
from .._gradients.tape import Known, Tape, array_of
from ._attributes import replace_arrays
from ._reach import arrays_in_reach

if TYPE_CHECKING:
    from ._base import Layer

Forward = Callable[["Layer", Any, bool], Any]


class TrainingPass(Tape):
    """While it runs, stand-ins replace the params in the layers' attributes, so that `w.T` is recorded too."""

    def __init__(self, x: Any, varies: Callable[[Any], bool]) -> None:
        """Arrays for which `varies` is true have gradients."""
        super().__init__()
        self._stand_ins: dict[int, Known] = {}  # by the id of the param
        self._params: dict[int, np.ndarray] = {}  # by the id of the stand-in
        self._entered: dict[int, Layer] = {}
        self._has_captured = False  # a float that is no param, and may have been computed from one
        self._x, self._varies = map_leaves(lambda part: self.watch("x", part) if varies(part) else part, x), varies

    def run_built_in(self, layer: Layer, forward: Forward) -> Any:
        """It reads only its own params and sets no attribute, so a twin with stand-ins for those can take its place."""
        twin = object.__new__(type(layer))
        vars(twin).update(vars(layer), params=list(map(self.stand_in, layer._weights)))
        self._y = forward(twin, self._x, True)
        return map_leaves(array_of, self._y)

    def run(self, layers: Sequence[Layer], forward: Forward) -> Any:
        """The first of `layers` is run, and the others are its parts."""
        with contextlib.ExitStack() as self._exits, recorded_beside(Known(np.zeros(()), self)):
            self.enter(layers)
            self._y = layers[0]._read_result(forward(layers[0], self._x, True))
            for layer in self._entered.values():
                if any(isinstance(param, np.ndarray) and is_float(param.dtype) for param in layer._weights):
                    raise TypeError(f"{type(layer).__name__} makes params in forward: make them in __init__ or setup")
            own_rules = [layer for layer in self._entered.values() if layer._has_own_backward]
            if self._has_captured and any(map(self._is_in_param, arrays_in_reach(layers[:1], own_rules))):
                raise TypeError(
                    "it reaches a param through a view, a closure, a global or an object that is no layer, and what "
                    "NumPy computes from it there would get no gradient: read the param from an attribute"
                )
        self._entered = {}  # a cycle would keep the arrays for longer
        return map_leaves(array_of, self._y)

    def stand_in(self, param: Any) -> Any:
        if isinstance(param, np.ndarray) and is_float(param.dtype) and id(param) not in self._stand_ins:
            known = self._stand_ins[id(param)] = self.watch("a param", param)
            self._params[id(known)] = param
        return self._stand_ins.get(id(param), param)

    def enter(self, layers: Sequence[Layer]) -> None:
        for layer in layers:
            for param in layer._weights:
                self.stand_in(param)
        for layer in layers:
            if id(layer) not in self._entered:
                if not (layer._built_in or layer._has_own_backward):  # the latter is watched call by call
                    self._exits.enter_context(layer._watching(map_leaves(array_of, self._x)))
                self._exits.callback(self.leave, [layer])
                self._entered[id(layer)] = layer
            replace_arrays(vars(layer), lambda array: self._stand_ins.get(id(array), array))

    @contextlib.contextmanager
    def apart(self, layer: Layer) -> Iterator[None]:
        """For a while, a layer and its parts have their real params, and may make more."""
        self.leave(layer._family(set()))
        with recorded_beside(None):
            yield
        self.enter(list(layer._family(set())))

    def leave(self, layers: Iterable[Layer]) -> None:
        for layer in layers:
            replace_arrays(vars(layer), lambda array: self._params.get(id(array), array_of(array)))

    def captured(self, name: str, array: object) -> Known | np.ndarray:
        """A param may come by another way than an attribute, such as a closure."""
        if id(array) in self._stand_ins:
            return self._stand_ins[id(array)]
        given = as_array(name, array)
        if self._is_in_param(given):
            raise TypeError(f"{name} is a view of a param, which would get no gradient: make the view in forward")
        self._has_captured |= is_float(given.dtype)
        return super().captured(name, given)

    def _is_in_param(self, array: np.ndarray) -> bool:
        params = self._params.values()
        return any(np.may_share_memory(array, param) and np.shares_memory(array, param) for param in params)

    def backward(self, dy: Any, params: Sequence[np.ndarray]) -> tuple[Any, list[np.ndarray]]:
        xs, seeds = leaves(self._x), list(zip(leaves(self._y), leaves(read_gradient(dy, self._y))))
        targets = [*xs, *[self._stand_ins.get(id(param), param) for param in params]]
        found = self.gradients(seeds, targets, self._varies, sharing=len(xs))
        return with_leaves(self._x, found), found[len(xs) :]


def pass_under_way() -> TrainingPass | None:
    like = recording.get()
    return like.tape if isinstance(like, Known) and isinstance(like.tape, TrainingPass) else None


def is_planning() -> bool:
    return recording.get() is not None and not isinstance(recording.get(), Known)


def read_gradient(dy: Any, expected: Any) -> Any:
    if isinstance(expected, tuple):
        if not isinstance(dy, tuple | list) or len(dy) != len(expected):
            raise ValueError(f"dy must be a tuple of {len(expected)} arrays, one for each result of forward")
        return tuple(map(read_gradient, dy, expected))
    dy = clean("dy", dy, expected.dtype if is_float(expected.dtype) else None)
    if dy.shape != expected.shape:
        raise ValueError(f"dy has shape {dy.shape}, but the last training forward gave shape {expected.shape}")
    return dy


def with_own_backward(layer: Layer, x: Any, tape: Tape) -> Any:
    """A training `forward` as one call on the tape, whose gradient rule is the layer's `backward`."""
    with tape.apart(layer) if isinstance(tape, TrainingPass) else recorded_beside(None):
        y = layer._advance(map_leaves(lambda part: array_of(part).copy(), x), True)
    params = list(map(tape.stand_in, layer.params)) if isinstance(tape, TrainingPass) else layer.params
    operands, result, overwrites = [*leaves(x), *params], layer._trained_result, layer._family_overwrites()

    def gradients(dys: list[np.ndarray | None], wanted: list[bool]) -> list[np.ndarray | None]:
        if layer._family_overwrites() != overwrites:
            raise layer._trained_twice()
        given = (np.zeros(y.shape, y.dtype) if dy is None else dy.copy() for y, dy in zip(leaves(result), dys))
        layer._trained_result = result
        dx, found = layer._retreat(with_leaves(result, given))
        shares = zip(operands, [*(leaves(dx) if isinstance(x, tuple) else [dx]), *found], wanted, strict=True)
        return [_read_share(layer, share, of) if w and share is not None else None for of, share, w in shares]

    return with_leaves(y, tape.note(operands, leaves(y), gradients))


def _read_share(layer: Layer, gradient: object, of: Known) -> np.ndarray:
    array = clean("a gradient", gradient, of.dtype).copy()
    if array.shape != of.shape:
        raise ValueError(f"{type(layer).__name__}.backward gave a gradient of shape {array.shape} for {of.shape}")
    return array
