"""`value[key]`, for arrays, tuples and whatever else has items."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any, NamedTuple

import numpy as np

from forgec.errors import CompileError
from forgec.frontend.builder import Builder
from forgec.frontend.semantics import arrays, gathers, memory, merging, operators, small_arrays, unions
from forgec.frontend.semantics.arrays import Slice
from forgec.frontend.semantics.branching import branch
from forgec.frontend.semantics.conversions import as_int, convert
from forgec.frontend.semantics.memory import Place
from forgec.frontend.semantics.reads import fold, read, trusted
from forgec.frontend.unsupported import user_code
from forgec.frontend.values import (
    AbstractValue,
    Aggregate,
    ArrayView,
    Conflict,
    SmallArray,
    Static,
    constant,
    describe,
    is_array,
    is_static,
    type_of,
)
from forgec.ir.values import AddressSpace, Buffer, Literal, Value
from forgec.types.composites import Composite, Type
from forgec.types.dtypes import to_dtype
from forgec.types.scalars import INT

# Up to this length, a run-time index picks among registers. A longer tuple goes through memory.
_LONGEST_SELECTED = 16
_FETCHED = frozenset([Static, Value, Literal, Aggregate, ArrayView])


class Entry(NamedTuple):
    """`struct[key]`, for a struct with methods for that. It may yet be read or written."""

    struct: Aggregate
    key: AbstractValue


class FlatSlice(NamedTuple):
    """`array.flat[start:stop]` in memory. Writing it changes the array, and reading it copies."""

    view: ArrayView


def subscript(b: Builder, value: AbstractValue, key: AbstractValue) -> AbstractValue:
    return fetch(b, locate_item(b, value, key))


def fetch(b: Builder, found: Place | AbstractValue) -> AbstractValue:
    if type(found) in _FETCHED:
        return found
    if isinstance(found, Entry):
        return b.call_method(found.struct, "__getitem__", found.key)
    if isinstance(found, small_arrays.Part):
        return small_arrays.fetch(b, found)
    if isinstance(found, gathers.Gather):
        return gathers.read(b, found)
    if isinstance(found, FlatSlice):
        return _copy_if_written(b, found.view)
    return memory.load(b, found) if isinstance(found, Place) else found


def _copy_if_written(b: Builder, view: ArrayView) -> AbstractValue:
    """A view of any length serves as the copy, so long as the kernel never writes that memory."""
    if not any(buffer.name in b.flat_copied for buffer in view.buffers):
        b.flat_sliced |= view.buffers
        return view
    try:
        return small_arrays.new(b, small_arrays.load(b, view), small_arrays.element_of(view))
    except CompileError as error:
        message = f"a slice of `.flat` is a copy, which must be a small array: {error.message}"
        raise CompileError(message, "slice `.ravel()` instead, which gives a view") from None


def locate_item(b: Builder, value: Place | AbstractValue, key: AbstractValue) -> Place | AbstractValue:
    """Like `subscript`, but leaves an element of an array unread."""
    if type(value) is Aggregate and value.cls is tuple:
        return tuple_item(b, value, key)
    if isinstance(value, Place) and value.type.cls is tuple and getattr(key, "cls", None) is tuple:
        return arrays.index(b, arrays.sub_array(value), key)
    if isinstance(value, Place) and (member := _member_place(b, value, key)):
        return member
    value = unions.as_array(b, fetch(b, value))
    if is_array(value) and (gather := gathers.locate(value, key)):
        return gather
    if isinstance(value, ArrayView):
        found = arrays.index(b, value, key)
        if isinstance(found, ArrayView) and found.is_flat:
            return FlatSlice(dataclasses.replace(found, is_flat=False))
        return found
    if isinstance(value, SmallArray):
        return small_arrays.index(b, value, key)
    if operators.defines(value, "__getitem__") or operators.defines(value, "__setitem__"):
        return Entry(value, key)
    if isinstance(value, Static) and isinstance(value.peek, bytes) and isinstance(key, Value):
        value = trusted(tuple(value.value))
    if isinstance(value, Aggregate) and (value.is_tuple or value.cls is np.void):
        return tuple_item(b, value, key)
    if isinstance(value, Static) and hasattr(
        value.peek, "__class_getitem__" if isinstance(value.peek, type) else "__getitem__"
    ):
        host_key = _host_key(key)
        with user_code(f"indexing {describe(value)}"):
            if isinstance(value.peek, str):
                return fold(b, operator.itemgetter(host_key), value)
            return read(b, ("item", repr(host_key)), operator.itemgetter(host_key), value)
    hint = "there may be one index too many" if isinstance(value, Value) else None
    raise CompileError(f"cannot index {describe(value)}", hint)


def _host_key(key: AbstractValue) -> Any:
    if isinstance(key, Slice):
        return slice(*(constant(end, "this slice") for end in key))
    return constant(key, "this index")


def _member_position(names: tuple[str, ...], count: int, key: Static) -> int:
    if isinstance(key.peek, str) and key.value in names:
        return names.index(key.value)
    if not isinstance(key.peek, int | np.integer):
        raise CompileError(f"a tuple's index must be an integer, not {describe(key)}")
    if not -count <= key.value < count:
        raise CompileError(f"index {key.value} is out of range for a tuple of {count}")
    return int(key.value) % count


def _member_place(b: Builder, place: Place, key: AbstractValue) -> Place | None:
    type_ = place.type
    if not isinstance(type_, Composite) or isinstance(key, Slice):
        return None
    if type_.cls is not np.void and getattr(type_.cls, "__getitem__", None) is not tuple.__getitem__:
        return None
    if isinstance(key, Static):
        at = _member_position(type_.names, len(type_.members), key)
        return place.part(b, type_.offsets[at], type_.members[at])
    if len(set(type_.members)) != 1 or type_.cls is np.void:
        return None
    return _element_of(b, place, type_.members[0], len(type_.members), key)


def _element_of(b: Builder, whole: Place, element: Type, count: int, key: AbstractValue) -> Place:
    pointer = b.offset(whole.pointer, arrays.position(b, key, Static(count), 0), element.size)
    return whole.member(pointer, element, element.size)


def tuple_item(b: Builder, value: Aggregate, key: AbstractValue) -> AbstractValue:
    items = value.items
    if isinstance(key, Slice):
        try:
            return Aggregate(tuple, (), items[_host_key(key)], value.is_sub_array)
        except (TypeError, ValueError) as error:
            raise CompileError(str(error)) from None
    if isinstance(key, Static):
        return items[_member_position(value.names, len(items), key)]
    as_int(b, key, "a tuple's index")
    merged = merging.merge(b, [(item, b.facts) for item in items], {}) if items else Conflict("is empty")
    if isinstance(merged, Conflict):
        raise CompileError(
            f"a run-time index needs a tuple of one type, not {describe(value)}",
            "loop with `for item in ...` or `fc.unroll`, which know the index at compile time",
        )
    if len(items) > _LONGEST_SELECTED and not is_array(merged):
        element = type_of(merged)
        return _element_of(b, _spill(b, value, element), element, len(items), key)
    at = arrays.position(b, key, Static(len(items)), 0)
    if _holds_small_array(merged):
        return _pick(b, at, items)
    result = items[-1]
    for position in reversed(range(len(items) - 1)):
        result = merging.choose(b, b.compare("eq", at, Literal(INT, position)), items[position], result)
    return result


def _holds_small_array(item: AbstractValue) -> bool:
    return (
        any(map(_holds_small_array, item.items)) if isinstance(item, Aggregate) else type(item) is SmallArray
    )


def _pick(b: Builder, at: Value, items: tuple[AbstractValue, ...], first: int = 0) -> AbstractValue:
    """`items[at]`, by branches: only a merge point can make one array of several."""
    if first == len(items) - 1:
        return items[first]
    flag = b.compare("eq", at, Literal(INT, first))
    return branch(b, flag, lambda: items[first], lambda: _pick(b, at, items, first + 1))


def _spill(b: Builder, value: Aggregate, element: Type) -> Place:
    """Puts a tuple in memory: in a table if it is constant, and else in the thread's own."""
    items = [convert(b, item, element) for item in value.items]
    contents = None
    if all(map(is_static, items)) and not isinstance(element, Composite):
        contents = np.array([item.value for item in items], to_dtype(element)).tobytes()
    space = AddressSpace.LOCAL if contents is None else AddressSpace.CONSTANT
    site = contents or (b.frame.site, b.frame.node, element, len(items))
    buffer = b.allocations.setdefault(
        site, Buffer("table", space, element.size * len(items), contents=contents)
    )
    place = Place(b.allocate(buffer), element, buffer.alignment, frozenset([buffer]))
    for position, item in enumerate(items if contents is None else ()):
        memory.store(b, place.part(b, position * element.size, element), item)
    return place
