"""Runs the threads of one block, each a coroutine, to their end. Written in the language itself.

A thread that has to wait writes why into its row of a table and suspends. `forgec.intrinsics.cpu` is that
side. When all the threads that it waits for have arrived, this side writes the outcome and resumes it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from forgec.backends.cpu import workers
from forgec.frontend.lowlevel import llvm, pointer_at, target

# The columns of the table. A thread offers up to PAYLOAD words, and receives those of its source lane.
HANDLE, STATE, PRESENT, VOTES, MASK, SOURCE, OFFERED = range(7)
PAYLOAD = 4
RECEIVED = OFFERED + PAYLOAD
THREAD_WORDS = RECEIVED + PAYLOAD
# A thread's states. One that suspends without setting its state has finished.
FINISHED, READY, AT_BARRIER, SPINNING, PAUSED, EXCHANGING, AT_WARP_BARRIER, CONVERGING = range(8)
MOST_THREADS = 1024
# Where the table starts and ends among a worker's words.
TABLE = workers.WORKER_WORDS
TABLE_END = TABLE + MOST_THREADS * THREAD_WORDS


def _ignore(*args: Any) -> None:
    pass


def _yield_core() -> None:
    llvm("sched_yield", np.int32)


def schedule(
    count: int, lanes_meet: Any = _ignore, block_meets: Any = _ignore, idle: Any = _yield_core
) -> None:
    """The functions are called before lanes go on, before a barrier opens, and when threads only spin."""
    threads, width = workers.worker(TABLE, (count, THREAD_WORDS)), target("warp_size")
    for thread in threads:
        thread[STATE] = READY
    while True:
        for first in range(0, count, width):
            lanes = workers.worker(TABLE + first * THREAD_WORDS, (min(width, count - first), THREAD_WORDS))
            while _run_warp(lanes, lambda group: lanes_meet(first, lanes, group)):  # noqa: B023
                pass
        if not _release_block(threads, block_meets, idle):
            return


def lowest(mask: int) -> int:
    return llvm("llvm.cttz.i64", int, mask, True, pure=True) & 63


def _run_warp(lanes: Any, meet: Any) -> bool:
    """Runs the lanes that are ready, then releases each group whose members have all arrived or finished."""
    alive = waiting = converging = paused = 0
    for number, lane in enumerate(lanes):
        if lane[STATE] == READY:
            lane[STATE] = FINISHED
            llvm("llvm.coro.resume", None, pointer_at(lane[HANDLE]))
        alive |= (lane[STATE] != FINISHED) << number
        waiting |= (lane[STATE] >= EXCHANGING) << number
        converging |= (lane[STATE] == CONVERGING) << number
        paused |= lane[STATE] == PAUSED
    waiting &= ~converging
    released = False
    while waiting:
        model = lanes[lowest(waiting)]
        group = _lanes_like(lanes, model)
        waiting &= ~group
        if model[MASK] & alive & ~group == 0:
            meet(group)
            _release(lanes, group)
            released = True
    if paused and not released:
        _wake_earliest(lanes)
        return True
    if released or not converging:
        return released
    # Lanes that ask who is with them get an answer only once no other lane can catch up.
    while converging:
        group = _lanes_like(lanes, lanes[lowest(converging)])
        converging &= ~group
        _release(lanes, group)
    return True


def _wake_earliest(lanes: Any) -> None:
    """A lane that `lockstep` has paused has its place in the program where others have a mask."""
    earliest = 2**62
    for lane in lanes:
        if lane[STATE] == PAUSED:
            earliest = min(earliest, lane[MASK])
    for lane in lanes:
        if (lane[STATE] == PAUSED) & (lane[MASK] == earliest):
            lane[STATE] = READY


def _lanes_like(lanes: Any, model: Any) -> int:
    state, mask, found = model[STATE], model[MASK], 0
    for number, lane in enumerate(lanes):
        found |= ((lane[STATE] == state) & (lane[MASK] == mask)) << number
    return found


def _release(lanes: Any, group: int) -> None:
    votes = 0
    for number, lane in enumerate(lanes):
        votes |= (lane[OFFERED] != 0) << number
    for number, lane in enumerate(lanes):
        if group >> number & 1:
            lane[STATE], lane[PRESENT], lane[VOTES] = READY, group, votes & group
            source = lane[SOURCE] & 63
            row = lanes[source if group >> source & 1 else number]
            lane[RECEIVED:] = tuple(row[OFFERED + k] for k in range(PAYLOAD))


def _release_block(threads: Any, block_meets: Any, idle: Any) -> bool:
    """Called when no thread is ready. Wakes those that spin, or else those at a barrier."""
    spinning = at_warp = at_barrier = votes = 0
    for thread in threads:
        spinning += thread[STATE] == SPINNING
        at_warp += thread[STATE] >= EXCHANGING
        at_barrier += thread[STATE] == AT_BARRIER
        votes += (thread[STATE] == AT_BARRIER) & (thread[OFFERED] != 0)
    if spinning:
        workers.poll()
        idle()
        if workers.is_stopped():
            return False
    elif at_warp + at_barrier == 0:
        return False
    else:
        block_meets(threads)
        if at_warp:
            workers.launch()[workers.STUCK_BLOCK] = workers.worker()[workers.FIRST_BLOCK] + 1
            workers.stop()
            return False
    for thread in threads:
        if thread[STATE] == (SPINNING if spinning else AT_BARRIER):
            thread[STATE], thread[VOTES] = READY, votes
    return True
