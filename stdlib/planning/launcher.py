"""The launcher for a call of a primitive. It serves arrays of any size that would get the same kernels.

A plan depends only on its arrays' types, addresses, extents and strides, on the plain values, on the
functions with all that they read, and on the tuning table. The launcher checks the arrays by the guards that
`tracing` records, and the rest against the example call. It then evaluates the traced expressions for the
shapes of new arrays, for grids and for kernels' arguments.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

import numpy as np

from forgec.backends.device import Allocation, Queue
from forgec.frontend.interface import Captures, in_library, is_opaque
from forgec.runtime.interop.pytorch import is_differentiable
from forgec.runtime.launcher import (
    Arguments,
    Bailout,
    Keywords,
    Launcher,
    allocation,
    arrays,
    autograd,
    objects,
    values,
)
from forgec.runtime.launcher.arrays import Reading
from forgec.runtime.launcher.launches import Submission
from forgec.runtime.launcher.routine import Routine, Word
from forgec.runtime.views import View
from forgec.stdlib.planning import tables
from forgec.stdlib.planning.arguments import Indices
from forgec.stdlib.planning.operands import Input, Varying
from forgec.stdlib.planning.plan import Allocated, Plan
from forgec.stdlib.planning.symbolic import Derived, Symbol
from forgec.stdlib.planning.tracing import Finishing, TracedView, TracingPlan
from forgec.types.arrays import VECTOR_BYTES
from forgec.types.composites import Composite
from forgec.types.scalars import BY_CLASS, Scalar

_NAMES = (str, np.dtype, Scalar, Composite)

Planner = Callable[[Plan, Arguments, Keywords], Any]


def write(
    args: Arguments,
    kwargs: Keywords,
    plan: Plan,
    planner: Planner,
    repeat: Callable[..., Any],
    generation: int,
) -> Launcher:
    """`plan` is what the general path has just done for these arguments. `repeat` joins torch's graph."""
    # Without an array, the device would depend on the environment.
    if not plan.arguments or plan.queue is None:
        raise Bailout
    traced = TracingPlan(plan)
    call = _Call(traced, plan.queue)
    r = call.routine
    positional, named = objects.arguments(r, args, kwargs)
    traced_args = tuple(map(call.match, positional, args))
    traced_kwargs = {name: call.match(named[name], kwargs[name]) for name in kwargs}
    if len(call.arguments) != len(plan.arguments):
        raise Bailout  # The planner has read an array's contents on the host.
    try:
        result = planner(traced, traced_args, traced_kwargs)
    except Exception as error:
        # It has just succeeded with plain integers, so it uses a size in a way that symbols lack.
        raise Bailout from error
    launches = traced.guard_launches()
    # Size classes are what most often tell one launcher from the next, so their guards come first.
    call.require_guards()
    objects.require_setting(r, tables.CHOSEN)
    objects.require_setting(r, tables.TENSOR_CORES)
    objects.require_entry(r, tables.TABLES, plan.target.name, tables.TABLES.get(plan.target.name))
    for inference in plan.inferences:
        call.require_apart(call.replay(inference.captures, inference.values))
    captured = [call.replay(launch.variant.captures, launch.values) for launch in plan.launched]
    submission = Submission(r, plan.queue, generation)
    if any(each.allocate and is_differentiable(each.view) for each in plan.allocations):
        autograd.hand_over_joining(r, call.arguments, repeat)
    for allocated, view in zip(plan.allocations, traced.new_arrays, strict=True):
        if isinstance(result, Finishing) and view is result.length:
            call.place(view, submission.new_count(allocated.view))
        else:
            call.allocate(allocated, view)
    for launch, slots in zip(launches, captured, strict=True):
        done = launch.example
        slots |= {slot: call.bind(value, done.values[slot]) for slot, value in launch.values.items()}
        grid, block = (list(map(call.evaluate, sizes)) for sizes in (launch.grid, launch.block))
        submission.add(done, slots, grid, call.evaluate(launch.shared_bytes), block)
    given = call.rebuild(result.results if isinstance(result, Finishing) else result)
    submission.submit()
    if isinstance(result, Finishing):
        given = objects.call_or_raise(r, result.function, given, objects.new_integer(submission.read_count()))
    return r.finish(given)


class _Call:
    """What a routine has in place of the example's arrays, functions and symbols."""

    def __init__(self, plan: TracingPlan, queue: Queue) -> None:
        self.routine = Routine()
        self.arguments: list[Reading] = []
        self._plan, self._queue = plan, queue
        self._views = {id(each.original): each.view for each in plan.arguments}
        self._replayer = values.Replayer(self.routine)
        # Each of these is by the id of what it stands for.
        self._objects: dict[int, Word] = {}
        self._bases: dict[int, Reading] = {}
        self._words: dict[int, Word] = {}

    def match(self, word: Word, value: Any) -> Any:
        """Checks one argument. Returns it as the traced planner takes it, with symbols for its sizes."""
        r = self.routine
        if id(value) in self._views:
            return self._match_array(word, value)
        if id(value) in self._objects:
            # The plan does not show which of the two it used where.
            r.require_equal(word, self._objects[id(value)])
        elif type(value) is Indices:
            objects.require_type(word, Indices)
            extents = objects.items(objects.attribute(word, "shape"), value.shape)
            return Indices(tuple(map(self._match_extent, extents, value.shape)))
        elif isinstance(value, Varying) and isinstance(value.value, np.number):
            (number,), example = objects.items(word, value), value.value
            r.require_equal(number, self._objects.setdefault(id(example), number))
            values.require_alike(number, example)
        elif (parts := values.parts(word, value)) is not None:
            members = tuple(itertools.starmap(self.match, parts))
            if any(member is not example for member, (_, example) in zip(members, parts, strict=True)):
                if type(value) not in (tuple, Input):
                    raise Bailout  # A primitive looks for arrays in no other struct.
                return Input(*members) if type(value) is Input else members
        elif callable(value) and is_opaque(value) and not _is_fixed(value):
            self._objects[id(value)] = word
            values.require_alike(word, value)
        elif value is None or type(value) in BY_CLASS or callable(value) or isinstance(value, _NAMES):
            values.require_exact(word, value)
        else:
            raise Bailout
        return value

    def _match_array(self, word: Word, value: Any) -> TracedView:
        array = arrays.read(word, value, self._views[id(value)])
        view = self._plan.argument(array.example)
        symbols = view.pointer, *view.shape, *view.strides
        words = array.pointer, *array.shape, *array.strides
        self._words.update(zip(map(id, symbols), words, strict=True))
        self._objects[id(view)], self._bases[id(view)] = word, array
        self.arguments.append(array)
        return view

    def _match_extent(self, word: Word, example: int) -> int:
        symbol = self._plan.trace.input(example)
        self._words[id(symbol)] = objects.integer(word)
        return symbol

    def require_guards(self) -> None:
        r, plan = self.routine, self._plan
        for (name, _), (view, size) in zip(plan.scratches, plan.scratch_arrays, strict=True):
            self._words[id(size)] = self._find_scratch(name, view)
        for condition, is_nonzero in plan.trace.guards:
            if condition.operation == ("eq" if is_nonzero else "ne"):
                r.require_equal(*map(self.evaluate, condition.operands))
            elif is_nonzero:
                r.require(self.evaluate(condition))
            else:
                r.require_equal(self.evaluate(condition), 0)

    def _find_scratch(self, name: Hashable, view: TracedView) -> Word:
        """Returns its size. If that is too small, a guard fails, and the general path grows it."""
        memory = objects.entry(self.routine.constant(self._queue.scratch), name)
        pointer = objects.integer(objects.slot(memory, Allocation, "pointer"))
        self._bases[id(view)] = Reading(view, pointer, [], [], allocation=memory, is_scratch=True)
        return objects.integer(objects.slot(memory, Allocation, "size"))

    def evaluate(self, number: Any) -> Word | int:
        if not isinstance(number, Symbol):
            return int(number)
        if id(number) not in self._words:
            assert number.operation is not None
            self._words[id(number)] = self.routine.emit(
                number.operation, *map(self.evaluate, number.operands)
            )
        return self._words[id(number)]

    def require_apart(self, slots: values.Slots) -> None:
        """A captured array overlaps no argument that the example's did not."""
        captured = [found for found in slots.values() if isinstance(found, Reading)]
        for first, second in itertools.product(captured, self.arguments):
            if not first.example.overlaps(second.example):
                self.routine.require_equal(first.overlaps(second), 0)

    def replay(self, captures: Captures, found: list[Any]) -> values.Slots:
        slots: values.Slots = {}
        leaves = found[: len(found) - sum(step.read is not None for step in captures.steps)]
        for slot, leaf in enumerate(leaves):
            if isinstance(leaf, View):
                continue
            if id(leaf) in self._objects:
                slots[slot] = self._objects[id(leaf)]
            elif is_opaque(leaf) and not _is_fixed(leaf):
                raise Bailout  # The planner made it, and it may hold any of the example's arguments.
        self._replayer.replay(captures, found, slots)
        return slots

    def allocate(self, example: Allocated, view: TracedView) -> None:
        r, shape = self.routine, list(map(self.evaluate, view.shape))
        if example.allocate is None:
            word, array = allocation.new_array(r, self._queue, example.view, shape)
        else:
            strides = list(map(self.evaluate, view.strides))
            word = allocation.new_foreign(r, example.allocate, example.original, shape, strides)
            array = arrays.read(word, example.original, example.view)
            # The trace took it to be dense and aligned, which another library need not make it.
            r.require_equal(array.pointer & (VECTOR_BYTES - 1), 0)
            for found, stride in zip(array.strides, strides, strict=True):
                r.require_equal(found, stride)
        self._objects[id(view)], self._bases[id(view)] = word, array

    def place(self, view: TracedView, array: Reading) -> None:
        """For a temporary that only kernels use, which needs no object."""
        self._bases[id(view)] = array

    def bind(self, value: TracedView | Symbol | Derived, example: Any) -> Word | Reading | values.Number:
        """One of a kernel's arguments."""
        if isinstance(value, TracedView):
            return self.window(value, example)
        if isinstance(value, Symbol):
            return values.Number(self._word(value))
        return objects.call(self.routine, value.function, objects.new_integer(self._word(value.argument)))

    def window(self, view: TracedView, example: View) -> Reading:
        base = self._bases[id(view.base)]
        if view.pointer is view.base.pointer:
            pointer = base.pointer
        elif view.is_own:
            pointer = base.pointer + (self._word(view.pointer) - view.base.pointer)
        else:
            pointer = self._word(view.pointer)
        shape, strides = (list(map(self._word, each)) for each in (view.shape, view.strides))
        return base._replace(example=example, pointer=pointer, shape=shape, strides=strides)

    def rebuild(self, result: Any) -> Word:
        if type(result) is tuple:
            return objects.new_tuple(self.routine, [self.rebuild(member) for member in result])
        if result is None:
            return self.routine.constant(None)
        if id(result) not in self._objects:
            raise Bailout
        return self._objects[id(result)]

    def _word(self, number: Any) -> Word:
        return self.routine.word(self.evaluate(number))


def _is_fixed(value: Any) -> bool:
    """Whether it is one of the library's own functions, which planners tell apart by identity."""
    return isinstance(value, FunctionType) and in_library(value) and not value.__closure__
