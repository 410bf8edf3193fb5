"""Shares one step's tasks between the calling thread and the pool's workers.

The caller takes a row of free seats, sits in the first, and deals each a share of the tasks. A thread does its own
share, so that it finds its data in its cache, then takes over what others have not begun. A worker touches the
caller's memory only while it holds a task. So the caller waits for tasks that are under way and for nothing else: a
worker that wakes late, or never, delays nobody.
"""

import functools
from typing import NamedTuple

from .._simd import Pointer, Variable, either, loop, maximum, minimum, repeat, when
from .._simd.calls import (
    atomic_add,
    atomic_read,
    atomic_replace,
    atomic_write,
    call_address,
    nanoseconds,
    spin_hint,
    yield_core,
)
from .._simd.values import Value
from .native import Plumbing, python_function
from .threads import (
    BASES,
    BASES_STEP,
    CALLER_BELL,
    CALLERS,
    CLAIM,
    ENTRY,
    HAS_WORKER,
    IS_ASLEEP,
    IS_TAKEN,
    PARTED_UNTIL,
    PARTS,
    RAISED,
    SEAT_BITS,
    SEATS,
    STOP,
    UNFINISHED,
    WORDS,
    WORKER,
    WORKER_BELL,
    furnish,
    pool,
    seat_at,
)

# None of these needs the GIL.
_start_thread, _sleep_on, _ring = map(
    python_function, ("PyThread_start_new_thread", "PyThread_acquire_lock", "PyThread_release_lock")
)

# In nanoseconds. An idle worker spins, then spins but lets other threads have its core, then sleeps.
_SPINS_FOR, _YIELDS_FOR = 20_000, 300_000
_PATIENCE = 30_000  # how much longer than a task the caller spins for the last ones, before it sleeps
_PARTED_FOR = 2_000_000  # the seats stay parted this long after callers have met, since they will meet again

_WAKES = 4  # each thread of a team wakes this many others
# A claim is a number of tasks left, above the team that they belong to. So to win one proves that the job is the
# team's current one, however long the thread has been away.
_ONE_TASK = 1 << 2 * SEAT_BITS
_CALLER_SLEEPS = 1 << 62  # added to UNFINISHED


class _Team(NamedTuple):
    first: Value
    size: Value

    @property
    def code(self) -> Value:
        return self.first << SEAT_BITS | self.size


def _team_of(claim: Value) -> _Team:
    return _Team(claim % _ONE_TASK >> SEAT_BITS, claim % (1 << SEAT_BITS))


def _has_passed(duration: Value | int, since: Value) -> Value:
    """Also if the clock has been set back."""
    return abs(nanoseconds() - since) > duration


def _wake_others(team: _Team, rank: Value | int) -> None:
    for other in loop(_WAKES * rank + 1, minimum(_WAKES * (rank + 1) + 1, team.size)):
        seat = seat_at(team.first + other)
        with when(atomic_read(seat + IS_ASLEEP) != 0), when(atomic_replace(seat + IS_ASLEEP, 1, 0)):
            _ring(seat[WORKER_BELL])


def _do_tasks(team: _Team, rank: Value | int) -> Value:
    """Do tasks until none is left to begin, and return their number."""
    job, done = seat_at(team.first), Variable(0)
    _wake_others(team, rank)
    for distance in loop(team.size):
        seat = seat_at(team.first + (rank + distance) % team.size)
        for stop_if in repeat():
            claim = atomic_read(seat + CLAIM)
            stop_if((claim < _ONE_TASK) | (claim % _ONE_TASK != team.code))
            with when(atomic_replace(seat + CLAIM, claim, claim - _ONE_TASK)):
                task, bases = seat[STOP] - claim // _ONE_TASK, job[BASES] + rank * job[BASES_STEP]
                with when(call_address(job[ENTRY], task, job[WORDS], bases) != 0):
                    job[RAISED] = 1
                done.value += 1
    return done.value


def _wait_for_team(number: Value) -> _Team:
    seat, since = seat_at(number), Variable(nanoseconds())
    for stop_if in repeat():
        claim = atomic_read(seat + CLAIM)
        stop_if((claim >= _ONE_TASK) & (_team_of(claim).first != number))  # the first seat is the caller's
        spin_hint()
        with when(_has_passed(_SPINS_FOR, since.value)):
            for is_tired in either(_has_passed(_YIELDS_FOR, since.value)):
                if is_tired:  # to miss a bell costs one step its help, never its result
                    atomic_write(seat + IS_ASLEEP, 1)
                    _sleep_on(seat[WORKER_BELL], 1)
                    since.value = nanoseconds()
                else:
                    yield_core()
    return _team_of(claim)


@Plumbing
def worker(number: Value) -> None:
    for _ in repeat():
        team = _wait_for_team(number)
        done, job = _do_tasks(team, number - team.first), seat_at(team.first)
        with when(done > 0), when(atomic_add(job + UNFINISHED, -done) == _CALLER_SLEEPS + done):
            _ring(job[CALLER_BELL])


def count_callers(change: int) -> None:
    atomic_add(pool() + CALLERS, change)


def _seats_per_caller() -> Value:
    words, now = pool(), nanoseconds()
    callers, left = atomic_read(words + CALLERS), words[PARTED_UNTIL] - now
    is_due = (left <= 0) | (left > _PARTED_FOR) | (callers == words[PARTS]) & (left < _PARTED_FOR // 2)
    with when(is_due | (callers > words[PARTS])):
        words[PARTS], words[PARTED_UNTIL] = callers, now + _PARTED_FOR
    return words[SEATS] // maximum(words[PARTS], 1)


def _recruit(most: Value) -> _Team:
    """Take free seats in a row. A team of none leaves the caller to work alone."""
    part, first, size = _seats_per_caller(), Variable(0), Variable(0)
    wanted = minimum(part, most)
    for stop_if in repeat():
        number = first.value + size.value
        stop_if((wanted < 2) | (size.value == wanted) | (number >= pool()[SEATS]))
        for is_free in either(atomic_replace(seat_at(number) + IS_TAKEN, 0, 1)):
            if is_free:
                size.value += 1
            else:
                stop_if(size.value > 0)
                first.value += part
    return _Team(first.value, size.value)


def _deal(team: _Team, start: Value, stop: Value) -> None:
    for rank in loop(team.size):
        seat = seat_at(team.first + rank)
        begin, end = (start + ((stop - start) * part + team.size - 1) // team.size for part in (rank, rank + 1))
        seat[STOP] = end
        atomic_write(seat + CLAIM, (end - begin) * _ONE_TASK + team.code)
        with when((rank > 0) & (seat[HAS_WORKER] == 0)):  # if no thread can be started, the others take its shares
            seat[HAS_WORKER] = 1
            _start_thread(pool()[WORKER], team.first + rank)


def _wait_for_tasks(job: Pointer, patience: Value) -> None:
    """A task that is overdue has lost its core. The caller then sleeps, so that the system can give it this one."""
    since = nanoseconds()
    for stop_if in repeat():
        stop_if(atomic_read(job + UNFINISHED) == 0)
        spin_hint()
        with when(_has_passed(patience, since)):
            with when(atomic_add(job + UNFINISHED, _CALLER_SLEEPS) != 0):
                _sleep_on(job[CALLER_BELL], 1)
            stop_if(True)


def _lead(team: _Team, start: Value, stop: Value) -> None:
    job, since = seat_at(team.first), nanoseconds()
    job[UNFINISHED], job[RAISED] = stop - start, 0
    _deal(team, start, stop)
    done = _do_tasks(team, 0)
    with when(atomic_add(job + UNFINISHED, -done) != done):
        _wait_for_tasks(job, _PATIENCE + abs(nanoseconds() - since) // maximum(done, 1))


@Plumbing
def share_tasks(entry: Value, tasks: Value, words: Value, bases: Value, bases_step: Value, threads: Value) -> Value:
    """Call `entry(task, words, bases + thread · bases_step)` for each task. Nonzero if any of them returns that."""
    start, raised = Variable(0), Variable(0)
    for stop_if in repeat():
        stop_if(start.value == tasks)
        team = _recruit(minimum(threads, tasks - start.value))
        for is_alone in either(team.size == 0):
            if is_alone:  # seats may be free after this task
                raised.value |= call_address(entry, start.value, words, bases)
                start.value += 1
            else:
                job = seat_at(team.first)
                job[ENTRY], job[WORDS], job[BASES], job[BASES_STEP] = entry, words, bases, bases_step
                _lead(team, start.value, tasks)
                raised.value, start.value = raised.value | job[RAISED], tasks
                for rank in loop(team.size):
                    atomic_write(seat_at(team.first + rank) + IS_TAKEN, 0)
    return raised.value


@functools.cache
def open_pool() -> None:
    """Must precede any call that may use threads. Each worker starts when a team first needs it."""
    furnish(worker.code.entry)
