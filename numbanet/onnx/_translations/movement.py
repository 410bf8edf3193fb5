"""Operators that move cells by a fixed rule. On constants, NumPy does them."""

import itertools

import numpy as np

import numbanet as nn

from ..._core.options import read_axis
from ..._core.sizes import is_open
from ..._core.windows import ceil_div
from .._arguments import choice, known, known_axes, known_number, known_shape, known_sizes
from .._assumptions import are_same, is_at_least
from .._operators import operator
from .._values import Value, count_up, expanded, lifted, reshaped, sliced


@operator("Trilu")
def triangle(x: Value, k: Value = None, *, upper: int = 1) -> Value:
    *_, rows, columns = x.shape
    above, k = count_up((columns,)) - count_up((rows, 1)), 0 if k is None else reshaped(k, ())
    return np.where(above >= k if upper else above <= k, x, np.zeros((), x.dtype))


@operator("Tile")
def tile(x: Value, repeats: Value) -> Value:
    counts = known_shape("repeats", repeats)
    if len(counts) != x.ndim:
        raise ValueError(f"repeats must hold a number for each of {x.ndim} axes, not {list(counts)}")
    shape = known_shape("the result's shape", [count * size for count, size in zip(counts, x.shape)], x.dtype.itemsize)
    spaced = reshaped(x, [each for size in x.shape for each in (1, size)])
    return reshaped(expanded(spaced, tuple(itertools.chain(*zip(counts, x.shape)))), shape)


def _clamped(index: int, size: int, low: int, high: int) -> int:
    index = index if is_at_least(index, 0) else index + size
    index = index if is_at_least(index, low) else low
    return index if is_at_least(high, index) else high


@operator("Slice")
def slice_of(x: Value, starts: Value, ends: Value, axes: Value = None, steps: Value = None) -> Value:
    count, parts = len(known_sizes(starts)), {}
    axes = known_axes(list(range(count)) if axes is None else axes, x.ndim)
    bounds = axes, known_sizes(starts), known_sizes(ends), [1] * count if steps is None else known(steps)
    if any(len(numbers) != count for numbers in bounds) or 0 in bounds[3]:
        raise ValueError(f"axes, starts, ends and steps must be equally long, and no step 0, not {bounds}")
    for axis, start, end, step in zip(*bounds):
        size, backwards = x.shape[axis], int(step < 0)
        start, end = _clamped(start, size, 0, size - backwards), _clamped(end, size, -backwards, size - backwards)
        cells = ceil_div(end - start, step)
        parts[axis] = (start, cells, step) if is_at_least(cells, 1) else (0, 0, 1)
    return sliced(x, parts)


@operator("Split")
def split_up(x: Value, split: Value = None, *, axis: int = 0, num_outputs: int = 0, outputs: list[bool]) -> Value:
    axis, count = read_axis("axis", axis, x.ndim), len(outputs)
    if num_outputs not in (0, count):
        raise ValueError(f"num_outputs is {num_outputs}, but the node has {count} outputs")
    size, share = x.shape[axis], ceil_div(x.shape[axis], count)
    ends = [share * part if is_at_least(size, share * part) else size for part in range(count)]
    sizes = known_sizes(split) or [end - start for start, end in itertools.pairwise([*ends, size])]
    if len(sizes) != count or not are_same(sum(sizes), size) or not all(is_at_least(part, 0) for part in sizes):
        raise ValueError(f"split is {sizes}, but must cut an axis of {size} into {count} parts")
    return tuple(sliced(x, {axis: (first, part, 1)}) for first, part in zip([0, *itertools.accumulate(sizes)], sizes))


@operator("Concat")
def concat(*arrays: Value, axis: int) -> Value:
    return np.concatenate(arrays, axis)


@operator("Transpose")
def transpose(x: Value, *, perm: list[int] | None = None) -> Value:
    return np.transpose(x, perm)


_BLOCK_ORDERS = {"DCR": (0, 3, 4, 1, 5, 2), "CRD": (0, 1, 4, 2, 5, 3)}


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, depth, height, width), order, block = x.shape, choice("mode", mode, _BLOCK_ORDERS), (blocksize, blocksize)
    channels = depth // blocksize**2
    cells = reshaped(x, (batch, *((*block, channels) if mode == "DCR" else (channels, *block)), height, width))
    return reshaped(cells.transpose(order), (batch, channels, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), order = x.shape, np.argsort(choice("mode", mode, _BLOCK_ORDERS)).tolist()
    height, width = height // blocksize, width // blocksize
    cells = reshaped(x, (batch, channels, height, blocksize, width, blocksize))
    return reshaped(cells.transpose(order), (batch, channels * blocksize**2, height, width))


@operator("Pad")
def pad(x: Value, pads: Value, value: Value = None, axes: Value = None, *, mode: str = "constant") -> Value:
    pads, axes, widths = known_sizes(pads), known_axes(axes, x.ndim), [(0, 0)] * x.ndim
    if len(pads) != 2 * len(axes):
        raise ValueError(f"pads must hold two numbers for each of {len(axes)} axes, not {pads}")
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        widths[axis] = before, after
    mode = choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    x = lifted(x) if is_open(*pads) else x
    if mode != "constant":
        return nn.pad(x, widths, mode)
    value, crops = known_number(value, 0), [[0 if is_at_least(n, 0) else n for n in pair] for pair in widths]
    if not all(is_at_least(size + sum(pair), 0) for size, pair in zip(x.shape, crops)):  # it crops padding too
        added = [[n - crop for n, crop in zip(*pairs)] for pairs in zip(widths, crops)]
        return nn.pad(nn.pad(x, added, value=value), crops)
    return nn.pad(x, widths, value=value)
