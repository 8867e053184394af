"""The gradient of a scan of structs, tuples or complex numbers, as a scan in the other direction.

Each step passes a cotangent back through an affine map, whose matrix is the operator's Jacobian by its first
operand. Such maps compose, so one scan finds what reaches every running total.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.array import creation
from forgec.array.core import Array
from forgec.array.gradients.elements import First, Pullback, floats_of, plus, with_floats
from forgec.array.gradients.table import Call
from forgec.stdlib import elementwise
from forgec.stdlib.scanning.planning import scan
from forgec.types.composites import Const, Type, leaves

_MOST_FLOATS = 4  # The matrix has the square of this many, and a thread holds several.


def suits(type_: Type) -> bool:
    return 0 < len(_float_sizes(type_)) <= _MOST_FLOATS


def _float_sizes(type_: Type) -> list[int]:
    return [scalar.size for _, scalar in leaves(type_) if scalar.kind == "f"]


class _Affine(NamedTuple):
    columns: Any
    offset: Any


def _times(x: Any, y: Any) -> Any:
    """A zero stays one, as in a branch that was not taken."""
    return x * y if x != 0 and y != 0 else 0


def _applied(columns: Any, vector: Any) -> Any:
    pairs = tuple(zip(columns, vector, strict=True))
    return tuple(sum(_times(column[at], x) for column, x in pairs) for at in range(len(vector)))


def _composed(first: _Affine, second: _Affine) -> _Affine:
    moved = zip(_applied(second.columns, first.offset), second.offset, strict=True)
    columns = tuple(_applied(second.columns, column) for column in first.columns)
    return _Affine(columns, tuple(x + y for x, y in moved))


class _Step(NamedTuple):
    """From the cotangent that later steps give to this one's result, to that of the total before it."""

    op: Any
    type: Any
    real: Any
    floats: Const[int]

    def __call__(self, cotangent: Any, total: Any, element: Any) -> _Affine:
        places = range(self.floats)
        units = (with_floats(self.type, tuple(float(at == one) for at in places)) for one in places)
        columns = tuple(self._pulled(unit, total, element) for unit in units)
        return _Affine(columns, self._pulled(cotangent, total, element))

    def _pulled(self, cotangent: Any, total: Any, element: Any) -> Any:
        (gradient,) = Pullback(self.op, (0,), 0)(cotangent, total, element)
        return tuple(self.real(x) for x in floats_of(gradient))


class _Offset(NamedTuple):
    type: Any

    def __call__(self, affine: _Affine) -> Any:
        return with_floats(self.type, affine.offset)


def pull_scan(call: Call, cotangent: Array) -> dict[str, Any]:
    """For an inclusive scan along the last axis, of at least two elements."""
    type_, earlier, elements = call.x._element, call.result[..., :-1], call.x[..., 1:]
    sizes = _float_sizes(type_)
    step = _Step(call.op, type_, np.float64 if max(sizes) == 8 else np.float32, len(sizes))
    total = creation.zeros(call.x.shape, call.x.dtype, call.x.device)
    operands = cotangent[..., 1:], earlier, elements
    scan(operands, _composed, map=step, finish=_Offset(type_), axis=-1, reverse=True, out=total[..., :-1])
    elementwise.map(plus, total, cotangent, out=total)
    by_element = First(Pullback(call.op, (1,), 0), type_)
    elementwise.map(by_element, total[..., 1:], earlier, elements, out=total[..., 1:])
    return {"x": total}
