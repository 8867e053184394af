"""The derivatives of mathematical functions."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from typing import Any

from forgec.frontend.lowlevel import hooks, override, refuse
from forgec.intrinsics.aliases import Number
from forgec.intrinsics.bits import reciprocal_root
from forgec.intrinsics.derivatives import call_custom
from forgec.intrinsics.numeric import complexes, reals
from forgec.intrinsics.numeric.reals import c_function, copysign, instruction
from forgec.passes.differentiation.rules import partials


@partials(c_function)
def _c_function(result: Number, name: str, x: Number, *others: Number) -> Any:
    return _of_two(result, name, x, *others) if others else (_of_one(result, name, x),)


def _of_one(result: Number, name: str, x: Number) -> Number:
    if name in ("exp", "exp2"):
        return result * (math.log(2) if name == "exp2" else 1)
    if name in ("log", "log2", "log10"):
        return (1 if name == "log" else math.log2(math.e) if name == "log2" else math.log10(math.e)) / x
    if name == "expm1":
        return c_function("exp", x)
    if name == "log1p":
        return 1 / (1 + x)
    if name in ("sin", "sinh", "cosh"):
        return c_function("cos" if name == "sin" else "cosh" if name == "sinh" else "sinh", x)
    if name == "cos":
        return -c_function("sin", x)
    if name == "tan":
        return 1 + result * result
    if name == "tanh":
        return 1 - result * result
    if name in ("asin", "acos"):
        return (1 if name == "asin" else -1) * reciprocal_root((1 - x) * (1 + x))
    if name == "atan":
        return 1 / (1 + x * x)
    if name == "asinh":
        return 1 / reals.hypot(x, 1)
    if name == "acosh":
        return reciprocal_root(x - 1) * reciprocal_root(x + 1)
    if name == "atanh":
        return 1 / ((1 - x) * (1 + x))
    if name == "cbrt":
        return 1 / (3 * result * result)
    if name in ("erf", "erfc"):
        return (2 if name == "erf" else -2) / math.sqrt(math.pi) * c_function("exp", -x * x)
    if name in ("lgamma", "tgamma"):
        return _digamma(x) * (result if name == "tgamma" else 1)
    refuse(f"{name} has no derivative", "put it in a function with `fc.custom_vjp`")


def _of_two(result: Number, name: str, x: Number, y: Number) -> Any:
    if name == "ldexp":
        return (c_function("ldexp", type(x)(1), y),)
    if name == "pow":
        by_base = 0 if y == 0 and x == 0 else y * c_function("pow", x, y - 1)
        return by_base, 0 if x == 0 and y >= 0 else result * c_function("log", x)
    if name == "hypot":
        return (0, 0) if result == 0 else (x / result, y / result)
    if name == "atan2":
        length = c_function("hypot", x, y)
        return y / length / length, -x / length / length
    if name in ("fmod", "remainder"):
        return 1, instruction("roundeven", (result - x) / y)
    refuse(f"{name} has no derivative", "put it in a function with `fc.custom_vjp`")


def _digamma(x: Number) -> Number:
    """Reflects to the right of a half, steps ten further, and sums the asymptotic series there."""
    right = x if x >= 0.5 else 1 - x
    far = right + 10
    u = 1 / (far * far)
    series = u * (
        1 / 12 - u * (1 / 120 - u * (1 / 252 - u * (1 / 240 - u * (1 / 132 - u * (691 / 32760 - u / 12)))))
    )
    value = c_function("log", far) - 0.5 / far - series - sum(1 / (right + k) for k in range(10))
    return (
        value
        if x >= 0.5
        else value - math.pi / c_function("tan", math.pi * (x - instruction("roundeven", x)))
    )


@partials(instruction)
def _instruction(result: Number, name: str, x: Number, *others: Number) -> Any:
    if name == "sqrt":
        return (0.5 / result,)
    if name == "fabs":
        return (type(x)(x > 0) - type(x)(x < 0),)
    if name == "copysign":
        return copysign(1, x) * copysign(1, others[0]), 0
    if name in ("floor", "ceil", "trunc", "roundeven"):
        return (0,)
    refuse(f"{name} has no derivative", "put it in a function with `fc.custom_vjp`")


@partials(reals.minimum, reals.maximum, reals.fmin, reals.fmax, selects=True)
def _extreme(result: Number, x: Number, y: Number) -> Any:
    """A tie is shared, which makes the result the mean of the two one-sided derivatives."""
    is_x = (x == result) | ((x != x) & (result != result))
    share = type(x)(0.5) if x == y else type(x)(is_x)
    return share, 1 - share


@partials(reals.coarse_exp)
def _coarse_exp(result: Number, x: Number) -> Any:
    return (result,)


@partials(hooks.widen_half, hooks.round_to_half)
def _converted(result: Number, value: Number, *dtype: Any) -> Any:
    return (1,)


# The functions below are no intrinsics. Their code has special cases, such as `if y == 0`, which give the
# right value but not the right derivative.


def with_pullback(function: Any, pullback: Any, *args: Number) -> Any:
    """`function(*args)`, whose arguments have the cotangents `pullback(cotangent, result, *args)`."""

    def forward(*args: Number) -> Any:
        result = with_pullback(function, pullback, *args)
        return result, (result, *args)

    return call_custom(function, forward, lambda saved, cotangent: pullback(cotangent, *saved), *args)


def _holomorphic(slope: Callable[[Number, Number], Number]) -> Callable[..., Any]:
    """From `slope(z, result)`."""
    return lambda cotangent, result, z: (cotangent * slope(z, result).conjugate(),)


def _power_pullback(cotangent: Number, result: Number, z: Number, w: Number) -> Any:
    by_base = 0 if w == 0 and z == 0 else w * z ** (w - 1)
    by_exponent = 0 if z == 0 else result * cmath.log(z)
    return cotangent * by_base.conjugate(), cotangent * by_exponent.conjugate()


def _logaddexp_pullback(exp: str) -> Callable[..., Any]:
    def pullback(cotangent: Number, result: Number, x: Number, y: Number) -> Any:
        gap = 0 if x == y and reals.isinf(x) else x - y
        small = c_function(exp, -gap if gap > 0 else gap)
        larger, smaller = 1 / (1 + small), small / (1 + small)
        return cotangent * (larger if gap > 0 else smaller), cotangent * (smaller if gap > 0 else larger)

    return pullback


@override(hooks.complex_power)
def _complex_power(z: Number, w: Number) -> Number:
    return with_pullback(complexes.power, _power_pullback, z, w)


@override(hooks.float_divmod)
def _float_divmod(x: Number, y: Number) -> Any:
    return with_pullback(reals.floor_divmod, lambda g, result, x, y: (g[1], g[1] * -result[0]), x, y)


_COMPLEX_SLOPES: dict[str, Callable[[Number, Number], Number]] = {
    "sqrt": lambda z, result: 0.5 / result,
    "exp": lambda z, result: result,
    "exp2": lambda z, result: result * math.log(2),
    "log": lambda z, result: 1 / z,
    "log2": lambda z, result: math.log2(math.e) / z,
    "log10": lambda z, result: math.log10(math.e) / z,
    "log1p": lambda z, result: 1 / (1 + z),
    "sin": lambda z, result: cmath.cos(z),
    "cos": lambda z, result: -cmath.sin(z),
    "tan": lambda z, result: 1 + result * result,
    "sinh": lambda z, result: cmath.cosh(z),
    "cosh": lambda z, result: cmath.sinh(z),
    "tanh": lambda z, result: 1 - result * result,
    # Written with the result, these follow it to either side of a branch cut.
    "arcsin": lambda z, result: 1 / cmath.cos(result),
    "arccos": lambda z, result: -1 / cmath.sin(result),
    "arcsinh": lambda z, result: 1 / cmath.cosh(result),
    "arccosh": lambda z, result: 1 / cmath.sinh(result),
    "arctan": lambda z, result: 1 / (1 + z * z),
    "arctanh": lambda z, result: 1 / (1 - z * z),
}

# By the name in `functions.FUNCTIONS`, and the kind of number.
PULLBACKS: dict[tuple[str, str], Callable[..., Any]] = {
    **{(name, "c"): _holomorphic(slope) for name, slope in _COMPLEX_SLOPES.items()},
    ("float_power", "c"): _power_pullback,
    ("logaddexp", "f"): _logaddexp_pullback("exp"),
    ("logaddexp2", "f"): _logaddexp_pullback("exp2"),
    ("modf", "f"): lambda cotangent, result, x: (cotangent[0],),
    ("frexp", "f"): lambda cotangent, result, x: (cotangent[0] * reals.ldexp(type(x)(1), -result[1]),),
}
