"""Functions of float32 or float64 numbers, all of one type."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from forgec.frontend.lowlevel import (
    abstract,
    compile_time,
    hooks,
    intrinsic,
    like_first,
    llvm,
    override,
    reinterpret,
)
from forgec.intrinsics.aliases import Number
from forgec.intrinsics.bits import fma


@intrinsic(returns=lambda name, x, *others: x.type)
@abstract
def c_function(name: str, x: Number, *others: Number) -> Number:
    """The function that C's `math.h` calls `name` for doubles, in `x`'s type."""


@intrinsic(returns=lambda name, x, *others: x.type)
def instruction(name: str, x: Number, *others: Number) -> Number:
    """One of the exactly rounded LLVM intrinsics that every backend has."""
    return llvm(f"llvm.{name}.f{32 if isinstance(x, np.float32) else 64}", type(x), x, *others, pure=True)


@intrinsic(returns=like_first)
def coarse_exp(x: Number) -> Number:
    """`exp` of a float32, to 16 bits or more, for work whose result is a narrow float."""
    return c_function("exp", x)


@compile_time
def limit(cls: Any, name: str) -> Number:
    """An attribute of `np.finfo(cls)`."""
    return getattr(np.finfo(cls), name)


def sqrt(x: Number) -> Number:
    return instruction("sqrt", x)


def copysign(x: Number, sign: Number) -> Number:
    return instruction("copysign", type(sign)(x), sign)


def hypot(x: Number, y: Number) -> Number:
    length, longer = c_function("hypot", x, type(x)(y)), fmax(abs(x), abs(type(x)(y)))
    # libdevice may round the largest finite number up to infinity, however short the other side is.
    return longer if isinf(length) and min(abs(x), abs(y)) < longer * 2.0**-27 else length


def signbit(x: Number) -> bool:
    return reinterpret(x, np.int32 if isinstance(x, np.float32) else np.int64) < 0


def isinf(x: Number) -> bool:
    return abs(x) == math.inf


def isfinite(x: Number) -> bool:
    return abs(x) < math.inf


@intrinsic(returns=like_first)
def minimum(x: Number, y: Number) -> Number:
    """NaN if either is."""
    return x if (x < y) | (x != x) else y


@intrinsic(returns=like_first)
def maximum(x: Number, y: Number) -> Number:
    return x if (x > y) | (x != x) else y


@intrinsic(returns=like_first)
def fmin(x: Number, y: Number) -> Number:
    """NaN only if both are."""
    return x if (x < y) | (y != y) else y


@intrinsic(returns=like_first)
def fmax(x: Number, y: Number) -> Number:
    return x if (x > y) | (y != y) else y


def sign(x: Number) -> Number:
    return 1 if x > 0 else -1 if x < 0 else abs(x)


def heaviside(x: Number, at_zero: Number) -> Number:
    return 1 if x > 0 else 0 if x < 0 else at_zero if x == 0 else x


@override(hooks.float_power)
def power(x: Number, y: Number) -> Number:
    return c_function("pow", x, y)


@override(hooks.float_half_power)
def half_power(x: Number) -> Number:
    return math.inf if x == -math.inf else abs(sqrt(x))


def floor_divmod(x: Number, y: Number) -> Any:
    rest = c_function("fmod", x, y)
    if y == 0:
        return x / y, rest
    quotient = (x - rest) / y
    if rest == 0:
        rest = copysign(0, y)
    elif (rest < 0) != (y < 0):
        quotient, rest = quotient - 1, rest + y
    if quotient == 0:
        return copysign(0, x / y), rest
    # The division rounded, so the quotient is only close to an integer.
    whole = instruction("floor", quotient)
    return whole + 1 if quotient - whole > 0.5 else whole, rest


def modf(x: Number) -> Any:
    whole = instruction("trunc", x)
    return copysign(0 if isinf(x) else x - whole, x), whole


def ldexp(x: Number, exponent: Number) -> Number:
    return c_function("ldexp", x, np.int32(max(-9999, min(exponent, 9999))))


def frexp(x: Number) -> Any:
    if x == 0 or not isfinite(x):
        return x, np.int32(0)
    digits, half_field = limit(type(x), "nmant"), limit(type(x), "maxexp") - 2
    subnormal = abs(x) < limit(type(x), "smallest_normal")
    normal = x * 2.0**digits if subnormal else x
    bits = reinterpret(abs(normal), np.int32 if isinstance(x, np.float32) else np.int64)
    exponent = (bits >> digits) - half_field
    fraction = reinterpret(bits - (exponent << digits), type(x))
    return copysign(fraction, x), np.int32(exponent - digits if subnormal else exponent)


def nextafter(x: Number, toward: Number, steps: int = 1) -> Number:
    """Serves narrow floats too. Numbered by sign and magnitude, neighbouring floats differ by one."""
    if x != x or toward != toward:
        return x + toward
    if steps <= 0:
        return x
    if x == toward:
        return toward
    start, goal = _ordinal(x), _ordinal(toward)
    end = start + steps if start < goal else start - steps
    if np.uint64(max(start, goal) - min(start, goal)) <= steps:
        end = goal
    magnitude = reinterpret(abs(end), type(x))
    return -magnitude if end < 0 or (end == 0 and start < 0) else magnitude


def _ordinal(x: Number) -> int:
    magnitude = reinterpret(abs(x), int)
    return -magnitude if x < 0 else magnitude


def spacing(x: Number) -> Number:
    """Serves narrow floats too. For float16 NumPy measures upwards, and otherwise away from zero."""
    if not isinstance(x, np.floating | float):  # ml_dtypes steps down from -0.0, and may lack infinity.
        return reinterpret(reinterpret(x, int) + (x == x), type(x)) - x
    away = math.inf if isinstance(x, np.float16) or x >= 0 else -math.inf
    return math.nan if isinf(x) else nextafter(x, type(x)(away)) - x


def ulp(x: Number) -> Number:
    x = abs(x)
    if x == limit(type(x), "max"):
        return x - nextafter(x, type(x)(0))
    return x if isinf(x) else spacing(x)


def logaddexp(x: Number, y: Number) -> Number:
    if x == y:
        return x + math.log(2)
    return maximum(x, y) + c_function("log1p", c_function("exp", -abs(x - y)))


def logaddexp2(x: Number, y: Number) -> Number:
    if x == y:
        return x + 1
    return maximum(x, y) + c_function("log1p", c_function("exp2", -abs(x - y))) / math.log(2)


def round_as_numpy(x: Number, digits: int) -> Number:
    """Scales, rounds and scales back, each step rounded to `x`'s type."""
    scale = type(x)(10.0 ** abs(digits))
    return np.rint(x * scale) / scale if digits >= 0 else np.rint(x / scale) * scale


def round_as_python(x: Number, digits: int) -> Number:
    """Rounds the exact value of a `float`, so 2.675 gives 2.67. Exact for up to 22 digits either way."""
    scale = 10.0 ** min(abs(digits), 308)
    scaled = x * scale if digits >= 0 else x / scale
    if not abs(scaled) < 2.0**53:
        return x
    whole = instruction("roundeven", scaled)
    error = fma(x, scale, -scaled) if digits >= 0 else fma(-scaled, scale, x)
    if abs(scaled - whole) == 0.5 and error != 0:
        whole = copysign(scaled + copysign(0.5, error), x)
    return whole / scale if digits >= 0 else whole * scale


def exact_sum(terms: Any) -> Number:
    """The sum of a tuple, rounded once. The partial sums never overlap, so together they lose nothing."""
    partials: Any = ()
    for term in terms:
        partials = _add_exactly(partials, term)
    total = error = beyond = type(terms[0])(0)
    for partial in partials[::-1]:
        if error == 0:
            total, error = _two_sum(total, partial)
        elif beyond == 0:
            beyond = partial
    # What looked like a tie is none if more lies beyond it on the same side.
    nudged = total + (error + error)
    if beyond != 0 and (beyond < 0) == (error < 0) and nudged - total == error + error:
        total = nudged
    return total if isfinite(total) else sum(terms)


def _add_exactly(partials: Any, term: Number) -> Any:
    errors: Any = ()
    for partial in partials:
        term, error = _two_sum(term, partial)
        errors = (*errors, error)
    return (*errors, term)


def _two_sum(x: Number, y: Number) -> Any:
    total = x + y
    y_part = total - x
    return total, (x - (total - y_part)) + (y - y_part)
