"""The kernels of `top_k`: one that takes every step of a selection, and some that take one each."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import atomic_add, block_dim, block_idx, shared_array, thread_idx
from forgec.runtime.kernel import kernel
from forgec.stdlib import block
from forgec.stdlib.planning.hints import Words
from forgec.stdlib.sorting.selecting import COUNTS, UNBUFFERED, Selection
from forgec.stdlib.sorting.windows import Bucket, Window, clear, increment, precedes
from forgec.types.composites import Const


@kernel
def select_in_block(selection: Selection, room: Const[int]) -> None:
    """Takes all the steps in one launch, with a block for each row.

    With `room`, it stops when that many items are left, and delivers the wanted ones in order. Without, they
    come in no order.
    """
    counts, taken = shared_array(COUNTS, np.uint32), shared_array(1, np.uint32)
    window, buffered, is_guess = selection.guess(counts), UNBUFFERED, True
    while is_guess or window.excess() > max(room - selection.wanted, 0):
        buffered = selection.tally(window, buffered, counts)
        (window, buffered), is_guess = selection.advance(window, is_guess, buffered, counts), False
    if thread_idx() == 0:
        taken[0] = 0
    block.sync()
    words = len(window.last.floor)
    left = counts.reshape(-1)[: room * words].reshape(room, words) if room else None

    def take(item: Words) -> None:
        slot = increment(taken, 0)
        if left is None:
            selection.deliver(item, int(slot))
        else:
            left[slot] = item

    selection.visit(window, buffered, take)
    if left is not None:
        block.sync()
        for slot in range(thread_idx(), taken[0], block_dim()):
            item, rank = tuple(left[slot, at] for at in range(words)), np.uint32(0)
            for other in range(taken[0]):
                rank += np.uint32(precedes(tuple(left[other, at] for at in range(words)), item))
            if rank - window.first.below < selection.wanted:
                selection.deliver(item, int(rank - window.first.below))


class Progress(NamedTuple):
    """What passes between launches when a row has several blocks. No block waits for another."""

    windows: Any  # for each row, step and bucket, its words and then its two counts
    counts: Any  # for each row and step
    buffered: Any  # for each block
    taken: Any  # for each row

    def begin(self, row: int, step: int, window: Window) -> None:
        if thread_idx() == 0:
            for end, bucket in enumerate(window):
                self.windows[row, step, end] = *bucket.floor, *bucket.ceiling, bucket.below, bucket.above

    def resume(self, selection: Selection, step: int) -> Any:
        """A step's window, and what this block has buffered. Every block works it out from the last step."""
        row, n = block_idx() // selection.blocks, len(selection.key_bits) + 1
        saved = self.windows[row, max(step - 1, 0)]
        words = tuple(tuple(saved[end, at] for at in range(2 * n + 2)) for end in range(2))
        window = Window(*(Bucket(each[:n], each[n : 2 * n], each[-2], each[-1]) for each in words))
        if step == 0:
            return window, UNBUFFERED
        return selection.advance(window, step == 1, self.buffered[block_idx()], self.counts[row, step - 1])


@kernel
def guess_windows(selection: Selection, progress: Progress) -> None:
    """With a block for each row."""
    progress.begin(block_idx(), 0, selection.guess(shared_array(COUNTS, np.uint32)))
    clear(progress.counts[block_idx(), 0])
    if thread_idx() == 0:
        progress.taken[block_idx()] = 0


@kernel
def count_items(selection: Selection, progress: Progress, step: int) -> None:
    (row, part), counts = divmod(block_idx(), selection.blocks), shared_array(COUNTS, np.uint32)
    window, buffered = progress.resume(selection, step)
    if part == 0 and step > 0:
        progress.begin(row, step, window)
    if window.excess():
        if part == 0 and step + 1 < progress.counts.shape[1]:
            clear(progress.counts[row, step + 1])
        buffered = selection.tally(window, buffered, counts)
        for end in range(2):
            for at in range(thread_idx(), COUNTS[1], block_dim()):
                if counts[end, at]:
                    atomic_add(progress.counts, (row, step, end, at), counts[end, at])
    block.sync()
    if thread_idx() == 0:
        progress.buffered[block_idx()] = buffered


@kernel
def gather_items(selection: Selection, progress: Progress) -> None:
    """Delivers the elements in no order, to the slots that the row's counter hands out."""
    row, (window, buffered) = (
        block_idx() // selection.blocks,
        progress.resume(selection, progress.counts.shape[1]),
    )
    selection.visit(
        window, buffered, lambda item: selection.deliver(item, int(atomic_add(progress.taken, row, 1)))
    )
