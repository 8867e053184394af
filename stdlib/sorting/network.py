"""Sorts short rows, several to a block, with a bitonic network in shared memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from forgec.intrinsics import block_dim, block_idx, dynamic_shared, thread_idx
from forgec.runtime.kernel import kernel
from forgec.stdlib import block
from forgec.stdlib.sorting.columns import Columns, Order
from forgec.types.composites import Const


@kernel
def sort_short_rows(
    columns: Columns, order: Order, rows: int, bits: int, seats: int, type_: Const[Any]
) -> None:
    """A row has `2**bits` of a block's seats. Each holds a key and its position, which keeps the sort stable."""
    board, width, length = dynamic_shared(type_, seats), 1 << bits, columns.length
    first = block_idx() * (seats >> bits)
    taken = min(seats, rows - first << bits)

    for seat in range(thread_idx(), taken, block_dim()):
        if (position := seat & width - 1) < length:
            board[seat] = order(*columns.row(first + (seat >> bits)).keys(order, position)), position
    for level in range(bits):
        for stage in range(level, -1, -1):
            block.meet()
            # A merge starts by folding its run in two, so every exchange puts the lesser first, and the
            # empty seats at a row's end can simply be left out.
            gap = np.uint32(1 << stage)
            flip, pair = 2 * gap - 1 if stage == level else gap, np.uint32(thread_idx())
            while pair < taken // 2:
                low = 2 * pair - (pair & gap - 1)
                if (high := low ^ flip) & width - 1 < length:
                    a, b = board[low], board[high]
                    board[low], board[high] = (b, a) if b < a else (a, b)
                pair += block_dim()
    block.meet()
    for seat in range(thread_idx(), taken, block_dim()):
        if (position := seat & width - 1) < length:
            columns.row(first + (seat >> bits)).move(int(board[seat][1]), position)
