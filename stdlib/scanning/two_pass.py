"""Reduce-then-scan, which replaces look-back on devices that do not guarantee forward progress.

The kernel is launched twice. In the upsweep, tiles store their aggregates as the leaves of a tree in which a
node has one child for each lane of a warp, and the last child to arrive stores the parent's aggregate. In the
downsweep, a tile combines the earlier siblings of each of its ancestors.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import atomic_add, lane_idx, typeof, warp_any, warp_barrier, warp_size
from forgec.stdlib import warp
from forgec.stdlib.planning.hints import Operator
from forgec.stdlib.planning.operators import Maybe, join
from forgec.stdlib.planning.placement import ceil_divide
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.scanning import tagged
from forgec.types.composites import Const, Type


class TreeTileState(NamedTuple):
    """Has the interface of `TileState`. Each sequence has a tree, stored level by level from the leaves."""

    words: Any
    arrivals: Any  # for each node, how many of its children are stored
    tiles: Any
    nodes: Any
    node_words: Const[int]
    is_upsweep: Any

    def epoch(self) -> None:
        pass

    def fetching(self, sequence: int, tile: int) -> TreeTileState:
        return self

    def look_back(self, epoch: None, sequence: int, tile: int, total: Any, op: Operator) -> Maybe:
        """The tile's exclusive prefix, which is absent in the upsweep. A whole warp calls this."""
        before = Maybe(total, False)
        level, count, at = sequence * self.nodes, self.tiles, tile
        while count > 1:
            parent, place = divmod(at, warp_size())
            first, siblings = level + at - place, place
            if self.is_upsweep:
                siblings = min(count - at + place, warp_size())
                if not self._is_last(level + at, total, level + count + parent, siblings):
                    break
            if siblings:
                total = warp.reduce(self._total(first, siblings, typeof(total)), op, valid=siblings)
                before = join(op, Maybe(total, not self.is_upsweep), before)
            level, count, at = level + count, (count + warp_size() - 1) // warp_size(), parent
        return before

    def _is_last(self, node: int, total: Any, parent: int, siblings: int) -> bool:
        """Stores a node's aggregate, and returns whether all of its siblings have stored theirs already."""
        last = False
        if lane_idx() == 0:
            tagged.store(self.words, node * self.node_words, tagged.NO_TAG, total)
            last = atomic_add(self.arrivals, parent, 1, order="acq_rel") == siblings - 1
            if last:
                self.arrivals[parent] = 0
        warp_barrier()
        return warp_any(last)

    def _total(self, first: int, count: int, type_: Type) -> Any:
        node = first + min(lane_idx(), count - 1)
        return tagged.value_of(tagged.load(self.words, node * self.node_words, type_), type_)


def plan_tree_state(plan: Plan, count: int, tiles: int, type_: Type) -> list[TreeTileState]:
    """The tile state for each launch: the upsweep, if there are several tiles, and the downsweep."""
    nodes, width, words = tiles, tiles, tagged.word_count(type_)
    while width > 1:
        width = ceil_divide(width, plan.target.warp_size)
        nodes += width
    size = count * nodes if tiles > 1 else 0
    memory = (
        # Another thread's call may come between the two launches, so the totals cannot be in scratch memory.
        # They have a spare word, since a launcher allocates no empty array.
        plan.temporary((size * words + 1,), np.dtype(np.uint64)),
        plan.scratch("scan arrivals", size, np.uint32),
    )
    state = TreeTileState(*memory, tiles, nodes, words, False)
    return [state._replace(is_upsweep=True), state] if tiles > 1 else [state]
