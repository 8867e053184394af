"""What every operation has."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from forgec.ir.values import Origin, Value

Types = list[Any]


class Effect(enum.Flag):
    NONE = 0
    READ = enum.auto()  # its result depends on memory, or on time
    WRITE = enum.auto()  # it changes memory, or something outside the kernel
    SYNCHRONIZE = enum.auto()  # other threads' writes may become visible at it
    CONVERGENT = enum.auto()  # threads meet at it, so they must all reach this very operation
    FAIL = enum.auto()  # it may end the thread with a KernelError
    COLLECTIVE = SYNCHRONIZE | CONVERGENT
    ATOMIC = READ | WRITE | SYNCHRONIZE
    ALL = ATOMIC | CONVERGENT


@dataclass(slots=True, eq=False)
class Op:
    """A subclass's own fields are the operation's attributes."""

    args: tuple[Value, ...]
    results: tuple[Value, ...]
    origin: Origin

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        cls.name = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    @property
    def effects(self) -> Effect:
        return Effect.NONE

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._attribute_names()}

    def accepts(self, args: Types, results: Types) -> bool:
        """Whether operands and results may have these types."""
        raise NotImplementedError

    def copy(self, args: Sequence[Value], results: Sequence[Value], origin: Origin | None = None) -> Self:
        attributes = [getattr(self, name) for name in self._attribute_names()]
        return type(self)(tuple(args), tuple(results), origin or self.origin, *attributes)

    @classmethod
    @functools.cache
    def _attribute_names(cls) -> tuple[str, ...]:
        return tuple(field.name for field in fields(cls)[len(fields(Op)) :])
