"""Keeps the lanes of a warp in step around shared memory, for `ported` kernels.

A GPU promises no such thing, but does it, and programs rely on that: they leave out the barrier where a block
is one warp. So a lane pauses between two accesses whose order another lane could notice. The scheduler then
runs the lanes that are earliest in the program, which lets them meet again after a branch or a loop.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict

from forgec.tree import analysis
from forgec.tree.nodes import Block, Body, If, Jump, Literal, Loop, Node, Op, Program, Space, walk
from forgec.tree.primitives import Call
from forgec.types.scalars import INT

# The kinds of access that a lane may have made since it last waited.
_Recent = frozenset[str]
_NOTHING: _Recent = frozenset()


def with_pauses(program: Program) -> Program:
    if not analysis.allocations(program, Space.SHARED):
        return program
    arriving: dict[Block | Loop | None, _Recent] = defaultdict(frozenset)
    while True:  # A loop's start depends on its end.
        known = dict(arriving)
        body = _Copier(arriving).copy(program.body, _NOTHING)
        if arriving == known:
            return dataclasses.replace(program, body=body)


def _access(node: Node) -> str | None:
    if not isinstance(node, Op) or node.name not in ("load", "store", "atomic") or not node.args:
        return None
    return node.name if node.args[0].type in (Space.SHARED, Space.GENERIC) else None


def _conflict(kinds: _Recent) -> bool:
    """Loads may pass each other, and so may atomics."""
    return len(kinds) > 1 or "store" in kinds


class _Copier:
    def __init__(self, arriving: dict[Block | Loop | None, _Recent]) -> None:
        self._arriving = arriving
        self._copies: dict[Block | Loop, Block | Loop] = {}
        self._places = itertools.count()
        self._turns: dict[Block | Loop | None, Op] = {}  # the pause with which a loop starts again

    def copy(self, body: Body, recent: _Recent) -> Body:
        new: Body = []
        for node in body:
            inside = walk(node.body) if isinstance(node, Loop) else [node]
            kinds = frozenset(filter(None, map(_access, inside)))
            if recent and kinds and _conflict(recent | kinds):
                new.append(self._pause())
                recent = _NOTHING
            if isinstance(node, Op):
                new.append(node)
                recent = (
                    _NOTHING if node.name == "native" and node.detail.symbol == "suspend" else recent | kinds
                )
            elif isinstance(node, If):
                new.append(
                    If(node.condition, self.copy(node.then, recent), self.copy(node.otherwise, recent))
                )
            elif isinstance(node, Jump):
                self._arriving[node.target] |= recent
                new += [self._turns[node.target]] if recent and node.target in self._turns else []
                new.append(Jump(node.target and self._copies[node.target], node.args))
            elif isinstance(node, Loop):
                new.append(self._loop(node, recent, _conflict(kinds)))
            else:
                block = self._copies[node] = Block([], node.values)
                block.body = self.copy(node.body, recent)
                new.append(block)
                recent = self._arriving[node]
        return new

    def _loop(self, old: Loop, recent: _Recent, pauses: bool) -> Loop:
        loop = self._copies[old] = Loop(old.initial, [], old.values)
        turn = self._pause()
        if pauses:
            self._turns[old] = turn
        loop.body = self.copy(old.body, recent | self._arriving[old])
        # Lanes that start again wait for those that are anywhere in the body.
        turn.args = self._pause().args
        return loop

    def _pause(self) -> Op:
        """Its argument is its place in the program."""
        return Op("native", (Literal(INT, next(self._places)),), (), Call("pause", False), ("", 0))
