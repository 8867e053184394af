"""Abstract values: what the partial evaluator knows of an expression. A run-time number is an IR `Value`."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from forgec.errors import CompileError
from forgec.frontend import limits
from forgec.frontend.host.captures import Capture
from forgec.frontend.host.source import Source
from forgec.frontend.unsupported import user_code
from forgec.ir.bounds import Bounds
from forgec.ir.values import Buffer, Value
from forgec.types.composites import Type, c_layout
from forgec.types.scalars import BY_CLASS, INT, Scalar

_Frame = TypeVar("_Frame")  # A frame holds abstract values, so this file cannot import it.


class Static:
    """A host object that is known at compile time.

    Reading `value` turns a type guard into a guard on the exact value. `peek` does not, so it is for callers
    that depend only on the type, or that add their own guard.
    """

    __slots__ = ("capture", "peek")

    def __init__(self, peek: Any, capture: Capture | None = None) -> None:
        self.peek = peek
        self.capture = capture

    @property
    def value(self) -> Any:
        if self.capture is not None:
            self.capture.guards_type = False
        return self.peek

    @property
    def guards_type(self) -> bool:
        """Whether only its type is guarded, so that a later launch may bring another value."""
        return self.capture is not None and self.capture.guards_type


@dataclass(slots=True, eq=False)
class Aggregate:
    """A tuple, struct, record or complex number. `cls` is as in `Composite`, or a complex `Scalar`."""

    cls: Any
    names: tuple[str, ...]
    items: tuple[AbstractValue, ...]
    is_sub_array: bool = False  # It is a record's field, which in NumPy is an array and no tuple.
    weight: int = field(init=False)  # the number of items, nested ones included

    def __post_init__(self) -> None:
        if self.cls is np.void or self.is_sub_array:
            self.items = tuple(map(as_sub_array, self.items))
        self.weight = len(self.items) + sum([item.weight for item in self.items if type(item) is Aggregate])
        limits.check_numbers(self.weight)

    @property
    def is_tuple(self) -> bool:
        return isinstance(self.cls, type) and issubclass(self.cls, tuple)

    def holding(self, items: Iterable[AbstractValue]) -> Aggregate:
        return Aggregate(self.cls, self.names, tuple(items), self.is_sub_array)


def as_sub_array(item: AbstractValue) -> AbstractValue:
    is_plain = type(item) is Aggregate and item.cls is tuple and not item.is_sub_array
    return Aggregate(tuple, (), item.items, True) if is_plain else item


def is_sub_array(item: AbstractValue) -> bool:
    return type(item) is Aggregate and item.is_sub_array


@dataclass(slots=True, eq=False)
class ArrayView:
    element: Type
    pointer: Value
    shape: tuple[AbstractValue, ...]
    strides: tuple[AbstractValue, ...]  # in bytes
    alignment: int  # of every element's address
    buffers: frozenset[Buffer]  # the memory that it may point into
    is_flat: bool = False  # It is `a.flat`, whose slices are copies.


class Storage:
    """The identity of a small array's elements, which its views share. A `Heap` has their values."""

    __slots__ = ()


@dataclass(slots=True, eq=False)
class SmallArray:
    """An array in registers, or a view of one."""

    element: Scalar
    storage: Storage
    positions: Any  # where each element is in the storage, as a NumPy array with a first axis for each pick
    picks: tuple[Value, ...] = ()  # run-time indices
    # If some path had a view of memory in its place: a flag that says which it is, and that view.
    alias: Aggregate | None = None
    is_flat: bool = False  # It is `a.flat`, whose slices are copies.

    @classmethod
    def compact(cls, element: Scalar, extents: tuple[int, ...]) -> SmallArray:
        """All of a new storage."""
        return cls(element, Storage(), np.arange(math.prod(extents)).reshape(extents))

    @property
    def extents(self) -> tuple[int, ...]:
        return self.positions.shape[len(self.picks) :]

    @property
    def shape(self) -> tuple[AbstractValue, ...]:
        return tuple(map(Static, self.extents))

    def is_same_view(self, other: AbstractValue) -> bool:
        return (
            isinstance(other, SmallArray)
            and (self.storage, self.picks) == (other.storage, other.picks)
            and np.array_equal(self.positions, other.positions)
        )


class Heap(NamedTuple):
    """What small arrays hold at one point of one path. It is replaced, never changed."""

    contents: dict[Storage, AbstractValue]  # a tuple of numbers, or a `Conflict`
    aliases: frozenset[tuple[Storage, Storage]]  # pairs that may be one array in Python, in both orders


@dataclass(slots=True, eq=False)
class Closure(Generic[_Frame]):
    """A function or lambda that was defined inside the kernel."""

    source: Source
    frame: _Frame
    defaults: dict[str, AbstractValue]
    types: dict[str, Type | str]  # of the annotated parameters
    is_unchecked: bool = False


@dataclass(slots=True, eq=False)
class BoundFunction:
    """A function with some arguments given already, as a method has its receiver."""

    function: AbstractValue
    args: list[AbstractValue]
    kwargs: dict[str, AbstractValue] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Sequence:
    """Something to iterate over. An `unrolled` one repeats the loop's body at compile time."""

    length: Callable[[], AbstractValue]
    at: Callable[[AbstractValue], AbstractValue]
    unrolled: bool = False
    range: tuple[AbstractValue, AbstractValue, AbstractValue] | None = None
    use: Callable[[], None] | None = None  # of an iterator, which refuses a second use
    # Of an iterator that works ahead. It is told whether every item will be taken, and gives the sequence.
    start: Callable[[bool], Sequence] | None = None


@dataclass(slots=True, eq=False)
class Generator:
    """A generator expression. Taking an item emits the code that computes it.

    `enter(clause, item, keep)` binds one `for` clause to an item and asks `keep` about each of its
    conditions. It gives what the next clause iterates over, or after the last clause the element, or None if
    `keep` says no.
    """

    source: Sequence | Generator
    clauses: int
    filtered: bool
    enter: Callable[[int, AbstractValue, Callable[[AbstractValue], bool]], AbstractValue | None]
    use: Callable[[], None]


@dataclass(slots=True, eq=False)
class Text:
    """An f-string with run-time values in it, each with its conversion and format."""

    parts: tuple[str | tuple[AbstractValue, str, str], ...]


@dataclass(slots=True, eq=False)
class Conflict:
    """The result of merging values that have no common type. It is an error only if it is read."""

    reason: str
    hint: str | None = None


AbstractValue: TypeAlias = Any  # a Value, or an instance of one of the classes above

NONE = Static(None)
EMPTY_HEAP = Heap({}, frozenset())
PLAIN_INT: frozenset[type] = frozenset([int])
_MOST_DESCRIBED = 16


def pack(items: Iterable[AbstractValue]) -> Aggregate:
    return Aggregate(tuple, (), tuple(items))


def complex_number(type_: Scalar, real: AbstractValue, imag: AbstractValue) -> Aggregate:
    return Aggregate(type_, ("real", "imag"), (real, imag))


def is_array(item: AbstractValue) -> bool:
    return type(item) is ArrayView or type(item) is SmallArray


def is_none(item: AbstractValue) -> bool:
    return type(item) is Static and item.peek is None


class NumberOrArray:
    """The class of a value that is a number or a small array: a flag that is true for the array, and both."""


def is_union(item: AbstractValue) -> bool:
    return type(item) is Aggregate and item.cls is NumberOrArray


def as_union(item: AbstractValue) -> Aggregate:
    if is_union(item):
        return item
    return Aggregate(
        NumberOrArray, (), (Static(True), None, item) if is_array(item) else (Static(False), item, None)
    )


def is_named_int(item: AbstractValue) -> bool:
    """A member of an `IntEnum` or an `IntFlag`."""
    return type(item) is Static and isinstance(item.peek, int) and isinstance(item.peek, enum.Enum)


class Member(Value):
    """A run-time `int` that is a member of an `IntEnum` or an `IntFlag` on some path."""

    __slots__ = ("classes",)

    def __init__(self, bounds: Bounds | None, classes: frozenset[type]) -> None:
        super().__init__(INT, bounds)
        self.classes = classes  # includes `int` if some path gives a plain one


def int_classes(item: AbstractValue) -> frozenset[type]:
    """The classes that an `int` may have in plain Python."""
    if type(item) is Member:
        return item.classes
    return frozenset([type(item.peek)]) if is_named_int(item) else PLAIN_INT


def is_member(item: AbstractValue) -> bool:
    """Whether it is a member of an `IntEnum` or an `IntFlag` on every path."""
    return int not in int_classes(item)


def number_type(item: AbstractValue) -> Scalar | None:
    if type(item) is Static:
        return BY_CLASS.get(type(item.peek)) or (INT if is_named_int(item) else None)
    type_ = item.cls if type(item) is Aggregate else item.type if isinstance(item, Value) else None
    return type_ if isinstance(type_, Scalar) else None


def type_of(item: AbstractValue) -> Type:
    """The type that would hold `item` in memory."""
    if (scalar := number_type(item)) is not None:
        return scalar
    if isinstance(item, Aggregate):
        return c_layout(item.cls, item.names, [type_of(member) for member in item.items])
    hint = "for a small array, write `tuple(x)`" if is_array(item) else None
    raise CompileError(f"expected a number, a tuple or a struct, not {describe(item)}", hint)


def is_static(item: AbstractValue) -> bool:
    return type(item) is Static or (type(item) is Aggregate and all(map(is_static, item.items)))


def constant(item: AbstractValue, role: str) -> Any:
    """The host value of something that has to be known at compile time."""
    if isinstance(item, Static):
        return item.value
    if isinstance(item, Aggregate) and item.cls is not np.void and is_static(item):
        members = [constant(member, role) for member in item.items]
        if isinstance(item.cls, Scalar):
            return item.cls.cls(complex(*members))
        if item.cls is tuple:
            return tuple(members)
        with user_code(item.cls.__name__):
            return item.cls(**dict(zip(item.names, members, strict=True)))
    raise CompileError(
        f"{role} must be known at compile time, but this is a run-time {describe(item)}",
        "use a literal or a captured value, or annotate the kernel's parameter with fc.Const[...]",
    )


def describe(item: AbstractValue) -> str:
    """The type of `item`, in the user's words."""
    if (scalar := number_type(item)) is not None and not is_named_int(item):
        return scalar.name
    match item:
        case Static(peek=None):
            return "None"
        case Static(peek=host):
            name = getattr(host, "__name__", None)
            kind = (
                "class" if isinstance(host, type) else "function" if callable(host) else type(host).__name__
            )
            return f"the {kind} {name}" if isinstance(name, str) else type(host).__name__
        case BoundFunction():
            return describe(item.function)
        case Aggregate() if item.cls is tuple:
            shown = (
                map(describe, item.items) if item.weight <= _MOST_DESCRIBED else [f"{len(item.items)} items"]
            )
            return f"tuple[{', '.join(shown)}]"
        case Aggregate() if is_union(item):
            return " or ".join(describe(case) for case in item.items[1:] if case)
        case Aggregate():
            return f"record({', '.join(item.names)})" if item.cls is np.void else item.cls.__name__
        case ArrayView():
            return f"{item.element}[{', '.join(':' * len(item.shape))}]"
        case SmallArray():
            return f"{item.element}[{', '.join(map(str, item.extents))}]"
        case Closure():
            return f"the function {item.source.name}"
        case Sequence():
            return "range" if item.range else "iterator"
        case Text():
            return "f-string"
        case Value():
            return "pointer"
    return type(item).__name__.lower()
