"""Views of other libraries' arrays, without a copy and without importing those libraries."""

from __future__ import annotations

import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from forgec.backends.registry import find_device
from forgec.runtime import dlpack
from forgec.runtime.views import View, contiguous_strides

_NEVER_ARRAYS = (
    int,
    float,
    str,
    tuple,
    type,
    type(None),
    FunctionType,
    BuiltinFunctionType,
    ModuleType,
    np.generic,
)


def adopt(value: Any) -> View | None:
    """A view of `value`, or None if it is no array."""
    if isinstance(value, View):
        return value
    if isinstance(value, np.ndarray):
        return _numpy_view(value)
    if isinstance(value, _NEVER_ARRAYS):
        return None
    structured = getattr(getattr(value, "dtype", None), "names", None)
    if hasattr(type(value), "__dlpack__") and not structured:
        return _dlpack_view(value)
    interface = getattr(value, "__cuda_array_interface__", None)
    return None if interface is None else _interface_view(value, interface)


def _numpy_view(array: np.ndarray) -> View:
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise TypeError(
            "a masked array is not supported, since kernels would ignore its mask: use `.filled()`"
        )
    return View(
        find_device("cpu"),
        array.ctypes.data,
        array.shape,
        array.strides,
        array.dtype,
        array,
        array.flags.writeable,
    )


def _dlpack_view(array: Any) -> View:
    kind, index = array.__dlpack_device__()
    library = type(array).__module__.partition(".")[0]
    if library == "torch":
        if array.is_conj() or array.is_neg():
            raise ValueError(
                "a lazily conjugated or negated tensor is not supported: call resolve_conj() or resolve_neg()"
            )
        array = array.detach()
    if kind in (dlpack.CPU, dlpack.CUDA_HOST):
        return dlpack.view_of(array, find_device("cpu"), None)
    if kind not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        raise ValueError(f"arrays on DLPack device type {int(kind)} are not supported")
    device: Any = find_device(f"cuda:{index}")
    handle, stream = 0, None
    if library == "torch":
        stream = sys.modules["torch"].cuda.current_stream(index)
        handle = stream.cuda_stream
    elif library == "cupy":
        stream = sys.modules["cupy"].cuda.get_current_stream(index)
        handle = stream.ptr
    return dlpack.view_of(array, device, device.foreign_queue(handle, stream))


def _interface_view(array: Any, interface: dict[str, Any]) -> View:
    if interface.get("mask") is not None:
        raise TypeError("a masked array is not supported, since kernels would ignore its mask")
    pointer, read_only = interface["data"]
    device: Any = find_device("cuda")
    if pointer:
        from forgec.backends.cuda.device import device_index_of

        device = find_device(f"cuda:{device_index_of(pointer)}")
    dtype = getattr(array, "dtype", None)
    if not isinstance(dtype, np.dtype):
        dtype = np.dtype(interface["descr"] if interface["typestr"][1] == "V" else interface["typestr"])
    shape = tuple(interface["shape"])
    strides = tuple(interface.get("strides") or contiguous_strides(shape, dtype.itemsize))
    queue = device.foreign_queue(interface["stream"]) if interface.get("stream") else None
    return View(device, pointer or 0, shape, strides, dtype, array, not read_only, queue)
