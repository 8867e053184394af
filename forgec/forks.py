"""Makes `fork` wait until no other thread is compiling.

A child has only the thread that forked. A lock that another thread held, in forgec, in LLVM or around an
import, would stay locked there for ever.
"""

from __future__ import annotations

import contextlib
import logging  # noqa: F401
import os
import threading
import time
from collections.abc import Callable
from typing import Any

_FIRST_PATIENCE = 0.5  # seconds
_POLL = 0.002


class _Gate(contextlib.ContextDecorator):
    """Any number of threads may be inside at once. Entering takes no lock unless a fork is waiting."""

    def __init__(self) -> None:
        self._depths: dict[int, int] = {}  # by thread
        self._is_closed = False
        self._turn: Any = threading.RLock()  # held by the thread that forks
        self._others: list[Any] = []
        self._held: list[Any] = []

    def __enter__(self) -> None:
        thread = threading.get_ident()
        if thread in self._depths:
            self._depths[thread] += 1
        else:
            self._enter(thread, 1)

    def __exit__(self, *error: object) -> None:
        thread = threading.get_ident()
        if self._depths.get(thread, 0) > 1:
            self._depths[thread] -= 1
        else:
            self._depths.pop(thread, None)

    def step_out(self) -> int:
        """For work that holds no such lock and may take long. Pass the result to `step_in` afterwards."""
        return self._depths.pop(threading.get_ident(), 0)

    def step_in(self, depth: int) -> None:
        if depth:
            self._enter(threading.get_ident(), depth)

    def also_hold(self, lock: Any) -> None:
        """Has forks take a lock that finalizers use, since those run anywhere."""
        self._others.append(lock)

    def _enter(self, thread: int, depth: int) -> None:
        self._depths[thread] = depth
        if self._is_closed:
            del self._depths[thread]
            with self._turn:
                self._depths[thread] = depth

    def _close(self) -> None:
        # A thread that is inside may hold what the others wait for, so it cannot wait for them.
        is_inside = threading.get_ident() in self._depths
        patience = _FIRST_PATIENCE
        while True:
            self._turn.acquire()
            self._is_closed = True
            if is_inside or self._empties_within(patience):
                break
            # One that waits to enter may hold a lock that one inside needs.
            self._open()
            time.sleep(_POLL)
            patience *= 2
        self._held = list(self._others)
        for lock in self._held:
            lock.acquire()

    def _empties_within(self, seconds: float) -> bool:
        end = time.monotonic() + seconds
        while self._depths and time.monotonic() < end:
            time.sleep(_POLL)
        return not self._depths

    def _open(self) -> None:
        while self._held:
            self._held.pop().release()
        self._is_closed = False
        self._turn.release()

    def _open_in_child(self) -> None:
        self._depths = {thread: n for thread, n in self._depths.items() if thread == threading.get_ident()}
        # On macOS a lock is a mutex and a condition variable, which a waiter may have left half changed.
        for lock in (self._turn, *self._held):
            lock._at_fork_reinit()
        self._held, self._is_closed = [], False


def in_child(action: Callable[[], None]) -> Callable[[], None]:
    """Runs `action` in the child of each later fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)
    return action


postponed = _Gate()
"""No other thread forks inside `with postponed:`, or a function that it decorates."""

# Hooks run before a fork in the reverse of their registration. `logging` is imported above so that this one
# runs first: otherwise the fork would hold logging's lock while it waits for a thread that needs that lock.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=postponed._close, after_in_parent=postponed._open, after_in_child=postponed._open_in_child
    )
