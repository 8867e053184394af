"""Other libraries' arrays as views, and results as their arrays. None of those libraries is imported."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from forgec.backends import library_streams
from forgec.backends.device import Device
from forgec.backends.registry import find_device, search, unusable
from forgec.runtime import layout
from forgec.runtime.interop import dlpack, pytorch
from forgec.runtime.streams import current_queue
from forgec.runtime.views import Loan, Shape, View, contiguous_strides

_P = ParamSpec("_P")
_T = TypeVar("_T")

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
_MASKED = "a masked array is not supported, since kernels would ignore its mask"


def adopt(value: Any) -> View | None:
    """A view of `value`, or None if it is no array."""
    if isinstance(value, View):
        return value
    if isinstance(value, np.ndarray):
        return numpy_view(value)
    if isinstance(value, _NEVER_ARRAYS):
        return None
    if is_a(value, "torch", "Tensor"):
        return pytorch.view_of(value)
    if is_a(value, "cupy", "ndarray"):
        return _cupy_view(value)
    if is_a(value, "jax.core", "Tracer"):
        raise TypeError("a JAX tracer holds no data: call forgec outside jit, grad and vmap")
    structured = getattr(getattr(value, "dtype", None), "names", None)
    if hasattr(type(value), "__dlpack__") and not structured:
        try:
            return _dlpack_view(value)
        except (BufferError, RuntimeError) as error:
            raise ValueError(f"the array cannot be shared: {error}") from None
    interface = getattr(value, "__cuda_array_interface__", None)
    return None if interface is None else _interface_view(value, interface)


def allocator_like(model: Any, dtype: np.dtype, order: Shape | None = None) -> Callable[[Shape], Any] | None:
    """What makes a new array of `model`'s library, on its device. None if that cannot hold or write one.

    `order` has the axes as they lie in memory, from the outermost.
    """
    if is_a(model, "torch", "Tensor"):
        torch = sys.modules["torch"]
        if (theirs := None if dtype.names else getattr(torch, dtype.name, None)) is None:
            return None
        if order:
            return functools.partial(
                torch.empty_permuted, physical_layout=order, dtype=theirs, device=model.device
            )
        # A tensor's method has no keywords to parse, which saves a microsecond on each call.
        return torch.empty(0, dtype=theirs, device=model.device).new_empty
    if isinstance(model, np.ndarray):
        allocate = functools.partial(np.empty, dtype=dtype)
    elif is_a(model, "cupy", "ndarray") and not dtype.names:
        allocate = functools.partial(_cupy_empty, model.device.id, dtype)
    else:
        return None
    return functools.partial(layout.allocate_in_order, allocate, order) if order else allocate


def _cupy_empty(index: int, dtype: np.dtype, shape: Shape) -> Any:
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(index):
        return cupy.empty(shape, dtype)


def numpy_view(array: np.ndarray) -> View:
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{_MASKED}: use `.filled()`")
    # `flags.writeable` would warn on the results of `np.broadcast_arrays`.
    pointer, read_only = array.__array_interface__["data"]
    return View(find_device("cpu"), pointer, array.shape, array.strides, array.dtype, array, not read_only)


def untraced(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Hides a function from `torch.compile`, which would trace forgec's compiler as a part of the model."""
    hidden: Any = None

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        nonlocal hidden
        if hidden is None and "torch._dynamo" in sys.modules:
            hidden = sys.modules["torch"].compiler.disable(function)
        return (hidden or function)(*args, **kwargs)

    return call


def is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _cupy_view(array: Any) -> View:
    device = find_device(f"cuda:{array.device.id}")
    loan, current = Loan(array, stream_ordered=True), library_streams.of_cupy(device)
    return View(device, array.data.ptr, array.shape, array.strides, array.dtype, loan, True, current)


def _dlpack_view(array: Any) -> View:
    immutable = is_a(array, "jax", "Array")
    if immutable and array.is_deleted():
        raise ValueError("the JAX array has been deleted or donated")
    kind, index = array.__dlpack_device__()
    if kind in (dlpack.CPU, dlpack.CUDA_HOST):
        return dlpack.view_of(array, find_device("cpu"), None, immutable)
    if kind not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        raise ValueError(f"arrays on DLPack device type {int(kind)} are not supported")
    device = find_device(f"cuda:{index}")
    queue = current_queue(device)
    # A library whose arrays can change has to wait for forgec's work, and does so in the default stream.
    if not immutable or queue.active_recording() is not None:
        queue = device.default_queue
    return dlpack.view_of(array, device, queue, immutable)


def _interface_view(array: Any, interface: dict[str, Any]) -> View:
    if interface.get("mask") is not None:
        raise TypeError(_MASKED)
    pointer, read_only = interface["data"]
    device = _gpu_holding(pointer)
    dtype = getattr(array, "dtype", None)
    if not isinstance(dtype, np.dtype):
        dtype = _described_dtype(interface)
    shape = tuple(map(int, interface["shape"]))
    strides = tuple(map(int, interface.get("strides") or contiguous_strides(shape, dtype.itemsize)))
    library_queue = library_streams.of_default(device)
    if handle := interface.get("stream"):
        library_queue = functools.partial(device.foreign_queue, handle, getattr(array, "stream", None))
    return View(device, pointer or 0, shape, strides, dtype, Loan(array), not read_only, library_queue)


def _described_dtype(interface: dict[str, Any]) -> np.dtype:
    if interface["typestr"][1] == "V" and "descr" in interface:
        return np.lib.format.descr_to_dtype(interface["descr"])
    return np.dtype(interface["typestr"])


def _gpu_holding(pointer: int) -> Device:
    gpus = search("cuda")
    if not pointer or not isinstance(gpus, list) or len(gpus) + len(unusable("cuda")) == 1:
        return find_device("cuda")
    from forgec.backends.cuda.device import device_index_of

    return find_device(f"cuda:{device_index_of(pointer)}")
