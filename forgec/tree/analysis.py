"""Questions about a whole program."""

from __future__ import annotations

from collections import defaultdict

from forgec.tree.nodes import Buffer, If, Jump, Loop, Op, Program, Space, Value, walk
from forgec.types.composites import round_up

_FOREIGN = ("call", "asm", "native")


def synchronizes(op: Op) -> bool:
    """Whether other threads' writes may become visible here."""
    return op.name == "atomic" or (op.name in _FOREIGN and not op.detail.pure)


def allocations(program: Program, space: Space) -> list[Buffer]:
    found = dict.fromkeys(op.detail for op in program.ops() if op.name == "allocate")
    return [buffer for buffer in found if buffer.space is space]


def allocated_bytes(program: Program, space: Space) -> int:
    return sum(round_up(buffer.size or 0, buffer.alignment) for buffer in allocations(program, space))


def unaliased(program: Program) -> set[Buffer]:
    """The arguments that LLVM may take as `noalias`, given that no written one overlaps another.

    `noalias` lets LLVM keep a value across a barrier, so a kernel that synchronises gets it only for arrays
    that nobody changes.
    """
    buffers = {parameter.buffer for parameter in program.parameters if parameter.buffer}
    if any(map(synchronizes, program.ops())):
        return {buffer for buffer in buffers if not buffer.written and not buffer.atomic}
    return buffers


def live_ops(program: Program) -> set[Op]:
    """The operations on which some effect or branch depends."""
    sources: dict[Value, list[Value]] = defaultdict(list)
    live: set[Op] = set()
    pending: list[Value] = []
    for node in walk(program.body):
        if isinstance(node, Op) and (node.name == "store" or synchronizes(node)):
            live.add(node)
            pending += node.args
        elif isinstance(node, If):
            pending.append(node.condition)
        elif isinstance(node, Loop | Jump):
            target, args = (node, node.initial) if isinstance(node, Loop) else (node.target, node.args)
            for value, arg in zip(target.values if target else (), args, strict=True):
                sources[value].append(arg)
    while pending:
        value = pending.pop()
        pending += sources.pop(value, ())
        if value.op is not None and value.op not in live:
            live.add(value.op)
            pending += value.op.args
    return live


def float64_lines(program: Program) -> tuple[tuple[str, int], ...]:
    """The source lines that compute in float64, which most GPUs do slowly."""
    moves = ("load", "store", "select", "bitcast")
    return tuple(
        sorted(
            {
                op.line
                for op in live_ops(program)
                for value in op.args + op.results
                if op.name not in moves and value.bounds is None and getattr(value.type, "size", 0) == 8
            }
        )
    )
