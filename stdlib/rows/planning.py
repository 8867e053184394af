"""From a program over rows to its launches."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from forgec.runtime import layout
from forgec.runtime.views import Shape, View
from forgec.stdlib.elementwise import deliver
from forgec.stdlib.planning import arguments
from forgec.stdlib.planning.operands import Index, Input, together
from forgec.stdlib.planning.placement import (
    replace_views,
    views_of,
)
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.primitive import Primitive
from forgec.stdlib.planning.results import Results
from forgec.stdlib.rows.launching import launch_rows
from forgec.stdlib.rows.program import Program, dependencies
from forgec.stdlib.rows.stages import Job, Stages
from forgec.types.dtypes import to_dtype

# For each axis of an array that is longer than 1, the axis of an index space that it follows. With None,
# only its first element is read.
Placement = tuple[int | None, ...]


class Layout(NamedTuple):
    """How a program's values lie in an index space, none of whose axes has length 1."""

    rank: int
    axes: Shape  # the folded ones. A scan has one.
    reverse: bool  # whether rows are taken from their ends
    placements: tuple[Placement, ...]  # of the sources
    outputs: Index
    # Those outputs of which only the sum over all rows is wanted. The last axis is then the folded one.
    summed: Index = ()


@Primitive
def fold_rows(
    plan: Plan, sources: Any, program: Program, types: Any, where: Layout, out: Any = None
) -> tuple[View, ...]:
    """Gives an array for each output, with no axes of length 1. A summed one may have fewer rows.

    `out` takes a program's only output, or is a tuple with an array or None for each. `types` has the type of
    each step. No step may read an array for itself.
    """
    pairs = zip(arguments.as_input(sources, "sources").sources, where.placements, strict=True)
    x = Input(tuple(_place(s, axes, where.rank) if isinstance(s, View) else s for s, axes in pairs), together)
    shape, axes = arguments.shape_of(x), where.axes
    graph = dependencies(program, tuple(not set(axes).isdisjoint(each) for each in where.placements))
    types = (*(each.array_type.element if isinstance(each, View) else None for each in x.sources), *types)
    flipped = axes if where.reverse else ()
    job = Job(
        program, graph, replace_views(x, lambda view: layout.flip(view, *flipped)), types, {}, shape, axes
    )
    outs = dict(zip(where.outputs, out if type(out) is tuple else (out,) * len(where.outputs), strict=True))
    results = []

    def add_targets(numbers: Iterable[int]) -> None:
        for at in numbers:
            own = tuple(axis for axis in range(where.rank) if graph.varies[at] or axis not in axes)
            if outs[at] is None:
                outs[at] = plan.result(tuple(shape[axis] for axis in own), to_dtype(types[at]))
            target = _place(outs[at], own, where.rank)
            results.append(Results(plan, target, target.shape, types[at]))
            (target,) = results[-1].output(None, (), views_of(x)).destinations
            job.targets[at] = layout.flip(target, *flipped)

    add_targets(at for at in where.outputs if at not in where.summed)
    if where.summed and (sums := launch_rows(plan, job, out is not None, where.summed)) is not None:
        outs.update(zip(where.summed, sums, strict=True))
    else:
        add_targets(where.summed)
        if launch_rows(plan, job, out is not None, ()) is None:
            Stages(plan, job).run()
    for each in results:
        deliver(plan, each)
    return tuple(outs.values())


def _place(view: View, placement: Placement, rank: int) -> View:
    """A view with `rank` axes, which has length 1 on those that `placement` does not name."""
    shape, strides = [1] * rank, [0] * rank
    longer = [
        (length, stride) for length, stride in zip(view.shape, view.strides, strict=True) if length != 1
    ]
    for axis, (length, stride) in zip(placement, longer, strict=True):
        if axis is not None:
            shape[axis], strides[axis] = length, stride
    return view.window(tuple(shape), tuple(strides))
