"""The memory that a derived kernel needs beside the launch's own arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from forgec.backends.device import Queue
from forgec.errors import DeviceError
from forgec.options import Options
from forgec.passes.differentiation.rules import convert_element
from forgec.passes.differentiation.writer import wide
from forgec.runtime import layout
from forgec.runtime.effects import Effects, copy_bytes, ordered
from forgec.runtime.kernel import Kernel
from forgec.runtime.streams import use_queue
from forgec.runtime.views import View, overlapping
from forgec.types.arrays import VECTOR_BYTES
from forgec.types.composites import leaves
from forgec.types.dtypes import from_dtype

_BYTE = np.dtype(np.uint8)


def _convert(source: Any, target: Any) -> None:
    convert_element(source, target)


_CONVERT = Kernel(_convert, Options(checks=False))


class Workspace:
    """`name` is the kernel's."""

    def __init__(self, queue: Queue, name: str) -> None:
        self._queue, self._name = queue, name

    def allocate(self, size: int, purpose: str, zeroed: bool = False) -> View:
        device = self._queue.device
        message = (
            f"the derivative of {self._name} needs {size:,} bytes for {purpose}, which {device} lacks: "
            "launch fewer threads or shorter loops at a time"
        )
        if size > 2**28 and size > device.memory().total:  # The host would promise it, and fail on use.
            raise MemoryError(message)
        try:
            memory = self._queue.allocate(max(size, 1), zeroed)
        except (MemoryError, DeviceError) as error:
            raise MemoryError(message) from error
        return View(device, memory.pointer, (size,), (1,), _BYTE, memory)

    def zeros_like(self, views: Mapping[int, View], scale: int = 1, zeroed: bool = True) -> dict[int, View]:
        """New arrays that lie beside each other as these do, with each distance multiplied by `scale`."""
        twins = {}
        for low, high, slots in overlapping(views):
            start = low - low % VECTOR_BYTES
            memory = self.allocate((high - start) * scale, "copies of its arrays", zeroed)
            for slot in slots:
                view = views[slot]
                strides = tuple(stride * scale for stride in view.strides)
                dtype = (
                    view.dtype if scale == 1 else np.dtype([("bytes", _BYTE, view.dtype.itemsize * scale)])
                )
                twins[slot] = memory.window(view.shape, strides, (view.pointer - start) * scale, dtype)
        return twins

    def copies(self, views: Mapping[int, View]) -> dict[int, View]:
        twins = self.zeros_like(views, zeroed=False)
        for slot, view in views.items():
            if view.nbytes:
                copy_bytes(self._queue, _bytes_of(view), _bytes_of(twins[slot]))
        return twins

    def stretched(self, views: Mapping[int, View], scale: int) -> dict[int, View]:
        """Copies in which each float has room to be a float32 at least."""
        twins = self.zeros_like(views, scale)
        for slot, view in views.items():
            for narrow, widened in _floats(view, twins[slot], scale):
                self.convert(narrow, widened)
        return twins

    def shrink(self, twin: View, view: View, scale: int) -> None:
        """Rounds a `stretched` copy back into its original."""
        for narrow, widened in _floats(view, twin, scale):
            self.convert(widened, narrow)

    def narrowed(self, number: View) -> View:
        """A copy of a float64 or a complex128, of half its width."""
        dtype = np.dtype(f"{number.dtype.kind}{number.dtype.itemsize // 2}")
        twin = self.allocate(dtype.itemsize, "a number's gradient")
        twin = twin.window(number.shape, (0,) * len(number.shape), 0, dtype)
        self.convert(number, twin)
        return twin

    def read_count(self, count: View) -> int:
        """Waits for a uint32."""
        if self._queue.active_recording() is not None:
            raise RuntimeError(f"no graph can size the storage for the derivative of {self._name}")
        found = np.zeros(1, np.uint32)
        with ordered(self._queue, Effects([count])):
            self._queue.copy(found.ctypes.data, count.pointer, found.nbytes)
        self._queue.synchronize()
        return int(found[0])

    def convert(self, source: View, target: View) -> None:
        with use_queue(self._queue):
            _CONVERT.forall(source.nbytes // source.dtype.itemsize)(source, target)


def _floats(view: View, twin: View, scale: int) -> Iterator[tuple[View, View]]:
    """Each float field of an array, with its place in a stretched copy. A repeated element comes once."""
    shape = layout.without_repeats(view).shape
    for offset, leaf in leaves(from_dtype(view.dtype)):
        if leaf.kind == "f" and leaf.size * scale >= 4:
            narrow = view.window(shape, view.strides, offset, leaf.dtype)
            yield narrow, twin.window(shape, twin.strides, offset * scale, wide(leaf).dtype)


def _bytes_of(view: View) -> View:
    low, high = view.extent()
    return view.window((high - low,), (1,), low - view.pointer, _BYTE)
