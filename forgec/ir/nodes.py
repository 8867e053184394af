"""Structured control flow, and the program around it.

A body is a list of nodes, of which the last, and only the last, is a terminator. Blocks and loops have
arguments in place of phi nodes. A value may be used wherever its definition dominates.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from forgec.ir.bounds import Bounds
from forgec.ir.messages import Message, Template
from forgec.ir.operations import Op
from forgec.ir.values import Buffer, Origin, Value


@dataclass(slots=True, eq=False)
class If:
    """A terminator: each arm ends in one of its own."""

    condition: Value
    then: Body
    otherwise: Body


@dataclass(slots=True, eq=False)
class Block:
    """A jump to a block leaves it, and sets its `values`. The nodes after the block run next."""

    body: Body = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    on_failure: bool = False  # only a thread that has failed leaves it, and the nodes after it report that


@dataclass(slots=True, eq=False)
class Loop:
    """A terminator. A jump to a loop starts it again, and sets its `values`."""

    initial: list[Value] = field(default_factory=list)
    body: Body = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    unroll: int | None = None  # how many copies of the body the code generator should ask for


class Range(NamedTuple):
    """A counter that goes from `start` by `step` while it is short of `stop`. It never overflows."""

    counter: Value
    start: Value
    stop: Value
    step: Value
    # What is known of those two where the loop starts. The step is never 0, and its sign is known.
    stop_bounds: Bounds
    step_bounds: Bounds

    @property
    def ascends(self) -> bool:
        return self.step_bounds[0] >= 0


@dataclass(slots=True, eq=False)
class For:
    """A counted loop. A jump to it starts the next iteration, and sets its `values`.

    Once the range is used up, the nodes after the loop run, and see the `values` as they were last set.
    """

    range: Range
    origin: Origin
    initial: list[Value] = field(default_factory=list)
    body: Body = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    unroll: int | None = None


@dataclass(slots=True, eq=False)
class Jump:
    """A terminator. Without a target, the thread ends."""

    target: Region | None
    args: list[Value] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Raise:
    """A terminator: the thread ends with a `KernelError`. It takes the words of the message."""

    args: list[Value]
    origin: Origin
    template: Template


Region: TypeAlias = Block | Loop | For
Node: TypeAlias = Op | If | Block | Loop | For | Jump | Raise
Body: TypeAlias = list[Node]
TERMINATORS = If, Loop, Jump, Raise


class Tiling(NamedTuple):
    """The part of a tensor map that is known at compile time."""

    axes: tuple[int, ...]  # the array's, in the order of the box's
    box: tuple[int, ...]
    itemsize: int
    swizzle: int
    is_stored: bool
    is_ragged: bool = False  # whether it serves any view with the stride of `axes`, which has one or none


class Parameter(NamedTuple):
    """A word that the launch passes: some `part` of the host value in `slot`, or one of the device's own."""

    value: Value
    slot: int | None
    part: str  # number, real, imag, pointer, shape or strides; without a slot, the name of the device's word
    axis: int = 0
    buffer: Buffer | None = None
    tiling: Tiling | None = (
        None  # for the part "tensor_map", which is 128 bytes, and whose value is their address
    )


@dataclass(frozen=True, eq=False)
class Program:
    """One kernel."""

    name: str
    parameters: list[Parameter]
    body: Body
    origin: Origin  # the kernel's own definition
    messages: Sequence[Message] = ()  # by number, once prints and failures have been lowered
    checked_lines: tuple[tuple[str, int], ...] = ()  # whose checks could be neither removed nor hoisted
    reserved_shared: int = 0  # the bytes of dynamic shared memory that its own arrays take

    @functools.cached_property
    def has_grid_barrier(self) -> bool:
        return any(parameter.part == "grid_barrier" for parameter in self.parameters)

    def ops(self) -> Iterator[Op]:
        return (node for node in walk(self.body) if isinstance(node, Op))

    def definitions(self) -> dict[Value, Op]:
        """The operation that gives each value. Literals, parameters and regions' values have none."""
        return {result: op for op in self.ops() for result in op.results}


def walk(body: Body) -> Iterator[Node]:
    """Every node, in the order of the source."""
    pending = body[::-1]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, Op):
            continue
        if isinstance(node, If):
            pending += node.otherwise[::-1] + node.then[::-1]
        elif isinstance(node, Region):
            pending += node.body[::-1]


def operands(node: Node) -> Sequence[Value]:
    """The values that a node uses itself, not counting the nodes within it."""
    if isinstance(node, Op | Jump | Raise):
        return node.args
    if isinstance(node, If):
        return (node.condition,)
    if isinstance(node, For):
        return (node.range.start, node.range.stop, node.range.step, *node.initial)
    return node.initial if isinstance(node, Loop) else ()


def defined_by(node: Node) -> Sequence[Value]:
    if isinstance(node, Op):
        return node.results
    if isinstance(node, For):
        return (node.range.counter, *node.values)
    return node.values if isinstance(node, Block | Loop) else ()
