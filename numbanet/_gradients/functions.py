"""`grad` and `value_and_grad`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from .._core.arrays import is_float
from .._core.graph import Value, as_operand, recorded_beside, recording
from .._core.options import is_sequence, read_flag, read_integer
from .._core.structures import leaves, map_leaves, with_leaves
from .._ops.movement.numbers import spread
from .._ops.movement.views import reshape
from .backward import SECOND_DERIVATIVE
from .planned import differentiate
from .tape import Known, Tape, array_of


def _read_argument(position: int, x: object) -> Value | np.ndarray:
    name = f"argument {position}"
    if isinstance(x, Mapping | tuple | list):
        raise TypeError(f"{name} holds a {type(x).__name__}: put its arrays in plain tuples, lists and dicts")
    array = as_operand(name, x)
    if not is_float(array.dtype):
        raise TypeError(f"{name} holds {array.dtype}, but only real floating-point arrays have gradients")
    return array


def _read_result(returned: Any, has_aux: bool) -> tuple[Any, object]:
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise TypeError("with has_aux, the function must return a pair: the scalar, and anything else")
    y, aux = returned if has_aux else (returned, None)
    if not isinstance(y, Value | np.ndarray | np.generic | float | int):
        advice = ": return (scalar, the rest) and pass has_aux=True" if isinstance(y, tuple | list | dict) else ""
        raise TypeError(f"the function must return a scalar, not a {type(y).__name__}{advice}")
    y = as_operand("the function's result", y)
    if y.shape != () or not is_float(y.dtype):
        raise TypeError(f"the function must return a floating-point scalar, not {y.dtype} of shape {y.shape}")
    return y, aux


def _alias(x: Value | np.ndarray, like: Value) -> Value:
    """A value of its own, so that other uses of the same array add nothing to its gradient."""
    return reshape(x, x.shape) if isinstance(x, Value) else spread(like, x, x.shape)


def _refuse(*_: object) -> NoReturn:
    raise TypeError(SECOND_DERIVATIVE)


def _evaluate(
    function: Callable[[list[Value]], tuple[Any, object]], arrays: Sequence[Value | np.ndarray], like: Value | None
) -> tuple[Any, object, Sequence[Any]]:
    """The scalar, the auxiliary data and the gradients. `like` is of the plan or the tape that is under way, if any."""
    tape: Tape | None
    if like is None:
        tape = Tape()
        targets: list[Value] = [tape.watch("an argument", x) for x in arrays]
    else:
        tape, targets = like.tape if isinstance(like, Known) else None, [_alias(x, like) for x in arrays]
    with recorded_beside(targets[0]):
        y, aux = function(targets)
    if tape is None:
        (y, *others), gradients = differentiate([y, *leaves(aux)], targets)
        return y, with_leaves(aux, others), gradients
    if isinstance(y, Value) and not (isinstance(y, Known) and y.tape is tape):
        raise TypeError("the function returns a stand-in of another plan or differentiation")
    gradients = tape.gradients([(y, np.ones((), y.dtype))], targets)
    if like is not None:
        return y, aux, tape.note([y], gradients, _refuse)
    return array_of(y), map_leaves(array_of, aux), gradients


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `grad`, but the new function returns `(value, gradient)`, or with `has_aux`, `((value, aux), gradient)`.

    Shapes: each gradient has the shape and dtype of its array.
    Raises: when the new function is called, TypeError if the result is no floating-point scalar, if an argument holds
        integers, or if the result depends on an operation that has no gradient, or on a gradient.
    """
    if not callable(function):
        raise TypeError(f"function must be callable, not {function!r}")
    given: Any = argnums if is_sequence(argnums) else [argnums]
    numbers, has_aux = [read_integer("argnums", number) for number in given], read_flag("has_aux", has_aux)

    def differentiated(*args: Any, **options: Any) -> Any:
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise TypeError(f"argnums is {argnums}, but the function is called with {len(args)} positional argument(s)")
        positions = [number % len(args) for number in numbers]
        if len(set(positions)) < len(positions):
            raise ValueError(f"argnums is {argnums}, which names an argument twice")
        arrays = [_read_argument(i, x) for i in positions for x in leaves(args[i]) if x is not None]
        if not arrays:
            raise ValueError(f"argnums is {argnums}, which names no array")

        def arranged(items: Sequence[object]) -> tuple[Any, ...]:
            remaining = iter(items)
            return map_leaves(lambda x: None if x is None else next(remaining), tuple(args[i] for i in positions))

        def of_targets(targets: list[Value]) -> tuple[Any, object]:
            replaced = dict(enumerate(args)) | dict(zip(positions, arranged(targets)))
            return _read_result(function(*replaced.values(), **options), has_aux)

        like = next((x for x in arrays if isinstance(x, Value)), recording.get())
        y, aux, gradients = _evaluate(of_targets, arrays, like)
        return (y, aux) if has_aux else y, arranged(gradients) if is_sequence(argnums) else arranged(gradients)[0]

    return _named_after(function, differentiated, "value_and_grad")


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function of the same arguments that gives the gradient of a scalar `function`, on arrays or inside `plan`.

    `function` may be any that `plan` takes. `argnums` is the position of an argument, or a tuple of them for a tuple of
    gradients. An argument may be a list, tuple or dict of arrays, and its gradient has that structure.
    With `has_aux`, `function` returns `(scalar, aux)` and the new one `(gradient, aux)`.

    Shapes: each gradient has the shape and dtype of its array.
    Raises: when the new function is called, TypeError if the result is no floating-point scalar, if an argument holds
        integers, or if the result depends on an operation that has no gradient, or on a gradient.
    """
    both = value_and_grad(function, argnums, has_aux)

    def gradient(*args: Any, **options: Any) -> Any:
        value, gradients = both(*args, **options)
        return (gradients, value[1]) if has_aux else gradients

    return _named_after(function, gradient, "grad")


def _named_after(function: Callable[..., Any], new: Callable[..., Any], prefix: str) -> Callable[..., Any]:
    new.__name__ = new.__qualname__ = f"{prefix}({getattr(function, '__name__', type(function).__name__)})"
    return new
