"""Lays steps out as the runner's table, and gives each buffer its place in the workspace."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from .._runtime import runner
from .._runtime.launcher import Run, launcher
from .._runtime.memory import require_memory, workspace
from .._runtime.teams import open_pool
from .._runtime.threads import CORES, WORTH_THREADS
from .._simd import CACHE_LINE
from .arrays import canonical
from .steps import Reference, Step
from .tensors import Buffer, Role, Tensor
from .windows import round_up

# The runner finds a workspace of up to this size itself: the C library keeps such blocks at hand.
_SMALL_WORKSPACE = 96 << 10
# Work of fewer cycles than this keeps the GIL: getting it back from another thread can take milliseconds.
_WORTH_RELEASING = 5_000
# The speed of a core's L2 cache, which bounds the cheapest work however wide the vectors are.
_BYTES_PER_CYCLE = 24


def _padded(size: int) -> int:
    """An odd number of cache lines, so that neighbouring buffers do not compete for the same cache sets."""
    return round_up(size, CACHE_LINE) | CACHE_LINE


def _place_temporaries(steps: Sequence[Step], start: int) -> tuple[dict[Buffer, int], int]:
    """First fit, reusing a buffer's memory after the last step that names it. Returns the offsets and the end."""
    last_use = {reference.buffer: index for index, step in enumerate(steps) for reference in step.references}
    offsets: dict[Buffer, int] = {}
    alive: list[Buffer] = []
    end = start
    for index, step in enumerate(steps):
        alive = [buffer for buffer in alive if last_use[buffer] >= index]
        for buffer, _, _ in step.references:
            if buffer.role is Role.TEMPORARY and buffer not in offsets:
                offset = start
                for other in sorted(alive, key=offsets.__getitem__):
                    if offset + _padded(buffer.size) <= offsets[other]:
                        break
                    offset = offsets[other] + _padded(other.size)
                offsets[buffer], end = offset, max(end, offset + _padded(buffer.size))
                alive.append(buffer)
    return offsets, end


class Table:
    """Steps that are ready to run. `run` takes a tuple of the inputs and results, and returns the runner's status.

    The kernel of a conditional step is compiled when a run first reaches it: `complete` does that, and it runs again.
    """

    def __init__(self, steps: Sequence[Step], inputs: Sequence[Tensor], results: Sequence[Tensor], flags: int) -> None:
        self.forms = [(tensor.shape, canonical(tensor.dtype)) for tensor in (*inputs, *results)]
        arrays = [tensor.buffer for tensor in (*inputs, *results)]
        places = {buffer: (runner.FIRST_ARRAY + index, 0) for index, buffer in enumerate(arrays)}
        offsets, shared_bytes = _place_temporaries(steps, round_up(8 * flags, CACHE_LINE))
        places |= {buffer: (runner.SHARED, offset) for buffer, offset in offsets.items()}
        scratch_start = thread_bytes = round_up(8 * (runner.FIRST_ARRAY + len(arrays)), CACHE_LINE)
        self.constants: list[np.ndarray] = []  # the table holds only their addresses
        words = [0] * runner.HEADER_WORDS + [buffer.size for buffer in arrays]
        uncompiled: dict[int, Step] = {}  # by the position of the entry
        for step in steps:
            scratch_end = scratch_start
            for buffer in dict.fromkeys(reference.buffer for reference in step.references):
                if buffer.role is Role.SCRATCH:
                    places[buffer], scratch_end = (runner.PRIVATE, scratch_end), scratch_end + _padded(buffer.size)
                elif buffer.contents is not None:
                    places[buffer] = runner.ABSOLUTE, buffer.contents.ctypes.data
                    self.constants.append(buffer.contents)
            thread_bytes = max(thread_bytes, scratch_end)
            start = len(words)
            words += _step_words(step, places)
            if not words[start + runner.ENTRY]:
                uncompiled[start + runner.ENTRY] = step

        # Work that runs only when a flag is raised is rare, and does not decide this.
        shareable = [step for step in steps if step.tasks > 1 and step.condition == runner.ALWAYS_FLAG]
        cycles = max(sum(step.cycles for step in shareable), sum(buffer.size for buffer in arrays) / _BYTES_PER_CYCLE)
        threads = min(CORES, max(step.tasks for step in steps)) if shareable and cycles >= WORTH_THREADS else 1
        if threads > 1:
            open_pool()
        self.workspace_bytes = size = 8 * len(arrays) + CACHE_LINE + shared_bytes + threads * thread_bytes
        require_memory(size, "the workspace")
        words[: runner.HEADER_WORDS] = len(words), len(inputs), len(arrays), flags, shared_bytes, thread_bytes, threads
        self.words = np.array(words, np.int64)
        self.constant_bytes = sum(array.nbytes for array in self.constants)
        self.complete = functools.partial(_complete, self.words, uncompiled)

        is_lent, is_brief = size > _SMALL_WORKSPACE, sum(step.cycles for step in steps) < _WORTH_RELEASING
        launch = launcher(self.words, [dtype for _, dtype in self.forms], size, is_lent, is_brief)
        run: Run = (lambda arrays: launch((*arrays, workspace(size)))) if is_lent else launch
        self.run = functools.partial(_run_completing, run, self.complete) if uncompiled else run


def _complete(words: np.ndarray, uncompiled: dict[int, Step]) -> None:
    for position, step in uncompiled.items():
        words[position] = step.compiled_entry()


def _run_completing(run: Run, complete: Callable[[], None], arrays: tuple[np.ndarray, ...]) -> int:
    while (status := run(arrays)) == runner.UNCOMPILED:
        complete()
    return status


def raise_for_status(status: int, errors: Sequence[str]) -> None:
    if status > 0:
        raise ValueError(errors[status - 1])
    if status < 0:
        raise MemoryError("the workspace cannot be allocated")


def _step_words(step: Step, places: dict[Buffer, tuple[int, int]]) -> list[int]:
    words = [0, step.entry, step.tasks, step.condition, step.flag, step.flag_value]
    for word in step.words:
        if isinstance(word, Reference):
            base, offset = places[word.buffer]
            words += base, offset + word.offset
        else:
            words.append(word)
    words[runner.STEP_WORDS] = len(words)
    return words
