"""The ranges of keys that radix selection narrows, one histogram at a time.

An *item* is an element's key followed by its position, in 32-bit words, so no two are equal and ties keep
their order. The *window* is the run of ranks that is wanted. Each of its ends lies in a *bucket*, which is a
range of items. A step counts a bucket's items in equal bins, and the bin that holds the end replaces it.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import (
    atomic_add,
    block_dim,
    compile_time,
    is_constant,
    leading_zeros,
    shared_array,
    thread_idx,
    typeof,
    unroll,
)
from forgec.stdlib import block
from forgec.stdlib.planning.hints import DeviceArray, Words
from forgec.stdlib.sorting.keys import number_of, ordered_words
from forgec.types.scalars import Scalar

BITS = 11
BINS = 2**BITS


def as_item(key: Any, position: int, descending: bool) -> Words:
    words = ordered_words(key, descending)
    halves = ((word, shift) for word in words for shift in range(word.dtype.itemsize // 8 * 32, -1, -32))
    return *(np.uint32(word >> shift) for word, shift in halves), np.uint32(position)


def precedes(a: Words, b: Words) -> Any:
    """`a < b`, two words at a time and with no branch."""
    if len(a) == 1:
        return a[0] < b[0]
    left, right = (np.uint64(each[0]) << 32 | each[1] for each in (a, b))
    if len(a) == 2:
        return left < right
    return (left < right) | ((left == right) & precedes(a[2:], b[2:]))


def increment(counters: DeviceArray, at: Any, amount: Any = 1) -> Any:
    """Adds to a counter in shared memory, and gives its old value."""
    if is_constant(block_dim()):
        counters[at] += amount
        return counters[at] - amount
    return atomic_add(counters, at, amount, scope="block")


def clear(counts: DeviceArray) -> None:
    """The whole block zeroes the histograms of a window's two buckets."""
    for at in range(thread_idx(), counts.shape[1], block_dim()):
        counts[0, at] = counts[1, at] = 0


class Span(NamedTuple):
    """A range of items. With no floor, it starts at the least."""

    floor: Any
    ceiling: Any

    def place(self, item: Words) -> tuple[bool, bool]:
        """Whether an item comes before the span, and whether it comes after."""
        return self.floor is not None and precedes(item, self.floor), precedes(self.ceiling, item)

    def screen(self, key: Any, position: int, descending: bool) -> tuple[bool, bool]:
        """As `place`, but much cheaper for a number. It may say neither, as it does for NaNs and ties."""
        if not _is_ordered_number(typeof(key)):
            return self.place(as_item(key, position, descending))

        def bound(item: Words) -> Any:
            word = item[0] if len(item) == 2 else np.uint64(item[0]) << 32 | item[1]
            return number_of(word, typeof(key), descending)

        earlier, later = (operator.gt, operator.lt) if descending else (operator.lt, operator.gt)
        return self.floor is not None and earlier(key, bound(self.floor)), later(key, bound(self.ceiling))


@compile_time
def _is_ordered_number(type_: Any) -> bool:
    """float8 has too few NaNs for `number_of`."""
    return isinstance(type_, Scalar) and (type_.kind in "iu" or (type_.kind == "f" and type_.size > 1))


class Bins(NamedTuple):
    """They divide the first word that varies in a bucket."""

    word: Any
    start: Any
    shift: Any

    def of(self, item: Words) -> Any:
        return (item[self.word] - self.start) >> self.shift % 32


class Bucket(NamedTuple):
    floor: Any
    ceiling: Any
    below: Any  # how many of its items come before the one at the window's end
    above: Any  # and how many come after

    def holds(self, item: Words) -> bool:
        return not (precedes(item, self.floor) | precedes(self.ceiling, item))

    def bins(self) -> Bins:
        word = len(self.floor) - 1
        for at in unroll(range(len(self.floor) - 2, -1, -1)):
            word = at if self.floor[at] != self.ceiling[at] else word
        bits = 32 - leading_zeros(self.ceiling[word] - self.floor[word])
        return Bins(word, self.floor[word], np.uint32(max(bits - BITS, 0)))

    def narrowed(self, counts: DeviceArray, greatest: Words) -> Bucket:
        """The whole block finds the bin that holds the window's end. No word exceeds those of `greatest`."""
        found, share = shared_array(3, np.uint32), (BINS + block_dim() - 1) // block_dim()
        mine, total = range(thread_idx() * share, min((thread_idx() + 1) * share, BINS)), np.uint32(0)
        for at in mine:
            total += counts[at]
        before = np.uint32(0) if is_constant(block_dim()) else block.scan(total) - total
        if before <= self.below < before + total:
            for at in mine:
                if before <= self.below < before + counts[at]:
                    found[:] = np.uint32(at), self.below - before, before + counts[at] - 1 - self.below
                before += counts[at]
        block.sync()
        word, start, shift = self.bins()
        low = start + (found[0] << shift)
        high = low + min((np.uint32(1) << shift) - 1, self.ceiling[word] - low)
        floor = _spliced(self.floor, word, low, (np.uint32(0),) * len(greatest))
        return Bucket(floor, _spliced(self.ceiling, word, high, greatest), found[1], found[2])


def _spliced(item: Words, at: int, word: Any, rest: Words) -> Words:
    """`item` with another word in one place. If that changes it, `rest` gives the words that follow."""
    pairs, is_same = enumerate(zip(item, rest, strict=True)), item[at] == word
    return tuple(old if n < at or is_same else word if n == at else new for n, (old, new) in pairs)


class Window(NamedTuple):
    """The buckets of the first and the last item that are wanted."""

    first: Bucket
    last: Bucket

    def excess(self) -> Any:
        """How many items that are not wanted lie from the first's floor to the last's ceiling."""
        return self.first.below + self.last.above

    def add(self, item: Words, bins: tuple[Bins, Bins], counts: DeviceArray) -> None:
        """A bucket is no longer counted, or narrowed, once none of its items lies outside the window."""
        if self.first.below and self.first.holds(item):
            increment(counts[0], bins[0].of(item))
        if self.last.above and self.last.holds(item):
            increment(counts[1], bins[1].of(item))

    def bins(self) -> tuple[Bins, Bins]:
        return self.first.bins(), self.last.bins()

    def narrowed(self, counts: DeviceArray, greatest: Words) -> Window:
        first = self.first.narrowed(counts[0], greatest) if self.first.below else self.first
        return Window(first, self.last.narrowed(counts[1], greatest) if self.last.above else self.last)


def window_among(floor: Words, ceiling: Words, total: int, first: int, last: int) -> Window:
    """For the ranks from `first` to `last`, among the `total` items from `floor` to `ceiling`."""
    return Window(*(Bucket(floor, ceiling, np.uint32(at), np.uint32(total - 1 - at)) for at in (first, last)))
