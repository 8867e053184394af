"""Making arrays, and moving them between the host and a device."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from forgec.array.core import Array
from forgec.array.transfers import as_view
from forgec.backends.device import Device
from forgec.backends.registry import find_device
from forgec.frontend.macros import expands
from forgec.runtime import layout
from forgec.runtime.effects import Copy, Effects, announce, copy_bytes, ordered
from forgec.runtime.interop import pytorch
from forgec.runtime.interop.foreign import allocator_like, is_a, numpy_view
from forgec.runtime.scratch import scratch_view
from forgec.runtime.streams import current_queue
from forgec.runtime.taping import unrecorded
from forgec.runtime.views import Shape
from forgec.types.composites import field_names
from forgec.types.dtypes import dtype as to_dtype
from forgec.types.scalars import ML_DTYPES

__role__ = "host"

Where = Device | str | None


def asarray(x: Any) -> Array:
    """Wraps another library's array without a copy. Anything else becomes a NumPy array first."""
    return x if isinstance(x, Array) else Array.of(as_view(x))


def like(model: Any, array: Any) -> Any:
    """Converts an array to `model`'s library, if that can hold it. The two are on the same device."""
    if isinstance(model, Array):
        return asarray(array)
    if not isinstance(array, Array) or allocator_like(model, array.dtype) is None:
        return array
    if isinstance(model, np.ndarray):
        return array.on_host()
    library = sys.modules["torch" if is_a(model, "torch", "Tensor") else "cupy"]
    # torch has no negative strides.
    result = library.from_dlpack(array if min(array.strides, default=0) >= 0 else array.copy())
    pytorch.follow(Copy([array], [asarray(result)]))
    return result


def to_device(x: Any, device: Where = None) -> Array:
    """A contiguous copy of an array, or of anything that NumPy can make one from, on a device."""
    source, device = asarray(x), find_device(device)
    queue = current_queue(device, [source] if source.device is device else [])
    captured = queue.active_recording() is not None
    if source.device is device and (captured or not device.is_host):
        return source.copy()
    if captured:
        raise ValueError("a graph cannot capture a copy to a new array: use fc.transfer, with pinned memory")
    # A gradient sees one copy, and not the way through the host.
    with unrecorded():
        data = np.asarray(source, order="C")
        result = Array.allocate(queue, data.shape, data.dtype)
        if data.nbytes:
            copy_bytes(queue, numpy_view(data), result)
            # A copy from pageable memory has read its source by now. One from pinned memory may not have.
            if device.is_pinned(data.ctypes.data):
                queue.finish()
    announce(copy := Copy([source], [result]))
    pytorch.follow(copy)
    return result


def fetch(x: Any) -> Any:
    """A 0-d array, such as `a[i]`, as a NumPy scalar. Anything else stays as it is."""
    return np.array(x)[()] if isinstance(x, Array | np.ndarray) and not x.shape else x


def to_host(x: Any) -> Any:
    """An `fc.Array`, or each in a list or tuple, as a NumPy copy. Anything else stays as it is."""
    if type(x) in (list, tuple):
        return type(x)(map(to_host, x))
    return fetch(x.numpy()) if isinstance(x, Array) else x


@expands(fetch)
@expands(to_host)
def _unchanged_in_kernel(_: object, x: Any) -> Any:
    return x


def pinned(shape: Any, dtype: Any = np.float64, device: Where = None) -> np.ndarray:
    """A NumPy array of zeros in page-locked memory, which `fc.transfer` can copy while the host goes on."""
    extents, dtype = _shape_and_dtype(shape, dtype)
    memory, _ = find_device(device).shared_with_host(math.prod(extents) * dtype.itemsize)
    return np.ndarray(extents, dtype, memory)


def empty(shape: Any, dtype: Any = np.float64, device: Where = None) -> Array:
    """An array that is not cleared. `dtype` may be a struct class."""
    return Array.allocate(current_queue(find_device(device)), *_shape_and_dtype(shape, dtype))


def empty_like(x: Any, device: Where = None) -> Array:
    """An array that is not cleared, with the shape and type of `x`, wherever that is."""
    model = asarray(x)
    return empty(model.shape, model.dtype, device)


def zeros(shape: Any, dtype: Any = np.float64, device: Where = None) -> Array:
    """An array of zeros."""
    result = empty(shape, dtype, device)
    queue = current_queue(result.device)
    with ordered(queue, Effects(writes=[result])):
        queue.zero(result.pointer, result.nbytes)
    return result


def zeros_like(x: Any, device: Where = None) -> Array:
    """An array of zeros with the shape and type of `x`, wherever that is."""
    model = asarray(x)
    return zeros(model.shape, model.dtype, device)


def ones(shape: Any, dtype: Any = np.float64, device: Where = None) -> Array:
    """An array of ones."""
    return full(shape, np.ones((), _shape_and_dtype((), dtype)[1])[()], dtype, device)


def ones_like(x: Any, device: Where = None) -> Array:
    """An array of ones with the shape and type of `x`, wherever that is."""
    model = asarray(x)
    return ones(model.shape, model.dtype, device)


def full(shape: Any, value: Any, dtype: Any = None, device: Where = None) -> Array:
    """An array with `value` everywhere. By default it has the value's type."""
    if dtype is None:
        dtype = type(value) if field_names(type(value)) else asarray(value).dtype  # type: ignore[arg-type]
    result = empty(shape, dtype, device)
    result[...] = value
    return result


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, device: Where = None) -> Array:
    """Evenly spaced values, as `np.arange` gives them."""
    start, stop, step = map(fetch, (0, start, step) if stop is None else (start, stop, step))
    return to_device(np.arange(start, stop, step, dtype=dtype), device)


def scratch(name: Hashable, count: int, dtype: Any, device: Where = None) -> Array:
    """`count` elements that keep their contents between calls with the same name.

    They belong to the current stream, or to the graph that is being captured, so launches that use them
    never overlap. They are zeros at first, after they have grown, and after a `KernelError`.
    """
    if operator.index(count) < 0:
        raise ValueError(f"the count cannot be negative: {count}")
    return Array.of(scratch_view(current_queue(find_device(device)), name, count, to_dtype(dtype)))[:count]


def _shape_and_dtype(shape: Any, dtype: Any) -> tuple[Shape, np.dtype]:
    """A sub-array's axes, as in the dtype `("f4", 3)`, join the array's own."""
    extents = layout.as_shape(shape)
    if min(extents, default=0) < 0:
        raise ValueError(f"a shape cannot be negative: {extents}")
    is_numpy = isinstance(dtype, np.dtype) or (isinstance(dtype, str) and dtype not in ML_DTYPES)
    if is_numpy or (type(dtype) is tuple and len(dtype) == 2 and _is_shape(dtype[1])):
        return extents + np.dtype(dtype).shape, to_dtype(np.dtype(dtype).base)
    return extents, to_dtype(dtype)


def _is_shape(value: Any) -> bool:
    return all(isinstance(extent, int) for extent in (value if type(value) is tuple else (value,)))
