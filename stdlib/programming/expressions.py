"""Elementwise work that has been put off, and the one function that does it all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from forgec.intrinsics import unroll
from forgec.stdlib.operands import Index, Input
from forgec.types.composites import Const


class Node:
    """A function of other nodes, or with None for the function, one array or number."""

    __slots__ = ("function", "operands", "source")

    def __init__(self, function: Any, operands: Sequence[Node] = (), source: Any = None) -> None:
        self.function = function
        self.operands = operands
        self.source = source


class Step(NamedTuple):
    function: Any
    operands: Const[Index]  # places among the sources' elements, or if negative, among the live results
    kept: Const[Index]  # the live results that later steps need


class Program(NamedTuple):
    """Dropping dead results keeps the compiler's work linear in the number of steps."""

    steps: Any

    def __call__(self, *elements: Any) -> Any:
        live: Any = ()
        for step in unroll(self.steps):
            result = step.function(*(live[at] if at < 0 else elements[at] for at in step.operands))
            live = (*(live[at] for at in step.kept), result)
        return live[-1]


def flatten(root: Node) -> Input:
    """A node as an operand of a primitive. What it uses twice is read or computed once."""
    ordered = _in_order(root)
    sources = {id(node.source): node.source for node in ordered if node.function is None}
    places = {key: at for at, key in enumerate(sources)}
    last_user = {operand: node for node in ordered for operand in node.operands}
    steps: list[Step] = []
    live: list[Node] = []
    for node in ordered:
        if node.function is not None:
            operands = [
                places[id(each.source)] if each.function is None else live.index(each) - len(live)
                for each in node.operands
            ]
            kept = [at for at, each in enumerate(live) if last_user[each] is not node]
            steps.append(Step(node.function, tuple(operands), tuple(kept)))
            live = [*(live[at] for at in kept), node]
    return Input(tuple(sources.values()), Program(tuple(steps)))


def _in_order(root: Node) -> list[Node]:
    """Each node after its operands. A long chain would overflow a recursive walk."""
    ordered, seen, path = [], {root}, [(root, iter(root.operands))]
    while path:
        for operand in path[-1][1]:
            if operand not in seen:
                seen.add(operand)
                path.append((operand, iter(operand.operands)))
                break
        else:
            ordered.append(path.pop()[0])
    return ordered
