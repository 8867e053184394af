"""Shifted slices of one array, which share their loads.

A thread takes a box of elements, and loads each element under that box's stencil once. It does so in the
aligned vectors of the array itself, which most of the slices would miss.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from forgec.intrinsics import compile_time
from forgec.runtime.views import Shape, View
from forgec.stdlib.elementwise import deliver
from forgec.stdlib.elementwise.kernel import map_fragments
from forgec.stdlib.planning import arguments, inference
from forgec.stdlib.planning.hints import Function, Out
from forgec.stdlib.planning.operands import Index, Input, alone, line
from forgec.stdlib.planning.placement import IndexSpace, ceil_divide, run_length, views_of
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.primitive import Primitive
from forgec.stdlib.planning.results import Results
from forgec.types.arrays import VECTOR_BYTES
from forgec.types.composites import Const

_RADIUS = 4  # the farthest that a slice may lie from the first, along each axis
_SHORTEST_ROW = 32  # In a shorter one, the ragged last box would be much of the work.
_ROWS = 4  # of a box, if the slices are shifted across rows. Long vectors get half as many.
_NARROWEST = 2  # box, in elements
_MOST_BYTES = 128  # of a stencil's elements. A larger one would not fit the registers.


class Stencil(NamedTuple):
    members: Index  # which operands are its slices
    shifts: tuple[Index, ...]  # of each from the corner of their bounding box, in elements


def find_stencils(operands: Sequence[Any], shape: Shape) -> tuple[Stencil, ...]:
    """The sets of operands that have this shape, and are slices of one array a few elements apart."""
    if not shape or shape[-1] < _SHORTEST_ROW or 0 in shape:
        return ()
    alike: dict[Any, list[int]] = {}
    for at, each in enumerate(operands):
        if isinstance(each, View) and each.shape == shape and each.strides[-1] == each.dtype.itemsize > 0:
            alike.setdefault((id(each.owner), each.strides, each.dtype), []).append(at)
    found = []
    for first, *others in alike.values():
        shifts = {at: shift for at in others if (shift := _shift(operands[first], operands[at])) is not None}
        shifts[first] = (0,) * len(shape)
        corner = tuple(map(min, zip(*shifts.values(), strict=True)))
        if 1 < len(set(shifts.values())) <= _MOST_BYTES // operands[first].dtype.itemsize:
            moved = (tuple(a - b for a, b in zip(shift, corner, strict=True)) for shift in shifts.values())
            found.append(Stencil(tuple(shifts), tuple(moved)))
    return tuple(found)


def _shift(first: View, other: View) -> Index | None:
    shift, rest = [], other.pointer - first.pointer
    for stride in first.strides:
        shift.append(round(rest / stride) if stride > 0 else 0)
        rest -= shift[-1] * stride
    return tuple(shift) if rest == 0 and max(map(abs, shift)) <= _RADIUS else None


class _Neighbours(NamedTuple):
    """A source whose elements are tuples, with an element of each slice."""

    box: Any  # the slices' bounding box, as a `Strided`
    shifts: Const[tuple[Index, ...]]

    def load(self, origin: Index, fragment: Index) -> Any:
        runs, picks = _cover(fragment, self.shifts, self.box.run)
        loaded = tuple(
            self.box.load(tuple(a + b for a, b in zip(origin, start, strict=True)), line(len(origin), length))
            for start, length in runs
        )
        return tuple(tuple(loaded[run][place] for run, place in cell) for cell in picks)


@compile_time
def _cover(fragment: Index, shifts: tuple[Index, ...], run: int) -> tuple[Any, Any]:
    """Aligned runs of just what a fragment needs, and for each cell and shift, its run and place in that."""
    cells = [
        [tuple(a + b for a, b in zip(cell, shift, strict=True)) for shift in shifts]
        for cell in itertools.product(*map(range, fragment))
    ]
    needed, widest = set(itertools.chain(*cells)), math.gcd(run or 1, fragment[-1])
    runs: list[tuple[Index, int]] = []
    places: dict[Index, tuple[int, int]] = {}
    for start in sorted(needed):
        if start not in places:
            row = [(*start[:-1], start[-1] + step) for step in range(math.gcd(widest, start[-1]))]
            while not needed.issuperset(row):
                row = row[: len(row) // 2]
            places.update((cell, (len(runs), place)) for place, cell in enumerate(row))
            runs.append((start, len(row)))
    return tuple(runs), tuple(tuple(places[each] for each in cell) for cell in cells)


class _Ungrouped(NamedTuple):
    """Takes the operands that stand alone, and then each stencil's tuple. `function` has its own order."""

    function: Any
    single: Const[int]
    order: Const[Index]

    def __call__(self, *values: Any) -> Any:
        flat = (*values[: self.single], *(value for group in values[self.single :] for value in group))
        return self.function(*(flat[at] for at in self.order))


@Primitive
def map_stencils(plan: Plan, f: Function, xs: Any, stencils: tuple[Stencil, ...], out: Out = None) -> Any:
    """`map(f, *xs)`, with what `find_stencils` has found in `xs`. `out` has the slices' shape."""
    x = arguments.as_input(xs, "xs", f)
    shape = arguments.shape_of(x)
    results = Results(plan, out, shape, inference.element_of(plan.target, x))
    output = results.output(None, (), views_of(x))
    grouped = [at for stencil in stencils for at in stencil.members]
    single = [at for at in range(len(x.sources)) if at not in grouped]
    space = IndexSpace(shape, output, Input(tuple(x.sources[at] for at in single), alone))
    boxes = [_bounding_box(x.sources[each.members[0]], each.shifts) for each in stencils]
    width = run_length([*space.views, *boxes])
    if plan.table.map.thread_bytes <= VECTOR_BYTES:
        # Each store of a warp should be one run of memory, so a row of a box is one aligned vector.
        stored = space.place(space.axes, line(len(shape), width))[0].destinations
        width = min(width, max(_NARROWEST, *(each.run for each in stored)))
    fragment = line(len(shape), width)
    if len(shape) > 1 and any(shift[-2] for stencil in stencils for shift in stencil.shifts):
        fragment = (*fragment[:-2], _ROWS if width < 8 else _ROWS // 2, width)
    output, others = space.place(space.axes, fragment)
    sources = list(others.sources)
    for box, stencil in zip(boxes, stencils, strict=True):
        own = IndexSpace(box.shape, Input((box,), alone))
        sources.append(_Neighbours(own.place(own.axes, fragment)[0].sources[0], stencil.shifts))
    order = tuple((single + grouped).index(at) for at in range(len(x.sources)))
    x, threads = Input(tuple(sources), _Ungrouped(f, len(single), order)), plan.table.map.threads
    groups = tuple(map(ceil_divide, shape, fragment))
    args = x, output, shape, groups, line(len(shape), 1), fragment
    plan.launch(map_fragments, ceil_divide(math.prod(groups), threads), threads, *args, max_threads=threads)
    return deliver(plan, results)


def _bounding_box(first: View, shifts: tuple[Index, ...]) -> View:
    reach = map(max, zip(*shifts, strict=True))
    offset = -sum(steps * stride for steps, stride in zip(shifts[0], first.strides, strict=True))
    return first.window(
        tuple(n + more for n, more in zip(first.shape, reach, strict=True)), first.strides, offset
    )
