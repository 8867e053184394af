"""Plans `map`, `copy` and `fill`, with one fragment for each thread."""

from __future__ import annotations

import itertools
import math
from typing import Any

from forgec.runtime import layout
from forgec.runtime.integers import minimum
from forgec.runtime.views import Shape, View
from forgec.stdlib.elementwise.kernel import map_fragments
from forgec.stdlib.planning import arguments, inference
from forgec.stdlib.planning.hints import Function, Out
from forgec.stdlib.planning.operands import Input, Output, Uniform, Unraveled, alone, line
from forgec.stdlib.planning.placement import (
    Axis,
    Counting,
    IndexSpace,
    ceil_divide,
    extents,
    run_length,
    views_of,
)
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.primitive import Primitive
from forgec.stdlib.planning.results import Results, check_writable
from forgec.stdlib.planning.symbolic import gcd
from forgec.types.composites import tuple_of
from forgec.types.scalars import BY_CLASS

# A longer side would leave a transposed fragment too large for the registers.
_LONGEST_SIDE = 8
# A result that fills less than one part in this many of its array is copied, so that the array can be freed.
_LEAST_SHARE = 4
# Freeing an array of up to this many bytes is not worth another launch.
_TRIFLING_BYTES = 64 * 1024


def plan_map(plan: Plan, x: Input, out: Output, shape: Shape, incidental: bool = False) -> None:
    if 0 in shape:
        return
    space, threads = IndexSpace(shape, out, x), plan.table.map.threads
    axes, fragment, group = _select(plan, space)
    width = run_length(space.views, plan.table.map.thread_bytes)
    if _gains_by_flattening(space, axes, width, len(views_of(out))):
        out, x = _place_flattened(space, axes, width, x)
        shape, fragment, group = (math.prod(extents(axes)),), (width,), (1,)
    else:
        out, x = space.place(axes, fragment)
        shape = extents(axes)
    groups = tuple(ceil_divide(n, a * b) for n, a, b in zip(shape, group, fragment, strict=True))
    blocks = ceil_divide(math.prod(groups) * math.prod(group), threads)
    args = x, out, shape, groups, group, fragment
    plan.launch(map_fragments, blocks, threads, *args, max_threads=threads, incidental=incidental)


def _select(plan: Plan, space: IndexSpace) -> tuple[list[Axis], Shape, Shape]:
    """The axes in the order that threads follow them, a thread's fragment, and a thread group's shape."""
    axes, sizes = space.by_stride(space.axes, 0), plan.table.map
    # An array with one value for each row is read once for a fragment, however wide its elements are.
    width = run_length(itertools.compress(space.views, axes[-1].steps), sizes.thread_bytes)
    fragment, group = line(len(axes), width), line(len(axes), 1)
    if (crossing := _crossing_axis(space, axes, width)) is not None:
        axes.insert(-1, axes.pop(crossing))
        side = min(run_length(space.views), _LONGEST_SIDE)
        fragment, group = (*group[2:], side, side), (*group[2:], *sizes.cluster)
    elif len(axes) > 1 and axes[-1].length < 8 * width:
        # In a short row, a ragged last fragment would be much of the work.
        fragment = line(len(axes), gcd(width, axes[-1].length))
    return axes, fragment, group


def _gains_by_flattening(space: IndexSpace, axes: list[Axis], width: int, outputs: int) -> bool:
    """Whether rows are not whole vectors, and only broadcast inputs keep the axes from merging.

    Such rows start at unaligned addresses, so only fragments that run on across rows can move as vectors.
    A fragment of several vectors, as the CPU has, is too long to follow across rows one element at a time.
    """
    if len(axes) == 1 or width > run_length(space.views):
        return False
    for at in range(len(space.views)):
        if not _is_flat(axes, at) and (at < outputs or all(axis.steps[at] for axis in axes)):
            return False
    return bool(axes[-1].length % width)


def _is_flat(axes: list[Axis], at: int) -> bool:
    """Whether one stride takes an array through all the axes."""
    return len(layout.merge_axes((axis.length, (axis.steps[at],)) for axis in axes)) == 1


def _place_flattened(space: IndexSpace, axes: list[Axis], width: int, x: Input) -> tuple[Output, Input]:
    """The operands on one axis. An input that is not flat works out its own index from the position."""
    shape = extents(axes)
    out, flat = space.place([Axis(math.prod(shape), axes[-1].steps)], (width,))
    _, by_rows = space.place(axes, line(len(axes), 1))
    numbers = iter(range(len(space.views) - len(views_of(x)), len(space.views)))
    sources = (
        Unraveled(rows, shape) if isinstance(given, View) and not _is_flat(axes, next(numbers)) else whole
        for given, whole, rows in zip(x.sources, flat.sources, by_rows.sources, strict=True)
    )
    return out, x._replace(sources=tuple(sources))


def plan_fill(plan: Plan, target: View, value: int) -> None:
    """Fills an array that a later launch of the same call updates."""
    plan_map(plan, Input((Uniform(value),), alone), Output((target,), alone, False), target.shape, True)


def _crossing_axis(space: IndexSpace, axes: list[Axis], width: int) -> int | None:
    """The axis along which an input is contiguous though the output is not, if both are worth a tile."""
    for at, view in enumerate(space.views):
        if not isinstance(view, Counting) and axes[-1].steps[at]:
            for number, axis in enumerate(axes[:-1]):
                is_contiguous = abs(axis.steps[at]) == view.dtype.itemsize
                if is_contiguous and minimum(axis.length, axes[-1].length) >= 4 * width:
                    return number
    return None


def deliver(plan: Plan, results: Results) -> Any:
    """Ends a plan: copies results from their temporaries to `out`, and returns what the call returns."""
    for temporary, target in results.copy_backs:
        plan_map(plan, Input((temporary,), alone), Output((target,), alone, False), target.shape, True)
    return results.given


def _apply(plan: Plan, x: Input, out: Any, name: str) -> Any:
    shape = arguments.shape_of(x)
    if out is not None:
        check_writable(first := out[0] if type(out) is tuple and out else out, "out")
        shape = first.shape
    x = arguments.broadcast(x, shape, name)
    results = Results(plan, out, shape, inference.element_of(plan.target, x))
    plan_map(plan, x, results.output(None, (), views_of(x)), shape)
    return deliver(plan, results)


@Primitive
def map(plan: Plan, f: Function, *xs: object, out: Out = None) -> Any:
    """`f` of each element of the arrays, which broadcast. A number or a struct counts as an array of it.

    A tuple of arrays gives `f` one tuple if it has a parameter for each of `xs`, and else an argument each.
    """
    if not xs:
        raise TypeError("map needs at least one array")
    operands = [arguments.as_input(x, "xs") for x in xs]
    sources = tuple(source for operand in operands for source in operand.sources)
    return _apply(plan, Input(sources, arguments.on_elements(f, "f", operands)), out, "xs")


@Primitive
def copy(plan: Plan, x: object, out: Out = None) -> Any:
    """A contiguous copy of `x`, or with `out`, what NumPy's `out[...] = x` does."""
    if type(x) in BY_CLASS and out is not None:
        return fill.planner(plan, out, x)
    if isinstance(x, View) and isinstance(out, View):
        x = _without_leading_ones(x, len(out.shape))
    return _apply(plan, arguments.as_input(x, "x"), out, "x")


def head(results: Any, length: int) -> Any:
    """The first elements of an array of any library, or of each in a tuple. It is for `Plan.finish`."""
    if type(results) is tuple:
        return tuple([head(each, length) for each in results])
    if isinstance(results, View):  # Slicing takes three times as long, and the device is idle meanwhile.
        return results.window((length, *results.shape[1:]), results.strides)
    return results[:length]


def trim(results: Any, length: int) -> Any:
    """As `head`, but a small part of a large array is copied."""
    if type(results) is tuple:
        return tuple(trim(each, length) for each in results)
    is_wasteful = length * _LEAST_SHARE < len(results) and results.nbytes > _TRIFLING_BYTES
    return copy(head(results, length)) if is_wasteful else head(results, length)


def _without_leading_ones(x: View, rank: int) -> View:
    while len(x.shape) > rank and x.shape[0] == 1:
        x = x.window(x.shape[1:], x.strides[1:])
    return x


@Primitive
def fill(plan: Plan, out: Any, value: Any) -> Any:
    """Sets every element of `out` to a number, a tuple or a struct."""
    targets = out if type(out) is tuple else (out,)
    for target in targets:
        check_writable(target, "out")
    types = [target.array_type.element for target in targets]
    wanted = tuple_of(types) if type(out) is tuple else types[0]
    return _apply(plan, arguments.adapted(arguments.as_input(value, "value"), wanted, "value"), out, "value")
