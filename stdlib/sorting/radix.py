"""One pass of the onesweep radix sort (Adinets and Merrill, 2022), which orders rows by one byte of the key.

The digit histograms of all passes are computed beforehand. A block ranks its tile's keys, and sorts them by
digit in shared memory. A decoupled look-back for each digit gives the offsets to which it scatters them.

Narrow keys wait in registers while they are ranked. Wide ones would leave room for only a small tile, so they
stay in shared memory as values do, and only their digits and origins are sorted there.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import (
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
    thread_idx,
    typeof,
    unroll,
    warp_barrier,
    warp_idx,
    warp_size,
    zero_of,
)
from forgec.intrinsics.reports import spin_within_launch
from forgec.runtime.kernel import kernel
from forgec.stdlib import block
from forgec.stdlib.planning.hints import DeviceArray, Fragment
from forgec.stdlib.sorting.columns import Columns, Row
from forgec.stdlib.sorting.digits import BITS, DIGITS, Digit, Pass
from forgec.types.composites import Const

# How many earlier tiles' descriptors a thread loads at once during the look-back.
_LOOK_BACK_LOADS = 4


class DigitTileState(NamedTuple):
    """The look-back's tile state: for each tile and digit, one word with a count above two status bits.

    The status codes advance by two in each pass, so the previous pass's prefixes read as unwritten, and no
    kernel has to clear the words between passes.
    """

    words: Any
    unwritten: int  # the status code; plus 1 marks the tile's aggregate, and plus 2 its inclusive prefix
    waits: Const[bool]  # if not, an earlier launch has published every aggregate

    def publish(self, digit: int, count: Any, state: int) -> None:
        word = _scalar(self.words)(count) << 2 | (self.unwritten + state) % 4
        atomic_store(self.words, (block_idx(), digit), word, order="relaxed")

    def before(self, digit: int, earlier_tiles: int) -> Any:
        total, tile, first = _scalar(self.words)(0), block_idx() - 1, block_idx() - earlier_tiles
        while tile >= first:
            places = tuple((np.uint64(max(tile - back, first)), digit) for back in range(_LOOK_BACK_LOADS))
            for word in tuple(atomic_load(self.words, place, order="relaxed") for place in places):
                state = (word - self.unwritten) % 4
                if self.waits and state == 0:
                    spin_within_launch()
                    break
                total, tile = total + (word >> 2), tile - 1
                if state == 2 or tile < first:
                    return total
        return total


class OnesweepPolicy(NamedTuple):
    threads: int  # at least one for each digit
    items: int
    stages: Any  # for each column and then for the origins, a type, a count and an offset in shared memory
    shared_bytes: int
    holds_keys: bool  # whether threads keep their keys in registers
    waits: bool  # whether a block may wait for an earlier one


@kernel
def onesweep(
    columns: Columns,
    radix_pass: Pass,
    counts: DeviceArray,
    tile_words: DeviceArray,
    tiles: int,
    policy: Const[OnesweepPolicy],
    only_count: Const[bool],
) -> None:
    """`counts` has each row's histograms. With `only_count`, tiles just publish their aggregates."""
    size, thread, warps = policy.threads * policy.items, thread_idx(), policy.threads // warp_size()
    number, tile = divmod(block_idx(), tiles)
    is_taken, digit, parity = radix_pass.look_up(number)
    if not is_taken:
        return
    tile_state = DigitTileState(tile_words, 2 * parity, policy.waits)
    row, present = columns.row(number), min(max(columns.length - tile * size, 1), size)
    histograms, shifts = shared_array((warps, DIGITS), np.uint32), shared_array(DIGITS, _scalar(counts))
    *stages, origins = (dynamic_shared(type_, count, offset) for type_, count, offset in policy.stages)
    held = digit.order.columns if policy.holds_keys else 0
    held_stages, fetched_stages = stages[:held], stages[held:]
    mine = warp_idx() * warp_size() * policy.items + lane_idx()
    slots = tuple(mine + step * warp_size() for step in range(policy.items))
    # A slot past the end repeats the last key with the greatest digit, so that it ranks last.
    if policy.holds_keys:
        keys = tuple(row.keys(digit.order, tile * size + min(slot, present - 1)) for slot in slots)
    for column, stage in enumerate(fetched_stages, held):
        row.fetch(column, tile * size, present, stage, policy.threads)
    async_commit()
    if policy.holds_keys:
        digits = tuple(
            _last_unless(slot < present, digit.of(key)) for key, slot in zip(keys, slots, strict=True)
        )
    else:
        digits = _staged_digits(row, digit, stages[: digit.order.columns], tile * size, present, mine, policy)
    digit_bits = 0 if policy.holds_keys else BITS
    ranks = _rank_in_warp(digits, histograms[warp_idx()], digit_bits)
    barrier()

    count = overall = _scalar(counts)(0)
    if thread < DIGITS:
        count, overall = (
            count + sum(histograms[warp, thread] >> digit_bits for warp in range(warps)),
            counts[number, digit.bin(thread)],
        )
        tile_state.publish(thread, count, 1)
    if only_count:
        return
    in_tile, in_row = block.scan((count, overall), _add_pairs, exclusive=True, init=(0, 0), valid=DIGITS)
    if thread < DIGITS:
        start = np.uint32(in_tile)
        for warp in unroll(range(warps)):
            histograms[warp, thread], start = start, start + (histograms[warp, thread] >> digit_bits)
    barrier()

    # Held keys move to their ranked slots. All else stays in place, and `origins` maps a ranked slot to it.
    if digit_bits:
        digits, ranks = tuple(each % DIGITS for each in ranks), tuple(each >> BITS for each in ranks)
    targets = tuple(histograms[warp_idx(), each] + rank for each, rank in zip(digits, ranks, strict=True))
    for step, target in enumerate(targets):
        if policy.holds_keys:
            for stage, part in zip(held_stages, keys[step], strict=True):
                stage[target] = part
            if fetched_stages:
                origins[target] = slots[step]
        else:
            # The slot above its digit. Working it out from `mine` keeps `slots` out of the registers.
            origins[target] = np.uint32(mine * DIGITS) + digits[step] + step * warp_size() * DIGITS
    if thread < DIGITS:
        earlier = tile_state.before(thread, tile)
        tile_state.publish(thread, earlier + count, 2)
        shifts[thread] = in_row + earlier - in_tile
    async_wait()
    barrier()

    def scatter(slot: int) -> None:
        key = tuple(stage[slot] for stage in held_stages)
        origin = origins[slot] if fetched_stages else 0
        origin, each = (origin, digit.of(key)) if policy.holds_keys else divmod(origin, DIGITS)
        position = int(shifts[each] + slot)
        for column, value in enumerate(key + tuple(stage[origin] for stage in fetched_stages)):
            row.write(column, position, value)

    if present == size:
        for step in unroll(range(policy.items)):
            scatter(step * policy.threads + thread)
    else:
        for slot in range(thread, present, policy.threads):
            scatter(slot)


def _staged_digits(
    row: Row,
    digit: Digit,
    stages: Sequence[DeviceArray],
    start: int,
    present: int,
    first_slot: int,
    policy: OnesweepPolicy,
) -> Fragment:
    """Waits for the keys to reach shared memory, and gives the digits in this thread's slots."""
    for slot in range(present + thread_idx(), policy.threads * policy.items, policy.threads):
        for stage, part in zip(stages, row.keys(digit.order, start + present - 1), strict=True):
            stage[slot] = part
    async_wait()
    barrier()
    left = np.int32(present - first_slot)
    return tuple(
        _last_unless(offset < left, digit.of(tuple(stage[first_slot + offset] for stage in stages)))
        for offset in range(0, policy.items * warp_size(), warp_size())
    )


def _last_unless(is_present: bool | np.bool_, digit: Any) -> Any:
    """Gives a slot past the end the greatest digit, without a branch, so that the loads of keys overlap."""
    return digit | np.uint32(0 if is_present else DIGITS - 1)


def _rank_in_warp(digits: Fragment, histogram: DeviceArray, digit_bits: int) -> Any:
    """Ranks keys by `match_any`, like CUB's BlockRadixRankMatch.

    A key's rank counts the warp's earlier keys with the same digit. `histogram` ends with each digit's count.
    With `digit_bits`, ranks and counts have their digit in that many low bits, which saves registers.
    """
    for at in unroll(range(0, DIGITS, warp_size())):
        histogram[at + lane_idx()] = at + lane_idx() if digit_bits else 0
    ranks: Any = ()
    for digit in digits:
        peers = match_any(np.uint8(digit))
        warp_barrier()
        rank = histogram[digit] + (popcount(peers & lanemask_lt()) << digit_bits)
        warp_barrier()
        if peers >> lane_idx() == 1:
            histogram[digit] = rank + (1 << digit_bits)
        ranks += (rank,)
    return ranks


def _scalar(array: DeviceArray) -> Any:
    return typeof(zero_of(array.dtype))


def _add_pairs(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1]


@kernel
def counting_sort(columns: Columns, radix_pass: Pass, counts: DeviceArray) -> None:
    """One radix pass as a serial counting sort, with a thread for each row."""
    is_taken, digit, _ = radix_pass.look_up(global_idx())
    if not is_taken:
        return
    row, starts, start = columns.row(global_idx()), local_array(DIGITS, np.uint64), 0
    for value in range(DIGITS):
        starts[value], start = start, start + int(counts[global_idx(), digit.bin(value)])
    for position in range(columns.length):
        each = digit.of(row.keys(digit.order, position))
        row.move(position, int(starts[each]))
        starts[each] += 1
