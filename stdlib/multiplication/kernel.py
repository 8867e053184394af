"""The tiled matrix product, structured like a CUTLASS SIMT GEMM.

A block computes a tile of the result. Its software-pipelined main loop steps along K with panels of A and B
in shared memory, while later panels load. Each thread accumulates outer products in registers. The epilogue
exchanges the accumulators through shared memory, so that stores coalesce.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import (
    async_commit,
    async_wait,
    barrier,
    block_idx,
    dynamic_shared,
    thread_idx,
    unroll,
    vload,
    vstore,
)
from forgec.runtime.kernel import kernel
from forgec.stdlib.multiplication.panels import Panel, open_panel
from forgec.stdlib.multiplication.semirings import Semiring
from forgec.stdlib.multiplication.tiles import Access, Tile, exchange_shape, panel_bytes
from forgec.stdlib.planning.hints import DeviceArray, Fragment
from forgec.stdlib.planning.operands import Index, Input, Output, line
from forgec.types.composites import Const


class Product(NamedTuple):
    """What to compute. `a` and `b` have their last two axes in memory's order."""

    a: Any
    b: Any
    ring: Any
    init: Input | None
    out: Output
    shape: Index  # of the result
    a_access: Const[Access]
    b_access: Const[Access]
    width: Const[int]  # of the runs in which results are stored


@kernel
def multiply_tiles(task: Product, tile: Const[Tile]) -> None:
    *batch, top, left = corner = locate_block(block_idx(), task.shape, tile)
    group, rank = divmod(thread_idx(), tile.group_size) if tile.slices > 1 else (0, thread_idx())
    offset = panel_bytes(task.a_access, tile.rows, tile, task.a.itemsize)
    rows = open_panel(task.a[(*batch,)], task.a_access, tile, top, tile.rows, group, rank, 0)
    columns = open_panel(task.b[(*batch,)], task.b_access, tile, left, tile.columns, group, rank, offset)
    length = task.a.shape[-1 if task.a_access.along_k else -2] // tile.slices
    place = _locate_thread(rank, tile)
    sums = _main_loop(rows, columns, group * length, length, place, task.ring, tile)
    exchange = dynamic_shared(task.ring.type, exchange_shape(tile))
    for first in unroll(range(0, tile.thread_rows, tile.row_run)):
        barrier()
        _stage_sums(sums, first, exchange[group], place, tile)
        barrier()
        _epilogue(exchange, task, corner, rows.origin + first * tile.threads_down, columns.origin, tile)


def locate_block(number: int, shape: Index, tile: Any) -> Index:
    """The index of the first result in a block's tile, which has `rows`, `columns` and a `band`.

    Blocks are swizzled for reuse in L2, as in Triton's grouped ordering: down a band of rows, and then
    across.
    """
    down, across = (shape[-2] + tile.rows - 1) // tile.rows, (shape[-1] + tile.columns - 1) // tile.columns
    rest, number = _divide(number, down * across)
    batch: Index = ()
    for extent in shape[:-2][::-1]:
        rest, at = _divide(rest, extent)
        batch = (at, *batch)
    band, number = _divide(number, tile.band * across)
    column, row = _divide(number, min(tile.band, down - band * tile.band))
    return *batch, (band * tile.band + row) * tile.rows, column * tile.columns


def batch_index(operand: DeviceArray, batch: Any) -> Index:
    """For an operand that has one matrix along each axis that it is broadcast over, as TMA needs."""
    return tuple(min(at, extent - 1) for at, extent in zip(batch, operand.shape, strict=False))


def _divide(count: int, divisor: int) -> tuple[int, int]:
    """`divmod` in 32 bits, which a grid's size allows."""
    quotient, remainder = divmod(np.uint32(count), np.uint32(divisor))
    return int(quotient), int(remainder)


def _locate_thread(rank: int, tile: Tile) -> tuple[int, int]:
    """A thread's row and column in its thread group.

    Four neighbouring lanes form a 2 by 2 square, since shared memory broadcasts a vector that two lanes read.
    """
    pair, lanes = min(2, tile.threads_down), min(tile.lane_columns, tile.threads_across)
    warp_column, rest = divmod(rank % tile.group_size, tile.threads_down * lanes)
    return rest // (pair * lanes) * pair + rest % pair, warp_column * lanes + rest // pair % lanes


def _main_loop(
    rows: Panel, columns: Panel, start: int, length: int, place: Index, ring: Semiring, tile: Tile
) -> Any:
    """A thread's sums over `length` terms, in order."""

    def fragments(stage: int | np.uint32, k: int) -> Any:
        xs = rows.fragment(stage, k, place[0], tile.thread_rows)
        ys = columns.fragment(stage, k, place[1], tile.thread_columns)
        return tuple((x, _serpentine(ys, row)) for row, x in enumerate(xs))

    def advance(sums: Fragment, operands: Any) -> Any:
        return tuple(
            tuple(ring.add_product(total, x, y) for total, y in zip(totals, ys, strict=True))
            for totals, (x, ys) in zip(sums, operands, strict=True)
        )

    # The residue of K comes first. Its first term initialises the sums, so no identity is needed.
    end, head = start + length, (length - 1) % tile.depth + 1
    for stage in unroll(range(tile.stages)):
        k = start + head + (stage - 1) * tile.depth if stage else start
        held = rows.fetch(stage, k, end), columns.fetch(stage, k, end)
        async_commit()
        rows.store_shared(stage, held[0])
        columns.store_shared(stage, held[1])
    async_wait(tile.stages - 1)
    barrier()
    sums = tuple(tuple(ring.product(x, y) for y in ys) for x, ys in fragments(0, 0))
    for k in range(1, head):
        sums = advance(sums, fragments(0, k))
    async_wait(tile.stages - 2)
    barrier()

    def refill(stage: int | np.uint32, k: int, held: Fragment) -> Any:
        """Prefetches a later step. The branch also keeps ptxas from sinking the loads down to their use."""
        ahead = (tile.stages - 1) * tile.depth
        if k < end - ahead:
            held = rows.fetch(stage, k + ahead), columns.fetch(stage, k + ahead)
        async_commit()
        return held

    # Each term's operands are read from shared memory before the previous term is added.
    reading, writing = np.uint32(1), np.uint32(0)
    current = fragments(reading, 0)
    held = refill(writing, start + head, held)
    for step in range(start + head, end, tile.depth):
        for k in unroll(range(1, tile.depth)):
            following = fragments(reading, k)
            if k == max(tile.depth - tile.lead, 1):
                rows.store_shared(writing, held[0])
                columns.store_shared(writing, held[1])
            sums, current = advance(sums, current), following
        async_wait(tile.stages - 2)
        barrier()
        reading, writing = np.uint32(0 if reading == tile.stages - 1 else reading + 1), reading
        following = fragments(reading, 0)
        held = refill(writing, step + tile.depth, held)
        sums, current = advance(sums, current), following
    async_wait()
    return tuple(_serpentine(totals, row) for row, totals in enumerate(sums))


def _serpentine(values: Fragment, row: int) -> Any:
    """Reverses odd rows, so that consecutive products share an operand and reuse its register."""
    return values[::-1] if row % 2 else values


def _stage_sums(sums: Fragment, first: int, exchange: DeviceArray, place: Index, tile: Tile) -> None:
    """Puts a run of a thread's rows in shared memory, with each run of columns reversed.

    A vector store pins its values to consecutive registers, as the load of B did. Reversed, each sum is in
    the other register bank from the element of B that it meets.
    """
    for row, totals in enumerate(sums[first : first + tile.row_run]):
        for at in unroll(range(0, tile.thread_columns, tile.column_run)):
            index = place[0] * tile.row_run + row, at * tile.threads_across + place[1] * tile.column_run
            vstore(exchange, index, totals[at : at + tile.column_run][::-1], aligned=True)


def _epilogue(exchange: DeviceArray, task: Product, corner: Index, top: int, left: int, tile: Tile) -> None:
    """Reduces the sliced-K partial sums, and stores whole rows.

    A tile at the edge was shifted back, so results before `corner` belong to another block and are skipped.
    """
    ring, fragment = task.ring, line(len(corner), task.width)
    for cell in range(thread_idx() * task.width, exchange[0].size, tile.threads * task.width):
        row, column = divmod(cell, tile.columns)
        index = (*corner[:-2], top + row, left + column)
        if corner[-2] <= index[-2] < task.shape[-2] and corner[-1] <= index[-1] < task.shape[-1]:
            parts: Any = () if task.init is None else (task.init.load(index, fragment),)
            mirrored = column ^ (tile.column_run - task.width)
            for group in unroll(range(tile.slices)):
                parts += (vload(exchange, (group, row, mirrored), task.width, aligned=True)[::-1],)
            totals = tuple(ring.type(value) for value in parts[0])
            for part in parts[1:]:
                totals = tuple(ring.op(a, b) for a, b in zip(totals, part, strict=True))
            task.out.store(index, fragment, totals)
