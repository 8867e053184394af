"""Which memory carries a gradient."""

from __future__ import annotations

import contextlib
import functools
import math
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forgec.array.gradients.elements import has_floats
from forgec.array.gradients.surroundings import Aliases
from forgec.backends.device import Allocation, Device
from forgec.runtime import layout
from forgec.runtime.taping import ON_TAPE, is_on_tape
from forgec.runtime.views import Shape, View, contiguous_strides
from forgec.types.arrays import VECTOR_BYTES
from forgec.types.composites import Type, leaves
from forgec.types.scalars import Scalar

OUT_OF_SIGHT = (
    "this array carries a gradient, which would be lost on the host or in another library: keep it in "
    "fc.Arrays, or pass it through fc.stop_gradient if it should count as a constant"
)
_ALIASED = (
    "this array would carry a gradient, but the function can also reach its memory through another library's "
    "array, where reads and writes go unseen: write to a copy, or pass the values through fc.stop_gradient"
)


@dataclass(eq=False, slots=True)
class Memory:
    """A run of bytes that has a gradient. It does not keep those bytes alive."""

    device: Device
    size: int
    padding: int  # how far it starts from an aligned address. Its gradient starts equally far from one.
    scalars: frozenset[Scalar] | None = None  # the types of the numbers that fill it, where that is known


@dataclass(frozen=True, slots=True)
class Place:
    """Where a view lies in its memory, and so where its gradient lies in that memory's."""

    memory: Memory
    offset: int
    shape: Shape
    strides: Shape
    dtype: np.dtype

    @classmethod
    def of_new_memory(cls, device: Device, shape: Shape, dtype: np.dtype) -> Place:
        memory = Memory(device, math.prod(shape) * dtype.itemsize, 0)
        return cls(memory, 0, shape, contiguous_strides(shape, dtype.itemsize), dtype)

    def is_whole(self) -> bool:
        """Whether it covers its memory, in C order."""
        steps = zip(
            self.shape, self.strides, contiguous_strides(self.shape, self.dtype.itemsize), strict=True
        )
        fills = math.prod(self.shape) * self.dtype.itemsize == self.memory.size
        return fills and all(length == 1 or mine == usual for length, mine, usual in steps)


class Location(NamedTuple):
    memory: Memory
    start: int  # its address


class Region(NamedTuple):
    """Addresses that stand for one memory, whichever object they are reached through."""

    device: Device
    low: int
    high: int


class Tracking:
    """Memory starts to carry a gradient when one is first written to it, and goes on to the tape's end."""

    def __init__(self, aliases: Aliases | None = None) -> None:
        self.aliases = aliases or Aliases(())
        self.unmarked: list[Allocation] = []  # the caller's, which other threads may use as constants
        self._allocations: weakref.WeakKeyDictionary[Allocation, Location] = weakref.WeakKeyDictionary()
        # Other libraries' memory that was handed to the function, which may therefore write to it.
        self._borrowed: dict[Region, Location | None] = {}
        self._exported: weakref.WeakSet[Allocation] = weakref.WeakSet()
        self._exposed: set[object] = set()  # borrowed regions that the function has exported again
        self._lent: weakref.WeakSet[Allocation] = weakref.WeakSet()  # and those that it may have exported
        self._is_marking = False
        self.made: list[Memory] = []  # in order
        self._spare: Iterator[Memory] = iter(())

    def blank(self) -> Tracking:
        """One that has borrowed the same memory, and tracks none yet."""
        other = Tracking(self.aliases)
        other._borrowed = dict.fromkeys(self._borrowed)
        return other

    def continued(self, spare: Iterable[Memory]) -> Tracking:
        """A copy, which takes its new memories from `spare`."""
        other = Tracking(self.aliases)
        other._allocations, other._borrowed = self._allocations.copy(), self._borrowed.copy()
        other._exported, other._spare = self._exported.copy(), iter(spare)
        return other

    def borrow(self, view: View) -> None:
        """Treats another library's array as forgec's own. This comes before anything is tracked."""
        if isinstance(view.owner, Allocation) or 0 in view.shape:
            return
        region = Region(view.device, *view.extent())
        for other in [other for other in self._borrowed if _meet(other, region)]:
            del self._borrowed[other]
            region = Region(view.device, min(region.low, other.low), max(region.high, other.high))
        self._borrowed[region] = None

    def is_observed(self, view: View) -> bool:
        """Whether only forgec's own operations can change it."""
        if isinstance(view.owner, Allocation):
            return not view.owner.is_exported
        return (
            (key := self.key(view)) is not None
            and key not in self._exposed
            and not self.aliases.may_have(view)
        )

    def expose(self, views: Iterable[View]) -> None:
        for view in views:
            if isinstance(view.owner, Allocation):
                self._lent.add(view.owner)
            else:
                self._exposed.add(self.key(view))

    @contextlib.contextmanager
    def marking(self) -> Iterator[None]:
        """Within the block, the runtime refuses other threads the allocations that carry a gradient."""
        self._is_marking = True
        try:
            for owner in self._allocations:
                if owner not in self.unmarked:
                    owner.history = ON_TAPE
            yield
        finally:
            self._is_marking = False
            for owner in filter(is_on_tape, self._allocations):
                owner.history = None

    def key(self, view: View) -> Allocation | Region | None:
        """What the view is a part of. None for another library's array that the function has captured."""
        if isinstance(view.owner, Allocation):
            return view.owner
        mine = Region(view.device, *view.extent())
        for region in self._borrowed:
            if region.device is mine.device and region.low <= mine.low and mine.high <= region.high:
                return region
        for owner in self._exported:
            if _meet(mine, Region(self._allocations[owner].memory.device, *_extent(owner))):
                return owner
        if any(location and _meet(mine, region) for region, location in self._borrowed.items()):
            raise TypeError(OUT_OF_SIGHT)
        return None

    def location(self, view: View) -> Location | None:
        key = self.key(view)
        return self._allocations.get(key) if isinstance(key, Allocation) else key and self._borrowed[key]

    def place(self, view: View) -> Place | None:
        """None unless it carries a gradient."""
        if 0 in view.shape or (location := self.location(view)) is None:
            return None
        element, held = view.array_type.element, location.memory.scalars
        if held is not None and not _scalars_in(element) <= held:
            raise TypeError(
                f"memory that carries a gradient is viewed as {element}, which has no derivative: "
                "use fc.stop_gradient or fc.custom_vjp"
            )
        if not has_floats(element):
            return None
        return Place(location.memory, view.pointer - location.start, view.shape, view.strides, view.dtype)

    def carries(self, views: Iterable[View]) -> bool:
        return any(self.place(view) for view in views)

    def track(self, view: View) -> Place | None:
        """Makes it carry a gradient, if it holds floats."""
        if 0 in view.shape or not has_floats(view.array_type.element):
            return None
        if self.location(view) is None:
            self._start(view)
        return self.place(view)

    def _start(self, view: View) -> None:
        key = self.key(view)
        if (key in self._lent and key.is_exported) if isinstance(key, Allocation) else key in self._exposed:
            raise TypeError(OUT_OF_SIGHT)  # The function could read or change it through the export.
        if key is not None and (isinstance(key, Region) or key.is_exported):
            low, high = self._bounds(view)
            if self.aliases.has(view.window((high - low,), (1,), low - view.pointer, np.dtype(np.uint8))):
                raise TypeError(_ALIASED)
        self.made.append(next(self._spare, None) or self._new_memory(view, *self._bounds(view)))
        self.assign(view, self.made[-1])

    def assign(self, view: View, memory: Memory) -> None:
        key, location = self.key(view), Location(memory, self._bounds(view)[0])
        if isinstance(key, Allocation):
            self._allocations[key] = location
            if self._is_marking and key.history is None:
                key.history = ON_TAPE
            if key.is_exported:
                self._exported.add(key)
        elif key is not None:
            self._borrowed[key] = location

    def _bounds(self, view: View) -> tuple[int, int]:
        if (key := self.key(view)) is None:
            raise TypeError(OUT_OF_SIGHT)
        return _extent(key) if isinstance(key, Allocation) else (key.low, key.high)

    def _new_memory(self, view: View, low: int, high: int) -> Memory:
        is_filled = view.nbytes == high - low and layout.is_contiguous(view)
        scalars = _scalars_in(view.array_type.element) if is_filled else None
        return Memory(view.device, high - low, low % VECTOR_BYTES, scalars)


@functools.cache
def _scalars_in(type_: Type) -> frozenset[Scalar]:
    return frozenset(scalar.strong for _, scalar in leaves(type_))


def _extent(owner: Allocation) -> tuple[int, int]:
    return owner.pointer, owner.pointer + owner.size


def _meet(a: Region, b: Region) -> bool:
    return a.device is b.device and a.low < b.high and b.low < a.high
