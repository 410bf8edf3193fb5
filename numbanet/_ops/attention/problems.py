"""What the kernels of attention are asked to do: heads that are read and written by strides, and how to score them."""

from typing import Generic, NamedTuple

from ..._core.tensors import Array, Tensor
from ..._primitives.map.views import View
from ..._simd import Pointer

NO_MASK, ADDED_MASK, BOOLEAN_MASK = range(3)


class Heads(NamedTuple, Generic[Array]):
    """A row of contiguous cells for each sample, head and position."""

    data: Array
    batch_step: int
    head_step: int
    row_step: int


def heads_of(view: View) -> Heads[Tensor]:
    return Heads(view.start, *view.strides[:3])


def row_of(x: Heads[Pointer], item: int, head: int, row: int) -> Pointer:
    return x.data + (item * x.batch_step + head * x.head_step + row * x.row_step)


class Mask(NamedTuple, Generic[Array]):
    """Only the array of its kind is read."""

    kind: int
    numbers: Heads[Array]
    flags: Heads[Array]
    key_step: int  # 0 or 1
    fill: float  # the score of a key whose flag is False


class Sizes(NamedTuple):
    batch: int
    heads: int
    group: int  # heads of q that share one of k and v
    queries: int
    keys: int
    depth: int
    value_depth: int


class Attention(NamedTuple, Generic[Array]):
    q: Heads[Array]
    k: Heads[Array]
    v: Heads[Array]
    mask: Mask[Array]
    sizes: Sizes
    scale: float
    cap: float  # 0: none
    diagonal: int  # query i sees the keys up to i + diagonal
    # Whether to follow the bare formula where it gives NaN: for a query that sees no key, and for a hidden NaN.
    is_plain: bool
    clears_nan: bool  # whether a query whose softmax is NaN gets weights of 0


class Forward(NamedTuple):
    attention: Attention[Tensor]
    y: Heads[Tensor]


class Gradients(NamedTuple, Generic[Array]):
    dq: Heads[Array]
    dk: Heads[Array]
    dv: Heads[Array]
    dscores: Heads[Array]  # not written if its batch_step is 0


class Backward(NamedTuple):
    attention: Attention[Tensor]
    dy: Heads[Tensor]
    gradients: Gradients[Tensor]
