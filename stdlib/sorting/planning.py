"""From a call of `sort`, `argsort` or `sort_pairs` to its launches."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from forgec.runtime import layout
from forgec.runtime.integers import maximum, minimum
from forgec.runtime.views import Shape, View
from forgec.stdlib.counting import plan_counts
from forgec.stdlib.elementwise import plan_fill, plan_map
from forgec.stdlib.planning import arguments, inference
from forgec.stdlib.planning.fallible import may_fail
from forgec.stdlib.planning.hints import Function, OptionalArray
from forgec.stdlib.planning.operands import Input, Output, alone, line, together
from forgec.stdlib.planning.placement import IndexSpace, ceil_divide, extents, floor_power_of_two
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.primitive import Primitive
from forgec.stdlib.sorting import radix
from forgec.stdlib.sorting.bitonic import NetworkPolicy, bitonic_sort, padded
from forgec.stdlib.sorting.columns import Columns, Order
from forgec.stdlib.sorting.digits import DIGITS, Digits, Pass, schedule_passes
from forgec.stdlib.sorting.keys import word_sizes
from forgec.stdlib.sorting.segments import BySegment, plan_segment_labels
from forgec.types.arrays import VECTOR_BYTES
from forgec.types.composites import round_up, tuple_of
from forgec.types.dtypes import to_dtype
from forgec.types.scalars import UINT16, UINT32, UINT64, sized

Targets = Sequence[View | None]

# Beyond this many, the counts no longer leave two bits of a 32-bit word free.
_NARROW_LENGTH = 2**30
_STATIC_BYTES = 4 * 1024
# Saving this much memory is not worth more launches.
_TRIFLING_BYTES = 64 * 1024
# Keys of up to this many digits take every pass: they have too few to skip to pay for a schedule's launches.
_UNSCHEDULED_DIGITS = 4
_SCHEDULE_THREADS = 32


@Primitive
def sort(
    plan: Plan,
    x: object,
    *,
    key: Function | None = None,
    descending: bool = False,
    axis: int | None = -1,
    segments: OptionalArray = None,
) -> Any:
    """A sorted copy. The sort is stable, NaNs come last, and tuples and structs compare member by member."""
    return _sort(plan, x, None, key, descending, axis, segments)[0]


@Primitive
def argsort(
    plan: Plan,
    x: object,
    *,
    key: Function | None = None,
    descending: bool = False,
    axis: int | None = -1,
    segments: OptionalArray = None,
) -> Any:
    """The int64 indices along the axis that `sort` would take the elements from."""
    shape = arguments.shape_of(arguments.as_input(x, "x"))
    axes = arguments.as_axes(axis, len(shape))
    positions = arguments.Indices(tuple(length if at in axes else 1 for at, length in enumerate(shape)))
    return _sort(plan, x, positions, key, descending, axis, segments, keeps_keys=False)[1]


@Primitive
def sort_pairs(
    plan: Plan,
    keys: object,
    values: object,
    *,
    key: Function | None = None,
    descending: bool = False,
    axis: int | None = -1,
    segments: OptionalArray = None,
) -> Any:
    """New `(keys, values)`, both in the order that `sort` gives the keys."""
    shapes = [arguments.shape_of(arguments.as_input(*each)) for each in ((keys, "keys"), (values, "values"))]
    if shapes[0] != shapes[1]:
        raise ValueError(f"`keys` has shape {shapes[0]}, but `values` has shape {shapes[1]}")
    return _sort(plan, keys, values, key, descending, axis, segments)


class Sortable(NamedTuple):
    computed: list[View]  # the keys, if their function may fail
    elements: list[View]  # the operand's arrays, in one shape
    order: Order  # of the computed keys, or else of the elements
    words: list[int]  # the bytes in each word of a key


def sortable(plan: Plan, x: object, key: Any, descending: bool) -> Sortable:
    operand = arguments.as_input(x, "x")
    keys = operand if key is None else Input(operand.sources, arguments.on_elements(key, "key", [operand]))
    shape = arguments.shape_of(operand)
    elements, type_ = _arrays(operand, shape), inference.element_of(plan.target, keys)
    words = word_sizes(type_)
    if key is None or not may_fail(plan.target, keys.make, *keys.sources):
        return Sortable([], elements, Order(keys.make, len(elements), bool(descending)), words)
    computed = plan.temporary(shape, to_dtype(type_))
    plan_map(plan, keys, Output((computed,), alone, False), shape, incidental=True)
    return Sortable([computed], elements, Order(alone, 1, bool(descending)), words)


def _arrays(operand: Input, shape: Shape) -> list[View]:
    if not all(isinstance(source, View) for source in operand.sources):
        raise TypeError("only arrays can be sorted")
    return [layout.broadcast(source, shape) for source in operand.sources]


def _sort(
    plan: Plan,
    keys: object,
    values: object,
    key: Any,
    descending: bool,
    axis: Any,
    segments: object,
    keeps_keys: bool = True,
) -> tuple[Any, Any]:
    computed, elements, order, words = sortable(plan, keys, key, descending)
    shape, kept = elements[0].shape, elements if keeps_keys else []
    arguments.as_axes(axis if axis is None else operator.index(axis), len(shape))
    moved = kept + ([] if values is None else _arrays(arguments.as_input(values, "values"), shape))
    results = [plan.result((math.prod(shape),) if axis is None else shape, each.dtype) for each in moved]
    # These only decide the order.
    dropped = computed or elements[len(kept) :]
    if segments is not None:
        labels = plan_segment_labels(plan, segments, shape)
        dropped, words = [labels, *dropped], [labels.dtype.itemsize, *words]
        order = Order(BySegment(order), order.columns + 1, False)
    if 0 not in shape:
        targets: Targets = [*(None for _ in dropped), *(as_rows(each, axis) for each in results)]
        plan_sort(plan, [as_rows(each, axis) for each in dropped + moved], targets, order, words)
    return _grouped_as(keys, results[: len(kept)]), _grouped_as(values, results[len(kept) :])


def _grouped_as(operand: Any, results: Targets) -> Any:
    return tuple(results) if type(operand) is tuple else next(iter(results), None)


def as_rows(view: View, axis: int | None) -> View:
    """With the sorted axis last. An array that only a copy can flatten stays as it is, for `flattened`."""
    if axis is not None:
        axes = arguments.as_axes(axis, len(view.shape))
        return layout.transpose(view, [*(at for at in range(len(view.shape)) if at not in axes), *axes])
    flat = layout.reshape(view, (math.prod(view.shape),))
    return view if flat is None else flat


def flattened(plan: Plan, view: View, shape: Shape, spare: View | None = None) -> View:
    if view.shape == shape:
        return view
    flat = plan.temporary(shape, view.dtype) if spare is None else spare
    copy = Output((layout.reshape(flat, view.shape),), alone, False)
    plan_map(plan, Input((view,), alone), copy, view.shape, incidental=True)
    return flat


def plan_sort(plan: Plan, sources: list[View], targets: Targets, order: Order, words: list[int]) -> None:
    """Sorts each source along its last axis, into its target if it has one. The last source has one."""
    *rows, length = shape = cast(View, targets[-1]).shape
    sizes = plan.table.sort
    fits_a_word = sum(words) + UINT16.size <= UINT64.size
    item = UINT64 if fits_a_word else tuple_of([*(sized("u", size) for size in words), UINT16])
    fragment = max(floor_power_of_two(sizes.key_bytes // item.size), 2)
    most_slots = sizes.network_length
    while padded(most_slots) * item.size > plan.target.limits.shared_bytes:
        most_slots //= 2
    if maximum(length, fragment) > most_slots:
        return _launch_radix(plan, sources, targets, shape, order, words)
    sources = [flattened(plan, source, shape) for source in sources]
    least_slots, count = max(fragment, min(sizes.network_seats, most_slots)), math.prod(rows)
    bits = _select_network(plan, length, count, least_slots)
    slots = max(1 << bits, least_slots)
    plan.launch(
        bitonic_sort,
        ceil_divide(count, slots >> bits),
        min(sizes.network_threads, slots // fragment),
        *(
            as_columns(sources, targets),
            order,
            count,
            NetworkPolicy(item, fragment.bit_length() - 1, bits, slots),
        ),
        max_threads=sizes.network_threads,
        shared_bytes=padded(slots) * item.size,
    )


def _select_network(plan: Plan, length: int, rows: int, least_slots: int) -> int:
    """The base-2 logarithm of the length that rows are padded to.

    If each row can have a multiprocessor to itself, short rows share no block, so they all take one kernel.
    """
    is_spread = plan.table.sort.network_threads > 1 and rows <= plan.sm_count
    return int((maximum(length, least_slots if is_spread else 1) - 1).bit_length())


def _launch_radix(
    plan: Plan, sources: list[View], targets: Targets, shape: Shape, order: Order, words: list[int]
) -> None:
    passes, tile = sum(words), _tile(plan, sources, order)
    word = np.dtype(np.uint32 if shape[-1] < _NARROW_LENGTH else np.uint64)
    lines = passes + _tiles(tile, shape[-1])
    # A flattened copy is kept in the buffer that a second start would write.
    has_two_starts = all(len(source.shape) == len(shape) for source in sources)
    entries = passes + has_two_starts if passes > _UNSCHEDULED_DIGITS else 0
    columns = list(zip(sources, targets, strict=True))
    copy_bytes = shape[-1] * sum(source.dtype.itemsize * (1 + (target is None)) for source, target in columns)
    batch = _batch(shape, copy_bytes, (lines * DIGITS + entries) * word.itemsize)
    table = plan.temporary((math.prod(batch[:-1]) * lines, DIGITS), word)
    schedule = plan.temporary((math.prod(batch[:-1]), entries), np.dtype(np.int32)) if entries else None
    # Passes go back and forth between two arrays for each column, of which one is its result, if it has one.
    others = [plan.temporary(batch, source.dtype) if passes > 1 else None for source in sources]
    owns = [plan.temporary(batch, s.dtype) if t is None and passes > 2 else None for s, t in columns]
    first_free = others if passes % 2 else _either(targets, owns)
    sources = [flattened(plan, view, shape, spare) for view, spare in zip(sources, first_free, strict=True)]
    for number in itertools.product(*map(range, map(ceil_divide, shape[:-1], batch))):
        corner = map(operator.mul, number, batch)
        part = tuple(
            slice(at, minimum(at + step, n)) for at, step, n in zip(corner, batch, shape, strict=False)
        )
        start = tuple(slice(each.stop - each.start) for each in part)
        results = _parts(targets, part)
        turns = itertools.cycle((_parts(others, start), _either(results, _parts(owns, start))))
        destinations = [results, *itertools.islice(turns, passes - 1)][::-1]
        _launch_passes(plan, [_parts(sources, part), *destinations], order, table, schedule, tile)


def _batch(shape: Shape, copy_bytes: int, count_bytes: int) -> Shape:
    """The rows to sort at once, so that their copies and counts take little more than copies of all would.

    The sizes are those for one row.
    """
    batch, copies = list(shape[:-1]), math.prod(shape[:-1]) * copy_bytes
    allowed = copies + maximum(copies // 10, _TRIFLING_BYTES)
    while math.prod(batch) > maximum(allowed // (copy_bytes + count_bytes), 1):
        batch[batch.index(max(batch))] = ceil_divide(max(batch), 2)
    return (*batch, shape[-1])


def _parts(views: Targets, key: tuple[slice, ...]) -> Targets:
    return [None if view is None else layout.index(view, key) for view in views]


def _either(firsts: Targets, seconds: Targets) -> Targets:
    return [second if first is None else first for first, second in zip(firsts, seconds, strict=True)]


def _launch_passes(
    plan: Plan,
    buffers: list[Any],
    order: Order,
    table: View,
    schedule: View | None,
    tile: radix.OnesweepPolicy | None,
) -> None:
    """Each pass moves the columns from one of `buffers` to the next."""
    shape, passes = buffers[0][0].shape, len(buffers) - 1
    rows, tiles = math.prod(shape[:-1]), _tiles(tile, shape[-1])
    counts = table.window((rows, passes * DIGITS), (passes * table.strides[0], table.strides[1]))
    tile_words = layout.index(table, slice(rows * passes, None))
    plan_fill(plan, table, 0)
    keys = Input(tuple(buffers[0][: order.columns]), Digits(order))
    plan_counts(plan, keys, shape, len(shape) - 1, counts, incidental=True)
    moves = [as_columns(*pair) for pair in itertools.pairwise(buffers)]
    if schedule is not None:
        schedule, has_two_starts = layout.index(schedule, slice(rows)), schedule.shape[1] > passes
        plan.launch(
            schedule_passes,
            ceil_divide(rows, _SCHEDULE_THREADS),
            _SCHEDULE_THREADS,
            *(moves[0], order, counts, schedule, has_two_starts),
            max_threads=_SCHEDULE_THREADS,
            incidental=True,
        )
        if has_two_starts:
            moves.insert(0, as_columns(buffers[0], buffers[2]))
    for launch, columns in enumerate(moves):
        args = columns, Pass(order, launch, schedule), counts
        if tile is None:
            plan.launch(radix.counting_sort, rows, 1, *args, max_threads=1)
        else:
            _launch_onesweep(plan, (*args, tile_words, tiles, tile), rows * tiles)


def _tiles(tile: radix.OnesweepPolicy | None, length: int) -> int:
    return 0 if tile is None else ceil_divide(length, tile.threads * tile.items)


def _launch_onesweep(plan: Plan, args: tuple[Any, ...], blocks: int) -> None:
    tile: radix.OnesweepPolicy = args[-1]
    # Where a block must not wait for another, a first launch publishes what the second looks back for.
    for only_count in (False,) if plan.target.forward_progress else (True, False):
        plan.launch(
            radix.onesweep,
            blocks,
            tile.threads,
            *args,
            only_count,
            max_threads=tile.threads,
            min_blocks=max(plan.table.sort.threads_per_sm // tile.threads, 1),
            shared_bytes=tile.shared_bytes,
        )


def _tile(plan: Plan, sources: list[View], order: Order) -> radix.OnesweepPolicy | None:
    """None if the device works serially, or the elements are too large."""
    held, staged = (_policy(plan, sources, order, holds_keys) for holds_keys in (True, False))
    # Keys in shared memory cost more accesses there, which only a much larger tile repays.
    return staged if held and staged and 2 * staged.items >= 3 * held.items else held


def _policy(plan: Plan, sources: list[View], order: Order, holds_keys: bool) -> radix.OnesweepPolicy | None:
    sizes, has_values = plan.table.sort, len(sources) > order.columns
    types = [*(source.array_type.element for source in sources), UINT16 if holds_keys else UINT32]
    uses = [1] * len(sources) + [has_values or not holds_keys]
    threads = sizes.pair_threads if has_values else sizes.threads
    slot_bytes = sum(type_.size * used for type_, used in zip(types, uses, strict=True))
    histograms = 4 * DIGITS * threads // plan.target.warp_size
    room = (plan.target.limits.shared_bytes - histograms - _STATIC_BYTES) // (threads * slot_bytes)
    key_bytes = sum(type_.size for type_ in types[: order.columns]) if holds_keys else 0
    items = min(max(min(sizes.key_bytes // max(4, key_bytes), sizes.thread_bytes // slot_bytes), 1), room)
    if threads < DIGITS or items < 1:
        return None
    counts = [threads * items * used for used in uses]
    lengths = (round_up(count * type_.size, VECTOR_BYTES) for count, type_ in zip(counts, types, strict=True))
    *offsets, end = itertools.accumulate(lengths, initial=0)
    stages = tuple(zip(types, counts, offsets, strict=True))
    return radix.OnesweepPolicy(threads, items, stages, end, holds_keys, plan.target.forward_progress)


def as_columns(sources: Sequence[View], targets: Targets) -> Columns:
    shape = sources[0].shape
    space = IndexSpace(shape, Input(tuple(sources), together), Input(tuple(targets), together))
    rows = space.merged(space.axes[:-1])
    placed = space.place([*rows, space.axes[-1]], line(len(rows) + 1, VECTOR_BYTES))
    return Columns(placed[0].sources, placed[1].sources, extents(rows), shape[-1])
