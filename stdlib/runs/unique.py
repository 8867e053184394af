"""`unique`: the first of each run in a sorted copy.

A long array of numbers goes into a hash set first, so that only its distinct ones are sorted.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import global_idx
from forgec.runtime import layout
from forgec.runtime.integers import minimum
from forgec.runtime.kernel import kernel
from forgec.runtime.views import View
from forgec.stdlib.counting import plan_counts
from forgec.stdlib.elementwise import head, plan_fill, plan_map, trim
from forgec.stdlib.planning import arguments
from forgec.stdlib.planning.hints import DeviceArray, Function
from forgec.stdlib.planning.operands import Input, Output, alone, together
from forgec.stdlib.planning.operators import members_of
from forgec.stdlib.planning.placement import Counting, IndexSpace, ceil_divide, floor_power_of_two
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.primitive import Primitive
from forgec.stdlib.runs.hashing import HashSet, add_all
from forgec.stdlib.runs.heads import plan_heads, plan_labels
from forgec.stdlib.selection.kernel import Selector
from forgec.stdlib.selection.planning import plan_selection
from forgec.stdlib.sorting.planning import Sortable, as_rows, flattened, plan_sort, sortable
from forgec.types.composites import Const
from forgec.types.scalars import Scalar

_INT64 = np.dtype(np.int64)
# Hashing means another wait, which pays from this many times the longest row that one block sorts.
_LEAST_NETWORKS = 512
# A set has a slot for so many elements, so that little is lost when it proves too small.
_PER_SLOT = 8
# A larger set than this would not stay in a GPU's cache.
_MOST_SLOTS = 2**22
_WIDTH = 4  # numbers that a thread hashes at once


@Primitive
def unique(
    plan: Plan,
    x: object,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    key: Function | None = None,
    equal_nan: bool = True,
) -> Any:
    """As `np.unique`: the distinct elements in order, and what else is asked for. It waits for their number.

    With `key`, elements whose keys are equal count as one, and the first stands for them.
    """
    wanted = _Wanted(bool(return_index), bool(return_inverse), bool(return_counts), bool(equal_nan))
    if key is None and isinstance(x, View) and not return_index and _suits_hashing(plan, x):
        return _by_hashing(plan, x, wanted)
    return _by_sorting.planner(plan, x, key, wanted)


class _Wanted(NamedTuple):
    first_index: bool
    inverse: bool
    counts: bool
    equal_nan: bool


@Primitive
def _by_sorting(plan: Plan, x: object, key: Function | None, wanted: _Wanted) -> Any:
    operand = sortable(plan, x, key, False)
    shape, count = operand.elements[0].shape, plan.temporary((), _INT64)
    room = (math.prod(shape),)
    values = [plan.result(room, source.dtype) for source in operand.elements]
    index, inverse, counts = (
        plan.result(extents, _INT64) if is_wanted else None
        for extents, is_wanted in zip((room, shape, room), wanted, strict=False)
    )
    results = tuple(values) if type(x) is tuple else values[0], index, inverse, counts
    if 0 in shape:
        return _assembled(*results)
    _plan_runs(plan, operand, wanted.equal_nan, values, index, inverse, counts, count)
    return plan.finish(_trimmed, results, count)


def _assembled(*results: Any) -> Any:
    wanted = tuple(each for each in results if each is not None)
    return wanted if len(wanted) > 1 else wanted[0]


def _trimmed(results: Any, length: int) -> Any:
    values, index, counts = (x if x is None else trim(x, length) for x in (*results[:2], results[3]))
    return _assembled(values, index, results[2], counts)


class _Differs(NamedTuple):
    key: Any
    equal_nan: Const[bool]

    def __call__(self, element: Any, previous: Any) -> bool:
        return _differ(self.key(*element), self.key(*previous), self.equal_nan)


def _differ(a: Any, b: Any, equal_nan: bool) -> bool:
    if (parts := members_of(a)) is not None:
        return any(_differ(*pair, equal_nan) for pair in zip(parts, members_of(b), strict=True))
    return bool(a != b) and not (equal_nan and a != a and b != b)


def _plan_runs(
    plan: Plan,
    operand: Sortable,
    equal_nan: bool,
    values: list[View],
    index: View | None,
    inverse: View | None,
    counts: View | None,
    count: View,
) -> None:
    computed, elements, order, words = operand
    sources, shape, threads = computed + elements, values[0].shape, plan.table.map.threads
    (positions,) = arguments.as_input(arguments.Indices(shape), "x").sources
    ordered = [plan.temporary(shape, source.dtype) for source in sources]
    columns, blocks = [as_rows(source, None) for source in sources], ceil_divide(shape[0], threads)
    if index is None and inverse is None:
        origins = None
        plan_sort(plan, columns, ordered, order, words)
    else:
        origins = plan.temporary(shape, _INT64)
        plan_sort(plan, [*columns, positions], [*ordered, origins], order, words)
    keys = Input(tuple(ordered[: order.columns]), together)
    heads = plan_heads(plan, keys, _Differs(order.key, equal_nan), shape[0])
    starts = None if counts is None else plan.temporary(shape, _INT64)
    moves = [*zip(ordered[len(computed) :], values, strict=True), (origins, index), (positions, starts)]
    # Every thread of `count_runs` reads the number of runs, and `count` may be in the host's memory.
    runs = count if counts is None else plan.temporary((), _INT64)
    _plan_kept(plan, [move for move in moves if move[1] is not None], heads, runs)
    if counts is not None:
        plan.launch(count_runs, blocks, threads, starts, runs, counts, count, max_threads=threads)
    if inverse is not None:
        args = plan_labels(plan, heads), origins, layout.reshape(inverse, shape)
        plan.launch(restore_order, blocks, threads, *args, max_threads=threads)


def _plan_kept(plan: Plan, moves: list[Any], keep: View, count: View) -> None:
    """Moves the elements where `keep` is not zero, from the first array of each pair to the second."""
    sources, targets = zip(*moves, strict=True)
    x, selector = Input((*sources, keep), together), Selector(len(sources), alone, len(sources))
    plan_selection(plan, x, selector, Output(targets, alone, True), count, keep.shape)


@kernel
def count_runs(starts: DeviceArray, runs: DeviceArray, counts: DeviceArray, count: DeviceArray) -> None:
    at = global_idx()
    if at == 0:
        count[()] = runs[()]
    if at < runs[()]:
        counts[at] = (starts[at + 1] if at + 1 < runs[()] else len(starts)) - starts[at]


@kernel
def restore_order(labels: DeviceArray, origins: DeviceArray, inverse: DeviceArray) -> None:
    if global_idx() < len(labels):
        inverse[origins[global_idx()]] = labels[global_idx()]


def _suits_hashing(plan: Plan, x: View) -> bool:
    """Only CUDA and the CPU are sure to compare and swap 64 bits."""
    element = x.array_type.element
    if not isinstance(element, Scalar) or element.kind == "c" or plan.target.family not in ("cuda", "cpu"):
        return False
    return math.prod(x.shape) >= _LEAST_NETWORKS * plan.table.sort.network_length


def _by_hashing(plan: Plan, x: View, wanted: _Wanted) -> Any:
    """Lists the set's members. If it gave up it lists none, and `_finish_hashing` sorts after all."""
    size, sizes, itemsize = math.prod(x.shape), plan.table.counting, x.dtype.itemsize
    # Narrow types have few values.
    room = minimum(floor_power_of_two(size // _PER_SLOT), min(_MOST_SLOTS, 4 * 256**itemsize))
    slots = plan.temporary((room + 1,), np.dtype(f"u{max(itemsize, 4)}"))
    failed, count = plan.temporary((), np.dtype(np.uint32)), plan.temporary((), _INT64)
    space = IndexSpace((size,), Input((flattened(plan, as_rows(x, None), (size,)),), alone))
    plan_fill(plan, slots, 0)
    plan_fill(plan, failed, 0)
    plan.launch(
        add_all,
        plan.sm_count * sizes.blocks_per_sm,
        sizes.threads,
        *(*space.place(space.axes, (_WIDTH,)), size, HashSet(slots), failed, _WIDTH, wanted.equal_nan),
        max_threads=sizes.threads,
        min_blocks=sizes.blocks_per_sm,
    )
    members = plan.temporary(slots.shape, x.dtype)
    bits = Output(
        (members.window(slots.shape, members.strides, dtype=np.dtype(f"u{itemsize}")),), alone, False
    )
    listed = Input((slots, Counting(0, slots.shape, (1,)), slots, failed), _member)
    plan_selection(plan, listed, Selector(2, _is_member, 2), bits, count, slots.shape)
    return plan.finish(functools.partial(_finish_hashing, wanted), (x, slots, members), count)


def _member(word: Any, slot: Any) -> Any:
    return word * (slot > 0)


def _is_member(word: Any, failed: Any) -> bool:
    return bool(word != 0 and not failed)


def _finish_hashing(wanted: _Wanted, arrays: Any, count: int) -> Any:
    x, slots, members = arrays
    return _from_set(x, slots, head(members, count), wanted) if count else _by_sorting(x, None, wanted)


@Primitive
def _from_set(plan: Plan, x: View, slots: View, members: View, wanted: _Wanted) -> Any:
    """Sorts the members, which also merges the two zeros and the NaNs, and then looks up each element."""
    values, count = plan.result(members.shape, x.dtype), plan.temporary((), _INT64)
    inverse = plan.result(x.shape, _INT64) if wanted.inverse else None
    counts = plan.result(members.shape, _INT64) if wanted.counts else None
    ranks = plan.temporary(members.shape, _INT64) if wanted.inverse or wanted.counts else None
    _plan_runs(plan, sortable(plan, members, None, False), True, [values], None, ranks, None, count)
    if ranks is not None:
        label, threads = (
            _Label(HashSet(slots), plan.temporary(slots.shape, np.dtype(np.uint32))),
            plan.table.map.threads,
        )
        plan.launch(
            label_slots,
            ceil_divide(ranks.shape[0], threads),
            threads,
            members,
            ranks,
            label,
            max_threads=threads,
        )
        labels = Input((x,), label)
        if inverse is not None:
            plan_map(plan, labels, Output((inverse,), alone, False), x.shape)
            labels = Input((inverse,), alone)
        if counts is not None:
            plan_fill(plan, counts, 0)
            plan_counts(
                plan, Input(labels.sources, _AsBin(labels.make)), x.shape, 0, layout.expand(counts, [0])
            )
    return plan.finish(_trimmed, (values, None, inverse, counts), count)


class _Label(NamedTuple):
    """From a number in a set to its place in the result."""

    members: HashSet
    of_slots: Any

    def __call__(self, number: Any) -> Any:
        return self.of_slots[self.members.find(number)]


class _AsBin(NamedTuple):
    label: Any

    def __call__(self, element: Any) -> Any:
        return (self.label(element),)


@kernel
def label_slots(members: DeviceArray, ranks: DeviceArray, label: _Label) -> None:
    if global_idx() < len(members):
        label.of_slots[label.members.find(members[global_idx()])] = ranks[global_idx()]
