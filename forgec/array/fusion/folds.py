"""The library's reductions and scans as nodes of the graph."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from forgec.array.fusion.graph import Kind, Node, leaf
from forgec.backends.device import Device
from forgec.runtime.views import Shape, View
from forgec.stdlib import statistics
from forgec.stdlib.planning import arguments, operators
from forgec.stdlib.planning.accumulators import Accumulation, Through, accumulation, is_half
from forgec.stdlib.planning.operands import alone
from forgec.stdlib.planning.plan import Argument, Plan
from forgec.stdlib.planning.primitive import Primitive
from forgec.stdlib.reduction.planning import reduce
from forgec.stdlib.rows.program import Reduction, Scan
from forgec.stdlib.scanning.planning import scan
from forgec.types.composites import Type, tuple_of
from forgec.types.dtypes import to_dtype
from forgec.types.scalars import FLOAT32, INT64, UINT32, Scalar

_LARGEST_ACCUMULATOR = 64  # in bytes. A thread holds several.

# What these pass to `reduce` or `scan`.
_OPTIONS: dict[Primitive, dict[str, Any]] = {
    reduce: {},
    scan: {},
    statistics.sum: {},
    statistics.cumsum: {},
    statistics.prod: {"op": operator.mul},
    statistics.min: {"op": operators.minimum},
    statistics.max: {"op": operators.maximum},
    statistics.any: {"op": operator.or_, "map": bool},
    statistics.all: {"op": operator.and_, "map": bool},
}
_WIDENING = (statistics.sum, statistics.prod, statistics.cumsum)
_LOCATING = {statistics.argmin: operator.le, statistics.argmax: operator.ge}
# These take their first operand as an `Input`, and compute its elements as they go.
FOLDS = frozenset((*_OPTIONS, *_LOCATING, statistics.mean, statistics.var))


class Folding(NamedTuple):
    """The function of a node that is a reduction or a scan."""

    step: Reduction | Scan
    over: Shape  # what its operands broadcast to
    axes: Shape
    direction: int  # in which it takes a row: 1, -1, or 0 for either
    # The call that it stands for, which computes it best if no other work joins it.
    primitive: Primitive
    options: dict[str, Any]
    parts: int  # how many of its operands that call takes
    is_tuple: bool  # whether it takes them as a tuple


class _Plain(NamedTuple):
    """A `finish` that has no use for the row's length."""

    function: Any

    def __call__(self, total: Any, length: int) -> Any:
        return self.function(total)


class _Mean(NamedTuple):
    type: Any

    def __call__(self, total: Any, length: int) -> Any:
        # A number converts the int itself, which spares it float64.
        return self.type(total / (length if operators.members_of(total) is None else float(length)))


class _Variance(NamedTuple):
    type: Any
    ddof: Any

    def __call__(self, moments: Any, length: int) -> Any:
        return self.type(statistics.Variance(max(length - self.ddof, 0))(moments))


def gives_total(step: Reduction) -> bool:
    """Whether its result is its total, or for a mean a multiple of that, in the same type."""
    type_ = step.fold.type
    plain = type(step.finish) is _Plain and step.finish.function == Through(alone, type_)
    return step.init is None and (plain or (type(step.finish) is _Mean and step.finish.type == type_))


def fold_node(
    primitive: Primitive,
    options: dict[str, Any],
    parts: Sequence[Node],
    elements: tuple[Any, ...],
    is_tuple: bool,
    shape: Shape,
    device: Device,
) -> Node | None:
    """The node for a call, whose `options` are all its arguments but `x` and `out`, or None if there is none.

    `elements` has each part's type, or its value if it is no array. A mistake raises, as the call would.
    """
    named, is_scan = dict(options), primitive in (scan, statistics.cumsum)
    axis, keepdims, reverse = (
        named.pop("axis", None),
        named.pop("keepdims", False),
        named.pop("reverse", False),
    )
    axes = arguments.as_axes(axis, len(shape))
    if not 1 < math.prod(shape[at] for at in axes) <= 2**32 or 0 in shape or named.pop("segments", None):
        return None
    takes_one_axis = is_scan or primitive in _LOCATING
    if (takes_one_axis and isinstance(axis, Sequence)) or (is_scan and len(axes) > 1):
        return None
    if is_tuple and primitive not in (reduce, scan):
        return None
    is_usual = not is_tuple and named.keys() <= {"dtype", "ddof"}
    step, element = (_usual_step if is_usual else _step)(primitive, device, elements, is_tuple, **named)
    if step is None or not 0 < step.fold.type.size <= _LARGEST_ACCUMULATOR:
        return None
    operands, padded = list(parts), tuple(1 if at in axes else length for at, length in enumerate(shape))
    if primitive is statistics.var:
        operands.append(Node(Kind.FIRST, alone, parts, padded, elements[0]))
    elif primitive in _LOCATING:
        positions = tuple(length if at in axes else 1 for at, length in enumerate(shape))
        operands.append(leaf(arguments.Indices(positions), positions))
    direction = -1 if reverse else int(is_scan or not step.commutes)
    folding = Folding(step, shape, axes, direction, primitive, options, len(parts), is_tuple)
    if is_scan:
        return Node(Kind.SCAN, folding, operands, shape, element)
    rows = padded if keepdims else tuple(length for at, length in enumerate(shape) if at not in axes)
    return Node(Kind.REDUCE, folding, operands, rows, element)


def _step(
    primitive: Primitive, device: Device, elements: tuple[Any, ...], is_tuple: bool, **options: Any
) -> tuple[Any, Type]:
    """The step of a program over rows, or None, and the type of its results."""
    examples = tuple(example(device, each) if isinstance(each, Type) else each for each in elements)
    plan, x = planning_on(device), examples if is_tuple else examples[0]
    if primitive in _LOCATING:
        best = statistics.ArgBest(_LOCATING[primitive], tuple_of([elements[0], UINT32]), alone)
        return Reduction(best, None, _Plain(Through(_second, INT64)), True), INT64
    if primitive in (statistics.mean, statistics.var):
        return _moment(plan, x, primitive is statistics.var, **options)
    if primitive in _WIDENING:
        options["dtype"] = statistics.total_type(plan, x, options.get("dtype"), None)
    options |= _OPTIONS[primitive]
    how = _accumulation(plan, x, **{name: value for name, value in options.items() if name != "exclusive"})
    exclusive = bool(options.get("exclusive"))
    how = how.with_identity("an exclusive scan") if exclusive else how
    init = how.init and how.init.make(*(each.value for each in how.init.sources))
    finish = Through(how.finish or alone, how.result)
    if primitive in (scan, statistics.cumsum):
        return Scan(how.fold, init, finish, exclusive), how.result
    return Reduction(how.fold, init, _Plain(finish), how.commutes), how.result


_usual_step = functools.lru_cache(maxsize=256, typed=True)(_step)


def _moment(plan: Plan, x: Any, is_variance: bool, dtype: Any = None, ddof: float = 0) -> tuple[Any, Type]:
    type_ = statistics.mean_type(plan, x, dtype, None)
    working = FLOAT32 if is_half(type_) else type_
    if not is_variance:
        how = _accumulation(plan, x, dtype=working)
        return Reduction(how.fold, None, _Mean(type_), how.commutes), type_
    if not isinstance(type_, Scalar) or type_.kind not in "fc":
        return None, type_
    how = _accumulation(plan, (x, x), statistics.merge_moments, statistics.Moments(working))
    result = type_.part if type_.kind == "c" else type_
    return Reduction(
        how.fold, None, _Variance(result, ddof if type(ddof) is int else float(ddof)), True
    ), result


def _accumulation(
    plan: Plan,
    x: Any,
    op: Any = operator.add,
    map: Any = None,
    finish: Any = None,
    init: Any = None,
    dtype: Any = None,
) -> Accumulation:
    return accumulation(plan, arguments.as_input(x, "x", map), op, finish, init, dtype)


def _second(pair: Any) -> Any:
    return pair[1]


def example(device: Device, element: Type, shape: Shape = ()) -> View:
    """An array with no memory, from which a planner can tell types."""
    return View(device, 0, shape, (0,) * len(shape), to_dtype(element), None)


def planning_on(device: Device) -> Plan:
    """A plan that only answers questions about types."""
    return Plan([Argument("x", None, example(device, INT64))], "default", compiling=True)
