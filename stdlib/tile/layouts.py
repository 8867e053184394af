"""Which thread holds which element of a tile. The shape and the block's size alone decide that.

These are linear layouts, as in Triton: each bit of an element's position comes from one bit of the thread's
index or of the register's. The rows' bits never depend on the number of columns, so a column of totals
broadcasts along its rows without leaving its threads.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from forgec.errors import CompileError, UnsupportedError
from forgec.intrinsics import block_shape, compile_time, thread_idx, warp_size

Shape = tuple[int, ...]
Step = tuple[int, ...]  # so many rows down, and so many columns across

MOST_THREADS = 512
MOST_VALUES = 512  # that one thread holds of one tile
_LANE_BITS = 5
_STAY = (0, 0)


class Layout(NamedTuple):
    """An element's position is the sum of the steps of the bits that are set in its thread and register.

    Threads that differ only in bits whose step is `(0, 0)` hold the same elements. A 1-D tile is one row.
    """

    shape: Step
    threads: tuple[Step, ...]
    registers: tuple[Step, ...]


def layout_of(shape: Shape) -> Layout:
    return layout_for(shape, block_shape(), warp_size())


@compile_time
@functools.cache
def layout_for(shape: Shape, block: Shape, warp: int) -> Layout:
    threads = _checked_block(block, warp)
    rows, columns = (1, *checked_shape(shape))[-2:]
    if rows * columns > MOST_VALUES * threads:
        most = MOST_VALUES * threads
        hint = f"a block of {threads} threads holds tiles of up to {most:,} elements"
        raise UnsupportedError(f"a tile of shape {shape} does not fit a block's registers", hint)
    down: list[Step] = [(1 << bit, 0) for bit in range(_log2(rows))]
    across: list[Step] = [(0, 1 << bit) for bit in range(_log2(columns))]
    warp_bits = max(_log2(threads) - _LANE_BITS, 0)
    lane_bits = _log2(threads) - warp_bits
    if rows >= 16:
        # The tensor cores' accumulators. Warps take rows while there are any, and then ranges of columns.
        first = _take(across, 1)
        lanes = _padded(_take(across, 2), 2) + _take(down, lane_bits - 2)
        first += _take(down, 1)
        warps = _take(down, warp_bits)
        across, last = across[: max(len(across) + len(warps) - warp_bits, 0)], across
        warps = _padded(warps + last[len(across) :], warp_bits)
    else:
        # Long rows. A thread takes runs of up to four elements, and neighbours take neighbouring runs.
        warps = _take(down, warp_bits)
        count = _log2(threads) - len(warps)
        first = _take(across, min(max(len(across) - count, 0), 2))
        lanes = _padded(_take(across, count), count)
    return Layout((rows, columns), (*lanes, *warps), (*first, *across, *down))


def _checked_block(block: Shape, warp: int) -> int:
    threads = block[0]
    if math.prod(block) != threads or not warp <= threads <= MOST_THREADS or threads & (threads - 1):
        raise CompileError(
            f"tiles cannot be held by a block of {threads if math.prod(block) == threads else block} threads",
            f"launch a one-dimensional block of a power of two from {warp} to {MOST_THREADS} threads",
        )
    return threads


@compile_time
def checked_shape(shape: Any) -> Shape:
    extents = shape if isinstance(shape, tuple) else (shape,)
    if not 1 <= len(extents) <= 2 or not all(isinstance(n, int | np.integer) and n > 0 for n in extents):
        raise CompileError(f"a tile's shape is one or two positive ints, not {shape!r}")
    rounded = tuple(1 << (int(n) - 1).bit_length() for n in extents)
    if rounded != extents:
        hint = f"use {rounded}: what lies outside an array is neither read nor written"
        raise CompileError(f"a tile's extents must be powers of two, not {shape}", hint)
    return rounded


@compile_time
def axis_of(shape: Shape, axis: Any) -> int:
    """The one that `axis` names, among the two axes of the layout."""
    if not (isinstance(axis, int | np.integer) and -len(shape) <= axis < len(shape)):
        raise CompileError(f"a tile of shape {shape} has no axis {axis!r}")
    return (0, 1)[-len(shape) :][axis]


@compile_time
def axes_of(shape: Shape, axis: Any) -> Shape:
    """None names them all."""
    return (0, 1)[-len(shape) :] if axis is None else (axis_of(shape, axis),)


def _log2(count: int) -> int:
    return count.bit_length() - 1


def _take(steps: list[Step], count: int) -> list[Step]:
    taken, steps[:count] = steps[:count], []
    return taken


def _padded(steps: list[Step], count: int) -> list[Step]:
    return steps + [_STAY] * (count - len(steps))


def origin(layout: Layout) -> Step:
    """The position of this thread's first element."""
    return gather_bits(_weights(layout, 0)), gather_bits(_weights(layout, 1))


def gather_bits(weights: tuple[int, ...]) -> int:
    """The sum of the weights of the bits that are set in this thread's index."""
    return sum((thread_idx() >> shift & mask) * weight for shift, mask, weight in _fields(weights))


def is_owner(layout: Layout) -> bool:
    """Whether this is the first of the threads that hold the same elements."""
    return thread_idx() & _copies(layout) == 0 if _copies(layout) else True


@compile_time
def _weights(layout: Layout, axis: int) -> tuple[int, ...]:
    return tuple(step[axis] for step in layout.threads)


@compile_time
def _fields(weights: tuple[int, ...]) -> tuple[tuple[int, int, int], ...]:
    """Runs of bits whose weights double, each as a shift, a mask and its first weight."""
    fields: list[tuple[int, int, int]] = []
    for bit, weight in enumerate(weights):
        if fields and weight and weight == 2 * weights[bit - 1]:
            shift, mask, first = fields.pop()
            fields.append((shift, 2 * mask + 1, first))
        elif weight:
            fields.append((bit, 1, weight))
    return tuple(fields)


@compile_time
def _copies(layout: Layout) -> int:
    return sum(1 << bit for bit, step in enumerate(layout.threads) if step == _STAY)


@compile_time
def offsets(layout: Layout, run: int = 1) -> tuple[Step, ...]:
    """From the origin to each of a thread's elements, or to the first of each run of them."""
    found = [_STAY]
    for down, across in layout.registers:
        found += [(row + down, column + across) for row, column in found]
    return tuple(found[::run])


@compile_time
def run_of(layout: Layout, itemsize: int) -> int:
    """How many of a thread's values in a row are neighbours that one access can move."""
    run = 1
    for step in layout.registers:
        if step != (0, run) or 2 * run * itemsize not in (2, 4, 8, 16):
            break
        run *= 2
    return run


@compile_time
def squeezed(layout: Layout, shape: Step) -> Layout:
    """The same threads and registers, as they would read a tile of a shape that broadcasts to theirs."""

    def kept(steps: tuple[Step, ...]) -> tuple[Step, ...]:
        return tuple((down * (shape[0] > 1), across * (shape[1] > 1)) for down, across in steps)

    return Layout(shape, kept(layout.threads), kept(layout.registers))


@compile_time
def flipped(layout: Layout) -> Layout:
    """That of the transposed tile, with every element left where it is."""
    threads, registers = (tuple(step[::-1] for step in steps) for steps in layout[1:])
    return Layout(layout.shape[::-1], threads, registers)


@compile_time
def picks(source: Layout, target: Layout) -> tuple[int, ...] | None:
    """For each of the target's registers, the source's that has its element, if that is the same thread's."""
    if source.threads != target.threads:
        return None
    registers = {offset: at for at, offset in enumerate(offsets(source))}
    return tuple(registers[offset] for offset in offsets(target))


@compile_time
def with_longer_runs(layout: Layout) -> tuple[Any, ...]:
    """With the lanes' first two steps traded for registers', and that with each run's registers together."""
    (shape, threads, registers), lanes, traded = layout, ((0, 2), (0, 4)), ((0, 8), (0, 16))
    if threads[:2] != lanes or registers[:4] != ((0, 1), (8, 0), *traded):
        return None, None
    orders = ((0, 1), (8, 0), *lanes), ((0, 1), *lanes, (8, 0))
    return tuple(Layout(shape, traded + threads[2:], first + registers[4:]) for first in orders)


@compile_time
def without_bit(count: int, bit: int) -> tuple[int, ...]:
    return tuple(at for at in range(count) if not at & bit)
