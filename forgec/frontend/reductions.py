"""`sum`, `min`, `max`, `any` and `all`. They are loops in the language, so a length may be a run-time value."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from forgec.errors import CompileError
from forgec.frontend import operators
from forgec.frontend.builder import Builder
from forgec.frontend.conversions import truth
from forgec.frontend.joins import choose
from forgec.frontend.registry import expands, macro
from forgec.frontend.sequences import ZERO, as_iterable, unrolled_if_short
from forgec.frontend.values import NONE, Aggregate, Item, Static, is_none, number_type, pack


@macro
def _items(b: Builder, iterable: Item) -> Item:
    return unrolled_if_short(as_iterable(b, iterable))


def accumulate(combine: Any, iterable: Any, start: Any) -> Any:
    """`functools.reduce`. `start` stays out of the loop's variable, where a constant would widen its type."""
    empty = True
    for item in _items(iterable):
        total: Any = combine(start if empty else total, item)  # noqa: F821
        empty = False
    return start if empty else total


@expands(sum)
def _sum(b: Builder, iterable: Item, /, start: Item = ZERO) -> Item:
    return b.call(accumulate, Static(operator.add), iterable, start)


def _search(iterable: Any, deciding: bool) -> bool:
    for item in _items(iterable):
        if bool(item) == deciding:
            return deciding
    return not deciding


def _best(iterable: Any, beats: Any, key: Any, default: Any) -> Any:
    """`default` is a tuple of one value or of none."""
    empty = True
    for item in _items(iterable):
        rank = item if key is None else key(item)
        if empty or beats(rank, best_rank):  # type: ignore[has-type]  # noqa: F821
            best, best_rank = item, rank  # noqa: F841
        empty = False
    if not empty:
        return best
    if not default:
        raise ValueError("an empty sequence has no least or greatest item")
    return default[0]


def _extreme(name: str, beats: str) -> Callable[..., Item]:
    def expand(b: Builder, first: Item, /, *rest: Item, key: Item = NONE, default: Item = None) -> Item:
        if rest and default is not None:
            raise CompileError(f"`{name}` takes a default only with one iterable")
        iterable = pack([first, *rest]) if rest else first
        items = iterable.items if isinstance(iterable, Aggregate) and iterable.is_tuple else ()
        if not (items and is_none(key) and all(map(number_type, items))):
            fallback = pack([default] if default else [])
            return b.call(_best, iterable, Static(getattr(operator, beats)), key, fallback)
        # The common case needs no branch.
        best = items[0]
        for item in items[1:]:
            best = choose(b, truth(b, operators.compare(b, beats, item, best)), item, best)
        return best

    return expand


expands(min)(_extreme("min", "lt"))
expands(max)(_extreme("max", "gt"))
expands(any)(lambda b, iterable, /: b.call(_search, iterable, Static(True)))
expands(all)(lambda b, iterable, /: b.call(_search, iterable, Static(False)))
