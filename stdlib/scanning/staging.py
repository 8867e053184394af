"""Shared-memory staging of a tile, like CUB's BlockLoad and BlockStore with a warp transpose.

A warp accesses global memory in a striped arrangement, so that accesses coalesce. Shared memory holds the
tile in a blocked arrangement: each thread has a row with its own consecutive items. Each array has a slot in
every row, and outputs reuse the inputs' slots where they fit.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.frontend.lowlevel import target
from forgec.intrinsics import (
    async_commit,
    async_copy,
    async_wait,
    dynamic_shared,
    lane_idx,
    sizeof,
    unroll,
    warp_barrier,
    warp_idx,
    warp_size,
)
from forgec.stdlib.planning.hints import Function
from forgec.stdlib.planning.operands import Counter, Index, Input, Output, Strided, line, unravel
from forgec.types.composites import Const

_MOST_UNROLLED = 32
_BATCH = 8


class Slot(NamedTuple):
    type: Any
    offset: int  # in bytes per item: the slot starts at `offset * items` in a row
    run: int
    backwards: bool


class StagingLayout(NamedTuple):
    threads: int
    items: int  # for each thread
    pitch: int  # the bytes in a thread's row
    inputs: tuple[Slot | None, ...]
    outputs: tuple[Slot, ...]


class StagedTile(NamedTuple):
    """A block's part of an index space in C order. In shared memory it is indexed by thread and item."""

    shape: Index
    start: Any
    end: Any  # of the whole space
    layout: Const[StagingLayout]

    def load(self, x: Input) -> Input:
        """Starts copying the tile to shared memory. The returned input can be read after `wait`."""
        pairs = tuple(zip(x.sources, self.layout.inputs, strict=True))
        for source, slot in pairs:
            if slot is not None:
                self._visit(_load_runs, source, self._open(slot))
        async_commit()
        return Input(tuple(source if slot is None else self._open(slot) for source, slot in pairs), x.make)

    def wait(self) -> None:
        async_wait()
        warp_barrier()

    def staged_output(self, out: Output) -> Output:
        return out._replace(destinations=tuple(self._open(slot) for slot in self.layout.outputs))

    def store(self, out: Output) -> None:
        warp_barrier()
        for destination, slot in zip(out.destinations, self.layout.outputs, strict=True):
            self._visit(_store_runs, destination, self._open(slot))

    def _open(self, slot: Slot) -> Strided:
        layout = self.layout
        rows = dynamic_shared(np.uint8, (layout.threads, layout.pitch))
        columns = rows[:, slot.offset * layout.items : (slot.offset + sizeof(slot.type)) * layout.items]
        return Strided(columns.view(slot.type), (0, 1), slot.run, slot.backwards)

    def _visit(self, move: Function, in_global: Strided | Counter, in_shared: Strided) -> None:
        """Calls `move` for the vectors of this warp's part of the tile, in a striped arrangement.

        It gets a batch of them, each as its index in global memory and its cell in shared memory.
        """
        items, lanes, last = self.layout.items, warp_size(), len(self.shape) - 1
        thread = warp_idx() * lanes
        first = self.start + thread * items
        if first + lanes * items > self.end:
            for at in range(lane_idx(), self.end - first, lanes):
                cell = thread + at // items, at % items
                move(in_global, in_shared, ((unravel(first + at, self.shape), cell),), 1)
            return
        run = (
            max(in_global.run, 1) if isinstance(in_global, Strided) and in_global.axes[-1:] == (last,) else 1
        )

        def place(step: int) -> tuple[Index, Index]:
            # Sizes are powers of two, so a step's part of an index is a constant offset from the lane's.
            cell = thread + mine // items + step // items, mine % items + step % items
            return unravel(first + mine + step, self.shape), cell

        # Other makers' compilers may not move a load above a store, so a batch's loads all come first.
        batch = 1 if target("family") in ("cuda", "cpu") else min(items // run, _BATCH)
        mine, steps = lane_idx() * run, range(0, lanes * items, lanes * run * batch)
        for step in unroll(steps) if items // run <= _MOST_UNROLLED else steps:
            move(in_global, in_shared, tuple(place(step + k * lanes * run) for k in range(batch)), run)


def _load_runs(in_global: Strided | Counter, in_shared: Strided, places: Any, run: int) -> None:
    if len(places) == 1 and isinstance(in_global, Strided) and in_global.run and in_shared.run:
        ((origin, cell),) = places
        source, to = (
            in_global.locate(origin, (0,) * len(in_global.axes), run),
            in_shared.locate(cell, (0, 0), run),
        )
        async_copy(in_shared.array, to, in_global.array, source, run, aligned=True)
        return
    vectors = tuple(in_global.load(origin, line(len(origin), run)) for origin, _ in places)
    for (_, cell), vector in zip(places, vectors, strict=True):
        in_shared.store(cell, (1, run), vector)


def _store_runs(in_global: Strided, in_shared: Strided, places: Any, run: int) -> None:
    for origin, cell in places:
        in_global.store(origin, line(len(origin), run), in_shared.load(cell, (1, run)))
