"""Does in advance whatever no input reaches, such as packing a plan's weights, and shares equal results."""

import itertools
import weakref
from collections.abc import Container, Sequence

import numpy as np

from .._runtime.memory import aligned_empty
from .._runtime.runner import ALWAYS_FLAG, ERROR_FLAG, FIRST_FREE_FLAG
from .steps import Step
from .tables import Table, raise_for_status
from .tensors import Buffer, Role

_BYTE = np.dtype(np.uint8)
_WORTH_SHARING = 4096

_known: weakref.WeakValueDictionary[tuple[object, ...], np.ndarray] = weakref.WeakValueDictionary()


def shared(array: np.ndarray) -> np.ndarray:
    """An equal array that another plan already holds, or else this one, which must never change again."""
    if array.nbytes < _WORTH_SHARING:
        return array
    content = array.reshape(-1).view(np.uint64 if array.nbytes % 8 == 0 else _BYTE)
    sample = content[:: max(len(content) // 509, 1) | 1].tobytes()
    twin = _known.setdefault((array.dtype, array.shape, hash(sample)), array)
    return twin if twin is array or np.array_equal(twin.reshape(-1).view(content.dtype), content) else array


def early_and_late(steps: Sequence[Step]) -> tuple[list[Step], list[Step]]:
    """The steps that depend on constants alone, and the others."""
    varying = {buffer for step in steps for buffer in step.buffers if buffer.role in (Role.INPUT, Role.RESULT)}
    late = [step.condition != ALWAYS_FLAG or step.flag not in (ALWAYS_FLAG, ERROR_FLAG) for step in steps]
    known = -1
    while known < len(varying):
        known = len(varying)
        for index, step in enumerate(steps):
            if late[index] or not varying.isdisjoint(step.buffers):
                late[index] = True
                varying.update([buffer for buffer in step.written if buffer.role is Role.TEMPORARY])
    return [step for step, is_late in zip(steps, late) if not is_late], list(itertools.compress(steps, late))


def made_by(early: Sequence[Step]) -> list[Buffer]:
    """The temporaries that early steps turn into constants. No step writes an empty one."""
    made = [buffer for step in early for buffer in (*step.written, *[b for b in step.buffers if not b.size])]
    return [buffer for buffer in dict.fromkeys(made) if buffer.role is Role.TEMPORARY]


def run_early(early: Sequence[Step], needed: Container[Buffer], errors: Sequence[str]) -> None:
    """Give the needed buffers their contents. Checks raise here, before any step that relies on them has run."""
    last_use, own = {buffer: step for step in early for buffer in step.buffers}, set[Buffer]()
    for step in early:
        for buffer in made_by([step]):
            buffer.role, buffer.contents = Role.CONSTANT, aligned_empty((buffer.size,), _BYTE)
            buffer.contents.fill(0)
            own.add(buffer)
        assert all(buffer.role is not Role.TEMPORARY for buffer in step.buffers), (
            f"{step.kernel.__name__} reads what no step wrote: is an `Out` mark missing?"
        )
        table = Table([step], [], [], FIRST_FREE_FLAG)  # named, since its `run` does not keep it alive
        raise_for_status(table.run(()), errors)
        for buffer in own.intersection(step.buffers):
            if last_use[buffer] is step and buffer.contents is not None:
                buffer.contents, buffer.address = shared(buffer.contents) if buffer in needed else None, 0


def fold_constants(steps: Sequence[Step], errors: Sequence[str]) -> list[Step]:
    """Run the steps that depend on constants alone, and return the others."""
    early, late = early_and_late(steps)
    run_early(early, {buffer for step in late for buffer in step.buffers}, errors)
    return late
