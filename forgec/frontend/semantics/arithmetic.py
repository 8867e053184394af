"""Operators on numbers, with NumPy 2's promotion and results."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from forgec.errors import CompileError
from forgec.frontend import hooks, limits, prelude
from forgec.frontend.builder import Builder
from forgec.frontend.semantics import checks
from forgec.frontend.semantics.conversions import convert, host_converter, literal, materialize, widen
from forgec.frontend.semantics.reads import fold
from forgec.frontend.values import AbstractValue, Static, complex_number, is_member, number_type
from forgec.ir.operations import Neg
from forgec.ir.values import Literal, Value
from forgec.types.promotion import promote
from forgec.types.scalars import BOOL, FLOAT, FLOAT64, INT, INT64, Scalar, sized

SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "lshift": "<<", "rshift": ">>", "and": "&", "or": "|", "xor": "^", "matmul": "@",
}  # fmt: skip
_BITWISE = ("and", "or", "xor")
_UNDEFINED = {"f": (*_BITWISE, "lshift", "rshift"), "c": (*_BITWISE, "lshift", "rshift", "floordiv", "mod")}


@functools.cache
def result_type(name: str, x: Scalar, y: Scalar) -> Scalar:
    if x is y is BOOL and name in _BITWISE:
        return BOOL
    type_ = promote(INT if x is BOOL else x, INT if y is BOOL else y)
    if name == "matmul" or name in _UNDEFINED.get(type_.kind, ()):
        mixed = x.is_integer and y.is_integer and name != "matmul"
        hint = "these meet at float64: convert one to the other's type" if mixed else None
        if name != "matmul" and not mixed:
            hint = (
                "use `.real` or `.imag`" if type_.kind == "c" else "convert with `int(...)` or `fc.bitcast`"
            )
        raise CompileError(f"`{SYMBOLS[name]}` does not apply to {x} and {y}", hint)
    if name == "truediv" and type_.is_integer:
        return FLOAT if type_.weak else FLOAT64
    return type_


def operand_pair(x: AbstractValue, y: AbstractValue) -> tuple[Any, Any]:
    """The types of two numbers. Beside one of its own, NumPy takes an enumeration's member as an int64."""
    x_type: Any = number_type(x)
    y_type: Any = number_type(y)
    if x_type is INT and not (y_type.weak or y_type is BOOL) and is_member(x):
        return INT64, y_type
    if y_type is INT and not (x_type.weak or x_type is BOOL) and is_member(y):
        return x_type, INT64
    return x_type, y_type


def binary(b: Builder, name: str, x: AbstractValue, y: AbstractValue) -> AbstractValue:
    type_ = result_type(name, *operand_pair(x, y))
    if name == "pow" and type_.is_integer and isinstance(y, Static) and fold(b, _is_negative, y).value:
        raise CompileError("an integer cannot have a negative exponent", "make the base a float")
    if name in ("floordiv", "mod", "pow") and type_.is_integer and b.checks_users_values:
        _check_operands(b, name, type_, x, y)
    if isinstance(x, Static) and isinstance(y, Static):
        return fold(b, _host_operator(name, type_), x, y)
    x = materialize(b, x, type_)
    if name == "pow" and isinstance(y, Static) and (power := _simple_power(b, x, y, type_)) is not None:
        return power
    y = materialize(b, y, type_)
    if type_.kind == "c":
        return _complex(b, name, type_, x, y)
    if type_.is_narrow_float and name in ("add", "sub", "mul", "truediv") and not b.differentiations:
        return b.call(hooks.half_arithmetic, Static(name), x, y)
    if type_.kind == "f":
        return convert(b, _float(b, name, widen(b, x), widen(b, y)), type_)
    if name in ("floordiv", "mod"):
        return _floor_divide(b, x, y, remainder=name == "mod")
    if name in ("lshift", "rshift"):
        return _shift(b, "shl" if name == "lshift" else "shr", x, y)
    return b.call(prelude.integer_power, x, y) if name == "pow" else b.arithmetic(name, x, y)


def _check_operands(b: Builder, name: str, type_: Scalar, x: AbstractValue, y: AbstractValue) -> None:
    """NumPy's integers divide by zero and wrap without an error. A `bool` counts as a Python `int`."""
    are_ints = type_ is INT
    are_constants = isinstance(x, Static) and isinstance(y, Static)  # These stay exact, at any size.
    if name == "pow":
        if not isinstance(y, Static) and y.type.kind == "i":
            checks.check_exponent(b, y)
        if are_ints and not are_constants:
            checks.check_power(b, materialize(b, x, INT), materialize(b, y, INT))
    elif are_ints:
        divisor = Literal(INT, int(fold(b, bool, y).value)) if are_constants else materialize(b, y, INT)
        checks.check_divisor(b, divisor)


def negate(b: Builder, x: AbstractValue) -> AbstractValue:
    type_: Any = number_type(x)
    if type_.kind in "biu":
        return binary(b, "sub", Static(0), x)
    if isinstance(x, Static):
        return fold(b, operator.neg, x)
    if type_.kind == "c":
        return x.holding(negate(b, part) for part in x.items)
    return convert(b, b.compute(Neg, (wide := widen(b, x)).type, wide), type_)


def _simple_power(b: Builder, x: AbstractValue, y: Static, type_: Scalar) -> AbstractValue | None:
    """`x ** y` for the constant exponents that need no call."""
    exponent = fold(b, _simple_exponent, y).value if type_.kind != "c" else 0
    if not exponent or (exponent > 2 and type_.kind == "f" and b.options.math == "strict"):
        return None
    x = result = widen(b, x)
    if exponent == 0.5:
        result = b.call(hooks.float_half_power, x)
    elif exponent == -1:
        result = b.arithmetic("div", literal(x.type, 1), x)
    elif exponent > 1:
        result = b.arithmetic("mul", x, x)
        if exponent > 2:
            result = b.arithmetic("mul", result, x if exponent == 3 else result)
    return convert(b, result, type_)


def _float(b: Builder, name: str, x: Value, y: Value) -> AbstractValue:
    if name in ("add", "sub", "mul", "truediv"):
        return b.arithmetic(name.removeprefix("true"), x, y)
    x, y = b.cast(x, x.type.strong), b.cast(y, y.type.strong)
    if name == "pow":
        return b.call(hooks.float_power, x, y)
    return b.call(hooks.float_divmod, x, y).items[name == "mod"]


def _complex(b: Builder, name: str, type_: Scalar, x: AbstractValue, y: AbstractValue) -> AbstractValue:
    if name in ("add", "sub"):
        return x.holding(b.arithmetic(name, *parts) for parts in zip(x.items, y.items, strict=True))
    if name == "mul":
        return complex_number(type_, *b.call(prelude.complex_multiply, x, y).items)
    hook = hooks.complex_power if name == "pow" else hooks.complex_divide
    return convert(b, b.call(hook, convert(b, x, type_.strong), convert(b, y, type_.strong)), type_)


def _floor_divide(b: Builder, x: Value, y: Value, remainder: bool) -> Value:
    """Truncating division with corrections, each of which is left out if the bounds make it needless."""
    type_ = x.type
    zero, one = Literal(type_, 0), Literal(type_, 1)
    if isinstance(y, Literal) and y.number > 0 and y.number.bit_count() == 1:
        if remainder:
            return b.arithmetic("and", x, Literal(type_, y.number - 1))
        return b.arithmetic("shr", x, Literal(type_, y.number.bit_length() - 1))
    by_zero = b.compare("eq", y, zero)
    # The least integer over -1 traps on some processors.
    by_minus_one = b.compare("eq", y, Literal(type_, -1)) if type_.kind == "i" else Literal(BOOL, 0)
    divisor = b.select(b.arithmetic("or", by_zero, by_minus_one), one, y)
    rest = b.arithmetic("rem", x, divisor)
    rounded_up = b.arithmetic(
        "or",
        b.arithmetic("and", b.compare("lt", rest, zero), b.compare("lt", zero, y)),
        b.arithmetic("and", b.compare("lt", zero, rest), b.compare("lt", y, zero)),
    )
    if remainder:
        return b.arithmetic("add", rest, b.select(rounded_up, y, zero))
    quotient = b.arithmetic("sub", b.arithmetic("div", x, divisor), b.cast(rounded_up, type_))
    if not isinstance(by_minus_one, Literal) or by_minus_one.number:
        quotient = b.select(by_minus_one, b.arithmetic("sub", zero, x), quotient)
    return b.select(by_zero, zero, quotient)


def _shift(b: Builder, name: str, x: Value, count: Value) -> Value:
    """A count that is negative or past the width shifts every bit out."""
    type_ = x.type
    unsigned = sized("u", type_.size)
    last = Literal(unsigned, type_.bits - 1)
    count = b.cast(count, unsigned)
    in_range = b.compare("le", count, last)
    shifted = b.arithmetic(name, x, b.cast(b.select(in_range, count, last), type_))
    return shifted if name == "shr" and type_.kind == "i" else b.select(in_range, shifted, literal(type_, 0))


def _is_negative(number: Any) -> bool:
    return bool(number < 0)


def _simple_exponent(number: Any) -> float:
    """The exponent if it is one that `_simple_power` takes, and else 0."""
    return float(number) if number in (-1, 0.5, 1, 2, 3, 4) else 0.0


@functools.cache
def _host_operator(name: str, type_: Scalar) -> Any:
    return functools.partial(_operate_on_host, name, type_)


def _operate_on_host(name: str, type_: Scalar, x: Any, y: Any) -> Any:
    function = getattr(operator, f"__{name}__")
    if type_ is not INT:
        strong = host_converter(type_.strong)
        with np.errstate(all="ignore"):
            return host_converter(type_)(function(strong(x), strong(y)))
    # Constants stay exact, so that `2**64 - 1` can be combined with a uint64.
    x, y = int(x), int(y)
    if name in ("floordiv", "mod") and y == 0:
        return 0
    if name in ("lshift", "rshift") and y < 0:
        return -1 if name == "rshift" and x < 0 else 0
    if name in ("pow", "lshift", "mul"):
        growth = {"pow": y * (abs(x).bit_length() - 1), "lshift": y * (x != 0), "mul": x.bit_length()}
        limits.check_bits(growth[name])
    return function(x, y)
