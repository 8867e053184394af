"""Making arrays."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from forgec.backends.device import Device
from forgec.backends.registry import find_device
from forgec.runtime.foreign import adopt
from forgec.runtime.scratch import scratch_view
from forgec.runtime.streams import current_queue
from forgec.stdlib import layout
from forgec.stdlib.array import Array
from forgec.types.composites import field_names
from forgec.types.dtypes import dtype as to_dtype

Where = Device | str | None


def asarray(x: Any) -> Array:
    """Wraps another library's array without a copy. Anything else becomes a NumPy array first."""
    if isinstance(x, Array):
        return x
    view = adopt(x)
    return asarray(np.asarray(x)) if view is None else Array.of(view)


def to_device(x: Any, device: Where = None) -> Array:
    """A contiguous copy of an array, or of anything that NumPy can make one from, on a device."""
    source, device = asarray(x), find_device(device)
    if source.device is device and not device.is_host:
        return source.copy()
    data = np.asarray(source, order="C")
    result = empty(data.shape, data.dtype, device)
    queue = current_queue(device)
    if queue.active_recording() is not None:
        raise ValueError("host data cannot be copied while a graph is being captured: copy it beforehand")
    if data.nbytes:
        queue.upload(result.pointer, data)
    return result


def empty(shape: Any, dtype: Any = np.float64, device: Where = None) -> Array:
    """An array that is not cleared. `dtype` may be a struct class."""
    extents, dtype = layout.as_shape(shape), to_dtype(dtype)
    if min(extents, default=0) < 0:
        raise ValueError(f"a shape cannot be negative: {extents}")
    return Array.allocate(current_queue(find_device(device)), extents, dtype)


def zeros(shape: Any, dtype: Any = np.float64, device: Where = None) -> Array:
    """An array of zeros."""
    result = empty(shape, dtype, device)
    current_queue(result.device).zero(result.pointer, result.nbytes)
    return result


def ones(shape: Any, dtype: Any = np.float64, device: Where = None) -> Array:
    """An array of ones."""
    return full(shape, np.ones((), to_dtype(dtype))[()], dtype, device)


def full(shape: Any, value: Any, dtype: Any = None, device: Where = None) -> Array:
    """An array with `value` everywhere. By default it has the value's type."""
    if dtype is None:
        dtype = type(value) if field_names(type(value)) else asarray(value).dtype  # type: ignore[arg-type]
    result = empty(shape, dtype, device)
    result[...] = value
    return result


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, device: Where = None) -> Array:
    """Evenly spaced values, as `np.arange` gives them."""
    return to_device(np.arange(*((0, start) if stop is None else (start, stop)), step, dtype=dtype), device)


def scratch(name: Hashable, count: int, dtype: Any, device: Where = None) -> Array:
    """`count` elements that keep their contents between calls with the same name.

    They belong to the current stream, or to the graph that is being captured, so launches that use them
    never overlap. They are zeros at first, after they have grown, and after a `KernelError`.
    """
    if count < 0:
        raise ValueError(f"the count cannot be negative: {count}")
    return Array.of(scratch_view(current_queue(find_device(device)), name, count, to_dtype(dtype)))
