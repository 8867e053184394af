"""The single-pass scan with decoupled look-back, and the segmented reduction that is built on it.

They serve rows that are contiguous in memory. All the rows form one sequence with head flags, which is cut
into tiles. A block stages its tile in shared memory, and each thread reduces its own items. The block scans
those totals and looks back for the tile's prefix. Each thread then scans its items from its own prefix.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from forgec.frontend.lowlevel import target
from forgec.intrinsics import barrier, block_idx, shared_array, thread_idx, typeof, unroll, warp_idx, zero_of
from forgec.runtime.checking import is_checked
from forgec.runtime.kernel import kernel
from forgec.stdlib import block
from forgec.stdlib.planning.hints import DeviceArray, Element, Folding, Operator
from forgec.stdlib.planning.operands import Index, Input, Output
from forgec.stdlib.planning.operators import Maybe, join
from forgec.stdlib.scanning.lookback import TileState
from forgec.stdlib.scanning.rows import EvenRows, Segments
from forgec.stdlib.scanning.staging import StagedTile, StagingLayout
from forgec.types.composites import Const


class Flagged(NamedTuple):
    """The operand of a segmented scan: the total since the last segment head, and whether there was one."""

    value: Any
    has_head: Any  # `()` if there is only one row, which is false and takes no room


@kernel
def scan_tiles(
    x: Input,
    out: Output,
    fold: Folding,
    rows: EvenRows | Segments,
    shape: Index,
    size: int,
    tile_state: TileState,
    layout: Const[StagingLayout],
    vector: Const[int],
    exclusive: Const[bool],
) -> None:
    tile_state = tile_state.fetching(0, block_idx())
    thread, tile = thread_idx(), StagedTile(shape, block_idx() * layout.threads * layout.items, size, layout)
    staged, position, reach = tile.load(x), tile.start + thread * layout.items, layout.items + 1
    epoch, first = tile_state.epoch(), rows.before(position, reach)
    count = min(size - position, layout.items)
    tile.wait()

    def walk_in_vectors(running: Maybe, results: Output | None, count: int, vector: int) -> Any:
        cursor = first
        if cursor is None and position == 0:
            running = rows.seed(0, fold.type)
        # NVIDIA's Vulkan driver leaves this a loop, which is 5% slower.
        starts, pays = range(0, count, vector), vector > 1 and target("family") == "wgsl" and not is_checked()
        for at in unroll(starts) if pays else starts:
            values: Any = ()
            for step, element in enumerate(staged.elements((thread, at), (1, vector))):
                if cursor is not None and at + step == cursor[1]:
                    cursor = rows.after(cursor, position, reach)
                    running = rows.seed(cursor[0], fold.type)
                after = _absorb(fold, running, element)
                values += (running.value if exclusive else after,)
                running = Maybe(after, True)
            if results is not None:
                results.store((thread, at), (1, vector), values)
        return running.value

    def walk(running: Maybe, results: Output | None) -> Any:
        if count == layout.items:
            return walk_in_vectors(running, results, layout.items, vector)
        return walk_in_vectors(running, results, count, 1)

    mine = Flagged(walk(Maybe(zero_of(fold.type), False), None), () if first is None else first[1] < count)
    before = _before_thread(mine, tile, fold, tile_state, epoch)
    if not tile_state.is_upsweep:
        walk(before, tile.staged_output(out))
        tile.store(out)


@kernel
def reduce_tiles(
    x: Input,
    fold: Folding,
    segments: Segments,
    shape: Index,
    size: int,
    tile_state: TileState,
    layout: Const[StagingLayout],
    vector: Const[int],
    is_uneven: DeviceArray | None,
) -> None:
    """A segmented reduction, like CUB's ReduceByKey, in one pass over each thread's items.

    Only a segment that ends in a thread's items and starts before them needs the result of the look-back.
    If `is_uneven` is given and false, `reduce_in_groups` does the work instead.
    """
    if is_uneven is not None and not is_uneven[()]:
        return
    tile_state = tile_state.fetching(0, block_idx())
    thread, tile = thread_idx(), StagedTile(shape, block_idx() * layout.threads * layout.items, size, layout)
    staged, position, reach = tile.load(x), tile.start + thread * layout.items, layout.items + 1
    epoch, first = tile_state.epoch(), segments.before(position, reach)
    count = min(size - position, layout.items)
    tile.wait()

    def walk(count: int, vector: int) -> Any:
        """The totals of this thread's items in its first segment, and in its last."""
        cursor, head, running = first, zero_of(fold.type), Maybe(zero_of(fold.type), False)
        for at in range(0, count, vector):
            elements = staged.elements((thread, at), (1, vector))
            if running.present and at + vector < cursor[1]:
                for element in elements:
                    running = Maybe(fold.absorb(running.value, element), True)
                continue
            for step, element in enumerate(elements):
                if at + step == cursor[1]:
                    cursor = segments.after(cursor, position, reach)
                    running = segments.seed(cursor[0], fold.type)
                running = Maybe(_absorb(fold, running, element), True)
                if at + step + 1 == cursor[1]:
                    if cursor[0] == first[0]:
                        head = running.value
                    elif not tile_state.is_upsweep:
                        segments.close(cursor[0], running.value)
        return head, running.value

    head, tail = walk(layout.items, vector) if count == layout.items else walk(count, 1)
    before = _before_thread(Flagged(tail, first[1] < count), tile, fold, tile_state, epoch)
    if not tile_state.is_upsweep and 0 < first[1] <= count and before.present:
        segments.close(first[0], fold.op(before.value, head))


def _absorb(fold: Folding, running: Maybe, element: Element) -> Any:
    return fold.absorb(running.value, element) if running.present else fold.lift(element)


def _before_thread(
    mine: Flagged, tile: StagedTile, fold: Folding, tile_state: TileState, epoch: int
) -> Maybe:
    """This thread's exclusive prefix in the segmented scan, from a block scan and the look-back."""

    def op(left: Flagged, right: Flagged) -> Flagged:
        return right if right.has_head else Flagged(fold.op(left.value, right.value), left.has_head)

    threads = (tile.end - tile.start + tile.layout.items - 1) // tile.layout.items
    found = block.prefixes(mine, op, threads)
    earlier = look_back(tile_state, epoch, found.total, op)
    before = join(op, earlier, Maybe(found.exclusive, 0 < thread_idx() < threads))
    return Maybe(before.value.value, before.present)


def look_back(tile_state: TileState, epoch: int, total: Any, op: Operator) -> Maybe:
    """The tile's exclusive prefix. The first warp looks back, and broadcasts it through shared memory."""
    earlier = shared_array((), typeof(Maybe(total, False)))
    if warp_idx() == 0:
        before = tile_state.look_back(epoch, 0, block_idx(), total, op)
        if thread_idx() == 0:
            earlier[()] = before
    barrier()
    return earlier[()]
