"""The types that numbers have in a `ported` kernel, which are numba's.

Operands are converted first, to types in which the language's own rules then give numba's result.
"""

from __future__ import annotations

import functools
import math
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from forgec.frontend.builder import Builder
from forgec.frontend.ported import whole_arrays
from forgec.frontend.semantics.conversions import convert, materialize
from forgec.frontend.semantics.reads import fold
from forgec.frontend.values import AbstractValue, Aggregate, ArrayView, SmallArray, Static, number_type
from forgec.types.promotion import join, promote
from forgec.types.scalars import BOOL, FLOAT, FLOAT32, FLOAT64, INT, INT16, UINT64, Scalar, sized

_ROUNDINGS: dict[Any, Any] = {math.floor: np.floor, math.ceil: np.ceil, math.trunc: np.trunc}
_OF_INTEGERS = (math.gcd, math.lcm, math.isqrt, math.comb, math.perm, math.factorial, math.ldexp)


def operands(
    b: Builder, name: str, x: AbstractValue, y: AbstractValue
) -> tuple[AbstractValue, AbstractValue]:
    """For the binary operator `name`. Python's own constants stay exact."""
    types: Any = number_type(x), number_type(y)
    if None in types or types == (BOOL, BOOL):
        return x, y
    if isinstance(x, Static) and isinstance(y, Static) and types[0].weak and types[1].weak:
        # Python works `10 ** -6` out before numba sees it.
        is_fraction = name == "pow" and types == (INT, INT) and y.value < 0
        return convert(b, x, FLOAT64) if is_fraction else x, y
    if types[0].kind in "biu" and types[1].kind in "biu":
        unsigned = _is_unsigned(x) and (name in ("lshift", "rshift") or _is_unsigned(y))
        type_ = UINT64 if unsigned else INT
    elif name == "pow" and types[0] is FLOAT32 and types[1].is_integer:
        type_ = FLOAT32
    else:
        type_ = _inexact(*types)
    if name == "pow" and type_ is INT and isinstance(y, Static) and y.value < 0:
        return convert(b, x, INT), materialize(b, y, INT)  # It is 0, where a constant would be refused.
    if name == "truediv" and type_.is_integer:
        type_ = FLOAT64
    return convert(b, x, type_, explicit=True), convert(b, y, type_, explicit=True)


def compared(b: Builder, x: AbstractValue, y: AbstractValue) -> tuple[AbstractValue, AbstractValue]:
    """Integers need nothing: they compare by value."""
    exact = all(type_ is None or type_.kind in "biu" for type_ in (number_type(x), number_type(y)))
    return (x, y) if exact else operands(b, "eq", x, y)


def call(b: Builder, function: Any, args: list[AbstractValue]) -> AbstractValue | None:
    """The result of a built-in, a ufunc or a function of `math` whose types differ, and else None."""
    if args and isinstance(args[-1], ArrayView) and not any(isinstance(x, SmallArray) for x in args):
        return _on_arrays(b, function, args)
    if not isinstance(function, BuiltinFunctionType | type | np.ufunc | np.dtype):
        return None
    if (function is min or function is max) and len(args) == 1 and isinstance(args[0], Aggregate):
        args = list(args[0].items)
    types: list[Any] = [number_type(arg) for arg in args]
    if not args or None in types:
        return None
    if isinstance(function, np.dtype):
        return b.call(function.type, *args)
    if function is range:
        return _call(b, range, args, [INT] * len(args))
    if (function is int and types[0].is_integer) or (function is float and types[0].kind == "f"):
        return args[0]
    if function in (pow, divmod) and len(args) == 2:
        return b.call(function, *operands(b, function.__name__, *args))
    if function in (min, max) and any(type_.kind == "f" for type_ in types):
        extreme = np.fmin if function is min else np.fmax
        return functools.reduce(lambda x, y: call(b, extreme, [x, y]), args)
    if function is round and len(args) == 2 and types[0].kind == "f":
        return convert(b, _call(b, round, args, [FLOAT, INT]), types[0])
    if function is complex:
        return _call(b, complex, args, [FLOAT64] * 2) if len(set(types)) == 2 else None
    if isinstance(function, np.ufunc) and function is not np.ldexp:
        return _call(b, function, args, _ufunc_types(function, types))
    if isinstance(function, BuiltinFunctionType) and function.__module__ == "math":
        if function not in _OF_INTEGERS and all(type_.kind != "c" for type_ in types):
            type_ = functools.reduce(_inexact, types, FLOAT32 if FLOAT32 in types else FLOAT64)
            return _call(b, _ROUNDINGS.get(function, function), args, [type_] * len(args))
    return None


def wrapped(b: Builder, number: AbstractValue, source: Scalar, target: Scalar) -> AbstractValue:
    """In numba-cuda a constant wraps, and so does a float that goes to 8 bits, by way of 16."""
    if source.kind == "f" and target.size == 1:
        return convert(b, number, sized(target.kind, 2))
    if (
        isinstance(number, Static)
        and source is INT
        and not target.limits[0] <= number.peek <= target.limits[1]
    ):
        return fold(b, _low_bits, number)
    return number


def _low_bits(number: int) -> np.uint64:
    return np.uint64(number % 2**64)


def merged_type(joined: Scalar, numbers: list[AbstractValue]) -> Scalar:
    """Python's numbers keep their 64 bits where they merge with narrower ones."""
    if joined.weak:
        return joined
    types = [type_ for type_ in map(number_type, numbers) if type_]
    if joined.kind in "fc":
        return functools.reduce(promote, [type_.strong for type_ in types])
    return join(joined, INT) if INT in types else joined


def _ufunc_types(ufunc: np.ufunc, types: list[Scalar]) -> list[Scalar]:
    """Integers take the type of a float beside them, and none of them gives a float16."""
    if floats := [type_.strong for type_ in types if type_.kind in "fc"]:
        return [functools.reduce(promote, floats) if t.kind in "biu" else t.strong for t in types]
    takes_integers = any(loop[0] in "?b" for loop in ufunc.types)
    return [type_.strong if takes_integers or type_.size > 1 else INT16 for type_ in types]


def _on_arrays(b: Builder, function: Any, args: list[AbstractValue]) -> AbstractValue | None:
    if isinstance(function, np.ufunc) and len(args) == function.nin + 1:
        return b.call(whole_arrays.compute, Static(function), args[-1], *args[:-1])
    is_reduction = any(function is each for each in whole_arrays.REDUCTIONS)
    return b.call(whole_arrays.reduce, Static(function), *args) if is_reduction else None


def _call(b: Builder, function: Any, args: list[AbstractValue], types: list[Scalar]) -> AbstractValue:
    return b.call(function, *(convert(b, arg, type_) for arg, type_ in zip(args, types, strict=True)))


def _is_unsigned(item: AbstractValue) -> bool:
    if isinstance(item, Static) and type(item.peek) is int:
        return item.peek > INT.limits[1]
    return number_type(item).kind == "u"  # type: ignore[union-attr]


def _inexact(x: Scalar, y: Scalar) -> Scalar:
    """Of the integers, only those that fit an int16 leave a float32 as it is."""
    wide = [t for t in (x, y) if t.is_integer and t.limits[1] > INT16.limits[1]]
    return promote(promote(x.strong, y.strong), FLOAT64 if wide else BOOL)
