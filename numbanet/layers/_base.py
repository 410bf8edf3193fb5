"""What all layers share. A subclass writes its arithmetic, and `Layer` puts the checks around it."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import FLOAT32, as_array
from .._core.graph import recorded_beside
from .._core.options import is_sequence
from .._core.sizes import differ
from .._core.structures import as_tuple, leaves, map_leaves
from .._gradients.backward import is_inexact
from .._gradients.tape import Known, array_of
from .._graph.symbols import Symbol
from .._plans.inputs import Input
from .._plans.plans import Plan
from ._attributes import Leftovers, objects_in, replace_arrays
from ._batches import Shape, batch_of_one, is_bundle, read_sample_shape, sample_shape_of, unshared
from ._names import arrays_by_name, load
from ._params import Arrays, gradients_of
from ._training import Forward, TrainingPass, is_planning, pass_under_way, read_gradient, with_own_backward

# A shape does not say whether a user's layer takes floats, indices or masks, nor whether it can do with zeros.
_TRIALS: list[tuple[Callable[..., object], type]] = [
    (Symbol, np.float32),
    *[(make, dtype) for make in (np.zeros, np.ones) for dtype in (np.float32, np.int64, np.bool_)],
]
# The layers that have made a training `forward` within the outermost one, by their ids.
_trained: ContextVar[dict[int, Layer] | None] = ContextVar("trained", default=None)
# Whether a user has called `setup`, which lets the layers inside that one be set up for new shapes too.
_is_setting_up: ContextVar[bool] = ContextVar("is_setting_up", default=False)
# Within a user's `backward`, each param of the layers whose `backward` it has called, with its gradient.
_found: ContextVar[list[tuple[np.ndarray, np.ndarray]] | None] = ContextVar("found", default=None)


def _is_ours(method: Callable[..., Any]) -> bool:
    return method.__module__.startswith("numbanet.")


def _with_checks(owner: type[Layer], name: str) -> Callable[..., Any]:
    method = getattr(owner, name)

    @functools.wraps(method)
    def checked(self: Layer, *args: Any, **options: Any) -> Any:
        if getattr(type(self), name) is checked:
            return getattr(self, f"_checked_{name}")(*args, **options)
        return unchecked(self, *args, **options)  # reached through super(), so the checks have been made

    def taped(self: Layer, x: Any, training: bool = False) -> Any:
        """A subclass's own `backward` may call a built-in layer's, which then needs its tape."""
        is_needed = owner._built_in or (self._is_taped and type(self).forward is checked)
        if training and is_needed and not (_is_recorded(x) or is_planning()):
            return self._on_tape(method, x, owner._built_in)
        return method(self, x, training)

    unchecked: Callable[..., Any] = taped if name == "forward" and owner._is_taped else method
    checked.unchecked = unchecked  # type: ignore[attr-defined]
    return checked


def _is_recorded(x: Any) -> bool:
    has_stand_in = any(map(_is_recorded, x)) if type(x) is tuple else isinstance(x, Symbol)
    return has_stand_in or pass_under_way() is not None


class Layer:
    """The base class of layers. Override `forward`, and set `params` if the layer has trainable arrays.

    A `forward` that `nn.plan` takes can be frozen, and needs no `backward`. A `backward` of your own is reached only
    after a training `forward`, with a gradient in the shape of that one's result. Layers in its attributes, or in
    collections there, are its parts: their arrays follow its own in `params` and `state`.
    """

    params = Arrays("The trainable arrays. Change them in place.")
    state = Arrays("The running statistics.")
    data_format: Any = None
    _inherits_format = False
    _sample_shape: Shape | None = None
    _result_shape: Shape = ()
    _trained_result: Any = None  # the shape and dtype of what the last training forward returned
    _backwards_left: int | None = None  # None, unless a training forward has overwritten what another kept
    _overwrites = 0  # how often a pass has replaced what an earlier one kept
    _pass: TrainingPass | str = "it has made no training forward that could be recorded"  # or why there is none
    _kept_for_backward: tuple[str, ...] = ()  # the names of further such attributes, in a built-in layer
    _names: tuple[str, ...] = ()  # of its own params
    _state_names: tuple[str, ...] = ()
    _built_in: ClassVar[bool] = False
    _has_own_backward: ClassVar[bool] = False  # that is, a user's
    _is_taped: ClassVar[bool] = True  # whether its backward comes from the tape of its whole forward

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._built_in, cls._has_own_backward = cls.__module__.startswith("numbanet."), not _is_ours(cls.backward)
        is_chained = cls.backward.__module__ != __name__ and _is_ours(cls.forward)  # a container's two methods
        cls._is_taped = not (cls._has_own_backward or is_chained)
        for name in ("setup", "forward", "backward"):
            if not hasattr(getattr(cls, name), "unchecked"):
                setattr(cls, name, _with_checks(cls, name))

    def setup(self, sample_shape: Any) -> Shape:
        """Check the layer against the shape of one sample, and return the shape of one sample's result."""
        if self._built_in:
            return sample_shape_of(self._unchecked("forward", batch_of_one(sample_shape, Symbol, FLOAT32), False))
        errors = []
        for make, dtype in _TRIALS:
            try:
                with np.errstate(all="ignore"):
                    x = batch_of_one(sample_shape, make, np.dtype(dtype))
                    return sample_shape_of(self._watched("forward", x, False))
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
        if isinstance(self._pass, str):
            raise NotImplementedError(f"{type(self).__name__} needs a backward of its own, since {self._pass}")
        return self._pass.backward(dy, self.params if self._is_taped else self._weights)

    def __call__(self, x: Any, training: bool = False) -> Any:
        return self.forward(x, training)

    def freeze(self, input_shape: Any, dtype: Any = None) -> Plan:
        """One plan for inference on inputs of this shape, batch axis included, with a copy of the present weights.

        A size of None is left open. With no `dtype` it computes in float32, and refuses float64 input.
        """
        return Plan(self.forward, (Input(input_shape, dtype), False), {})

    def named_arrays(self) -> dict[str, np.ndarray]:
        """`params` and `state` by stable names, such as "0.w", for `np.savez` or safetensors. They are not copied."""
        return {name: np.asarray(array, order="C") for name, array in arrays_by_name(self).items()}

    def load_arrays(self, arrays: Mapping[str, ArrayLike]) -> None:
        """Copy in what `named_arrays` gave. A missing, extra or misshapen array is refused before any is changed."""
        load(arrays_by_name(self), arrays)

    def __getstate__(self) -> object:
        """Parameters, state and options, without what passes have left behind."""
        state = super().__getstate__()
        passing = ("_trained_result", "_backwards_left", "_overwrites", "_pass", "_leftovers", *self._kept_for_backward)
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

    @property
    def _weights(self) -> list[np.ndarray]:
        """Its own params, or all that a user's property gives."""
        return self._own("params") if isinstance(type(self).params, Arrays) else self.params

    @property
    def _statistics(self) -> list[np.ndarray]:
        return self._own("state") if isinstance(type(self).state, Arrays) else self.state

    def _parts_by_name(self) -> dict[str, object]:
        """What may hold its parts."""
        return {} if self._built_in else vars(self)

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

    def _unchecked(self, name: str, *args: Any) -> Any:
        method = getattr(type(self), name)
        return getattr(method, "unchecked", method)(self, *args)

    @contextlib.contextmanager
    def _watching(self, x: Any) -> Iterator[None]:
        """Around a user's `forward`; or with no `x`, around a `backward`."""
        leftovers = self._leftovers
        leftovers.begin_pass(vars(self))
        try:
            yield
        finally:
            if any(isinstance(part, Known) for part in leaves(x)):
                replace_arrays(vars(self), array_of)
            has_replaced = leftovers.end_pass(vars(self), map_leaves(array_of, x), self._test_for_staying())
            self._overwrites += has_replaced and x is not None

    def _watched(self, name: str, *args: Any) -> Any:
        with self._watching(args[0] if name == "forward" else None):
            return self._unchecked(name, *args)

    def _family_overwrites(self) -> int:
        return sum(layer._overwrites for layer in self._family(set()))

    def _checked_setup(self, sample_shape: Any) -> Shape:
        shape, token = read_sample_shape(sample_shape), _is_setting_up.set(True)
        try:
            with recorded_beside(None):
                result = self._unchecked("setup", shape)
        finally:
            _is_setting_up.reset(token)
        if not is_sequence(result):
            raise TypeError(f"{type(self).__name__}.setup must return the shape of one sample's result, not {result!r}")
        self._sample_shape, self._result_shape, self._trained_result = shape, read_sample_shape(result), None
        return self._result_shape

    def _require_setup(self, x: Any) -> None:
        """A user's `setup` may make weights for one shape. Any other layer takes all that its `forward` does."""
        if _is_ours(type(self).setup):
            return
        shape = sample_shape_of(x)
        if self._sample_shape is None or (_is_setting_up.get() and differ(shape, self._sample_shape)):
            with training_pass.apart(self) if (training_pass := pass_under_way()) else contextlib.nullcontext():
                self.setup(shape)
        elif differ(shape, self._sample_shape):
            raise ValueError(
                f"x holds samples of shape {shape}, but this {type(self).__name__} is set up for "
                f"{self._sample_shape}: call setup({shape}) first"
            )

    def _checked_forward(self, x: Any, training: bool = False) -> Any:
        def read(part: Any) -> Any:
            array = part if isinstance(part, Symbol) else as_array("x", part)
            if array.ndim == 0:
                raise ValueError("x is a single number, but a layer takes a batch of samples")
            return array

        x = map_leaves(read, x) if is_bundle(x) else read(x)
        if not training or _is_recorded(x):
            return unshared(self._advance(x, training), x)
        token = _trained.set({}) if _trained.get() is None else None
        try:  # the caller may reuse both arrays before `backward`
            return map_leaves(np.copy, self._advance(map_leaves(np.ndarray.copy, x), True))
        finally:
            if token:
                _trained.reset(token)

    def _advance(self, x: Any, training: bool) -> Any:
        """`forward`, for a container that has checked `x`."""
        self._require_setup(x)
        if training:
            self._trained_result = None
        if _is_recorded(x):
            return self._record(x, training)
        overwrites = self._overwrites
        if self._built_in:
            y = self._unchecked("forward", x, training)
        else:
            y = self._read_result(self._watched("forward", x, training))
            self._sample_shape, self._result_shape = sample_shape_of(x), sample_shape_of(y)
        if training:
            self._trained_result = map_leaves(lambda part: Symbol(part.shape, part.dtype), y)
            if (trained := _trained.get()) is not None:
                self._backwards_left = 1 if self._overwrites > overwrites and id(self) in trained else None
                trained[id(self)] = self
        return y

    def _read_result(self, y: Any) -> Any:
        is_read = isinstance(y, Symbol) or is_bundle(y)
        return y if is_read else as_array(f"the result of {type(self).__name__}.forward", y)

    def _on_tape(self, forward: Forward, x: Any, is_built_in: bool) -> Any:
        """A training `forward` that is recorded. One that needs real arrays runs again on those, and has no tape."""
        self._pass, self._overwrites = Layer._pass, self._overwrites + 1
        if is_built_in:  # integer data then has the gradient that floats would
            training_pass = TrainingPass(x, lambda _: True)
            y, self._pass = training_pass.run_built_in(self, forward), training_pass
            return y
        family = list(self._family(set()))
        state = [(array, array.copy()) for array in self.state]
        attributes, training_pass = [dict(vars(layer)) for layer in family], TrainingPass(x, is_inexact)
        try:
            y, self._pass = training_pass.run(family, forward), training_pass
            return y
        except Exception as error:
            reason = f"its forward cannot be planned: {error}"
        for array, before in state:
            array[...] = before
        for layer, earlier in zip(family, attributes):
            vars(layer).update(earlier)
        y, self._pass = forward(self, x, True), reason
        return y

    def _record(self, x: Any, training: bool) -> Any:
        """`forward` as a part of a plan, of a function that is differentiated, or of a holder's training pass."""
        name, training_pass = type(self).__name__, pass_under_way()
        if training and self._has_own_backward:
            if not (tape := next((part.tape for part in leaves(x) if isinstance(part, Known)), training_pass)):
                raise TypeError(f"a training forward of {name} cannot be planned, since it has a backward of its own")
            return with_own_backward(self, x, tape)
        if training_pass:
            training_pass.enter([self])
            self._overwrites += self._has_own_backward  # it may store what its backward will read
        if self._built_in or training_pass:
            return self._read_result(self._unchecked("forward", x, training))
        advice = (
            f"{name} cannot be frozen or differentiated: its forward must compute its result from x with numbanet's "
            "functions, other layers and the NumPy operations that nn.plan takes"
        )
        try:
            y = self._watched("forward", x, training)
        except (TypeError, AttributeError, IndexError) as error:
            raise TypeError(f"{advice} ({error})") from error
        if not all(isinstance(part, Symbol | tuple) for part in as_tuple(y)):
            raise TypeError(advice)
        return y

    def _checked_backward(self, dy: Any) -> tuple[Any, list[np.ndarray]]:
        dx, gradients = self._retreat(dy)
        if (found := _found.get()) is not None:
            found += zip(self.params, gradients)
        return unshared(dx, dy), gradients

    def _retreat(self, dy: Any) -> tuple[Any, list[np.ndarray]]:
        """`backward`, whose result may be a view of `dy`."""
        if self._trained_result is None:
            raise RuntimeError(f"{type(self).__name__}.backward needs a forward(x, training=True) before it")
        dy = read_gradient(dy, self._trained_result)
        if self._backwards_left == 0:
            raise self._trained_twice()
        if self._backwards_left:
            self._backwards_left -= 1
        if self._has_own_backward:
            return self._users_backward(dy)
        return Layer.backward(self, dy) if self._is_taped else self._unchecked("backward", dy)

    def _trained_twice(self) -> RuntimeError:
        return RuntimeError(
            f"one {type(self).__name__} was trained at two places in a network, but keeps the input of only the last: "
            "give each place a copy.copy of it, which shares its weights"
        )

    def _users_backward(self, dy: Any) -> tuple[Any, list[np.ndarray]]:
        """It gives the gradients of all `params`, or leaves those of the parts to be gathered here."""
        found: list[tuple[np.ndarray, np.ndarray]] = []
        token = _found.set(found)
        try:
            dx, gradients = self._watched("backward", dy)
        finally:
            _found.reset(token)
        params, own = self.params, self._own("params")
        if len(gradients) == len(params):
            return dx, list(gradients)
        if len(gradients) == len(own) and isinstance(type(self).params, Arrays):
            listed = set(map(id, own))  # which may include a part's, whose gradient has then been given
            return dx, gradients_of(params, [*zip(own, gradients), *[p for p in found if id(p[0]) not in listed]])
        raise ValueError(f"{type(self).__name__}.backward gave {len(gradients)} gradients for {len(params)} params")
