"""Tiles in shared memory: where threads exchange elements, and where tensor cores find their operands."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from forgec.frontend.lowlevel import array_at, reinterpret
from forgec.frontend.macros import NONE, AbstractValue, Builder, Static, macro, number_type, type_of
from forgec.intrinsics import barrier, compile_time, shuffle_xor, thread_idx, typeof, vload, vstore
from forgec.ir.values import AddressSpace, Buffer
from forgec.stdlib.planning.hints import Fragment
from forgec.stdlib.tile import layouts
from forgec.stdlib.tile.layouts import Layout, Step
from forgec.types.arrays import alignment_of
from forgec.types.composites import Const, round_up

LINE_BYTES = 128
_CHUNK_BYTES = 16


class Staged(NamedTuple):
    """A tile in a shared array, laid out as TMA and `wgmma` have it.

    Its lines are rows, or with `transposed` columns. They are cut into panels of up to 128 bytes, and the
    16-byte chunks of a panel's lines are swizzled, so that a column of them spreads over the banks.
    """

    memory: Any
    start: Any
    shape: Const[Step]  # its lines, and their length
    transposed: Const[bool]

    @property
    def T(self) -> Staged:
        return Staged(self.memory, self.start, self.shape, not self.transposed)

    def locator(self, corner: Step) -> Any:
        """A function from a constant step to the index at that step from `corner`, whose bits it lacks."""
        size = self.memory.itemsize
        first = swizzled(corner[::-1] if self.transposed else corner, self.shape, size)

        def index(step: Step) -> int:
            low, high = _split(step[::-1] if self.transposed else step, self.shape, size)
            return self.start + (first ^ low) + high

        return index

    def read(self, layout: Layout) -> Fragment:
        index, run = self.locator(layouts.origin(layout)), self._run(layout)
        if run == 1:
            return tuple(self.memory[index(step)] for step in layouts.offsets(layout))
        runs = tuple(vload(self.memory, index(at), run, aligned=True) for at in layouts.offsets(layout, run))
        return joined(runs)

    def write(self, values: Fragment, layout: Layout) -> None:
        index, run = self.locator(layouts.origin(layout)), self._run(layout)
        if layouts.is_owner(layout):
            for at, step in enumerate(layouts.offsets(layout, run)):
                if run == 1:
                    self.memory[index(step)] = values[at]
                else:
                    vstore(self.memory, index(step), values[at * run : (at + 1) * run], aligned=True)

    def _run(self, layout: Layout) -> int:
        return layouts.run_of(layouts.flipped(layout) if self.transposed else layout, self.memory.itemsize)


def joined(runs: tuple[Fragment, ...]) -> Fragment:
    return tuple(value for run in runs for value in run)


@compile_time
def panel_width(length: int, itemsize: int) -> int:
    """In elements. Those whose size divides no chunk lie in whole lines, unswizzled."""
    return length if _CHUNK_BYTES % itemsize else min(length, LINE_BYTES // itemsize)


def unswizzled(place: Step, shape: Step, itemsize: int) -> int:
    line, at = place
    width = panel_width(shape[1], itemsize)
    return at // width * shape[0] * width + line * width + at % width


def swizzled(place: Step, shape: Step, itemsize: int) -> int:
    """The index of an element, from its line and its place in that. It is linear in their bits."""
    index, chunks = (
        unswizzled(place, shape, itemsize),
        panel_width(shape[1], itemsize) * itemsize // _CHUNK_BYTES,
    )
    if _CHUNK_BYTES % itemsize or chunks < 2:
        return index
    return index ^ index // (LINE_BYTES // itemsize) % chunks * (_CHUNK_BYTES // itemsize)


@compile_time
def _split(step: Step, shape: Step, itemsize: int) -> tuple[int, int]:
    """The bits of a step's index that the swizzle may also set, and the rest: an address's constant part."""
    high, low = divmod(
        swizzled(step, shape, itemsize), 1 if _CHUNK_BYTES % itemsize else LINE_BYTES // itemsize
    )
    return low, high * (1 if _CHUNK_BYTES % itemsize else LINE_BYTES // itemsize)


def convert(values: Fragment, source: Layout, target: Layout) -> Fragment:
    """The same elements in another layout. They pass through shared memory if they change threads."""
    picks = layouts.picks(source, target)
    if picks is not None:
        return tuple(values[at] for at in picks)
    barrier()
    staged = stage(values, source, 0, False)
    barrier()
    return staged.read(target)


def lengthen_runs(values: Fragment, layout: Layout) -> tuple[Fragment, Layout]:
    """For 16-bit elements that lie in pairs, as tensor cores leave them: each thread gets 8 in a row.

    Each four lanes transpose their pairs, by two rounds of shuffles. Other layouts stay as they are.
    """
    swapped, ordered = layouts.with_longer_runs(layout)
    if swapped is None:
        return values, layout
    words = reinterpret(values, (np.uint32,) * (len(values) // 2))
    for lanes in (1, 2):
        is_later, apart = thread_idx() & lanes != 0, 2 * lanes
        firsts = layouts.without_bit(len(words), apart)
        received = shuffle_xor(tuple(words[at] if is_later else words[at + apart] for at in firsts), lanes)
        words = tuple(
            received[at // (2 * apart) * apart + at % apart] if is_later != (at & apart != 0) else word
            for at, word in enumerate(words)
        )
    return convert(reinterpret(words, typeof(values)), swapped, ordered), ordered


def stage(values: Fragment, layout: Layout, slot: int, transposed: bool) -> Staged:
    """Writes a tile to scratch memory. It needs a barrier before it, and one after."""
    memory = scratch(layout.shape[0] * layout.shape[1], values[0], slot)
    staged = Staged(memory, 0, layout.shape[::-1] if transposed else layout.shape, transposed)
    staged.write(values, layout)
    return staged


@compile_time
def alignment(family: str, size: int) -> int:
    """The swizzle of `wgmma` acts on addresses, and repeats after eight lines."""
    return (
        max(min(8 * LINE_BYTES, 1 << max(size.bit_length() - 1, 0)), 16) if family in ("cuda", "cpu") else 16
    )


@macro
def scratch(b: Builder, count: AbstractValue, like: AbstractValue, slot: AbstractValue) -> AbstractValue:
    """A shared array for the length of one operation. All calls with one type and slot share it."""
    element = scalar.strong if (scalar := number_type(like)) else type_of(like)
    key = "tile scratch", element, slot.value
    buffer = b.allocations.setdefault(key, Buffer("tile scratch", AddressSpace.SHARED, 0))
    buffer.size = max(buffer.size or 0, count.value * element.size)
    buffer.alignment = alignment(b.target.family, buffer.size)
    array = b.call(
        array_at, b.allocate(buffer), count, Static(element), Static(alignment_of(16, element.size))
    )
    return dataclasses.replace(array, buffers=frozenset([buffer]))


@macro
def shared_bytes_taken(b: Builder) -> AbstractValue:
    """By the shared arrays that the kernel has allocated so far."""
    buffers = [buffer for buffer in b.allocations.values() if buffer.space is AddressSpace.SHARED]
    taken = sum(round_up(buffer.size or 0, buffer.alignment) for buffer in buffers)
    # A loop's body is translated more than once, and must get the same answer each time.
    return Static(b.notes.setdefault(("shared bytes", b.frame.site, b.frame.node), taken))


@macro
def remember(b: Builder, values: AbstractValue, staged: AbstractValue, fresh: AbstractValue = NONE) -> None:
    """Notes where in shared memory a tile's values also lie, so that `dot` can take them from there.

    If nothing else uses the values, their loads are dropped. `fresh` says that the memory has just been
    overwritten, which ends the earlier notes on it.
    """
    copies, buffers = b.notes.setdefault("tile copies", {}), staged.items[0].buffers
    if fresh.value:
        for key in [key for key, (old, _) in copies.items() if old.items[0].buffers == buffers]:
            del copies[key]
    copies[values] = staged, _loops(b)


@macro
def recall(b: Builder, values: AbstractValue) -> AbstractValue:
    """The noted copy of these very values, or None. It holds until the iteration that made it ends."""
    staged, loops = b.notes.get("tile copies", {}).get(values, (NONE, []))
    return staged if _loops(b)[: len(loops)] == loops else NONE


def _loops(b: Builder) -> list[object]:
    """The run-time loops around this point, from the outermost."""
    return [loop for frame in list(b.frames())[::-1] for loop in frame.loops if not loop.unrolled]
