"""A hash set of numbers, with linear probing. It tells them apart by their bits.

An empty slot holds 0. So the number 0 has the first slot to itself, which holds 1 once it has been seen.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import (
    atomic_cas,
    atomic_load,
    atomic_store,
    bitcast,
    block_dim,
    compile_time,
    global_dim,
    global_idx,
    shared_array,
    thread_idx,
    typeof,
)
from forgec.runtime.kernel import kernel
from forgec.stdlib import block
from forgec.stdlib.planning.hints import DeviceArray
from forgec.stdlib.planning.operands import Input
from forgec.types.composites import Const
from forgec.types.scalars import sized

# A run of full slots this long means that over half are full, and the set gives up.
_MOST_PROBES = 96
# After this many, a thread checks whether another has given up.
_USUAL_PROBES = 8
_CACHED = 2048


def word_of(number: Any) -> Any:
    """Its bits, in 32 or 64."""
    exact, word = _unsigned(typeof(number))
    return word(number if isinstance(number, bool | np.bool_) else bitcast(number, exact))


@compile_time
def _unsigned(type_: Any) -> Any:
    return sized("u", type_.size).cls, sized("u", max(type_.size, 4)).cls


def _hash(word: Any) -> Any:
    mixed = np.uint32(word) + np.uint32(np.uint64(word) >> 32) * np.uint32(0x9E3779B9)
    mixed = (mixed ^ mixed >> 16) * np.uint32(0x85EBCA6B)
    mixed = (mixed ^ mixed >> 13) * np.uint32(0xC2B2AE35)
    return mixed ^ mixed >> 16


class HashSet(NamedTuple):
    slots: Any  # one more than a power of two

    def slot(self, word: Any, probe: int) -> Any:
        return (_hash(word) + np.uint32(probe) & np.uint32(len(self.slots) - 2)) + 1

    def read(self, word: Any, probe: int) -> Any:
        return atomic_load(self.slots, self.slot(word, probe), order="relaxed")

    def find(self, number: Any) -> Any:
        """The slot of a number that is in the set."""
        word, probe = word_of(number), 0
        while word and self.slots[self.slot(word, probe)] != word:
            probe += 1
        return self.slot(word, probe) if word else np.uint32(0)

    def add(self, word: Any, first: Any, failed: DeviceArray) -> bool:
        """`first` is what its first slot has been seen to hold. Gives False if the set has given up."""
        held = first
        for probe in range(_MOST_PROBES):
            if held == 0:
                held = atomic_cas(self.slots, self.slot(word, probe), 0, word)
            if held in (0, word):
                return True
            if probe == _USUAL_PROBES and atomic_load(failed, (), order="relaxed"):
                break
            held = self.read(word, probe + 1)
        return False


@kernel
def add_all(
    x: Input, length: int, members: HashSet, failed: DeviceArray, width: Const[int], takes_nan: Const[bool]
) -> None:
    """Sets `failed` if the numbers are too many, or without `takes_nan`, if one is NaN.

    A block remembers some of what it has added. Otherwise every block would queue for a common number's slot.
    """
    cache, has_zero = shared_array(_CACHED, members.slots.dtype), shared_array((), np.uint32)
    for at in range(thread_idx(), _CACHED, block_dim()):
        cache[at] = 0
    if thread_idx() == 0:
        has_zero[()] = 0
    block.sync()

    def look_up(word: Any) -> Any:
        if word == 0 or atomic_load(cache, _hash(word) % _CACHED, order="relaxed", scope="block") == word:
            return word
        return members.read(word, 0)

    def add(start: int, count: int) -> bool:
        numbers = x.load((start,), (count,))
        words = tuple(word_of(number) for number in numbers)
        firsts = tuple(look_up(word) for word in words)
        atomic_store(cache, _hash(words[0]) % _CACHED, words[0], order="relaxed", scope="block")
        if min(words) == 0:
            atomic_store(has_zero, (), 1, order="relaxed", scope="block")
        is_added = takes_nan or all(number == number for number in numbers)
        for word, first in zip(words, firsts, strict=True):
            if first != word and is_added:
                is_added = members.add(word, first, failed)
        return is_added

    whole = length - length % width
    vectors, rest = range(global_idx() * width, whole, global_dim() * width), whole + global_idx()
    if not (all(add(at, width) for at in vectors) and (rest >= length or add(rest, 1))):
        atomic_store(failed, (), 1, order="relaxed")
    block.sync()
    if thread_idx() == 0 and has_zero[()]:
        atomic_store(members.slots, 0, 1, order="relaxed")
