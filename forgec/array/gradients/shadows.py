"""The cotangents, or the tangents, of all memory that carries a gradient."""

from __future__ import annotations

import weakref

import numpy as np

from forgec.array import creation
from forgec.array.core import Array
from forgec.array.gradients import sums
from forgec.array.gradients.elements import plus
from forgec.array.gradients.tracking import Memory, Place
from forgec.backends.device import Allocation
from forgec.runtime import layout
from forgec.runtime.views import Shape, View
from forgec.stdlib import elementwise
from forgec.stdlib.runs.scattering import scatter_reduce

_BYTE = np.dtype(np.uint8)


class Shadows:
    """A memory's shadow is zero, a value or a buffer.

    Most memory is one whole array, whose shadow is then any array of that shape. Such a value is never
    written, so it may be shared or broadcast. A buffer has the memory's own layout, and is updated in place.
    """

    def __init__(self) -> None:
        self._values: dict[Memory, Array] = {}
        self._buffers: dict[Memory, Array] = {}
        self._callers: weakref.WeakSet[Allocation] = (
            weakref.WeakSet()
        )  # what the caller has, or has been given

    def is_zero(self, place: Place) -> bool:
        return place.memory not in self._values and place.memory not in self._buffers

    def window(self, place: Place) -> Array:
        """The place's own part of the buffer, to be updated in place."""
        memory = place.memory
        if memory not in self._buffers:
            value = self._values.pop(memory, None)
            allocate = creation.zeros if value is None else creation.empty
            self._buffers[memory] = buffer = allocate(memory.padding + memory.size, _BYTE, memory.device)
            if value is not None:
                whole = Place.of_new_memory(memory.device, value.shape, value.dtype)
                elementwise.copy(
                    value, buffer.window(whole.shape, whole.strides, memory.padding, whole.dtype)
                )
        return self._buffers[memory].window(
            place.shape, place.strides, memory.padding + place.offset, place.dtype
        )

    def laid_out(self, place: Place) -> Array:
        """The shadow in the place's own strides, only to be read."""
        value = self._value(place)
        return value if value is not None and value.strides == place.strides else self.window(place)

    def get(self, place: Place) -> Array | None:
        """The shadow as it is now, which no later change affects. None stands for zeros."""
        if self.is_zero(place):
            return None
        value = self._value(place)
        return self.window(place).copy() if value is None else value

    def extract(self, place: Place) -> Array:
        """The shadow as a contiguous array that shares memory with none of the caller's."""
        if self.is_zero(place):
            return creation.zeros(place.shape, place.dtype, place.memory.device)
        if place.is_whole() and place.memory in self._buffers and not place.memory.padding:
            self._values[place.memory] = self.window(place)  # As a value, it is never written again.
            del self._buffers[place.memory]
        array = self.get(place)
        assert array is not None
        is_own = isinstance(array.owner, Allocation) and array.owner not in self._callers
        array = Array.of(array) if is_own and layout.is_contiguous(array) and array.writable else array.copy()
        self._callers.add(array.owner)  # type: ignore[arg-type]
        return array

    def add_given(self, place: Place, cotangent: Array) -> None:
        """Adds an array of the caller's."""
        if isinstance(cotangent.owner, Allocation):
            self._callers.add(cotangent.owner)
        self.add(place, cotangent)

    def take(self, place: Place) -> Array | None:
        """As `get`, and leaves zeros: what is overwritten has no effect on anything later."""
        if self.is_zero(place):
            return None
        taken = self._value(place)
        if taken is None:
            taken = self.window(place) if place.is_whole() else self.get(place)
        self.clear(place)
        return taken

    def clear(self, place: Place) -> None:
        if place.is_whole():
            self.drop(place.memory)
        elif not self.is_zero(place):
            target = layout.without_repeats(self.window(place))
            elementwise.copy(sums.zeros(target.shape, target.dtype, target.device), target)

    def drop(self, memory: Memory) -> None:
        self._values.pop(memory, None)
        self._buffers.pop(memory, None)

    def set(self, place: Place, value: Array | None) -> None:
        self.clear(place)
        self.add(place, value)

    def add(self, place: Place, gradient: Array | None) -> None:
        """Adds a gradient, which may have the shape that the place was broadcast to, and any type."""
        if gradient is None:
            return
        if gradient.device is not place.memory.device:
            gradient = creation.to_device(gradient, place.memory.device)
        gradient = sums.fitted(gradient, place.shape, place.dtype)
        if place.is_whole() and self.is_zero(place):
            self._values[place.memory] = gradient
        elif (value := self._value(place)) is not None:
            self._values[place.memory] = elementwise.map(plus, value, gradient)
        else:
            target = layout.without_repeats(self.window(place))
            gradient = sums.fitted(gradient, target.shape, target.dtype)
            if overlaps_itself(target):
                _add_overlapping(target, gradient)
            else:
                elementwise.map(plus, target, gradient, out=target)

    def _value(self, place: Place) -> Array | None:
        value = self._values.get(place.memory)
        if value is None or value.dtype != place.dtype or not place.is_whole():
            return None
        return sums.in_shape(value, place.shape)


def overlaps_itself(view: View | Place) -> bool:
    """Whether two of its elements may be one, as in a sliding window."""
    reach = view.dtype.itemsize
    for stride, length in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if length > 1 and stride < reach:
            return True
        reach += stride * (length - 1)
    return False


def _add_overlapping(target: Array, gradient: Array) -> None:
    low, high = target.extent()
    step = int(np.gcd.reduce([s for s, n in zip(target.strides, target.shape, strict=True) if n > 1]))
    flat = target.window(((high - low - target.itemsize) // step + 1,), (step,), low - target.pointer)
    positions = (target.pointer - low + _offsets(target.shape, target.strides)) // step
    index = creation.to_device(positions, target.device)
    scatter_reduce(flat, index, layout.broadcast(gradient, target.shape), sums.addition(target._element))


def _offsets(shape: Shape, strides: Shape) -> np.ndarray:
    return np.tensordot(strides, np.indices(shape), 1)
