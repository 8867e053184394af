"""The operations that a backend lowers, each with the rule that its operands obey.

A 16-bit float is only storage here: it is loaded, stored, selected and bitcast, and never computed with.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from forgec.tree.nodes import Bounds, Space
from forgec.types.scalars import BOOL, INT, Scalar

Rule = Callable[[list[Any], list[Any]], bool]


class Proof(NamedTuple):
    """The detail of an integer operation that cannot overflow: bounds on its operands and result alike."""

    span: Bounds


class Access(NamedTuple):
    """The detail of a load or store. Several values make one vector access."""

    alignment: int
    padded: bool = False  # whether it may take in bytes that belong to no field


class Atomic(NamedTuple):
    operation: str  # load, store, cas, fence, exchange, add, min, max, and, or, xor
    order: str
    scope: str


class Call(NamedTuple):
    """An LLVM intrinsic or a linked function. A pure one neither touches memory nor meets other threads."""

    symbol: str
    pure: bool


class Assembly(NamedTuple):
    text: str
    constraints: str
    pure: bool
    from_user: bool = False


def _computable(type_: Any, kinds: str) -> bool:
    return isinstance(type_, Scalar) and type_.kind in kinds and (type_.kind, type_.size) != ("f", 2)


def _uniform(count: int, kinds: str) -> Rule:
    return lambda args, results: args == results * count and _computable(args[0], kinds)


def _comparison(args: list[Any], results: list[Any]) -> bool:
    return args == args[:1] * 2 and _computable(args[0], "biuf") and results == [BOOL]


def _access(pointer: Any, values: list[Any]) -> bool:
    return isinstance(pointer, Space) and len(set(values)) == 1 and values[0] is not BOOL


def _anything(args: list[Any], results: list[Any]) -> bool:
    return True


PRIMITIVES: dict[str, Rule] = {
    # Integers wrap. Division truncates, and the frontend keeps it and shifts within their domains.
    **dict.fromkeys(("add", "sub", "mul", "div"), _uniform(2, "iuf")),
    **dict.fromkeys(("rem", "shl", "shr"), _uniform(2, "iu")),
    **dict.fromkeys(("and", "or", "xor"), _uniform(2, "biu")),
    "neg": _uniform(1, "f"),
    "fma": _uniform(3, "f"),
    **dict.fromkeys(("eq", "ne", "lt", "le"), _comparison),
    "select": lambda args, results: args == [BOOL, *results, *results],
    # Integers wrap, floats saturate, and NaN gives 0.
    "convert": lambda args, results: _computable(args[0], "biuf") and _computable(results[0], "iuf"),
    "bitcast": lambda args, results: args[0].size == results[0].size and BOOL not in args + results,
    # The detail is a Buffer.
    "allocate": lambda args, results: not args and isinstance(results[0], Space),
    # pointer + index * stride
    "offset": lambda args, results: args == [*results, INT, INT],
    "address": lambda args, results: isinstance(args[0], Space) and results == [INT],
    "pointer": lambda args, results: args == [INT] and isinstance(results[0], Space),
    "generalize": lambda args, results: isinstance(args[0], Space) and results == [Space.GENERIC],
    "load": lambda args, results: _access(args[0], results),
    "store": lambda args, results: _access(args[0], args[1:]),
    "assume": lambda args, results: args == [BOOL],
    "atomic": _anything,
    "call": _anything,
    "asm": _anything,
    # Means something to one backend only. The detail is a Call, whose symbol says what.
    "native": _anything,
}
