"""Short summaries of what a function reads, which show whether it would read the same if it ran again."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Hashable
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from forgec.array.core import Array
from forgec.array.fusion.reach import is_atom
from forgec.array.gradients.saving import version_of
from forgec.array.gradients.surroundings import Surroundings
from forgec.frontend.interface import exact_key
from forgec.runtime import layout
from forgec.runtime.effects import OBSERVER
from forgec.runtime.interop.foreign import is_a
from forgec.runtime.taping import unrecorded
from forgec.runtime.views import View
from forgec.stdlib.planning.arguments import Indices
from forgec.stdlib.reduction.planning import reduce

_serial_numbers: dict[int, int] = {}  # by the ids of objects that are alive
_counter = itertools.count()


def checksum(view: View) -> int:
    """Of an array's bits. On a GPU it waits for them."""
    view = layout.without_repeats(view)
    if view.device.is_host or not view.nbytes:
        return hash(view.on_host().tobytes())
    size = min(view.dtype.alignment, view.dtype.itemsize, 4)
    shape, strides = (*view.shape, view.dtype.itemsize // size), (*view.strides, size)
    words = Array.of(view).window(shape, strides, 0, np.dtype(f"u{size}"))
    token = OBSERVER.set(None)
    try:
        with unrecorded():
            return int(reduce((words, Indices(shape)), map=_mixed).item())
    finally:
        OBSERVER.reset(token)


def _mixed(word: Any, position: Any) -> Any:
    """Each bit of either changes half the bits of the result."""
    x = np.uint64(word) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def digest(function: Callable[..., Any]) -> int:
    """Of all that a function can reach by name."""
    found = Surroundings([function], by_name=True)
    arrays: dict[int, Hashable] = {}

    def summary(value: Any) -> Hashable:
        if is_atom(value):
            return repr(exact_key(value))  # The hashes of -1 and -2 are equal.
        if (view := found.arrays.get(id(value))) is None:
            return _identity(value)
        if id(value) not in arrays:
            arrays[id(value)] = view.shape, view.dtype, _contents(value, view)
        return arrays[id(value)]

    return hash(tuple(map(summary, found.objects)))


def _identity(value: Any) -> Hashable:
    """The objects that it refers to have summaries of their own."""
    cls: Any = type(value)
    if cls is FunctionType:
        return value.__code__
    if issubclass(cls, tuple | list | dict | set | frozenset):
        return cls, len(value)
    if cls is CellType or cls is MethodType:
        return cls
    if issubclass(cls, ModuleType | type):
        return id(value)
    try:
        return cls, hash(value)
    except TypeError:
        return cls


def _contents(array: Any, view: View) -> Hashable:
    """It waits for a GPU only where the library cannot say whether the array has changed."""
    version = version_of(view)
    if not is_a(array, "jax", "Array") and (version is None or view.device.is_host):
        return checksum(view)
    if id(array) not in _serial_numbers:
        _serial_numbers[id(array)] = next(_counter)
        weakref.finalize(array, _serial_numbers.pop, id(array))
    return _serial_numbers[id(array)], view.pointer, version
