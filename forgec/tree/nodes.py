"""The nodes of the typed tree.

Calls are already inlined, and tuples, structs and views already taken apart. Control flow is a nest of
blocks and loops, and a value leaves one only as an argument of a jump, or by being set on every way out.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from forgec.errors import Location
from forgec.types.composites import Type
from forgec.types.scalars import Scalar

Bounds: TypeAlias = tuple[int, int]


class Space(Enum):
    """The type of a pointer: which memory it points into."""

    GLOBAL = "global"
    SHARED = "shared"
    LOCAL = "local"
    CONSTANT = "constant"
    GENERIC = "generic"  # any of those, as only the running kernel knows

    def __repr__(self) -> str:
        return self.value


class Value:
    """A real scalar or a pointer. `bounds` holds an integer's least and greatest possible value."""

    __slots__ = ("bounds", "op", "type")

    def __init__(self, type_: Scalar | Space, bounds: Bounds | None = None) -> None:
        self.type: Any = type_
        self.bounds = bounds
        self.op: Op | None = None


class Literal(Value):
    """A constant. That of a 16-bit float holds its bits."""

    __slots__ = ("number",)

    def __init__(self, type_: Scalar | Space, number: Any) -> None:
        exact = isinstance(type_, Scalar) and type_.kind in "biu"
        super().__init__(type_, (number, number) if exact else None)
        self.number = number


@dataclass(slots=True, eq=False)
class Op:
    """One of the operations in `primitives`, which also says what `detail` holds."""

    name: str
    args: tuple[Value, ...]
    results: tuple[Value, ...]
    detail: Any
    line: tuple[str, int]
    trace: tuple[Location, ...] = ()  # only where an error may yet point at it


@dataclass(slots=True, eq=False)
class If:
    """Both arms end in a jump."""

    condition: Value
    then: Body
    otherwise: Body


@dataclass(slots=True, eq=False)
class Block:
    """A jump to a block leaves it, and sets its `values`."""

    body: Body = field(default_factory=list)
    values: list[Value] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Loop:
    """A jump to a loop starts it again, and sets its `values`."""

    initial: list[Value] = field(default_factory=list)
    body: Body = field(default_factory=list)
    values: list[Value] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Jump:
    """Without a target, the thread ends."""

    target: Block | Loop | None
    args: list[Value] = field(default_factory=list)


Node: TypeAlias = Op | If | Block | Loop | Jump
Body: TypeAlias = list[Node]


@dataclass(eq=False)
class Buffer:
    """The memory behind an array: an argument, or an allocation of `size` bytes."""

    name: str
    space: Space
    size: int | None = None  # None for arguments and for dynamic shared memory
    alignment: int = 16
    contents: bytes | None = None  # of a constant table
    written: bool = False
    atomic: bool = False


class Parameter(NamedTuple):
    """A word that the launch passes: some `part` of the host value in `slot`, or one of the device's own."""

    value: Value
    slot: int | None
    part: str  # number, pointer, shape or strides; without a slot, the name of the device's word
    axis: int = 0
    buffer: Buffer | None = None


class Field(NamedTuple):
    """A run-time value inside a message, with an f-string's conversion and format."""

    type: Type
    conversion: str
    format: str


class Message(NamedTuple):
    """What a thread may print or fail with. The thread sends only the fields, and the host formats them."""

    parts: tuple[str | Field, ...]
    trace: tuple[Location, ...]


@dataclass(eq=False)
class Program:
    name: str
    parameters: list[Parameter]
    body: Body
    messages: list[Message]
    trace: tuple[Location, ...]  # the kernel's own definition

    def ops(self) -> Iterator[Op]:
        return (node for node in walk(self.body) if isinstance(node, Op))


def walk(body: Body) -> Iterator[Node]:
    """Every node, in the order of the source."""
    pending = body[::-1]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, If):
            pending += node.otherwise[::-1] + node.then[::-1]
        elif isinstance(node, Block | Loop):
            pending += node.body[::-1]


def operands(node: Node) -> tuple[Value, ...] | list[Value]:
    if isinstance(node, Op | Jump):
        return node.args
    if isinstance(node, If):
        return (node.condition,)
    return node.initial if isinstance(node, Loop) else ()
