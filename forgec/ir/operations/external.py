"""What only one target understands. Of these, the frontend makes only a user's own `Assembly`."""

from __future__ import annotations

from dataclasses import dataclass

from forgec.ir.operations.base import Effect, Op, Types


@dataclass(slots=True, eq=False)
class External(Op):
    """Code that the IR cannot see into. A pure piece neither touches memory nor meets other threads."""

    pure: bool

    @property
    def effects(self) -> Effect:
        return Effect.NONE if self.pure else Effect.ALL

    def accepts(self, args: Types, results: Types) -> bool:
        return True


@dataclass(slots=True, eq=False)
class Call(External):
    """An LLVM intrinsic, or a function that the backend links in."""

    symbol: str


@dataclass(slots=True, eq=False)
class Native(External):
    """An operation that one backend's own code generator lowers."""

    symbol: str


@dataclass(slots=True, eq=False)
class Assembly(External):
    text: str
    constraints: str
    from_user: bool = False


def is_native(op: object, *symbols: str) -> bool:
    return isinstance(op, Native) and op.symbol in symbols
