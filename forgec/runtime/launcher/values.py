"""Checking from a routine that arguments and captured values would pick the same compiled code."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any, NamedTuple

from forgec.frontend.interface import (
    Capture,
    Captures,
    Cell,
    Extent,
    Global,
    exact_key,
    is_opaque,
    members,
    registry,
)
from forgec.runtime.integers import maximum, minimum
from forgec.runtime.launcher import Bailout, arrays, objects
from forgec.runtime.launcher.arrays import Reading
from forgec.runtime.launcher.routine import Routine, Word
from forgec.runtime.views import View
from forgec.types.arrays import is_small
from forgec.types.composites import field_names


class Number(NamedTuple):
    """A number that the routine has computed, with no Python object: an integer, or a float64's bits."""

    word: Word
    is_float: bool = False


# What a routine has for each slot of a launch's values: a Python object, an array or a number.
# The other slots are constants.
Slots = dict[int, Word | Reading | Number]


def require_exact(word: Word, value: Any) -> None:
    """The same `exact_key`."""
    if is_opaque(value) and members(value) is None:
        return objects.require_same(word, value)
    r, key = word.routine, exact_key(value)
    objects.require_type(word, type(value))
    with r.when(word.differs(r.constant(value))):
        objects.require_same(objects.call(r, lambda other: exact_key(other) == key, word), True)


def require_alike(word: Word, value: Any) -> None:
    """The same `type_key`."""
    r, cls = word.routine, type(value)
    objects.require_type(word, cls)
    if cls is FunctionType and not is_opaque(value):
        objects.require_same(word, value)
    elif cls is FunctionType:
        objects.require_same(r.call("PyFunction_GetCode", word), value.__code__)
        for meanings in (registry.bodies, registry.folders):
            r.require(r.call("PyDict_Contains", r.constant(meanings), word, returns="i32").equals(0))
    elif cls is int:
        require_same_class(objects.integer(word), value)
    elif isinstance(value, tuple):
        objects.items(word, value)
    elif hasattr(cls, "array_type"):
        raise Bailout


def require_same_class(number: Word, example: int) -> None:
    """An int for which a kernel has the same code as for the example."""
    number.routine.require_equal(is_small(number), is_small(example))


def parts(word: Word, value: Any) -> list[tuple[Word, Any]] | None:
    """The items of a tuple or the fields of a struct, each with its example."""
    if (examples := members(value)) is None:
        return None
    if isinstance(value, tuple):
        return list(zip(objects.items(word, value), examples, strict=True))
    objects.require_type(word, type(value))
    words = [objects.attribute(word, name) for name in field_names(type(value)) or ()]  # type: ignore[arg-type]
    return list(zip(words, examples, strict=True))


class Replayer:
    """Writes `Captures.replay` into a routine. A step that several compilations share is taken once."""

    def __init__(self, r: Routine) -> None:
        self._r = r
        self._taken: dict[tuple[object, ...], Word | Reading] = {}

    def replay(self, captures: Captures, values: list[Any], slots: Slots) -> None:
        """Adds to `slots` what the steps read. `values` is what they gave for the example."""
        for step in captures.steps:
            if step.read is None and step.slot in slots:
                require_exact(self._word(step.slot, values, slots), values[step.slot])
            elif isinstance(step.read, Extent):
                array = slots.get(step.parents[0])
                if not isinstance(array, Reading):
                    raise Bailout
                if array.shape:
                    extent = getattr(array, step.read.part)[step.read.axis]
                    self._r.require_equal(minimum(maximum(extent, 0), Extent.LONG), values[step.slot])
            elif step.parents:
                parents = (slots.get(parent, id(values[parent])) for parent in step.parents)
                key = step.path[0], step.guards_type, *parents  # type: ignore[index]
                if key not in self._taken:
                    self._taken[key] = self._take(step, values, slots)
                slots[step.slot] = self._taken[key]

    def _take(self, step: Capture, values: list[Any], slots: Slots) -> Word | Reading:
        owners, value = [self._word(parent, values, slots) for parent in step.parents], values[step.slot]
        word = self._read(step.read, owners, values[step.parents[0]])
        if isinstance(value, View):
            return arrays.of_same_type(word, value, value)
        (require_alike if step.guards_type else require_exact)(word, value)
        return word

    def _read(self, read: Any, owners: list[Word], example: Any) -> Word:
        r = self._r
        if isinstance(read, Cell):
            cell = objects.item(r.call("PyFunction_GetClosure", owners[0]), read.position)
            return r.owns(r.call("PyCell_Get", cell))
        if not isinstance(read, Global):
            return objects.call(r, read, *owners)
        scope, name = r.call("PyFunction_GetGlobals", owners[0]), sys.intern(read.name)
        objects.require_type(scope, dict)
        if name not in example.__globals__:
            r.require(r.call("PyDict_GetItem", scope, r.constant(name)).equals(0))
            scope = objects.attribute(owners[0], "__builtins__")
        return objects.entry(scope, name)

    def _word(self, slot: int, values: list[Any], slots: Slots) -> Word:
        found = slots[slot] if slot in slots else self._r.constant(values[slot])
        if not isinstance(found, Word):
            raise Bailout
        return found
