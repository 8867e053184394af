"""Runs the threads of one block, each a coroutine, to their end. Written in the language itself.

A thread that has to wait writes why into its row of a table and suspends. `forgec.intrinsics.cpu` is that
side. When all the threads that it waits for have arrived, this side writes the outcome and resumes it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from forgec.frontend.lowlevel import array_at, llvm, native_pointer, pointer_at, target

# The columns of the table.
HANDLE, STATE, MASK, OFFERED, PUBLISHED, PRESENT, VOTES, THREAD_WORDS = range(8)
# A thread's states. One that suspends without setting its state has finished.
FINISHED, READY, AT_BARRIER, AT_WARP, CONVERGING, SPINNING, STUCK = range(7)
MOST_THREADS = 1024


def thread_table() -> Any:
    return array_at(native_pointer("threads"), (MOST_THREADS, THREAD_WORDS), np.uint64)


def schedule(count: int) -> None:
    threads = thread_table()
    width = target("warp_size")
    for thread in range(count):
        threads[thread, STATE] = READY
    while True:
        for first in range(0, count, width):
            lanes = threads[first : min(first + width, count)]
            _resume(lanes)
            while _release_lanes(lanes):
                _resume(lanes)
        if not _release_block(threads[:count]):
            return


def _resume(lanes: Any) -> None:
    for lane in lanes:
        if lane[STATE] == READY:
            lane[STATE] = FINISHED
            llvm("llvm.coro.resume", None, pointer_at(lane[HANDLE]))


def _release_lanes(lanes: Any) -> bool:
    """Lets every group of lanes go whose members have all arrived or finished."""
    released = False
    alive = _lanes_where(lanes, lambda lane: lane[STATE] != FINISHED)
    for lane in lanes:
        if lane[STATE] == AT_WARP:
            group = _lanes_like(lanes, lane, MASK)
            if lane[MASK] & alive & ~group == 0:
                _release(lanes, group)
                released = True
    if not released:
        # Lanes that ask who is with them get an answer only once no other lane can catch up.
        for lane in lanes:
            if lane[STATE] == CONVERGING:
                _release(lanes, _lanes_like(lanes, lane, OFFERED))
                released = True
    return released


def _lanes_like(lanes: Any, model: Any, column: int) -> Any:
    return _lanes_where(lanes, lambda lane: (lane[STATE] == model[STATE]) & (lane[column] == model[column]))


def _lanes_where(lanes: Any, test: Any) -> Any:
    found = np.uint64(0)
    for number, lane in enumerate(lanes):
        found |= np.uint64(test(lane)) << number
    return found


def _release(lanes: Any, group: Any) -> None:
    votes = group & _lanes_where(lanes, lambda lane: lane[OFFERED] != 0)
    for number, lane in enumerate(lanes):
        if group >> number & 1:
            lane[STATE], lane[PUBLISHED], lane[PRESENT], lane[VOTES] = READY, lane[OFFERED], group, votes


def _release_block(threads: Any) -> bool:
    """Called when no thread is ready. Wakes those that spin, or else those at a barrier."""
    spinning = at_warp = at_barrier = votes = 0
    for thread in threads:
        spinning += thread[STATE] == SPINNING
        at_warp += thread[STATE] == AT_WARP
        at_barrier += thread[STATE] == AT_BARRIER
        votes += thread[STATE] == AT_BARRIER and thread[OFFERED] != 0
    if spinning:
        llvm("sched_yield", np.int32)
    elif at_warp:
        threads[0, STATE] = STUCK
        return False
    for thread in threads:
        if thread[STATE] == (SPINNING if spinning else AT_BARRIER):
            thread[STATE], thread[PRESENT], thread[VOTES] = READY, at_barrier, votes
    return spinning + at_barrier > 0
