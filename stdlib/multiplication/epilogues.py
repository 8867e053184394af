"""How a warp stores the totals that tensor cores leave in its registers: 16 rows, as fragments of `mma`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from forgec.frontend.lowlevel import reinterpret
from forgec.intrinsics import (
    async_proxy_fence,
    lane_idx,
    stmatrix,
    tensor_map,
    tma_commit,
    tma_store,
    tma_wait,
    unroll,
    vload,
    vstore,
    warp_barrier,
)
from forgec.intrinsics.catching import catching
from forgec.intrinsics.meta import as_stored
from forgec.stdlib.multiplication.kernel import Product
from forgec.stdlib.multiplication.pipeline_policy import WARP_ROWS
from forgec.stdlib.planning.hints import DeviceArray, Fragment
from forgec.stdlib.planning.operands import Index, line
from forgec.stdlib.tile.staging import LINE_BYTES, Staged, joined
from forgec.types.arrays import VECTOR_BYTES
from forgec.types.composites import Const

_BATCH = 32  # the words of each lane that a warp's buffer holds


def store_in_runs(totals: Fragment, buffer: DeviceArray, task: Product, corner: Index) -> None:
    """For any output. The totals pass through the warp's shared `buffer`, so that lanes store whole runs."""
    width = math.gcd(2 * len(totals), len(buffer) // WARP_ROWS)
    staged = Staged(buffer, 0, (WARP_ROWS, width), False)
    for at in unroll(range(0, len(totals), width // 2)):
        warp_barrier()
        _write_fragments(staged, tuple(buffer.dtype.type(x) for x in totals[at : at + width // 2]), 2)
        warp_barrier()
        _store_rows(staged, task, (*corner[:-1], corner[-1] + 2 * at))


def _write_fragments(staged: Staged, values: Fragment, pair: int) -> None:
    """`pair` values make up the two adjacent results that a lane holds."""
    index = staged.locator((lane_idx() // 4, lane_idx() % 4 * pair))
    for at in unroll(range(len(values) // pair)):
        place = index((at % 2 * 8, at // 2 * 4 * pair))
        vstore(staged.memory, place, values[at * pair : (at + 1) * pair], aligned=True)


def _store_run(totals: Fragment, task: Product, index: Index) -> None:
    catching(lambda: task.out.store(index, line(len(index), len(totals)), _with_init(totals, task, index)))


def _store_rows(staged: Staged, task: Product, corner: Index) -> None:
    chunk = min(task.width, VECTOR_BYTES // staged.memory.itemsize)
    for cell in range(lane_idx() * task.width, WARP_ROWS * staged.shape[1], 32 * task.width):
        row, column = divmod(cell, staged.shape[1])
        index = (*corner[:-2], corner[-2] + row, corner[-1] + column)
        if (index[-2] < task.shape[-2]) & (index[-1] < task.shape[-1]):
            at = staged.locator((row, column))
            chunks = tuple(
                vload(staged.memory, at((0, k)), chunk, aligned=True) for k in range(0, task.width, chunk)
            )
            _store_run(joined(chunks), task, index)


def _with_init(totals: Fragment, task: Product, index: Index) -> Fragment:
    ring = task.ring
    if task.init is None:
        return tuple(ring.type(total) for total in totals)
    pairs = zip(task.init.load(index, line(len(index), len(totals))), totals, strict=True)
    return tuple(ring.op(ring.type(first), ring.type(total)) for first, total in pairs)


class Rest(NamedTuple):
    """Results that wait in registers, so that the warp can multiply while TMA empties its buffer."""

    is_waiting: Any
    words: Fragment
    corner: tuple[Any, ...]
    width: Const[int]  # of a box, in words


class Epilogue(NamedTuple):
    """The pipeline's, in which TMA stores boxes of 16 rows while the warp goes on.

    `boxes` is "none" for an output that TMA cannot take. It is "whole" if results past the edges must not be
    computed, since that would read other arrays or call a user's function, and otherwise "all".
    """

    task: Product
    buffer: Any  # of words, for this warp alone
    boxes: Const[str]

    def nothing(self, columns: int, defers: bool) -> Any:
        """What `store` gives when it leaves nothing, for `store_rest`."""
        if self.boxes == "none":
            return None
        words = columns * self.task.out.destinations[0].array.itemsize // 8
        if not defers or words <= _BATCH:
            return None
        zeros, corner = (np.uint32(0),) * ((words - 1) % _BATCH + 1), (np.int32(0),) * len(self.task.shape)
        return Rest(False, zeros, corner, _box_width(words))

    def store(self, totals: Fragment, corner: Index, defers: bool) -> Any:
        task, columns = self.task, 2 * len(totals)
        rest = self.nothing(columns, defers)
        is_whole = (corner[-2] + WARP_ROWS <= task.shape[-2]) & (corner[-1] + columns <= task.shape[-1])
        if self.boxes == "none" or (self.boxes == "whole" and not is_whole):
            self.close()
            type_ = np.complex64 if isinstance(totals[0], np.complex128) else type(totals[0])
            store_in_runs(totals, self.buffer.view(type_), task, corner)
            return rest
        words = catching(lambda: self._results(totals, corner))
        width, last = _box_width(len(words)), len(words) - (0 if rest is None else len(rest.words))
        for at in unroll(range(0, len(words), _BATCH)):
            first = (*corner[:-1], corner[-1] + at * columns // len(words))
            if at < last:
                self._store_boxes(words[at : at + _BATCH], first, width)
            else:
                rest = Rest(True, words[at:], tuple(np.int32(index) for index in first), width)
        return rest

    def store_rest(self, rest: Rest | None) -> None:
        if rest is not None and rest.is_waiting:
            self._store_boxes(rest.words, rest.corner, rest.width)

    def close(self) -> None:
        """Waits until TMA has read the buffer."""
        if self.boxes != "none" and lane_idx() == 0:
            tma_wait(read=True)

    def _results(self, totals: Fragment, corner: Index) -> Fragment:
        """As the words that are stored. No store comes between the loads of `init` and the like."""
        task, dtype = self.task, self.task.out.destinations[0].array.dtype
        *batch, top, left = corner
        top, left = top + lane_idx() // 4, left + lane_idx() % 4 * 2

        def pair(at: int) -> Fragment:
            index = (*batch, top + at % 2 * 8, left + at // 2 * 8)
            values = _with_init(totals[2 * at : 2 * at + 2], task, index)
            results = task.out.results(index, line(len(index), 2), values)
            return reinterpret(
                tuple(as_stored(x, dtype) for x in results), (np.uint32,) * (dtype.itemsize // 2)
            )

        return joined(tuple(pair(at) for at in range(len(totals) // 2)))

    def _store_boxes(self, words: Fragment, corner: Index, width: int) -> None:
        out, lane, count = self.task.out.destinations[0], lane_idx(), width // 2
        size = out.array.itemsize
        boxes = tensor_map(out.array, (1,) * (out.array.ndim - 2) + (WARP_ROWS, 4 * width // size), 4 * width)
        self.close()
        warp_barrier()
        for at in unroll(range(0, len(words), count)):
            staged = Staged(self.buffer, 32 * at, (WARP_ROWS, width), False)
            if size == 2:
                index = staged.locator((lane % 16, lane // 16 * 4))
                for first in unroll(range(0, count, 4)):
                    stmatrix(self.buffer, index((0, 2 * first)), words[at + first : at + first + 4])
            else:
                _write_fragments(staged, words[at : at + count], size // 2)
        async_proxy_fence()
        warp_barrier()
        if lane == 0:
            for at in unroll(range(0, len(words), count)):
                first = (*corner[:-1], corner[-1] + 8 * at // size)
                tma_store(boxes, tuple(first[axis] for axis in out.axes), self.buffer[32 * at :])
            tma_commit()


def _box_width(words: int) -> int:
    """In words, for rows of which each lane holds so many."""
    return math.gcd(2 * words, LINE_BYTES // 4)
