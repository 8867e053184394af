"""The typed tree as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from forgec.tree.nodes import Body, If, Jump, Literal, Loop, Op, Program, Value


def show(program: Program) -> str:
    names: dict[object, str] = {}

    def name(item: object, prefix: str = "%") -> str:
        if isinstance(item, Literal):
            return repr(item.number)
        return names.setdefault(item, f"{prefix}{len(names)}")

    def uses(values: Iterable[Value]) -> str:
        return ", ".join(map(name, values))

    def definitions(values: Iterable[Value]) -> str:
        return ", ".join(f"{name(value)}: {value.type!r}" for value in values)

    def lines(body: Body, indent: str) -> Iterator[str]:
        for node in body:
            if isinstance(node, Op):
                results = f"{definitions(node.results)} = " if node.results else ""
                detail = "" if node.detail is None else f"  {node.detail}"
                yield f"{indent}{results}{node.name}({uses(node.args)}){detail}"
            elif isinstance(node, If):
                yield f"{indent}if {name(node.condition)}:"
                yield from lines(node.then, indent + "  ")
                yield f"{indent}else:"
                yield from lines(node.otherwise, indent + "  ")
            elif isinstance(node, Jump):
                yield indent + (f"jump {name(node.target)}({uses(node.args)})" if node.target else "stop")
            else:
                kind = "loop" if isinstance(node, Loop) else "block"
                initial = f" = {uses(node.initial)}" if isinstance(node, Loop) and node.initial else ""
                yield f"{indent}{name(node, kind)}({definitions(node.values)}{initial}):"
                yield from lines(node.body, indent + "  ")

    header = f"kernel {program.name}({definitions(p.value for p in program.parameters)}):"
    return "\n".join([header, *lines(program.body, "  ")])
