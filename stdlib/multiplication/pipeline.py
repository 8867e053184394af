"""Hopper's matrix product: persistent blocks, whose warps either fetch by TMA or multiply.

One thread fetches each step along K into the next stage of a ring. An mbarrier says when a stage is full, and
another when every warp that multiplies has finished with it. The ring runs on from one tile into the next, so
fetching never pauses for an epilogue.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import (
    await_earlier_launches,
    barrier,
    block_idx,
    block_shape,
    cluster_barrier,
    cluster_rank,
    cluster_shared,
    grid_dim,
    grow_registers,
    lane_idx,
    mbarrier_arrive,
    mbarrier_expect,
    mbarrier_init,
    mbarrier_wait,
    shared_array,
    shrink_registers,
    shuffle,
    sizeof,
    tensor_map,
    thread_idx,
    tma_load,
    typeof,
    unroll,
    vload,
    vstore,
    warp_barrier,
    zero_of,
)
from forgec.runtime.kernel import kernel
from forgec.stdlib.multiplication.epilogues import Epilogue
from forgec.stdlib.multiplication.kernel import Product, batch_index, locate_block
from forgec.stdlib.multiplication.pipeline_policy import EPILOGUE_BYTES, WARP_ROWS, WARPGROUP, Pipeline
from forgec.stdlib.multiplication.steps import multiply_stage, spare_registers, sums_of
from forgec.stdlib.planning.hints import DeviceArray, Fragment
from forgec.stdlib.planning.operands import Index
from forgec.stdlib.tile.staging import LINE_BYTES, Staged, joined, panel_width
from forgec.types.arrays import VECTOR_BYTES
from forgec.types.composites import Const

# The fetching warpgroup gives the two that multiply all the registers that it can spare.
_FETCHING_REGISTERS, _MULTIPLYING_REGISTERS = 40, 232
_SWIZZLE_BYTES = 8 * LINE_BYTES  # after which the swizzle repeats


class Ring(NamedTuple):
    """A block's stages. A turn is a step's number among all those of the block."""

    memory: Any
    full: Any
    empty: Any
    policy: Const[Pipeline]
    along_k: Const[tuple[bool, bool]]

    def operands(self, stage: np.uint32) -> tuple[Staged, ...]:
        rows, columns, depth = self.policy[:3]
        start = int(stage) * (rows + columns) * depth
        return tuple(
            Staged(self.memory, start + first, (extent, depth) if along_k else (depth, extent), not along_k)
            for first, extent, along_k in zip((0, rows * depth), (rows, columns), self.along_k, strict=True)
        )

    def fill(self, turn: np.uint32, task: Product, corner: Index, k: int) -> None:
        (lap, stage), (*batch, top, left) = divmod(turn, self.policy.stages), corner
        a, b = self.operands(stage)
        mbarrier_wait(self.empty, stage, int(lap ^ 1))
        mbarrier_expect(self.full, stage, len(self.memory) // self.policy.stages * self.memory.itemsize)
        _fetch(a, task.a, batch, (top, k), self.full, stage)
        _fetch(b, task.b, batch, (left, k), self.full, stage)

    def multiply(self, turn: np.uint32, totals: Fragment, warp: int) -> Fragment:
        lap, stage = divmod(turn, self.policy.stages)
        mbarrier_wait(self.full, stage, int(lap))
        a, b = self.operands(stage)
        totals = multiply_stage(totals, a, b, warp)
        if lane_idx() == 0:
            mbarrier_arrive(self.empty, stage)
        return totals


@kernel
def multiply_pipelined(task: Product, policy: Const[Pipeline], count: int, boxes: Const[str]) -> None:
    """For `count` tiles. `boxes` says which results TMA stores: see `Epilogue`."""
    block_shape()  # This lets shared arrays pass the static limit.
    size = policy.stages * (policy.rows + policy.columns) * policy.depth
    memory = shared_array(size, task.a.dtype, _SWIZZLE_BYTES)
    buffers = shared_array((policy.warps, EPILOGUE_BYTES // 4), np.uint32, _SWIZZLE_BYTES)
    full, empty = shared_array((2, policy.stages), np.uint64)
    ring = Ring(memory, full, empty, policy, (task.a_access.along_k, task.b_access.along_k))
    if thread_idx() < policy.stages:
        mbarrier_init(full, thread_idx(), 1)
        mbarrier_init(empty, thread_idx(), policy.warps)
    barrier()
    await_earlier_launches()
    # The shuffle shows ptxas that a warp takes one role.
    warp = int(shuffle(np.uint32(thread_idx() // 32), 0) % 32)
    work = _split_tile if policy.splits > 1 else _persist
    work(ring, Epilogue(task, buffers[min(warp, policy.warps - 1)], boxes), count, warp)


def _persist(ring: Ring, epilogue: Epilogue, count: int, warp: int) -> None:
    """Blocks take the tiles in turn."""
    task, policy = epilogue.task, ring.policy
    numbers = range(block_idx(), count, grid_dim())
    if warp >= policy.warps:
        if policy.block > 2 * WARPGROUP:
            shrink_registers(_FETCHING_REGISTERS)
        _produce(ring, task, numbers, (0, _steps(task, policy)), warp)
    else:
        if policy.block > 2 * WARPGROUP:
            grow_registers(_MULTIPLYING_REGISTERS)
        _consume(ring, epilogue, numbers, warp)


def _split_tile(ring: Ring, epilogue: Epilogue, count: int, warp: int) -> None:
    """Split-K: the cluster has one tile, and each of its blocks takes a range of the steps."""
    task, policy, number = epilogue.task, ring.policy, block_idx() // ring.policy.splits
    first, end = ((cluster_rank() + at) * _steps(task, policy) // policy.splits for at in (0, 1))
    totals = (zero_of(sums_of(task.a)),) * (policy.columns // 2)
    if warp >= policy.warps:
        _produce(ring, task, range(number, number + 1), (first, end), warp)
    else:
        for turn in range(end - first):
            totals = ring.multiply(np.uint32(turn), totals, warp)
    corner = _corner(number, task, policy, WARP_ROWS * warp)
    totals, is_owner = _add_splits(totals, ring, warp, (warp < policy.warps) & (corner[-2] < task.shape[-2]))
    if is_owner:
        epilogue.store(totals, corner, False)
        epilogue.close()


def _steps(task: Product, policy: Pipeline) -> int:
    return (task.a.shape[-1 if task.a_access.along_k else -2] + policy.depth - 1) // policy.depth


def _corner(number: int, task: Product, policy: Pipeline, row: int = 0) -> Index:
    """The index of the first result in a row of this block's tile."""
    *batch, top, left = locate_block(number, task.shape, policy)
    return *batch, top + row, left


def _produce(ring: Ring, task: Product, numbers: range, steps: tuple[int, int], warp: int) -> None:
    if warp == ring.policy.warps and lane_idx() == 0:
        turn = np.uint32(0)
        for number in numbers:
            corner = _corner(number, task, ring.policy)
            for step in range(*steps):
                ring.fill(turn, task, corner, step * ring.policy.depth)
                turn += 1
    warp_barrier()


def _fetch(staged: Staged, operand: DeviceArray, batch: Any, corner: Index, full: Any, stage: Any) -> None:
    """One box for each panel."""
    (lines, length), width = staged.shape, panel_width(staged.shape[1], operand.itemsize)
    first, start = corner[::-1] if staged.transposed else corner
    boxes = tensor_map(operand, (1,) * len(batch) + (lines, width), width * operand.itemsize)
    for at in unroll(range(0, length, width)):
        index = *batch_index(operand, batch), first, start + at
        tma_load(staged.memory[staged.start + at * lines :], boxes, index, full, stage)


def _consume(ring: Ring, epilogue: Epilogue, numbers: range, warp: int) -> None:
    task, policy, turn = epilogue.task, ring.policy, np.uint32(0)
    steps, defers = _steps(task, policy), spare_registers(task.a)
    rest = epilogue.nothing(policy.columns, defers)
    for number in numbers:
        totals = (zero_of(sums_of(task.a)),) * (policy.columns // 2)
        if rest is not None:
            # One step gives TMA the time to empty the buffer, for the rest of the tile before.
            totals = ring.multiply(turn, totals, warp)
            epilogue.store_rest(rest)
        for step in range(0 if rest is None else 1, steps):
            totals = ring.multiply(turn + np.uint32(step), totals, warp)
        turn += np.uint32(steps)
        rest = epilogue.store(totals, _corner(number, task, policy, WARP_ROWS * warp), defers)
    epilogue.store_rest(rest)
    epilogue.close()


def _add_splits(totals: Fragment, ring: Ring, warp: int, is_needed: bool) -> tuple[Fragment, bool]:
    """Split-K. Each warp's rows go to the ring of one block of the cluster, which adds them up in order."""
    type_, splits = typeof(totals[0]), ring.policy.splits
    run, (slot, owner) = VECTOR_BYTES // sizeof(type_), divmod(warp, splits)
    memory, is_owner = ring.memory.view(type_), is_needed & (owner == cluster_rank())

    def place(rank: int, at: int) -> int:
        return ((slot * splits + rank) * len(totals) + at) * 32 + lane_idx() * run

    def added(at: int) -> Fragment:
        parts = tuple(vload(memory, place(rank, at), run, aligned=True) for rank in range(splits))
        return tuple(sum(terms[1:], terms[0]) for terms in zip(*parts, strict=True))

    cluster_barrier()
    if is_needed:
        theirs = cluster_shared(memory, owner)
        for at in unroll(range(0, len(totals), run)):
            vstore(theirs, place(cluster_rank(), at), totals[at : at + run], aligned=True)
    cluster_barrier()
    if is_owner:
        totals = joined(tuple(added(at) for at in range(0, len(totals), run)))
    return totals, is_owner
