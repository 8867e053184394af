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
    operands: Const[Index]  # counted among the sources' elements, and then the earlier steps' results


class Program(NamedTuple):
    steps: Any

    def __call__(self, *values: Any) -> Any:
        for step in unroll(self.steps):
            values = (*values, step.function(*(values[at] for at in step.operands)))
        return values[-1]


def flatten(root: Node) -> Input:
    """A node as an operand of a primitive. What it uses twice is read or computed once."""
    ordered = _in_order(root)
    sources = {id(node.source): node.source for node in ordered if node.function is None}
    places = {key: at for at, key in enumerate(sources)}
    steps: list[Step] = []
    for node in ordered:
        if node.function is None:
            places[id(node)] = places[id(node.source)]
        else:
            places[id(node)] = len(sources) + len(steps)
            steps.append(Step(node.function, tuple([places[id(operand)] for operand in node.operands])))
    return Input(tuple(sources.values()), Program(tuple(steps)))


def _in_order(root: Node) -> list[Node]:
    """Each node after its operands. A long chain would overflow a recursive walk."""
    ordered, seen, path = [], {id(root)}, [(root, iter(root.operands))]
    while path:
        for operand in path[-1][1]:
            if id(operand) not in seen:
                seen.add(id(operand))
                path.append((operand, iter(operand.operands)))
                break
        else:
            ordered.append(path.pop()[0])
    return ordered
