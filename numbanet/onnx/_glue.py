"""Operators that make constants, handle shapes and move data. On constants, NumPy does them."""

import itertools
import math
from typing import Any

import numpy as np

import numbanet as nn

from .._core.arrays import require_numeric
from .._core.options import read_axis
from .._ops.movement.gathering import gather
from .._runtime.memory import require_memory
from ._operators import are_constants, choice, in_dtype, known, known_axes, known_number, operator
from ._reading import dtype_of


@operator("Constant")
def constant(**attributes: Any) -> np.ndarray:
    if len(attributes) != 1:
        raise ValueError(f"a constant has exactly one value, not {len(attributes)}")
    ((name, value),) = attributes.items()
    array = np.asarray(value, np.float32 if "float" in name else np.int64 if "int" in name else None)
    require_numeric(name, array.dtype)
    return array


@operator("ConstantOfShape")
def constant_of_shape(shape: Any, *, value: Any = None) -> np.ndarray:
    value = np.zeros((), np.float32) if value is None else value.reshape(())
    require_memory(math.prod(known(shape)) * value.itemsize, f"a constant of shape {known(shape)}")
    return np.broadcast_to(value, known(shape))


@operator("Identity")
def identity(x: Any) -> Any:
    return x


@operator("Dropout")
def dropout(x: Any, ratio: Any = None, training_mode: Any = None, *, seed: int = 0, opset: int) -> tuple[Any, Any]:
    if known_number(training_mode, False) and known_number(ratio, 0.5):
        raise ValueError("dropout is in training mode, which draws random numbers: export the model for inference")
    return x, np.broadcast_to(np.ones((), bool if opset >= 10 else x.dtype), x.shape)


@operator("Cast")
def cast(x: Any, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    return in_dtype(x, dtype_of("the result", to))  # the other attributes concern 8-bit floats


@operator("Shape")
def shape_of(x: Any, *, start: int = 0, end: int | None = None) -> np.ndarray:
    return np.array(x.shape[start:end], np.int64)


@operator("Reshape")
def reshape(x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(known(shape))])


@operator("Flatten")
def flatten(x: Any, *, axis: int = 1) -> Any:
    axis = axis if axis == x.ndim else read_axis("axis", axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze")
def squeeze(x: Any, axes: Any = None) -> Any:
    takes_all = axes is None or (
        isinstance(axes, list) and not axes
    )  # an empty attribute does, an empty input does not
    return x.reshape(np.broadcast_to(0, x.shape).squeeze(None if takes_all else tuple(known(axes))).shape)


@operator("Unsqueeze")
def unsqueeze(x: Any, axes: Any) -> Any:
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), known(axes)).shape)


def sliced(x: Any, parts: dict[int, slice]) -> Any:
    return x[tuple(parts.get(axis, slice(None)) for axis in range(x.ndim))]


@operator("Slice")
def slice_of(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    count, parts = len(known(starts)), {}
    axes = known_axes(list(range(count)) if axes is None else axes, x.ndim)
    bounds = axes, known(starts), known(ends), [1] * count if steps is None else known(steps)
    if any(len(numbers) != count for numbers in bounds):
        raise ValueError(f"axes, starts, ends and steps must be equally long, not {bounds}")
    for axis, start, end, step in zip(*bounds):
        parts[axis] = slice(max(start, -x.shape[axis]), end, step)  # going backwards, too, a start is clamped to 0
    return sliced(x, parts)


@operator("Split")
def split_up(x: Any, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: list[bool]) -> tuple[Any, ...]:
    axis, count = read_axis("axis", axis, x.ndim), len(outputs)
    if num_outputs not in (0, count):
        raise ValueError(f"num_outputs is {num_outputs}, but the node has {count} outputs")
    size, share = x.shape[axis], -(-x.shape[axis] // count)
    sizes = known(split) or [min(share, max(size - part * share, 0)) for part in range(count)]
    if len(sizes) != count or sum(sizes) != size or min(sizes) < 0:
        raise ValueError(f"split is {sizes}, but must cut an axis of {size} into {count} parts")
    return tuple(sliced(x, {axis: slice(*ends)}) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)]))


@operator("Gather")
def gather_rows(x: Any, indices: Any, *, axis: int = 0) -> Any:
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    axis = read_axis("axis", axis, x.ndim)
    return (np.take if are_constants(x, indices) else gather)(x, indices, axis)


@operator("Concat")
def concat(*arrays: Any, axis: int) -> Any:
    return np.concatenate(arrays, axis)


@operator("Transpose")
def transpose(x: Any, *, perm: list[int] | None = None) -> Any:
    return np.transpose(x, perm)


@operator("Pad")
def pad(x: Any, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant") -> Any:
    pads, axes, widths = known(pads), known_axes(axes, x.ndim), [(0, 0)] * x.ndim
    if len(pads) != 2 * len(axes):
        raise ValueError(f"pads must hold two numbers for each of {len(axes)} axes, not {pads}")
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        widths[axis] = before, after
    mode = choice("mode", mode, {name: name for name in ("constant", "reflect", "edge", "wrap")})
    if mode != "constant":
        return nn.pad(x, widths, mode)
    value = known_number(value, 0)
    if any(min(before, 0) + min(after, 0) < -size for size, (before, after) in zip(x.shape, widths)):
        x, widths = nn.pad(x, np.maximum(widths, 0), value=value), np.minimum(widths, 0).tolist()  # crops padding too
    return nn.pad(x, widths, value=value)
