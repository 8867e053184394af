"""Promises, checks and messages."""

from __future__ import annotations

from dataclasses import dataclass

from forgec.ir.messages import Template, word_count
from forgec.ir.operations.base import Effect, Op, Types
from forgec.types.scalars import BOOL, INT, UINT64


class Assume(Op):
    """A promise to the optimiser that a condition holds."""

    def accepts(self, args: Types, results: Types) -> bool:
        return args == [BOOL] and not results


class Unlikely(Op):
    """Starts a path that is seldom taken, so that the code generator keeps its work off the other paths."""

    def accepts(self, args: Types, results: Types) -> bool:
        return not args and not results


class CanFail(Op):
    """Whether a failure may end any thread of the kernel. It becomes a constant once checks are lowered."""

    def accepts(self, args: Types, results: Types) -> bool:
        return not args and results == [BOOL]


class Caught(Op):
    """The condition of one `If`, and false at first, as `setjmp` is.

    A failure in the second arm is reported, and its thread then takes the first arm instead of ending.
    """

    def accepts(self, args: Types, results: Types) -> bool:
        return not args and results == [BOOL]


@dataclass(slots=True, eq=False)
class Print(Op):
    """It takes the words of its message."""

    template: Template

    @property
    def effects(self) -> Effect:
        return Effect.ATOMIC

    def accepts(self, args: Types, results: Types) -> bool:
        return not results and args == [UINT64] * word_count(self.template)


@dataclass(slots=True, eq=False)
class Check(Op):
    """Fails unless its first operand is true. The others are the words of its message."""

    template: Template

    @property
    def effects(self) -> Effect:
        return Effect.FAIL

    def accepts(self, args: Types, results: Types) -> bool:
        return not results and args == [BOOL, *[UINT64] * word_count(self.template)]


@dataclass(slots=True, eq=False)
class CheckIndex(Op):
    """Takes an index and an extent. Gives the index counted from the start, or fails if it is outside."""

    axis: int
    signed: bool = True  # whether a negative index counts from the end, or stands for a huge uint64

    @property
    def may_wrap(self) -> bool:
        """Whether the result can differ from the index."""
        return self.signed and (self.args[0].bounds or INT.limits)[0] < 0

    @property
    def effects(self) -> Effect:
        return Effect.FAIL

    def accepts(self, args: Types, results: Types) -> bool:
        return args == [INT, INT] and results == [INT]
