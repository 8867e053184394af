"""Expressions other than names, calls and conditions."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from forgec.frontend import limits
from forgec.frontend.builder import Builder, translates
from forgec.frontend.semantics import arithmetic, broadcasting, checks, contraction, operators, unions
from forgec.frontend.semantics.arrays import Slice
from forgec.frontend.semantics.attributes import locate_attribute
from forgec.frontend.semantics.memory import Place
from forgec.frontend.semantics.sequences import each
from forgec.frontend.semantics.subscripts import fetch, locate_item
from forgec.frontend.syntax.conditions import condition
from forgec.frontend.unsupported import refuse_syntax
from forgec.frontend.values import NONE, AbstractValue, Static, is_union, number_type, pack

_BINARY = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and",
    ast.BitOr: "or", ast.BitXor: "xor", ast.MatMult: "matmul",
}  # fmt: skip
_ACCESSES = ast.Subscript, ast.Attribute
_UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}


@translates(ast.Constant)
def _constant(b: Builder, node: ast.Constant) -> AbstractValue:
    return Static(node.value)


@translates(ast.Tuple)
def _tuple(b: Builder, node: ast.Tuple) -> AbstractValue:
    return pack(evaluate_all(b, node.elts))


@translates(ast.List)
def _list(b: Builder, node: ast.List) -> AbstractValue:
    return pack(evaluate_all(b, node.elts)) if node in b.lists else refuse_syntax(b, node)


def allow_lists(b: Builder, node: ast.AST) -> None:
    """Lets the lists that make up an expression stand for tuples. Nothing can name or change them."""
    if isinstance(node, ast.List | ast.ListComp):
        b.lists.add(node)
    if isinstance(node, ast.List | ast.ListComp | ast.Tuple | ast.BinOp | ast.Starred):
        for inner in ast.iter_child_nodes(node):
            allow_lists(b, inner)


def evaluate_all(b: Builder, nodes: Iterable[ast.expr]) -> list[AbstractValue]:
    """Evaluates in order, and spreads what is starred."""
    items: list[AbstractValue] = []
    for node in nodes:
        if type(node) is ast.Starred:
            items += each(b, b.evaluate(node.value))
        else:
            items.append(b.evaluate(node))
    limits.check_unroll(len(items))
    return items


@translates(ast.UnaryOp)
def _unary(b: Builder, node: ast.UnaryOp) -> AbstractValue:
    if isinstance(node.op, ast.Not):
        return operators.logical_not(b, condition(b, node.operand))
    return operators.unary(b, _UNARY[type(node.op)], b.evaluate(node.operand))


@translates(ast.BinOp)
def _binary(b: Builder, node: ast.BinOp) -> AbstractValue:
    return combine(b, node.op, b.evaluate(node.left), b.evaluate(node.right), node.left, node.right)


def combine(
    b: Builder, op: ast.operator, x: AbstractValue, y: AbstractValue, left: ast.expr | None, right: ast.expr
) -> AbstractValue:
    """`x op y`, which were written as `left` and `right`. Without `left` it is an augmented assignment."""
    name = _BINARY[type(op)]
    # Most of the library's arithmetic is on constant positions, to which nothing below applies.
    if type(x) is type(y) is Static and type(x.peek) is type(y.peek) is int and b.frame.source.in_library:
        return arithmetic.binary(b, name, x, y)
    # Each element is combined as it was written, so that it is fused where a number would be.
    each = lambda p, q: combine(b, op, p, q, left, right)  # noqa: E731
    if is_union(x) or is_union(y):
        return unions.split(b, each, (x, y))
    if broadcasting.applies(b, x, y):
        return broadcasting.operate(b, name, (x, y), left is None, each)
    x_factors, y_factors = _factors(b, left, x), _factors(b, right, y)
    written = x, y
    x, y = b.frame.policy.operands(b, name, x, y)
    # A product that the policy widened is rounded first, so it cannot be part of a fused multiply-add.
    if x_factors and number_type(x) is not number_type(written[0]):
        x_factors = None
    if y_factors and number_type(y) is not number_type(written[1]):
        y_factors = None
    fused = contraction.fuse(b, name, x, y, x_factors, y_factors)
    result = fused or operators.binary(b, name, x, y, in_place=left is None)
    if name == "mul":
        b.factors[result] = x, y
    if b.options.checked and b.frame.in_subscript and number_type(x) and number_type(y):
        checks.check_overflow(b, name, x, y, result)
    return result


def _factors(b: Builder, node: ast.expr | None, item: AbstractValue) -> contraction.Factors:
    return b.factors.get(item) if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult) else None


@translates(*_ACCESSES)
def _access(b: Builder, node: ast.Subscript | ast.Attribute) -> AbstractValue:
    return fetch(b, b.frame.policy.reference(_locate(b, node)))


def locate(b: Builder, node: ast.expr) -> Place | AbstractValue:
    """Evaluates an expression, but leaves memory unread if that is all that it names."""
    return b.visit(node, _locate) if type(node) in _ACCESSES else b.evaluate(node)


def _locate(b: Builder, node: ast.Subscript | ast.Attribute) -> Place | AbstractValue:
    base = b.frame.policy.referent(locate(b, node.value))
    if isinstance(node, ast.Attribute):
        return locate_attribute(b, base, node.attr)
    frame = b.frame
    outer, frame.in_subscript = frame.in_subscript, True
    try:
        key = _key(b, node.slice)
    finally:
        frame.in_subscript = outer
    return locate_item(b, base, key)


def _key(b: Builder, node: ast.expr) -> AbstractValue:
    if isinstance(node, ast.Slice):
        return Slice(*(b.evaluate(end) if end else NONE for end in (node.lower, node.upper, node.step)))
    if isinstance(node, ast.Tuple):
        groups = (
            [_key(b, key)] if isinstance(key, ast.Slice) else evaluate_all(b, [key]) for key in node.elts
        )
        return pack(key for group in groups for key in group)
    return b.evaluate(node)
