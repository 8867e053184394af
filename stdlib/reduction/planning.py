"""Shares a reduction out among threads and blocks."""

from __future__ import annotations

import math
import operator
from typing import Any

from forgec.runtime.views import Shape
from forgec.stdlib import arguments, layout
from forgec.stdlib.accumulators import Accumulation, Through, accumulation
from forgec.stdlib.associativity import plan_check
from forgec.stdlib.elementwise import deliver, plan_map
from forgec.stdlib.folds import Task
from forgec.stdlib.operands import Input, Output, line
from forgec.stdlib.placement import (
    Axis,
    Space,
    ceil_divide,
    ceil_power_of_two,
    distance,
    extents,
    floor_power_of_two,
    replace_views,
    run_length,
    views_of,
)
from forgec.stdlib.primitive import Plan, Primitive
from forgec.stdlib.reduction.kernel import Style, reduce_strips
from forgec.stdlib.reduction.splits import plan_split
from forgec.stdlib.results import Results
from forgec.types.arrays import VECTOR_BYTES
from forgec.types.composites import tuple_of

_STRIP_BYTES = 64  # at most, of a strip's accumulators
_CACHE_LINE = 128
# A block's share of a row, at least. This keeps scratch memory a small fraction of the input.
_SHORTEST_SHARE = 512
# Up to this many steps, one block is done before several could have met.
_UNSPLIT_STEPS = 4


@Primitive
def reduce(
    plan: Plan,
    x: Any,
    op: Any = operator.add,
    *,
    map: Any = None,
    finish: Any = None,
    init: Any = None,
    axis: Any = None,
    keepdims: bool = False,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """`finish(functools.reduce(op, map(x), init))` along some axes, or all. `op` need only be associative."""
    operand = arguments.as_input(x, "x", map)
    shape = arguments.shape_of(operand)
    axes = arguments.as_axes(axis, len(shape))
    return plan_reduction(
        plan, operand, accumulation(plan, operand, op, finish, init, dtype), shape, axes, out, keepdims
    )


def plan_reduction(
    plan: Plan,
    x: Input,
    how: Accumulation,
    shape: Shape,
    axes: Shape,
    out: Any,
    keepdims: bool = False,
    extras: Any = (),
    name: str = "out",
) -> Any:
    """`extras` are arrays of the result's shape, whose elements `finish` takes too."""
    rows = tuple(length for at, length in enumerate(shape) if at not in axes)
    is_empty = any(shape[axis] == 0 for axis in axes)
    how = (how.with_identity("an empty reduction") if is_empty else how).seeded(rows, axes)
    padded = tuple(1 if at in axes else length for at, length in enumerate(shape))
    results = Results(plan, out, padded if keepdims else rows, how.result, name)
    output = results.output(how.finish, views_of(x) + views_of(how.init), extras, extras)
    if not keepdims:
        output = replace_views(output, lambda view: layout.expand(view, axes))
    if is_empty:
        assert how.init is not None
        plan_map(plan, how.init._replace(make=Through(how.init.make, how.fold.type)), output, padded)
    elif 0 not in shape:
        plan_check(plan, x, how, shape, axes)
        _launch(plan, x, output, how, shape, axes)
    return deliver(plan, results)


def _launch(plan: Plan, x: Input, out: Output, how: Accumulation, shape: Shape, axes: Shape) -> None:
    space, inputs = Space(shape, x, how.init, out), views_of(x)
    leader = space.largest(len(inputs))
    kept = space.by_stride((axis for at, axis in enumerate(space.axes) if at not in axes), leader)
    chosen = [space.axes[at] for at in axes]
    folded = space.by_stride(chosen, leader) if how.commutes else space.merged(chosen)
    style, width = _style(plan, inputs, how, kept[-1], folded, leader)
    x, init, out = space.place(kept + folded, line(len(kept), width) + line(len(folded), style.depth))
    counts = (*extents(kept[:-1]), kept[-1].length // width)
    strips, length = math.prod(counts), math.prod(extents(folded))
    teams, members, blocks = _geometry(plan, style, strips, counts[-1], length // style.depth)
    groups, split = ceil_divide(strips, teams), None
    if blocks > 1:
        step = members * style.loads
        share = ceil_divide(length // style.depth, blocks * step) * step
        blocks = ceil_divide(length // style.depth, share)
        split = plan_split(plan, share, strips, groups, blocks, tuple_of([how.fold.type] * width))
    task = Task(x, init, out, how.fold, counts, extents(folded), width)
    # A larger accumulator needs its registers more than the multiprocessor needs a full wave.
    resident = min(plan.table.reduce.threads_per_sm // style.threads, 16) or None
    block = (members, teams) if style.along else (teams, members)
    plan.launch(
        reduce_strips,
        (groups, blocks),
        block,
        task,
        strips,
        length,
        split,
        style,
        max_threads=style.threads,
        min_blocks=resident if width * how.fold.type.size <= VECTOR_BYTES else None,
    )


def _style(
    plan: Plan, inputs: Any, how: Accumulation, rows: Axis, folded: list[Axis], leader: int
) -> tuple[Style, int]:
    """The kernel's style, and the width of a strip."""
    sizes, size = plan.table.reduce, how.fold.type.size
    along = rows.length == 1 or distance(folded[-1], leader) <= distance(rows, leader)
    vector = run_length(inputs, sizes.vector_bytes)
    if not along:
        width = vector
    elif how.commutes and folded[-1].length * distance(folded[-1], leader) >= _CACHE_LINE:
        width = sizes.rows
    else:
        width = 1
    width = math.gcd(width, rows.length, floor_power_of_two(_STRIP_BYTES // max(size, 1)))
    loads = max(sizes.loads // width, 1) if along else min(sizes.loads * vector // width, 16)
    depth = (vector if how.commutes else run_length(inputs, sizes.ordered_bytes)) if along else 1
    if not how.commutes:
        depth, loads = depth if along else loads, 1
    # A vector does not cross from one folded axis to the next.
    inner = folded[-1].length
    depth = math.gcd(depth, inner if len(folded) > 1 else floor_power_of_two(inner))
    seats = plan.target.limits.static_shared_bytes // 2 // (width * size + how.fold.type.alignment)
    threads = min(sizes.threads, floor_power_of_two(seats) * (plan.target.warp_size if along else 1))
    return Style(threads, along, not how.commutes, depth, loads), width


def _geometry(plan: Plan, style: Style, strips: int, abreast: int, vectors: int) -> tuple[int, int, int]:
    """The teams in a block, the members of a team, and the blocks that share a strip."""
    sizes, warp = plan.table.reduce, min(plan.target.warp_size, style.threads)
    room, steps = plan.sm_count * sizes.threads_per_sm, max(vectors // style.loads, 1)
    wanted = min(max(room // strips, ceil_divide(steps, sizes.most_steps)), steps)
    if style.along:
        # Even with rows to spare, lanes that share a row make their reads contiguous.
        coalescing = min(warp, floor_power_of_two(vectors // 2))
        members = max(min(floor_power_of_two(wanted), style.threads), coalescing)
        teams = max(min(style.threads // members, ceil_power_of_two(strips)), warp // members)
    else:
        teams = ceil_divide(abreast, ceil_divide(abreast, min(sizes.abreast, style.threads)))
        members = min(wanted, style.threads // teams)
        teams = min(style.threads // members, strips) if 2 * teams * members <= style.threads else teams
    steps //= members
    # One full wave of blocks, or else so many that the last, partial wave is short.
    wave = room // style.threads // ceil_divide(strips, teams)
    blocks = wave if steps <= sizes.wave_steps * wave else steps // sizes.most_steps
    most = min(
        steps if steps > _UNSPLIT_STEPS else 1,
        vectors * style.depth // _SHORTEST_SHARE,
        members * sizes.fan_in,
        plan.target.limits.max_grid[1],
    )
    return teams, members, max(min(blocks, most), 1)
