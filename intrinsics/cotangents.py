"""How a reverse kernel keeps cotangents and saved values in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from forgec.frontend.lowlevel import (
    array_at,
    bounded,
    option,
    override,
    reinterpret,
    stop_thread,
    target,
)
from forgec.intrinsics import atomics, warp
from forgec.intrinsics.aliases import Array, DType, Mask, Number, Pointer
from forgec.intrinsics.meta import check, sizeof, typeof, unroll, zero_of
from forgec.intrinsics.ordering import barrier, count_at_barrier
from forgec.intrinsics.position import (
    block_idx,
    block_size,
    global_idx,
    grid_dim,
    lane_idx,
    thread_rank,
    warp_size,
)
from forgec.passes.differentiation import rules

_RETURNED = (
    "a kernel has no derivative if a thread does differentiated work, and then returns while a barrier or a "
    "warp's call waits for it: keep the thread to the end, or leave it out of the `mask`"
)


@override(rules.quotient)
def _quotient(x: Number, y: Number) -> Number:
    return x / y


@override(rules.accumulate)
def _accumulate(pointer: Pointer, value: Number) -> None:
    atomics.atomic_update("add", pointer, value, "relaxed", "device")


@override(rules.accumulate_in_warp)
def _accumulate_in_warp(pointers: Any, values: Any, keys: Any, site: int) -> None:
    if len(values) <= warp_size() and _lanes_agree(keys, site):
        total, mine = _share_totals(values)
        for at in unroll(range(len(values))):
            if mine == at and total != 0:
                _accumulate(pointers[at], total)
    else:
        for at in unroll(range(len(values))):
            _accumulate(pointers[at], values[at])


@override(rules.accumulate_in_row)
def _accumulate_in_row(pointers: Any, values: Any, shifts: Any, address: int, step: int, site: int) -> None:
    if _lanes_agree((address - lane_idx() * step,), site):
        total = values[0]
        for pointer, value, shift in unroll(zip(pointers[1:], values[1:], shifts[1:], strict=True)):
            if shift > 0:
                received = warp.shuffle_from(value, "up", shift, 0, _everyone())
            else:
                received = warp.shuffle_from(value, "down", -shift, warp_size() - 1, _everyone())
            if 0 <= lane_idx() - shift < warp_size():
                total += received
            if not 0 <= lane_idx() + shift < warp_size():
                _accumulate(pointer, value)
        _accumulate(pointers[0], total)
    else:
        for pointer, value in unroll(zip(pointers, values, strict=True)):
            _accumulate(pointer, value)


@override(rules.accumulate_in_block)
def _accumulate_in_block(pointer: Pointer, value: Number, cell: Pointer, site: int) -> None:
    if _combines() or target("family") == "wgsl":  # WGSL's float atomics are loops, which contention slows.
        total = array_at(cell, (), typeof(value))
        if thread_rank() == 0:
            total[()] = 0
        barrier()
        _accumulate_in_warp((cell,), (value,), (), site)
        barrier()
        if thread_rank() == 0:
            _accumulate(pointer, total[()])
    elif value != 0:
        _accumulate(pointer, value)


def _everyone() -> Mask:
    return warp.mask_type()(2 ** warp_size() - 1)


def _combines() -> bool:
    """On the CPU, threads that take turns cost more than atomics do. Checked mode acts as a GPU."""
    return target("family") in ("cuda", "amdgpu") or option("checked")


@override(rules.lanes_agree)
def _lanes_agree(keys: Any, site: int) -> bool:
    if not _combines():
        return False
    everyone = _everyone()
    if warp.converged_lanes(site, everyone) != everyone:
        return False
    return not keys or warp.warp_all(keys == warp.shuffle_from(keys, "idx", 0, warp_size() - 1, everyone))


@override(rules.share_totals)
def _share_totals(values: Any) -> Any:
    count, zero = 1 << (len(values) - 1).bit_length(), zero_of(typeof(values[0]))
    total = _totals((*values, *(zero,) * (count - len(values))), warp_size() // 2)
    at, rank = divmod(lane_idx(), warp_size() // count)
    return total if rank == 0 else zero, at


def _totals(values: Any, distance: int) -> Number:
    """The warp's sums of a power of two of values: each in its own share of the lanes, in order.

    A step halves the values that a lane holds, so all of them together take few more shuffles than one does.
    """
    if distance == 0:
        return values[0]
    half, is_upper = max(len(values) // 2, 1), lane_idx() & distance != 0
    lower, upper = values[:half], values[-half:]
    kept, sent = (upper, lower) if is_upper else (lower, upper)
    received = warp.shuffle_from(sent, "bfly", distance, warp_size() - 1, _everyone())
    return _totals(tuple(x + y for x, y in zip(kept, received, strict=True)), distance // 2)


@override(rules.take)
def _take(pointer: Pointer, dtype: DType) -> Number:
    nothing = np.uint32(0) if sizeof(dtype) == 4 else np.uint64(0)
    return reinterpret(atomics.atomic_update("exchange", pointer, nothing, "relaxed", "device"), dtype)


@override(rules.end_forward_sweep)
def _end_forward_sweep(has_barriers: bool) -> None:
    if _lanes_run_apart():
        warp.ballot(True)
    if has_barriers:
        count_at_barrier(True)


@override(rules.require_lanes)
def _require_lanes(mask: Mask) -> None:
    check(warp.vote(False, mask) == 0, _RETURNED)


@override(rules.require_block)
def _require_block() -> None:
    if _lanes_run_apart():  # A lane that has returned waits for its warp, and would never reach the barrier.
        check(warp.ballot(False) == 0, _RETURNED)
    check(count_at_barrier(False) == 0, _RETURNED)


def _lanes_run_apart() -> bool:
    return target("family") in ("cuda", "cpu")


@override(rules.convert_element)
def _convert_element(source: Array, target: Array) -> None:
    rest = global_idx()
    index: Any = ()
    if rest < source.size:
        for extent in unroll(source.shape[::-1]):
            rest, index = rest // extent, (rest % extent, *index)
        target[index] = source[index]


@override(rules.block_number)
def _block_number() -> int:
    return (block_idx(2) * grid_dim(1) + block_idx(1)) * grid_dim(0) + block_idx(0)


def _own_words(stack: Pointer, capacity: int) -> Array:
    """The threads' stacks are interleaved, so that a warp's accesses coalesce."""
    threads = grid_dim(0) * grid_dim(1) * grid_dim(2) * block_size()
    return array_at(stack, (capacity, threads), np.uint32)[:, _block_number() * block_size() + thread_rank()]


@override(rules.push)
def _push(stack: Pointer, capacity: int, depth: Pointer, value: Number) -> None:
    top = array_at(depth, (), int)
    for word in unroll(warp.to_words(value)):
        if 0 <= top[()] < capacity:
            _own_words(stack, capacity)[top[()]] = word
        top[()] += 1


@override(rules.pop)
def _pop(stack: Pointer, capacity: int, depth: Pointer, dtype: DType) -> Number:
    top, count = array_at(depth, (), int), (sizeof(dtype) + 3) // 4
    top[()] -= count
    first = bounded(top[()], 0, 2**62)
    return warp.from_words(
        tuple(_own_words(stack, capacity)[first + at] for at in range(count)), zero_of(dtype)
    )


@override(rules.report_depth)
def _report_depth(deepest: Pointer, capacity: int, depth: Pointer) -> None:
    needed = array_at(depth, (), np.int64)[()]
    if capacity == 0:
        most, words = array_at(deepest, (1,), np.uint32), np.uint32(min(needed, 2**32 - 1))
        if words > atomics.atomic_load(most, 0, order="relaxed"):
            atomics.atomic_max(most, 0, words)
        stop_thread()
    check(needed <= capacity, "this kernel's loops differ from one run to the next, so it has no derivative")
