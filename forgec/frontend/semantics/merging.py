"""Merging the abstract values of several paths into one, as SSA construction does at a merge point.

The result has the structure that they share. Wherever they differ it has a block argument (a phi), to which
each path passes its own part, converted to the common type.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from forgec.errors import CompileError
from forgec.frontend.builder import Builder
from forgec.frontend.host.captures import exact_key
from forgec.frontend.optionals import (
    UNSET,
    as_maybe_set,
    as_optional,
    is_maybe_set,
    is_optional,
    wrapped_like,
)
from forgec.frontend.semantics.conversions import convert, materialize
from forgec.frontend.semantics.extents import constant_shape
from forgec.frontend.semantics.reads import fold
from forgec.frontend.values import (
    PLAIN_INT,
    AbstractValue,
    Aggregate,
    ArrayView,
    Closure,
    Conflict,
    Member,
    SmallArray,
    Static,
    as_sub_array,
    as_union,
    complex_number,
    describe,
    int_classes,
    is_array,
    is_none,
    is_sub_array,
    is_union,
    number_type,
    pack,
)
from forgec.ir import bounds
from forgec.ir.bounds import Bounds
from forgec.ir.emitter import Facts
from forgec.ir.operations import Select, ToGeneric
from forgec.ir.values import AddressSpace, Literal, Value, fresh
from forgec.types.arrays import SMALL_LIMIT
from forgec.types.composites import field_annotations, is_const
from forgec.types.promotion import join, promote
from forgec.types.scalars import INT, Scalar

BlockArguments = dict[Value, None]  # an ordered set
Incoming = tuple[AbstractValue | None, Facts]  # None where the path has not set the name

_NATURAL = (0, INT.limits[1])
_HAVE_GENERIC_POINTERS = ("cuda", "cpu", "wgsl")
_EXTENT_GUESSES = ((0, SMALL_LIMIT), (-SMALL_LIMIT, SMALL_LIMIT), _NATURAL)


def merge(b: Builder, incoming: list[Incoming], arguments: BlockArguments) -> AbstractValue:
    made: BlockArguments = {}
    try:
        merged = _merge(b, incoming, made)
    except CompileError as error:
        return Conflict(error.message, error.hint)
    arguments.update(made)
    return merged


def _merge(b: Builder, incoming: list[Incoming], arguments: BlockArguments) -> AbstractValue:
    b.charge(1)
    items = [item for item, _ in incoming if item is not None]
    first = items[0]
    for item in items:
        if isinstance(item, Conflict):
            raise CompileError(item.reason, item.hint)
    holds_data = number_type(first) or isinstance(first, Value | Aggregate | ArrayView | SmallArray)
    if (len(items) == len(incoming) or not holds_data) and all(_same(b, first, item) for item in items):
        return first
    if any(map(is_maybe_set, items)) and not all(map(is_maybe_set, items)):
        return _merge(b, [(as_maybe_set(item), facts) for item, facts in incoming], arguments)
    if b.frame.policy.merges_none and any(is_none(item) or is_optional(item) for item in items):
        if not all(map(is_optional, items)):
            return _merge(b, [(item and as_optional(item), facts) for item, facts in incoming], arguments)
    if all(map(number_type, items)):
        return _merge_numbers(b, incoming, arguments)
    if _makes_union(items):
        return _merge(b, [(item and as_union(item), facts) for item, facts in incoming], arguments)
    if any(type(item) is SmallArray for item in items):
        return _merge_small_arrays(b, incoming, arguments)
    mixes_spaces = b.frame.policy.merges_address_spaces and b.target.family in _HAVE_GENERIC_POINTERS
    for item in items:
        alike = _outline(item, mixes_spaces) == _outline(first, mixes_spaces)
        if not (alike or (number_type(item) and number_type(first)) or _same(b, first, item)):
            raise _disagreement(first, item)
    if isinstance(first, Value):
        is_uniform = all(item.type is first.type for item in items)
        return _block_argument(first.type if is_uniform else AddressSpace.GENERIC, None, arguments)
    columns = zip(*(parts(item) if item else [None] * len(parts(first)) for item, _ in incoming), strict=True)
    facts = [known for _, known in incoming]
    merged = _with_parts(
        first, [_merge(b, list(zip(column, facts, strict=True)), arguments) for column in columns]
    )
    if isinstance(merged, ArrayView):
        merged.alignment = min(item.alignment for item in items)
        merged.buffers = frozenset().union(*(item.buffers for item in items))
        b.extent_sources.update(_new_extents(merged, items))
    return as_sub_array(merged) if any(map(is_sub_array, items)) else merged


def _makes_union(items: list[AbstractValue]) -> bool:
    others = [item for item in items if not is_union(item)]
    has_both = any(map(number_type, items)) and SmallArray in map(type, items)
    is_mixed = has_both or 0 < len(others) < len(items)
    return is_mixed and all(number_type(item) or is_array(item) for item in others)


def _new_extents(merged: ArrayView, items: list[ArrayView]) -> Iterator[tuple[Value, tuple[Any, ...]]]:
    for extent, *column in zip(merged.shape, *(item.shape for item in items), strict=True):
        if extent is not column[0]:
            yield extent, tuple(column)


def _merge_small_arrays(b: Builder, incoming: list[Incoming], arguments: BlockArguments) -> SmallArray:
    """The one array that all paths have, or else a new one, whose elements `heap.merge` supplies."""
    items = [item for item, _ in incoming if item is not None]
    first = next(item for item in items if isinstance(item, SmallArray))
    body, b.body = b.body, None  # No path is current, so nothing may be emitted.
    try:
        for item in items:
            alike = isinstance(item, SmallArray | ArrayView) and item.element is first.element
            if not alike or constant_shape(b, item.shape) != first.extents:
                raise _disagreement(*sorted((item, first), key=items.index))
    finally:
        b.body = body
    is_one = all(first.is_same_view(item) for item, _ in incoming)
    merged = first if is_one else SmallArray.compact(first.element, first.extents)
    aliases: list[Incoming] = [(_alias_of(item), facts) for item, facts in incoming]
    if all(alias is UNSET for alias, _ in aliases):
        return merged
    return dataclasses.replace(merged, alias=_merge(b, aliases, arguments))


def _alias_of(array: AbstractValue | None) -> Aggregate:
    return as_maybe_set(array.alias if isinstance(array, SmallArray) else array)


def placeholders(type_: Scalar, count: int) -> Aggregate:
    """A tuple of numbers that differ from all others."""
    if type_.kind == "c":
        return pack(complex_number(type_, fresh(type_.part), fresh(type_.part)) for _ in range(count))
    return pack(fresh(type_) for _ in range(count))


def _disagreement(x: AbstractValue, y: AbstractValue) -> CompileError:
    reason, hint = f"is {describe(x)} on one path and {describe(y)} on another", None
    if isinstance(x, ArrayView) and describe(x) == describe(y):
        reason = f"is in {x.pointer.type.value} memory on one path and in {y.pointer.type.value} on another"
        hint = "use each array in its own branch, perhaps through one helper"
    elif describe(x) == describe(y):
        reason = f"is a different {describe(x).removeprefix('the ')} on each path"
    if is_none(x) or is_none(y):
        hint = (
            "use a flag or a number such as -1; a function that reaches its end without `return` gives None"
        )
    elif isinstance(x, SmallArray) or isinstance(y, SmallArray):
        hint = (
            "arrays keep their dtype and shape: use `.astype(...)`, or start a total at `np.zeros(n, dtype)`"
        )
    elif isinstance(x, Aggregate) and isinstance(y, Aggregate) and x.cls is y.cls is tuple:
        hint = "a tuple's length is fixed at compile time: to build one in a loop, use `fc.unroll(range(n))`"
    elif all(isinstance(item, Static | Closure) and not number_type(item) for item in (x, y)):
        hint = "it must be known at compile time: use it inside each branch, or choose a number or an IntEnum"
    return CompileError(reason, hint)


def _merge_numbers(b: Builder, incoming: list[Incoming], arguments: BlockArguments) -> AbstractValue:
    items = [item for item, _ in incoming if item is not None]
    adaptable = [item for item in items if isinstance(item, Static) and number_type(item) is INT]
    types: list[Any] = [number_type(item) for item in items if item not in adaptable]
    type_ = functools.reduce(join, types or [INT])
    type_ = promote(type_, INT) if adaptable else type_
    type_ = b.frame.policy.merged_type(type_, items)
    for item in adaptable:
        try:
            convert(b, item, type_)
        except CompileError:
            raise CompileError(
                f"is {type_} on one path and {item.peek}, which does not fit, on another",
                "convert the other value with `int(...)`",
            ) from None
    if type_.kind == "c":
        return complex_number(
            type_, _block_argument(type_.part, None, arguments), _block_argument(type_.part, None, arguments)
        )
    span = None if type_.kind == "f" else bounds.hull(*(_span(item, facts) for item, facts in incoming))
    return _block_argument(type_, span, arguments, frozenset().union(*map(int_classes, items)))


def generalize(
    b: Builder, item: AbstractValue, arguments: BlockArguments, guess_signs: bool
) -> AbstractValue:
    """A variable's value at a loop's header, with a block argument for every number that may change."""
    if (type_ := number_type(item)) is not None:
        if type_.kind == "c":
            return complex_number(
                type_,
                _block_argument(type_.part, None, arguments),
                _block_argument(type_.part, None, arguments),
            )
        span = _guess(item, [_NATURAL] if guess_signs and type_ is INT else [])
        return _block_argument(type_, span, arguments, int_classes(item))
    if isinstance(item, ArrayView):
        pointer, *extents = parts(item)
        pointer = _block_argument(pointer.type, None, arguments)
        extents = [
            n if isinstance(n, Static) else _block_argument(INT, _guess(n, _EXTENT_GUESSES), arguments)
            for n in extents
        ]
        general = _with_parts(item, [pointer, *extents])
        b.extent_sources.update(_new_extents(general, [item]))
        return general
    if isinstance(item, SmallArray) and item.alias:
        return dataclasses.replace(item, alias=generalize(b, item.alias, arguments, guess_signs))
    if isinstance(item, Aggregate):
        fixed = [is_const(annotation) for annotation in field_annotations(item.cls)] or [False] * len(
            item.items
        )
        members = zip(item.items, fixed, strict=True)
        return item.holding(
            member if keep else generalize(b, member, arguments, guess_signs) for member, keep in members
        )
    return _block_argument(item.type, None, arguments) if isinstance(item, Value) else item


def form(item: AbstractValue) -> Hashable:
    """Equal for two results of `generalize` if a loop's body translates to the same IR with either."""
    if isinstance(item, Value):
        return item.type, item.bounds, int_classes(item)
    if isinstance(item, Aggregate | ArrayView):
        memory = (item.alignment, item.buffers) if isinstance(item, ArrayView) else None
        return _outline(item), memory, is_sub_array(item), *map(form, parts(item))
    if isinstance(item, SmallArray):
        return item.element, item.extents, item.alias and form(item.alias)
    return Conflict if isinstance(item, Conflict) else id(item)


def fill(
    b: Builder, merged: AbstractValue, item: AbstractValue | None, arguments: BlockArguments
) -> Iterator[Value]:
    """What `item` passes to each block argument of `merged`, in order. An unset name passes zeros."""
    if isinstance(merged, Value):
        if merged in arguments:
            if item is None:
                yield Literal(merged.type, 0)
            elif isinstance(merged.type, AddressSpace):
                yield item if item.type is merged.type else b.compute(ToGeneric, merged.type, item)
            else:
                # Python converts nothing where paths meet, so this cannot fail.
                yield materialize(b, item, merged.type, explicit=True)
    elif isinstance(merged, SmallArray):
        yield from fill(b, merged.alias, _alias_of(item), arguments)
    elif isinstance(merged, Aggregate | ArrayView):
        item = wrapped_like(merged, item)
        if item is not None and (type_ := number_type(merged)):
            if merged.items[0] not in arguments:  # type: ignore[union-attr]
                return
            item = materialize(b, item, type_)
        for position, part in enumerate(parts(merged)):
            yield from fill(b, part, item and parts(item)[position], arguments)


def choose(b: Builder, flag: AbstractValue, x: AbstractValue, y: AbstractValue) -> AbstractValue:
    """`x if flag else y` for values that are both computed already, without a branch."""
    if isinstance(flag, Static):
        return x if flag.value else y
    arguments: BlockArguments = {}
    merged = merge(b, [(x, b.facts_given(flag, True)), (y, b.facts_given(flag, False))], arguments)
    if isinstance(merged, Conflict):
        raise CompileError(f"this {merged.reason}", merged.hint)
    for argument, *choices in zip(
        arguments, fill(b, merged, x, arguments), fill(b, merged, y, arguments), strict=True
    ):
        b.emit(Select, [flag, *choices], [argument])
    return merged


def parts(item: Aggregate | ArrayView) -> tuple[AbstractValue, ...]:
    return item.items if isinstance(item, Aggregate) else (item.pointer, *item.shape, *item.strides)


def _with_parts(item: Aggregate | ArrayView, new: list[AbstractValue]) -> AbstractValue:
    if isinstance(item, Aggregate):
        return item.holding(new)
    rank = len(item.shape)
    return dataclasses.replace(
        item, pointer=new[0], shape=tuple(new[1 : 1 + rank]), strides=tuple(new[1 + rank :])
    )


def _outline(item: AbstractValue, any_space: bool = False) -> Hashable:
    if isinstance(item, ArrayView):
        return item.element, len(item.shape), any_space or item.pointer.type
    if any_space and isinstance(item, Value) and isinstance(item.type, AddressSpace):
        return AddressSpace
    if isinstance(item, Aggregate):
        return item.cls, item.names, len(item.items)
    return item.type if isinstance(item, Value) else id(item)


def _same(b: Builder, x: AbstractValue, y: AbstractValue) -> bool:
    return x is y or (isinstance(x, Static) and isinstance(y, Static) and fold(b, _same_on_host, x, y).value)


def _same_on_host(x: object, y: object) -> bool:
    return exact_key(x) == exact_key(y)


def _block_argument(
    type_: Scalar | AddressSpace,
    span: Bounds | None,
    arguments: BlockArguments,
    classes: frozenset[type] = PLAIN_INT,
) -> Value:
    value = fresh(type_, span)
    if type_ is INT and classes != PLAIN_INT:
        value = Member(value.bounds, classes)
    arguments[value] = None
    return value


def _span(item: AbstractValue | None, facts: Facts) -> Bounds:
    if item is None:
        return 0, 0
    if isinstance(item, Static):
        return number_type(item).limits if item.guards_type else (int(item.peek), int(item.peek))  # type: ignore[union-attr]
    return facts.get(item) or item.bounds


def _guess(item: AbstractValue, guesses: Iterable[Bounds]) -> Bounds | None:
    return next((guess for guess in guesses if bounds.within(_span(item, {}), guess)), None)
