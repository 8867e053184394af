"""Addresses and accesses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from forgec.ir.operations.base import Effect, Op, Types
from forgec.ir.values import AddressSpace, Buffer, Value
from forgec.types.scalars import BOOL, INT


def _is_pointer(type_: Any) -> bool:
    return isinstance(type_, AddressSpace)


@dataclass(slots=True, eq=False)
class Allocate(Op):
    """The address of a shared, local or constant array. It is the same each time that this runs."""

    buffer: Buffer

    def accepts(self, args: Types, results: Types) -> bool:
        return not args and results == [self.buffer.space]


class Element(Op):
    """The address of `array[i, j, ...]`. It takes the array's pointer, the indices and their byte strides."""

    @property
    def indices(self) -> tuple[Value, ...]:
        return self.args[1 : 1 + len(self.args) // 2]

    @property
    def strides(self) -> tuple[Value, ...]:
        return self.args[1 + len(self.args) // 2 :]

    def accepts(self, args: Types, results: Types) -> bool:
        return _is_pointer(args[0]) and args == [*results, *[INT, INT] * (len(args) // 2)]


class Offset(Op):
    """`pointer + index * stride`, in bytes: a field of an element, or one axis of a lowered `Element`."""

    def accepts(self, args: Types, results: Types) -> bool:
        return _is_pointer(args[0]) and args == [*results, INT, INT]


class PointerToInt(Op):
    def accepts(self, args: Types, results: Types) -> bool:
        return len(args) == 1 and _is_pointer(*args) and results == [INT]


class IntToPointer(Op):
    def accepts(self, args: Types, results: Types) -> bool:
        return args == [INT] and len(results) == 1 and _is_pointer(*results)


class ToGeneric(Op):
    def accepts(self, args: Types, results: Types) -> bool:
        return len(args) == 1 and _is_pointer(*args) and results == [AddressSpace.GENERIC]


def _is_access(pointer: Any, words: Types) -> bool:
    return _is_pointer(pointer) and len(set(words)) == 1 and words[0] is not BOOL


@dataclass(slots=True, eq=False)
class Load(Op):
    """Several results make one vector access."""

    alignment: int
    padded: bool = False  # whether it may take in bytes that belong to no field

    @property
    def effects(self) -> Effect:
        return Effect.READ

    def accepts(self, args: Types, results: Types) -> bool:
        return len(args) == 1 and _is_access(args[0], results)


@dataclass(slots=True, eq=False)
class Store(Op):
    """It takes the pointer and then the values. Several of those make one vector access."""

    alignment: int

    @property
    def effects(self) -> Effect:
        return Effect.WRITE

    def accepts(self, args: Types, results: Types) -> bool:
        return not results and _is_access(args[0], args[1:])


@dataclass(slots=True, eq=False)
class Atomic(Op):
    """One of LLVM's atomic instructions. It takes the pointer first, unless it is a fence."""

    operation: str  # load, store, cas, fence, exchange, add, min, max, and, or, xor
    order: str
    scope: str

    @property
    def effects(self) -> Effect:
        return Effect.ATOMIC

    def accepts(self, args: Types, results: Types) -> bool:
        if self.operation == "fence":
            return not args and not results
        return _is_pointer(args[0]) and len({word.strong for word in args[1:] + results}) == 1
