"""First-order linear recurrences, as scans of affine maps."""

from __future__ import annotations

import operator
from typing import Any

from forgec.stdlib import arguments, inference
from forgec.stdlib.accumulators import Accumulation, Through, is_half
from forgec.stdlib.folds import Fold
from forgec.stdlib.operands import Input, together
from forgec.stdlib.primitive import Plan, Primitive
from forgec.stdlib.scanning.planning import plan_scan
from forgec.types.composites import tuple_of
from forgec.types.scalars import FLOAT32


@Primitive
def linear_recurrence(
    plan: Plan, a: Any, b: Any, *, axis: int = -1, reverse: bool = False, init: Any = 0, out: Any = None
) -> Any:
    """`h[t] = a[t] * h[t-1] + b[t]` along an axis, where `init` stands before the first. `a` broadcasts."""
    x = arguments.as_input((a, b), "a")
    type_ = inference.result_type(plan.target, _step_type, *x.sources)
    working = FLOAT32 if is_half(type_) else type_
    first = arguments.as_init(init, working)
    fold = Fold(together, _compose, tuple_of([working, working]))
    how = Accumulation(fold, Input(first.sources, _constant), Through(_offset, type_), type_, False)
    return plan_scan(plan, x, how, operator.index(axis), False, reverse, out)


def _step_type(a: Any, b: Any) -> Any:
    return a * b + b


def _compose(first: Any, second: Any) -> Any:
    """Each is the map `h -> slope * h + offset`."""
    return second[0] * first[0], second[0] * first[1] + second[1]


def _constant(value: Any) -> Any:
    return 0, value


def _offset(affine: Any) -> Any:
    return affine[1]
