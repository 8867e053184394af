"""Plans `top_k`: a selection, and then a sort of what it chose."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from forgec.runtime import layout
from forgec.runtime.integers import maximum, minimum
from forgec.runtime.views import View
from forgec.stdlib.elementwise import plan_map
from forgec.stdlib.planning import arguments
from forgec.stdlib.planning.hints import Function
from forgec.stdlib.planning.operands import Input, Output, alone, together
from forgec.stdlib.planning.placement import ceil_divide, run_length
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.primitive import Primitive
from forgec.stdlib.sorting.columns import Order
from forgec.stdlib.sorting.planning import as_columns, as_rows, flattened, plan_sort, sortable
from forgec.stdlib.sorting.selecting import COUNTS, Selection
from forgec.stdlib.sorting.selection_kernels import (
    Progress,
    count_items,
    gather_items,
    guess_windows,
    select_in_block,
)
from forgec.stdlib.sorting.windows import BITS

_WORD, _INDEX = np.dtype(np.uint32), np.dtype(np.int64)
# Selection hands out its slots with one atomic counter, so a larger share of a row than this is sorted.
_SMALL_SHARE = 32
# A block's buffer holds this share of its part of the row.
_BUFFERED_SHARE = 4
# In multiples of what one block can sort: the shortest row that is worth many launches, and its least part.
_SHARED_NETWORKS, _LEAST_NETWORKS = 128, 8
# A block puts up to this many items in order itself, by comparing each with all the others.
_MOST_RANKED = 256
_LEAST_SAMPLE, _MOST_SAMPLE = 512, 8192
_LEAST_STRIDE, _USUAL_STRIDE = 4, 256
_LOADS = 4


@Primitive
def top_k(
    plan: Plan,
    x: object,
    k: int,
    *,
    axis: int | None = -1,
    key: Function | None = None,
    largest: bool = True,
    skip: int = 0,
) -> Any:
    """`(values, indices)` of the first `k` elements that `argsort(descending=largest)` gives, in that order.

    With `skip`, they are the `k` that follow the first `skip`.
    """
    computed, sources, order, words = sortable(plan, x, key, largest)
    shape, k, skip = sources[0].shape, operator.index(k), operator.index(skip)
    axes = arguments.as_axes(axis if axis is None else operator.index(axis), len(shape))
    length = math.prod(shape[at] for at in axes)
    if k < 0 or skip < 0 or skip + k > length:
        raise ValueError(f"cannot take {k} of {length} elements{f' after the first {skip}' if skip else ''}")
    short = (k,) if axis is None else tuple(k if at in axes else n for at, n in enumerate(shape))
    *values, indices = results = [
        plan.result(short, dtype) for dtype in (*(s.dtype for s in sources), _INDEX)
    ]
    if 0 not in short:
        targets = [
            as_rows(each, axis) for each in [plan.temporary(short, c.dtype) for c in computed] + results
        ]
        rows = (*targets[0].shape[:-1], length)
        (positions,) = arguments.as_input(arguments.Indices((length,)), "x").sources
        columns = [
            *(as_rows(source, axis) for source in computed + sources),
            layout.broadcast(positions, rows),
        ]
        is_selected = plan.table.sort.network_length < length < 2**32 and k * _SMALL_SHARE <= length
        (_select if is_selected else _sort_and_cut)(plan, columns, targets, order, words, skip)
    return tuple(values) if type(x) is tuple else values[0], indices


def _sort_and_cut(
    plan: Plan, columns: list[View], targets: list[View], order: Order, words: list[int], skip: int
) -> None:
    whole = [plan.temporary(columns[-1].shape, column.dtype) for column in columns]
    plan_sort(plan, columns, whole, order, words)
    window = tuple(layout.index(each, (..., slice(skip, skip + targets[0].shape[-1]))) for each in whole)
    plan_map(plan, Input(window, together), Output(tuple(targets), alone, True), targets[0].shape, True)


class _ThenByPosition(NamedTuple):
    order: Order

    def __call__(self, *element: Any) -> Any:
        return *self.order(*element[: self.order.columns]), np.uint32(element[-1])


def _select(
    plan: Plan, columns: list[View], targets: list[View], order: Order, words: list[int], skip: int
) -> None:
    shape, threads = columns[-1].shape, plan.table.counting.threads
    rows, length, k = math.prod(shape[:-1]), shape[-1], targets[0].shape[-1]
    columns, blocks = [flattened(plan, column, shape) for column in columns], _blocks(plan, rows, length)
    key_bits = tuple(min(8 * size, 32) for size in words for _ in range(ceil_divide(size, 4)))
    room = min(_MOST_RANKED, math.prod(COUNTS) // (len(key_bits) + 1))
    is_ranked = blocks == 1 and k <= room
    chosen = targets if is_ranked else [plan.temporary(each.shape, each.dtype) for each in targets]
    buffers = (rows * blocks, len(key_bits) + 1, ceil_divide(length, blocks * _BUFFERED_SHARE))
    selection = Selection(
        *(as_columns(columns, ()), as_columns(chosen, chosen), order, skip or None, k),
        *(_stride(length, bool(skip)), blocks, plan.temporary(buffers, _WORD), key_bits),
        width=min(run_length(columns[: order.columns]), 4),
        loads=max(_LOADS // order.columns, 1),
    )
    launch = functools.partial(plan.launch, max_threads=threads, min_blocks=plan.table.counting.blocks_per_sm)
    if blocks == 1:
        launch(select_in_block, rows, threads, selection, room if is_ranked else 0)
    else:
        # The most that any data can need, after a guess that misses. The spare ones return at once.
        steps = 1 + sum(ceil_divide(bits, BITS) for bits in (*key_bits, (length - 1).bit_length()))
        progress = Progress(
            plan.temporary((rows, steps, 2, 2 * len(key_bits) + 4), _WORD),
            plan.temporary((rows, steps, *COUNTS), _WORD),
            plan.temporary((rows * blocks,), _INDEX),
            plan.temporary((rows,), _WORD),
        )
        launch(guess_windows, rows, threads, selection._replace(blocks=1), progress, incidental=True)
        for step in range(steps):
            launch(count_items, rows * blocks, threads, selection, progress, step)
        launch(gather_items, rows * blocks, threads, selection, progress)
    if not is_ranked:
        plan_sort(plan, chosen, targets, Order(_ThenByPosition(order), len(chosen), False), [*words, 4])


def _blocks(plan: Plan, rows: int, length: int) -> int:
    """How many share a row."""
    networks = length // plan.table.sort.network_length
    if networks < _SHARED_NETWORKS:
        return 1
    wave = plan.sm_count * plan.table.counting.blocks_per_sm
    return maximum(minimum(wave // rows, networks // _LEAST_NETWORKS), 1)


def _stride(length: int, skips: bool) -> int:
    """Each sampled element costs a whole sector, but a larger sample leaves fewer candidates.

    Ranks in the middle of a row are less certain than the first few, so they take a larger one.
    """
    usual = minimum(_USUAL_STRIDE, length // (_LEAST_SAMPLE * (2 if skips else 1)))
    return maximum(usual, length // _MOST_SAMPLE, _LEAST_STRIDE)
