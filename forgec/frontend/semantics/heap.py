"""The elements of small arrays, as SSA values that follow the paths of the program.

Where paths meet with different arrays under one name, the name gets a new storage, into which each path moves
its elements. In Python it would be one of those arrays, so the heap records that they may be the same. A
write to either then makes the other unreadable, which is an error only if it is read.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from forgec.errors import CompileError
from forgec.frontend.builder import Builder
from forgec.frontend.optionals import wrapped_like
from forgec.frontend.semantics import merging
from forgec.frontend.values import (
    AbstractValue,
    Aggregate,
    Conflict,
    Heap,
    SmallArray,
    Static,
    Storage,
    number_type,
    pack,
)
from forgec.ir.values import TRUE, Literal, Value
from forgec.types.scalars import INT, Scalar

Pairs = list[tuple[AbstractValue, AbstractValue | None]]  # each merged value, and one path's own
Contents = dict[Storage, AbstractValue]

_UNKNOWN = Conflict(
    "may be the same array as one that has been changed since, and kernels cannot tell whether it is",
    "give it a `.copy()` where it gets its second name, or is reshaped",
)


def new(
    b: Builder, element: Scalar, extents: tuple[int, ...], items: Iterable[AbstractValue], like: Any = None
) -> SmallArray:
    """An array of `items`, which have its type. It may be the same array as `like`."""
    array = SmallArray.compact(element, extents)
    contents, aliases = b.heap
    if like is not None:
        aliases |= _both_ways((array.storage, other) for other in _same_as(b.heap, like.storage))
    b.heap = Heap(contents | {array.storage: pack(items)}, aliases)
    return array


def read(b: Builder, array: SmallArray) -> list[AbstractValue]:
    """The elements, in C order. A run-time index selects among registers."""
    stored = _stored(b, array)

    def select(positions: Any, picks: tuple[Any, ...]) -> list[AbstractValue]:
        if not picks:
            return [stored[at] for at in positions.flat]
        *others, result = (select(row, picks[1:]) for row in positions)
        for at, row in reversed(list(enumerate(others))):
            flag = b.compare("eq", picks[0], Literal(INT, at))
            result = [merging.choose(b, flag, x, y) for x, y in zip(row, result, strict=True)]
        return result

    return select(array.positions, array.picks)


def write(b: Builder, array: SmallArray, items: list[AbstractValue]) -> None:
    stored = list(_stored(b, array))
    for index in np.ndindex(array.positions.shape[: len(array.picks)]):
        flag: Value = TRUE
        for pick, at in zip(array.picks, index, strict=True):
            flag = b.arithmetic("and", b.compare("eq", pick, Literal(INT, at)), flag)
        for at, item in zip(array.positions[index].flat, items, strict=True):
            stored[at] = item if flag is TRUE else merging.choose(b, flag, item, stored[at])
    lost: Contents = dict.fromkeys(_same_as(b.heap, array.storage), _UNKNOWN)
    b.heap = Heap(b.heap.contents | lost | {array.storage: pack(stored)}, b.heap.aliases)


def _stored(b: Builder, array: SmallArray) -> tuple[AbstractValue, ...]:
    stored = b.heap.contents.get(array.storage, Conflict("is not made on every path"))
    if isinstance(stored, Conflict):
        raise CompileError(f"this array {stored.reason}", stored.hint)
    return stored.items


def merge(
    b: Builder, paths: list[tuple[Heap, Pairs]], arguments: merging.BlockArguments
) -> tuple[Heap, Contents]:
    """The heap after a merge point, and those of its contents that differ between the paths."""
    if not any(heap.contents for heap, _ in paths):
        return paths[0][0], {}
    first, *others = heaps = [_moved(heap, pairs) for heap, pairs in paths]
    if all(heap is first for heap in others):
        return first, {}
    contents, changed = {}, {}
    for storage, own in first.contents.items():
        column = [heap.contents.get(storage) for heap in heaps]
        if column.count(own) == len(column):
            contents[storage] = own
        elif None not in column:
            merged = merging.merge(b, [(items, {}) for items in column], arguments)
            contents[storage] = changed[storage] = merged
    return Heap(contents, _among(contents, frozenset().union(*(heap.aliases for heap in heaps)))), changed


def passed(b: Builder, changed: Contents, pairs: Pairs) -> Pairs:
    """The merged contents, each with what the current path passes to it."""
    moves = dict(_moves(pairs)) if changed else {}
    sources = {array.storage: source for array, source in moves.items()}

    def own(storage: Storage) -> AbstractValue | None:
        if storage not in sources:
            return b.heap.contents[storage]
        return sources[storage] and pack(read(b, sources[storage]))  # type: ignore[arg-type]

    return [(merged, own(storage)) for storage, merged in changed.items() if not isinstance(merged, Conflict)]


class LoopHeap:
    """The heap at a loop's header. It widens with each round of translation, as the variables' types do."""

    def __init__(self, entry: Heap) -> None:
        self.header = self._entry = entry
        self.changed: Contents = {}
        self._widest = Heap({}, entry.aliases)

    def enter(self, b: Builder, arguments: merging.BlockArguments) -> Heap:
        widest, aliases = self._widest
        self.changed = {s: merging.generalize(b, items, arguments, False) for s, items in widest.items()}
        self.header = Heap(self._entry.contents | self.changed, aliases) if widest else self._entry
        return self.header

    def widen(self, b: Builder, paths: list[tuple[Heap, Pairs]]) -> bool:
        """Takes in the header and the back edges. Says whether the header already allowed for them all."""
        (contents, aliases), _ = merge(b, paths, {})
        carried = {array.storage for merged, _ in paths[0][1] for array, _ in _arrays(merged, None)}
        kept = {s: items for s, items in contents.items() if s in carried or s in self._entry.contents}
        changed = {s: items for s, items in kept.items() if items is not self._entry.contents.get(s)}
        before, self._widest = self._widest, Heap(changed, _among(kept, aliases))
        return _size(before) == _size(self._widest)


def _size(heap: Heap) -> tuple[int, int, int]:
    """Each of these only grows as a loop's heap widens."""
    unreadable = sum(isinstance(items, Conflict) for items in heap.contents.values())
    return len(heap.contents), unreadable, len(heap.aliases)


def _moved(heap: Heap, pairs: Pairs) -> Heap:
    """A path's heap once it has moved its arrays, all at once. Placeholders stand for their elements."""
    moves = list(_moves(pairs))
    if not moves:
        return heap
    contents, aliases = dict(heap.contents), set(heap.aliases)
    for array, source in moves:
        stored = source and heap.contents.get(source.storage, _UNKNOWN)
        unread = merging.placeholders(array.element, array.positions.size)
        contents[array.storage] = stored if isinstance(stored, Conflict) else unread
    sources = [(array.storage, source.storage) for array, source in moves if source]
    for target, source_storage in sources:
        same = _same_as(heap, source_storage)
        twins = [other for other, its_source in sources if its_source in same and other is not target]
        aliases |= _both_ways((target, other) for other in (*same, *twins))
    return Heap(contents, frozenset(aliases))


def _moves(pairs: Pairs) -> Iterator[tuple[SmallArray, SmallArray | None]]:
    """Each merged array that has a storage of its own, with the path's array if that is in the heap."""
    for merged, own in pairs:
        for array, source in _arrays(merged, own):
            if not isinstance(source, SmallArray):
                yield array, None
            elif not array.is_same_view(source):
                yield array, source


def _arrays(merged: AbstractValue, own: AbstractValue | None) -> Iterator[tuple[SmallArray, Any]]:
    if isinstance(merged, SmallArray):
        yield merged, own
    elif isinstance(merged, Aggregate) and not number_type(merged):
        own = wrapped_like(merged, own)
        for at, part in enumerate(merged.items):
            if not isinstance(part, Static):
                yield from _arrays(part, own and own.items[at])


def _same_as(heap: Heap, storage: Storage) -> list[Storage]:
    return [storage, *(other for one, other in heap.aliases if one is storage)]


def _both_ways(pairs: Iterable[tuple[Storage, Storage]]) -> frozenset[tuple[Storage, Storage]]:
    return frozenset(itertools.chain.from_iterable(((x, y), (y, x)) for x, y in pairs))


def _among(contents: Contents, aliases: frozenset[Any]) -> frozenset[tuple[Storage, Storage]]:
    return frozenset((x, y) for x, y in aliases if x in contents and y in contents)
