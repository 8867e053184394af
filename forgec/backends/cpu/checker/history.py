"""Which accesses happen before which.

Vector clocks for a million threads would not fit, so synchronisation is kept as a graph of events. An event
covers the earlier accesses of some threads of one block, and has up to two parents. An access is ordered
before a thread if the one event that the thread knows has an ancestor that covers it.

Events are numbered as they happen, and the latest number serves as the time. So a search never needs to go
past the time of the access, and that time also tells which block was running. Event 0 stands for none.
"""

from __future__ import annotations

from typing import Any

from forgec.backends.cpu import workers
from forgec.backends.cpu.checker import state
from forgec.backends.cpu.checker.state import ledger, thread_of, time_of
from forgec.frontend.lowlevel import llvm, target

_LEFT, _RIGHT, _BLOCK, _WARP, _LANES, _SEARCH, _NEXT, _EVENT_WORDS = range(8)
NOBODY, EVERYBODY = -1, -2  # in place of a warp


def _event(number: int) -> Any:
    return workers.words(ledger()[state.EVENTS] + 8 * _EVENT_WORDS * number, _EVENT_WORDS)


def new_event(left: int = 0, right: int = 0, warp: int = NOBODY, lanes: int = 0) -> int:
    book = ledger()
    number = book[state.NOW] + 1
    if number >= book[state.CAPACITY]:
        capacity = 2 * number + 1024
        events = llvm("realloc", int, book[state.EVENTS], 8 * _EVENT_WORDS * capacity)
        if not events:
            state.report(state.OUT_OF_MEMORY)
        book[state.EVENTS], book[state.CAPACITY] = events, capacity
    _event(number)[:] = left, right, state.block_number(), warp, lanes, 0, 0
    book[state.NOW] = number
    return number


def release(thread: int) -> int:
    """An event that covers all that `thread` has done or is ordered after."""
    width = target("warp_size")
    return new_event(state.row_of(thread)[state.KNOWN], 0, thread // width, 1 << thread % width)


def union(a: int, b: int) -> int:
    new, old = max(a, b), min(a, b)
    if (old == 0) | (old == new):
        return new
    event, latest = _event(new), _event(ledger()[state.NOW])
    if (event[_LEFT] == old) | (event[_RIGHT] == old):
        return new
    # The threads of a block tend to learn the same thing one after another.
    if (latest[_LEFT] == new) & (latest[_RIGHT] == old):
        return ledger()[state.NOW]
    return new_event(new, old)


def block_at(time: int) -> int:
    return _event(time)[_BLOCK]


def is_plainly_before(record: int, thread: int) -> bool:
    """Whether an access is the thread's own, or its block's before a barrier."""
    time = time_of(record)
    in_order = (thread_of(record) == thread) | (time < state.block()[state.LAST_BARRIER])
    return in_order & (block_at(time) == state.block_number())


def is_before(record: int, thread: int) -> bool:
    if is_plainly_before(record, thread):
        return True
    time, known = time_of(record), state.row_of(thread)[state.KNOWN]
    if known <= time:
        return False
    if _covers(_event(known), record):
        return True
    search = _mark_ancestors(known, time)
    # What covers an access comes soon after it, while its block still runs.
    for number in range(time + 1, known):
        if _event(number)[_SEARCH] == search and _covers(_event(number), record):
            return True
    return False


def _covers(event: Any, record: int) -> bool:
    thread, width = thread_of(record), target("warp_size")
    named = (event[_WARP] == thread // width) & (event[_LANES] >> thread % width & 1 != 0)
    return (event[_BLOCK] == block_at(time_of(record))) & (named | (event[_WARP] == EVERYBODY))


def _mark_ancestors(root: int, time: int) -> int:
    """Marks `root`'s ancestors back to `time`, and gives the mark. Resumes the last search if it can."""
    book = ledger()
    if book[state.SEARCHED_FROM] != root:
        book[state.SEARCHES] += 1
        book[state.SEARCHED_FROM] = book[state.SEARCHED_TO] = book[state.FRONTIER] = root
        _event(root)[_NEXT] = 0
    search = book[state.SEARCHES]
    if time < book[state.SEARCHED_TO]:
        pending, frontier = book[state.FRONTIER], 0
        while pending:
            number, event = pending, _event(pending)
            pending = event[_NEXT]
            if number <= time:
                event[_NEXT], frontier = frontier, number
                continue
            for parent in (event[_LEFT], event[_RIGHT]):
                if parent and _event(parent)[_SEARCH] != search:
                    _event(parent)[_SEARCH:] = search, pending
                    pending = parent
        book[state.SEARCHED_TO], book[state.FRONTIER] = time, frontier
    return search
