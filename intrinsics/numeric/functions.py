"""The body of each mathematical function for each kind of number, under NumPy's name or else C's."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from forgec.errors import CompileError
from forgec.frontend.lowlevel import hooks
from forgec.frontend.macros import (
    AbstractValue,
    ArrayView,
    BoundFunction,
    Builder,
    Static,
    describe,
    materialize,
    number_type,
    widen,
)
from forgec.intrinsics.aliases import Number
from forgec.intrinsics.bits import popcount
from forgec.intrinsics.numeric import complexes, integers, reals, slopes
from forgec.types.scalars import BFLOAT16, Scalar


class Function(NamedTuple):
    """Each body is a function, or a tuple of a function and its first argument."""

    real: Any = None
    complex: Any = None
    integer: Any = None  # serves bools too
    widens: bool = True  # narrow floats are computed with as float32


def _c(name: str) -> Any:
    return reals.c_function, name


def _rounding(name: str, complex_: Any = None) -> Function:
    return Function((reals.instruction, name), complex_, _same)


def _same(x: Number) -> Number:
    return x


def _everywhere(body: Callable[..., Any]) -> Function:
    return Function(body, body, body)


FUNCTIONS = {
    **{name: Function(_c(name)) for name in ("cbrt", "erf", "erfc", "lgamma", "tgamma")},
    "hypot": Function(reals.hypot),
    "sqrt": Function(reals.sqrt, complexes.sqrt),
    "exp": Function(_c("exp"), complexes.exp),
    "exp2": Function(_c("exp2"), lambda z: complexes.exp(complexes.scaled(z, math.log(2)))),
    "expm1": Function(_c("expm1"), complexes.expm1),
    "log": Function(_c("log"), complexes.log),
    "log2": Function(_c("log2"), lambda z: complexes.scaled(complexes.log(z), 1 / math.log(2))),
    "log10": Function(_c("log10"), lambda z: complexes.scaled(complexes.log(z), 1 / math.log(10))),
    "log1p": Function(_c("log1p"), lambda z: complexes.log(complexes.like(z, z.real + 1, z.imag))),
    "logaddexp": Function(reals.logaddexp),
    "logaddexp2": Function(reals.logaddexp2),
    "float_power": Function(reals.power, complexes.power),
    "sin": Function(_c("sin"), (complexes.turned, complexes.sinh)),
    "cos": Function(_c("cos"), complexes.cos),
    "tan": Function(_c("tan"), (complexes.turned, complexes.tanh)),
    "sinh": Function(_c("sinh"), complexes.sinh),
    "cosh": Function(_c("cosh"), complexes.cosh),
    "tanh": Function(_c("tanh"), complexes.tanh),
    "arcsin": Function(_c("asin"), (complexes.turned, complexes.asinh)),
    "arccos": Function(_c("acos"), complexes.acos),
    "arctan": Function(_c("atan"), (complexes.turned, complexes.atanh)),
    "arcsinh": Function(_c("asinh"), complexes.asinh),
    "arccosh": Function(_c("acosh"), complexes.acosh),
    "arctanh": Function(_c("atanh"), complexes.atanh),
    "arctan2": Function(_c("atan2")),
    **dict.fromkeys(("degrees", "rad2deg"), Function(lambda x: x * (180 / type(x)(math.pi)))),
    **dict.fromkeys(("radians", "deg2rad"), Function(lambda x: x * (type(x)(math.pi) / 180))),
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "trunc": _rounding("trunc"),
    "rint": _rounding("roundeven", lambda z: complexes.like(z, np.rint(z.real), np.rint(z.imag))),
    "modf": Function(reals.modf),
    "fmod": Function(_c("fmod"), None, integers.fmod),
    "ieee_remainder": Function(_c("remainder")),
    "frexp": Function(reals.frexp),
    "ldexp": Function(reals.ldexp),
    "nextafter": Function(reals.nextafter, widens=False),
    "spacing": Function(reals.spacing, widens=False),
    "ulp": Function(reals.ulp),
    "absolute": Function((reals.instruction, "fabs"), complexes.modulus, integers.absolute),
    "fabs": Function((reals.instruction, "fabs")),
    "copysign": Function(reals.copysign),
    "signbit": Function(reals.signbit),
    "sign": Function(reals.sign, complexes.sign, integers.sign),
    "heaviside": Function(reals.heaviside),
    "conjugate": Function(_same, complexes.conjugate, _same),
    "phase": Function(None, complexes.phase),
    "square": _everywhere(lambda x: x * x),
    "reciprocal": Function(lambda x: 1 / x, lambda z: 1 / z, integers.reciprocal),
    "minimum": Function(reals.minimum, complexes.minimum, min),
    "maximum": Function(reals.maximum, complexes.maximum, max),
    "fmin": Function(reals.fmin, lambda z, w: w if z != z else z if w != w else complexes.minimum(z, w), min),
    "fmax": Function(reals.fmax, lambda z, w: w if z != z else z if w != w else complexes.maximum(z, w), max),
    "isnan": _everywhere(lambda x: x != x),
    "isinf": Function(reals.isinf, lambda z: reals.isinf(z.real) | reals.isinf(z.imag), lambda x: False),
    "isfinite": Function(
        reals.isfinite, lambda z: reals.isfinite(z.real) & reals.isfinite(z.imag), lambda x: True
    ),
    "logical_and": _everywhere(lambda x, y: bool(x) & bool(y)),
    "logical_or": _everywhere(lambda x, y: bool(x) | bool(y)),
    "logical_xor": _everywhere(lambda x, y: bool(x) ^ bool(y)),
    "logical_not": _everywhere(lambda x: not x),
    "gcd": Function(integer=integers.gcd),
    "lcm": Function(integer=integers.lcm),
    "bitwise_count": Function(integer=lambda x: popcount(integers.magnitude(x))),
}


def compute(b: Builder, name: str, items: Sequence[AbstractValue], types: Sequence[Scalar]) -> AbstractValue:
    """A function of `items`, each converted to its type. The caller converts the result."""
    function = FUNCTIONS[name]
    body = {"f": function.real, "c": function.complex}.get(types[0].kind, function.integer)
    if body is None:
        raise CompileError(f"{name} does not apply to {types[0]}", "use `.real`, `.imag` or `abs`")
    operands = [
        materialize(b, materialize(b, item, type_), type_.strong)
        for item, type_ in zip(items, types, strict=True)
    ]
    if name in ("minimum", "maximum") and types[0].is_narrow_float and not b.differentiations:
        return b.call(hooks.half_arithmetic, Static(name), *operands)
    if function.widens and types[0].kind == "f":
        operands = list(map(functools.partial(widen, b), operands))
    if name == "exp" and types[0] is BFLOAT16 and not b.differentiations:
        body = reals.coarse_exp
    body, *leading = body if isinstance(body, tuple) else (body,)
    if b.differentiations and (pullback := slopes.PULLBACKS.get((name, types[0].kind))):
        plain = BoundFunction(Static(body), list(map(Static, leading)))
        return b.call(slopes.with_pullback, plain, Static(pullback), *operands)
    return b.call(body, *map(Static, leading), *operands)


def operand_types(label: str, items: Sequence[AbstractValue], kinds: str = "biufc") -> list[Scalar]:
    """The types of a function's operands, which must be numbers of those kinds."""
    types = []
    for item in items:
        type_ = number_type(item)
        if type_ is None or type_.kind not in kinds:
            wanted = "numbers" if "c" in kinds else "real numbers" if "f" in kinds else "integers"
            hint = None
            if isinstance(item, ArrayView):
                hint = "a thread works on elements: index the array, as in `x[i]`"
            elif type_ is not None:
                hint = "use `cmath`, or `.real`" if "f" in kinds else "convert with `int(...)`"
            raise CompileError(f"{label} takes {wanted}, not {describe(item)}", hint)
        types.append(type_)
    return types
