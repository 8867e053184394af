"""Questions about a whole program."""

from __future__ import annotations

from collections import defaultdict

from forgec.ir.nodes import Block, Body, For, Jump, Loop, Program, Raise, operands, walk
from forgec.ir.operations import Allocate, Bitcast, Check, CheckIndex, Effect, Load, Op, Select, Store
from forgec.ir.values import AddressSpace, Buffer, Value
from forgec.types.arrays import VECTOR_BYTES
from forgec.types.composites import round_up

_UNOBSERVABLE = Effect.NONE, Effect.READ


def synchronizes(op: Op) -> bool:
    """Whether other threads' writes may become visible at it."""
    return Effect.SYNCHRONIZE in op.effects


def is_observable(op: Op) -> bool:
    """Whether it has to run even if nothing uses its results."""
    return op.effects not in _UNOBSERVABLE


def checks(body: Body) -> list[Op]:
    return [node for node in walk(body) if isinstance(node, Check | CheckIndex)]


def can_fail(body: Body) -> bool:
    return any(isinstance(n, Raise) or (isinstance(n, Op) and Effect.FAIL in n.effects) for n in walk(body))


def before_failure(program: Program) -> Body:
    """A lowered program's body, without the code that reports its failures."""
    first = program.body[0]
    return first.body if isinstance(first, Block) and first.on_failure else program.body


def allocations(program: Program, space: AddressSpace) -> list[Buffer]:
    found = dict.fromkeys(op.buffer for op in program.ops() if isinstance(op, Allocate))
    return [buffer for buffer in found if buffer.space is space]


def placement(program: Program, space: AddressSpace) -> tuple[dict[Buffer, int], int]:
    """The offset of each allocation, and their bytes in all. Dynamic shared memory comes last."""
    offsets, end = {}, 0
    for buffer in sorted(allocations(program, space), key=lambda buffer: buffer.size is None):
        offsets[buffer] = round_up(end, buffer.alignment)
        end = offsets[buffer] + round_up(buffer.size or 0, min(buffer.alignment, VECTOR_BYTES))
    return offsets, end


def allocated_bytes(program: Program, space: AddressSpace) -> int:
    return placement(program, space)[1]


def unaliased(program: Program) -> set[Buffer]:
    """The arguments that LLVM may take as `noalias`, given that no written one overlaps another.

    `noalias` lets LLVM keep a value across a barrier, so a kernel that synchronises gets it only for arrays
    that nobody changes.
    """
    buffers = {parameter.buffer for parameter in program.parameters if parameter.buffer}
    if any(isinstance(node, Op) and synchronizes(node) for node in walk(before_failure(program))):
        return {buffer for buffer in buffers if not buffer.written and not buffer.atomic}
    return buffers


def live_ops(program: Program) -> set[Op]:
    """The operations on which some effect or branch depends."""
    definitions = program.definitions()
    sources: dict[Value, list[Value]] = defaultdict(list)  # what may flow into each region's value
    live: set[Op] = set()
    pending: list[Value] = []
    for node in walk(program.body):
        if isinstance(node, Op):
            if is_observable(node):
                live.add(node)
                pending += node.args
        elif isinstance(node, Loop | For | Jump):
            target, args = (node.target, node.args) if isinstance(node, Jump) else (node, node.initial)
            for value, arg in zip(target.values if target else (), args, strict=True):
                sources[value].append(arg)
            pending += node.range[1:4] if isinstance(node, For) else ()
        else:
            pending += operands(node)
    while pending:
        value = pending.pop()
        pending += sources.pop(value, ())
        if (op := definitions.get(value)) is not None and op not in live:
            live.add(op)
            pending += op.args
    return live


def float64_lines(program: Program) -> tuple[tuple[str, int], ...]:
    """The source lines that compute in float64, which most GPUs do slowly."""
    computing = (op for op in live_ops(program) if not isinstance(op, Load | Store | Select | Bitcast))
    return tuple(sorted({op.origin.line for op in computing if any(map(_is_float64, op.args + op.results))}))


def _is_float64(value: Value) -> bool:
    return value.bounds is None and getattr(value.type, "size", 0) == 8
