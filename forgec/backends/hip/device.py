"""An AMD GPU, through HIP's runtime."""

from __future__ import annotations

import ctypes
import operator
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from hip import hip

from forgec.backends.basic import BasicDevice, BasicQueue
from forgec.backends.device import Device, Dim3, Marker
from forgec.backends.hip.architectures import TARGETS, find_target
from forgec.backends.hip.discovery import NO_RUNTIME, require_gpus
from forgec.compiler import abi
from forgec.compiler.compiled import Compiled
from forgec.compiler.target import Target
from forgec.errors import DeviceError

_MOST_THREADS = 2**32 - 1  # along an axis of the whole grid


def _check(result: tuple[Any, ...], doing: str) -> Any:
    """What a call returned after its status, if anything."""
    status, *values = result
    if status != hip.hipError_t.hipSuccess:
        raise DeviceError(f"cannot {doing}: {status.name}")
    return values[0] if values else None


def open_devices() -> list[Device | DeviceError]:
    try:
        result = hip.hipGetDeviceCount()
    except RuntimeError:
        raise DeviceError(NO_RUNTIME) from None
    require_gpus(int(result[0]))
    try:
        return [_open(index) for index in range(_check(result, "count the AMD GPUs"))]
    except DeviceError as error:
        return [error]


def _open(index: int) -> Device | DeviceError:
    card = _check(hip.hipGetDeviceProperties(index), "inspect the GPU")
    # A name goes on with features, as in gfx942:sramecc+:xnack-. Code that names none suits every setting.
    name = str(card.gcnArchName).partition(":")[0]
    if (target := find_target(name)) is None:
        return DeviceError(f"{card.name} is a {name}, and forgec needs one of {TARGETS}")
    return HipDevice(index, card, target)


class _Function(NamedTuple):
    handle: Any
    offsets: list[int]
    code: bytes  # HIP may read it again


class HipMarker(Marker):
    def __init__(self, queue: HipQueue, timed: bool) -> None:
        self._device = device = queue.device
        flags = 0 if timed else hip.hipEventDisableTiming
        self.event = device.call("create an event", hip.hipEventCreateWithFlags, flags)
        weakref.finalize(self, hip.hipEventDestroy, self.event).atexit = False
        device.call("record an event", hip.hipEventRecord, self.event, queue.stream)

    def synchronize(self) -> None:
        self._device.call("wait for an event", hip.hipEventSynchronize, self.event)

    def is_reached(self) -> bool:
        result = self._device.attempt(hip.hipEventQuery, self.event)
        if result[0] == hip.hipError_t.hipErrorNotReady:
            return False
        _check(result, "query an event")
        return True

    def seconds_since(self, start: HipMarker) -> float:
        return (
            float(self._device.call("time events", hip.hipEventElapsedTime, start.event, self.event)) / 1000
        )


class HipQueue(BasicQueue):
    device: HipDevice

    def start_copy(self, target: int, source: int, size: int) -> None:
        kind = hip.hipMemcpyKind.hipMemcpyDefault
        self.device.call("copy memory", hip.hipMemcpyAsync, target, source, size, kind, self.stream)

    def start_zero(self, pointer: int, size: int) -> None:
        self.device.call("clear memory", hip.hipMemsetAsync, pointer, 0, size, self.stream)

    def start_launch(
        self, function: _Function, grid: Dim3, block: Dim3, shared_bytes: int, parameters: bytes
    ) -> None:
        if max(map(operator.mul, grid, block)) > _MOST_THREADS:
            raise ValueError(f"the grid is too large: {self.device} allows {_MOST_THREADS:,} threads an axis")
        buffer = ctypes.create_string_buffer(parameters)
        pointers = [ctypes.addressof(buffer) + offset for offset in function.offsets] or None
        launch = function.handle, *grid, *block, shared_bytes, self.stream
        self.device.call("launch", hip.hipModuleLaunchKernel, *launch, pointers, None)

    def mark(self, timed: bool = False) -> Marker:
        return HipMarker(self, timed)

    def wait_until(self, marker: HipMarker) -> None:
        self.device.call("wait for an event", hip.hipStreamWaitEvent, self.stream, marker.event, 0)

    def finish(self) -> None:
        self.device.call("finish the GPU's work", hip.hipStreamSynchronize, self.stream)


class HipDevice(BasicDevice):
    queue_type = HipQueue

    def __init__(self, index: int, card: Any, target: Target) -> None:
        super().__init__()
        self.index, self.name, self.model = index, f"hip:{index}", str(card.name)
        self.target, self.limits = target, target.limits
        self.sm_count, self.memory_bytes = card.multiProcessorCount, card.totalGlobalMem

    def attempt(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls HIP with this GPU as the thread's current one, and leaves the caller's as it was."""
        current = _check(hip.hipGetDevice(), "find the current GPU")
        if current == self.index:
            return function(*args)
        _check(hip.hipSetDevice(self.index), "switch to the GPU")
        try:
            return function(*args)
        finally:
            hip.hipSetDevice(current)

    def call(self, doing: str, function: Callable[..., Any], *args: Any) -> Any:
        return _check(self.attempt(function, *args), doing)

    def new_stream(self) -> Any:
        return self.call("create a stream", hip.hipStreamCreateWithFlags, hip.hipStreamNonBlocking)

    def reserve(self, size: int, on_host: bool) -> int | None:
        flags = hip.hipHostMallocCoherent | hip.hipHostMallocMapped | hip.hipHostMallocPortable
        result = (
            self.attempt(hip.hipHostMalloc, size, flags) if on_host else self.attempt(hip.hipMalloc, size)
        )
        if result[0] == hip.hipError_t.hipErrorOutOfMemory:
            return None
        return int(_check(result, f"allocate {size:,} bytes"))

    def release(self, pointer: int, on_host: bool) -> None:
        self.call("free memory", hip.hipHostFree if on_host else hip.hipFree, pointer)

    def drain(self) -> None:
        self.call("finish the GPU's work", hip.hipDeviceSynchronize)

    def load(self, compiled: Compiled) -> _Function:
        module = self.call("load a kernel", hip.hipModuleLoadData, compiled._binary)
        handle = self.call(
            "find a kernel", hip.hipModuleGetFunction, module, compiled._module.symbol.encode()
        )
        return _Function(handle, abi.offsets(compiled._program), compiled._binary)

    def resident_blocks(self, function: _Function, threads: int, shared_bytes: int) -> int:
        query = hip.hipModuleOccupancyMaxActiveBlocksPerMultiprocessor
        return int(self.call("compute occupancy", query, function.handle, threads, shared_bytes))
