"""A reverse sweep's additions to memory, and what can be told of their addresses."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from forgec.ir import bounds
from forgec.ir.operations import (
    Add,
    Arithmetic,
    Bounded,
    Convert,
    Effect,
    Element,
    Offset,
    Op,
    PointerToInt,
    Sub,
)
from forgec.ir.values import Literal, Value
from forgec.passes.differentiation import scopes
from forgec.passes.differentiation.activity import is_pointer
from forgec.passes.differentiation.primals import Restore
from forgec.passes.differentiation.scopes import Scope
from forgec.passes.differentiation.writer import Writer
from forgec.types.scalars import INT, INT32


@dataclass(slots=True, eq=False)
class Accumulate(Op):
    """Takes a pointer and a cotangent, and adds that to a float that other threads may add to as well."""

    likely_shared: bool  # whether a warp's lanes tend to have the same pointer
    can_wait: bool  # whether the reverse sweep only ever adds to this memory
    can_pass_loads: bool  # whether it reads this memory only where it also writes it

    @property
    def effects(self) -> Effect:
        return Effect.WRITE


def is_pure(op: Op) -> bool:
    return op.effects is Effect.NONE and not isinstance(op, Restore)


def slice_of(pure: Sequence[Op], values: list[Value]) -> Scope:
    """The operations among some pure ones that compute the values."""
    return scopes.pruned(Scope(list(pure), values), lambda op: False)


class Position(NamedTuple):
    row: Hashable  # equal for elements that are a constant number of steps apart
    shift: int
    step: Value  # in bytes, and the same in all threads


class Addresses:
    """`parameters` are the values that are certain to be the same in all threads."""

    def __init__(self, w: Writer, parameters: Collection[Value]) -> None:
        self._w, self._parameters = w, parameters
        self._sites = itertools.count(2**30)  # beyond those of the kernel's own calls of `active_mask`
        self._numbers: dict[Hashable, Value] = {}
        self._sources: dict[Value, Op] = {}
        self._leaders: dict[Value, Value] = {}  # the first value that is computed in the same way as each

    def new_site(self) -> Value:
        return Literal(INT, next(self._sites))

    def number(self, op: Op) -> None:
        """Value numbering, for a pure operation."""
        if isinstance(op, Arithmetic | Convert | Element | Offset):
            key = op.name, op.result.type, *map(self._name, op.args)
            self._leaders[op.result], self._sources[op.result] = self._numbers.setdefault(key, op.result), op

    def _name(self, value: Value) -> Hashable:
        return (value.type, value.number) if isinstance(value, Literal) else self._leaders.get(value, value)

    def in_row(self, pointer: Value) -> Position | None:
        """Where an element lies along the last axis whose index is no constant."""
        op = self._sources.get(pointer)
        if not isinstance(op, Element):
            return None
        indices = list(map(self._shifted, op.indices))
        axis = max(
            (at for at, index in enumerate(op.indices) if not isinstance(index, Literal)), default=None
        )
        if axis is None or not (
            isinstance(op.strides[axis], Literal) or op.strides[axis] in self._parameters
        ):
            return None
        (root, shift), others = indices[axis], (*indices[:axis], *indices[axis + 1 :])
        row = axis, root, others, *map(self._name, (op.args[0], *op.strides))
        return Position(row, shift, op.strides[axis])

    def _shifted(self, index: Value) -> tuple[Hashable, int]:
        """An index as another one, plus a constant."""
        op, shift = self._sources.get(index), 0
        if isinstance(op, Add | Sub) and isinstance(op.args[1], Literal):
            shift = int(op.args[1].number) * (1 if isinstance(op, Add) else -1)
        elif not (isinstance(op, Bounded) and op.args[0].type is INT):
            return self._name(index), 0
        root, more = self._shifted(op.args[0])
        return root, shift + more

    def identity(self, op: Accumulate) -> Hashable:
        """It is equal for additions to one float."""
        return self._leaders.get(op.args[0], op.args[0]), op.args[1].type

    def keys(self, pure: Sequence[Op], values: list[Value]) -> list[Value]:
        """Lanes that agree on these agree on the values."""
        code = slice_of([op for op in pure if op.args], values)
        return [value for value in scopes.free_values(code) if value not in self._parameters]

    def as_word(self, key: Value) -> Value:
        """A key as the narrowest integer that holds it."""
        if is_pointer(key):
            return self._w.compute(PointerToInt, INT, key)
        return self._w.cast(key, INT32) if key.bounds and bounds.within(key.bounds, INT32.limits) else key
