"""Divergence analysis: whether all of a block's threads reach each barrier together."""

from __future__ import annotations

from collections import defaultdict

from forgec.ir.nodes import Body, If, Jump, Loop, Node, Program, Region
from forgec.ir.operations import Atomic, Load, Native, Op, is_native
from forgec.ir.values import AddressSpace, Value

# The natives that give all of a block's threads one value, as SPIR-V and as WGSL name them.
_SAME_IN_A_BLOCK = ("BuiltInWorkgroupId", "BuiltInNumWorkgroups", "block_dim", "grid_dim", "workgroup_id")
_MAY_BE_LOCAL = AddressSpace.LOCAL, AddressSpace.GENERIC
_Goal = Region | None


def is_barrier(node: Node) -> bool:
    return is_native(node, "barrier")


def has_divergent_barrier(program: Program) -> bool:
    if not any(map(is_barrier, program.ops())):
        return False
    search, known = _Search(), -1
    while known < search.findings() and not search.found:
        known = search.findings()
        search.walk(program.body, set(), forked=False)
    return search.found


class _Search:
    def __init__(self) -> None:
        self.found = False
        self._varying: set[Value] = set()  # what may differ between threads
        self._exits: dict[Loop, set[_Goal]] = defaultdict(set)  # that some threads take before others

    def findings(self) -> int:
        return len(self._varying) + sum(map(len, self._exits.values()))

    def walk(self, body: Body, waiting: set[_Goal], forked: bool) -> None:
        """`waiting` has the places that some threads have gone ahead to. `forked` is in a varying branch."""
        for node in body:
            apart = forked or bool(waiting)
            if isinstance(node, Op):
                self.found |= apart and is_barrier(node)
                if apart or _varies_itself(node) or not self._varying.isdisjoint(node.args):
                    self._varying.update(node.results)
            elif isinstance(node, If):
                other = set(waiting)
                for arm, ahead in ((node.then, waiting), (node.otherwise, other)):
                    self.walk(arm, ahead, forked or node.condition in self._varying)
                waiting |= other
            elif isinstance(node, Jump):
                self._pass(node.target, node.args, apart)
                if apart:
                    waiting.add(node.target)
            elif isinstance(node, Region):
                if isinstance(node, Loop):
                    self._pass(node, node.initial, apart)
                    waiting |= self._exits[node]
                self.walk(node.body, waiting, forked)
                waiting.discard(node)
                if isinstance(node, Loop):
                    self._exits[node] |= waiting

    def _pass(self, goal: _Goal, args: list[Value], apart: bool) -> None:
        for value, arg in zip(goal.values if goal else (), args, strict=True):
            if apart or arg in self._varying:
                self._varying.add(value)


def _varies_itself(op: Op) -> bool:
    """Without a race, threads that load from one address get one value."""
    if isinstance(op, Native):
        return op.symbol not in _SAME_IN_A_BLOCK
    return isinstance(op, Atomic) or (isinstance(op, Load) and op.args[0].type in _MAY_BE_LOCAL)
