"""Turns any key into unsigned words that compare as the keys should."""

from __future__ import annotations

from typing import Any

import numpy as np

from forgec.intrinsics import bitcast, compile_time, typeof
from forgec.stdlib.operators import members_of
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


@compile_time
def _layout(type_: Any) -> Any:
    unsigned = sized("u", type_.size).cls
    return type_.kind, unsigned, unsigned(1 << (type_.bits - 1))


def word_sizes(type_: Type) -> list[int]:
    """The bytes in each of `ordered_words`. Raises `TypeError` for a key that has no order of its members."""
    if not isinstance(type_, Composite):
        return [1, type_.size // 2, type_.size // 2] if type_.kind == "c" else [type_.size]
    less = getattr(type_.cls, "__lt__", None)
    is_generated = getattr(getattr(type_.cls, "__dataclass_params__", None), "order", False)
    if not (type_.members and (type_.cls is np.void or less is tuple.__lt__ or is_generated)):
        raise TypeError(f"{type_} cannot be ordered by its fields: pass a `key` that gives numbers")
    return [size for member in type_.members for size in word_sizes(member)]
