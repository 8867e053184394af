"""One pass of a radix sort over long rows: a single sweep, which orders elements by a byte of their keys.

Every pass's digits were counted beforehand. A block ranks its tile's elements, brings those of each digit
together in shared memory, and looks back for how many of each the earlier tiles have.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import (
    assume,
    async_commit,
    async_wait,
    atomic_load,
    atomic_store,
    barrier,
    block_idx,
    dynamic_shared,
    global_idx,
    lane_idx,
    lanemask_lt,
    local_array,
    match_any,
    popcount,
    shared_array,
    spin,
    thread_idx,
    typeof,
    unroll,
    warp_barrier,
    warp_idx,
    warp_size,
    zero_of,
)
from forgec.runtime.kernel import kernel
from forgec.stdlib import block
from forgec.stdlib.sorting.columns import Columns, Order
from forgec.types.composites import Const

BITS = 8
DIGITS = 2**BITS
# The earlier tiles that a thread asks about at once.
_REACH = 4


class Digit(NamedTuple):
    order: Order
    word: Const[int]
    shift: Any

    def of(self, keys: Any) -> Any:
        word = self.order(*keys)[self.word]
        assume(self.shift < 8 * word.dtype.itemsize)
        return np.uint32(word >> self.shift) % DIGITS


class Digits(NamedTuple):
    """From an element to its bin for each pass, the first pass first."""

    order: Order

    def __call__(self, *keys: Any) -> Any:
        words = self.order(*keys)[::-1]
        digits = tuple(
            int(w >> shift) % DIGITS for w in words for shift in range(0, 8 * w.dtype.itemsize, BITS)
        )
        return tuple(at * DIGITS + digit for at, digit in enumerate(digits))


class Ledger(NamedTuple):
    """A word for each tile and digit: a count, above two bits that say what it counts.

    Those bits step on by two in each pass, so what the last pass left reads as not yet written.
    """

    words: Any
    tiles: Any  # in a row
    unwritten: Any  # one more stands for the tile's own count, and two more for the count up to its end

    def publish(self, digit: int, count: Any, state: int) -> None:
        word = _scalar(self.words)(count) << 2 | (self.unwritten + state) % 4
        atomic_store(self.words, (block_idx(), digit), word, order="relaxed")

    def before(self, digit: int, earlier_tiles: int) -> Any:
        total, tile, first = _scalar(self.words)(0), block_idx() - 1, block_idx() - earlier_tiles
        while tile >= first:
            places = tuple((np.uint64(max(tile - back, first)), digit) for back in range(_REACH))
            for word in tuple(atomic_load(self.words, place, order="relaxed") for place in places):
                state = (word - self.unwritten) % 4
                if state == 0:
                    spin()
                    break
                total, tile = total + (word >> 2), tile - 1
                if state == 2 or tile < first:
                    return total
        return total


class Layout(NamedTuple):
    threads: int  # at least one for each digit
    items: int
    stages: Any  # for each column and then for the origins, a type, a count and an offset in shared memory
    shared_bytes: int


@kernel
def sweep(
    columns: Columns,
    digit: Digit,
    counts: Any,
    ledger: Ledger,
    layout: Const[Layout],
    only_count: Const[bool],
) -> None:
    """`counts` has each row's number of each digit. With `only_count`, tiles just publish their own."""
    size, thread, warps = layout.threads * layout.items, thread_idx(), layout.threads // warp_size()
    number, tile = divmod(block_idx(), ledger.tiles)
    row, present = columns.row(number), min(max(columns.length - tile * size, 1), size)
    tallies, shifts = shared_array((warps, DIGITS), np.uint32), shared_array(DIGITS, _scalar(counts))
    *stages, origins = (dynamic_shared(type_, count, offset) for type_, count, offset in layout.stages)
    key_stages, value_stages = stages[: digit.order.columns], stages[digit.order.columns :]
    mine = warp_idx() * warp_size() * layout.items + lane_idx()
    seats = tuple(mine + step * warp_size() for step in range(layout.items))
    # An empty seat repeats the last element, but with the greatest digit, so that it stays behind the others.
    places = tuple(tile * size + min(seat, present - 1) for seat in seats)
    keys = tuple(row.keys(digit.order, place) for place in places)
    for column, stage in enumerate(value_stages, len(key_stages)):
        row.fetch(column, tile * size, present, stage, layout.threads)
    async_commit()
    digits = tuple(
        digit.of(key) if seat < present else DIGITS - 1 for key, seat in zip(keys, seats, strict=True)
    )
    ranks = _rank_in_warp(digits, tallies[warp_idx()])
    barrier()

    count = overall = _scalar(counts)(0)
    if thread < DIGITS:
        count, overall = count + sum(tallies[warp, thread] for warp in range(warps)), counts[number, thread]
        ledger.publish(thread, count, 1)
    if only_count:
        return
    in_tile, in_row = block.scan((count, overall), _add_pairs, exclusive=True, init=(0, 0), valid=DIGITS)
    if thread < DIGITS:
        start = np.uint32(in_tile)
        for warp in unroll(range(warps)):
            tallies[warp, thread], start = start, start + tallies[warp, thread]
    barrier()

    # Keys move to their new seats. Values stay where they landed, and `origins` leads to them.
    targets = tuple(tallies[warp_idx(), each] + rank for each, rank in zip(digits, ranks, strict=True))
    for target, key, seat in zip(targets, keys, seats, strict=True):
        for stage, part in zip(key_stages, key, strict=True):
            stage[target] = part
        if value_stages:
            origins[target] = seat
    if thread < DIGITS:
        earlier = ledger.before(thread, tile)
        ledger.publish(thread, earlier + count, 2)
        shifts[thread] = in_row + earlier - in_tile
    async_wait()
    barrier()

    def send(seat: int) -> None:
        key = tuple(stage[seat] for stage in key_stages)
        position = int(shifts[digit.of(key)] + seat)
        for column, value in enumerate(key + tuple(stage[origins[seat]] for stage in value_stages)):
            row.write(column, position, value)

    if present == size:
        for step in unroll(range(layout.items)):
            send(step * layout.threads + thread)
    else:
        for seat in range(thread, present, layout.threads):
            send(seat)


def _rank_in_warp(digits: Any, tally: Any) -> Any:
    """How many of the warp's earlier elements have the same digit. `tally` ends with the number of each."""
    for at in unroll(range(0, DIGITS, warp_size())):
        tally[at + lane_idx()] = 0
    ranks: Any = ()
    for digit in digits:
        peers = match_any(np.uint8(digit))
        warp_barrier()
        rank = tally[digit] + popcount(peers & lanemask_lt())
        warp_barrier()
        if peers >> lane_idx() == 1:
            tally[digit] = rank + 1
        ranks += (rank,)
    return ranks


def _scalar(array: Any) -> Any:
    return typeof(zero_of(array.dtype))


def _add_pairs(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1]


@kernel
def sweep_serially(columns: Columns, digit: Digit, counts: Any) -> None:
    """A thread for each row."""
    row, starts, start = columns.row(global_idx()), local_array(DIGITS, np.uint64), 0
    for each in range(DIGITS):
        starts[each], start = start, start + int(counts[global_idx(), each])
    for position in range(columns.length):
        each = digit.of(row.keys(digit.order, position))
        row.move(position, int(starts[each]))
        starts[each] += 1
