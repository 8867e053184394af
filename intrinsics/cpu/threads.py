"""Positions, barriers and warps. A thread waits by telling `backends.cpu.scheduler` why, and suspending."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from forgec.backends.cpu import scheduler
from forgec.frontend.builder import Builder
from forgec.frontend.lowlevel import llvm, native, pointer_to
from forgec.frontend.registry import macro, override
from forgec.frontend.values import Item, Static
from forgec.intrinsics import bits, ordering, position, reports, warp
from forgec.intrinsics.memory import local_array
from forgec.intrinsics.position import lane_idx, thread_rank, warp_size


@override(position.read_position, "cpu")
def _read_position(name: str, axis: int) -> Any:
    return native(f"{name}.{axis}", np.uint32, pure=True)


def _wait(state: int, offered: Any = 0, mask: Any = 0) -> Any:
    """Gives this thread's row, with the outcome in it."""
    row = scheduler.thread_table()[thread_rank()]
    row[scheduler.STATE], row[scheduler.OFFERED], row[scheduler.MASK] = state, offered, mask
    native("suspend", None)
    return row


def _published(lane: int) -> Any:
    return scheduler.thread_table()[thread_rank() & -warp_size() | lane, scheduler.PUBLISHED]


@override(ordering.barrier, "cpu")
def _barrier() -> None:
    _wait(scheduler.AT_BARRIER)


@override(ordering.count_at_barrier, "cpu")
def _count_at_barrier(flag: bool) -> Any:
    return _wait(scheduler.AT_BARRIER, flag)[scheduler.VOTES]


@override(reports.pause, "cpu")
def _pause() -> bool:
    _wait(scheduler.SPINNING)
    return True


@override(warp.shuffle_word, "cpu")
def _shuffle_word(word: Any, source: int, mask: Any) -> Any:
    present = _wait(scheduler.AT_WARP, word, mask)[scheduler.PRESENT]
    return np.uint32(_published(source if present >> source & 1 else lane_idx()))


@override(warp.vote, "cpu")
def _vote(flag: bool, mask: Any) -> Any:
    return warp.mask_type()(_wait(scheduler.AT_WARP, flag, mask)[scheduler.VOTES])


@override(warp.synchronize_lanes, "cpu")
def _synchronize_lanes(mask: Any) -> None:
    _wait(scheduler.AT_WARP, 0, mask)


@override(warp.match_word, "cpu")
def _match_word(word: Any, mask: Any) -> Any:
    present = _wait(scheduler.AT_WARP, word, mask)[scheduler.PRESENT]
    same = np.uint64(0)
    for lane in range(warp_size()):
        same |= np.uint64(_published(lane) == word) << lane
    return warp.mask_type()(same & present)


@override(warp.active_mask, "cpu")
def _active_mask() -> Any:
    return warp.mask_type()(_wait(scheduler.CONVERGING, _call_site())[scheduler.PRESENT])


@macro
def _call_site(b: Builder) -> Item:
    """A number that no other call in this kernel has."""
    return Static(next(b.numbers))


@override(bits.clock, "cpu")
def _clock() -> int:
    now = local_array(2, np.int64)
    llvm("clock_gettime", np.int32, np.int32(time.CLOCK_MONOTONIC), pointer_to(now, 0, "write"))
    return int(now[0] * 10**9 + now[1])
