"""Structured control flow: branches, and the merge points where their paths join."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from forgec.frontend.builder import Builder, DeadEnd
from forgec.frontend.frames import Edge
from forgec.frontend.optionals import UNSET
from forgec.frontend.semantics import heap, merging
from forgec.frontend.values import NONE, AbstractValue, Static
from forgec.ir.nodes import Block, If, Jump, Region
from forgec.ir.operations import Add, And, Comparison, Convert, Mul, Or, Select, Shl, Shr, Sub, Xor
from forgec.ir.values import Value

_CHEAP = Add, Sub, Mul, And, Or, Xor, Shl, Shr, Comparison, Select, Convert
_MOST_SPECULATED = 16


def leave(b: Builder, edges: list[Edge], value: AbstractValue = NONE) -> None:
    """Ends the current path, if there is one, as an edge."""
    if b.body is not None:
        edges.append(Edge(b.body, b.frame.names, b.facts, b.heap, value))
        b.body.append(edges[-1])  # type: ignore[arg-type]
        b.body = None


class MergePoint:
    """The end of a block, where paths join. The block starts where this object is made."""

    def __init__(self, b: Builder) -> None:
        assert b.body is not None
        self._b = b
        self._outer, self._start, self._facts = b.body, len(b.body), b.facts
        self.edges: list[Edge] = []

    def arrive(self, value: AbstractValue = NONE) -> None:
        leave(self._b, self.edges, value)

    def close(self, names: Iterable[str]) -> AbstractValue:
        """Continues after the merge point, with `names` merged. Gives the merged value of the edges."""
        b, edges = self._b, self.edges
        if not edges:
            b.body = None
            return NONE
        first = edges[0]
        if len(edges) == 1:
            first.resume(b)
            b.frame.names = first.names
            if first.body is not self._outer:
                first.body.append(Jump(block := Block()))
                self._enclose(block)
            return first.value
        arguments: merging.BlockArguments = {}
        value = merging.merge(b, [(edge.value, edge.facts) for edge in edges], arguments)
        unset = UNSET if b.checks_users_values else None
        merged = {
            name: merging.merge(b, [(edge.names.get(name, unset), edge.facts) for edge in edges], arguments)
            for name in names
            if any(name in edge.names for edge in edges)
        }
        paths = []
        for edge in edges:
            pairs = [(value, edge.value), *((shape, edge.names.get(name)) for name, shape in merged.items())]
            paths.append((edge.heap, [(shape, own) for shape, own in pairs if shape is not own]))
        merged_heap, changed = heap.merge(b, paths, arguments)
        block = Block(values=list(arguments))
        for edge, (_, pairs) in zip(edges, paths, strict=True):
            edge.resume(b)
            jump(b, block, jump_arguments(b, pairs + heap.passed(b, changed, pairs), arguments))
        self._enclose(block)
        b.frame.names, b.facts, b.heap = first.names | merged, self._facts, merged_heap
        return value

    def _enclose(self, block: Block) -> None:
        block.body = self._outer[self._start :]
        self._outer[self._start :] = [block]
        if isinstance(last := block.body[-1], Edge):
            last.body = block.body
        self._b.body = self._outer


def jump_arguments(
    b: Builder, pairs: list[tuple[AbstractValue, AbstractValue | None]], arguments: merging.BlockArguments
) -> list[Value]:
    """What one path passes to the block arguments. Each pair is a merged value and this path's own."""
    return [value for merged, item in pairs for value in merging.fill(b, merged, item, arguments)]


def jump(b: Builder, target: Region | None, args: list[Value]) -> None:
    assert b.body is not None
    b.body.append(Jump(target, args))
    b.body = None


def fork(b: Builder, flag: Value, outcome: bool, aside: Callable[[], None]) -> None:
    """Translates `aside` where `flag` is `outcome`; it must end its path. Then goes on with the other arm."""
    assert b.body is not None
    node = If(flag, [], [])
    b.body.append(node)
    arms = {True: node.then, False: node.otherwise}
    frame, names, arrays = b.frame, b.frame.names, b.heap
    facts = b.facts_given(flag, not outcome)
    b.body, b.facts, frame.names = arms[outcome], b.facts_given(flag, outcome), names.copy()
    b.attempt(aside)
    b.body, b.facts, frame.names, b.heap = arms[not outcome], facts, names, arrays


def branch(
    b: Builder, flag: AbstractValue, then: Callable[[], AbstractValue], otherwise: Callable[[], AbstractValue]
) -> AbstractValue:
    """`then() if flag else otherwise()`. A compile-time flag translates one arm only."""
    if isinstance(flag, Static):
        return then() if flag.value else otherwise()
    end = MergePoint(b)
    fork(b, flag, True, lambda: end.arrive(then() or NONE))
    b.attempt(lambda: end.arrive(otherwise() or NONE))
    value = end.close(b.frame.source.scope.outliving(b.frame.node))
    if b.body is None:
        raise DeadEnd
    return value


def speculate(b: Builder) -> None:
    """If-conversion: turns the latest branch into selects if its arms are only a little arithmetic."""
    match b.body:
        case [*_, Block([If(flag, [*then, Jump() as yes], [*otherwise, Jump() as no])]) as block]:
            ops = then + otherwise
            cheap = len(ops) <= _MOST_SPECULATED and all(isinstance(op, _CHEAP) for op in ops)
            if cheap and yes.target is no.target is block:
                b.body[-1:] = ops
                for value, *choices in zip(block.values, yes.args, no.args, strict=True):
                    b.emit(Select, [flag, *choices], [value])


def stop_thread(b: Builder) -> None:
    jump(b, None, [])
