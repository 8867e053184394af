"""Generator expressions. They unroll, each item in a frame of its own."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from forgec.errors import CompileError
from forgec.frontend.assignments import assign
from forgec.frontend.builder import Builder, Frame, lowers
from forgec.frontend.conditions import condition
from forgec.frontend.sequences import each
from forgec.frontend.values import Generator, Item, constant


@lowers(ast.GeneratorExp)
def _generator(b: Builder, node: ast.GeneratorExp) -> Item:
    if any(clause.is_async for clause in node.generators):
        raise CompileError("kernels cannot use `async`")
    first = node.generators[0].iter
    return Generator(_items(b, node, 0, b.visit(first, lambda b, _: each(b, b.evaluate(first))), b.frame))


def _items(
    b: Builder, node: ast.GeneratorExp, level: int, source: Iterator[Item], outer: Frame
) -> Iterator[Item]:
    clause = node.generators[level]
    innermost = level + 1 == len(node.generators)
    names = outer.source.scope.assigned(clause.target)
    for position, item in enumerate(source):
        consumer = b.frame
        site = outer.site, node, position
        frame = b.frame = Frame(
            outer.source, outer.function, names, {}, outer, outer.caller, site, outer.depth, node
        )
        assign(b, clause.target, item)
        kept = all(constant(condition(b, test), "a generator's `if`") for test in clause.ifs)
        result = b.evaluate(node.elt if innermost else node.generators[level + 1].iter) if kept else None
        b.frame = consumer
        if kept:
            yield from [result] if innermost else _items(b, node, level + 1, each(b, result), frame)
