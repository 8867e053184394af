"""Values that only some paths have. Each is a pair of a flag and the value."""

from __future__ import annotations

from forgec.frontend.values import (
    AbstractValue,
    Aggregate,
    NumberOrArray,
    Static,
    as_union,
    is_none,
    is_union,
)


class _Optional:
    """The class of a `ported` kernel's value that is None on some paths: a flag, and what it is otherwise."""


def is_optional(item: AbstractValue) -> bool:
    return type(item) is Aggregate and item.cls is _Optional


def as_optional(item: AbstractValue) -> Aggregate:
    if is_optional(item):
        return item
    return Aggregate(_Optional, (), (Static(False), None) if is_none(item) else (Static(True), item))


class _MaybeSet:
    """The class of a variable that some path has not set: a flag, and its value where the flag is true."""


UNSET = Aggregate(_MaybeSet, (), (Static(False), None))


def is_maybe_set(item: AbstractValue) -> bool:
    return type(item) is Aggregate and item.cls is _MaybeSet


def as_maybe_set(item: AbstractValue | None) -> Aggregate:
    if item is None:
        return UNSET
    return item if is_maybe_set(item) else UNSET.holding((Static(True), item))


# The classes of the aggregates that only hold another value, with a flag.
FLAGGED = frozenset([_Optional, _MaybeSet, NumberOrArray])


def wrapped_like(merged: AbstractValue, item: AbstractValue | None) -> AbstractValue | None:
    """One path's value, with the flag that the merged value has gained, if it has."""
    if is_maybe_set(merged):
        return as_maybe_set(item)
    return item and (
        as_optional(item) if is_optional(merged) else as_union(item) if is_union(merged) else item
    )
