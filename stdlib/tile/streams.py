"""`stream`: tiles that load ahead of the loop which takes them, into a ring of stages in shared memory."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from forgec.errors import CompileError, UnsupportedError
from forgec.frontend.lowlevel import option, refuse, reinterpret, target
from forgec.frontend.macros import (
    AbstractValue,
    Builder,
    Sequence,
    Static,
    as_sequence,
    macro,
    started_by_its_loop,
)
from forgec.intrinsics import (
    async_commit,
    async_wait,
    atomic_add,
    barrier,
    block_shape,
    compile_time,
    lane_idx,
    mbarrier_expect,
    mbarrier_init,
    mbarrier_wait,
    ragged,
    shared_array,
    thread_idx,
    unchecked,
    unroll,
    warp_barrier,
    warp_size,
)
from forgec.stdlib.planning.hints import DeviceArray, Function
from forgec.stdlib.tile import access, layouts, products, staging
from forgec.stdlib.tile.layouts import Shape, checked_shape, layout_of
from forgec.stdlib.tile.staging import Staged
from forgec.stdlib.tile.tiles import from_shared
from forgec.types.composites import Const

_MOST_STAGES = 4
_SPARE_BYTES = 16 * 1024  # that a stream leaves for the operations after it
_ALL = 2**63 - 1
_MOST_BOXES = 16  # of one step. A single thread starts them all.


class _Ring(NamedTuple):
    """Each view has a buffer, with room for a tile in each stage."""

    views: Any
    buffers: Any
    shapes: Const[tuple[Shape, ...]]
    axes: Const[Shape]
    stages: Const[int]
    other: Any

    @property
    def steps(self) -> int:
        axis = self.axes[0]
        return -(-self.views[0].shape[axis] // layout_of(self.shapes[0]).shape[axis])

    def parts(self, step: int) -> Any:
        """Each view's stage for a step, and what is left of the view from there."""
        boxes = tuple(layout_of(shape).shape for shape in self.shapes)
        return tuple(
            (
                staged._replace(start=step % self.stages * access.stage_size(box, x.itemsize)),
                x[step * box[0] :] if along == 0 else x[:, step * box[1] :],
            )
            for staged, x, box, along in zip(self.buffers, self.views, boxes, self.axes, strict=True)
        )

    def copy(self, step: int, fetch: Function = access.fetch) -> None:
        for staged, rest in self.parts(step):
            fetch(staged, rest, self.other)

    def copy_at_once(self, step: int, fetch: Function = access.fetch) -> None:
        barrier()
        self.copy(step, fetch)
        async_commit()
        async_wait()
        products.publish()

    def tiles(self, step: int) -> Any:
        if option("checked"):
            for staged, rest in self.parts(step):
                _require_unchanged(staged, rest)
        parts = zip(self.parts(step), self.shapes, strict=True)
        return tuple(from_shared(staged, shape, True) for (staged, _), shape in parts)


@unchecked
def stream(views: Any, shapes: Any, axis: Any, other: Any = 0, stages: int | None = None) -> Any:
    """For a `for` loop: a tile of each view, at each step along `axis`, until the first view ends.

    Later steps load while the loop's body runs, into `stages` buffers of shared memory. `axis` is an int, or
    one for each view.
    """
    if not isinstance(views, tuple) or not views:
        refuse("`stream` takes a tuple of views", "write `(x,), (shape,)` for one")
    shapes, axes = _checked_steps(len(views), shapes, axis)
    views = tuple(access.as_matrix(x, len(shape)) for x, shape in zip(views, shapes, strict=True))
    boxes = tuple(layout_of(shape).shape for shape in shapes)
    size = sum(access.stage_size(box, x.itemsize) * x.itemsize for x, box in zip(views, boxes, strict=True))
    stages = _stages(stages, size, target("limits").shared_bytes - staging.shared_bytes_taken())
    buffers = tuple(access.allocate(x, box, stages) for x, box in zip(views, boxes, strict=True))
    ring = _Ring(views, buffers, shapes, axes, stages, other)

    def start(takes_all: bool) -> Any:
        # A block must not end while TMA still writes to it, so a loop that may leave early does without.
        advance = _start_tma(ring) if takes_all and _suits_tma(ring) else _start_copies(ring)

        def take(step: int) -> Any:
            advance(step)
            return ring.tiles(step)

        return take

    return _lazily(start, ring.steps)


@macro
def _lazily(b: Builder, start: AbstractValue, count: AbstractValue) -> AbstractValue:
    """`take(i) for i in range(count)`, never unrolled. The loop first calls `start`, which gives `take`."""

    def started(takes_all: bool) -> Sequence:
        take, steps = b.apply(start, [Static(takes_all)], {}), as_sequence(b, b.call(range, count))
        return Sequence(steps.length, lambda step: b.apply(take, [step], {}))

    return started_by_its_loop(b, started)


def _start_copies(ring: _Ring) -> Function:
    """All threads copy, and meet once in each step. Gives the function that makes a step ready."""
    if ring.stages == 1:
        return ring.copy_at_once

    def fetch(step: int) -> None:
        if step < ring.steps:
            ring.copy(step)
        async_commit()

    def advance(step: int) -> None:
        async_wait(ring.stages - 2)
        products.publish()
        fetch(step + ring.stages - 1)  # into the stage that everyone has just finished with

    # An earlier run of this stream may have been left with copies under way.
    async_wait()
    barrier()
    for step in range(ring.stages - 1):
        fetch(step)
    return advance


def _suits_tma(ring: _Ring) -> bool:
    """As far as is known at compile time. Checked mode runs Hopper's instructions on the CPU."""
    # Later chips may touch any of the first 128 KiB of a map that claims as much, as a ragged one does.
    is_wanted = target("architecture") == 90 if target("family") == "cuda" else option("checked")
    if not (is_wanted and products.has_tensor_cores() and ring.stages > 1 and access.is_zero(ring.other)):
        return False
    panels = tuple(panel for staged, rest in ring.parts(0) for panel in _panels(staged, rest))
    return len(panels) <= _MOST_BOXES and all(ragged.has_map(*each[1:]) for each in panels)


def _panels(staged: Staged, x: DeviceArray) -> Any:
    """Where each goes in shared memory, the view that starts at its corner, and its box."""
    x, (lines, length) = x.T if staged.transposed else x, staged.shape
    width = staging.panel_width(length, x.itemsize)
    starts = unroll(range(0, length, width))
    return tuple((staged.memory[staged.start + at * lines :], x[:, at:], (lines, width)) for at in starts)


def _steps_by_tma(staged: Staged, x: DeviceArray, axis: int) -> int:
    """How many come before the first tile whose rows are not whole units of 16 bytes."""
    x, length = x.T if staged.transposed else x, staged.shape[1]
    if not ragged.can_load(x):
        return 0
    if x.shape[1] * x.itemsize % 16 == 0:
        return _ALL
    if axis == (0 if staged.transposed else 1):
        return x.shape[1] // length
    return _ALL if x.shape[1] >= length else 0


def _start_tma(ring: _Ring) -> Function:
    """No warp waits for another: the last to finish with a stage starts the load that refills it.

    An mbarrier says when a stage is full. Threads copy the last steps, if TMA cannot take those.
    """
    full, finished = shared_array(ring.stages, np.uint64), shared_array(ring.stages, np.uint32)
    warps = block_shape()[0] // warp_size()
    size = sum(math.prod(each.shape) * each.memory.itemsize for each in ring.buffers)
    firsts = zip(ring.parts(0), ring.axes, strict=True)
    count = min(ring.steps, min(_steps_by_tma(staged, x, axis) for (staged, x), axis in firsts))

    def fetch(step: int) -> None:
        mbarrier_expect(full, step % ring.stages, size)
        for staged, rest in ring.parts(step):
            for memory, view, box in _panels(staged, rest):
                ragged.load(memory, view, box, full, step % ring.stages)

    def release(step: int) -> None:
        warp_barrier()
        if lane_idx() == 0:
            before = atomic_add(finished, step % ring.stages, 1, order="acq_rel", scope="block")
            if (before + 1) % warps == 0:
                fetch(step + ring.stages)
        warp_barrier()

    def advance(step: int) -> None:
        if step >= count:
            ring.copy_at_once(step, access.fetch_elements)
            return
        if 0 < step <= count - ring.stages:
            release(step - 1)
        mbarrier_wait(full, step % ring.stages, step // ring.stages)

    ragged.fence()
    barrier()
    for stage in range(thread_idx(), ring.stages, block_shape()[0]):
        mbarrier_init(full, stage, 1)
        finished[stage] = 0
        if stage < count:
            fetch(stage)
    barrier()
    return advance


@compile_time
def _checked_steps(count: int, shapes: Any, axis: Any) -> tuple[tuple[Shape, ...], Shape]:
    """The shapes, and each one's axis among the two of its layout."""
    axes = axis if isinstance(axis, tuple) else (axis,) * count
    if not isinstance(shapes, tuple) or not count == len(shapes) == len(axes):
        raise CompileError(f"`stream` takes a shape and an axis for each of its {count} views")
    shapes = tuple(map(checked_shape, shapes))
    return shapes, tuple(map(layouts.axis_of, shapes, axes))


@compile_time
def _stages(wanted: Any, size: int, room: int) -> int:
    if wanted is not None and not (isinstance(wanted, int) and wanted > 0):
        raise CompileError(f"`stages` must be a positive int, not {wanted!r}")
    stages = wanted or min(max((room - _SPARE_BYTES) // size, 1), _MOST_STAGES)
    if stages * size > room:
        raise UnsupportedError(
            f"these tiles need {stages} × {size:,} bytes of shared memory, and {max(room, 0):,} are left",
            f"use `stages={room // size}`"
            if size <= room
            else "use smaller tiles, or fewer stages in earlier streams",
        )
    return stages


def _require_unchanged(staged: Staged, x: DeviceArray) -> None:
    """The race checker cannot see this race, since a barrier lies between the early read and the write."""
    x, length = x.T if staged.transposed else x, staged.shape[1]
    words = (np.uint8,) * x.itemsize
    for cell in range(thread_idx(), math.prod(staged.shape), block_shape()[0]):
        place = divmod(cell, length)
        if access.is_inside(x, place):
            early = staged.memory[staged.start + staging.swizzled(place, staged.shape, x.itemsize)]
            is_same = reinterpret(early, words) == reinterpret(x[place], words)
            assert is_same, "race: an element was written while `tile.stream` was loading it ahead"
