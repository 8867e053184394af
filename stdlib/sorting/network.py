"""Sorts short rows, several to a block, with a bitonic network in shared memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from forgec.intrinsics import block_dim, block_idx, dynamic_shared, thread_idx, zero_of
from forgec.runtime.kernel import kernel
from forgec.stdlib import block
from forgec.stdlib.sorting.columns import Columns, Order
from forgec.types.composites import Const


@kernel
def sort_short_rows(
    columns: Columns, order: Order, rows: int, bits: int, seats: int, type_: Const[Any]
) -> None:
    """A row has `2**bits` of a block's seats. Each holds a key and its position, for stability."""
    board, width, length = dynamic_shared(type_, seats), 1 << bits, columns.length
    first = block_idx() * (seats >> bits)
    taken = min(seats, rows - first << bits)

    for seat in range(thread_idx(), taken, block_dim()):
        if (position := seat & width - 1) < length:
            words = order(*columns.row(first + (seat >> bits)).keys(order, position))
            board[seat] = _ticket((*words, np.uint16(position)), type_)
    for level in range(bits):
        for stage in range(level, -1, -1):
            block.meet()
            # A merge starts by folding its run in two, so every exchange puts the lesser first, and the
            # empty seats at a row's end can simply be left out.
            gap = np.uint32(1 << stage)
            flip, pair = 2 * gap - 1 if stage == level else gap, np.uint32(thread_idx())
            while pair < np.uint32(taken // 2):
                low = 2 * pair - (pair & gap - 1)
                if (high := low ^ flip) & np.uint32(width - 1) < np.uint32(length):
                    a, b = board[low], board[high]
                    if b < a:
                        board[low], board[high] = b, a
                pair += block_dim()
    block.meet()
    for seat in range(thread_idx(), taken, block_dim()):
        if (position := seat & width - 1) < length:
            origin = board[seat][-1] if isinstance(board[seat], tuple) else np.uint16(board[seat])
            columns.row(first + (seat >> bits)).move(int(origin), position)


def _ticket(words: Any, type_: Any) -> Any:
    """Words that fit one number compare faster as that."""
    if isinstance(zero_of(type_), tuple):
        return words
    ticket = np.uint64(0)
    for word in words:
        ticket = ticket << 8 * word.dtype.itemsize | word
    return ticket
