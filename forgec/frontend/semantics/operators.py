"""Operators on anything: numbers, tuples, structs with their own methods, and host objects."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from forgec.errors import CompileError
from forgec.frontend import limits, prelude
from forgec.frontend.builder import Builder
from forgec.frontend.optionals import is_optional
from forgec.frontend.semantics import arithmetic, broadcasting, comparisons, flags, unions
from forgec.frontend.semantics.conversions import convert, truth
from forgec.frontend.semantics.merging import choose
from forgec.frontend.semantics.reads import fold
from forgec.frontend.unsupported import user_code
from forgec.frontend.values import (
    AbstractValue,
    Aggregate,
    Closure,
    Generator,
    Member,
    Sequence,
    Static,
    Text,
    constant,
    describe,
    int_classes,
    is_array,
    is_member,
    is_none,
    is_static,
    is_union,
    number_type,
    pack,
)
from forgec.ir.values import Value
from forgec.types.composites import Composite
from forgec.types.dtypes import to_dtype
from forgec.types.scalars import BOOL, INT, Scalar


def binary(
    b: Builder, name: str, x: AbstractValue, y: AbstractValue, in_place: bool = False
) -> AbstractValue:
    """`name` is that of the special method, without its underscores."""
    if (result := flags.binary(b, name, x, y)) is not None:
        return result
    if number_type(x) and number_type(y):
        return arithmetic.binary(b, name, x, y)
    if is_union(x) or is_union(y):
        return unions.split(b, lambda p, q: binary(b, name, p, q, in_place), (x, y))
    if broadcasting.applies(b, x, y):
        return broadcasting.operate(b, name, (x, y), in_place)
    attempts = [(x, f"__{name}__", y), (y, f"__r{name}__", x)]
    if _is_subclass(y, x) and getattr(y.cls, f"__r{name}__", None) is not getattr(
        x.cls, f"__r{name}__", None
    ):
        attempts.reverse()
    attempts[:0] = [(x, f"__i{name}__", y)] * in_place
    if (result := _special_method(b, attempts)) is not None:
        return result
    if name == "add" and _is_tuple(x) and _is_tuple(y):
        limits.check_unroll(len(x.items) + len(y.items))
        return pack(x.items + y.items)
    if name == "mul" and (_is_tuple(x) or _is_tuple(y)):
        items, count = (x.items, y) if _is_tuple(x) else (y.items, x)
        if (type_ := number_type(count)) and type_.is_integer:
            count = constant(count, "a tuple's repeat count")
            limits.check_unroll(max(len(items), 1) * int(count))
            return pack(items * max(int(count), 0))
    if name == "add" and _is_string(x) and _is_string(y):
        limits.check_text(len(x.peek) + len(y.peek))
        return fold(b, operator.add, x, y)
    if name == "or" and all(isinstance(item, Static) and not number_type(item) for item in (x, y)):
        return _on_host(b, operator.or_, x, y)
    raise _inapplicable(arithmetic.SYMBOLS[name], f"__{name}__", x, y)


def unary(b: Builder, name: str, x: AbstractValue) -> AbstractValue:
    """`neg`, `pos` or `invert`."""
    if name == "invert" and flags.is_flag(x) and (b.frame.policy.keeps_flag_classes or type(x) is not Member):
        return flags.invert(b, x)
    if is_union(x):
        return unions.split(b, functools.partial(unary, b, name), (x,))
    if broadcasting.applies(b, x):
        return broadcasting.operate(b, name, (x,))
    type_ = number_type(x)
    if type_ is None or (name == "invert" and type_.kind in "fc"):
        if (result := _special_method(b, [(x, f"__{name}__")])) is None:
            raise _inapplicable({"neg": "-", "pos": "+", "invert": "~"}[name], f"__{name}__", x)
        return result
    if name == "neg":
        return arithmetic.negate(b, x)
    if name == "pos":
        return convert(b, x, INT) if type_ in (BOOL, INT) else x
    if type_ is BOOL:
        return logical_not(b, x)
    return arithmetic.binary(b, "xor", x, Static(-1 if type_.kind == "i" else type_.limits[1]))


def logical_not(b: Builder, x: AbstractValue) -> AbstractValue:
    flag = truth(b, x)
    return fold(b, operator.not_, flag) if isinstance(flag, Static) else b.negate(flag)


def compare(b: Builder, name: str, x: AbstractValue, y: AbstractValue) -> AbstractValue:
    b.charge(1)
    if number_type(x) and number_type(y):
        return comparisons.compare(b, name, x, y)
    if is_union(x) or is_union(y):
        return unions.split(b, functools.partial(compare, b, name), (x, y))
    if broadcasting.applies(b, x, y):
        return broadcasting.operate(b, name, (x, y))
    attempts = [(x, f"__{name}__", y), (y, f"__{comparisons.MIRRORED[name]}__", x)]
    if _is_subclass(y, x):
        attempts.reverse()
    # A named tuple inherits all six comparisons, and they answer for any other tuple.
    tuples = _is_tuple(x) and _is_tuple(y)
    if (result := _special_method(b, attempts[:1] if tuples else attempts)) is not None:
        return result
    for type_, other in ((x, y), (y, x)):
        if name == "eq" and isinstance(getattr(type_, "peek", None), Composite) and is_static(other):
            return Static(_names_type(constant(other, "a type"), type_.value))
    if name == "ne" and tuples:
        return logical_not(b, _compare_items(b, "eq", x.items, y.items))
    if name == "ne":
        return logical_not(b, compare(b, "eq", x, y))
    if isinstance(x, Aggregate) and isinstance(y, Aggregate) and not (number_type(x) or number_type(y)):
        ordered = getattr(getattr(x.cls, "__dataclass_params__", None), "order", False)
        if tuples or (x.cls is y.cls and (name == "eq" or ordered)):
            return _compare_items(b, name, _compared(x), _compared(y))
    if isinstance(x, Static) and isinstance(y, Static):
        return _on_host(b, getattr(operator, name), x, y)
    if name == "eq" and _equal_only_if_identical(x, y) and _equal_only_if_identical(y, x):
        return Static(x is y)
    raise _inapplicable(comparisons.SYMBOLS[name], f"__{name}__", x, y)


def identical(b: Builder, x: AbstractValue, y: AbstractValue) -> AbstractValue:
    if is_none(x) or is_none(y):
        other = y if is_none(x) else x
        return logical_not(b, other.items[0]) if is_optional(other) else Static(is_none(other))
    if isinstance(x, Static) and isinstance(y, Static):
        return fold(b, _is, x, y)
    if _of_one_enumeration(x, y):
        return compare(b, "eq", x, y)
    if any(isinstance(item, Static) and not number_type(item) for item in (x, y)):
        return Static(False)
    raise CompileError(f"`is` does not apply to {describe(x)} and {describe(y)}", "use `==`")


def contains(b: Builder, container: AbstractValue, x: AbstractValue) -> AbstractValue:
    if (result := _special_method(b, [(container, "__contains__", x)])) is not None:
        return truth(b, result)
    if _is_tuple(container):
        matches = (truth(b, compare(b, "eq", x, item)) for item in container.items)
        return functools.reduce(lambda p, q: arithmetic.binary(b, "or", p, q), matches, Static(False))
    if isinstance(container, Sequence) and container.range and (type_ := number_type(x)) and type_.is_integer:
        return b.call(prelude.range_contains, x, *container.range)
    if isinstance(container, Sequence | Generator) or (is_array(container) and len(container.shape) == 1):
        return b.call(prelude.contains, container, x)
    if isinstance(container, Static) and isinstance(x, Static):
        return _on_host(b, operator.contains, container, x)
    if flags.is_flag(container) and _of_one_enumeration(container, x):
        return compare(b, "eq", arithmetic.binary(b, "and", container, x), x)
    if isinstance(container, Static) and isinstance(container.peek, range) and number_type(x):
        ends = (Static(getattr(container.value, end)) for end in ("start", "stop", "step"))
        return contains(b, b.call(range, *ends), x)
    if isinstance(container, Static) and isinstance(container.peek, bytes) and number_type(x):
        return b.call(prelude.contains, container, x)
    raise CompileError(f"`in` does not apply to {describe(container)}", "use a tuple, a loop or `a <= x < b`")


def defines(item: AbstractValue, name: str) -> bool:
    """Whether a struct's class gives a method in source of its own. Generated ones have none."""
    if not isinstance(item, Aggregate) or item.cls in (tuple, np.void) or number_type(item):
        return False
    method = getattr(item.cls, name, None)
    return isinstance(method, FunctionType) and "__create_fn__" not in method.__code__.co_qualname


def _is(x: object, y: object) -> bool:
    """What `fc.typeof` gives stands for the class of the value too."""
    pairs = ((x, y), (y, x))
    return x is y or any(
        (isinstance(type_, Scalar | Composite) and type_.cls is cls) or (type_ is BOOL and cls is bool)
        for type_, cls in pairs
    )


def _names_type(spec: Any, type_: Composite) -> bool:
    """Whether `spec` is that type, its class, its dtype or a tuple of its members' types."""
    if type(spec) is tuple and type_.cls is tuple and len(spec) == len(type_.members):
        pairs = zip(spec, type_.members, strict=True)
        return all(_names_type(s, m) if isinstance(m, Composite) else m == s for s, m in pairs)
    if isinstance(spec, np.dtype):
        return to_dtype(type_) == spec
    return spec is type_.cls or spec == type_


def _of_one_enumeration(x: AbstractValue, y: AbstractValue) -> bool:
    return is_member(x) and len(int_classes(x) | int_classes(y)) == 1


def _special_method(b: Builder, attempts: list[tuple[AbstractValue, ...]]) -> AbstractValue | None:
    for receiver, name, *args in attempts:
        if defines(receiver, name):
            result = b.call_method(receiver, name, *args)
            if not (isinstance(result, Static) and result.peek is NotImplemented):
                return result
    return None


def _is_subclass(item: AbstractValue, of: AbstractValue) -> bool:
    """Python lets a subclass answer first."""
    both = isinstance(item, Aggregate) and isinstance(of, Aggregate) and not number_type(item)
    return both and item.cls is not of.cls and of.cls in item.cls.__mro__


def _equal_only_if_identical(item: AbstractValue, other: AbstractValue) -> bool:
    """Given that `other` is of another kind. A `Fraction` may equal a number; NumPy broadcasts a tuple."""
    if isinstance(item, Static) and not number_type(item):
        plain = isinstance(item.peek, str | bytes | BuiltinFunctionType | None)
        return plain or type(item.peek).__eq__ is object.__eq__
    if _is_tuple(item):
        type_ = number_type(other)
        return type_.weak if type_ else getattr(other, "cls", None) is not np.void
    return isinstance(item, Static | Value | Aggregate | Closure)


def _compared(value: Aggregate) -> tuple[AbstractValue, ...]:
    """The items that a generated comparison looks at."""
    if not dataclasses.is_dataclass(value.cls):
        return value.items
    if value.cls.__eq__ is object.__eq__:
        raise CompileError(
            f"{describe(value)} compares by identity, and structs have none", "drop `eq=False`"
        )
    fields = dataclasses.fields(value.cls)
    return tuple(item for item, field in zip(value.items, fields, strict=True) if field.compare)


def _compare_items(
    b: Builder, name: str, xs: tuple[AbstractValue, ...], ys: tuple[AbstractValue, ...]
) -> AbstractValue:
    """The first pair that differs decides, or else the lengths do."""
    result: AbstractValue = Static(getattr(operator, name)(len(xs), len(ys)))
    if name == "eq" and len(xs) != len(ys):
        return result
    for x, y in reversed(list(zip(xs, ys, strict=False))):
        decided = Static(False) if name == "eq" else _compare_whole(b, name, x, y)
        result = choose(b, _compare_whole(b, "eq", x, y), result, decided)
    return result


def _compare_whole(b: Builder, name: str, x: AbstractValue, y: AbstractValue) -> AbstractValue:
    """One answer, for sub-arrays too, as when NumPy compares records."""
    if _is_tuple(x) and _is_tuple(y) and (x.is_sub_array or y.is_sub_array):
        return _compare_items(b, name, x.items, y.items)
    return truth(b, compare(b, name, x, y))


def _on_host(b: Builder, function: Callable[..., object], *operands: Static) -> AbstractValue:
    with user_code("this operator"):
        return fold(b, function, *operands)


def _is_tuple(item: AbstractValue) -> bool:
    return isinstance(item, Aggregate) and item.is_tuple


def _is_string(item: AbstractValue) -> bool:
    return isinstance(item, Static) and isinstance(item.peek, str)


def _inapplicable(symbol: str, method: str, *operands: AbstractValue) -> CompileError:
    hint = None
    if any(map(is_array, operands)):
        hint = "an array goes with numbers, tuples of numbers and other arrays"
    elif symbol in "%+" and any(isinstance(item, Text) or _is_string(item) for item in operands):
        hint = "write one f-string"
    elif any(
        isinstance(item, Static) and hasattr(item.peek, "__float__") and not number_type(item)
        for item in operands
    ):
        hint = "convert it to a Python or NumPy number before the launch"
    elif not isinstance(operands[0], Value | Static) and getattr(operands[0], "names", None):
        hint = f"give {describe(operands[0])} a `{method}` method"
    return CompileError(f"`{symbol}` does not apply to {' and '.join(map(describe, operands))}", hint)
