"""An NVIDIA GPU: its context, its memory pool and the code loaded on it."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from forgec.backends.cuda.driver import Context, Relaxed, check, cu
from forgec.backends.cuda.queue import CudaQueue, release_with
from forgec.backends.cuda.target import ARCHITECTURES, find_target
from forgec.backends.device import Device, Queue, Recording
from forgec.backends.mailbox import Mailbox
from forgec.backends.target import Compiled
from forgec.errors import CompileError, DeviceError

_LOG_BYTES = 4096
# Freed memory is kept for reuse up to this share of the card, and beyond it goes back to other libraries.
_POOL_SHARE = 4


def open_devices() -> list[Device]:
    try:
        check(cu.cuInit(0), "start the NVIDIA driver")
    except RuntimeError:
        raise DeviceError("no NVIDIA driver is installed (libcuda was not found)") from None
    found = [CudaDevice(index) for index in range(check(cu.cuDeviceGetCount(), "count the GPUs"))]
    if not found:
        raise DeviceError("the NVIDIA driver sees no GPU")
    return list(found)


class CudaFunction:
    def __init__(self, device: CudaDevice, compiled: Compiled) -> None:
        self._call = device.context.call
        with Relaxed():
            module = self._load(device, compiled)
            self.handle = self._call(
                "find a kernel", cu.cuModuleGetFunction, module, compiled._symbol.encode()
            )
            threads = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
            self.max_threads = int(
                self._call("inspect a kernel", cu.cuFuncGetAttribute, threads, self.handle)
            )
        self._dynamic_shared = 0

    def allow_shared(self, size: int) -> None:
        """Past 48 KiB, a kernel has to ask for its dynamic shared memory."""
        if size > self._dynamic_shared:
            attribute = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._call("reserve shared memory", cu.cuFuncSetAttribute, self.handle, attribute, size)
            self._dynamic_shared = size

    @staticmethod
    def _load(device: CudaDevice, compiled: Compiled) -> Any:
        log = bytearray(_LOG_BYTES)
        options = [
            cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
            cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        result = device.context.attempt(
            cu.cuModuleLoadDataEx, compiled._binary + b"\0", 2, options, [log, len(log)]
        )
        if result[0] == cu.CUresult.CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
            needed = getattr(device.target, "oldest_driver")  # noqa: B009
            raise DeviceError(
                f"the NVIDIA driver is too old: {compiled.target} needs one for CUDA {needed} or later"
            )
        if result[0] == cu.CUresult.CUDA_ERROR_INVALID_PTX:
            reason = log.partition(b"\0")[0].decode(errors="replace")
            raise CompileError(
                f"the driver rejects this kernel:\n{reason}",
                "check its inline assembly",
                compiled._program.trace,
            )
        return check(result, "load a kernel")


class CudaDevice(Device):
    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index
        self.name = f"cuda:{index}"
        self._handle = check(cu.cuDeviceGet(index), "find the GPU")
        self.model = check(cu.cuDeviceGetName(256, self._handle), "name the GPU").partition(b"\0")[0].decode()
        self.sm_count = self._attribute("MULTIPROCESSOR_COUNT")
        self.memory_bytes = int(check(cu.cuDeviceTotalMem(self._handle), "size the GPU"))
        capability = 10 * self._attribute("COMPUTE_CAPABILITY_MAJOR") + self._attribute(
            "COMPUTE_CAPABILITY_MINOR"
        )
        # PTX runs on every later GPU too.
        suitable = [number for number in ARCHITECTURES if number <= capability]
        if not suitable:
            raise DeviceError(
                f"{self.model} is sm_{capability}, and forgec needs sm_{min(ARCHITECTURES)} or later"
            )
        self.target: Any = find_target(f"sm_{max(suitable)}")
        self.limits = self.target.limits._replace(
            shared_bytes=self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        )
        self.foreign_recordings: dict[int, Recording] = {}
        self._foreign_queues: dict[int, CudaQueue] = {}

    @functools.cached_property
    def context(self) -> Context:
        return Context(self._handle)

    @functools.cached_property
    def default_queue(self) -> CudaQueue:  # type: ignore[override]
        return CudaQueue(self, handle=0)

    @functools.cached_property
    def side_queue(self) -> CudaQueue:
        """For work that must stay out of a capture."""
        return CudaQueue(self)

    @functools.cached_property
    def mailbox(self) -> Mailbox:
        with Relaxed():
            return Mailbox(self)

    def new_queue(self) -> Queue:
        return CudaQueue(self)

    def foreign_queue(self, handle: int, owner: object = None) -> Queue:
        """The queue for another library's stream."""
        if handle in (0, 1):
            return self.default_queue
        # Handles are recycled, and ids are not.
        key = int(self.context.call("identify a stream", cu.cuStreamGetId, cu.CUstream(handle)))
        if key not in self._foreign_queues:
            self._foreign_queues[key] = CudaQueue(self, handle, owner)
        return self._foreign_queues[key]

    def take(self, size: int, queue: CudaQueue) -> int:
        """Memory from the pool, which `queue` may use at once."""
        if size > self.memory_bytes:
            raise DeviceError(f"out of memory: {size:,} bytes is more than {self.name} has")
        doing = f"allocate {size:,} bytes on {self.name}"
        return int(self.context.call(doing, cu.cuMemAllocFromPoolAsync, size, self._pool, queue.stream))

    def release(self, pointer: int, writer: CudaQueue, readers: tuple[Queue, ...]) -> None:
        try:
            with Relaxed():
                queue = writer if writer.active_recording() is None else self.side_queue
                for reader in readers:
                    queue.wait_for(reader)
                self.context.call("free memory", cu.cuMemFreeAsync, pointer, queue.stream)
        except DeviceError:
            # The context is broken, and the call that broke it has said so.
            pass

    def shared_with_host(self, size: int) -> tuple[np.ndarray, int]:
        flags = cu.CU_MEMHOSTALLOC_DEVICEMAP | cu.CU_MEMHOSTALLOC_PORTABLE
        address = int(self.context.call(f"pin {size:,} bytes", cu.cuMemHostAlloc, max(size, 1), flags))
        block = (ctypes.c_uint8 * size).from_address(address)
        release_with(block, self.context, cu.cuMemFreeHost, address)
        memory = np.frombuffer(block, np.uint8)
        memory[:] = 0
        return memory, address

    def load(self, compiled: Compiled) -> CudaFunction:
        return CudaFunction(self, compiled)

    def finish(self) -> None:
        if "context" in self.__dict__:
            self.context.call("finish the GPU's work", cu.cuCtxSynchronize)

    def max_threads(self, function: CudaFunction) -> int:
        return function.max_threads

    def resident_blocks(self, function: CudaFunction, threads: int, shared_bytes: int) -> int:
        function.allow_shared(shared_bytes)
        query = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return int(self.context.call("compute occupancy", query, function.handle, threads, shared_bytes))

    @functools.cached_property
    def _pool(self) -> Any:
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.index
        pool = self.context.call("create a memory pool", cu.cuMemPoolCreate, properties)
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        kept = cu.cuuint64_t(self.memory_bytes // _POOL_SHARE)
        self.context.call("size the memory pool", cu.cuMemPoolSetAttribute, pool, threshold, kept)
        return pool

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(check(cu.cuDeviceGetAttribute(attribute, self._handle), "inspect the GPU"))


def device_index_of(pointer: int) -> int:
    """The GPU that holds an address."""
    attribute = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(check(cu.cuPointerGetAttribute(attribute, pointer), "find the GPU that holds an array"))
