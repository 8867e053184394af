"""Guards: every read of a host value that a compilation made, kept as steps that each launch replays.

A launch starts with a list of its arguments' leaves. Each step reads one more value (a global, a cell, an
attribute, a default) from values already in the list. Compiled code is used only if every step gives what
it gave at first: the same value (a value guard), or a value of the same type (a type guard).
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from forgec.frontend import limits, registry
from forgec.types.arrays import is_small
from forgec.types.composites import Composite, field_names
from forgec.types.dtypes import from_dtype
from forgec.types.scalars import BY_CLASS, Scalar

# A captured number becomes a run-time argument once it has had more values than this.
_VALUES_BEFORE_VARYING = 2
_HEAP_TYPE = 1 << 9
_NEVER = object()

# What a kernel's compilations have seen: the keys of each step's values, or a frozen value.
History = dict[Hashable, Any]


class Boxed:
    """Holds a number that kernels take at run time, even if they capture it, since it has a gradient."""

    __slots__ = ()
    number: Any


def members(value: Any) -> tuple[Any, ...] | None:
    """The items of a tuple or the fields of a struct."""
    if isinstance(value, tuple):
        # `sys.float_info` and its kin are read by attribute, as objects are.
        return None if hasattr(value, "n_unnamed_fields") else value
    if isinstance(value, Scalar | Composite):
        return None
    names = field_names(type(value))  # type: ignore[arg-type]
    return None if names is None else tuple(getattr(value, name) for name in names)


def is_opaque(value: object) -> bool:
    """Whether kernels learn about this object only through further steps, so that a type guard is enough."""
    cls = type(value)
    if cls is FunctionType:
        return value not in registry.bodies and value not in registry.folders
    if isinstance(value, type | ModuleType | enum.Enum | np.generic | Scalar):
        return False
    by_identity = cls.__eq__ is object.__eq__ and cls.__flags__ & _HEAP_TYPE
    return cls in (MethodType, functools.partial) or cls.__hash__ is None or bool(by_identity)


def exact_key(value: Any) -> Hashable:
    """Equal only for values that compile alike: 1 is not True, and 0.0 is not -0.0."""
    cls: Any = type(value)
    if cls is int or cls is str or cls is bool or value is None:
        return cls, value
    if cls in BY_CLASS:
        return cls, np.asarray(value).tobytes()
    if isinstance(value, np.dtype):
        return value, from_dtype(value) if value.names else None
    if (items := members(value)) is not None:
        return cls, *map(exact_key, items)
    return (id(value), _Held(value)) if is_opaque(value) else (cls, value)


def type_key(value: Any) -> Hashable:
    """What a type guard compares."""
    cls: Any = type(value)
    if cls is FunctionType:
        # Equal code objects may come from different files.
        return (id(value.__code__), value.__code__) if is_opaque(value) else value
    if cls is int:
        return cls, is_small(value), -(2**63) <= value < 2**63
    if (items := members(value)) is not None:
        return cls, len(items)
    return getattr(value, "array_type", cls) if hasattr(cls, "array_type") else cls


class _Held:
    """Keeps an object alive, so that its id stays its own, and takes no part in comparisons."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Held)

    def __hash__(self) -> int:
        return 0


@dataclass(frozen=True)
class Global:
    """Reads a function's global or built-in."""

    name: str

    def __call__(self, function: Any) -> Any:
        scope = function.__globals__
        return scope[self.name] if self.name in scope else function.__builtins__[self.name]


@dataclass(frozen=True)
class Cell:
    """Reads a variable of a function's closure."""

    position: int

    def __call__(self, function: FunctionType) -> Any:
        return (function.__closure__ or ())[self.position].cell_contents


@dataclass(frozen=True)
class Extent:
    """Reads an extent of an array, or a stride. All that are too long for a small array count as one."""

    axis: int
    part: str = "shape"
    LONG = limits.SMALL_ARRAY + 1

    def __call__(self, view: Any) -> int:
        return min(max(int(getattr(view, self.part)[self.axis]), 0), self.LONG)


@dataclass(slots=True, eq=False)
class Capture:
    slot: int
    read: Callable[..., Any] | None  # None for an argument's leaf
    parents: tuple[int, ...]
    path: Hashable  # names the same step in another compilation
    guards_type: bool
    seen: Any
    key: Hashable = None


class Captures:
    def __init__(self, history: History, constant_extents: Iterable[Hashable] = ()) -> None:
        self.history = history
        # The paths of the extents that are constants from the kernel's first line on.
        self.constant_extents = set(constant_extents)
        self._all: list[Capture] = []
        self.steps: list[Capture] = []

    @property
    def leaf_count(self) -> int:
        """How many of the slots hold the arguments' leaves. They come first."""
        return sum(capture.read is None for capture in self._all)

    def add(
        self,
        value: Any,
        read: Callable[..., Any] | None,
        parents: list[Capture],
        label: Hashable,
        guards_type: bool,
    ) -> Capture:
        path = label, *(parent.path for parent in parents)
        capture = Capture(
            len(self._all), read, tuple(parent.slot for parent in parents), path, guards_type, value
        )
        self._all.append(capture)
        return capture

    def extent(self, slot: int, axis: int, part: str = "shape") -> Capture:
        """A guard on an extent of the array in a slot."""
        array, read = self._all[slot], Extent(axis, part)
        path = read, array.path
        known = (capture for capture in self._all[slot:] if capture.read == read and capture.path == path)
        return next(known, None) or self.add(read(array.seen), read, [array], read, guards_type=False)

    def extent_path(self, slot: int, axis: int) -> Hashable:
        return Extent(axis), self._all[slot].path

    def keeps_changing(self, capture: Capture) -> bool:
        keys = self.history.setdefault(capture.path, set())
        if len(keys) <= _VALUES_BEFORE_VARYING:
            keys.add(exact_key(capture.seen))
        return len(keys) > _VALUES_BEFORE_VARYING

    def first_value(self, label: Hashable, owners: list[Any], read: Callable[[], Any]) -> Any:
        """What `read` gave the first time that any compilation asked."""
        key = "frozen", label, *map(exact_key, owners)
        if key not in self.history:
            self.history[key] = read()
        return self.history[key]

    def seal(self) -> None:
        """Ends the compilation. Values under a type guard are dropped: they may hold the user's arrays."""
        for capture in self._all:
            capture.key = (type_key if capture.guards_type else exact_key)(capture.seen)
            if capture.read is not None or (not capture.guards_type and is_opaque(capture.seen)):
                self.steps.append(capture)
            if capture.guards_type:
                capture.seen = _NEVER

    def replay(self, leaves: list[Any]) -> list[Any] | None:
        """The value for every slot, or None if the compiled code does not fit the host any more."""
        values = leaves.copy()
        try:
            for step in self.steps:
                if step.read is None:
                    value = values[step.slot]
                else:
                    value = step.read(*[values[parent] for parent in step.parents])
                    values.append(value)
                if (
                    value is not step.seen
                    and (type_key if step.guards_type else exact_key)(value) != step.key
                ):
                    return None
        except Exception:
            # Compiling again reports it properly, at the user's line.
            return None
        return values
