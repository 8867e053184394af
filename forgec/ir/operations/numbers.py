"""Arithmetic, comparisons and conversions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from forgec.ir.bounds import Bounds
from forgec.ir.operations.base import Op, Types
from forgec.types.scalars import BOOL, Scalar


def _computable(type_: Any, kinds: str) -> bool:
    return isinstance(type_, Scalar) and type_.kind in kinds and (type_.kind, type_.size) != ("f", 2)


@dataclass(slots=True, eq=False)
class Arithmetic(Op):
    """On numbers of one type. Integers wrap, unless `span` says that they cannot."""

    span: Bounds | None = None  # bounds on the operands and the exact result alike

    kinds: ClassVar[str] = "iuf"
    arity: ClassVar[int] = 2

    def accepts(self, args: Types, results: Types) -> bool:
        return len(results) == 1 and args == results * self.arity and _computable(args[0], self.kinds)


class Add(Arithmetic):
    pass


class Sub(Arithmetic):
    pass


class Mul(Arithmetic):
    pass


class Div(Arithmetic):
    """Integers truncate. The frontend keeps their divisor away from 0 and -1."""


class Rem(Arithmetic):
    kinds = "iu"


class Shl(Arithmetic):
    """The frontend keeps the count of a shift below the width."""

    kinds = "iu"


class Shr(Arithmetic):
    kinds = "iu"


class And(Arithmetic):
    kinds = "biu"


class Or(Arithmetic):
    kinds = "biu"


class Xor(Arithmetic):
    kinds = "biu"


class Neg(Arithmetic):
    kinds, arity = "f", 1


class Fma(Arithmetic):
    kinds, arity = "f", 3


@dataclass(slots=True, eq=False)
class Comparison(Op):
    span: Bounds | None = None  # bounds on both operands, if they are integers

    def accepts(self, args: Types, results: Types) -> bool:
        return args == args[:1] * 2 and _computable(args[0], "biuf") and results == [BOOL]


class Eq(Comparison):
    pass


class Ne(Comparison):
    """The only comparison that is true of a NaN."""


class Lt(Comparison):
    pass


class Le(Comparison):
    pass


ARITHMETIC = {kind.name: kind for kind in (Add, Sub, Mul, Div, Rem, Shl, Shr, And, Or, Xor)}
COMPARISONS = {kind.name: kind for kind in (Eq, Ne, Lt, Le)}


class Select(Op):
    def accepts(self, args: Types, results: Types) -> bool:
        return len(results) == 1 and args == [BOOL, *results, *results]


class Convert(Op):
    """Integers wrap, floats saturate, and NaN gives 0. The result's bounds may promise more than that."""

    def accepts(self, args: Types, results: Types) -> bool:
        (source,), (target,) = args, results
        return _computable(source, "biuf") and _computable(target, "iuf")


class Bounded(Convert):
    """An integer as an `int`, with a promise that it lies within the result's bounds."""


class Bitcast(Op):
    def accepts(self, args: Types, results: Types) -> bool:
        return (
            len(args) == len(results) == 1 and args[0].size == results[0].size and BOOL not in args + results
        )
