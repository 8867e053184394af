"""The scan for rows that run along memory, however long, short or uneven they are.

All the rows together make one sequence, which is cut into tiles. A block parks its tile in shared memory.
Each thread totals its own run, the block scans those totals and looks back for what came before, and each
thread walks its run again to write the results.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from forgec.intrinsics import barrier, block_idx, shared_array, thread_idx, typeof, warp_idx, zero_of
from forgec.runtime.kernel import kernel
from forgec.stdlib import block
from forgec.stdlib.operands import Index, Input, Output
from forgec.stdlib.operators import Partial, join
from forgec.stdlib.scanning.lookback import Chains
from forgec.stdlib.scanning.parking import Lot, Tile
from forgec.types.composites import Const


class Span(NamedTuple):
    """The total of some elements, or if a row starts among them, of those since the last such start."""

    value: Any
    restarts: Any  # `()` if there is only one row, which is false and takes no room


@kernel
def scan_tiles(
    x: Input,
    out: Output,
    fold: Any,
    rows: Any,
    shape: Index,
    size: int,
    chains: Chains,
    lot: Const[Lot],
    chunk: Const[int],
    exclusive: Const[bool],
) -> None:
    thread, tile = thread_idx(), Tile(shape, block_idx() * lot.threads * lot.items, size, lot)
    parked, position, reach = tile.park(x), tile.start + thread * lot.items, lot.items + 1
    launches, first = chains.launches(), rows.before(position, reach)
    count = min(size - position, lot.items)
    tile.wait()

    def op(left: Span, right: Span) -> Span:
        return right if right.restarts else Span(fold.op(left.value, right.value), left.restarts)

    def walk_in_chunks(running: Partial, results: Output | None, count: int, chunk: int) -> Any:
        cursor = first
        if cursor is None and position == 0:
            running = rows.seed(0, fold.type)
        for at in range(0, count, chunk):
            values: Any = ()
            for step, element in enumerate(parked.elements((thread, at), (1, chunk))):
                if cursor is not None and at + step == cursor[1]:
                    cursor = rows.after(cursor, position, reach)
                    running = rows.seed(cursor[0], fold.type)
                after = fold.absorb(running.value, element) if running.present else fold.lift(element)
                values += (running.value if exclusive else after,)
                running = Partial(after, True)
                if results is not None and rows.totals is not None and at + step + 1 == cursor[1]:
                    rows.close(cursor[0], after)
            if results is not None:
                results.store((thread, at), (1, chunk), values)
        return running.value

    def walk(running: Partial, results: Output | None) -> Any:
        if count == lot.items:
            return walk_in_chunks(running, results, lot.items, chunk)
        return walk_in_chunks(running, results, count, 1)

    threads = (size - tile.start + lot.items - 1) // lot.items
    mine = Span(walk(Partial(zero_of(fold.type), False), None), () if first is None else first[1] < count)
    found = block.prefixes(mine, op, threads)
    before = join(
        op, look_back(chains, launches, found.total, op), Partial(found.exclusive, 0 < thread < threads)
    )
    if not chains.surveys:
        walk(Partial(before.value.value, before.present), tile.stand_in(out))
        tile.depart(out)


def look_back(chains: Chains, launches: Any, total: Any, op: Any) -> Partial:
    """The total of the earlier blocks' tiles, in every thread."""
    earlier = shared_array((), typeof(Partial(total, False)))
    if warp_idx() == 0:
        before = chains.look_back(launches, 0, block_idx(), total, op)
        if thread_idx() == 0:
            earlier[()] = before
    barrier()
    return earlier[()]
