"""Which names a piece of syntax sets, and which of them are read later."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import NamedTuple

Names = frozenset[str]
_NOTHING: Names = frozenset()


class _Exits(NamedTuple):
    """The names that are live where `break` and `continue` lead."""

    broken: Names = _NOTHING
    continued: Names = _NOTHING


class Scope:
    def __init__(self, arguments: ast.arguments, body: list[ast.stmt]) -> None:
        self._assigned: dict[ast.AST, Names] = {}
        self._live_after: dict[ast.AST, Names] = {}
        self._live_at_head: dict[ast.AST, Names] = {}
        self._read_by_loop: dict[ast.AST, Names] = {}
        parameters = {node.arg for node in ast.iter_child_nodes(arguments) if isinstance(node, ast.arg)}
        self.locals = _NOTHING.union(parameters, *map(self.assigned, body))
        # A nested function may read these at any later time.
        self.cells = self.locals & _reads(
            node
            for statement in body
            for node in ast.walk(statement)
            if isinstance(node, ast.FunctionDef | ast.Lambda)
        )
        self._live_before(body, _NOTHING, _Exits())

    def assigned(self, node: ast.AST) -> Names:
        if isinstance(node, ast.Name):
            return _NOTHING if isinstance(node.ctx, ast.Load) else frozenset([node.id])
        if isinstance(node, ast.FunctionDef):
            return frozenset([node.name])
        if isinstance(node, ast.Lambda | ast.GeneratorExp):
            return _NOTHING
        if node not in self._assigned:
            self._assigned[node] = _NOTHING.union(*map(self.assigned, ast.iter_child_nodes(node)))
        return self._assigned[node]

    def outliving(self, node: ast.AST) -> Names:
        """The names that `node` sets and that may be read after it."""
        assigned = self.assigned(node)
        return assigned & (self._live_after[node] | self.cells) if node in self._live_after else assigned

    def carried(self, loop: ast.AST) -> Names:
        """The names that one iteration sets and that may be read after it."""
        return self.assigned(loop) & (self._live_at_head[loop] | self.cells)

    def _live_before(self, body: list[ast.stmt], live: Names, exits: _Exits, record: bool = True) -> Names:
        for node in reversed(body):
            if record and isinstance(node, ast.If | ast.For | ast.While):
                self._live_after[node] = live & self.assigned(node)
            live = self._live_before_statement(node, live, exits, record)
        return live

    def _live_before_statement(self, node: ast.stmt, live: Names, exits: _Exits, record: bool) -> Names:
        match node:
            case ast.If():
                arms = (self._live_before(arm, live, exits, record) for arm in (node.body, node.orelse))
                return _reads([node.test]).union(*arms)
            case ast.For() | ast.While():
                head = self._live_before(node.orelse, live, exits, record) | self._loop_reads(node)
                if any(isinstance(inner, ast.Break) for inner in ast.walk(node)) and node.orelse:
                    head |= live
                if record:
                    self._live_at_head[node] = head
                    self._live_before(node.body, head, _Exits(live, head))
                return head | _reads([node.iter]) if isinstance(node, ast.For) else head
            case ast.Break():
                return exits.broken
            case ast.Continue():
                return exits.continued
            case ast.Return() | ast.Raise():
                return _reads([node])
            case ast.Assign():
                return live.difference(*map(self.assigned, node.targets)) | _reads([node])
            case ast.AnnAssign(value=ast.expr()):
                return live - self.assigned(node.target) | _reads([node])
            case ast.AugAssign():
                return live | self.assigned(node.target) | _reads([node])
        return live | _reads([node])

    def _loop_reads(self, loop: ast.For | ast.While) -> Names:
        """The names that an iteration may read before it sets them."""
        if loop not in self._read_by_loop:
            reads = self._live_before(loop.body, _NOTHING, _Exits(), record=False)
            if isinstance(loop, ast.For):
                self._read_by_loop[loop] = reads - self.assigned(loop.target) | _reads([loop.target])
            else:
                self._read_by_loop[loop] = reads | _reads([loop.test])
        return self._read_by_loop[loop]


def _reads(nodes: Iterable[ast.AST]) -> Names:
    return frozenset(
        inner.id
        for node in nodes
        for inner in ast.walk(node)
        if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Load)
    )
