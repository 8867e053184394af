"""A reverse sweep's additions to memory, and what can be told of their addresses."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

from forgec.ir import bounds
from forgec.ir.operations import Arithmetic, Convert, Effect, Element, Offset, Op, PointerToInt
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


class Addresses:
    """`parameters` are the values that are certain to be the same in all threads."""

    def __init__(self, w: Writer, parameters: Collection[Value]) -> None:
        self._w, self._parameters = w, parameters
        self._sites = itertools.count(2**30)  # beyond those of the kernel's own calls of `active_mask`
        self._numbers: dict[Hashable, Value] = {}
        self._leaders: dict[Value, Value] = {}  # the first value that is computed in the same way as each

    def new_site(self) -> Value:
        return Literal(INT, next(self._sites))

    def number(self, op: Op) -> None:
        """Value numbering, for a pure operation."""
        operands = [
            (arg.type, arg.number) if isinstance(arg, Literal) else self._leaders.get(arg, arg)
            for arg in op.args
        ]
        if isinstance(op, Arithmetic | Convert | Element | Offset):
            self._leaders[op.result] = self._numbers.setdefault(
                (op.name, op.result.type, *operands), op.result
            )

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
