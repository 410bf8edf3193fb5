"""Does in advance whatever no input reaches, such as packing a plan's weights, and shares equal results."""

import weakref
from collections.abc import Sequence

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


def _run_time_steps(steps: Sequence[Step]) -> list[bool]:
    varying: set[Buffer] = set()
    late = [step.condition != ALWAYS_FLAG or step.flag not in (ALWAYS_FLAG, ERROR_FLAG) for step in steps]
    references = [step.references for step in steps]
    while True:
        before = len(varying), sum(late)
        for index, named in enumerate(references):
            late[index] |= any(buffer in varying or buffer.role in (Role.INPUT, Role.RESULT) for buffer, _, _ in named)
            if late[index]:
                varying.update(buffer for buffer, _, written in named if written and buffer.role is Role.TEMPORARY)
        if (len(varying), sum(late)) == before:
            return late


def fold_constants(steps: Sequence[Step], errors: Sequence[str]) -> list[Step]:
    """Run the steps that depend on constants alone, and return the others.

    Checks are among them, and raise here, before any step that relies on them has run.
    """
    late = _run_time_steps(steps)
    remaining = [step for step, is_late in zip(steps, late) if is_late]
    early = [step for step, is_late in zip(steps, late) if not is_late]
    needed = {reference.buffer for step in remaining for reference in step.references}
    last_use = {reference.buffer: step for step in early for reference in step.references}
    for step in early:
        for buffer, _, written in step.references:
            if buffer.role is Role.TEMPORARY and (written or not buffer.size):  # no step writes an empty one
                buffer.role, buffer.contents = Role.CONSTANT, aligned_empty((buffer.size,), _BYTE)
                buffer.contents.fill(0)
        assert all(reference.buffer.role is not Role.TEMPORARY for reference in step.references), (
            f"{step.kernel.__name__} reads what no step wrote: is an `Out` mark missing?"
        )
        raise_for_status(Table([step], [], [], FIRST_FREE_FLAG).run(()), errors)
        for buffer, _, _ in step.references:
            if last_use[buffer] is step and buffer.contents is not None:
                buffer.contents = shared(buffer.contents) if buffer in needed else None
    return remaining
