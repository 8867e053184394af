"""Sorts short rows, several to a block, with a bitonic network.

A row has `2**bits` seats on a board in shared memory. Each holds a *ticket*: a key and, for stability, its
position. A thread takes a *hand* of `2**reach` tickets into registers, so one trip to the board serves
`reach` stages of the network.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import (
    assume,
    block_dim,
    block_idx,
    dynamic_shared,
    local_array,
    thread_idx,
    unroll,
    zero_of,
)
from forgec.runtime.kernel import kernel
from forgec.stdlib import block
from forgec.stdlib.sorting.columns import Columns, Order
from forgec.types.composites import Const

_POSITION_BITS = 16


class Seating(NamedTuple):
    ticket: Const[Any]  # its type
    reach: Const[int]
    bits: Any
    seats: Any  # in a block


def spaced(seat: Any) -> Any:
    """Where a seat is on the board. Gaps put the seats that neighbouring threads take in different banks."""
    return seat + (seat >> 4)


@kernel
def sort_short_rows(columns: Columns, order: Order, rows: int, seating: Seating) -> None:
    type_, reach, bits, seats = seating
    assume(0 <= bits <= _POSITION_BITS)
    board, size = dynamic_shared(type_, spaced(seats)), 1 << reach
    first, hands = block_idx() * (seats >> bits), range(thread_idx(), seats >> reach, block_dim())
    taken = np.uint32(min(rows - first, seats >> bits))
    length, last = np.uint32(columns.length), np.uint32((1 << bits) - 1)

    def dealt(hand: int, step: int) -> Any:
        """A cell of the board, its row and its position. Neighbouring threads get neighbouring elements."""
        seat = np.uint32(step * (seats >> reach) + hand)
        return spaced(seat), seat >> bits, seat & last

    def trip(shift: int, mirror: int, work: Any, *args: int) -> None:
        """A hand's seats are `2**shift` apart. Those of its upper half have the bits of `mirror` flipped."""
        block.meet()
        held, gap = local_array(size, type_), np.uint32(1 << shift)
        for hand in hands:
            below = np.uint32(hand) & gap - 1
            lowest = np.uint32(hand) - below << reach | below
            # Every exchange puts the lesser first, so the empty seats at a row's end stay as they are.
            if lowest & last < length:
                starts = spaced(lowest), spaced(lowest ^ np.uint32(mirror))
                cells = tuple(starts[2 * at // size] + spaced(at * gap) for at in range(size))
                for at, cell in enumerate(cells):
                    held[at] = board[cell]
                work(held, *args)
                for at, cell in enumerate(cells):
                    board[cell] = held[at]

    for hand in hands:
        for step in range(size):
            cell, row, position = dealt(hand, step)
            # An empty seat reads a real element too, so that no branch keeps the loads apart.
            keys = columns.row(first + int(min(row, taken - 1))).keys(order, int(min(position, length - 1)))
            words = (*order(*keys), np.uint16(position))
            board[cell] = _ticket(tuple(word if position < length else word | ~word for word in words), type_)
    trip(0, 0, _sort, reach, bits)
    for level in range(reach, bits):
        shift = level + 1 - reach
        trip(shift, (1 << shift) - 1, _merge, reach)
        while shift:
            stages = min(shift, reach)
            shift -= stages
            trip(shift, 0, _settle, reach, stages)
    block.meet()
    for hand in hands:
        for step in range(size):
            cell, row, position = dealt(hand, step)
            if row < taken and position < length:
                origin = board[cell][-1] if isinstance(board[cell], tuple) else np.uint16(board[cell])
                columns.row(first + int(row)).move(int(origin), int(position))


def _sort(held: Any, reach: int, bits: int) -> None:
    """Sorts a hand, or each of the rows in it."""
    for level in unroll(range(1, reach + 1)):
        if level <= bits:
            _merge(held, level)


def _merge(held: Any, level: int) -> None:
    """Merges sorted runs into runs of `2**level`, starting by folding each of those in two."""
    _exchange(held, (1 << level) - 1)
    _settle(held, level - 1, level - 1)


def _settle(held: Any, reach: int, stages: int) -> None:
    """The last `stages` of a merge, which are at most `reach`."""
    for stage in unroll(range(reach - 1, -1, -1)):
        if stage < stages:
            _exchange(held, 1 << stage)


def _exchange(held: Any, flip: int) -> None:
    for low in unroll(range(len(held))):
        if low < low ^ flip:
            held[low], held[low ^ flip] = _in_order(held[low], held[low ^ flip])


def _in_order(a: Any, b: Any) -> Any:
    if isinstance(a, tuple):
        return (b, a) if b < a else (a, b)
    # `max` would compare them again.
    return min(a, b), a ^ b ^ min(a, b)


def _ticket(words: Any, type_: Any) -> Any:
    """Words that fit one number compare faster as that."""
    if isinstance(zero_of(type_), tuple):
        return words
    ticket = np.uint64(0)
    for word in words:
        ticket = ticket << 8 * word.dtype.itemsize | word
    return ticket
