"""A second run of a planner, on arrays whose addresses, extents and strides are symbols.

It repeats a call that the general path has just made, and allocates and launches nothing. It leaves the
guards under which another call would choose the same kernels, and that call's arguments as expressions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self, cast

import numpy as np

from forgec.backends.device import Allocation
from forgec.frontend.interface import members
from forgec.runtime.integers import maximum, minimum
from forgec.runtime.launcher import Bailout
from forgec.runtime.specializations import Launched
from forgec.runtime.views import Shape, View
from forgec.stdlib.planning.plan import Inference, Launch, Plan
from forgec.stdlib.planning.symbolic import Derived, Symbol, Trace, example, guard, guard_value
from forgec.types.annotations import is_const
from forgec.types.arrays import SMALL_LIMIT, ArrayType, array_type
from forgec.types.composites import field_annotations, field_names

# No machine has addresses this high, so the made-up ones of new arrays start here.
_ADDRESS_LIMIT = 2**60
_ADDRESS_SPACING = 2**48
_LARGEST_ARRAY = 2**47


class TracedView(View):
    """A window on an argument, a new array or scratch memory, which is its `base`."""

    __slots__ = ("base",)

    def __init__(self, like: View, pointer: int, shape: Shape, strides: Shape, dtype: np.dtype) -> None:
        numbers = example(pointer), tuple(map(example, shape)), tuple(map(example, strides))
        # It has no owner: it refers to itself, and would keep the example's memory until a collection.
        super().__init__(like.device, *numbers, dtype, None, like.writable, like.library_queue)
        self.pointer, self._shape, self._strides = pointer, shape, strides
        self.base: TracedView = getattr(like, "base", self)
        self.array_type = _GuardedType(self, self.array_type)  # type: ignore[assignment]

    def window(self, shape: Shape, strides: Shape, offset: int = 0, dtype: np.dtype | None = None) -> Self:
        return type(self)(self, self.pointer + offset, shape, strides, self.dtype if dtype is None else dtype)

    def extent(self) -> tuple[int, int]:
        if 0 in self.shape:
            return self.pointer, self.pointer
        spans = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(minimum(span, 0) for span in spans), sum(maximum(span, 0) for span in spans)
        return self.pointer + low, self.pointer + (high + self.dtype.itemsize)

    def overlaps(self, other: View) -> bool:
        if isinstance(other, TracedView) and self.base is not other.base and (self.is_own or other.is_own):
            return False
        if not isinstance(other, TracedView):
            # A function has captured it. The launcher checks such arrays against whole arguments.
            low, high = map(example, self.base.extent())
            if low < other.extent()[1] and other.extent()[0] < high:
                raise Bailout
            return False
        (low, high), (other_low, other_high) = self.extent(), other.extent()
        return bool(maximum(low, other_low) < minimum(high, other_high))

    @property
    def is_own(self) -> bool:
        """Whether it is a new array or scratch memory, which nothing else overlaps."""
        return example(self.base.pointer) >= _ADDRESS_LIMIT

    def guard_type(self) -> None:
        """Guards all that a kernel may assume about the array."""
        found = array_type(self.array_type.element, self.pointer, self.shape, self.strides)
        for fact in found[1:]:
            guard_value(fact)


class _GuardedType:
    """An `ArrayType`. The element type is free to read, and any other field adds guards."""

    def __init__(self, view: TracedView, known: ArrayType) -> None:
        self.element, self._view, self._known = known.element, view, known

    def __getattr__(self, name: str) -> Any:
        self._view.guard_type()
        return getattr(self._known, name)


class TracedLaunch(NamedTuple):
    example: Launched
    grid: Shape
    block: Shape
    shared_bytes: int
    values: dict[int, TracedView | Symbol | Derived]  # by slot. The other slots are as in the example.


class Finishing(NamedTuple):
    """What `Plan.finish` leaves for the launcher to do."""

    function: Callable[[Any, int], Any]
    results: Any
    length: TracedView


class TracingPlan(Plan):
    """It takes types, memory and kernels from the example's plan, in the order in which that got them."""

    def __init__(self, plan: Plan) -> None:
        vars(self).update(vars(plan))
        self.launches, self.inferences = [], []
        self.trace = Trace()
        self.new_arrays: list[TracedView] = []  # one for each of `allocations`
        self.scratch_arrays: list[tuple[TracedView, int]] = []  # one for each of `scratches`, with its bytes
        self._inferences = iter(plan.inferences)

    def argument(self, view: View) -> TracedView:
        """An array like `view`, with new symbols for its address, its extents and its strides."""
        if view.pointer >= _ADDRESS_LIMIT:
            raise Bailout
        pointer = self.trace.input(view.pointer, (0, _ADDRESS_LIMIT - 1))
        shape, strides = (tuple(map(self.trace.input, each)) for each in (view.shape, view.strides))
        # Nearly every plan depends on these, and as the first guards they make most later ones unnecessary.
        for length, stride in zip(shape, strides, strict=True):
            guard(1 < length <= SMALL_LIMIT or length == 1)
            guard(stride == view.dtype.itemsize or 0 < stride <= SMALL_LIMIT)
        return TracedView(view, pointer, shape, strides, view.dtype)

    def recall_inference(self) -> Inference:
        self.inferences.append(next(self._inferences))
        return self.inferences[-1]

    def temporary(self, shape: Shape, dtype: np.dtype) -> View:
        like = self.allocations[len(self.new_arrays)].view
        guard(math.prod(shape) * dtype.itemsize < _LARGEST_ARRAY)
        self.new_arrays.append(self._own(like, shape, dtype))
        return self.new_arrays[-1]

    def result(self, shape: Shape, dtype: np.dtype, order: Shape | None = None) -> View:
        view = self.temporary(tuple(shape[axis] for axis in order) if order else shape, dtype)
        if order:
            strides = tuple(view.strides[order.index(axis)] for axis in range(len(shape)))
            like = self.allocations[len(self.new_arrays) - 1].view
            view = self.new_arrays[-1] = TracedView(like, view.pointer, shape, strides, dtype)
        return view

    def scratch(self, name: str, count: int, dtype: Any) -> View:
        _, like = self.scratches[len(self.scratch_arrays)]
        assert isinstance(like.owner, Allocation)
        size, itemsize = self.trace.input(like.owner.size, (0, _LARGEST_ARRAY)), like.dtype.itemsize
        guard(count * itemsize <= size)
        self.scratch_arrays.append((self._own(like, (size // max(itemsize, 1),), like.dtype), size))
        return self.scratch_arrays[-1][0]

    def _own(self, like: View, shape: Shape, dtype: np.dtype) -> TracedView:
        """Its address is made up, so that every guard can be checked before anything is allocated."""
        pointer = _ADDRESS_LIMIT + _ADDRESS_SPACING * (len(self.new_arrays) + len(self.scratch_arrays))
        strides = [dtype.itemsize]
        for length in shape[:0:-1]:
            strides.insert(0, strides[0] * maximum(length, 1))
        return TracedView(like, pointer, shape, tuple(strides[: len(shape)]), dtype)

    def run(self) -> None:
        raise Bailout  # The rest of the plan depends on data.

    def finish(self, function: Callable[[Any, int], Any], results: Any, count: View) -> Finishing:
        return Finishing(function, results, cast(TracedView, count))

    def guard_launches(self) -> list[TracedLaunch]:
        """Guards what decides each kernel's code: its arrays' types and its constants."""
        if len(self.launches) != len(self.launched):
            raise Bailout
        return list(map(self._guard_launch, self.launches, self.launched))

    def _guard_launch(self, launch: Launch, done: Launched) -> TracedLaunch:
        grid, block = _as_three(launch.grid), _as_three(launch.block)
        if tuple(map(example, grid + block)) != done.grid + done.block or 0 in done.grid:
            raise Bailout
        given = zip(launch.kernel._positional, launch.args, strict=False)
        leaves = (leaf for name, value in given for leaf in _leaves(value, name in launch.kernel._const))
        values = {}
        for slot, (leaf, is_constant) in enumerate(leaves, 1):  # The kernel's function has slot 0.
            if not _is_example(leaf, done.values[slot]):
                raise Bailout
            if isinstance(leaf, TracedView):
                leaf.guard_type()
            elif is_constant and isinstance(leaf, Symbol | Derived):
                guard_value(leaf.argument if isinstance(leaf, Derived) else leaf)
                continue
            elif not isinstance(leaf, Symbol | Derived):
                continue
            values[slot] = leaf
        return TracedLaunch(done, grid, block, launch.shared_bytes, values)


def _as_three(size: int | Shape) -> Shape:
    return (*size, 1, 1)[:3] if isinstance(size, tuple) else (size, 1, 1)


def _leaves(value: Any, is_constant: bool) -> Iterator[tuple[Any, bool]]:
    """An argument's leaves in the order of `flatten`, each with whether it is a compile-time constant."""
    if isinstance(value, np.void):
        raise Bailout
    if isinstance(value, View | Derived) or (items := members(value)) is None:
        yield value, is_constant
        return
    cls: Any = type(value)
    fixed = map(is_const, field_annotations(cls)) if field_names(cls) else [False] * len(items)
    for item, is_fixed in zip(items, fixed, strict=True):
        yield from _leaves(item, is_constant or is_fixed)


def _is_example(leaf: Any, value: Any) -> bool:
    """Whether the trace agrees with the call that it repeats."""
    if isinstance(leaf, TracedView):
        return tuple(map(example, leaf.shape + leaf.strides)) == value.shape + value.strides
    return leaf.value == value if isinstance(leaf, Symbol) else not isinstance(leaf, View)
