"""Lays steps out as the runner's table, and gives each buffer its place in the workspace."""

import bisect
import functools
from array import array
from collections.abc import Callable, Sequence

import numpy as np

from .._runtime import runner
from .._runtime.launcher import Run, launcher
from .._runtime.memory import require_memory, workspace
from .._runtime.teams import open_pool
from .._runtime.threads import CORES, WORTH_THREADS
from .._simd import CACHE_LINE
from .arrays import canonical
from .steps import Step, Variant
from .tensors import FIRST_INPUT, Buffer, Role, Tensor
from .windows import round_up

# The runner finds a workspace of up to this size itself: the C library keeps such blocks at hand.
_SMALL_WORKSPACE = 96 << 10
# Work of fewer cycles than this keeps the GIL: getting it back from another thread can take milliseconds.
_WORTH_RELEASING = 5_000
# The speed of a core's L2 cache, which bounds the cheapest work however wide the vectors are.
_BYTES_PER_CYCLE = 24
# A smaller constant takes no more memory than the Python objects of its step, so it need not be counted.
_LARGE_CONSTANT = 4096


def _padded(size: int) -> int:
    """An odd number of cache lines, so that neighbouring buffers do not compete for the same cache sets."""
    return (size + CACHE_LINE - 1) & -CACHE_LINE | CACHE_LINE


class _Heap:
    """Places temporaries by first fit, and reuses a buffer's memory after the last step that names it."""

    def __init__(self, steps: Sequence[Step], start: int) -> None:
        self._last_use = {buffer: index for index, step in enumerate(steps) for buffer in step.buffers}
        self._blocks: list[tuple[int, int, int]] = []  # in order: where each starts and ends, and its last use
        self._start = self.end = start

    def place(self, buffer: Buffer, step: int) -> int:
        size, offset = _padded(buffer.size), self._start
        self._blocks = [block for block in self._blocks if block[2] >= step]
        for start, end, _ in self._blocks:
            if offset + size <= start:
                break
            offset = end
        bisect.insort(self._blocks, (offset, offset + size, self._last_use[buffer]))
        self.end = max(self.end, offset + size)
        return offset


class Table:
    """Steps that are ready to run. `run` takes a tuple of the inputs and results, and returns the runner's status.

    The kernel of a conditional step is compiled when a run first reaches it: `complete` does that, and it runs again.
    """

    def __init__(self, steps: Sequence[Step], inputs: Sequence[Tensor], results: Sequence[Tensor], flags: int) -> None:
        self.forms = [(tensor.shape, canonical(tensor.dtype)) for tensor in (*inputs, *results)]
        arrays = [tensor.buffer for tensor in (*inputs, *results)]
        places = {buffer: (runner.FIRST_ARRAY + index, 0) for index, buffer in enumerate(arrays)}
        places[FIRST_INPUT] = runner.FIRST_ARRAY, 0
        heap = _Heap(steps, round_up(8 * flags, CACHE_LINE))
        scratch_start = thread_bytes = round_up(8 * (runner.FIRST_ARRAY + len(arrays)), CACHE_LINE)
        self.constants: dict[int, np.ndarray] = {}  # by their ids; the words hold only their addresses
        words = array("q", [0] * runner.HEADER_WORDS + [buffer.size for buffer in arrays])
        uncompiled: dict[int, Variant] = {}  # by the position of the entry
        for index, ((variant, arguments, pointers), tasks, _, _, buffers, *conditions) in enumerate(steps):
            entry = variant.entry or (variant.compiled() if conditions[0] == runner.ALWAYS_FLAG else 0)
            if not entry:
                uncompiled[len(words) + runner.ENTRY] = variant
            words.fromlist([runner.ARGUMENTS + len(arguments), entry, tasks, *conditions])
            start, scratch_end, scratches = len(words), scratch_start, dict[Buffer, tuple[int, int]]()
            words += arguments
            for position, buffer in zip(pointers, buffers):
                if buffer.contents is not None:
                    buffer.address = buffer.address or buffer.contents.ctypes.data
                    place, self.constants[id(buffer.contents)] = (runner.ABSOLUTE, buffer.address), buffer.contents
                elif buffer in places:
                    place = places[buffer]
                elif buffer in scratches:
                    place = scratches[buffer]
                elif buffer.role is Role.SCRATCH:
                    place = scratches[buffer] = runner.PRIVATE, scratch_end
                    scratch_end += _padded(buffer.size)
                else:
                    place = places[buffer] = runner.SHARED, heap.place(buffer, index)
                words[start + position] = place[0]
                words[start + position + 1] += place[1]
            thread_bytes = max(thread_bytes, scratch_end)

        # Work that runs only when a flag is raised is rare, and does not decide this.
        shareable = [step for step in steps if step.tasks > 1 and step.condition == runner.ALWAYS_FLAG]
        cycles = max(sum(step.cycles for step in shareable), sum(buffer.size for buffer in arrays) / _BYTES_PER_CYCLE)
        threads = min(CORES, max(step.tasks for step in steps)) if shareable and cycles >= WORTH_THREADS else 1
        if threads > 1:
            open_pool()
        self.workspace_bytes = size = 8 * len(arrays) + CACHE_LINE + heap.end + threads * thread_bytes
        require_memory(size, "the workspace")
        self.words = np.frombuffer(words, np.int64)
        self.words[: runner.HEADER_WORDS] = len(words), len(inputs), len(arrays), flags, heap.end, thread_bytes, threads
        self.large_constants = {key: x for key, x in self.constants.items() if x.nbytes >= _LARGE_CONSTANT}
        self.complete = functools.partial(_complete, self.words, uncompiled)

        is_lent, is_brief = size > _SMALL_WORKSPACE, sum(step.cycles for step in steps) < _WORTH_RELEASING
        launch = launcher(self.words, [dtype for _, dtype in self.forms], size, is_lent, is_brief)
        run: Run = (lambda arrays: launch((*arrays, workspace(size)))) if is_lent else launch
        self.run = functools.partial(_run_completing, run, self.complete) if uncompiled else run


def _complete(words: np.ndarray, uncompiled: dict[int, Variant]) -> None:
    for position, variant in uncompiled.items():
        words[position] = variant.compiled()


def _run_completing(run: Run, complete: Callable[[], None], arrays: tuple[np.ndarray, ...]) -> int:
    while (status := run(arrays)) == runner.UNCOMPILED:
        complete()
    return status


def raise_for_status(status: int, errors: Sequence[str]) -> None:
    if status > 0:
        raise ValueError(errors[status - 1])
    if status < 0:
        raise MemoryError("the workspace cannot be allocated")
