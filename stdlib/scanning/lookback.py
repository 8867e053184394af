"""Decoupled look-back (Merrill and Garland, 2016), in a variant whose rounding is deterministic.

Tiles form fixed windows, with one tile for each lane of a warp. A tile publishes its aggregate in its
descriptor, and reduces the earlier aggregates of its own window by a fixed tree. A window's last tile
publishes the window's aggregate, and later replaces it with the inclusive prefix. Windows are combined
strictly from left to right, so the result does not depend on how far back the nearest prefix is found.

A descriptor's tag includes the epoch, a count of launches, so no kernel has to clear the tile state.

A launch that fails leaves its epoch unfinished, and later ones may run before the host notices. So kernels
that can fail have an epoch and tags of their own, and the prefixes of the others are always right.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import (
    atomic_add,
    atomic_cas,
    atomic_load,
    atomic_store,
    ballot,
    lane_idx,
    shuffle,
    trailing_zeros,
    typeof,
    warp_any,
    warp_size,
)
from forgec.intrinsics.reports import can_fail, spin_within_launch
from forgec.runtime.integers import maximum, select
from forgec.stdlib import warp
from forgec.stdlib.planning.hints import Operator, Words
from forgec.stdlib.planning.operators import Maybe, join
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.scanning import tagged
from forgec.stdlib.scanning.levels import LevelTileState, plan_levels
from forgec.stdlib.scanning.two_pass import TreeTileState, plan_tree_state
from forgec.types.composites import Const, Type, round_up

# A descriptor's status. A tag is the status plus twice the epoch, with a high bit set.
_AGGREGATE, _PREFIX = range(2)
COUNT_PERIOD = 2**30
_EPOCH, _FINISHED, _COUNTERS = range(3)
# Descriptors are padded so that polls do not contend: a tile's to a sector, a window's to 256 bytes.
_TILE_WORDS, _WINDOW_WORDS = 4, 32
# How many earlier windows a tile reads at first. One of them nearly always has its inclusive prefix.
_FIRST_WINDOWS = 8


class TileState(NamedTuple):
    """The descriptors of one or more independent sequences of tiles, like CUB's ScanTileState."""

    words: Any
    counters: Any  # the epoch and the launch's finished sequences, and the same for kernels that can fail
    count: Any  # of sequences, or None if there is only one
    tiles: Any  # in each sequence
    sequence_words: Any
    tile_words: Const[int]
    window_words: Const[int]

    @property
    def is_upsweep(self) -> bool:
        """Always false: only `TreeTileState` needs a first launch that just reduces the tiles."""
        return False

    def epoch(self) -> Any:
        """The count of earlier launches. A block reads it while its tile loads, which hides the latency."""
        return atomic_load(self.counters, _counter(_EPOCH), order="relaxed")

    def fetching(self, sequence: int, tile: int) -> TileState:
        """The state, with what the look-back can load in advance. Only a `LevelTileState` has any."""
        return self

    def look_back(self, epoch: int, sequence: int, tile: int, total: Any, op: Operator) -> Maybe:
        """The tile's exclusive prefix. A whole warp calls this, with the tile's aggregate in every lane."""
        period = COUNT_PERIOD // 2 if can_fail() else COUNT_PERIOD
        tag, type_ = np.uint32((epoch & (period - 1)) | period) * 2, typeof(total)
        lane, (window, place) = lane_idx(), divmod(tile, warp_size())
        tile_offset = sequence * self.sequence_words + tile * self.tile_words
        window_offset = (
            sequence * self.sequence_words + self.tiles * self.tile_words + window * self.window_words
        )
        publishes = lane == 0 and tile < self.tiles - 1
        ends_window = publishes and place == warp_size() - 1
        if publishes:
            tagged.store(self.words, tile_offset, tag + _AGGREGATE, total)
        peer = earlier_window = tagged.empty(type_)
        if lane < min(window, _FIRST_WINDOWS):
            earlier_window = tagged.load(self.words, window_offset - (lane + 1) * self.window_words, type_)
        waits = lane < place
        # The warp leaves the loop together, because lanes that diverged would make the shuffles slow.
        while True:
            if waits:
                peer = tagged.load(self.words, tile_offset - (place - lane) * self.tile_words, type_)
                waits = tagged.tag_of(peer) != tag + _AGGREGATE
            if not warp_any(waits):
                break
            spin_within_launch()
        before = Maybe(warp.reduce(tagged.value_of(peer, type_), op, valid=place), place > 0)
        if ends_window:
            total = op(before.value, total)
            tagged.store(self.words, window_offset, tag + (_AGGREGATE if window else _PREFIX), total)
        if window:
            prefix = self._windows_before(earlier_window, window_offset, window, tag, type_, op)
            if ends_window:
                tagged.store(self.words, window_offset, tag + _PREFIX, op(prefix, total))
            before = join(op, Maybe(prefix, True), before)
        if publishes and tile + sequence == 0:
            self._clear_stale_word(epoch, tag)
        if lane == 0 and 0 < tile == self.tiles - 1:
            self._finish(epoch)
        return before

    def _windows_before(
        self, fetched: Words, own_offset: int, window: int, tag: np.uint32, type_: Type, op: Operator
    ) -> Any:
        """The exclusive prefix of a window. Each lane polls one earlier window, and lane 0 the nearest."""
        lane = lane_idx()
        while True:
            state = tagged.tag_of(fetched) - tag
            nearest, gap = trailing_zeros(ballot(state == _PREFIX)), trailing_zeros(ballot(state > _PREFIX))
            if nearest < gap:
                break
            spin_within_launch()
            # Polls take bandwidth from the data, so a lane polls only if its window can end the wait.
            if lane < min(window, nearest) and (state > _PREFIX or gap == warp_size()):
                fetched = tagged.load(self.words, own_offset - (lane + 1) * self.window_words, type_)
        value = tagged.value_of(fetched, type_)
        total = shuffle(value, nearest)
        for back in range(nearest - 1, -1, -1):
            total = op(total, shuffle(value, back))
        return total

    def _finish(self, epoch: int) -> None:
        """Advances the epoch once every sequence has finished.

        A sequence's last tile depends on all the earlier ones, so those have already read the epoch.
        """
        if self.count is not None:
            if atomic_add(self.counters, _counter(_FINISHED), 1) < self.count - 1:
                return
            atomic_store(self.counters, _counter(_FINISHED), 0, order="relaxed")
        atomic_store(self.counters, _counter(_EPOCH), epoch + 1, order="relaxed")

    def _clear_stale_word(self, epoch: int, tag: np.uint32) -> None:
        """Clears one word of an earlier epoch, so that no stale tag survives until the epoch wraps around."""
        at = np.uint32(epoch % COUNT_PERIOD) % np.uint32(len(self.words))
        word = atomic_load(self.words, at, order="relaxed")
        if word >> 33 != tag >> 1:
            atomic_cas(self.words, at, word, tagged.NO_TAG)


def _counter(which: int) -> int:
    return which + _COUNTERS if can_fail() else which


def plan_tile_state(
    plan: Plan, count: int | None, tiles: int, type_: Type, spare: int = 0
) -> Sequence[TileState | TreeTileState | LevelTileState]:
    """The tile state for each launch of the kernel. Scratch memory gets room for at least `spare` tiles."""
    if not plan.target.orders_blocks:
        return plan_levels(plan, count or 1, tiles, type_)
    if not plan.target.forward_progress:
        return plan_tree_state(plan, count or 1, tiles, type_)
    tile_words, window_words = (
        round_up(tagged.word_count(type_), least) for least in (_TILE_WORDS, _WINDOW_WORDS)
    )

    def words_for(tiles: int) -> int:
        # One tile needs no look-back, so it allocates no tile state.
        return select(tiles <= 1, 0, tiles * tile_words + (tiles - 1) // plan.target.warp_size * window_words)

    size = words_for(tiles)
    room = maximum((count or 1) * size, words_for(spare))
    words = plan.scratch("scan words", room, np.uint64)
    counters = plan.scratch("scan counters", 2 * _COUNTERS, np.uint64)
    return [TileState(words, counters, count, tiles, size, tile_words, window_words)]
