"""What all layers share. A subclass writes its arithmetic, and `Layer` puts the checks around it."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from .._core.arrays import FLOAT32, as_array, clean, is_float
from .._core.options import is_sequence, read_shape
from .._core.structures import as_tuple, map_leaves
from .._graph.symbols import Symbol
from .._plans.inputs import Input
from .._plans.plans import Plan
from ._attributes import Leftovers, objects_in
from ._params import Arrays, gradients_of

# Where `Parallel(merge=None)` has made a tuple of arrays, shapes are tuples of shapes.
Shape = tuple[Any, ...]

# A shape does not say whether a user's layer takes floats, indices or masks, nor whether it can do with zeros.
_TRIALS: list[tuple[Callable[..., object], type]] = [
    (Symbol, np.float32),
    *[(make, dtype) for make in (np.zeros, np.ones) for dtype in (np.float32, np.int64, np.bool_)],
]
# The layers that have made a training `forward` within the outermost one, by their ids.
_trained: ContextVar[dict[int, Layer] | None] = ContextVar("trained", default=None)
# Within a user's `backward`, each param of the layers whose `backward` it has called, with its gradient.
_found: ContextVar[list[tuple[np.ndarray, np.ndarray]] | None] = ContextVar("found", default=None)


def _is_bundle(x: Any) -> bool:
    return type(x) is tuple and bool(x) and all(isinstance(item, np.ndarray | Symbol) or _is_bundle(item) for item in x)


def _read_sample_shape(shape: Any) -> Shape:
    if is_sequence(shape) and len(shape) and all(map(is_sequence, shape)):
        return tuple(map(_read_sample_shape, shape))
    return read_shape("sample_shape", shape)


def sample_shape_of(x: Any) -> Shape:
    return tuple(map(sample_shape_of, x)) if isinstance(x, tuple) else x.shape[1:]


def _batch_of_one(shape: Shape, make: Callable[..., Any], dtype: np.dtype) -> Any:
    if shape and isinstance(shape[0], tuple):
        return tuple(_batch_of_one(part, make, dtype) for part in shape)
    return make((1, *shape), dtype)


def _unshared(result: Any, argument: Any) -> Any:
    """A layer that only reshapes or passes on must not hand the caller's own array back."""
    if isinstance(result, tuple):
        parts = [_unshared(part, argument) for part in result]
        return tuple(_unshared(part, tuple(parts[:index])) for index, part in enumerate(parts))
    given = [array for array in as_tuple(argument) if isinstance(array, np.ndarray)]
    aliased = isinstance(result, np.ndarray) and any(np.may_share_memory(result, array) for array in given)
    return result.copy() if aliased else result


def _read_gradient(dy: Any, expected: Any) -> Any:
    if isinstance(expected, tuple):
        if not isinstance(dy, tuple | list) or len(dy) != len(expected):
            raise ValueError(f"dy must be a tuple of {len(expected)} arrays, one for each result of forward")
        return tuple(map(_read_gradient, dy, expected))
    dy = clean("dy", dy, expected.dtype if is_float(expected.dtype) else None)
    if dy.shape != expected.shape:
        raise ValueError(f"dy has shape {dy.shape}, but the last training forward gave shape {expected.shape}")
    return dy


def _with_checks(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def checked(self: Layer, *args: Any, **options: Any) -> Any:
        if getattr(type(self), name) is not checked:  # reached through super(), so the checks have been made
            return method(self, *args, **options)
        return getattr(self, f"_checked_{name}")(*args, **options)

    checked.unchecked = method  # type: ignore[attr-defined]
    return checked


class Layer:
    """The base class of layers. Override `forward`, and `backward` if the layer is to be trained.

    `forward` gets an array of the shape that the layer is set up for. `backward` is reached only after a training
    `forward`, with a gradient in the shape of that one's result. A layer whose `forward` does its arithmetic with
    numbanet's functions or with other layers can be frozen. Layers in its attributes, or in collections there, are
    its parts: their arrays follow its own in `params` and `state`.
    """

    params = Arrays("The trainable arrays. Change them in place.")
    state = Arrays("The running statistics.")
    data_format: Any = None
    _inherits_format = False
    _sample_shape: Shape | None = None
    _result_shape: Shape = ()
    _trained_result: Any = None  # the shape and dtype of what the last training forward returned
    _backwards_left: int | None = None  # None, unless a training forward has overwritten what another kept
    _kept_for_backward: tuple[str, ...] = ()  # the names of those attributes, in a built-in layer
    _built_in = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._built_in = cls.__module__.startswith("numbanet.")
        for name in ("setup", "forward", "backward"):
            method = getattr(cls, name)
            if not hasattr(method, "unchecked"):
                setattr(cls, name, _with_checks(name, method))

    def setup(self, sample_shape: Any) -> Shape:
        """Check the layer against the shape of one sample, and return the shape of one sample's result."""
        if self._built_in:
            return sample_shape_of(self._unchecked("forward", _batch_of_one(sample_shape, Symbol, FLOAT32), False))
        self._release_parts()
        errors = []
        for make, dtype in _TRIALS:
            try:
                with np.errstate(all="ignore"):
                    x = _batch_of_one(sample_shape, make, np.dtype(dtype))
                    return sample_shape_of(self._watched("forward", x, False)[0])
            except Exception as error:
                errors.append(error)
        errors[1].add_note(
            f"{type(self).__name__}.setup tried forward on made-up batches, and here on zeros. If it needs real data, "
            "call the network without setup, or write a setup that returns the shape of one sample's result"
        )
        raise errors[1]

    def forward(self, x: Any, training: bool = False) -> Any:
        """The result for a batch. With `training`, the layer keeps what `backward` needs."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward")

    def backward(self, dy: Any) -> tuple[Any, list[np.ndarray]]:
        """The gradient of the last training `forward`'s input, and those of `params` in their order."""
        raise NotImplementedError(f"{type(self).__name__} defines no backward, so it cannot be trained")

    def __call__(self, x: Any, training: bool = False) -> Any:
        return self.forward(x, training)

    def freeze(self, input_shape: Any, dtype: Any = None) -> Plan:
        """One plan for inference on inputs of this shape, batch axis included, with a copy of the present weights.

        A size of None is left open. With no `dtype` it computes in float32, and refuses float64 input.
        """
        return Plan(self.forward, (Input(input_shape, dtype), False), {})

    def __getstate__(self) -> object:
        """Parameters, state and options, without what passes have left behind."""
        state = super().__getstate__()
        passing = ("_trained_result", "_backwards_left", "_leftovers", *self._kept_for_backward)
        attributes = {name: value for name, value in vars(self).items() if name not in passing}
        if "_leftovers" in vars(self):
            self._leftovers.remove_from(attributes, self._test_for_staying())
        return (attributes, state[1]) if isinstance(state, tuple) else attributes  # a tuple has the slots too

    def __copy__(self) -> Self:
        """New layers throughout, which share the arrays of these."""
        held = (item for layer in self._family(set()) for item in objects_in(vars(layer).values()))
        return copy.deepcopy(self, {id(item): item for item in held if not isinstance(item, Layer)})

    @property
    def _leftovers(self) -> Leftovers:
        """Not a `cached_property`, whose lock a forked child could inherit in Python 3.11."""
        return vars(self).get("_leftovers") or vars(self).setdefault("_leftovers", Leftovers())

    def _test_for_staying(self) -> Callable[[object], bool]:
        listed = set(map(id, objects_in([self._own("params"), self._own("state")])))
        if not isinstance(type(self).params, Arrays) or not isinstance(type(self).state, Arrays):
            with contextlib.suppress(AttributeError):  # a user's property may need what a later forward makes
                listed |= set(map(id, [*self.params, *self.state]))
        return lambda item: isinstance(item, Layer | np.random.Generator) or id(item) in listed

    def _own(self, name: str) -> list[np.ndarray]:
        """`params` or `state`, without those of the parts."""
        return vars(self).setdefault(name, [])

    def _parts(self) -> list[Layer]:
        """The layers among this one's attributes, at any depth of collections."""
        return [] if self._built_in else [item for item in objects_in(vars(self).values()) if isinstance(item, Layer)]

    def _family(self, seen: set[int], admits: Callable[[Layer], bool] = lambda _: True) -> Iterator[Layer]:
        """This layer, its parts, theirs and so on, once each."""
        if id(self) not in seen and admits(self):
            seen.add(id(self))
            yield self
            for part in self._parts():
                yield from part._family(seen, admits)

    def _inherit(self, data_format: Any) -> None:
        for layer in self._family(set(), lambda layer: layer.data_format is None or layer._inherits_format):
            layer.data_format, layer._inherits_format = data_format, True

    def _release_parts(self) -> None:
        """They are set up again when they are next used."""
        for part in self._parts():
            if part._built_in or self._sample_shape is not None:
                part._sample_shape = None

    def _has_default_setup(self) -> bool:
        return getattr(self.setup, "unchecked", None) is Layer.setup

    def _setup_makes_up_data(self) -> bool:
        """Whether `setup` would try a user's `forward`. Given a real batch, the first pass finds the shapes instead."""
        return not self._built_in and self._has_default_setup()

    def _await_batch(self) -> None:
        self._release_parts()
        self._sample_shape = None

    def _unchecked(self, name: str, *args: Any) -> Any:
        method = getattr(type(self), name)
        return getattr(method, "unchecked", method)(self, *args)

    def _watched(self, name: str, *args: Any) -> tuple[Any, bool]:
        """A user's `forward` or `backward`: its result, and whether it has overwritten what an earlier pass left."""
        leftovers, x = self._leftovers, args[0] if name == "forward" else None
        leftovers.begin_pass(vars(self))
        try:
            result = self._unchecked(name, *args)
        finally:
            overwrites = leftovers.end_pass(vars(self), x, self._test_for_staying())
        return result, overwrites

    def _checked_setup(self, sample_shape: Any) -> Shape:
        shape = _read_sample_shape(sample_shape)
        result = self._unchecked("setup", shape)
        if not is_sequence(result):
            raise TypeError(f"{type(self).__name__}.setup must return the shape of one sample's result, not {result!r}")
        self._sample_shape, self._result_shape, self._trained_result = shape, _read_sample_shape(result), None
        return self._result_shape

    def _checked_forward(self, x: Any, training: bool = False) -> Any:
        def read(part: Any) -> Any:
            array = part if isinstance(part, Symbol) else as_array("x", part)
            if array.ndim == 0:
                raise ValueError("x is a single number, but a layer takes a batch of samples")
            # The caller may reuse its array before `backward`.
            return array.copy() if training and isinstance(array, np.ndarray) else array

        x = map_leaves(read, x) if _is_bundle(x) else read(x)
        if not isinstance(as_tuple(x)[0], Symbol):
            self._require_setup(x)
        token = _trained.set({}) if training and _trained.get() is None else None
        try:
            return _unshared(self._advance(x, training), x)
        finally:
            if token:
                _trained.reset(token)

    def _require_setup(self, x: Any) -> None:
        shape = sample_shape_of(x)
        if self._sample_shape is None:
            if self._setup_makes_up_data():
                self._await_batch()
            else:
                self.setup(shape)
        elif shape != self._sample_shape:
            raise ValueError(
                f"x holds samples of shape {shape}, but this {type(self).__name__} is set up for "
                f"{self._sample_shape}: call setup({shape}) first"
            )

    def _advance(self, x: Any, training: bool) -> Any:
        """`forward`, for a container that has checked `x`."""
        is_symbolic = isinstance(as_tuple(x)[0], Symbol)
        if is_symbolic and not self._built_in:
            return self._record(x)
        if training:
            self._trained_result = None
        if self._built_in:
            y, overwrites = self._unchecked("forward", x, training), bool(self._kept_for_backward)
        else:
            y, overwrites = self._watched("forward", x, training)
            y = y if _is_bundle(y) else as_array(f"the result of {type(self).__name__}.forward", y)
        if self._sample_shape is None and not is_symbolic:
            self._sample_shape, self._result_shape = sample_shape_of(x), sample_shape_of(y)
        if training:
            self._trained_result = map_leaves(lambda part: Symbol(part.shape, part.dtype), y)
            if (trained := _trained.get()) is not None:
                self._backwards_left = 1 if overwrites and id(self) in trained else None
                trained[id(self)] = self
        return y

    def _record(self, x: Any) -> Any:
        """Run a user's `forward` on symbols."""
        if not self._has_default_setup():  # its own setup may make what forward needs
            self._require_setup(x)
        advice = (
            f"{type(self).__name__} cannot be frozen: its forward must compute its result from x with numbanet's "
            "functions, other layers and the NumPy operations that nn.plan takes"
        )
        try:
            y, _ = self._watched("forward", x, False)
        except (TypeError, AttributeError, IndexError) as error:
            raise TypeError(f"{advice} ({error})") from error
        if not all(isinstance(part, Symbol | tuple) for part in as_tuple(y)):
            raise TypeError(advice)
        return y

    def _checked_backward(self, dy: Any) -> tuple[Any, list[np.ndarray]]:
        dx, gradients = self._retreat(dy)
        if (found := _found.get()) is not None:
            found += zip(self.params, gradients)
        return _unshared(dx, dy), gradients

    def _retreat(self, dy: Any) -> tuple[Any, list[np.ndarray]]:
        """`backward`, whose result may be a view of `dy`."""
        name = type(self).__name__
        if self._trained_result is None:
            raise RuntimeError(f"{name}.backward needs a forward(x, training=True) before it")
        dy = _read_gradient(dy, self._trained_result)
        if self._backwards_left == 0:
            raise RuntimeError(
                f"one {name} was trained at two places in a network, but keeps the input of only the last: give each "
                "place a copy.copy of it, which shares its weights"
            )
        if self._backwards_left:
            self._backwards_left -= 1
        return self._unchecked("backward", dy) if self._built_in else self._users_backward(dy)

    def _users_backward(self, dy: Any) -> tuple[Any, list[np.ndarray]]:
        """It gives the gradients of all `params`, or leaves those of the parts to be gathered here."""
        found: list[tuple[np.ndarray, np.ndarray]] = []
        token = _found.set(found)
        try:
            (dx, gradients), _ = self._watched("backward", dy)
        finally:
            _found.reset(token)
        params, own = self.params, self._own("params")
        if len(gradients) == len(params):
            return dx, list(gradients)
        if len(gradients) == len(own) and isinstance(type(self).params, Arrays):
            listed = set(map(id, own))  # which may include a part's, whose gradient has then been given
            return dx, gradients_of(params, [*zip(own, gradients), *[p for p in found if id(p[0]) not in listed]])
        raise ValueError(f"{type(self).__name__}.backward gave {len(gradients)} gradients for {len(params)} params")
