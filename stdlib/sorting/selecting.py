"""Finds the elements of a row whose ranks lie in a window, nearly always with one read of the row.

A sample gives a range of items that should hold the window, as in Floyd and Rivest's selection (1975). One
sweep of the row counts what precedes that range, and each block copies what lies in it to its own buffer.
Radix selection (`windows.py`) then narrows the range, and reads only the buffers.

The result never depends on the sample. If the counts show that the range missed, radix selection starts again
from the whole row. A block whose buffer overflows sweeps its part of the row at each step, until it fits.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import (
    block_dim,
    block_idx,
    mul_hi,
    popcount,
    thread_idx,
    trailing_zeros,
    unroll,
)
from forgec.stdlib import block
from forgec.stdlib.planning.hints import DeviceArray, Function, Words
from forgec.stdlib.planning.operands import Index, Input, line
from forgec.stdlib.sorting.columns import Columns, Order
from forgec.stdlib.sorting.windows import (
    BINS,
    Span,
    Window,
    as_item,
    clear,
    increment,
    window_among,
)
from forgec.types.composites import Const

# Two histograms. After their bins come the number of items before the window's range, and the number in it.
COUNTS = 2, BINS + 1
_BEFORE, _INSIDE = (0, BINS), (1, BINS)
UNBUFFERED = -1
# A rank in the sample is moved outwards by so many standard deviations, and so many places. About one row in
# a million then misses.
_DEVIATIONS, _PLACES = 4.5, 3
_SAMPLE_LOADS = 4


class Selection(NamedTuple):
    columns: Columns
    chosen: Columns  # its destinations take the elements in the window
    order: Order
    skipped: Any  # None for 0, which saves the sweep a comparison
    wanted: Any
    stride: Any  # the sample has one element from each run of this many
    blocks: Any  # for each row
    buffers: Any  # for each block and word, a row of items
    key_bits: Const[Index]  # in each word of an item but the last
    width: Const[int]  # of a vector
    loads: Const[int]

    def guess(self, counts: DeviceArray) -> Window:
        """The whole block finds a range that should hold the window. Its ranks there are not known yet."""
        size, (first, last) = self.columns.length // self.stride, self._ranks()
        first = 0 if self.skipped is None else max(_in_sample(first, self.stride, size, -1), 0)
        last = min(_in_sample(last + 1, self.stride, size, 1), size - 1)
        window = window_among(*self._extremes(), size, first, last)
        while window.excess() > (last - first) // 2:
            block.sync()
            clear(counts)
            block.sync()
            self._count_sample(window, size, counts)
            block.sync()
            window = window.narrowed(counts, self._extremes()[1])
        # With an item outside each end, both buckets are counted.
        return window_among(window.first.floor, window.last.ceiling, 3, int(self.skipped is not None), 1)

    def tally(self, window: Window, buffered: int, counts: DeviceArray) -> int:
        """Counts this block's items. Gives how many its buffer now holds."""
        bins, buffer = window.bins(), self.buffers[block_idx()]

        def count(item: Words) -> None:
            window.add(item, bins, counts)
            if buffered == UNBUFFERED and (slot := increment(counts, _INSIDE)) < buffer.shape[1]:
                for at, word in enumerate(item):
                    buffer[at, slot] = word

        block.sync()
        clear(counts)
        block.sync()
        if before := self.visit(window, buffered, count):
            increment(counts, _BEFORE, before)
        block.sync()
        fits = buffered == UNBUFFERED and counts[_INSIDE] <= buffer.shape[1]
        return int(counts[_INSIDE]) if fits else buffered

    def advance(self, window: Window, is_guess: bool, buffered: int, counts: DeviceArray) -> Any:
        """From the whole row's counts, the next window, and how many buffered items serve it."""
        if is_guess:
            (first, last), before, inside = self._ranks(), int(counts[_BEFORE]), int(counts[_INSIDE])
            if first < before or last >= before + inside:
                return window_among(*self._extremes(), self.columns.length, first, last), UNBUFFERED
            window = window_among(*window.first[:2], inside, first - before, last - before)
        if self.skipped is None:
            window = Window(window.first._replace(below=np.uint32(0)), window.last)
        return window.narrowed(counts, self._extremes()[1]), buffered

    def visit(self, window: Window, buffered: int, work: Function) -> Any:
        """Calls `work` on this block's items in the window's range.

        If that takes a sweep, it gives how many of this thread's items precede the range.
        """
        span = Span(None if self.skipped is None else window.first.floor, window.last.ceiling)

        def sift(item: Words) -> Any:
            is_before, is_after = span.place(item)
            if not (is_before | is_after):
                work(item)
            return np.uint32(is_before)

        if buffered == UNBUFFERED:
            return self._sweep(span, sift)
        buffer = self.buffers[block_idx()]
        for slot in range(thread_idx(), buffered, block_dim()):
            sift(tuple(buffer[at, slot] for at in range(len(span.ceiling))))
        return np.uint32(0)

    def deliver(self, item: Words, slot: int) -> None:
        number = block_idx() // self.blocks
        for column, _ in enumerate(self.columns.sources):
            self.chosen.row(number).write(column, slot, self.columns.row(number).read(column, int(item[-1])))

    def _sweep(self, span: Span, sift: Function) -> Any:
        """The row's blocks take its tiles in turn, so that a sorted row fills their buffers evenly."""
        part, length, width = block_idx() % self.blocks, self.columns.length, self.width
        whole, gap, before = length - length % width, block_dim() * width, np.uint32(0)
        offsets, tile = tuple(load * gap for load in range(self.loads)), self.loads * gap
        first, step = part * tile + thread_idx() * width, self.blocks * tile

        def fetch(start: int) -> Any:
            return tuple(self._keys(min(start + offset, whole - width), width) for offset in offsets)

        vectors = fetch(first)
        for start in range(first, whole, step):
            earlier = later = present = np.uint32(0)
            for load in unroll(range(self.loads)):
                origin = start + offsets[load]
                present |= np.uint32((2**width - 1) << load * width if origin < whole else 0)
                for at, key in enumerate(vectors[load]):
                    is_before, is_after = span.screen(key, origin + at, self.order.descending)
                    earlier |= np.uint32(is_before) << load * width + at
                    later |= np.uint32(is_after) << load * width + at
            before, marks = before + np.uint32(popcount(earlier & present)), present & ~(earlier | later)
            # While the next tile is on its way, the few keys that may be in the span are read again.
            vectors = fetch(start + step)
            while marks:
                vector, offset = divmod(trailing_zeros(marks), width)
                before += sift(self._item(start + vector * gap + offset))
                marks &= marks - 1
        for position in range(whole + part * block_dim() + thread_idx(), length, self.blocks * block_dim()):
            before += sift(self._item(position))
        return before

    def _count_sample(self, window: Window, size: int, counts: DeviceArray) -> None:
        bins = window.bins()
        for first in range(thread_idx(), size, _SAMPLE_LOADS * block_dim()):
            runs = tuple(first + load * block_dim() for load in range(_SAMPLE_LOADS))
            items = tuple(self._item(_sampled(min(run, size - 1), self.stride)) for run in runs)
            for run, item in zip(runs, items, strict=True):
                if run < size:
                    window.add(item, bins, counts)

    def _keys(self, start: int, width: int) -> Any:
        row = self.columns.row(block_idx() // self.blocks)
        keys = Input(row.sources[: self.order.columns], self.order.key)
        return keys.load((*row.index, start), line(len(row.index) + 1, width))

    def _item(self, position: int) -> Words:
        return as_item(self._keys(position, 1)[0], position, self.order.descending)

    def _ranks(self) -> tuple[int, int]:
        first = 0 if self.skipped is None else self.skipped
        return first, first + self.wanted - 1

    def _extremes(self) -> tuple[Words, Words]:
        greatest = (*(np.uint32(2**bits - 1) for bits in self.key_bits), np.uint32(self.columns.length - 1))
        return (np.uint32(0),) * len(greatest), greatest


def _in_sample(rank: int, stride: int, size: int, direction: int) -> int:
    """A rank in the sample that is very likely beyond this rank in the row. Their relation is binomial."""
    mean: Any = np.float32(rank) / np.float32(stride)
    deviation = math.sqrt(max(mean * (1 - mean / np.float32(size)), 0))
    return int(mean + direction * (_DEVIATIONS * deviation + _PLACES))


def _sampled(run: int, stride: int) -> int:
    """A position in a run. A hash chooses it, so that no period in the data can line up with the sample."""
    mixed = np.uint32(run) * np.uint32(0x9E3779B9)
    return run * stride + int(mul_hi((mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B), np.uint32(stride)))
