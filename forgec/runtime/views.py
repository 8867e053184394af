"""The one form in which the runtime sees any library's array."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from forgec.backends.device import Device, Queue
from forgec.types.arrays import array_type
from forgec.types.dtypes import from_dtype

Shape = tuple[int, ...]
_I = TypeVar("_I", bound=Any)  # an int, or a launcher's word

BIRTHS = itertools.count(1)


class Loan:
    """Another library's memory, which `holder` keeps alive."""

    __slots__ = ("holder", "read_only", "stream_ordered", "synchronous")

    def __init__(self, holder: Any, stream_ordered: bool = False, read_only: str = "") -> None:
        self.holder = holder
        # Whether the library reuses freed memory only behind the work in its current stream.
        self.stream_ordered = stream_ordered
        self.read_only = read_only  # why it may not be written, if the library gave a reason
        # Whether work on it must finish before the call returns, so that no queue keeps the holder.
        self.synchronous = False

    def check(self) -> None:
        """Raises if the library has moved or freed the memory, in spite of the holder."""


class View:
    """A strided window on a device's memory. It never changes."""

    __slots__ = (
        "__weakref__",
        "_dtype",
        "_shape",
        "_strides",
        "array_type",
        "device",
        "library_queue",
        "owner",
        "pointer",
        "writable",
    )

    def __init__(
        self,
        device: Device,
        pointer: int,
        shape: Shape,
        strides: Shape,
        dtype: np.dtype,
        owner: object,
        writable: bool = True,
        library_queue: Callable[[], Queue] | None = None,
    ) -> None:
        self.device = device
        self.pointer = pointer
        self._shape = shape
        self._strides = strides
        self._dtype = dtype
        self.owner = owner  # keeps the memory alive: an Allocation, a Loan or a NumPy array
        self.writable = writable
        self.library_queue = library_queue  # gives the current stream of the library that owns the memory
        self.array_type = array_type(from_dtype(dtype), pointer, shape, strides)

    # NumPy lets programs assign to these three, but `array_type` would not follow.
    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._shape

    @property
    def strides(self) -> Shape:
        """The bytes from one element to the next, along each axis."""
        return self._strides

    @property
    def dtype(self) -> np.dtype:
        """The type of the elements."""
        return self._dtype

    @property
    def nbytes(self) -> int:
        """How many bytes its elements take."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def holder(self) -> Any:
        """The Allocation, or the other library's object, that the memory belongs to."""
        return self.owner.holder if isinstance(self.owner, Loan) else self.owner

    @classmethod
    def allocate(cls, queue: Queue, shape: Shape, dtype: np.dtype) -> Self:
        return cls.allocator(queue, shape, dtype)()

    @classmethod
    def allocator(cls, queue: Queue, shape: Shape, dtype: np.dtype) -> Callable[[], Self]:
        """What makes such arrays, without working out their layout and type each time."""
        size, strides = math.prod(shape) * dtype.itemsize, contiguous_strides(shape, dtype.itemsize)
        type_ = array_type(from_dtype(dtype), 0, shape, strides)  # Allocations are aligned for vectors.

        def allocate() -> Any:
            view = cls.__new__(cls)
            view.owner = memory = queue.allocate(size)
            memory.birth = next(BIRTHS)
            view.device, view.pointer, view.array_type = queue.device, memory.pointer, type_
            view._shape, view._strides, view._dtype = shape, strides, dtype
            view.writable, view.library_queue = True, None
            return view

        return allocate

    @classmethod
    def of(cls, view: View) -> Self:
        return cls(
            view.device,
            view.pointer,
            view.shape,
            view.strides,
            view.dtype,
            view.owner,
            view.writable,
            view.library_queue,
        )

    def window(self, shape: Shape, strides: Shape, offset: int = 0, dtype: np.dtype | None = None) -> Self:
        """Another view of the same memory."""
        dtype = self.dtype if dtype is None else dtype
        pointer = self.pointer + offset
        return type(self)(
            self.device, pointer, shape, strides, dtype, self.owner, self.writable, self.library_queue
        )

    def extent(self) -> tuple[int, int]:
        """The first address that it covers, and the one past its last."""
        if 0 in self._shape:
            return self.pointer, self.pointer
        return extent_of(self.pointer, self._shape, self._strides, self._dtype.itemsize)

    def overlaps(self, other: View) -> bool:
        """Whether the two ranges of addresses meet. Interleaved views count too."""
        mine, theirs = self.extent(), other.extent()
        is_empty = mine[0] == mine[1] or theirs[0] == theirs[1]
        return not is_empty and extents_meet(mine, theirs) and self.device is other.device

    def check(self) -> None:
        """Raises if the memory is gone."""
        if isinstance(self.owner, Loan):
            self.owner.check()

    def require_writable(self, name: str, writer: str = "") -> None:
        if not self.writable:
            reason = getattr(self.owner, "read_only", "")
            detail = f", and {writer} writes to it" if writer else ""
            raise ValueError(f"{name} is read-only{detail}{reason and f': {reason}'}")

    def on_host(self) -> np.ndarray:
        """A NumPy array over the same memory, which has to be the host's."""
        self.check()
        low, high = self.extent()
        memory: Any = (ctypes.c_uint8 * (high - low)).from_address(low) if high > low else bytearray()
        if high > low:
            memory.owner = self.owner
        strides = self.strides if high > low else None
        array = np.ndarray(self.shape, self.dtype, memory, self.pointer - low, strides)
        array.flags.writeable = self.writable
        return array


def extent_of(pointer: _I, shape: Sequence[_I], strides: Sequence[_I], itemsize: int) -> tuple[_I, _I]:
    """The first address of an array that is not empty, and the one past its last."""
    low, high = pointer, pointer + itemsize
    for length, stride in zip(shape, strides, strict=True):
        span = (length - 1) * stride
        backward = span * (span < 0)
        low, high = low + backward, high + (span - backward)
    return low, high


def extents_meet(first: tuple[Any, Any], second: tuple[Any, Any]) -> Any:
    """Whether two ranges of addresses, neither of them empty, have one in common."""
    return (first[0] < second[1]) & (second[0] < first[1])


def contiguous_strides(shape: Shape, itemsize: int) -> Shape:
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(length, 1)
    return tuple(reversed(strides))


def overlapping(views: Mapping[int, View]) -> list[tuple[int, int, list[int]]]:
    """The keys in groups that have to be copied as one, each with its first address and its end."""
    groups: list[tuple[int, int, list[int]]] = []
    for slot in sorted(views, key=lambda slot: views[slot].extent()):
        (low, high), others = views[slot].extent(), list[int]()
        if groups and low < groups[-1][1]:
            low, end, others = groups.pop()
            high = max(high, end)
        groups.append((low, high, [*others, slot]))
    return groups
