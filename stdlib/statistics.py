"""NumPy's reductions and running totals, with its types and its NaNs."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import typeof
from forgec.runtime import layout
from forgec.runtime.views import Shape, View
from forgec.stdlib.planning import arguments, inference, operators
from forgec.stdlib.planning.accumulators import Accumulation, Through, accumulation, is_half, widened
from forgec.stdlib.planning.hints import Axes, DTypeLike, Element, Operator, Out
from forgec.stdlib.planning.operands import Grouped, Input, together
from forgec.stdlib.planning.placement import replace_views, views_of
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.primitive import Primitive
from forgec.stdlib.planning.symbolic import derived
from forgec.stdlib.reduction.planning import plan_reduction, reduce
from forgec.stdlib.scanning.planning import scan
from forgec.types.composites import Type, tuple_of
from forgec.types.dtypes import element_type
from forgec.types.promotion import promote
from forgec.types.scalars import FLOAT32, FLOAT64, INT64, UINT32, Scalar

_reduce = reduce.planner


@Primitive
def sum(
    plan: Plan, x: object, axis: Axes = None, dtype: DTypeLike = None, out: Out = None, keepdims: bool = False
) -> Any:
    """As `np.sum`."""
    return _reduce(
        plan, x, operator.add, axis=axis, keepdims=keepdims, dtype=total_type(plan, x, dtype, out), out=out
    )


@Primitive
def prod(
    plan: Plan, x: object, axis: Axes = None, dtype: DTypeLike = None, out: Out = None, keepdims: bool = False
) -> Any:
    """As `np.prod`."""
    return _reduce(
        plan, x, operator.mul, axis=axis, keepdims=keepdims, dtype=total_type(plan, x, dtype, out), out=out
    )


@Primitive
def cumsum(plan: Plan, x: object, axis: int | None = None, dtype: DTypeLike = None, out: Out = None) -> Any:
    """As `np.cumsum`."""
    return scan.planner(plan, x, axis=axis, dtype=total_type(plan, x, dtype, out), out=out)


@Primitive
def min(plan: Plan, x: object, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Any:
    """As `np.min`: NaN if there is one."""
    _refuse_empty(x, axis, "min")
    return _reduce(plan, x, operators.minimum, axis=axis, keepdims=keepdims, out=out)


@Primitive
def max(plan: Plan, x: object, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Any:
    """As `np.max`: NaN if there is one."""
    _refuse_empty(x, axis, "max")
    return _reduce(plan, x, operators.maximum, axis=axis, keepdims=keepdims, out=out)


@Primitive
def any(plan: Plan, x: object, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Any:
    """As `np.any`."""
    return _reduce(plan, x, operator.or_, map=bool, axis=axis, keepdims=keepdims, out=out)


@Primitive
def all(plan: Plan, x: object, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Any:
    """As `np.all`."""
    return _reduce(plan, x, operator.and_, map=bool, axis=axis, keepdims=keepdims, out=out)


@Primitive
def argmin(plan: Plan, x: object, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> Any:
    """As `np.argmin`: the index of the first least element, or of the first NaN."""
    return _locate(plan, x, operator.le, axis, out, keepdims, "argmin")


@Primitive
def argmax(plan: Plan, x: object, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> Any:
    """As `np.argmax`: the index of the first greatest element, or of the first NaN."""
    return _locate(plan, x, operator.ge, axis, out, keepdims, "argmax")


@Primitive
def mean(
    plan: Plan, x: object, axis: Axes = None, dtype: DTypeLike = None, out: Out = None, keepdims: bool = False
) -> Any:
    """As `np.mean`."""
    type_ = mean_type(plan, x, dtype, out)
    finish = Through(_Divide(derived(float, _count(x, axis))), type_)
    working = FLOAT32 if is_half(type_) else type_
    return _reduce(plan, x, finish=finish, axis=axis, keepdims=keepdims, dtype=working, out=out)


@Primitive
def var(
    plan: Plan,
    x: object,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Any:
    """As `np.var`, in one pass."""
    type_, count = mean_type(plan, x, dtype, out), _count(x, axis)
    if not isinstance(type_, Scalar) or type_.kind not in "fc":
        raise TypeError(f"var works in floats or complex numbers, not in {type_}")
    working, result = FLOAT32 if is_half(type_) else type_, type_.part if type_.kind == "c" else type_
    values, shape = _array(x)
    axes = arguments.as_axes(axis, len(shape))
    # Measuring from each row's first element keeps a large mean from swamping a small variance.
    firsts = tuple(slice(1) if at in axes else slice(None) for at in range(len(shape)))
    origins = replace_views(values, lambda view: layout.index(view, firsts))
    moments = Grouped(Moments(working), (values.make,) * 2, (len(values.sources),) * 2)
    operand = Input(values.sources + origins.sources, moments)
    finish = Through(Variance(derived(lambda n: float(np.maximum(n - ddof, 0)), count)), result)
    how = accumulation(plan, operand, merge_moments, finish, None if count else (0, 0, 0), None)
    return plan_reduction(plan, operand, how._replace(commutes=True), shape, axes, out, keepdims)


class _Divide(NamedTuple):
    count: Any

    def __call__(self, total: Any) -> Any:
        return total / self.count


class Moments(NamedTuple):
    """From an element to a count, a mean and a sum of squared deviations, all of the values' halves.

    No two halves are so far apart that their difference overflows, which would end in NaN.
    """

    type: Any

    def __call__(self, element: Any, origin: Any) -> Any:
        value = 0.5 * self.type(element) - 0.5 * self.type(origin)
        real = typeof(value.real)
        return real(1), value, real(-0.0)  # Unlike 0.0, it changes no sum, so LLVM drops the addition.


class Variance(NamedTuple):
    freedom: Any

    def __call__(self, moments: Any) -> Any:
        _, mean, squares = moments
        return (squares + _square(mean - mean)) / self.freedom * 4  # NaN, if an element is infinite


def merge_moments(a: Any, b: Any) -> Any:
    count, gap = a[0] + b[0], b[1] - a[1]
    share = b[0] / count
    return count, a[1] + gap * share, a[2] + b[2] + _square(gap) * (a[0] * share)


def _square(value: Any) -> Any:
    return (value * value.conjugate()).real


class ArgBest(NamedTuple):
    """The fold of values and their indices that finds the first best one, or the first NaN."""

    operator: Any  # whether one value is at least as good as another
    type: Any
    make: Any  # gives the value, from all of an element but its last item, which is the index

    def lift(self, element: Element) -> Any:
        return self.type((self.make(*element[:-1]), element[-1]))

    def absorb(self, best: Any, element: Element) -> Any:
        """A thread reads its elements in order, so it can break a tie without comparing indices."""
        return self._first_best(best, self.lift(element))

    def op(self, a: Any, b: Any) -> Any:
        return self._first_best(a, b) if a[1] < b[1] else self._first_best(b, a)

    def _first_best(self, earlier: Any, later: Any) -> Any:
        return earlier if self._holds(earlier[0], later[0]) else later

    def _holds(self, earlier: Any, later: Any) -> bool:
        return (earlier != earlier) | (self.operator(_key(earlier), _key(later)) & (later == later))


def _key(value: Any) -> Any:
    return (value.real, value.imag) if isinstance(value, np.complexfloating) else value


def _locate(plan: Plan, x: Any, beats: Operator, axis: Any, out: Out, keepdims: bool, name: str) -> Any:
    _refuse_empty(x, axis if axis is None else operator.index(axis), name)
    _check_holds_index(out, _count(x, axis) - 1)
    values, shape = _array(x)
    axes = arguments.as_axes(axis, len(shape))
    positions = arguments.Indices(tuple(length if at in axes else 1 for at, length in enumerate(shape)))
    operand = Input((*values.sources, *arguments.as_input(positions, "x").sources), together)
    # A reduction that commutes may follow several axes in memory's order, which `absorb` cannot allow.
    commutes = len(axes) == 1 or not [view for view in views_of(values) if not layout.is_contiguous(view)]
    index = UINT32 if _count(x, axis) <= 2**32 else INT64
    fold = ArgBest(beats, tuple_of([inference.element_of(plan.target, values), index]), values.make)
    how = Accumulation(fold, None, _index, INT64, commutes)
    return plan_reduction(plan, operand, how, shape, axes, out, keepdims)


def _check_holds_index(out: Out, last: int) -> None:
    held = out.array_type.element if isinstance(out, View) else None
    if isinstance(held, Scalar):
        # A float that holds two neighbouring integers holds all those below them too.
        with np.errstate(over="ignore"):
            fits = (
                last <= held.limits[1]
                if held.kind in "biu"
                else not [n for n in (int(last), int(last) - 1) if float(held.cls(n).real) != n]
            )
        if not fits:
            raise ValueError(f"`out` holds {held}, which the index {last} does not fit")


def _index(best: Any) -> Any:
    return best[1]


def _array(x: object) -> tuple[Input, Shape]:
    """One array, or one fused expression."""
    operand = arguments.as_input(x, "x")
    if type(x) is tuple or not views_of(operand):
        raise TypeError(f"`x` must be an array, not a {type(x).__name__}")
    shape = arguments.shape_of(operand)
    return arguments.broadcast(operand, shape, "x"), shape


def _count(x: object, axis: Axes) -> int:
    _, shape = _array(x)
    return math.prod(shape[at] for at in arguments.as_axes(axis, len(shape)))


def _refuse_empty(x: object, axis: Axes, name: str) -> None:
    if not _count(x, axis):
        raise ValueError(f"an empty sequence has no {name}")


def total_type(plan: Plan, x: object, dtype: Any, out: Out) -> Type | None:
    element = inference.element_of(plan.target, _array(x)[0])
    if dtype is not None or not isinstance(element, Scalar):
        return dtype
    held = out.array_type.element if isinstance(out, View) else None
    return promote(element, held) if isinstance(held, Scalar) and held.kind in "fc" else widened(element, 4)


def mean_type(plan: Plan, x: object, dtype: DTypeLike, out: Out) -> Type:
    if dtype is not None:
        return element_type(dtype)
    element = inference.element_of(plan.target, _array(x)[0])
    is_whole = isinstance(element, Scalar) and element.kind in "biu"
    return FLOAT64 if is_whole else total_type(plan, x, None, out) or element
