"""Reduce-then-scan with a launch for each level, where nothing but a launch's end orders memory.

The tree is that of `two_pass`. The first launch stores the tiles' aggregates as its leaves. The kernel then
runs on ever fewer tiles, each of which ignores its own aggregate, and replaces the children of one node by
their running totals. The last launch is the downsweep, in which a tile needs one of those from each level.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import lane_idx, shuffle, typeof, warp_size
from forgec.runtime.integers import maximum
from forgec.stdlib import warp
from forgec.stdlib.planning.hints import Operator
from forgec.stdlib.planning.operators import Maybe, join
from forgec.stdlib.planning.placement import ceil_divide
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.scanning import tagged
from forgec.types.composites import Const, Type


class LevelTileState(NamedTuple):
    """Has the interface of `TileState`. Each sequence has a tree."""

    words: Any  # by sequence, level and node
    node_words: Const[int]
    is_upsweep: Const[bool]  # With a kernel for each direction, no barrier has to fence the tree.
    level: Any  # that an upsweep stores, or for the downsweep, how many lie below the root
    tiles: Any  # that this launch needs: one for each node of that level
    children: Any  # how many nodes the level below it has
    fetched: Any = None  # after `fetching`, what `_earlier` gives for the level with this lane's number

    def epoch(self) -> None:
        pass

    def fetching(self, sequence: int, tile: int) -> LevelTileState:
        """Each lane loads what the tile needs of one level, while the tile's own loads are under way."""
        return self._replace(fetched=self._earlier(sequence, min(lane_idx(), self.level), tile))

    def look_back(self, epoch: None, sequence: int, tile: int, total: Any, op: Operator) -> Maybe:
        """The tile's exclusive prefix, which is absent in an upsweep. A whole warp calls this."""
        before, type_ = Maybe(total, False), typeof(total)
        if self.is_upsweep:
            self._sweep_up(sequence, tile, total, op)
            return before
        for level in range(self.level):
            if _ancestor(tile, level) % warp_size():
                is_fetched = self.fetched is not None and level < warp_size()
                words = shuffle(self.fetched, level) if is_fetched else self._earlier(sequence, level, tile)
                before = join(op, Maybe(tagged.value_of(words, type_), True), before)
        return before

    def _sweep_up(self, sequence: int, node: int, total: Any, op: Operator) -> None:
        if self.level > 0:
            first, count = node * warp_size(), self.children - node * warp_size()
            child = self._load(sequence, self.level - 1, first + min(lane_idx(), count - 1))
            running, total = warp.scan_with_total(tagged.value_of(child, typeof(total)), op, valid=count)
            if lane_idx() < count:
                self._store(sequence, self.level - 1, first + lane_idx(), running)
        if lane_idx() == 0:
            self._store(sequence, self.level, node, total)

    def _earlier(self, sequence: int, level: int, tile: int) -> Any:
        """The total of the earlier siblings of a tile's ancestor, if it has any."""
        return self._load(sequence, level, max(_ancestor(tile, level) - 1, 0))

    def _load(self, sequence: int, level: int, node: int) -> Any:
        return tuple(self.words[sequence, level, node, at] for at in range(self.node_words))

    def _store(self, sequence: int, level: int, node: int, total: Any) -> None:
        for at, word in enumerate(tagged.words_of(total)):
            self.words[sequence, level, node, at] = word


def _ancestor(tile: int, level: int) -> int:
    """Which of a level's nodes lies above a tile. A node has a child for each lane."""
    return int(np.uint32(tile) >> np.uint32(level * len(warp.doublings(warp_size()))))


def plan_levels(plan: Plan, count: int, tiles: int, type_: Type) -> list[LevelTileState]:
    """The tile state for each launch."""
    levels: list[tuple[int, int, int]] = []
    width, children = tiles, 0
    while maximum(width, children) > 1:
        levels.append((len(levels), width, children))
        width, children = ceil_divide(width, plan.target.warp_size), width
    node_words, root = tagged.word_count(type_), max(len(levels) - 1, 0)
    words = plan.temporary((count, root + 1, tiles, node_words), np.dtype(np.uint32))
    return [
        *(LevelTileState(words, node_words, True, *level) for level in levels),
        LevelTileState(words, node_words, False, root, tiles, 0),
    ]


def tiles_to_launch(args: tuple[Any, ...], tiles: int) -> int:
    """How many of a sequence's tiles a kernel with these arguments runs on."""
    return next((arg.tiles for arg in args if isinstance(arg, LevelTileState)), tiles)
