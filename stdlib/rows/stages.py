"""Runs a program one pass at a time, with the kernels of `reduce`, `scan` and `map`.

Those cut a long row up among blocks, and take rows that lie side by side together. The reductions of a pass
still share one launch, and nothing but totals and running totals goes through memory.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from forgec.runtime import layout
from forgec.runtime.views import Shape, View
from forgec.stdlib.elementwise import plan_map
from forgec.stdlib.planning.accumulators import Accumulation
from forgec.stdlib.planning.arguments import broadcast
from forgec.stdlib.planning.associativity import plan_check
from forgec.stdlib.planning.expressions import expression
from forgec.stdlib.planning.folds import Fold
from forgec.stdlib.planning.hints import Function
from forgec.stdlib.planning.operands import Index, Input, Output, Uniform, alone, together
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.reduction.planning import plan_reduction
from forgec.stdlib.rows.program import Dependencies, Lift, Program, Scan
from forgec.stdlib.scanning.planning import plan_scan
from forgec.types.composites import tuple_of
from forgec.types.dtypes import to_dtype


class _Combine(NamedTuple):
    """The operator on tuples with an accumulator of each fold."""

    folds: Any

    def __call__(self, left: Any, right: Any) -> Any:
        return tuple(fold.op(a, b) for fold, a, b in zip(self.folds, left, right, strict=True))


class _Finish(NamedTuple):
    """Calls `function` with each reduction's result, the elements of some arrays, and some numbers."""

    reductions: Any
    length: Any
    function: Any
    numbers: Any

    def __call__(self, totals: Any, *elements: Any) -> Any:
        pairs = zip(self.reductions, totals, strict=True)
        return self.function(
            *(each.result(total, self.length) for each, total in pairs), *elements, *self.numbers
        )


class Job(NamedTuple):
    """A program and its arrays, which all have the rank of `shape`."""

    program: Program
    graph: Dependencies
    x: Input
    types: Sequence[Any]  # of each value
    targets: dict[int, View]  # by the number of an output. Each is an input, or overlaps none.
    shape: Shape
    axes: Shape


class Stages:
    def __init__(self, plan: Plan, job: Job) -> None:
        program, self._graph, x, self._types, self._targets, self._shape, self._axes = job
        self._plan = plan
        self._steps: dict[int, Any] = dict(enumerate(program.steps, len(x.sources)))
        self._known = dict(enumerate(x.sources))  # the values that are in memory
        self._padded = tuple(1 if at in job.axes else length for at, length in enumerate(job.shape))

    def run(self) -> None:
        graph, last = self._graph, max(self._graph.levels)
        varying = {at: target for at, target in self._targets.items() if graph.varies[at]}
        uniform = {at: target for at, target in self._targets.items() if at not in varying}
        for level in range(last + 1):
            for at, kind in enumerate(graph.kinds):
                if kind is Scan and graph.levels[at] == level:
                    self._scan(at)
            if level == last - 1 and not varying:
                return self._reduce(graph.reductions(level), uniform)
            if totals := {at: self._temporary(at, self._padded) for at in graph.reductions(level)}:
                self._reduce(tuple(totals), totals)
                self._known.update(totals)
        # Row values come last, since they may overwrite what the others read.
        for wanted, shape in ((varying, self._shape), (uniform, self._padded)):
            if wanted:
                out = Output(tuple(wanted.values()), alone, True)
                plan_map(self._plan, self._input(tuple(wanted), shape), out, shape)
        return None

    def check_operators(self) -> None:
        """Checked mode's test of associativity, for the folds whose elements need no other fold."""
        graph = self._graph
        for at, step in self._steps.items():
            below = graph.needed(graph.operands[at], self._known) if graph.kinds[at] else None
            if below is not None and type(step.fold) is Fold and not any(graph.kinds[each] for each in below):
                x = self._input(graph.operands[at], self._shape, Lift(step.fold))
                commutes = type(step) is not Scan and step.commutes
                how = Accumulation(step.fold._replace(map=x.make), None, None, step.fold.type, commutes)
                plan_check(self._plan, x, how, self._shape, self._axes)

    def _scan(self, number: int) -> None:
        scan, total = self._steps[number], self._temporary(number, self._shape)
        x = self._input(self._graph.operands[number], self._shape, Lift(scan.fold))
        init = None if scan.init is None else Input((Uniform(scan.init),), alone)
        how = Accumulation(scan.fold._replace(map=x.make), init, scan.finish, total.array_type.element, False)
        plan_scan(self._plan, x, how, self._axes[0], scan.exclusive, False, total)
        self._known[number] = total

    def _reduce(self, numbers: Index, wanted: dict[int, View]) -> None:
        """One launch for some reductions, which stores row values that follow from their totals."""
        reductions = tuple(self._steps[at] for at in numbers)
        lifts = {at: Lift(self._steps[at].fold) for at in numbers}
        x = self._input(numbers, self._shape, together, lifts)
        folds = tuple(each.fold for each in reductions)
        fold = Fold(x.make, _Combine(folds), tuple_of([each.type for each in folds]))
        used = [at for at in self._graph.needed(wanted, {*self._known, *numbers}) if at in self._known]
        arrays = {at: known for at in used if isinstance(known := self._known[at], View)}
        plain = {at: known.value for at in used if isinstance(known := self._known[at], Uniform)}
        function = self._function((*numbers, *arrays, *plain), tuple(wanted), together, {})
        length = math.prod(self._shape[axis] for axis in self._axes)
        finish = _Finish(reductions, length, function, tuple(plain.values()))
        result = tuple_of([self._types[at] for at in wanted])
        how = Accumulation(fold, None, finish, result, all(each.commutes for each in reductions))
        extras = tuple(layout.broadcast(view, self._padded) for view in arrays.values())
        plan_reduction(self._plan, x, how, self._shape, self._axes, tuple(wanted.values()), True, extras)

    def _input(
        self, wanted: Index, shape: Shape, last: Function = together, changed: dict[int, Any] | None = None
    ) -> Input:
        """`last` of some values, computed from those in memory. `changed` replaces some steps' functions."""
        given = tuple(at for at in self._graph.needed(wanted, self._known) if at in self._known)
        function = self._function(given, wanted, last, changed or {})
        return broadcast(Input(tuple(self._known[at] for at in given), function), shape, "x")

    def _function(self, given: Index, wanted: Index, last: Function, changed: dict[int, Any]) -> Function:
        steps = [at for at in self._graph.needed(wanted, given) if at not in given]
        places = {at: place for place, at in enumerate((*given, *steps))}
        wiring = (*(self._graph.operands[at] for at in steps), wanted)
        functions = (*(changed.get(at, self._steps[at]) for at in steps), last)
        return expression(len(given), functions, tuple(tuple(places[at] for at in each) for each in wiring))

    def _temporary(self, number: int, shape: Shape) -> View:
        return self._plan.temporary(shape, to_dtype(self._types[number]))
