"""Positions, barriers and warps. A warp is a subgroup, or an aligned part of a wider one."""

from __future__ import annotations

import numpy as np

from forgec.frontend.lowlevel import native, override, target
from forgec.intrinsics import bits, ordering, position, reports, warp
from forgec.intrinsics.aliases import Mask, Number, Word
from forgec.intrinsics.meta import integer, is_constant
from forgec.intrinsics.position import block_dim, thread_rank, warp_size
from forgec.intrinsics.wgsl import wide_warps
from forgec.intrinsics.wgsl.spelling import lacks


@override(position.read_rank, "wgsl")
def _read_rank() -> Number:
    return native("local_invocation_index", np.uint32, pure=True)


@override(position.read_position, "wgsl")
def _read_position(name: str, axis: int) -> Number:
    if name != "thread_idx":
        return native(name, np.uint32, axis, pure=True)
    # The block's sizes are constants by the time that the driver compiles this.
    if axis == 0:
        return thread_rank() % block_dim(0)
    rows = thread_rank() // block_dim(0)
    return rows % block_dim(1) if axis == 1 else rows // block_dim(1)


@override(ordering.barrier, "wgsl")
def _barrier() -> None:
    native("barrier", None)


@override(warp.synchronize_lanes, "wgsl")
def _synchronize_lanes(mask: Mask) -> None:
    if wide_warps.are_emulated():
        wide_warps.synchronize(mask)
    elif target("features").subgroup_barriers:
        native("subgroupBarrier", None)


def _first_lane() -> Word:
    """Of this warp, in its subgroup."""
    return native("subgroup_invocation_id", np.uint32, pure=True) & np.uint32(2**32 - warp_size())


@override(warp.lane_number, "wgsl")
def _lane_number(number: int, what: str) -> int:
    number = integer(number, what)
    if is_constant(number) and warp_size() <= number < 32:
        return lacks("warps of 32 lanes, which this shuffle expects: count lanes from fc.warp_size()", int)
    return number


@override(warp.shuffle_word, "wgsl")
def _shuffle_word(word: Word, source: int, mask: Mask) -> Word:
    if wide_warps.are_emulated():
        return wide_warps.shuffle(word, source, mask)
    return native("subgroupShuffle", np.uint32, word, _first_lane() + np.uint32(source))


@override(warp.vote, "wgsl")
def _vote(flag: bool, mask: Mask) -> Mask:
    if wide_warps.are_emulated():
        return wide_warps.vote(flag, mask)
    return native("ballot_around", np.uint32, flag, _first_lane()) >> (_first_lane() & 31) & mask


@override(warp.converged_lanes, "wgsl")
def _converged_lanes(site: int, mask: Mask) -> Mask:
    return wide_warps.refuse_masks() if wide_warps.are_emulated() else warp.ballot(True)


@override(reports.spin, "wgsl")
def _spin() -> None:
    if lacks("way for one thread to wait for another: use a barrier, or another launch", bool):
        ordering.barrier()


@override(bits.clock, "wgsl")
def _clock() -> int:
    return lacks("clock", int)
