"""Steps that are planned once, and spliced into any program that needs them, with other arrays and other weights."""

import weakref
from collections.abc import Hashable, Sequence

from .._runtime.runner import ERROR_FLAG, FIRST_FREE_FLAG
from .constants import early_and_late, made_by, run_early
from .program import Program
from .steps import Step
from .tensors import Buffer, Role

_SMALL_TABLE = 1 << 16  # bytes

Binding = dict[Buffer, Buffer]


class Folded:
    """What a fragment's early steps made of some constants. Those are kept too, since their ids are in its key."""

    def __init__(self, buffers: list[Buffer], origins: list[Buffer]) -> None:
        self.buffers, self._origins = buffers, origins


# Weights are packed once for all the shapes that need them in the same form, and last while some program does.
Folds = weakref.WeakValueDictionary[Hashable, Folded]


def _bound(step: Step, binding: Binding, first_flag: int = FIRST_FREE_FLAG, errors_before: int = 0) -> Step:
    packet, tasks, cycles, label, buffers, condition, flag, value = step
    condition += condition >= FIRST_FREE_FLAG and first_flag - FIRST_FREE_FLAG
    flag += flag >= FIRST_FREE_FLAG and first_flag - FIRST_FREE_FLAG
    value += flag == ERROR_FLAG and errors_before
    return Step(packet, tasks, cycles, label, list(map(binding.get, buffers, buffers)), condition, flag, value)


class Fragment:
    """All of a program in which `sources` stand for what it is given. Later steps may read `results`."""

    def __init__(self, program: Program, sources: list[Buffer], results: Sequence[Buffer]) -> None:
        self._sources, self._errors, self._flags = sources, program.errors, program.flags - FIRST_FREE_FLAG
        self._operations, self._old_out = program.operations, program.inputs[-1] if program.reads_out else None
        self._early, self._late = early_and_late(program.steps)
        needed = dict.fromkeys([*[buffer for step in self._late for buffer in step.buffers], *results])
        self._made = made_by(self._early)
        self.folded = [buffer for buffer in self._made if buffer in needed]
        self._temporaries = [buffer for buffer in needed if buffer.role is Role.TEMPORARY and buffer not in self._made]

        read = dict.fromkeys([buffer for step in self._early for buffer in step.buffers])
        tables = [buffer for buffer in read | needed if buffer.contents is not None and buffer not in sources]
        self.is_small = sum([table.size for table in tables]) <= _SMALL_TABLE
        # The early steps give the same wherever they have the same words, small tables and `_origins`.
        self._origins = [b for b in read if b in sources or (b.contents is not None and b.size > _SMALL_TABLE)]
        numbers = {buffer: number for number, buffer in enumerate(read)}
        self._key = (
            *[
                (step.packet.variant, step.tasks, step.packet.words.tobytes(), *map(numbers.get, step.buffers))
                for step in self._early
            ],
            *[b in self._origins or (b.size if b.contents is None else b.contents.tobytes()) for b in read],
            tuple(map(numbers.get, self.folded)),
        )

    def splice(self, program: Program, sources: Sequence[Buffer], folds: Folds, kept: list[Folded]) -> Binding:
        """Add the steps that wait for a call. Returns the program's buffer for each of the fragment's that differs."""
        binding = dict(zip(self._sources, sources))
        if self._old_out:
            binding[self._old_out.buffer] = program.old_out(self._old_out.shape, self._old_out.dtype).buffer
        if self._early:
            origins = list(map(binding.get, self._origins, self._origins))
            key = self._key, *[id(origin.contents) for origin in origins]
            kept.append(folds.get(key) or folds.setdefault(key, Folded(self._fold(binding), origins)))
            binding.update(zip(self.folded, kept[-1].buffers))
        for buffer in self._temporaries:
            binding[buffer] = Buffer(Role.TEMPORARY, buffer.size)
        program.steps += [_bound(step, binding, program.flags, len(program.errors)) for step in self._late]
        program.flags += self._flags
        program.errors += self._errors
        program.operations += self._operations
        return binding

    def _fold(self, binding: Binding) -> list[Buffer]:
        binding = binding | {buffer: Buffer(Role.TEMPORARY, buffer.size) for buffer in self._made}
        folded = [binding[buffer] for buffer in self.folded]
        run_early([_bound(step, binding) for step in self._early], folded, self._errors)
        return folded
