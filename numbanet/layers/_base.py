"""What all layers share. A subclass writes its arithmetic, and `Layer` puts the checks around it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.arrays import FLOAT32, as_array, clean, is_float
from .._core.options import is_sequence, read_shape
from .._core.plans import Input, Plan, map_leaves
from .._graph import Symbol, optimised, run_frozen
from .._graph.symbols import as_tuple

# Where `Parallel(merge=None)` has made a tuple of arrays, shapes are tuples of shapes.
Shape = tuple[Any, ...]


def _is_bundle(x: Any) -> bool:
    return type(x) is tuple and bool(x) and all(isinstance(item, np.ndarray | Symbol) or _is_bundle(item) for item in x)


def _read_sample_shape(shape: Any) -> Shape:
    if is_sequence(shape) and len(shape) and all(map(is_sequence, shape)):
        return tuple(map(_read_sample_shape, shape))
    return read_shape("sample_shape", shape)


def _sample_shape_of(x: Any) -> Shape:
    return tuple(map(_sample_shape_of, x)) if isinstance(x, tuple) else x.shape[1:]


def _batch_of_one(shape: Shape, make: Callable[..., Any]) -> Any:
    if shape and isinstance(shape[0], tuple):
        return tuple(_batch_of_one(part, make) for part in shape)
    return make((1, *shape), FLOAT32)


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
    numbanet's functions or with other layers can be frozen.
    """

    data_format: Any = None
    _inherits_format = False
    _sample_shape: Shape | None = None
    _result_shape: Shape = ()
    _trained_result: Any = None  # the shape and dtype of what the last training forward returned
    _built_in = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._built_in = cls.__module__.startswith("numbanet.")
        for name in ("setup", "forward", "backward"):
            method = getattr(cls, name)
            if not hasattr(method, "unchecked"):
                setattr(cls, name, _with_checks(name, method))

    @functools.cached_property
    def params(self) -> list[np.ndarray]:
        """The trainable arrays. Change them in place."""
        return []

    @functools.cached_property
    def state(self) -> list[np.ndarray]:
        """The running statistics."""
        return []

    def setup(self, sample_shape: Any) -> Shape:
        """Check the layer against the shape of one sample, and return the shape of one sample's result."""
        for part in self._parts():
            if part._built_in or self._sample_shape is not None:  # it is set up again when it is next used
                part._sample_shape = None
        try:
            return _sample_shape_of(self._unchecked("forward", _batch_of_one(sample_shape, Symbol), False))
        except Exception:
            if self._built_in:
                raise
        return _sample_shape_of(self._unchecked("forward", _batch_of_one(sample_shape, np.zeros), False))

    def forward(self, x: Any, training: bool = False) -> Any:
        """The result for a batch. With `training`, the layer keeps what `backward` needs."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward")

    def backward(self, dy: Any) -> tuple[Any, list[np.ndarray]]:
        """The gradient of the last training `forward`'s input, and those of `params` in their order."""
        raise NotImplementedError(f"{type(self).__name__} defines no backward, so it cannot be trained")

    def __call__(self, x: Any, training: bool = False) -> Any:
        return self.forward(x, training)

    def freeze(self, input_shape: Any, dtype: Any = "float32") -> Plan:
        """One plan for inference on inputs of this shape, batch axis included, with a copy of the present weights."""
        expected = Input(read_shape("input_shape", input_shape), dtype)
        x = Symbol(expected.shape, expected.dtype)
        y = self.forward(x, False)
        if isinstance(y, tuple):
            raise TypeError("a plan returns one array, and this network returns a tuple: merge its branches")
        return Plan(run_frozen, (optimised([x], [y]), expected), {})

    def _parts(self) -> list[Layer]:
        """The layers among this one's attributes."""
        values = [
            item for value in vars(self).values() for item in (value if type(value) in (list, tuple) else [value])
        ]
        return [value for value in values if isinstance(value, Layer)]

    def _inherit(self, data_format: Any) -> None:
        if self.data_format is None or self._inherits_format:
            self.data_format, self._inherits_format = data_format, True
            for part in self._parts():
                part._inherit(data_format)

    def _unchecked(self, name: str, *args: Any) -> Any:
        method = getattr(type(self), name)
        return getattr(method, "unchecked", method)(self, *args)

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
        return _unshared(self._advance(x, training), x)

    def _require_setup(self, x: Any) -> None:
        shape = _sample_shape_of(x)
        if self._sample_shape is None:
            self.setup(shape)
        elif shape != self._sample_shape:
            raise ValueError(
                f"x holds samples of shape {shape}, but this {type(self).__name__} is set up for "
                f"{self._sample_shape}: call setup({shape}) first"
            )

    def _advance(self, x: Any, training: bool) -> Any:
        """`forward`, for a container that has checked `x`."""
        if not self._built_in and isinstance(as_tuple(x)[0], Symbol):
            return self._record(x)
        if training:
            self._trained_result = None
        y = self._unchecked("forward", x, training)
        if not self._built_in:
            y = y if _is_bundle(y) else as_array(f"the result of {type(self).__name__}.forward", y)
        if training:
            self._trained_result = map_leaves(lambda part: Symbol(part.shape, part.dtype), y)
        return y

    def _record(self, x: Any) -> Any:
        """Run a user's `forward` on symbols."""
        if getattr(self.setup, "unchecked", None) is not Layer.setup:  # its own setup may make what forward needs
            self._require_setup(x)
        advice = (
            f"{type(self).__name__} cannot be frozen: its forward must compute its result from x with numbanet's "
            "functions (nn.add for +, nn.multiply for *), other layers and x.reshape, and with nothing else"
        )
        try:
            y = self._unchecked("forward", x, False)
        except (TypeError, AttributeError) as error:
            raise TypeError(f"{advice} ({error})") from error
        if not all(isinstance(part, Symbol | tuple) for part in as_tuple(y)):
            raise TypeError(advice)
        return y

    def _checked_backward(self, dy: Any) -> tuple[Any, list[np.ndarray]]:
        dx, gradients = self._retreat(dy)
        return _unshared(dx, dy), gradients

    def _retreat(self, dy: Any) -> tuple[Any, list[np.ndarray]]:
        """`backward`, whose result may be a view of `dy`."""
        name = type(self).__name__
        if self._trained_result is None:
            raise RuntimeError(f"{name}.backward needs a forward(x, training=True) before it")
        dx, gradients = self._unchecked("backward", _read_gradient(dy, self._trained_result))
        if not self._built_in and len(gradients) != len(self.params):
            raise ValueError(f"{name}.backward gave {len(gradients)} gradients for {len(self.params)} params")
        return dx, list(gradients)
