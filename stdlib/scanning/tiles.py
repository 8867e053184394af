"""The scan for rows that run along memory, however long or short they are.

All the rows together make one sequence, which is cut into tiles. A block parks its tile in shared memory.
Each thread totals its own run, the block scans those totals and looks back for what came before, and each
thread walks its run again to write the results.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import barrier, block_idx, shared_array, thread_idx, typeof, warp_idx, zero_of
from forgec.runtime.kernel import kernel
from forgec.stdlib import block
from forgec.stdlib.operands import Index, Input, Output, line, unravel
from forgec.stdlib.operators import Partial, join
from forgec.stdlib.scanning.lookback import Chains
from forgec.stdlib.scanning.parking import Lot, Tile
from forgec.types.composites import Const


class Rows(NamedTuple):
    length: Any  # None if there is only one
    shape: Index
    init: Input | None

    def seed(self, row: int, type_: Any) -> Partial:
        if self.init is None:
            return Partial(zero_of(type_), False)
        return Partial(type_(self.init.load(unravel(row, self.shape), line(len(self.shape), 1))[0]), True)


class Span(NamedTuple):
    """The total of some elements, or if a row starts among them, of those since the last such start."""

    value: Any
    restarts: Any  # `()` if there is only one row, which is false and takes no room


@kernel
def scan_tiles(
    x: Input,
    out: Output,
    fold: Any,
    rows: Rows,
    shape: Index,
    size: int,
    chains: Chains,
    lot: Const[Lot],
    chunk: Const[int],
    exclusive: Const[bool],
) -> None:
    thread, tile = thread_idx(), Tile(shape, block_idx() * lot.threads * lot.items, size, lot)
    parked, results = tile.park(x), tile.stand_in(out)
    launches = chains.launches()
    tile.wait()
    position = tile.start + thread * lot.items
    count = min(size - position, lot.items)

    def op(left: Span, right: Span) -> Span:
        return right if right.restarts else Span(fold.op(left.value, right.value), left.restarts)

    def walk(carry: Partial, results: Output | None) -> Span:
        if count == lot.items:
            return _walk(parked, results, fold, rows, position, carry, lot.items, chunk, exclusive)
        return _walk(parked, results, fold, rows, position, carry, count, 1, exclusive)

    threads = (size - tile.start + lot.items - 1) // lot.items
    found = block.prefixes(walk(Partial(zero_of(fold.type), False), None), op, threads)
    earlier = shared_array((), typeof(Partial(found.total, False)))
    if warp_idx() == 0:
        before = chains.look_back(launches, 0, block_idx(), found.total, op)
        if thread == 0:
            earlier[()] = before
    barrier()
    before = join(op, earlier[()], Partial(found.exclusive, 0 < thread < threads))
    walk(Partial(before.value.value, before.present), results)
    tile.depart(out)


def _walk(
    parked: Input,
    results: Output | None,
    fold: Any,
    rows: Rows,
    position: int,
    running: Partial,
    count: int,
    chunk: int,
    exclusive: bool,
) -> Span:
    """Takes `running` through the `count` elements that this thread has, `chunk` at a time."""
    if rows.length is None:
        restarts: Any = ()
        running = rows.seed(0, fold.type) if position == 0 else running
    else:
        row = (position + rows.length - 1) // rows.length
        # Past the thread's own elements, the distance to the next row makes no difference.
        start, length = np.int32(min(row * rows.length - position, count)), np.int32(min(rows.length, count))
        restarts = start < count
    for at in range(0, count, chunk):
        values: Any = ()
        for step, element in enumerate(parked.elements((thread_idx(), at), (1, chunk))):
            if rows.length is not None and at + step == start:
                running, start, row = rows.seed(row, fold.type), start + length, row + 1
            after = fold.absorb(running.value, element) if running.present else fold.lift(element)
            values += (running.value if exclusive else after,)
            running = Partial(after, True)
        if results is not None:
            results.store((thread_idx(), at), (1, chunk), values)
    return Span(running.value, restarts)
