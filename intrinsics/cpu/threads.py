"""Positions, barriers and warps. A thread waits by telling `backends.cpu.scheduler` why, and suspending."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from forgec.backends.cpu import scheduler
from forgec.backends.cpu.scheduler import MASK, OFFERED, PAYLOAD, PRESENT, PUBLISHED, STATE, VOTES
from forgec.frontend.builder import Builder
from forgec.frontend.lowlevel import array_at, llvm, native, native_pointer, pointer_to, reinterpret
from forgec.frontend.registry import macro, override
from forgec.frontend.values import Item, Static
from forgec.intrinsics import bits, ordering, position, reports, warp
from forgec.intrinsics.memory import local_array
from forgec.intrinsics.meta import unroll
from forgec.intrinsics.position import lane_idx, warp_size


@override(position.read_position, "cpu")
def _read_position(name: str, axis: int) -> Any:
    return native(f"{name}.{axis}", np.uint32, pure=True)


@override(position.read_rank, "cpu")
def _read_rank() -> int:
    return native("thread", int, pure=True)


@override(position.read_block_size, "cpu")
def _read_block_size() -> int:
    return native("count", int, pure=True)


def _row() -> Any:
    return array_at(native_pointer("row"), scheduler.THREAD_WORDS, np.uint64)


def _warp() -> Any:
    return array_at(native_pointer("warp"), (warp_size(), scheduler.THREAD_WORDS), np.uint64)


def _wait(state: int, mask: Any = None, offered: Any = ()) -> None:
    row = _row()
    row[STATE] = state
    if mask is not None:
        row[MASK] = mask
    for at, word in enumerate(offered):
        row[OFFERED + at] = word
    native("suspend", None)


@override(ordering.barrier, "cpu")
def _barrier() -> None:
    _wait(scheduler.AT_BARRIER)


@override(ordering.count_at_barrier, "cpu")
def _count_at_barrier(flag: bool) -> Any:
    _wait(scheduler.AT_BARRIER, None, (flag,))
    return _row()[VOTES]


@override(reports.pause, "cpu")
def _pause() -> bool:
    _wait(scheduler.SPINNING)
    return True


@override(warp.shuffle_words, "cpu")
def _shuffle_words(words: Any, source: int, mask: Any) -> Any:
    """Switching threads costs more than copying, so each switch takes as many words as a row holds."""
    received: Any = ()
    for start in unroll(range(0, len(words), 2 * PAYLOAD)):
        part = words[start : start + 2 * PAYLOAD]
        count = (len(part) + 1) // 2
        _wait(scheduler.EXCHANGING, mask, reinterpret(part, (np.uint64,) * count))
        row = _warp()[source if _row()[PRESENT] >> source & 1 else lane_idx()]
        received += reinterpret(tuple(row[PUBLISHED + k] for k in range(count)), (np.uint32,) * len(part))
    return received


@override(warp.vote, "cpu")
def _vote(flag: bool, mask: Any) -> Any:
    _wait(scheduler.EXCHANGING, mask, (flag,))
    return warp.mask_type()(_row()[VOTES])


@override(warp.synchronize_lanes, "cpu")
def _synchronize_lanes(mask: Any) -> None:
    _wait(scheduler.AT_WARP_BARRIER, mask)


@override(warp.match_word, "cpu")
def _match_word(word: Any, mask: Any) -> Any:
    _wait(scheduler.EXCHANGING, mask, (word,))
    same, lanes = np.uint64(0), _warp()
    for lane in range(warp_size()):
        same |= np.uint64(lanes[lane, PUBLISHED] == word) << lane
    return warp.mask_type()(same & _row()[PRESENT])


@override(warp.active_mask, "cpu")
def _active_mask() -> Any:
    _wait(scheduler.CONVERGING, _call_site())
    return warp.mask_type()(_row()[PRESENT])


@macro
def _call_site(b: Builder) -> Item:
    """A number that no other call in this kernel has."""
    return Static(next(b.numbers))


@override(bits.clock, "cpu")
def _clock() -> int:
    now = local_array(2, np.int64)
    llvm("clock_gettime", np.int32, np.int32(time.CLOCK_MONOTONIC), pointer_to(now, 0, "write"))
    return int(now[0] * 10**9 + now[1])
