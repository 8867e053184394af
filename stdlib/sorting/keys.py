"""Maps any key to unsigned words with the same order, like the bit twiddling of CUB's radix sort."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from forgec.intrinsics import bitcast, compile_time, typeof
from forgec.stdlib.planning.operators import members_of
from forgec.types.composites import Composite, Type
from forgec.types.scalars import sized


def ordered_words(key: Any, descending: bool) -> Any:
    """A tuple, the most significant word first. NaNs come last either way, and the zeros are equal."""
    if (parts := members_of(key)) is not None:
        return tuple(word for part in parts for word in ordered_words(part, descending))
    if isinstance(key, complex | np.complexfloating):
        nans = np.uint8(2 * (key.real != key.real) + (key.imag != key.imag))
        return nans, *ordered_words((key.real, key.imag), descending)
    kind, unsigned, top = _layout(typeof(key))
    word = unsigned(key) if kind in ("b", "u") else bitcast(key, unsigned) ^ top
    if kind == "f":
        # Negative floats are in the reverse order of their bits. Negating those also makes -0.0 into 0.0.
        word = top - word if word < top else word
    word = ~word if descending else word
    return (~unsigned(0) if key != key else word,)


def number_of(word: Any, type_: Any, descending: bool) -> Any:
    """The integer or float whose one ordered word this is. Words beyond the infinities give NaN."""
    kind, unsigned, top = _layout(type_)
    word = ~unsigned(word) if descending else unsigned(word)
    if kind == "f" and word < top:
        word = top - max(word, 1)
    return bitcast(word if kind == "u" else word ^ top, type_)


@compile_time
def _layout(type_: Any) -> Any:
    unsigned = sized("u", type_.size).cls
    return type_.kind, unsigned, unsigned(1 << (type_.bits - 1))


def word_sizes(type_: Type) -> list[int]:
    """The bytes in each of `ordered_words`. Raises `TypeError` for a key that has no order of its members."""
    if not isinstance(type_, Composite):
        return [1, type_.size // 2, type_.size // 2] if type_.kind == "c" else [type_.size]
    if not (type_.members and _compares_all_fields(type_.cls)):
        raise TypeError(f"{type_} cannot be ordered by its fields: pass a `key` that gives numbers")
    return [size for member in type_.members for size in word_sizes(member)]


def narrowest_word(greatest: int) -> np.dtype:
    """The unsigned type for keys up to `greatest` that takes the fewest radix passes."""
    return next(np.dtype(f"u{size}") for size in (1, 2, 4, 8) if size == 8 or greatest < 2 ** (8 * size))


def _compares_all_fields(cls: Any) -> bool:
    if not dataclasses.is_dataclass(cls):
        return cls is np.void or cls.__lt__ is tuple.__lt__
    # A subclass may have added fields, or its own `<`.
    owner = next(each for each in cls.__mro__ if "__lt__" in vars(each))  # type: ignore[union-attr]
    if not getattr(vars(owner).get("__dataclass_params__"), "order", False):
        return False
    return tuple(field for field in dataclasses.fields(owner) if field.compare) == dataclasses.fields(cls)
