"""NumPy's ufuncs on scalars. NumPy itself says which types each one computes in."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from forgec.errors import CompileError
from forgec.frontend import operators
from forgec.frontend.builder import Builder
from forgec.frontend.conversions import convert, host_converter
from forgec.frontend.host import fold
from forgec.frontend.registry import expands, override
from forgec.frontend.values import Item, Static, number_type, pack
from forgec.intrinsics.numeric.functions import FUNCTIONS, compute, operand_types
from forgec.types.scalars import BY_CLASS, Scalar

_OPERATORS: dict[Callable[..., Item], dict[Any, str]] = {
    operators.unary: {np.negative: "neg", np.positive: "pos", np.invert: "invert"},
    operators.binary: {
        np.add: "add", np.subtract: "sub", np.multiply: "mul", np.divide: "truediv",
        np.floor_divide: "floordiv", np.remainder: "mod", np.power: "pow",
        np.left_shift: "lshift", np.right_shift: "rshift",
        np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor",
    },
    operators.compare: {
        np.equal: "eq", np.not_equal: "ne", np.less: "lt", np.less_equal: "le",
        np.greater: "gt", np.greater_equal: "ge",
    },
}  # fmt: skip


def _check_call(ufunc: np.ufunc, args: tuple[Item, ...], keywords: dict[str, Item]) -> None:
    if len(args) != ufunc.nin or keywords:
        count = "one operand" if ufunc.nin == 1 else f"{ufunc.nin} operands"
        raise CompileError(f"in a kernel, np.{ufunc.__name__} takes {count} and no keywords")


def _strong(b: Builder, item: Item) -> Item:
    """A ufunc never gives a Python number."""
    type_ = number_type(item)
    return convert(b, item, type_.strong) if type_ else item


def _operator(ufunc: np.ufunc, lower: Callable[..., Item], name: str) -> Callable[..., Item]:
    def expand(b: Builder, /, *args: Item, **keywords: Item) -> Item:
        _check_call(ufunc, args, keywords)
        operand_types(f"np.{ufunc.__name__}", args)
        return _strong(b, lower(b, name, *args))

    return expand


@functools.cache
def _loop(ufunc: np.ufunc, *types: Scalar) -> tuple[Scalar, ...]:
    """The types of the operands and results."""
    # Python numbers adapt to NumPy's, and with none of those about they stand for the widest.
    alone = all(type_.weak for type_ in types)
    given = [type_.cls if type_.weak and not alone else np.dtype(type_.cls) for type_ in types]
    if ufunc.__name__.startswith("logical"):
        return (BY_CLASS[bool],) * ufunc.nargs
    try:
        return tuple(BY_CLASS[found.type] for found in ufunc.resolve_dtypes((*given, *[None] * ufunc.nout)))
    except (TypeError, KeyError):
        listed = " and ".join(map(str, types))
        raise CompileError(f"np.{ufunc.__name__} does not apply to {listed}") from None


@functools.cache
def _on_host(ufunc: np.ufunc, types: tuple[Scalar, ...]) -> Callable[..., Any]:
    def call(*numbers: Any) -> Any:
        with np.errstate(all="ignore"):
            return ufunc(*(host_converter(type_)(n) for type_, n in zip(types, numbers, strict=True)))

    return call


def _function(ufunc: np.ufunc) -> Callable[..., Item]:
    def expand(b: Builder, /, *args: Item, **keywords: Item) -> Item:
        _check_call(ufunc, args, keywords)
        types = _loop(ufunc, *operand_types(f"np.{ufunc.__name__}", args))
        inputs, outputs = types[: ufunc.nin], types[ufunc.nin :]
        # NumPy's integer reciprocal of 0 depends on the processor.
        if all(isinstance(arg, Static) for arg in args) and ufunc is not np.reciprocal:
            return fold(b, _on_host(ufunc, inputs), *args)
        result = compute(b, ufunc.__name__, args, inputs)
        if ufunc.nout == 1:
            return convert(b, result, outputs[0])
        return pack(convert(b, item, type_) for item, type_ in zip(result.items, outputs, strict=True))

    return expand


for _lower, _names in _OPERATORS.items():
    for _ufunc, _name in _names.items():
        expands(_ufunc)(_operator(_ufunc, _lower, _name))
for _name in FUNCTIONS:
    if isinstance(_ufunc := getattr(np, _name, None), np.ufunc):
        expands(_ufunc)(_function(_ufunc))


@override(np.divmod)
def _divmod(x: Any, y: Any, /) -> Any:
    return np.floor_divide(x, y), np.remainder(x, y)


@override(np.clip)
def _clip(a: Any, a_min: Any, a_max: Any) -> Any:
    a = a if a_min is None else np.maximum(a, a_min)
    return a if a_max is None else np.minimum(a, a_max)


@override(np.where)
def _where(condition: Any, x: Any, y: Any, /) -> Any:
    common = type(x) if type(x) is type(y) is np.bool_ else type(np.add(x, y))
    return common(x) if condition else common(y)


@override(np.round)
@override(np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    return round(np.positive(a), decimals)


@override(np.real)
def _real(val: Any) -> Any:
    return val.real


@override(np.imag)
def _imag(val: Any) -> Any:
    return val.imag


@override(np.angle)
def _angle(z: Any) -> Any:
    return np.arctan2(z.imag, z.real)
