"""What the rules compute for one element. These run inside kernels."""

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import compile_time, derivatives, typeof, zero_of
from forgec.stdlib.planning.operators import members_of
from forgec.types.composites import Composite, Const, Type, leaves


@compile_time
@functools.cache
def has_floats(type_: Type) -> bool:
    """Whether values of a type can have a gradient."""
    return any(scalar.kind == "f" for _, scalar in leaves(type_))


@compile_time
def _kind(type_: Type) -> str:
    return "struct" if isinstance(type_, Composite) else type_.kind


@compile_time
def _member_types(type_: Any) -> Any:
    return type_.members


def plus(a: Any, b: Any) -> Any:
    """The sum of two gradients of one type, member by member."""
    if _kind(typeof(a)) == "struct":
        return typeof(a)(tuple(plus(x, y) for x, y in zip(members_of(a), members_of(b), strict=True)))
    return typeof(a)(a + b)


def as_gradient(type_: Any, value: Any) -> Any:
    """`value` as a gradient of something of this type. Integers get zero, and real numbers the real part."""
    if not has_floats(type_) or value is None:
        return zero_of(type_)
    if _kind(type_) == "struct":
        pairs = zip(_member_types(type_), members_of(value), strict=True)
        return type_(tuple(as_gradient(member, part) for member, part in pairs))
    return type_(value if _kind(type_) == "c" else np.real(value))


def floats_of(value: Any) -> Any:
    """All the real floats in it, in order."""
    if _kind(typeof(value)) == "struct":
        return tuple(x for member in members_of(value) for x in floats_of(member))
    if _kind(typeof(value)) == "c":
        return value.real, value.imag
    return (value,) if _kind(typeof(value)) == "f" else ()


def with_floats(type_: Any, floats: Any) -> Any:
    """The gradient of this type that `floats_of` takes apart into these."""
    if not has_floats(type_):
        return zero_of(type_)
    if _kind(type_) == "struct":
        pairs = zip(_member_types(type_), _float_offsets(type_), strict=True)
        return type_(tuple(with_floats(member, floats[first:]) for member, first in pairs))
    return type_(complex(floats[0], floats[1]) if _kind(type_) == "c" else floats[0])


@compile_time
def _float_offsets(type_: Any) -> tuple[int, ...]:
    """How many floats come before each member."""
    counts = [sum(scalar.kind == "f" for _, scalar in leaves(member)) for member in type_.members]
    return tuple(itertools.accumulate(counts[:-1], initial=0))


class AsGradient(NamedTuple):
    type: Any

    def __call__(self, value: Any) -> Any:
        return as_gradient(self.type, value)


class _OfSome(NamedTuple):
    """A function of some of its arguments. The others stay as they are in `values`."""

    function: Any
    values: Any
    chosen: Const[tuple[int, ...]]

    def __call__(self, *given: Any) -> Any:
        return self.function(
            *(
                given[_position(self.chosen, at)] if at in self.chosen else value
                for at, value in enumerate(self.values)
            )
        )


@compile_time
def _position(chosen: tuple[int, ...], at: int) -> int:
    return chosen.index(at)


class Pullback(NamedTuple):
    """From a result's cotangent and a function's arguments, to the gradients of the chosen ones."""

    function: Any
    chosen: Const[tuple[int, ...]]
    parts: Const[int]  # how many arguments make up the cotangent, or 0 if it is one and no tuple

    def __call__(self, *arguments: Any) -> Any:
        cotangent = arguments[: self.parts] if self.parts else arguments[0]
        values = arguments[max(self.parts, 1) :]
        primals = tuple(values[at] for at in self.chosen)
        result, pullback = derivatives.vjp(_OfSome(self.function, values, self.chosen), *primals)
        gradients = pullback(as_gradient(typeof(result), cotangent))
        return tuple(as_gradient(typeof(x), gradient) for x, gradient in zip(primals, gradients, strict=True))


class Pushforward(NamedTuple):
    """From the tangents of the chosen arguments, and then all the arguments, to the result's tangent."""

    function: Any
    chosen: Const[tuple[int, ...]]

    def __call__(self, *arguments: Any) -> Any:
        values = arguments[len(self.chosen) :]
        primals = tuple(values[at] for at in self.chosen)
        tangents = tuple(as_gradient(typeof(x), arguments[at]) for at, x in enumerate(primals))
        result, tangent = derivatives.jvp(_OfSome(self.function, values, self.chosen), primals, tangents)
        return as_gradient(typeof(result), tangent)


class First(NamedTuple):
    """The first item of a function's result, in the type that it is summed in."""

    function: Any
    type: Any

    def __call__(self, *arguments: Any) -> Any:
        return as_gradient(self.type, self.function(*arguments)[0])
