"""Blocks that run at the same time, and so may wait for each other: those of a cluster, or a whole grid."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

from forgec.errors import CompileError
from forgec.frontend.lowlevel import abstract, array_at, device_word, intrinsic, option, refuse, target
from forgec.frontend.macros import AbstractValue, ArrayView, Builder, describe, macro
from forgec.intrinsics.aliases import Array, Pointer
from forgec.intrinsics.atomics import atomic_add, atomic_load
from forgec.intrinsics.mbarriers import peer_rank
from forgec.intrinsics.ordering import barrier
from forgec.intrinsics.position import block_idx
from forgec.ir.operations import Effect
from forgec.ir.values import AddressSpace

_GENERATION = 2**31


def cluster_size() -> int:
    """How many blocks a cluster has: the kernel's option `cluster`, known at compile time."""
    return int(option("cluster"))


def cluster_rank() -> int:
    """This block's place in its cluster, which is a run of blocks along axis 0."""
    return block_idx(0) % cluster_size()


def cluster_barrier() -> None:
    """Waits for every thread of the cluster, and makes their writes visible to each other."""
    if cluster_size() == 1:
        barrier()
    else:
        meet_cluster()


def cluster_shared(array: Array, rank: int) -> Array:
    """The same shared array in the cluster's block of this `rank`, which must be running all the while."""
    return _in_peer(array, peer_rank(rank))


def grid_barrier() -> None:
    """Waits for every thread of the grid, and makes their writes visible to each other.

    A launch of the kernel is refused unless the device can run all its blocks at once.
    """
    if target("family") not in ("cuda", "cpu"):
        refuse(f"{target('name')} has no grid barrier", "split the kernel here, and launch each part")
    if cluster_size() > 1:
        refuse("a kernel with clusters cannot have a grid barrier")
    meet_grid(device_word("grid_barrier"))


def await_earlier_launches() -> None:
    """Waits until the stream's earlier launches have ended, and their writes are visible.

    A kernel with this call may start before that, so no thread may touch global memory before it.
    """
    follow_launches()


def meet_in_memory(
    counter: Pointer, count: int, is_first: bool, wait: Callable[[Callable[[], bool]], None]
) -> None:
    """A barrier of `count` callers. They add 2**31 in all, which flips the top bit and no other."""
    word = array_at(counter, 1, np.uint32)
    before = atomic_add(word, 0, np.uint32(_GENERATION - (count - 1) if is_first else 1), order="acq_rel")
    wait(lambda: (atomic_load(word, 0) ^ before) >= _GENERATION)


@macro
def _in_peer(b: Builder, array: AbstractValue, rank: AbstractValue) -> AbstractValue:
    if not isinstance(array, ArrayView) or array.pointer.type is not AddressSpace.SHARED:
        raise CompileError(f"expected one of this block's shared arrays, not {describe(array)}")
    if b.options.cluster == 1:
        return array
    return dataclasses.replace(array, pointer=b.call(peer_pointer, array.pointer, rank))


@abstract
def peer_pointer(pointer: Pointer, rank: int) -> Pointer:
    """The same place in another block's shared memory."""


@intrinsic(Effect.COLLECTIVE)
@abstract
def meet_cluster() -> None: ...


@intrinsic(Effect.ALL | Effect.FAIL)
@abstract
def meet_grid(counter: Pointer) -> None: ...


@intrinsic(Effect.ATOMIC)
def follow_launches() -> None:
    pass
