"""How a tile learns the total of the tiles before it, in the same launch and with the same bits every time.

Tiles form fixed groups, with a tile for each lane of a warp. A tile publishes its total, and combines the
earlier totals of its own group by a fixed tree. A group's last tile publishes the group's total, and later,
in the same place, the total of everything up to there. Groups are folded strictly from left to right, so it
makes no difference how far back the nearest such prefix is found.

Every 32 bits of a value travel with a tag in one 64-bit word, so nothing needs a fence. The tag holds a count
of launches, so nothing needs clearing either.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import (
    atomic_add,
    atomic_cas,
    atomic_load,
    atomic_store,
    ballot,
    bitcast,
    lane_idx,
    shuffle,
    sizeof,
    spin,
    trailing_zeros,
    typeof,
    warp_size,
    zero_of,
)
from forgec.stdlib import warp
from forgec.stdlib.operators import Partial, join
from forgec.stdlib.primitive import Plan
from forgec.types.composites import Const, Type, round_up

# What a slot holds. A tag is this plus twice the count of launches, and its top bit is set.
_TOTAL, _PREFIX, _MISSING = range(3)
COUNT_PERIOD = 2**30
_LAUNCHES, _FINISHED = range(2)
# Slots that are polled by different blocks keep out of each other's way: by a sector, and for groups by more.
_TILE_WORDS, _GROUP_WORDS = 4, 32


class Chains(NamedTuple):
    """Independent sequences of tiles."""

    words: Any
    counters: Any  # launches so far, and chains that are done in this one
    count: Any  # None for a single chain
    tiles: Any  # in each
    chain_words: Any
    tile_words: Const[int]
    group_words: Const[int]

    def launches(self) -> Any:
        """A block asks first of all, so that the answer is there when it is needed."""
        return atomic_load(self.counters, _LAUNCHES, order="relaxed")

    def look_back(self, launches: Any, chain: int, tile: int, total: Any, op: Any) -> Partial:
        """The total of the earlier tiles. A whole warp calls this, with the tile's own in every lane."""
        tag = (launches % COUNT_PERIOD + COUNT_PERIOD) * 2
        lane, (group, place) = lane_idx(), divmod(tile, warp_size())
        tile_slots = chain * self.chain_words
        group_slots = tile_slots + self.tiles * self.tile_words
        speaks = lane == 0 and tile < self.tiles - 1
        closes = speaks and place == warp_size() - 1
        if speaks:
            self._publish(tile_slots + tile * self.tile_words, tag + _TOTAL, total)
            if tile + chain == 0:
                self._sweep(launches, tag)
        value = total
        while lane < place:
            value, state = self._read(tile_slots + (tile - place + lane) * self.tile_words, tag, total)
            if state != _MISSING:
                break
            spin()
        before = Partial(warp.reduce(value, op, valid=place), place > 0)
        own_slot = group_slots + group * self.group_words
        if closes:
            total = op(before.value, total)
            self._publish(own_slot, tag + (_TOTAL if group else _PREFIX), total)
        if group:
            earlier = self._groups_before(own_slot, group, tag, total, op)
            if closes:
                self._publish(own_slot, tag + _PREFIX, op(earlier, total))
            before = join(op, Partial(earlier, True), before)
        if lane == 0 and 0 < tile == self.tiles - 1:
            self._finish(launches)
        return before

    def _groups_before(self, own_slot: int, group: int, tag: Any, model: Any, op: Any) -> Any:
        lane, value, state = lane_idx(), model, _MISSING
        while True:
            if lane < group:
                value, state = self._read(own_slot - (lane + 1) * self.group_words, tag, model)
            nearest = trailing_zeros(ballot(state == _PREFIX))
            if nearest < min(trailing_zeros(ballot(state == _MISSING)), warp_size()):
                break
            spin()
        total = shuffle(value, nearest)
        for back in range(nearest - 1, -1, -1):
            total = op(total, shuffle(value, back))
        return total

    def _publish(self, slot: int, tag: Any, value: Any) -> None:
        padded = _padded(value)
        for at, word in enumerate(bitcast(padded, (np.uint32,) * (sizeof(typeof(padded)) // 4))):
            atomic_store(self.words, np.uint64(slot + at), tag << 32 | word, order="relaxed")

    def _read(self, slot: int, tag: Any, model: Any) -> Any:
        """A slot's value and state. One that is half written counts as missing."""
        type_ = typeof(_padded(model))
        places = tuple(np.uint64(slot + at) for at in range(sizeof(type_) // 4))
        words = tuple(atomic_load(self.words, at, order="relaxed") for at in places)
        state = np.uint32(words[0] >> 32) - np.uint32(tag)
        whole = all(word >> 32 == words[0] >> 32 for word in words[1:])
        value, _ = bitcast(tuple(np.uint32(word) for word in words), type_)
        return value, int(state) if whole and state < _MISSING else _MISSING

    def _finish(self, launches: Any) -> None:
        """A chain's last tile has heard from all the others, so they have all read the count."""
        if self.count is not None:
            if atomic_add(self.counters, _FINISHED, 1) < self.count - 1:
                return
            atomic_store(self.counters, _FINISHED, 0, order="relaxed")
        atomic_store(self.counters, _LAUNCHES, launches + 1, order="relaxed")

    def _sweep(self, launches: Any, tag: Any) -> None:
        """Each launch clears one stale word, so that none lasts until its tag comes round again."""
        at = launches % np.uint64(len(self.words))
        word = atomic_load(self.words, at, order="relaxed")
        if word >> 33 != tag >> 1:
            atomic_cas(self.words, at, word, 0)


def _padded(value: Any) -> Any:
    return value, (zero_of(np.uint8),) * (-sizeof(typeof(value)) % 4)


def plan_chains(plan: Plan, count: int | None, tiles: int, type_: Type) -> Chains:
    tile_words, group_words = (round_up(-(-type_.size // 4), least) for least in (_TILE_WORDS, _GROUP_WORDS))
    # A single tile has nobody to talk to.
    size = 0 if tiles == 1 else tiles * tile_words + (tiles - 1) // plan.target.warp_size * group_words
    words = plan.scratch("scan words", (count or 1) * size, np.uint64)
    return Chains(
        words, plan.scratch("scan counters", 2, np.uint64), count, tiles, size, tile_words, group_words
    )
