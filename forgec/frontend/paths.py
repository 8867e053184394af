"""Paths that part at a condition and meet again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from forgec.frontend import joins
from forgec.frontend.builder import Builder, DeadEnd
from forgec.frontend.emitter import Facts
from forgec.frontend.values import NONE, Item, Static
from forgec.tree.nodes import Block, Body, If, Jump, Loop, Value


class Edge(NamedTuple):
    """The end of a path, whose jump is not written until the types at its target are known."""

    body: Body
    names: dict[str, Item]
    facts: Facts
    value: Item

    def finish(
        self, b: Builder, target: Block | Loop, merged: list[tuple[Item, Item]], blanks: joins.Blanks
    ) -> None:
        b.body, b.facts = self.body, self.facts
        args = [value for shape, item in merged for value in joins.fill(b, shape, item, blanks)]
        self.body.append(Jump(target, args))


def leave(b: Builder, edges: list[Edge], value: Item = NONE) -> None:
    """Ends the current path, if there is one, as an edge."""
    if b.body is not None:
        edges.append(Edge(b.body, b.frame.names, b.facts, value))
        b.body = None


class Meeting:
    """The point after a block, which starts where this is made."""

    def __init__(self, b: Builder) -> None:
        assert b.body is not None
        self._b = b
        self._outer, self._start, self._facts = b.body, len(b.body), b.facts
        self.edges: list[Edge] = []

    def arrive(self, value: Item = NONE) -> None:
        leave(self._b, self.edges, value)

    def close(self, names: Iterable[str]) -> Item:
        """Goes on from the meeting point, with `names` merged. Gives the merged value of the edges."""
        b, edges = self._b, self.edges
        if not edges:
            b.body = None
            return NONE
        first = edges[0]
        if len(edges) == 1 and first.body is self._outer:
            b.body, b.frame.names, b.facts = first.body, first.names, first.facts
            return first.value
        blanks: joins.Blanks = {}
        value = joins.merge(b, [(edge.value, edge.facts) for edge in edges], blanks)
        merged = {
            name: joins.merge(b, [(edge.names.get(name), edge.facts) for edge in edges], blanks)
            for name in sorted(names)
            if any(name in edge.names for edge in edges)
        }
        block = Block(values=list(blanks))
        for edge in edges:
            pairs = [(value, edge.value), *((shape, edge.names.get(name)) for name, shape in merged.items())]
            edge.finish(b, block, pairs, blanks)
        block.body = self._outer[self._start :]
        self._outer[self._start :] = [block]
        b.body, b.frame.names = self._outer, first.names | merged
        b.facts = first.facts if len(edges) == 1 else self._facts
        return value


def fork(b: Builder, flag: Value, outcome: bool, aside: Callable[[], None]) -> None:
    """Lowers `aside` where `flag` is `outcome`; it must end its path. Then goes on with the other arm."""
    assert b.body is not None
    node = If(flag, [], [])
    b.body.append(node)
    arms = {True: node.then, False: node.otherwise}
    frame, names, syntax = b.frame, b.frame.names, b.frame.node
    facts = b.facts_given(flag, not outcome)
    b.body, b.facts, frame.names = arms[outcome], b.facts_given(flag, outcome), names.copy()
    try:
        aside()
    except DeadEnd:
        b.frame, frame.node = frame, syntax
    b.body, b.facts, frame.names = arms[not outcome], facts, names


def branch(b: Builder, flag: Item, then: Callable[[], Item], otherwise: Callable[[], Item]) -> Item:
    """`then() if flag else otherwise()`. A compile-time flag lowers one arm only."""
    if isinstance(flag, Static):
        return then() if flag.value else otherwise()
    frame, syntax = b.frame, b.frame.node
    meeting = Meeting(b)
    fork(b, flag, True, lambda: meeting.arrive(then() or NONE))
    try:
        meeting.arrive(otherwise() or NONE)
    except DeadEnd:
        b.frame, frame.node = frame, syntax
    value = meeting.close(frame.source.scope.outliving(syntax))
    if b.body is None:
        raise DeadEnd
    return value


def stop_thread(b: Builder) -> None:
    assert b.body is not None
    b.body.append(Jump(None))
    b.body = None
