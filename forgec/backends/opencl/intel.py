"""Intel's extensions that pyopencl does not wrap: sizes of sub-groups, and memory with plain pointers."""

from __future__ import annotations

import ctypes
from ctypes import c_int, c_size_t, c_uint, c_void_p
from typing import Any

import pyopencl as cl

from forgec.errors import DeviceError

_ALIGNMENT = 128  # the most that every device grants
_ALLOCATE = c_void_p, c_size_t, c_uint, c_void_p  # properties, size, alignment and status
_NO_EVENTS = 0, None, None
_EVENTS = c_uint, c_void_p, c_void_p
_SUB_GROUP_SIZES = 0x4108
# This reaches the loader that pyopencl uses, wherever that came from.
_loader = ctypes.CDLL(cl._cl.__file__)


def sub_group_sizes(device: Any) -> list[int]:
    sizes = (c_size_t * 16)()
    request = c_void_p(device.int_ptr), _SUB_GROUP_SIZES, c_size_t(ctypes.sizeof(sizes)), sizes, None
    _check(_loader.clGetDeviceInfo(*request), "ask for the sizes of sub-groups")
    return [size for size in sizes if size]


class UnifiedMemory:
    def __init__(self, context: Any, device: Any) -> None:
        self._context, self._device = context.int_ptr, device.int_ptr
        lookup = _loader.clGetExtensionFunctionAddressForPlatform
        lookup.restype, lookup.argtypes = c_void_p, (c_void_p, ctypes.c_char_p)

        def function(name: str, *types: Any) -> Any:
            return ctypes.CFUNCTYPE(*types)(lookup(device.platform.int_ptr, f"cl{name}INTEL".encode()))

        self._on_device = function("DeviceMemAlloc", c_void_p, c_void_p, c_void_p, *_ALLOCATE)
        self._on_host = function("HostMemAlloc", c_void_p, c_void_p, *_ALLOCATE)
        self._free = function("MemBlockingFree", c_int, c_void_p, c_void_p)
        self._copy = function(
            "EnqueueMemcpy", c_int, c_void_p, c_uint, c_void_p, c_void_p, c_size_t, *_EVENTS
        )
        self._fill = function("EnqueueMemFill", c_int, *[c_void_p] * 3, c_size_t, c_size_t, *_EVENTS)
        self._set_argument = function("SetKernelArgMemPointer", c_int, c_void_p, c_uint, c_void_p)

    def allocate(self, size: int, on_host: bool) -> int | None:
        request = None, size, _ALIGNMENT, None
        if on_host:
            return self._on_host(self._context, *request)
        return self._on_device(self._context, self._device, *request)

    def free(self, pointer: int) -> None:
        _check(self._free(self._context, pointer), "free memory")

    def copy(self, queue: Any, target: int, source: int, size: int) -> None:
        _check(self._copy(queue.int_ptr, False, target, source, size, *_NO_EVENTS), "copy memory")

    def zero(self, queue: Any, pointer: int, size: int) -> None:
        _check(self._fill(queue.int_ptr, pointer, b"\0", 1, size, *_NO_EVENTS), "clear memory")

    def set_argument(self, kernel: Any, index: int, pointer: int) -> None:
        _check(self._set_argument(kernel.int_ptr, index, pointer), "pass an array")


def _check(status: int, doing: str) -> None:
    if status:
        raise DeviceError(f"cannot {doing}: OpenCL's status is {status}")
