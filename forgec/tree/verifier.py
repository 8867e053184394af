"""The tree's invariants, as rules that run. LLVM aborts on much that these turn into an exception."""

from __future__ import annotations

from forgec.errors import InternalError
from forgec.tree.nodes import Block, Body, If, Jump, Literal, Loop, Op, Program, Value, operands
from forgec.tree.primitives import PRIMITIVES
from forgec.types.scalars import BOOL


def verify(program: Program) -> None:
    _verify(program.body, {parameter.value for parameter in program.parameters}, set())


def _require(condition: bool, rule: str, node: object) -> None:
    if not condition:
        raise InternalError(f"the typed tree breaks a rule at {getattr(node, 'line', type(node))}: {rule}")


def _types(values: tuple[Value, ...] | list[Value]) -> list[object]:
    return [value.type for value in values]


def _verify(body: Body, defined: set[Value], enclosing: set[Block | Loop]) -> None:
    _require(bool(body) and not isinstance(body[-1], Op), "no body runs off its end", body)
    for node in body:
        known = all(value in defined or isinstance(value, Literal) for value in operands(node))
        _require(known, "a value is set before it is used", node)
        if isinstance(node, Op):
            args, results = _types(node.args), _types(node.results)
            if not PRIMITIVES[node.name](args, results):
                _require(False, f"{node.name} cannot take {args} to {results}", node)
            defined.update(node.results)
        elif isinstance(node, If):
            _require(node.condition.type is BOOL, "a condition is a bool", node)
            _verify(node.then, defined, enclosing)
            _verify(node.otherwise, defined, enclosing)
        elif isinstance(node, Jump):
            if node.target is not None:
                _require(node.target in enclosing, "a jump stays inside its target", node)
                _require(_types(node.args) == _types(node.target.values), "a jump keeps types", node)
        else:
            if isinstance(node, Loop):
                _require(_types(node.initial) == _types(node.values), "a loop keeps types", node)
            defined.update(node.values)
            enclosing.add(node)
            _verify(node.body, defined, enclosing)
            enclosing.remove(node)
        _require(node is body[-1] or isinstance(node, Op | Block), "nothing follows a jump", node)
