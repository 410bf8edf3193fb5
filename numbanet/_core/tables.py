"""Lays steps out as the runner's table, and gives each buffer its place in the workspace."""

from collections.abc import Sequence

import numpy as np

from .._runtime import runner
from .._runtime.launcher import ONE_THREAD, launch_settings, tuple_runner
from .._runtime.memory import require_memory, workspace
from .._runtime.threads import CORES, WORTH_THREADS, usable_threads
from .._simd import CACHE_LINE
from .steps import Reference, Step
from .tensors import Buffer, Role
from .windows import round_up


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
    """Steps that are ready to run, on arrays that the caller has checked."""

    def __init__(self, steps: Sequence[Step], inputs: Sequence[Buffer], results: Sequence[Buffer], flags: int) -> None:
        arrays = [*inputs, *results]
        places = {buffer: (runner.FIRST_ARRAY + index, 0) for index, buffer in enumerate(arrays)}
        offsets, shared_bytes = _place_temporaries(steps, CACHE_LINE + round_up(8 * flags, CACHE_LINE))
        places |= {buffer: (runner.SHARED, offset) for buffer, offset in offsets.items()}
        scratch_start = thread_bytes = CACHE_LINE + round_up(8 * (runner.FIRST_ARRAY + len(arrays)), CACHE_LINE)
        self._constants: list[np.ndarray] = []  # the table holds only their addresses
        words = [0] * runner.HEADER_WORDS + [buffer.size for buffer in arrays]
        for step in steps:
            scratch_end = scratch_start
            for buffer in dict.fromkeys(reference.buffer for reference in step.references):
                if buffer.role is Role.SCRATCH:
                    places[buffer], scratch_end = (runner.PRIVATE, scratch_end), scratch_end + _padded(buffer.size)
                elif buffer.contents is not None:
                    places[buffer] = runner.ABSOLUTE, buffer.contents.ctypes.data
                    self._constants.append(buffer.contents)
            thread_bytes = max(thread_bytes, scratch_end)
            words += _step_words(step, places)

        # Work that runs only when a flag is raised is rare, and does not decide this.
        shareable = [step for step in steps if step.tasks > 1 and step.condition == runner.ALWAYS_FLAG]
        self.threaded = CORES > 1 and sum(step.cycles for step in shareable) >= WORTH_THREADS
        self._most_threads = max((step.tasks for step in steps), default=1)
        self._fixed_bytes, self._thread_bytes = 8 * len(arrays) + CACHE_LINE + shared_bytes, thread_bytes
        self.serial_bytes = self._fixed_bytes + thread_bytes
        self.workspace_bytes = self._fixed_bytes + thread_bytes * (
            min(CORES, self._most_threads) if self.threaded else 1
        )
        require_memory(self.workspace_bytes, "the workspace")
        words[: runner.HEADER_WORDS] = len(words), len(inputs), len(arrays), flags, shared_bytes, thread_bytes
        self.words = np.array(words, np.int64)
        self._execute = tuple_runner()

    def run(self, *arrays: np.ndarray) -> int:
        """Run on the inputs and the results, and return the runner's status."""
        if not self.threaded:
            return self._execute((self.words, ONE_THREAD, workspace(self.serial_bytes), *arrays))
        threads = min(usable_threads(), self._most_threads)
        memory = workspace(self._fixed_bytes + threads * self._thread_bytes)
        return self._execute((self.words, launch_settings(threads), memory, *arrays))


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
