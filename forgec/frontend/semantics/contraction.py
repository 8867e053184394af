"""Contraction of `a * b + c` to a fused multiply-add.

Only a product written directly in the sum is fused, so inlining and constant folding never change a result.
"""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np

from forgec.frontend.builder import Builder
from forgec.frontend.semantics.arithmetic import negate, operand_pair, result_type
from forgec.frontend.semantics.conversions import convert, host_converter, is_half, materialize
from forgec.frontend.semantics.reads import fold
from forgec.frontend.values import AbstractValue, Static, number_type
from forgec.ir.operations import Fma
from forgec.types.scalars import Scalar

Factors = tuple[AbstractValue, AbstractValue] | None  # of an operand that was written as a product


def fuse(
    b: Builder, name: str, x: AbstractValue, y: AbstractValue, x_factors: Factors, y_factors: Factors
) -> AbstractValue | None:
    """`x + y` or `x - y` as one multiply-add, if either is a product of numbers in the sum's own type."""
    if not (x_factors or y_factors):
        return None
    x_type, y_type = number_type(x), number_type(y)
    if b.options.math == "strict" or name not in ("add", "sub") or x_type is None or y_type is None:
        return None
    type_ = result_type(name, *operand_pair(x, y))
    if type_.kind != "f" or is_half(type_):
        return None
    if x_factors and x_type is type_ and all(map(number_type, x_factors)):
        operands, negated = [*x_factors, y], 2
    elif y_factors and y_type is type_ and all(map(number_type, y_factors)):
        operands, negated = [*y_factors, x], 0
    else:
        return None
    operands = [convert(b, operand, type_) for operand in operands]
    if name == "sub":
        operands[negated] = negate(b, operands[negated])
    if all(isinstance(operand, Static) for operand in operands):
        return fold(b, _host_fma(type_), *operands)
    return b.compute(Fma, type_, *(materialize(b, operand, type_) for operand in operands))


@functools.cache
def _host_fma(type_: Scalar) -> Any:
    return lambda x, y, z: host_converter(type_)(_fma(float(x), float(y), float(z), to_odd=type_.size < 8))


def _fma(x: float, y: float, z: float, to_odd: bool) -> float:
    """After rounding to odd, rounding again to a narrower type gives what rounding once would."""
    if not (math.isfinite(x) and math.isfinite(y)):
        return x * y + z
    if not math.isfinite(z):
        return z
    exact = Fraction(x) * Fraction(y) + Fraction(z)
    try:
        near = float(exact) if exact else x * y + z
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
    if to_odd and near != exact and not np.float64(near).view(np.int64) & 1:
        return math.nextafter(near, math.inf if exact > near else -math.inf)
    return near
